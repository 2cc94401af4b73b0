"""Each person's acquisition variables, which the group level and training both check.

They are of two kinds. A *setting*, such as the TR, shifts every measure by an amount that can be
estimated, so it is a covariate like the site, and a contrast that is collinear with it is refused.
An *amount* of data, such as the scan length, biases only some measures (see `Measure.biased_by`),
and `stats.imbalance` tests whether the groups differ in it. Runs with different pass bands or
denoising are never pooled at all; see `store.pooling`.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bids_app.inputs.people.phenotypes import Variable
from bids_app.store.stored import StoredRun

# The name of mean framewise displacement, as a column and as a covariate.
MOTION = "mean_fd"
# Each variable's name, and what a sentence calls it.
SETTINGS = {
    "TR": "the repetition time (TR)",
    "voxel_size": "the voxel size",
    "slice_thickness": "the slice thickness",
}
AMOUNTS = {
    "length": "the length of the runs",
    "censoring": "the share of censored volumes",
    "coverage": "which parcels are covered",
}
TITLES = SETTINGS | AMOUNTS
# Settings within this ratio count as equal. They are categories if there are at least so many
# people for each, and else a number.
_SAME_SETTING, _PEOPLE_PER_SETTING = 1.03, 4
_AXES = ["voxel_x", "voxel_y", "voxel_z"]

RunsByPerson = Mapping[str, Sequence[StoredRun]]


def mean_over_runs(runs: Sequence[StoredRun], values: Sequence[float | None]) -> float:
    """The mean of a value for each run, weighted by duration. None and NaN are skipped."""
    known = [
        (value, run.record.minutes)
        for run, value in zip(runs, values, strict=True)
        if value is not None and np.isfinite(value)
    ]
    total = sum(minutes for _, minutes in known)
    return sum(value * (minutes / total) for value, minutes in known) if known else np.nan


def acquisition_table(people: RunsByPerson) -> pd.DataFrame:
    """A row for each person with the mean over their runs, NaN where it is unknown.

    The columns are `TR` and `length` in seconds, the share of volumes that `censoring` keeps,
    and the voxel's sides in mm.
    """
    rows = {}
    for label, runs in people.items():
        by_run = [
            (
                record.repetition_time,
                record.volumes * record.repetition_time,
                record.kept_volumes / record.volumes,
                *(record.voxel_size or (None,) * 3),
            )
            for record in (run.record for run in runs)
        ]
        rows[label] = [mean_over_runs(runs, values) for values in zip(*by_run, strict=True)]
    columns = ["TR", "length", "censoring", *_AXES]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns, dtype=float)


def varying_settings(people: RunsByPerson) -> list[Variable]:
    """The `SETTINGS` in which these people differ, as covariates.

    Where there are too many voxel sizes for categories, the size in plane and the slice thickness
    are two covariates, since a mean of all three sides could hide one that parts the groups.
    """
    table = acquisition_table(people)
    sizes = [_as_variable("voxel_size", table[_AXES])]
    if sizes[0] and not sizes[0].levels:
        sizes = [
            _as_variable("voxel_size", table[_AXES[:2]]),
            _as_variable("slice_thickness", table[_AXES[2:]]),
        ]
    settings = _as_variable("TR", table[["TR"]]), *sizes
    return [setting for setting in settings if setting]


def _as_variable(name: str, table: pd.DataFrame) -> Variable | None:
    """Categories, such as "3 x 3 x 4", if many people share each; else the geometric mean."""
    rounded = table.apply(_round_to_common_values)
    labels = pd.Series([" x ".join(f"{v:.4g}" for v in row) for row in rounded.to_numpy()])
    labels = labels.set_axis(table.index).where(table.notna().all(axis=1), "unknown")
    if labels[labels != "unknown"].nunique() < 2:  # An unknown size alone is no difference.
        return None
    if labels.nunique() > max(2, len(table) / _PEOPLE_PER_SETTING):
        means = table.prod(axis=1, skipna=False) ** (1 / table.shape[1])
        return Variable(name, means.fillna(means.mean()))
    return Variable(name, labels, tuple(sorted(labels.unique())))


def _round_to_common_values(values: pd.Series) -> pd.Series:
    """Each value as the lowest of those that count as the same setting."""
    starts: list[float] = []
    for value in sorted(values.dropna()):
        if not starts or value > _SAME_SETTING * starts[-1]:
            starts.append(value)
    return values.map(lambda value: starts[np.searchsorted(starts, value, "right") - 1], "ignore")


def with_scan_settings(covariates: Sequence[Variable], people: RunsByPerson) -> list[Variable]:
    """The covariates, and each setting that is not nested in one of them, such as the site."""
    chosen = list(covariates)
    for setting in varying_settings(people):
        is_nested = (
            variable.levels and setting.values.groupby(variable.values).nunique().max() == 1
            for variable in chosen
        )
        if not any(is_nested):
            chosen = [*(variable for variable in chosen if variable.name != setting.name), setting]
    return chosen


def read_amounts(people: RunsByPerson) -> dict[str, np.ndarray]:
    """The `AMOUNTS`, as `stats.imbalance.find_scan_imbalance` takes them."""
    table = acquisition_table(people)
    return {
        "length": np.log(table["length"].to_numpy()),
        "censoring": np.log(table["censoring"].to_numpy()),
        "coverage": parcel_coverage(people),
    }


def parcel_coverage(people: RunsByPerson) -> np.ndarray:
    """(people, parcels) share of each person's runs in which the parcel has a signal."""
    by_person = [np.mean([_has_signal(run) for run in runs], axis=0) for runs in people.values()]
    return np.array(by_person)


def _has_signal(run: StoredRun) -> np.ndarray:
    """(parcels,) bool, from the run's first matrix that labels did not shape."""
    matrices = (measure for measure in run.record.measures if measure.kind == "matrix")
    measure = next(measure for measure in matrices if measure.keys and not measure.shaped_by_labels)
    return np.isfinite(run.values(measure.name, measure.keys[0])).any(axis=1)


def voxel_coverage(people: RunsByPerson) -> np.ndarray:
    """(people, parcels) share of each parcel's voxels that was measured; NaN where unknown."""
    return np.array([np.mean([run.coverage() for run in runs], axis=0) for runs in people.values()])


def trial_durations(people: RunsByPerson) -> pd.DataFrame:
    """(people, conditions) mean duration of the trials in seconds, NaN where there are none."""
    rows = {}
    for label, runs in people.items():
        seconds = [run.record.trial_seconds for run in runs]
        conditions = dict.fromkeys(name for by_condition in seconds for name in by_condition)
        rows[label] = {c: mean_over_runs(runs, [s.get(c) for s in seconds]) for c in conditions}
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=float)
