"""What `portable` and `published` share: three bands, attention in each, and masked pretraining."""

import zlib
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from bids_app.errors import InputError
from bids_app.families.mbbn.masking import Mask, Masker
from bids_app.families.mbbn.recipe import ABLATIONS, MaskingRecipe
from bids_app.measures import Measure, Output
from bids_app.models.base import Model
from bids_app.models.inference import Inference, Origin, RunData
from bids_app.models.recipe import Ablation
from bids_app.models.training_set import Stage, TrainingSet
from bids_app.signals.bands import BandedRun, HighPass, fir
from bids_app.signals.connectivity import agreement
from bids_app.signals.knees import Knees
from bids_app.signals.run import BANDS, Run

# The ranking of hubs is stable well before this many runs.
_RUNS_FOR_HUBS = 300


class MultiBandNet(Model[BandedRun]):
    """The settings here are the paper's ablations.

    `bands` is 3; 2, cut at the first knee alone; or 1, the unsplit series. `cuts` are at the
    knees or at random, and `modules` picks the temporal one, the spatial one or both.
    """

    input_type = BandedRun
    defaults: ClassVar[dict[str, Any]] = {"bands": 3, "cuts": "knees", "modules": "both"}
    choices: ClassVar[dict[str, tuple[object, ...]]] = {
        "bands": (1, 2, 3),
        "cuts": ("knees", "random"),
        "modules": ("both", "temporal", "spatial"),
    }
    ablations: ClassVar[dict[str, Ablation]] = ABLATIONS

    @property
    def high_pass(self) -> HighPass:
        """The family's filter."""
        return fir

    @abstractmethod
    def split(self, run: Run, knees: Knees, cutoffs_hz: tuple[float, float] | None) -> BandedRun:
        """Three bands by the family's filter, cut at `cutoffs_hz` or else where it chooses."""

    @abstractmethod
    def attend(self, banded: BandedRun) -> np.ndarray:
        """(3, parcels, parcels) float32 attention: rows sum to one, NaN where uncovered."""

    @abstractmethod
    def attention_measure(self) -> Measure:
        """Its keys are the bands that have a spatial module; there may be none."""

    @abstractmethod
    def pretraining_loss(self, runs: Sequence[BandedRun], masks: Sequence[Mask]) -> Tensor:
        """The batch's mean loss without labels."""

    def prepare(self, data: RunData) -> BandedRun:
        """The network reads the first `settings["bands"]` bands."""
        run, cutoffs_hz, count = data.run, data.cutoffs_hz, self.settings["bands"]
        if self.settings["cuts"] == "random":
            cutoffs_hz = _random_cutoffs(run, data.knees, count)
        banded = self.split(run, data.knees, cutoffs_hz)
        if count == 3:
            return banded
        series = np.where(run.covered, run.series - run.series.mean(0, dtype=np.float64), 0)
        bands = np.stack([series] * 3)
        if count == 2:
            bands[1:] = self.high_pass(series, banded.cutoffs_hz[0], run.repetition_time)
            bands[0] -= bands[1]
        z_scored = replace(banded, bands=bands).window(0, len(series)).bands
        return replace(banded, bands=z_scored.astype(np.float32))

    def infer(self, prepared: BandedRun, origin: Origin) -> Inference:
        return replace(super().infer(prepared, origin), cutoffs_hz=prepared.cutoffs_hz)

    def outputs(self, prepared: BandedRun) -> list[Output]:
        measure = self.attention_measure()
        if not measure.keys:
            return []
        with np.errstate(divide="ignore"):  # The weights are skewed, so their logarithms are used.
            first, second = (np.log(self.attend(half)) for half in prepared.halves())
        reliability = dict(zip(BANDS, map(agreement, first, second), strict=True))
        output = by_band(measure, self.attend(prepared), prepared)
        return [replace(output, reliability={band: reliability[band] for band in measure.keys})]

    def check_storable(self) -> None:
        if self.settings["bands"] != 3 or self.settings["cuts"] != "knees":
            raise InputError(
                "With the settings bands or cuts, a model's matrices would not be the bands that "
                "they are named after. Use these settings with `evaluate` alone."
            )

    def pretraining_stages(
        self, data: TrainingSet[BandedRun], recipe: MaskingRecipe
    ) -> Iterator[Stage]:
        ranked = np.random.default_rng(recipe.seed).permutation(data.fitted)[:_RUNS_FOR_HUBS]
        masker = Masker((data.runs[row] for row in ranked), recipe)

        def loss(rows: np.ndarray, rng: np.random.Generator) -> Tensor:
            batch = [data.runs[row] for row in rows]
            return self.pretraining_loss(batch, [masker(banded, rng) for banded in batch])

        yield data.stage("pretraining", loss, recipe.pretrain_epochs, recipe.pretrain_learning_rate)


def by_band(measure: Measure, matrices: np.ndarray, banded: BandedRun) -> Output:
    """The bands of (3, parcels, parcels) that `measure` has."""
    values = {band: matrices[BANDS.index(band)] for band in measure.keys}
    return Output(measure, values, {"BandEdgesHz": banded.cutoffs_hz})


def _random_cutoffs(run: Run, knees: Knees, bands: int) -> tuple[float, float]:
    """Cut-offs drawn uniformly from the usable range, the same each time for one run.

    Two bands need one, and the second is then the highest possible.
    """
    rng = np.random.default_rng(zlib.crc32(run.series[0].tobytes()))
    gap = 3 * knees.resolution
    span = max(knees.highest - knees.lowest - 3 * gap, 0)
    first, second = (rng.uniform(0, span), span) if bands == 2 else np.sort(rng.uniform(0, span, 2))
    return float(knees.lowest + gap + first), float(knees.lowest + 2 * gap + second)
