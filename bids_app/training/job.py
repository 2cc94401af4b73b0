"""The job of `pretrain`, `train` or `evaluate`: its turn at `--out`, and its work folder."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bids_app.errors import InputError
from bids_app.io.checksums import remembered_sha256
from bids_app.io.folders import taking_turn
from bids_app.io.progress import ProgressBar, no_progress
from bids_app.models.recipe import Recipe
from bids_app.models.threads import one_numpy_thread
from bids_app.store.stored import PREDICTION, StoredRun
from bids_app.training.cohort import Request
from bids_app.training.processes import join_processes
from bids_app.training.samples import Sample, digest
from bids_app.training.splits import People
from bids_app.training.stages import TrainingJob
from bids_app.version import __version__

# Whether a folder holds a finished result. It refuses a folder that is someone else's.
HoldsResult = Callable[[Path], bool]


def require_room(request: Request, holds_result: HoldsResult) -> None:
    if holds_result(request.out) and not request.overwrite:
        raise InputError(
            f"{request.out} holds a result already. Give a new folder, or --overwrite."
        )


def job_key(samples: Sequence[Sample], people: People, *more: object) -> str:
    """A name for all that decides a job's result."""
    runs = [(s.name, s.source.name, s.source.settings, s.origin, s.knees) for s in samples]
    files = [_checksums(sample.stored) for sample in samples if sample.stored]
    tables = people.table.to_csv(), people.covariates.to_csv()
    return digest(__version__, runs, files, *tables, *more)


def _checksums(run: StoredRun) -> list[str]:
    """The checksum of each file of a run, except for the measures that training never reads.

    Corrected events change the betas but no name or setting, and time stamps would differ between
    the copies of a folder on several nodes.
    """
    unread = [measure.ending for measure in run.record.measures if not measure.feature]
    names = (name for name in run.record.files if not name.endswith((*unread, PREDICTION)))
    return [remembered_sha256(run.folder / name) for name in names]


def _text_models(request: Request) -> list[str]:
    """The checksum of each file in the folders that `--set` names, which hold text models."""
    folders = (Path(v).expanduser() for v in request.settings.values() if isinstance(v, str) and v)
    files = (path for folder in folders for path in sorted(folder.glob("*")) if path.is_file())
    return [remembered_sha256(path) for path in files]


@contextmanager
def open_job(
    request: Request, holds_result: HoldsResult, recipe: Recipe, key: str, bars: ProgressBar
) -> Iterator[TrainingJob]:
    """A job that has `--out` to itself. Its work folder is named by `key`, and goes at the end.

    So the same command resumes after a kill, and a changed one starts afresh.
    """
    parent = request.work_dir or request.out
    prefix = f".mbbn-work-{digest(request.out.resolve() if request.work_dir else None)[:8]}-"
    with join_processes(request.device) as processes, one_numpy_thread(), ExitStack() as stack:
        if processes.is_main:
            stack.enter_context(taking_turn(request.out, "job"))
            require_room(request, holds_result)  # The job that went first may have left one.
        processes.wait()
        work = parent / (prefix + digest(key, _text_models(request)))
        yield TrainingJob(recipe, processes, work, bars if processes.is_main else no_progress)
        processes.wait()
        if processes.is_main:
            for folder in parent.glob(f"{prefix}*"):
                shutil.rmtree(folder)
