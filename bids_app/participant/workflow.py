"""The participant level: plan, refuse what would replace results, run, report."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from markupsafe import Markup

from bids_app.atlases.catalogue import load_atlas
from bids_app.errors import InputError
from bids_app.families.sections import family_sections
from bids_app.features.analysis import cached_model
from bids_app.features.base import make_features
from bids_app.inputs.layout import check_description, open_dataset
from bids_app.io.progress import progress_bar
from bids_app.models.folder import DEFAULT_MODEL, read_card
from bids_app.options import takes
from bids_app.participant.job import Job
from bids_app.participant.options import ParticipantOptions
from bids_app.participant.plan import plan_jobs, require_same_study
from bids_app.participant.run import process_run
from bids_app.participant.scheduling import Scheduler, read_plugin, voxels_mb
from bids_app.reports.participant.page import write_participant_report
from bids_app.reports.quality.index import Attempt, update_index
from bids_app.store.derivative import (
    check_output_dir,
    participant_lock,
    report_path,
    start_output_dir,
)
from bids_app.store.stored import StoredRun, stored_in
from bids_app.store.writer import amend_prediction, mark_seen

if TYPE_CHECKING:
    from bids_app.models.base import Model

logger = logging.getLogger(__name__)


# MERGED: What a run's prediction owes to the same person's other runs.
# MERGED:
# MERGED: A model may score a session's runs together, and a person with one run that the model
# MERGED: saw in
# MERGED: training counts as seen in all. Both are decided from the stored predictions alone, so
# MERGED: any
# MERGED: command can tell whether they still hold after a run was redone, lost its score or was
# MERGED: removed.

_JOINED = "JoinedRuns"


def needs_update(job: Job, runs: Sequence[StoredRun]) -> bool:
    """Whether `update_predictions` would change any of one person's `runs`."""
    return bool(_unmarked_runs(runs) or _sessions_to_score(job, runs))


def update_predictions(job: Job, runs: Sequence[StoredRun]) -> None:
    """Make the predictions of one person's `runs` agree. The caller holds that person's lock."""
    for run in _unmarked_runs(runs):
        mark_seen(run)
    for session in _sessions_to_score(job, runs):
        assert job.model
        assert job.settings.model_checksum
        _score_session(cached_model(job.model, job.settings.model_checksum, "cpu"), session)


def _unmarked_runs(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Runs that are not marked as seen, although their model saw another of them."""
    seen = [run for run in runs if run.was_seen()]
    models = {run.record.settings.model_checksum for run in seen}
    return [r for r in runs if r.record.settings.model_checksum in models and r not in seen]


def _sessions_to_score(job: Job, runs: Sequence[StoredRun]) -> list[list[StoredRun]]:
    """The runs that the job's model scores together, wherever their predictions say otherwise.

    As at the group level, a run counts only while its input is unchanged, and only beside runs
    that were computed in the same way.
    """
    model, checksum = job.model, job.settings.model_checksum
    scored = [
        run
        for run in runs
        if run.record.settings.model_checksum == checksum and _joint_score(run) != (None, ())
    ]
    may_be_joint = len(scored) > 1 or any(_joint_score(run)[1] for run in scored)
    if not (model and may_be_joint and (features := _joined_features(model, checksum))):
        return []
    sessions = defaultdict(list)
    for run in scored:
        if run.is_current(job.dataset) and not run.record.is_outdated:
            settings = run.record.settings, [run.record.features.get(name) for name in features]
            sessions[run.session, repr(settings)].append(run)
    return [
        session
        for session in sessions.values()
        if {*map(_joint_score, session)} != {(_joint_score(session[0])[0], _stems(session))}
    ]


def _joint_score(run: StoredRun) -> tuple[float | None, tuple[str, ...]]:
    """A run's stored score, and the runs that it is of if they are several."""
    prediction = run.prediction() or {}
    return prediction.get("Score"), tuple(prediction.get(_JOINED, ()))


def _stems(session: Sequence[StoredRun]) -> tuple[str, ...]:
    return tuple(run.record.stem for run in session) if len(session) > 1 else ()


@cache
def _joined_features(model: str, checksum: str | None) -> list[str]:
    """The features that a model reads if it joins runs, and otherwise none."""
    card = read_card(model)
    # No model of series alone joins runs, and importing PyTorch to ask would take seconds.
    if not card.features:
        return []
    from bids_app.models.registry import family_class

    return card.features if family_class(card.family).joins_runs else []


def _score_session(model: "Model", runs: Sequence[StoredRun]) -> None:
    from bids_app.training.stored_samples import run_data  # Only now, as it imports PyTorch.

    inputs = [model.prepare(run_data(run, model.features)) for run in runs]
    if len(runs) == 1:
        amend_prediction(runs[0], {"Score": model.score(inputs[0]).score}, (_JOINED, "Remarks"))
        return
    try:
        score = model.score(model.join(inputs)).score
        remark = f"The score is that of {len(runs)} runs read together, and the same for each."
    except InputError as error:
        score, remark = None, str(error)
    for run in runs:
        amend_prediction(run, {"Score": score, _JOINED: _stems(runs), "Remarks": [remark]})


# MERGED: The participant level: plan, refuse what would replace results, run, report.


@dataclass(frozen=True)
class Summary:
    """How many runs were analysed and skipped, and by name why any failed."""

    analysed: int
    skipped: int
    failures: dict[str, str]


@takes(ParticipantOptions)
def run_participant(options: ParticipantOptions) -> Summary:
    """Analyse each run of a dataset, as `mbbn BIDS_DIR OUTPUT_DIR participant` does.

    Returns
    -------
    Summary
    """
    output_dir = Path(options.output_dir).absolute()
    dataset = open_dataset(Path(options.bids_dir))
    check_output_dir(output_dir, dataset)
    work_dir = Path(options.work_dir).absolute() if options.work_dir else None
    if work_dir:
        dataset.refuse_writing_to(work_dir)
    plugin = read_plugin(Path(options.use_plugin)) if options.use_plugin else None
    # Other machines must see the nodes' folders, which they would not in a temporary folder.
    work_dir = work_dir or (output_dir if plugin else None)
    scheduler = Scheduler(options.cores, work_dir, plugin, options.memory_mb)

    jobs, failures = plan_jobs(options, dataset)
    if jobs and jobs[0].model:
        scheduler = replace(scheduler, model_mb=read_card(jobs[0].model).memory_mb)
    if not options.skip_bids_validation:
        check_description(dataset)
    needed, done = _sort_jobs(jobs)
    # The defaults fit every input, so they need not wait for PyTorch here.
    if needed and (options.model, options.device) != (DEFAULT_MODEL, "cpu"):
        _check_model(needed[0], runs_here=plugin is None or not plugin.submits)
    if scheduler.workers > 1 and (options.memory_mb or plugin):
        scheduler = replace(scheduler, voxels_mb=voxels_mb(needed))
    for name, reason in failures.items():
        logger.error("%s failed: %s", name, reason)

    start_output_dir(output_dir, dataset)
    for job, stored in done:
        job.note_time_stamps(stored)
    if needed:
        with progress_bar("Runs") as update:
            tasks = {job.name: partial(process_run, job) for job in needed}
            failures |= scheduler.run(tasks, update)
    analysed = [_result(job) for job in needed if job.name not in failures]
    _show_notices(analysed)

    if reports := _unfinished_participants(jobs):
        with progress_bar("Reports") as update:
            failures |= replace(scheduler, plugin=None).run(reports, update)
    listed_mean_fd = {job.name: job.listed_mean_fd for job in jobs}
    update_index(output_dir, options.selection, Attempt(listed_mean_fd, failures))
    return Summary(len(analysed), len(done), failures)


def _sort_jobs(jobs: Sequence[Job]) -> tuple[list[Job], list[tuple[Job, StoredRun]]]:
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
    require_same_study(to_redo)
    for _, stored in to_redo:
        if not stored.is_whole():
            logger.warning(
                "A file of %s is missing or damaged, so it is redone.", stored.record.stem
            )
    return needed, done


def _result(job: Job) -> StoredRun:
    with participant_lock(job.output_dir, job.participant):  # A job beside ours may be redoing it.
        return StoredRun.read(job.record_path)


def _check_model(job: Job, runs_here: bool) -> None:
    """Refuse a device or a model that cannot do the work, before every run fails on it."""
    if job.model is None or job.settings.model_checksum is None:
        return
    from bids_app.models.registry import choose_device

    choose_device(job.device, must_exist=runs_here)  # A login node need not have the GPU.
    model = cached_model(job.model, job.settings.model_checksum, "cpu")
    if job.atlas:
        parcels = load_atlas(job.atlas, job.files.data.pairs.get("space")).parcels
        model.check(parcels.names, parcels.coordinates)


def _show_notices(runs: Sequence[StoredRun]) -> None:
    """Each notice once, with the first run that it is about."""
    stems = defaultdict(list)
    for run in runs:
        for notice in run.record.notices:
            stems[notice].append(run.record.stem)
    for notice, (first, *others) in stems.items():
        logger.warning("%s%s: %s", first, f" and {len(others)} more" if others else "", notice)


def _unfinished_participants(jobs: Sequence[Job]) -> dict[str, Callable[[], None]]:
    """A task for each person who lacks a report, or whose predictions do not agree."""
    by_participant = defaultdict(list)
    for job in jobs:
        if job.record_path.exists():
            by_participant[job.participant].append(job)
    return {
        f"sub-{participant}.html": partial(
            _finish_participant,
            own[0],
            {job.stem: job.listed_mean_fd for job in own},
        )
        for participant, own in by_participant.items()
        if not _is_finished(own[0])
    }


def _is_finished(job: Job) -> bool:
    if not report_path(job.output_dir, job.participant).exists():
        return False
    try:  # Without the lock, which an archived folder would refuse.
        return job.model is None or not needs_update(job, _whole_runs(job))
    except (InputError, FileNotFoundError):  # A job beside ours is replacing a run.
        return False


def _finish_participant(job: Job, listed_mean_fd: Mapping[str, float | None]) -> None:
    """Update what needs all of the runs of the job's person, and then write their report."""
    output_dir, participant = job.output_dir, job.participant
    with participant_lock(output_dir, participant):
        report_path(output_dir, participant).unlink(missing_ok=True)  # No page outlives a score.
        if runs := _whole_runs(job):
            update_predictions(job, runs)
            write_participant_report(output_dir, participant, runs, listed_mean_fd, _own_sections)


def _whole_runs(job: Job) -> list[StoredRun]:
    return [run for run in stored_in(job.output_dir / f"sub-{job.participant}") if run.is_whole()]


def _own_sections(run: StoredRun) -> dict[str, Markup]:
    features = make_features(run.record.features).items()
    own = {name: page for name, feature in features if (page := feature.report_section(run))}
    return family_sections(run) | own
