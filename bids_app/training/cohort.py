"""What `pretrain`, `train` and `evaluate` are given: runs, people, and a model to start from."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from bids_app.errors import InputError
from bids_app.inputs.people.phenotypes import Phenotypes, Variable, find_family_column
from bids_app.inputs.people.study import join_tables
from bids_app.inputs.people.table import read_people_table
from bids_app.inputs.selection import Selection
from bids_app.io.tables import column_key
from bids_app.models.base import Model
from bids_app.models.folder import DEFAULT_MODEL, ModelCard
from bids_app.models.recipe import Recipe
from bids_app.models.registry import load_model, new_model
from bids_app.store.acquisition import TITLES
from bids_app.store.stored import StoredRun
from bids_app.training import shortcuts
from bids_app.training.samples import Sample, cohort_shape
from bids_app.training.splits import People
from bids_app.training.stored_samples import gather_samples

logger = logging.getLogger(__name__)


# MERGED: Matching a new cohort's column, and its levels, to what a finished model predicts.


def target_for_card(
    phenotypes: Phenotypes, card: ModelCard, column: str | None, reference: str | None
) -> Variable:
    """The card's column unless another is named, with the level of low scores first."""
    if card.task is None:
        raise InputError(
            f"The model {card.name} is only pretrained, so it predicts nothing. Give it with "
            "--from in place of --model."
        )
    name = phenotypes.column(column) if column else _own_column(phenotypes, card)
    if card.task == "binary":
        return _two_levels(phenotypes, card, name, reference)
    if reference or phenotypes.is_categorical(name):
        raise InputError(
            f"The model {card.name} predicts numbers, and column '{name}' is taken as levels. "
            "Name a column of numbers with --target, and leave out --reference."
        )
    return phenotypes.outcome(name)


def is_cards_own(target: Variable, card: ModelCard) -> bool:
    """Whether the target has the levels, or for numbers the name, that the model was trained on."""
    if target.levels:
        trained = [str(card.negative).casefold(), str(card.positive).casefold()]
        return [level.casefold() for level in target.levels] == trained
    return column_key(target.name) == column_key(card.target or "")


def _own_column(phenotypes: Phenotypes, card: ModelCard) -> str:
    if card.target is None:
        raise InputError(f"The model {card.name} does not name its target. Give --target.")
    try:
        return phenotypes.column(card.target)
    except InputError as error:
        raise InputError(
            f"{error} The model {card.name} predicts '{card.target}'; name the column that "
            "holds this with --target."
        ) from None


def _two_levels(
    phenotypes: Phenotypes, card: ModelCard, name: str, reference: str | None
) -> Variable:
    values = phenotypes.categories(name)
    levels = {level.casefold(): level for level in values.dropna().unique()}
    low, high = (levels.get((level or "").casefold()) for level in (card.negative, card.positive))
    others = sorted(set(levels.values()) - {low, high})
    if not (low and high) and len(levels) != 2:
        raise InputError(
            f"{phenotypes.path}: the model {card.name} tells {card.positive or 'one level'} from "
            f"{card.negative or 'another'}, and column '{name}' has {len(levels)} different "
            f"values ({', '.join(sorted(levels.values())[:6])}). Name a column with two levels "
            "with --target, or write n/a for the people to leave out."
        )
    if high and not low:
        low = others.pop()
    if low is None and reference is None:
        raise InputError(
            f"{phenotypes.path}: cannot tell which level of '{name}' ({', '.join(others)}) the "
            f"model {card.name} should give low scores, as it does {card.negative or 'to one'}. "
            "Name it with --reference."
        )
    found = phenotypes.outcome(name, reference or low)
    if low and found.levels[0] != low:
        raise InputError(
            f"--reference {reference}: the model {card.name} gives low scores to {low}. "
            "Leave out --reference."
        )
    if low and high and others:
        logger.warning("The model does not know the levels %s of '%s'.", ", ".join(others), name)
        return Variable(name, values.where(values.isin([low, high])), (low, high))
    return found


# MERGED: From the participants' table to the people of a training job.


def read_table_for(path: Path, runs: Sequence[StoredRun]) -> Phenotypes:
    """The table, with one value for each person over the sessions of these runs."""
    visits = {(run.participant, run.session) for run in runs if run.session}
    sessions = {session for _, session in visits}
    table = read_people_table(path, sorted({run.participant for run in runs}), sessions)
    return join_tables([table], sessions).pooled(visits)


def gather_people(
    phenotypes: Phenotypes, target: Variable, family_column: str | None, samples: Sequence[Sample]
) -> People:
    """Those who have a value of the target, as yet without covariates."""
    values = target.values.dropna()
    if values.nunique() < 2 or len(target.levels) > 2:
        raise InputError(
            f"{phenotypes.path}: column '{target.name}' has {values.nunique()} different values "
            "for these people, and a model needs two levels, or numbers. Write n/a for the "
            "people to leave out, or choose another --target."
        )
    labels = {sample.origin.participant for sample in samples if sample.source.role == "train"}
    if without := sorted(labels - set(values.index)):
        logger.warning(
            "%d people have no value of '%s' and are left out, such as sub-%s.",
            len(without),
            target.name,
            without[0],
        )
    if target.levels:
        values = values == target.levels[1]
    if family_column:
        logger.info("People with the same '%s' are never on both sides of a split.", family_column)
    table = pd.DataFrame({"target": values.astype(float)})
    people = People(table, bool(target.levels), table[[]])
    return with_families_and_sites(people, phenotypes, family_column)


def with_families_and_sites(
    people: People, phenotypes: Phenotypes, family_column: str | None
) -> People:
    table = people.table.copy()
    for role, name in (("family", family_column), ("site", phenotypes.usual("site"))):
        table[role] = phenotypes.categories(name) if name else None
    return replace(people, table=table)


def with_age_and_sex(
    samples: Sequence[Sample], phenotypes: Phenotypes, target: str
) -> list[Sample]:
    """A run keeps the age that the participant level found for its session, if it found one."""
    ages, sexes = (values.dropna().to_dict() for values in (phenotypes.years(), phenotypes.sexes()))
    role = next((role for role in ("age", "sex") if phenotypes.has_role(target, role)), None)
    described = []
    for sample in samples:
        label, age = sample.origin.participant, sample.origin.age
        age = ages.get(label) if age is None else age
        origin = replace(sample.origin, age=age, sex=sexes.get(label), target_role=role)
        described.append(replace(sample, origin=origin))
    return described


def read_covariates(phenotypes: Phenotypes, runs: Sequence[StoredRun], target: str) -> pd.DataFrame:
    """Age, sex and motion as numbers, as far as they are known and are not the target."""
    table = pd.DataFrame(index=phenotypes.cells.index)
    for role in ("age", "sex", "mean_fd"):
        if (name := phenotypes.usual(role)) and not phenotypes.has_role(target, role):
            found = phenotypes.covariate(name)
            codes = {level: number for number, level in enumerate(found.levels)}
            table[role] = found.values.map(codes) if codes else found.values
    measured = pd.Series([run.record.mean_fd for run in runs], [r.participant for r in runs], float)
    if measured.notna().any() and not phenotypes.has_role(target, "mean_fd"):
        table["mean_fd"] = measured.groupby(level=0).mean()
    return table.astype(float)


# MERGED: What `pretrain`, `train` and `evaluate` are given: runs, people, and a model to start
# MERGED: from.


@dataclass(frozen=True)
class Request:
    """One call of a training command; docs/training.md explains each field by its flag.

    `settings` and `recipe` hold only what the user changed.
    """

    inputs: Sequence[Path]
    out: Path
    selection: Selection = field(default_factory=Selection)
    family: str | None = None
    start: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    recipe: dict[str, Any] = field(default_factory=dict)
    device: str = "cpu"
    work_dir: Path | None = None
    overwrite: bool = False
    participants_file: Path | None = None
    target: str | None = None
    reference: str | None = None
    family_column: str | None = None
    carry: Sequence[str] = ()
    test_on: Sequence[Path] = ()

    @property
    def seed(self) -> int:
        return self.recipe.get("seed", Recipe.seed)


@dataclass(frozen=True)
class LabelledCohort:
    """The people with a target, and their runs. `stored` are the runs of the main inputs."""

    samples: list[Sample]
    stored: list[StoredRun]
    people: People
    phenotypes: Phenotypes
    target: Variable
    family_column: str | None

    def only(self, labels: Collection[str]) -> "LabelledCohort":
        index, wanted = self.people.table.index, set(labels)
        return replace(
            self,
            samples=[sample for sample in self.samples if sample.origin.participant in wanted],
            stored=[run for run in self.stored if run.participant in wanted],
            people=self.people.only(index[index.isin(wanted)]),
        )

    def refuse_shortcuts(self) -> None:
        """Refuse a scan that is there twice, and a target that the scanning decides."""
        shortcuts.refuse_shared_scans(self.samples)
        if not self._predicts_site:
            self._scanning.refuse_confounded(self.target.name)
            for name in self._scanning.imbalances():
                logger.warning(
                    "'%s' is associated with %s, which a model can see. An evaluation adjusts for "
                    "it, and adds it to the covariates.",
                    *(self.target.name, TITLES[name]),
                )

    def with_covariates(self) -> People:
        table = read_covariates(self.phenotypes, self.stored, self.target.name)
        table = table.reindex(self.people.table.index)
        if not self._predicts_site:
            if self._scanning.sites.nunique() > 1:
                table["site"] = self._scanning.sites
            table = table.join(self._scanning.imbalances())
        return replace(self.people, covariates=table)

    @cached_property
    def _scanning(self) -> shortcuts.Scanning:
        return shortcuts.Scanning.of(self.people, self.samples, self.stored)

    @property
    def _predicts_site(self) -> bool:
        return self.phenotypes.has_role(self.target.name, "site")


def read_cohort(request: Request, card: ModelCard | None = None) -> LabelledCohort:
    """With the `card` of a finished model, the target is matched to that model's."""
    if request.participants_file is None:
        raise InputError("Give the table that holds the target with --participants-file.")
    samples, stored = gather_samples(
        request.inputs, request.selection, request.test_on, request.carry
    )
    phenotypes = read_table_for(request.participants_file, stored)
    if card:
        target = target_for_card(phenotypes, card, request.target, request.reference)
    elif request.target:
        target = phenotypes.outcome(request.target, request.reference)
    else:
        raise InputError("Name the column to predict with --target.")
    family_column = request.family_column or find_family_column(phenotypes, [target.name])
    samples = with_age_and_sex(samples, phenotypes, target.name)
    people = gather_people(phenotypes, target, family_column, samples)
    cohort = LabelledCohort(samples, stored, people, phenotypes, target, family_column)
    return cohort.only(people.table.index)


def read_unlabelled_cohort(
    request: Request, needs_sites: bool
) -> tuple[list[Sample], list[StoredRun], People, str | None]:
    """The runs, those of the main inputs, their people with sites and families, and that column."""
    if request.participants_file is None and (needs_sites or request.family_column):
        raise InputError("Give the table with the sites or families with --participants-file.")
    samples, stored = gather_samples(request.inputs, request.selection, request.test_on)
    labels = {run.participant for run in stored}
    samples = [sample for sample in samples if sample.origin.participant in labels]
    shortcuts.refuse_shared_scans(samples)
    people, family_column = People.unlabelled(sorted(labels)), None
    if request.participants_file:
        phenotypes = read_table_for(request.participants_file, stored)
        family_column = request.family_column or find_family_column(phenotypes, ())
        people = with_families_and_sites(people, phenotypes, family_column)
    return samples, stored, people, family_column


def starting_model(request: Request, samples: Sequence[Sample]) -> tuple[Model, Recipe]:
    """A new model for these samples, or the one given by `--from`, and its recipe."""
    shape = cohort_shape(samples)
    torch.manual_seed(request.seed)
    if request.start is None:
        model = new_model(request.family or DEFAULT_MODEL, shape, request.settings)
        return model, model.recipe.changed(request.recipe)
    if request.settings or request.family:
        raise InputError(
            "--from keeps that model's family and settings. Leave out --family and --set, or "
            "leave out --from."
        )
    model = load_model(request.start).adapted(shape)
    return model, model.recipe.changed({"pretrain": False} | request.recipe)
