"""Which measures a cohort has, and each person's values of them on the tested scale."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TypeVar

import numpy as np

from bids_app.group.cohort import Cohort
from bids_app.group.inputs import TESTED_KINDS
from bids_app.measures import Measure
from bids_app.signals.run import BANDS
from bids_app.stats.edges import combine_runs
from bids_app.stats.scales import on_tested_scale, relative_logs
from bids_app.store.stored import StoredRun

# MERGED: A measure that the group level works out from a stored one.

WITHOUT_GLOBAL_SIGNAL = "gsrcorrelation"
_FEWEST_PARCELS = 4


def is_band_correlation(measure: Measure) -> bool:
    is_correlation = measure.kind == "matrix" and measure.scale == "fisher_z"
    return is_correlation and measure.feature is None and measure.key_groups[:1] == [BANDS]


def without_global_signal(correlation: Measure) -> Measure:
    return replace(
        correlation,
        name=WITHOUT_GLOBAL_SIGNAL,
        keys=BANDS,
        corrected_apart=(),
        title="correlation without the global signal",
        description="This is band correlation after the mean of the band's standardised parcel "
        "signals has been regressed out of each. It needs no model.",
    )


def regress_global_signal(correlation: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """(parcels, parcels) partial correlations, given the mean of the (parcels,) `shared` ones.

    With r_i the correlation of parcel i with that mean, they are
    (R_ij - r_i r_j) / sqrt((1 - r_i^2) (1 - r_j^2)).
    """
    matrix = correlation.copy()
    np.fill_diagonal(matrix, np.nan)
    counted = shared & ~np.isnan(matrix).all(axis=1)
    np.fill_diagonal(matrix, 1)
    sums = matrix[counted].sum(axis=0)
    variance = sums[counted].sum()
    if counted.sum() < _FEWEST_PARCELS or not variance > 0:
        return np.full_like(matrix, np.nan)
    r = sums / np.sqrt(variance)
    scale = np.where(r**2 < 1, 1 - r**2, np.nan) ** -0.5
    matrix -= np.outer(r, r)
    matrix *= np.outer(scale, scale)
    return matrix


# MERGED: Which measures a cohort has, and each person's values of them on the tested scale.

Item = TypeVar("Item")


def cohort_measures(cohort: Cohort) -> list[Measure]:
    """Each measure that can be tested in anyone, with the keys and biases of all their runs."""
    merged: dict[str, Measure] = {}
    for label, runs in cohort.people.items():
        for measure in (measure for run in runs for measure in run.record.measures):
            if measure.kind not in TESTED_KINDS or _is_circular(measure, cohort, label):
                continue
            known = merged.setdefault(measure.name, measure)
            if known != measure:
                merged[measure.name] = replace(
                    known,
                    keys=_union(known.keys, measure.keys),
                    corrected_apart=_union(known.corrected_apart, measure.corrected_apart),
                    biased_by=_union(known.biased_by, measure.biased_by),
                    incomparable=known.incomparable or measure.incomparable,
                )
    measures = list(merged.values())
    if correlation := next(filter(is_band_correlation, measures), None):
        measures.insert(measures.index(correlation) + 1, without_global_signal(correlation))
    return measures


def runs_with(cohort: Cohort, measure: Measure) -> list[list[StoredRun]]:
    """Each person's runs that have the measure."""
    return [
        [] if _is_circular(measure, cohort, label) else [r for r in runs if _source(r, measure)]
        for label, runs in cohort.people.items()
    ]


def read_rows(
    cohort: Cohort, measure: Measure, keys: Sequence[str], shared: np.ndarray, positions: np.ndarray
) -> Iterator[Sequence[np.ndarray]]:
    """By key, each person's mean over their runs at these flat `positions`, or else NaN.

    `shared` is as in `scales.on_tested_scale`. Where a row is one of a person's visits, a value
    counts only if all of them have it.
    """
    rows = _person_rows(cohort, measure, keys, shared, positions)
    if not cohort.within:
        yield from rows
        return
    for _, visits in groupby(cohort.persons):
        own = np.array([next(rows) for _ in visits])
        np.copyto(own, np.nan, where=np.isnan(own).any(axis=0))
        yield from own


def _person_rows(
    cohort: Cohort, measure: Measure, keys: Sequence[str], shared: np.ndarray, positions: np.ndarray
) -> Iterator[list[np.ndarray]]:
    people = runs_with(cohort, measure)
    stored = (_read(run, measure, keys, shared) for runs in people for run in runs)
    if cohort.truncated_parcels and measure.kind != "scalar":
        stored = (_without(cohort.truncated_parcels, run) for run in stored)
    if measure.scale == "relative":
        stored = (run for run in _relative(list(stored), keys))
    for runs in people:
        scaled = [
            {key: on_tested_scale(v, measure, shared, positions) for key, v in next(stored).items()}
            for _ in runs
        ]
        minutes = [run.record.minutes for run in runs]
        yield [_mean_of(key, scaled, minutes, len(positions)) for key in keys]


def _mean_of(
    key: str, runs: Sequence[dict[str, np.ndarray]], minutes: Sequence[float], size: int
) -> np.ndarray:
    having = [number for number, run in enumerate(runs) if key in run]
    if not having:
        return np.full(size, np.nan, np.float32)
    row = combine_runs([runs[i][key] for i in having], [minutes[i] for i in having])
    row[np.isinf(row)] = np.nan
    return row


def _relative(
    runs: list[dict[str, np.ndarray]], keys: Sequence[str]
) -> list[dict[str, np.ndarray]]:
    """A run's level is judged against all the others."""
    for key in keys:
        having = [run for run in runs if key in run]
        logs = relative_logs(np.stack([run[key] for run in having]))
        for run, values in zip(having, logs, strict=True):
            run[key] = values
    return runs


def _source(run: StoredRun, measure: Measure) -> Measure | None:
    """The stored measure that holds this one, or that it is derived from."""
    if measure.name == WITHOUT_GLOBAL_SIGNAL:
        return next(filter(is_band_correlation, run.record.measures), None)
    return run.measure(measure.name)


def _read(
    run: StoredRun, measure: Measure, keys: Sequence[str], shared: np.ndarray
) -> dict[str, np.ndarray]:
    """Those of the keys that the run has."""
    source = _source(run, measure)
    assert source
    found = run.values_by_key(source.name, [key for key in keys if key in source.keys])
    if source.name == measure.name:
        return found
    return {key: regress_global_signal(values, shared) for key, values in found.items()}


def _without(parcels: Sequence[int], run: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """With NaN for these parcels and their edges, as if they were not covered."""
    masked = {key: values.copy() for key, values in run.items()}
    for values in masked.values():
        values[list(parcels)] = values[..., list(parcels)] = np.nan
    return masked


def _is_circular(measure: Measure, cohort: Cohort, label: str) -> bool:
    return measure.shaped_by_labels and label in cohort.seen


def _union(first: Sequence[Item], second: Sequence[Item]) -> tuple[Item, ...]:
    return tuple(dict.fromkeys([*first, *second]))
