"""`mbbn-tools pretrain`, `train`, `evaluate` and `show-model`."""

import argparse
import json
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bids_app.cli.arguments import bounded, existing_file, existing_folder, selection_of
from bids_app.families.mbbn.recipe import MASKINGS, MaskingRecipe
from bids_app.io.progress import progress_bar
from bids_app.training.baselines.registry import COMPARABLE

if TYPE_CHECKING:
    from bids_app.training.cohort import Request

_COUNT, _RATE = bounded(int, 1), bounded(float, 1e-12)
_LOOP = {
    "--epoch-size": (_COUNT, "an epoch of a smaller cohort repeats runs up to so many"),
    "--batch-size": (_COUNT, "runs in one forward pass"),
    "--accumulation": (_COUNT, "passes that each process adds up for one step"),
    "--weight-decay": (bounded(float, 0), "AdamW's weight decay"),
    "--clip": (_RATE, "greatest norm of a step's gradient"),
    "--patience": (
        bounded(int, 0),
        "epochs without gain before stopping; 0 runs all and keeps the last",
    ),
    "--validation-share": (bounded(float, 0.01, 0.5), "share of people held out for that"),
    "--masked-share": (bounded(float, 0, 1), "share of parcels that pretraining hides"),
    "--masked-volumes": (bounded(int, 0), "length of the windows that it hides; 0 for none"),
}


def add_commands(subparsers: argparse._SubParsersAction) -> None:
    pretrain = _add_command(subparsers, "pretrain", "train a model without labels", "MODEL_DIR")
    _add_recipe(pretrain, with_labels=False)
    _add_card_options(pretrain, with_labels=False)
    pretrain.set_defaults(run=run_training)

    train = _add_command(subparsers, "train", "train a model to predict a column", "MODEL_DIR")
    _add_target(train, required=True)
    _add_recipe(train, with_labels=True)
    _add_card_options(train, with_labels=True)
    train.set_defaults(run=run_training)

    evaluate = _add_command(subparsers, "evaluate", "cross-validate beside baselines", "DIR")
    _add_target(evaluate, required=False)
    _add_recipe(evaluate, with_labels=True)
    _add_protocol(evaluate)
    evaluate.set_defaults(run=run_evaluation)

    show = subparsers.add_parser("show-model", help="describe a model, its training and its limits")
    show.add_argument("model", nargs="?", default="portable", metavar="NAME_OR_DIR")
    show.set_defaults(run=run_show)


def _add_command(
    subparsers: argparse._SubParsersAction, name: str, text: str, out: str
) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = subparsers.add_parser(
        name,
        help=text,
        description=f"{text.capitalize()}, on the output of the participant level. After a kill, "
        "the same command goes on from where it was.",
    )
    add = parser.add_argument
    add("inputs", nargs="+", type=existing_folder, metavar="OUTPUT_DIR", help="one for each atlas")
    add("--out", type=Path, required=True, metavar=out, help="the folder to write")
    add("--overwrite", action="store_true", help="replace what it holds")
    for flag in ("--participant-label", "--session-label", "--task-id"):
        add(flag, nargs="+", action="extend", metavar="LABEL", help="only these")
    add("--bids-filter-file", type=existing_file, metavar="FILE", help="only runs that fit it")
    add("--atlas", help="which atlas, where an OUTPUT_DIR holds several")
    add("--family", help="the kind of model: portable (the default), published, bnt, bolt, ...")
    add("--from", dest="start", metavar="NAME_OR_DIR", help="start from this model")
    add(
        "--set",
        nargs="+",
        action="extend",
        type=_setting,
        default=[],
        metavar="NAME=VALUE",
        help="change settings of the family's network",
    )
    add("--device", default="cpu", help="cpu (the default), or cuda with mixed precision")
    add("--nprocs", type=_COUNT, metavar="N", help="threads of each process (default: all cores)")
    add(
        "--work-dir", type=Path, metavar="DIR", help="for bands and checkpoints (default: in --out)"
    )
    return parser


def _add_target(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_argument_group("what to predict").add_argument
    add("--participants-file", type=existing_file, required=required, metavar="TSV")
    add("--target", required=required, metavar="COLUMN", help="two levels, or numbers")
    add("--reference", metavar="LEVEL", help="the level of low scores (default: the control level)")
    add(
        "--family-column",
        metavar="COLUMN",
        help="relatives, who are never split (default: family_id)",
    )
    add(
        "--carry",
        nargs="+",
        default=(),
        metavar="ATLAS",
        help="an input's atlas, then others: also train on its runs carried to those",
    )


def _add_recipe(parser: argparse.ArgumentParser, with_labels: bool) -> None:
    add = parser.add_argument_group("recipe (defaults depend on the family)").add_argument
    if with_labels:
        add("--epochs", type=_COUNT, metavar="N", help="at most so many passes over the runs")
        add("--learning-rate", type=_RATE, metavar="X", help="at the peak of the schedule")
        add("--pretrain", action=argparse.BooleanOptionalAction, help="pretrain first")
    prefix = "--pretrain-" if with_labels else "--"
    add(f"{prefix}epochs", dest="pretrain_epochs", type=_COUNT, metavar="N", help="of pretraining")
    add(f"{prefix}learning-rate", dest="pretrain_learning_rate", type=_RATE, metavar="X")
    add("--masking", choices=MASKINGS, help="hide parcels of this communicability")
    for flag, (kind, text) in _LOOP.items():
        add(
            flag,
            type=kind,
            metavar="N" if kind.__annotations__["return"] is int else "X",
            help=text,
        )
    add(
        "--random-seed",
        dest="seed",
        type=bounded(int, 0, 2**32 - 1),
        metavar="N",
        help="default: 0",
    )


def _add_card_options(parser: argparse.ArgumentParser, with_labels: bool) -> None:
    add = parser.add_argument_group("what model.json records").add_argument
    add("--about", type=existing_file, metavar="JSON", help="name, description, licence, limits")
    add("--layer-exponents", action="store_true", help="each layer's power-law exponent")
    if with_labels:
        add(
            "--evaluations",
            nargs="+",
            type=existing_folder,
            default=(),
            metavar="DIR",
            help="the figures of these results of `evaluate`",
        )
        add("--public-ids", action="store_true", help="ABIDE's ids, in place of fingerprints")


def _add_protocol(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("evaluation").add_argument
    add("--model", metavar="NAME_OR_DIR", help="test this finished model, and train nothing")
    add("--folds", type=bounded(int, 2), default=5, metavar="N", help="default: 5")
    add("--whole-sites", action="store_true", help="never split a site")
    add("--shuffle-labels", action="store_true", help="a check: every method should be at chance")
    add(
        "--compare",
        nargs="+",
        action="extend",
        metavar="NAME",
        help=f"also run: {', '.join(COMPARABLE)}, any family, an ablation of the model's family, "
        "or stack, which combines them all",
    )
    add(
        "--test-on",
        nargs="+",
        type=existing_folder,
        default=(),
        metavar="OUTPUT_DIR",
        help="other output for the same people, which is scored and never trained on",
    )


def _setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"'{text}' is not NAME=VALUE")
    try:
        return name.replace("-", "_"), json.loads(value)
    except ValueError:
        return name.replace("-", "_"), value


def _given(kind: Any, args: argparse.Namespace) -> dict[str, Any]:
    """The arguments that were given and are named after fields of the dataclass `kind`."""
    values = {field.name: getattr(args, field.name, None) for field in fields(kind)}
    return {name: value for name, value in values.items() if value is not None}


def _request(args: argparse.Namespace) -> "Request":
    from bids_app.training.cohort import Request

    return Request(
        selection=selection_of(args),
        settings=dict(args.set),
        recipe=_given(MaskingRecipe, args),
        **_given(Request, args),
    )


def run_training(args: argparse.Namespace) -> int:
    from bids_app.training.workflow import CardOptions, train_model

    train_model(_request(args), CardOptions(**_given(CardOptions, args)), progress_bar)
    return 0


def run_evaluation(args: argparse.Namespace) -> int:
    from bids_app.families.boldcast.evaluation import evaluate_forecast_model, evaluate_forecasts
    from bids_app.models.folder import read_card
    from bids_app.models.registry import family_class
    from bids_app.training.comparisons import family_of
    from bids_app.training.evaluation import Protocol, evaluate
    from bids_app.training.external_evaluation import evaluate_model
    from bids_app.training.unlabelled_evaluation import evaluate_unlabelled

    request, protocol = _request(args), Protocol(**_given(Protocol, args))
    family = family_class(read_card(args.model).family if args.model else family_of(request))
    if args.model:
        test = evaluate_forecast_model if family.forecasts else evaluate_model
        report = test(args.model, request, protocol, progress_bar)
    elif family.forecasts:
        report = evaluate_forecasts(request, protocol, progress_bar)
    elif args.target:
        report = evaluate(request, protocol, progress_bar)
    else:
        report = evaluate_unlabelled(request, protocol, progress_bar)
    if report:
        print(report)
    return 0


def run_show(args: argparse.Namespace) -> int:
    from bids_app.models.folder import read_card
    from bids_app.reports.card import describe_card

    print(describe_card(read_card(args.model)))
    return 0
