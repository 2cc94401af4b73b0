import numpy as np
import pytest

from bids_app.stats.design import Term, build_design
from bids_app.stats.glm import fit
from bids_app.stats.least_squares import Outcomes
from bids_app.stats.variance import estimate_wls_weights


def null_cohort(patients, controls, deviation):
    rng = np.random.default_rng(0)
    group = np.repeat([1, 0], [patients, controls])
    values = rng.normal(size=(len(group), 4000)) * np.where(group, deviation, 1)[:, None]
    covariates = [Term("age", rng.normal(size=len(group)))]
    return build_design(Term("group", group, True), covariates), Outcomes.of(values)


def test_weights_restore_the_error_rate_of_a_small_noisy_group():
    design, outcomes = null_cohort(15, 60, deviation=2)
    variances = 1 / estimate_wls_weights(outcomes, design).weights
    assert variances[0] / variances[-1] == pytest.approx(4, rel=0.15)
    assert (fit(design, outcomes).p < 0.05).mean() > 0.15
    assert (fit(design.weighted(1 / variances), outcomes).p < 0.05).mean() < 0.065


def test_weights_restore_the_error_rate_of_a_contrast_that_rests_on_a_noisy_site():
    site = np.repeat([0, 1, 2], 30)
    group = np.where(site == 0, np.arange(90) % 2, site - 1)
    values = np.random.default_rng(0).normal(size=(90, 4000)) * np.where(site, 1, 2)[:, None]
    design = build_design(Term("group", group, True), [Term("site", site, True)])
    outcomes = Outcomes.of(values)
    assert (fit(design, outcomes).p < 0.05).mean() > 0.12
    weighted = estimate_wls_weights(outcomes, design)
    assert (fit(weighted, outcomes).p < 0.05).mean() < 0.065


@pytest.mark.parametrize("cohort", [(15, 60, 1), (40, 40, 2), (15, 60, 0.5), (3, 3, 1)])
def test_ordinary_least_squares_stays_where_it_is_safe(cohort):
    design, outcomes = null_cohort(*cohort)
    assert (estimate_wls_weights(outcomes, design).weights == 1).all()
