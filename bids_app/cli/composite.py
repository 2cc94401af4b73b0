"""`mbbn-tools composite`."""

import argparse
from pathlib import Path
from typing import Any

from bids_app.cli.arguments import existing_file
from bids_app.cli.terminal import DONE


def add_commands(subparsers: Any) -> None:
    summary = "combine several scales into one score and a high or low level, by factor analysis"
    parser = subparsers.add_parser("composite", help=summary, description=summary)
    parser.add_argument(
        "tables",
        nargs="+",
        type=existing_file,
        metavar="TABLE",
        help="tables with a row per person",
    )
    parser.add_argument(
        "--columns",
        nargs="+",
        action="extend",
        required=True,
        metavar="COLUMN",
        help="three or more scales; the score rises with the first",
    )
    parser.add_argument(
        "--name",
        default="composite",
        help="the score's column; NAME_level holds high or low (default: composite)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="FILE",
        help="the .tsv to write, for --participants-file; the loadings go into its .json",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace that table if it exists")
    parser.set_defaults(run=run_composite)


def run_composite(args: argparse.Namespace) -> int:
    from bids_app.group.composite import write_composite

    loadings = write_composite(args.tables, args.columns, args.name, args.out, args.overwrite)
    print("Loadings:", loadings.to_string(float_format="%.2f"), args.out, sep="\n")
    return DONE
