"""`mbbn BIDS_DIR OUTPUT_DIR group`."""

import argparse

from bids_app.cli.arguments import bounded, existing_file, existing_folder, selection_of
from bids_app.cli.progress import progress_bar
from bids_app.cli.status import DONE

MAX_PERMUTATIONS = 100_000


def add_group_options(parser: argparse.ArgumentParser) -> None:
    level = parser.add_argument_group("group level")
    level.add_argument(
        "--participants-file",
        type=existing_file,
        metavar="FILE",
        help="a table with a row per participant (default: BIDS_DIR/participants.tsv)",
    )
    level.add_argument(
        "--contrast",
        metavar="COLUMN",
        help="the groups or the score to test, or an interaction such as diagnosis:age "
        "(default: a lone group or diagnosis column)",
    )
    level.add_argument(
        "--reference",
        metavar="LEVEL",
        help="the level that the others are compared with (default: control, HC, TD or 0)",
    )
    level.add_argument(
        "--covariates",
        nargs="*",
        action="extend",
        metavar="COLUMN",
        help="columns to adjust for, in place of mean_fd, age, sex and site; none if left empty",
    )
    for flag, metavar, meaning in (
        ("--add-covariates", "COLUMN", "columns to adjust for besides the default ones"),
        ("--where", "COLUMN=VALUE", "only these people, as in sex=F site=NYU,USM 'age<18'"),
        ("--parcels", "NAME", "test and correct only among these parcels or networks"),
    ):
        level.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=meaning)
    level.add_argument(
        "--exclude",
        type=existing_file,
        metavar="FILE",
        help="people or runs to leave out, one on each line, each with a reason if you like",
    )
    level.add_argument(
        "--within",
        choices=["session", "task"],
        help="compare each person's sessions or tasks; with --contrast, test it within people",
    )
    level.add_argument(
        "--family-column",
        metavar="COLUMN",
        help="relatives, who are not taken as independent (default: family_id or the like)",
    )
    level.add_argument(
        "--harmonise",
        "--harmonize",
        choices=["combat"],
        help="harmonise the sites' means and variances first; the site stays in the model",
    )
    level.add_argument(
        "--replicate",
        type=existing_folder,
        metavar="ANALYSIS_DIR",
        help="test here what another cohort's analysis found",
    )
    level.add_argument(
        "--alpha",
        type=bounded(float, 1e-12, 0.5),
        default=0.05,
        help="the level of q, and of the network-based statistic's p (default: 0.05)",
    )
    level.add_argument(
        "--permutations",
        type=bounded(int, 0, MAX_PERMUTATIONS),
        default=1000,
        metavar="N",
        help="for the network-based statistic and family-wise p; 0 skips them (default: 1000)",
    )
    level.add_argument(
        "--max-mean-fd",
        type=bounded(float, 0),
        default=0.5,
        metavar="MM",
        help="leave out runs with a larger mean displacement (default: 0.5)",
    )
    level.add_argument(
        "--min-minutes",
        type=bounded(float, 0),
        default=3.0,
        metavar="MINUTES",
        help="leave out people with less usable data (default: 3)",
    )
    level.add_argument(
        "--pool-sessions",
        action="store_true",
        help="combine each person's sessions instead of analysing them apart",
    )
    level.add_argument(
        "--equal-variance",
        action="store_true",
        help="use ordinary least squares even where a small group or a site is the noisier one",
    )
    level.add_argument(
        "--analysis-name",
        metavar="NAME",
        help="the folder under OUTPUT_DIR/group (default: the contrast's column)",
    )


def run_group(args: argparse.Namespace) -> int:
    from bids_app.cohort.question import Question
    from bids_app.cohort.screening import Inclusion
    from bids_app.workflows.group import GroupOptions, run_group_level
    from bids_app.workflows.group_design import Testing

    question = Question(
        contrast=args.contrast,
        reference=args.reference,
        covariates=None if args.covariates is None else tuple(args.covariates),
        add_covariates=tuple(args.add_covariates or ()),
        within=args.within,
        family_column=args.family_column,
        where=tuple(args.where or ()),
        harmonise=args.harmonise,
    )
    options = GroupOptions(
        bids_dir=args.bids_dir,
        output_dir=args.output_dir,
        selection=selection_of(args),
        participants_file=args.participants_file,
        question=question,
        exclude=args.exclude,
        parcels=tuple(args.parcels or ()),
        replicate=args.replicate,
        inclusion=Inclusion(args.max_mean_fd, args.min_minutes, args.pool_sessions),
        testing=Testing(args.alpha, args.permutations, args.equal_variance, args.random_seed),
        analysis_name=args.analysis_name,
        work_dir=args.work_dir,
        overwrite=args.overwrite,
        nprocs=args.nprocs,
        memory_mb=args.mem_mb,
    )
    print(run_group_level(options, progress_bar))
    return DONE
