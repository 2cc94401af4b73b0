"""The participant level: plan, refuse what would replace results, run, report."""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from markupsafe import Markup

from bids_app.atlases.catalogue import load_atlas
from bids_app.errors import InputError
from bids_app.families.sections import family_sections
from bids_app.features.registry import make_features
from bids_app.inputs.layout import check_description, open_dataset
from bids_app.models.folder import DEFAULT_MODEL, read_card
from bids_app.reports.index import Attempt, update_index
from bids_app.reports.participant import write_participant_report
from bids_app.store.derivative import (
    check_output_dir,
    participant_lock,
    report_path,
    start_output_dir,
)
from bids_app.store.stored import StoredRun, stored_in
from bids_app.workflows.analysis import cached_model
from bids_app.workflows.job import Job
from bids_app.workflows.joint_scores import needs_update, update_predictions
from bids_app.workflows.one_run import process_run
from bids_app.workflows.participant_options import ParticipantOptions
from bids_app.workflows.planning import plan_jobs
from bids_app.workflows.plugin_file import read_plugin
from bids_app.workflows.progress import ProgressBar, no_progress
from bids_app.workflows.same_study import require_same_study
from bids_app.workflows.scheduling import Scheduler
from bids_app.workflows.voxel_memory import voxels_mb

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    """How many runs were analysed and skipped, and by name why any failed."""

    analysed: int
    skipped: int
    failures: dict[str, str]


def run_participant_level(
    options: ParticipantOptions, progress: ProgressBar = no_progress
) -> Summary:
    output_dir = options.output_dir.absolute()
    dataset = open_dataset(options.bids_dir)
    check_output_dir(output_dir, dataset)
    if options.work_dir:
        dataset.refuse_writing_to(options.work_dir)
    plugin = read_plugin(options.use_plugin) if options.use_plugin else None
    # Other machines must see the nodes' folders, which they would not in a temporary folder.
    work_dir = options.work_dir or (output_dir if plugin else None)
    scheduler = Scheduler(
        options.nprocs, work_dir and work_dir.absolute(), plugin, options.memory_mb
    )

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
        with progress("Runs") as update:
            tasks = {job.name: partial(process_run, job) for job in needed}
            failures |= scheduler.run(tasks, update)
    analysed = [_result(job) for job in needed if job.name not in failures]
    _show_notices(analysed)

    if reports := _unfinished_participants(jobs):
        with progress("Reports") as update:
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
