"""`table1.tsv`: a cohort's characteristics by group with their tests, as a paper prints them."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from bids_app.errors import InputError
from bids_app.group.cohort import Cohort, as_term
from bids_app.group.description import edges_present
from bids_app.group.question import changes
from bids_app.group.screening import MOTION
from bids_app.group.selection import NO_MATCH
from bids_app.inputs.people.phenotypes import Variable, cluster_codes
from bids_app.stats import terms
from bids_app.stats.design import Term, build_design
from bids_app.stats.linear import Outcomes, fit
from bids_app.stats.terms import adjusted_within, tested_within

# MERGED: Whether a characteristic, such as age or motion, goes with a tested variable: Table 1's
# MERGED: tests.

# Cochran's rule: chi-squared's own p needs this share of the cells to expect this many people.
_ENOUGH_CELLS, _ENOUGH_EXPECTED = 0.8, 5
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
        found: Balance | None
        if characteristic.categorical and tested.categorical:
            found = _compare_counts(characteristic.values, tested.values, seed)
        elif tested.categorical:
            found = _compare_means(characteristic.values, tested.values)
        elif characteristic.categorical:
            found = _compare_means(tested.values, characteristic.values)
        else:
            r, p = stats.pearsonr(characteristic.values, tested.values)
            found = Balance("Pearson's r", r, len(tested.values) - 2, np.nan, p)
    return found if found and np.isfinite(found.p) else None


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
        kind, tested = "within-person", tested_within(tested, persons)
        main_effects = [adjusted_within(term, persons) for term in main_effects]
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
    """By more than rounding does."""
    return len(term.values) > 2 and np.ptp(term.values) > _ROUNDING * np.abs(term.values).max()


def _compare_means(values: np.ndarray, codes: np.ndarray) -> Balance | None:
    """None where the groups alone decide the values, as a protocol does a scan's length."""
    groups = [values[codes == code] for code in np.unique(codes)]
    if max(map(np.ptp, groups)) <= _ROUNDING * np.abs(values).max():
        return None
    if len(groups) == 2:
        found = stats.ttest_ind(groups[1], groups[0], equal_var=False)
        return Balance("Welch's t", found.statistic, found.df, np.nan, found.pvalue)
    f, p = stats.f_oneway(*groups)
    return Balance("ANOVA F", f, len(groups) - 1, len(values) - len(groups), p)


def _compare_counts(first: np.ndarray, second: np.ndarray, seed: int) -> Balance:
    counts = stats.contingency.crosstab(first, second).count
    if counts.shape == (2, 2):
        return Balance("Fisher's exact", np.nan, np.nan, np.nan, stats.fisher_exact(counts).pvalue)
    chi2, p, df, expected = stats.chi2_contingency(counts, correction=False)
    if (expected >= _ENOUGH_EXPECTED).mean() >= _ENOUGH_CELLS:
        return Balance("χ²", chi2, df, np.nan, p)
    tables = stats.random_table(counts.sum(axis=1), counts.sum(axis=0), seed=seed)
    by_chance = ((tables.rvs(_RANDOM_TABLES) - expected) ** 2 / expected).sum(axis=(1, 2))
    p = (1 + (by_chance >= chi2 * (1 - _ROUNDING)).sum()) / (1 + _RANDOM_TABLES)
    return Balance("permuted χ²", chi2, np.nan, np.nan, p)


# MERGED: `table1.tsv`: a cohort's characteristics by group with their tests, as a paper prints
# MERGED: them.

EVERYONE, GROUP, LEFT_OUT = "everyone", "group: ", "left_out"
_TITLES = {
    "age": "Age",
    "sex": "Sex",
    "site": "Site",
    MOTION: "Mean displacement in mm",
    "voxel_size": "Voxel size in mm",
    "minutes": "Usable minutes",
    "edges_present": "Edges present in %",
}
_OWN_ROWS = ("people", "visits", "families", "minutes", "edges_present", LEFT_OUT)
_MOST_LISTED_CATEGORIES = 4

Row = dict[str, Any]


def table_one(cohort: Cohort, covered: np.ndarray, is_tested: bool, seed: int) -> pd.DataFrame:
    """Text for `everyone` and each group, and the `Balance` of a `variable` `against` a factor.

    A variable has a row for each of its categories or tests. `covered` is (people, parcels).
    """
    table = _TableOne(cohort, cohort.factors if is_tested else (), seed)
    rows = list(table.sizes())
    for key, variable in _characteristics(cohort, covered).items():
        rows += _side_by_side(key, table.describe(key, variable), table.tests(variable))
    tests = ["against", *(field.name for field in fields(Balance))]
    columns = ["variable", "characteristic", *table.groups, *tests]
    return pd.DataFrame(rows + table.left_out(), columns=columns)


@dataclass(frozen=True)
class _TableOne:
    cohort: Cohort
    factors: tuple[Variable, ...]
    seed: int

    @cached_property
    def groups(self) -> dict[str, pd.Index]:
        """By column, the labels of everyone and of each combination of the factors' levels."""
        labels = self.cohort.persons.index
        groups = {EVERYONE: labels}
        with_levels = [factor for factor in self.cohort.factors if factor.levels]
        for cell in product(*(factor.levels for factor in with_levels)) if with_levels else ():
            inside = [f.values == level for f, level in zip(with_levels, cell, strict=True)]
            groups[GROUP + ", ".join(cell)] = labels[np.all(inside, axis=0)]
        return groups

    def sizes(self) -> Iterator[Row]:
        cohort = self.cohort
        units = {"people": cohort.persons}
        if cohort.within:
            units["visits"] = cohort.persons.index.to_series()
        if cohort.family:
            units["families"] = pd.Series(cohort.clusters, cohort.persons.index)
        for unit, names in units.items():
            counts = {group: str(names[labels].nunique()) for group, labels in self.groups.items()}
            yield {"variable": unit, "characteristic": unit.capitalize(), **counts}

    def describe(self, key: str, variable: Variable) -> list[Row]:
        """What is the same in all of a person's visits counts once."""
        title, by_group = _TITLES.get(key, variable.name), {}
        is_personal = not self._changes(variable)
        for group, labels in self.groups.items():
            if is_personal:
                labels = self.cohort.persons[labels].drop_duplicates().index
            by_group[group] = variable.values[labels]
        if not variable.levels:
            digits = _decimals(variable.values)
            cells = {group: _mean_and_sd(values, digits) for group, values in by_group.items()}
            return [{"characteristic": f"{title}, mean (SD)", **cells}]
        if len(variable.levels) > _MOST_LISTED_CATEGORIES:
            cells = {group: str(values.nunique()) for group, values in by_group.items()}
            return [{"characteristic": f"{title}, how many", **cells}]
        return [
            {"characteristic": f"{title}: {level}, n (%)"}
            | {group: _count(values, level) for group, values in by_group.items()}
            for level in variable.levels
        ]

    def tests(self, variable: Variable) -> list[Row]:
        """Against each other factor, and against their interaction."""
        cohort, found = self.cohort, {}
        others = [factor for factor in self.factors if factor.name != variable.name]
        for factor in others:
            if self._changes(factor):
                found[factor.name] = self._by_model(variable, factor)
            else:
                families = cohort.family.values if cohort.family else None
                found[factor.name] = self._between(variable, factor, cohort.persons, families)
        if len(others) == 2 and not variable.levels:
            found[cohort.tested_name] = self._by_model(variable, *others)
        return _test_rows(found)

    def left_out(self) -> list[Row]:
        """The people with a run but no part in the analysis, by the first factor that is a
        person's own. Those whom `--where` did not select were never meant to have one."""
        cohort = self.cohort
        reasons = cohort.roster["reason"].fillna("")
        persons = cohort.visits["participant"][reasons.index[~reasons.str.startswith(NO_MATCH)]]
        is_out = ~persons.isin(cohort.persons)
        factor = next((factor for factor in self.factors if not self._changes(factor)), None)
        if factor is None or not is_out.any():
            return []
        values = cohort.before_screening[factor.name].reindex(persons.index)
        first = persons.drop_duplicates().index
        row = {
            "characteristic": "Left out, n (% of those scanned)",
            EVERYONE: _count(is_out[first], True),
        }
        for level in factor.levels if len(self.factors) == 1 else ():
            row[GROUP + level] = _count(is_out[first][values[first] == level], True)
        found = self._between(
            Variable(LEFT_OUT, is_out.map({False: "no", True: "yes"}), ("no", "yes")),
            Variable(factor.name, values, factor.levels),
            persons,
            cohort.before_screening[cohort.family.name] if cohort.family else None,
        )
        return _side_by_side(LEFT_OUT, [row], _test_rows({factor.name: found}))

    def _changes(self, variable: Variable) -> bool:
        return bool(self.cohort.within) and changes(variable.values, self.cohort.persons)

    def _between(
        self, variable: Variable, factor: Variable, persons: pd.Series, families: pd.Series | None
    ) -> Balance | None:
        """With one row for each person, which has the mean of their visits."""
        values = variable.values
        if self.cohort.within and not variable.levels:
            values = values.groupby(persons).transform("mean")
        is_known = factor.values.isin(factor.levels) if factor.levels else factor.values.notna()
        persons = persons[values.notna() & is_known].drop_duplicates()
        characteristic = as_term(Variable(variable.name, values[persons.index], variable.levels))
        tested = as_term(Variable(factor.name, factor.values[persons.index], factor.levels))
        families = None if families is None else families.reindex(persons.index)
        if (clusters := cluster_codes(persons, families)) is None:
            return compare_independent(characteristic, tested, self.seed)
        return compare_by_model(characteristic, tested, [], clusters, None)

    def _by_model(self, variable: Variable, *factors: Variable) -> Balance | None:
        """Against one factor, or the interaction of two. Over visits, only a change is tested."""
        cohort = self.cohort
        if cohort.within and not self._changes(variable):
            return None
        known = variable.values.notna().to_numpy()
        characteristic, *own = (
            as_term(Variable(v.name, v.values[known], v.levels)) for v in (variable, *factors)
        )
        clusters, persons = (
            None if codes is None else pd.factorize(codes[known])[0]
            for codes in (cohort.clusters, cohort.person_codes)
        )
        if len(own) == 1:
            return compare_by_model(characteristic, own[0], [], clusters, persons)
        return compare_by_model(characteristic, terms.interaction(*own), own, clusters, persons)


def _characteristics(cohort: Cohort, covered: np.ndarray) -> dict[str, Variable]:
    """By role, or else name: the usual ones, the model's other variables, and the scans'."""
    labels = cohort.persons.index
    found = {role: cohort.described[role] for role in _TITLES if role in cohort.described}
    named = {variable.name for variable in found.values()}
    for variable in (v for v in (*cohort.factors, *cohort.covariates) if v.name not in named):
        is_taken = variable.name in (*found, *_OWN_ROWS)
        found[f"{variable.name}_value" if is_taken else variable.name] = variable
    scans = {
        "minutes": cohort.roster.loc[labels, "minutes"],
        "edges_present": pd.Series(100 * edges_present(covered), labels),
    }
    found |= {name: Variable(name, values) for name, values in scans.items()}
    in_columns = {factor.name for factor in cohort.factors if factor.levels}
    return {
        key: variable
        for key, variable in found.items()
        if variable.name not in in_columns and variable.values.notna().any()
    }


def _test_rows(by_factor: Mapping[str, Balance | None]) -> list[Row]:
    return [{"against": name, **asdict(found)} for name, found in by_factor.items() if found]


def _side_by_side(key: str, described: list[Row], tests: list[Row]) -> list[Row]:
    rows: list[Row] = [{"variable": key} for _ in range(max(len(described), len(tests)))]
    for parts in (described, tests):
        for row, part in zip(rows, parts, strict=False):
            row |= part
    return rows


def _decimals(values: pd.Series) -> int:
    """Enough for two digits of the SD, and one at least."""
    sd = values.std()
    if not sd > 1e-9 * values.abs().max():
        return 1
    return max(1, 1 - int(np.floor(np.log10(sd))))


def _mean_and_sd(values: pd.Series, digits: int) -> str | None:
    if values.count() < 2:
        return None
    text = f"{values.mean():z.{digits}f} ({values.std():.{digits}f})"
    return f"{text}, n = {values.count()}" if values.hasnans else text


def _count(values: pd.Series, counted: str | bool) -> str | None:
    if not (known := values.count()):
        return None
    count = (values == counted).sum()
    return f"{count}{f' of {known}' if values.hasnans else ''} ({count / known:.0%})"
