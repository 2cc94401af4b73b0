"""Pretraining and training one model: which runs its stages get, and what its card says."""

import logging
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd
import torch
from torch import nn

from bids_app.errors import InputError
from bids_app.models.base import Model
from bids_app.models.recipe import Recipe
from bids_app.models.scope import describe_scope, typical_correlation
from bids_app.models.training_set import Stage, TrainingSet
from bids_app.training.loop import optimise
from bids_app.training.processes import ProcessGroup
from bids_app.training.samples import Prepared, Progress
from bids_app.training.splits import People, hold_out
from bids_app.training.validation import Validation

# MERGED: Each layer's power-law exponent, the paper's guide to when pretraining may stop.

# The eigenvalues of a layer that is still near its random start fall off faster than this.
UNDERTRAINED = 6.0
_SMALLEST_SIDE = 32


def require_weightwatcher() -> ModuleType:
    try:
        with warnings.catch_warnings(action="ignore"):
            import weightwatcher
    except ImportError:
        raise InputError(
            "Power-law exponents need weightwatcher: pip install weightwatcher."
        ) from None
    logging.getLogger("weightwatcher").setLevel(logging.ERROR)
    return weightwatcher


def layer_exponents(network: nn.Module) -> dict[str, float]:
    """The exponent of each weight matrix that is large enough for a fit."""
    weightwatcher, exponents = require_weightwatcher(), {}
    for name, weight in network.named_parameters():
        if weight.ndim == 2 and min(weight.shape) >= _SMALLEST_SIDE and name.endswith("weight"):
            # Alone in a plain layer, the matrix is found whichever module holds it.
            layer = nn.Linear(1, 1, bias=False)
            layer.weight = nn.Parameter(weight.detach().cpu())
            with warnings.catch_warnings(action="ignore"):
                details = weightwatcher.WeightWatcher(model=nn.Sequential(layer)).analyze()
            if np.isfinite(alpha := float(details["alpha"].iloc[0])):
                exponents[name] = round(alpha, 2)
    return exponents


def count_undertrained(network: nn.Module) -> dict[str, float]:
    """How many layers are still undertrained, for an epoch's line in the history."""
    exponents = layer_exponents(network).values()
    return {"undertrained_layers": sum(alpha > UNDERTRAINED for alpha in exponents)}


# MERGED: Pretraining and training one model: which runs its stages get, and what its card says.

ProgressBars = Callable[[str], AbstractContextManager[Progress]]
# The mean correlation has long settled at this many runs.
_TYPICAL_RUNS = 200


def no_bar(description: str) -> AbstractContextManager[Progress]:
    return nullcontext(lambda done, total: None)


@dataclass(frozen=True)
class TrainingJob:
    """How and where to train. `work` keeps the state from which a killed job resumes."""

    recipe: Recipe
    processes: ProcessGroup
    work: Path
    bars: ProgressBars = no_bar
    watch_layers: bool = False


def pretrain(model: Model, runs: Prepared, people: People, job: TrainingJob) -> None:
    """Train without labels, on the real runs of `people`."""
    labels = people.table.index
    runs = runs.where(lambda s: s.source.role == "train" and s.origin.participant in labels)
    data = _training_set(runs, people, np.full(len(labels), np.nan), job.recipe)
    for stage in model.pretraining_stages(data, job.recipe):
        remark = (lambda: count_undertrained(model)) if job.watch_layers else stage.remark
        _run_stage(model, replace(stage, remark=remark), runs, job)
    if not model.card.scope:  # All of it had a closed form, so there was no stage.
        _note_scope(model, runs)


def train(model: Model, runs: Prepared, people: People, job: TrainingJob) -> float | None:
    """Train for the target of `people`, after pretraining if the recipe says so.

    Returns, in the leading process and for a binary target, a threshold: halfway between the mean
    scores of the two levels among the people held out. The card keeps it, and their scores'
    mean, SD and correlation with the target.
    """
    recipe, table = job.recipe, people.table
    runs = runs.where(lambda s: s.source.role != "test" and s.origin.participant in table.index)
    if recipe.pretrain:
        pretrain(model, runs, people, job)
    mean, sd = (0, 1) if people.binary else (table["target"].mean(), table["target"].std() or 1)
    kind = "binary" if people.binary else "continuous"
    model.card = replace(model.card, task=kind, target_scale=[float(mean), float(sd)])
    data = _training_set(runs, people, (table["target"].to_numpy(float) - mean) / sd, recipe)
    for stage in model.training_stages(data, recipe):
        _run_stage(model, stage, runs, job)
    if not job.processes.is_main:
        return None
    torch.manual_seed(recipe.seed)
    unseen = model.fit_readout(data)
    _learn_what_is_typical(model, runs, recipe.seed)
    inner = Validation.of(mean + sd * unseen, data.targets[data.held_out], people.binary)
    held_out = {"held_out_scores": {"mean": inner.mean, "sd": inner.sd, "r": inner.r}}
    training = model.card.training | held_out
    model.card = replace(model.card, threshold=inner.threshold, training=training)
    return inner.threshold


def _training_set(
    runs: Prepared, people: People, targets: np.ndarray, recipe: Recipe
) -> TrainingSet:
    """`targets` has a value for each of `people`."""
    labels = pd.Index([sample.origin.participant for sample in runs.samples])
    held = labels.isin(hold_out(people.only(labels.unique()), recipe.validation_share, recipe.seed))
    person = people.table.index.get_indexer(labels)
    return TrainingSet(
        runs,
        targets[person].astype(np.float32),
        person,
        people.relatives[person],
        fitted=np.flatnonzero(~held),
        held_out=np.flatnonzero(held),
    )


def _learn_what_is_typical(model: Model, runs: Prepared, seed: int) -> None:
    """Have the model withhold the score of unlike runs, if its training runs are alike."""
    own = runs.where(lambda sample: sample.source.name == runs.samples[0].source.name)
    rows = np.random.default_rng(seed).permutation(len(own))[:_TYPICAL_RUNS]
    some = [own[row].run for row in rows]
    mean = typical_correlation(some)
    model.keep_typical_correlation(mean, some[0].labels)
    checks = mean is not None and model.expected_correlation(some[0]) is not None
    model.card = replace(model.card, checks_likeness=checks)


def _run_stage(model: Model, stage: Stage, runs: Prepared, job: TrainingJob) -> None:
    """Run the loop, and note on the card what it was given and how it went."""
    with job.bars(stage.name.capitalize()) as progress:
        history = optimise(model, stage, job.recipe, job.processes, job.work, progress)
    origins = [sample.origin for sample in runs.samples]
    account = {
        "people": len({origin.participant for origin in origins}),
        "runs": _count([sample.source.name for sample in runs.samples]),
        "repetition_times": sorted({round(sample.repetition_time, 3) for sample in runs.samples}),
        "epochs": [{name: round(value, 4) for name, value in epoch.items()} for epoch in history],
    }
    model.card = replace(model.card, training=model.card.training | {stage.name: account})
    _note_scope(model, runs)


def _note_scope(model: Model, runs: Prepared) -> None:
    origins = [sample.origin for sample in runs.samples]
    scope = describe_scope(origins, [prepared.run.minutes for prepared in runs])
    model.card = replace(model.card, scope=scope)


def _count(names: Sequence[str]) -> dict[str, int]:
    return {name: names.count(name) for name in dict.fromkeys(names)}
