"""Limiting the threads of the numerical libraries once they are loaded.

BLAS is held to one thread for two reasons. The order of a sum, and so its last digits, depends on
the number of threads. And the idle threads of NumPy and of PyTorch spin after each matrix product,
so code that alternates between the two has each waiting for cores that the other holds.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import scipy.linalg  # noqa: F401 (Loads NumPy's and SciPy's BLAS before they are looked for.)
from threadpoolctl import ThreadpoolController, threadpool_limits

from bids_app.io.cores import limit_threads

_ORIGINAL_THREADS: ContextVar[int | None] = ContextVar("original_threads", default=None)


@contextmanager
def blas_threads(threads: int | None) -> Iterator[None]:
    """Give BLAS so many threads inside the block. PyTorch keeps its threads."""
    with _blas().limit(limits=threads, user_api="blas") as limits:
        token = _ORIGINAL_THREADS.set(limits.get_original_num_threads()["blas"])
        try:
            yield
        finally:
            _ORIGINAL_THREADS.reset(token)


@contextmanager
def original_blas_threads() -> Iterator[None]:
    """Lift the enclosing `blas_threads`, around a long stretch of NumPy alone."""
    with _blas().limit(limits=_ORIGINAL_THREADS.get(), user_api="blas"):
        yield


@cache
def use_one_thread() -> None:
    """Limit every library, loaded or not, for the rest of this process. Only a worker calls this.

    It must come before any computation in a forked process, where OpenMP would wait for ever for
    the threads that its parent had.
    """
    limit_threads(1)
    threadpool_limits(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)


@cache
def _blas() -> ThreadpoolController:
    """Searching the loaded libraries takes milliseconds, and permutations ask for each block."""
    return ThreadpoolController()
