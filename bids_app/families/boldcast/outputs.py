"""One run's forecast in its own volumes and units, with its error."""

from dataclasses import dataclass

import numpy as np
import torch

from bids_app.families.boldcast.batches import Histories
from bids_app.families.boldcast.description import FORECAST, FORECAST_ERROR
from bids_app.families.boldcast.network import Forecaster
from bids_app.families.boldcast.windows import (
    LEAST_KNOWN,
    ForecastInput,
    Timing,
    can_end,
    cut_history,
)
from bids_app.measures import Output


@dataclass(frozen=True)
class RunForecast:
    """(volumes, parcels) generated `series` and their root mean squared `error`, in the run's
    columns and units and at its TR; NaN where uncovered, or where the error is not known."""

    series: np.ndarray
    error: np.ndarray


def why_no_forecast(prepared: ForecastInput, timing: Timing) -> str | None:
    run = prepared.run
    if prepared.is_low_passed:
        return (
            f"The run has no forecast: it is low-pass filtered at {prepared.band_hz[1]:.2g} Hz, "
            "and the model and its error hold for series that are not."
        )
    if not can_end(run, np.array([len(run.kept) - 1]), timing)[0]:
        return (
            f"The run has no forecast: censoring left under {LEAST_KNOWN:.0%} of its last "
            f"{timing.history * timing.step:.0f} s."
        )
    return None


@torch.no_grad()
def forecast_run(forecaster: Forecaster, prepared: ForecastInput, steps: int) -> RunForecast:
    """The run's volumes within so many of the model's steps after its last."""
    timing, run = forecaster.timing, prepared.run
    history = cut_history(prepared, len(run.kept) - 1, timing)
    scaled = forecaster.forecast(Histories.of([history], forecaster.error.device), steps)[0]
    # Step 0 is the last measured volume.
    path = np.vstack([history.values[-1:], scaled.cpu().numpy()])
    places = np.arange(1, timing.volumes(run, steps) + 1) / timing.stride(run)
    values = np.column_stack([np.interp(places, np.arange(len(path)), y) for y in path.T])
    by_step = forecaster.error.cpu().numpy()
    error = np.interp(places, np.arange(1, len(by_step) + 1), by_step)
    series, errors = history.mean + history.deviation * values, np.outer(error, history.deviation)
    order = np.argsort(prepared.columns)
    return RunForecast(series[:, order].astype(np.float32), errors[:, order].astype(np.float32))


def first_step_without_skill(forecaster: Forecaster) -> int | None:
    """From 1: the first step whose skill in held-out people is not clearly above zero, and above
    that of denoised white noise. None if every step of the horizon has skill."""
    floor = forecaster.noise_skill.nan_to_num().clamp(min=0)
    has_skill = (forecaster.skill - forecaster.skill_margin > floor).tolist()
    return None if all(has_skill) else has_skill.index(False) + 1


def forecast_outputs(forecaster: Forecaster, prepared: ForecastInput) -> list[Output]:
    timing, run = forecaster.timing, prepared.run
    forecast = forecast_run(forecaster, prepared, timing.horizon)
    history = slice(-timing.volumes(run, timing.history), None)
    marks = {"Generated": True, "RepetitionTime": run.repetition_time}
    sidecar = marks | {
        "HistoryVolumes": len(run.kept[history]),
        "CensoredHistoryVolumes": int((~run.kept[history]).sum()),
        "StepSeconds": timing.step,
        "ErrorByStep": _listed(forecaster.error),
        "SkillByStep": _listed(forecaster.skill),
        "SkillMarginByStep": _listed(forecaster.skill_margin),
        "WhiteNoiseSkillByStep": _listed(forecaster.noise_skill),
        "FirstStepWithoutSkill": first_step_without_skill(forecaster),
    }
    return [
        Output(FORECAST, {"forecast": forecast.series}, sidecar),
        Output(FORECAST_ERROR, {"error": forecast.error}, marks),
    ]


def _listed(values: torch.Tensor) -> list[float | None]:
    return [round(value, 4) if np.isfinite(value) else None for value in values.tolist()]
