"""Denoising: confound regression of parcel time series, and interpolation of censored volumes."""

from dataclasses import replace

import numpy as np

from bids_app.errors import InputError
from bids_app.signals.parcels import ParcelMeans, drop_uncovered

# A run needs this many more uncensored volumes than it has independent regressors.
MIN_FREE_VOLUMES = 10
DRIFT_PERIOD_SECONDS = 128


def denoise_means(
    means: ParcelMeans, regressors: np.ndarray, kept: np.ndarray, min_coverage: float
) -> ParcelMeans:
    """Regress out the confounds and set uncovered parcels to NaN, giving float32 series.

    This is the denoising step of the participant level. The spectrum, the correlation and the
    models read its result. Features that need voxels or a task design regress out the same
    confounds themselves.
    """
    series = denoise(means.series, regressors, kept) if regressors.size else means.series
    cleaned = drop_uncovered(replace(means, series=series), kept, min_coverage)
    return replace(cleaned, series=cleaned.series.astype(np.float32))


def denoise(series: np.ndarray, regressors: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """OLS residuals of (volumes, parcels) series on (volumes, k) regressors, plus the mean.

    With Q an orthonormal basis of the centred regressors, y becomes y - Q Q' (y - mean(y)). The fit
    is in float64 and on the `kept` volumes only. Constant or collinear regressors drop out of Q.
    Censored volumes are then interpolated linearly.
    """
    basis = orthonormal_basis(regressors[kept])
    needed = basis.shape[1] + MIN_FREE_VOLUMES
    if kept.sum() < needed:
        raise InputError(
            f"{kept.sum()} usable volumes are fewer than the {needed} that "
            f"{regressors.shape[1]} regressors need. Choose a smaller --denoise-strategy, censor "
            "less, or leave the run out."
        )
    cleaned = series.astype(np.float64)
    if basis.size:
        rows = slice(None) if kept.all() else kept  # A slice copies nothing.
        values = cleaned[rows]
        cleaned[rows] -= basis @ (basis.T @ (values - values.mean(axis=0)))
    return cleaned if kept.all() else interpolate_censored(cleaned, kept)


def orthonormal_basis(regressors: np.ndarray) -> np.ndarray:
    """(volumes, rank) orthonormal basis of the centred (volumes, k) regressors, by SVD."""
    varying = regressors[:, np.ptp(regressors, axis=0) > 0].astype(np.float64)
    centred = varying - varying.mean(axis=0)
    vectors, singular_values, _ = np.linalg.svd(centred / centred.std(axis=0), full_matrices=False)
    tolerance = singular_values.max(initial=0) * max(centred.shape) * np.finfo(np.float64).eps
    return vectors[:, singular_values > tolerance]


def interpolate_censored(series: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Interpolate censored volumes linearly. The first and last volumes must be kept."""
    observed, missing = np.flatnonzero(kept), np.flatnonzero(~kept)
    following = np.searchsorted(observed, missing)
    before, after = observed[following - 1], observed[following]
    weight = ((missing - before) / (after - before))[:, None]
    filled = series.copy()
    filled[missing] = (1 - weight) * series[before] + weight * series[after]
    return filled


def kept_span(kept: np.ndarray) -> slice:
    """From the first kept volume to the last: censored ends are trimmed, never extrapolated."""
    known = np.flatnonzero(kept)
    if len(known) < MIN_FREE_VOLUMES:
        raise InputError(
            f"{len(known)} of {len(kept)} volumes are left, and {MIN_FREE_VOLUMES} are the fewest "
            "that can be analysed. Check --dummy-scans and --fd-threshold, or leave the run out."
        )
    return slice(known[0], known[-1] + 1)


def fill_first_row(regressors: np.ndarray) -> np.ndarray:
    """Replace NaN in the first row, which derivatives have, by the second row, as nilearn does."""
    filled = regressors.copy()
    filled[:1] = np.where(np.isnan(filled[:1]), filled[:2][-1:], filled[:1])
    return filled


def cosine_drifts(
    volumes: int, repetition_time: float, period: float = DRIFT_PERIOD_SECONDS
) -> np.ndarray:
    """(volumes, k) DCT drift regressors with periods of at least `period` s, and no constant."""
    orders = np.arange(1, int(2 * volumes * repetition_time / period) + 1)
    return np.cos(np.pi * np.outer(np.arange(volumes) + 0.5, orders) / volumes)
