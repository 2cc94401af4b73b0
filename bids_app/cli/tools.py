"""The `mbbn-tools` command."""

import argparse
from collections.abc import Sequence

from bids_app.cli import checkpoint, composite, demo, export, fetch, series_import, training
from bids_app.cli.arguments import Parser
from bids_app.cli.terminal import add_verbose, run_command
from bids_app.io.cores import available_cores, limit_threads
from bids_app.version import __version__


def build_tools_parser() -> argparse.ArgumentParser:
    parser = Parser(prog="mbbn-tools", description="Try, fetch, train, evaluate and export.")
    parser.add_argument("--version", action="version", version=f"mbbn {__version__}")
    add_commands(parser)
    return parser


def add_commands(parser: argparse.ArgumentParser) -> argparse._SubParsersAction:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (demo, fetch, series_import, composite, training, checkpoint, export):
        module.add_commands(commands)
    for command in commands.choices.values():
        add_verbose(command)
    return commands


def main(argv: Sequence[str] | None = None) -> int:
    args = build_tools_parser().parse_args(argv)
    limit_threads(getattr(args, "nprocs", None) or available_cores())
    return run_command(args.run, args)
