"""The frequency bins of each measure, and why a run may have none for some."""

from dataclasses import dataclass

import numpy as np

from bids_app.signals.passband import DRIFT_LIMIT
from bids_app.signals.run import BANDS

LOWEST_HZ, HIGHEST_HZ = 0.01, 0.08
MAPS = ("alff", "falff", "reho")
BAND_KEYS = tuple(f"alff_{band}" for band in BANDS)
KEYS = (*MAPS, *BAND_KEYS)
NO_AMPLITUDE = (
    "The series were standardised (z-scored), so they have lost the amplitude that ALFF measures."
)
# The rows of `Bins.masks`. The first three hold every frequency above 0 Hz once.
SLOWER, MAIN, FASTER, OWN = 0, 1, 2, slice(3, None)
# An earlier filter's upper edge is found from the spectrum only so well.
_EDGE_TOLERANCE = 0.85
# Hz. A bin that lies on a limit belongs to the band, however the two were rounded.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Bins:
    """(6, volumes // 2 + 1) bool `masks`, and by key why a measure is `undefined`."""

    masks: np.ndarray
    undefined: dict[str, str]


def choose_bins(
    kept: np.ndarray,
    repetition_time: float,
    cutoffs_hz: tuple[float, float] | None,
    pass_band: tuple[float, float] | None = None,
    standardised: bool = False,
) -> Bins:
    """`cutoffs_hz` part the run's own bands. `pass_band` is what an earlier filter left, in Hz.

    Series that were `standardised` have no amplitude. fALFF and ReHo do not depend on the scale.
    """
    hertz, nyquist = np.fft.rfftfreq(len(kept), repetition_time), 0.5 / repetition_time
    lowest, highest = pass_band or (0, nyquist)
    low_passed, high_passed = highest < 0.99 * nyquist, lowest > max(DRIFT_LIMIT, 3.5 * hertz[1])
    part = np.searchsorted([LOWEST_HZ - _ROUNDING, HIGHEST_HZ + _ROUNDING], hertz)
    own = np.searchsorted(cutoffs_hz or (), hertz, side="right")
    passed = (hertz <= (highest if low_passed else np.inf)) & (
        hertz >= (lowest if high_passed else 0)
    )
    rows = np.arange(3)[:, None]
    masks = np.vstack([part == rows, (own == rows) & passed]) & (hertz > 0)

    undefined = {}
    band, seconds = f"{LOWEST_HZ} to {HIGHEST_HZ} Hz", kept.sum() * repetition_time
    filtered = f"The series were filtered to {lowest:.2g} to {highest:.2g} Hz"
    if low_passed or high_passed:
        undefined["falff"] = f"{filtered}, so the band's share of all amplitude is unknown."
    if standardised:
        undefined |= dict.fromkeys(("alff", *BAND_KEYS), NO_AMPLITUDE)
    if seconds < 1 / LOWEST_HZ:
        reason = f"The run has {seconds:g} usable seconds, and {band} needs {1 / LOWEST_HZ:g}."
        undefined |= dict.fromkeys(MAPS, reason)
    elif nyquist < HIGHEST_HZ:
        reason = f"A repetition time of {repetition_time:g} s is too long for {band}."
        undefined |= dict.fromkeys(MAPS, reason)
    elif high_passed or highest < _EDGE_TOLERANCE * HIGHEST_HZ:
        undefined |= dict.fromkeys(MAPS, f"{filtered}, which leaves out part of {band}.")
    for key, mask in zip(BAND_KEYS, masks[OWN], strict=True):
        if cutoffs_hz is None or not mask.any():
            undefined[key] = "The run has no frequency in this band."
    return Bins(masks, undefined)
