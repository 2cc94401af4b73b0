"""Read parcel time series from a file outside BIDS, for `mbbn-tools import-series`.

The file may be delimited text, or in one of the formats of NumPy, MATLAB and other fMRI software.
Its orientation and its header are inferred, and the result has a column for each parcel of the
atlas. Where either is ambiguous, the error asks the user to state it.
"""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.atlases.parcels import Parcels
from bids_app.errors import InputError
from bids_app.inputs.series_columns import as_in_atlas, counts_time, in_atlas_order
from bids_app.inputs.series_formats import (
    dpabi_columns,
    read_conn,
    read_mat,
    read_npy,
    read_ptseries,
    read_roistats,
)
from bids_app.io.cells import Rows, split_text
from bids_app.io.limits import MAX_VOLUMES, refuse_above
from bids_app.io.numbers import numbers_of
from bids_app.io.tables import MISSING, as_numbers, read_text, unescape_formula

# The first of these groups that a folder has is imported. Beside the others, a .txt is likely a
# note.
EXTENSIONS = ((".csv", ".tsv", ".1d", ".npy", ".mat"), (".ptseries.nii", ".netts"), (".txt",))
# A generic column name, such as `#12`, `V12`, `ROI_12` or AFNI's `Mean_12`.
_GENERIC_NAME = re.compile(
    r"#?(?:v|x|var|col|column|roi|parcel|region|node|mean|nzmean)?[_ .]?(\d+)", re.I
)
# A name that gives a parcel's id, as ABIDE's files and AFNI's do.
_ID = re.compile(r"(?:#|#?(?:nz)?mean_)(\d+)", re.I)
# An axis shorter than this is taken for parcels without further checks.
_MIN_VOLUMES = 40
# Series with a baseline or a low-pass filter are over this many times smoother along time than
# across parcels. Without either, the ratio was 0.44 to 2.3 in 1,592 real runs.
_SMOOTHNESS_RATIO = 4


@dataclass(frozen=True)
class ImportSettings:
    """The user's description of the files to import.

    Attributes
    ----------
    atlas : the atlas's name or file
    parcels_in : `columns` or `rows`; None to infer it from the atlas's size
    variable : the array to take from a .mat file; None for the only one that fits
    columns : the first and last of the atlas's columns, from 1, in a file with several atlases
    """

    parcels: Parcels
    atlas: str
    parcels_in: str | None = None
    variable: str | None = None
    columns: tuple[int, int] | None = None


def read_series_file(path: Path, settings: ImportSettings) -> list[np.ndarray]:
    """Each run's (volumes, parcels) in the atlas's order, with NaN where a value is missing.

    Only CONN's files hold more than one run.
    """
    parcels, extension = settings.parcels, path.suffix.lower()
    column_names, row_names = None, None
    if extension == ".mat" and not settings.variable and (tables := read_conn(path, parcels)):
        return [_in_atlas_order(path, table.to_numpy(), list(table), parcels) for table in tables]
    if path.name.endswith(".ptseries.nii"):
        values, column_names = read_ptseries(path)
    elif extension == ".npy":
        values = read_npy(path)
    elif extension == ".mat":
        values = read_mat(path, settings.variable, len(parcels.names))
    else:
        values, column_names, row_names = _read_delimited(path, parcels)
    if extension == ".netts":  # AFNI's 3dNetCorr writes a row for each parcel.
        settings = replace(settings, parcels_in=settings.parcels_in or "rows")

    if settings.columns:
        chosen = list(range(settings.columns[0] - 1, settings.columns[1]))
        column_names = column_names and column_names[chosen[0] : chosen[-1] + 1]
    elif chosen := list(ids := dpabi_columns(path, parcels, settings.atlas)):
        column_names = [f"#{number}" for number in ids.values()]
    if chosen:
        if max(chosen) >= values.shape[1]:
            raise InputError(
                f"{path}: has {values.shape[1]} columns, but the atlas should reach to column "
                f"{max(chosen) + 1}. Check --columns, or the ROI_OrderKey file beside it."
            )
        values, settings = values[:, chosen], replace(settings, parcels_in="columns")
    if _parcels_in(path, values, column_names, row_names, settings) == "rows":
        values, column_names = values.T, row_names
    return [_in_atlas_order(path, values, column_names, parcels)]


def _parcels_in(
    path: Path,
    values: np.ndarray,
    column_names: list[str] | None,
    row_names: list[str] | None,
    settings: ImportSettings,
) -> str:
    """The parcels' axis: the one labelled with their names or ids, or else with their number."""
    parcels, (rows, columns) = settings.parcels, values.shape
    count = len(parcels.names)
    if rows == columns and np.allclose(values, values.T, equal_nan=True):
        raise InputError(f"{path}: is a symmetric matrix, such as a correlation. Give time series.")
    axes = {"columns": (columns, column_names), "rows": (rows, row_names)}
    named = [axis for axis, (_, names) in axes.items() if names and _are_parcels(names, parcels)]
    candidates = named or [axis for axis, (length, _) in axes.items() if length == count]
    if settings.parcels_in:
        candidates = [axis for axis in candidates if axis == settings.parcels_in]
    if len(candidates) > 1:
        raise InputError(
            f"{path}: has {rows} rows and {columns} columns, and either could be the atlas's "
            f"{count} parcels. Say which with --parcels-in columns or --parcels-in rows."
        )
    if not candidates:
        raise InputError(
            f"{path}: has {rows} rows and {columns} columns, but the atlas has {count} parcels"
            f"{f', expected in {settings.parcels_in}' if settings.parcels_in else ''}. Give the "
            "atlas that the series were made with, or choose other files with --pattern, or the "
            "atlas's columns with --columns."
        )
    if not named and not settings.parcels_in and count >= _MIN_VOLUMES:
        # The atlas may be the wrong one, and the number of volumes equal its size by chance.
        time_in_columns = _roughness(values) > _SMOOTHNESS_RATIO * _roughness(values.T)
        if (candidates == ["rows"] and not time_in_columns) or (
            candidates == ["columns"] and time_in_columns
        ):
            raise InputError(
                f"{path}: has {rows} rows and {columns} columns. Its {candidates[0]} may be the "
                f"atlas's {count} parcels, or {count} volumes of another atlas. If they are the "
                f"parcels, say so with --parcels-in {candidates[0]}; if not, give that other atlas."
            )
    return candidates[0]


def _roughness(values: np.ndarray) -> float:
    """The mean squared successive difference between rows."""
    steps = np.diff(np.where(np.isfinite(values) & (values != 0), values, np.nan), axis=0)
    return float(np.nansum(steps**2) / max(np.isfinite(steps).sum(), 1))


def _are_parcels(names: list[str], parcels: Parcels) -> bool:
    """Whether labels are parcel names or ids. Bare numbers could also be volume numbers."""
    are_names = set(as_in_atlas(names, parcels)) <= set(parcels.names)
    return (are_names and not all(map(str.isdecimal, names))) or _are_ids(names, parcels)


def _are_ids(names: list[str], parcels: Parcels) -> bool:
    """Whether labels are the atlas's ids, of which 10% may be lost outside the field of view.

    If only the highest ids are missing, they more likely belong to a smaller atlas.
    """
    ids = [int(match[1]) for match in map(_ID.fullmatch, names) if match]
    is_prefix = sorted(ids) == sorted(parcels.ids)[: len(ids)]
    is_most = 0.9 * len(parcels.ids) <= len(ids) == len(names) and set(ids) <= set(parcels.ids)
    return is_most and (len(ids) == len(parcels.ids) or not is_prefix)


def _in_atlas_order(
    path: Path, values: np.ndarray, names: list[str] | None, parcels: Parcels
) -> np.ndarray:
    """Reorder the columns by name or id. Columns without either are taken to be in id order."""
    refuse_above(MAX_VOLUMES, len(values), "volumes", path)
    if np.isinf(values).any():
        raise InputError(f"{path}: holds an infinite value. Write a number or n/a there.")
    count = values.shape[1]
    if names is None or not set(as_in_atlas(names, parcels)) <= set(parcels.names):
        counted = [_GENERIC_NAME.fullmatch(name) for name in names or ()]
        numbers = [int(match[1]) for match in counted if match]
        if len(numbers) == len(counted) and not parcels.has_canonical_ids:
            raise InputError(
                f"{path}: does not name its parcels, and copies of this atlas differ in their "
                "order. Give --atlas the very file that the series were made with."
            )
        if names is None or numbers in (list(range(count)), list(range(1, count + 1))):
            return values
        if _are_ids(names, parcels):
            by_id = dict(zip(parcels.ids, parcels.names, strict=True))
            names = [by_id[number] for number in numbers]
        elif len(numbers) == count:
            names = list(map(str, numbers))
    if len(set(names)) < count:
        raise InputError(f"{path}: two parcels have one name. Rename or remove one.")
    return in_atlas_order(path, pd.DataFrame(values, columns=names), parcels)


def _read_delimited(
    path: Path, parcels: Parcels
) -> tuple[np.ndarray, list[str] | None, list[str] | None]:
    """The values, and the names of their columns and rows where the file has them."""
    text = read_text(path)
    # AFNI may put a comment before each row.
    refuse_above(MAX_VOLUMES + 1, text.strip().count("\n") - text.count("\n#"), "rows", path)
    if not (rows := read_roistats(path, text)):
        if all(line.startswith("\t") for line in text.splitlines() if line):  # 3dROIstats -quiet
            text = re.sub(r"(?m)^\t", "", text)
        rows = split_text(path, _without_comments(text), ())
    filled = [line for line, row in rows.items() if any(row)]
    if len(filled) < 3:
        raise InputError(f"{path}: has under three rows. Check the file, or use --pattern.")
    first = _without_empty_end(rows[filled[0]])
    column_names = None
    if _is_heading(first, parcels) or (not first[0] and _is_heading(first[1:], parcels)):
        column_names = [unescape_formula(name) for name in first]
        del rows[filled.pop(0)]
    width = len(first)
    if column_names and len(_without_empty_end(rows[filled[0]])) == width + 1:
        column_names, width = ["", *column_names], width + 1  # R leaves out the corner.
    row_names: list[str] | None = [unescape_formula(rows[line][0]) for line in filled]
    if row_names and _is_heading(row_names, parcels, all_words=True):
        rows, width = {line: row[1:] for line, row in rows.items()}, width - 1
        column_names = column_names and column_names[1:]
    else:
        row_names = None
    values = _as_values(path, rows, width)
    if column_names:
        table = pd.DataFrame(values, columns=column_names)
        is_time = [name in table and counts_time(table, name) for name in column_names]
        column_names = [name for name, time in zip(column_names, is_time, strict=True) if not time]
        values = values[:, ~np.array(is_time)]
    return values, column_names, row_names


def _without_comments(text: str) -> str:
    """Blank the comments above and below the data. One with a word for each column is a header."""
    lines = text.splitlines()
    data = [n for n, line in enumerate(lines) if line.strip() and not line.lstrip().startswith("#")]
    if not data:
        return ""
    above, below = lines[: data[0]], lines[data[-1] + 1 :]
    header = re.sub(r"^\s*#\s+", "", next(filter(str.strip, reversed(above)), ""))
    widths = {len(re.split(r"[\s,;]+", line.strip())) for line in (header, lines[data[0]])}
    if above:
        above = [""] * (len(above) - 1) + [header if len(widths) == 1 else ""]
    below = [line for line in below if not line.lstrip().startswith("# ")]
    return "\n".join([*above, *lines[data[0] : data[-1] + 1], *below])


def _without_empty_end(row: list[str]) -> list[str]:
    return row if row[-1] else row[:-1]


def _is_heading(cells: list[str], parcels: Parcels, all_words: bool = False) -> bool:
    """Whether a first row or column holds labels: words, parcel ids or an evenly spaced axis."""
    numbers = as_numbers(pd.Series(cells, dtype=object)).to_numpy()
    is_word = np.isnan(numbers) & [cell.lower() not in MISSING for cell in cells]
    if is_word.any():
        return bool(is_word.all() if all_words else is_word.mean() > 0.5 or is_word[0])
    steps = np.diff(numbers)
    is_even = len(steps) > 1 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=0.01)
    return bool(is_even) or sorted(numbers) == sorted(parcels.ids)


def _as_values(path: Path, rows: Rows, width: int) -> np.ndarray:
    with suppress(ValueError):  # Most files need no cell-by-cell parsing.
        values = np.array(list(rows.values()), float)
        if values.shape[1] == width:
            return values
    header = [f"column {number}" for number in range(1, width + 1)]
    table = numbers_of(path, {0: header} | rows, evenly_spaced=True)
    return table.reindex(columns=header).to_numpy()
