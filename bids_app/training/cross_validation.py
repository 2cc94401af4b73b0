"""Out-of-fold scores of models and baselines, all on the same folds."""

import copy
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bids_app.io.atomic import write_json
from bids_app.measures import Output
from bids_app.models.base import Model
from bids_app.models.recipe import Recipe
from bids_app.models.threads import usual_numpy_threads
from bids_app.training.methods import MODEL
from bids_app.training.samples import Prepared, Sample, digest, scored_together
from bids_app.training.splits import People
from bids_app.training.stages import TrainingJob, no_bar, pretrain, train
from bids_app.training.validation import Validation

# MERGED: The table of scores, and sharing out the work that fills it.

Row = dict[str, Any]
# One piece of work, such as a fold. It is given a folder of its own.
Step = Callable[[Path], list[Row]]
KeepExplanation = Callable[[Sample, Output], None]
_NUMBERS = ["score", "threshold", "inner_mean", "inner_sd", "inner_r"]


def score_row(sample: Sample, method: str, score: float | None, inner: Validation | None) -> Row:
    row: Row = {"input": sample.source.name, "method": method, "run": sample.name}
    row |= {"label": sample.origin.participant, "score": score}
    if inner:
        row |= {"threshold": inner.threshold, "inner_mean": inner.mean}
        row |= {"inner_sd": inner.sd, "inner_r": inner.r}
    return row


def run_steps(steps: Sequence[Step], job: TrainingJob, title: str) -> list[Row]:
    """The rows of all steps. The processes take whole steps, and none is done twice."""
    folder = job.work / title.lower().replace(" ", "-")
    results = [folder / str(number) / "scores.json" for number in range(len(steps))]
    mine = job.processes.share(list(zip(steps, results, strict=True)))
    with job.bars(title) as progress:
        for done, (step, result) in enumerate(mine):
            progress(done, len(mine))
            if not result.exists():
                write_json(result, step(result.parent))
        progress(len(mine), len(mine))
    job.processes.wait()
    return [row for result in results for row in json.loads(result.read_text())]


def score_table(rows: Iterable[Row], people: People, folds: pd.Series) -> pd.DataFrame:
    """A row for each input, method and run, as in `scores.tsv`."""
    table = pd.DataFrame(rows, columns=["input", "method", "label", "run", *_NUMBERS])
    labels = table.pop("label")
    table.insert(2, "participant_id", "sub-" + labels)
    table.insert(4, "fold", folds[labels].to_numpy() + 1)
    table.insert(5, "target", people.table["target"][labels].to_numpy())
    return table.astype(dict.fromkeys(_NUMBERS, float))


# MERGED: How well a model fits unseen people's other data, for the families that can tell.

_FOLDER = "fits"
_COLUMNS = ["input", "method", "metric", "participant_id", "value"]


def keep_fits(work: Path, name: str, model: Model, tested: Prepared) -> None:
    """Note each tested person's values. Only the main model brings its simpler methods along."""
    if model.fit_metric is None:
        return
    by_person, rows = defaultdict(list), []
    for row, sample in enumerate(tested.samples):
        by_person[sample.source.name, sample.origin.participant].append(row)
    for (source, label), own in by_person.items():
        values = model.fit_to_other_data(tested.only(own))
        for method, value in values.items() if name == MODEL else [(name, values[MODEL])]:
            rows.append([source, method, model.fit_metric, f"sub-{label}", value])
    write_json(work / _FOLDER / f"{digest(name, list(by_person))}.json", rows)


def read_fits(work: Path) -> pd.DataFrame:
    """A row for each input, method and person, as in `fits.tsv`."""
    files = (work / _FOLDER).glob("[!.]*.json")
    rows = [row for file in files for row in json.loads(file.read_bytes())]
    rows.sort(key=lambda row: (row[0], row[1] != MODEL, row[1:4]))
    return pd.DataFrame(rows, columns=_COLUMNS)


def summarise_fits(fits: pd.DataFrame) -> pd.DataFrame:
    """Rows of `metrics.tsv`: means over people, and the model's paired lead, with t intervals."""
    rows = []
    for (source, metric), table in fits.groupby(["input", "metric"], sort=False):
        by_method = table.pivot(index="participant_id", columns="method", values="value")
        for method in table["method"].unique():
            values = by_method[method]
            row = {"input": source, "method": method, "n": values.count(), "metric": metric}
            row["value"], row["low"], row["high"] = _mean(values)
            compared = method != MODEL and MODEL in by_method
            lead = _mean(by_method[MODEL] - values) if compared else (np.nan,) * 3
            row["difference"], row["difference_low"], row["difference_high"] = lead
            rows.append(row)
    return pd.DataFrame(rows)


def _mean(values: pd.Series) -> tuple[float, ...]:
    margin = stdtrit(values.count() - 1, 0.975) * values.sem()
    return values.mean(), values.mean() - margin, values.mean() + margin


# MERGED: Out-of-fold scores of models and baselines, all on the same folds.


class Predictor(Protocol):
    def fit(self, training: np.ndarray) -> tuple[np.ndarray, Validation]:
        """Learn from these of the runs, (runs,) bool, and return the scores of the others."""


# From the runs of one input, their people and a seed.
MakeBaseline = Callable[[Sequence[Sample], People, int], Predictor]
# From a fold's model, its name, everyone's runs, and by person whether they are tested.
FoldTest = Callable[[Model, str, Prepared, pd.Series], list[Row]]


@dataclass(frozen=True)
class Candidate:
    """A model before its training, with its recipe and its runs.

    Candidates that share a name read different inputs.
    """

    name: str
    model: Model
    recipe: Recipe
    runs: Prepared


def cross_validate(
    candidates: Sequence[Candidate],
    baselines: Mapping[str, MakeBaseline],
    people: People,
    folds: pd.Series,
    job: TrainingJob,
    keep: KeepExplanation,
) -> pd.DataFrame:
    """A row for each method and run, scored by a fit that saw no run of that run's fold."""
    steps: list[Step] = [
        partial(_model_fold, candidate, people, folds == fold, job, keep)
        for candidate in candidates
        for fold in sorted(folds.unique())
    ]
    readable = [s for own in candidates if own.name == MODEL for s in own.runs.samples]
    steps += baseline_steps(baselines, readable, people, folds, job.recipe.seed)
    return score_table(run_steps(steps, job, "Folds and baselines"), people, folds)


def cross_validate_unlabelled(
    candidates: Sequence[Candidate],
    people: People,
    folds: pd.Series,
    job: TrainingJob,
    test: FoldTest | None = None,
) -> list[Row]:
    """Pretrain in each fold. The results are the rows of `test`, and those of `fits.read_fits`."""
    steps: list[Step] = [
        partial(_unlabelled_fold, candidate, people, folds == fold, job, test)
        for candidate in candidates
        for fold in sorted(folds.unique())
    ]
    return run_steps(steps, job, "Folds")


def baseline_steps(
    baselines: Mapping[str, MakeBaseline],
    samples: Sequence[Sample],
    people: People,
    folds: pd.Series,
    seed: int,
) -> list[Step]:
    """A step for each baseline and each input that is trained on."""
    by_input: dict[str, list[Sample]] = {}
    for sample in samples:
        if sample.source.role == "train":
            by_input.setdefault(sample.source.name, []).append(sample)
    return [
        partial(_baseline, name, make, own, people, folds, seed)
        for own in by_input.values()
        for name, make in baselines.items()
    ]


def _model_fold(
    candidate: Candidate,
    people: People,
    tested: pd.Series,
    job: TrainingJob,
    keep: KeepExplanation,
    work: Path,
) -> list[Row]:
    model, alone = _start_fold(candidate, job, work)
    threshold = train(model, candidate.runs, people.only(tested.index[~tested]), alone)
    inner = Validation(**model.card.training["held_out_scores"], threshold=threshold)
    runs = _finish_fold(model, candidate, tested, job, work)
    rows = []
    for together in map(runs.only, scored_together(model, runs.samples)):
        first = together.samples[0]
        explain = candidate.name == MODEL and first.source.role == "train"
        found = model.score(model.join(list(together)), explain)
        for explanation in found.explanations:
            keep(first, explanation)
        rows += [score_row(own, candidate.name, found.score, inner) for own in together.samples]
    return rows


def _unlabelled_fold(
    candidate: Candidate,
    people: People,
    tested: pd.Series,
    job: TrainingJob,
    test: FoldTest | None,
    work: Path,
) -> list[Row]:
    model, alone = _start_fold(candidate, job, work)
    pretrain(model, candidate.runs, people.only(tested.index[~tested]), alone)
    rows = test(model.eval(), candidate.name, candidate.runs, tested) if test else []
    _finish_fold(model.eval(), candidate, tested, job, work)
    return rows


def _start_fold(candidate: Candidate, job: TrainingJob, work: Path) -> tuple[Model, TrainingJob]:
    alone = replace(
        job, recipe=candidate.recipe, processes=job.processes.alone(), work=work, bars=no_bar
    )
    return copy.deepcopy(candidate.model).to(job.processes.device), alone


def _finish_fold(
    model: Model, candidate: Candidate, tested: pd.Series, job: TrainingJob, work: Path
) -> Prepared:
    """Return the tested runs, after noting how well the model fits them."""
    runs = candidate.runs.where(
        lambda s: s.source.role != "carried" and tested[s.origin.participant]
    )
    keep_fits(job.work, candidate.name, model, runs)
    for checkpoint in work.glob("*.safetensors"):
        checkpoint.unlink()
    return runs


@usual_numpy_threads()
def _baseline(
    name: str,
    make: MakeBaseline,
    samples: list[Sample],
    people: People,
    folds: pd.Series,
    seed: int,
    work: Path,
) -> list[Row]:
    """No rows for an input with too few people to learn from in some fold."""
    own = folds[[sample.origin.participant for sample in samples]]
    if any(people.only(own.index[own != fold].unique()).fewest() < 2 for fold in own.unique()):
        return []
    baseline, rows = make(samples, people, seed), []
    for fold in np.unique(own):
        scores, inner = baseline.fit((own != fold).to_numpy())
        for row, score in zip(np.flatnonzero(own == fold), scores, strict=True):
            rows.append(score_row(samples[row], name, float(score), inner))
    return rows
