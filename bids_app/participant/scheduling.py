"""Running many tasks through nipype, one node each, on this machine or on a cluster."""

import logging
import math
import os
import shlex
import shutil
import tempfile
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nipype
import numpy as np
import yaml
from nipype.interfaces.base import SimpleInterface, TraitedSpec, traits
from nipype.pipeline.engine import Node, Workflow
from threadpoolctl import threadpool_limits

from bids_app.atlases.cifti import open_dtseries
from bids_app.errors import InputError, describe_os_error, did_you_mean
from bids_app.io.nifti import open_image, read_volume
from bids_app.io.tables import read_text
from bids_app.participant.job import Job
from bids_app.participant.local_plugin import LocalPlugin

logger = logging.getLogger(__name__)


# MERGED: The file behind `--use-plugin`, in fMRIPrep's format.

# nipype's Graph plugins return once they have submitted, so the outcome would be unknown.
_SCHEDULERS = ("SLURM", "SGE", "LSF", "PBS", "OAR", "Condor")
_POOLS = ("MultiProc", "LegacyMultiProc")
_PLUGINS = (*_SCHEDULERS, *_POOLS, "Linear")


@dataclass(frozen=True)
class Plugin:
    name: str
    arguments: dict[str, Any]

    @property
    def submits(self) -> bool:
        """Whether it hands job scripts to a scheduler."""
        return self.name in _SCHEDULERS

    @property
    def is_pool(self) -> bool:
        """Whether it only asks for several processes on this machine."""
        return self.name in _POOLS


def read_plugin(path: Path) -> Plugin:
    """Read YAML with the keys `plugin` and, if wanted, `plugin_args`."""
    try:
        content = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise InputError(f"{path}: not valid YAML ({error}). Correct it there.") from None
    if not isinstance(content, dict) or "plugin" not in content:
        raise InputError(f"{path}: names no plugin. Add a line such as 'plugin: SLURM'.")
    if unknown := [key for key in content if key not in ("plugin", "plugin_args")]:
        raise InputError(f"{path}: unknown key '{unknown[0]}'. Use 'plugin' and 'plugin_args'.")
    written, arguments = str(content["plugin"]), content.get("plugin_args") or {}
    name = {name.lower(): name for name in _PLUGINS}.get(written.lower())
    if name is None:
        raise InputError(
            f"{path}: the plugin '{written}' cannot be used.{did_you_mean(written, _PLUGINS)} "
            f"Choose one that waits for its jobs: {', '.join(_PLUGINS)}."
        )
    if not isinstance(arguments, dict):
        raise InputError(f"{path}: plugin_args should hold lines such as 'sbatch_args: --mem=2G'.")
    for key in ("n_procs", "memory_gb"):
        value = arguments.get(key)
        if value is not None and not (isinstance(value, int | float) and 0 < value < math.inf):
            raise InputError(f"{path}: {key} is '{value}'. It should be a number above 0.")
    return Plugin(name, arguments)


# MERGED: Running many tasks through nipype, one node each, on this machine or on a cluster.

# MB. The benchmarks' largest run (1,200 volumes, 1,000 parcels) peaks at 650 in a worker, and the
# process that hands out the runs at 190.
WORKER_MB, PARENT_MB = 800, 200


class _Outcome(TraitedSpec):
    failure = traits.Str(desc="why the task failed, or empty")


class _Task(SimpleInterface):
    """Calls a function, and returns a failure as text so that other nodes go on."""

    input_spec = TraitedSpec
    output_spec = _Outcome

    def __init__(self, call: Callable[[], None], with_traceback: bool) -> None:
        super().__init__()
        self._call = call
        self._with_traceback = with_traceback

    def _run_interface(self, runtime: Any) -> Any:
        self._results["failure"] = ""
        try:
            # One thread: workers share the cores, and the numbers do not depend on how many.
            with threadpool_limits(1):
                self._call()
        except Exception as error:
            details = f"\n{traceback.format_exc()}" if self._with_traceback else ""
            self._results["failure"] = _explain(error) + details
        return runtime


@dataclass(frozen=True)
class Scheduler:
    """Where tasks run: here, within `nprocs` and `memory_mb`, or through a nipype plugin."""

    nprocs: int
    work_dir: Path | None = None
    plugin: Plugin | None = None
    memory_mb: float | None = None
    #: What the model adds to each process. The parent loads it too, to check it.
    model_mb: float = 0
    #: What the largest run's voxels add to a worker.
    voxels_mb: float = 0

    def __post_init__(self) -> None:
        folder = str(self.work_dir)
        if self.plugin and self.plugin.submits and shlex.quote(folder) != folder:
            raise InputError(
                f"{folder}: nipype writes this path unquoted into job scripts. Give a --work-dir "
                "that all nodes see, without spaces or special characters."
            )

    @property
    def workers(self) -> int:
        """How many tasks run at a time on this machine. A plugin file's limits hold as well."""
        stated = self.plugin.arguments if self.plugin else {}
        limits_mb = [self.memory_mb, 1000 * (stated.get("memory_gb") or 0)]
        parent_mb = PARENT_MB + self.model_mb
        worker_mb = WORKER_MB + self.model_mb + self.voxels_mb
        counts = [stated.get("n_procs") or self.nprocs]
        counts += [(limit - parent_mb) // worker_mb for limit in limits_mb if limit]
        return max(int(min(counts)), 1)

    def run(
        self, tasks: Mapping[str, Callable[[], None]], progress: Callable[[int, int], None]
    ) -> dict[str, str]:
        """Run the named tasks, and return why each failed one did."""
        names = {f"task{number:07}": name for number, name in enumerate(tasks)}
        outcomes: dict[str, str] = {}

        def finished(node: Any, failure: str) -> None:
            outcomes[names[node.name]] = failure
            if failure:
                logger.error("%s failed: %s", names[node.name], failure)
            progress(len(outcomes), len(tasks))

        verbose = logger.isEnabledFor(logging.DEBUG)
        for channel in nipype.logging.loggers.values():
            channel.setLevel(logging.INFO if verbose else logging.CRITICAL)
        if self.work_dir:
            self.work_dir.mkdir(parents=True, exist_ok=True)
        progress(0, len(tasks))
        # A new folder each time: our records decide what is redone, not nipype's cache.
        folder = tempfile.mkdtemp(prefix=".mbbn-", dir=self.work_dir)
        lost: list[str] = []
        try:
            workflow = Workflow("mbbn", base_dir=folder)
            workflow.config["execution"] = {"create_report": "false", "crashdump_dir": folder}
            workflow.add_nodes(
                [Node(_Task(tasks[name], verbose), node) for node, name in names.items()]
            )
            if self.plugin is None or self.plugin.is_pool:
                workflow.run(LocalPlugin({"n_procs": self.workers, "finished": finished}))
            else:
                self._submit(workflow, self.plugin, finished)
            lost = [name for name in tasks if name not in outcomes]
        finally:
            if not lost:
                shutil.rmtree(folder, ignore_errors=True)
        for name in lost:
            outcomes[name] = f"its job gave no result. The scheduler's logs are in {folder}."
            logger.error("%s failed: %s", name, outcomes[name])
        return {name: outcomes[name] for name in tasks if outcomes[name]}

    def _submit(self, workflow: Any, plugin: Plugin, finished: Callable[[Any, str], None]) -> None:
        def report(node: Any, status: str) -> None:
            if status == "end":
                finished(node, node.result.outputs.failure)

        os.environ.setdefault("LOGNAME", "mbbn")  # nipype names its jobs after it.
        arguments = {**plugin.arguments, "status_callback": report}
        try:
            workflow.run(plugin.name, arguments)
        except (RuntimeError, OSError) as error:
            last_line = str(error.__cause__ or error).strip().rpartition("\n")[2]
            logger.error("nipype's %s plugin: %s", plugin.name, last_line)


def _explain(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return describe_os_error(error)
    if isinstance(error, MemoryError):
        return "out of memory. Run the command again with more memory or a lower --nprocs."
    return f"{type(error).__name__}: {error}. This is a fault in mbbn; -v shows where."


# MERGED: How much memory a worker needs for the voxels that some features keep.

_MB_PER_VALUE = np.dtype(np.float32).itemsize / 1e6


def voxels_mb(jobs: Sequence[Job]) -> float:
    """The MB that the voxels in the mask of the largest image take, if a feature needs them."""
    sizes = {}
    for position, job in enumerate(jobs):
        if job.strategy and any(feature.needs_voxels for feature in job.features.values()):
            with suppress(InputError):  # The fault is named when the run is analysed.
                sizes[position] = _count_values(job.files.data.path)
    if not sizes:
        return 0
    largest, share = max(sizes, key=sizes.__getitem__), 1.0
    if mask := jobs[largest].files.companions.get("mask"):
        with suppress(InputError):
            share = float(np.mean(read_volume(mask)[0] > 0))
    return sizes[largest] * share * _MB_PER_VALUE


def _count_values(path: Path) -> int:
    is_cifti = path.name.endswith(".dtseries.nii")
    return math.prod(open_dtseries(path).shape if is_cifti else open_image(path, 4).shape)
