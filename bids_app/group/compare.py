"""`compare`: the group level's linear model, on the caller's values and table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bids_app.errors import InputError
from bids_app.inputs.api import phenotypes_from_frame
from bids_app.inputs.people.names import role_of
from bids_app.inputs.people.phenotypes import Phenotypes, Variable
from bids_app.stats.corrected import effects_tables
from bids_app.stats.design import Design, Term, build_design, refuse_high_leverage, residual_df
from bids_app.stats.glm import Effects, contrast_effects
from bids_app.stats.least_squares import solve_in_blocks
from bids_app.stats.terms import choose_transforms, transformed
from bids_app.stats.variance import estimate_wls_weights

# Numbers that are given as text are categories if they have at most so many values.
_MAX_CODED_LEVELS = 10


def compare(
    values: ArrayLike,
    table: pd.DataFrame,
    contrast: str,
    covariates: str | Sequence[str] | None = (),
    reference: object = None,
) -> pd.DataFrame:
    """Test each element of `values` for an effect of `contrast`.

    This is the group level's model, with its weights for unequal variances. It adds no default
    covariate and excludes nobody.

    Parameters
    ----------
    values : array-like of shape (people, ...)
        On the scale to test, such as Fisher's z of correlations. NaN marks a missing value.
    table : pandas.DataFrame
        A row per person, in the same order; a DataFrame of `values` is matched by its index. Its
        columns are read as a participants table's are, so a numbered site is a category. So is
        a column of pandas' type `category`.
    contrast : str
        The column of the groups or the score to test.
    covariates : str or sequence of str, optional
        Columns to adjust for. Under their usual names, such as `mean_fd` and `age`, motion and age
        are transformed as at the group level.
    reference : optional
        The level that the others are compared with; by default the one that is called like a
        control. Leave it out for a continuous contrast.

    Returns
    -------
    pandas.DataFrame
        A row per level and testable element, indexed by the element's position: `level`, `n`,
        `estimate` and `se` in the units of `values`, `t`, the two-sided `p`, `q` (over all
        elements, for each level) and `cohens_d`.

    Examples
    --------
    >>> people = pd.DataFrame({"group": ["control", "patient"] * 12, "site": [1, 2, 3] * 8})
    >>> values = np.random.default_rng(0).standard_normal((24, 5))
    >>> tests = compare(values, people, "group", covariates="site")
    >>> len(tests), set(tests["level"])
    (5, {'patient'})
    """
    table = pd.DataFrame(table)
    if isinstance(values, pd.DataFrame | pd.Series) and _is_reordered(values.index, table.index):
        table = table.loc[values.index]
    people = _with_coded_levels(phenotypes_from_frame(table, "table"), table)
    if isinstance(covariates, str):
        covariates = [covariates]
    tested = people.column(contrast)
    names = list(dict.fromkeys(map(people.column, () if covariates is None else covariates)))
    if tested in names:
        raise InputError(f"'{tested}' is the contrast. Leave it out of the covariates.")
    written = table.iloc[:, people.cells.columns.get_loc(tested)].to_numpy()
    # The slope on two numbers, as on 0 and 1, needs no reference.
    is_slope = reference is None and written.dtype.kind in "biuf" and len(set(written)) == 2
    if is_slope and tested not in people.notes:
        people.covariate(tested)  # Refuses a code for a missing value.
        outcome = Variable(tested, pd.Series(written))
    else:
        outcome = people.outcome(tested, None if reference is None else str(reference))
    values = np.asarray(values)
    if len(values) != len(table):
        raise InputError(f"There are values of {len(values)} people, but {len(table)} table rows.")
    if not values.size:
        raise InputError(f"There is nothing to test in values of shape {values.shape}.")

    design = _design(outcome, [people.covariate(name) for name in names])
    effects = _fit(values.reshape(len(values), -1), design)
    # Each level is named as the caller wrote it, in the first row that has it.
    first_rows = np.unique(design.levels, return_index=True)[1]
    results = []
    for position, level in enumerate(written[first_rows[1:]] if outcome.levels else [tested]):
        result = effects_tables({"": effects}, position, lambda key, rows: {})[""]
        result.insert(0, "level", level)
        if values.ndim > 2:
            result.index = pd.MultiIndex.from_arrays(
                np.unravel_index(result.index, values.shape[1:])
            )
        results.append(result)
    return pd.concat(results)


def _design(contrast: Variable, covariates: Sequence[Variable]) -> Design:
    tested, *others = map(_term, (contrast, *covariates))
    roles = {term.name: role_of(term.name) for term in (tested, *others)}
    transforms = choose_transforms(others, roles, [tested.name], residual_df(tested, others))
    others = [transformed(term, transforms.get(term.name, "linear")) for term in others]
    design = build_design(tested, others)
    refuse_high_leverage(tested, others)
    return design


def _term(variable: Variable) -> Term:
    """Levels are coded with the reference first, and the others as they appear."""
    if variable.values.isna().any():
        raise InputError(
            f"Column '{variable.name}' has missing values. Leave those people out first."
        )
    if not variable.levels:
        return Term(variable.name, variable.values.to_numpy(float))
    codes = pd.factorize(np.array([variable.levels[0], *variable.values], dtype=object))[0]
    return Term(variable.name, codes[1:], categorical=True)


def _fit(values: np.ndarray, design: Design) -> Effects:
    if values.dtype != np.float32:
        values = values.astype(float, copy=False)
    solutions = solve_in_blocks(estimate_wls_weights(values, design), values)
    return Effects.join([contrast_effects(solution) for solution in solutions])


def _is_reordered(rows: pd.Index, others: pd.Index) -> bool:
    """Whether both have the same labels. Row numbers are none: sorting leaves them behind."""
    are_labels = rows.inferred_type != "integer" or rows.name is not None
    return bool(are_labels and rows.is_unique and others.is_unique and set(rows) == set(others))


def _with_coded_levels(people: Phenotypes, table: pd.DataFrame) -> Phenotypes:
    """A column's type says what a sidecar's `Levels` would: that its numbers are categories."""
    notes = {}
    for name, kind in zip(people.cells, table.dtypes, strict=True):
        is_text = pd.api.types.is_string_dtype(kind) and role_of(name) not in ("age", "mean_fd")
        has_few = people.cells[name].nunique() <= _MAX_CODED_LEVELS
        if isinstance(kind, pd.CategoricalDtype) or (is_text and has_few):
            notes[name] = {"Levels": True}
    return replace(people, notes=notes)
