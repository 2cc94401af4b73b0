"""Predictive accuracy: bootstrap intervals of AUROC, r and MAE, and a test against chance.

`truth` is (people,) bool for two classes, and else numbers. `strata` and `relatives` are (people,)
codes: people are compared only within a stratum, and relatives are resampled together.
"""

import warnings

import numpy as np
import pandas as pd
from scipy.stats import norm, rankdata

CHANCE = {"AUROC": 0.5, "r": 0.0}
# Out of fold, person i's label shapes j's score and j's label shapes i's. For a linear predictor
# the covariance of scores and labels is the sum over i != j of y_i K_ij y_j. Under noise its
# variance is 2 sum(K_ij^2), twice what resampling the finished scores finds.
CROSS_VALIDATION_WIDENING = 2**0.5
_RESAMPLES = 2000
_BATCH = 100


def accuracy_intervals(
    truth: np.ndarray,
    scores: np.ndarray,
    seed: int,
    minus: np.ndarray | None = None,
    relatives: np.ndarray | None = None,
) -> dict[str, tuple[float, ...]]:
    """Value and 95% interval of AUROC, or else of r and MAE, in held-out participants.

    With `minus`, other scores of the same people, they are those of the paired difference.
    """
    intervals: dict[str, tuple[float, ...]] = {}
    for metric in ["AUROC"] if truth.dtype == bool else ["r", "MAE"]:
        values = resample(metric, truth, scores, seed, relatives=relatives)
        if minus is not None:
            values -= resample(metric, truth, minus, seed, relatives=relatives)
        intervals[metric] = interval(values)
    return intervals


def resample(
    metric: str,
    truth: np.ndarray,
    scores: np.ndarray,
    seed: int,
    strata: np.ndarray | None = None,
    relatives: np.ndarray | None = None,
) -> np.ndarray:
    """(1 + resamples,): "AUROC", "r" or "MAE" in the sample itself, then in each resample.

    The bootstrap is stratified by class, with families that hold both as a third stratum. One seed
    draws the same people for any scores. scikit-learn's metrics take one resample a call, which
    costs seconds for each method.
    """
    measure = {"AUROC": _auroc, "r": _correlation, "MAE": _absolute_error}[metric]
    members = _members(strata, len(truth))
    family = np.arange(len(truth)) if relatives is None else pd.factorize(relatives)[0]
    families = family.max() + 1
    kinds = np.zeros(families)
    if truth.dtype == bool:
        kinds = np.sign(np.bincount(family, ~truth)) - np.sign(np.bincount(family, truth))
    pools, generator = _members(kinds, families), np.random.default_rng(seed)
    with np.errstate(invalid="ignore", divide="ignore"):
        values = [measure(truth, scores, np.ones((1, len(truth))), members)]
        for _ in range(_RESAMPLES // _BATCH):
            drawn = np.hstack([generator.choice(pool, (_BATCH, len(pool))) for pool in pools])
            counts = np.array([np.bincount(row, minlength=families) for row in drawn], float)
            values.append(measure(truth, scores, counts[:, family], members))
    return np.concatenate(values)


def interval(values: np.ndarray, widening: float = 1.0) -> tuple[float, float, float]:
    """The estimate of `resample`, and its 95% percentile interval widened by a factor."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # Constant scores have no r.
        ends = np.nanpercentile(values[1:], [2.5, 97.5])
    low, high = values[0] + widening * (ends - values[0])
    return float(values[0]), float(low), float(high)


def p_above_chance(
    truth: np.ndarray, scores: np.ndarray, strata: np.ndarray | None = None, widening: float = 1.0
) -> float:
    """One-sided p that scores rise with the truth, under permutation within each stratum.

    With ranks x and y centred in each stratum, sum(x y) is taken as normal, with its variance over
    permutations: the strata's sum of |x|^2 |y|^2 / (n - 1). Unlike a bootstrap interval, it does
    not collapse when a handful of people happen to be in perfect order.
    """
    ranks, covariance, variance = rankdata([truth, scores], axis=1), 0.0, 0.0
    for rows in _members(strata, len(truth)):
        x, y = ranks[:, rows] - ranks[:, rows].mean(axis=1, keepdims=True)
        covariance += x @ y
        variance += (x @ x) * (y @ y) / max(len(rows) - 1, 1)
    return float(norm.sf(covariance / variance**0.5 / widening)) if variance else 0.5


def _members(codes: np.ndarray | None, count: int) -> list[np.ndarray]:
    if codes is None:
        return [np.arange(count)]
    return [np.flatnonzero(codes == code) for code in np.unique(codes)]


# The metrics. `counts` is (resamples, people): how often each person was drawn.


def _auroc(
    truth: np.ndarray, scores: np.ndarray, counts: np.ndarray, strata: list[np.ndarray]
) -> np.ndarray:
    """The share of concordant pairs, ties counting half.

    A stratum's pairs are weighted by one over its size, so that it counts by its people.
    """
    concordant, pairs = np.zeros((2, len(counts)))
    for rows in strata:
        positive, negative = rows[truth[rows]], rows[~truth[rows]]
        negative = negative[np.argsort(scores[negative])]
        below = np.pad(counts[:, negative].cumsum(axis=1), ((0, 0), (1, 0)))
        lower = np.searchsorted(scores[negative], scores[positive], "left")
        not_higher = np.searchsorted(scores[negative], scores[positive], "right")
        beaten = (below[:, lower] + below[:, not_higher]) / 2
        concordant += (counts[:, positive] * beaten).sum(axis=1) / len(rows)
        pairs += counts[:, positive].sum(axis=1) * below[:, -1] / len(rows)
    return concordant / pairs


def _correlation(
    truth: np.ndarray, scores: np.ndarray, counts: np.ndarray, strata: list[np.ndarray]
) -> np.ndarray:
    """Pearson's r after centring within each stratum."""
    products = np.zeros((len(counts), 2, 2))
    for rows in strata:
        weights, pair = counts[:, None, rows], np.array([truth[rows], scores[rows]], float)
        pair -= pair[:, :1].copy()  # So that a constant leaves exact zeros.
        total = np.maximum(weights.sum(axis=2, keepdims=True), 1)
        centred = pair - (weights * pair).sum(axis=2, keepdims=True) / total
        products += (weights * centred) @ centred.mT
    return products[:, 0, 1] / np.sqrt(products[:, 0, 0] * products[:, 1, 1])


def _absolute_error(
    truth: np.ndarray, scores: np.ndarray, counts: np.ndarray, strata: list[np.ndarray]
) -> np.ndarray:
    return counts @ np.abs(truth - scores) / counts.sum(axis=1)
