"""The participant level's flags for task runs."""

import argparse
from typing import Any

from bids_app.cli.arguments import bounded
from bids_app.errors import InputError


def add_trial_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "participant level, task runs (each implies --features trials)"
    )
    group.add_argument(
        "--trial-column",
        metavar="COLUMN",
        help="the column of events.tsv that holds the conditions (default: trial_type)",
    )
    group.add_argument(
        "--trial-estimator",
        type=str.lower,
        choices=("lss", "lsa", "ridge"),
        help="a model for each trial (lss, the default), one for all (lsa), or one with a penalty",
    )
    group.add_argument(
        "--trial-contrast",
        nargs=2,
        action="append",
        metavar=("A", "B"),
        help="also write the beta of condition A minus that of B; may be given several times",
    )
    group.add_argument(
        "--hrf",
        type=str.lower,
        choices=("spm", "glover"),
        help="the haemodynamic response (default: spm)",
    )
    group.add_argument(
        "--dropped-volumes",
        type=bounded(int, 0),
        metavar="N",
        help="volumes that each time series lacks at its start (default: what the dataset tells)",
    )
    group.add_argument(
        "--slice-time-ref",
        type=bounded(float, 0, 1),
        metavar="FRACTION",
        help="the fraction of the TR to which slice timing was corrected: 0.5 for the middle, 0 "
        "without correction (default: what the dataset tells)",
    )


def trial_settings(args: argparse.Namespace) -> dict[str, dict[str, Any]]:
    """Under the feature's name, the settings that were given; empty if none was."""
    contrasts = sorted({tuple(map(str.strip, pair)) for pair in args.trial_contrast or ()})
    if any(first == second for first, second in contrasts):
        raise InputError("--trial-contrast takes two different conditions.")
    settings = {
        "column": args.trial_column,
        "estimator": args.trial_estimator,
        "hrf": args.hrf,
        "contrasts": contrasts or None,
        "dropped_volumes": args.dropped_volumes,
        "slice_time_ref": args.slice_time_ref,
    }
    given = {name: value for name, value in settings.items() if value not in (None, "")}
    return {"trials": given} if given else {}
