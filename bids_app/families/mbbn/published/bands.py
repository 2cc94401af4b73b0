"""The bands of the paper's released code, which its checkpoints expect: its knees and its filters.

The filters are nitime's high-pass filters, and each takes (volumes, parcels) series.

The knees' recipe depends on the signal's units and often ends on a bound. `signals.knees`
fits the knees that are reported; these only cut the bands of the `published` family.

The squared error of the second fit has many local minima. The authors' optimiser, MIGRAD, stops in
one that the processor's rounding can decide, so it serves only weights that were trained with it.
Otherwise the global minimum is found on a grid.
"""

import warnings

import numpy as np
from iminuit import Minuit
from nitime.analysis import FilterAnalyzer
from nitime.timeseries import TimeSeries
from numpy.typing import ArrayLike
from scipy.optimize import OptimizeWarning, curve_fit

from bids_app.signals.bands import HighPass, convolve, fir, high_pass_kernel

FIRST_KNEE_HZ = (0.01, 0.1)
HIGHEST_SECOND_KNEE_HZ = 0.15
_MIN_GAP_HZ = 1e-4
# Bounds of the power laws' slopes and scale, and of the ramp's half width in log frequency.
_SLOPES, _SCALE, _WIDTH = (-5, -0.01), (1, 30), (0.001, 1)
_GRID_STEP_HZ, _GRID_WIDTHS = 1e-3, (_WIDTH[0], 0.03, 0.06, 0.125, 0.25, 0.5, _WIDTH[1])
_ITERATIONS = 30
_TAPS = 65


def published_knees(
    series: np.ndarray, repetition_time: float, ceiling: float = np.inf, method: str = "grid"
) -> tuple[float, float]:
    """The two knees, Hz, of (volumes, parcels) series in their own units.

    Both stay under `ceiling`, Hz, where that is below the recipe's own bounds.
    """
    frequencies = np.fft.rfftfreq(len(series), repetition_time)[1:]
    amplitude = np.abs(np.fft.rfft(series.mean(axis=1, dtype=np.float64)))[1:]
    ceiling = min(ceiling, HIGHEST_SECOND_KNEE_HZ)
    first = _fit_first_knee(frequencies, amplitude, min(FIRST_KNEE_HZ[1], 0.8 * ceiling))
    if method == "grid":
        # On a bound, the last bits would otherwise decide the length of the boxcar.
        first, ceiling = round(first, 6), round(ceiling, 6)
    above = slice(max(round(first / frequencies[0]), 1), None)
    logs, lowest = np.log(frequencies[above]), first + _MIN_GAP_HZ
    return first, SECOND_KNEE_FITS[method](logs, amplitude[above], lowest, ceiling)


def _fit_first_knee(frequencies: np.ndarray, amplitude: np.ndarray, highest: float) -> float:
    def lorentzian(f: np.ndarray, plateau: float, knee: float) -> np.ndarray:
        return plateau / (1 + (f / knee) ** 2)

    bounds = [0, min(FIRST_KNEE_HZ[0], highest / 2)], [1200, highest]
    with warnings.catch_warnings(action="ignore", category=OptimizeWarning):
        (_, knee), _ = curve_fit(
            lorentzian,
            frequencies,
            amplitude,
            [900, min(0.05, highest)],
            bounds=bounds,
            max_nfev=50_000,
        )
    return float(knee)


def _search_grid(logs: np.ndarray, amplitude: np.ndarray, lowest: float, highest: float) -> float:
    """Profile least squares: the slopes and the scale are fitted at each knee and width."""
    knees = np.append(np.arange(lowest, highest, _GRID_STEP_HZ), highest)
    share = _upper_share(logs, knees[:, None, None], np.array(_GRID_WIDTHS)[:, None])
    design = np.stack([logs * (1 - share), logs * share, np.ones_like(share)], axis=-1)
    errors = _fit_power_laws(design.reshape(-1, len(logs), 3), amplitude)
    profile = errors.reshape(len(knees), -1).min(axis=1)
    # Knees between the same two frequency bins can fit equally well. A tie goes to the lowest.
    return float(knees[np.argmax(profile <= profile.min() * (1 + 1e-6))])


def _fit_power_laws(design: np.ndarray, amplitude: np.ndarray) -> np.ndarray:
    """(fits,) least squared errors of exp(design @ (slope, slope, log scale)), within the bounds.

    `design` is (fits, bins, 3). This is Levenberg-Marquardt for all fits at once, since a call of
    SciPy's for each would take seconds. A parameter at an active bound is held there.
    """

    def curves(values: np.ndarray) -> np.ndarray:
        return np.exp(design @ values[..., None])

    lower, upper = np.array([_SLOPES, _SLOPES, np.log(_SCALE)]).T
    values = np.tile([-1.2, -0.5, np.log(10)], (len(design), 1))
    measured, damping = amplitude[:, None], np.ones(len(design))
    errors = np.square(measured - curves(values)).sum(axis=(1, 2))
    for _ in range(_ITERATIONS):
        fitted = curves(values)
        jacobian = design * fitted
        descent = (jacobian.mT @ (measured - fitted))[..., 0]
        free = np.where(descent > 0, values < upper, values > lower)
        curvature = (jacobian.mT @ jacobian) * free[:, None] * free[..., None]
        ridge = np.maximum(damping, 1e-9) * np.linalg.trace(curvature) + 1e-12
        curvature += ridge[:, None, None] * np.eye(3)
        step = np.linalg.solve(curvature, (descent * free)[..., None])[..., 0]
        tried = np.clip(values + step, lower, upper)
        tried_errors = np.square(measured - curves(tried)).sum(axis=(1, 2))
        better = tried_errors < errors
        values[better], errors[better] = tried[better], tried_errors[better]
        damping *= np.where(better, 0.1, 10)
    return errors


def _run_migrad(logs: np.ndarray, amplitude: np.ndarray, lowest: float, highest: float) -> float:
    def squared_error(low: float, high: float, scale: float, knee: float, width: float) -> float:
        slope = low + (high - low) * _upper_share(logs, knee, width)
        return float(np.square(scale * np.exp(slope * logs) - amplitude).sum())

    fit = Minuit(squared_error, low=-1.2, high=-0.5, scale=10, knee=0.08, width=0.25)
    fit.limits = [_SLOPES, _SLOPES, _SCALE, (lowest, highest), _WIDTH]
    return float(fit.migrad().values["knee"])


def _upper_share(logs: np.ndarray, knee: ArrayLike, width: ArrayLike) -> np.ndarray:
    """The weight of the upper slope at each log frequency: a raised cosine about the knee."""
    ramp = np.clip((logs - np.log(knee) + width) / np.multiply(2, width), 0, 1)
    return (1 - np.cos(np.pi * ramp)) / 2


def boxcar(series: np.ndarray, cutoff_hz: float, repetition_time: float) -> np.ndarray:
    """The series less its moving average over half a period of the cut-off, keeping its mean."""
    analyzer = FilterAnalyzer(TimeSeries(series.T, sampling_interval=repetition_time), lb=cutoff_hz)
    return analyzer.filtered_boxcar.data.T.reshape(series.shape)


def fir65(series: np.ndarray, cutoff_hz: float, repetition_time: float) -> np.ndarray:
    """65 taps forwards and backwards, with odd reflection at both ends.

    Apart from the mean, this is `FilterAnalyzer.fir`. That is not called, since it raises on 195
    volumes or fewer, and by filtering one parcel at a time adds half to the cost of inference.
    """
    kernel = high_pass_kernel(cutoff_hz * repetition_time, _TAPS)
    padded = np.pad(series, ((_TAPS - 1, _TAPS - 1), (0, 0)), "reflect", reflect_type="odd")
    return convolve(padded, np.convolve(kernel, kernel))


SECOND_KNEE_FITS = {"grid": _search_grid, "migrad": _run_migrad}
FILTERS: dict[str, HighPass] = {"fir": fir, "fir65": fir65, "boxcar": boxcar}
