"""Functional connectivity as Pearson correlation, and the similarity of two matrices or maps."""

import numpy as np
from scipy import fft

from bids_app.signals.bands import BandedRun, band_gains
from bids_app.signals.run import BANDS


def correlations(banded: BandedRun) -> dict[str, np.ndarray]:
    """(parcels, parcels) float32 Pearson correlation in each FIR band, and broadband.

    Censored volumes are excluded, and the bands are corrected for the spectral leakage that they
    cause.
    """
    run = banded.run
    if run.kept.all():
        by_band = [correlate_columns(series, run.covered) for series in banded.bands]
    else:
        gains = band_gains(len(run.kept), run.repetition_time, banded.cutoffs_hz)
        by_band = filtered_correlations(banded, gains)
    broadband = correlate_columns(run.series[run.kept], run.covered)
    return dict(zip(BANDS, by_band, strict=True)) | {"broadband": broadband}


def filtered_correlations(banded: BandedRun, gains: np.ndarray) -> list[np.ndarray]:
    """(parcels, parcels) float32 Pearson's r in any bands, from their (bands, volumes) DCT gains.

    A censored run is corrected for spectral leakage. Uncovered parcels are NaN.
    """
    run = banded.run
    if run.kept.all():
        return dct_correlations(run.series, gains)
    unmixed = banded.imputed.correlations(gains)
    unmixed[:, ~run.covered] = unmixed[:, :, ~run.covered] = np.nan
    return list(unmixed)


def dct_correlations(series: np.ndarray, gains: np.ndarray) -> list[np.ndarray]:
    """The same of whole (volumes, parcels) series. The DCT is orthogonal, so it is not inverted."""
    # Taking off the first volume leaves float32's digits to the signal, and no square overflows.
    series = series - series[0]
    series /= np.abs(series).max(axis=0)
    coefficients, matrices = fft.dct(series, axis=0, overwrite_x=True)[1:], []
    for gain in gains[:, 1:].astype(np.float32):
        filtered = coefficients * gain[:, None]
        filtered /= np.sqrt(np.einsum("fp,fp->p", filtered, filtered))
        matrix = filtered.T @ filtered
        matrices.append(matrix.clip(-1, 1, out=matrix))
    return matrices


def correlate_columns(series: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """(parcels, parcels) float32 Pearson's r of (rows, parcels); NaN where not `covered`."""
    centred = series - series.mean(axis=0, dtype=np.float64)
    norms = np.linalg.norm(centred, axis=0)
    unit = centred / np.where(covered & (norms > 0), norms, np.nan)
    matrix = (unit.T @ unit).astype(np.float32)
    return matrix.clip(-1, 1, out=matrix)


def agreement(first: np.ndarray, second: np.ndarray) -> float | None:
    """Pearson's r between two matrices' finite off-diagonal entries; None if undefined."""
    r = map_correlation(_off_diagonal(first), _off_diagonal(second))
    return None if np.isnan(r) else r


def _off_diagonal(matrix: np.ndarray) -> np.ndarray:
    """In rows of n + 1 values, a flat (n, n) matrix has its diagonal in the first column."""
    return matrix.ravel()[:-1].reshape(-1, len(matrix) + 1)[:, 1:].ravel()


def map_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's r over the pairwise complete values; NaN if undefined."""
    pair = pairwise_complete(first, second)
    if pair is None:
        return np.nan
    a, b = pair - pair.mean(axis=1, keepdims=True, dtype=np.float64)
    return float(np.clip(a @ b / np.sqrt((a @ a) * (b @ b)), -1, 1))


def pairwise_complete(first: np.ndarray, second: np.ndarray) -> np.ndarray | None:
    """The (2, n) pairwise complete values; None if n < 3 or either row is constant."""
    finite = np.isfinite(first) & np.isfinite(second)
    both = (first.ravel(), second.ravel()) if finite.all() else (first[finite], second[finite])
    pair = np.stack(both)
    return pair if pair.shape[1] > 2 and np.ptp(pair, axis=1).all() else None
