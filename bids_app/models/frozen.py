"""A pretrained backbone inside a model, which training neither changes, copies nor saves."""

from typing import Any

import torch
from torch import nn


class Frozen(nn.Module):
    """Calls `network`, always in evaluation mode. Gradients pass through it to its input.

    It is no submodule, so its weights are in no `state_dict` or optimiser, and all copies of the
    model share them. A family's constructor loads it from where its settings say.
    """

    _placement: torch.Tensor

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self._unregistered = (network.eval().requires_grad_(False),)
        # An empty tensor that `to` moves with the model, and that the network then follows.
        self.register_buffer("_placement", torch.empty(0), persistent=False)

    @property
    def network(self) -> nn.Module:
        return self._unregistered[0].to(self._placement.device, self._placement.dtype)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.network(*args, **kwargs)

    def __deepcopy__(self, memo: dict[int, object]) -> "Frozen":
        return self
