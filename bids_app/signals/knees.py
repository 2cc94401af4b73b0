"""Estimate the knee frequencies of a run's power spectrum, and choose the bands' cut-offs.

A knee is a frequency at which the log-log slope of the spectrum changes. `fit_spectrum` estimates
up to two with the models of `curves`, allowing for confound regression and earlier filters.
`choose_cutoffs` shrinks them toward the cohort's, giving the cut-offs between the three bands.
"""

from dataclasses import dataclass, replace

import numpy as np

from bids_app.errors import InputError
from bids_app.signals.curves import MIN_RATIO, ObservedSpectrum, curve, select_knees
from bids_app.signals.passband import find_pass_band, respiration_onset
from bids_app.signals.run import BANDS, Run
from bids_app.signals.spectrum import measure_spectrum

# Hz. The knees of ABIDE I, used where no model supplies its training cohort's.
DEFAULT_KNEES = (0.055, 0.111)
BINS_PER_BAND = 3
# Hz. Below this, the power is dominated by drifts and their removal.
LOWEST_FITTED = 0.01
# A frequency is fitted if denoising and filtering left this fraction of its power.
MIN_RETAINED = 0.1
MIN_FITTED_POOLS = 10
# The prior SD of each knee's logarithm around the cohort's.
_PRIOR_SD = (0.2, 0.1)
# The cohort's upper cut-off is capped at this fraction of the pass band's upper edge.
COHORT_HEADROOM = 0.75


@dataclass(frozen=True)
class Knees:
    """The estimated knees of a run's spectrum, and the frequency range that has signal.

    Attributes
    ----------
    first, second : float or None
        Hz; None where the spectrum does not support that knee.
    first_error, second_error : float or None
        Standard error of the knee's natural logarithm.
    lowest, highest : float
        The pass band in Hz, as limited by drift removal, temporal filtering and the TR.
    resolution : float
        The width of a frequency bin, in Hz.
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
        Each model's expectation of `power`, after denoising; NaN where not fitted.
    restored : (bins,)
        `power` corrected for attenuation by denoising and filtering; NaN where not fitted.
    lorentzian_r2, spline_r2 : float or None
        Fraction of the variance of log power that each curve explains.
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
        Cut-offs in Hz of a filter that was already applied; either may be None.
        Such a filter is also detected from the spectrum.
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
        & (spectrum.frequencies <= min(band.highest - resolution, respiration_onset(spectrum)))
        & (spectrum.retained > MIN_RETAINED)
    )
    if fitted.sum() < MIN_FITTED_POOLS:
        absent = np.full(len(power), np.nan)
        knees = Knees(None, None, None, None, *usable)
        return SpectrumFit(frequencies, power, absent, absent, absent, None, None, knees)

    variance = spectrum.variance[fitted]
    # Correct the bias of the logarithm: E[log x] is about log E[x] - Var[log x] / 2.
    log_power = np.log(spectrum.power[fitted]) + np.minimum(variance, 1) / 2
    observed = ObservedSpectrum(
        np.log(spectrum.frequencies), spectrum.transfer[fitted], log_power, variance**-0.5
    )
    selection = select_knees(observed, *spectrum.frequencies[fitted][[0, -1]])
    first, first_error = selection.first or (None, None)
    second, second_error = selection.second or (None, None)

    def on_bins(values: np.ndarray) -> np.ndarray:
        return np.interp(frequencies, spectrum.frequencies[fitted], values, np.nan, np.nan)

    lorentzian = on_bins(observed.expected(selection.lorentzian))
    spline = on_bins(observed.expected(selection.spline))
    before_denoising = curve(observed.log_frequencies, selection.spline)[0]
    return SpectrumFit(
        frequencies=frequencies,
        power=power,
        lorentzian=lorentzian,
        spline=spline,
        restored=power * on_bins(before_denoising[fitted] / (observed.transfer @ before_denoising)),
        lorentzian_r2=_r_squared(power, lorentzian),
        spline_r2=_r_squared(power, spline),
        knees=Knees(first, second, first_error, second_error, *usable),
    )


def _r_squared(power: np.ndarray, fitted: np.ndarray) -> float | None:
    observed, expected = np.log([power, fitted])[:, np.isfinite(fitted)]
    variance = observed.var()
    return float(1 - np.mean((observed - expected) ** 2) / variance) if variance > 1e-12 else None


def choose_cutoffs(knees: Knees, cohort: tuple[float, float]) -> tuple[float, float]:
    """The two cut-offs in Hz: the run's knees, shrunk toward the `cohort`'s.

    If the cohort's upper cut-off is too near the pass band's edge, after a low-pass or at a long
    TR, both are first scaled down by one factor. Each band keeps at least `BINS_PER_BAND` frequency
    bins.
    """
    # The 0.01 keeps a cut-off from falling exactly on a bin that a band needs.
    width = (BINS_PER_BAND + 0.01) * knees.resolution
    if knees.highest - knees.lowest < len(BANDS) * width:
        raise InputError(
            f"The run holds signal from {knees.lowest:.3g} to {knees.highest:.3g} Hz, in steps of "
            f"{knees.resolution:.3g} Hz: too few for three bands of {BINS_PER_BAND} steps each. "
            "Use a longer run, or series that were filtered less narrowly."
        )
    scale = min(1, COHORT_HEADROOM * knees.highest / cohort[1])
    first = _shrink(cohort[0] * scale, knees.first, knees.first_error, _PRIOR_SD[0])
    second = _shrink(cohort[1] * scale, knees.second, knees.second_error, _PRIOR_SD[1])
    second = float(np.clip(second, knees.lowest + 2 * width, knees.highest - width))
    first = min(first, second / MIN_RATIO)
    return float(np.clip(first, knees.lowest + width, second - width)), second


def _shrink(prior: float, knee: float | None, se: float | None, prior_sd: float) -> float:
    """The posterior mean on the log scale, for a normal prior and a normal likelihood."""
    if knee is None or se is None:
        return prior
    return prior * (knee / prior) ** (prior_sd**2 / (prior_sd**2 + se**2))


def check_cutoffs(knees: Knees, cutoffs_hz: tuple[float, float]) -> None:
    """Raise if the cut-offs leave a band fewer than `BINS_PER_BAND` bins of the pass band."""
    widths = np.diff([knees.lowest, *cutoffs_hz, knees.highest])
    if not (widths >= BINS_PER_BAND * knees.resolution).all():
        raise InputError(
            f"--knees {cutoffs_hz[0]:g} {cutoffs_hz[1]:g} would leave a band nearly empty: the "
            f"run holds signal from {knees.lowest:.3g} to {knees.highest:.3g} Hz, and each band "
            f"needs {BINS_PER_BAND * knees.resolution:.3g} Hz of that. Give two rising frequencies "
            "further inside this range, or leave --knees out."
        )
