"""Planning the participant level, before anything is written.

`plan_jobs` turns the options into a job for each selected run. `sort_jobs` sets apart those whose
result is stored already, and refuses to replace the results of other settings or another study.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bids_app.atlases.catalogue import DEFAULT_ATLAS, TABLE_EXTENSIONS, load_atlas, resolve_atlas
from bids_app.atlases.spaces import compatible_spaces
from bids_app.errors import InputError
from bids_app.features.analysis import choose_card, denoise_run
from bids_app.features.base import choose_features
from bids_app.inputs.confounds import Strategy, choose_strategy, named_strategies
from bids_app.inputs.discovery import (
    choose_series_atlas,
    find_series_atlas,
    image_runs,
    series_runs,
)
from bids_app.inputs.fmriprep import read_confounds
from bids_app.inputs.layout import Dataset
from bids_app.inputs.listing import Listing, RunFiles
from bids_app.inputs.people.study import load_phenotypes
from bids_app.io.names import atlas_label
from bids_app.models.folder import DEFAULT_MODEL, NO_MODEL, ModelCard, find_folder
from bids_app.participant.job import Job
from bids_app.participant.options import ParticipantOptions
from bids_app.participant.run import read_run
from bids_app.signals.signature import find_duplicate_scans
from bids_app.store.derivative import linked_dataset
from bids_app.store.record import RunSettings
from bids_app.store.stored import StoredRun, stored_in

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SelectedRuns:
    """The selected runs, and by name why others are `unusable`. Time series have no `strategy`."""

    runs: list[RunFiles]
    unusable: dict[str, str]
    atlas_label: str
    atlas: str | None
    strategy: Strategy | None


@dataclass(frozen=True)
class ParticipantData:
    """From the participants table: the age in years, mean FD in mm, and `female` or `male`."""

    age: float | None
    mean_fd: float | None
    sex: str | None


def plan_jobs(options: ParticipantOptions, dataset: Dataset) -> tuple[list[Job], dict[str, str]]:
    """A job for each selected run, and by name why some cannot have one."""
    card = choose_card(options.model)
    model = str(find_folder(options.model).absolute()) if card else None
    features = choose_features(options.features, options.feature_settings, card)
    selected = _find_runs(options, dataset)
    for feature in features.values():
        feature.check(dataset, selected.runs)
    jobs = []
    listed = _find_participant_data(options, dataset, selected.runs)
    for files, person in zip(selected.runs, listed, strict=True):
        atlas = (
            load_atlas(selected.atlas, files.data.pairs.get("space")) if selected.atlas else None
        )
        settings = RunSettings(
            atlas=selected.atlas_label,
            atlas_checksum=atlas.checksum if atlas else None,
            model=card.name if card else NO_MODEL,
            model_checksum=card.checksum if card else None,
            denoise_strategy=selected.strategy.name if selected.strategy else None,
            dummy_scans=options.dummy_scans,
            fd_threshold=options.fd_threshold or None,
            min_coverage=options.min_coverage,
            knees=list(options.knees) if options.knees else None,
        )
        jobs.append(
            Job(
                dataset=dataset,
                files=files,
                output_dir=Path(options.output_dir).absolute(),
                settings=settings,
                atlas=selected.atlas,
                strategy=selected.strategy,
                features=features,
                model=model,
                device=options.device,
                age=person.age,
                age_has_effect=_age_has_effect(person.age, card),
                sex=person.sex if card and card.features else None,
                listed_mean_fd=person.mean_fd,
                overwrite=options.overwrite,
            )
        )
    return jobs, selected.unusable


def _find_runs(options: ParticipantOptions, dataset: Dataset) -> SelectedRuns:
    listing = Listing(dataset, options.selection)
    labels = listing.series_atlases()
    return _find_series(options, listing, labels) if labels else _find_images(options, listing)


def _find_images(options: ParticipantOptions, listing: Listing) -> SelectedRuns:
    atlas = resolve_atlas(options.selection.atlas or DEFAULT_ATLAS)
    if atlas.endswith(TABLE_EXTENSIONS):
        _ = load_atlas(atlas).image_geometry  # A faulty table should not fail run after run.
    label = atlas_label(atlas)
    runs, unusable = image_runs(listing, compatible_spaces(atlas, options.space))
    strategy = choose_strategy(options.denoise_strategy)
    if strategy.name not in named_strategies():  # A typing error should not fail run after run.
        read_confounds(runs[0]).columns(strategy.columns)
    return SelectedRuns(runs, unusable, label, atlas, strategy)


def _find_series(options: ParticipantOptions, listing: Listing, labels: list[str]) -> SelectedRuns:
    root = listing.dataset.root
    label = choose_series_atlas(root, labels, options.selection.atlas)
    runs, unusable = series_runs(listing, label, options.space, " ".join(options.denoise_strategy))
    atlas = find_series_atlas(root, runs[0].data, options.selection.atlas) if runs else None
    space = runs[0].data.pairs.get("space") if runs else None
    has_places = atlas is not None and load_atlas(atlas, space).parcels.coordinates is not None
    if runs and not has_places and options.model == DEFAULT_MODEL:
        logger.warning(
            "The parcels of %s have no coordinates, so no run gets a score or a brain figure. "
            "Give --atlas the image that these series were made with, or a table with the "
            "columns index, name, x, y and z.",
            label,
        )
    return SelectedRuns(runs, unusable, label, atlas, None)


def _find_participant_data(
    options: ParticipantOptions, dataset: Dataset, runs: list[RunFiles]
) -> list[ParticipantData]:
    """What the dataset's tables say of each run's person, at that run's session."""
    visits = [(run.data.pairs["sub"], run.data.pairs.get("ses")) for run in runs]
    try:
        table = load_phenotypes(
            dataset,
            {label for label, _ in visits},
            Path(options.participants_file) if options.participants_file else None,
            roles=("age", "mean_fd", "sex"),
        )
    except InputError as problem:
        logger.warning("Ages are unknown, so none is checked against the model's. %s", problem)
        return [ParticipantData(None, None, None)] * len(runs)
    by_session = {}
    for session in {session for _, session in visits}:
        visit = table.for_session(session)
        columns = visit.age_in_years(), visit.mean_fd(), visit.sexes()
        by_session[session] = [column.dropna().to_dict() for column in columns]
    return [
        ParticipantData(*(column.get(label) for column in by_session[session]))
        for label, session in visits
    ]


def _age_has_effect(age: float | None, card: ModelCard | None) -> bool:
    """An age flags a run outside the model's range, and a model of features may read it too."""
    if age is None or card is None:
        return False
    youngest, oldest = card.scope.get("ages", (age, age))
    return bool(card.features) or not youngest <= age <= oldest


def sort_jobs(jobs: Sequence[Job]) -> tuple[list[Job], list[tuple[Job, StoredRun]]]:
    """The jobs that are needed, and the others with their results. What would be lost raises."""
    needed, done, to_redo = [], [], []
    for job in jobs:
        stored = job.earlier_result(name_damage=True)
        if stored and not job.is_current(stored):
            job = job.keeping_features_of(stored)
            to_redo.append((job, stored))
        elif stored and not job.missing_features(stored):
            done.append((job, stored))
            continue
        needed.append(job)
    _require_same_study(to_redo)
    for _, stored in to_redo:
        if not stored.is_whole():
            logger.warning(
                "A file of %s is missing or damaged, so it is redone.", stored.record.stem
            )
    return needed, done


def _require_same_study(to_redo: Sequence[tuple[Job, StoredRun]]) -> None:
    """Refuse to replace stored runs by those of another study.

    Paths tell little, as folders move and a container mounts every study at one place. It is the
    same study if it still has the image or table of any stored run, or the same scan preprocessed
    anew. Where a single person is stored, only the path is left to tell.
    """
    changed = [(job, run) for job, run in to_redo if not _has_source(job.dataset, run)]
    if not changed:
        return
    job, stored = changed[0]
    people = set()
    for run in _every_run(job.output_dir):
        if _has_source(job.dataset, run):
            return
        people.add(run.participant)
    first = linked_dataset(job.output_dir)
    if len(people) == 1 and first and first.root.resolve() == job.dataset.root.resolve():
        return
    if not _is_same_scan(job, stored):
        raise InputError(
            f"{job.output_dir} holds results for {job.name} from another scan, and none from the "
            f"files in {job.dataset.root}, which so seems to be another study. Give a new output "
            "folder, or add --overwrite to replace the results."
        )


def _every_run(output_dir: Path) -> Iterator[StoredRun]:
    for folder in output_dir.glob("sub-*/"):
        yield from stored_in(folder)


def _has_source(dataset: Dataset, run: StoredRun) -> bool:
    return run.record.sources[0].is_unchanged(dataset)


def _is_same_scan(job: Job, stored: StoredRun) -> bool:
    try:
        denoised = denoise_run(read_run(job)[0], job.settings.min_coverage)
        return any(find_duplicate_scans([denoised.signature], [stored.signature()]))
    except (InputError, FileNotFoundError):
        return False
