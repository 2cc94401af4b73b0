"""The regional measures of any series: voxels, grayordinates or parcel means."""

import numpy as np
from scipy import sparse

from bids_app.features.regional.bands import BAND_KEYS, FASTER, KEYS, MAIN, OWN, SLOWER, Bins
from bids_app.features.regional.homogeneity import Homogeneity
from bids_app.features.regional.spectra import Spectra
from bids_app.inputs.extracted import is_standardised
from bids_app.io.spilled import Series, column_blocks

_BLOCK_VALUES = 2**19
_TYPICAL_SERIES = 500


def regional_values(
    series: Series,
    regressors: np.ndarray,
    kept: np.ndarray,
    bins: Bins,
    neighbours: sparse.csr_array | None = None,
) -> dict[str, np.ndarray]:
    """(locations,) float32 for each of `KEYS`.

    With A_k = 2 |X_k| / volumes the amplitudes of the denoised series' Fourier transform, ALFF is
    their mean in a band, and fALFF is their sum in the band over their sum above 0 Hz.

    NaN marks a series that is constant or not finite in the kept volumes, a measure that `bins`
    leave undefined, and ReHo without neighbours.

    Parameters
    ----------
    series : (volumes, locations)
        Of any real type. It is neither changed nor copied whole.
    regressors : (volumes, k)
        Projected out over the kept volumes.
    kept : (volumes,) bool
        False where censored. The first and the last are true.
    """
    volumes, locations = series.shape
    spectra = Spectra(regressors, kept, bins.masks, _typical(series, kept))
    block = max(_BLOCK_VALUES // volumes, 1)
    homogeneity = None
    if neighbours is not None and "reho" not in bins.undefined:
        homogeneity = Homogeneity(neighbours, spectra, block)
    sums = np.empty((locations, len(bins.masks)), np.float32)
    for columns, own in column_blocks(series, block):
        with np.errstate(invalid="ignore", over="ignore"):
            coefficients = spectra.transform(own)
            coefficients[:, 0] = 0
            amplitudes = np.abs(coefficients)
            total = amplitudes.sum(axis=1)
            silent = ~np.isfinite(total) | (total == 0)
            coefficients[silent] = amplitudes[silent] = 0
            found = spectra.summed_amplitudes(amplitudes)
        sums[columns] = np.where(silent[:, None], np.nan, found)
        if homogeneity:
            homogeneity.add(coefficients, amplitudes)

    means = sums / np.maximum(bins.masks.sum(axis=1), 1).astype(np.float32)
    values = {
        "alff": means[:, MAIN],
        "falff": sums[:, MAIN] / sums[:, [SLOWER, MAIN, FASTER]].sum(axis=1),
        **({"reho": homogeneity.values} if homogeneity else {}),
        **dict(zip(BAND_KEYS, means[:, OWN].T, strict=True)),
    }
    defined = values.keys() - bins.undefined.keys()
    return {k: values[k] if k in defined else np.full(locations, np.nan, np.float32) for k in KEYS}


def has_unit_variance(series: Series, kept: np.ndarray) -> bool:
    """Whether (volumes, locations) series were z-scored, judged by a block from their middle."""
    start = max(series.shape[1] - _TYPICAL_SERIES, 0) // 2
    return is_standardised(series[:, start : start + _TYPICAL_SERIES], kept)


def _typical(series: Series, kept: np.ndarray) -> np.ndarray:
    """Some series that are finite and vary, from all over; none are needed without censoring."""
    if kept.all():
        return np.empty((len(kept), 0))
    usable = np.zeros(series.shape[1], bool)
    for columns, own in column_blocks(series):
        measured = own[kept]
        highest, lowest = measured.max(axis=0), measured.min(axis=0)
        usable[columns] = np.isfinite(highest) & np.isfinite(lowest) & (highest > lowest)
    chosen = np.zeros_like(usable)
    chosen[np.flatnonzero(usable)[:: usable.sum() // _TYPICAL_SERIES + 1]] = True
    return np.hstack([own[:, chosen[columns]] for columns, own in column_blocks(series)])
