"""`--features trials`: the settings, the files that it reads, and the betas as outputs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from bids_app.errors import InputError
from bids_app.features.base import Feature, RunContext
from bids_app.features.trials import ESTIMATORS, HRFS, description
from bids_app.features.trials.betas import (
    MIN_TRIALS_TO_CORRELATE,
    STANDARDISED_UNITS,
    GlmInput,
    TrialBetas,
    fit_betas,
)
from bids_app.features.trials.contrasts import (
    contrast_name,
    require_known,
    split_sum,
    unknown_names,
)
from bids_app.features.trials.events import TRIAL_TYPE, load_events, read_events
from bids_app.features.trials.report import trials_section
from bids_app.features.trials.timing import RunTiming, TimingRecords, find_events, raw_file
from bids_app.inputs.extracted import ExtractedRun
from bids_app.inputs.layout import Dataset
from bids_app.inputs.listing import RunFiles
from bids_app.measures import Measure, Output
from bids_app.models.scope import is_rest
from bids_app.references import Methods
from bids_app.signals.bands import BandedRun
from bids_app.signals.denoise import DRIFT_PERIOD_SECONDS, cosine_drifts
from bids_app.signals.knees import Knees
from bids_app.signals.passband import is_low_passed
from bids_app.store.stored import StoredRun

_STANDARDISED = (
    "the series were standardised, so each person's betas shrink with their noise and with their "
    "responses to the other conditions"
)
_LOW_PASSED = "A low-passed series has no t for a contrast: its noise is far from AR(1)."


@dataclass(frozen=True)
class Trials(Feature):
    """As the flags for task runs set it.

    `computation` is raised by a release that gives other betas for the same input, so that stored
    ones are redone, and never pooled with new ones. Records without it have the first.
    """

    column: str = TRIAL_TYPE
    estimator: str = ESTIMATORS[0]
    hrf: str = HRFS[0]
    contrasts: Sequence[Sequence[str]] = ()
    dropped_volumes: int | None = None
    slice_time_ref: float | None = None
    computation: int = 2

    def sources(self, dataset: Dataset, files: RunFiles) -> list[Path]:
        path = find_events(dataset, files) if _has_task(files) else None
        return [path] if path else []

    def check(self, dataset: Dataset, runs: Sequence[RunFiles]) -> None:
        """A run may lack a contrast's condition, but one that the whole dataset lacks is a slip."""
        if self.dropped_volumes and any(files.data.suffix != "timeseries" for files in runs):
            raise InputError(
                "--dropped-volumes is for time series that lack their first volumes, and "
                "fMRIPrep's images have all of theirs. To leave some out, give --dummy-scans."
            )
        # Any table may have a condition that is named like a sum, so all are read for one.
        sums = sorted(side for side in chain(*self.contrasts) if "+" in side.strip("+"))
        by_table: dict[Path, Sequence[str]] = {}
        known: set[str] = set()
        tables = self._tables(dataset, runs)
        while (sums or unknown_names(self.contrasts, known)) and (path := next(tables, None)):
            with suppress(InputError):  # The fault is named when that run is analysed.
                if path not in by_table:
                    by_table[path] = read_events(path, self.column).conditions
                    known.update(by_table[path])
        if known:
            require_known(self.contrasts, known, self.column)
        for side, (path, conditions) in product(sums, by_table.items()):
            names = split_sum(side, conditions)
            if set(names) <= set(conditions) and names != (meant := split_sum(side, known)):
                raise InputError(
                    f"--trial-contrast: '{side}' would be the mean of {' and '.join(names)} in "
                    f"{path}, but other tables have '{min(set(meant) - set(names))}'. "
                    "Give that condition a name without a plus."
                )

    def _tables(self, dataset: Dataset, runs: Sequence[RunFiles]) -> Iterator[Path]:
        for files in runs:
            yield from self.sources(dataset, files)
        for folder in ("", "sub-*/func/", "sub-*/ses-*/func/"):
            yield from (dataset.raw or dataset.root).glob(f"{folder}*_events.tsv")

    def is_current(self, dataset: Dataset, files: RunFiles, stored: StoredRun) -> bool:
        """Betas are also redone if the dataset now gives another timing, and no less surely."""
        if (betas := stored.measure(description.CONDITIONS.name)) is None:
            return True
        if stored.record.features[description.FEATURE].get("computation") != self.computation:
            return False
        has_contrast = any(contrast_name(sides) in betas.keys for sides in self.contrasts)
        if has_contrast and not stored.measure(description.T_VALUES.name):  # Stored without its t.
            return False
        with suppress(InputError):  # What told the timing may be out of reach today.
            then = stored.output(description.CONDITIONS.name).sidecar
            now = self._timing(dataset, files, then["SourceVolumes"], stored.record.repetition_time)
            is_as_sure = len(now.assumptions) <= len(then["TimingAssumptions"])
            return not is_as_sure or now.start_time == then["FirstVolumeSeconds"]
        return True

    def _timing(self, dataset: Dataset, files: RunFiles, volumes: int, seconds: float) -> RunTiming:
        records = TimingRecords(dataset, files, volumes, seconds)
        return records.timing(self.dropped_volumes, self.slice_time_ref)

    def compute(
        self, extracted: ExtractedRun, banded: BandedRun, context: RunContext
    ) -> list[Output]:
        dataset, files = context.dataset, context.files
        if dataset is None or files is None:
            if context.events is None:
                raise InputError("The feature trials needs `events`. Give their table or its path.")
            return self._fit(extracted, banded, context, context.events, context.start_time)
        if not _has_task(files):
            return []
        if (path := find_events(dataset, files)) is None:
            remedy = "Add it" if dataset.raw else "Give the raw dataset as BIDS_DIR"
            raise InputError(
                f"{raw_file(dataset, files, 'events.tsv')}: no such file, and the run "
                f"inherits no events. {remedy}, or leave this task out with --task-id."
            )
        volumes = extracted.timeline.source_volumes
        timing = self._timing(dataset, files, volumes, extracted.repetition_time)
        outputs = self._fit(extracted, banded, context, path, timing.start_time)
        placed = {
            "SourceVolumes": volumes,
            "DroppedVolumes": timing.dropped_volumes,
            "TimingAssumptions": timing.assumptions,
        }
        notices = [[*timing.assumptions, *output.sidecar["Notices"]] for output in outputs]
        return [
            replace(output, sidecar={**output.sidecar, **placed, "Notices": each})
            for output, each in zip(outputs, notices, strict=True)
        ]

    def _fit(
        self,
        extracted: ExtractedRun,
        banded: BandedRun,
        context: RunContext,
        events: pd.DataFrame | str | Path,
        start_time: float,
    ) -> list[Output]:
        timeline, nuisance = extracted.timeline, _nuisance(extracted)
        times = start_time + extracted.repetition_time * np.arange(timeline.source_volumes)
        kept = np.zeros(len(times), bool)
        kept[timeline.rows] = timeline.kept
        series = np.where(banded.run.covered, extracted.means.series, np.nan)
        regressors = nuisance.to_numpy(float)[timeline.kept]
        scan = GlmInput(times, kept, series[timeline.kept], regressors, extracted.standardised)
        trials = load_events(events, self.column)
        betas = fit_betas(scan, trials, self.estimator, self.hrf, self.contrasts)

        shared = {
            "Units": betas.units,
            "TrialColumn": self.column,
            "Estimator": self.estimator,
            "HRF": self.hrf,
            "Regressors": list(nuisance.columns),
            "FirstVolumeSeconds": start_time,
            "Notices": _notices(betas),
            **_counts(betas),
        }
        outputs = [
            _by_trial(betas, extracted),
            _by_condition(betas),
            _design(betas, times, timeline.rows, nuisance),
        ]
        if correlation := betas.correlation:
            outputs.append(Output(replace(description.SERIES, keys=(*correlation,)), correlation))
        outputs += _by_contrast(betas, extracted, context.knees)
        return [replace(output, sidecar=shared | dict(output.sidecar)) for output in outputs]

    def methods(self, outputs: Sequence[Output]) -> Methods:
        return description.methods(outputs, self.contrasts)

    def report_section(self, run: StoredRun) -> Markup | None:
        return trials_section(run) if run.measure(description.TRIALS.name) else None


def _has_task(files: RunFiles) -> bool:
    return not is_rest(files.data.pairs.get("task", "rest"))


def _nuisance(extracted: ExtractedRun) -> pd.DataFrame:
    """The run's regressors, with drifts if they have none.

    For a series that was high-passed, the drifts take from the design what the filter took.
    """
    regressors, timeline = extracted.regressors.reset_index(drop=True), extracted.timeline
    if any("cosine" in name for name in regressors.columns):
        return regressors
    lowest_hz = (extracted.pass_band or (None, None))[0]
    period = min(DRIFT_PERIOD_SECONDS, 1 / lowest_hz) if lowest_hz else DRIFT_PERIOD_SECONDS
    drifts = cosine_drifts(timeline.source_volumes, extracted.repetition_time, period)
    names = [f"computed_cosine{order:02}" for order in range(drifts.shape[1])]
    return pd.concat([regressors, pd.DataFrame(drifts[timeline.rows], columns=names)], axis=1)


def _in_units(measure: Measure, betas: TrialBetas) -> Measure:
    reason = _STANDARDISED if betas.units == STANDARDISED_UNITS else None
    return replace(measure, units=betas.units, incomparable=reason)


def _by_trial(betas: TrialBetas, extracted: ExtractedRun) -> Output:
    values = pd.DataFrame(betas.trials, columns=extracted.parcels.names)
    table = pd.concat([betas.events.table(), values], axis=1)
    modulation = betas.events.modulation
    sidecar = {
        "RidgePenalty": betas.penalty,
        "ParcelNetworks": extracted.parcels.networks,
        "SeriesSD": [float(sd) if np.isfinite(sd) else None for sd in betas.series_sd],
        "Modulation": modulation.tolist() if (modulation != 1).any() else None,
    }
    return Output(_in_units(description.TRIALS, betas), {"trials": table}, sidecar)


def _by_condition(betas: TrialBetas) -> Output:
    """A contrast is n/a in a run with only some of its conditions, and absent with none."""
    values = betas.conditions | {name: each.beta for name, each in betas.contrasts.items()}
    measure = replace(_in_units(description.CONDITIONS, betas), keys=(*values,))
    return Output(measure, values, trial_seconds=betas.trial_seconds)


def _by_contrast(
    betas: TrialBetas, extracted: ExtractedRun, knees: Knees | None
) -> Iterator[Output]:
    """The t values are a table, so that the group level tests the betas and not them."""
    contrasts = betas.contrasts.items()
    sidecar = {"ContrastWeights": {name: each.weights for name, each in contrasts}}
    if t_values := {name: each.t for name, each in contrasts}:
        table = pd.DataFrame({"name": extracted.parcels.names, **t_values})
        notices = _notices(betas)
        if knees and is_low_passed(knees.highest, extracted.repetition_time):
            table[[*t_values]] = np.nan
            notices.append(_LOW_PASSED)
        yield Output(description.T_VALUES, {"t": table}, sidecar | {"Notices": notices})
    if matrices := {
        n: d for n, each in contrasts if (d := each.correlation_difference) is not None
    }:
        yield Output(replace(description.DIFFERENCE, keys=(*matrices,)), matrices, sidecar)


def _design(betas: TrialBetas, times: np.ndarray, rows: slice, nuisance: pd.DataFrame) -> Output:
    responses = pd.DataFrame(betas.design[rows], columns=betas.events.conditions)
    table = pd.concat([pd.DataFrame({"seconds": times[rows]}), responses, nuisance], axis=1)
    return Output(description.DESIGN, {"design": table})


def _notices(betas: TrialBetas) -> list[str]:
    """They hold no count, so that the terminal shows each once for all runs."""
    events, differences = betas.events, [c.correlation_difference for c in betas.contrasts.values()]
    notices = {
        "Events whose onset is n/a were left out. The report counts them.": events.untimed,
        "Trials with a duration of 0 or n/a, among others that last, were given the median "
        "duration of their condition. The report counts them.": events.imputed,
        f"A run with fewer than {MIN_TRIALS_TO_CORRELATE} estimated trials of a contrast's "
        "condition has no difference of beta-series correlation.": sum(
            d is None for d in differences
        ),
    }
    return [text for text, count in notices.items() if count]


def _counts(betas: TrialBetas) -> dict[str, Any]:
    """How many trials were estimated, and how well the design tells them apart."""
    events, seconds, conditions = betas.events, betas.trial_seconds, {}
    for column, name in enumerate(events.conditions):
        members = events.membership[:, column]
        inflation, whole = betas.trial_inflation[members], betas.condition_inflation[column]
        known = inflation[np.isfinite(inflation)]
        conditions[name] = {
            "Trials": len(inflation),
            "Estimated": len(known),
            "MeanDuration": seconds[name],
            "Impulses": not events.durations[members].any(),
            "Modulated": bool((events.modulation[members] != 1).any()),
            "VarianceInflation": round(float(whole), 3) if np.isfinite(whole) else None,
            "TrialVarianceInflation": round(float(np.median(known)), 3) if known.size else None,
        }
    return {
        "Trials": len(events.onsets),
        "TrialsNotEstimated": int((~betas.estimated).sum()),
        "RowsWithoutCondition": events.unnamed,
        "RowsWithoutOnset": events.untimed,
        "DurationsImputed": events.imputed,
        "Conditions": conditions,
    }
