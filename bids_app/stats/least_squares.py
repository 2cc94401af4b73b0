"""Weighted least squares of one design for many outcomes, each with its own missing values.

For an outcome y, the design's columns X and the weights W, which are 0 where y is missing, the
coefficients solve the normal equations

    (X' W X) b = X' W y.

The strata's intercepts are absorbed: X and y are taken less their weighted mean in each stratum,
which gives the same b (Frisch-Waugh-Lovell). The left side depends only on who is missing, so
outcomes with the same pattern share it, as do the bands of a run.

In shapes, "outcomes or 1" is 1 where all outcomes have the same pattern.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from bids_app.stats.design import Design
from bids_app.stats.leverage import excess_kurtosis

# Added to the diagonal of X' W X, whose scale is 1. Where missing values make columns collinear,
# the inverse gains one eigenvalue of 1 / RIDGE for each dimension lost.
RIDGE = 1e-10
# An outcome gets its own leverage if missing values inflate its estimate's variance this much.
_MAX_INFLATION_FOR_SHARED_LEVERAGE = 1.5
_BLOCK_VALUES, _MIN_BLOCK_WIDTH = 2**19, 200


@dataclass(frozen=True)
class Outcomes:
    """The dependent variables of a mass-univariate model, centred once for any number of fits.

    Attributes
    ----------
    centred : (people, outcomes) float64, 0 where missing
    present : (people, outcomes or 1) 1.0 where observed, and else 0.0
    missing : bool, where `present` is 0
    means : (outcomes,) NaN where nobody has a value
    """

    centred: np.ndarray
    present: np.ndarray
    missing: np.ndarray
    means: np.ndarray

    @classmethod
    def of(
        cls, values: np.ndarray, like: "Outcomes | None" = None, order: Literal["K", "F"] = "K"
    ) -> "Outcomes":
        """From (people, outcomes) with NaN where a value is missing, laid out in NumPy's `order`.

        If the same values are missing as in `like`, its `present` array is reused. `Solver`
        recognises that array, and reuses the normal equations.
        """
        centred, ones = values.astype(np.float64, order), np.ones(len(values))
        totals, missing = ones @ centred, np.zeros((len(values), 1), dtype=bool)
        if any_missing := np.isnan(totals).any():
            missing = np.isnan(centred)
            np.copyto(centred, 0, where=missing)
            totals = ones @ centred
            if (missing == missing[:, :1]).all():
                missing = missing[:, :1]
        if like and np.array_equal(missing, like.missing):
            present = like.present
        else:
            present = (~missing).astype(np.float64)
        counts = ones @ present
        means = totals / np.maximum(counts, 1)
        centred -= means
        if any_missing:
            centred *= present
        return cls(centred, present, missing, np.where(counts > 0, means, np.nan))

    @cached_property
    def sum_of_squares(self) -> np.ndarray:
        """(outcomes,) about the mean."""
        return np.einsum("ie,ie->e", self.centred, self.centred)

    def minus(self, other: "Outcomes") -> "Outcomes":
        """Each person's differences, where both values are observed."""
        centred, means = self.centred - other.centred, self.means - other.means
        if other.present is self.present:
            return Outcomes(centred, self.present, self.missing, means)
        return Outcomes.of(np.where(self.missing | other.missing, np.nan, centred + means))


def in_blocks(
    tables: Sequence[np.ndarray], size: int = _BLOCK_VALUES
) -> Iterator[Sequence[Outcomes]]:
    """Split (people, outcomes) tables of one shape into blocks of about `size` values each.

    This bounds the memory of a fit. Infinite values count as missing.
    """
    people, count = tables[0].shape
    width, previous = max(size // people, _MIN_BLOCK_WIDTH), None
    for start in range(0, count, width):
        blocks = []
        for table in tables:
            values = table[:, start : start + width]
            if (is_infinite := np.isinf(values)).any():
                values = np.where(is_infinite, np.nan, values)
            previous = Outcomes.of(values, previous)
            blocks.append(previous)
        yield blocks


class NormalEquations:
    """The left side, X' W X, for a (people, outcomes or 1) pattern of `present` values.

    Attributes
    ----------
    inverse : (k, k, outcomes or 1) of X' W X
    inverse_weights : (strata, outcomes or 1) one over each stratum's total weight; 0 if empty
    stratum_means : (strata, k, outcomes or 1) weighted means of the design's columns
    level_sizes : (levels, outcomes or 1) people at each level of the contrast
    df : (outcomes or 1,) residual degrees of freedom
    """

    def __init__(self, design: Design, present: np.ndarray) -> None:
        self.design, self.present = design, present
        k, weighted = design.columns.shape[1], design.weighted_columns
        sums = np.stack([weighted[rows].T @ present[rows] for rows in design.stratum_rows])
        moments, self.level_sizes = np.split(design.products @ present, [k * (k + 1) // 2])
        weights = sums[:, 0]
        self.inverse_weights = np.divide(1, weights, out=np.zeros_like(weights), where=weights > 0)
        self.stratum_means = sums[:, 1:] * self.inverse_weights[:, None]
        self._gram, upper = np.empty((k, k, present.shape[1])), np.triu_indices(k)
        self._gram[upper] = self._gram[upper[::-1]] = moments
        self._gram -= np.einsum("sie,sje->ije", self.stratum_means, sums[:, 1:])
        self.inverse = _ridge_inverse(self._gram)
        rank = k - np.rint(RIDGE * np.trace(self.inverse)) + (weights > 0).sum(axis=0)
        self.df = self.level_sizes.sum(axis=0) - rank

    @classmethod
    def complete(cls, design: Design) -> "NormalEquations":
        """Of an outcome without missing values."""
        return cls(design, np.ones((len(design.strata), 1)))

    @cached_property
    def reduced_inverse(self) -> np.ndarray:
        """`inverse` for the reduced model, which has the covariates but not the contrast."""
        covariates = self.design.tested[0]
        return _ridge_inverse(self._gram[:covariates, :covariates])

    def influence(self, column: int, which: np.ndarray | slice = np.s_[:]) -> np.ndarray:
        """(people, `which` outcomes): one column of W^(1/2) X (X' W X)^-1.

        That column's coefficient is the sum of these weights times W^(1/2) y.
        """
        inverse = self.inverse[:, column, which]
        by_stratum = np.einsum("sie,ie->se", self.stratum_means[..., which], inverse)
        influence = self.design.columns @ inverse
        influence -= by_stratum[self.design.stratum_numbers]
        influence *= np.sqrt(self.design.weights)[:, None]
        influence *= self.present[:, which]
        return influence

    @cached_property
    def influence_kurtosis(self) -> np.ndarray:
        """(tested, outcomes or 1) `leverage.excess_kurtosis`, among those who have the outcome."""
        design, n = self.design, self.level_sizes.sum(axis=0)
        complete, n_complete = NormalEquations.complete(design), np.count_nonzero(design.weights)
        by_column = []
        for column in design.tested:
            influence = complete.influence(column)
            kurtosis = excess_kurtosis(influence, int(n_complete), design.heavy_tails)
            kurtosis = kurtosis.repeat(len(n))
            limit = _MAX_INFLATION_FOR_SHARED_LEVERAGE * (influence**2).sum()
            if len(sparse := np.flatnonzero(self.inverse[column, column] > limit)):
                influence = self.influence(column, sparse)
                kurtosis[sparse] = excess_kurtosis(influence, n[sparse], design.heavy_tails)
            by_column.append(kurtosis)
        return np.stack(by_column)

    @cached_property
    def sandwich_weights(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """`Sandwich.residual_weights` of each tested column."""
        design = self.design
        return [
            design.sandwich.residual_weights(row, self.influence(column) / design.scales[row])
            for row, column in enumerate(design.tested)
        ]


@dataclass(frozen=True)
class Solution:
    """The least-squares fit of a design to some outcomes.

    Attributes
    ----------
    stratum_sums : (strata, outcomes) weighted sums of y
    cross : (k, outcomes) the right side, X' W y
    total : (outcomes,) y' W y, before the strata's means are taken out
    """

    design: Design
    outcomes: Outcomes
    equations: NormalEquations
    stratum_sums: np.ndarray
    cross: np.ndarray
    total: np.ndarray

    @cached_property
    def coefficients(self) -> np.ndarray:
        """(k, outcomes) b, of all the design's columns."""
        return _times(self.equations.inverse, self.cross)

    @cached_property
    def rss(self) -> np.ndarray:
        """(outcomes,) weighted residual sum of squares."""
        by_strata = _times(self.equations.inverse_weights[None], self.stratum_sums**2)[0]
        rss = self.total - by_strata - np.einsum("ie,ie->e", self.coefficients, self.cross)
        rss[rss <= 1e-8 * self.total] = 0  # Only rounding error.
        return rss

    def intercepts(self, coefficients: np.ndarray) -> np.ndarray:
        """(strata, outcomes), given these `coefficients` of the first columns."""
        by_columns = _times(self.equations.stratum_means[:, : len(coefficients)], coefficients)
        return self.stratum_sums * self.equations.inverse_weights - by_columns

    def residuals(self, with_contrast: bool = True) -> np.ndarray:
        """(people, outcomes) of the full or the reduced model, 0 where missing."""
        b, centred = self.coefficients, self.outcomes.centred
        if not with_contrast:
            inverse = self.equations.reduced_inverse
            b = _times(inverse, self.cross[: len(inverse)])
        columns = self.design.columns[:, : len(b)]
        # In the memory order of the outcomes, since adding arrays of unlike order is slow.
        residuals = (-b.T @ columns.T).T if centred.flags.f_contiguous else columns @ -b
        residuals += centred
        for rows, intercept in zip(self.design.stratum_rows, self.intercepts(b), strict=True):
            residuals[rows] -= intercept
        if self.outcomes.missing.any():
            residuals *= self.outcomes.present
        return residuals


def solve(design: Design, outcomes: Outcomes) -> Solution:
    return Solver().solve([design], outcomes)[0]


def solve_in_blocks(design: Design, values: np.ndarray) -> Iterator[Solution]:
    """Fit (people, outcomes) `values` block by block, in bounded memory."""
    solver = Solver()
    return (solver.solve([design], block)[0] for (block,) in in_blocks([values]))


class Solver:
    """Solves block after block, and keeps the left sides while the same values are missing."""

    def __init__(self) -> None:
        self._present: np.ndarray | None = None
        self._equations: dict[object, NormalEquations] = {}

    def solve(self, designs: Sequence[Design], outcomes: Outcomes) -> list[Solution]:
        """One solution for each design. Those with the same strata share a pass over the values."""
        if outcomes.present is not self._present:
            self._present, self._equations = outcomes.present, {}
        solutions = {}
        for strata in dict.fromkeys(design.strata.tobytes() for design in designs):
            alike = {i: d for i, d in enumerate(designs) if d.strata.tobytes() == strata}
            sums = _weighted_sums(list(alike.values()), outcomes)
            for (i, design), (by_stratum, cross, total) in zip(alike.items(), sums, strict=True):
                if design.key not in self._equations:
                    self._equations[design.key] = NormalEquations(design, outcomes.present)
                equations = self._equations[design.key]
                cross = cross - _times(equations.stratum_means.swapaxes(0, 1), by_stratum)
                solutions[i] = Solution(design, outcomes, equations, by_stratum, cross, total)
        return [solutions[i] for i in range(len(designs))]


def _weighted_sums(
    designs: Sequence[Design], outcomes: Outcomes
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For designs with the same strata: the sums of W y by stratum, X' W y, and y' W y."""
    weighted = np.hstack([design.weighted_columns for design in designs])
    starts = np.cumsum([0, *(design.weighted_columns.shape[1] for design in designs)])
    strata, width = designs[0].stratum_rows, len(outcomes.means)
    by_stratum = np.empty((len(designs), len(strata), width))
    by_column = np.zeros((starts[-1], width))
    for stratum, rows in enumerate(strata):
        sums = weighted[rows].T @ outcomes.centred[rows]
        by_stratum[:, stratum] = sums[starts[:-1]]
        by_column += sums
    weights = weighted[:, starts[:-1]]
    if (weights == 1).all():
        totals = np.tile(outcomes.sum_of_squares, (len(designs), 1))
    else:
        totals = weights.T @ np.square(outcomes.centred)
    crosses = [part[1:] for part in np.split(by_column, starts[1:-1])]
    return list(zip(by_stratum, crosses, totals, strict=True))


def _times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """(i, outcomes) products of (i, j, outcomes or 1) matrices and (j, outcomes) vectors."""
    if matrices.shape[2] == 1:
        return matrices[..., 0] @ vectors
    return np.einsum("ije,je->ie", matrices, vectors)


def _ridge_inverse(gram: np.ndarray) -> np.ndarray:
    """(G + RIDGE I)^-1 for (k, k, outcomes or 1) matrices G."""
    return np.linalg.inv(gram.transpose(2, 0, 1) + RIDGE * np.eye(len(gram))).transpose(1, 2, 0)
