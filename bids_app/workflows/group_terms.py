"""A cohort's model as terms, and what each tested column is called and means."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bids_app.cohort.acquisition import SETTINGS
from bids_app.cohort.membership import Cohort, as_term
from bids_app.cohort.phenotypes import Variable
from bids_app.errors import InputError
from bids_app.stats import terms
from bids_app.stats.design import (
    MIN_PER_LEVEL,
    Design,
    Term,
    build_design,
    refuse_one_person_tests,
    require_separable,
)

# For more levels, every pair and the differences between bands would fill millions of rows.
MOST_PAIRED_LEVELS = 6


def design_entry(cohort: Cohort) -> dict[str, Any]:
    """What the analysis's record says of how the covariates entered the model."""
    return {
        "Transforms": dict(cohort.transforms),
        "ModeratedChanges": [term.name for term in cohort.moderated_changes],
        "ConfoundedWithSession": cohort.confounded_with_session,
        "Harmonised": cohort.harmonised is not None,
    }


def cohort_design(cohort: Cohort, tested: Term, covariates: list[Term]) -> Design:
    """With the cohort's relatives, visits and harmonised sites."""
    design = build_design(*_as_compared(cohort, tested, covariates))
    sites = as_term(cohort.harmonised).values if cohort.harmonised else None
    return replace(design, clusters=cohort.clusters, persons=cohort.person_codes, sites=sites)


def other_references(cohort: Cohort) -> tuple[Design, ...]:
    """The designs that give the pairs of levels without the reference."""
    count = len(cohort.factors[0].levels) if len(cohort.factors) == 1 else 0
    references = range(1, count - 1) if count <= MOST_PAIRED_LEVELS else ()
    return tuple(cohort_design(cohort, *cohort.model_terms(level)) for level in references)


def require_cells(cohort: Cohort) -> None:
    """Refuse a level, or a pair of levels of two factors, with too few people or families."""
    names = " and ".join(f"'{factor.name}'" for factor in cohort.factors)
    factors = [factor for factor in cohort.factors if factor.levels]
    clusters = np.arange(len(cohort.people)) if cohort.clusters is None else cohort.clusters
    for cell in product(*(factor.levels for factor in factors)):
        inside = np.ones(len(clusters), dtype=bool)
        for factor, level in zip(factors, cell, strict=True):
            inside &= factor.values.to_numpy() == level
        if (count := len(np.unique(clusters[inside]))) < MIN_PER_LEVEL:
            unit = f"families in '{cohort.family.name}'" if cohort.family else "people"
            raise InputError(
                f"The test of {names} needs {MIN_PER_LEVEL} or more {unit}"
                + (f" with {' and '.join(cell)}" if cell else "")
                + f", and has {count}. Check these columns, or leave a level out with --where."
            )


def require_valid_test(cohort: Cohort) -> None:
    """Refuse what the site or a scan setting decides, and a test that one person would carry."""
    tested, covariates = cohort.model_terms()
    persons = cohort.person_codes
    if persons is not None and not terms.varies_within(tested, persons):
        raise InputError(f"Nobody who is left has two values of '{tested.name}'.")
    causes = [v for v in cohort.covariates if v.name in SETTINGS]
    if cohort.site and cohort.site.values.notna().all():
        causes.append(cohort.site)
    for factor, cause in product(map(as_term, cohort.factors), map(as_term, causes)):
        if persons is not None and terms.varies_within(factor, persons):
            require_separable(*_as_compared(cohort, factor, [cause]))
        elif np.ptp(factor.values) > 0:
            require_separable(factor, [cause])
    refuse_one_person_tests(*_as_compared(cohort, tested, covariates))


def tested_levels(cohort: Cohort) -> dict[str, str | None]:
    """Each tested column's `level`. For an interaction, also what a positive estimate means."""
    if len(cohort.factors) == 1:
        return dict.fromkeys(_later_levels(cohort.factors[0]))
    first, second = cohort.factors
    levels: dict[str, str | None] = {}
    for one, other in product(_later_levels(first), _later_levels(second)):
        parts = [(first, one), (second, other)]
        if not first.levels:
            parts.reverse()
        (outer, at), (inner, of) = parts
        effect = f"the slope on {of}"
        if inner.levels:
            effect = f"the difference {inner.name} {of} minus {inner.levels[0]}"
        growth = f"rises with {at}"
        if outer.levels:
            growth = f"is higher for {outer.name} {at} than for {outer.levels[0]}"
        levels[f"{one}:{other}"] = f"{effect} {growth}"
    return levels


def group_codes(cohort: Cohort) -> tuple[np.ndarray, list[str]]:
    """(people,) codes of the groups that have a mean matrix, and their names."""
    names = pd.Series("", list(cohort.people))
    for factor in (factor for factor in cohort.factors if factor.levels):
        names = names.where(names == "", names + ":") + factor.values.to_numpy(str)
    codes, found = pd.factorize(names)
    return codes, [name for name in found if name]


def _later_levels(factor: Variable) -> tuple[str, ...]:
    return factor.levels[1:] or (factor.name,)


def _as_compared(cohort: Cohort, tested: Term, covariates: list[Term]) -> tuple[Term, list[Term]]:
    persons = cohort.person_codes
    if persons is None:
        return tested, covariates
    return terms.tested_within(tested, persons), [
        terms.adjusted_within(term, persons) for term in covariates
    ]
