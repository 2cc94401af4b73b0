"""`portable`: one set of weights for any atlas, TR and run length."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar, cast

import numpy as np
import torch
from torch import Tensor, nn

from bids_app.errors import InputError
from bids_app.families.mbbn.base import Mask, MultiBandNet, by_band
from bids_app.families.mbbn.portable import anchors
from bids_app.families.mbbn.portable.description import ATTENTION, ATTRIBUTION, describe_method
from bids_app.families.mbbn.portable.network import (
    BandAttention,
    TemporalModule,
    on_anchors,
    window_resampling,
    window_starts,
)
from bids_app.families.mbbn.portable.readout import ReadoutInput, TangentReadout, fit_readout
from bids_app.families.mbbn.recipe import MaskingRecipe
from bids_app.measures import Measure
from bids_app.models.base import CohortShape
from bids_app.models.folder import ModelCard
from bids_app.models.inference import Inference, Origin, Prediction
from bids_app.models.recipe import Recipe
from bids_app.models.training_set import Stage, TrainingSet
from bids_app.references import Methods
from bids_app.signals.bands import BandedRun, band_run
from bids_app.signals.knees import Knees, choose_cutoffs
from bids_app.signals.run import BANDS, Run

MIN_MINUTES = 2.0
MIN_ANCHOR_SHARE = 0.6
# An atlas of more parcels gets no read-out of its own, whose size grows with their square.
_MAX_ATLAS_ANCHORS = 450


class Portable(MultiBandNet):
    """Attention by learned filters, read out in tangent space, beside a temporal transformer.

    Read-out 0 serves any atlas through the anchors. Each further one serves a training atlas,
    whose centroids are its anchors.
    """

    defaults: ClassVar[dict[str, Any]] = MultiBandNet.defaults | {
        "anchors": 200,
        "width": 64,
        "layers": 1,
        "heads": 4,
        "dropout": 0.3,
        "temporal_weight": 0.1,
        "shrinkage": 0.7,
        "focus": 1.75,
        "emphasis_hz": 0.04,
        "random_atlases": 16,
    }
    ranges: ClassVar[dict[str, tuple[float, float]]] = {
        "anchors": (3, 1000),
        "width": (2, 2048),
        "layers": (1, 48),
        "heads": (1, 64),
        "dropout": (0, 0.9),
        "temporal_weight": (0, 1),
        "shrinkage": (0.01, 0.99),
        "focus": (0.1, 10),
        "emphasis_hz": (0.001, 10),
        "random_atlases": (0, 256),
    }
    configured: ClassVar[tuple[str, ...]] = ("knees_hz", "ceiling_hz", "points")
    recipe: ClassVar[Recipe] = MaskingRecipe(
        pretrain=True,
        epoch_size=1000,
        epochs=4,
        pretrain_epochs=1,
        learning_rate=2e-3,
        pretrain_learning_rate=5e-3,
        patience=3,
        masked_share=0.25,
        masked_volumes=4,
    )

    def __init__(self, card: ModelCard) -> None:
        super().__init__(card)
        settings = self.settings
        self.points = [np.array(points, float) for points in settings["points"]]
        self.attention = BandAttention(settings["ceiling_hz"])
        sizes = (settings[name] for name in ("width", "layers", "heads", "dropout"))
        self.temporal = TemporalModule(len(self.points[0]), *sizes)
        readouts = (TangentReadout(len(points), settings["shrinkage"]) for points in self.points)
        self.readouts = cast(Sequence[TangentReadout], nn.ModuleList(readouts))
        alone = {"temporal": 1.0, "spatial": 0.0}
        self.temporal_weight = alone.get(settings["modules"], settings["temporal_weight"])

    @classmethod
    def configure(cls, cohort: CohortShape, settings: dict[str, Any]) -> dict[str, Any]:
        atlases = [anchors.finite_points(xyz) for xyz in cohort.atlases.values() if xyz is not None]
        if len(atlases) < len(cohort.atlases) or min(map(len, atlases)) < 3:
            raise InputError(
                "The portable model needs the parcels' coordinates. Run the participant level "
                "with --atlas naming the atlas's file, or train --family published."
            )
        if settings["width"] % settings["heads"]:
            raise InputError("The setting width must be a multiple of the setting heads.")
        general = anchors.farthest_point_sample(max(atlases, key=len), settings["anchors"])
        by_atlas = [points for points in atlases if len(points) <= _MAX_ATLAS_ANCHORS]
        return settings | {
            "knees_hz": [round(knee, 3) for knee in cohort.knees],
            "ceiling_hz": min(0.5 / cohort.repetition_times[0], 0.25),
            "points": [points.round(1).tolist() for points in (general, *by_atlas)],
        }

    def adapted(self, cohort: CohortShape) -> "Portable":
        """The anchors and the trained modules are kept; read-outs are fitted anew."""
        by_atlas = self.configure(cohort, self.settings)["points"][1:]
        architecture = self.settings | {"points": [self.settings["points"][0], *by_atlas]}
        model = Portable(replace(self.card, architecture=architecture))
        model.attention, model.temporal = copy.deepcopy((self.attention, self.temporal))
        return model

    def methods(self) -> Methods:
        on_abide = bool(self.card.public_ids) or self.card.saw_shipped_cohort
        weight = self.temporal_weight if self.card.task else None
        return describe_method(self.settings, weight, on_abide)

    def attention_measure(self) -> Measure:
        return ATTENTION

    def check(self, labels: Sequence[str], coordinates: np.ndarray | None) -> None:
        if len(labels) < 2:
            raise InputError("Attention needs two parcels or more. Choose a finer atlas.")

    def split(self, run: Run, knees: Knees, cutoffs_hz: tuple[float, float] | None) -> BandedRun:
        return band_run(run, cutoffs_hz or choose_cutoffs(knees, self.settings["knees_hz"]))

    def infer(self, prepared: BandedRun, origin: Origin) -> Inference:
        banded = prepared if self.settings["bands"] == len(BANDS) else None
        return replace(super().infer(prepared, origin), banded=banded)

    @torch.no_grad()
    def attend(self, banded: BandedRun) -> np.ndarray:
        visible = torch.as_tensor(banded.run.covered, device=self.device).expand(len(BANDS), -1)
        if self.settings["bands"] == len(BANDS):
            similarities = self.attention.unmixed_similarities(banded)
        else:
            similarities = self.attention.similarities(banded)
        weights = self.attention.weights(similarities, visible)
        return _blank_uncovered(weights, banded.run)

    def why_no_score(self, banded: BandedRun) -> list[str]:
        run, reasons = banded.run, []
        if run.minutes < MIN_MINUTES:
            reasons.append(f"A score needs {MIN_MINUTES:g} usable minutes or more.")
        if run.coordinates is None:
            return [*reasons, "A score needs the parcels' coordinates: give the atlas's file."]
        reached = self._pooling(run, self._readout_for(run)).any(1).mean()
        if reached < MIN_ANCHOR_SHARE:
            reasons.append(
                f"The covered parcels reach {reached:.0%} of the model's anchors, and a score "
                f"needs {MIN_ANCHOR_SHARE:.0%}."
            )
        return reasons

    def predict(self, banded: BandedRun, explain: bool = False) -> Prediction:
        with torch.no_grad():
            similarities = self.attention.similarities(banded)
            temporal = self._temporal_scores(banded)
        index = self._readout_for(banded.run)
        pooling = similarities.new_tensor(self._pooling(banded.run, index))
        with torch.set_grad_enabled(explain):
            similarities.requires_grad_(explain)
            shares = self._band_shares(banded)
            spatial, band_scores = self.readouts[index](shares * similarities, pooling)
        weight, explanations = self.temporal_weight, []
        if explain and weight < 1:
            # A logit is a similarity times a constant, which cancels in gradient times logit.
            product = torch.autograd.grad(spatial, similarities)[0] * similarities.detach()
            product.diagonal(dim1=1, dim2=2).zero_()
            attribution = _blank_uncovered((1 - weight) * (product + product.mT) / 2, banded.run)
            explanations.append(by_band(ATTRIBUTION, attribution, banded))
        scores = (1 - weight) * band_scores.detach() + weight * temporal
        return Prediction(
            float(scores.mean()), dict(zip(BANDS, scores.tolist(), strict=True)), explanations
        )

    def expected_correlation(self, run: Run) -> np.ndarray:
        """The read-out's centre, the training runs' mean tangent, carried to the run's parcels."""
        index = self._readout_for(run)
        readout, pooling = self.readouts[index], self._pooling(run, index)
        upper = np.zeros((len(pooling),) * 2, np.float32)
        upper[tuple(readout.pairs.cpu().numpy())] = readout.centre.cpu().numpy()
        totals = pooling.sum(axis=0)
        from_anchors = pooling / np.where(totals > 0, totals, np.nan)
        centre = upper + upper.T
        # An anchor's own tangent is not stored; parcels that share one are close neighbours.
        np.fill_diagonal(centre, centre.max(axis=0))
        return from_anchors.T @ centre @ from_anchors

    def training_stages(self, data: TrainingSet[BandedRun], recipe: Recipe) -> Iterator[Stage]:
        """Gradient steps train the temporal module alone, so without it there are none."""
        epochs = recipe.epochs if self.temporal_weight > 0 else 0
        return super().training_stages(data, replace(recipe, epochs=epochs))

    def pretraining_loss(self, runs: Sequence[BandedRun], masks: Sequence[Mask]) -> Tensor:
        pairs = list(zip(runs, masks, strict=True))
        spatial = [self.attention.reconstruction_loss(run, mask.parcels) for run, mask in pairs]
        masked, whole = [], []
        for banded, mask in pairs:
            in_time = window_resampling(banded, window_starts(banded, 1))
            weights = in_time, self._pooling(banded.run, 0)
            shown = banded.bands * ~(mask.parcels[:, None] | mask.volumes[:, None])
            masked.append(on_anchors(shown, *weights))
            whole.append(on_anchors(banded.bands, *weights))
        temporal = self.temporal.reconstruction_loss(self._batch(masked), self._batch(whole))
        return torch.stack(spatial).mean() + temporal

    def task_loss(self, runs: Sequence[BandedRun], targets: Tensor) -> Tensor:
        """The temporal module's loss. No label ever reaches the attention."""
        windows = [self._windows(banded, 1 if self.training else None) for banded in runs]
        by_run = self.temporal(self._batch(windows)).split([len(part) for part in windows])
        return self.prediction_loss(torch.stack([part.mean() for part in by_run]), targets)

    @torch.no_grad()
    def fit_readout(self, data: TrainingSet[BandedRun]) -> np.ndarray:
        held_out = data.held_out
        spatial = np.zeros(len(data.runs))
        readout_of_run = np.array([self._atlas_readout(banded.run) for banded in data.runs])
        for index in np.union1d(0, readout_of_run).tolist() if self.temporal_weight < 1 else ():
            rows = np.flatnonzero((readout_of_run == index) | (index == 0))
            if np.ptp(data.targets[rows]):
                spatial[rows] = self._fit_readout(index, data, rows)
        temporal = [float(self._temporal_scores(data.runs[row]).mean()) for row in held_out]
        weight = self.temporal_weight
        return (1 - weight) * spatial[held_out] + weight * np.array(temporal)

    def _fit_readout(
        self, index: int, data: TrainingSet[BandedRun], rows: np.ndarray
    ) -> np.ndarray:
        def read(position: int) -> ReadoutInput:
            banded = data.runs[rows[position]]
            similarities = self._band_shares(banded) * self.attention.similarities(banded)
            return ReadoutInput(similarities, self._pooling(banded.run, index), banded.run.labels)

        random_atlases = 0 if index else self.settings["random_atlases"]
        task = (
            data.targets[rows],
            data.people[rows],
            data.relatives[rows],
            self.card.task == "binary",
        )
        readout, points = self.readouts[index], self.points[index]
        return fit_readout(readout, points, read, *task, random_atlases, self.settings["focus"])

    def _band_shares(self, banded: BandedRun) -> Tensor:
        """(3, 1, 1): each band's share of a Lorentzian's area, so that cut-offs matter little."""
        ceiling = self.settings["ceiling_hz"]
        limits = np.minimum([0, *banded.cutoffs_hz, ceiling], ceiling)
        areas = np.diff(np.arctan(limits / self.settings["emphasis_hz"]))[:, None, None]
        return torch.tensor(areas / areas.sum(), dtype=torch.float32, device=self.device)

    def _atlas_readout(self, run: Run) -> int:
        """The read-out that was made for the run's atlas, or else 0."""
        assert run.coordinates is not None
        points = anchors.finite_points(run.coordinates)
        indices = range(1, len(self.points))
        return next((index for index in indices if anchors.coincide(points, self.points[index])), 0)

    def _readout_for(self, run: Run) -> int:
        """The general read-out stands in where an atlas's training targets were all alike."""
        index = self._atlas_readout(run)
        return index if self.readouts[index].weight.any() else 0

    def _pooling(self, run: Run, index: int) -> np.ndarray:
        assert run.coordinates is not None
        arrays = run.coordinates.astype(float), run.covered, self.points[index]
        return _cached_pooling(*(array.tobytes() for array in arrays))

    def _windows(self, banded: BandedRun, count: int | None) -> np.ndarray:
        in_time = window_resampling(banded, window_starts(banded, count))
        return on_anchors(banded.bands, in_time, self._pooling(banded.run, 0))

    def _batch(self, windows: Sequence[np.ndarray]) -> Tensor:
        stacked = np.concatenate(windows)[:, : self.settings["bands"]]
        return torch.as_tensor(stacked, device=self.device)

    def _temporal_scores(self, banded: BandedRun) -> Tensor:
        """(3,), by band; a band that the network does not read takes the mean of the others."""
        scores = self.temporal(self._batch([self._windows(banded, None)])).mean(0)
        return torch.cat([scores, scores.mean().expand(len(BANDS) - len(scores))])


@lru_cache(maxsize=32)
def _cached_pooling(points: bytes, usable: bytes, anchor_points: bytes) -> np.ndarray:
    return anchors.pooling(
        np.frombuffer(points).reshape(-1, 3),
        np.frombuffer(usable, bool),
        np.frombuffer(anchor_points).reshape(-1, 3),
    )


def _blank_uncovered(matrices: Tensor, run: Run) -> np.ndarray:
    return np.where(run.covered[:, None] & run.covered, matrices.cpu().numpy(), np.float32("nan"))
