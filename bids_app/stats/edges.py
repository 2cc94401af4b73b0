"""Edges of a connectivity matrix, and means and counts over sets of them: parcels, networks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from bids_app.stats.least_squares import Outcomes

_BLOCK_EDGES = 400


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
        distinct, codes = np.unique(pairs[0] * count + pairs[1], return_inverse=True)
        return _membership(codes, len(distinct)), np.column_stack(np.divmod(distinct, count))


def _membership(codes: np.ndarray, count: int) -> sparse.csr_array:
    return sparse.csr_array(
        (np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape=(len(codes), count)
    )


def means_by_set(outcomes: Outcomes, sets: sparse.csr_array) -> np.ndarray:
    """(people, sets) means of outcomes that fit in memory, given their (edges, sets) membership."""
    sums = EdgeSetSums(sets.shape[1], len(outcomes.centred))
    sums.add(outcomes, BlockMembership(sets))
    return sums.means()


def means_over_edge_sets(
    columns: Callable[[np.ndarray], np.ndarray], sets: Sequence[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """(people, sets) signed means, for sets that are each some edges' positions and signs.

    `columns` reads the (people, positions) values of any edges.
    """
    positions, signs = map(np.concatenate, zip(*sets, strict=True))
    wanted, rows = np.unique(positions, return_inverse=True)
    numbers = np.repeat(np.arange(len(sets)), [len(edges) for edges, _ in sets])
    members = sparse.csr_array((signs.astype(float), (rows, numbers)), (len(wanted), len(sets)))
    sums = None
    for start in range(0, len(wanted), _BLOCK_EDGES):
        block = np.s_[start : start + _BLOCK_EDGES]
        outcomes = Outcomes.of(columns(wanted[block]), order="F")
        sums = sums or EdgeSetSums(len(sets), len(outcomes.centred))
        sums.add(outcomes, BlockMembership(members[block]))
    assert sums
    return sums.means()


class BlockMembership:
    """The sets that one block's edges belong to, from (edges, sets) entries of 1, -1 and 0."""

    def __init__(self, sets: sparse.csr_array) -> None:
        # The sums of all sets are about as large as a block, and later edges touch few parcels.
        self.touched = np.s_[sets.indices.min(initial=sets.shape[1]) :]
        self.signs = sets.T.tocsr()[self.touched]
        self.members = abs(self.signs)
        self._present: np.ndarray | None = None

    def count_present(self, outcomes: Outcomes) -> np.ndarray:
        """(touched sets, people) observed edges. Bands with the same missing values share them."""
        if outcomes.present is not self._present:
            self._present = outcomes.present
            self._counts = self.members @ np.broadcast_to(self._present, outcomes.centred.shape).T
        return self._counts


class EdgeSetSums:
    """Accumulates each person's sums over sets of edges, block by block.

    Edges are centred first, so a person's mean does not depend on which of them are missing.

    Attributes
    ----------
    sums, n_missing : (sets, people) sum of the centred values, and number of missing edges
    mean_sums, sizes : (sets,) sum of the edges' means, and number of edges that anyone has
    """

    def __init__(self, sets: int, people: int) -> None:
        self.sums, self.n_missing = np.zeros((sets, people)), np.zeros((sets, people), np.float32)
        self.mean_sums, self.sizes = np.zeros((2, sets))

    def add(self, outcomes: Outcomes, block: BlockMembership) -> None:
        sizes = block.members @ np.isfinite(outcomes.means).astype(float)
        self.sums[block.touched] += block.signs @ outcomes.centred.T
        self.mean_sums[block.touched] += block.signs @ np.nan_to_num(outcomes.means)
        self.sizes[block.touched] += sizes
        if outcomes.missing.any():
            self.n_missing[block.touched] += sizes[:, None] - block.count_present(outcomes)

    @property
    def counts(self) -> np.ndarray:
        """(sets, people) edges in `sums`."""
        return self.sizes[:, None] - self.n_missing

    def means(self) -> np.ndarray:
        """(people, sets), with the cohort's mean of each set put back."""
        counts = self.counts.T
        centred = self.sums.T / np.where(counts > 0, counts, np.nan)
        return centred + self.mean_sums / np.maximum(self.sizes, 1)


def significant_by_parcel(edges: pd.DataFrame, alpha: float) -> pd.DataFrame:
    """Significant edges by `parcel`, from a table of `source`, `target`, `t` and `q`."""
    significant = edges[edges["q"] < alpha]
    source, target = (significant[end].to_numpy(object) for end in ("source", "target"))
    is_up, is_pair = significant["t"].to_numpy() > 0, source != target
    codes, names = pd.factorize(np.concatenate([source, target[is_pair]]))
    counts = np.bincount(codes)
    up = np.bincount(codes, np.concatenate([is_up, is_up[is_pair]])).astype(int)
    columns = {"parcel": names, "significant": counts, "increases": up, "decreases": counts - up}
    return pd.DataFrame(columns).sort_values("significant", ascending=False, kind="stable")


def count_by_network(edges: pd.DataFrame, networks: Sequence[str], alpha: float) -> pd.DataFrame:
    """A row for each pair of networks that has a significant edge, in either direction.

    `edges` has `t`, `q`, and a `source` and a `target` whose category codes are positions in the
    (parcels,) `networks`.
    """
    names, codes = np.unique(networks, return_inverse=True)
    one, other = (codes[edges[end].cat.codes] for end in ("source", "target"))
    pairs = np.minimum(one, other) * len(names) + np.maximum(one, other)
    significant, is_up = edges["q"].to_numpy() < alpha, edges["t"].to_numpy() > 0
    listed = np.unique(pairs[significant])
    first, second = np.divmod(listed, len(names))
    return pd.DataFrame(
        {
            "source": names[first],
            "target": names[second],
            "tests": np.bincount(pairs)[listed],
            "increases": np.bincount(pairs, significant & is_up)[listed].astype(int),
            "decreases": np.bincount(pairs, significant & ~is_up)[listed].astype(int),
        }
    )
