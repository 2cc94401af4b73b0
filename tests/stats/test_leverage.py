import numpy as np
import pytest
import statsmodels.api as sm

from bids_app.errors import InputError
from bids_app.stats.design import Term, build_design, refuse_high_leverage
from bids_app.stats.glm import fit
from bids_app.stats.least_squares import Outcomes
from bids_app.stats.variance import estimate_wls_weights


def groups(cases, controls):
    return Term("group", np.repeat([1, 0], [cases, controls]), True)


def test_a_tiny_group_of_heavy_tailed_values_gives_no_excess_of_small_p():
    values = np.random.default_rng(0).standard_t(5, (63, 100_000))
    effects = fit(build_design(groups(3, 60), []), Outcomes.of(values))
    truth = sm.OLS(values[:, 0], sm.add_constant(groups(3, 60).values)).fit()
    assert effects.t[0, 0] == pytest.approx(truth.tvalues[1])
    assert (np.abs(effects.t) > 4.16).sum() > 25  # Ordinary p < 1e-4, of which 10 are due.
    assert (effects.p < 1e-4).sum() <= 10


def test_skewed_values_give_no_excess_of_small_p_in_unequal_groups():
    outcomes = Outcomes.of(np.random.default_rng(0).gamma(3, size=(60, 100_000)))
    design = build_design(groups(10, 50), [])
    assert (fit(design, outcomes).p < 1e-4).sum() > 15  # 10 are due.
    assert (fit(estimate_wls_weights(outcomes, design), outcomes).p < 1e-4).sum() <= 10


@pytest.mark.parametrize("sizes", [(3, 3), (5, 5), (15, 60), (10, 50)])
def test_ordinary_designs_keep_their_degrees_of_freedom(sizes):
    values = np.random.default_rng(0).normal(size=(sum(sizes), 500))
    outcomes = Outcomes.of(values)
    design = estimate_wls_weights(outcomes, build_design(groups(*sizes), []))
    assert (fit(design, outcomes).df == sum(sizes) - 2).all()


def test_an_edge_that_few_of_a_group_have_is_tested_as_a_study_of_those_alone():
    rng = np.random.default_rng(0)
    values, age, site = rng.normal(size=(120, 2)), rng.normal(size=120), np.arange(120) % 2
    values[:56, 1] = np.nan

    def tested(rows):
        covariates = [Term("age", age[rows]), Term("site", site[rows], True)]
        design = build_design(Term("group", groups(60, 60).values[rows], True), covariates)
        return fit(design, Outcomes.of(values[rows]))

    whole, part = tested(slice(None)), tested(slice(56, None))
    assert whole.df[0, 0] == 116
    assert 5 < whole.df[0, 1] == pytest.approx(part.df[0, 1]) and part.df[0, 1] < 15


def test_a_test_that_one_person_carries_is_refused_with_the_cause():
    age = Term("age", np.random.default_rng(0).normal(size=61))
    score = Term("score", np.append(np.arange(60) % 15, 99.0))
    with pytest.raises(InputError, match="outlying value 99, where the others lie from 0 to 14"):
        refuse_high_leverage(score, [age])
    site = Term("site", np.repeat([1, 0], [31, 30]), True)
    with pytest.raises(InputError, match=r"hardly be told apart from 'site'\.") as refusal:
        refuse_high_leverage(groups(30, 31), [age, site])
    assert "--covariates" not in str(refusal.value)
