import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from patsy import cr

from bids_app.stats.design import Term, variance_inflation
from bids_app.stats.terms import choose_transform, covariate_basis


def fitted(columns, values):
    model = np.column_stack([np.ones(len(values)), columns])
    return model @ np.linalg.lstsq(model, values)[0]


def test_a_spline_with_the_training_peoples_knots_is_patsys_also_beyond_them():
    values = np.r_[np.random.default_rng(0).lognormal(-2, 0.7, 200), 0, 9]
    low, *inner, high = np.percentile(values[:100], [5, 35, 65, 95])
    theirs = cr(values, knots=inner, lower_bound=low, upper_bound=high)
    ours = covariate_basis(np.r_[values, np.nan], "spline", np.arange(100))
    assert np.isnan(ours[-1]).all()
    np.testing.assert_allclose(fitted(ours[:-1], values**0.5), fitted(theirs, values**0.5))


@pytest.mark.parametrize("distinct", [1, 2, 3, 4])
def test_ages_that_are_mostly_tied_each_get_their_own_mean(distinct):
    ages = 9.0 + np.r_[np.zeros(150), np.arange(12) % distinct]
    np.testing.assert_allclose(fitted(covariate_basis(ages, "spline"), ages**3), ages**3)


def test_motion_that_was_centred_has_no_logarithm():
    assert choose_transform(np.array([-0.1, 0, 0.1]), True, 20) == "linear"


def test_variance_inflation_is_that_of_least_squares():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)).cumsum(1), columns=[*"abx"])
    without, with_b = (smf.ols(formula, table).fit().ssr for formula in ("x ~ a", "x ~ a + b"))
    a, b, x = (Term(name, table[name].to_numpy()) for name in table)
    assert variance_inflation(x, [a], [b]) == pytest.approx(without / with_b)
    assert variance_inflation(x, [a], [x]) > 1e6
