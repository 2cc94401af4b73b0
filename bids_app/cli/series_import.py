"""`mbbn-tools import-series`."""

import argparse
import logging
import re
from dataclasses import fields
from pathlib import Path
from typing import Any

from bids_app.cli.arguments import bounded, existing_file, existing_folder
from bids_app.io.progress import progress_bar

logger = logging.getLogger(__name__)


def add_commands(subparsers: Any) -> None:
    summary = "make a time-series dataset from a folder of text, .npy, .mat or .ptseries.nii files"
    parser = subparsers.add_parser("import-series", help=summary, description=summary)
    parser.add_argument(
        "source", type=existing_folder, metavar="FOLDER", help="holds a file for each run"
    )
    parser.add_argument("output", type=Path, metavar="DATASET", help="where the dataset goes")
    parser.add_argument(
        "--atlas",
        required=True,
        metavar="NAME_OR_FILE",
        help="the atlas that the series were made with: a label image, its table, or a name",
    )
    timing = parser.add_mutually_exclusive_group(required=True)
    timing.add_argument(
        "--tr", type=bounded(float, 0), metavar="SECONDS", help="every run's repetition time"
    )
    timing.add_argument(
        "--tr-column", metavar="COLUMN", help="the participants table's column of repetition times"
    )
    parser.add_argument(
        "--participants-file",
        type=existing_file,
        metavar="FILE",
        help="a table of participants (default: the folder's participants.tsv or .csv)",
    )
    parser.add_argument(
        "--pattern",
        help="the files' names, with * and {subject}, {session}, {task} or {run}, such as "
        "'*_{subject}_rois_cc200.1D' (default: the participant is the part in which they differ)",
    )
    parser.add_argument(
        "--task", default="rest", help="the task of files that name none (default: rest)"
    )
    parser.add_argument(
        "--parcels-in",
        choices=["columns", "rows"],
        help="needed if the files do not name their parcels, and their shape leaves it open",
    )
    parser.add_argument(
        "--columns",
        type=_column_range,
        metavar="FIRST-LAST",
        help="the atlas's columns, counted from 1, in files with several atlases side by side",
    )
    parser.add_argument(
        "--variable", metavar="NAME", help="the array to take from .mat files that have several"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace an earlier import of this atlas"
    )
    parser.set_defaults(run=run_import)


def _column_range(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,5})[-:~](\d{1,5})", text)
    if not match or not 0 < int(match[1]) < int(match[2]):
        raise argparse.ArgumentTypeError(f"'{text}' is no range of columns, such as 229-428.")
    return int(match[1]), int(match[2])


def run_import(args: argparse.Namespace) -> int:
    from bids_app.io.names import join
    from bids_app.participant.series_import import ImportRequest, import_series

    request = ImportRequest(**{f.name: getattr(args, f.name) for f in fields(ImportRequest)})
    runs = import_series(request, progress_bar)
    path, pairs = next(iter(runs.items()))
    people = len({own["sub"] for own in runs.values()})
    logger.info(
        "%s holds the series of %d files, from %d people. For example, %s is now %s.",
        *(args.output, len(runs), people, path.name, join(pairs)),
    )
    return 0
