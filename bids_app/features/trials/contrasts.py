"""Contrasts of a run's conditions: of their betas, with a t, and of their beta-series correlation.

Each side of a contrast is a condition or a sum of them, which is averaged. The same weights serve
the betas and Fisher's z of the correlations.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import orth

from bids_app.errors import InputError, did_you_mean

# nilearn's default: the AR(1) coefficient is cut to two decimals.
_AR_BINS = 100
_MAX_R = 1 - 1e-7


@dataclass(frozen=True)
class Contrast:
    """One side's mean less the other's, in one run.

    Attributes
    ----------
    weights
        By condition. They sum to zero.
    beta : (parcels,)
        By ordinary least squares. NaN if the run lacks a condition, or cannot estimate it.
    t : (parcels,)
        From the same model with AR(1) noise.
    correlation_difference : (parcels, parcels) or None
        In Fisher's z without its bias. None unless each condition has a beta-series correlation.
    """

    weights: dict[str, float]
    beta: np.ndarray
    t: np.ndarray
    correlation_difference: np.ndarray | None


@dataclass(frozen=True)
class FittedModel:
    """What contrasts are taken from, over the kept volumes. The mappings are by condition.

    Attributes
    ----------
    design : (volumes, regressors)
        With the confounds and the constant.
    series : (volumes, parcels)
    by_condition : (volumes,) each
        The weights that give the condition's beta from a series.
    by_trial : (trials, volumes) each
        Those that give the values that were correlated.
    correlation : (parcels, parcels) each
    """

    design: np.ndarray
    series: np.ndarray
    by_condition: Mapping[str, np.ndarray]
    by_trial: Mapping[str, np.ndarray]
    correlation: Mapping[str, np.ndarray]


def fit_contrasts(
    model: FittedModel, contrasts: Iterable[Sequence[str]], source: object
) -> dict[str, Contrast]:
    """By name, each contrast of which the run has a condition. `source` names its events."""
    conditions, fits = model.by_condition, {}
    absent = np.full(len(model.series), np.nan)
    for sides in contrasts:
        if (name := contrast_name(sides)) in conditions:
            raise InputError(
                f"{source}: a condition is named '{name}', as the contrast would be. Rename the "
                "condition, or turn the contrast round."
            )
        weights = contrast_weights(sides, conditions)
        if weights.keys() & conditions.keys():
            estimator = np.sum([w * conditions.get(key, absent) for key, w in weights.items()], 0)
            t = ar1_t_values(model.design, model.series, estimator)
            difference = correlation_difference(model, weights)
            fits[name] = Contrast(weights, estimator @ model.series, t, difference)
    return fits


def contrast_name(sides: Sequence[str]) -> str:
    return "-".join(sides)


def split_sum(side: str, conditions: Collection[str]) -> list[str]:
    """The names that a side adds up. The longest of `conditions` that fits is taken first.

    Examples
    --------
    >>> split_sum("CS++CS-", ["CS+", "CS-"]), split_sum("a+b + c", ["a", "b", "a+b"])
    (['CS+', 'CS-'], ['a+b', 'c'])
    """
    known = "|".join(map(re.escape, sorted(conditions, key=len, reverse=True)))
    term = rf"\s*(?:({known})\s*(?:\+(?=.)|$)|(.+?)\s*(?:\+(?=[^+])|$))"
    return [name or unknown for name, unknown in re.findall(term, side)] or [side]


def contrast_weights(sides: Sequence[str], conditions: Collection[str]) -> dict[str, float]:
    """By name, also of one that is not among `conditions`. What cancels is left out."""
    weights: dict[str, float] = defaultdict(float)
    for sign, side in zip((1, -1), sides, strict=True):
        names = split_sum(side, conditions)
        for name in set(names):
            weights[name] += sign * names.count(name) / len(names)
    if not any(weights.values()):
        raise InputError(
            f"--trial-contrast: '{sides[0]}' and '{sides[1]}' are the same. Give two sides that "
            "differ in a condition."
        )
    return {name: weights[name] for name in sorted(weights) if weights[name]}


def unknown_names(contrasts: Iterable[Sequence[str]], conditions: Collection[str]) -> list[str]:
    names = (name for sides in contrasts for side in sides for name in split_sum(side, conditions))
    return sorted(set(names).difference(conditions))


def require_known(
    contrasts: Sequence[Sequence[str]], conditions: Collection[str], column: str
) -> None:
    """Refuse a name that is not among `conditions`, and sides that cancel."""
    if unknown := unknown_names(contrasts, conditions):
        raise InputError(
            f"--trial-contrast: no events table has the condition '{unknown[0]}' under "
            f"'{column}'.{did_you_mean(unknown[0], conditions)} They have "
            f"{', '.join(sorted(conditions)[:20])}."
        )
    for sides in contrasts:
        contrast_weights(sides, conditions)


def ar1_t_values(design: np.ndarray, series: np.ndarray, estimator: np.ndarray) -> np.ndarray:
    """(parcels,) t, as nilearn's `run_glm` and `compute_contrast` give it by default.

    Each parcel's lag-1 autocorrelation comes from its least-squares residuals, and the model is
    fitted again after prewhitening. The volumes around a censored one count as neighbours. Unlike
    nilearn's, the fit works in one orthonormal basis, and needs no pseudoinverse for each value.

    Parameters
    ----------
    design, series
        As in `FittedModel`.
    estimator : (volumes,)
        The weights that give the contrast from a series by ordinary least squares.
    """
    lengths = np.linalg.norm(design, axis=0)
    basis = orth(design[:, lengths > 0] / lengths[lengths > 0])
    volumes, df = len(basis), len(basis) - basis.shape[1]
    t = np.full(series.shape[1], np.nan)
    if df < 1:
        return t
    residuals, contrast = series - basis @ (basis.T @ series), estimator @ basis
    variance = np.square(residuals).mean(axis=0)
    lagged = (residuals[1:] * residuals[:-1]).sum(axis=0) / (volumes - 1)
    rhos = np.trunc(_AR_BINS * lagged / np.where(variance > 0, variance, np.nan)) / _AR_BINS
    for rho in np.unique(rhos[np.isfinite(rhos)]):
        x, y = (np.vstack([v[:1], v[1:] - rho * v[:-1]]) for v in (basis, series[:, rhos == rho]))
        inverse = np.linalg.inv(x.T @ x)
        coefficients = inverse @ (x.T @ y)
        noise = np.square(y - x @ coefficients).sum(axis=0) / df
        t[rhos == rho] = contrast @ coefficients / np.sqrt(contrast @ inverse @ contrast * noise)
    return t


def effective_df(estimators: np.ndarray) -> float:
    """Of a correlation over the betas that (trials, volumes) weights give: n - 1 if independent.

    Trials that lie close together share their noise, and count as fewer. With C the covariance of
    the centred betas under white noise, it is Satterthwaite's tr(C)^2 / tr(C^2).
    """
    centred = estimators - estimators.mean(axis=0)
    covariance = centred @ centred.T
    return float(np.trace(covariance) ** 2 / np.square(covariance).sum())


def correlation_difference(model: FittedModel, weights: Mapping[str, float]) -> np.ndarray | None:
    """(parcels, parcels) weighted sum of the conditions' Fisher's z, each less r / (2 df).

    That is Fisher's bias, by which a condition with fewer trials would seem more connected.
    """
    if not weights.keys() <= model.correlation.keys():
        return None
    terms = []
    for name, weight in weights.items():
        r = model.correlation[name].clip(-_MAX_R, _MAX_R)
        terms.append(weight * (np.arctanh(r) - r / (2 * effective_df(model.by_trial[name]))))
    difference = np.sum(terms, axis=0)
    np.fill_diagonal(difference, 0 * difference.diagonal())  # An uncovered parcel stays NaN.
    return difference
