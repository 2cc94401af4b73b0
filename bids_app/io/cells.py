"""Splitting delimited text into rows of cells: finding its separator, header and columns."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from bids_app.errors import InputError
from bids_app.io.limits import MAX_COLUMNS, refuse_above

# By line number, the cells without surrounding spaces.
Rows = dict[int, list[str]]
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_SEPARATORS = "\t;,|"
MAX_TITLE_ROWS = 20
_TWO_NUMBERS = re.compile(r"(^|\s)-?[\d.]+ +-?[\d.]+\s")
_END = "\N{END OF TEXT}"


def column_key(name: str) -> str:
    """A column name without letter case, spaces or punctuation, for comparing."""
    return re.sub(r"[\W_]+", "", name.lower())


def find_column(
    columns: Iterable[Any], names: str | Iterable[str], source: object = "The table"
) -> str | None:
    """The table's own spelling of a column, or of the first of several synonyms that it has.

    An exact name always wins. Without one, letter case, spaces and punctuation are ignored, and
    a name that then fits two columns is refused. `source` is the file that the message names.
    """
    keys = {column: column_key(column) for column in columns if isinstance(column, str)}
    for name in [names] if isinstance(names, str) else names:
        if name in keys:
            return name
        wanted = column_key(name)
        alike = [column for column, key in keys.items() if key == wanted]
        if len(alike) > 1:
            raise InputError(
                f"{source}: '{name}' could be the column {' or '.join(map(repr, alike))}. "
                f"Spell the name exactly, or rename the right column to '{name}'."
            )
        if alike:
            return alike[0]
    return None


def split_text(path: Path, text: str, key_columns: Collection[str]) -> Rows:
    """The rows of delimited text. The line that has one of `key_columns` tells the separator."""
    lines = io.StringIO(text + "\n", newline="").readlines()
    spaced = _spaced_header(lines, key_columns)
    is_mixed = spaced is not None and _TWO_NUMBERS.search(lines[spaced + 1])
    for number, line in enumerate(lines[:MAX_TITLE_ROWS] if key_columns and not is_mixed else ()):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            if has_key(line.split(separator), key_columns):
                return _split_lines(path, lines, number, separator)
    if spaced is not None:
        return _split_lines(path, [line.replace("\t", " ") for line in lines], spaced, " ")
    sample = [line.strip() for line in lines[: 3 * MAX_TITLE_ROWS] if line.strip()]
    usual = (m for m in f"{_SEPARATORS} " if 2 * sum(m in line for line in sample) > len(sample))
    return without_titles(_split_lines(path, lines, 0, next(usual, "\t")))


def _spaced_header(lines: list[str], key_columns: Collection[str]) -> int | None:
    """The position of a header whose columns are lined up with spaces, and perhaps tabs too."""
    filled = [(n, line) for n, line in enumerate(lines[:MAX_TITLE_ROWS]) if line.strip()]
    for (number, line), (_, below) in pairwise(filled):
        words = line.split()
        fits = len(words) == len(below.split()) > 1 and re.search(r"\d", below)
        # In `ScanDir ID`, the space is part of a name.
        if fits and has_key(words, key_columns) and not re.search(r"(?i)[;,|]| id\b", line):
            return number
    return None


def has_key(cells: Sequence[str], key_columns: Collection[str]) -> bool:
    """Whether a row is a header, with one of `key_columns` in any spelling."""
    return not {*map(column_key, key_columns)}.isdisjoint(map(column_key, cells))


def _split_lines(path: Path, lines: list[str], start: int, separator: str) -> Rows:
    refuse_above(MAX_COLUMNS, max(line.count(separator) for line in lines), "columns", path)
    if separator == " ":
        lines = [line.strip() + "\n" for line in lines]
    reader = csv.reader(
        [*lines[start:], _END], delimiter=separator, skipinitialspace=separator != "\t"
    )
    rows: Rows = {}
    line = start + 1
    try:
        for row in reader:
            if row == [_END]:
                return rows
            # A quoted cell may hold a line break, but not a whole row's separators as well.
            joined = "".join(row)
            broken = [cell for cell in row if "\n" in cell] if "\n" in joined else []
            if any(cell.count(separator) >= len(row) - 1 > 0 for cell in broken):
                break
            if len(row) > 1 or joined.strip():
                rows[line] = list(map(str.strip, row))
            if row and row[-1].endswith(_END):
                break
            line = start + reader.line_num + 1
    except csv.Error:  # A cell has grown past the reader's limit.
        pass
    raise InputError(
        f'{path}: line {line} opens a quote (") that is not closed there. Close or remove it.'
    )


def without_titles(rows: Rows) -> Rows:
    """Drop the first lines while they have at most half as many filled cells as is usual."""
    filled = {line: sum(map(bool, row)) for line, row in list(rows.items())[: 3 * MAX_TITLE_ROWS]}
    usual = sorted(filled.values())[len(filled) // 2] if filled else 0
    first = next((line for line, count in filled.items() if 2 * count > usual), 0)
    return {line: row for line, row in rows.items() if line >= first}
