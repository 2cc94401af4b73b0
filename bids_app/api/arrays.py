"""A caller's arrays, tables and numbers, checked by the code that checks the commands' input."""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bids_app.cli.arguments import bounded
from bids_app.cohort.phenotypes import Phenotypes
from bids_app.errors import InputError
from bids_app.io.limits import MAX_VOLUMES, refuse_above
from bids_app.io.numbers import numbers_of, read_numbers
from bids_app.io.tables import as_table, rows_of_frame
from bids_app.signals.denoise import fill_first_row

_KNEE_RANGE_HZ = (0.001, 5)


def checked_arrays(
    series: ArrayLike, confounds: ArrayLike | None, kept: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """(volumes, parcels) and (volumes, k) float64, and (volumes,) bool.

    As in a file of series, a row of NaN is a censored volume.
    """
    values = given_numbers(series, "series").to_numpy(float)
    volumes = len(values)
    refuse_above(MAX_VOLUMES, volumes, "volumes", "series")
    regressors = np.empty((volumes, 0))
    if confounds is not None:
        regressors = fill_first_row(given_numbers(confounds, "confounds").to_numpy(float))
    if len(regressors) != volumes:
        raise InputError(
            f"series has shape {values.shape}, for {len(regressors)} rows of confounds. "
            "Give (volumes, parcels)."
        )
    usable = _kept_volumes(kept, volumes)
    if not (is_empty := np.isnan(values).all(axis=1)).all():
        usable &= ~is_empty
    gaps = ~np.isfinite(values[usable]) & ~np.isnan(values[usable]).all(axis=0)
    if gaps.any() or not np.isfinite(regressors).all():
        raise InputError(
            "series and confounds must be finite, but for whole parcels or volumes of NaN in the "
            "series, and the first row of the confounds."
        )
    return values, regressors, usable


def given_numbers(values: Any, name: str) -> pd.DataFrame:
    """A row for each volume, from an array, a table or its path. Text is read as in a file."""
    if isinstance(values, str | Path):
        return read_numbers(Path(values), evenly_spaced=name == "series")
    if isinstance(values, pd.Series) and name == "confounds":
        values = values.to_frame()
    try:
        if isinstance(values, pd.DataFrame):
            return values.astype(float)
        table = np.ma.filled(np.ma.asarray(values, np.float64), np.nan)
    except (TypeError, ValueError):
        if isinstance(values, pd.DataFrame):
            return numbers_of(Path(name), rows_of_frame(values), evenly_spaced=False)
        raise InputError(f"{name} is no table of numbers. Give one row for each volume.") from None
    if table.ndim != 2 and (table.ndim, name) != (1, "confounds"):
        raise InputError(f"{name} has shape {table.shape}. Give one row for each volume.")
    return pd.DataFrame(table, copy=False)


def _kept_volumes(kept: ArrayLike | None, volumes: int) -> np.ndarray:
    """From a value for each volume, or from positions as in nilearn's `sample_mask`."""
    if kept is None:
        return np.ones(volumes, bool)
    given = np.asarray(kept).squeeze()
    if given.shape == (volumes,) and all(value in (0, 1) for value in pd.Series(given).fillna(2)):
        return given.astype(bool)
    are_positions = given.ndim == 1 and given.dtype.kind in "iu" and len(given)
    if are_positions and len(set(given)) == len(given) and 0 <= min(given) <= max(given) < volumes:
        return np.isin(np.arange(volumes), given)
    raise InputError(
        f"kept has shape {given.shape} and type {given.dtype}, for {volumes} volumes. Give True or "
        f"False for each volume, or the positions of those to keep, from 0 to {volumes - 1}."
    )


def checked_number(
    value: object, name: str, least: float = -math.inf, most: float = math.inf
) -> float:
    """A finite number between two limits, as a flag takes it."""
    try:
        return bounded(float, least, most)(str(value))
    except argparse.ArgumentTypeError as error:
        raise InputError(f"{name}: {error}.") from None


def checked_knees(knees: ArrayLike | None) -> tuple[float, float] | None:
    """Two rising frequencies in Hz, from any sequence."""
    if knees is None:
        return None
    cuts = [checked_number(cut, "knees", *_KNEE_RANGE_HZ) for cut in np.ravel(knees)]
    if len(cuts) != 2 or cuts[0] >= cuts[1]:
        raise InputError(f"knees are {knees}. Give two rising frequencies in Hz.")
    return cuts[0], cuts[1]


def given_people(table: pd.DataFrame, name: str) -> Phenotypes:
    """A table with a row for each person, as if it had been saved and given to a command."""
    rows = rows_of_frame(table)
    if not all(rows[1]):
        raise InputError(f"{name}: a column has no name. Name it, or leave it out.")
    cells = as_table(name, rows).reindex(list(rows)[1:])  # With any row of empty text.
    return Phenotypes(Path(name), cells.set_axis(list(map(str, table.index))), row_prefix="row ")
