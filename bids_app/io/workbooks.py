"""The sheets of an .xlsx workbook as rows of text, as a person sees them on the screen."""

import logging
import re
import warnings
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from bids_app.errors import InputError
from bids_app.io.cells import MAX_TITLE_ROWS, Rows, has_key, without_titles
from bids_app.io.limits import MAX_TABLE_BYTES, refuse_above

logger = logging.getLogger(__name__)

#: Stands for a formula whose result the file does not hold, as when a script wrote it.
UNCALCULATED = "#UNCALCULATED"
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FORMULA = re.compile(rb"<(?:\w+:)?f[ >/]")
_HIDDEN_ROW = re.compile(rb'<(?:\w+:)?row [^>]*hidden="(?:1|true)"')
# A column's name that is only a visit or a unit, and so needs the heading above it.
_NEEDS_HEADING = re.compile(
    r"(?i)pre|post|baseline|follow.?up|ses-\w+|(ses|session|visit|wave|time|tp|t|v|w)?\W*\d+"
    r"|\(?(years|months|weeks|days|mm)\)?"
)
_HEADING_ROWS = 2


@dataclass(frozen=True)
class Sheet:
    """`rows` start at the header, and `all_rows` at the top. `remarks` name what was odd."""

    name: str
    rows: Rows
    all_rows: Rows = field(default_factory=dict)
    is_hidden: bool = False
    remarks: tuple[str, ...] = ()

    @property
    def header(self) -> list[str]:
        return next(iter(self.rows.values()), [])

    def place(self, path: Path) -> str:
        """What a message calls it."""
        return f"{path}, sheet '{self.name}'" if self.name else str(path)


def split_workbook(path: Path, key_columns: Collection[str]) -> list[Sheet]:
    """Every sheet. A header has one of `key_columns`, or else is the first full row."""
    from openpyxl import load_workbook  # Only now, as it is slow to import.

    try:
        with ZipFile(path) as archive, warnings.catch_warnings(action="ignore"):  # About styles.
            size = sum(member.file_size for member in archive.infolist())
            refuse_above(MAX_TABLE_BYTES, size, "unpacked bytes", path)
            with (
                closing(load_workbook(path, read_only=True, data_only=True)) as results,
                closing(load_workbook(path, read_only=True)) as formulas,
            ):
                pairs = zip(results.worksheets, formulas.worksheets, strict=True)
                if sheets := [_read_sheet(archive, *pair, key_columns) for pair in pairs]:
                    return sheets
    except (BadZipFile, KeyError, OSError, SyntaxError, ValueError):
        pass
    raise InputError(f"{path}: cannot be read as an .xlsx workbook. Save it as one, or as CSV.")


def report_sheets(path: Path, sheets: Sequence[Sheet], read: Sequence[Sheet]) -> None:
    """Name the filled sheets that are not `read`, and say what was odd in the others."""
    names = [sheet.name for sheet in read]
    listed = ", ".join(map(repr, names))
    unread = [
        repr(sheet.name) + " (hidden)" * sheet.is_hidden
        for sheet in sheets
        if sheet.rows and sheet.name not in names
    ]
    if unread:
        logger.warning("%s: sheets read: %s. Not read: %s.", path, listed, ", ".join(unread))
    elif len(read) > 1:
        logger.info("%s: the sheets %s are joined.", path, listed)
    for sheet in read:
        for remark in sheet.remarks:
            logger.warning("%s: %s", sheet.place(path), remark)


def _read_sheet(archive: ZipFile, sheet: Any, formulas: Any, key_columns: Collection[str]) -> Sheet:
    # openpyxl's streaming reader shows neither merged cells nor hidden rows. Its other reader
    # makes an object of every empty cell up to the last formatted one.
    xml = archive.read(sheet._worksheet_path)
    cells = _cells(sheet)
    texts = {place: _text(cell) for place, cell in cells.items()}
    remarks = []
    if errors := [
        cell for cell in cells.values() if cell.data_type == "e" and cell.value != "#N/A"
    ]:
        remarks.append(
            f"{len(errors)} cell(s) hold an error and count as missing, such as {errors[0].value} "
            f"in {errors[0].coordinate}."
        )
    if _FORMULA.search(xml) and (unsaved := _uncalculated(archive, cells, formulas)):
        texts |= dict.fromkeys(unsaved, UNCALCULATED)
        remarks.append(
            f"{len(unsaved)} formula(s) have no saved result and cannot be read, such as that in "
            f"{cells[unsaved[0]].coordinate}. Recalculate and save it in a spreadsheet program."
        )
    if hidden := len(_HIDDEN_ROW.findall(xml)):
        remarks.append(f"{hidden} hidden or filtered row(s) are read like the others.")
    rows = _as_rows({place: text for place, text in texts.items() if text}, xml)
    is_hidden = sheet.sheet_state != "visible"
    return Sheet(sheet.title, _from_header(rows, key_columns), rows, is_hidden, tuple(remarks))


def _cells(sheet: Any) -> dict[tuple[int, int], Any]:
    """By row and column from 1, the cells that the file holds."""
    sheet.reset_dimensions()  # Some programs state a wrong size.
    cells = (cell for row in sheet.iter_rows() for cell in row if hasattr(cell, "row"))
    return {(cell.row, cell.column): cell for cell in cells}


def _text(cell: Any) -> str:
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).strip()


def _uncalculated(
    archive: ZipFile, results: dict[tuple[int, int], Any], formulas: Any
) -> list[tuple[int, int]]:
    """openpyxl saves no result. XlsxWriter saves 0 for all, and asks for a recalculation."""
    places = [place for place, cell in _cells(formulas).items() if cell.data_type == "f"]
    are_zero = all(results[place].value == 0 for place in places)
    if are_zero and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml"):
        return places
    return [p for p in places if results[p].value is None and results[p].data_type == "n"]


def _as_rows(texts: dict[tuple[int, int], str], xml: bytes) -> Rows:
    """The filled rows. A cell that is merged downwards stands in each row that it spans."""
    from openpyxl.utils import range_boundaries

    width = max((column for _, column in texts), default=0)
    rows = {number: [""] * width for number in sorted({number for number, _ in texts})}
    for (number, column), text in texts.items():
        rows[number][column - 1] = text
    last = max(rows, default=0)
    for cells in _MERGED.findall(xml):
        left, top, _, bottom = range_boundaries(cells.decode())
        for number in range(top + 1, min(bottom, last) + 1):
            if number in rows and (top, left) in texts:
                rows[number][left - 1] = texts[top, left]
    return rows


def _from_header(rows: Rows, key_columns: Collection[str]) -> Rows:
    """Without titles, and with a header of several rows made one."""
    keyed = [n for n in list(rows)[:MAX_TITLE_ROWS] if has_key(rows[n], key_columns)]
    # A title may have a key too, as in "Subject: reading". The table then follows an empty row.
    starts = keyed[:1] + [n for n in keyed[1:] if n - 1 not in rows]
    line = max(starts, key=lambda n: sum(map(bool, rows[n])), default=None)
    line = line or next(iter(without_titles(rows)), None)
    if line is None:
        return {}
    keys = [i for i, cell in enumerate(rows[line]) if has_key([cell], key_columns)]
    key = keys[0] if keys else next(i for i, cell in enumerate(rows[line]) if cell)
    top = bottom = line
    while line - top < _HEADING_ROWS and top - 1 in rows and any(rows[top - 1][key + 1 :]):
        top -= 1
    while bottom - line < _HEADING_ROWS and _is_subheader(rows, bottom + 1, key, key_columns):
        bottom += 1
    header = _column_names([rows[number] for number in range(top, bottom + 1)], line - top)
    return {line: header} | {number: row for number, row in rows.items() if number > bottom}


def _is_subheader(rows: Rows, line: int, key: int, key_columns: Collection[str]) -> bool:
    """Whether a row has no id of its own, and names the columns that a heading above spans."""
    row, above = rows.get(line, []), rows[line - 1]
    if not row or not any(cell and not heading for cell, heading in zip(row, above, strict=True)):
        return False
    if row[key]:
        return row[key] == above[key] or has_key(row, key_columns)
    return not any(re.fullmatch(r"-?[\d.]+", cell) for cell in row)


def _column_names(header: list[list[str]], main: int) -> list[str]:
    """A column's lowest name, after the headings that span it if that alone is not enough.

    `main` is the row that has the key. Below it, a name counts only where a heading spans
    several columns, so that a row of units does not replace the names.
    """
    if len(header) == 1:
        return header[0]
    spanning = [list(accumulate(row, _own_or_left)) for row in header]
    filled = [any(cells) for cells in zip(*header, strict=True)]
    parts = []
    for i, is_filled in enumerate(filled):
        depth = max((n for n, row in enumerate(header) if row[i]), default=0)
        spans = i + 1 < len(filled) and filled[i + 1] and not header[main][i + 1]
        if header[main][i] and not spans:
            depth = main
        names = (row[i] for row in spanning[: depth + 1] if is_filled and row[i])
        parts.append(list(dict.fromkeys(names)) or [""])
    uses = Counter(names[-1] for names in parts)
    return [
        " ".join(names) if uses[names[-1]] > 1 or _NEEDS_HEADING.fullmatch(names[-1]) else names[-1]
        for names in parts
    ]


def _own_or_left(left: str, cell: str) -> str:
    return cell or left
