"""AWS, PS-NET's classifier: a sparse linear model for each network, and their weighted sum.

With network k's (people, features) F_k, and z_k = F_k w_k, it minimises

    sum_k  mean (y - z_k)^2 / 2 + gamma |w_k|_1 + rho |w_k|^2 / 2 + alpha z_k' L z_k / 2.

L is the Laplacian of a graph of the training people, which is learned in turn with the w_k. It
only shapes the weights, and is then forgotten.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse
from scipy.spatial import KDTree

from bids_app.models.ridge import INNER_FOLDS, inner_folds, output_scale

_NEIGHBOURS = 10
_STEPS = 60
# Strength of the shrinkage to uniform network weights, as a pseudo-sample size.
_EQUAL_WEIGHTS_PRIOR = 300


@dataclass(frozen=True)
class Penalties:
    """gamma, rho and alpha, for features of about unit variance and a target that has it.

    `refinements` more fits follow the first, each on `refined_share` of the features before.
    """

    sparsity: float
    ridge: float
    graph: float
    network_weights: bool
    refinements: int
    refined_share: float


@dataclass(frozen=True)
class Classifier:
    """(networks, features) `weights` in the features' own units, and their `importance`.

    The weights include those of the networks. `refinements` is how many served best.
    """

    weights: np.ndarray
    intercept: float
    importance: np.ndarray
    refinements: int


def fit_classifier(
    features: np.ndarray,
    targets: np.ndarray,
    relatives: np.ndarray,
    binary: bool,
    penalties: Penalties,
) -> Classifier:
    """Fit on a row for each person: centred (people, networks, features), and (people,) values.

    Inner folds of whole families give the networks' weights, the number of refinements
    (algorithm S1) and the scale of the score.
    """
    spread = features.std(axis=0)
    spread = np.where(spread > 1e-6, spread, np.inf)
    scaled = np.ascontiguousarray((features / spread).transpose(1, 0, 2), np.float32)
    standardised = ((targets - targets.mean()) / (targets.std() or 1)).astype(np.float32)
    fold = inner_folds(targets, relatives)
    out_of_fold = np.zeros((penalties.refinements + 1, *scaled.shape[:2]))
    for number in range(min(INNER_FOLDS, fold.max() + 1) if fold.any() else 0):
        inside = fold != number
        fits = refine(scaled[:, inside], standardised[inside], penalties, penalties.refinements)
        others = scaled[:, ~inside] - scaled[:, inside].mean(axis=1, keepdims=True)
        out_of_fold[:, :, ~inside] = np.einsum("knf,rkf->rkn", others, np.array(fits))
    shares = [
        network_weights(scores, standardised, penalties.network_weights) for scores in out_of_fold
    ]
    totals = np.einsum("rk,rkn->rn", np.array(shares), out_of_fold)
    best = int(np.argmax(totals @ standardised / np.sqrt((totals**2).sum(axis=1) + 1e-30)))
    weights = shares[best][:, None] * refine(scaled, standardised, penalties, best)[-1]
    (variance, covariance), (_, size) = np.cov(totals[best], targets, ddof=0)
    slope, intercept = output_scale(variance, covariance, targets.mean(), size, binary)
    return Classifier(slope * weights / spread, intercept, np.abs(weights), best)


def refine(
    features: np.ndarray, targets: np.ndarray, penalties: Penalties, refinements: int
) -> list[np.ndarray]:
    """The (networks, features) weights of the first fit and of each refinement.

    `features` is (networks, people, features). The graph is learned again after each fit.
    """
    features = features - features.mean(axis=1, keepdims=True)
    people = features.shape[1]
    gram, products = features.mT @ features / people, targets @ features / people
    allowed = np.ones(products.shape, bool)
    weights = sparse_fit(gram, products, penalties, allowed, np.zeros_like(products))
    fits: list[np.ndarray] = []
    for _ in range(refinements + 1):
        if fits:
            sizes = np.abs(weights)
            allowed &= sizes >= np.quantile(sizes[allowed], 1 - penalties.refined_share)
        curvature = gram
        if penalties.graph:
            graph = neighbour_graph(np.einsum("knf,kf->nk", features, weights))
            laplacian = sparse.csgraph.laplacian((graph + graph.T) / 2).tocsr().astype(np.float32)
            rough = features.mT @ np.stack([laplacian @ block for block in features])
            curvature = gram + penalties.graph * rough / people
        weights = sparse_fit(curvature, products, penalties, allowed, weights)
        fits.append(weights)
    return fits


def sparse_fit(
    gram: np.ndarray,
    products: np.ndarray,
    penalties: Penalties,
    allowed: np.ndarray,
    start: np.ndarray,
) -> np.ndarray:
    """Minimise w'Gw / 2 - b'w + gamma |w|_1 + rho |w|^2 / 2 for each network's G and b.

    These are proximal gradient steps with Nesterov's momentum for a strongly convex loss. The
    Frobenius norm of G bounds its largest eigenvalue.
    """
    largest = np.linalg.norm(gram, axis=(1, 2))[:, None] + penalties.ridge
    root = np.sqrt(penalties.ridge / largest)
    weights = ahead = start
    for _ in range(_STEPS):
        slope = (gram @ ahead[..., None])[..., 0] - products + penalties.ridge * ahead
        moved = ahead - slope / largest
        shrunk = np.maximum(np.abs(moved) - penalties.sparsity / largest, 0)
        previous, weights = weights, np.sign(moved) * shrunk * allowed
        ahead = weights + (1 - root) / (1 + root) * (weights - previous)
    return weights


def neighbour_graph(points: np.ndarray) -> sparse.csr_array:
    """(people, people) adaptive neighbours of (people, dimensions) points. Rows sum to one.

    Row i minimises sum_j d_ij s_ij + beta_i s_ij^2 for squared distances d, with the beta_i that
    leaves n neighbours. So s_ij is in proportion to how much nearer j is than neighbour n + 1.
    """
    people = len(points)
    count = min(_NEIGHBOURS, people - 2)
    if count < 1:
        return sparse.csr_array((people, people))
    distances, nearest = KDTree(points).query(points, count + 2)
    margins = distances[:, -1:] ** 2 - distances[:, 1:-1] ** 2 + 1e-12
    shares = margins / margins.sum(axis=1, keepdims=True)
    entries = shares.ravel(), nearest[:, 1:-1].ravel(), count * np.arange(people + 1)
    return sparse.csr_array(entries, shape=(people, people))


def network_weights(out_of_fold: np.ndarray, targets: np.ndarray, adaptive: bool) -> np.ndarray:
    """(networks,) weights >= 0 that sum to one, from (networks, people) out-of-fold scores.

    They are non-negative least squares, shrunk toward the best uniform weights.
    """
    count, total = len(out_of_fold), out_of_fold.sum(axis=0)
    if not adaptive or total @ targets <= 0:
        return np.full(count, 1 / count)
    equal = np.full(count, total @ targets / (total @ total))
    pull = np.sqrt(_EQUAL_WEIGHTS_PRIOR * np.mean(out_of_fold**2))
    design = np.vstack([out_of_fold.T, pull * np.eye(count)])
    weights = optimize.nnls(design, np.append(targets, pull * equal))[0]
    return weights / weights.sum()
