"""Matrices as rows of edges, and the parcels and pairs of networks that pool them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from bids_app.stats.outcomes import Outcomes

# MERGED: Matrices as rows of edges, and the parcels and pairs of networks that pool them.


@dataclass(frozen=True)
class Edges:
    """All pairs of different parcels: both ways if `directed`, otherwise once."""

    parcels: int
    directed: bool

    @cached_property
    def mask(self) -> np.ndarray:
        """(parcels, parcels) bool; `matrix[mask]` lists the edges."""
        off_diagonal = ~np.eye(self.parcels, dtype=bool)
        return off_diagonal if self.directed else np.triu(off_diagonal)

    @cached_property
    def ends(self) -> tuple[np.ndarray, ...]:
        """Source and target parcel of each edge."""
        return np.nonzero(self.mask)

    def __len__(self) -> int:
        return len(self.ends[0])

    def as_matrix(self, values: np.ndarray) -> np.ndarray:
        """(parcels, parcels) from (edges,), with NaN on the diagonal."""
        matrix = np.full(self.mask.shape, np.nan)
        matrix.T[self.mask] = values
        matrix[self.mask] = values
        return matrix

    def by_parcel(self) -> sparse.csr_array:
        """(edges, parcels) membership. Of a directed matrix, only a parcel's column counts."""
        sources, targets = self.ends
        received = _membership(targets, self.parcels)
        return received if self.directed else received + _membership(sources, self.parcels)

    def by_network_pair(self, networks: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
        """(edges, pairs) membership and the (pairs, 2) networks, from (parcels,) integer codes."""
        pairs = np.stack([networks[end] for end in self.ends])
        if not self.directed:
            pairs.sort(axis=0)
        count = networks.max() + 1
        found, codes = np.unique(pairs[0] * count + pairs[1], return_inverse=True)
        return _membership(codes, len(found)), np.column_stack(np.divmod(found, count))


def combine_runs(rows: Sequence[np.ndarray], minutes: Sequence[float]) -> np.ndarray:
    """The mean of one person's runs by their duration, over the runs that have each value."""
    if len(rows) == 1:
        return rows[0]
    stacked = np.stack(rows)
    with np.errstate(invalid="ignore"):
        return np.asarray(minutes) @ np.nan_to_num(stacked) / (minutes @ np.isfinite(stacked))


def _membership(codes: np.ndarray, count: int) -> sparse.csr_array:
    return sparse.csr_array(
        (np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape=(len(codes), count)
    )


# MERGED: How many significant edges each parcel has.


def significant_by_parcel(edges: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """A row for each `parcel` with any, from a table of `source`, `target`, `t` and `q`."""
    found = edges[edges["q"] < alpha]
    source, target = (found[end].to_numpy(object) for end in ("source", "target"))
    is_up, is_pair = found["t"].to_numpy() > 0, source != target
    codes, names = pd.factorize(np.concatenate([source, target[is_pair]]))
    counts = np.bincount(codes)
    up = np.bincount(codes, np.concatenate([is_up, is_up[is_pair]])).astype(int)
    columns = {"parcel": names, "significant": counts, "increases": up, "decreases": counts - up}
    return pd.DataFrame(columns).sort_values("significant", ascending=False, kind="stable")


# MERGED: How many significant edges join each pair of networks.


def count_by_network(edges: pd.DataFrame, networks: Sequence[str], alpha: float) -> pd.DataFrame:
    """A row for each pair of networks that has a significant edge, in either direction.

    `edges` has `t`, `q`, and a `source` and a `target` whose category codes are positions in the
    (parcels,) `networks`.
    """
    names, codes = np.unique(networks, return_inverse=True)
    one, other = (codes[edges[end].cat.codes] for end in ("source", "target"))
    pairs = np.minimum(one, other) * len(names) + np.maximum(one, other)
    significant, rising = edges["q"].to_numpy() < alpha, edges["t"].to_numpy() > 0
    found = np.unique(pairs[significant])
    first, second = np.divmod(found, len(names))
    return pd.DataFrame(
        {
            "source": names[first],
            "target": names[second],
            "tests": np.bincount(pairs)[found],
            "increases": np.bincount(pairs, significant & rising)[found].astype(int),
            "decreases": np.bincount(pairs, significant & ~rising)[found].astype(int),
        }
    )


# MERGED: Each person's mean over sets of edges: parcels, pairs of networks, components.

_EDGES_AT_ONCE = 400


class PooledEdges:
    """Sums over sets of edges, to which `BlockPools` adds block by block.

    Edges are centred first, so a person's mean does not depend on which of them are missing.

    Attributes
    ----------
    sums, lacking : (sets, people) of the centred values, and how many edges a person lacks
    levels, sizes : (sets,) the sum of the edges' means, and how many edges anyone has
    """

    def __init__(self, sets: int, people: int) -> None:
        self.sums, self.lacking = np.zeros((sets, people)), np.zeros((sets, people), np.float32)
        self.levels, self.sizes = np.zeros((2, sets))

    @property
    def counts(self) -> np.ndarray:
        """(sets, people) edges in `sums`."""
        return self.sizes[:, None] - self.lacking

    def means(self) -> np.ndarray:
        """(people, sets), with the cohort's mean of each set put back."""
        counts = self.counts.T
        centred = self.sums.T / np.where(counts > 0, counts, np.nan)
        return centred + self.levels / np.maximum(self.sizes, 1)


class BlockPools:
    """The sets that one block's edges are in, from (edges, sets) `pools` of 1, -1 and 0."""

    def __init__(self, pools: sparse.csr_array) -> None:
        # The sums of all sets are about as large as a block, and later edges touch few parcels.
        self._touched = np.s_[pools.indices.min(initial=pools.shape[1]) :]
        self._signs = pools.T.tocsr()[self._touched]
        self._members = abs(self._signs)
        self._present: np.ndarray | None = None

    def add(self, outcomes: Outcomes, pooled: PooledEdges) -> None:
        """Outcomes in Fortran order need no copy."""
        sizes = self._members @ np.isfinite(outcomes.means).astype(float)
        pooled.sums[self._touched] += self._signs @ outcomes.centred.T
        pooled.levels[self._touched] += self._signs @ np.nan_to_num(outcomes.means)
        pooled.sizes[self._touched] += sizes
        if not outcomes.missing.any():
            return
        if outcomes.present is not self._present:
            self._present = outcomes.present
            present = np.broadcast_to(outcomes.present, outcomes.centred.shape)
            self._lacking = sizes[:, None] - self._members @ present.T
        pooled.lacking[self._touched] += self._lacking


def means_by_set(outcomes: Outcomes, pools: sparse.csr_array) -> np.ndarray:
    """(people, sets) for outcomes that are all at hand."""
    pooled = PooledEdges(pools.shape[1], len(outcomes.centred))
    BlockPools(pools).add(outcomes, pooled)
    return pooled.means()


def means_over(
    columns: Callable[[np.ndarray], np.ndarray], sets: Sequence[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """(people, sets) for sets that are each the positions of some edges, and their signs.

    `columns` gives the (people, positions) values of any edges.
    """
    positions, signs = map(np.concatenate, zip(*sets, strict=True))
    wanted, rows = np.unique(positions, return_inverse=True)
    numbers = np.repeat(np.arange(len(sets)), [len(edges) for edges, _ in sets])
    pools = sparse.csr_array((signs.astype(float), (rows, numbers)), (len(wanted), len(sets)))
    pooled = None
    for start in range(0, len(wanted), _EDGES_AT_ONCE):
        some = np.s_[start : start + _EDGES_AT_ONCE]
        outcomes = Outcomes.of(columns(wanted[some]), order="F")
        pooled = pooled or PooledEdges(len(sets), len(outcomes.centred))
        BlockPools(pools[some]).add(outcomes, pooled)
    assert pooled
    return pooled.means()
