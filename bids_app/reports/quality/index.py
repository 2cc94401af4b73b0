"""Keeping `index.html` up to date while many jobs share the output folder.

A job never reads other people's runs to do so. It takes the table out of the page, lists the top
of the folder, and reads again only the participants who have changed. Whoever writes a
participant's report first leaves a marker for them, which is removed once the page has their
rows. So the next job finishes what a killed one left, and the page depends on the folder alone,
not on the order of the jobs.
"""

import os
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from bids_app.errors import InputError
from bids_app.inputs.selection import Selection
from bids_app.io.folders import taking_turn
from bids_app.io.names import Name
from bids_app.reports.participant.methods import run_steps
from bids_app.reports.quality.page import (
    Index,
    Row,
    has_citation,
    read_index,
    read_row,
    write_index,
)
from bids_app.store.stored import stored_in

_MARKER = ".unindexed-"


@dataclass(frozen=True)
class Attempt:
    """What a participant command knows besides the stored results, by the names of its runs.

    `listed_mean_fd` has every run that was planned, with the participants table's displacement
    in mm. `failures` says why a run has no new result.
    """

    listed_mean_fd: Mapping[str, float | None]
    failures: Mapping[str, str]


def mark_for_index(output_dir: Path, participant: str) -> None:
    """Note that a participant's results have changed. No two notes have one name."""
    (output_dir / f"{_MARKER}{uuid.uuid4().hex[:12]}-sub-{participant}").touch()


def update_index(output_dir: Path, selection: Selection, attempt: Attempt | None = None) -> None:
    """Bring the page and `logs/CITATION.*` up to date. They are written only if they change.

    The selected participants' runs are also checked for being still there.
    """
    if not os.access(output_dir, os.W_OK):  # An archived folder, in which nothing was done.
        return
    with taking_turn(output_dir, "index"):
        names = {*os.listdir(output_dir)}  # noqa: PTH208  (A path for each costs more than all else.)
        markers = [name for name in names if name.startswith(_MARKER)]
        earlier = read_index(output_dir)
        index = _with_listing(earlier or Index(), output_dir, names)
        finished = {name for name in names if f"{name}.html" in names and name.startswith("sub-")}
        selected = {f"sub-{label}" for label in selection.participants} or finished

        changed = finished - index.runs.keys()
        changed |= {marker.removeprefix(_MARKER).partition("-")[2] for marker in markers}
        changed |= _with_deleted_runs(index, output_dir, selected & index.runs.keys())
        if attempt:
            changed |= {_folder_of(name) for name in attempt.failures}
        for person in changed & names:
            index.runs[person] = _read_rows(index, output_dir / person)
        if attempt:
            _note_attempt(index, selection, attempt)

        if index != earlier or not has_citation(output_dir):
            write_index(output_dir, index)
        for marker in markers:
            (output_dir / marker).unlink(missing_ok=True)


def _with_listing(index: Index, output_dir: Path, names: set[str]) -> Index:
    """A copy that agrees with the `names` at the top of the folder, and with its analyses."""
    without_report = (
        name
        for name in names
        if name.startswith("sub-") and not name.endswith(".html") and f"{name}.html" not in names
    )
    return replace(
        index,
        runs={person: rows for person, rows in index.runs.items() if person in names},
        unfinished=sorted(name for name in without_report if (output_dir / name).is_dir()),
        groups=sorted(path.parent.name for path in output_dir.glob("group/[!.]*/report.html")),
    )


def _with_deleted_runs(index: Index, output_dir: Path, people: Iterable[str]) -> set[str]:
    return {
        person
        for person in people
        if not all(row.record_path(output_dir / person).exists() for row in index.runs[person])
    }


def _read_rows(index: Index, folder: Path) -> list[Row]:
    """A participant's whole runs. What the participants table said of them is kept."""
    listed = {row.name: row.listed_mean_fd for row in index.runs.get(folder.name, ())}
    rows = []
    for run in stored_in(folder):
        # A job beside ours may be replacing the run. It will leave a marker when it has.
        with suppress(OSError, InputError):
            if run.is_whole():
                row = read_row(run, folder, index.add_steps(run_steps(run.record)))
                rows.append(row._replace(listed_mean_fd=listed.get(row.name)))
    return rows


def _note_attempt(index: Index, selection: Selection, attempt: Attempt) -> None:
    """The attempt's failures take the place of earlier ones among the runs that it was about."""
    listed = attempt.listed_mean_fd
    for person in {_folder_of(name) for name in listed} & index.runs.keys():
        index.runs[person] = [
            row._replace(listed_mean_fd=listed.get(row.name, row.listed_mean_fd))
            for row in index.runs[person]
        ]
    others = {
        name: reason
        for name, reason in index.failures.items()
        if name not in listed and not _is_selected(name, selection)
    }
    # Further lines are the traceback of -v.
    index.failures = others | {name: why.split("\n")[0] for name, why in attempt.failures.items()}


def _is_selected(name: str, selection: Selection) -> bool:
    """`name` is that of a run, a participant or a participant's report."""
    entities = _parsed(name).entities()
    if selection.participants and entities["subject"] not in selection.participants:
        return False
    return "task" not in entities or selection.admits(entities)


def _folder_of(name: str) -> str:
    return f"sub-{_parsed(name).pairs['sub']}"


def _parsed(name: str) -> Name:
    return Name.of(Path(f"{name.removesuffix('.html')}_bold"))
