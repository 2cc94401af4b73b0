"""A nipype plugin for independent nodes on this machine.

nipype's MultiProc polls, and waits for ever once a worker has been killed. Here each worker has a
pipe of its own, so that its death is seen at once and fails only the node that it had.
"""

import multiprocessing
import shutil
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any

from nipype.pipeline.plugins.base import PluginBase

# Forked workers start with the libraries, the atlas and the model already in memory.
_PROCESSES: Any = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")


class LocalPlugin(PluginBase):
    """Runs `n_procs` nodes at a time, and calls `finished(node, failure)` after each."""

    def run(self, graph: Any, config: Any, updatehash: bool = False) -> None:
        waiting = deque(sorted(graph.nodes(), key=lambda node: node.name))
        workers: dict[Connection, Any] = {}
        running: dict[Connection, Any] = {}
        try:
            while waiting or running:
                while waiting and len(running) < self.plugin_args["n_procs"]:
                    idle = next((pipe for pipe in workers if pipe not in running), None)
                    pipe = idle or _start_worker(workers)
                    running[pipe] = waiting.popleft()
                    with suppress(BrokenPipeError):  # Seen as the worker's death below.
                        pipe.send(running[pipe])
                ready: Any = wait(list(running))
                for pipe in ready:
                    self.plugin_args["finished"](running.pop(pipe), _receive(pipe, workers))
        finally:
            for worker in workers.values():
                worker.kill()
                worker.join()


def _start_worker(workers: dict[Connection, Any]) -> Connection:
    ours, theirs = _PROCESSES.Pipe()
    worker = _PROCESSES.Process(target=_serve, args=(theirs, [*workers, ours]), daemon=True)
    worker.start()
    theirs.close()
    workers[ours] = worker
    return ours


def _receive(pipe: Connection, workers: dict[Connection, Any]) -> str:
    try:
        return pipe.recv()
    except (EOFError, ConnectionError):
        worker = workers.pop(pipe)
        worker.join()
        pipe.close()
        return (
            f"its worker process died (exit code {worker.exitcode}), most often for lack of "
            "memory. Run the command again with more memory or a lower --nprocs."
        )


def _serve(pipe: Connection, parent_ends: Sequence[Connection]) -> None:
    import signal

    for end in parent_ends:
        end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    sys.setswitchinterval(1e-4)  # Decompression takes the GIL back often, but briefly.
    with suppress(EOFError, ConnectionError):
        while True:
            pipe.send(_run_node(pipe.recv()))


def _run_node(node: Any) -> str:
    try:
        return node.run().outputs.failure
    except OSError as error:
        return f"{error}. Free some space there, or choose another --work-dir."
    finally:
        shutil.rmtree(node.output_dir(), ignore_errors=True)
