"""Ridge regression on many features, in memory that does not grow with the cohort."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bids_app.io.spilled import SpillFile
from bids_app.io.threads import original_blas_threads

# In units of a row's mean squared length.
PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)
INNER_FOLDS = 5
_TOLERANCE = 2e-3
_MAX_STEPS = 300


@dataclass(frozen=True)
class RidgeFit:
    """`features @ weights + intercept` is a logit for a binary target, and else an estimate.

    `unseen` holds each row's score from a fit without its person.
    """

    weights: np.ndarray
    intercept: float
    unseen: np.ndarray
    penalty: float


def feature_table(rows: int, columns: int) -> np.ndarray:
    """Zeros in a temporary file, which the system keeps in memory as far as there is room."""
    return SpillFile().mapped((rows, columns))


@original_blas_threads()
def fit_ridge(
    features: np.ndarray,
    targets: np.ndarray,
    people: np.ndarray,
    binary: bool,
    ignore: np.ndarray | None = None,
    refine: Callable[[np.ndarray], np.ndarray] = np.asarray,
    relatives: np.ndarray | None = None,
) -> RidgeFit:
    """Fit with the penalty and the output scale that inner folds of whole families favour.

    Parameters
    ----------
    features : (rows, columns) float32, centred
    targets, people : (rows,)
        Each person counts once, however many rows they have.
    ignore : (directions, columns), optional
        Changes of the features that must leave the score as it is.
    refine : optional
        Applied to the (columns,) weights of every fit, those of the inner folds too.
    relatives : (rows,), optional
        Rows with one number stay in one inner fold. By default, those of one person.
    """
    _, person, repeats = np.unique(people, return_inverse=True, return_counts=True)
    fold = inner_folds(targets, person if relatives is None else relatives)
    counts = (1 / repeats[person]).astype(np.float32)
    unit = max(float(np.einsum("ij,ij->i", features, features).mean()), 1e-12)
    basis = np.zeros((0, features.shape[1]), np.float32)
    if ignore is not None and len(ignore):
        _, sizes, directions = np.linalg.svd(ignore, full_matrices=False)
        basis = directions[sizes > 1e-4 * unit**0.5].astype(np.float32)

    def allowed(weights: np.ndarray) -> np.ndarray:
        return weights - (weights @ basis.T) @ basis

    def solve(row_weights: np.ndarray, penalties: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(fits, columns) weights and (fits, rows) scores, for (fits, rows) weights of rows."""

        def mean(values: np.ndarray) -> np.ndarray:
            return (row_weights * values).sum(1, keepdims=True) / row_weights.sum(1, keepdims=True)

        def back(values: np.ndarray) -> np.ndarray:
            return allowed((row_weights * (values - mean(values))).astype(np.float32) @ features)

        ridge = (unit * penalties[:, None]).astype(np.float32)
        weights = _conjugate_gradients(lambda w: back(w @ features.T) + ridge * w, back(targets))
        weights = allowed(np.array([refine(row) for row in weights]))
        scores = weights @ features.T
        return weights, scores - mean(scores)

    inside = np.arange(INNER_FOLDS)[:, None] != fold
    trials = solve(np.tile(inside * counts, (len(PENALTIES), 1)), np.repeat(PENALTIES, INNER_FOLDS))
    unseen = trials[1].reshape(len(PENALTIES), INNER_FOLDS, -1)[:, fold, np.arange(len(fold))]
    deviations = targets - np.average(targets, weights=counts)
    covariances = (unseen * deviations) @ counts
    best = int(np.argmax(covariances / np.sqrt(unseen**2 @ counts + 1e-30)))
    weights, _ = solve(counts[None], np.array([PENALTIES[best]]))
    (variance, covariance), (_, spread) = np.cov(unseen[best], targets, aweights=counts, ddof=0)
    mean = float(np.average(targets, weights=counts))
    slope, intercept = output_scale(variance, covariance, mean, spread, binary)
    centre = float(np.average(features @ weights[0], weights=counts))
    return RidgeFit(
        slope * weights[0],
        intercept - slope * centre,
        slope * unseen[best] + intercept,
        PENALTIES[best],
    )


def inner_folds(targets: np.ndarray, relatives: np.ndarray) -> np.ndarray:
    """(rows,) folds of whole families, dealt out in the order of their mean targets.

    Unlike scikit-learn's splitters, this stratifies a continuous target too, and takes any number
    of families.
    """
    family = np.unique(relatives, return_inverse=True)[1]
    means = np.bincount(family, targets) / np.bincount(family)
    return (np.argsort(np.argsort(means, kind="stable")) % INNER_FOLDS)[family]


def output_scale(
    variance: float, covariance: float, mean: float, spread: float, binary: bool
) -> tuple[float, float]:
    """Slope and intercept by least squares, or for a logit by linear discriminant analysis.

    They are for centred scores of this `variance`, which have this `covariance` with a target of
    this `mean` and of the variance `spread`.
    """
    # Scores that predict nothing keep their order, on a small scale.
    slope = max(covariance / (variance + 1e-30), 0.1)
    if not binary:
        return float(slope), float(mean)
    slope /= max(spread - slope * covariance, 0.05 * spread)
    midpoint = covariance / spread * (0.5 - mean)
    return float(slope), float(np.log(mean / (1 - mean)) - slope * midpoint)


def _conjugate_gradients(
    multiply: Callable[[np.ndarray], np.ndarray], right: np.ndarray
) -> np.ndarray:
    """Solve `multiply(x) = right` for each row at once. The operator is positive definite."""

    def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", a, b)[:, None] + np.float32(1e-30)

    solution, residual, direction = np.zeros_like(right), right.copy(), right.copy()
    error = start = dot(residual, residual)
    for _ in range(_MAX_STEPS):
        if not (unsolved := error > _TOLERANCE**2 * start + 1e-29).any():
            break
        product = multiply(direction)
        step = unsolved * error / dot(direction, product)
        solution += step * direction
        residual -= step * product
        error, previous = dot(residual, residual), error
        direction = residual + unsolved * error / previous * direction
    return solution
