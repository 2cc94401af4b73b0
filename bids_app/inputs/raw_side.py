"""A run's files in the raw dataset, such as its events, found by BIDS inheritance."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from bids_app.inputs.layout import Dataset
from bids_app.io.names import PARTS_OF_A_SCAN, Name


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
