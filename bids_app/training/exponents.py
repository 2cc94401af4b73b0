"""Each layer's power-law exponent by WeightWatcher, a guide to when pretraining may stop."""

import logging
import warnings
from types import ModuleType

import numpy as np
from torch import nn

from bids_app.errors import InputError

# The eigenvalues of a layer that is still near its random start fall off faster than this.
UNDERTRAINED = 6.0
_SMALLEST_SIDE = 32


def require_weightwatcher() -> ModuleType:
    try:
        with warnings.catch_warnings(action="ignore"):
            import weightwatcher
    except ImportError:
        raise InputError(
            "Power-law exponents need weightwatcher: pip install weightwatcher."
        ) from None
    logging.getLogger("weightwatcher").setLevel(logging.ERROR)
    return weightwatcher


def layer_exponents(network: nn.Module) -> dict[str, float]:
    """The exponent of each weight matrix that is large enough for a fit."""
    weightwatcher, exponents = require_weightwatcher(), {}
    for name, weight in network.named_parameters():
        if weight.ndim == 2 and min(weight.shape) >= _SMALLEST_SIDE and name.endswith("weight"):
            # Alone in a plain layer, the matrix is found whichever module holds it.
            layer = nn.Linear(1, 1, bias=False)
            layer.weight = nn.Parameter(weight.detach().cpu())
            with warnings.catch_warnings(action="ignore"):
                details = weightwatcher.WeightWatcher(model=nn.Sequential(layer)).analyze()
            if np.isfinite(alpha := float(details["alpha"].iloc[0])):
                exponents[name] = round(alpha, 2)
    return exponents


def count_undertrained(network: nn.Module) -> dict[str, float]:
    """How many layers are still undertrained, for an epoch's line in the history."""
    exponents = layer_exponents(network).values()
    return {"undertrained_layers": sum(alpha > UNDERTRAINED for alpha in exponents)}
