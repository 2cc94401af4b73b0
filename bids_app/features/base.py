"""What every optional feature offers to the participant level."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar

import pandas as pd
from markupsafe import Markup

from bids_app.errors import InputError, did_you_mean
from bids_app.inputs.extracted import ExtractedRun
from bids_app.inputs.layout import Dataset
from bids_app.inputs.listing import RunFiles
from bids_app.measures import Output
from bids_app.references import Methods
from bids_app.signals.bands import BandedRun
from bids_app.store.stored import StoredRun

# MERGED: What every optional feature offers to the participant level.


@dataclass(frozen=True)
class FeatureInput:
    """A run's files, its parcel means before denoising, and the denoised run with its bands."""

    dataset: Dataset
    files: RunFiles
    extracted: ExtractedRun
    banded: BandedRun


@dataclass(frozen=True)
class Context:
    """What features need to know of a run besides its values. A dataset or a caller tells it.

    `surfaces` are by CIFTI structure. `start_time` is that of the source's first volume on the
    clock of the `events`, in seconds.
    """

    space: str | None = None
    surfaces: Mapping[str, Path] = field(default_factory=dict)
    events: pd.DataFrame | str | Path | None = None
    start_time: float = 0.0


@dataclass(frozen=True)
class Feature(ABC):
    """A subclass's fields are its settings, which have defaults and can be stored as JSON.

    Runs that differ in them are never pooled. Its measures give its name as their `feature`.
    """

    #: Whether it reads `ExtractedRun.voxels`: four bytes, in memory or on disk, for each value.
    needs_voxels: ClassVar[bool] = False

    def sources(self, dataset: Dataset, files: RunFiles) -> list[Path]:
        """Further files that it reads. A run is redone if one of them changes."""
        return []

    def check(self, dataset: Dataset, runs: Sequence[RunFiles]) -> None:
        """Raise InputError, before any run is analysed, if the settings cannot be meant."""
        return

    def is_current(self, dataset: Dataset, files: RunFiles, stored: StoredRun) -> bool:
        """False if it would now compute other outputs, although no source has changed."""
        return True

    @abstractmethod
    def compute(self, given: FeatureInput) -> list[Output]:
        """The feature's outputs; none for a run to which it does not apply."""

    def of_run(self, extracted: ExtractedRun, context: Context, banded: BandedRun) -> list[Output]:
        """The part of `compute` that needs no dataset, and so serves `bids_app.analyse` too."""
        raise NotImplementedError

    @abstractmethod
    def methods(self, outputs: Sequence[Output]) -> Methods:
        """What it did to a run, for the methods paragraph. `outputs` are its own, one or more."""

    def report_section(self, run: StoredRun) -> Markup | None:
        """Its own section of a participant's report, in place of one for each of its measures."""
        return None


# MERGED: The optional features by name. Each is imported only when it is asked for.

ALWAYS = ("spectrum", "correlation")
FEATURES = {
    "trials": "bids_app.features.trials.feature:Trials",
    "regional": "bids_app.features.regional.feature:Regional",
    "voxels": "bids_app.features.voxels.feature:VoxelSeries",
}

# By the name of a feature, the settings in which it departs from its defaults.
Settings = Mapping[str, Mapping[str, Any]]


def choose_features(words: Iterable[str], settings: Settings) -> dict[str, Feature]:
    """The optional features that `words` name, in any case, with or without commas."""
    names = {name.lower() for word in words for name in word.replace(",", " ").split()}
    known = [*ALWAYS, *FEATURES]
    if unknown := sorted(names.difference(known)):
        raise InputError(
            f"Unknown feature '{unknown[0]}'.{did_you_mean(unknown[0], known)} "
            f"--features takes {', '.join(known)}."
        )
    return make_features({name: settings.get(name, {}) for name in names})


def make_features(settings: Settings) -> dict[str, Feature]:
    """Each feature that `settings` names, as those of a record do."""
    homes = {name: home for name, home in FEATURES.items() if name in settings}
    return {name: resolve_name(home)(**settings[name]) for name, home in homes.items()}
