"""`mbbn-tools export`."""

import argparse
from pathlib import Path
from typing import Any

from bids_app.cli.terminal import DONE


def add_commands(subparsers: Any) -> None:
    summary = "write the matrices of a run or of a group analysis as labelled TSV files"
    parser = subparsers.add_parser("export", help=summary, description=summary)
    parser.add_argument(
        "files",
        nargs="+",
        type=Path,
        metavar="RELMAT",
        help="files ending in _relmat.h5, or whole output folders",
    )
    parser.add_argument(
        "--band",
        nargs="+",
        metavar="BAND",
        help="only these matrices, such as low or broadband (default: all that the file has)",
    )
    parser.add_argument(
        "--output-dir",
        type=Path,
        default=Path(),
        metavar="DIR",
        help="where the tables go (default: the current folder)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace tables that exist")
    parser.set_defaults(run=run_export)


def run_export(args: argparse.Namespace) -> int:
    from bids_app.store.outputs import export_folder, export_matrices

    for path in args.files:
        export = export_folder if path.is_dir() else export_matrices
        print(*export(path, args.band, args.output_dir, args.overwrite), sep="\n")
    return DONE
