"""What a model keeps of its training cohort, and how that turns a run into the network's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bids_app.errors import InputError
from bids_app.families.rtgmff.reference import Reference
from bids_app.features.regional.description import MAPS, SOURCES, TITLES
from bids_app.models.one_atlas import LEAST_COVERAGE
from bids_app.models.ridge import fit_ridge
from bids_app.models.training_set import TrainingSet
from bids_app.signals.run import Run

# MERGED: A region as a token: its name, one of three strengths, and up or down.

STRENGTHS = ("weak", "moderate", "strong")
# The tokens of a region in the order of their numbers, from the lowest amplitude to the highest.
LEVELS = (*((s, "down") for s in STRENGTHS[::-1]), *((s, "up") for s in STRENGTHS))
MISSING = len(LEVELS)
# In the cohort's SDs. Any two of these may be the thresholds.
_CANDIDATES = (0.3, 0.6, 1.0, 1.5, 2.0)
_WORDS = {"weak": "slightly", "moderate": "moderately", "strong": "markedly"}
_WORDS |= {"up": "higher", "down": "lower"}
_DESCRIBED = 5


def token_numbers(z: np.ndarray, thresholds: Sequence[float]) -> np.ndarray:
    """For each z score its place in `LEVELS`, or `MISSING`."""
    strength = np.searchsorted(thresholds, np.abs(z), side="right")
    return np.where(np.isnan(z), MISSING, np.where(z >= 0, 3 + strength, 2 - strength))


def choose_thresholds(
    z: np.ndarray, targets: np.ndarray, people: np.ndarray, relatives: np.ndarray
) -> tuple[float, float]:
    """The pair whose tokens best predict the targets in inner folds, from (runs, parcels) z.

    The paper trains the whole network for each candidate. Here ridge regression stands in for it.
    """

    def error(thresholds: tuple[float, float]) -> float:
        numbers = token_numbers(z, thresholds)
        steps = np.where(numbers == MISSING, 0, numbers - 2.5).astype(np.float32)
        fit = fit_ridge(steps - steps.mean(axis=0), targets, people, False, relatives=relatives)
        return float(np.mean((fit.unseen - targets) ** 2))

    return min(combinations(_CANDIDATES, 2), key=error)


def phrases(labels: Sequence[str]) -> tuple[str, ...]:
    """What the text encoder reads: for each region, each of `LEVELS`."""
    return tuple(
        f"{_WORDS[strength]} {_WORDS[direction]} amplitude in {name.replace('_', ' ')}"
        for name in labels
        for strength, direction in LEVELS
    )


def describe_tokens(
    labels: Sequence[str], z: np.ndarray, thresholds: Sequence[float]
) -> dict[str, Any]:
    """The keys of a run's `_prediction.json`, from its (parcels,) z scores of ALFF."""
    numbers = token_numbers(z, thresholds)
    tokens = {
        row: dict(zip(("Region", "Strength", "Direction"), (labels[row], *LEVELS[n]), strict=True))
        for row, n in enumerate(numbers)
        if n != MISSING
    }
    furthest = [tokens[row] for row in sorted(tokens, key=lambda row: -abs(z[row]))[:_DESCRIBED]]
    regions: dict[str, list[str]] = {}
    for token in furthest:
        words = f"{_WORDS[token['Strength']]} {_WORDS[token['Direction']]}"
        regions.setdefault(words, []).append(token["Region"])
    findings = " ".join(
        f"It has {words} amplitude than the reference cohort in {', '.join(names)}."
        for words, names in regions.items()
    )
    return {
        "TokenMeasure": "alff",
        "TokenThresholds": list(thresholds),
        "Tokens": list(tokens.values()),
        "Remarks": [
            f"The {len(furthest)} most unusual of this run's {len(tokens)} regions, by ALFF "
            f"relative to the rest of its brain: {findings}",
            "The reference cohort is everyone whom the model was trained on. Every run has some "
            "unusual regions, and scanners differ in them. This is no clinical report.",
        ],
    }


# MERGED: What a model keeps of its training cohort, and how that turns a run into the network's
# MERGED: input.

FACTS = ("age", "sex")
_UNTRAINED = -1


@dataclass(frozen=True)
class RegionalRun:
    """(parcels, 3) `values` in the network's order, and (1,) their place in `SOURCES`.

    `person` holds the age in years, and 1 for male or 0 for female; NaN where unknown.
    """

    run: Run
    values: np.ndarray
    source: np.ndarray
    person: np.ndarray


class TrainingCohort(nn.Module):
    """The mean and SD of `values` and of `people`, their `source`, and the tokens' `thresholds`.

    An age or sex that did not vary, or that the model is not to read, has an SD of zero.
    """

    values: Tensor
    people: Tensor
    source: Tensor
    thresholds: Tensor

    def __init__(self, parcels: int) -> None:
        super().__init__()
        self.register_buffer("values", torch.zeros(2, parcels, len(MAPS)))
        self.register_buffer("people", torch.zeros(2, len(FACTS)))
        self.register_buffer("source", torch.tensor(_UNTRAINED))
        self.register_buffer("thresholds", torch.zeros(2, dtype=torch.float64))

    @property
    def reference(self) -> Reference:
        return Reference(*self.values.cpu().numpy())

    def learn(self, data: TrainingSet[RegionalRun], with_people: bool) -> list[Tensor]:
        """From the runs for gradient steps alone. Returns every run's `inputs`."""
        fields = ((run.values, run.source[0], run.person) for run in data.runs)
        values, sources, people = map(np.array, zip(*fields, strict=True))
        if len(kinds := [SOURCES[source] for source in np.unique(sources)]) > 1:
            raise InputError(
                f"The inputs hold regional measures of {' and of '.join(kinds)}, which are never "
                "pooled. Train on one kind."
            )
        rows = data.fitted
        reference = Reference.of(values[rows])
        z = reference.z_scores(values[rows])[..., 0]
        thresholds = choose_thresholds(
            z, data.targets[rows], data.people[rows], data.relatives[rows]
        )
        self.source.fill_(sources[0])
        self.values.copy_(torch.as_tensor(np.stack([reference.mean, reference.sd])))
        self.thresholds.copy_(torch.as_tensor(np.array(thresholds)))
        if with_people:
            known = np.ma.masked_invalid(people[rows].astype(float))
            self.people.copy_(torch.as_tensor(np.ma.stack([known.mean(0), known.std(0)]).filled(0)))
        return self.inputs(values, people)

    def inputs(self, values: np.ndarray, people: np.ndarray) -> list[Tensor]:
        """(runs, parcels, 3) deviations, (runs, parcels) tokens, and equation 2's (runs, 3)."""
        reference, (mean, sd) = self.reference, self.people.cpu().numpy()
        age, male = np.where(np.isnan(people) | (sd == 0), mean, people).T
        person = np.column_stack([((age - mean[0]) / (sd[0] or 1)).clip(-4, 4), male, 1 - male])
        z = reference.z_scores(values)
        parts = reference.deviations(z), token_numbers(z[..., 0], self.thresholds.tolist()), person
        return [torch.as_tensor(part, device=self.source.device) for part in parts]

    def why_unlike(self, run: RegionalRun) -> list[str]:
        """Why the run cannot be set against this cohort. Before training, it needs only ALFF."""
        source, own = int(self.source), run.source[0]
        if source not in (_UNTRAINED, own):
            return [
                f"The model was trained on regional measures of {SOURCES[source]}, and this run's "
                f"are of {SOURCES[own]}."
            ]
        needed = self.reference.sd > 0
        needed[:, 0] |= source == _UNTRAINED
        lacking = (needed & np.isnan(run.values)).sum(axis=0)
        return [
            f"The model reads {TITLES[key]}, which the run lacks in {count} of {total} parcels."
            for key, count, total in zip(MAPS, lacking, needed.sum(axis=0), strict=True)
            if count and (total - count) / total < LEAST_COVERAGE
        ]

    def unknown_facts(self, run: RegionalRun) -> list[str]:
        """Those of `FACTS` that the model reads and the run lacks."""
        lacking = np.isnan(run.person) & (self.people[1] > 0).cpu().numpy()
        return np.array(FACTS)[lacking].tolist()
