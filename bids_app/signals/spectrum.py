"""A run's mean periodogram, its sampling variance, and its attenuation by denoising.

For fitting, neighbouring Fourier bins are averaged into pools that are equally wide in log
frequency.
"""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from bids_app.signals.denoise import denoise
from bids_app.signals.run import Run

# The ratio of a pool's upper to its lower frequency. Pooling keeps long runs cheap to fit.
POOLING_RATIO = 1.03
# Half-width, in pools, of the moving average that smooths the variance estimate.
_SMOOTHING_HALF_WIDTH = 10
# Keeps logarithms finite where a spectrum is empty; white noise has power 1.
_MIN_POWER = 1e-12


@dataclass(frozen=True)
class Spectrum:
    """The mean periodogram of a run's z-scored parcels, without 0 Hz and the Nyquist bin.

    Attributes
    ----------
    bin_frequencies, bin_power : (bins,)
        Hz, and power, which is 1 for white noise.
    frequencies, power : (pools,)
        Their means over pools of neighbouring bins.
    variance : (pools,)
        Sampling variance of the logarithm of `power`.
    transfer : (pools, pools)
        The effect of confound regression and censoring: E[power] = transfer @ true_power.
    """

    bin_frequencies: np.ndarray
    bin_power: np.ndarray
    frequencies: np.ndarray
    power: np.ndarray
    variance: np.ndarray
    transfer: np.ndarray

    @property
    def retained(self) -> np.ndarray:
        """(pools,) power gain of denoising for white noise."""
        return self.transfer.sum(axis=1)


def measure_spectrum(run: Run, regressors: np.ndarray | None = None) -> Spectrum:
    """Return the spectrum of a run from which (volumes, k) `regressors` were projected out."""
    series = run.series[:, run.covered].astype(np.float64)
    volumes, parcels = series.shape
    series -= series.mean(axis=0)
    sd = np.sqrt(np.einsum("tp,tp->p", series, series) / volumes)
    series /= np.where(sd > 0, sd, 1)
    coefficients = _fourier(series)
    bin_power = _squared(coefficients).mean(axis=1) + _MIN_POWER
    bins = np.arange(1, len(bin_power) + 1)
    _, starts, pool, counts = np.unique(
        np.log(bins) // np.log(POOLING_RATIO),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )

    def pooled(values: np.ndarray) -> np.ndarray:
        return (np.add.reduceat(values, starts).T / counts).T

    regressors = np.empty((volumes, 0)) if regressors is None else regressors
    probes = _fourier(denoise(quadrature_probes(pool, volumes), regressors, run.kept))
    transfer = pooled(_squared(probes)).reshape(-1, 2, len(counts)).mean(axis=1)
    power = pooled(bin_power)

    # The relative variance of a bin is 1 / n, with n the effective number of independent parcels.
    # The coefficients of two neighbouring bins are independent, so their squared correlation across
    # parcels also averages 1 / n, and estimates it. Denoising induces some correlation between
    # neighbours, which is measured on the probes and subtracted.
    induced = _neighbour_correlation(probes * np.sqrt(np.tile(power, 2)), starts[1:])
    squared_r = _squared(_neighbour_correlation(coefficients, starts[1:]) - induced)
    mirrored = np.pad(squared_r, (_SMOOTHING_HALF_WIDTH, _SMOOTHING_HALF_WIDTH + 1), "symmetric")
    squared_r = np.lib.stride_tricks.sliding_window_view(
        mirrored, 2 * _SMOOTHING_HALF_WIDTH + 1
    ).mean(axis=1)
    effective_bins = counts * np.clip(transfer.sum(axis=1), _MIN_POWER, 1)
    variance = np.maximum(squared_r, 1 / parcels) / effective_bins

    frequencies = bins / (volumes * run.repetition_time)
    return Spectrum(frequencies, bin_power, pooled(frequencies), power, variance, transfer)


def quadrature_probes(pool: np.ndarray, volumes: int) -> np.ndarray:
    """(volumes, 2 x pools): for each pool, two series in quadrature with unit power in its bins.

    Passing these through a linear operation R gives |F R F*|^2, F being the unitary DFT, without
    any volumes x volumes matrix. That is exact for a pool of one bin; in a wider one, scattered
    phases make the cross terms cancel.
    """
    bins = np.arange(1, len(pool) + 1)
    coefficients = np.zeros((volumes // 2 + 1, pool[-1] + 1), complex)
    coefficients[bins, pool] = np.exp(1j * np.pi * np.sqrt(2) * bins**2)
    return fft.irfft(np.hstack([coefficients, 1j * coefficients]), volumes, axis=0, norm="ortho")


def _neighbour_correlation(coefficients: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Complex correlation, over the columns, of each of `bins` with the bin below it."""
    upper, lower = coefficients[bins], coefficients[bins - 1]
    norms = np.linalg.norm(upper, axis=1) * np.linalg.norm(lower, axis=1)
    return np.vecdot(lower, upper) / (norms + _MIN_POWER)


def _fourier(series: np.ndarray) -> np.ndarray:
    return fft.rfft(series, axis=0, norm="ortho")[1 : (len(series) + 1) // 2]


def _squared(coefficients: np.ndarray) -> np.ndarray:
    return coefficients.real**2 + coefficients.imag**2
