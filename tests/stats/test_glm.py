import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.stats.multitest import multipletests

from bids_app.errors import InputError
from bids_app.stats.design import Term, build_design
from bids_app.stats.glm import false_discovery_rates, fit
from bids_app.stats.least_squares import Outcomes, solve

PEOPLE = 60


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    site = np.r_[rng.integers(0, 4, PEOPLE - 1), 4]  # The last site has one person.
    return pd.DataFrame(
        {
            "group": rng.integers(0, 3, PEOPLE),
            "score": rng.normal(100, 15, PEOPLE),
            "age": rng.uniform(6, 60, PEOPLE),
            "sex": rng.integers(0, 2, PEOPLE),
            "site": site,
        }
    )


def term(table, name):
    return Term(name, table[name].to_numpy(), table[name].dtype.kind == "i")


def design_of(table, contrast="group", covariates=("age", "sex", "site")):
    return build_design(term(table, contrast), [term(table, name) for name in covariates])


def outcomes_of(table, missing):
    rng = np.random.default_rng(1)
    values = (
        rng.normal(-5, 1, (PEOPLE, 5)) + table[["group", "site"]].sum(axis=1).to_numpy()[:, None]
    )
    if missing:
        values[rng.random(PEOPLE) < 0.3, 1] = np.nan
        values[table["site"].isin([1, 4]), 2] = np.nan
        values[table["sex"] == 1, 3] = np.nan
    return values


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("contrast", ["group", "score"])
def test_every_number_equals_statsmodels(table, contrast, missing, weighted):
    values = outcomes_of(table, missing)
    table["weight"] = 1 + table["group"] * weighted
    design = design_of(table, contrast).weighted(table["weight"].to_numpy())
    effects = fit(design, Outcomes.of(values))
    left = solve(design, Outcomes.of(values)).residuals()
    tested = "C(group)" if contrast == "group" else "score"
    for edge, y in enumerate(values.T):
        data = table.assign(y=y).dropna()
        formula = f"y ~ {tested} + age + C(sex) + C(site)"
        truth = smf.wls(formula, data, weights=data["weight"]).fit()
        names = [name for name in truth.params.index if name.startswith(tested)]
        d = truth.params / truth.scale**0.5
        if contrast == "score":
            d = 2 * truth.tvalues / truth.df_resid**0.5
        for ours, theirs in [
            (effects.estimate, truth.params),
            (effects.se, truth.bse),
            (effects.t, truth.tvalues),
            (effects.p, truth.pvalues),
            (effects.cohens_d, d),
        ]:
            np.testing.assert_allclose(ours[:, edge], theirs[names], rtol=1e-5)
        assert (effects.n[0, edge], effects.df[0, edge]) == (truth.nobs, truth.df_resid)
        np.testing.assert_allclose(left[data.index, edge], truth.resid, atol=1e-6)


def test_edges_that_cannot_be_tested_are_nan(table):
    values = outcomes_of(table, missing=False)
    values[:, 0] = np.nan
    values[:, 1] = 0.1
    values[np.flatnonzero(table["group"] == 2)[2:], 2] = np.nan
    values[table["site"] != table["group"], 3] = np.nan
    t = fit(design_of(table), Outcomes.of(values)).t
    assert np.isfinite(t).tolist() == [[0, 0, 1, 0, 1], [0, 0, 0, 0, 1]]


def test_redundant_covariates_change_nothing(table):
    outcomes = Outcomes.of(outcomes_of(table, missing=True))
    table = table.assign(months=table["age"] * 12, scanner=table["site"] // 2, field=3.0)
    redundant = design_of(table, covariates=["age", "months", "sex", "scanner", "site", "field"])
    np.testing.assert_allclose(fit(redundant, outcomes).p, fit(design_of(table), outcomes).p, 1e-5)


def test_a_contrast_that_cannot_be_estimated_names_its_columns(table):
    with pytest.raises(InputError, match="'group' cannot be told apart from that of 'site':"):
        design_of(table.assign(group=table["site"] % 2))
    with pytest.raises(InputError, match="of 'age' and 'sex':"):
        design_of(table.assign(score=table["age"] + table["sex"]), "score")
    with pytest.raises(InputError, match="4 people are too few"):
        design_of(table[:4])
    with pytest.raises(InputError, match="'group' is the same for all 60"):
        design_of(table.assign(group=1))


def test_q_equals_statsmodels_and_skips_missing_tests():
    p = np.random.default_rng(0).random(500) ** 3
    q = false_discovery_rates(np.r_[np.nan, p, p[0]])
    assert np.isnan(q[0])
    np.testing.assert_allclose(q[1:], multipletests(np.r_[p, p[0]], method="fdr_bh")[1])
