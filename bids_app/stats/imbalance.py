"""Scan imbalance: whether the groups differ in scan length, censoring or coverage, and its bias.

Less data shift some measures although the brain is the same. Where a measure is still tested, the
bias that may remain is added to its standard errors (see `Design.bias`).
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import stdtr

from bids_app.stats.design import Design
from bids_app.stats.glm import influence
from bids_app.stats.least_squares import Outcomes, solve
from bids_app.stats.sandwich import demean_by_cluster

_IMBALANCE_P, _MIN_DIFFERENCE = 0.01, 0.02
# The SD over tests of the bias that remains after the corrections, in Cohen's d for an imbalance
# of 1. Less data widen a sample correlation's skew, and the start of a scan is not like its end.
# These are for network pairs in ABIDE, rounded up; single edges have about half.
_BIAS = {"length": 0.12, "censoring": 0.12, "coverage": 0.4}


def find_scan_imbalance(design: Design, amounts: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """By amount of data, the (tested,) size of the contrast's effect on it, if significant.

    `amounts` has the (people,) logarithms of a run's `length` and of the share that `censoring`
    keeps, and the (people, parcels) `coverage`, which is tested overall and parcel by parcel.
    """
    imbalance = {}
    for name, values in amounts.items():
        values = values.reshape(len(values), -1)
        overall = np.abs(significant_slopes(design, values.mean(axis=1, keepdims=True)))[:, 0]
        size = np.maximum(overall, np.abs(significant_slopes(design, values)).mean(axis=1))
        if size.any():
            imbalance[name] = size
    return imbalance


def expected_bias(imbalance: Mapping[str, np.ndarray], relative: bool) -> np.ndarray | float:
    """(tested,) in residual SDs. Coverage biases only values that are `relative` to the others."""
    counted = [name for name in imbalance if relative or name != "coverage"]
    return np.sqrt(sum((_BIAS[name] * imbalance[name]) ** 2 for name in counted))


def significant_slopes(
    design: Design, values: np.ndarray, min_difference: float = _MIN_DIFFERENCE
) -> np.ndarray:
    """(tested, columns) adjusted slopes of (people, columns) values on the contrast, or 0.

    A slope counts if it is significant after Bonferroni's correction, and if the groups, or
    people two SDs of a score apart, differ by more than `min_difference`. Values without residual
    variance, which `glm.fit` does not test, count as significant.
    """
    if design.persons is not None:
        values = demean_by_cluster(values, design.persons)
    weights, outcomes = influence(design), Outcomes.of(values)
    slopes = weights.T @ outcomes.centred
    df = max(design.degrees_of_freedom - int((design.weights == 0).sum()), 1)
    variance = design.weights @ solve(design, outcomes).residuals() ** 2 / df
    errors = np.sqrt(np.outer((weights**2).sum(axis=0), variance))
    p = 2 * stdtr(df, -np.abs(slopes) / np.maximum(errors, 1e-12))
    contrast = design.contrast
    span = 1 if contrast.compares_means else 2 * contrast.columns().std(axis=0)[:, None]
    is_large = np.abs(slopes) * span > min_difference
    return np.where((p < _IMBALANCE_P / p.size) & is_large, slopes, 0)
