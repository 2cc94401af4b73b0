import numpy as np
import pytest
import statsmodels.formula.api as smf
from sklearn.metrics import roc_auc_score

from bids_app.errors import InputError
from bids_app.stats.accuracy import rate
from bids_app.stats.compare import compare
from tests.cohorts import make_people


def test_arrays_are_tested_as_statsmodels_does():
    people, values = make_people(), np.random.default_rng(0).normal(size=(30, 2, 3))
    values[:, 0, 0] = np.nan
    table = compare(values, people, "diagnosis", ["age", "site"], reference="autism")
    truth = smf.ols("y ~ diagnosis + age + site", people.assign(y=values[:, 1, 2])).fit()
    assert len(table) == 5
    assert table.loc[(1, 2), "level"] == "control"
    assert table.loc[(1, 2), "t"] == pytest.approx(truth.tvalues["diagnosis[T.control]"])
    with pytest.raises(InputError, match="as the reference"):
        compare(values, people, "diagnosis")


def test_a_continuous_score_is_rated_by_r_and_mae():
    truth, error = np.random.default_rng(0).normal(size=(2, 400))
    rated = rate(truth, truth + error, seed=0)
    r = np.corrcoef(truth, truth + error)[0, 1]
    fisher = np.tanh(np.arctanh(r) + np.array([0, -1.96, 1.96]) / 397**0.5)
    assert rated["r"] == pytest.approx(fisher, abs=0.015)
    assert rated["MAE"][0] == pytest.approx(np.abs(error).mean())


def test_a_paired_difference_is_surer_than_either_auroc():
    first, noise = np.random.default_rng(0).normal(size=(2, 200))
    truth = first + noise > 0
    better = first + 0.1 * noise
    value, low, high = rate(truth, better, seed=0, minus=first)["AUROC"]
    assert value == pytest.approx(roc_auc_score(truth, better) - roc_auc_score(truth, first))
    assert 0 < low < value < high
    assert high - low < np.ptp(rate(truth, first, seed=0)["AUROC"]) / 2
