"""How a model is trained. Nothing here needs PyTorch."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from bids_app.errors import InputError


@dataclass(frozen=True)
class Recipe:
    """The settings of the training loop. A family may have its own defaults, and more fields.

    Attributes
    ----------
    pretrain : bool
        Whether training starts by pretraining on the same people.
    epoch_size : int
        An epoch of a smaller cohort repeats runs until it has so many.
    batch_size, accumulation : int
        Runs in one forward pass, and passes that each process adds up for one step.
    clip : float
        The greatest norm of a step's gradient.
    patience : int
        Epochs without a better validation loss before training stops and goes back to the best
        one. With 0, every epoch is run and the last is kept.
    validation_share : float
        The share of people that is kept from the gradient steps.
    """

    pretrain: bool = False
    epoch_size: int = 1
    epochs: int = 100
    pretrain_epochs: int = 100
    learning_rate: float = 1e-4
    pretrain_learning_rate: float = 1e-4
    weight_decay: float = 0.01
    batch_size: int = 16
    accumulation: int = 1
    clip: float = 1.0
    patience: int = 10
    validation_share: float = 0.15
    seed: int = 0

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """With a user's `changes`, which are named after the flags."""
        if unknown := sorted(changes.keys() - {each.name for each in fields(self)}):
            flag = unknown[0].replace("_", "-")
            raise InputError(f"--{flag} means nothing to this family of models. Leave it out.")
        return replace(self, **changes)


@dataclass(frozen=True)
class Ablation:
    """A variant of a model: changes to its settings and to its recipe."""

    settings: Mapping[str, Any] = field(default_factory=dict)
    recipe: Mapping[str, Any] = field(default_factory=dict)
