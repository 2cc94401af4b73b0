"""What a family can supply to `evaluate`: how its models are fitted, tested and reported.

`Evaluator` itself needs no labels. It pretrains in each fold, takes one value for each tested
person and method, and reports their means. `scoring.ScoreEvaluator` is the one for a target.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

import numpy as np
import pandas as pd

from bids_app.errors import InputError
from bids_app.models.base import Model
from bids_app.models.folder import read_card
from bids_app.references import Methods
from bids_app.reports.evaluation.methods import describe_fit
from bids_app.reports.evaluation.page import write_fit_report
from bids_app.store.evaluation import MODEL, EvaluationSummary
from bids_app.training.cohort import TrainingCohort, read_cohort
from bids_app.training.metrics import fit_table, summarise_fits
from bids_app.training.options import EvaluateOptions
from bids_app.training.samples import Prepared, Sample
from bids_app.training.splits import People, assign_folds
from bids_app.training.stages import Row, Step, TrainingJob, pretrain
from bids_app.training.stored_samples import people_pretrained_on

logger = logging.getLogger(__name__)

FamilyModel = TypeVar("FamilyModel", bound=Model)
_MIN_NEW_PEOPLE = 2
# A finished model's test is shared among processes, and resumed, in steps of so many people.
_PEOPLE_PER_STEP = 100


@runtime_checkable
class FitsOtherData(Protocol):
    """A model that can be rated without labels, by `fit_metric`, for which higher is better."""

    fit_metric: str

    def fit_to_other_data(self, runs: Sequence[Any]) -> dict[str, float]:
        """How well what is estimated from some of one person's data holds in the rest.

        The key "model" has this model's value, and any others those of simpler methods.
        """


@dataclass(frozen=True)
class Fold(Generic[FamilyModel]):
    """A fitted model and the people to test it on.

    Attributes
    ----------
    method
        "model", or the name in `--compare` of an ablation or another family.
    runs
        Everyone's runs, as the model reads them.
    is_tested
        By participant label. The model has learned from none of those who are.
    work
        The job's work folder.
    """

    method: str
    model: FamilyModel
    runs: Prepared
    is_tested: pd.Series
    work: Path

    @property
    def tested(self) -> Prepared:
        """Their runs, without the copies on other atlases."""
        return self.runs.where(
            lambda run: run.source.role != "carried" and self.is_tested[run.origin.participant]
        )


@dataclass(frozen=True)
class EvaluationResult:
    """What an evaluator makes of its rows.

    Attributes
    ----------
    tables
        By the stem of its TSV file. "metrics" must be one of them, with the columns `input`,
        `method`, `metric`, `value`, `low` and `high`.
    findings
        Sentences for the terminal.
    methods
        The paragraph on how the model was tested.
    write_report
        Writes `report.html` into the folder that it is given, with the methods paragraphs.
    """

    summary: EvaluationSummary
    tables: Mapping[str, pd.DataFrame]
    findings: Sequence[str]
    methods: Methods
    write_report: Callable[[Path, Mapping[str, Methods]], None]


class Evaluator(Generic[FamilyModel]):
    """Evaluates a model without labels. A family overrides the steps in which it differs.

    Attributes
    ----------
    cohort : TrainingCohort
        Those who take part.
    seen_people : int
        How many were left out because the given model had learned from them.
    """

    def __init__(self, options: EvaluateOptions, model_class: type[FamilyModel]) -> None:
        self.options, self.model_class, self.seen_people = options, model_class, 0
        self.check_options()
        self.cohort = self.read_cohort()

    def check_options(self) -> None:
        """Refuse what this kind of evaluation cannot do."""
        options, gives_score = self.options, self.model_class.gives_score()
        if type(self).test is Evaluator.test and not isinstance(self.model_class, FitsOtherData):
            raise InputError(
                "Name the column to predict with --target."
                if gives_score
                else "This family predicts no target, and has no evaluation without one."
            )
        ablations = self.model_class.ablations
        flags = {f"--compare {name}": name not in ablations for name in options.compare}
        flags |= {"--carry": bool(options.carry)}
        flags |= {"--shuffle-labels": options.shuffle_labels and not options.target}
        for flag in (flag for flag, is_used in flags.items() if is_used):
            if gives_score or flag == "--shuffle-labels":
                raise InputError(f"{flag} needs a target. Name one with --target, or leave it out.")
            raise InputError(
                f"{flag} means nothing for a family that gives no score, which is compared with "
                f"its own baselines and ablations ({', '.join(ablations) or 'none'}). Leave it out."
            )

    def read_cohort(self) -> TrainingCohort:
        """Everyone, except those from whom the model of `--model` or `--from` has learned."""
        options = self.options
        if (options.whole_sites or options.family_column) and not options.participants_file:
            raise InputError("Give the table with the sites or families with --participants-file.")
        cohort = read_cohort(options)
        cohort.refuse_shortcuts()
        cohort = cohort.with_covariates()
        if earlier := options.model or options.from_:
            card, labels = read_card(earlier), cohort.people.table.index
            seen = people_pretrained_on(card, [*options.input_dirs, *options.test_dirs], labels)
            if seen:
                cause = f"The model {card.name} learned from {len(seen)} of these {len(labels)}"
                if len(labels) - len(seen) < _MIN_NEW_PEOPLE:
                    raise InputError(f"{cause} people. Give a cohort that is new to it.")
                logger.warning("%s people, such as sub-%s. They are left out.", cause, min(seen))
                cohort, self.seen_people = cohort.only(set(labels) - seen), len(seen)
        return cohort.shuffled(options.random_seed) if options.shuffle_labels else cohort

    @cached_property
    def folds(self) -> pd.Series:
        """Each person's fold, from 0."""
        options, people = self.options, self.cohort.people
        if options.whole_sites and (unknown := people.table["site"].isna()).any():
            raise InputError(
                f"{options.participants_file}: --whole-sites needs a column named site with a "
                f"value for everyone, and sub-{unknown.idxmax()} has none."
            )
        return assign_folds(people, options.folds, options.random_seed, options.whole_sites)

    @property
    def task(self) -> str | None:
        """What `fit` trains a model for, as its card would name it."""
        return None

    def fit(self, model: FamilyModel, runs: Prepared, people: People, job: TrainingJob) -> None:
        """Fit one fold's model, on the runs of its training `people` alone."""
        pretrain(model, runs, people, job)

    def test(self, fold: Fold[FamilyModel]) -> list[Row]:
        """Rows for `summarise`, here with the columns of `fits.tsv`. They are stored as JSON."""
        if not isinstance(model := fold.model, FitsOtherData):
            return []
        tested, by_person, rows = fold.tested, defaultdict(list), []
        for position, sample in enumerate(tested.samples):
            by_person[sample.source.name, sample.origin.participant].append(position)
        for (source, label), positions in by_person.items():
            values = model.fit_to_other_data(tested.only(positions))
            if fold.method != MODEL:  # Only the main model brings its simpler methods along.
                values = {fold.method: values[MODEL]}
            about = {"input": source, "metric": model.fit_metric, "participant_id": f"sub-{label}"}
            rows += [about | {"method": name, "value": value} for name, value in values.items()]
        return rows

    def baseline_steps(self, samples: Sequence[Sample]) -> list[Step]:
        """Further work beside the folds, on the runs that the main model reads."""
        return []

    def test_finished(self, model: FamilyModel, job: TrainingJob) -> list[Row]:
        """The rows of `test` for a finished model, to which everyone is new."""
        runs, labels = job.prepare(model, self.cohort.samples), self.cohort.people.table.index

        def test_people(part: np.ndarray, folder: Path) -> list[Row]:
            is_tested = pd.Series(labels.isin(part), labels)
            return self.test(Fold(MODEL, model, runs, is_tested, job.work))

        parts = np.array_split(labels.to_numpy(), len(labels) // _PEOPLE_PER_STEP + 1)
        return job.run_steps([partial(test_people, part) for part in parts], "Testing")

    def summarise(
        self, rows: Sequence[Row], summary: EvaluationSummary, model: FamilyModel, work: Path
    ) -> EvaluationResult:
        """From all rows to the tables and the report. `model` has the main model's settings."""
        fits = fit_table(rows)
        metrics = summarise_fits(fits)
        findings = [
            f"{row.input}, {row.method}: {row.metric} {row.value:.3f}"
            for row in metrics.itertuples()
        ]
        tables = {"fits": fits, "metrics": metrics}
        report = partial(write_fit_report, summary, metrics)
        methods = describe_fit(summary, fit_procedure(model))
        return EvaluationResult(summary, tables, findings, methods, report)


def fit_procedure(model: Model) -> str:
    """How the values of `fits.tsv` came about. A model may say so itself, in `fit_method`."""
    usual = "Each method was given some of a tested person's data, and judged on the rest."
    return getattr(model, "fit_method", usual)
