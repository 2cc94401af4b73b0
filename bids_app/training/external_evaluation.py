"""`evaluate --model`: test a finished model on people whom it has not seen."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from bids_app.errors import InputError
from bids_app.io.progress import ProgressBar, no_progress
from bids_app.models.base import Model
from bids_app.models.folder import ModelCard, read_card
from bids_app.models.recipe import Recipe
from bids_app.models.registry import load_model
from bids_app.models.scope import out_of_range_reasons
from bids_app.stats.design import MIN_PER_LEVEL
from bids_app.store.evaluation import holds_evaluation
from bids_app.training.baselines.registry import COMPARABLE
from bids_app.training.cohort import LabelledCohort, Request, is_cards_own, read_cohort
from bids_app.training.comparisons import chosen_baselines
from bids_app.training.cross_validation import (
    Row,
    baseline_steps,
    run_steps,
    score_row,
    score_table,
)
from bids_app.training.evaluation import Protocol, keep_explanation, shuffled, write_evaluation
from bids_app.training.job import job_key, open_job, require_room
from bids_app.training.methods import MODEL
from bids_app.training.samples import Sample, scored_together
from bids_app.training.splits import assign_folds
from bids_app.training.stages import TrainingJob
from bids_app.training.stored_samples import people_seen

logger = logging.getLogger(__name__)
_SCORES_IN_A_STEP = 20


def evaluate_model(
    name_or_dir: str, request: Request, protocol: Protocol, bars: ProgressBar = no_progress
) -> Path | None:
    """Write an evaluation folder. The leading process returns the report's path."""
    require_room(request, holds_evaluation)
    refuse_training_options(request, protocol)
    card = read_card(name_or_dir)
    cohort = read_cohort(request, card)
    labels = cohort.people.table.index
    if seen := people_seen(card, request.inputs, labels):
        cause = f"The model {card.name} was trained on {len(seen)} of these {len(labels)} people"
        cohort = _without(
            cohort, labels.difference(list(seen)), f"{cause}, such as sub-{min(seen)}."
        )
    cohort.refuse_shortcuts()
    model = load_model(name_or_dir)
    for source in {sample.source.name: sample.source for sample in cohort.samples}.values():
        model.check(source.labels, source.coordinates)

    recipe = Recipe(seed=request.seed)
    key = job_key(cohort.samples, cohort.with_covariates(), card, recipe, protocol)
    with open_job(request, holds_evaluation, recipe, key, bars) as job:
        model.to(job.processes.device)
        samples = cohort.samples
        groups = [[samples[row] for row in rows] for rows in scored_together(model, samples)]
        steps = [
            partial(_score_groups, model, groups[first : first + _SCORES_IN_A_STEP], job)
            for first in range(0, len(groups), _SCORES_IN_A_STEP)
        ]
        rows = run_steps(steps, job, "Scoring runs")
        scored = [row for row in rows if not row["withheld"]]
        unseen = len(cohort.people.table)
        cohort = _with_scores(cohort, rows)
        people = cohort.with_covariates()
        if protocol.shuffle_labels:
            people = shuffled(people, recipe.seed)
        count = min(protocol.folds, people.fewest(), int(people.relatives.max()) + 1)
        folds = assign_folds(people, max(count, 2), recipe.seed)
        baselines = chosen_baselines(protocol.compare, card.family, people, whole_sites=False)
        fits = baseline_steps(baselines, cohort.samples, people, folds, recipe.seed)
        scores = score_table(scored + run_steps(fits, job, "Baselines"), people, folds)
        if not job.processes.is_main:
            return None
        counts = {
            "seen_people": len(seen),
            "withheld_runs": len(rows) - len(scored),
            "people_without_score": unseen - len(people.table),
            "runs_outside_range": sum(row["outside_range"] for row in scored),
        }
        summary = {
            "family": card.family,
            "model": _describe(card, cohort) | counts,
            "recipe": {"seed": recipe.seed},
            **asdict(replace(protocol, folds=count)),
        }
        tested = replace(cohort, people=people)
        return write_evaluation(request.out, job, tested, scores, summary, [model.methods()])


def refuse_training_options(request: Request, protocol: Protocol) -> None:
    given = {
        "--family": request.family,
        "--from": request.start,
        "--set": request.settings,
        "--carry": request.carry,
        "--test-on": request.test_on,
        "--whole-sites": protocol.whole_sites,
        "the flags of the recipe": request.recipe.keys() - {"seed"},
    }
    given |= {f"--compare {name}": name not in COMPARABLE for name in protocol.compare}
    if flags := [flag for flag, value in given.items() if value]:
        raise InputError(
            f"--model tests a finished model as it is, so leave out {', '.join(flags)}. To train "
            "it further in each fold, give it with --from."
        )


def _threshold(card: ModelCard) -> float | None:
    """A card without one gets a logit of zero, where both levels are as likely."""
    return (card.threshold or 0.0) if card.task == "binary" else None


def _score_groups(
    model: Model, groups: Sequence[Sequence[Sample]], job: TrainingJob, work: Path
) -> list[Row]:
    return [row for samples in groups for row in _score_together(model, samples, job)]


def _score_together(model: Model, samples: Sequence[Sample], job: TrainingJob) -> list[Row]:
    """A run has no score if the participant level would withhold it."""
    rows, scorable = [], []
    for sample in samples:
        data = sample.data(model.features)
        try:
            prepared = model.prepare(data)
            withheld = model.why_withheld(prepared)
        except InputError as error:
            withheld = [str(error)]
        if not withheld:
            scorable.append((sample, prepared))
        outside = bool(out_of_range_reasons(model.card.scope, data.run, sample.origin))
        about = {
            "threshold": _threshold(model.card),
            "withheld": withheld,
            "outside_range": outside,
        }
        rows.append(score_row(sample, MODEL, None, None) | about)
    if not scorable:
        return rows
    found = model.score(model.join([prepared for _, prepared in scorable]), explain=True)
    for explanation in found.explanations:
        keep_explanation(job, scorable[0][0], explanation)
    return [row if row["withheld"] else row | {"score": found.score} for row in rows]


def _with_scores(cohort: LabelledCohort, rows: Sequence[Row]) -> LabelledCohort:
    """`rows` has one for each of the cohort's samples."""
    withheld = [row for row in rows if row["withheld"]]
    if not withheld:
        return cohort
    for row in withheld:
        logger.warning("%s has no score. %s", row["run"], " ".join(row["withheld"]))
    samples = [s for s, row in zip(cohort.samples, rows, strict=True) if not row["withheld"]]
    labels = pd.Index([sample.origin.participant for sample in samples])
    cause = f"{len(withheld)} of {len(rows)} runs have no score."
    cohort = _without(replace(cohort, samples=samples), labels, cause)
    cohort.refuse_shortcuts()
    return cohort


def _without(cohort: LabelledCohort, kept: pd.Index, cause: str) -> LabelledCohort:
    cohort = cohort.only(kept)
    if cohort.people.fewest() < MIN_PER_LEVEL:
        raise InputError(
            f"{cause} That leaves {len(cohort.people.table)} people, and a test needs "
            f"{MIN_PER_LEVEL} of each level, or {2 * MIN_PER_LEVEL} for a continuous target. "
            "Give a cohort that is new to the model and like its training runs."
        )
    logger.warning("%s They are left out.", cause)
    return cohort


def _describe(card: ModelCard, cohort: LabelledCohort) -> dict[str, Any]:
    trained_on = f"'{card.target}'" if card.target else "a target that its card does not name"
    if card.positive:
        trained_on = f"{card.positive} against {card.negative or 'the other level'}"
    if not (same_target := is_cards_own(cohort.target, card)):
        tested = " against ".join(cohort.target.levels[::-1]) or f"'{cohort.target.name}'"
        logger.warning("The model was trained on %s, and is tested on %s.", trained_on, tested)
    return {
        "name": card.name,
        "checksum": card.checksum,
        "trained_on": trained_on,
        "same_target": same_target,
        "threshold": _threshold(card),
        "threshold_from_card": card.threshold is not None,
        "knows_its_people": bool(card.fingerprints or card.signatures or card.public_ids),
    }
