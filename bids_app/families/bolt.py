"""`bolt`: the fused window transformer of Bedel et al. (2023), which reads the series themselves.

The paper counts time in volumes and has no missing data. Here runs are resampled to one time
step, and each window counts by the share of its steps that hold data.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from bids_app.errors import InputError
from bids_app.models.base import CohortShape
from bids_app.models.folder import ModelCard
from bids_app.models.inference import Prediction, RunData
from bids_app.models.one_atlas import OneAtlasModel
from bids_app.models.recipe import Recipe
from bids_app.models.series import random_crop, resampling, standardised
from bids_app.references import Methods, Reference
from bids_app.signals.run import Run

BEDEL = Reference(
    "Bedel HA, Sivgin I, Dalmaz O, Dar SUH, Çukur T",
    2023,
    "BolT: Fused window transformers for fMRI time series analysis",
    "Medical Image Analysis",
    volume="88",
    pages="102841",
    doi="10.1016/j.media.2023.102841",
)
# A time step counts as observed if uncensored volumes carry more than this of its weight.
_MIN_WEIGHT = 0.5


@dataclass(frozen=True)
class ResampledRun:
    """(steps, parcels) z-scores in the network's order, and (steps,) bool: which hold data."""

    run: Run
    series: np.ndarray
    present: np.ndarray


class BolT(OneAtlasModel[ResampledRun]):
    """A token is one time step of all parcels. The score is read from the mean class token."""

    input_type = ResampledRun
    defaults: ClassVar[dict[str, Any]] = {
        "step_seconds": 2.0,
        "window": 20,  # steps, like the next three
        "stride": 8,
        "fringe": 24,  # what each layer after the first adds on either side
        "crop": 60,  # what training reads of a run; 0 for all
        "layers": 2,
        "heads": 4,
        "head_width": 20,
        "dropout": 0.1,
        "penalty": 1.0,
    }
    ranges: ClassVar[dict[str, tuple[float, float]]] = {
        "step_seconds": (0.1, 10),
        "window": (2, 512),
        "stride": (1, 512),
        "fringe": (0, 512),
        "layers": (1, 48),
        "heads": (1, 128),
        "head_width": (1, 512),
        "dropout": (0, 0.9),
    }
    recipe: ClassVar[Recipe] = Recipe(
        epochs=16, epoch_size=256, learning_rate=1e-3, patience=0, validation_share=0.1
    )

    def __init__(self, card: ModelCard) -> None:
        super().__init__(card)
        settings, width = self.settings, len(self.labels)
        self.windows = SlidingWindows(settings["window"], settings["stride"])
        self.class_token = nn.Parameter(torch.randn(width))
        self.layers = nn.ModuleList(
            FusedWindowLayer(width, self.windows, depth * settings["fringe"], settings)
            for depth in range(settings["layers"])
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, 1)

    @classmethod
    def configure(cls, cohort: CohortShape, settings: dict[str, Any]) -> dict[str, Any]:
        window = settings["window"]
        if settings["stride"] > window or 0 < settings["crop"] < window:
            raise InputError(
                f"A window has {window} steps. Give a stride of at most that, and a crop of at "
                "least that, or 0 for whole runs."
            )
        return super().configure(cohort, settings)

    def methods(self) -> Methods:
        return Methods(
            "It is a BolT (Bedel et al., 2023): the series were resampled to steps of "
            "{step_seconds:g} s and read by a {layers}-layer transformer in windows of {window} "
            "steps, one every {stride}, with censored volumes masked.".format_map(self.settings),
            (BEDEL,),
        )

    def prepare(self, data: RunData) -> ResampledRun:
        run, step = data.run, self.settings["step_seconds"]
        times = step * np.arange(math.floor((len(run.kept) - 1) * run.repetition_time / step) + 1)
        weights = resampling(run, times, step)
        totals = weights.sum(axis=1)
        present = totals > _MIN_WEIGHT
        series = weights @ standardised(run.series[:, self.columns(run.labels)], run.kept)
        if present.any():
            series = standardised(series / np.maximum(totals, _MIN_WEIGHT)[:, None], present)
        return ResampledRun(run, series, present)

    def why_no_score(self, prepared: ResampledRun) -> list[str]:
        reasons, step = super().why_no_score(prepared), self.settings["step_seconds"]
        if (usable := prepared.present.sum()) < self.windows.length:
            reasons.append(
                f"The run has {usable * step:g} usable seconds; a score needs one window, "
                f"{self.windows.length * step:g} s."
            )
        return reasons

    def forward(self, steps: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """(batch,) scores, and the (batch,) variance of the class tokens over the windows."""
        weights = self.windows.weights(present)[..., None]
        weights = weights / weights.sum(1, keepdim=True)
        classes = self.class_token.expand(*weights.shape[:2], -1)
        *earlier, last = cast(Sequence[FusedWindowLayer], self.layers)
        for layer in earlier:
            steps, classes = layer(steps, classes, present)
        classes = self.norm(last.last_classes(steps, classes, present))
        mean = (weights * classes).sum(1)
        variance = (weights * (classes - mean[:, None]).square()).sum(1).mean(1)
        return self.head(mean)[:, 0], variance

    @torch.no_grad()
    def predict(self, prepared: ResampledRun, explain: bool = False) -> Prediction:
        return Prediction(float(self(*self._batch([prepared]))[0]))

    def task_loss(self, runs: Sequence[ResampledRun], targets: Tensor) -> Tensor:
        """With the paper's cross-window penalty, the variance of a run's class tokens."""
        scores, variance = self(*self._batch(runs))
        return self.prediction_loss(scores, targets) + self.settings["penalty"] * variance.mean()

    def _batch(self, runs: Sequence[ResampledRun]) -> tuple[Tensor, Tensor]:
        """(runs, steps, parcels) series and (runs, steps) bool, padded to the longest."""
        series, present = [], []
        for prepared in runs:
            part = slice(None)
            if self.training and (crop := self.settings["crop"]):
                start = random_crop(prepared.present, crop)[0]
                part = slice(start, start + crop)
            series.append(torch.as_tensor(prepared.series[part], device=self.device))
            present.append(torch.as_tensor(prepared.present[part], device=self.device))
        return pad_sequence(series, batch_first=True), pad_sequence(present, batch_first=True)


@dataclass(frozen=True)
class SlidingWindows:
    """Windows of `length` steps, one starting at every `stride`-th step of a run."""

    length: int
    stride: int

    def cut(self, values: Tensor, fringe: int = 0) -> Tensor:
        """(batch, windows, length + 2 fringe, ...) from (batch, steps, ...); zero past the ends."""
        padding = (0, 0) * (values.ndim - 2) + (fringe, fringe + self.length - 1)
        padded = functional.pad(values, padding)
        return padded.unfold(1, self.length + 2 * fringe, self.stride).movedim(-1, 2)

    def weights(self, present: Tensor) -> Tensor:
        """(batch, windows): the share of each window's steps that hold data."""
        return self.cut(present).float().mean(2)

    def fuse(self, windows: Tensor, present: Tensor) -> Tensor:
        """(batch, steps, width): each step's weighted mean over the windows that hold it."""
        batch, count, length, width = windows.shape
        steps = (self.stride * torch.arange(count)[:, None] + torch.arange(length)).flatten()
        weighted = functional.pad(windows, (0, 1), value=1) * self.weights(present)[..., None, None]
        sums = weighted.new_zeros(batch, present.shape[1] + length, width + 1)
        sums = sums.index_add(1, steps.to(sums.device), weighted.flatten(1, 2))[:, :-length]
        return sums[..., :-1] / sums[..., -1:].clamp(min=1 / length)


class FusedWindowLayer(nn.Module):
    """A pre-norm transformer layer within each window, whose outputs are fused.

    A window's class token and steps query that token, those steps, and `fringe` more steps on
    either side. Each head adds a learned bias for the lag between two steps, and one for each
    pairing with the class token.
    """

    def __init__(
        self, width: int, windows: SlidingWindows, fringe: int, settings: dict[str, Any]
    ) -> None:
        super().__init__()
        self.windows, self.fringe, self.heads = windows, fringe, settings["heads"]
        inner, length = self.heads * settings["head_width"], windows.length
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * inner))
        self.merge = nn.Sequential(nn.Linear(inner, width), nn.Dropout(settings["dropout"]))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, width),
            nn.GELU(),
            nn.Dropout(settings["dropout"]),
            nn.Linear(width, width),
        )
        self.lag_bias = nn.Parameter(0.02 * torch.randn(self.heads, 2 * (length + fringe) - 1))
        self.from_class = nn.Parameter(0.02 * torch.randn(self.heads, 1, 1 + length + 2 * fringe))
        self.to_class = nn.Parameter(0.02 * torch.randn(self.heads, length, 1))

    def forward(self, steps: Tensor, classes: Tensor, present: Tensor) -> tuple[Tensor, Tensor]:
        """Update `steps` (batch, steps, width) and `classes` (batch, windows, width)."""
        mixed = self._attend(steps, classes, present, self.windows.length)
        steps = steps + self.merge(self.windows.fuse(mixed[:, :, 1:], present))
        classes = classes + self.merge(mixed[:, :, 0])
        return steps + self.feed_forward(steps), classes + self.feed_forward(classes)

    def last_classes(self, steps: Tensor, classes: Tensor, present: Tensor) -> Tensor:
        """The `classes` of `forward`. After the last layer, nothing reads the steps."""
        classes = classes + self.merge(self._attend(steps, classes, present, 0)[:, :, 0])
        return classes + self.feed_forward(classes)

    def _attend(self, steps: Tensor, classes: Tensor, present: Tensor, n_queries: int) -> Tensor:
        """(batch, windows, 1 + n_queries, inner width), for the class token and that many steps."""
        # Each step is projected once, however many windows hold it.
        queries, keys, values = self.project(steps).chunk(3, -1)
        in_windows = (
            self.windows.cut(queries)[:, :, :n_queries],
            self.windows.cut(keys, self.fringe),
            self.windows.cut(values, self.fringe),
        )
        query, key, value = map(self._by_head, self.project(classes).chunk(3, -1), in_windows)
        visible = functional.pad(self.windows.cut(present, self.fringe), (1, 0), value=True)
        logits = (query * query.shape[-1] ** -0.5) @ key.mT + self.bias()[:, : 1 + n_queries]
        weights = logits.masked_fill_(~visible[:, :, None, None], -torch.inf).softmax(-1)
        return (weights @ value).transpose(2, 3).flatten(3)

    def _by_head(self, classes: Tensor, windows: Tensor) -> Tensor:
        """(batch, windows, heads, 1 + steps, head width), with the class token first."""
        parts = classes[:, :, None], windows
        return torch.cat([part.unflatten(3, (self.heads, -1)).transpose(2, 3) for part in parts], 3)

    def bias(self) -> Tensor:
        """(heads, 1 + length, 1 + length + 2 fringe), for queries by keys."""
        by_lag = self.lag_bias.unfold(1, self.windows.length + 2 * self.fringe, 1).flip(1)
        return torch.cat([self.from_class, torch.cat([self.to_class, by_lag], dim=2)], dim=1)
