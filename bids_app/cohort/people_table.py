"""One table about people: which of its rows belongs to whom, and to which session."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from bids_app.cohort.column_names import match_sessions
from bids_app.errors import InputError
from bids_app.io.tables import as_table, column_key, read_json, read_rows
from bids_app.io.tables import find_column as find_column

ID_COLUMNS = ("participant_id", "participant", "subject_id", "subject", "sub_id", "sub", "id")
_ID_WORD = re.compile(r"(?i:(?<![a-z])id(?![a-z])|id$|subj|particip|proband|patient)|[a-z]ID")
_FEWEST_UNNAMED_IDS = 3
SESSION_COLUMNS = ("session_id", "session", "ses", "visit_id", "visit", "wave", "timepoint")


@dataclass(frozen=True)
class PeopleTable:
    """The rows that belong to the people asked for, as text or NaN.

    Attributes
    ----------
    cells : indexed by label without `sub-`, or by label and session if the table has sessions
    notes : what the JSON sidecar says of each column
    unmatched : ids of the rows that belong to none of those people
    """

    path: Path
    cells: pd.DataFrame
    notes: dict[str, dict[str, Any]]
    unmatched: tuple[str, ...] = ()

    @property
    def has_sessions(self) -> bool:
        return self.cells.index.nlevels == 2


def read_people_table(
    path: Path, participants: Collection[str], sessions: Collection[str] = ()
) -> PeopleTable:
    """Read the rows of `participants` (labels without `sub-`); some may have no row.

    A person may have several rows if a column tells which of `sessions` each belongs to.
    """
    table = as_table(path, read_rows(path, ID_COLUMNS))
    id_column = _find_ids(path, table, participants)
    ids = table[id_column].dropna()
    people = _match_people(path, ids, participants)
    cells = table.drop(columns=id_column).loc[people.index]
    session_column = find_column(cells, SESSION_COLUMNS, path)
    if session_column and sessions and _has_row_per_session(cells[session_column], people):
        cells = index_by_session(path, cells, people, session_column, sessions)
    else:
        refuse_repeats(path, ids, ids.map(without_prefix), "participant")
        cells = cells.set_axis(list(people)).sort_index()
    unmatched = tuple(ids.drop(people.index).unique())
    return PeopleTable(path, cells, read_column_notes(path), unmatched)


def index_by_session(
    path: Path, cells: pd.DataFrame, people: pd.Series, column: str, sessions: Collection[str]
) -> pd.DataFrame:
    """The rows of `sessions`, indexed by person and session. `people` has each line's label."""
    written = cells[column].dropna()
    matched = written.map(match_sessions(written.unique().tolist(), sessions)).dropna()
    keys = pd.Series(list(zip(people[matched.index], matched, strict=True)), index=matched.index)
    refuse_repeats(path, people, keys, "participant and session")
    index = pd.MultiIndex.from_arrays([list(people[matched.index]), list(matched)])
    return cells.drop(columns=column).loc[matched.index].set_axis(index)


def refuse_repeats(path: Path, ids: pd.Series, keys: pd.Series, unit: str) -> None:
    repeats = keys[keys.duplicated()]
    if len(repeats):
        line, first = repeats.index[0], keys.index[list(keys).index(repeats.iloc[0])]
        raise InputError(
            f"{path}: '{ids[line]}' is on line {first} and on line {line}. Keep one row per {unit}."
        )


def read_column_notes(path: Path) -> dict[str, dict[str, Any]]:
    """What the table's JSON sidecar says of each column."""
    sidecar = path.with_suffix(".json")
    columns = read_json(sidecar).items() if sidecar.is_file() else ()
    return {name: about for name, about in columns if isinstance(about, dict)}


def tidy(cell: str) -> str:
    """Plain letters with single spaces, without a final period or a spreadsheet's `.0`."""
    words = unicodedata.normalize("NFKC", cell).split()
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(words)).removesuffix(".")


def _find_ids(path: Path, table: pd.DataFrame, participants: Collection[str]) -> str:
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


def _match_people(path: Path, ids: pd.Series, participants: Collection[str]) -> pd.Series:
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
