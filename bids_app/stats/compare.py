"""The group level's test, for arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bids_app.errors import InputError, did_you_mean
from bids_app.stats.corrected import effects_tables
from bids_app.stats.design import Term, build_design, refuse_one_person_tests, residual_df
from bids_app.stats.terms import choose_transforms, transformed
from bids_app.stats.variance import fit_suited


def compare(
    values: np.ndarray,
    table: pd.DataFrame,
    contrast: str,
    covariates: Sequence[str] = (),
    reference: object = None,
    roles: Mapping[str, str | None] | None = None,
) -> pd.DataFrame:
    """Test each element of `values` for an effect of `contrast`.

    As `bids_app.compare`, for a `table` whose numeric columns are numbers and whose others are
    categories. `roles` has "mean_fd" or "age" for the columns that hold mean displacement or age.
    As covariates, they are transformed as at the group level.
    """
    values = np.asarray(values)
    if values.dtype != np.float32:
        values = values.astype(float, copy=False)
    if len(values) != len(table):
        raise InputError(f"There are values of {len(values)} people, but {len(table)} table rows.")
    if not values.size:
        raise InputError(f"There is nothing to test in values of shape {values.shape}.")
    terms = [_term(table, name) for name in (contrast, *covariates)]
    levels = [contrast]
    if terms[0].categorical or reference is not None:
        found = list(table[contrast].unique())
        if reference not in found:
            raise InputError(f"Give one of the levels of '{contrast}' as the reference: {found}.")
        levels = [level for level in found if level != reference]
        terms[0] = Term(contrast, pd.Index([reference, *levels]).get_indexer(table[contrast]), True)
    transforms = choose_transforms(
        terms[1:], roles or {}, [contrast], residual_df(terms[0], terms[1:])
    )
    terms = [transformed(term, transforms.get(term.name, "linear")) for term in terms]
    design = build_design(terms[0], terms[1:])
    refuse_one_person_tests(terms[0], terms[1:])
    effects = fit_suited(values.reshape(len(values), -1), design)
    results = []
    for position, level in enumerate(levels):
        result = effects_tables({"": effects}, position, lambda key, rows: {})[""]
        result.insert(0, "level", level)
        if values.ndim > 2:
            places = np.unravel_index(result.index, values.shape[1:])
            result.index = pd.MultiIndex.from_arrays(places)
        results.append(result)
    return pd.concat(results)


def _term(table: pd.DataFrame, name: str) -> Term:
    if name not in table:
        raise InputError(f"No column '{name}'.{did_you_mean(name, map(str, table.columns))}")
    if table[name].isna().any():
        raise InputError(f"Column '{name}' has missing values. Leave those people out first.")
    if pd.api.types.is_numeric_dtype(table[name]):
        return Term(name, table[name].to_numpy(float))
    return Term(name, pd.factorize(table[name])[0], categorical=True)
