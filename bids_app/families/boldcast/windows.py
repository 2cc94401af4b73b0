"""Cutting a run into a history and what follows it, on the model's time step.

This is where a leak would enter, so `cut_history` reads no volume after the history's last, and
`cut_future` none up to it. Neither reads a censored volume, whose value came from both sides.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bids_app.errors import InputError
from bids_app.signals.run import Run

#: The share of a history's steps that must be measured.
LEAST_KNOWN = 0.5
# A TR within this share of the step is the step, and a band that ends so near to the Nyquist
# frequency is not filtered.
_TOLERANCE = 0.01


@dataclass(frozen=True)
class ForecastInput:
    """A run, where each of the model's parcels stands among its (parcels,) `columns`, the
    (volumes, k) regressors of our own denoising if they are known, and its band with signal."""

    run: Run
    columns: np.ndarray
    regressors: np.ndarray
    band_hz: tuple[float, float]

    @property
    def is_low_passed(self) -> bool:
        return self.band_hz[1] < (1 - _TOLERANCE) * 0.5 / self.run.repetition_time

    def volumes(self, rows: np.ndarray) -> np.ndarray:
        """(rows, parcels) float64 in the model's order; NaN where uncovered."""
        return self.run.series[rows][:, self.columns].astype(np.float64)


@dataclass(frozen=True)
class Timing:
    """`step` is in seconds. `history` and `horizon` count steps, as does `later`, the stretch
    whose correlation is expected."""

    step: float
    history: int
    horizon: int
    later: int

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        step = settings["step"]
        return cls(
            step, *(round(settings[name] / step) for name in ("history", "horizon", "later"))
        )

    def stride(self, run: Run) -> float:
        """The run's volumes in one step."""
        ratio = self.step / run.repetition_time
        return 1.0 if abs(ratio - 1) < _TOLERANCE else ratio

    def volumes(self, run: Run, steps: int) -> int:
        """The run's whole volumes in so many steps."""
        return math.floor(steps * self.stride(run) + _TOLERANCE)


@dataclass(frozen=True)
class History:
    """What a forecast starts from.

    Attributes
    ----------
    values : (steps, parcels) float32
        In SDs from the mean. Zero at a step that is not `known`, and in an uncovered parcel.
    known : (steps,) bool
    mean, deviation : (parcels,)
        Of the known steps, in the run's units. NaN in an uncovered or constant parcel.
    end : int
        The run's volume at the last step.
    seconds : float
        From the run's start to the end of that volume.
    """

    values: np.ndarray
    known: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    end: int
    seconds: float

    @property
    def covered(self) -> np.ndarray:
        return np.isfinite(self.deviation)


@dataclass(frozen=True)
class Future:
    """(steps, parcels) `values` on their history's scale, and (steps,) `known`, as in `History`."""

    values: np.ndarray
    known: np.ndarray


def cut_history(prepared: ForecastInput, end: int, timing: Timing) -> History:
    """The history that ends at the volume `end`, for which `can_end` holds."""
    values, known = _sample(prepared, _history_places(prepared.run, end, timing), 0, end)
    mean, deviation = values[known].mean(axis=0), values[known].std(axis=0)
    varies = np.ptp(values[known], axis=0) > 0
    mean, deviation = np.where(varies, mean, np.nan), np.where(varies, deviation, np.nan)
    seconds = (end + 1) * prepared.run.repetition_time
    return History(_scaled(values, known, mean, deviation), known, mean, deviation, end, seconds)


def cut_future(prepared: ForecastInput, history: History, steps: int, timing: Timing) -> Future:
    """The next `steps`. Those past the run's end are not known."""
    run = prepared.run
    places = history.end + timing.stride(run) * np.arange(1, steps + 1)
    values, known = _sample(prepared, places, history.end + 1, len(run.kept) - 1)
    return Future(_scaled(values, known, history.mean, history.deviation), known)


def can_end(run: Run, ends: np.ndarray, timing: Timing) -> np.ndarray:
    """(ends,) bool: whether a history may end at each of these volumes."""
    places = _history_places(run, ends[:, None], timing)
    known = _neighbours(run, places, 0, ends[:, None])[2]
    is_long = ends + 1 >= timing.volumes(run, timing.history)
    return is_long & run.kept[ends] & (known.mean(axis=1) >= LEAST_KNOWN)


def history_ends(run: Run, timing: Timing) -> np.ndarray:
    """The volumes at which a history may end, and that two more steps follow."""
    ends = np.arange(max(len(run.kept) - math.ceil(2 * timing.stride(run)), 0))
    return ends[can_end(run, ends, timing)]


def spread(items: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the items, evenly from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def _history_places(run: Run, end: int | np.ndarray, timing: Timing) -> np.ndarray:
    return end - timing.stride(run) * np.arange(timing.history)[::-1]


def _sample(
    prepared: ForecastInput, places: np.ndarray, first: int, last: int
) -> tuple[np.ndarray, np.ndarray]:
    """(places, parcels) values between volumes, from `first` to `last` alone, and which are known.

    The interpolation is linear, and does not smooth a faster run: a scanner with a longer TR
    would not have either. A wider kernel would reach across the history's end.
    """
    before, after, known = _neighbours(prepared.run, places, first, last)
    values = prepared.volumes(before)
    if (after != before).any():
        values += (places - before)[:, None] * (prepared.volumes(after) - values)
    return values, known


def _neighbours(
    run: Run, places: np.ndarray, first: int, last: int | np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The volumes before and after each place, and whether both may be read."""
    before, after = np.floor(places + 1e-6).astype(int), np.ceil(places - 1e-6).astype(int)
    inside = (before >= first) & (after <= last)
    before, after = np.where(inside, before, last), np.where(inside, after, last)
    return before, after, inside & run.kept[before] & run.kept[after]


def _scaled(
    values: np.ndarray, known: np.ndarray, mean: np.ndarray, deviation: np.ndarray
) -> np.ndarray:
    usable = known[:, None] & np.isfinite(deviation)
    return np.where(usable, (values - mean) / deviation, 0).astype(np.float32)


def too_few_futures(usable: int, runs: int, timing: Timing) -> InputError:
    return InputError(
        f"{usable} of {runs} runs go on for long enough after a history of "
        f"{timing.history * timing.step:.0f} s, which is too few to learn from or to test on. Give "
        "longer runs, or a shorter history with --set history=SECONDS."
    )
