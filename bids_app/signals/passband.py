"""Estimate the pass band of a run that may already have been filtered, and find respiration.

The spectrum is fitted only where it reflects the BOLD signal: inside the pass band of any earlier
temporal filter, and below the respiratory and cardiac peaks.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import least_squares

from bids_app.signals.spectrum import Spectrum

# A low-pass filter is detected as a roll-off by at least this factor in power, with a log-log slope
# steeper than this exponent. BOLD spectra have 1 to 2; XCP-D's default filter adds 8.
_ROLL_OFF_DEPTH = 12.0
_ROLL_OFF_EXPONENT = 5.5
# The power gain of a forward-backward Butterworth filter at its cut-off.
_CUTOFF_GAIN = 0.25
# Hz. Resting-state power lies mostly below the first; drift regressors act below the second.
RESTING_LIMIT = 0.1
DRIFT_LIMIT = 0.018
# Hz. Above this, a rise in log power by so many standard errors is a physiological peak.
_MIN_RESPIRATION_HZ = 0.18
_PEAK_STANDARD_ERRORS = 4.0


@dataclass(frozen=True)
class PassBand:
    """The pass band in Hz, and the (pools,) power gain of the filter that was applied."""

    lowest: float
    highest: float
    gain: np.ndarray


def find_pass_band(
    spectrum: Spectrum, repetition_time: float, stated: tuple[float | None, float | None]
) -> PassBand:
    """The `stated` pass band (Hz), narrowed where the spectrum shows a narrower filter."""
    frequencies, nyquist = spectrum.frequencies, 0.5 / repetition_time
    low, high = stated[0] or 0.0, min(stated[1] or nyquist, nyquist)
    # A running median of five pools ignores isolated peaks and dips.
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(spectrum.power, 2, "edge"), 5)
    smooth = np.median(windows, axis=1)

    roll_off = _find_roll_off(frequencies, smooth)
    fit_high = roll_off is not None and (high == nyquist or roll_off < 0.8 * high)
    if roll_off is not None and fit_high:
        high = roll_off
    resting = smooth[frequencies <= max(min(high, RESTING_LIMIT), frequencies[0])]
    onset = float(frequencies[np.argmax(spectrum.power >= _CUTOFF_GAIN * np.median(resting))])
    fit_low = onset > max(DRIFT_LIMIT, 1.5 * low, frequencies[2]) or (high < nyquist and not low)
    if fit_low:
        low = onset

    gain = np.ones(len(frequencies))
    if low < high and (low > 0 or high < nyquist):
        low, high, gain = _fit_filter(spectrum, repetition_time, (low, high), (fit_low, fit_high))
    return PassBand(max(low, onset), high, gain)


def is_low_passed(highest: float, repetition_time: float) -> bool:
    """Whether a pass band that ends at `highest` Hz stops short of the Nyquist frequency."""
    return highest < 0.99 * 0.5 / repetition_time


def is_high_passed(lowest: float, resolution: float) -> bool:
    """Whether a pass band starts higher than drift removal explains. Both arguments are in Hz."""
    return lowest > max(DRIFT_LIMIT, 3.5 * resolution)


def respiration_onset(spectrum: Spectrum) -> float:
    """The frequency in Hz where a respiratory or cardiac peak begins; infinity without one."""
    fast = (spectrum.frequencies > _MIN_RESPIRATION_HZ) & (spectrum.retained > 0)
    window = np.full(3, 1 / 3)
    if fast.sum() <= len(window):
        return np.inf
    log_power = np.convolve(np.log(spectrum.power[fast] / spectrum.retained[fast]), window, "valid")
    variance = np.convolve(spectrum.variance[fast], window**2, "valid")
    rises = np.triu(
        log_power - log_power[:, None]
        > _PEAK_STANDARD_ERRORS * np.sqrt(variance + variance[:, None])
    )
    if not rises.any():
        return np.inf
    trough = np.argmin(log_power[: np.argmax(rises.any(axis=0))])
    # The peak's flank already lifts the trough.
    return max(0.85 * float(spectrum.frequencies[fast][trough + 1]), _MIN_RESPIRATION_HZ)


def _find_roll_off(frequencies: np.ndarray, power: np.ndarray) -> float | None:
    """The centre, in Hz, of a roll-off that only a low-pass filter explains, if there is one.

    A roll-off from f to a higher frequency g is deep and steep, and the power does not recover::

        depth = log(power at f / maximum power from g on) > log(_ROLL_OFF_DEPTH)
        depth / log(g / f) > _ROLL_OFF_EXPONENT

    Of those with the lowest g the steepest is taken, and sqrt(f g) is returned.
    """
    # A roll-off must start from the broadband level. The running minimum excludes a respiratory
    # peak, and the power half an octave below excludes a task's narrow peak.
    peak = int(np.argmax(power * (frequencies <= max(RESTING_LIMIT, frequencies[0]))))
    below = np.interp(frequencies[peak:] / np.sqrt(2), frequencies, power)
    broadband = np.log(np.minimum(np.minimum.accumulate(power[peak:]), below))
    ceiling = np.log(np.maximum.accumulate(power[peak:][::-1])[::-1])
    log_frequencies = np.log(frequencies[peak:])
    start, stop = np.nonzero(np.triu(broadband[:, None] - ceiling > np.log(_ROLL_OFF_DEPTH), 1))
    slope = (broadband[start] - ceiling[stop]) / (log_frequencies[stop] - log_frequencies[start])
    if not (steep := slope > _ROLL_OFF_EXPONENT).any():
        return None
    # A smooth filter is steepest deep in its stop band, but its cut-off is at the first drop.
    first = np.flatnonzero(steep & (stop == stop[steep].min()))
    best = first[np.argmax(slope[first])]
    return float(np.exp((log_frequencies[start[best]] + log_frequencies[stop[best]]) / 2))


def _fit_filter(
    spectrum: Spectrum,
    repetition_time: float,
    edges: tuple[float, float],
    is_free: tuple[bool, bool],
) -> tuple[float, float, np.ndarray]:
    """Fit a Lorentzian times a Butterworth band-pass of free order, by least squares.

    Each of `edges` (Hz) is a starting value where `is_free` is true, and is fixed otherwise.
    Returns the two cut-offs and the (pools,) power gain.
    """
    frequencies = spectrum.frequencies
    # The bilinear transform: on this axis, a digital Butterworth filter is the analogue one.
    warped = np.tan(np.pi * frequencies * repetition_time)
    log_edges = np.log(np.tan(np.pi * np.clip(repetition_time * np.array(edges), 1e-9, 0.4999)))

    def gain(order: float, low: float, high: float) -> np.ndarray:
        distance = np.abs(warped / high - low / warped) / max(1 - low / high, 0.01)
        return np.exp(-2 * np.logaddexp(0, 2 * order * np.log(distance + 1e-12)))

    # The offset flattens the stop band, whose leakage and rounding say nothing of the cut-off.
    level = np.median(spectrum.power[frequencies <= max(edges[1], frequencies[0])])
    offset = 0.05 * level
    observed = np.log(spectrum.power + offset)
    # Logarithms of the plateau, knee, noise floor, leakage, filter order and two cut-offs.
    start = np.append(np.log([2 * level, 0.05, 0.05, 0.01 * level, 4]), log_edges)
    max_step = np.array([8, 2.5, 6, 8, 4, 3 * is_free[0], is_free[1]])
    free = max_step > 0

    def parameters(steps: np.ndarray) -> np.ndarray:
        values = start.copy()
        values[free] += steps
        return np.exp(values)

    def residuals(steps: np.ndarray) -> np.ndarray:
        plateau, knee, floor, leakage, *design = parameters(steps)
        filtered = plateau * (1 / (1 + (frequencies / knee) ** 2) + floor) * gain(*design)
        return np.log(spectrum.transfer @ filtered + leakage + offset) - observed

    bounds = (-max_step[free], max_step[free])
    fit = least_squares(residuals, 0.01 * max_step[free], bounds=bounds, ftol=1e-5, max_nfev=50)
    order, *cutoffs = parameters(fit.x)[4:]
    low, high = np.where(is_free, np.arctan(cutoffs) / (np.pi * repetition_time), edges).tolist()
    return low, high, gain(order, *cutoffs)
