"""The files in an input dataset's `func` folders, and which of them belong together."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from bids_app.atlases.spaces import grid_of
from bids_app.inputs.giga_connectome import find_masks
from bids_app.inputs.layout import Dataset, generator_of
from bids_app.inputs.selection import Selection, functional_folders
from bids_app.inputs.sidecars import SidecarIndex, lacks_repetition_time
from bids_app.inputs.xcpd import is_concatenation
from bids_app.io.names import IMAGES, PARTS_OF_A_SCAN, Name, join

# MERGED: A run's files in the raw dataset, such as its events, found by BIDS inheritance.


class RawSide:
    """The raw files of some participants, indexed by pybids when the first one is asked for.

    Make one for all the runs of a command: indexing takes some tenths of a second. Without a raw
    side, files are looked for beside the preprocessed runs.
    """

    def __init__(self, dataset: Dataset, participants: Collection[str]) -> None:
        self._dataset, self._participants = dataset, participants
        self._top = dataset.raw or dataset.root
        self._by_folder: dict[tuple[str, str], dict[Path, list[Name]]] = {}

    def find(self, run: Name, suffix: str, extension: str) -> Path | None:
        """The one file that counts for a preprocessed run, as for `("events", ".tsv")`."""
        applying = self.applying_to(run, suffix, extension)
        return applying[-1] if applying else None

    def applying_to(self, run: Name, suffix: str, extension: str) -> list[Path]:
        """All such files that a preprocessed run inherits, the most specific last.

        pybids cuts labels at a hyphen or underscore, so that `sub-P-01` and `sub-P-02` are one
        person to it. Files are therefore matched by their folders and their whole labels.
        """
        by_folder = self._files(suffix, extension)
        own = _without_padding(run.acquisition).items()
        return [
            name.path
            for folder in reversed((run.func_folder.relative_to(self._dataset.root) / "_").parents)
            for name in by_folder.get(self._top / folder, ())
            if _without_padding(name.pairs).items() <= own
        ]

    def _files(self, suffix: str, extension: str) -> dict[Path, list[Name]]:
        if (suffix, extension) not in self._by_folder:
            paths = self._layout.get(suffix=suffix, extension=extension, return_type="filename")
            by_folder = defaultdict(list)
            for name in sorted((Name.of(Path(p)) for p in paths), key=lambda n: len(n.pairs)):
                by_folder[name.path.parent].append(name)
            self._by_folder[suffix, extension] = by_folder
        return self._by_folder[suffix, extension]

    @cached_property
    def _layout(self) -> Any:
        from bids.layout import BIDSLayout, BIDSLayoutIndexer  # Only now: it is slow to import.

        people = "|".join(map(re.escape, self._participants))
        folders = rf"/sub-(?:{people})(?:/ses-[^/]+)?(?:/func)?"
        # All is ignored but these folders, and the tables and sidecars in them and at the top.
        others = re.compile(rf"^(?!{folders}$|(?:{folders})?/[^/.][^/]*\.(?:json|tsv)$)")
        indexer = BIDSLayoutIndexer(ignore=[others], index_metadata=False)
        return BIDSLayout(self._top, validate=False, indexer=indexer, config="bids")


def files_of_scan(
    folder: Path, run: Name, suffix: str, extensions: Sequence[str] = ()
) -> list[Name]:
    """The files in a folder that belong to a run's scan, and whose suffix fits a pattern.

    Their names may have an echo that the run's lacks, or lack an entity that a tool has added,
    such as XCP-D's `hash`. Of those, the ones that share the most entities with the run count.
    """
    own, by_shared = _without_padding(run.acquisition).items(), defaultdict(list)
    with suppress(OSError):  # It may be absent, or someone else's.
        for name in map(Name.of, sorted(folder.glob("sub-*_task-*"))):
            scan = {k: v for k, v in name.acquisition.items() if k not in PARTS_OF_A_SCAN}
            fits = re.fullmatch(suffix, name.suffix) and _without_padding(scan).items() <= own
            if fits and (not extensions or name.extension in extensions):
                by_shared[len(scan)].append(name)
    return by_shared[max(by_shared, default=0)]


def _without_padding(pairs: dict[str, str]) -> dict[str, str]:
    """Some releases of fMRIPrep write `run-1` for the raw `run-01`."""
    return {k: v.lstrip("0") if k in ("run", "echo") else v for k, v in pairs.items()}


# MERGED: The files in an input dataset's `func` folders, and which of them belong together.


@dataclass(frozen=True)
class RunFiles:
    """One run's image or table, its sidecars, and by role the files that go with it.

    A table also has the `generator` of its dataset, and may have an image `on_same_grid` as the
    one that it was extracted from. Of that image only the header is read, so it is no source.
    """

    data: Name
    sidecars: tuple[Path, ...]
    companions: dict[str, Path]
    generator: str = ""
    on_same_grid: Path | None = None

    @property
    def paths(self) -> list[Path]:
        return [self.data.path, *self.sidecars, *self.companions.values()]

    @property
    def name(self) -> str:
        """The acquisition, such as `sub-01_task-rest`. It is stored once for each atlas."""
        return join(self.data.acquisition)

    def output_stem(self, atlas: str) -> str:
        """What the names of the run's outputs start with: its entities, and the atlas."""
        dropped = ("desc", "stat", "seg", "atlas", "feature")
        pairs = {key: value for key, value in self.data.pairs.items() if key not in dropped}
        return join(pairs | {"atlas": atlas})

    def output_folder(self, dataset: Dataset) -> Path:
        """`sub-X/[ses-Y/]func`."""
        return self.data.func_folder.relative_to(dataset.root)


class Listing:
    """The selected participants' files. No other participant's folder is read."""

    def __init__(self, dataset: Dataset, selection: Selection) -> None:
        self.dataset, self.selection = dataset, selection
        self._sidecars = SidecarIndex(dataset.root)
        self._generator = generator_of(dataset.root)
        self._people = list(selection.folders(dataset.root))
        self._folders = {
            folder: _names_in(folder)
            for participant in self._people
            for folder in functional_folders(participant)
        }

    @cached_property
    def raw_side(self) -> RawSide:
        return RawSide(self.dataset, [folder.name.removeprefix("sub-") for folder in self._people])

    def names(self, test: Callable[[Name], bool] = bool) -> list[Name]:
        return [name for names in self._folders.values() for name in names if test(name)]

    def images(self) -> list[Name]:
        """Preprocessed BOLD in any space, without single echoes that were also combined."""
        images = self.names(lambda name: name.is_preprocessed)
        combined = {name.scan for name in images if "echo" not in name.pairs}
        return [
            name
            for name in images
            if "echo" not in name.pairs
            or name.scan not in combined
            or self._has_own_confounds(name)
        ]

    def series(self, atlas: str) -> list[Name]:
        """One atlas's tables, without XCP-D's concatenations of runs."""
        tables = self.names(lambda name: name.is_series and name.atlas == atlas)
        return [table for table in tables if not self.is_concatenation(table)]

    def series_atlases(self) -> list[str]:
        """The atlases of a time-series dataset; none for fMRIPrep's output."""
        if self.names(lambda name: name.is_preprocessed):
            return []
        return sorted({str(name.atlas) for name in self.names(lambda name: name.is_series)})

    def scans(self) -> dict[str, Name]:
        """A file of each selected scan of which preprocessing left any trace, by `Name.scan`."""
        traces = self.names(
            lambda name: (
                "task" in name.pairs
                and (
                    name.suffix == "boldref"
                    or name.pairs.get("desc") == "confounds"
                    or name.is_preprocessed
                )
            )
        )
        return {name.scan: name for name in traces if self.selection.admits(name.entities())}

    def files_of(self, data: Name) -> RunFiles:
        """All that is read for a run. The raw side's sidecars are, if its own give no TR."""
        files = self.preprocessed_files(data)
        if self.dataset.raw and lacks_repetition_time(files.sidecars):
            inherited = self.raw_side.applying_to(data, "bold", ".json")
            return replace(files, sidecars=(*inherited, *files.sidecars))
        return files

    def preprocessed_files(self, data: Name) -> RunFiles:
        """What is read for an image or a table on the preprocessed side."""
        sidecars, image = self._sidecars.applying_to(data), None
        if data.is_series:
            same: dict[str, Any] = {key: data.pairs.get(key) for key in ("space", "atlas", "seg")}
            found = {
                "motion": self._beside(data, ["motion"], [".tsv"]),
                "outliers": self._beside(data, ["outliers"], [".tsv"]),
                "threshold": self._beside(data, ["outliers"], [".json"]),
                "design": self._beside(data, ["design"], [".tsv"]),
                "coverage": self._beside(data, ["bold"], [".tsv"], stat="coverage", **same)
                or self._beside(data, ["coverage"], [".tsv"], **same),  # Before XCP-D 0.7.
                **find_masks(self.dataset.root, data),
            }
            image = found.get("mask") or self._beside(
                data, ["bold", "boldmap"], IMAGES, space=same["space"]
            )
            if denoised := self._beside(data, ["bold"], [".json"], desc="denoised"):
                sidecars.insert(0, denoised)
        else:
            found = {
                "mask": self._beside(data, ["mask"], IMAGES, same_grid=True, desc="brain"),
                "confounds": self._confounds(data, ".tsv"),
                "components": self._confounds(data, ".json"),
            }
        companions = {role: path for role, path in found.items() if path}
        return RunFiles(data, tuple(sidecars), companions, self._generator, image)

    def _confounds(self, image: Name, extension: str) -> Path | None:
        return self._beside(image, ["timeseries", "regressors"], [extension], desc="confounds")

    def _has_own_confounds(self, image: Name) -> bool:
        path = self._confounds(image, ".tsv")
        return path is not None and Name.of(path).acquisition == image.acquisition

    def _beside(
        self,
        data: Name,
        suffixes: Sequence[str],
        extensions: Sequence[str],
        *,
        same_grid: bool = False,
        **pairs: str | None,
    ) -> Path | None:
        """The run's file with such an ending and these entities (None: absent)."""
        own = data.acquisition
        matches = [
            name
            for name in self._folders.get(data.func_folder, ())
            if name.suffix in suffixes
            and name.extension in extensions
            and all(name.pairs.get(key) == value for key, value in pairs.items())
            and (not same_grid or grid_of(name.pairs) == grid_of(data.pairs))
            and name.acquisition.items() <= own.items()
            and own.keys() - name.acquisition.keys() <= PARTS_OF_A_SCAN
        ]
        ranked = sorted(matches, key=lambda n: (-len(n.acquisition), suffixes.index(n.suffix)))
        return ranked[0].path if ranked else None

    def is_concatenation(self, table: Name) -> bool:
        """XCP-D's --combine-runs splices a task's runs under the first one's name.

        That name loses `run`, and in some releases `dir`. Where it kept `dir`, the table may hold
        the runs of that direction or of all.
        """
        tables = [
            other
            for other in self._folders.get(table.func_folder, ())
            if other.is_series and _task_of(other) == _task_of(table) and other != table
        ]
        within = [other.path for other in tables if table.applies_to(other)]
        runs = [other.path for other in tables if other.pairs.keys() > table.pairs.keys()]
        return table.is_series and (
            is_concatenation(table.path, within, by_length=len(within) > 1)
            or (runs != within and is_concatenation(table.path, runs, by_length=False))
        )


def _task_of(name: Name) -> dict[str, str]:
    return {key: value for key, value in name.pairs.items() if key not in ("run", "dir")}


def _names_in(func: Path) -> list[Name]:
    """The files in a `func` folder, and in HALFpipe's folders for each task in there."""
    paths = sorted(func.iterdir()) if func.is_dir() else []
    for folder in [path for path in paths if path.name.startswith("task-")]:
        paths += sorted(folder.glob("sub-*"))
    return [Name.of(path) for path in paths if path.name.startswith("sub-")]
