"""The runs of a training job, and each one's input to the network, prepared once."""

import hashlib
import json
import logging
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_origin

import numpy as np
import safetensors.numpy

from bids_app.errors import InputError
from bids_app.io.atomic import replacing
from bids_app.io.progress import Update
from bids_app.measures import Output
from bids_app.models.base import CohortShape, Model
from bids_app.models.inference import Origin, RunData
from bids_app.signals.knees import DEFAULT_KNEES, Knees
from bids_app.signals.run import Run
from bids_app.store.stored import StoredRun
from bids_app.training.processes import ProcessGroup

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunSet:
    """Runs that were made alike, such as one output folder.

    `role` is "train"; "carried" for copies on another atlas, which only add to the training with
    labels; or "test" for runs that are only scored. `settings` is whatever made them.
    """

    name: str
    role: str
    labels: tuple[str, ...]
    coordinates: np.ndarray | None
    settings: str = ""
    networks: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Sample:
    """One run. Its series stay on disk until `read` is called. `cutoffs_hz` are the user's."""

    name: str
    source: RunSet
    origin: Origin
    repetition_time: float
    volumes: int
    knees: Knees
    cutoffs_hz: tuple[float, float] | None
    read: Callable[[], Run]
    read_features: Callable[[Sequence[str]], Mapping[str, Output]] = lambda names: {}
    features: frozenset[str] = frozenset()  # Those of which it has an output.
    read_regressors: Callable[[], np.ndarray | None] = lambda: None
    stored: StoredRun | None = None  # Where it is read from, if from an output folder.

    def data(self, features: Sequence[str]) -> RunData:
        """The run, with the outputs of the named features."""
        outputs, regressors = self.read_features(features), self.read_regressors()
        return RunData(self.read(), self.knees, self.origin, self.cutoffs_hz, outputs, regressors)


def digest(*parts: object) -> str:
    """A short name for the values of `parts`."""
    return hashlib.sha256(json.dumps(parts, default=repr).encode()).hexdigest()[:16]


def cohort_shape(samples: Iterable[Sample]) -> CohortShape:
    """What a network must fit to read the samples that it is trained on."""
    training = [sample for sample in samples if sample.source.role == "train"]
    firsts = [sample.knees.first for sample in training if sample.knees.first]
    seconds = [sample.knees.second for sample in training if sample.knees.second]
    first = float(np.median(firsts)) if 2 * len(firsts) >= len(training) else DEFAULT_KNEES[0]
    usual_second = first * DEFAULT_KNEES[1] / DEFAULT_KNEES[0]
    second = float(np.median(seconds)) if 2 * len(seconds) >= len(training) else usual_second
    volumes, times = zip(
        *((sample.volumes, sample.repetition_time) for sample in training), strict=True
    )
    return CohortShape(
        {sample.source.labels: sample.source.coordinates for sample in training},
        (min(volumes), max(volumes)),
        (min(times), max(times)),
        (first, second),
        lambda names: ((s.origin.participant, s.read_features(names)) for s in training),
        frozenset(name for sample in training for name in sample.features),
        {sample.source.labels: sample.source.networks for sample in training},
        statistics.mode(sorted(times)),
    )


def scored_together(model: Model, samples: Sequence[Sample]) -> list[list[int]]:
    """The rows of each run alone, or of each person's runs in one input if the model joins them."""
    groups = defaultdict(list)
    for row, sample in enumerate(samples):
        person = sample.source.name, sample.origin.participant
        groups[person if model.joins_runs else row].append(row)
    return list(groups.values())


@dataclass(frozen=True)
class Prepared(Sequence[Any]):
    """Samples as a model reads them. Indexing reads one run's file."""

    samples: Sequence[Sample]
    files: Sequence[Path]
    input_type: Any

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, row: Any) -> Any:
        sample, arrays = self.samples[row], safetensors.numpy.load_file(self.files[row])
        source, seconds = sample.source, sample.repetition_time
        series, kept = arrays.pop("run.series"), arrays.pop("run.kept")
        parts = {
            part.name: tuple(array.tolist()) if get_origin(part.type) is tuple else array
            for part in fields(self.input_type)
            if (array := arrays.get(part.name)) is not None
        }
        run = Run(series, seconds, source.labels, source.coordinates, kept)
        return self.input_type(run=run, **parts)

    def where(self, wanted: Callable[[Sample], bool]) -> "Prepared":
        return self.only([row for row, sample in enumerate(self.samples) if wanted(sample)])

    def by_input(self) -> "list[Prepared]":
        """The runs of each `RunSet`."""
        rows = defaultdict(list)
        for row, sample in enumerate(self.samples):
            rows[sample.source.name].append(row)
        return [self.only(part) for part in rows.values()]

    def only(self, rows: Sequence[int]) -> "Prepared":
        samples, files = [self.samples[row] for row in rows], [self.files[row] for row in rows]
        return Prepared(samples, files, self.input_type)


def prepare_samples(
    model: Model, samples: Sequence[Sample], work: Path, processes: ProcessGroup, progress: Update
) -> Prepared:
    """Store each sample's input under `work`, unless it is there. Unfit runs are left out."""
    for source in {sample.source.name: sample.source for sample in samples}.values():
        model.check(source.labels, source.coordinates)
    folder = work / f"inputs-{digest(model.card.family, model.settings)}"
    files = [folder / f"{digest(s.source.name, s.name)}.safetensors" for s in samples]
    share = processes.share(range(len(samples)))
    for done, row in enumerate(share, 1):
        if not files[row].exists():
            _store(model, samples[row], files[row])
        progress(done, len(share))
    processes.wait()
    rows = [row for row, file in enumerate(files) if file.exists()]
    if not rows:
        raise InputError("The model can read none of the runs; the reasons are above.")
    return Prepared(samples, files, model.input_type).only(rows)


def _store(model: Model, sample: Sample, file: Path) -> None:
    data = sample.data(model.features)
    try:
        prepared = model.prepare(data)
        reasons = model.why_no_score(prepared)
    except InputError as error:
        reasons = [str(error)]
    if reasons:
        logger.warning("%s is left out. %s", sample.name, " ".join(reasons))
        return
    parts = {name: value for name, value in vars(prepared).items() if name != "run"}
    arrays = parts | {"run.series": prepared.run.series, "run.kept": prepared.run.kept}
    with replacing(file) as partial:
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        partial.write_bytes(safetensors.numpy.save(contiguous))
