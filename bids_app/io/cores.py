"""How many cores this job may use."""

import math
import os
import sys
from contextlib import suppress
from pathlib import Path

# What Slurm, Grid Engine, LSF and PBS say that they granted.
_GRANTS = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",
    "LSB_DJOB_NUMPROC",
    "NCPUS",
    "PBS_NUM_PPN",
)
# A container's quota and period, under cgroups 2 and 1.
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))
_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def available_cores(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The least of our affinity mask, the scheduler's grant and the container's quota."""
    counts = [len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1]
    counts += [int(count) for name in _GRANTS if (count := os.environ.get(name, "")).isdecimal()]
    for files in _QUOTA_FILES:
        with suppress(OSError, ValueError):  # No such cgroup, or a quota of "max".
            quota, period = map(int, " ".join((cgroup / f).read_text() for f in files).split())
            counts.append(math.ceil(quota / period))
    return min(count for count in counts if count > 0)


def limit_threads(threads: int) -> None:
    """Cap the numerical libraries' threads. They read this once, as they are imported."""
    for name in _THREAD_LIMITS:
        own = os.environ.get(name, "")
        os.environ[name] = str(min(int(own) or threads, threads) if own.isdecimal() else threads)
