"""Parametric models of a power spectrum, and the model selection that decides on its knees.

All models are special cases of a generalised Lorentzian with a second knee and a white noise
floor::

    S(f) = height * (exp(bend * hinge(log(f / f2))) / (1 + (f / f1)^exponent) + floor)

where hinge(x) is max(x, 0), smoothed within `RAMP` of 0. The "Lorentzian" has exponent 2 and no
bend, and the "spline" frees the bend and f2. They are fitted to log power by weighted least
squares, with the height profiled out, and compared by their reduction in chi-squared.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from iminuit import Minuit
from scipy.optimize import least_squares

# Half-width, in log frequency, of the transition between the two slopes.
RAMP = 0.25
# The reduction in chi-squared that a knee needs over the same model without it. The second knee
# also needs _FREE_EXPONENT_CHI2 over a single knee of free exponent. The first knee is rejected if
# a power law fits better by _POWER_LAW_CHI2.
_KNEE_CHI2 = 6.5
_FREE_EXPONENT_CHI2 = 1.5
_POWER_LAW_CHI2 = 4.0
# The largest standard error of a knee's logarithm at which it is reported.
_MAX_KNEE_SE = 0.6
# The smallest ratio of the second knee to the first.
MIN_RATIO = 1.3
# Hz. No knee is sought above this, where respiration and pulse dominate.
_MAX_KNEE_HZ = 0.25
# The bounds of the change in log-log slope at the second knee.
_BEND_BOUNDS = (-3.0, 2.5)
# With a larger bend the spectrum rises again, which is a respiratory peak and not a knee.
_MAX_FLATTENING = 2.2


class CurveParameters(NamedTuple):
    """The parameters of the module's equation, apart from the height.

    Attributes
    ----------
    log_first, log_second : natural logarithms of the knees f1 and f2, in Hz
    floor : the power of white noise, relative to the low-frequency plateau
    exponent : the exponent of the decay above the first knee
    bend : the change in log-log slope at the second knee; positive where the spectrum flattens
    """

    log_first: float
    floor: float = 0.0
    exponent: float = 2.0
    log_second: float = 0.0
    bend: float = 0.0


Bounds = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class CurveFit:
    """Fitted parameters, the chi-squared, and the sampling variances of the free parameters."""

    parameters: CurveParameters
    chi2: float
    variances: dict[str, float]


@dataclass(frozen=True)
class ObservedSpectrum:
    """The observed log spectrum, and the linear map from a true spectrum to its expectation.

    Attributes
    ----------
    log_frequencies : (pools,)
    transfer : (fitted, pools)
        The rows of `Spectrum.transfer` for the pools that are fitted.
    log_power, weights : (fitted,)
        The weights are reciprocal standard errors.
    """

    log_frequencies: np.ndarray
    transfer: np.ndarray
    log_power: np.ndarray
    weights: np.ndarray

    def expected(self, parameters: CurveParameters) -> np.ndarray:
        """(fitted,) power that the model predicts after denoising, at the best-fitting height."""
        expected = self.transfer @ curve(self.log_frequencies, parameters)[0]
        offsets = self.log_power - np.log(expected)
        return expected * np.exp(np.average(offsets, weights=self.weights**2))

    def residuals(self, parameters: CurveParameters) -> np.ndarray:
        """(1 + parameters, fitted): the weighted residuals, followed by their Jacobian."""
        rows = curve(self.log_frequencies, parameters) @ self.transfer.T
        rows[1:] /= rows[0]
        rows[0] = np.log(rows[0]) - self.log_power
        return self.weigh(rows)

    def weigh(self, rows: np.ndarray) -> np.ndarray:
        """Weight (..., fitted) log values, after subtracting their precision-weighted mean."""
        precision = self.weights**2
        return (rows - (rows @ precision / precision.sum())[..., None]) * self.weights


@dataclass(frozen=True)
class KneeSelection:
    """Both fitted models, and each supported knee as (Hz, standard error of its logarithm)."""

    lorentzian: CurveParameters
    spline: CurveParameters
    first: tuple[float, float] | None
    second: tuple[float, float] | None


def select_knees(observed: ObservedSpectrum, lowest: float, highest: float) -> KneeSelection:
    """Fit the nested models between `lowest` and `highest` Hz, and test for each knee."""
    low, high = np.log(lowest), np.log(highest)
    max_knee = min(high - 0.2, np.log(_MAX_KNEE_HZ))
    bounds: Bounds = {"log_first": (low - 2, high + 1), "floor": (0, 5)}
    lorentzian = fit_curve(observed, CurveParameters(np.log(0.05), floor=0.05), bounds)

    min_second = min(max(lorentzian.parameters.log_first, low + 0.3), max_knee - 0.5)
    splines = [
        fit_spline(
            observed,
            lorentzian.parameters._replace(log_second=(min_second + max_knee) / 2, bend=bend / 4),
            bounds | {"log_second": (min_second, max_knee), "bend": (min(bend, 0), max(bend, 0))},
        )
        for bend in _BEND_BOUNDS
    ]
    spline = min(splines, key=lambda fit: fit.chi2)
    # Real spectra have bumps that no model follows, so chi-squared is scaled for overdispersion.
    dispersion = max(1, spline.chi2 / (len(observed.weights) - 1 - len(spline.variances)))

    def chi2_reduction(fit: CurveFit, over: CurveFit) -> float:
        return (over.chi2 - fit.chi2) / dispersion

    def knee(fit: CurveFit, name: str, start: float, stop: float) -> tuple[float, float] | None:
        position, error = getattr(fit.parameters, name), np.sqrt(dispersion * fit.variances[name])
        is_identified = start < position < stop and error < _MAX_KNEE_SE
        return (float(np.exp(position)), float(error)) if is_identified else None

    second = None
    if chi2_reduction(spline, lorentzian) > _KNEE_CHI2 and spline.parameters.bend < _MAX_FLATTENING:
        # A single knee with an exponent other than 2 must not be mistaken for two knees.
        single = fit_curve(observed, lorentzian.parameters, bounds | {"exponent": (0.3, 4)})
        if chi2_reduction(spline, single) > _FREE_EXPONENT_CHI2:
            start = max(min_second, spline.parameters.log_first + np.log(MIN_RATIO))
            second = knee(spline, "log_second", start + 0.01, max_knee - 0.01)

    best = spline if second else lorentzian
    flat = fit_curve(observed, CurveParameters(high + 10), {"floor": (0, 1)})
    power_law = fit_curve(observed, CurveParameters(low - 10, exponent=1), {"exponent": (0, 4)})
    first = None
    if (
        chi2_reduction(best, flat) > _KNEE_CHI2
        and chi2_reduction(power_law, best) < _POWER_LAW_CHI2
    ):
        first = knee(best, "log_first", low, max_knee)
    return KneeSelection(lorentzian.parameters, spline.parameters, first, second if first else None)


def curve(log_frequencies: np.ndarray, parameters: CurveParameters) -> np.ndarray:
    """(1 + parameters, pools): the power, then its derivative by each field of `parameters`."""
    above_first = log_frequencies - parameters.log_first
    log_denominator = np.logaddexp(0, parameters.exponent * above_first)
    sigmoid = -np.expm1(-log_denominator)
    above_second = log_frequencies - parameters.log_second
    angle = np.pi / 2 * (np.clip(above_second / RAMP, -1, 1) + 1)
    ramp = (1 - np.cos(angle)) / 2
    # The ramp's integral, so that the slope changes smoothly and the power never jumps.
    hinge = RAMP / np.pi * (angle - np.sin(angle)) + np.maximum(above_second - RAMP, 0)
    signal = np.exp(parameters.bend * hinge - log_denominator)
    return np.array(
        [
            signal + parameters.floor,
            signal * sigmoid * parameters.exponent,
            np.ones_like(signal),
            -signal * sigmoid * above_first,
            -signal * parameters.bend * ramp,
            signal * hinge,
        ]
    )


def fit_curve(observed: ObservedSpectrum, start: CurveParameters, bounds: Bounds) -> CurveFit:
    """Fit the parameters named in `bounds` with SciPy; the others keep their `start` values."""
    rows = _jacobian_rows(bounds)
    lower, upper = np.array(list(bounds.values())).T
    solution = least_squares(
        lambda values: observed.residuals(_with_values(start, bounds, values))[0],
        np.clip([getattr(start, name) for name in bounds], lower, upper),
        jac=lambda values: observed.residuals(_with_values(start, bounds, values))[rows].T,
        bounds=(lower, upper),
        method="dogbox",
        x_scale="jac",
        ftol=1e-7,
        max_nfev=40,
    )
    return _summarise_fit(observed, _with_values(start, bounds, solution.x), bounds)


def fit_spline(observed: ObservedSpectrum, start: CurveParameters, bounds: Bounds) -> CurveFit:
    """As `fit_curve`, but with Minuit, which converges when the bend is weakly identified."""
    rows = _jacobian_rows(bounds)
    latest: dict[bytes, np.ndarray] = {}

    def residuals(values: np.ndarray) -> np.ndarray:
        if (key := values.tobytes()) not in latest:
            latest.clear()
            latest[key] = observed.residuals(_with_values(start, bounds, values))
        return latest[key]

    lower, upper = np.array(list(bounds.values())).T
    margin = 0.001 * (upper - lower)
    minuit = Minuit(
        lambda values: float(residuals(values)[0] @ residuals(values)[0]),
        np.clip([getattr(start, name) for name in bounds], lower + margin, upper - margin),
        grad=lambda values: 2 * residuals(values)[rows] @ residuals(values)[0],
    )
    minuit.limits = list(bounds.values())
    # At the default tolerance, rounding in the input can move a knee by 1%.
    minuit.tol = 1e-5
    minuit.migrad(ncall=1000, iterate=1)
    return _summarise_fit(observed, _with_values(start, bounds, np.array(minuit.values)), bounds)


def _jacobian_rows(bounds: Bounds) -> list[int]:
    return [1 + CurveParameters._fields.index(name) for name in bounds]


def _with_values(
    parameters: CurveParameters, bounds: Bounds, values: np.ndarray
) -> CurveParameters:
    return parameters._replace(**dict(zip(bounds, values.tolist(), strict=True)))


def _summarise_fit(
    observed: ObservedSpectrum, parameters: CurveParameters, bounds: Bounds
) -> CurveFit:
    residuals = observed.residuals(parameters)
    jacobian = residuals[_jacobian_rows(bounds)]
    # The bounds act as a weak prior, so an unidentified parameter has a finite variance.
    spans = np.array([high - low for low, high in bounds.values()])
    variances = np.diag(np.linalg.inv(jacobian @ jacobian.T + np.diag(1 / spans**2)))
    chi2 = float(residuals[0] @ residuals[0])
    return CurveFit(parameters, chi2, dict(zip(bounds, variances.tolist(), strict=True)))
