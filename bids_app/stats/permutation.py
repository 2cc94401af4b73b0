"""The network-based and the maximum statistic, by permutations or a bootstrap of clusters."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import chdtri, stdtr, stdtrit
from threadpoolctl import ThreadpoolController

from bids_app.stats.clusters import membership
from bids_app.stats.design import Design, orthonormal
from bids_app.stats.edges import Edges
from bids_app.stats.equations import Solution
from bids_app.stats.linear import Effects, complete_df, influence

# MERGED: The null distribution of t, by permuting the residuals of the model without the
# MERGED: contrast.

_ROWS_AT_ONCE = 1024
_MOST_EXPLAINED = 0.2
_KEPT_BYTES = 48 * 2**20
_EXACT_VALUES = 2**15


class FreedmanLane:
    """Freedman-Lane refits the whole model to shuffled residuals of the one without the contrast.

    Shuffling an orthonormal basis of the model instead gives the same t, and turns all the refits
    into one matrix product, which all levels share. The strata's intercepts drop out, as shuffles
    keep them. `critical` is the (tested,) t of `EDGE_P`.

    In a large cohort the covariates explain little of shuffled residuals: about chi^2 / df. If
    twice its quantile at 1e-9 is under `_MOST_EXPLAINED`, their share is worked out only where it
    could move a t across `critical` or make it the draw's largest, and elsewhere taken at its mean.
    """

    def __init__(self, design: Design, orders: np.ndarray, critical: np.ndarray) -> None:
        self._design, self._orders = design, orders
        self._basis, self._directions = (part.astype(np.float32) for part in _basis(design))
        self._gain = 1 + design.degrees_of_freedom / critical**2
        squares = (self._directions @ self._basis[: len(design.tested)]) ** 2
        sizes = np.bincount(design.strata)
        in_strata = np.array([np.bincount(design.strata, row) / sizes for row in squares])
        self._information = in_strata[:, design.strata]
        others, df = len(self._basis) - len(design.tested), design.degrees_of_freedom
        self._margin = 2 * float(chdtri(others, 1e-9)) / df if others else np.inf
        self._exact = len(design.tested) if self._margin < _MOST_EXPLAINED else len(self._basis)
        self._expected = (len(self._basis) - self._exact) / df
        self._largest = np.zeros((len(design.tested), len(orders)), np.float32)
        self._kept = None
        if self._basis.nbytes * len(orders) <= _KEPT_BYTES:
            self._kept = self._basis.take(orders, axis=1)

    def draw(
        self, left: np.ndarray, present: np.ndarray, usable: np.ndarray
    ) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
        """For (people, edges) residuals, batches of draws of the (edges,) `usable` ones.

        Each is the tested column, the first draw's number, and as (draws, edges) the square of
        t / `critical` and a number with the sign of t.
        """
        if (self._design.weights != 1).any():
            left = left * np.sqrt(self._design.weights)[:, None]
        lengths = np.sqrt(np.einsum("ie,ie->e", left, left))
        scales = 1 / np.where(usable & (lengths > 0), lengths, np.inf)
        unit = left.astype(np.float32, order="F")
        unit *= scales.astype(np.float32)
        # Missing people count as zeros. Their strata may say more or less about the contrast
        # than the rest do, which would change the spread of the null t.
        spread = np.maximum(self._information @ present, 1e-12)
        gains = (self._gain[:, None] * present.mean(axis=0) / spread - 1).astype(np.float32)
        step = max(1, _ROWS_AT_ONCE // self._exact)
        for first in range(0, len(self._orders), step):
            shuffled = self._shuffled(np.s_[: self._exact], np.s_[first : first + step])
            loadings = (shuffled.reshape(-1, len(unit)) @ unit).reshape(*shuffled.shape[:2], -1)
            unexplained = np.einsum("kpe,kpe->pe", loadings, loadings)
            np.subtract(1 - self._expected, unexplained, out=unexplained)
            unexplained.clip(1e-12, 1, out=unexplained)
            tested = loadings[: len(gains)]
            if len(gains) > 1:
                tested = np.tensordot(self._directions, tested, 1)
            for level, (gain, b) in enumerate(zip(gains, tested, strict=True)):
                ratios = b**2  # t^2 = df b^2 / unexplained
                ratios *= gain
                ratios /= unexplained
                if self._expected:
                    self._make_exact(ratios, unexplained, unit, level, first)
                yield level, first, ratios, b

    def _shuffled(self, rows: slice, draws: slice | np.ndarray) -> np.ndarray:
        """(rows, draws, people) of the basis."""
        if self._kept is not None:
            return self._kept[rows, draws]
        return self._basis[rows].take(self._orders[draws], axis=1)

    def _make_exact(
        self, ratios: np.ndarray, unexplained: np.ndarray, unit: np.ndarray, level: int, first: int
    ) -> None:
        """Correct, in place, the `ratios` that decide a result. `unit` is (people, edges)."""
        draw, edge = np.divmod(np.flatnonzero(ratios > 1 - self._margin), ratios.shape[1])
        near, assumed, largest = ratios[draw, edge], unexplained[draw, edge], self._largest[level]
        may_fail = near * assumed <= assumed + self._expected
        matters = may_fail | (near > (1 - self._margin) * largest[first + draw])
        draw, edge, near, assumed = (part[matters] for part in (draw, edge, near, assumed))
        explained, step = np.empty_like(near), max(1, _EXACT_VALUES // len(unit))
        for start in range(0, len(near), step):
            some = np.s_[start : start + step]
            shuffled = self._shuffled(np.s_[self._exact :], first + draw[some])
            explained[some] = (np.vecdot(shuffled, unit.T[edge[some]]) ** 2).sum(axis=0)
        ratios[draw, edge] = exact = near * assumed / (assumed + self._expected - explained)
        np.maximum.at(largest, first + draw, exact)


def _basis(design: Design) -> tuple[np.ndarray, np.ndarray]:
    """(k, people) orthonormal rows that shuffles move, those of the contrast first.

    Also (tested, tested): the unit direction that each tested column's t has among those first.
    """
    root = np.sqrt(design.weights)[:, None]
    intercepts = root * (design.strata[:, None] == np.unique(design.strata))
    intercepts /= np.linalg.norm(intercepts, axis=0)
    columns = root * design.columns
    columns -= intercepts @ (intercepts.T @ columns)
    others, tested = orthonormal(columns[:, : design.tested[0]]), columns[:, design.tested]
    contrast, triangle = np.linalg.qr(tested - others @ (others.T @ tested))
    directions = np.linalg.inv(triangle)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    moved = [np.ptp(root[rows]) > 0 for rows in design.stratum_rows]
    return np.vstack([contrast.T, others.T, intercepts.T[moved]]), directions


# MERGED: The null distribution of cluster-robust t, by a wild bootstrap that flips whole
# MERGED: clusters.

_DRAWS_AT_ONCE = 512


def draw_signs(clusters: np.ndarray, draws: int, seed: int) -> np.ndarray:
    """(draws, clusters) of +1 and -1."""
    generator = np.random.default_rng(seed)
    return 2 * generator.integers(2, size=(draws, clusters.max() + 1), dtype=np.int8) - 1


class WildBootstrap:
    """Each cluster's residuals under the null hypothesis keep or change their sign together.

    With u_g = c_g' e_g and signs s_g, a draw's estimate is S = sum s_g u_g. Fitting it takes
    w_g S from each term, where w_g is the cluster's share of sum c^2, so its variance is
    sum (s_g u_g - w_g S)^2 / (1 - sum w_g^2). The covariates are not fitted again. For pairs
    this is exactly the paired t-test with each pair's order flipped.
    """

    def __init__(self, design: Design, signs: np.ndarray, critical: np.ndarray) -> None:
        assert design.clusters is not None
        self._members, self._signs = membership(design.clusters), signs
        self._influence, self._critical = influence(design), critical

    def draw(
        self, left: np.ndarray, present: np.ndarray, usable: np.ndarray
    ) -> Iterator[tuple[int, int, np.ndarray, np.ndarray]]:
        """As `freedman_lane.FreedmanLane.draw`."""
        for level, weights in enumerate(self._influence.T):
            terms = self._members @ (weights[:, None] * left)
            lengths = np.linalg.norm(terms, axis=0)
            terms /= np.where(usable & (lengths > 0), lengths, np.inf)
            shares = self._members @ (weights[:, None] ** 2 * present)
            shares /= np.maximum(shares.sum(axis=0), np.finfo(float).tiny)
            concentration = (shares**2).sum(axis=0).astype(np.float32)
            gain = (1 - concentration) / np.float32(self._critical[level] ** 2)
            terms, weighted = terms.astype(np.float32), (2 * terms * shares).astype(np.float32)
            for first in range(0, len(self._signs), _DRAWS_AT_ONCE):
                signs = self._signs[first : first + _DRAWS_AT_ONCE].astype(np.float32)
                estimates = signs @ terms
                variances = 1 + estimates * (estimates * concentration - signs @ weighted)
                yield level, first, gain * estimates**2 / np.maximum(variances, 1e-6), estimates


# MERGED: The network-based and the maximum statistic, by permutations or a bootstrap of clusters.

EDGE_P = 0.001
MIN_PRESENT = 0.8


@dataclass(frozen=True)
class Component:
    """Connected edges that all pass `EDGE_P` with one sign: +1 or -1."""

    sign: int
    edges: np.ndarray


def draw_orders(strata: np.ndarray, permutations: int, seed: int) -> np.ndarray:
    """(permutations, people): shuffles that keep everybody in their stratum."""
    generator = np.random.default_rng(seed)
    orders = np.empty((permutations, len(strata)), dtype=np.int32)
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum).astype(np.int32)
        orders[:, rows] = generator.permuted(np.tile(rows, (permutations, 1)), axis=1)
    return orders


class NullEdges:
    """What chance gives in each draw, gathered block by block.

    `draws` come from `draw_orders`, or for a design with clusters from `bootstrap.draw_signs`.
    Their matrix products may use so many `threads`.
    """

    def __init__(self, design: Design, draws: np.ndarray, threads: int = 1) -> None:
        self._threads, self._df = threads, complete_df(design)
        if design.clusters is not None:  # The draws lose no degrees of freedom to covariates.
            self._df = np.maximum(design.sandwich.carrying - 1, self._df)
        self._critical = -stdtrit(self._df, EDGE_P / 2)
        method = FreedmanLane if design.clusters is None else WildBootstrap
        self._method = method(design, draws, self._critical)
        self._hits: list[list[np.ndarray]] = [[] for _ in design.tested]
        self._largest = np.zeros((len(design.tested), len(draws)))

    def add(self, solution: Solution, start: int) -> None:
        """Take the design's fit to one block, whose first edge has the index `start`."""
        left, present = solution.residuals(with_contrast=False), solution.outcomes.present
        batches = self._method.draw(left, present, present.mean(axis=0) >= MIN_PRESENT)
        with _libraries().limit(limits=self._threads, user_api="blas"):
            for level, first, ratios, signed in batches:
                largest = self._largest[level, first : first + len(ratios)]
                np.maximum(largest, ratios.max(axis=1), out=largest)
                draw, edge = np.divmod(np.flatnonzero(ratios > 1), ratios.shape[1])
                graph = 2 * (first + draw) + (signed[draw, edge] > 0)
                self._hits[level].append(np.stack([graph, start + edge]).astype(np.int32))

    def smallest_p(self) -> np.ndarray:
        """(tested, draws) p of the largest |t| of any edge."""
        return 2 * stdtr(self._df[:, None], -self._critical[:, None] * np.sqrt(self._largest))

    def largest_components(self, edges: Edges) -> np.ndarray:
        """(tested, permutations) edges in the largest component of either sign."""
        largest = np.zeros(self._largest.shape, dtype=int)
        for row, hits in zip(largest, self._hits, strict=True):
            graph, edge = np.hstack(hits)
            labels = _component_labels(edges, edge, graph)
            np.maximum.at(row, graph // 2, np.bincount(labels)[labels])
        return largest


def find_components(edges: Edges, effects: Effects, level: int, people: int) -> list[Component]:
    """The observed components of one tested column, largest first."""
    effects = effects.of_level(level)
    passing = (effects.p < EDGE_P) & (effects.n / people >= MIN_PRESENT)
    edge = np.flatnonzero(passing)
    rising = effects.estimate[edge] > 0
    labels = _component_labels(edges, edge, rising.astype(int))
    found = [
        Component(1 if rising[labels == label][0] else -1, edge[labels == label])
        for label in np.unique(labels)
    ]
    return sorted(found, key=lambda component: -len(component.edges))


def familywise_p(size: int, largest: Sequence[np.ndarray]) -> float:
    """How often chance gives a component of this size for any of the keys in `largest`."""
    null = np.max(largest, axis=0)
    return float((1 + (null >= size).sum()) / (1 + len(null)))


def familywise_edge_p(p: np.ndarray, smallest: Sequence[np.ndarray]) -> np.ndarray:
    """How often chance gives so small a p at any edge, of any of the keys in `smallest`."""
    null = np.sort(np.min(smallest, axis=0))
    return (1 + np.searchsorted(null, p * (1 + 1e-4), side="right")) / (1 + len(null))


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def _component_labels(edges: Edges, edge: np.ndarray, graph: np.ndarray) -> np.ndarray:
    """The component of each listed edge, for many graphs at once; direction is ignored."""
    ends = np.stack([graph.astype(np.int64) * edges.parcels + end[edge] for end in edges.ends])
    nodes, renumbered = np.unique(ends.ravel(), return_inverse=True)
    sources, targets = renumbered.reshape(ends.shape)
    links = sparse.coo_array((np.ones(len(edge)), (sources, targets)), shape=(len(nodes),) * 2)
    return connected_components(links, directed=False)[1][sources]
