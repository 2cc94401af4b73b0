"""Cluster-robust tests, and their bootstrap."""

from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import linalg, stats
from statsmodels.stats import multivariate

from bids_app.stats import terms
from bids_app.stats.design import Term, build_design
from bids_app.stats.glm import fit, one_sample_t_test
from bids_app.stats.least_squares import Outcomes, solve
from bids_app.stats.permutation import NullDistribution, draw_sign_flips


def families(count, outcomes=3):
    """A design, its plain matrix with the group last, and values that relatives share."""
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(count), rng.integers(1, 4, count))
    group, site, age = codes % 2, rng.integers(3, size=len(codes)), rng.normal(size=len(codes))
    design = build_design(Term("g", group, True), [Term("site", site, True), Term("age", age)])
    values = rng.normal(size=(count, outcomes))[codes] + rng.normal(size=(len(codes), outcomes))
    return replace(design, clusters=codes), np.column_stack([np.eye(3)[site], age, group]), values


def visits(people, count):
    persons, visit = np.divmod(np.arange(people * count), count)
    design = build_design(terms.within_person_contrast(Term("visit", visit, True), persons), [])
    rng = np.random.default_rng(1)
    values = 3 * rng.normal(size=(people, 5))[persons] + rng.normal(size=(len(persons), 5))
    return replace(design, clusters=persons), values


def test_errors_and_degrees_of_freedom_are_bell_and_mccaffreys():
    design, x, values = families(20)
    weights, left = np.linalg.pinv(x)[-1], np.eye(len(x)) - x @ np.linalg.pinv(x)
    rows = [np.flatnonzero(design.clusters == family) for family in range(20)]
    parts = [left[:, r] @ linalg.inv(linalg.sqrtm(left[np.ix_(r, r)])) @ weights[r] for r in rows]
    eigenvalues = np.linalg.eigvalsh(np.array(parts) @ np.array(parts).T)
    found = fit(design, Outcomes.of(values))
    np.testing.assert_allclose(found.se[0], np.linalg.norm(parts @ values, axis=0), 1e-6)
    np.testing.assert_allclose(found.df, eigenvalues.sum() ** 2 / (eigenvalues**2).sum(), 1e-6)


def test_errors_are_statsmodels_hc2_for_singles_and_near_its_clustered_ones():
    design, x, values = families(150)
    model, outcomes = sm.OLS(values[:, 0], x), Outcomes.of(values)
    singles = fit(replace(design, clusters=np.arange(len(x))), outcomes)
    assert singles.se[0, 0] == pytest.approx(model.fit(cov_type="HC2").bse[-1], 1e-6)
    clustered = model.fit(cov_type="cluster", cov_kwds={"groups": design.clusters})
    assert fit(design, outcomes).se[0, 0] == pytest.approx(clustered.bse[-1], 0.01)


def test_two_visits_give_the_paired_t_test_also_where_some_lack_a_value():
    design, values = visits(12, 2)
    values[:6, 1] = values[10:12, 2] = np.nan
    truth = stats.ttest_rel(values[1::2], values[::2], nan_policy="omit")
    found = fit(design, Outcomes.of(values))
    np.testing.assert_allclose([found.t[0], found.p[0]], [truth.statistic, truth.pvalue], 1e-6)


def test_the_f_of_three_visits_is_hotellings():
    design, values = visits(12, 3)
    truth = multivariate.test_mvmean(np.diff(values[:, 0].reshape(12, 3)))
    found = fit(design, Outcomes.of(values), omnibus=True)
    assert [found.f[0, 0], found.f_p[0]] == pytest.approx([truth.statistic, truth.pvalue], 1e-6)


def test_the_bootstrap_of_pairs_flips_each_pair():
    design, values = visits(12, 2)
    signs = draw_sign_flips(design.clusters, 50, seed=0)
    null = NullDistribution(design, signs)
    null.add(solve(design, Outcomes.of(values)), 0)
    flipped = signs[:, :, None] * (values[1::2] - values[::2])
    truth = stats.ttest_1samp(flipped, 0, axis=1).pvalue.min(axis=1)
    np.testing.assert_allclose(null.smallest_p()[0], truth, 1e-3)


def test_relatives_keep_the_rate_of_false_findings_also_with_missing_values():
    design, _, values = families(25, outcomes=6000)
    values[np.random.default_rng(2).random(values.shape) < 0.2] = np.nan
    outcomes = Outcomes.of(values)
    assert 0.035 < (fit(design, outcomes).p < 0.05).mean() < 0.062
    assert (fit(replace(design, clusters=None), outcomes).p < 0.05).mean() > 0.08


def test_a_family_counts_once_in_the_test_against_zero():
    design, _, values = families(10)
    means = [values[design.clusters == family].mean(axis=0) for family in range(10)]
    found = one_sample_t_test(Outcomes.of(values), design.clusters)
    np.testing.assert_allclose(found.p[0], stats.ttest_1samp(means, 0).pvalue)
