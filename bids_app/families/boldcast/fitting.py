"""Training the forecaster: its linear term, its two stages, and then its error at each step.

The error is set beside a null: white noise that went through each run's own denoising. A
regression over the whole run makes each residual depend on later volumes, so even noise can then
be forecast a little. That much skill is leakage.
"""

import logging
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bids_app.errors import InputError
from bids_app.families.boldcast.batches import Batch, Windows
from bids_app.families.boldcast.linear import DLinear
from bids_app.families.boldcast.network import LOSSES, Forecaster, of_parcels
from bids_app.families.boldcast.windows import ForecastInput, Timing, history_ends, too_few_futures
from bids_app.models.recipe import Recipe
from bids_app.models.training_set import Stage, TrainingSet
from bids_app.signals.denoise import denoise

logger = logging.getLogger(__name__)

# The series of noise in place of each run, and the windows that their forecaster is fitted to.
_NOISE_SERIES, _NOISE_WINDOWS = 64, 4000

# Windows for the error at each step, and the steps between two of one run.
_CHECKED_WINDOWS, _APART = 1000, 3
# The head starts at zero and reads tokens of length one, so it has further to go.
_HEAD_RATE = {"forecaster.tokens.head.": 3.0}


def forecast_stages(
    forecaster: Forecaster,
    settings: Mapping[str, Any],
    data: TrainingSet[ForecastInput],
    recipe: Recipe,
) -> Iterator[Stage]:
    timing, device = forecaster.timing, forecaster.error.device
    usable = forecastable_rows(data.runs, timing)
    fitted = Windows(data.runs, np.intersect1d(data.fitted, usable), timing, device)
    held_out = replace(fitted, rows=np.intersect1d(data.held_out, usable))
    if not len(fitted.rows) or not len(held_out.rows):
        raise too_few_futures(len(usable), len(data.runs), timing)
    forecaster.fit_linear(fitted, held_out)

    def graph_loss(rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        losses = forecaster.graph.losses(fitted.drawn(rows, rng).histories)
        return torch.stack([settings[name] * losses[name] for name in LOSSES]).sum()

    def forecast_loss(rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        errors, _, counts = _errors(forecaster, fitted.drawn(rows, rng), settings, rng)
        return errors.sum() / counts.sum().clamp(min=1)

    epochs, rate = recipe.pretrain_epochs, recipe.pretrain_learning_rate
    if any(settings[name] for name in LOSSES):
        forecaster.requires_grad_(False).graph.requires_grad_(True)
        yield Stage("graph", graph_loss, fitted.rows, held_out.rows, epochs, rate)
    forecaster.requires_grad_(False).tokens.requires_grad_(True)
    stage = Stage("forecast", forecast_loss, fitted.rows, held_out.rows, epochs, rate)
    yield replace(stage, rate_factors=_HEAD_RATE)
    _measure_error(forecaster, held_out, settings, np.random.default_rng(recipe.seed))


def forecastable_rows(runs: Sequence[ForecastInput], timing: Timing) -> np.ndarray:
    """The runs with a history and a future that no low-pass filter has mixed.

    Where most are low-passed, the others are likely to be so too, and all are refused.
    """
    facts = [(p.is_low_passed, len(history_ends(p.run, timing)) > 0) for p in runs]
    low_passed, has_window = np.array(facts, bool).reshape(-1, 2).T
    if 2 * low_passed.sum() > len(runs):
        edge = np.median([runs[row].band_hz[1] for row in np.flatnonzero(low_passed).tolist()])
        raise InputError(
            f"{low_passed.sum()} of {len(runs)} runs are low-pass filtered, at about {edge:.2g} "
            "Hz. The filter has seen the future, so a forecast's skill would mean nothing. Give "
            "series without a low-pass, or --set forecast=false for the expected correlation alone."
        )
    if low_passed.any():
        logger.warning("%d low-pass filtered runs are not forecast.", low_passed.sum())
    return np.flatnonzero(has_window & ~low_passed)


def _errors(
    forecaster: Forecaster, batch: Batch, settings: Mapping[str, Any], rng: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """`_summed` for a few parcels of each window, since the backbone is the cost."""
    everyone = np.tile(np.arange(forecaster.parcels), (len(batch.future), 1))
    drawn = rng.permuted(everyone, axis=1)[:, : settings["drawn_parcels"]]
    parcels = torch.as_tensor(drawn, device=batch.future.device)
    future, counts = of_parcels(batch.future, parcels), of_parcels(batch.counts, parcels)
    return _summed(forecaster(batch.histories, parcels), future, counts)


def _summed(forecast: Tensor, future: Tensor, counts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(windows, steps) sums of the forecast's squared error, of the mean's, and of the counts."""
    errors = (forecast - future).square() * counts
    return errors.sum(dim=2), future.square().sum(dim=2), counts.sum(dim=2)


@torch.no_grad()
def _measure_error(
    forecaster: Forecaster, held_out: Windows, settings: Mapping[str, Any], rng: np.random.Generator
) -> None:
    errors, of_mean, counts = _over_windows(
        held_out, lambda b: _errors(forecaster, b, settings, rng)
    )
    ratio = errors.sum(dim=0) / of_mean.sum(dim=0)
    forecaster.error.copy_((errors.sum(dim=0) / counts.sum(dim=0)).sqrt())
    forecaster.skill.copy_(1 - ratio)
    # The standard error of a ratio of sums over windows, by the delta method.
    margin = 2 * (errors - ratio * of_mean).norm(dim=0) / of_mean.sum(dim=0)
    forecaster.skill_margin.copy_(margin)
    forecaster.noise_skill.fill_(torch.nan)
    if null := fit_to_noise(held_out):
        method, noise = null
        errors, of_mean, _ = _over_windows(
            noise, lambda b: _summed(method(b.histories), b.future, b.counts)
        )
        forecaster.noise_skill.copy_(1 - errors.sum(dim=0) / of_mean.sum(dim=0))


def _over_windows(windows: Windows, sums: Callable[[Batch], tuple[Tensor, ...]]) -> list[Tensor]:
    batches = windows.batches(_CHECKED_WINDOWS, windows.timing.horizon, _APART)
    return [torch.cat(parts) for parts in zip(*map(sums, batches), strict=True)]


@dataclass(frozen=True)
class NoiseRuns(Sequence[ForecastInput]):
    """The `runs` with denoised noise in place of their series. Each `draw` is other noise."""

    runs: Sequence[ForecastInput]
    draw: int

    def __len__(self) -> int:
        return len(self.runs)

    def __getitem__(self, row: Any) -> Any:
        prepared = self.runs[row]
        run = prepared.run
        rng = np.random.default_rng([self.draw, zlib.crc32(run.series.tobytes())])
        noise = denoise(
            rng.standard_normal((len(run.kept), _NOISE_SERIES)), prepared.regressors, run.kept
        )
        run = replace(run, series=noise.astype(np.float32))
        return replace(prepared, run=run, columns=np.arange(_NOISE_SERIES))


def fit_to_noise(windows: Windows) -> tuple[DLinear, Windows] | None:
    """DLinear fitted to one draw of noise, and the windows of another to test it on.

    Only runs whose regressors are known take part. None if there is no such run.
    """
    rows = np.array([row for row in windows.rows if windows.runs[row].regressors.size], int)
    if not len(rows):
        return None
    fitted, tested = (replace(windows, runs=NoiseRuns(windows.runs, n), rows=rows) for n in (0, 1))
    method = DLinear(windows.timing.history, windows.timing.horizon).to(windows.device)
    method.fit(fitted.batches(_NOISE_WINDOWS, windows.timing.horizon))
    return method, tested
