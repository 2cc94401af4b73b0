"""`evaluate`: cross-validate a recipe beside the baselines, and report."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.errors import InputError
from bids_app.io.progress import ProgressBar, no_progress
from bids_app.measures import Output
from bids_app.models.folder import ModelCard, read_card
from bids_app.models.recipe import Recipe
from bids_app.references import Methods
from bids_app.reports.evaluation.methods import cite_evaluation, describe_model, describe_prediction
from bids_app.reports.evaluation.page import say_whether_above_chance, write_evaluation_report
from bids_app.store.evaluation import REPORT, Explanations, holds_evaluation, publishing_evaluation
from bids_app.training.baselines.description import describe_baselines
from bids_app.training.baselines.registry import BASELINES
from bids_app.training.cohort import LabelledCohort, Request, read_cohort
from bids_app.training.comparisons import (
    Start,
    check_comparisons,
    chosen_baselines,
    describe_starts,
    starting_models,
)
from bids_app.training.cross_validation import Candidate, cross_validate, read_fits, summarise_fits
from bids_app.training.job import job_key, open_job, require_room
from bids_app.training.methods import COVARIATES, MODEL, SITES, STACK, TANGENT
from bids_app.training.metrics import agreement_table, beats_chance, by_person, metric_table
from bids_app.training.samples import Sample, prepare_samples
from bids_app.training.splits import People, assign_folds
from bids_app.training.stacking import stack_scores
from bids_app.training.stages import TrainingJob
from bids_app.training.stored_samples import people_seen

logger = logging.getLogger(__name__)


# MERGED: From an evaluation's scores to its folder: the tables, the summary and the report.


def keep_explanation(job: TrainingJob, sample: Sample, output: Output) -> None:
    Explanations(job.work).write(sample.source.name, sample.name, output, sample.source.labels)


def write_evaluation(
    out: Path,
    job: TrainingJob,
    cohort: LabelledCohort,
    scores: pd.DataFrame,
    how: dict[str, Any],
    models: Sequence[Methods],
) -> Path:
    """Return the report's path. `how` is what the summary says of the model and the protocol.

    `models` are the methods of the model, and of any that it is compared with.
    """
    people, persons = cohort.people, by_person(scores)
    metrics = metric_table(persons, people, job.recipe.seed, [MODEL] if how["model"] else [])
    agreement = agreement_table(persons)
    summary: dict[str, Any] = how | {
        "target": cohort.target.name,
        "levels": list(cohort.target.levels),
        "people": len(people.table),
        "inputs": {sample.source.name: sample.source.role for sample in cohort.samples},
        "covariates": list(people.covariates),
        "family_column": cohort.family_column,
        "beats_chance": {name: beats_chance(metrics, name) for name in metrics["input"].unique()},
    }
    explanations = Explanations(job.work)
    means = explanations.means(cohort.samples[0].source.name)
    titles = {name: entry.title for name, entry in BASELINES.items()}
    tables = {"scores": scores, "metrics": metrics, "agreement": agreement}
    fits = read_fits(job.work)
    fit_metrics = summarise_fits(fits)
    if len(fits):
        tables |= {"fits": fits, "metrics": pd.concat([metrics, fit_metrics])}
    parcels = cohort.stored[0].parcels()
    with publishing_evaluation(out, summary, tables, explanations) as staging:
        others = [*models[1:], describe_baselines({*scores["method"]}, summary["covariates"])]
        described = describe_model(summary, models[0]), describe_prediction(summary, others)
        paragraphs = cite_evaluation(staging, cohort.stored, *described)
        write_evaluation_report(
            staging,
            summary,
            persons,
            metrics,
            agreement,
            titles,
            means,
            parcels,
            fit_metrics,
            paragraphs,
        )
    for name in summary["beats_chance"]:
        logger.info("%s", " ".join(say_whether_above_chance(metrics, name)))
    return out / REPORT


# MERGED: `evaluate`: cross-validate a recipe beside the baselines, and report.


@dataclass(frozen=True)
class Protocol:
    """How people are split, and what the model is compared with."""

    folds: int = 5
    whole_sites: bool = False
    shuffle_labels: bool = False
    compare: Sequence[str] = ()


def evaluate(request: Request, protocol: Protocol, bars: ProgressBar = no_progress) -> Path | None:
    """Write an evaluation folder. The leading process returns the report's path."""
    require_room(request, holds_evaluation)
    check_comparisons(request, protocol.compare)
    cohort = read_cohort(request)
    cohort.refuse_shortcuts()
    people = cohort.with_covariates()
    _refuse_seen_start(request, people)
    starts = starting_models(request, protocol.compare, cohort.samples)
    card, recipe = starts[0].model.card, starts[0].recipe
    baselines = chosen_baselines(
        [TANGENT, *protocol.compare], card.family, people, protocol.whole_sites
    )
    if protocol.shuffle_labels:
        people = shuffled(people, recipe.seed)
    folds = split_people(request, protocol, people)

    key = job_key(cohort.samples, people, card, recipe, protocol)
    with open_job(request, holds_evaluation, recipe, key, bars) as job:
        candidates = prepare_candidates(starts, job)
        keep = partial(keep_explanation, job)
        scores = cross_validate(candidates, baselines, people, folds, job, keep)
        if not job.processes.is_main:
            return None
        if STACK in protocol.compare:
            inputs = {s.source.name for s in cohort.samples if s.source.role == "train"}
            members = set(scores["method"]) - {COVARIATES, SITES}
            scores = pd.concat([scores, stack_scores(scores, inputs, members, people.binary)])
        summary = describe_protocol(request, protocol, card, recipe)
        models = describe_starts(starts, "binary" if people.binary else "continuous")
        tested = replace(cohort, people=people)
        return write_evaluation(request.out, job, tested, scores, summary, models)


def prepare_candidates(starts: Sequence[Start], job: TrainingJob) -> list[Candidate]:
    candidates = []
    for start in starts:
        with job.bars("Preparing runs") as bar:
            runs = prepare_samples(start.model, start.samples, job.work, job.processes, bar)
        candidates.append(Candidate(start.name, start.model, start.recipe, runs))
    return candidates


def describe_protocol(
    request: Request, protocol: Protocol, card: ModelCard, recipe: Recipe
) -> dict[str, Any]:
    return {
        "family": card.family,
        "model": None,
        "started_from": card.name if request.start else None,
        "settings": request.settings,
        "recipe": asdict(recipe),
        **asdict(protocol),
    }


def shuffled(people: People, seed: int) -> People:
    targets = np.random.default_rng(seed).permutation(people.table["target"].to_numpy())
    return replace(people, table=people.table.assign(target=targets))


def _refuse_seen_start(request: Request, people: People) -> None:
    if request.start is None:
        return
    folders = [*request.inputs, *request.test_on]
    if seen := people_seen(read_card(request.start), folders, people.table.index):
        raise InputError(
            f"--from {request.start} was trained on the labels of {len(seen)} of these people, "
            f"such as sub-{min(seen)}, so their folds would not be new to it. Start from a model "
            "that is only pretrained, or leave out --from."
        )


def split_people(request: Request, protocol: Protocol, people: People) -> pd.Series:
    unknown = people.table["site"].isna()
    if protocol.whole_sites and unknown.any():
        raise InputError(
            f"{request.participants_file}: --whole-sites needs a column named site with a value "
            f"for everyone, and sub-{unknown.idxmax()} has none."
        )
    return assign_folds(people, protocol.folds, request.seed, protocol.whole_sites)
