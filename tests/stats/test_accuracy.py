import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from bids_app.stats.accuracy import accuracy_intervals


def test_a_continuous_score_is_rated_by_r_and_mae():
    truth, error = np.random.default_rng(0).normal(size=(2, 400))
    rated = accuracy_intervals(truth, truth + error, seed=0)
    r = np.corrcoef(truth, truth + error)[0, 1]
    fisher = np.tanh(np.arctanh(r) + np.array([0, -1.96, 1.96]) / 397**0.5)
    assert rated["r"] == pytest.approx(fisher, abs=0.015)
    assert rated["MAE"][0] == pytest.approx(np.abs(error).mean())


def test_a_paired_difference_is_surer_than_either_auroc():
    first, noise = np.random.default_rng(0).normal(size=(2, 200))
    truth = first + noise > 0
    better = first + 0.1 * noise
    value, low, high = accuracy_intervals(truth, better, seed=0, minus=first)["AUROC"]
    assert value == pytest.approx(roc_auc_score(truth, better) - roc_auc_score(truth, first))
    assert 0 < low < value < high
    assert high - low < np.ptp(accuracy_intervals(truth, first, seed=0)["AUROC"]) / 2
