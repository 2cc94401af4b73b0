"""One table about people: which of its rows belongs to whom, and to which session."""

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
_FEWEST_UNNAMED_IDS = 3
SESSION_COLUMNS = (
    *("session_id", "session", "ses", "visit_id", "visit", "wave", "timepoint"),
    *("visit_label", "visit_number", "redcap_event_name", "eventname"),
)
# The names of sheets whose people must not join those of the other sheets.
_SET_ASIDE = re.compile(r"(?i)exclu|withdr|drop.?out|dropped|reject|backup|pilot")
_NAMED = 5


@dataclass(frozen=True)
class PeopleTable:
    """The rows that belong to the people asked for, as text or NaN.

    Attributes
    ----------
    cells : indexed by label without `sub-`, or by label and session if the table has sessions
    notes : what the JSON sidecar says of each column
    unmatched : ids of the rows that belong to none of those people
    session : the one that the whole file belongs to, as in `phenotype/ses-01/`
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
        """A row for each person, with columns such as `age_ses-01` where it tells the session."""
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
    listing = _without_set_aside(people_sheets(path, sheets, participants))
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
    """Everyone's id, as it is written. Labels that are `known` help to find their column."""
    sheets = people_sheets(path, read_sheets(path, ID_COLUMNS), known)
    return [cell for sheet in _without_set_aside(sheets) for cell in _ids_of(path, sheet, known)]


def people_sheets(path: Path, sheets: Sequence[Sheet], known: Collection[str]) -> list[Sheet]:
    """The visible sheets that list people, and are no cover or codebook; else the likeliest one."""
    visible = [sheet for sheet in sheets if sheet.rows and not sheet.is_hidden]
    if len(sheets) == 1:
        return list(sheets)
    labels = {*map(loose_label, known)}
    columns = {name for sheet in visible for name in sheet.header}

    def lists_people(sheet: Sheet) -> bool:
        try:
            ids = _ids_of(path, sheet, known)
        except InputError:  # Reading it will name the fault.
            return has_key(sheet.header, ID_COLUMNS[:1])
        if any(loose_label(without_prefix(cell)) in labels for cell in ids):
            return True
        like_ids = [c for c in ids if re.fullmatch(r"(?i)sub-\S+|\S*\d\S*", c) and c not in columns]
        return 2 * len(like_ids) > len(ids)

    if found := list(filter(lists_people, visible)):
        # A sheet that explains codes, such as each `site_id`, has small numbers too.
        longest = max(found, key=lambda sheet: len(sheet.rows))
        names = [*ID_COLUMNS, *filter(_ID_WORD.search, longest.header)]
        names = [name for name in names if not role_of(name)]
        return [sheet for sheet in found if sheet is longest or has_key(sheet.header, names)]
    if hidden := [sheet.name for sheet in sheets if sheet.is_hidden and lists_people(sheet)]:
        raise InputError(f"{path}: only the hidden sheet '{hidden[0]}' lists people. Unhide it.")
    keyed = [sheet for sheet in visible if has_key(sheet.header, ID_COLUMNS)]
    return list(keyed or visible or sheets)[:1]


def _without_set_aside(sheets: list[Sheet]) -> list[Sheet]:
    return [sheet for sheet in sheets if not _SET_ASIDE.search(sheet.name)] or sheets[:1]


def _ids_of(path: Path, sheet: Sheet, participants: Collection[str]) -> list[str]:
    table = as_table(sheet.place(path), sheet.rows)
    return list(table[_find_ids(sheet.place(path), table, participants)].dropna())


def _read_sheet(
    path: Path, sheet: Sheet, participants: Collection[str], sessions: Collection[str]
) -> PeopleTable:
    place = sheet.place(path)
    table = as_table(place, sheet.rows)
    id_column = _find_ids(place, table, participants)
    ids = table[id_column].dropna()
    _warn_of_unread_cells(place, sheet, table, id_column)
    people = _match_people(place, ids, participants)
    cells = table.drop(columns=id_column).loc[people.index]
    session_column = find_column(cells, SESSION_COLUMNS, place) if sessions else None
    if session_column and _has_row_per_session(cells[session_column], people):
        cells = index_by_session(place, cells, people, session_column, sessions)
    else:
        refuse_repeats(place, ids, ids.map(without_prefix), "participant")
        cells = cells.set_axis(list(people)).sort_index()
    unmatched = tuple(ids.drop(people.index).unique())
    return PeopleTable(path, cells, read_column_notes(path), unmatched)


def _warn_of_unread_cells(place: str, sheet: Sheet, table: pd.DataFrame, id_column: str) -> None:
    """Name the columns without a name, and the rows without an id, that are mostly filled."""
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
    if main in named_sessions and not first.has_sessions:  # What is asked once holds for all.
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
        spelt_alike = values.map(lambda cell: tidy(cell).casefold())
        agree = len(parts) == 1 or not (spelt_alike.groupby(level=0).nunique() > 1).any()
        if agree or role_of(column) not in (None, "group"):
            columns[column] = values.groupby(level=0).first()
        if not agree:
            apart = {f"{name}.{column}": part for name, part in parts.items()}
            columns |= apart
            logger.warning(
                "%s: its sheets disagree about '%s', which is read as %s.%s",
                *(first.path, column, " and ".join(apart)),
                " The plain name takes the first." if column in columns else "",
            )
    sheet_of = pd.concat([pd.Series(name, frame.index, object) for name, frame in frames.items()])
    if sheet_of.index.is_unique:
        columns.setdefault("sheet", sheet_of)
    cells = pd.DataFrame(columns, index=sorted(set(sheet_of.index)), dtype=object)
    unmatched = dict.fromkeys(cell for table in sheets.values() for cell in table.unmatched)
    return replace(first, cells=cells, unmatched=tuple(unmatched))


def with_common_spelling(frames: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Parts of one table, with `Age` in one and `age` in another spelt alike.

    Two spellings stay two columns if any row has both.
    """
    spellings: dict[str, list[str]] = defaultdict(list)
    for column in dict.fromkeys(column for frame in frames for column in frame):
        spellings[column_key(column)].append(column)
    names: dict[str, str] = {}
    for alike in (alike for alike in spellings.values() if len(alike) > 1):
        rows = [
            row for frame in frames for column in alike if column in frame for row in frame.index
        ]
        if len(set(rows)) == len(rows):
            names |= dict.fromkeys(alike, alike[0])
    return [frame.rename(columns=names) for frame in frames] if names else list(frames)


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
            *(path, column, " or ".join(unread[:_NAMED]), without[0]),
        )
    keys = pd.Series(list(zip(people[matched.index], matched, strict=True)), index=matched.index)
    refuse_repeats(path, people, keys, "participant and session")
    index = pd.MultiIndex.from_arrays([list(people[matched.index]), list(matched)])
    return cells.drop(columns=column).loc[matched.index].set_axis(index)


def refuse_repeats(path: object, ids: pd.Series, keys: pd.Series, unit: str) -> None:
    repeats = keys[keys.duplicated()]
    if len(repeats):
        line, first = repeats.index[0], keys.index[list(keys).index(repeats.iloc[0])]
        raise InputError(
            f"{path}: '{ids[line]}' is on line {first} and on line {line}. Keep one row per {unit}."
        )


def read_column_notes(path: Path) -> dict[str, dict[str, Any]]:
    """What the table's JSON sidecar says of each column. One may serve all sessions' folders."""
    sidecar = path.with_suffix(".json")
    if path.parent.name.startswith("ses-") and not sidecar.is_file():
        sidecar = path.parent.parent / sidecar.name
    columns = read_json(sidecar).items() if sidecar.is_file() else ()
    return {name: about for name, about in columns if isinstance(about, dict)}


def tidy(cell: str) -> str:
    """Plain letters with single spaces, without a final period or a spreadsheet's `.0`."""
    words = unicodedata.normalize("NFKC", cell).split()
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(words)).removesuffix(".")


def _find_ids(path: object, table: pd.DataFrame, participants: Collection[str]) -> str:
    """The column with a usual name for ids, or else the only one whose values are the labels."""
    labels = {*map(loose_label, participants)}

    def matches(column: str) -> int:
        cells = table[column].dropna().unique()
        return len(labels.intersection(loose_label(without_prefix(cell)) for cell in cells))

    named = find_column(table, ID_COLUMNS, path)
    if named and (column_key(named) == "participantid" or matches(named)):
        return named
    hinted = [column for column in table if _ID_WORD.search(column)]
    # Under any other name, a few small numbers may be labels by chance, so all must be.
    least = max(min(len(labels), len(table)), _FEWEST_UNNAMED_IDS)
    found = [c for c in hinted if matches(c)] or [c for c in table if matches(c) >= least]
    if len(found) == 1:
        return found[0]
    if named:
        return named
    cause = f"{' or '.join(found)} could hold the ids" if found else "no column holds the ids"
    raise InputError(f"{path}: {cause}. Name the right one participant_id.")


def _has_row_per_session(column: pd.Series, people: pd.Series) -> bool:
    """With one row each, a column such as `wave` may only tell when a person was recruited."""
    return column_key(str(column.name)) == "sessionid" or bool(people.duplicated().any())


def _match_people(path: object, ids: pd.Series, participants: Collection[str]) -> pd.Series:
    """The label of each line that has one: the same, or so but for case, dashes and zeros."""
    written = ids.map(without_prefix)
    spellings = set(written)
    labels = {label: label for label in participants if label in spellings}
    if len(labels) == len(participants):  # One job of an array need not look at 10,000 others.
        return written[written.isin(labels)]
    rows, people = defaultdict(list), defaultdict(list)
    for spelling in sorted(spellings - labels.keys()):
        rows[loose_label(spelling)].append(spelling)
    for label in set(participants) - labels.keys():
        people[loose_label(label)].append(label)
    for key in sorted(rows.keys() & people.keys()):
        if len(rows[key]) > 1 or len(people[key]) > 1:
            raise InputError(
                f"{path}: cannot tell which of {', '.join(rows[key])} is which of "
                f"sub-{', sub-'.join(sorted(people[key]))}. Write the ids as the folders have them."
            )
        labels[rows[key][0]] = people[key][0]
    return written.map(labels).dropna()


def without_prefix(text: str) -> str:
    return re.sub(r"(?i)^sub[-_]", "", text)


def loose_label(label: str) -> str:
    """Without case, dashes and leading zeros."""
    return re.sub(r"[-_ ]", "", tidy(label)).casefold().lstrip("0")
