"""Derived terms of a design: splines, interactions, and within-person terms."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
from scipy.interpolate import CubicSpline

from bids_app.stats.design import Term
from bids_app.stats.sandwich import cluster_means, demean_by_cluster

Transform = Literal["spline", "log", "linear"]

# With fewer residual degrees of freedom, the splines' four further parameters cost too much power.
MIN_SPLINE_DF = 100
KNOT_PERCENTILES = (5, 35, 65, 95)
MOTION_FLOOR_MM = 0.01
# The session is left out of a model where it would inflate the contrast's variance by more.
MAX_SESSION_INFLATION = 10


def choose_transform(values: np.ndarray, is_motion: bool, residual_df: int) -> Transform:
    """How mean displacement or age enters a model that has `residual_df` with both linear.

    Displacement that is negative has been centred or transformed already, and has no logarithm.
    """
    if residual_df >= MIN_SPLINE_DF:
        return "spline"
    return "log" if is_motion and not (values < 0).any() else "linear"


def choose_transforms(
    covariates: Iterable[Term],
    roles: Mapping[str, str | None],
    tested: Collection[str],
    residual_df: int,
) -> dict[str, Transform]:
    """By name, the covariates whose role is "mean_fd" or "age" and that do not stay linear.

    One with the role of a `tested` column stays linear, as it may be that column by another name.
    """
    curved = {"mean_fd", "age"} - {roles.get(name) for name in tested}
    chosen = {
        term.name: choose_transform(term.values, roles[term.name] == "mean_fd", residual_df)
        for term in covariates
        if roles.get(term.name) in curved and not term.categorical
        if len(np.unique(term.values[np.isfinite(term.values)])) > 2
    }
    return {name: transform for name, transform in chosen.items() if transform != "linear"}


def covariate_basis(
    values: np.ndarray, transform: Transform, training: np.ndarray | None = None
) -> np.ndarray:
    """(people, k) columns for (people,) values, with a row of NaN where a value is NaN.

    A spline is a restricted (natural) cubic one, linear beyond its outer knots (Harrell, 2015).
    The knots are percentiles of the `training` rows (a mask or positions; by default all), or of
    their distinct values if ties would make two knots coincide.
    """
    if transform == "log":
        return np.log(np.maximum(values, MOTION_FLOOR_MM))[:, None]
    sample = values if training is None else values[training]
    sample = sample[np.isfinite(sample)]
    distinct = np.unique(sample)
    if transform == "linear" or len(distinct) < 3:
        return values[:, None]
    knots = np.percentile(sample, KNOT_PERCENTILES)
    if np.diff(knots).min() <= 1e-6 * np.ptp(knots):
        knots = np.percentile(distinct, KNOT_PERCENTILES)
    # Each column is 1 at one knot and 0 at the others. The intercept stands for the first knot's.
    spline = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
    inside = values.clip(knots[0], knots[-1])
    return spline(inside) + spline(inside, 1) * (values - inside)[:, None]


def transformed(term: Term, transform: Transform) -> Term:
    """A numeric covariate with its `covariate_basis` as its columns."""
    if transform == "linear":
        return term
    return replace(term, coding=covariate_basis(term.values, transform))


def interaction(first: Term, second: Term) -> Term:
    """The product of each column of `first` with each of `second`, which runs fastest.

    Its categories are the cells of the factors that have any. Numbers are centred, which leaves
    the interaction's estimate as it is.
    """
    factors = (first, second)
    left, right = (
        term.columns() if term.categorical else term.columns() - term.values.mean()
        for term in factors
    )
    products = (left[:, :, None] * right[:, None]).reshape(len(left), -1)
    name = f"{first.name}:{second.name}"
    codes = [term.values for term in factors if term.categorical]
    if not codes:
        return Term(name, products[:, 0])
    cells = np.unique(codes, axis=1, return_inverse=True)[1].ravel()
    return Term(name, cells, categorical=True, coding=products, is_slope=len(codes) == 1)


def varies_within(term: Term, persons: np.ndarray) -> bool:
    """Whether any person has two values; `persons` is (rows,) codes."""
    return _within_person_columns(term, persons).shape[1] > 0


def within_person_contrast(term: Term, persons: np.ndarray) -> Term:
    """Centre the term within each person, which equals fitting a fixed effect for each."""
    return replace(term, coding=demean_by_cluster(term.columns(), persons))


def within_person_covariate(term: Term, persons: np.ndarray) -> Term:
    """The same for a covariate. A time-invariant one stays as it is, and has no effect."""
    if not varies_within(term, persons):
        return term
    return Term(term.name, term.values, coding=_within_person_columns(term, persons))


def moderated_change(name: str, columns: np.ndarray, time: Term, persons: np.ndarray) -> Term:
    """The interaction of `time` with each person's mean of (rows, k) `columns`.

    The means are centred over people, so the main effect of `time` stays the average change.
    People without a value stay in the model, by a missing-value indicator.
    """
    means = cluster_means(columns, persons)
    is_missing = np.isnan(means)
    means = np.column_stack([means, is_missing[:, 0]]) if is_missing.any() else means
    centred = np.nan_to_num(means - np.nanmean(means, axis=0))[persons]
    products = (centred[:, :, None] * time.columns()[:, None]).reshape(len(persons), -1)
    return Term(f"{name}:{time.name}", time.values, coding=products)


def with_reference(term: Term, reference: int) -> Term:
    """Categories with the code `reference` as the first, and the others in their order."""
    codes = np.where(term.values == reference, 0, term.values + (term.values < reference))
    return replace(term, values=codes)


def _within_person_columns(term: Term, persons: np.ndarray) -> np.ndarray:
    columns = term.columns()
    changes = demean_by_cluster(columns, persons)
    return changes[:, np.abs(changes).max(axis=0) > 1e-9 * np.abs(columns).max(axis=0)]
