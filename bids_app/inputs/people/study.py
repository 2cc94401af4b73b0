"""Join a dataset's phenotypic tables, by participant and by session.

The tables are `participants.tsv`, the `sessions.tsv` files and the instruments in `phenotype/`,
from the raw and the preprocessed dataset. Repeated measures may be in long or in wide format.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bids_app.errors import InputError
from bids_app.inputs.layout import Dataset
from bids_app.inputs.people.names import (
    ROLE_NAMES,
    find_visit_columns,
    match_session,
    match_sessions,
    role_of,
)
from bids_app.inputs.people.phenotypes import Phenotypes
from bids_app.inputs.people.table import (
    SESSION_COLUMNS,
    PeopleTable,
    index_by_session,
    read_column_notes,
    read_people_table,
    with_common_spelling,
)
from bids_app.io.cells import WORKBOOKS
from bids_app.io.limits import MAX_TABLE_BYTES
from bids_app.io.tables import column_key, find_column, read_table

logger = logging.getLogger(__name__)

_INSTRUMENT_FORMATS = (".tsv", ".csv", ".xlsx")
_SESSION_ENTITY = re.compile(r"(?:^|[/_])ses-([^/_]+)")
_MAX_LISTED_FILES = 10


def load_phenotypes(
    dataset: Dataset,
    participants: Collection[str],
    table: Path | None = None,
    roles: Collection[str] = (),
) -> Phenotypes:
    """Join `participants.tsv`, `sessions.tsv` and `phenotype/`, or else read `table` alone.

    `participants` are labels without `sub-`; no other person's folder is read. A dataset without
    any table gives no rows and no columns. With `roles`, such as `age`, an instrument in
    `phenotype/` is read only if it has a column for one of them.
    """
    folders = (dataset.root / f"sub-{label}" for label in participants)
    sessions = {path.name[4:] for folder in folders for path in folder.glob("ses-*")}
    if table:
        return join_tables([read_people_table(table, participants, sessions)], sessions)
    workbook = dataset.find("participants.xlsx")
    paths = dataset.participants_files or ([workbook] if workbook else [])
    if workbook and workbook not in paths and not roles:
        logger.warning("%s is not read, since there is a %s.", workbook, paths[0].name)
    if paths:
        tables = [read_people_table(paths[0], participants, sessions)]
    else:
        absent = (dataset.raw or dataset.root) / "participants.tsv"
        tables = [PeopleTable(absent, pd.DataFrame(), {})]
    tables += _read_or_warn(paths[1:], participants, sessions)
    tables += _read_sessions_tables(dataset, participants, sessions)
    instruments = disambiguate_columns(
        tables, _read_instruments(dataset, participants, sessions, roles)
    )
    return join_tables(tables + instruments, sessions)


def join_tables(tables: Sequence[PeopleTable], sessions: Collection[str]) -> Phenotypes:
    """Outer join of the tables, the first being the main one.

    Where columns share a name, the first table's wins, but a session's value overrides a
    participant's.
    """
    by_person: dict[str, pd.Series] = {}
    by_visit: dict[str, pd.Series] = {}
    sources: dict[str, Path] = {}
    notes: dict[str, dict[str, Any]] = {}
    for table in tables:
        earlier = list(sources)
        for column, values in table.cells.items():
            name = _joined_name(str(column), earlier, table.cells.columns)
            (by_visit if table.has_sessions else by_person).setdefault(name, values)
            if table.has_sessions or name not in sources:
                sources[name] = table.path
                notes[name] = table.notes.get(str(column)) or notes.get(name, {})
    visit_columns: dict[str, str] = {}
    session_columns: dict[str, dict[str, str]] = {session: {} for session in sessions}
    for variable, columns in find_visit_columns(list(by_person), sessions).items():
        name, first = (
            _joined_name(variable, list(by_visit), by_person),
            next(iter(columns.values())),
        )
        if name not in by_visit:
            by_visit[name] = pd.concat({s: by_person[c] for s, c in columns.items()}).swaplevel()
            for session, column in columns.items():
                session_columns[session][name] = column
        sources.setdefault(name, sources[first])
        notes.setdefault(name, notes[first])
        visit_columns |= dict.fromkeys(columns.values(), name)
    people = sorted({label for table in tables for label in table.cells.index.get_level_values(0)})
    cells = pd.DataFrame(by_person, index=people, dtype=object)
    rows = pd.MultiIndex.from_product([people, sorted(sessions)])
    visits = {name: _fill_sessions(name, values, cells, rows) for name, values in by_visit.items()}
    return Phenotypes(
        tables[0].path,
        cells,
        tables[0].unmatched,
        notes,
        sources,
        pd.DataFrame(visits, index=rows, dtype=object),
        visit_columns,
        session_columns,
    ).pooled()


def _joined_name(column: str, earlier: Sequence[str], same_table: Collection[str]) -> str:
    """`Age` in one table and `age` in another are one variable. Other names must be the same."""
    if not role_of(column) or column in earlier:
        return column
    matches = [name for name in earlier if column_key(name) == column_key(column)]
    homonyms = [
        name for name in same_table if name != column and column_key(name) == column_key(column)
    ]
    return matches[0] if len(matches) == 1 and not homonyms else column


def _fill_sessions(
    name: str, values: pd.Series, cells: pd.DataFrame, rows: pd.MultiIndex
) -> pd.Series:
    """Fill in a variable for every participant and session.

    A participant-level value fills a missing one, unless the variable is seen to change between
    sessions.
    """
    people, sessions = rows.get_level_values(0), rows.get_level_values(1)
    listed = people.isin(values.index.unique(0)) & sessions.isin(values.index.unique(1))
    values = values.reindex(rows).astype(object)
    if name in cells:
        participant_level = cells[name].reindex(people).set_axis(rows)
        changes = (values.notna() & participant_level.notna() & (values != participant_level)).any()
        values = values.where(values.notna() | (changes & listed), participant_level)
    if role_of(name) == "sex":  # It is usually asked at the first visit only.
        values = values.where(values.notna(), values.groupby(level=0).transform("first"))
    return values


def _read_sessions_tables(
    dataset: Dataset, participants: Collection[str], sessions: Collection[str]
) -> list[PeopleTable]:
    """All `sub-*_sessions.tsv` as one table, and a top-level `sessions.tsv` as another."""
    if not sessions:
        return []
    tables, by_path = [], {}
    for label in sorted(participants):
        if path := dataset.find(f"sub-{label}/sub-{label}_sessions.tsv"):
            cells = read_table(path, SESSION_COLUMNS)
            column = find_column(cells, SESSION_COLUMNS, path) or "session_id"
            people = pd.Series(label, index=cells.index)
            by_path[path] = index_by_session(path, cells, people, column, sessions)
    if by_path:
        first = next(iter(by_path))
        top = first.parents[1]
        notes = read_column_notes(top / "sessions.tsv") | read_column_notes(first)
        cells = pd.concat(with_common_spelling(list(by_path.values())))
        cells = cells.drop(columns="participant_id", errors="ignore")
        tables.append(PeopleTable(top / "sub-*" / "sub-*_sessions.tsv", cells, notes))
    if path := dataset.find("sessions.tsv"):
        tables.append(read_people_table(path, participants, sessions))
    return tables


def _read_instruments(
    dataset: Dataset,
    participants: Collection[str],
    sessions: Collection[str],
    roles: Collection[str],
) -> list[PeopleTable]:
    """The tables in `phenotype/`, at any depth. A folder's or a file's name may give a session."""
    files = {
        path.relative_to(folder)
        for folder in dataset.links.values()
        for path in (folder / "phenotype").rglob("*")
        if not path.is_dir() and path.suffix != ".json"
    }
    names = sorted(name for name in files if not any(part[0] in ".~" for part in name.parts))
    folders = match_sessions({name.parent.name for name in names}, sessions)
    tables, unread = [], []
    for name in names:
        path = dataset.find(name.as_posix())
        has_tsv = name.suffix != ".tsv" and name.with_suffix(".tsv") in files
        if path is None or has_tsv or name.suffix.lower() not in _INSTRUMENT_FORMATS:
            unread.append(name.as_posix())
        elif not roles or _header_has_role(path, roles):
            written = _SESSION_ENTITY.search(name.with_suffix("").as_posix())
            session = folders.get(name.parent.name)
            if written:
                session = match_session(written[1], sessions) or written[1]
            read = _read_or_warn([path], participants, () if session else sessions)
            tables += [replace(table, session=session) for table in read]
    if unread and not roles:
        logger.warning(
            "%d file(s) are not read: %s. Only .tsv, or else .csv or .xlsx, is read in phenotype/.",
            *(len(unread), ", ".join(unread[:_MAX_LISTED_FILES])),
        )
    return tables


def _header_has_role(path: Path, roles: Collection[str]) -> bool:
    """Whether the header line has a name of one of the roles. The rest is not read."""
    if not path.is_file():
        return False
    if path.suffix.lower() in WORKBOOKS:
        return True
    with path.open("rb") as file:
        header = column_key(file.readline(MAX_TABLE_BYTES).decode("latin-1"))
    return any(column_key(name) in header for role in roles for name in ROLE_NAMES[role])


def _read_or_warn(
    paths: Sequence[Path], participants: Collection[str], sessions: Collection[str]
) -> list[PeopleTable]:
    """Read secondary tables. An invalid one gives a warning, since it may never be used."""
    tables = []
    for path in paths:
        try:
            tables.append(read_people_table(path, participants, sessions))
        except InputError as problem:
            logger.warning("%s Until then, its columns cannot be used.", problem)
    return tables


def disambiguate_columns(
    main: Sequence[PeopleTable], instruments: Sequence[PeopleTable]
) -> list[PeopleTable]:
    """Prefix the instrument's name to a column that another table has too: `barratt.total`.

    The first column for a role such as age keeps its name, as does the first with sessions. The
    columns of one session's file end in that session, as in `fluency_ses-01`.
    """
    instruments_with = defaultdict(set)
    for table in instruments:
        for column in table.cells:
            instruments_with[column].add(_instrument(table))
    taken = {key for table in main for key in _joining_keys(table)}
    renamed = []
    for table in instruments:
        keys = _joining_keys(table)
        names = {
            column: f"{_instrument(table)}.{column}"
            for column, key in zip(table.cells, keys, strict=True)
            if key in taken or (len(instruments_with[column]) > 1 and not role_of(column))
        }
        taken.update(keys)
        renamed.append(table.renamed(names).wide() if table.session else table.renamed(names))
    return renamed


def _joining_keys(table: PeopleTable) -> list[tuple[str, bool]]:
    """For each column, a key that is equal for the columns that `join_tables` would merge."""
    columns = table.wide().cells if table.session else table.cells
    return [(column_key(c) if role_of(c) else c, table.has_sessions) for c in columns]


def _instrument(table: PeopleTable) -> str:
    """The file's name without its session, after the name of a folder that is no session."""
    path = table.path
    if table.session is None:
        is_nested = "phenotype" in path.parts[-3:-1] and path.parent.name != "phenotype"
        return f"{path.parent.name}.{path.stem}" if is_nested else path.stem
    session = rf"(?i)(^|[-_ ])(ses[-_]?)?{re.escape(table.session)}(?=$|[-_ ])"
    return re.sub(session, "", path.stem).strip("-_ ") or path.stem
