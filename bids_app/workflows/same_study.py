"""Telling a study whose files have changed from another one that has the same labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from bids_app.errors import InputError
from bids_app.inputs.layout import Dataset
from bids_app.signals.signature import same_scans
from bids_app.store.derivative import linked_dataset
from bids_app.store.stored import StoredRun, stored_in
from bids_app.workflows.job import Job
from bids_app.workflows.one_run import read_run


def require_same_study(to_redo: Sequence[tuple[Job, StoredRun]]) -> None:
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
        return any(same_scans([read_run(job).signature], [stored.signature()]))
    except (InputError, FileNotFoundError):
        return False
