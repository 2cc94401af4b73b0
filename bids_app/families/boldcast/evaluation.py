"""`evaluate` for a family that forecasts: in folds, or of a finished model on another cohort."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.errors import InputError
from bids_app.families.boldcast.comparison import compare_methods
from bids_app.families.boldcast.evaluation_report import describe_evaluation, findings, write_report
from bids_app.families.boldcast.metrics import AT_STEP, summarise_ratios
from bids_app.families.boldcast.model import BoldCast
from bids_app.families.boldcast.target import HISTORY, history_matrices, score_target
from bids_app.io.progress import ProgressBar, no_progress
from bids_app.models.base import Model
from bids_app.models.folder import read_card
from bids_app.models.recipe import Recipe
from bids_app.models.registry import load_model
from bids_app.references import Methods
from bids_app.reports.evaluation.methods import cite_evaluation, describe_model
from bids_app.store.evaluation import REPORT, Explanations, holds_evaluation, publishing_evaluation
from bids_app.store.stored import StoredRun
from bids_app.training.cohort import Request, read_cohort, read_unlabelled_cohort
from bids_app.training.comparisons import check_comparisons, describe_starts, starting_models
from bids_app.training.cross_validation import (
    Row,
    cross_validate_unlabelled,
    run_steps,
    score_table,
)
from bids_app.training.evaluation import (
    Protocol,
    describe_protocol,
    prepare_candidates,
    shuffled,
    split_people,
)
from bids_app.training.external_evaluation import refuse_training_options
from bids_app.training.job import job_key, open_job, require_room
from bids_app.training.methods import MODEL
from bids_app.training.metrics import by_person, metric_table
from bids_app.training.samples import Prepared, Sample, prepare_samples
from bids_app.training.splits import People
from bids_app.training.stages import TrainingJob
from bids_app.training.stored_samples import people_pretrained_on

logger = logging.getLogger(__name__)


# MERGED: Who takes part in the evaluation of a forecast.

_FEWEST_PEOPLE = 2


@dataclass(frozen=True)
class ForecastCohort:
    """`stored` are the runs of the main inputs, and `about` is what the summary says of it."""

    samples: list[Sample]
    stored: list[StoredRun]
    people: People
    about: dict[str, Any]


def read_forecast_cohort(
    request: Request, protocol: Protocol, earlier_model: str | None
) -> ForecastCohort:
    """With or without a target, and without those whom the `earlier_model` has learned from."""
    about: dict[str, Any] = {"target": None, "levels": []}
    if request.target:
        cohort = read_cohort(request)
        cohort.refuse_shortcuts()
        samples, stored, people = cohort.samples, cohort.stored, cohort.with_covariates()
        about = {"target": cohort.target.name, "levels": list(cohort.target.levels)}
        about["family_column"] = cohort.family_column
    else:
        found = read_unlabelled_cohort(request, protocol.whole_sites)
        samples, stored, people, about["family_column"] = found
    labels, seen = people.table.index, set[str]()
    if earlier_model:
        card = read_card(earlier_model)
        seen = people_pretrained_on(card, [*request.inputs, *request.test_on], labels)
    if seen:
        cause = f"The model {card.name} learned from {len(seen)} of these {len(labels)} people"
        if len(labels) - len(seen) < _FEWEST_PEOPLE:
            raise InputError(f"{cause}. Give a cohort that is new to it.")
        logger.warning("%s, such as sub-%s. They are left out.", cause, min(seen))
        people = people.only(labels[~labels.isin(seen)])
        samples = [sample for sample in samples if sample.origin.participant not in seen]
        stored = [run for run in stored if run.participant not in seen]
    if protocol.shuffle_labels:
        people = shuffled(people, request.seed)
    about["seen_people"] = len(seen)
    about["inputs"] = {sample.source.name: sample.source.role for sample in samples}
    return ForecastCohort(samples, stored, people, about)


# MERGED: From the figures of a forecast's evaluation to its folder: tables, summary and report.


@dataclass(frozen=True)
class Results:
    """Each of `rows` holds a run's `ratios`, or else its `score` for a target.

    `settings` are the model's. `models` describe it, and then each of its ablations.
    """

    rows: Sequence[Row]
    cohort: ForecastCohort
    folds: pd.Series | None
    settings: Mapping[str, Any]
    models: Sequence[Methods]


def write_forecast_evaluation(
    out: Path, job: TrainingJob, results: Results, summary: dict[str, Any]
) -> Path:
    """Return the report's path."""
    people, seed, settings = results.cohort.people, job.recipe.seed, results.settings
    if not (compared := [row for row in results.rows if "ratios" in row]):
        raise InputError(
            f"No run goes on for long enough after the history of {settings['history']:g} s to "
            "test on. Give longer runs."
        )
    metrics, steps = _part_steps(summarise_ratios(compared, people, seed), settings["step"])
    tables = {"metrics": metrics, "steps": steps}
    if results.folds is not None and (scored := [row for row in results.rows if "score" in row]):
        tables["scores"] = score_table(scored, people, results.folds)
        target = _target_metrics(tables["scores"], people, seed)
        tables["metrics"] = pd.concat([metrics, target], ignore_index=True)
    summary = summary | {"people": len({row["label"] for row in compared})}
    summary["seconds"] = {name: settings[name] for name in ("step", "history", "horizon", "later")}
    model, *ablations = results.models
    protocol = describe_evaluation(summary, set(metrics["method"]))
    with publishing_evaluation(out, summary, tables, Explanations(job.work)) as staging:
        texts = describe_model(summary, model), Methods.joined([protocol, *ablations])
        paragraphs = cite_evaluation(staging, results.cohort.stored, *texts)
        write_report(staging / REPORT, summary, tables["metrics"], steps, paragraphs)
    for source, own in tables["metrics"].groupby("input", sort=False):
        logger.info("On %s: %s", source, " ".join(findings(own, summary)))
    return out / REPORT


def _part_steps(figures: pd.DataFrame, step_seconds: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`metrics.tsv`, which keeps the first step, and `steps.tsv`."""
    steps = figures[figures["metric"].str.startswith(AT_STEP)].copy()
    step = steps.pop("metric").str.removeprefix(AT_STEP).astype(int)
    steps.insert(2, "step", step)
    steps.insert(3, "seconds", step * step_seconds)
    return figures.drop(steps.index[step > 1]), steps.sort_values("step", kind="stable")


def _target_metrics(scores: pd.DataFrame, people: People, seed: int) -> pd.DataFrame:
    """Here `difference` is the row's value less the history's."""
    table = metric_table(by_person(scores), people, seed, reference=HISTORY)
    leads = 0 - table[["difference", "difference_high", "difference_low"]].to_numpy(float)
    table[["difference", "difference_low", "difference_high"]] = leads
    return table


# MERGED: `evaluate` for a family that forecasts: in folds, or of a finished model on another
# MERGED: cohort.

_RUNS_IN_A_STEP = 100


def evaluate_forecasts(
    request: Request, protocol: Protocol, bars: ProgressBar = no_progress
) -> Path | None:
    """Write an evaluation folder. The leading process returns the report's path."""
    require_room(request, holds_evaluation)
    check_comparisons(request, protocol.compare)
    _refuse_foreign_options(request, protocol)
    request = _as_in_pretrain(request)
    cohort = read_forecast_cohort(request, protocol, request.start)
    starts = starting_models(request, protocol.compare, cohort.samples)
    card, recipe = starts[0].model.card, starts[0].recipe
    folds = split_people(request, protocol, cohort.people)

    def test(model: Model, name: str, runs: Prepared, tested: pd.Series) -> list[Row]:
        rows = _compare(model, name, runs.where(lambda s: tested[s.origin.participant]))
        if request.target and name == MODEL:
            rows += _predict_target(model, runs, cohort.people, [tested], recipe.seed)
        return rows

    key = job_key(cohort.samples, cohort.people, card, recipe, protocol)
    with open_job(request, holds_evaluation, recipe, key, bars) as job:
        candidates = prepare_candidates(starts, job)
        rows = cross_validate_unlabelled(candidates, cohort.people, folds, job, test)
        if not job.processes.is_main:
            return None
        summary = describe_protocol(request, protocol, card, recipe) | cohort.about
        models = describe_starts(starts, None)
        results = Results(rows, cohort, folds, starts[0].model.settings, models)
        return write_forecast_evaluation(request.out, job, results, summary)


def evaluate_forecast_model(
    name_or_dir: str, request: Request, protocol: Protocol, bars: ProgressBar = no_progress
) -> Path | None:
    """The same for a finished model, whose baselines learned from the same people as it did."""
    require_room(request, holds_evaluation)
    refuse_training_options(request, protocol)
    _refuse_foreign_options(request, protocol)
    cohort, model = read_forecast_cohort(request, protocol, name_or_dir), load_model(name_or_dir)
    recipe, people = Recipe(seed=request.seed), cohort.people
    folds = split_people(request, protocol, people) if request.target else None

    key = job_key(cohort.samples, people, model.card, recipe, protocol)
    with open_job(request, holds_evaluation, recipe, key, bars) as job:
        model.to(job.processes.device)
        with job.bars("Preparing runs") as bar:
            runs = prepare_samples(model, cohort.samples, job.work, job.processes, bar)
        parts = np.array_split(np.arange(len(runs)), len(runs) // _RUNS_IN_A_STEP + 1)
        tests = [partial(_compare, model, MODEL, runs.only(part.tolist())) for part in parts]
        if folds is not None:
            sides = [folds == fold for fold in sorted(folds.unique())]
            tests.append(partial(_predict_target, model, runs, people, sides, recipe.seed))
        rows = run_steps([partial(_without_folder, test) for test in tests], job, "Testing")
        if not job.processes.is_main:
            return None
        summary = asdict(protocol) | cohort.about | {"family": model.card.family}
        summary["model"] = {"name": model.card.name, "checksum": model.card.checksum}
        summary["recipe"] = {"seed": recipe.seed}
        results = Results(rows, cohort, folds, model.settings, [model.methods()])
        return write_forecast_evaluation(request.out, job, results, summary)


def _as_in_pretrain(request: Request) -> Request:
    """All training is without labels here, so `--epochs` and `--learning-rate` are about that."""
    names = {"epochs", "learning_rate"} & request.recipe.keys()
    recipe = {f"pretrain_{name}": request.recipe[name] for name in names} | request.recipe
    return replace(request, recipe=recipe)


def _without_folder(test: partial[list[Row]], work: Path) -> list[Row]:
    return test()


def _refuse_foreign_options(request: Request, protocol: Protocol) -> None:
    flags = {f"--compare {name}": name not in BoldCast.ablations for name in protocol.compare}
    if given := [
        flag for flag, is_given in (flags | {"--carry": request.carry}).items() if is_given
    ]:
        raise InputError(
            f"{given[0]} means nothing for a family that forecasts, which is compared with its own "
            f"baselines and ablations ({', '.join(BoldCast.ablations)}). Leave it out."
        )
    if protocol.shuffle_labels and not request.target:
        raise InputError(
            "--shuffle-labels needs a target. Name one with --target, or leave it out."
        )


def _compare(model: Model, name: str, runs: Prepared) -> list[Row]:
    """An ablation gives its own figures alone, under its name."""
    assert isinstance(model, BoldCast)
    rows = []
    for source in dict.fromkeys(sample.source.name for sample in runs.samples):
        own = _of_input(runs, source)
        for sample, by_method in zip(own.samples, compare_methods(model, own), strict=True):
            about = {"input": source, "label": sample.origin.participant}
            for method, ratios in by_method.items():
                if MODEL in (name, method):
                    rows.append(
                        about | {"method": name if method == MODEL else method, "ratios": ratios}
                    )
    return rows


def _predict_target(
    model: Model, runs: Prepared, people: People, folds: Sequence[pd.Series], seed: int
) -> list[Row]:
    """Each of `folds` says by person who is tested in it."""
    assert isinstance(model, BoldCast)
    rows = []
    for source in dict.fromkeys(s.source.name for s in runs.samples if s.source.role == "train"):
        own = _of_input(runs, source)
        tables, labels = history_matrices(model, own), [s.origin.participant for s in own.samples]
        for tested in folds:
            rows += score_target(tables, own.samples, people, tested[labels].to_numpy(), seed)
    return rows


def _of_input(runs: Prepared, source: str) -> Prepared:
    return runs.where(lambda sample: sample.source.name == source)
