"""Has moved to `bids_app.io.threads`."""

from bids_app.io.threads import available_cores, limit_threads

__all__ = ["available_cores", "limit_threads"]
