"""A finished model and the simpler methods on runs that none of them has seen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import torch

from bids_app.families.boldcast.batches import Histories, Window, Windows, cut_window
from bids_app.families.boldcast.correlation import FEWEST_LATER, CorrelationHead
from bids_app.families.boldcast.fitting import fit_to_noise, forecastable_rows
from bids_app.families.boldcast.metrics import (
    AT_STEP,
    MULTIPLES,
    SKILL,
    Ratios,
    connectivity_ratio,
    forecast_ratios,
    over,
)
from bids_app.families.boldcast.model import BoldCast
from bids_app.families.boldcast.network import Forecaster, feed_back
from bids_app.families.boldcast.windows import ForecastInput, Timing, history_ends
from bids_app.store.evaluation import MODEL

WHITE_NOISE, OWN, SHRINKAGE = "white noise", "own correlation", "shrinkage"
COHORT_MEAN = "cohort mean"
#: Histories that are tested in each run. They start a horizon apart, from the run's start.
TESTED_WINDOWS = 3

# A method's name, and its figures in one window.
WindowRatios = Iterator[tuple[str, Ratios]]


@torch.no_grad()
def compare_methods(model: BoldCast, runs: Sequence[ForecastInput]) -> list[dict[str, Ratios]]:
    """For each run and method, the mean numerators and denominators over the run's windows."""
    by_run = [list(_connectivity(model.head, prepared)) for prepared in runs]
    if forecaster := model.forecaster:
        rows = forecastable_rows(runs, model.timing)
        for row in rows:
            by_run[row] += _forecasts(forecaster, runs[row])
        for row, ratios in _noise(Windows(runs, rows, model.timing, model.device)):
            by_run[row].append((WHITE_NOISE, ratios))
    return [_means(windows) for windows in by_run]


def _tested_windows(prepared: ForecastInput, timing: Timing) -> Iterator[Window]:
    """The first goes on for several horizons, as far as the run does, and the others for one."""
    ends, apart = history_ends(prepared.run, timing), timing.volumes(prepared.run, timing.horizon)
    for number, end in enumerate(ends[:: max(apart, 1)][:TESTED_WINDOWS]):
        left = (len(prepared.run.kept) - 1 - end) / timing.stride(prepared.run)
        steps = min(int(left + 1e-6), timing.horizon * (1 if number else max(MULTIPLES)))
        yield cut_window(prepared, end, steps, timing)


def _forecasts(forecaster: Forecaster, prepared: ForecastInput) -> WindowRatios:
    for history, future in _tested_windows(prepared, forecaster.timing):
        histories, steps = Histories.of([history], forecaster.error.device), len(future.known)
        forecasts = {MODEL: forecaster.forecast(histories, steps)}
        for name, forecast in (forecasts | forecaster.baselines(histories, steps)).items():
            values = forecast[0].cpu().numpy()
            yield name, forecast_ratios(values, history, future, forecaster.timing.horizon)


def _noise(windows: Windows) -> Iterator[tuple[int, Ratios]]:
    """Skill alone, since the other metrics of noise say nothing of a run's."""
    if not (fitted := fit_to_noise(windows)):
        return
    (method, noise), timing = fitted, windows.timing
    skills = (AT_STEP, *(over(SKILL, multiple) for multiple in MULTIPLES))
    for row in noise.rows:
        for history, future in _tested_windows(noise.runs[row], timing):
            histories = Histories.of([history], windows.device)
            forecast = feed_back(method, histories, len(future.known), timing)[0].cpu().numpy()
            ratios = forecast_ratios(forecast, history, future, timing.horizon)
            yield row, {name: ratio for name, ratio in ratios.items() if name.startswith(skills)}


def _connectivity(head: CorrelationHead, prepared: ForecastInput) -> WindowRatios:
    """A history is so many kept volumes. Only the first may have fewer than `later` after it."""
    run, timing, kept = prepared.run, head.timing, np.flatnonzero(prepared.run.kept)
    length, apart, reach = (
        timing.volumes(run, steps) for steps in (timing.history, timing.horizon, timing.later)
    )
    for first in apart * np.arange(TESTED_WINDOWS):
        history, later = kept[first:][:length], kept[first + length :][:reach]
        if len(later) < (reach if first else FEWEST_LATER):
            return
        measured = head.correlation(prepared, history)
        estimates = {
            MODEL: head(prepared, history)[head.pairs[0], head.pairs[1]].where(
                measured.isfinite(), measured
            ),
            OWN: measured,
            SHRINKAGE: head.mean + head.shrinkage * (measured - head.mean),
            COHORT_MEAN: head.mean.where(measured.isfinite(), measured),
        }
        real, cohort = head.correlation(prepared, later).cpu().numpy(), head.mean.cpu().numpy()
        for name, estimate in estimates.items():
            yield name, connectivity_ratio(estimate.cpu().numpy(), real, cohort)


def _means(windows: Sequence[tuple[str, Ratios]]) -> dict[str, Ratios]:
    gathered: dict[str, dict[str, list]] = defaultdict(lambda: defaultdict(list))
    for method, ratios in windows:
        for metric, ratio in ratios.items():
            gathered[method][metric].append(ratio)
    return {
        method: {
            metric: tuple(np.mean(pairs, axis=0).tolist()) for metric, pairs in by_metric.items()
        }
        for method, by_metric in gathered.items()
    }
