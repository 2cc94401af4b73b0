"""ComBat's first half: each site's mean of each outcome, shrunk over outcomes and taken out.

This is the parametric empirical Bayes of Johnson, Li and Rabinovic (2007). Values are standardised
by a model of the sites and of the terms to preserve. Over outcomes, a site's means have a normal
prior, fitted by its moments. Only those moments are kept, so outcomes can come in blocks.

ComBat's second half divides each outcome's residuals by their SD at each site. That shrinks the
residuals and leaves the estimate of the contrast as it is, so with small sites a test that follows
finds effects that are not there. Here a site has one variance for all outcomes, and the values are
not rescaled: `variance` weights the test by it instead.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from bids_app.stats.clusters import membership
from bids_app.stats.design import Design, Term, orthonormal
from bids_app.stats.equations import Solver
from bids_app.stats.outcomes import Outcomes


class Combat:
    """`sites` is (people,) codes from 0, and the effects of `preserved` are left in the values."""

    def __init__(self, sites: np.ndarray, preserved: Sequence[Term]) -> None:
        columns = np.hstack([term.columns() for term in preserved])
        columns = columns - columns.mean(axis=0)
        lengths = np.linalg.norm(columns, axis=0)
        columns = columns / np.where(lengths > 0, lengths, 1)
        self._members = membership(sites)
        # What the site decides, such as the TR, belongs to the site.
        by_site = (self._members @ columns / np.bincount(sites)[:, None])[sites]
        columns = orthonormal(columns[:, np.linalg.norm(columns - by_site, axis=0) > 1e-6])
        everyone = np.ones(len(sites))
        self._design = Design(Term("", everyone), columns, np.ones(0), sites, everyone)
        self._solver = Solver()
        self._last: Outcomes | None = None

    def priors(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """(3, sites, 1): the mean and variance of a site's means, and its pooled variance."""
        counts, sums, squares = np.zeros((3, 2, self._members.shape[0], 1))
        for block in blocks:
            moments = self._standardise(block)[2]
            counts += np.isfinite(moments).sum(axis=2, keepdims=True)
            sums += np.nansum(moments, axis=2, keepdims=True)
            squares += np.nansum(moments**2, axis=2, keepdims=True)
        counts[counts < 2] = np.nan
        centre, variance = sums / counts
        return np.stack([centre, ((squares - sums**2 / counts) / (counts - 1))[0], variance])

    def adjust(self, block: np.ndarray, priors: np.ndarray) -> np.ndarray:
        """(people, outcomes) less the sites' posterior means. A site of one is left as it is."""
        counts, deviation, (means, _) = self._standardise(block)
        centre, spread, variance = priors
        with np.errstate(divide="ignore", invalid="ignore"):
            posterior = (counts * spread * means + variance * centre) / (counts * spread + variance)
        shifts = np.nan_to_num(posterior * deviation).astype(block.dtype)
        return block - shifts[self._design.strata]

    def _standardise(self, block: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(sites, outcomes) people, the (outcomes,) residual SD, and in units of that SD the
        (2, sites, outcomes) means and variances.
        """
        self._last = Outcomes.of(block, self._last)
        (solution,) = self._solver.solve([self._design], self._last)
        residuals, means = solution.residuals(), solution.intercepts(solution.slopes)
        counts = np.broadcast_to(self._members @ self._last.present, means.shape)
        by_site = (residuals[rows] for rows in self._design.stratum_rows)
        squares = np.stack([np.einsum("ie,ie->e", own, own) for own in by_site])
        with np.errstate(divide="ignore", invalid="ignore"):
            grand = (counts * means).sum(axis=0) / counts.sum(axis=0)
            deviation = np.sqrt(squares.sum(axis=0) / counts.sum(axis=0))
            deviation[deviation == 0] = np.nan
            variances = np.where(counts > 1, squares / (counts - 1), np.nan) / deviation**2
        means = np.where(counts > 0, means - grand, np.nan) / deviation
        return counts, deviation, np.stack([means, variances])
