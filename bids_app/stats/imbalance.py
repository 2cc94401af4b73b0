"""Contrasts that go with how much was measured: the runs' length, censoring and coverage."""

from collections.abc import Mapping

import numpy as np
from scipy.special import stdtr

from bids_app.stats.clusters import less_cluster_means
from bids_app.stats.design import Design
from bids_app.stats.linear import Outcomes, influence, residuals

_EVIDENCE, _LEAST_GAP = 0.01, 0.02
# What is left after the corrections, as the SD of the bias over tests, in Cohen's d for a gap
# of 1. Less data widen a sample correlation's skew, and the start of a scan is not like its end.
# These are for network pairs in ABIDE, rounded up; single edges have about half.
_BIAS = {"length": 0.12, "censoring": 0.12, "coverage": 0.4}


def find_gaps(design: Design, amounts: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """(tested,) sizes of the contrast's effect on each amount in which it has a clear one.

    `amounts` has the (people,) logarithms of a run's `length` and of the share that `censoring`
    keeps, and the (people, parcels) `coverage`. That counts in all, and parcel by parcel.
    """
    gaps = {}
    for name, values in amounts.items():
        values = values.reshape(len(values), -1)
        in_all = np.abs(clear_slopes(design, values.mean(axis=1, keepdims=True)))[:, 0]
        gap = np.maximum(in_all, np.abs(clear_slopes(design, values)).mean(axis=1))
        if gap.any():
            gaps[name] = gap
    return gaps


def expected_bias(gaps: Mapping[str, np.ndarray], relative: bool) -> np.ndarray | float:
    """(tested,) in residual SDs. Coverage moves only values that are `relative` to the others."""
    counted = [name for name in gaps if relative or name != "coverage"]
    return np.sqrt(sum((_BIAS[name] * gaps[name]) ** 2 for name in counted))


def clear_slopes(design: Design, values: np.ndarray, least: float = _LEAST_GAP) -> np.ndarray:
    """(tested, columns) slopes of (people, columns) values on the contrast, or 0.

    A slope counts if it is significant after Bonferroni's correction, and if the groups, or
    people two SDs of a score apart, differ by more than `least`. Unlike in `linear.fit`, values
    that the design explains in full are the clearest case.
    """
    if design.persons is not None:
        values = less_cluster_means(values, design.persons)
    weights, outcomes = influence(design), Outcomes.of(values)
    slopes = weights.T @ outcomes.centred
    df = max(design.degrees_of_freedom - int((design.weights == 0).sum()), 1)
    variance = design.weights @ residuals(design, outcomes) ** 2 / df
    errors = np.sqrt(np.outer((weights**2).sum(axis=0), variance))
    p = 2 * stdtr(df, -np.abs(slopes) / np.maximum(errors, 1e-12))
    contrast = design.contrast
    span = 1 if contrast.compares_means else 2 * contrast.columns().std(axis=0)[:, None]
    return np.where((p < _EVIDENCE / p.size) & (np.abs(slopes) * span > least), slopes, 0)
