"""The folder of one group analysis: writing it so that it appears whole, and reading it."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from isal import igzip

from bids_app.atlases.anatomy import describe_parcels, with_anatomy
from bids_app.atlases.parcels import Parcels, read_written_parcels
from bids_app.errors import InputError
from bids_app.io.atomic import write_json
from bids_app.io.folders import files_in, listed_files, locked, publishing
from bids_app.io.tables import header_line, read_json, read_written_table, spell_rows, write_table
from bids_app.measures import Measure
from bids_app.stats.corrected import STATISTICS
from bids_app.store.outputs import read_values, write_matrices
from bids_app.store.record import FORMAT_VERSION, check_format, with_tuples
from bids_app.version import __version__

# MERGED: A group analysis's tables with a row for every edge, which go to disk as they are made.

_ENDS = ("source", "target")
_ROWS_AT_ONCE = 16384


class CompressedTables:
    """Each addition is a gzip member of its own, so files can be joined as they are.

    `places` is the table of parcels. If it has their `anatomy`, each row ends in that of its ends.
    """

    def __init__(self, folder: Path, places: pd.DataFrame, suffix: str = "") -> None:
        self._folder, self._places, self._suffix = folder, places, suffix
        self._columns: dict[str, Sequence[str]] = {}
        self._anatomy: dict[str, str] | None = None
        if "anatomy" in places:
            self._anatomy = places.set_index("name")["anatomy"].dropna().to_dict()

    def start(self, name: str, columns: Sequence[str]) -> None:
        """Write the header, unless it is there already or this is a `part`."""
        if name not in self._columns and not self._suffix:
            places = [] if self._anatomy is None else [f"{end}_anatomy" for end in _ENDS]
            self._append(name, header_line([*columns, *places]).encode())
        self._columns[name] = columns

    def add(self, name: str, table: pd.DataFrame, keys: Mapping[str, str]) -> None:
        """`table` has a `source`, a `target` and then numbers. The `keys` stand before them."""
        self.start(name, [*keys, *table])
        # Each row's text, in pieces: keys, both ends, numbers, both places and the line's end.
        pieces = np.empty((len(table), 7), dtype=object)
        pieces[:] = [b"".join(_cell(value) + b"\t" for value in keys.values()), *[b""] * 5, b"\n"]
        for number, end in enumerate(table[end].astype("category").cat for end in _ENDS):
            names, codes = [*end.categories, ""], end.codes.to_numpy()
            pieces[:, 1 + number] = np.array([_cell(n) + b"\t" for n in names], object)[codes]
            if self._anatomy is not None:
                anatomy = {} if keys.get("unit") == "network pair" else self._anatomy
                places = [b"\t" + _cell(anatomy.get(n, "")) for n in names]
                pieces[:, 4 + number] = np.array(places, object)[codes]
        numbers = table.iloc[:, len(_ENDS) :].to_numpy(float)
        for start in range(0, len(table), _ROWS_AT_ONCE):
            some = pieces[start : start + _ROWS_AT_ONCE].ravel().tolist()
            some[3::7] = spell_rows(numbers[start : start + _ROWS_AT_ONCE])
            self._append(name, b"".join(some))

    def part(self, number: int) -> "CompressedTables":
        """One with files of its own, until `absorb` appends them to ours."""
        return CompressedTables(self._folder, self._places, f".part{number}")

    def absorb(self, part: "CompressedTables") -> None:
        for name, columns in part._columns.items():
            self.start(name, columns)
            if part._path(name).exists():
                with part._path(name).open("rb") as rows, self._path(name).open("ab") as file:
                    shutil.copyfileobj(rows, file)
                part._path(name).unlink()

    def _path(self, name: str) -> Path:
        return self._folder / f"{name}{self._suffix}"

    def _append(self, name: str, text: bytes) -> None:
        with self._path(name).open("ab") as file:
            file.write(igzip.compress(text, compresslevel=1, mtime=0))


@cache
def _cell(text: str) -> bytes:
    return header_line([text or "n/a"]).removesuffix("\n").encode()


# MERGED: The folder of one group analysis: writing it so that it appears whole, and reading it.

RECORD, REPORT, EDGES, ATLAS = "analysis.json", "report.html", "edges.tsv.gz", "atlas_dseg.tsv"
# The table of the parcel at each vertex of the cortex.
CORTEX = "atlas_fsaverage5"
KEYS = ("task", "session", "level", "measure", "band")
_TEXT = (
    *KEYS,
    "source",
    "target",
    "parcel",
    "group",
    "reason",
    "unit",
    "test",
    "anatomy",
    "source_anatomy",
    "target_anatomy",
)
_PLACED_TABLES = ("parcels", "top_edges", "component_edges")
EDGE_COLUMNS = ("source", "target", *STATISTICS, "p_fwe")
_LONGEST_NAME = 100


def analysis_folder(output_dir: Path, name: str | None, contrast: str | None) -> Path:
    """`group/<name>`. A column's name is made safe, and an unsafe `name` is refused."""
    safe = re.sub(r"[^\w.+-]+", "_", name or contrast or "cohort").strip(".")[:_LONGEST_NAME]
    if name is not None and (name != safe or not name):
        raise InputError(
            f"--analysis-name '{name}' cannot name a folder. Use up to {_LONGEST_NAME} letters, "
            "digits, hyphens and underscores."
        )
    return output_dir / "group" / (safe or "contrast")


@dataclass(frozen=True)
class StoredAnalysis:
    """A group analysis on disk."""

    folder: Path

    @cached_property
    def record(self) -> dict[str, Any]:
        content = read_json(self.folder / RECORD)
        check_format(content.get("FormatVersion"), self.folder / RECORD)
        return content

    def is_whole(self) -> bool:
        return all((self.folder / name).is_file() for name in self.record["Files"])

    def parcels(self) -> Parcels:
        return read_written_parcels(self.folder / ATLAS)

    def table(self, name: str) -> pd.DataFrame:
        """An analysis without that table gives an empty one. Missing text is ""."""
        path = self.folder / f"{name}.tsv"
        if not path.exists():
            return pd.DataFrame(columns=[*KEYS, "test"])
        table = read_written_table(path, _TEXT)
        table = table.assign(**{c: table[c].fillna("").astype(str) for c in _TEXT if c in table})
        return table if len(table) else table.astype({c: float for c in table if c not in _TEXT})

    def matrices(self, prefix: str, measure: Measure, what: str) -> dict[str, np.ndarray]:
        """By key, those that hold any value; see `matrices_name`."""
        path = self.folder / matrices_name(prefix, measure.name, what)
        stored = {key: read_values(path, measure, key) for key in measure.keys if path.exists()}
        return {key: matrix for key, matrix in stored.items() if np.isfinite(matrix).any()}

    def add_figure(self, name: str, picture: bytes) -> None:
        (self.folder / "figures").mkdir(exist_ok=True)
        (self.folder / "figures" / name).write_bytes(picture)


def entry_measures(entry: Mapping[str, Any]) -> list[Measure]:
    """The measures of one of the record's `Cohorts`."""
    return [with_tuples(Measure, content) for content in entry["Measures"]]


def matrices_name(prefix: str, measure: str, what: str) -> str:
    """`what` is `mean` or `cohensd`."""
    return f"{prefix}stat-{measure}_desc-{what}_relmat.h5"


def name_prefix(**entities: str) -> str:
    """`task-rest_ses-1_`, without the entities that are empty."""
    return "".join(f"{key}-{value}_" for key, value in entities.items() if value)


def file_labels(names: Sequence[str]) -> list[str]:
    """A distinct label for each level or key that is safe in a file name."""
    labels = [re.sub(r"[^A-Za-z0-9]", "", name)[:40] for name in names]
    if all(labels) and len({label.lower() for label in labels}) == len(labels):
        return labels
    return [f"{number}x{label}" for number, label in enumerate(labels, start=1)]


class AnalysisTables:
    """Collects an analysis's tests in memory, without every edge, matrices or descriptions.

    `sample_sizes` belongs to a `part`, which holds one measure. For each key that not everyone
    has, it counts the people who do: in all (the empty name), and in each group.
    """

    describes = False

    def __init__(self, parcels: Parcels) -> None:
        self.parcels = parcels
        self.sample_sizes: dict[str, dict[str, int]] = {}
        self._tables: dict[str, list[tuple[pd.DataFrame, dict[str, str]]]] = defaultdict(list)

    def add(self, name: str, rows: pd.DataFrame | Mapping[str, Any], **keys: str) -> None:
        """Add a table's rows, or a single row, with `keys` as the first columns."""
        table = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame([rows])
        self._tables[name].append((table, keys))

    def table(self, name: str) -> pd.DataFrame:
        """An analysis without that table gives an empty one."""
        if name not in self._tables:
            return pd.DataFrame()
        parts, keys = zip(*self._tables[name], strict=True)
        first = pd.DataFrame([{key: value or None for key, value in k.items()} for k in keys])
        first = first.loc[first.index.repeat([*map(len, parts)])].reset_index(drop=True)
        return first.join(pd.concat(parts, ignore_index=True))

    def part(self, number: int) -> Self:
        """An empty one that another process may fill, for `absorb` to take back."""
        part = copy(self)
        part._tables, part.sample_sizes = defaultdict(list), {}
        return part

    def absorb(self, part: Self) -> None:
        for name, tables in part._tables.items():
            self._tables[name] += tables

    def add_tests(self, name: str, table: pd.DataFrame, **keys: str) -> None:
        """Only `AnalysisWriter` keeps them."""

    def add_matrices(self, name: str, matrices: Mapping[str, np.ndarray]) -> None:
        """Only `AnalysisWriter` keeps them."""


class AnalysisWriter(AnalysisTables):
    """Collects all of an analysis's files in `folder`, which nobody else looks at yet."""

    describes = True

    def __init__(self, folder: Path, parcels: Parcels) -> None:
        super().__init__(parcels)
        self.folder = folder
        self._places = describe_parcels(parcels)
        write_table(folder / ATLAS, self._places)
        self._tests = CompressedTables(folder, self._places)
        self._tests.start(EDGES, [*KEYS, *EDGE_COLUMNS])

    def part(self, number: int) -> Self:
        part = super().part(number)
        part._tests = self._tests.part(number)
        return part

    def absorb(self, part: Self) -> None:
        super().absorb(part)
        self._tests.absorb(part._tests)

    def add_tests(self, name: str, table: pd.DataFrame, **keys: str) -> None:
        """Append a `source`, a `target` and numbers to `<name>.tsv.gz`, after the `keys`."""
        self._tests.add(f"{name}.tsv.gz", table, keys)

    def add_matrices(self, name: str, matrices: Mapping[str, np.ndarray]) -> None:
        write_matrices(self.folder / name, matrices, self.parcels.names)

    def finish(self, record: Mapping[str, Any]) -> StoredAnalysis:
        """Write the tables and the record, so that a report can be drawn from them."""
        for name in self._tables:
            table = self.table(name)
            if name in _PLACED_TABLES:
                table = with_anatomy(table, self._places)
            write_table(self.folder / f"{name}.tsv", table)
        versions = {"FormatVersion": FORMAT_VERSION, "SoftwareVersion": __version__}
        write_json(self.folder / RECORD, {**versions, **record})
        return StoredAnalysis(self.folder)


def analysis_lock(folder: Path) -> AbstractContextManager[None]:
    folder.parent.mkdir(exist_ok=True)
    return locked(folder.with_name(f".{folder.name}.lock"))


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder whose files replace the earlier analysis once the block succeeds.

    Files that a user has put into `folder` are kept. The caller holds `analysis_lock`.
    """
    earlier = StoredAnalysis(folder).record["Files"] if (folder / RECORD).exists() else []
    with publishing(folder, RECORD, lambda: listed_files(folder, earlier)) as hidden:
        yield hidden
        write_json(hidden / RECORD, read_json(hidden / RECORD) | {"Files": files_in(hidden)})
