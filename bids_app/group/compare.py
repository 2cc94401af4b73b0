"""The group level's test on a caller's values, with their table read as the command reads it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bids_app.errors import InputError
from bids_app.inputs.given import given_people
from bids_app.inputs.people.names import role_of
from bids_app.inputs.people.phenotypes import Phenotypes, Variable
from bids_app.stats import compare as statistics

# Numbers that are given as text are categories if they have at most so many values.
_MOST_CODED_LEVELS = 10


def compare(
    values: ArrayLike,
    table: pd.DataFrame,
    contrast: str,
    covariates: str | Sequence[str] | None = (),
    reference: object = None,
) -> pd.DataFrame:
    """Test each element of `values` for an effect of `contrast`.

    Parameters
    ----------
    values : (people, ...)
        On the scale to test, such as Fisher's z of correlations. NaN marks a missing value.
    table
        A row per person, in the same order; a DataFrame of `values` is matched by its index. Its
        columns are read as a participants table's are, so a numbered site is a category. So is
        a column of pandas' type `category`.
    contrast, covariates
        Names of columns. There are no default covariates. Under their usual names, such as
        `mean_fd` and `age`, motion and age are transformed as at the group level.
    reference
        The level that the others are compared with; by default the one that is called like a
        control. Leave it out for a continuous contrast.

    Returns
    -------
    A row per level and testable element, indexed by the element's position: `level`, `n`,
    `estimate`, `se`, `t`, `p`, `q` (over all elements, for each level) and `cohens_d`.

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
    people = _with_coded_levels(given_people(table, "table"), table)
    if isinstance(covariates, str):
        covariates = [covariates]
    given = () if covariates is None else covariates
    tested, names = people.column(contrast), list(dict.fromkeys(map(people.column, given)))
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
    columns = {v.name: v.values.to_numpy() for v in (outcome, *map(people.covariate, names))}
    tests = statistics.compare(
        np.asarray(values),
        pd.DataFrame(columns),
        tested,
        names,
        reference=next(iter(outcome.levels), None),
        roles={name: role_of(name) for name in columns},
    )
    if not outcome.levels:
        return tests
    as_written = dict(zip(columns[tested][::-1], written[::-1], strict=True))
    return tests.assign(level=tests["level"].map(as_written))


def _is_reordered(rows: pd.Index, others: pd.Index) -> bool:
    """Whether both have the same labels. Row numbers are none: sorting leaves them behind."""
    are_labels = rows.inferred_type != "integer" or rows.name is not None
    return bool(are_labels and rows.is_unique and others.is_unique and set(rows) == set(others))


def _with_coded_levels(people: Phenotypes, table: pd.DataFrame) -> Phenotypes:
    """A column's type says what a sidecar's `Levels` would: that its numbers are categories."""
    notes = {}
    for name, kind in zip(people.cells, table.dtypes, strict=True):
        is_text = pd.api.types.is_string_dtype(kind) and role_of(name) not in ("age", "mean_fd")
        has_few = people.cells[name].nunique() <= _MOST_CODED_LEVELS
        if isinstance(kind, pd.CategoricalDtype) or (is_text and has_few):
            notes[name] = {"Levels": True}
    return replace(people, notes=notes)
