"""All that a dataset's tables say of its people, joined: by person, and by session."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from bids_app.cohort.column_names import USUAL_NAMES, find_visit_columns, role_of
from bids_app.cohort.people_table import (
    SESSION_COLUMNS,
    PeopleTable,
    find_column,
    index_by_session,
    read_column_notes,
    read_people_table,
)
from bids_app.cohort.phenotypes import Phenotypes
from bids_app.errors import InputError
from bids_app.inputs.layout import Dataset
from bids_app.io.limits import MAX_TABLE_BYTES
from bids_app.io.tables import column_key, read_table

logger = logging.getLogger(__name__)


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
    paths = dataset.participants_files
    if paths:
        tables = [read_people_table(paths[0], participants, sessions)]
    else:
        absent = (dataset.raw or dataset.root) / "participants.tsv"
        tables = [PeopleTable(absent, pd.DataFrame(), {})]
    tables += _read_if_sound(paths[1:], participants, sessions)
    tables += _read_sessions_tables(dataset, participants, sessions)
    folder = dataset.find("phenotype")
    paths = sorted(folder.glob("[!.]*.tsv")) if folder else []
    paths = [path for path in paths if not roles or _mentions(path, roles)]
    instruments = _read_if_sound(paths, participants, sessions)
    return join_tables(tables + tell_columns_apart(tables, instruments), sessions)


def join_tables(tables: Sequence[PeopleTable], sessions: Collection[str]) -> Phenotypes:
    """The first table names the whole. Where columns share a name, a session's value wins."""
    spelling: dict[str, str] = {}
    by_person: dict[str, pd.Series] = {}
    by_visit: dict[str, pd.Series] = {}
    sources: dict[str, Path] = {}
    notes: dict[str, dict[str, Any]] = {}
    for table in tables:
        earlier = dict(spelling)
        for column, values in table.cells.items():
            name = earlier.get(column_key(str(column)), str(column))
            spelling.setdefault(column_key(name), name)
            (by_visit if table.has_sessions else by_person).setdefault(name, values)
            if table.has_sessions or name not in sources:
                sources[name] = table.path
                notes[name] = table.notes.get(str(column)) or notes.get(name, {})
    visit_columns: dict[str, str] = {}
    for variable, columns in find_visit_columns(list(by_person), sessions).items():
        name, first = spelling.get(column_key(variable), variable), next(iter(columns.values()))
        stacked = pd.concat({session: by_person[column] for session, column in columns.items()})
        by_visit.setdefault(name, stacked.swaplevel())
        sources.setdefault(name, sources[first])
        notes.setdefault(name, notes[first])
        visit_columns |= dict.fromkeys(columns.values(), name)
    people = sorted({label for table in tables for label in table.cells.index.get_level_values(0)})
    cells = pd.DataFrame(by_person, index=people, dtype=object)
    rows = pd.MultiIndex.from_product([people, sorted(sessions)])
    visits = {name: _complete(name, values, cells, rows) for name, values in by_visit.items()}
    return Phenotypes(
        tables[0].path,
        cells,
        tables[0].unmatched,
        notes,
        sources,
        pd.DataFrame(visits, index=rows, dtype=object),
        visit_columns,
    ).pooled()


def _complete(name: str, values: pd.Series, cells: pd.DataFrame, rows: pd.MultiIndex) -> pd.Series:
    """A variable in every session. A person's one value fills gaps unless it is seen to change."""
    people, sessions = rows.get_level_values(0), rows.get_level_values(1)
    listed = people.isin(values.index.unique(0)) & sessions.isin(values.index.unique(1))
    values = values.reindex(rows).astype(object)
    if name in cells:
        general = cells[name].reindex(people).set_axis(rows)
        changes = (values.notna() & general.notna() & (values != general)).any()
        values = values.where(values.notna() | (changes & listed), general)
    if role_of(name) == "sex":  # It is usually asked at the first visit only.
        values = values.where(values.notna(), values.groupby(level=0).transform("first"))
    return values


def _read_sessions_tables(
    dataset: Dataset, participants: Collection[str], sessions: Collection[str]
) -> list[PeopleTable]:
    """The people's own `sub-*_sessions.tsv` as one table, and a `sessions.tsv` for all of them."""
    if not sessions:
        return []
    tables, own = [], {}
    for label in sorted(participants):
        if path := dataset.find(f"sub-{label}/sub-{label}_sessions.tsv"):
            cells = read_table(path, SESSION_COLUMNS)
            column = find_column(cells, SESSION_COLUMNS, path) or "session_id"
            people = pd.Series(label, index=cells.index)
            own[path] = index_by_session(path, cells, people, column, sessions)
    if own:
        first = next(iter(own))
        top = first.parents[1]
        notes = read_column_notes(top / "sessions.tsv") | read_column_notes(first)
        cells = pd.concat(own.values()).drop(columns="participant_id", errors="ignore")
        tables.append(PeopleTable(top / "sub-*" / "sub-*_sessions.tsv", cells, notes))
    if path := dataset.find("sessions.tsv"):
        tables.append(read_people_table(path, participants, sessions))
    return tables


def _mentions(path: Path, roles: Collection[str]) -> bool:
    """Whether the first line has a usual name of one of the roles, without reading further."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = column_key(file.readline(MAX_TABLE_BYTES).decode("latin-1"))
    return any(column_key(name) in header for role in roles for name in USUAL_NAMES[role])


def _read_if_sound(
    paths: Sequence[Path], participants: Collection[str], sessions: Collection[str]
) -> list[PeopleTable]:
    """A fault in a further table does not stop an analysis that may never use it."""
    tables = []
    for path in paths:
        try:
            tables.append(read_people_table(path, participants, sessions))
        except InputError as problem:
            logger.warning("%s Until then, its columns cannot be used.", problem)
    return tables


def tell_columns_apart(
    main: Sequence[PeopleTable], instruments: Sequence[PeopleTable]
) -> list[PeopleTable]:
    """Put the file's name before a column that another table has too, as in `barratt.total`.

    The first column for a role such as age keeps its name, as does the first with sessions.
    """
    uses = Counter(column_key(column) for table in instruments for column in table.cells)
    taken = {(column_key(column), table.has_sessions) for table in main for column in table.cells}
    renamed = []
    for table in instruments:
        names = {}
        for column in table.cells:
            key = column_key(column)
            if (key, table.has_sessions) in taken or (uses[key] > 1 and not role_of(column)):
                names[column] = f"{table.path.stem}.{column}"
            taken.add((key, table.has_sessions))
        notes = {names.get(column, column): about for column, about in table.notes.items()}
        renamed.append(replace(table, cells=table.cells.rename(columns=names), notes=notes))
    return renamed
