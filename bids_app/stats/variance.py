"""Weighted least squares for groups and sites with unequal residual variances.

Ordinary least squares pools the groups' variances. That is harmless for groups of one size, but if
the smaller group is also the noisier, every standard error is too small at once. The same holds if
the contrast rests on the noisier sites. Variances are estimated from many outcomes together, so
the weights are nearly free of any one outcome's noise.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import kruskal

from bids_app.stats.design import Design
from bids_app.stats.glm import influence
from bids_app.stats.least_squares import Outcomes, solve, solve_in_blocks
from bids_app.stats.leverage import has_heavy_tails

# Weights are used if pooling would understate an estimate's variance by more than this factor,
# and a Kruskal-Wallis test of the variances is below this p.
MAX_UNDERSTATEMENT, _HETEROSCEDASTICITY_P = 1.1, 0.01
_MIN_RELATIVE_VARIANCE = 0.05
# Strength of the shrinkage of a harmonised site's variance to the pooled one, as a prior df.
SITE_PRIOR_DF = 8
# With fewer outcomes, each would largely set its own weights.
MIN_POOLED_OUTCOMES = 10


def estimate_wls_weights(
    values: Outcomes | np.ndarray, design: Design, equal_variance: bool = False
) -> Design:
    """Estimate each group's variance, and flag heavy tails. Return the design with both.

    `values` are (people, outcomes). Harmonised sites are always weighted; groups and strata only
    where pooling their variances would do harm, and never with `equal_variance`. A design with
    clusters is not weighted, as its errors are robust.
    """
    residuals = _summarise_residuals(values, design)
    n_outcomes = residuals.n_outcomes
    if design.clusters is None and design.sites is not None and n_outcomes >= MIN_POOLED_OUTCOMES:
        design = design.weighted(1 / _site_variances(residuals.mean_square, design.sites))
        residuals = _summarise_residuals(values, design)
    if design.clusters is None and not equal_variance:
        variances = _group_variances(design, residuals.mean_square, n_outcomes)
        if (variances != 1).any():
            design = design.weighted(1 / variances)
            residuals = _summarise_residuals(values, design)
    return replace(design, heavy_tails=residuals.heavy_tails)


@dataclass(frozen=True)
class _ResidualSummary:
    """What the residuals of all outcomes show.

    Attributes
    ----------
    mean_square : (people,) mean squared standardised residual; NaN for those fitted exactly
    n_outcomes : how many outcomes have residual variance
    """

    mean_square: np.ndarray
    heavy_tails: bool
    n_outcomes: int


def _summarise_residuals(values: Outcomes | np.ndarray, design: Design) -> _ResidualSummary:
    solutions = (
        [solve(design, values)] if isinstance(values, Outcomes) else solve_in_blocks(design, values)
    )
    (sums, counts), moments = np.zeros((2, len(design.strata))), []
    for solution in solutions:
        present, squares = solution.outcomes.present, solution.residuals()
        np.square(squares, out=squares)
        squares *= design.weights[:, None]
        rss = squares.sum(axis=0)
        n, varying = np.broadcast_to(present.sum(axis=0), rss.shape), rss > 0
        sums += squares @ np.divide(n, rss, out=np.zeros_like(rss), where=varying)
        counts += present[:, 0] * varying.sum() if present.shape[1] == 1 else present @ varying
        moments.append([rss, np.einsum("ie,ie->e", squares, squares), n])
    leverage = (np.linalg.qr(design.columns)[0] ** 2).sum(axis=1)
    leverage += 1 / np.bincount(design.strata)[design.strata]
    expected = (1 - leverage) * counts
    second, fourth, n = np.hstack(moments)
    return _ResidualSummary(
        mean_square=sums / np.where(expected > 1e-3, expected, np.nan),
        heavy_tails=has_heavy_tails(second, fourth, n),
        n_outcomes=int((second > 0).sum()),
    )


def _site_variances(mean_square: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """(people,) the shrunken residual variance of each person's site, scaled to a mean of 1."""
    known = np.isfinite(mean_square)
    if not known.any():
        return np.ones(len(sites))
    counts = np.bincount(sites, known)
    sums = np.bincount(sites, np.where(known, mean_square, 0)) / mean_square[known].mean()
    df = np.maximum(counts - 1, 0)
    variances = ((df * sums / np.maximum(counts, 1) + SITE_PRIOR_DF) / (df + SITE_PRIOR_DF))[sites]
    return variances / variances.mean()


def _group_variances(design: Design, mean_square: np.ndarray, n_outcomes: int) -> np.ndarray:
    """(people,) the variance of each person's group times that of their stratum, with mean 1.

    With few outcomes, a small stratum counts as average, or its residuals would set its weight.
    """
    variances = np.ones(len(design.strata))
    min_stratum = 2 if n_outcomes >= MIN_POOLED_OUTCOMES else SITE_PRIOR_DF
    for cells, min_size in ((design.groups, 2), (design.strata, min_stratum)):
        weighted = design.weighted(1 / variances)
        variances *= _cell_variances(weighted, mean_square / variances, cells, min_size)
    return variances / variances.mean()


def _cell_variances(
    design: Design, mean_square: np.ndarray, cells: np.ndarray, min_size: int
) -> np.ndarray:
    """(people,) relative variances by the codes in `cells`, or all 1 if pooling does no harm."""
    known, variances = np.isfinite(mean_square), np.ones(len(cells))
    large = [cell for cell in np.unique(cells) if (known & (cells == cell)).sum() >= min_size]
    if len(large) < 2:
        return variances
    samples = [mean_square[known & (cells == cell)] for cell in large]
    for cell, sample in zip(large, samples, strict=True):
        relative = sample.mean() / mean_square[known].mean()
        variances[cells == cell] = max(relative, _MIN_RELATIVE_VARIANCE)
    squares = influence(design).T ** 2 / design.weights
    is_harmful = (squares @ variances / squares.sum(axis=1)).max() > MAX_UNDERSTATEMENT
    if is_harmful and kruskal(*samples).pvalue < _HETEROSCEDASTICITY_P:
        return variances
    return np.ones(len(cells))
