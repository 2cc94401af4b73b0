"""Importing a checkpoint of the paper's code as a `published` model. No pickled code is run.

Its tensors are renamed to those of `PublishedNetwork`, and the network's sizes are read off them.
"""

import logging
import pickle
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bids_app.atlases.parcels import read_parcels
from bids_app.errors import InputError
from bids_app.families.mbbn.published.model import Published, complete_settings
from bids_app.families.mbbn.published.options import CheckpointOptions
from bids_app.io.atomic import holds_result
from bids_app.io.tables import require_file
from bids_app.models.folder import CARD_FILE, ModelCard
from bids_app.models.registry import check_settings, save_model
from bids_app.options import takes

logger = logging.getLogger(__name__)
# The authors' names, and ours. Applied in order.
_RENAMED = {
    r"^transformer\.cls_embedding\.0\.": "temporal.cls.",
    r"^transformer\.bert\.": "temporal.",
    r"\.embeddings\.word_embeddings\.": ".words.",
    r"\.embeddings\.position_embeddings\.": ".positions.",
    r"\.embeddings\.token_type_embeddings\.": ".token_types.",
    r"\.embeddings\.LayerNorm\.": ".input_norm.",
    r"\.encoder\.layer\.": ".layers.",
    r"\.attention\.self\.": ".",
    r"\.attention\.output\.dense\.": ".merge.",
    r"\.attention\.output\.LayerNorm\.": ".attention_norm.",
    r"\.intermediate\.dense\.": ".expand.",
    r"\.output\.dense\.": ".contract.",
    r"\.output\.LayerNorm\.": ".output_norm.",
    r"\.pooler\.dense\.": ".pooler.",
    r"^(\w+)_spatial_attention\.": r"spatial.\1.",
    r"^cnn\.": "front.",
    r"^regression_head\.(weight|bias)$": r"head.linear.\1",
    r"^regression_head\.": "head.",
}
_WRAPPERS = re.compile(r"^((module|_orig_mod)\.)+")
# Constants that older releases of transformers saved among the weights.
_CONSTANTS = ("position_ids", "token_type_ids")
# The authors store their metrics as NumPy numbers, under NumPy 1's name or NumPy 2's.
_NUMPY_NUMBERS: list[Any] = [
    *(
        (np.float64().__reduce__()[0], f"numpy.{core}.multiarray.scalar")
        for core in ("core", "_core")
    ),
    np.dtype,
    *(type(np.dtype(code)) for code in ("f2", "f4", "f8", "i4", "i8")),
]
_UNKNOWN_COHORT = (
    "Imported from a checkpoint, so its training cohort and its accuracy are unknown. No run is "
    "flagged as seen in training or as outside the training range, though it may be either."
)


@takes(CheckpointOptions)
def import_checkpoint(options: CheckpointOptions) -> None:
    """Turn a checkpoint of the paper's code into a model folder.

    Only its weights are read, and no code in it is run.
    """
    checkpoint, model_dir = Path(options.checkpoint), Path(options.model_dir)
    require_file(checkpoint)
    if holds_result(model_dir, CARD_FILE) and not options.overwrite:
        raise InputError(f"{model_dir} holds a model already. Give a new folder, or --overwrite.")
    labels = _training_order(Path(options.labels))
    weights = _read_weights(checkpoint)
    if options.target and not _has_head(weights):
        raise InputError(f"{checkpoint}: is only pretrained and has no target. Leave out --target.")
    model = _build_model(weights, labels, options.settings, checkpoint)
    limits = [_UNKNOWN_COHORT]
    if model.network.spatial and model.settings["front"] == "none":
        limits.append("Its matrices are shaped by the spatial loss alone, not by the target.")
    task = "continuous" if options.target_scale else "binary"
    model.card = replace(
        model.card,
        name=model_dir.resolve().name,
        limits=limits,
        task=task if _has_head(weights) else None,
        target=options.target,
        positive=options.positive,
        target_scale=list(options.target_scale or model.card.target_scale),
    )
    save_model(model, model_dir)
    logger.info(
        "Wrote %s: %d parcels, %s.",
        model_dir,
        len(labels),
        "{volumes} volumes, {layers} layers, {heads} heads; it drops {drop_volumes} volumes of a "
        "run, reads {read_volumes} and filters by {filter}".format_map(model.settings),
    )


def _training_order(path: Path) -> tuple[str, ...]:
    parcels = read_parcels(path, keep_order=True)
    if (parcels.ids[1:] < parcels.ids[:-1]).any():
        raise InputError(
            f"{path}: the rows and the column 'index' give two different orders. Put the rows in "
            "training order and number them from 1."
        )
    return parcels.names


def _read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors of a checkpoint, under the names of `PublishedNetwork`."""
    try:
        with torch.serialization.safe_globals(_NUMPY_NUMBERS):
            stored = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path}: is no checkpoint, or holds Python objects beside its weights, and loading "
            "those could run code. Ask its maker for `torch.save(model.state_dict(), ...)`."
        ) from None
    except (RuntimeError, OSError, EOFError, LookupError, ValueError):
        raise InputError(f"{path}: is cut off or is no PyTorch file. Copy it again.") from None
    if isinstance(stored, Mapping):
        stored = stored.get("model_state_dict", stored)
    if not isinstance(stored, Mapping):
        raise InputError(f"{path}: has no 'model_state_dict'. Check that this is the right file.")
    return {
        _rename(str(name)): value
        for name, value in stored.items()
        if isinstance(value, Tensor) and not str(name).endswith(_CONSTANTS)
    }


def _rename(name: str) -> str:
    name = _WRAPPERS.sub("", name)
    for theirs, ours in _RENAMED.items():
        name = re.sub(theirs, ours, name)
    return name


def _has_head(weights: Mapping[str, Tensor]) -> bool:
    """Whether the checkpoint predicts; one from pretraining does not."""
    return "head.linear.weight" in weights


def _build_model(
    weights: dict[str, Tensor], labels: Sequence[str], settings: dict[str, Any], source: Path
) -> Published:
    """A model with these weights, for parcels in the order of `labels`.

    Sizes are read from the weights; `settings` gives what they do not tell.
    """
    try:
        tokens, parcels = weights["temporal.positions.weight"].shape
        feed_forward, _ = weights["temporal.layers.0.expand.weight"].shape
    except (KeyError, ValueError):
        raise InputError(
            f"{source}: has no BERT weights under 'transformer.bert'. Give an MBBN checkpoint."
        ) from None
    if parcels != len(labels):
        raise InputError(
            f"{source}: was trained on {parcels} parcels, and the label table lists {len(labels)}. "
            "Give the table of the atlas that it was trained on."
        )
    inferred = {
        "knee_fit": "migrad",
        "volumes": tokens - 1,
        "layers": sum(name.endswith(".expand.weight") for name in weights),
        "feed_forward": feed_forward,
        "modules": "both" if any(name.startswith("spatial.") for name in weights) else "temporal",
        "front": "convolution" if "front.weight" in weights else "none",
        "bands": 1 if _has_head(weights) and "head.norm.weight" not in weights else 3,
    }
    check_settings(Published, settings | inferred)
    architecture = complete_settings(labels, Published.defaults | settings | inferred)
    model = Published(ModelCard("published", "published", architecture))
    if not _has_head(weights):
        weights = weights | model.network.head.state_dict(prefix="head.")
    _check_tensors(weights, model.network.state_dict(), source)
    model.network.load_state_dict(weights)
    return model.eval()


def _check_tensors(weights: dict[str, Tensor], expected: dict[str, Tensor], source: Path) -> None:
    for name in sorted(weights.keys() | expected.keys()):
        if name not in weights:
            fault = "is missing"
        elif name not in expected:
            fault = "is not part of the published model"
        elif weights[name].shape != expected[name].shape:
            fault = f"has shape {list(weights[name].shape)}, not {list(expected[name].shape)}"
        elif not weights[name].isfinite().all():
            fault = "is not finite"
        else:
            continue
        raise InputError(
            f"{source}: the tensor '{name}' {fault}. Give a checkpoint of MBBN, of its "
            "pretraining or of its vanilla BERT."
        )
