"""Baselines that never see the brain."""

import numpy as np
import pandas as pd
from scipy.stats import f_oneway

from bids_app.stats.terms import choose_transform, covariate_basis
from bids_app.store.acquisition import MOTION
from bids_app.training.baselines.base import Baseline, Fitted, standardised

_SITE_ALPHA = 0.05


class Covariates(Baseline):
    """Ridge regression on age, sex, motion and site. A missing value counts as the mean.

    Age and motion enter as they do at the group level, with knots from the training people.
    The site counts in a fold whose training people's targets differ by site. Elsewhere its many
    indicators only add noise (0.04 of AUROC on ABIDE), and a weak baseline flatters the model.
    """

    def fit(self, training: np.ndarray) -> Fitted:
        table = self.people.covariates.loc[self.labels]
        numbers = table.drop(columns="site", errors="ignore").reset_index(drop=True)
        residual_df = self.labels[training].nunique() - len(table.columns) - 1
        for name in numbers.columns.intersection(["age", MOTION]):
            values = numbers.pop(name).to_numpy()
            transform = choose_transform(values[training], name == MOTION, residual_df)
            basis = pd.DataFrame(covariate_basis(values, transform, training))
            numbers = numbers.join(basis.add_prefix(name))
        standard = standardised(numbers, training)
        if "site" in table and self._sites_differ(training):
            standard = np.hstack([standard, pd.get_dummies(table["site"]).to_numpy(float)])
        if not standard.shape[1]:
            standard = np.zeros((len(table), 1))
        return self.ridge(standard.__getitem__, training)

    def _sites_differ(self, training: np.ndarray) -> bool:
        """By a one-way analysis of variance over people."""
        people = self.people.only(self.labels[training].unique())
        by_site = people.table["target"].groupby(people.sites)
        if by_site.ngroups < 2:
            return False
        if by_site.nunique().max() == 1:
            return True
        return bool(f_oneway(*(targets for _, targets in by_site)).pvalue < _SITE_ALPHA)


class Sites(Baseline):
    """Ridge regression on the site alone."""

    def fit(self, training: np.ndarray) -> Fitted:
        indicators = pd.get_dummies(self.people.covariates.loc[self.labels, "site"])
        return self.ridge(indicators.to_numpy(float).__getitem__, training)
