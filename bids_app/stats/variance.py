"""Weights for groups whose data are not equally noisy.

Least squares pools the groups' variances. That is harmless for groups of one size, but when the
smaller group is also the noisier, every standard error is too small at once. So it is when the
contrast rests on the noisier sites.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.stats import kruskal

from bids_app.stats.design import Design
from bids_app.stats.equations import Solution, Solver, solve
from bids_app.stats.leverage import has_heavy_tails
from bids_app.stats.linear import Effects, effects_of, influence
from bids_app.stats.outcomes import Outcomes, in_blocks

MAX_UNDERSTATEMENT = 1.1
_EVIDENCE = 0.01
_LEAST_VARIANCE = 0.05
# A harmonised site's variance is shrunk toward the pooled one, which counts as so many residual
# degrees of freedom. With fewer outcomes than this, each would largely set its own weights.
SITE_PRIOR_DF, MIN_POOLED_OUTCOMES = 8, 10


def suited_to(outcomes: Outcomes, design: Design, equal_variance: bool = False) -> Design:
    """The design with the weights that these outcomes need, and knowing of their tails."""
    return _suited(lambda own: [solve(own, outcomes)], design, equal_variance)


def suited_to_table(values: np.ndarray, design: Design, equal_variance: bool = False) -> Design:
    """The same for many (people, outcomes) `values`, with NaN where one is missing."""
    return _suited(partial(_solve_blocks, values), design, equal_variance)


def fit_suited(values: np.ndarray, design: Design) -> Effects:
    """The fit of the design that is `suited_to_table`. Mostly, judging the values has made it."""
    fits: dict[object, list[Effects]] = defaultdict(list)

    def fitting(own: Design) -> Iterator[Solution]:
        for solution in _solve_blocks(values, own):
            fits[own.key].append(effects_of(solution))
            yield solution

    suited = _suited(fitting, design, equal_variance=False)
    return Effects.join(fits[suited.key] or [*map(effects_of, _solve_blocks(values, suited))])


def _solve_blocks(values: np.ndarray, design: Design) -> Iterator[Solution]:
    solver = Solver()
    return (solver.solve([design], block)[0] for (block,) in in_blocks([values]))


def _suited(
    solutions: Callable[[Design], Iterable[Solution]], design: Design, equal_variance: bool
) -> Design:
    noise, heavy_tails, outcomes = _judge_residuals(design, solutions(design))
    if design.sites is not None and design.clusters is None and outcomes >= MIN_POOLED_OUTCOMES:
        design = design.weighted(1 / _site_variances(noise, design.sites))
        noise, heavy_tails, _ = _judge_residuals(design, solutions(design))
    if not equal_variance and design.clusters is None:
        variances = _group_variances(design, noise, outcomes)
        if (variances != 1).any():
            design = design.weighted(1 / variances)
            _, heavy_tails, _ = _judge_residuals(design, solutions(design))
    return replace(design, heavy_tails=heavy_tails)


def _site_variances(noise: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """(people,) the residual variance of each person's site over all outcomes, with a mean of 1."""
    known = np.isfinite(noise)
    if not known.any():
        return np.ones(len(sites))
    counts = np.bincount(sites, known)
    sums = np.bincount(sites, np.where(known, noise, 0)) / noise[known].mean()
    df = np.maximum(counts - 1, 0)
    variances = ((df * sums / np.maximum(counts, 1) + SITE_PRIOR_DF) / (df + SITE_PRIOR_DF))[sites]
    return variances / variances.mean()


def _group_variances(design: Design, noise: np.ndarray, outcomes: int) -> np.ndarray:
    """(people,) the residual variance of each person's group and stratum, with a mean of 1.

    All are 1 unless the groups or the strata clearly differ, and pooling them would understate
    the variance of an estimate by more than `MAX_UNDERSTATEMENT`. With few `outcomes`, a small
    stratum counts as average: its own residuals would decide its weight.
    """
    variances = np.ones(len(design.strata))
    smallest = 2 if outcomes >= MIN_POOLED_OUTCOMES else SITE_PRIOR_DF
    for cells, fewest in ((design.groups, 2), (design.strata, smallest)):
        variances *= _by_cell(design.weighted(1 / variances), noise / variances, cells, fewest)
    return variances / variances.mean()


def _by_cell(design: Design, noise: np.ndarray, cells: np.ndarray, fewest: int) -> np.ndarray:
    """(people,) relative variances by the codes in `cells`. Under `fewest` people, it is 1."""
    known, variances = np.isfinite(noise), np.ones(len(cells))
    measured = [cell for cell in np.unique(cells) if (known & (cells == cell)).sum() >= fewest]
    if len(measured) < 2:
        return variances
    by_cell = [noise[known & (cells == cell)] for cell in measured]
    for cell, levels in zip(measured, by_cell, strict=True):
        variances[cells == cell] = max(levels.mean() / noise[known].mean(), _LEAST_VARIANCE)
    squares = influence(design).T ** 2 / design.weights
    understatement = squares @ variances / squares.sum(axis=1)
    if understatement.max() > MAX_UNDERSTATEMENT and kruskal(*by_cell).pvalue < _EVIDENCE:
        return variances
    return np.ones(len(cells))


def _judge_residuals(design: Design, solutions: Iterable[Solution]) -> tuple[np.ndarray, bool, int]:
    """Each person's mean squared standardised residual, whether the tails are heavy, and how many
    outcomes have residuals. The first is NaN for those whom the model fits exactly.
    """
    (noise, counts), moments = np.zeros((2, len(design.strata))), []
    for solution in solutions:
        outcomes, squares = solution.outcomes, solution.residuals()
        np.square(squares, out=squares)
        if (design.weights != 1).any():
            squares *= design.weights[:, None]
        totals = np.ones(len(squares)) @ squares
        people, varying = np.broadcast_to(outcomes.present.sum(axis=0), totals.shape), totals > 0
        noise += squares @ np.divide(people, totals, out=np.zeros_like(totals), where=varying)
        if outcomes.present.shape[1] == 1:
            counts += outcomes.present[:, 0] * varying.sum()
        else:
            counts += outcomes.present @ varying.astype(float)
        moments.append([totals, np.einsum("ie,ie->e", squares, squares), people])
    leverage = (np.linalg.qr(design.columns)[0] ** 2).sum(axis=1)
    leverage += 1 / np.bincount(design.strata)[design.strata]
    expected = (1 - leverage) * counts
    noise /= np.where(expected > 1e-3, expected, np.nan)
    second, fourth, sizes = np.hstack(moments)
    return noise, has_heavy_tails(second, fourth, sizes), int((second > 0).sum())
