"""Read one phenotypic table or workbook, and match its rows to participants and sessions.

The id column is found by its name or by its values. Ids are matched to the BIDS labels exactly
where possible, and otherwise up to case, dashes and leading zeros.
"""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bids_app.errors import InputError
from bids_app.inputs.people.names import match_sessions, role_of
from bids_app.io.cells import has_key
from bids_app.io.tables import as_table, column_key, find_column, read_json, read_sheets
from bids_app.io.workbooks import Sheet, report_sheets

logger = logging.getLogger(__name__)

ID_COLUMNS = ("participant_id", "participant", "subject_id", "subject", "sub_id", "sub", "id")
_ID_WORD = re.compile(r"(?i:(?<![a-z])id(?![a-z])|id$|subj|particip|proband|patient)|[a-z]ID")
_MIN_UNNAMED_IDS = 3
SESSION_COLUMNS = (
    *("session_id", "session", "ses", "visit_id", "visit", "wave", "timepoint"),
    *("visit_label", "visit_number", "redcap_event_name", "eventname"),
)
# The names of sheets that list excluded participants.
_EXCLUDED_SHEET = re.compile(r"(?i)exclu|withdr|drop.?out|dropped|reject|backup|pilot")
_MAX_LISTED = 5


@dataclass(frozen=True)
class PeopleTable:
    """The rows of the selected participants, as text or NaN.

    Attributes
    ----------
    cells : indexed by label without `sub-`, or by label and session if the table has sessions
    notes : each column's entry in the JSON sidecar
    unmatched : the ids that match no selected participant
    session : the session that the whole file belongs to, as in `phenotype/ses-01/`
    """

    path: Path
    cells: pd.DataFrame
    notes: dict[str, dict[str, Any]]
    unmatched: tuple[str, ...] = ()
    session: str | None = None

    @property
    def has_sessions(self) -> bool:
        return self.cells.index.nlevels == 2

    def renamed(self, names: dict[str, str]) -> "PeopleTable":
        """With other names for some columns."""
        notes = {names.get(column, column): about for column, about in self.notes.items()}
        return replace(self, cells=self.cells.rename(columns=names), notes=notes)

    def wide(self) -> "PeopleTable":
        """In wide format: a row for each participant, and columns such as `age_ses-01`."""
        if self.has_sessions:
            cells = self.cells.unstack()
            names = [f"{column}_ses-{session}" for column, session in cells]
            return replace(self, cells=cells.set_axis(names, axis="columns"))
        if self.session is None:
            return self
        return self.renamed({column: f"{column}_ses-{self.session}" for column in self.cells})


def read_people_table(
    path: Path, participants: Collection[str], sessions: Collection[str] = ()
) -> PeopleTable:
    """Read the rows of `participants` (labels without `sub-`); some may have no row.

    A person may have several rows if a column tells which of `sessions` each belongs to. The
    sheets of a workbook are joined, and a warning names those that are not read.
    """
    sheets = read_sheets(path, ID_COLUMNS)
    listing = _without_excluded(people_sheets(path, sheets, participants))
    tables: dict[str, PeopleTable] = {}
    for sheet in listing:
        try:
            tables[sheet.name] = _read_sheet(path, sheet, participants, sessions)
        except InputError as problem:
            if sheet.header == listing[0].header:  # Its people would be missing.
                raise
            logger.warning("%s Until then, its columns cannot be used.", problem)
    report_sheets(path, sheets, [sheet for sheet in listing if sheet.name in tables])
    first, *others = tables.values()
    return _join_sheets(first, tables, sessions) if others else first


def read_ids(path: Path, known: Collection[str]) -> list[str]:
    """All ids in a table, as written. Labels that are `known` help to find their column."""
    sheets = people_sheets(path, read_sheets(path, ID_COLUMNS), known)
    return [cell for sheet in _without_excluded(sheets) for cell in _ids_of(path, sheet, known)]


def people_sheets(path: Path, sheets: Sequence[Sheet], known: Collection[str]) -> list[Sheet]:
    """The visible sheets that list participants, unlike a codebook; or else the likeliest one."""
    visible = [sheet for sheet in sheets if sheet.rows and not sheet.is_hidden]
    if len(sheets) == 1:
        return list(sheets)
    labels = {*map(label_key, known)}
    columns = {name for sheet in visible for name in sheet.header}

    def lists_people(sheet: Sheet) -> bool:
        try:
            ids = _ids_of(path, sheet, known)
        except InputError:  # The error is reported when the sheet is read.
            return has_key(sheet.header, ID_COLUMNS[:1])
        if any(label_key(strip_sub_prefix(cell)) in labels for cell in ids):
            return True
        like_ids = [c for c in ids if re.fullmatch(r"(?i)sub-\S+|\S*\d\S*", c) and c not in columns]
        return 2 * len(like_ids) > len(ids)

    if candidates := list(filter(lists_people, visible)):
        # A sheet that explains codes, such as each `site_id`, has small numbers too.
        longest = max(candidates, key=lambda sheet: len(sheet.rows))
        names = [*ID_COLUMNS, *filter(_ID_WORD.search, longest.header)]
        names = [name for name in names if not role_of(name)]
        return [sheet for sheet in candidates if sheet is longest or has_key(sheet.header, names)]
    if hidden := [sheet.name for sheet in sheets if sheet.is_hidden and lists_people(sheet)]:
        raise InputError(f"{path}: only the hidden sheet '{hidden[0]}' lists people. Unhide it.")
    keyed = [sheet for sheet in visible if has_key(sheet.header, ID_COLUMNS)]
    return list(keyed or visible or sheets)[:1]


def _without_excluded(sheets: list[Sheet]) -> list[Sheet]:
    return [sheet for sheet in sheets if not _EXCLUDED_SHEET.search(sheet.name)] or sheets[:1]


def _ids_of(path: Path, sheet: Sheet, participants: Collection[str]) -> list[str]:
    table = as_table(sheet.place(path), sheet.rows)
    return list(table[_find_id_column(sheet.place(path), table, participants)].dropna())


def _read_sheet(
    path: Path, sheet: Sheet, participants: Collection[str], sessions: Collection[str]
) -> PeopleTable:
    place = sheet.place(path)
    table = as_table(place, sheet.rows)
    id_column = _find_id_column(place, table, participants)
    ids = table[id_column].dropna()
    _warn_of_unread_cells(place, sheet, table, id_column)
    people = _match_people(place, ids, participants)
    cells = table.drop(columns=id_column).loc[people.index]
    session_column = find_column(cells, SESSION_COLUMNS, place) if sessions else None
    if session_column and _has_row_per_session(cells[session_column], people):
        cells = index_by_session(place, cells, people, session_column, sessions)
    else:
        _refuse_duplicates(place, ids, ids.map(strip_sub_prefix), "participant")
        cells = cells.set_axis(list(people)).sort_index()
    unmatched = tuple(ids.drop(people.index).unique())
    return PeopleTable(path, cells, read_column_notes(path), unmatched)


def _find_id_column(path: object, table: pd.DataFrame, participants: Collection[str]) -> str:
    """The id column: one with a conventional name, or else the only one that holds the labels."""
    labels = {*map(label_key, participants)}

    def matches(column: str) -> int:
        cells = table[column].dropna().unique()
        return len(labels.intersection(label_key(strip_sub_prefix(cell)) for cell in cells))

    named = find_column(table, ID_COLUMNS, path)
    if named and (column_key(named) == "participantid" or matches(named)):
        return named
    hinted = [column for column in table if _ID_WORD.search(column)]
    # Under any other name, a few small numbers may be labels by chance, so all must be.
    min_matches = max(min(len(labels), len(table)), _MIN_UNNAMED_IDS)
    candidates = [c for c in hinted if matches(c)] or [
        c for c in table if matches(c) >= min_matches
    ]
    if len(candidates) == 1:
        return candidates[0]
    if named:
        return named
    cause = (
        f"{' or '.join(candidates)} could hold the ids" if candidates else "no column holds the ids"
    )
    raise InputError(f"{path}: {cause}. Name the right one participant_id.")


def _match_people(path: object, ids: pd.Series, participants: Collection[str]) -> pd.Series:
    """Each row's participant label: an exact match, or else one by `label_key`."""
    written = ids.map(strip_sub_prefix)
    spellings = set(written)
    labels = {label: label for label in participants if label in spellings}
    if len(labels) == len(participants):  # A job of an array need not normalise 10,000 ids.
        return written[written.isin(labels)]
    rows, people = defaultdict(list), defaultdict(list)
    for spelling in sorted(spellings - labels.keys()):
        rows[label_key(spelling)].append(spelling)
    for label in set(participants) - labels.keys():
        people[label_key(label)].append(label)
    for key in sorted(rows.keys() & people.keys()):
        if len(rows[key]) > 1 or len(people[key]) > 1:
            raise InputError(
                f"{path}: cannot tell which of {', '.join(rows[key])} is which of "
                f"sub-{', sub-'.join(sorted(people[key]))}. Write the ids as the folders have them."
            )
        labels[rows[key][0]] = people[key][0]
    return written.map(labels).dropna()


def _has_row_per_session(column: pd.Series, people: pd.Series) -> bool:
    """With one row each, a column such as `wave` may only tell when a person was recruited."""
    return column_key(str(column.name)) == "sessionid" or bool(people.duplicated().any())


def index_by_session(
    path: object, cells: pd.DataFrame, people: pd.Series, column: str, sessions: Collection[str]
) -> pd.DataFrame:
    """The rows of `sessions`, indexed by person and session. `people` has each line's label."""
    written = cells[column].dropna()
    matched = written.map(match_sessions(written.unique().tolist(), sessions)).dropna()
    unread = written.drop(matched.index).unique()
    if len(unread) and (without := sorted(set(sessions) - set(matched))):
        logger.warning(
            "%s: the rows whose '%s' is %s match no session and are not read, and ses-%s has no "
            "row. Write the sessions as the folders have them.",
            *(path, column, " or ".join(unread[:_MAX_LISTED]), without[0]),
        )
    keys = pd.Series(list(zip(people[matched.index], matched, strict=True)), index=matched.index)
    _refuse_duplicates(path, people, keys, "participant and session")
    index = pd.MultiIndex.from_arrays([list(people[matched.index]), list(matched)])
    return cells.drop(columns=column).loc[matched.index].set_axis(index)


def _refuse_duplicates(path: object, ids: pd.Series, keys: pd.Series, unit: str) -> None:
    repeats = keys[keys.duplicated()]
    if len(repeats):
        line, first = repeats.index[0], keys.index[list(keys).index(repeats.iloc[0])]
        raise InputError(
            f"{path}: '{ids[line]}' is on line {first} and on line {line}. Keep one row per {unit}."
        )


def _warn_of_unread_cells(place: str, sheet: Sheet, table: pd.DataFrame, id_column: str) -> None:
    """Warn of columns without a name, and rows without an id, that are mostly filled."""
    rows = list(sheet.rows.values())[1:]
    for position, name in enumerate(sheet.header[1:], 1):  # R and pandas number the rows first.
        if not name and 2 * sum(any(row[position : position + 1]) for row in rows) > len(table):
            logger.warning("%s: column %d has no name, and is not read.", place, position + 1)
    without_id = table[table[id_column].isna()]
    lines = without_id.index[2 * without_id.count(axis="columns") >= table.shape[1]]
    if len(lines):
        logger.warning(
            "%s: %d row(s) have no id and are not read, such as line %d.",
            *(place, len(lines), lines[0]),
        )


def _join_sheets(
    first: PeopleTable, sheets: dict[str, PeopleTable], sessions: Collection[str]
) -> PeopleTable:
    """Sheets may hold other people, other columns, or the session that they are named for."""
    named_sessions = match_sessions(sheets, sessions)
    frames = {
        name: replace(table, session=named_sessions.get(name)).wide().cells
        for name, table in sheets.items()
    }
    main, *others = sheets
    if (
        main in named_sessions and not first.has_sessions
    ):  # A column measured once applies to all sessions.
        repeated = {column_key(column) for name in others for column in sheets[name].cells}
        once = [column for column in first.cells if column_key(column) not in repeated]
        plain = {f"{column}_ses-{named_sessions[main]}": column for column in once}
        frames[main] = frames[main].rename(columns=plain)
    by_column: dict[str, dict[str, pd.Series]] = defaultdict(dict)
    for name, frame in zip(frames, with_common_spelling(list(frames.values())), strict=True):
        for column, values in frame.items():
            by_column[str(column)][name] = values.dropna()
    columns = {}
    for column, parts in by_column.items():
        values = pd.concat(parts.values())
        normalised = values.map(lambda cell: normalise_cell(cell).casefold())
        agree = len(parts) == 1 or not (normalised.groupby(level=0).nunique() > 1).any()
        if agree or role_of(column) not in (None, "group"):
            columns[column] = values.groupby(level=0).first()
        if not agree:
            by_sheet = {f"{name}.{column}": part for name, part in parts.items()}
            columns |= by_sheet
            logger.warning(
                "%s: its sheets disagree about '%s', which is read as %s.%s",
                *(first.path, column, " and ".join(by_sheet)),
                " The plain name takes the first." if column in columns else "",
            )
    sheet_of = pd.concat([pd.Series(name, frame.index, object) for name, frame in frames.items()])
    if sheet_of.index.is_unique:
        columns.setdefault("sheet", sheet_of)
    cells = pd.DataFrame(columns, index=sorted(set(sheet_of.index)), dtype=object)
    unmatched = dict.fromkeys(cell for table in sheets.values() for cell in table.unmatched)
    return replace(first, cells=cells, unmatched=tuple(unmatched))


def with_common_spelling(frames: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Unify the column names of a table's parts, such as `Age` in one and `age` in another.

    Two spellings stay two columns if any row has both.
    """
    spellings: dict[str, list[str]] = defaultdict(list)
    for column in dict.fromkeys(column for frame in frames for column in frame):
        spellings[column_key(column)].append(column)
    names: dict[str, str] = {}
    for variants in (variants for variants in spellings.values() if len(variants) > 1):
        rows = [
            row for frame in frames for column in variants if column in frame for row in frame.index
        ]
        if len(set(rows)) == len(rows):
            names |= dict.fromkeys(variants, variants[0])
    return [frame.rename(columns=names) for frame in frames] if names else list(frames)


def read_column_notes(path: Path) -> dict[str, dict[str, Any]]:
    """Each column's entry in the table's JSON sidecar, which `ses-*` folders may share."""
    sidecar = path.with_suffix(".json")
    if path.parent.name.startswith("ses-") and not sidecar.is_file():
        sidecar = path.parent.parent / sidecar.name
    columns = read_json(sidecar).items() if sidecar.is_file() else ()
    return {name: about for name, about in columns if isinstance(about, dict)}


def normalise_cell(cell: str) -> str:
    """Normalise a cell: NFKC, single spaces, and no final period or spreadsheet's `.0`."""
    words = unicodedata.normalize("NFKC", cell).split()
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(words)).removesuffix(".")


def strip_sub_prefix(text: str) -> str:
    return re.sub(r"(?i)^sub[-_]", "", text)


def label_key(label: str) -> str:
    """A key for matching ids: without case, dashes and leading zeros."""
    return re.sub(r"[-_ ]", "", normalise_cell(label)).casefold().lstrip("0")
