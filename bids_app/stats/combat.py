"""ComBat's location step: remove each site's mean of each outcome, shrunk by empirical Bayes.

This is the parametric model of Johnson, Li and Rabinovic (2007). Values are standardised by a model
of the sites and of the terms to preserve. Over outcomes, a site's means have a normal prior
N(m, tau^2), fitted by its moments, so outcomes can come in blocks. With the site's n people, sample
mean g and variance delta^2, the posterior mean is

    (n tau^2 g + delta^2 m) / (n tau^2 + delta^2).

ComBat's scale step divides each outcome's residuals by their SD at each site. That shrinks the
residuals but not the contrast's estimate, so with small sites it inflates the false positive rate.
Here a site has one variance for all outcomes, and the values are not rescaled: `variance` weights
the test by it instead.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from bids_app.stats.design import Design, Term, orthonormal
from bids_app.stats.least_squares import Outcomes, Solver
from bids_app.stats.sandwich import membership


class Combat:
    """`sites` is (people,) codes from 0, and the effects of `preserved` are left in the values."""

    def __init__(self, sites: np.ndarray, preserved: Sequence[Term]) -> None:
        columns = np.hstack([term.columns() for term in preserved])
        columns = columns - columns.mean(axis=0)
        lengths = np.linalg.norm(columns, axis=0)
        columns = columns / np.where(lengths > 0, lengths, 1)
        self._members = membership(sites)
        # A column that is constant within sites, such as the TR, is part of the site effect.
        by_site = (self._members @ columns / np.bincount(sites)[:, None])[sites]
        columns = orthonormal(columns[:, np.linalg.norm(columns - by_site, axis=0) > 1e-6])
        ones = np.ones(len(sites))
        self._design = Design(Term("", ones), columns, np.ones(0), sites, ones)
        self._solver = Solver()
        self._previous: Outcomes | None = None

    def priors(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """(3, sites, 1): each site's m, tau^2 and delta^2."""
        counts, sums, squares = np.zeros((3, 2, self._members.shape[0], 1))
        for block in blocks:
            moments = self._standardise(block)[2]
            counts += np.isfinite(moments).sum(axis=2, keepdims=True)
            sums += np.nansum(moments, axis=2, keepdims=True)
            squares += np.nansum(moments**2, axis=2, keepdims=True)
        counts[counts < 2] = np.nan
        m, delta2 = sums / counts
        return np.stack([m, ((squares - sums**2 / counts) / (counts - 1))[0], delta2])

    def adjust(self, block: np.ndarray, priors: np.ndarray) -> np.ndarray:
        """(people, outcomes) less the sites' posterior means. A site of one is left as it is."""
        counts, pooled_sd, (means, _) = self._standardise(block)
        m, tau2, delta2 = priors
        with np.errstate(divide="ignore", invalid="ignore"):
            posterior = (counts * tau2 * means + delta2 * m) / (counts * tau2 + delta2)
        shifts = np.nan_to_num(posterior * pooled_sd).astype(block.dtype)
        return block - shifts[self._design.strata]

    def _standardise(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(sites, outcomes) people, the (outcomes,) residual SD, and in units of that SD the
        (2, sites, outcomes) means and variances.
        """
        self._previous = Outcomes.of(block, self._previous)
        (solution,) = self._solver.solve([self._design], self._previous)
        residuals, means = solution.residuals(), solution.intercepts(solution.coefficients)
        counts = np.broadcast_to(self._members @ self._previous.present, means.shape)
        by_site = (residuals[rows] for rows in self._design.stratum_rows)
        squares = np.stack([np.einsum("ie,ie->e", site, site) for site in by_site])
        with np.errstate(divide="ignore", invalid="ignore"):
            grand = (counts * means).sum(axis=0) / counts.sum(axis=0)
            pooled_sd = np.sqrt(squares.sum(axis=0) / counts.sum(axis=0))
            pooled_sd[pooled_sd == 0] = np.nan
            variances = np.where(counts > 1, squares / (counts - 1), np.nan) / pooled_sd**2
        means = np.where(counts > 0, means - grand, np.nan) / pooled_sd
        return counts, pooled_sd, np.stack([means, variances])
