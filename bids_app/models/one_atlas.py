"""Models whose weights belong to the parcels of one atlas."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from bids_app.errors import InputError, did_you_mean
from bids_app.models.base import CohortShape, Model
from bids_app.models.folder import ModelCard
from bids_app.models.training_set import Input
from bids_app.signals.run import Run

LEAST_COVERAGE = 0.8


class OneAtlasModel(Model[Input]):
    """Takes a run's parcels in any order, matched by name to `settings["labels"]`."""

    configured: ClassVar[tuple[str, ...]] = ("labels",)
    typical_correlation: Tensor | None

    def __init__(self, card: ModelCard) -> None:
        super().__init__(card)
        self.labels: list[str] = self.settings["labels"]
        stored = torch.zeros((len(self.labels),) * 2) if card.checks_likeness else None
        self.register_buffer("typical_correlation", stored)

    @classmethod
    def configure(cls, cohort: CohortShape, settings: dict[str, Any]) -> dict[str, Any]:
        first, *others = cohort.atlases
        if any(set(other) != set(first) for other in others):
            raise InputError("This family of models reads one atlas. Choose it with --atlas.")
        return settings | {"labels": list(first)}

    def check(self, labels: Sequence[str], coordinates: np.ndarray | None) -> None:
        present, known = set(labels), set(self.labels)
        if present == known:
            return
        if missing := [name for name in self.labels if name not in present]:
            cause = f"lacks {len(missing)} of them, such as '{missing[0]}'."
            cause += did_you_mean(missing[0], present - known)
        else:
            cause = f"also has {len(present - known)} others, such as '{min(present - known)}'."
        raise InputError(
            f"Model '{self.card.name}' reads the {len(known)} parcels that it was trained on, by "
            f"name, and this atlas {cause} Use the model's atlas, or --model portable."
        )

    def why_no_score(self, prepared: Input) -> list[str]:
        if (share := prepared.run.covered.mean()) >= LEAST_COVERAGE:
            return []
        return [f"The run covers {share:.0%} of the parcels; a score needs {LEAST_COVERAGE:.0%}."]

    def columns(self, labels: Sequence[str]) -> np.ndarray:
        """(parcels,): where each of the network's parcels stands among a run's `labels`."""
        position = {name: column for column, name in enumerate(labels)}
        return np.array([position[name] for name in self.labels])

    def in_run_order(self, matrices: np.ndarray, run: Run) -> np.ndarray:
        """(..., parcels, parcels) from the network's order to the run's, NaN where uncovered."""
        order = np.argsort(self.columns(run.labels))
        both_covered = run.covered[:, None] & run.covered
        return np.where(both_covered, matrices[..., order, :][..., order], np.float32("nan"))

    def keep_typical_correlation(self, mean: np.ndarray | None, labels: Sequence[str]) -> None:
        self.typical_correlation = None
        if mean is not None:
            columns = self.columns(labels)
            ordered = mean[np.ix_(columns, columns)].astype(np.float32)
            self.typical_correlation = torch.as_tensor(ordered, device=self.device)

    def expected_correlation(self, run: Run) -> np.ndarray | None:
        assert self.typical_correlation is not None
        return self.in_run_order(self.typical_correlation.cpu().numpy(), run)
