"""Where the participant level's tasks run: in workers here, or on a cluster through nipype.

A task that fails, or whose worker is killed, fails alone. Workers have one thread each, so they
share the cores and the numbers do not depend on how many there are. `--use-plugin` names a YAML
file in fMRIPrep's format.
"""

import logging
import math
import shlex
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from bids_app.atlases.cifti import open_dtseries
from bids_app.errors import InputError, describe_os_error, did_you_mean
from bids_app.io.nifti import open_image, read_volume
from bids_app.io.processes import CAN_FORK, run_in_workers
from bids_app.io.tables import read_text
from bids_app.io.threads import use_one_thread
from bids_app.participant.job import Job

logger = logging.getLogger(__name__)

# MB. The benchmarks' largest run (1,200 volumes, 1,000 parcels) peaks at 650 in a worker, and the
# process that hands out the runs at 190.
WORKER_MB, PARENT_MB = 800, 200
_MB_PER_VALUE = np.dtype(np.float32).itemsize / 1e6
# nipype's Graph plugins return once they have submitted, so the outcome would be unknown.
_SCHEDULERS = ("SLURM", "SGE", "LSF", "PBS", "OAR", "Condor")
_POOLS = ("MultiProc", "LegacyMultiProc")
_PLUGINS = (*_SCHEDULERS, *_POOLS, "Linear")


@dataclass(frozen=True)
class Scheduler:
    """Where tasks run: here, within `nprocs` and `memory_mb`, or through a nipype plugin."""

    nprocs: int
    work_dir: Path | None = None
    plugin: "Plugin | None" = None
    memory_mb: float | None = None
    #: What the model adds to each process. The parent loads it too, to check it.
    model_mb: float = 0
    #: What the largest run's voxels add to a worker.
    voxels_mb: float = 0
    #: Whether workers are copies of this process, or else new interpreters.
    fork: bool = CAN_FORK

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
        verbose = logger.isEnabledFor(logging.DEBUG)
        attempts = {name: partial(_attempt, task, verbose) for name, task in tasks.items()}
        outcomes: dict[str, str] = {}

        def finished(name: str, failure: str | Exception) -> None:
            outcomes[name] = str(failure)
            if failure:
                logger.error("%s failed: %s", name, failure)
            progress(len(outcomes), len(tasks))

        progress(0, len(tasks))
        if self.plugin is None or self.plugin.is_pool:
            run_in_workers(attempts, self.workers, finished, self.fork)
        else:
            from bids_app.participant.nipype_plugin import submit

            submit(attempts, self.plugin.name, self.plugin.arguments, self.work_dir, finished)
        return {name: outcomes[name] for name in tasks if outcomes[name]}


def _attempt(task: Callable[[], None], with_traceback: bool) -> str:
    """Run a task in a worker, and return why it failed, or ""."""
    use_one_thread()
    sys.setswitchinterval(1e-4)  # Decompression takes the GIL back often, but briefly.
    try:
        task()
    except Exception as error:
        return _explain(error) + (f"\n{traceback.format_exc()}" if with_traceback else "")
    return ""


def _explain(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return describe_os_error(error)
    if isinstance(error, MemoryError):
        return "out of memory. Run the command again with more memory or a lower --nprocs."
    return f"{type(error).__name__}: {error}. This is a fault in mbbn; -v shows where."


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
        """Whether it only asks for several processes on this machine, which our pool gives."""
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
