"""Turning a folder of loose series files into a time-series dataset.

The files' names follow no standard, so each file's participant, session, task and run come from a
pattern, or else from the parts in which the names differ. The dataset appears whole or not at all.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.atlases.catalogue import load_atlas, resolve_atlas
from bids_app.atlases.label_files import find_label_file
from bids_app.errors import InputError
from bids_app.inputs.people.study import join_tables
from bids_app.inputs.people.table import PeopleTable, read_people_table
from bids_app.inputs.series_files import EXTENSIONS, ImportSettings, read_series_file
from bids_app.inputs.series_formats import TOOL_PATTERNS
from bids_app.io.atomic import holds_result, publishing, write_json
from bids_app.io.limits import check_repetition_time
from bids_app.io.names import atlas_label, join
from bids_app.io.progress import progress_bar
from bids_app.io.tables import read_json, write_table
from bids_app.options import takes
from bids_app.tools.options import ImportOptions
from bids_app.version import __version__

logger = logging.getLogger(__name__)


_DESCRIPTION = "dataset_description.json"
_GENERATOR = "mbbn-tools import-series"
# Atlases that we know by name, and whose parcels have one order everywhere.
_ONE_ORDER = ("AAL116", "HCPEx")

Runs = Mapping[Path, dict[str, str]]


# By BIDS entity, in their order, the field of `--pattern`.
FIELDS = {"sub": "subject", "ses": "session", "task": "task", "run": "run"}
# The participant comes last, since its label may hold hyphens and would take in `-run-1`.
_SPELT_OUT = {
    "ses": r"(?:ses-|(?:ses|session|visit)[-_]?(?=\d))([a-z0-9]+)",
    "task": r"task-([a-z0-9]+)",
    "run": r"run[-_]?(\d+)",
    "sub": r"sub-([a-z0-9+-]+)",
}
_LONG_NUMBER = re.compile(r"\d{4,7}")  # Eight digits may be a date.
_EXAMPLE = "--pattern '{subject}_run{run}.csv'"


@takes(ImportOptions)
def import_series(options: ImportOptions) -> Path:
    """Make a time-series dataset from a folder of text, .npy, .mat or .ptseries.nii files.

    Returns
    -------
    Path
        The dataset `out`, which `run_participant` takes.

    Examples
    --------
    >>> dataset = import_series("loose", "imported", atlas="atlas-Blocks_dseg.nii.gz", tr=2)
    >>> sorted(folder.name for folder in dataset.glob("sub-*"))
    ['sub-01', 'sub-02']
    """
    source, output = Path(options.source), Path(options.out)
    if holds_result(output, _DESCRIPTION, is_ours=_is_ours) and not options.overwrite:
        raise InputError(
            f"{output} holds imported series. Add --overwrite to replace those of this atlas, or "
            "give a new folder."
        )
    atlas = resolve_atlas(str(options.atlas))
    label, parcels = atlas_label(atlas), load_atlas(atlas).parcels
    if atlas in _ONE_ORDER:
        parcels = replace(parcels, has_canonical_ids=True)
    reading = ImportSettings(
        parcels, atlas, options.parcels_in, options.variable, options.column_range
    )
    beside = (source / f"participants.{ending}" for ending in ("tsv", "csv"))
    table = options.participants_file or next(filter(Path.exists, beside), None)
    table_path = Path(table) if table else None
    runs = _find_runs(options, table_path, Path(atlas))
    people = _read_people(table_path, runs) if table_path else None
    seconds = _repetition_times(options, people, runs)

    ending = f"atlas-{label}_stat-mean_timeseries"
    with (
        publishing(output, _DESCRIPTION, lambda: output.glob(f"sub-*/**/*_{ending}.*")) as folder,
        progress_bar("Importing") as update,
    ):
        for done, (path, pairs) in enumerate(runs.items(), 1):
            func = Path(*(f"{key}-{pairs[key]}" for key in ("sub", "ses") if key in pairs), "func")
            for name, series in _named_runs(path, pairs, read_series_file(path, reading)).items():
                stem = folder / func / f"{name}_{ending}"
                write_table(stem.with_suffix(".tsv"), pd.DataFrame(series, columns=parcels.names))
                write_json(stem.with_suffix(".json"), {"RepetitionTime": seconds[path]})
            update(done, len(runs))
        write_table(folder / f"atlases/atlas-{label}/atlas-{label}_dseg.tsv", parcels.table())
        if people:
            _write_people(folder, people)
        description = {
            "Name": "Parcel time series",
            "BIDSVersion": "1.10.0",
            "DatasetType": "derivative",
            "GeneratedBy": [{"Name": _GENERATOR, "Version": __version__}],
        }
        write_json(folder / _DESCRIPTION, description)
    example, entities = next(iter(runs.items()))
    logger.info(
        "%s holds the series of %d files, from %d people. For example, %s is now %s.",
        *(output, len(runs), len({pairs["sub"] for pairs in runs.values()})),
        *(example.name, join(entities)),
    )
    return output


def _named_runs(path: Path, pairs: dict[str, str], runs: list[np.ndarray]) -> dict[str, np.ndarray]:
    """A file's runs by name. If it holds several, they are numbered."""
    if len(runs) == 1:
        return {join(pairs): runs[0]}
    if "run" in pairs:
        raise InputError(f"{path}: is named as one run, but holds {len(runs)}. Check --pattern.")
    return {join(pairs | {"run": str(number)}): series for number, series in enumerate(runs, 1)}


def _is_ours(description: Path) -> bool:
    return _GENERATOR in str(read_json(description).get("GeneratedBy"))


def _is_generated(path: Path) -> bool:
    """Whether its sidecar says that a model made it."""
    sidecar = path.with_suffix(".json")
    is_described = path.name.endswith("_timeseries.tsv") and sidecar.is_file()
    return is_described and read_json(sidecar).get("Generated") is True


def _find_runs(options: ImportOptions, table: Path | None, atlas: Path) -> Runs:
    """The files at any depth, but for hidden or generated ones, the tables given and an import."""
    source = Path(options.source)
    atlas_table = find_label_file(atlas) if atlas.is_file() else None
    others = {path.resolve() for path in (table, atlas, atlas_table) if path}
    files = {}
    for path in sorted(source.rglob("*.*")):
        name, real = path.relative_to(source).as_posix(), path.resolve()
        is_other = real in others or real.is_relative_to(Path(options.out).resolve())
        if (
            not is_other
            and not _is_generated(path)
            and not path.is_dir()
            and "/." not in f"/{name}"
        ):
            files[name] = path
    for pattern in map(compile_pattern, [options.pattern] if options.pattern else TOOL_PATTERNS):
        if paths := [path for name, path in files.items() if pattern.search(name)]:
            return name_runs(source, paths, pattern, options.task)
    for extensions in () if options.pattern else EXTENSIONS:
        if paths := [path for name, path in files.items() if name.lower().endswith(extensions)]:
            return name_runs(source, paths, None, options.task)
    wanted = f"matches '{options.pattern}'" if options.pattern else "is text, .npy, .mat or CIFTI"
    raise InputError(f"{source}: no file {wanted}. Check the folder and --pattern.")


def _read_people(path: Path, runs: Runs) -> PeopleTable:
    labels = {pairs["sub"] for pairs in runs.values()}
    people = read_people_table(path, labels, _sessions(runs))
    without_row = sorted(labels - set(people.cells.index.get_level_values(0)))
    if len(without_row) == len(labels):
        raise InputError(
            f"{path}: none of its ids is a label from the files' names, such as "
            f"'{without_row[0]}'. Say which part of a name is the id, with --pattern."
        )
    if without_row:
        logger.warning(
            "%s has no row for %d people, such as %s.", path, len(without_row), without_row[0]
        )
    return people


def _sessions(runs: Runs) -> set[str]:
    return {pairs["ses"] for pairs in runs.values() if "ses" in pairs}


def _repetition_times(
    options: ImportOptions, people: PeopleTable | None, runs: Runs
) -> dict[Path, float]:
    if options.tr is not None:
        check_repetition_time(options.tr, "--tr")
        return dict.fromkeys(runs, options.tr)
    if people is None or options.tr_column is None:
        raise InputError("--tr-column needs a table. Give it with --participants-file.")
    table = join_tables([people], _sessions(runs))
    sessions = {pairs.get("ses") for pairs in runs.values()}
    listed = {ses: table.for_session(ses).numbers(options.tr_column).dropna() for ses in sessions}
    seconds = {}
    for path, pairs in runs.items():
        by_person = listed[pairs.get("ses")]
        if pairs["sub"] not in by_person:
            raise InputError(
                f"{people.path}: has no {options.tr_column} for sub-{pairs['sub']}. "
                f"Add it in seconds, or take {path.name} out of the folder."
            )
        seconds[path] = float(by_person[pairs["sub"]])
        check_repetition_time(seconds[path], f"{people.path}, sub-{pairs['sub']}")
    return seconds


def _write_people(folder: Path, people: PeopleTable) -> None:
    """A table with a row for each session is a `sessions.tsv`."""
    index = people.cells.index
    ids = {"participant_id": [f"sub-{label}" for label in index.get_level_values(0)]}
    if people.has_sessions:
        write_table(folder / "participants.tsv", pd.DataFrame(ids).drop_duplicates())
        ids["session_id"] = [f"ses-{label}" for label in index.get_level_values(1)]
    name = "sessions" if people.has_sessions else "participants"
    cells = people.cells.drop(columns=list(ids), errors="ignore").reset_index(drop=True)
    write_table(folder / f"{name}.tsv", pd.DataFrame(ids).join(cells))
    if people.notes:
        write_json(folder / f"{name}.json", people.notes)


def compile_pattern(pattern: str) -> re.Pattern[str]:
    """A pattern for the end of a path, in which `*` and each `{field}` stay within one name."""
    pieces: list[str] = []
    for piece in re.split(r"(\*|\{[^{}]*\})", pattern):
        entity = next((key for key, field in FIELDS.items() if piece == f"{{{field}}}"), None)
        if entity:
            repeated = any(f"(?P<{entity}>" in earlier for earlier in pieces)
            pieces.append(f"(?P={entity})" if repeated else f"(?P<{entity}>[^/]+?)")
        elif piece.startswith("{"):
            known = ", ".join(f"{{{field}}}" for field in FIELDS.values())
            raise InputError(f"--pattern has no field {piece}. Its fields are {known}.")
        else:
            pieces.append("[^/]*" if piece == "*" else re.escape(piece))
    return re.compile(f"(?:^|/){''.join(pieces)}$")


def name_runs(
    folder: Path, paths: Sequence[Path], pattern: re.Pattern[str] | None, task: str
) -> dict[Path, dict[str, str]]:
    """Each file's entities. No two files get the same."""
    relative = [path.relative_to(folder).as_posix() for path in paths]
    if pattern and "sub" in pattern.groupindex:
        parsed = [match.groupdict() for match in map(pattern.search, relative) if match]
    else:
        parsed = _guess_entities(folder, relative)
    runs: dict[Path, dict[str, str]] = {}
    files: dict[str, Path] = {}
    for path, entities in zip(paths, parsed, strict=True):
        written = {"task": task} | entities
        runs[path] = {key: _as_label(key, written[key]) for key in FIELDS if key in written}
        name = join(runs[path])
        if not all(runs[path].values()) or not runs[path].get("run", "0").isdecimal():
            raise InputError(
                f"{path}: would be named {name}, but a label needs letters or digits, and a run "
                "a number. Check --pattern and --task."
            )
        if files.setdefault(name, path) != path:
            raise InputError(
                f"{files[name]} and {path} would both be {name}. Choose among them, or say how "
                f"they differ, as in {_EXAMPLE}."
            )
    return runs


def _guess_entities(folder: Path, relative: Sequence[str]) -> list[dict[str, str]]:
    """Entities that are spelt out; and as the person, the part in which the names differ.

    Where they differ in several parts, as `NYU_0050952` and `UM_1_0050272` do, that is a long
    number of their own. Anything else might make one person's runs into several people.
    """
    parsed, rests = [], []
    for name in relative:
        rest, entities = name.rpartition(".")[0], {}
        for key, spelling in _SPELT_OUT.items():
            word = re.compile(rf"(?<![a-z])(?<!sub-){spelling}", re.IGNORECASE)
            if values := word.findall(rest):
                entities[key], rest = values[-1], word.sub("", rest)
        parsed.append(entities)
        rests.append(list(dict.fromkeys(re.findall(r"[^\s_./]+", rest))))
    shared = set(rests[0]).intersection(*rests[1:]) if any(r != rests[0] for r in rests) else set()
    for name, entities, words in zip(relative, parsed, rests, strict=True):
        differing = [word for word in words if word not in shared]
        candidates = (
            differing if len(differing) == 1 else list(filter(_LONG_NUMBER.fullmatch, differing))
        )
        if "sub" not in entities and len(candidates) != 1:
            raise InputError(
                f"{folder / name}: cannot tell which part of this name is the participant. "
                f"Say so, as in {_EXAMPLE}."
            )
        entities.setdefault("sub", "".join(candidates))
    labels: dict[str, str] = {}
    for name, entities in zip(relative, parsed, strict=True):
        label = entities["sub"].strip("-")
        number = label.partition("-")[0]
        if (
            re.fullmatch(r"(?i)(sub(j|ject)?)?\d+", number)
            and labels.setdefault(number, label) != label
        ):
            raise InputError(
                f"{folder / name}: '{labels[number]}' and '{label}' may be two people, or two "
                f"scans of {number}. Say which, as in --pattern 'sub-{{subject}}-{{session}}.csv'."
            )
    return parsed


def _as_label(key: str, text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]", "", text.removeprefix(f"{key}-"))
