"""`pretrain` and `train`: from participant-level output to a model folder."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from bids_app.errors import InputError
from bids_app.io.progress import ProgressBar, no_progress
from bids_app.io.tables import read_json
from bids_app.models.folder import ModelCard, holds_model
from bids_app.models.inference import Origin
from bids_app.models.recipe import Recipe
from bids_app.models.registry import save_model
from bids_app.models.scope import group_public_ids
from bids_app.store.evaluation import read_performance
from bids_app.training.cohort import Request, read_cohort, starting_model
from bids_app.training.job import job_key, open_job, require_room
from bids_app.training.samples import prepare_samples
from bids_app.training.splits import People
from bids_app.training.stages import layer_exponents, pretrain, require_weightwatcher, train
from bids_app.training.stored_samples import all_scans, gather_samples
from bids_app.version import __version__

logger = logging.getLogger(__name__)
_ABOUT = {"name": str, "description": str, "licence": str, "limits": list}


@dataclass(frozen=True)
class CardOptions:
    """What goes on the card besides what training itself knows."""

    about: Path | None = None
    evaluations: Sequence[Path] = ()
    public_ids: bool = False
    layer_exponents: bool = False


def train_model(request: Request, options: CardOptions, bars: ProgressBar = no_progress) -> None:
    """Write a model folder: trained if the request has a target, and else only pretrained."""
    require_room(request, holds_model)
    about = _read_about(options.about)
    performance = [read_performance(folder) for folder in options.evaluations]
    if options.layer_exponents:
        require_weightwatcher()
    if request.target:
        cohort = read_cohort(request)
        cohort.refuse_shortcuts()
        samples, people = cohort.samples, cohort.people
        negative, positive = cohort.target.levels or (None, None)
        about |= {"target": cohort.target.name, "positive": positive, "negative": negative}
    else:
        samples, stored = gather_samples(request.inputs, request.selection)
        people = People.unlabelled(sorted({run.participant for run in stored}))
    model, recipe = starting_model(request, samples)
    model.check_storable()
    if request.target and model.forecasts:
        raise model.no_target()
    model.card = _new_card(model.card, request, recipe, about, performance)
    if request.target:
        scans = list(all_scans(request.inputs, people.table.index))
        model.card = _remember(model.card, scans, options.public_ids)
    elif model.forecasts:
        seen = {origin.signature for origin, _ in all_scans(request.inputs, people.table.index)}
        signatures = sorted({*model.card.pretraining_signatures, *filter(None, seen)})
        model.card = replace(model.card, pretraining_signatures=signatures)

    key = job_key(samples, people, model.card, recipe)
    with open_job(request, holds_model, recipe, key, bars) as job:
        job = replace(job, watch_layers=options.layer_exponents)
        with job.bars("Preparing runs") as progress:
            runs = prepare_samples(
                model.to(job.processes.device), samples, job.work, job.processes, progress
            )
        (train if request.target else pretrain)(model, runs, people, job)
        if job.processes.is_main:
            if options.layer_exponents:
                model.card.training["layer_exponents"] = layer_exponents(model)
            save_model(model, request.out)
            logger.info("Wrote the model %s.", request.out)


def _read_about(path: Path | None) -> dict[str, Any]:
    about = read_json(path) if path else {}
    if "format_version" in about:  # Another model's card.
        about = {key: about[key] for key in _ABOUT if about.get(key)}
    for key, value in about.items():
        if not isinstance(value, _ABOUT.get(key, ())):
            raise InputError(
                f"{path}: cannot use '{key}'. Give name, description and licence as text, and "
                "limits as a list of sentences."
            )
    return about


def _new_card(
    start: ModelCard,
    request: Request,
    recipe: Recipe,
    about: dict[str, Any],
    performance: list[dict[str, Any]],
) -> ModelCard:
    """Of the model that training starts from, the card keeps the licence and whom it saw."""
    training: dict[str, Any] = {"mbbn": __version__, "recipe": asdict(recipe)}
    if request.start:
        training["started_from"] = {"name": start.name, "checksum": start.checksum}
    card = ModelCard(
        request.out.resolve().name,
        start.family,
        start.architecture,
        training=training,
        performance=performance,
        licence=start.licence,
        features=start.features,
        pretraining_signatures=start.pretraining_signatures,
        memory_mb=start.memory_mb,
        checks_likeness=start.checks_likeness,
        fingerprints=start.fingerprints,
        signatures=[] if start.public_ids else start.signatures,
        saw_shipped_cohort=start.saw_shipped_cohort or bool(start.public_ids),
    )
    return replace(card, **about)


def _remember(
    card: ModelCard, scans: Sequence[tuple[Origin, float]], by_public_ids: bool
) -> ModelCard:
    """Note whose labels the model is given, by each of their runs and its repetition time."""
    origins = [origin for origin, _ in scans]
    signatures = {*card.signatures, *(origin.signature for origin in origins if origin.signature)}
    card = replace(card, signatures=sorted(signatures))
    if by_public_ids:
        people = {(origin.participant, seconds) for origin, seconds in scans}
        return replace(card, public_ids=group_public_ids(people))
    seen = {*card.fingerprints, *(origin.fingerprint for origin in origins)}
    return replace(card, fingerprints=sorted(seen))
