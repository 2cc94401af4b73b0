"""Handing tasks to a nipype plugin, one node each. Only `--use-plugin` imports this."""

import logging
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from bids_app.io.processes import run_in_workers

logger = logging.getLogger(__name__)


@contextmanager
def _default_environment() -> Iterator[None]:
    """nipype would ask a server for its latest version, and names its jobs after the user."""
    defaults = {"NIPYPE_NO_ET": "1", "LOGNAME": "mbbn"}
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]


with _default_environment():
    import nipype
    from nipype.interfaces.base import SimpleInterface, TraitedSpec, traits
    from nipype.pipeline.engine import Node, Workflow


def submit(
    tasks: Mapping[str, Callable[[], str]],
    plugin: str,
    arguments: Mapping[str, Any],
    work_dir: Path | None,
    finished: Callable[[str, str], None],
) -> None:
    """Wait for the tasks, and call `finished` with each one's name and why it failed, or ""."""
    pending = {f"task{number:07}": name for number, name in enumerate(tasks)}

    def report(node: Any, status: str) -> None:
        if status == "end" and node.name in pending:
            finished(pending.pop(node.name), node.result.outputs.failure)

    if work_dir:
        work_dir.mkdir(parents=True, exist_ok=True)
    # A new folder each time: our records decide what is redone, not nipype's cache.
    folder, lost = tempfile.mkdtemp(prefix=".mbbn-", dir=work_dir), []
    try:
        with _default_environment(), _quiet_nipype():
            workflow = Workflow("mbbn", base_dir=folder)
            workflow.config["execution"] = {"create_report": "false", "crashdump_dir": folder}
            workflow.add_nodes([Node(_Task(tasks[name]), node) for node, name in pending.items()])
            try:
                workflow.run(plugin, {**arguments, "status_callback": report})
            except (RuntimeError, OSError) as error:
                last_line = str(error.__cause__ or error).strip().rpartition("\n")[2]
                logger.error("nipype's %s plugin: %s", plugin, last_line)
        lost = list(pending.values())
    finally:
        if not lost:
            shutil.rmtree(folder, ignore_errors=True)
    for name in lost:
        finished(name, f"its job gave no result. The scheduler's logs are in {folder}.")


@contextmanager
def _quiet_nipype() -> Iterator[None]:
    levels = {channel: channel.level for channel in nipype.logging.loggers.values()}
    for channel in levels:
        channel.setLevel(logging.INFO if logger.isEnabledFor(logging.DEBUG) else logging.CRITICAL)
    try:
        yield
    finally:
        for channel, level in levels.items():
            channel.setLevel(level)


class _Outcome(TraitedSpec):
    failure = traits.Str(desc="why the task failed, or empty")


class _Task(SimpleInterface):
    """Runs a task in a worker, since `Linear` would otherwise run it in the caller's process."""

    input_spec = TraitedSpec
    output_spec = _Outcome

    def __init__(self, call: Callable[[], str]) -> None:
        super().__init__()
        self._call = call

    def _run_interface(self, runtime: Any) -> Any:
        def store(key: str, failure: str | Exception) -> None:
            self._results[key] = str(failure)

        run_in_workers({"failure": self._call}, 1, store)
        return runtime
