"""Where an input dataset keeps its parts: the preprocessed data, and the raw side."""

import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from bids_app.errors import InputError
from bids_app.io.names import Name
from bids_app.io.tables import read_json

logger = logging.getLogger(__name__)

_FMRIPREP = "[fF][mM][rR][iI][pP]rep"
_NESTINGS = (
    f"derivatives/{_FMRIPREP}",
    f"derivatives/{_FMRIPREP}*",
    f"derivatives/*/{_FMRIPREP}",
    _FMRIPREP,
)
_SIGNS_OF_A_DATASET = ("participants.tsv", "participants.csv", "phenotype", "sub-*", "*_bold.json")
# So many participants' folders are looked into to tell what kind of dataset a folder is.
_SAMPLED_PEOPLE = 10


@dataclass(frozen=True)
class Dataset:
    """Preprocessed data in `root`, the raw dataset if one was found, and the folder `given`."""

    root: Path
    raw: Path | None = None
    given: Path | None = field(default=None, compare=False)

    @property
    def links(self) -> dict[str, Path]:
        """The folders by their names in BIDS URIs."""
        return {"preprocessed": self.root} | ({"raw": self.raw} if self.raw else {})

    @property
    def participants_files(self) -> list[Path]:
        """Each side's table of participants, that of the side which was given first."""
        found = (
            _existing(side, "participants.tsv") or _existing(side, "participants.csv")
            for side in self._sides
        )
        return [path for path in found if path]

    def find(self, relative: str) -> Path | None:
        """A file or folder on either side, the one that was given first."""
        return next(filter(None, (_existing(side, relative) for side in self._sides)), None)

    @property
    def _sides(self) -> list[Path]:
        sides = list(self.links.values())
        return sides if self.given == self.root else sides[::-1]

    def uri(self, path: Path) -> str:
        """The BIDS URI of one of the dataset's files. Either side may lie inside the other."""
        holders = [link for link in self.links.items() if path.is_relative_to(link[1])]
        name, folder = max(holders, key=lambda link: len(link[1].parts))
        return f"bids:{name}:{path.relative_to(folder).as_posix()}"

    def path(self, uri: str) -> Path | None:
        """The file behind a URI, or None if it is on a raw side that is out of reach."""
        _, name, relative = uri.split(":", 2)
        return self.links[name] / relative if name in self.links else None

    def refuse_writing_to(self, folder: Path) -> None:
        """Keep `folder` out of the input, except for the customary place under `derivatives/`.

        A raw side that was only found may be a project's folder, with room for other things.
        """
        folder = folder.resolve()
        for source in (self.root.resolve(), (self.given or self.raw or self.root).resolve()):
            customary = source / "derivatives" in folder.parents
            if source == folder or (source in folder.parents and not customary):
                raise InputError(
                    f"{folder} lies in the input dataset, which is never written to. "
                    f"Choose a folder outside it, or {source / 'derivatives' / 'mbbn'}."
                )


def open_dataset(bids_dir: Path) -> Dataset:
    """Find the preprocessed data at or under `bids_dir`, and the raw dataset that it came from."""
    given = bids_dir.absolute()
    if ".." in given.parts:
        given = given.resolve()
    if not given.is_dir():
        raise InputError(f"{bids_dir}: no such folder. Give fMRIPrep's output folder.")
    root = _find_preprocessed(given)
    raw = next((folder for folder in _raw_candidates(root) if _is_other_side(folder, root)), None)
    return Dataset(root, raw, given if given / "derivatives" in root.parents else root)


def check_description(dataset: Dataset) -> None:
    """Say so if the dataset does not describe itself as BIDS asks. HALFpipe's never does."""
    if halfpipe_inputs(dataset.root):
        return
    try:
        read_json(dataset.root / "dataset_description.json")
    except InputError as problem:
        logger.warning("%s Going on by file names; --skip-bids-validation hides this.", problem)


def generator_of(root: Path) -> str:
    """The tool that wrote a dataset, and its version, as `GeneratedBy` says; empty if unknown."""
    makers = stated(root / "dataset_description.json", "GeneratedBy")
    maker = makers[0] if isinstance(makers, list) and makers else None
    if not isinstance(maker, dict):
        return ""
    return f"{maker.get('Name', '')} {maker.get('Version', '')}".strip()


def halfpipe_inputs(root: Path) -> list[dict[str, Any]]:
    """The `files` of the `spec.json` two folders above HALFpipe's output, each with a `path`."""
    files = stated(root.parent.parent / "spec.json", "files") if root.name == "halfpipe" else None
    entries = files if isinstance(files, list) else []
    return [e for e in entries if isinstance(e, dict) and isinstance(e.get("path"), str)]


def _find_preprocessed(given: Path) -> Path:
    """fMRIPrep's output under a folder; else the folder itself, or time series under it."""
    for nesting in _NESTINGS:
        if found := sorted(path for path in given.glob(nesting) if any(_people(path))):
            return _only(given, found, "fMRIPrep outputs")
    derivatives = sorted(given.glob("derivatives/*"))
    if derivatives and not _holds_runs(given):
        found = [path for path in derivatives if not _is_ours(path) and _holds_runs(path)]
        return _only(given, found, "preprocessed datasets") if found else given
    return given


def _only(given: Path, found: list[Path], kind: str) -> Path:
    if len(found) > 1:
        raise InputError(
            f"{given} holds several {kind}: "
            f"{', '.join(str(path.relative_to(given)) for path in found)}. Give one of them."
        )
    return found[0]


def _raw_candidates(root: Path) -> Iterator[Path]:
    """Places come before links: fMRIPrep links to a path such as /data, inside its container."""
    for path in (root, root.resolve()):
        for parent in path.parents[:3]:
            if parent.name == "derivatives":
                study = parent.parent
                yield from (study, study / "rawdata", study / "sourcedata" / "raw")
    yield root / "sourcedata" / "raw"
    links = stated(root / "dataset_description.json", "DatasetLinks")
    linked = [links.get("raw")] if isinstance(links, dict) else []
    linked += [entry["path"] for entry in halfpipe_inputs(root) if entry.get("datatype") == "bids"]
    for link in linked:
        if isinstance(link, str):
            plain = unquote(link.removeprefix("file://")) if link.startswith("file://") else link
            yield Path(os.path.realpath(root / plain))


def _is_other_side(folder: Path, root: Path) -> bool:
    with suppress(OSError):  # Someone else's folder may be closed to us.
        if folder.is_dir() and not folder.samefile(root) and not _is_ours(folder):
            return any(any(folder.glob(sign)) for sign in _SIGNS_OF_A_DATASET)
    return False


def _holds_runs(folder: Path) -> bool:
    return any(
        name.is_series or name.is_preprocessed
        for person in islice(_people(folder), _SAMPLED_PEOPLE)
        for name in map(Name.of, person.rglob("sub-*"))
    )


def _is_ours(folder: Path) -> bool:
    makers = stated(folder / "dataset_description.json", "GeneratedBy")
    made_by_us = isinstance(makers, list) and any(
        isinstance(maker, dict) and maker.get("Name") == "mbbn" for maker in makers
    )
    return made_by_us and stated(folder / "dataset_description.json", "FormatVersion") is not None


def _people(folder: Path) -> Iterator[Path]:
    return (path for path in folder.glob("sub-*") if path.is_dir())


def stated(path: Path, key: str) -> Any:
    """A value in a JSON file that may be absent or faulty."""
    with suppress(InputError, OSError):
        return read_json(path).get(key)
    return None


def _existing(folder: Path, relative: str) -> Path | None:
    """DataLad's link to content that was never fetched counts, so that the cause can be named."""
    return folder / relative if os.path.lexists(folder / relative) else None
