"""`bnt`: the Brain Network Transformer of Kan et al. (2022), which reads a correlation matrix.

Where the paper and its authors' code (Wayfear/BrainNetworkTransformer) differ, this follows the
code: a bottleneck comes before the clusters, and the projections on their centres are squared.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from bids_app.errors import InputError
from bids_app.models.base import CohortShape
from bids_app.models.folder import ModelCard
from bids_app.models.inference import Prediction, RunData
from bids_app.models.one_atlas import OneAtlasModel
from bids_app.models.recipe import Recipe
from bids_app.models.series import random_crop, standardised
from bids_app.models.training_set import Stage, TrainingSet
from bids_app.references import Methods, Reference
from bids_app.signals.run import Run

KAN = Reference(
    "Kan X, Dai W, Cui H, Zhang Z, Guo Y, Yang C",
    2022,
    "Brain Network Transformer",
    "Advances in Neural Information Processing Systems",
    volume="35",
    pages="25586-25599",
    kind="inproceedings",
)
MIN_VOLUMES = 20
# What each cluster's vector is reduced to, before all are joined for the score.
_CLUSTER_FEATURES = 8


@dataclass(frozen=True)
class WholeRun:
    """Correlations are computed as they are needed, since training takes them from crops."""

    run: Run


class BrainNetworkTransformer(OneAtlasModel[WholeRun]):
    """A token is a parcel's row of the correlation matrix."""

    input_type = WholeRun
    defaults: ClassVar[dict[str, Any]] = {
        "width": 64,  # of a token; 0 for the row itself, as in the paper
        "layers": 2,
        "heads": 4,
        "feed_forward": 64,
        "dropout": 0.0,
        "bottleneck": 32,  # 0 for none, as in the paper's text
        "clusters": 10,
        "crop_seconds": 180,  # training correlates so much of a run; 0 for all
        "mixup": True,
        "centred": True,  # whether the training runs' mean matrix is subtracted; not in the paper
    }
    ranges: ClassVar[dict[str, tuple[float, float]]] = {
        "width": (0, 2048),
        "layers": (1, 48),
        "heads": (1, 64),
        "feed_forward": (1, 16384),
        "dropout": (0, 0.9),
        "bottleneck": (0, 256),
        "clusters": (1, 2048),
        "crop_seconds": (0, 86400),
    }
    recipe: ClassVar[Recipe] = Recipe(
        epochs=16, epoch_size=256, learning_rate=2.5e-4, patience=0, validation_share=0.1
    )
    mean_correlation: Tensor

    def __init__(self, card: ModelCard) -> None:
        super().__init__(card)
        settings, parcels = self.settings, len(self.labels)
        width, clusters = settings["width"] or parcels, settings["clusters"]
        self.register_buffer("mean_correlation", torch.eye(parcels))
        sizes = width, settings["heads"], settings["feed_forward"], settings["dropout"]
        self.encoder = nn.Sequential(
            nn.Linear(parcels, width) if settings["width"] else nn.Identity(),
            *(
                nn.TransformerEncoderLayer(*sizes, batch_first=True)
                for _ in range(settings["layers"])
            ),
        )
        self.bottleneck: nn.Module = nn.Identity()
        if narrow := settings["bottleneck"]:
            self.bottleneck = _perceptron(parcels * width, narrow, narrow, parcels * width)
        self.head = nn.Sequential(
            ClusterReadout(clusters, width),
            nn.Linear(width, _CLUSTER_FEATURES),
            nn.LeakyReLU(),
            nn.Flatten(),
            _perceptron(clusters * _CLUSTER_FEATURES, 256, 32, 1),
        )

    @classmethod
    def configure(cls, cohort: CohortShape, settings: dict[str, Any]) -> dict[str, Any]:
        settings = super().configure(cohort, settings)
        width = settings["width"] or len(settings["labels"])
        if width % settings["heads"] or width < settings["clusters"]:
            raise InputError(
                f"A token is {width} wide, with {settings['heads']} heads and "
                f"{settings['clusters']} clusters. The heads must divide the width, and the "
                "clusters must not exceed it. Change width, heads or clusters with --set."
            )
        return settings

    def methods(self) -> Methods:
        return Methods(
            "It is a Brain Network Transformer (Kan et al., 2022): the rows of a run's Pearson "
            f"correlation matrix passed through a {self.settings['layers']}-layer transformer and "
            f"were pooled into {self.settings['clusters']} soft clusters with orthonormal centres.",
            (KAN,),
        )

    def prepare(self, data: RunData) -> WholeRun:
        return WholeRun(data.run)

    def why_no_score(self, prepared: WholeRun) -> list[str]:
        reasons = super().why_no_score(prepared)
        if (usable := prepared.run.kept.sum()) < MIN_VOLUMES:
            reasons.append(f"The run has {usable} usable volumes; a score needs {MIN_VOLUMES}.")
        return reasons

    def forward(self, matrices: Tensor) -> Tensor:
        """(batch,) scores from (batch, parcels, parcels) correlations."""
        if self.settings["centred"]:
            matrices = matrices - self.mean_correlation
        tokens = self.encoder(matrices)
        return self.head(self.bottleneck(tokens.flatten(1)).view_as(tokens))[:, 0]

    @torch.no_grad()
    def predict(self, prepared: WholeRun, explain: bool = False) -> Prediction:
        return Prediction(float(self(self._matrices([prepared]))))

    def training_stages(self, data: TrainingSet[WholeRun], recipe: Recipe) -> Iterator[Stage]:
        """First computes each edge's mean correlation, over the fitted runs that cover it."""
        total, count = np.zeros((2, *self.mean_correlation.shape))
        for row in data.fitted:
            matrix = self._correlation(data.runs[row].run, cropped=False)
            total += np.nan_to_num(matrix)
            count += np.isfinite(matrix)
        self.mean_correlation.copy_(torch.from_numpy(total / np.maximum(count, 1)))
        return super().training_stages(data, recipe)

    def task_loss(self, runs: Sequence[WholeRun], targets: Tensor) -> Tensor:
        """Mixup blends each run and its target with another's, in one random proportion."""
        matrices = self._matrices(runs)
        if self.training and self.settings["mixup"]:
            share = float(torch.rand(()))
            matrices = matrices.lerp(matrices.roll(1, 0), share)
            targets = targets.lerp(targets.roll(1, 0), share)
        return self.prediction_loss(self(matrices), targets)

    def _matrices(self, runs: Sequence[WholeRun]) -> Tensor:
        """(runs, parcels, parcels). An uncovered parcel gets the training runs' mean."""
        cropped = self.training and self.settings["crop_seconds"] > 0
        stacked = np.stack([self._correlation(prepared.run, cropped) for prepared in runs])
        matrices = torch.as_tensor(stacked, device=self.device)
        return torch.where(matrices.isnan(), self.mean_correlation, matrices)

    def _correlation(self, run: Run, cropped: bool) -> np.ndarray:
        """(parcels, parcels) over kept volumes, in the network's order; NaN where uncovered."""
        volumes = np.flatnonzero(run.kept)
        if cropped:
            count = round(self.settings["crop_seconds"] / run.repetition_time)
            volumes = random_crop(run.kept, max(count, MIN_VOLUMES))
        columns = self.columns(run.labels)
        series = standardised(run.series[volumes][:, columns], run.kept[volumes])
        series[:, ~run.covered[columns]] = np.nan
        return series.T @ series / len(series)


class ClusterReadout(nn.Module):
    """Pools tokens z_i into soft clusters, whose centres e_k are orthonormal and never trained.

    P[i, k] = softmax over k of (z_i . e_k)^2, and cluster k is the sum over i of P[i, k] z_i.
    """

    centres: Tensor

    def __init__(self, clusters: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centres", nn.init.orthogonal_(torch.empty(clusters, width)))

    def forward(self, tokens: Tensor) -> Tensor:
        """(batch, clusters, width) from (batch, parcels, width)."""
        memberships = (tokens @ self.centres.T).square().softmax(dim=-1)
        return memberships.mT @ tokens


def _perceptron(*widths: int) -> nn.Sequential:
    """Linear layers through these widths, with a leaky ReLU between one and the next."""
    layers: list[nn.Module] = [nn.Linear(widths[0], widths[1])]
    for inputs, outputs in pairwise(widths[1:]):
        layers += [nn.LeakyReLU(), nn.Linear(inputs, outputs)]
    return nn.Sequential(*layers)
