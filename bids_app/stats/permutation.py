"""Family-wise error control: the network-based statistic and the maximum statistic.

The network-based statistic (Zalesky et al., 2010) is the number of edges in a connected component
of edges that pass `EDGE_P`. The maximum statistic is the smallest p of any edge. Their null
distributions come from Freedman and Lane's (1983) permutations within strata or, where rows are
clustered, from a wild cluster bootstrap (Cameron, Gelbach and Miller, 2008).
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtri, stdtr, stdtrit

from bids_app.io.threads import blas_threads
from bids_app.stats.design import Design, orthonormal
from bids_app.stats.edges import Edges
from bids_app.stats.glm import Effects, complete_data_df, influence
from bids_app.stats.least_squares import Solution
from bids_app.stats.sandwich import membership

# The component-forming threshold, and the share of people who must have an edge for it to count.
EDGE_P = 0.001
MIN_PRESENT = 0.8
# The largest R^2 of the covariates on permuted residuals for which `FreedmanLane` screens edges.
_MAX_CHANCE_R2 = 0.2
# Limits on memory: rows of one matrix product, and values gathered for exact refits.
_PERMUTED_ROWS, _BOOTSTRAP_DRAWS, _REFIT_VALUES = 1024, 512, 2**15
# The permuted basis is kept between blocks up to this size. That saves a sixth of a large fit.
_CACHED_BYTES = 48 * 2**20

# A batch of null draws: the tested column, the index of the first draw, and as (draws, edges) the
# ratio (t / critical t)^2 and a number with the sign of t.
NullBatch = tuple[int, int, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Component:
    """Connected edges that all pass `EDGE_P` with one sign: +1 or -1."""

    sign: int
    edges: np.ndarray


def find_components(edges: Edges, effects: Effects, level: int, people: int) -> list[Component]:
    """The observed components of one tested column, largest first."""
    effects = effects.of_level(level)
    edge = np.flatnonzero((effects.p < EDGE_P) & (effects.n / people >= MIN_PRESENT))
    is_increase = effects.estimate[edge] > 0
    labels = _component_labels(edges, edge, is_increase.astype(int))
    components = [
        Component(1 if is_increase[labels == label][0] else -1, edge[labels == label])
        for label in np.unique(labels)
    ]
    return sorted(components, key=lambda component: -len(component.edges))


def _component_labels(edges: Edges, edge: np.ndarray, graph: np.ndarray) -> np.ndarray:
    """The component of each listed edge, for many graphs at once; direction is ignored."""
    ends = np.stack([graph.astype(np.int64) * edges.parcels + end[edge] for end in edges.ends])
    nodes, renumbered = np.unique(ends.ravel(), return_inverse=True)
    sources, targets = renumbered.reshape(ends.shape)
    links = sparse.coo_array((np.ones(len(edge)), (sources, targets)), shape=(len(nodes),) * 2)
    return connected_components(links, directed=False)[1][sources]


def familywise_p(size: int, null_sizes: Sequence[np.ndarray]) -> float:
    """p of a component, corrected over bands that each have (draws,) largest `null_sizes`."""
    null = np.max(null_sizes, axis=0)
    return float((1 + (null >= size).sum()) / (1 + len(null)))


def familywise_edge_p(p: np.ndarray, null_p: Sequence[np.ndarray]) -> np.ndarray:
    """Edges' p, corrected over all edges of bands that each have (draws,) smallest `null_p`."""
    null = np.sort(np.min(null_p, axis=0))
    return (1 + np.searchsorted(null, p * (1 + 1e-4), side="right")) / (1 + len(null))


def draw_permutations(strata: np.ndarray, permutations: int, seed: int) -> np.ndarray:
    """(permutations, people) indices that permute people within their strata."""
    generator = np.random.default_rng(seed)
    indices = np.empty((permutations, len(strata)), dtype=np.int32)
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum).astype(np.int32)
        indices[:, rows] = generator.permuted(np.tile(rows, (permutations, 1)), axis=1)
    return indices


def draw_sign_flips(clusters: np.ndarray, draws: int, seed: int) -> np.ndarray:
    """(draws, clusters) Rademacher weights: +1 or -1."""
    generator = np.random.default_rng(seed)
    return 2 * generator.integers(2, size=(draws, clusters.max() + 1), dtype=np.int8) - 1


class NullDistribution:
    """Accumulates both null distributions over blocks of edges.

    `draws` are permutations or, for a design with clusters, sign flips. Their matrix products use
    so many `threads`.
    """

    def __init__(self, design: Design, draws: np.ndarray, threads: int = 1) -> None:
        self._threads, self._df = threads, complete_data_df(design)
        if design.clusters is not None:  # The bootstrap loses no degrees of freedom to covariates.
            self._df = np.maximum(design.sandwich.effective_n_clusters - 1, self._df)
        self._critical = -stdtrit(self._df, EDGE_P / 2)
        method = FreedmanLane if design.clusters is None else WildBootstrap
        self._method = method(design, draws, self._critical)
        # For each tested column, the (graph, edge) of all that pass. A draw has a graph per sign.
        self._suprathreshold: list[list[np.ndarray]] = [[] for _ in design.tested]
        self._max_ratio = np.zeros((len(design.tested), len(draws)))

    def add(self, solution: Solution, start: int) -> None:
        """Take the design's fit to one block, whose first edge has the index `start`."""
        residuals, present = solution.residuals(with_contrast=False), solution.outcomes.present
        batches = self._method.null_t(residuals, present, present.mean(axis=0) >= MIN_PRESENT)
        with blas_threads(self._threads):
            for level, first, ratios, signed in batches:
                largest = self._max_ratio[level, first : first + len(ratios)]
                np.maximum(largest, ratios.max(axis=1), out=largest)
                draw, edge = np.divmod(np.flatnonzero(ratios > 1), ratios.shape[1])
                graph = 2 * (first + draw) + (signed[draw, edge] > 0)
                self._suprathreshold[level].append(np.stack([graph, start + edge]).astype(np.int32))

    def smallest_p(self) -> np.ndarray:
        """(tested, draws) p of the largest |t| of any edge."""
        return 2 * stdtr(self._df[:, None], -self._critical[:, None] * np.sqrt(self._max_ratio))

    def largest_components(self, edges: Edges) -> np.ndarray:
        """(tested, draws) edges in the largest component of either sign."""
        largest = np.zeros(self._max_ratio.shape, dtype=int)
        for row, passing in zip(largest, self._suprathreshold, strict=True):
            graph, edge = np.hstack(passing)
            labels = _component_labels(edges, edge, graph)
            np.maximum.at(row, graph // 2, np.bincount(labels)[labels])
        return largest


class FreedmanLane:
    """Null t values, from refitting the full model to permuted residuals of the reduced model.

    Permuting an orthonormal basis Q of the design instead gives the same t, and turns all refits
    into one matrix product. For residuals e of unit length, and the direction q of a tested column,

        t^2 = df (q' e)^2 / (1 - |Q' e|^2).

    The strata's intercepts drop out, as permutations keep them. `critical` is the (tested,) t of
    `EDGE_P`.

    In a large cohort, the covariates' part of |Q' e|^2 is small: about chi^2 / df. If twice its
    quantile at 1e-9 is under `_MAX_CHANCE_R2`, edges are screened with its expected value, and it
    is computed only where it could move a t across `critical` or make it the draw's largest.
    """

    def __init__(self, design: Design, permutations: np.ndarray, critical: np.ndarray) -> None:
        self._design, self._permutations = design, permutations
        self._basis, self._directions = (part.astype(np.float32) for part in _basis(design))
        n_tested, df = len(design.tested), design.degrees_of_freedom
        self._gain = 1 + df / critical**2
        squares = (self._directions @ self._basis[:n_tested]) ** 2
        sizes = np.bincount(design.strata)
        by_stratum = np.array([np.bincount(design.strata, row) / sizes for row in squares])
        self._information = by_stratum[:, design.strata]
        n_nuisance = len(self._basis) - n_tested
        self._margin = 2 * float(chdtri(n_nuisance, 1e-9)) / df if n_nuisance else np.inf
        self._n_computed = n_tested if self._margin < _MAX_CHANCE_R2 else len(self._basis)
        self._expected_r2 = (len(self._basis) - self._n_computed) / df
        self._max_ratio = np.zeros((n_tested, len(permutations)), np.float32)
        self._cached = None
        if self._basis.nbytes * len(permutations) <= _CACHED_BYTES:
            self._cached = self._basis.take(permutations, axis=1)

    def null_t(
        self, residuals: np.ndarray, present: np.ndarray, usable: np.ndarray
    ) -> Iterator[NullBatch]:
        """For (people, edges) `residuals`. Edges that are not `usable` get a t of 0."""
        if (self._design.weights != 1).any():
            residuals = residuals * np.sqrt(self._design.weights)[:, None]
        lengths = np.sqrt(np.einsum("ie,ie->e", residuals, residuals))
        unit = residuals.astype(np.float32, order="F")
        unit *= (1 / np.where(usable & (lengths > 0), lengths, np.inf)).astype(np.float32)
        # Missing values count as zeros. Their strata may hold more or less information on the
        # contrast than the rest do, which would change the variance of the null t.
        information = np.maximum(self._information @ present, 1e-12)
        gains = (self._gain[:, None] * present.mean(axis=0) / information - 1).astype(np.float32)
        step = max(1, _PERMUTED_ROWS // self._n_computed)
        for first in range(0, len(self._permutations), step):
            basis = self._permuted(np.s_[: self._n_computed], np.s_[first : first + step])
            loadings = (basis.reshape(-1, len(unit)) @ unit).reshape(*basis.shape[:2], -1)
            rss = np.einsum("kpe,kpe->pe", loadings, loadings)
            np.subtract(1 - self._expected_r2, rss, out=rss)
            rss.clip(1e-12, 1, out=rss)
            tested = loadings[: len(gains)]
            if len(gains) > 1:
                tested = np.tensordot(self._directions, tested, 1)
            for level, (gain, estimates) in enumerate(zip(gains, tested, strict=True)):
                ratios = estimates**2
                ratios *= gain
                ratios /= rss
                if self._expected_r2:
                    self._refit_borderline(ratios, rss, unit, level, first)
                yield level, first, ratios, estimates

    def _permuted(self, rows: slice, draws: slice | np.ndarray) -> np.ndarray:
        """(rows, draws, people) of the basis."""
        if self._cached is not None:
            return self._cached[rows, draws]
        return self._basis[rows].take(self._permutations[draws], axis=1)

    def _refit_borderline(
        self, ratios: np.ndarray, rss: np.ndarray, unit: np.ndarray, level: int, first: int
    ) -> None:
        """Make exact, in place, the `ratios` that can decide a result."""
        draw, edge = np.divmod(np.flatnonzero(ratios > 1 - self._margin), ratios.shape[1])
        near, assumed, largest = ratios[draw, edge], rss[draw, edge], self._max_ratio[level]
        may_fail = near * assumed <= assumed + self._expected_r2
        matters = may_fail | (near > (1 - self._margin) * largest[first + draw])
        draw, edge, near, assumed = (part[matters] for part in (draw, edge, near, assumed))
        r2, step = np.empty_like(near), max(1, _REFIT_VALUES // len(unit))
        for start in range(0, len(near), step):
            some = np.s_[start : start + step]
            nuisance = self._permuted(np.s_[self._n_computed :], first + draw[some])
            r2[some] = (np.vecdot(nuisance, unit.T[edge[some]]) ** 2).sum(axis=0)
        ratios[draw, edge] = exact = near * assumed / (assumed + self._expected_r2 - r2)
        np.maximum.at(largest, first + draw, exact)


def _basis(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """The (k, people) orthonormal rows Q that permutations change, those of the contrast first.

    Also (tested, tested): each tested column's direction q, in terms of those first rows.
    """
    root = np.sqrt(design.weights)[:, None]
    intercepts = root * (design.strata[:, None] == np.unique(design.strata))
    intercepts /= np.linalg.norm(intercepts, axis=0)
    columns = root * design.columns
    columns -= intercepts @ (intercepts.T @ columns)
    nuisance, tested = orthonormal(columns[:, : design.tested[0]]), columns[:, design.tested]
    contrast, triangle = np.linalg.qr(tested - nuisance @ (nuisance.T @ tested))
    directions = np.linalg.inv(triangle)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    has_unequal_weights = [np.ptp(root[rows]) > 0 for rows in design.stratum_rows]
    return np.vstack([contrast.T, nuisance.T, intercepts.T[has_unequal_weights]]), directions


class WildBootstrap:
    """Null cluster-robust t values, from flipping the signs of whole clusters' residuals.

    With the reduced model's residuals e, u_g = c_g' e_g and signs s_g, a draw's estimate is
    S = sum s_g u_g. Fitting it takes w_g S from each term, where w_g is the cluster's share of
    sum c^2, so its variance is

        sum (s_g u_g - w_g S)^2 / (1 - sum w_g^2).

    The covariates are not refitted. For pairs, this is the paired t-test's sign-flipping test.
    """

    def __init__(self, design: Design, signs: np.ndarray, critical: np.ndarray) -> None:
        assert design.clusters is not None
        self._members, self._signs = membership(design.clusters), signs
        self._influence, self._critical = influence(design), critical

    def null_t(
        self, residuals: np.ndarray, present: np.ndarray, usable: np.ndarray
    ) -> Iterator[NullBatch]:
        """For (people, edges) `residuals`. Edges that are not `usable` get a t of 0."""
        for level, c in enumerate(self._influence.T):
            u = self._members @ (c[:, None] * residuals)
            lengths = np.linalg.norm(u, axis=0)
            u /= np.where(usable & (lengths > 0), lengths, np.inf)
            w = self._members @ (c[:, None] ** 2 * present)
            w /= np.maximum(w.sum(axis=0), np.finfo(float).tiny)
            w_squared = (w**2).sum(axis=0).astype(np.float32)
            gain = (1 - w_squared) / np.float32(self._critical[level] ** 2)
            u, cross = u.astype(np.float32), (2 * u * w).astype(np.float32)
            for first in range(0, len(self._signs), _BOOTSTRAP_DRAWS):
                signs = self._signs[first : first + _BOOTSTRAP_DRAWS].astype(np.float32)
                estimates = signs @ u
                variances = 1 + estimates * (estimates * w_squared - signs @ cross)
                yield level, first, gain * estimates**2 / np.maximum(variances, 1e-6), estimates
