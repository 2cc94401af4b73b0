"""The `mbbn-tools` command."""

import argparse
from collections.abc import Sequence

import bids_app
from bids_app.cli import demo, fetch, training
from bids_app.cli.arguments import Parser, given_options
from bids_app.cli.terminal import DONE, add_verbose, run_command
from bids_app.families.mbbn.published.options import CheckpointOptions
from bids_app.io.cores import available_cores, limit_threads
from bids_app.tools.options import CompositeOptions, ExportOptions, ImportOptions


def main(argv: Sequence[str] | None = None) -> int:
    args = build_tools_parser().parse_args(argv)
    limit_threads(getattr(args, "nprocs", None) or available_cores())
    return run_command(args.run, args)


def build_tools_parser() -> Parser:
    parser = Parser(prog="mbbn-tools", description="Try, fetch, train, evaluate and export.")
    parser.add_argument("--version", action="version", version=f"mbbn {bids_app.__version__}")
    add_commands(parser)
    return parser


def add_commands(parser: Parser) -> argparse._SubParsersAction:
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (demo, fetch, training):
        module.add_commands(commands)
    for name, options, run in (
        ("import-series", ImportOptions, _import_series),
        ("composite", CompositeOptions, _composite),
        ("export", ExportOptions, _export),
        ("import-checkpoint", CheckpointOptions, _import_checkpoint),
    ):
        command = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        command.add_options(options)
        command.set_defaults(run=run)
    for command in commands.choices.values():
        add_verbose(command)
    return commands


def _import_series(args: argparse.Namespace) -> int:
    """Make a time-series dataset from a folder of text, .npy, .mat or .ptseries.nii files."""
    bids_app.import_series(**given_options(ImportOptions, args))
    return DONE


def _composite(args: argparse.Namespace) -> int:
    """Combine several scales into one score and a high or low level, by factor analysis."""
    from bids_app.tools.composite import write_composite

    loadings = write_composite(CompositeOptions(**given_options(CompositeOptions, args)))
    print("Loadings:", loadings.to_string(float_format="%.2f"), args.out, sep="\n")
    return DONE


def _export(args: argparse.Namespace) -> int:
    """Write the matrices of runs or of a group analysis as labelled TSV files."""
    from bids_app.tools.export import write_tables

    print(*write_tables(ExportOptions(**given_options(ExportOptions, args))), sep="\n")
    return DONE


def _import_checkpoint(args: argparse.Namespace) -> int:
    """Turn a .pth file of the paper's code into a model folder. No code in it is run."""
    from bids_app.families.mbbn.published.checkpoint import import_checkpoint

    import_checkpoint(**given_options(CheckpointOptions, args))
    return DONE
