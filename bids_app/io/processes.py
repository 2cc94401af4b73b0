"""A few long jobs side by side, in copies of this process that start with all that it has read."""

import gc
import multiprocessing
import signal
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, TypeVar

from bids_app.errors import InputError

Key = TypeVar("Key")
Result = TypeVar("Result")


def usable_processes(nprocs: int, jobs: int) -> int:
    """Only Linux forks safely once its libraries are loaded."""
    return max(1, min(nprocs, jobs)) if sys.platform == "linux" else 1


def run_jobs(
    jobs: Mapping[Key, Callable[[], Result]],
    processes: int,
    finished: Callable[[], None] = lambda: None,
) -> dict[Key, Result]:
    """Start the jobs in their order, and call `finished` after each.

    A job's only effects are its result and the files that it writes. The first error is raised
    here, and no process outlives this call.
    """
    results: dict[Key, Result] = {}
    if processes == 1:
        for key, job in jobs.items():
            results[key] = job()
            finished()
        return results
    context, keys = multiprocessing.get_context("fork"), list(jobs)
    waiting = iter(range(len(keys)))
    workers: dict[Any, Any] = {}
    running: dict[Any, Key] = {}

    def hand_out(pipe: Connection) -> None:
        if (number := next(waiting, None)) is None:
            pipe.close()  # Its worker ends, and gives its memory back.
            return
        running[pipe] = keys[number]
        with suppress(BrokenPipeError):  # Seen as the worker's death below.
            pipe.send(number)

    try:
        for _ in range(processes):
            ours, theirs = context.Pipe()
            worker = context.Process(
                target=_serve, args=([*jobs.values()], theirs, [*workers, ours])
            )
            worker.start()
            workers[ours] = worker
            theirs.close()
            hand_out(ours)
        while running:
            ready: Any = wait(list(running))
            for pipe in ready:
                results[running.pop(pipe)] = _receive(pipe, workers[pipe])
                hand_out(pipe)
                finished()
    finally:
        for pipe, worker in workers.items():
            worker.kill()
            worker.join()
            pipe.close()
    return results


def _receive(pipe: Connection, worker: Any) -> Any:
    try:
        error, result = pipe.recv()
    except (EOFError, OSError):
        worker.join()
        raise InputError(
            f"A worker process died (exit code {worker.exitcode}), most often for lack of "
            "memory. Run the command again with more memory or a lower --nprocs."
        ) from None
    if error:
        raise error
    return result


def _serve(
    jobs: Sequence[Callable[[], object]], pipe: Connection, parent_ends: Iterable[Connection]
) -> None:
    detach_worker(parent_ends)
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(_attempt(jobs[pipe.recv()]))


def _attempt(job: Callable[[], object]) -> tuple[Exception | None, object]:
    try:
        return None, job()
    except Exception as error:
        error.add_note("".join(traceback.format_tb(error.__traceback__)))
        return error, None


def detach_worker(parent_ends: Iterable[Connection]) -> None:
    """What a new worker does first. Stopping it is left to its parent."""
    gc.freeze()  # Collecting the parent's objects would copy every page that they lie on.
    for end in parent_ends:  # Or the pipes would stay open after the parent has been killed.
        end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
