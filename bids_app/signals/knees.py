"""Fit a run's spectrum, report the knees that it supports, and choose where to cut."""

from dataclasses import dataclass, replace

import numpy as np

from bids_app.errors import InputError
from bids_app.signals.curves import Bounds, Fit, Shape, Target, curve, fit_smooth, fit_spline
from bids_app.signals.passband import below_breathing, find_pass_band
from bids_app.signals.run import BANDS, Run
from bids_app.signals.spectrum import measure_spectrum

# MERGED: Decide which knees a spectrum supports, by fitting curves with and without them.

# Gains in chi-squared that a knee needs: over the same curve without it, and, for the second, over
# one knee of free steepness. A plain power law that gains POWER_LAW_GAIN rules the first knee out.
KNEE_GAIN = 6.5
STEEPNESS_GAIN = 1.5
POWER_LAW_GAIN = 4.0
# A knee known less well than this (standard error of its logarithm) is not reported.
MAX_ERROR = 0.6
# Two knees closer than this ratio are one.
MIN_RATIO = 1.3
# Above this, Hz, breathing and pulse shape a spectrum, and no knee is sought.
HIGHEST_KNEE = 0.25
# The furthest that the slope may steepen and flatten at the second knee.
BENDS = (-3.0, 2.5)
# Flattened by more than this, the spectrum climbs again: that is breathing's flank, not a knee.
MAX_FLATTENING = 2.2


@dataclass(frozen=True)
class Evidence:
    """Both curves, and each supported knee as (Hz, standard error of its logarithm)."""

    lorentzian: Shape
    spline: Shape
    first: tuple[float, float] | None
    second: tuple[float, float] | None


def weigh_evidence(target: Target, lowest: float, highest: float) -> Evidence:
    """Fit the curves to `target`, whose fitted pools reach from `lowest` to `highest` Hz."""
    low, high = np.log(lowest), np.log(highest)
    top = min(high - 0.2, np.log(HIGHEST_KNEE))
    bounds: Bounds = {"log_first": (low - 2, high + 1), "floor": (0, 5)}
    lorentzian = fit_smooth(target, Shape(np.log(0.05), floor=0.05), bounds)

    bottom = min(max(lorentzian.shape.log_first, low + 0.3), top - 0.5)
    splines = [
        fit_spline(
            target,
            lorentzian.shape._replace(log_second=(bottom + top) / 2, bend=bend / 4),
            bounds | {"log_second": (bottom, top), "bend": (min(bend, 0), max(bend, 0))},
        )
        for bend in BENDS
    ]
    spline = min(splines, key=lambda fit: fit.misfit)
    # Real spectra have bumps that no curve here follows. They count as noise.
    scatter = max(1, spline.misfit / (len(target.weights) - 1 - len(spline.variances)))

    def gain(fit: Fit, over: Fit) -> float:
        return (over.misfit - fit.misfit) / scatter

    def knee(fit: Fit, name: str, start: float, stop: float) -> tuple[float, float] | None:
        position, error = getattr(fit.shape, name), np.sqrt(scatter * fit.variances[name])
        known = start < position < stop and error < MAX_ERROR
        return (float(np.exp(position)), float(error)) if known else None

    second = None
    if gain(spline, lorentzian) > KNEE_GAIN and spline.shape.bend < MAX_FLATTENING:
        # One knee of another steepness must not be mistaken for two.
        single = fit_smooth(target, lorentzian.shape, bounds | {"steepness": (0.3, 4)})
        if gain(spline, single) > STEEPNESS_GAIN:
            start = max(bottom, spline.shape.log_first + np.log(MIN_RATIO))
            second = knee(spline, "log_second", start + 0.01, top - 0.01)

    best = spline if second else lorentzian
    flat = fit_smooth(target, Shape(high + 10), {"floor": (0, 1)})
    power_law = fit_smooth(target, Shape(low - 10, steepness=1), {"steepness": (0, 4)})
    first = None
    if gain(best, flat) > KNEE_GAIN and gain(power_law, best) < POWER_LAW_GAIN:
        first = knee(best, "log_first", low, top)
    return Evidence(lorentzian.shape, spline.shape, first, second if first else None)


# MERGED: Fit a run's spectrum, report the knees that it supports, and choose where to cut.

# Hz. Those of ABIDE I, for a run or a cohort that no model gives its own.
USUAL_KNEES = (0.055, 0.111)
BINS_PER_BAND = 3
# Hz. Below this, drifts and their removal decide the power.
LOWEST_FITTED = 0.01
# A frequency is fitted if denoising and filtering left this share of its power.
MIN_RETAINED = 0.1
MIN_FITTED_POOLS = 10
# A first or second knee with this standard error of its logarithm is drawn halfway to the cohort's.
PERSONAL_SPREAD = (0.2, 0.1)
# The cohort's upper cut is kept under this share of the highest frequency with signal.
COHORT_HEADROOM = 0.75


@dataclass(frozen=True)
class Knees:
    """What a run's own spectrum says about where to cut it.

    Attributes
    ----------
    first, second : float or None
        Hz; None where the spectrum supports no such knee.
    first_error, second_error : float or None
        Standard error of the knee's natural logarithm.
    lowest, highest : float
        The range that holds signal, Hz: what drift removal, a band-pass and the TR have left.
    resolution : float
        Hz a frequency bin.
    """

    first: float | None
    second: float | None
    first_error: float | None
    second_error: float | None
    lowest: float
    highest: float
    resolution: float


@dataclass(frozen=True)
class SpectrumFit:
    """A run's spectrum with both fitted curves.

    Attributes
    ----------
    frequencies, power : (bins,)
        Hz, and the mean periodogram of the z-scored parcels (1 for white noise).
    lorentzian, spline : (bins,)
        The curves as denoising leaves them, to be drawn over `power`; NaN where not fitted.
    restored : (bins,)
        `power` with the loss to denoising and filtering undone; NaN where too little was left.
    lorentzian_r2, spline_r2 : float or None
        Share of the variance of log power that each curve explains.
    knees : Knees
    """

    frequencies: np.ndarray
    power: np.ndarray
    lorentzian: np.ndarray
    spline: np.ndarray
    restored: np.ndarray
    lorentzian_r2: float | None
    spline_r2: float | None
    knees: Knees

    def exponents(self, cutoffs_hz: tuple[float, float]) -> dict[str, float | None]:
        """Return each band's slope of log power on log frequency; None with too few bins."""
        band_of_bin = np.searchsorted(cutoffs_hz, self.frequencies)
        slopes: dict[str, float | None] = dict.fromkeys(BANDS)
        for index, band in enumerate(BANDS):
            bins = (band_of_bin == index) & np.isfinite(self.restored)
            if bins.sum() >= BINS_PER_BAND:
                line = np.polyfit(np.log(self.frequencies[bins]), np.log(self.restored[bins]), 1)
                slopes[band] = float(line[0])
        return slopes


def fit_spectrum(
    run: Run,
    regressors: np.ndarray | None = None,
    pass_band: tuple[float | None, float | None] | None = None,
) -> SpectrumFit:
    """Fit the Lorentzian and the spline to a run's spectrum, allowing for its denoising.

    Parameters
    ----------
    run : Run
    regressors : (volumes, k), optional
        What denoising projected out of the kept volumes of `run.series`.
    pass_band : (low, high), optional
        Cut-offs in Hz of a filter that the series have been through; either may be None.
        A filter is also found from the data.
    """
    needed = 2 * (len(BANDS) * BINS_PER_BAND + 2)
    if run.kept.sum() < needed:
        raise InputError(
            f"A run of {run.kept.sum()} usable volumes is too short for three frequency bands, "
            f"which need {needed} or more. Leave this run out."
        )
    if not run.covered.any():
        raise InputError("No parcel has a signal. Check that the atlas fits the images.")

    spectrum = measure_spectrum(run, regressors)
    band = find_pass_band(spectrum, run.repetition_time, pass_band or (None, None))
    spectrum = replace(spectrum, transfer=spectrum.transfer * band.gain)
    frequencies, power = spectrum.bin_frequencies, spectrum.bin_power
    resolution = float(frequencies[0])
    usable = (band.lowest, band.highest, resolution)
    # Near its cut-offs a filter rings, and its gain is known least well.
    fitted = (
        (spectrum.frequencies >= max(LOWEST_FITTED, 1.5 * band.lowest))
        & (spectrum.frequencies <= min(band.highest - resolution, below_breathing(spectrum)))
        & (spectrum.retained > MIN_RETAINED)
    )
    if fitted.sum() < MIN_FITTED_POOLS:
        absent = np.full(len(power), np.nan)
        knees = Knees(None, None, None, None, *usable)
        return SpectrumFit(frequencies, power, absent, absent, absent, None, None, knees)

    variance = spectrum.variance[fitted]
    # The logarithm of a noisy mean falls short by half its variance.
    log_power = np.log(spectrum.power[fitted]) + np.minimum(variance, 1) / 2
    target = Target(
        np.log(spectrum.frequencies), spectrum.transfer[fitted], log_power, variance**-0.5
    )
    evidence = weigh_evidence(target, *spectrum.frequencies[fitted][[0, -1]])
    first, first_error = evidence.first or (None, None)
    second, second_error = evidence.second or (None, None)

    def on_bins(values: np.ndarray) -> np.ndarray:
        return np.interp(frequencies, spectrum.frequencies[fitted], values, np.nan, np.nan)

    lorentzian = on_bins(target.expected(evidence.lorentzian))
    spline = on_bins(target.expected(evidence.spline))
    untouched = curve(target.log_frequencies, evidence.spline)[0]
    return SpectrumFit(
        frequencies=frequencies,
        power=power,
        lorentzian=lorentzian,
        spline=spline,
        restored=power * on_bins(untouched[fitted] / (target.transfer @ untouched)),
        lorentzian_r2=_r_squared(power, lorentzian),
        spline_r2=_r_squared(power, spline),
        knees=Knees(first, second, first_error, second_error, *usable),
    )


def _r_squared(power: np.ndarray, fitted: np.ndarray) -> float | None:
    observed, expected = np.log([power, fitted])[:, np.isfinite(fitted)]
    spread = observed.var()
    return float(1 - np.mean((observed - expected) ** 2) / spread) if spread > 1e-12 else None


def choose_cutoffs(knees: Knees, cohort: tuple[float, float]) -> tuple[float, float]:
    """Return the two cuts in Hz: the run's knees, drawn toward `cohort` by their uncertainty.

    Where a low-pass or a long TR leaves no room for the cohort's values, both are scaled down
    alike. Each band keeps three or more frequency bins of the range that holds signal.
    """
    # The hundredth keeps a cut from falling on the very bin that a band needs.
    width = (BINS_PER_BAND + 0.01) * knees.resolution
    if knees.highest - knees.lowest < len(BANDS) * width:
        raise InputError(
            f"The run holds signal from {knees.lowest:.3g} to {knees.highest:.3g} Hz, in steps of "
            f"{knees.resolution:.3g} Hz: too few for three bands of {BINS_PER_BAND} steps each. "
            "Use a longer run, or series that were filtered less narrowly."
        )
    squeeze = min(1, COHORT_HEADROOM * knees.highest / cohort[1])
    first = _draw_toward(cohort[0] * squeeze, knees.first, knees.first_error, PERSONAL_SPREAD[0])
    second = _draw_toward(cohort[1] * squeeze, knees.second, knees.second_error, PERSONAL_SPREAD[1])
    second = float(np.clip(second, knees.lowest + 2 * width, knees.highest - width))
    first = min(first, second / MIN_RATIO)
    return float(np.clip(first, knees.lowest + width, second - width)), second


def _draw_toward(centre: float, knee: float | None, error: float | None, spread: float) -> float:
    if knee is None or error is None:
        return centre
    return centre * (knee / centre) ** (spread**2 / (spread**2 + error**2))


def check_cutoffs(knees: Knees, cutoffs_hz: tuple[float, float]) -> None:
    """Refuse cuts that leave a band fewer than three bins of the range that holds signal."""
    widths = np.diff([knees.lowest, *cutoffs_hz, knees.highest])
    if not (widths >= BINS_PER_BAND * knees.resolution).all():
        raise InputError(
            f"--knees {cutoffs_hz[0]:g} {cutoffs_hz[1]:g} would leave a band nearly empty: the "
            f"run holds signal from {knees.lowest:.3g} to {knees.highest:.3g} Hz, and each band "
            f"needs {BINS_PER_BAND * knees.resolution:.3g} Hz of that. Give two rising frequencies "
            "further inside this range, or leave --knees out."
        )
