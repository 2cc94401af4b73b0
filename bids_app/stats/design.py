"""The design matrix: the tested term, the covariates, and checks that the test is valid."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bids_app.errors import InputError
from bids_app.stats.leverage import max_partial_leverage
from bids_app.stats.sandwich import Sandwich, demean_by_cluster

MIN_PER_LEVEL = 3
_TOLERANCE = 1e-6
_MAX_PARTIAL_LEVERAGE = 0.5


@dataclass(frozen=True)
class Term:
    """One variable: (people,) floats, or for categories integer codes with 0 as the reference.

    A derived term, such as a spline or an interaction, has its (people, k) columns as its `coding`.
    `is_slope` marks an interaction of categories with a number, which compares slopes.
    """

    name: str
    values: np.ndarray
    categorical: bool = False
    coding: np.ndarray | None = None
    is_slope: bool = False

    @property
    def compares_means(self) -> bool:
        return self.categorical and not self.is_slope

    def columns(self) -> np.ndarray:
        """(people, k): the numbers, or a dummy for each category but the reference."""
        if self.coding is not None:
            return self.coding
        if self.categorical:
            return (self.values[:, None] == np.unique(self.values)[1:]).astype(float)
        return self.values[:, None].astype(float)


@dataclass(frozen=True)
class Design:
    """A linear model with one intercept per stratum.

    The covariate with the most categories, usually the site, forms the strata. Absorbing their
    means equals fitting their dummies, and leaves so few columns that every edge can have its own
    missing values. The strata are also the exchangeability blocks of the permutations.

    Attributes
    ----------
    contrast : the term that is tested
    columns : (people, k) of unit length: an orthonormal basis of the other covariates, then the
        contrast's columns, residualised on all covariates
    scales : (tested,) length of each tested column before it was scaled
    strata : (people,) integer codes
    weights : (people,) inverse variances; 0 leaves a person out
    bias : (tested,) expected bias from scan imbalance, in residual SDs; see `imbalance`
    heavy_tails : whether the residuals have them; see `leverage`
    clusters : (people,) codes from 0 of rows that are not independent, or None. Errors are then
        cluster-robust, and nobody is weighted.
    persons : (people,) codes from 0 where a row is one of a person's visits, or None
    sites : (people,) codes from 0 of harmonised sites, which each get a variance, or None
    """

    contrast: Term
    columns: np.ndarray
    scales: np.ndarray
    strata: np.ndarray
    weights: np.ndarray
    bias: np.ndarray | float = 0.0
    heavy_tails: bool = False
    clusters: np.ndarray | None = None
    persons: np.ndarray | None = None
    sites: np.ndarray | None = None

    @cached_property
    def sandwich(self) -> Sandwich:
        assert self.clusters is not None
        intercepts = (self.strata[:, None] == np.unique(self.strata)).astype(float)
        basis = np.linalg.qr(np.hstack([intercepts, self.columns]))[0]
        return Sandwich.of(self.clusters, basis, np.linalg.pinv(self.columns)[self.tested].T)

    @cached_property
    def stratum_numbers(self) -> np.ndarray:
        """(people,) positions in `stratum_rows`."""
        return np.unique(self.strata, return_inverse=True)[1]

    @cached_property
    def stratum_rows(self) -> list[np.ndarray | slice]:
        """Each stratum's rows; as a slice where they are adjacent, which spares fits a copy."""
        ends = np.bincount(self.stratum_numbers).cumsum()
        rows = np.split(np.argsort(self.strata, kind="stable"), ends[:-1])
        return [slice(r[0], r[-1] + 1) if r[-1] - r[0] < len(r) else r for r in rows]

    @cached_property
    def weighted_columns(self) -> np.ndarray:
        """(people, 1 + k): the weights, and each column times them."""
        return np.column_stack([self.weights, self.weights[:, None] * self.columns])

    @cached_property
    def products(self) -> np.ndarray:
        """(pairs + levels, people) weighted products of columns, then the levels' dummies."""
        first, second = np.triu_indices(self.columns.shape[1])
        products = self.weighted_columns[:, 1 + first] * self.columns[:, second]
        members = (self.levels == np.unique(self.levels)[:, None]) & (self.weights > 0)
        return np.vstack([products.T, members])

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for copies of one design that have the same normal equations and leverage."""
        return id(self.columns), self.weights.tobytes(), self.heavy_tails, self.clusters is None

    @property
    def levels(self) -> np.ndarray:
        """(people,) codes of the contrast's levels; a score has one level."""
        return self.contrast.values if self.contrast.categorical else np.zeros(len(self.strata))

    @property
    def tested(self) -> range:
        """Positions of the contrast's columns."""
        return range(self.columns.shape[1] - len(self.scales), self.columns.shape[1])

    @property
    def degrees_of_freedom(self) -> int:
        """The residual df without missing values."""
        return len(self.strata) - len(self.stratum_rows) - self.columns.shape[1]

    @property
    def equation_size(self) -> int:
        """How many numbers the normal equations of one outcome take."""
        return self.columns.shape[1] * (self.columns.shape[1] + len(self.stratum_rows))

    @cached_property
    def groups(self) -> np.ndarray:
        """(people,) codes of the contrast's levels, or of the thirds of a score."""
        values = self.contrast.values
        if not self.contrast.categorical:
            values = np.digitize(values, np.quantile(values, [1 / 3, 2 / 3]), right=True)
        return np.unique(values, return_inverse=True)[1]

    def weighted(self, weights: np.ndarray) -> "Design":
        return replace(self, weights=self.weights * weights)

    def with_weights_of(self, other: "Design") -> "Design":
        """With the weights and `heavy_tails` estimated for another model of the same values."""
        return replace(self, weights=other.weights, heavy_tails=other.heavy_tails)


def build_design(contrast: Term, covariates: Sequence[Term]) -> Design:
    """Redundant covariates are dropped; a contrast that cannot be estimated is an InputError."""
    people = len(contrast.values)
    if len(np.unique(contrast.values)) < 2:
        raise InputError(f"'{contrast.name}' is the same for all {people} people analysed.")
    strata, nuisance, tested = _residualise(contrast, covariates)
    parameters = len(np.unique(strata)) + nuisance.shape[1] + tested.shape[1]
    if parameters >= people:
        names = ", ".join(term.name for term in (contrast, *covariates))
        raise InputError(
            f"{people} people are too few for a model with {parameters} parameters ({names}). "
            "Add participants, or name fewer columns with --covariates."
        )
    require_estimable(contrast, covariates)
    scales = np.linalg.norm(tested, axis=0)
    return Design(contrast, np.hstack([nuisance, tested / scales]), scales, strata, np.ones(people))


def residual_df(contrast: Term, covariates: Sequence[Term]) -> int:
    """The residual degrees of freedom of a model, even of one that cannot be estimated."""
    strata, nuisance, tested = _residualise(contrast, covariates)
    return len(strata) - len(np.unique(strata)) - nuisance.shape[1] - tested.shape[1]


def variance_inflation(contrast: Term, covariates: Sequence[Term], added: Sequence[Term]) -> float:
    """The factor by which the `added` terms raise the variance of the worst tested column.

    It is finite, but huge, where the contrast is collinear with them.
    """

    def variances(terms: Sequence[Term]) -> np.ndarray:
        tested = _residualise(contrast, terms)[2] / _lengths(contrast.columns())
        return np.linalg.inv(tested.T @ tested + _TOLERANCE**2 * np.eye(tested.shape[1])).diagonal()

    return float((variances([*covariates, *added]) / variances(covariates)).max(initial=1))


def require_estimable(contrast: Term, covariates: Sequence[Term]) -> None:
    """Refuse a contrast that is collinear with the covariates, and name those at fault."""

    def is_collinear(terms: Sequence[Term]) -> bool:
        tested = _residualise(contrast, terms)[2]
        return orthonormal(tested / _lengths(contrast.columns())).shape != tested.shape

    if is_collinear(covariates):
        names = _culprits(covariates, is_collinear) or "who is scanned"
        raise InputError(
            f"The effect of '{contrast.name}' cannot be told apart from that of {names}: one "
            f"determines the other. {_advise(contrast, names)}"
        )


def refuse_high_leverage(contrast: Term, covariates: Sequence[Term]) -> None:
    """Refuse an estimable contrast if, in each tested column, one person has most leverage."""

    def leverage(terms: Sequence[Term]) -> float:
        return float(max_partial_leverage(np.linalg.pinv(_residualise(contrast, terms)[2]).T).min())

    if (share := leverage(covariates)) <= _MAX_PARTIAL_LEVERAGE:
        return
    start = f"One person would carry {share:.0%} of the test of '{contrast.name}'"
    if names := _culprits(covariates, lambda terms: leverage(terms) > _MAX_PARTIAL_LEVERAGE):
        raise InputError(
            f"{start}, which in everyone else can hardly be told apart from {names}. "
            f"{_advise(contrast, names)}"
        )
    if contrast.categorical:
        raise InputError(f"{start}, whose groups need {MIN_PER_LEVEL} or more people each.")
    outlier = np.abs(contrast.values - np.median(contrast.values)).argmax()
    others = np.delete(contrast.values, outlier)
    raise InputError(
        f"{start}: the outlying value {contrast.values[outlier]:g}, where the others lie from "
        f"{others.min():g} to {others.max():g}. If it is an error or a code for a missing value, "
        "write n/a. If it is right, test the column's logarithm or ranks."
    )


def stratifying_covariate(covariates: Sequence[Term]) -> Term | None:
    """The covariate that forms the strata: the one with the most categories."""
    factors = [term for term in covariates if term.categorical]
    return max(factors, key=lambda term: len(np.unique(term.values)), default=None)


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """(people, rank) basis of columns that are at most of about unit length."""
    basis, sizes, _ = np.linalg.svd(columns, full_matrices=False)
    return basis[:, sizes > _TOLERANCE]


def _residualise(
    contrast: Term, covariates: Sequence[Term]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The strata, a basis of the other covariates, and the contrast residualised on both."""
    people = len(contrast.values)
    absorbed = stratifying_covariate(covariates)
    # Numbered as they appear, so that permutations do not depend on what the strata are called.
    strata = pd.factorize(absorbed.values if absorbed else np.zeros(people))[0]
    varying = [term for term in covariates if term is not absorbed and np.ptp(term.values) > 0]
    others = np.hstack([np.empty((people, 0)), *(term.columns() for term in varying)])
    nuisance = orthonormal(demean_by_cluster(others, strata) / _lengths(others))
    tested = demean_by_cluster(contrast.columns(), strata)
    return strata, nuisance, tested - nuisance @ (nuisance.T @ tested)


def _culprits(covariates: Sequence[Term], fails: Callable[[Sequence[Term]], bool]) -> str:
    """The names of a smallest set of covariates with which the design still `fails`."""
    causes = list(covariates)
    for term in covariates:
        others = [other for other in causes if other is not term]
        if fails(others):
            causes = others
    return " and ".join(f"'{term.name}'" for term in causes)


def _advise(contrast: Term, names: str) -> str:
    return (
        f"No adjustment can separate them: the study needs several people who differ in "
        f"'{contrast.name}' and are alike in {names}."
    )


def _lengths(columns: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(columns - columns.mean(axis=0), axis=0)
    return np.where(lengths > 0, lengths, 1)
