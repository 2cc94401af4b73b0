"""Correlation in fixed bands, and why a run cannot have one of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_app.features.bands import FEATURE, SLOW, Band, parse_bands
from bids_app.features.base import Feature, RunContext
from bids_app.inputs.extracted import ExtractedRun
from bids_app.measures import Measure, Output
from bids_app.references import Methods, Reference, in_text
from bids_app.reports.page import listed
from bids_app.signals.bands import BandedRun, band_pass_gains, bins_between
from bids_app.signals.connectivity import filtered_correlations
from bids_app.signals.knees import BINS_PER_BAND, Knees
from bids_app.signals.passband import is_high_passed
from bids_app.signals.run import Run

NAME = "bandcorrelation"
# The share of a band's width that an earlier filter must have left. Its edges are estimates.
_MIN_PASSED = 0.8

_ZUO = Reference(
    "Zuo XN, Di Martino A, Kelly C, Shehzad ZE, Gee DG, Klein DF, Castellanos FX, Biswal BB, "
    "Milham MP",
    2010,
    "The oscillating brain: complex and reliable",
    "NeuroImage",
    volume="49",
    pages="1432-1445",
    doi="10.1016/j.neuroimage.2009.09.037",
)


@dataclass(frozen=True)
class FixedBands(Feature):
    """`limits` has each band as `NAME=LOW-HIGH`."""

    limits: Sequence[str] = tuple(map(str, SLOW))

    @property
    def bands(self) -> tuple[Band, ...]:
        return parse_bands(self.limits)

    @property
    def measure(self) -> Measure:
        return Measure(
            NAME,
            "matrix",
            tuple(band.name for band in self.bands),
            "correlation in fixed bands",
            "This is Pearson's correlation between two parcels' signals in a fixed band, whose "
            f"limits are the same for everyone: {self._listed()}.",
            scale="fisher_z",
            feature=FEATURE,
            compare_keys=True,
        )

    def compute(
        self, extracted: ExtractedRun, banded: BandedRun, context: RunContext
    ) -> list[Output]:
        run, reasons = banded.run, fixed_bands(extracted, banded.run, context)
        missing = {band.name: reason for band, reason in reasons.items() if reason}
        values = {name: np.full((len(run.labels),) * 2, np.nan, np.float32) for name in missing}
        if usable := [band for band, reason in reasons.items() if not reason]:
            limits = [(band.low, band.high) for band in usable]
            gains = band_pass_gains(len(run.kept), run.repetition_time, limits)
            matrices = filtered_correlations(banded, gains)
            values |= {band.name: matrix for band, matrix in zip(usable, matrices, strict=True)}
        sidecar = {
            "BandLimitsHz": {band.name: [band.low, band.high] for band in reasons},
            "NotComputed": missing,
            "Notices": [f"The band {name} is n/a. {reason}" for name, reason in missing.items()],
        }
        return [Output(self.measure, {band.name: values[band.name] for band in reasons}, sidecar)]

    def methods(self, outputs: Sequence[Output]) -> Methods:
        cited = (_ZUO,) if set(self.bands) & set(SLOW) else ()
        source = f", with the slow bands as in earlier work ({in_text(*cited)})" if cited else ""
        return Methods(
            f"Correlation was also computed with the same filter in {self._listed()}{source}. A "
            "run had no value in a band that reached above its Nyquist frequency, lay outside an "
            f"earlier filter's pass band, or held fewer than {BINS_PER_BAND} frequency bins.",
            cited,
        )

    def _listed(self) -> str:
        return listed([f"{band.name} ({band.span})" for band in self.bands])


def fixed_bands(extracted: ExtractedRun, run: Run, context: RunContext) -> dict[Band, str | None]:
    """The fixed bands that the run gets, if any, each with the reason if it has no value there."""
    feature = context.features.get(FEATURE)
    if not isinstance(feature, FixedBands):
        return {}
    assert context.knees
    stated_low = extracted.pass_band[0] if extracted.pass_band else None
    return {band: why_missing(band, run, context.knees, stated_low) for band in feature.bands}


def why_missing(band: Band, run: Run, knees: Knees, stated_low: float | None = None) -> str | None:
    """A part of a band is no substitute: people with another TR or filter would differ in it.

    Drift regressors also take out the slowest power. That costs bins, but counts as no filter.
    """
    if band.high > (nyquist := 0.5 / run.repetition_time):
        return (
            f"It reaches {band.high:g} Hz, above the Nyquist frequency of {nyquist:.3g} Hz at a "
            f"repetition time of {run.repetition_time:g} s."
        )
    lowest = knees.lowest if is_high_passed(knees.lowest, knees.resolution) else stated_low or 0
    highest = min(band.high, knees.highest)
    if highest - max(band.low, lowest) < _MIN_PASSED * (band.high - band.low):
        return (
            f"The series were filtered to {lowest:.2g} to {knees.highest:.2g} Hz, which leaves "
            f"out over {1 - _MIN_PASSED:.0%} of {band.span}."
        )
    bins = bins_between(len(run.kept), run.repetition_time, max(band.low, knees.lowest), highest)
    if bins.sum() * run.kept.mean() < BINS_PER_BAND:
        return (
            f"The run is too short for {band.span}: its usable volumes give fewer than "
            f"{BINS_PER_BAND} frequency bins with signal there."
        )
    return None
