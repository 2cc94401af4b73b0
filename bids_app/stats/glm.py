"""The general linear model's tests, for many outcomes at once: estimate, standard error, t, p, q.

Each outcome, such as an edge, is fitted on the people who have it (see `least_squares`). For the
coefficient b_j of a tested column,

    s^2 = RSS / df,   se = s sqrt([(X' W X)^-1]_jj),   t = b_j / se,   p = 2 P(T_df > |t|),

and q is Benjamini and Hochberg's (1995) adjustment of p. Three things can change that test:

- Relatives and repeated visits get cluster-robust errors and Satterthwaite's df (`sandwich`).
- A design with high leverage gets fewer degrees of freedom (`leverage`).
- Groups whose scans differ get the expected bias added to se in quadrature (`imbalance`).
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.special import fdtrc, stdtr
from scipy.stats import false_discovery_control

from bids_app.stats.design import MIN_PER_LEVEL, Design
from bids_app.stats.least_squares import RIDGE, NormalEquations, Outcomes, Solution, solve
from bids_app.stats.leverage import effective_df
from bids_app.stats.sandwich import cluster_means


@dataclass(frozen=True)
class Effects:
    """The tests of a contrast. Arrays are (tested columns, outcomes), and NaN where untestable.

    Attributes
    ----------
    n : people in the fit
    df : degrees of freedom of t
    estimate, se : the coefficient and its standard error, in the outcome's units
    cohens_d : the estimate over the residual SD; for a slope, 2t / sqrt(df)
    partial_r : t / sqrt(t^2 + df)
        Both effect sizes use the model-based t and the residual df, even with robust errors.
    f, f_df : the omnibus F of all tested columns and its denominator df, the same in every row
    """

    n: np.ndarray
    df: np.ndarray
    estimate: np.ndarray
    se: np.ndarray
    cohens_d: np.ndarray
    partial_r: np.ndarray
    f: np.ndarray
    f_df: np.ndarray

    @property
    def t(self) -> np.ndarray:
        return self.estimate / self.se

    @cached_property
    def p(self) -> np.ndarray:
        """Two-sided."""
        return 2 * stdtr(self.df, -np.abs(self.t))

    @property
    def f_p(self) -> np.ndarray:
        """(outcomes,) p of the omnibus F."""
        return fdtrc(len(self.f), self.f_df[0], self.f[0])

    def of_level(self, level: int) -> "Effects":
        """The (outcomes,) arrays of one tested column."""
        return Effects(*(getattr(self, field.name)[level] for field in fields(self)))

    @classmethod
    def join(cls, parts: Sequence["Effects"]) -> "Effects":
        """Concatenate the results of blocks of outcomes."""
        return cls(*(np.hstack([getattr(part, f.name) for part in parts]) for f in fields(cls)))


def fit(design: Design, outcomes: Outcomes, omnibus: bool = False) -> Effects:
    """Fit the design to each outcome, and test its contrast. F is NaN without `omnibus`."""
    return contrast_effects(solve(design, outcomes), omnibus)


def contrast_effects(solution: Solution, omnibus: bool = False) -> Effects:
    """Test the contrast in a least-squares solution, by the equations at the top of this module."""
    design, equations = solution.design, solution.equations
    tested, scales = list(design.tested), design.scales[:, None]
    n, df = equations.level_sizes.sum(axis=0), np.where(equations.df > 0, equations.df, np.nan)
    testable = _is_testable(solution)

    estimate = np.where(testable, solution.coefficients[tested] / scales, np.nan)
    residual_sd = np.sqrt(np.where(testable, solution.rss / df, np.nan))
    se = residual_sd * np.sqrt(np.abs(equations.inverse[tested, tested])) / scales
    t = estimate / se
    cohens_d = estimate / residual_sd if design.contrast.compares_means else 2 * t / np.sqrt(df)
    partial_r = t / np.sqrt(t**2 + df)

    t_df, scores = effective_df(df, equations.influence_kurtosis, n), None
    if design.clusters is not None:
        scores, satterthwaite_df = _cluster_scores(solution)
        se = np.sqrt(np.einsum("ige,ige->ie", scores, scores))
        se = np.where(se > 1e-6 * residual_sd / scales, se, np.nan)
        t_df = np.minimum(t_df, satterthwaite_df)
    se = np.hypot(se, np.reshape(design.bias, (-1, 1)) * residual_sd)

    f = f_df = np.array(np.nan)
    if omnibus and scores is None:
        inverse = equations.inverse[np.ix_(tested, tested)].transpose(2, 0, 1) / (scales * scales.T)
        f, f_df = _wald_f(estimate, inverse * residual_sd[0, :, None, None] ** 2, se), t_df.min(0)
    elif omnibus and scores is not None:  # Scaled as Hotelling's T^2, exact for balanced visits.
        min_df = t_df.min(axis=0)
        f_df = np.where(min_df > len(tested), min_df - len(tested) + 1, np.nan)
        f = _wald_f(estimate, np.einsum("ige,jge->eij", scores, scores), se) * f_df / min_df
    return Effects(*np.broadcast_arrays(n, t_df, estimate, se, cohens_d, partial_r, f, f_df))


def _is_testable(solution: Solution) -> np.ndarray:
    """(tested, outcomes) bool: estimable, with residual variance and enough people per level."""
    design, equations = solution.design, solution.equations
    tested = list(design.tested)
    is_estimable = equations.inverse[tested, tested] * RIDGE < 1e-6
    testable = is_estimable & (solution.rss > 0) & (equations.df > 0)
    if design.contrast.categorical:
        enough = equations.level_sizes >= MIN_PER_LEVEL
        is_dummy_coded = design.contrast.coding is None
        testable &= enough[0] & enough[1:] if is_dummy_coded else enough.all(axis=0)
    return testable


def _cluster_scores(solution: Solution) -> tuple[np.ndarray, np.ndarray]:
    """The (tested, clusters, outcomes) c_g' A_g e_g of `sandwich`, and their df."""
    residuals, members = solution.residuals(), solution.design.sandwich.members
    weights, df = zip(*solution.equations.sandwich_weights, strict=True)
    return np.stack([members @ (column * residuals) for column in weights]), np.stack(df)


def _wald_f(estimates: np.ndarray, covariances: np.ndarray, se: np.ndarray) -> np.ndarray:
    """(outcomes,) b' V^-1 b / k. V is (outcomes, k, k), and takes its diagonal from `se`."""
    f, known = np.full(se.shape[1], np.nan), np.isfinite(se).all(axis=0)
    t, errors = (estimates / se).T[known], se.T[known]
    correlations = covariances[known] / (errors[:, :, None] * errors[:, None])
    correlations[:, *np.diag_indices(len(se))] = 1 + RIDGE
    f[known] = np.einsum("ei,ei->e", t, np.linalg.solve(correlations, t[..., None])[..., 0])
    return f / len(se)


def false_discovery_rates(p: np.ndarray) -> np.ndarray:
    """Benjamini-Hochberg q for one family of (tests,) p values. NaN does not count as a test."""
    q, tested = np.full(len(p), np.nan), np.isfinite(p)
    q[tested] = false_discovery_control(p[tested]) if tested.any() else []
    return q


def one_sample_t_test(outcomes: Outcomes, clusters: np.ndarray | None = None) -> Effects:
    """The one-sample t-test of each outcome against zero. Cohen's d is the mean over the SD.

    With (people,) codes of `clusters`, it tests their means, and n counts the clusters.
    """
    if clusters is not None:
        values = np.where(outcomes.present, outcomes.centred + outcomes.means, np.nan)
        outcomes = Outcomes.of(cluster_means(values, clusters))
    n = np.broadcast_to(outcomes.present.sum(axis=0), outcomes.means.shape)
    squares = outcomes.sum_of_squares
    df = np.where((n >= MIN_PER_LEVEL) & (squares > 1e-16 * n * outcomes.means**2), n - 1, np.nan)
    d = outcomes.means / np.sqrt(squares / df)
    se, partial_r = np.sqrt(squares / df / n), d / np.sqrt(d**2 + df / n)
    return Effects(*(row[None] for row in (n, df, outcomes.means, se, d, partial_r, d**2 * n, df)))


def influence(design: Design) -> np.ndarray:
    """(people, tested) weights c such that each estimate is c' y, if no value is missing."""
    equations = NormalEquations.complete(design)
    whitened = np.hstack([equations.influence(column) for column in design.tested])
    return whitened * np.sqrt(design.weights)[:, None] / design.scales


def complete_data_df(design: Design) -> np.ndarray:
    """(tested,) `Effects.df` of an outcome without missing values."""
    n = int(np.count_nonzero(design.weights))
    kurtosis = NormalEquations.complete(design).influence_kurtosis[:, 0]
    df = effective_df(design.degrees_of_freedom, kurtosis, n)
    return df if design.clusters is None else np.minimum(df, design.sandwich.df)
