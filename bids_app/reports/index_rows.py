"""What `index.html` says of one run."""

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from bids_app.reports.participant_methods import RunFigures
from bids_app.store.stored import RECORD, StoredRun

#: The flags, and what each means.
FLAGS = {
    "failed": "The latest attempt at this run failed, so these figures are an earlier one's.",
    "notice": "Something in the input was odd. The report says what.",
    "outdated": "An earlier release computed other numbers. Run the participant level again.",
    "no score": "The model withheld its score. The report says why.",
    "out of range": "It has a score, but its task, age or length is unlike the training runs'.",
    "seen": "The model was trained on this person's label, so their score is no test of it.",
}


class Row(NamedTuple):
    """A run's quality figures. The page holds them as a JSON list, in this order.

    Attributes
    ----------
    folder, name, atlas
        Where the run's record is, within the participant's folder; see `record_path`.
    mean_fd, listed_mean_fd
        In mm: as measured, and as the participants table gives it.
    censored, covered
        The share of the volumes that were censored, and of the parcels that have a signal.
    reliability
        By the title of a measure, the mean of its split-half r over its bands, without broadband.
    figures
        Its `RunFigures`.
    steps
        The key of its `run_steps` in the index.
    """

    folder: str
    name: str
    atlas: str
    task: str | None
    mean_fd: float | None
    listed_mean_fd: float | None
    censored: float
    covered: float
    reliability: Mapping[str, float]
    figures: list[float | None]
    flags: list[str]
    steps: str

    def record_path(self, participant_folder: Path) -> Path:
        return participant_folder / self.folder / f"{self.name}_atlas-{self.atlas}_{RECORD}"


def run_name(run: StoredRun) -> str:
    """The acquisition, such as `sub-01_task-rest`."""
    return run.record_path.name.removesuffix(f"_atlas-{run.record.settings.atlas}_{RECORD}")


def read_row(run: StoredRun, participant_folder: Path, steps: str) -> Row:
    record, covered = run.record, run.run().covered
    reliability = {}
    for measure in record.measures:
        by_key = record.reliability.get(measure.name, {}).items()
        known = [r for key, r in by_key if r is not None and key not in measure.corrected_apart]
        if known:
            reliability[measure.title] = round(fmean(known), 3)
    return Row(
        folder=run.folder.relative_to(participant_folder).as_posix(),
        name=run_name(run),
        atlas=record.settings.atlas,
        task=run.task,
        mean_fd=_rounded(record.mean_fd),
        listed_mean_fd=None,
        censored=round(1 - record.kept_volumes / record.volumes, 4),
        covered=round(float(covered.mean()), 4),
        reliability=reliability,
        figures=[_rounded(value) for value in RunFigures.of(run)],
        flags=_flags(run),
        steps=steps,
    )


def _flags(run: StoredRun) -> list[str]:
    prediction: dict[str, Any] = run.prediction() or {}
    raised = {
        "notice": run.record.notices,
        "outdated": run.record.is_outdated,
        "no score": prediction.get("Target") and prediction["Score"] is None,
        "out of range": prediction.get("OutsideTrainingRange") and prediction["Score"] is not None,
        "seen": prediction.get("SeenInTraining"),
    }
    return [flag for flag, is_raised in raised.items() if is_raised]


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 6)
