"""One run's job, and resuming: whether its stored result is current, is redone, or is refused."""

import json
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from bids_app.errors import InputError
from bids_app.features.analysis import open_model
from bids_app.features.base import Feature, RunContext, make_features
from bids_app.inputs.confounds import Strategy
from bids_app.inputs.layout import Dataset
from bids_app.inputs.listing import RunFiles
from bids_app.inputs.sidecars import read_metadata
from bids_app.store.derivative import participant_lock
from bids_app.store.record import DamagedRun, RunSettings, read_record, write_record
from bids_app.store.stored import RECORD, StoredRun

if TYPE_CHECKING:
    from bids_app.models.base import Model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """All that a worker needs for one run.

    `strategy` is None for a table of time series, and `model` for `--model none`. `age`,
    `listed_mean_fd` and, for a model that may read it, `sex` come from the participants table.
    """

    dataset: Dataset
    files: RunFiles
    output_dir: Path
    settings: RunSettings
    atlas: str | None
    strategy: Strategy | None
    features: Mapping[str, Feature]
    model: str | None
    device: str
    age: float | None
    overwrite: bool
    listed_mean_fd: float | None = None
    age_has_effect: bool = True
    sex: str | None = None

    @property
    def name(self) -> str:
        return self.files.name

    @property
    def participant(self) -> str:
        return self.files.data.pairs["sub"]

    @property
    def stem(self) -> str:
        return self.files.output_stem(self.settings.atlas)

    @property
    def record_path(self) -> Path:
        """It names no space, so that a run is never stored twice for one atlas."""
        folder = self.output_dir / self.files.output_folder(self.dataset)
        return folder / f"{self.name}_atlas-{self.settings.atlas}_{RECORD}"

    @property
    def context(self) -> RunContext:
        return RunContext(self.files.data.pairs.get("space"), self.dataset, self.files)

    def open_model(self, device: str) -> "Model | None":
        checksum = self.settings.model_checksum
        return open_model(self.model, checksum, device) if self.model and checksum else None

    def source_paths(self, features: Iterable[str]) -> list[Path]:
        """All that is read for the run and for these features, its image or table first."""
        further = (self.features[name].sources(self.dataset, self.files) for name in features)
        return list(dict.fromkeys(chain(self.files.paths, *further)))

    def keeping_features_of(self, stored: StoredRun) -> "Job":
        """A run that is redone loses no feature, whether or not it was asked for again."""
        return replace(self, features=make_features(stored.record.features) | dict(self.features))

    def earlier_result(self, name_damage: bool = False) -> StoredRun | None:
        """What is stored for this run and is to be respected. A changed setting raises."""
        if self.overwrite:
            return None
        try:
            stored = StoredRun.read(self.record_path)
        except FileNotFoundError:
            return None
        except DamagedRun as damage:
            if name_damage:
                logger.warning("%s: cannot be read, so the run is redone.", damage.path)
            return None
        if differences := self._differences(stored):
            raise InputError(
                f"{self.output_dir} holds results for {self.name} that were made otherwise "
                f"({'; '.join(differences)}). Add --overwrite to replace them, or give a new "
                "output folder."
            )
        return stored

    def is_current(self, stored: StoredRun) -> bool:
        """Whether `stored` is whole, and is what this release would make of today's input."""
        computed = [name for name in self.features if name in stored.record.features]
        confirming = self._confirming_sidecars(stored)
        paths = [path for path in self.source_paths(computed) if path not in confirming]
        return (
            stored.is_current(self.dataset, paths)
            and stored.is_whole()
            and not stored.record.is_outdated
            and not self._age_has_changed(stored.record.age)
            and self.sex in (None, stored.record.sex)
            and all(
                feature.is_current(self.dataset, self.files, stored)
                for name, feature in self.keeping_features_of(stored).features.items()
                if name in stored.record.features
            )
        )

    def _confirming_sidecars(self, stored: StoredRun) -> list[Path]:
        """The raw dataset's sidecars are no new input if they give the repetition time used."""
        raw = [p for p in self.files.sidecars if self.dataset.uri(p).startswith("bids:raw:")]
        used = stored.record.repetition_time
        with suppress(InputError):  # The fault is named when the run is redone.
            if raw and read_metadata(raw).get("RepetitionTime", used) == used:
                return raw
        return []

    def _age_has_changed(self, earlier: float | None) -> bool:
        """A missing age is no change, and a newly known one only if the model would heed it."""
        if self.age in (None, earlier):
            return False
        return earlier is not None or self.age_has_effect

    def current_result(self) -> StoredRun | None:
        stored = self.earlier_result()
        return stored if stored and self.is_current(stored) else None

    def missing_features(self, stored: StoredRun) -> list[str]:
        return [name for name in self.features if name not in stored.record.features]

    def note_time_stamps(self, stored: StoredRun) -> None:
        """After a copy, store the sources' new times, so that their content is read only once."""
        if not any(source.was_touched(self.dataset) for source in stored.record.sources):
            return
        with participant_lock(self.output_dir, self.participant):
            record = read_record(self.record_path)
            sources = tuple(source.restamped(self.dataset) for source in record.sources)
            write_record(self.record_path, replace(record, sources=sources))

    def _differences(self, stored: StoredRun) -> list[str]:
        record = stored.record
        differences = self.settings.differences(record.settings)
        earlier = self.dataset.path(record.sources[0].uri)
        if earlier and earlier != self.files.data.path and earlier.exists():
            differences.append(f"{self.files.data.path.name} against {earlier.name}")
        made = make_features(record.features)  # A setting that a record lacks has its default.
        for name in sorted(self.features.keys() & made.keys()):
            ours, theirs = (json.loads(json.dumps(asdict(f[name]))) for f in (self.features, made))
            differences += [
                f"{name} with the {key.replace('_', ' ')} {ours[key]} against {theirs[key]}"
                for key in ours
                if ours[key] != theirs[key]
            ]
        return differences
