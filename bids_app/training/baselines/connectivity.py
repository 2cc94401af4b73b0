"""Baselines on the runs' correlation matrices: tangent-space ridge, an SVM and boosted trees."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import product

import numpy as np
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.svm import SVC, SVR

from bids_app.models.ridge import feature_table, inner_folds, output_scale
from bids_app.training.baselines.base import Baseline, Fitted
from bids_app.training.metrics import Validation
from bids_app.training.samples import Sample
from bids_app.training.splits import hold_out

SHRINKAGE = 0.5
# The SVM's kernel is exp(-gamma d^2), with d^2 in units of its mean over the training runs.
GAMMAS = (0.25, 1.0)
COSTS = (1.0, 10.0, 100.0)
_XGBOOST = {"eta": 0.05, "max_depth": 3, "colsample_bytree": 0.1, "subsample": 0.8, "max_bin": 32}


class Tangent(Baseline):
    """Ridge regression on correlations in the tangent space.

    A run's features are the upper triangle of logm(M^-1/2 C M^-1/2). C is its correlation matrix,
    shrunk halfway to the identity, and M is the mean of the training runs' C.

    nilearn's `ConnectivityMeasure(kind="tangent")` iterates toward their geometric mean instead,
    with all runs' matrices in memory. Its features are nearly the same and cost several times as
    much in every fold; docs/validation.md compares them, and a test holds the two together.
    """

    def fit(self, training: np.ndarray) -> Fitted:
        return self.ridge(self.projection(training), training)

    def projection(self, training: np.ndarray) -> Callable[[int], np.ndarray]:
        """From a run's row to its (pairs,) features, about the mean of the `training` runs."""
        parcels = len(self.samples[0].source.labels)
        pairs = np.triu_indices(parcels, 1)

        def shrunk(correlations: np.ndarray) -> np.ndarray:
            upper = np.zeros((parcels, parcels), np.float32)
            upper[pairs] = (1 - SHRINKAGE) * correlations
            return upper + upper.T + np.eye(parcels, dtype=np.float32)

        mean = sum(self._correlations[row] for row in np.flatnonzero(training)) / training.sum()
        whitening = _matrix_function(shrunk(mean), lambda values: values**-0.5)

        def vector(row: int) -> np.ndarray:
            whitened = whitening @ shrunk(self._correlations[row]) @ whitening
            return _matrix_function(whitened, np.log)[pairs]

        return vector

    @cached_property
    def _correlations(self) -> np.ndarray:
        return correlation_table(self.samples)


def _matrix_function(
    matrix: np.ndarray, function: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * function(values)) @ vectors.T


class RadialSVM(Baseline):
    """A support vector machine with a radial kernel.

    Inner folds of whole families choose gamma and C, and set the scale of the scores.
    """

    def fit(self, training: np.ndarray) -> Fitted:
        rows, binary = np.flatnonzero(training), self.people.binary
        targets = self.targets[rows]
        folds = inner_folds(targets, self.relatives[rows])
        unit = max(float(self._distances[np.ix_(rows, rows)].mean()), 1e-12)
        trials = {}
        for gamma, cost in product(np.divide(GAMMAS, unit), COSTS):
            unseen = np.zeros(len(rows))
            for fold in np.unique(folds):
                held = folds == fold
                unseen[held] = self._decisions(rows[~held], rows[held], gamma, cost)
            trials[gamma, cost] = unseen
        gamma, cost = max(trials, key=lambda key: Validation.of(trials[key], targets, binary).r)
        centre = trials[gamma, cost].mean()
        unseen = trials[gamma, cost] - centre
        covariance = np.mean(unseen * targets)
        slope, shift = output_scale(unseen.var(), covariance, targets.mean(), targets.var(), binary)
        scores = self._decisions(rows, np.flatnonzero(~training), gamma, cost) - centre
        return slope * scores + shift, Validation.of(slope * unseen + shift, targets, binary)

    def _decisions(
        self, fitted: np.ndarray, tested: np.ndarray, gamma: float, cost: float
    ) -> np.ndarray:
        """(tested,) margins, or estimates about the mean. Each person's runs weigh one in all."""
        targets, person = self.targets[fitted], self.person[fitted]
        if len(np.unique(targets)) < 2:
            return np.zeros(len(tested))
        kernel = np.exp(-gamma * self._distances[np.ix_(fitted, fitted)])
        test_kernel = np.exp(-gamma * self._distances[np.ix_(tested, fitted)])
        weights = 1 / np.bincount(person)[person]
        if self.people.binary:
            machine = SVC(C=cost, kernel="precomputed", class_weight="balanced")
            return machine.fit(kernel, targets, weights).decision_function(test_kernel)
        standard = (targets - targets.mean()) / targets.std()
        machine = SVR(C=cost, kernel="precomputed").fit(kernel, standard, weights)
        return machine.predict(test_kernel) * targets.std()

    @cached_property
    def _distances(self) -> np.ndarray:
        """(runs, runs), squared."""
        return euclidean_distances(correlation_table(self.samples), squared=True)


class BoostedTrees(Baseline):
    """XGBoost, with early stopping on a fifth of the training people."""

    def fit(self, training: np.ndarray) -> Fitted:
        import xgboost  # It is optional, and the other baselines must work without it.

        binary = self.people.binary
        inner = hold_out(self.people.only(self.labels[training].unique()), 0.2, self.seed)
        held = self.labels.isin(inner)
        fitted, check = (
            xgboost.DMatrix(self._correlations[rows], self.targets[rows])
            for rows in (training & ~held, held)
        )
        objective = "binary:logistic" if binary else "reg:squarederror"
        trees = xgboost.train(
            _XGBOOST | {"objective": objective, "seed": self.seed},
            fitted,
            num_boost_round=1000,
            evals=[(check, "validation")],
            early_stopping_rounds=50,
            verbose_eval=False,
        )
        best = trees[: trees.best_iteration + 1]
        scores = best.inplace_predict(self._correlations, predict_type="margin")
        return scores[~training], Validation.of(scores[held], self.targets[held], binary)

    @cached_property
    def _correlations(self) -> np.ndarray:
        return correlation_table(self.samples)


def correlation_table(samples: Sequence[Sample]) -> np.ndarray:
    """(runs, pairs) upper triangles over the kept volumes; zero where a parcel is uncovered."""
    pairs = np.triu_indices(len(samples[0].source.labels), 1)
    table = feature_table(len(samples), len(pairs[0]))
    for row, sample in enumerate(samples):
        run = sample.read()
        table[row] = np.nan_to_num(np.corrcoef(run.series[run.kept].T)[pairs])
    return table
