"""`mbbn-tools import-checkpoint`: a model folder from a checkpoint of the paper's code."""

import argparse
import math
from pathlib import Path
from typing import Any

from bids_app.errors import InputError

_SETTINGS = ("filter", "heads", "drop_volumes", "read_volumes")
# The weights fit any value of these, so a default would give wrong scores without an error.
_REQUIRED = {
    "heads": "--heads N (the authors' --num_heads: their scripts pass 8, their default is 12)",
    "filter": "--filter boxcar or fir65 (their --filtering_type: their scripts pass Boxcar)",
    "drop_volumes": "--drop-volumes N (their loader drops 20 for UK Biobank, and did for ABIDE "
    "until 2025)",
}


def add_commands(subparsers: argparse._SubParsersAction) -> None:
    parser = subparsers.add_parser(
        "import-checkpoint",
        help="turn a .pth file of the paper's code into a model folder",
        description="Turn a checkpoint of the paper's code into a model folder for --model. "
        "Only its weights are read, and no code in it is run.",
    )
    parser.add_argument("checkpoint", type=Path, help="the .pth file")
    parser.add_argument("model_dir", type=Path, help="the folder to write")
    parser.add_argument(
        "--labels",
        type=Path,
        required=True,
        metavar="TSV",
        help="the parcels in training order: a table with the columns index and name",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace a model in MODEL_DIR")

    target = parser.add_argument_group("what the checkpoint predicts")
    target.add_argument("--target", metavar="COLUMN", help="the phenotype column")
    kind = target.add_mutually_exclusive_group()
    kind.add_argument("--positive", metavar="LEVEL", help="the level that training coded as 1")
    kind.add_argument(
        "--target-scale",
        nargs=2,
        type=float,
        metavar=("MEAN", "SD"),
        help="for a continuous target: what training standardised it by",
    )

    training = parser.add_argument_group("how it was trained, which the weights do not tell")
    training.add_argument(
        "--filter", choices=["boxcar", "fir65"], help="required: nitime's boxcar or FIR filter"
    )
    for flag, text in {
        "--heads": "required: BERT's heads",
        "--drop-volumes": "required: volumes dropped from the start of a run",
        "--read-volumes": "volumes read, before padding (default: the network's length)",
    }.items():
        training.add_argument(flag, type=int, metavar="N", help=text)
    parser.set_defaults(run=run_import)


def run_import(args: argparse.Namespace) -> int:
    if missing := [text for name, text in _REQUIRED.items() if getattr(args, name) is None]:
        raise InputError(
            f"{args.checkpoint}: the weights do not tell how they were trained, and a wrong guess "
            f"would give wrong scores. Give {'; '.join(missing)}."
        )
    prediction = _prediction(args)
    from bids_app.families.mbbn.published.checkpoint import import_checkpoint

    settings = {name: getattr(args, name) for name in _SETTINGS if getattr(args, name) is not None}
    import_checkpoint(
        args.checkpoint, args.labels, args.model_dir, settings, prediction, overwrite=args.overwrite
    )
    return 0


def _prediction(args: argparse.Namespace) -> dict[str, Any]:
    """The fields of the model's card that say what a score means."""
    if (args.target is None) != (args.positive is None and args.target_scale is None):
        raise InputError(
            "Give --target together with --positive (two classes) or --target-scale (a number)."
        )
    if args.target is None:
        return {}
    if args.positive is not None:
        return {"task": "binary", "target": args.target, "positive": args.positive}
    mean, sd = args.target_scale
    if not (math.isfinite(mean) and 0 < sd < math.inf):
        raise InputError(f"--target-scale {mean:g} {sd:g}: give a mean and a positive SD.")
    return {"task": "continuous", "target": args.target, "target_scale": [mean, sd]}
