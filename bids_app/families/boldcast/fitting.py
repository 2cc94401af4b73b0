"""Training the forecaster: its linear term, its two stages, and then its error at each step."""

import logging
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bids_app.errors import InputError
from bids_app.families.boldcast.batches import Batch, Windows
from bids_app.families.boldcast.correlation import TERMS, CorrelationHead
from bids_app.families.boldcast.linear import DLinear, least_squares
from bids_app.families.boldcast.network import LOSSES, Forecaster, of_parcels
from bids_app.families.boldcast.windows import ForecastInput, Timing, history_ends, spread
from bids_app.models.recipe import Recipe
from bids_app.models.ridge import feature_table
from bids_app.models.training_set import Stage, TrainingSet
from bids_app.signals.denoise import denoise

logger = logging.getLogger(__name__)


# MERGED: White noise through a run's own denoising: the skill that a leak alone gives.
# MERGED:
# MERGED: A regression over the whole run makes each residual depend on later volumes. Where a
# MERGED: history lies
# MERGED: above its drift, for one, what follows must lie below it.

_SERIES, _WINDOWS = 64, 4000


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
            rng.standard_normal((len(run.kept), _SERIES)), prepared.regressors, run.kept
        )
        run = replace(run, series=noise.astype(np.float32))
        return replace(prepared, run=run, columns=np.arange(_SERIES))


def fit_to_noise(windows: Windows) -> tuple[DLinear, Windows] | None:
    """DLinear fitted to one draw of noise, and the windows of another to test it on.

    Only runs whose regressors are known take part. None if there is no such run.
    """
    rows = np.array([row for row in windows.rows if windows.runs[row].regressors.size], int)
    if not len(rows):
        return None
    fitted, tested = (replace(windows, runs=NoiseRuns(windows.runs, n), rows=rows) for n in (0, 1))
    method = DLinear(windows.timing.history, windows.timing.horizon).to(windows.device)
    method.fit(fitted.batches(_WINDOWS, windows.timing.horizon))
    return method, tested


# MERGED: Training the forecaster: its linear term, its two stages, and then its error at each
# MERGED: step.

# Windows for the error at each step, and the steps between two of one run.
_CHECKED_WINDOWS, _APART = 1000, 3
# The head starts at zero and reads tokens of length one, so it has further to go.
_HEAD_RATE = {"forecaster.tokens.head.": 3.0}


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


def too_few_futures(usable: int, runs: int, timing: Timing) -> InputError:
    return InputError(
        f"{usable} of {runs} runs go on for long enough after a history of "
        f"{timing.history * timing.step:.0f} s, which is too few to learn from or to test on. Give "
        "longer runs, or a shorter history with --set history=SECONDS."
    )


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
    errors, of_mean, counts = _over(held_out, lambda b: _errors(forecaster, b, settings, rng))
    ratio = errors.sum(dim=0) / of_mean.sum(dim=0)
    forecaster.error.copy_((errors.sum(dim=0) / counts.sum(dim=0)).sqrt())
    forecaster.skill.copy_(1 - ratio)
    # The standard error of a ratio of sums over windows, by the delta method.
    margin = 2 * (errors - ratio * of_mean).norm(dim=0) / of_mean.sum(dim=0)
    forecaster.skill_margin.copy_(margin)
    forecaster.noise_skill.fill_(torch.nan)
    if found := fit_to_noise(held_out):
        method, noise = found
        errors, of_mean, _ = _over(
            noise, lambda b: _summed(method(b.histories), b.future, b.counts)
        )
        forecaster.noise_skill.copy_(1 - errors.sum(dim=0) / of_mean.sum(dim=0))


def _over(windows: Windows, sums: Callable[[Batch], tuple[Tensor, ...]]) -> list[Tensor]:
    batches = windows.batches(_CHECKED_WINDOWS, windows.timing.horizon, _APART)
    return [torch.cat(parts) for parts in zip(*map(sums, batches), strict=True)]


# MERGED: Fitting the correlation head, in closed form.

_MOST_RUNS, _INNER_FOLDS = 1000, 4
# Windows for the views' means, and for the weights.
_MEAN_WINDOWS, _WEIGHT_WINDOWS = 300, 2000
# A component stands for this many people or more, so that none is one person's matrix.
_PEOPLE_PER_COMPONENT = 4
FEWEST_LATER = 10
_LEAST_WHITENED = 0.05


@torch.no_grad()
def fit_head(head: CorrelationHead, data: TrainingSet[ForecastInput]) -> None:
    """The weights are those of least squares from a history's terms to its run's other volumes.

    A person's own matrix would be among the cohort's, and so in their terms. The weights are
    therefore learned in inner folds, each against a cohort without its people and their kin.
    """
    rows = spread(np.arange(len(data.runs)), _MOST_RUNS)
    matrices = torch.from_numpy(feature_table(len(rows), len(head.mean)))
    for place, prepared in enumerate(data.runs[row] for row in rows):
        matrices[place] = head.correlation(prepared, np.flatnonzero(prepared.run.kept)).cpu()
    folds = np.unique(data.relatives[rows], return_inverse=True)[1] % _INNER_FOLDS

    # Over the terms, the history's own difference from the mean, and the later volumes'.
    gram, count = head.mean.new_zeros((TERMS + 2, TERMS + 2), dtype=torch.float64), 0
    for fold in np.unique(folds):
        _describe_cohort(head, data, rows, matrices, folds != fold)
        for prepared in (data.runs[row] for row in rows[folds == fold]):
            stretches = _stretches(prepared, head.timing, _WEIGHT_WINDOWS // len(rows))
            count += bool(stretches)
            for history, later in stretches:
                own, wanted = (head.correlation(prepared, r) - head.mean for r in (history, later))
                columns = torch.cat([head.terms(prepared, history), own[None], wanted[None]])
                columns = columns.where((own + wanted).isfinite(), 0)
                gram += len(later) * prepared.run.repetition_time * (columns @ columns.T).double()
    if count < 2:
        raise too_few_futures(count, len(rows), head.timing)
    _describe_cohort(head, data, rows, matrices, np.ones(len(rows), bool))
    head.weights.copy_(least_squares(gram[:TERMS, :TERMS], gram[:TERMS, -1:])[:, 0])
    head.shrinkage.copy_((gram[-2, -1] / gram[-2, -2]).clamp(0, 1))


def _stretches(
    prepared: ForecastInput, timing: Timing, most: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Pairs of kept volumes: a history, and what follows it or, near the run's end, precedes it."""
    run, kept = prepared.run, np.flatnonzero(prepared.run.kept)
    length, reach = timing.volumes(run, timing.history), timing.volumes(run, timing.later)
    spare, pairs = max(len(kept) - length, 0), []
    for first in spread(np.arange(spare + 1), min(most, math.ceil(2 * spare / length) + 1)):
        before, after = kept[:first][-reach:], kept[first + length :][:reach]
        if len(later := max(after, before, key=len)) >= FEWEST_LATER:
            pairs.append((kept[first : first + length], later))
    return pairs


def _describe_cohort(
    head: CorrelationHead,
    data: TrainingSet[ForecastInput],
    rows: np.ndarray,
    matrices: Tensor,
    members: np.ndarray,
) -> None:
    """Set all that the head knows of a cohort, from those `rows` that are `members`.

    `matrices` has the (rows, pairs) correlation of each whole run.
    """
    people = data.people[rows]
    persons = np.unique(people[members])
    by_person = torch.from_numpy(feature_table(len(persons), matrices.shape[1]))
    for row, person in enumerate(persons):
        by_person[row] = matrices[np.flatnonzero(people == person).tolist()].nanmean(dim=0)
    mean = by_person.nanmean(dim=0).nan_to_num()
    head.mean.copy_(mean)
    sizes, directions = torch.linalg.eigh(head.square(head.mean, diagonal=1))
    head.whitening.copy_(directions * sizes.clamp(min=_LEAST_WHITENED).rsqrt() @ directions.T)

    by_person.sub_(mean).nan_to_num_()
    count = min(len(head.components), len(persons) // _PEOPLE_PER_COMPONENT, len(mean))
    leading = torch.linalg.eigh(by_person @ by_person.T).eigenvectors.flip(1)[:, :count]
    head.components.zero_()[:count].copy_(torch.nn.functional.normalize(leading.T @ by_person))

    rows, rng = spread(rows[members], _MEAN_WINDOWS), np.random.default_rng(0)
    sums, counts = torch.zeros_like(head.view_means), torch.zeros_like(head.mean)
    for prepared in (data.runs[row] for row in rows):
        stretches = _stretches(prepared, head.timing, _MEAN_WINDOWS)
        for drawn in rng.permutation(len(stretches))[: math.ceil(_MEAN_WINDOWS / len(rows))]:
            views = head.views(prepared, stretches[drawn][0])
            sums += views.nan_to_num()
            counts += views[0].isfinite()
    head.view_means.copy_(sums / counts.clamp(min=1))
