"""`mbbn-tools demo`."""

import argparse
import logging
import shlex
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from bids_app.cli import app
from bids_app.cli.arguments import bounded
from bids_app.io.cores import available_cores

logger = logging.getLogger(__name__)

Command = list[str | Path]
# Each function simulates its data in the folder that it is given, and yields the commands to run.
SYSTEMS = {
    "mbbn": "bids_app.cli.demo:mbbn_commands",
    "rtgmff": "bids_app.families.rtgmff.demo:commands",
    "trial-transformer": "bids_app.families.trial_transformer.demo:commands",
    "psnet": "bids_app.families.psnet.demo:commands",
    "boldcast": "bids_app.families.boldcast.demo:commands",
}


def add_commands(subparsers: Any) -> None:
    summary = "run both levels, offline, on a simulated dataset with a planted group difference"
    parser = subparsers.add_parser("demo", help=summary, description=summary)
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path("mbbn-demo"),
        help="where the dataset and the results go (default: mbbn-demo)",
    )
    parser.add_argument(
        "--system",
        type=str.lower,
        choices=SYSTEMS,
        default="mbbn",
        help="what to show (default: mbbn); the others are first trained on simulated people",
    )
    parser.add_argument(
        "--nprocs",
        type=bounded(int, 1),
        default=available_cores(),
        metavar="N",
        help="cores to use",
    )
    parser.set_defaults(run=run_demo)


def run_demo(args: argparse.Namespace) -> int:
    """Simulate, then give the commands that a user would."""
    from bids_app.cli import tools

    for command in resolve_name(SYSTEMS[args.system])(args.folder):
        program, *words = map(str, command)
        logger.info("$ %s", shlex.join([program, *words]))
        words += ["--overwrite", *["-v"] * args.verbose]
        if words[0] != "composite":
            words += ["--nprocs", str(args.nprocs)]
        if status := (app if program == "mbbn" else tools).main(words):
            return status
    return 0


def mbbn_commands(folder: Path) -> Iterator[Command]:
    from bids_app.examples.simulation import PLANTED_BAND, PLANTED_EDGES, simulate_dataset

    dataset, output = folder / "fmriprep", folder / "mbbn"
    logger.info(
        "Simulating %s. In patients, these pairs are coupled in the %s band:", dataset, PLANTED_BAND
    )
    for edge in PLANTED_EDGES:
        logger.info("  %s and %s", *edge)
    simulate_dataset(dataset)
    yield ["mbbn", dataset, output, "participant"]
    yield ["mbbn", dataset, output, "group", "--contrast", "group"]
