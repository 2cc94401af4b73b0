"""What every optional feature offers to the participant level."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import pandas as pd
from markupsafe import Markup

from bids_app.inputs.extracted import ExtractedRun
from bids_app.inputs.layout import Dataset
from bids_app.inputs.listing import RunFiles
from bids_app.measures import Output
from bids_app.references import Methods
from bids_app.signals.bands import BandedRun
from bids_app.store.stored import StoredRun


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
