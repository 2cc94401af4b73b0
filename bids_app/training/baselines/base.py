"""What the baselines share: the runs of one input, their people, and ridge regression."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from bids_app.models.ridge import feature_table, fit_ridge
from bids_app.training.metrics import Validation
from bids_app.training.samples import Sample
from bids_app.training.splits import People

# The (tested runs,) scores, as logits or in the target's units, and how held-out people scored.
Fitted = tuple[np.ndarray, Validation]


class Baseline(ABC):
    """`labels`, `targets`, `person` and `relatives` have a value for each run."""

    def __init__(self, samples: Sequence[Sample], people: People, seed: int) -> None:
        self.samples, self.people, self.seed = samples, people, seed
        self.labels = pd.Index([sample.origin.participant for sample in samples])
        self.person = people.table.index.get_indexer(self.labels)
        self.targets = people.table["target"].to_numpy(float)[self.person]
        self.relatives = people.relatives[self.person]

    @abstractmethod
    def fit(self, training: np.ndarray) -> Fitted:
        """Learn from these of the runs, (runs,) bool, and score the others."""

    def ridge(self, vector: Callable[[int], np.ndarray], training: np.ndarray) -> Fitted:
        """Ridge regression on each run's (columns,) `vector`."""
        rows, binary = np.flatnonzero(training), self.people.binary
        features = feature_table(len(rows), len(vector(0)))
        for position, row in enumerate(rows.tolist()):
            features[position] = vector(row)
        centre = features.mean(0)
        features -= centre
        targets, relatives = self.targets[rows], self.relatives[rows]
        fit = fit_ridge(features, targets, self.person[rows], binary, relatives=relatives)
        tested = np.flatnonzero(~training).tolist()
        scores = [(vector(row) - centre) @ fit.weights + fit.intercept for row in tested]
        return np.array(scores), Validation.of(fit.unseen, targets, binary)


def standardised(table: pd.DataFrame, training: np.ndarray) -> np.ndarray:
    """Each column in SDs from its mean over the `training` rows. A missing value is the mean."""
    known = table[training]
    return ((table - known.mean()) / known.std().replace(0, np.nan)).fillna(0).to_numpy()
