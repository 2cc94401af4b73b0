"""Reading tables as people save them, and writing ours as BIDS TSV.

`read_table` takes delimited text in any common encoding and separator, or a workbook. Every table
that we write goes through `format_rows`, and is read back by `read_written_table`. Text that a
spreadsheet would run as a formula is escaped, so that it stays text.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pandas as pd
from charset_normalizer import from_bytes

from bids_app.errors import InputError
from bids_app.io.atomic import replacing
from bids_app.io.cells import WORKBOOKS, Rows, has_key, split_text
from bids_app.io.cells import column_key as column_key
from bids_app.io.cells import find_column as find_column
from bids_app.io.limits import MAX_TABLE_BYTES, refuse_above
from bids_app.io.workbooks import Sheet, report_sheets, split_workbook

_ENCODINGS = ["utf_16", "utf_8", "cp1252"]
MISSING = frozenset({"", "n/a", "na", "nan", "#n/a", "null", "."})
#: What people call a row that sums up the others, as `column_key` spells it.
SUMMARY_ROWS = frozenset({"total", "totals", "sum", "mean", "average", "median", "sd"})
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_NEEDS_QUOTES = re.compile(r'[\t"\n\r]')
_DIGITS = 9
# Float64 holds these exactly, so that a rounded number has no digits beyond those wanted.
_POWERS = np.array([10**power for power in range(23)], dtype=np.float64)
_CELLS_AT_ONCE = 2**16


def read_text(path: Path) -> str:
    """Read UTF-8, UTF-16 or Windows-1252 text of at most `MAX_TABLE_BYTES`."""
    _require_small_file(path)
    # The threshold lets every encoding pass that can decode the bytes: by default, a table with
    # many minus signs is too unlike prose to be UTF-8.
    matches = from_bytes(path.read_bytes(), threshold=math.inf, cp_isolation=_ENCODINGS)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None:
        raise InputError(f"{path}: not text in a known encoding. Save it again as UTF-8.")
    return str(match).replace("\0", "")


def _require_small_file(path: Path) -> None:
    require_file(path)
    refuse_above(MAX_TABLE_BYTES, path.stat().st_size, "bytes", path)


def require_file(path: Path) -> None:
    """Refuse a path that is no readable file, with the cause and the remedy."""
    if path.is_file():
        path.open("rb").close()  # Libraries report a file that may not be read as a damaged one.
        return
    if path.is_symlink():
        raise InputError(
            f"{path}: a link whose content was never fetched. Run `datalad get` on it."
        )
    raise InputError(f"{path}: no such file. Check the path.")


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""
    _require_small_file(path)
    try:
        content = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid JSON ({error}). Correct it there.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path}: holds no JSON object. Put its keys between {{ and }}.")
    return content


def read_table(path: Path, key_columns: Collection[str]) -> pd.DataFrame:
    """Read a table that people edit, with every cell as stripped text or NaN.

    The header is the first row that has one of `key_columns` (compared by `column_key`). Blank
    rows and unnamed columns are dropped. The index is the line number.
    """
    table = as_table(path, read_rows(path, key_columns))
    if {*map(column_key, key_columns)}.isdisjoint(map(column_key, table)):
        raise InputError(
            f"{path}: found no header with a column named {' or '.join(key_columns)}. "
            "Add one, and separate the columns by tabs, commas or semicolons."
        )
    return table


def read_rows(path: Path, key_columns: Collection[str] = ()) -> Rows:
    """The cells of delimited text or of a workbook, without any title above the header."""
    sheets = read_sheets(path, key_columns)
    visible = [sheet for sheet in sheets if not sheet.is_hidden]
    keyed = [sheet for sheet in visible if has_key(sheet.header, key_columns)]
    chosen = (keyed or [sheet for sheet in visible if sheet.rows] or sheets)[0]
    report_sheets(path, sheets, [chosen])
    return chosen.rows


def read_sheets(path: Path, key_columns: Collection[str]) -> list[Sheet]:
    """Every sheet of a workbook. Delimited text is one sheet without a name."""
    if path.suffix.lower() in WORKBOOKS:
        _require_small_file(path)
        return split_workbook(path, key_columns)
    return [Sheet("", split_text(path, read_text(path), key_columns))]


def rows_of_frame(table: pd.DataFrame) -> Rows:
    """The rows that a file of this table would have, with every digit of its numbers."""
    lines = [table.columns, *table.astype(object).where(table.notna(), "n/a").to_numpy()]
    return {number: [str(cell).strip() for cell in line] for number, line in enumerate(lines, 1)}


def as_table(path: object, rows: Rows, text_columns: Collection[str] = ()) -> pd.DataFrame:
    """Rows under the first one's names. In `text_columns`, a word such as `NA` is a value."""
    header, *_ = rows.values() or [[]]
    if twice := [name for name, n in Counter(header).items() if name and n > 1]:
        raise InputError(f"{path}: two columns are named '{twice[0]}'. Rename or remove one.")
    text_keys = {*map(column_key, text_columns)}
    missing = {
        position: {""} if column_key(name) in text_keys else MISSING
        for position, name in enumerate(header)
        if name
    }
    cells = {}
    for line, row in list(rows.items())[1:]:
        if any(row[len(header) :]):
            raise InputError(
                f"{path}: line {line} has {len(row)} cells but the header has {len(header)}. "
                "Remove the extra separator, or quote the cell that holds it."
            )
        padded = row + [""] * (len(header) - len(row))
        if any(row):
            cells[line] = [None if padded[i].lower() in missing[i] else padded[i] for i in missing]
    columns = [header[position] for position in missing]
    return pd.DataFrame(list(cells.values()), index=list(cells), columns=columns, dtype=object)


def read_written_table(
    path: Path, text_columns: Collection[str] = (), **options: Any
) -> pd.DataFrame:
    """Read a TSV from `write_table`. Only `n/a` is missing, so a parcel may be named `NA`.

    `text_columns` stay text even if they look like numbers. `options` go to `pandas.read_csv`.
    """
    converters = dict.fromkeys(text_columns, written_text)
    table = pd.read_csv(
        path, sep="\t", converters=converters, na_values="n/a", keep_default_na=False, **options
    )
    return table.rename(columns=unescape_formula)


def written_text(cell: str) -> str | None:
    """The text that `write_table` was given for this cell."""
    return None if cell == "n/a" else unescape_formula(cell)


def as_numbers(column: pd.Series) -> pd.Series:
    """Floats from a text column, with decimal points or commas; NaN where a cell is no number."""

    def parse(cell: object) -> float:
        text = str(cell).replace("\N{MINUS SIGN}", "-")
        if _DECIMAL_COMMA.fullmatch(text):
            text = text.replace(",", ".")
        return float(text) if _NUMBER.fullmatch(text) else float("nan")

    return column.map(parse).astype(float)


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescape_formula(text: str) -> str:
    """Undo `escape_formula`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write a TSV without the index, whole or not at all."""
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(header_line([*map(str, table.columns)]).encode())
        file.writelines(format_rows(table))


def header_line(names: Collection[str]) -> str:
    """The first line of a TSV with these columns."""
    return b"\t".join(map(_format_text, names)).decode() + "\n"


def format_rows(table: pd.DataFrame) -> Iterator[bytes]:
    """A table's lines, some thousands at a time: floats to nine digits, and `n/a` if missing.

    A categorical column is formatted once for each category, so give long columns of names as such.
    """
    parts, start = [], 0  # Each is a column's cells, or (rows, columns) adjacent floats.
    for is_float, dtypes in groupby(table.dtypes, lambda dtype: dtype.kind == "f"):
        columns = table.iloc[:, start : (start := start + len(list(dtypes)))]
        if is_float and not np.isinf(values := columns.to_numpy(float, na_value=np.nan)).any():
            parts.append(values)
        else:
            parts += [_format_column(column) for _, column in columns.items()]
    step = _CELLS_AT_ONCE // (table.shape[1] + 1) + 1
    for first in range(0, len(table), step):
        blocks = (part[first : first + step] for part in parts)
        cells = [
            format_float_rows(block) if block.ndim == 2 else block.tolist() for block in blocks
        ]
        yield b"\n".join(map(b"\t".join, zip(*cells, strict=True))) + b"\n"


def _format_column(column: pd.Series) -> np.ndarray:
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = _format_column(column.cat.categories.to_series())
        return np.append(categories, np.array(b"n/a", object))[column.cat.codes.to_numpy()]
    cells, present = np.full(len(column), b"n/a", object), column.notna().to_numpy()
    if column.dtype.kind == "f":  # With an infinite value, for which JSON has no word.
        cells[present] = [b"%.*g" % (_DIGITS, cell) for cell in column[present].tolist()]
    else:
        cells[present] = [_format_text(str(cell)) for cell in column[present].tolist()]
    return cells


@lru_cache(2**12)
def _format_text(text: str) -> bytes:
    text = escape_formula(text)
    if _NEEDS_QUOTES.search(text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode()


def format_float_rows(values: np.ndarray) -> list[bytes]:
    """Each row of (rows, columns) floats, with tabs between and `n/a` unless finite.

    Float32 gets the fewest digits that restore it, and float64 nine. orjson formats them three to
    eight times as fast as Python does, and a group analysis writes millions.
    """
    if not len(values):
        return []
    values = np.ascontiguousarray(values) if values.dtype == np.float32 else _rounded(values)
    text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[2:-1]
    text = text.replace(b"]", b",").replace(b".0,", b",").replace(b"null", b"n/a")
    return text[:-1].replace(b",", b"\t").split(b"\t\t[")


def _rounded(values: np.ndarray) -> np.ndarray:
    values = np.ascontiguousarray(values, np.float64)
    with np.errstate(divide="ignore", over="ignore"):
        decimals = _DIGITS - 1 - np.floor(np.log10(np.abs(values)))
        is_usual = (decimals >= 0) & (decimals < len(_POWERS))
        scales = _POWERS[np.where(is_usual, decimals, 0).astype(np.intp)]
        rounded = np.rint(values * scales) / scales
    extreme = np.isfinite(decimals) & ~is_usual
    rounded[extreme] = [float(f"{value:.{_DIGITS}g}") for value in values[extreme].tolist()]
    return rounded
