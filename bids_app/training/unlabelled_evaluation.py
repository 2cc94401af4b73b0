"""`evaluate` without a target: cross-validate pretraining, by its fit to people's other data."""

import logging
from pathlib import Path

from bids_app.errors import InputError
from bids_app.io.progress import ProgressBar, no_progress
from bids_app.models.registry import family_class
from bids_app.reports.evaluation.methods import cite_evaluation, describe_model, describe_unlabelled
from bids_app.reports.page import write_page
from bids_app.store.evaluation import REPORT, Explanations, holds_evaluation, publishing_evaluation
from bids_app.training.cohort import Request, read_unlabelled_cohort
from bids_app.training.comparisons import (
    check_comparisons,
    describe_starts,
    family_of,
    starting_models,
)
from bids_app.training.cross_validation import cross_validate_unlabelled, read_fits, summarise_fits
from bids_app.training.evaluation import (
    Protocol,
    describe_protocol,
    prepare_candidates,
    split_people,
)
from bids_app.training.job import job_key, open_job, require_room

logger = logging.getLogger(__name__)


def evaluate_unlabelled(
    request: Request, protocol: Protocol, bars: ProgressBar = no_progress
) -> Path | None:
    """Write an evaluation folder. The leading process returns the report's path."""
    require_room(request, holds_evaluation)
    _refuse_what_needs_a_target(request, protocol)
    samples, stored, people, family_column = read_unlabelled_cohort(request, protocol.whole_sites)
    starts = starting_models(request, protocol.compare, samples)
    card, recipe = starts[0].model.card, starts[0].recipe
    folds = split_people(request, protocol, people)

    key = job_key(samples, people, card, recipe, protocol)
    with open_job(request, holds_evaluation, recipe, key, bars) as job:
        cross_validate_unlabelled(prepare_candidates(starts, job), people, folds, job)
        if not job.processes.is_main:
            return None
        fits = read_fits(job.work)
        metrics = summarise_fits(fits)
        summary = describe_protocol(request, protocol, card, recipe) | {
            "target": None,
            "people": len(people.table),
            "inputs": {sample.source.name: sample.source.role for sample in samples},
            "family_column": family_column,
        }
        tables, rows = {"fits": fits, "metrics": metrics}, metrics.to_dict("records")
        with publishing_evaluation(request.out, summary, tables, Explanations(job.work)) as staging:
            own, *others = describe_starts(starts, None)
            described = describe_model(summary, own), describe_unlabelled(summary, others)
            shown = {"fits": rows, "paragraphs": cite_evaluation(staging, stored, *described)}
            write_page(staging / REPORT, "unlabelled_evaluation.html", summary=summary, **shown)
    for row in rows:
        logger.info("%(input)s, %(method)s: %(metric)s %(value).3f", row)
    return request.out / REPORT


def _refuse_what_needs_a_target(request: Request, protocol: Protocol) -> None:
    family = family_class(family_of(request))
    if family.fit_metric is None:
        raise InputError("Name the column to predict with --target.")
    check_comparisons(request, protocol.compare)
    flags = {f"--compare {name}": name not in family.ablations for name in protocol.compare}
    flags |= {"--shuffle-labels": protocol.shuffle_labels, "--carry": bool(request.carry)}
    if given := [flag for flag, is_given in flags.items() if is_given]:
        raise InputError(f"{given[0]} needs a target. Name one with --target, or leave it out.")
