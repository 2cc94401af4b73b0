"""Ridge regression on a run's stored features: its regional measures, or its condition betas."""

from functools import cached_property

import numpy as np
import pandas as pd

from bids_app.errors import InputError
from bids_app.features.regional.description import NAME
from bids_app.features.regional.reference import ReferenceCohort, measured_values
from bids_app.features.trials.description import CONDITIONS, FEATURE
from bids_app.training.baselines.base import Baseline, Fitted, standardised


class RegionalRidge(Baseline):
    """It reads each parcel's ALFF, fALFF and ReHo, as deviations from the training people's."""

    def fit(self, training: np.ndarray) -> Fitted:
        reference = ReferenceCohort.of(self._values[training])
        deviations = reference.deviations(reference.z_scores(self._values))
        return self.ridge(lambda row: deviations[row].ravel(), training)

    @cached_property
    def _values(self) -> np.ndarray:
        return np.stack([measured_values(s.read_features((NAME,))) for s in self.samples])


class ConditionBetas(Baseline):
    """It reads every parcel, as the mean over a person's runs."""

    def fit(self, training: np.ndarray) -> Fitted:
        return self.ridge(standardised(self._table, training).__getitem__, training)

    @cached_property
    def _table(self) -> pd.DataFrame:
        """A row for each run, and a column for each condition and parcel."""
        rows = []
        for sample in self.samples:
            if (betas := sample.read_features([FEATURE]).get(CONDITIONS.name)) is None:
                raise InputError(
                    f"--compare betas: {sample.name} is a run at rest, and has none. Select the "
                    "task's runs with --task-id."
                )
            by_condition = {name: betas.values[name] for name in betas.sidecar["Conditions"]}
            rows.append(pd.DataFrame(by_condition).unstack())
        return pd.DataFrame(rows).groupby(self.person).transform("mean")
