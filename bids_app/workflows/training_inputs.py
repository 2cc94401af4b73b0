"""What `pretrain`, `train` and `evaluate` are given: runs, people, and a model to start from."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from bids_app.cohort.acquisition import TITLES
from bids_app.cohort.phenotypes import Phenotypes, Variable
from bids_app.cohort.relatives import find_family_column
from bids_app.errors import InputError
from bids_app.inputs.selection import Selection
from bids_app.models.base import Model
from bids_app.models.folder import DEFAULT_MODEL, ModelCard
from bids_app.models.recipe import Recipe
from bids_app.models.registry import load_model, new_model
from bids_app.store.stored import StoredRun
from bids_app.training import shortcuts
from bids_app.training.card_target import target_for_card
from bids_app.training.people import (
    gather_people,
    read_covariates,
    read_table_for,
    with_age_and_sex,
    with_families_and_sites,
)
from bids_app.training.samples import Sample, cohort_shape
from bids_app.training.splits import People
from bids_app.training.stored_samples import gather_samples

logger = logging.getLogger(__name__)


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
