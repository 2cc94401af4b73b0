"""The process pool of both levels.

Each worker has a pipe to itself, so that its death is seen at once and costs only the job that it
had. The standard library's pools then fail every job or wait for ever, and so does nipype's.
"""

import gc
import multiprocessing
import signal
import sys
import traceback
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from types import ModuleType
from typing import Any, TypeVar

from bids_app.errors import InputError

Key = TypeVar("Key")
Result = TypeVar("Result")

#: Only Linux forks safely once the numerical libraries are loaded.
CAN_FORK = sys.platform == "linux"


def usable_processes(nprocs: int, jobs: int) -> int:
    """How many processes `run_jobs` can use."""
    return max(1, min(nprocs, jobs)) if CAN_FORK else 1


def run_jobs(
    jobs: Mapping[Key, Callable[[], Result]],
    processes: int,
    finished: Callable[[], None] = lambda: None,
) -> dict[Key, Result]:
    """Return each job's result, and call `finished` after each. The first error is raised here.

    With one process the jobs run in this one. So that it makes no difference, a job's only effects
    are its result and the files that it writes.
    """
    results: dict[Key, Result] = {}

    def collect(key: Key, outcome: Result | Exception) -> None:
        if isinstance(outcome, Exception):
            raise outcome
        results[key] = outcome
        finished()

    if processes == 1:
        for key, job in jobs.items():
            collect(key, job())
    else:
        run_in_workers(jobs, processes, collect)
    return results


def run_in_workers(
    jobs: Mapping[Key, Callable[[], Result]],
    processes: int,
    collect: Callable[[Key, Result | Exception], None],
    fork: bool = CAN_FORK,
) -> None:
    """Start the jobs in order, and call `collect` with each one's result or error as it ends.

    Forked workers start with all that this process has loaded. Without `fork` they are new
    interpreters, and the jobs must be picklable. No worker outlives this call.
    """
    keys, calls = list(jobs), list(jobs.values())
    waiting = deque(range(len(keys)))
    workers: dict[Connection, Any] = {}
    running: dict[Any, Key] = {}

    def hand_out(pipe: Connection) -> None:
        number = waiting.popleft()
        running[pipe] = keys[number]
        with suppress(BrokenPipeError):  # Seen as the worker's death below.
            pipe.send(number)

    try:
        while waiting or running:
            while waiting and len(running) < processes:
                hand_out(_start_worker(calls, workers, fork))
            ready: Any = wait(list(running))
            for pipe in ready:
                key, outcome = running.pop(pipe), _receive(pipe, workers[pipe])
                if waiting and workers[pipe].is_alive():
                    hand_out(pipe)
                else:
                    pipe.close()  # Its worker ends, and gives its memory back.
                collect(key, outcome)
    finally:
        for pipe, worker in workers.items():
            worker.kill()
            worker.join()
            pipe.close()


def _start_worker(
    calls: Sequence[Callable[[], object]], workers: dict[Connection, Any], fork: bool
) -> Any:
    """Add a worker to `workers`, and return our end of its pipe."""
    context: Any = multiprocessing.get_context("fork" if fork else "spawn")
    ours, theirs = context.Pipe()
    worker = context.Process(target=_serve, args=(calls, theirs, [*workers, ours] if fork else []))
    main = sys.modules["__main__"]
    try:
        if not fork:  # A new interpreter would run the caller's script, which may lack a guard.
            sys.modules["__main__"] = ModuleType("__main__")
        worker.start()
        workers[ours] = worker
    finally:
        sys.modules["__main__"] = main
        theirs.close()
    return ours


def _receive(pipe: Connection, worker: Any) -> Any:
    try:
        return pipe.recv()
    except (EOFError, OSError):
        worker.join()
        return InputError(
            f"A worker process died (exit code {worker.exitcode}), most often for lack of "
            "memory. Run the command again with more memory or a lower --nprocs."
        )


def _serve(
    calls: Sequence[Callable[[], object]], pipe: Connection, parent_ends: Sequence[Connection]
) -> None:
    """A worker's life. Stopping it is left to its parent."""
    gc.freeze()  # Collecting the parent's objects would copy every page that they lie on.
    for end in parent_ends:  # Or the pipes would stay open after the parent has been killed.
        end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(_attempt(calls[pipe.recv()]))


def _attempt(call: Callable[[], object]) -> object:
    try:
        return call()
    except Exception as error:
        error.add_note("".join(traceback.format_tb(error.__traceback__)))
        return error
