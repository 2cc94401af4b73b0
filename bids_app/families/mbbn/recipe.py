"""MBBN's options for pretraining, and the paper's ablations. Nothing here needs PyTorch."""

from dataclasses import dataclass

from bids_app.models.recipe import Ablation, Recipe

ABLATIONS = {
    "no-pretraining": Ablation(recipe={"pretrain": False}),
    "temporal-only": Ablation({"modules": "temporal"}),
    "spatial-only": Ablation({"modules": "spatial"}),
    "one-band": Ablation({"bands": 1}),
    "two-bands": Ablation({"bands": 2}),
    "random-cuts": Ablation({"cuts": "random"}),
    "random-two-bands": Ablation({"bands": 2, "cuts": "random"}),
    "vanilla-bert": Ablation({"bands": 1, "modules": "temporal"}, {"pretrain": False}),
}


@dataclass(frozen=True)
class MaskingRecipe(Recipe):
    """What pretraining hides.

    Attributes
    ----------
    masking : {"high", "low", "random"}
        The parcels of highest or lowest communicability, or any.
    masked_share, masked_volumes
        The share of parcels, and the length of the windows that are hidden in turn.
    """

    masking: str = "high"
    masked_share: float = 0.5
    masked_volumes: int = 20
