"""Index the files in a dataset's `func` folders, and group them by run.

`Listing` indexes the preprocessed dataset, and finds the mask, confounds and sidecars of each image
or table. `RawFiles` finds the files that a run inherits from the raw dataset, such as its events.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.atlases.spaces import grid_of
from bids_app.errors import InputError
from bids_app.inputs.layout import Dataset, generator_of
from bids_app.inputs.selection import Selection, functional_folders
from bids_app.inputs.sidecars import SidecarIndex, lacks_repetition_time
from bids_app.io.names import IMAGES, PARTS_OF_A_SCAN, Name, join
from bids_app.io.numbers import read_numbers
from bids_app.io.tables import read_text


@dataclass(frozen=True)
class RunFiles:
    """The files that are read for one run.

    Attributes
    ----------
    data : the BOLD image, or the table of parcel series
    sidecars : the JSON files that apply to it, the most specific last
    companions : the other inputs by role, such as `mask`, `confounds` or `motion`
    generator : the tool that wrote the dataset
    on_same_grid : for a table, an image on the grid that it was extracted from. Only its header is
        read, so it does not count among the run's sources.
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
        """The prefix of the run's output files: its entities, and the atlas."""
        dropped = ("desc", "stat", "seg", "atlas", "feature")
        pairs = {key: value for key, value in self.data.pairs.items() if key not in dropped}
        return join(pairs | {"atlas": atlas})

    def output_folder(self, dataset: Dataset) -> Path:
        """`sub-X/[ses-Y/]func`."""
        return self.data.func_folder.relative_to(dataset.root)


class RawFiles:
    """Some participants' files in the raw dataset, indexed by pybids on first use.

    Indexing takes some tenths of a second, so share one instance among a command's runs. Without a
    raw dataset, files are sought beside the preprocessed runs.
    """

    def __init__(self, dataset: Dataset, participants: Collection[str]) -> None:
        self._dataset, self._participants = dataset, participants
        self._top = dataset.raw or dataset.root
        self._by_folder: dict[tuple[str, str], dict[Path, list[Name]]] = {}

    def find(self, run: Name, suffix: str, extension: str) -> Path | None:
        """The most specific file that a preprocessed run inherits, as for `("events", ".tsv")`."""
        applying = self.applying_to(run, suffix, extension)
        return applying[-1] if applying else None

    def applying_to(self, run: Name, suffix: str, extension: str) -> list[Path]:
        """All such files that a preprocessed run inherits, the most specific last.

        pybids truncates labels at a hyphen or underscore, and so confuses `sub-P-01` with
        `sub-P-02`. Files are therefore matched here, by their folders and their whole labels.
        """
        by_folder = self._files(suffix, extension)
        entities = _without_padding(run.acquisition).items()
        return [
            name.path
            for folder in reversed((run.func_folder.relative_to(self._dataset.root) / "_").parents)
            for name in by_folder.get(self._top / folder, ())
            if _without_padding(name.pairs).items() <= entities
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
        from bids.layout import BIDSLayout, BIDSLayoutIndexer  # Slow to import.

        labels = "|".join(map(re.escape, self._participants))
        folders = rf"/sub-(?:{labels})(?:/ses-[^/]+)?(?:/func)?"
        # Index only these folders, and the tables and sidecars in them and at the top level.
        others = re.compile(rf"^(?!{folders}$|(?:{folders})?/[^/.][^/]*\.(?:json|tsv)$)")
        indexer = BIDSLayoutIndexer(ignore=[others], index_metadata=False)
        return BIDSLayout(self._top, validate=False, indexer=indexer, config="bids")


class Listing:
    """An index of the selected participants' files. No other participant's folder is read."""

    def __init__(self, dataset: Dataset, selection: Selection) -> None:
        self.dataset, self.selection = dataset, selection
        self._sidecars = SidecarIndex(dataset.root)
        self._generator = generator_of(dataset.root)
        self._participants = list(selection.folders(dataset.root))
        self._folders = {
            folder: _names_in(folder)
            for participant in self._participants
            for folder in functional_folders(participant)
        }

    @cached_property
    def raw_files(self) -> RawFiles:
        return RawFiles(
            self.dataset, [folder.name.removeprefix("sub-") for folder in self._participants]
        )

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
            or self._has_echo_confounds(name)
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
        """One file of each selected scan that has any preprocessing output, by `Name.scan`."""
        outputs = self.names(
            lambda name: (
                "task" in name.pairs
                and (
                    name.suffix == "boldref"
                    or name.pairs.get("desc") == "confounds"
                    or name.is_preprocessed
                )
            )
        )
        return {name.scan: name for name in outputs if self.selection.admits(name.entities())}

    def files_of(self, data: Name) -> RunFiles:
        """A run's files, including the raw sidecars if the preprocessed ones give no TR."""
        files = self.preprocessed_files(data)
        if self.dataset.raw and lacks_repetition_time(files.sidecars):
            inherited = self.raw_files.applying_to(data, "bold", ".json")
            return replace(files, sidecars=(*inherited, *files.sidecars))
        return files

    def preprocessed_files(self, data: Name) -> RunFiles:
        """The files of an image or a table within the preprocessed dataset."""
        sidecars, image = self._sidecars.applying_to(data), None
        if data.is_series:
            same: dict[str, Any] = {key: data.pairs.get(key) for key in ("space", "atlas", "seg")}
            by_role = {
                "motion": self._companion(data, ["motion"], [".tsv"]),
                "outliers": self._companion(data, ["outliers"], [".tsv"]),
                "threshold": self._companion(data, ["outliers"], [".json"]),
                "design": self._companion(data, ["design"], [".tsv"]),
                "coverage": self._companion(data, ["bold"], [".tsv"], stat="coverage", **same)
                or self._companion(data, ["coverage"], [".tsv"], **same),  # Before XCP-D 0.7.
                **_giga_connectome_masks(self.dataset.root, data),
            }
            image = by_role.get("mask") or self._companion(
                data, ["bold", "boldmap"], IMAGES, space=same["space"]
            )
            if denoised := self._companion(data, ["bold"], [".json"], desc="denoised"):
                sidecars.insert(0, denoised)
        else:
            by_role = {
                "mask": self._companion(data, ["mask"], IMAGES, same_grid=True, desc="brain"),
                "confounds": self._confounds(data, ".tsv"),
                "components": self._confounds(data, ".json"),
            }
        companions = {role: path for role, path in by_role.items() if path}
        return RunFiles(data, tuple(sidecars), companions, self._generator, image)

    def _confounds(self, image: Name, extension: str) -> Path | None:
        return self._companion(image, ["timeseries", "regressors"], [extension], desc="confounds")

    def _has_echo_confounds(self, image: Name) -> bool:
        path = self._confounds(image, ".tsv")
        return path is not None and Name.of(path).acquisition == image.acquisition

    def _companion(
        self,
        data: Name,
        suffixes: Sequence[str],
        extensions: Sequence[str],
        *,
        same_grid: bool = False,
        **pairs: str | None,
    ) -> Path | None:
        """The run's file with such a suffix and extension, and these entities (None: absent)."""
        entities = data.acquisition
        matches = [
            name
            for name in self._folders.get(data.func_folder, ())
            if name.suffix in suffixes
            and name.extension in extensions
            and all(name.pairs.get(key) == value for key, value in pairs.items())
            and (not same_grid or grid_of(name.pairs) == grid_of(data.pairs))
            and name.acquisition.items() <= entities.items()
            and entities.keys() - name.acquisition.keys() <= PARTS_OF_A_SCAN
        ]
        ranked = sorted(matches, key=lambda n: (-len(n.acquisition), suffixes.index(n.suffix)))
        return ranked[0].path if ranked else None

    def is_concatenation(self, table: Name) -> bool:
        """Whether XCP-D's --combine-runs made this table by concatenating a task's runs.

        Its name is the first run's without `run`, and in some releases without `dir`. Where it kept
        `dir`, the table may hold the runs of that direction or of all.
        """
        tables = [
            other
            for other in self._folders.get(table.func_folder, ())
            if other.is_series and _task_of(other) == _task_of(table) and other != table
        ]
        within = [other.path for other in tables if table.applies_to(other)]
        runs = [other.path for other in tables if other.pairs.keys() > table.pairs.keys()]
        return table.is_series and (
            _concatenates(table.path, within, by_length=len(within) > 1)
            or (runs != within and _concatenates(table.path, runs, by_length=False))
        )


def _names_in(func: Path) -> list[Name]:
    """The files in a `func` folder, and in HALFpipe's folders for each task in there."""
    paths = sorted(func.iterdir()) if func.is_dir() else []
    for folder in [path for path in paths if path.name.startswith("task-")]:
        paths += sorted(folder.glob("sub-*"))
    return [Name.of(path) for path in paths if path.name.startswith("sub-")]


def _task_of(name: Name) -> dict[str, str]:
    return {key: value for key, value in name.pairs.items() if key not in ("run", "dir")}


def _concatenates(table: Path, parts: Sequence[Path], by_length: bool) -> bool:
    """Whether a table is the concatenation of `parts`, as `--combine-runs` writes it.

    The values are compared, since it may be a separate scan, unless it is judged `by_length` alone.
    """
    if not parts or not all(path.is_file() for path in (table, *parts)):
        return False
    try:
        whole, *rows = (read_text(path).strip().count("\n") for path in (table, *parts))
        if whole != sum(rows) or by_length:
            return whole == sum(rows)
        spliced, *originals = (read_numbers(path) for path in (table, *parts))
    except InputError:  # The error is reported when that run is analysed.
        return False
    # Sorted, since the order of the parts is XCP-D's.
    copy, original = (np.sort(values, axis=0) for values in (spliced, pd.concat(originals)))
    return copy.shape == original.shape and np.allclose(copy, original, 1e-6, 1e-6, equal_nan=True)


def _giga_connectome_masks(root: Path, table: Name) -> dict[str, Path]:
    """The participant's grey matter `mask` and the atlas `labels` on its grid; both or neither."""
    folder = root / "atlases" / f"sub-{table.pairs['sub']}" / "func"
    names = [Name.of(path) for path in sorted(folder.glob("sub-*.nii.gz"))]
    masks = [name for name in names if name.suffix == "mask"]
    labels = [name for name in names if name.suffix == "dseg" and name.atlas == table.atlas]
    if len(masks) != 1 or len(labels) != 1:
        return {}
    return {"mask": masks[0].path, "labels": labels[0].path}


def files_of_scan(
    folder: Path, run: Name, suffix: str, extensions: Sequence[str] = ()
) -> list[Name]:
    """The files in a folder that belong to a run's scan, and whose suffix matches a regex.

    Their names may have an echo that the run's lacks, or lack an entity that a tool has added, such
    as XCP-D's `hash`. Only those that share the most entities with the run are returned.
    """
    entities, by_shared = _without_padding(run.acquisition).items(), defaultdict(list)
    with suppress(OSError):  # The folder may be absent or unreadable.
        for name in map(Name.of, sorted(folder.glob("sub-*_task-*"))):
            scan = {k: v for k, v in name.acquisition.items() if k not in PARTS_OF_A_SCAN}
            matches = (
                re.fullmatch(suffix, name.suffix) and _without_padding(scan).items() <= entities
            )
            if matches and (not extensions or name.extension in extensions):
                by_shared[len(scan)].append(name)
    return by_shared[max(by_shared, default=0)]


def _without_padding(pairs: dict[str, str]) -> dict[str, str]:
    """Some releases of fMRIPrep write `run-1` for the raw `run-01`."""
    return {k: v.lstrip("0") if k in ("run", "echo") else v for k, v in pairs.items()}
