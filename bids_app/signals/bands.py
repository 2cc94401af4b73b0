"""Decompose parcel time series into three frequency bands that sum to the input.

The bands come from a cascade of two zero-phase high-pass filters. The default filter is a
Hamming-windowed sinc (FIR) of fixed duration, so its frequency response does not depend on the TR.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import fft

from bids_app.errors import InputError
from bids_app.signals.censoring import ImputedRun
from bids_app.signals.run import BANDS, Run

# The filter's duration: 65 taps at a TR of 2 s. Its transition band is 0.026 Hz wide.
FIR_SECONDS = 128.0
# Hz. A bin that lies on a limit belongs to the band, however the two were rounded.
ROUNDING = 1e-9
# Filters (volumes, parcels) series, given a cut-off in Hz and the TR in seconds.
HighPass = Callable[[np.ndarray, float, float], np.ndarray]


@dataclass(frozen=True)
class BandedRun:
    """A run decomposed into frequency bands: the input of the band-wise models.

    Attributes
    ----------
    run : Run
    cutoffs_hz : (float, float)
        The cut-off frequencies between the bands.
    bands : (3, volumes, parcels) float32
        In `BANDS` order, z-scored per parcel over the uncensored volumes; zero in uncovered
        parcels.
    """

    run: Run
    cutoffs_hz: tuple[float, float]
    bands: np.ndarray

    @property
    def edges(self) -> tuple[float, float]:
        """`cutoffs_hz`, as the Python API and the sidecars' `BandEdgesHz` name them."""
        return self.cutoffs_hz

    @cached_property
    def imputed(self) -> ImputedRun:
        """Of a censored run. It is kept, since fixed bands need the same as the personal ones."""
        return ImputedRun(self.run)

    def window(self, start: int, stop: int) -> "BandedRun":
        """Return volumes `start` to `stop` (excluded), z-scored again but not filtered again."""
        run = replace(self.run, series=self.run.series[start:stop], kept=self.run.kept[start:stop])
        return BandedRun(run, self.cutoffs_hz, _zscore(self.bands[:, start:stop], run.kept))

    def halves(self) -> tuple["BandedRun", "BandedRun"]:
        """Split the run into two halves with equally many uncensored volumes."""
        kept = np.flatnonzero(self.run.kept)
        middle = int(kept[len(kept) // 2])
        return self.window(0, middle), self.window(middle, len(self.run.kept))


def fir(series: np.ndarray, cutoff_hz: float, repetition_time: float) -> np.ndarray:
    """Zero-phase FIR high-pass of (volumes, parcels) series, with symmetric padding.

    The kernel spans `FIR_SECONDS` at any TR. Its gain at the cut-off is 0.5 (-6 dB).
    """
    half_width = max(round(FIR_SECONDS / 2 / repetition_time), 1)
    kernel = high_pass_kernel(cutoff_hz * repetition_time, 2 * half_width + 1)
    return convolve(np.pad(series, ((half_width, half_width), (0, 0)), "symmetric"), kernel)


def band_run(run: Run, cutoffs_hz: tuple[float, float], high_pass: HighPass = fir) -> BandedRun:
    """Split a run at `cutoffs_hz` (Hz) and z-score each band."""
    series = np.where(run.covered, run.series, 0).astype(np.float64)
    series -= series.mean(axis=0)
    # Scale to a peak of 1, so that float32 is precise enough and no square overflows.
    peak = np.abs(series).max(axis=0)
    series /= np.where(peak > 0, peak, 1)
    bands = split_bands(series.astype(np.float32), run.repetition_time, cutoffs_hz, high_pass)
    return BandedRun(run, (float(cutoffs_hz[0]), float(cutoffs_hz[1])), _zscore(bands, run.kept))


def split_bands(
    series: np.ndarray,
    repetition_time: float,
    cutoffs_hz: tuple[float, float],
    high_pass: HighPass = fir,
) -> np.ndarray:
    """High-pass at the upper cut-off, then high-pass the remainder at the lower one.

    Parameters
    ----------
    series : (volumes, parcels)
        Of any length. A column of NaN stays NaN.
    repetition_time : float
        Seconds.
    cutoffs_hz : (float, float)
        In ascending order, and below the Nyquist frequency.
    high_pass
        The filter.

    Returns
    -------
    (3, volumes, parcels), float32 for float32 input and float64 otherwise
        The bands in `BANDS` order. They sum to `series`, whose mean goes to the lowest band.
    """
    nyquist = 0.5 / repetition_time
    if not 0 < cutoffs_hz[0] < cutoffs_hz[1] < nyquist:
        raise InputError(
            f"Bands cannot be cut at {cutoffs_hz[0]:g} and {cutoffs_hz[1]:g} Hz. Give two rising "
            f"frequencies between 0 and {nyquist:g} Hz, the limit at a TR of {repetition_time:g} s."
        )

    dtype = np.float32 if series.dtype == np.float32 else np.float64
    bands = np.empty((len(BANDS), *series.shape), dtype)
    mean = series.mean(axis=0, dtype=np.float64).astype(dtype)
    remainder = series - mean
    for band, cutoff in ((2, cutoffs_hz[1]), (1, cutoffs_hz[0])):
        filtered = high_pass(remainder, cutoff, repetition_time)
        bands[band] = filtered - filtered.mean(axis=0)
        remainder -= bands[band]
    bands[0] = remainder + mean
    return bands


def band_gains(volumes: int, repetition_time: float, cutoffs_hz: tuple[float, float]) -> np.ndarray:
    """(3, volumes) amplitude response of each FIR band at the frequencies of the DCT-II.

    The DCT diagonalises a symmetric kernel with symmetric padding, so these gains are exact.
    """
    flat_spectrum = fft.idct(np.ones((volumes, 1)), axis=0)
    return fft.dct(split_bands(flat_spectrum, repetition_time, cutoffs_hz)[..., 0])


def band_pass_gains(
    volumes: int, repetition_time: float, limits_hz: Sequence[tuple[float, float]]
) -> np.ndarray:
    """(bands, volumes) as `band_gains`, of the middle band between each pair of limits.

    An upper limit may be the Nyquist frequency, where the high-pass leaves nothing.
    """
    flat_spectrum = fft.idct(np.ones((volumes, 1)), axis=0)
    passed = {
        limit: fft.dct(fir(flat_spectrum, limit, repetition_time)[:, 0])
        for limit in {limit for pair in limits_hz for limit in pair}
    }
    return np.stack([passed[low] * (1 - passed[high]) for low, high in limits_hz])


def bins_between(volumes: int, repetition_time: float, low: float, high: float) -> np.ndarray:
    """(volumes // 2 + 1,) bool: the Fourier bins from `low` to `high` Hz, both included."""
    hertz = fft.rfftfreq(volumes, repetition_time)
    return (hertz >= low - ROUNDING) & (hertz <= high + ROUNDING)


def high_pass_kernel(cycles_per_volume: float, taps: int) -> np.ndarray:
    """(taps,) high-pass kernel: a unit impulse minus a Hamming-windowed sinc. `taps` is odd."""
    low_pass = np.sinc(2 * cycles_per_volume * (np.arange(taps) - taps // 2)) * np.hamming(taps)
    kernel = -low_pass / low_pass.sum()
    kernel[taps // 2] += 1
    return kernel


def convolve(padded: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """FFT convolution of each column with `kernel`, in NumPy's "valid" mode."""
    size = fft.next_fast_len(len(padded), real=True)
    spectrum = fft.rfft(padded, size, axis=0)
    spectrum *= fft.rfft(kernel.astype(padded.dtype), size)[:, None]
    return fft.irfft(spectrum, size, axis=0, overwrite_x=True)[len(kernel) - 1 : len(padded)]


def _zscore(bands: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Z-score (3, volumes, parcels) over the kept volumes. A constant column becomes zero."""
    weights = (kept / max(kept.sum(), 1)).astype(np.float32)
    centred = bands - (weights @ bands)[:, None]
    sd = np.sqrt(np.einsum("t,btp,btp->bp", weights, centred, centred))[:, None]
    centred *= np.divide(1, sd, out=np.zeros_like(sd), where=sd > 0)
    return centred
