"""The scales on which measures are tested.

Correlations become Fisher's z, rows of shares become centred log-ratios (Aitchison, 1982), and
positive values in arbitrary units become logarithms relative to the run's level.
"""

import numpy as np

from bids_app.measures import Measure

# A parcel is shared if each group has it in this share of its people.
_MIN_SHARED = 0.9
_MAX_R = np.float32(1 - 1e-7)
_MIN_PARCELS_TO_CENTRE = 4
_MEDIAN_POLISH_SWEEPS = 4


def on_tested_scale(
    values: np.ndarray, measure: Measure, shared: np.ndarray, positions: np.ndarray | None = None
) -> np.ndarray:
    """One run's values, in their shape or at these flat `positions`.

    Log-ratios are centred over the (parcels,) `shared`.
    """
    if measure.scale == "log_ratio":
        values = _centred_log_ratios(values, measure, shared)
    if positions is not None:
        values = np.take(values, positions)
    return fisher_z(values) if measure.scale == "fisher_z" else values


def fisher_z(r: np.ndarray) -> np.ndarray:
    """Finite even where r is 1."""
    return np.arctanh(np.clip(r, -_MAX_R, _MAX_R))


def on_stored_scale(matrix: np.ndarray, measure: Measure) -> np.ndarray:
    """Back-transform a (parcels, parcels) mean to correlations, or to rows of shares."""
    if measure.scale == "log_ratio":
        shares = np.exp(matrix)
        return shares / np.maximum(np.nansum(shares, axis=1, keepdims=True), np.finfo(float).tiny)
    return np.tanh(matrix) if measure.scale == "fisher_z" else matrix


def shared_parcels(covered: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """(parcels,) bool: those that all groups have, and never fewer than the best covered half.

    `covered` is (people, parcels) shares of each person's runs, and `groups` (people,) codes.
    """
    least = np.min([covered[groups == group].mean(axis=0) for group in np.unique(groups)], axis=0)
    return (least >= min(_MIN_SHARED, np.median(least))) & (least > 0)


def _centred_log_ratios(values: np.ndarray, measure: Measure, shared: np.ndarray) -> np.ndarray:
    logs = np.log(np.clip(values, np.finfo(np.float32).tiny, np.inf))
    known = np.isfinite(logs)
    if measure.kind != "matrix":
        return logs - logs[known & shared].mean() if measure.kind == "parcels" else logs
    centre = shared & known.any(axis=1)
    if centre.sum() < _MIN_PARCELS_TO_CENTRE:
        return np.full_like(logs, np.nan)
    np.fill_diagonal(logs, 0)
    if measure.symmetric:
        logs = logs + logs.T
        logs *= 0.5
        return _double_centre(logs, centre)
    return logs - (logs.sum(axis=1, where=centre) / (centre.sum() - centre))[:, None]


def _double_centre(logs: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """L_ij - a_i - a_j in place of symmetric logs with a zero diagonal: a pair's log-ratio.

    The a_i make each row sum to zero over the n parcels of `centre`, off the diagonal. That takes
    out the softmax's constants, which grow with noise. It also takes out what missing parcels do
    to the global signal, which is likewise one term for each end of a pair. With S_i the sum of
    row i and A = sum_centre S_i / (2n - 2), a_i = (S_i - A) / (n - 2), or over n outside `centre`.
    """
    count = int(centre.sum())
    sums = logs.sum(axis=1, where=centre).astype(np.float64)
    effects = (sums - sums[centre].sum() / (2 * count - 2)) / (count - 2 * centre)
    effects = effects.astype(logs.dtype)
    logs -= effects[:, None]
    logs -= effects
    return logs


def relative_logs(values: np.ndarray) -> np.ndarray:
    """(runs, parcels) natural logarithms, less each run's level. NaN where not positive.

    Levels come from Tukey's median polish of log v[run, parcel] = level[run] + typical[parcel].
    A run's mean would not do: it moves when the run lacks some parcels, and a difference in a few
    parcels would show, reversed, in all the others.
    """
    logs = logarithms(values)
    known = np.isfinite(logs)
    runs, parcels = known.any(axis=1), known.any(axis=0)
    if not runs.any():
        return logs
    part = logs[np.ix_(runs, parcels)]
    part -= np.nanmedian(part, axis=1, keepdims=True)
    for _ in range(_MEDIAN_POLISH_SWEEPS):
        part -= np.nanmedian(part - np.nanmedian(part, axis=0), axis=1, keepdims=True)
    logs[np.ix_(runs, parcels)] = part
    return logs


def logarithms(values: np.ndarray) -> np.ndarray:
    """Natural logarithms in float64, NaN where a value is not positive."""
    return np.log(np.where(values > 0, values, np.nan), dtype=np.float64)
