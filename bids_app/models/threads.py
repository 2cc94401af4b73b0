"""Goes once training/ imports `io.threads`."""

from functools import partial

from bids_app.io.threads import blas_threads
from bids_app.io.threads import original_blas_threads as usual_numpy_threads  # noqa: F401

one_numpy_thread = partial(blas_threads, 1)
