"""The arguments of `mbbn`."""

import argparse
from pathlib import Path

from bids_app.cli.arguments import Parser, bounded, existing_file, existing_folder, megabytes
from bids_app.cli.cores import available_cores
from bids_app.cli.group import add_group_options
from bids_app.cli.participant import add_participant_options
from bids_app.version import __version__


def build_parser() -> argparse.ArgumentParser:
    parser = Parser(
        prog="mbbn",
        usage="mbbn BIDS_DIR OUTPUT_DIR {participant,group} [options]",
        description="Frequency-specific attention connectivity from fMRIPrep output, with a "
        "pretrained Multi-Band Brain Net. Long flags also take underscores.",
    )
    parser.add_argument(
        "bids_dir",
        type=existing_folder,
        metavar="BIDS_DIR",
        help="fMRIPrep's output, parcel time series, or a raw dataset with one under derivatives/",
    )
    parser.add_argument("output_dir", type=Path, metavar="OUTPUT_DIR", help="where results go")
    parser.add_argument(
        "analysis_level",
        choices=["participant", "group"],
        help="analyse each run, or compare participants whose runs are analysed",
    )
    parser.add_argument("--version", action="version", version=f"mbbn {__version__}")
    add_verbose(parser)

    both = parser.add_argument_group("both levels")
    for flag, what in (
        ("--participant-label", "participants, with or without sub-"),
        ("--session-label", "sessions, with or without ses-"),
        ("--task-id", "tasks"),
    ):
        both.add_argument(
            flag, nargs="+", action="extend", metavar="LABEL", help=f"only these {what}"
        )
    both.add_argument(
        "--bids-filter-file",
        type=existing_file,
        metavar="FILE",
        help='entities that runs must have, as JSON: {"bold": {"acquisition": "mb8"}}',
    )
    both.add_argument(
        "--atlas",
        metavar="NAME_OR_FILE",
        help="HCPMMP1 (the default), HCPEx, AAL116, Schaefer100 to Schaefer1000, a _dseg.nii.gz or "
        "_dseg.dlabel.nii with its _dseg.tsv, a table of spheres (name, x, y, z, radius), or one "
        "of a time-series dataset's atlases",
    )
    both.add_argument(
        "--nprocs",
        "--n-cpus",
        "--nthreads",
        type=bounded(int, 1),
        default=available_cores(),
        metavar="N",
        help="cores to use (default: those that the scheduler or container gave this job)",
    )
    both.add_argument(
        "--mem-mb",
        "--mem",
        type=megabytes,
        metavar="MB",
        help="memory to stay within, such as 4000 or 4G, by doing less at a time",
    )
    both.add_argument("--work-dir", type=Path, metavar="DIR", help="where temporary files go")
    both.add_argument(
        "--random-seed",
        type=bounded(int, 0),
        default=0,
        metavar="N",
        help="seed of the group level's permutations and splits (default: 0)",
    )
    both.add_argument(
        "--skip-bids-validation",
        "--skip-bids-validator",
        action="store_true",
        help="do not check the input's dataset_description.json",
    )
    both.add_argument("--overwrite", action="store_true", help="replace stored results")
    add_participant_options(parser)
    add_group_options(parser)
    return parser


def flags_of_other_level(parser: argparse.ArgumentParser, args: argparse.Namespace) -> list[str]:
    """Flags that were given but that this level does not read."""
    other = {"participant": "group level", "group": "participant level"}[args.analysis_level]
    (group,) = (group for group in parser._action_groups if group.title == other)
    return [
        action.option_strings[0]
        for action in group._group_actions
        if getattr(args, action.dest) != action.default and action.dest != "participants_file"
    ]


def add_verbose(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-v", "--verbose", action="store_true", help="show details and tracebacks")
