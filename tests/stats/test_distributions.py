import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import gaussian_kde, mstats

from bids_app.stats.distributions import DENSITIES, partial_residuals, summarise
from bids_app.stats.edges import count_by_network


def test_quantiles_and_density_equal_scipys():
    values = np.random.default_rng(0).normal(size=200)
    found = summarise(values, 200)
    quantiles = [found[name] for name in ("q05", "q25", "median", "q75", "q95")]
    assert quantiles == pytest.approx(
        mstats.hdquantiles(values, [0.05, 0.25, 0.5, 0.75, 0.95]).data
    )
    expected = gaussian_kde(values)(np.linspace(found["q05"], found["q95"], len(DENSITIES)))
    assert [found[name] for name in DENSITIES] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(("people", "numbers"), [(4, 0), (5, 4), (19, 4), (21, 6 + len(DENSITIES))])
def test_no_number_is_one_persons(people, numbers):
    values = np.random.default_rng(people).normal(size=people)
    found = pd.Series(summarise(values, people)).dropna()
    assert len(found) == numbers
    assert not np.isin(found, values).any()


def test_adjusted_groups_differ_by_the_models_estimate():
    rng, group = np.random.default_rng(0), np.resize([0.0, 1.0], 60)
    age = 10 * group + rng.normal(size=60)
    values = 0.5 * group - 0.3 * age + 0.1 * rng.normal(size=60)
    values[3] = np.nan
    found = partial_residuals(values, group[:, None], age[:, None], None)
    fit = sm.OLS(values, sm.add_constant(np.c_[group, age]), missing="drop").fit()
    assert np.nanmean(found[1::2]) - found[::2].mean() == pytest.approx(fit.params[1])
    assert np.nanmean(found) == pytest.approx(np.nanmean(values))
    assert np.flatnonzero(np.isnan(found)).tolist() == [3]


def test_visits_keep_each_persons_change_and_lose_their_level():
    rng, persons = np.random.default_rng(0), np.repeat(np.arange(10), 2)
    values = 100 * rng.normal(size=10)[persons] + rng.normal(size=20)
    later, sex = np.resize([0.0, 1.0], (20, 1)), (persons % 2)[:, None]
    found = partial_residuals(values, later, sex, persons).reshape(10, 2)
    assert np.diff(found) == pytest.approx(np.diff(values.reshape(10, 2)))
    assert found.mean(axis=1) == pytest.approx(values.mean())


def test_edges_are_counted_by_network_in_either_direction():
    ends = {"source": list("abcad"), "target": list("bcadc")}
    edges = pd.DataFrame(ends, dtype=pd.CategoricalDtype(list("abcd")))
    edges = edges.assign(t=[3, -3, 3, 1, 1], q=[0.01, 0.01, 0.01, 0.5, 0.5])
    counts = count_by_network(edges, ["y", "y", "x", "x"], 0.05)
    assert counts.to_numpy().tolist() == [["x", "y", 3, 1, 1], ["y", "y", 1, 1, 0]]
