"""Where a run's events are, and when its volumes were taken on their clock.

Onsets count from the start of the first volume that the scanner stored. The first row of a run
lies later for two reasons: a tool may have dropped the first volumes of a series, and slice-time
correction moves every slice to one reference time within its volume.
"""

import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from bids_app.errors import InputError
from bids_app.inputs.layout import Dataset
from bids_app.inputs.listing import RawFiles, RunFiles, files_of_scan
from bids_app.inputs.series_metadata import without_hashes
from bids_app.inputs.sidecars import read_metadata
from bids_app.io.names import IMAGES, Name
from bids_app.io.nifti import open_image
from bids_app.io.tables import as_numbers, as_table, read_json, read_rows, read_text

# No tool drops more than this at the start of a run.
_LONGEST_DUMMY_SECONDS = 60
# The count of dropped volumes in HALFpipe's and giga_connectome's sidecars,
_SIDECAR_COUNTS = ("DummyScans", "NumberOfVolumesDiscardedByNonsteadyStatesDetector")
# and in XCP-D's quality table, today and in early releases.
_QC_COUNTS = ("num_dummy_volumes", "nVolsRemoved")
# XCP-D's methods text spells the count out.
_NUMBER_WORDS = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
).split()

_ASSUMED_COMPLETE = (
    "Nothing tells whether the series lacks its first volumes, so its first row was placed at the "
    "start of the events' clock. If volumes were dropped, the betas are wrong: give their number "
    "with --dropped-volumes (0 if none), or give the raw dataset with its images."
)
_ASSUMED_UNCORRECTED = (
    "Nothing tells whether slice timing was corrected, so each volume was placed at its start. If "
    "it was corrected, give --slice-time-ref 0.5 for the middle of the volume; if not, give 0."
)
_ASSUMED_CORRECTED = (
    "The sidecar has no StartTime. The raw run has SliceTiming, for which fMRIPrep corrects by "
    "default, so each volume was placed at its middle slice. If slice timing was ignored, give "
    "--slice-time-ref 0."
)


def find_events(dataset: Dataset, files: RunFiles) -> Path | None:
    """The table that a run inherits. One of its very name needs no index of the dataset."""
    path = raw_file(dataset, files, "events.tsv")
    if path.exists() or path.is_symlink():
        return path
    return RawFiles(dataset, [files.data.pairs["sub"]]).find(files.data, "events", ".tsv")


def raw_file(dataset: Dataset, files: RunFiles, ending: str) -> Path:
    """Where the raw side would keep this run's own file."""
    return (dataset.raw or dataset.root) / files.output_folder(dataset) / f"{files.name}_{ending}"


@dataclass(frozen=True)
class RunTiming:
    """When a run's first row was taken, in seconds on the events' clock, and what that rests on.

    `assumptions` are whole sentences on what neither the dataset nor a flag told.
    """

    start_time: float
    dropped_volumes: int
    assumptions: tuple[str, ...]


@dataclass(frozen=True)
class TimingRecords:
    """What a dataset tells of the timing of a run, whose source has so many `volumes`."""

    dataset: Dataset
    files: RunFiles
    volumes: int
    repetition_time: float

    def timing(self, dropped_volumes: int | None, slice_time_ref: float | None) -> RunTiming:
        """The arguments are the flags of those names, which override the dataset."""
        assumptions = []
        dropped = 0 if self.files.data.suffix != "timeseries" else dropped_volumes
        if dropped is None and (dropped := self._dropped_volumes()) is None:
            dropped = 0
            assumptions.append(_ASSUMED_COMPLETE)
        if slice_time_ref is not None:
            slice_time = slice_time_ref * self.repetition_time
        else:
            slice_time, assumption = self._slice_time()
            assumptions += [assumption] if assumption else []
        return RunTiming(dropped * self.repetition_time + slice_time, dropped, tuple(assumptions))

    def _dropped_volumes(self) -> int | None:
        """None only for a series of unknown origin. Of a tool that can drop volumes, it raises."""
        path, counts = self.files.data.path, dict(self._counts_of_this_run())
        for source, count in counts.items():
            if not 0 <= count * self.repetition_time <= _LONGEST_DUMMY_SECONDS:
                raise InputError(
                    f"{path}: has {self.volumes} volumes, and by {source} the run had "
                    f"{self.volumes + count}, so its rows cannot be placed among the events. Give "
                    "a series of the whole run, or --dropped-volumes."
                )
        if len(set(counts.values())) > 1:
            told = " and ".join(f"{count} by {source}" for source, count in counts.items())
            raise InputError(
                f"{path}: the number of volumes that it lacks is {told}. Give the number that "
                "were dropped at its start with --dropped-volumes."
            )
        known: int | None = _agreed(counts.values() or self._counts_in_xcpd_logs())
        if known is None and self._tool:
            raise InputError(
                f"{path}: {self._tool} can drop a run's first volumes, and nothing tells how many "
                "this series lacks, so its rows cannot be placed among the events. Give the raw "
                "dataset with its images, or the number with --dropped-volumes (0 if none)."
            )
        return known

    def _counts_of_this_run(self) -> Iterator[tuple[str, int]]:
        """Each count of dropped volumes that a file states or implies, after that file's name."""
        for image in self._in(self.dataset.raw or self.dataset.root, "bold", IMAGES):
            if image.pairs == image.acquisition:
                with suppress(InputError):  # Raw images are often never fetched.
                    yield image.path.name, open_image(image.path, 4).shape[3] - self.volumes
                    break
        for key in _SIDECAR_COUNTS:
            if isinstance(count := self._metadata.get(key), int | float) and count % 1 == 0:
                yield f"its sidecar's {key}", int(count)
        for table in self._in(self.dataset.root, "qc", (".tsv", ".csv")):
            with suppress(InputError):
                cells = without_hashes(as_table(table.path, read_rows(table.path)))
                for key in cells.columns.intersection(_QC_COUNTS):
                    for count in as_numbers(cells[key]).dropna():
                        yield table.path.name, int(count)
        for table in self._in(self._fmriprep, "timeseries|regressors", (".tsv",)):
            if table.pairs.get("desc") == "confounds":
                with suppress(InputError):
                    rows = read_text(table.path).strip().count("\n")
                    yield table.path.name, rows - self.volumes

    def _counts_in_xcpd_logs(self) -> list[int | None]:
        """`--dummy-scans` of each call of XCP-D; None for `auto`, which differs between runs."""
        root = self.dataset.root
        logs = self._logs(root, "xcp_d.toml", self.files.data.pairs.get("hash"))
        if settings := [log.get("dummy_scans") for log in logs]:
            return [int(str(count)) if str(count).isdecimal() else None for count in settings]
        counts: list[int | None] = []
        for text in _methods_texts(root):
            if sentence := re.search(r"first (?:(\S+) volumes|volume) of both the BOLD", text):
                word = sentence[1] or "one"
                counts.append(_NUMBER_WORDS.index(word) if word in _NUMBER_WORDS else None)
            elif "XCP" in text:
                counts.append(None if "discarded" in text else 0)
        return counts

    def _slice_time(self) -> tuple[float, str | None]:
        """The reference time within a volume in seconds, and what had to be assumed for it.

        fMRIPrep has written `StartTime` since 20.2.4. Before, it corrected to the middle slice.
        """
        stated = self._metadata
        if self._fmriprep != self.dataset.root:
            for sidecar in self._in(self._fmriprep, "bold", (".json",)):
                stated = _json(sidecar.path) | stated
        if (start := stated.get("StartTime")) is not None:
            if not isinstance(start, int | float) or not abs(start) <= _LONGEST_DUMMY_SECONDS:
                raise InputError(
                    f"{self.files.data.path}: its sidecar's StartTime is {start!r}. Give it in "
                    "seconds."
                )
            return start, None
        corrected = stated.get("SliceTimingCorrected", self._corrected_by_report())
        if corrected is False:
            return 0, None
        if corrected is None and not (self._fmriprep or self._tool):
            return 0, _ASSUMED_UNCORRECTED

        raw = self._raw_metadata()
        middle = self._middle_slice(stated.get("SliceTiming") or raw.get("SliceTiming"))
        if corrected is None:
            corrected = self._corrected_by_logs(middle is not None)
            # The logs are of all tasks, and this one had no SliceTiming.
            if middle is None and raw:
                return 0, _ASSUMED_UNCORRECTED if corrected else None
        if corrected is None:
            return (0, _ASSUMED_UNCORRECTED) if middle is None else (middle, _ASSUMED_CORRECTED)
        return (middle or self.repetition_time / 2) if corrected else 0, None

    def _corrected_by_report(self) -> bool | None:
        """What fMRIPrep's report says of this very run."""
        folder = self.files.output_folder(self.dataset)
        for figures in {Path(folder.parts[0], "figures"), folder.with_name("figures")}:
            for page in self._in(self._fmriprep, "bold", (".html",), figures):
                with suppress(InputError):
                    if said := re.search(r"Slice timing correction: (\w+)", read_text(page.path)):
                        return said[1] == "Applied"
        return None

    def _corrected_by_logs(self, has_slice_timing: bool) -> bool | None:
        """Whether runs with `SliceTiming` were corrected, by HALFpipe's or fMRIPrep's settings."""
        if self._tool == "HALFpipe":
            match _json(self.dataset.root.parent.parent / "spec.json"):
                case {"global_settings": {"slice_timing": bool(chosen)}}:
                    return chosen
        if self._fmriprep is None:
            return None
        logs = self._logs(self._fmriprep, "fmriprep.toml")
        ignored = _agreed("slicetiming" in str(log.get("ignore")) for log in logs)
        if ignored or (ignored is False and has_slice_timing):
            return not ignored
        return _agreed("slice-time corrected" in text for text in _methods_texts(self._fmriprep))

    def _middle_slice(self, times: object) -> float | None:
        """Halfway through a `SliceTiming`, in seconds, unless that is absent or not in seconds."""
        if not isinstance(times, list) or not all(isinstance(t, int | float) for t in times):
            return None
        is_in_seconds = times and min(times) >= 0 and 0 < max(times) <= self.repetition_time
        return (min(times) + max(times)) / 2 if is_in_seconds else None

    def _raw_metadata(self) -> dict[str, Any]:
        if self.dataset.raw is None:
            return {}
        raw = RawFiles(self.dataset, [self.files.data.pairs["sub"]])
        sidecars = raw.applying_to(self.files.data, "bold", ".json")
        return {key: value for path in sidecars for key, value in _json(path).items()}

    @cached_property
    def _metadata(self) -> dict[str, Any]:
        return read_metadata(self.files.sidecars)

    @cached_property
    def _description(self) -> dict[str, Any]:
        return _json(self.dataset.root / "dataset_description.json")

    @cached_property
    def _tool(self) -> str | None:
        """Which of the tools that read fMRIPrep's output made a series, if one did."""
        name, description = self.files.data, self._description
        makers = str(description.get("GeneratedBy") or description.get("PipelineDescription"))
        signs = {
            "HALFpipe": "feature" in name.pairs,
            "XCP-D": "xcp" in makers.lower()
            or "hash" in name.pairs
            or "outliers" in self.files.companions,
            "giga_connectome": "giga_connectome" in makers or name.variant is not None,
        }
        return next((tool for tool, fits in signs.items() if fits), None)

    @cached_property
    def _fmriprep(self) -> Path | None:
        """fMRIPrep's output: the dataset itself, the one that it links to, or the one beside it."""
        root = self.dataset.root
        if self.files.data.suffix != "timeseries":
            return root
        match self._description:
            case {"DatasetLinks": {"preprocessed": str(link)}}:
                if self._in(linked := root / unquote(link.removeprefix("file://")), ".*"):
                    return linked
        beside = [*root.parent.glob("[fF][mM][rR][iI][pP]rep*")]
        beside += [folder / "fmriprep" for folder in beside]
        holding = [folder for folder in beside if folder != root and self._in(folder, ".*")]
        return holding[0] if len(holding) == 1 else None

    def _in(
        self,
        top: Path | None,
        suffix: str,
        extensions: Sequence[str] = (),
        folder: Path | None = None,
    ) -> list[Name]:
        """This run's files in a dataset, by default in its `func` folder. `suffix` is a pattern."""
        if top is None:
            return []
        folder = folder or self.files.output_folder(self.dataset)
        return files_of_scan(top / folder, self.files.data, suffix, extensions)

    def _logs(self, top: Path, name: str, hashes: str | None = None) -> list[dict[str, Any]]:
        """The settings of a NiPreps tool's calls for this person; with `hashes`, of those."""
        person, settings = self.files.output_folder(self.dataset).parts[0], []
        for path in (top / person).glob(f"log/*/{name}"):
            with suppress(InputError, OSError, tomllib.TOMLDecodeError, KeyError):
                log = tomllib.loads(read_text(path))
                if not hashes or str(log.get("execution", {}).get("parameters_hash", "")) in hashes:
                    settings.append(log["workflow"])
        return settings


def _methods_texts(top: Path) -> Iterator[str]:
    """The methods paragraphs that a NiPreps tool wrote, each on one line."""
    for path in top.glob("logs/CITATION*.md"):
        with suppress(InputError, OSError):
            yield " ".join(read_text(path).split())


def _agreed(answers: Iterable[Any]) -> Any:
    """The answer that all give; None if there is none, or if they differ."""
    distinct = set(answers)
    return distinct.pop() if len(distinct) == 1 else None


def _json(path: Path) -> dict[str, Any]:
    """Empty for a file that is absent or faulty."""
    with suppress(InputError, OSError):
        return read_json(path)
    return {}
