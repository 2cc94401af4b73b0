"""Has moved to `bids_app.io.atomic`."""

from bids_app.io.atomic import files_in, holds_result, listed_files, locked, publishing, taking_turn

__all__ = ["files_in", "holds_result", "listed_files", "locked", "publishing", "taking_turn"]
