"""The balance tests of Table 1: whether age, motion and the like differ with a tested variable."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from bids_app.errors import InputError
from bids_app.stats.design import Term, build_design
from bids_app.stats.glm import fit
from bids_app.stats.least_squares import Outcomes
from bids_app.stats.terms import within_person_contrast, within_person_covariate

# Cochran's rule: the asymptotic p of chi-squared needs this share of cells to expect so many.
_MIN_SHARE_OF_CELLS, _MIN_EXPECTED = 0.8, 5
_RANDOM_TABLES = 9999
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Balance:
    """`df2` is the denominator's of an F. A t is positive where the later category is higher."""

    test: str
    statistic: float
    df: float
    df2: float
    p: float


def compare_independent(characteristic: Term, tested: Term, seed: int) -> Balance | None:
    """The usual test for independent people, two-sided and unadjusted; None if there is none.

    Two numbers get Pearson's r. A number gets Welch's t over two categories, and the analysis of
    variance over more. Two by two categories get Fisher's exact test, and more get chi-squared.
    """
    if not (_varies(characteristic) and _varies(tested)):
        return None
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A constant group.
        balance: Balance | None
        if characteristic.categorical and tested.categorical:
            balance = _compare_counts(characteristic.values, tested.values, seed)
        elif tested.categorical:
            balance = _compare_means(characteristic.values, tested.values)
        elif characteristic.categorical:
            balance = _compare_means(tested.values, characteristic.values)
        else:
            r, p = stats.pearsonr(characteristic.values, tested.values)
            balance = Balance("Pearson's r", r, len(tested.values) - 2, np.nan, p)
    return balance if balance and np.isfinite(balance.p) else None


def compare_by_model(
    characteristic: Term,
    tested: Term,
    main_effects: Sequence[Term],
    clusters: np.ndarray | None,
    persons: np.ndarray | None,
) -> Balance | None:
    """The group level's own linear model, for relatives, visits and interactions.

    `clusters` and `persons` are those of `Design`. Of more than two categories, each one's
    indicator is tested, and the smallest p is multiplied by their number (Bonferroni).
    """
    if not (_varies(characteristic) and _varies(tested)):
        return None
    kind = "robust" if clusters is not None else "regression"
    if persons is not None:
        kind, tested = "within-person", within_person_contrast(tested, persons)
        main_effects = [within_person_covariate(term, persons) for term in main_effects]
    try:
        design = replace(build_design(tested, main_effects), clusters=clusters, persons=persons)
    except InputError:  # Too few people have the characteristic.
        return None
    values = characteristic.columns()
    if values.shape[1] > 1:
        values = np.column_stack([1 - values.sum(axis=1), values])
    effects = fit(design, Outcomes.of(values), omnibus=True)
    if np.isnan(effects.f_p).all():
        return None
    best = int(np.nanargmin(effects.f_p))
    p = min(1.0, effects.f_p[best] * values.shape[1])
    if values.shape[1] > 1:
        kind = f"Bonferroni-corrected {kind}"
    if (columns := len(design.tested)) == 1:
        return Balance(f"{kind} t", effects.t[0, best], effects.df[0, best], np.nan, p)
    return Balance(f"{kind} F", effects.f[0, best], columns, effects.f_df[0, best], p)


def _varies(term: Term) -> bool:
    """By more than rounding error."""
    return len(term.values) > 2 and np.ptp(term.values) > _ROUNDING * np.abs(term.values).max()


def _compare_means(values: np.ndarray, codes: np.ndarray) -> Balance | None:
    """None without variance within the groups, as where a protocol sets the scan length."""
    groups = [values[codes == code] for code in np.unique(codes)]
    if max(map(np.ptp, groups)) <= _ROUNDING * np.abs(values).max():
        return None
    if len(groups) == 2:
        t = stats.ttest_ind(groups[1], groups[0], equal_var=False)
        return Balance("Welch's t", t.statistic, t.df, np.nan, t.pvalue)
    f, p = stats.f_oneway(*groups)
    return Balance("ANOVA F", f, len(groups) - 1, len(values) - len(groups), p)


def _compare_counts(first: np.ndarray, second: np.ndarray, seed: int) -> Balance:
    counts = stats.contingency.crosstab(first, second).count
    if counts.shape == (2, 2):
        return Balance("Fisher's exact", np.nan, np.nan, np.nan, stats.fisher_exact(counts).pvalue)
    chi2, p, df, expected = stats.chi2_contingency(counts, correction=False)
    if (expected >= _MIN_EXPECTED).mean() >= _MIN_SHARE_OF_CELLS:
        return Balance("χ²", chi2, df, np.nan, p)
    tables = stats.random_table(counts.sum(axis=1), counts.sum(axis=0), seed=seed)
    null = ((tables.rvs(_RANDOM_TABLES) - expected) ** 2 / expected).sum(axis=(1, 2))
    p = (1 + (null >= chi2 * (1 - _ROUNDING)).sum()) / (1 + _RANDOM_TABLES)
    return Balance("permuted χ²", chi2, np.nan, np.nan, p)
