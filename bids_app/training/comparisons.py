"""From the names in `--compare` to the models and baselines of an evaluation."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from bids_app.errors import InputError, did_you_mean
from bids_app.models.base import Model
from bids_app.models.folder import DEFAULT_MODEL, read_card
from bids_app.models.one_atlas import OneAtlasModel
from bids_app.models.recipe import Recipe
from bids_app.models.registry import FAMILIES, family_class
from bids_app.references import Methods
from bids_app.reports.evaluation.methods import name_settings
from bids_app.training.baselines.registry import BASELINES, COMPARABLE, baseline_class
from bids_app.training.cohort import Request, starting_model
from bids_app.training.cross_validation import MakeBaseline
from bids_app.training.methods import COVARIATES, MODEL, SITES, STACK
from bids_app.training.samples import Sample
from bids_app.training.splits import People

# MERGED: From the names in `--compare` to the models and baselines of an evaluation.


@dataclass(frozen=True)
class Start:
    """A method's model before its training, with its recipe and the runs that it reads."""

    name: str
    model: Model
    recipe: Recipe
    samples: list[Sample]


def family_of(request: Request) -> str:
    return read_card(request.start).family if request.start else request.family or DEFAULT_MODEL


def check_comparisons(request: Request, names: Collection[str]) -> None:
    family = family_of(request)
    ablations = family_class(family).ablations
    known = [*COMPARABLE, STACK, *FAMILIES, *ablations]
    for name in names:
        if name not in known:
            raise InputError(
                f"--compare {name}: no such method.{did_you_mean(name, known)} Beside the family "
                f"{family} there are {', '.join(known)}."
            )
        if name in FAMILIES and family_class(name).forecasts:
            raise InputError(
                f"--compare {name}: that family gives no score. Evaluate it with --family {name}."
            )
        if name in ablations and request.start:
            raise InputError(
                f"--from keeps that model's family and settings, so it has no ablation {name}. "
                "Leave out one of them."
            )


def starting_models(
    request: Request, names: Sequence[str], samples: Sequence[Sample]
) -> list[Start]:
    """The model, and each ablation or other family among `names`."""
    ablations = family_class(family_of(request)).ablations
    requests = {MODEL: request}
    for name in names:
        if name in ablations:
            settings = request.settings | dict(ablations[name].settings)
            recipe = request.recipe | dict(ablations[name].recipe)
            requests[name] = replace(request, settings=settings, recipe=recipe)
        elif name in FAMILIES:
            seed = {"seed": request.seed}
            requests[name] = replace(request, family=name, start=None, settings={}, recipe=seed)
    starts = []
    for name, own in requests.items():
        parts = [list(samples)]
        if issubclass(family_class(family_of(own)), OneAtlasModel):
            parts = _by_atlas(samples, must_read_all=name == MODEL)
        starts += [Start(name, *starting_model(own, part), part) for part in parts]
    return starts


def chosen_baselines(
    names: Collection[str], family: str, people: People, whole_sites: bool
) -> dict[str, MakeBaseline]:
    """Those among `names`, the family's own, and those that never see the brain."""
    wanted = {*names, *(name for name, entry in BASELINES.items() if family in entry.always_beside)}
    if len(people.covariates.columns):
        wanted.add(COVARIATES)
    if people.sites is not None and not whole_sites:
        wanted.add(SITES)
    return {name: baseline_class(name) for name in BASELINES if name in wanted}


def _by_atlas(samples: Sequence[Sample], must_read_all: bool) -> list[list[Sample]]:
    """The runs on each atlas that is trained on, for a family whose models read one."""
    sources = {sample.source.name: sample.source for sample in samples}
    parcels = {name: frozenset(source.labels) for name, source in sources.items()}
    atlases = dict.fromkeys(parcels[name] for name in sources if sources[name].role == "train")
    for name in sources:
        if must_read_all and parcels[name] not in atlases:
            raise InputError(
                f"A model of this family reads only the atlas that it was trained on, and '{name}' "
                "has other parcels. Leave it out of --test-on or --carry, or use --family portable."
            )
    return [[s for s in samples if parcels[s.source.name] == atlas] for atlas in atlases]


# MERGED: The models of an evaluation, in the words of its methods paragraphs.


def describe_starts(starts: Sequence[Start], task: str | None) -> list[Methods]:
    """The model's own text, and then one for each ablation or other family.

    `task` is what the models will have been trained for, as their cards would name it.
    """
    main, *others = {start.name: start for start in starts}.values()
    described = [_once_trained(main, task)]
    for other in others:
        if ablation := main.model.ablations.get(other.name):
            changes = name_settings({**ablation.settings, **ablation.recipe})
            described.append(Methods(f"The variant '{other.name}' differed by {changes}."))
        else:
            name = Methods(f"The family '{other.name}' was compared at its default settings.")
            described.append(Methods.joined([name, _once_trained(other, task)]))
    return described


def _once_trained(start: Start, task: str | None) -> Methods:
    model = copy.copy(start.model)
    model.card = replace(model.card, task=task)
    return model.methods()
