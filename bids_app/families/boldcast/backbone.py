"""The frozen GPT-2: its first layers, and its embedding of each sentence about time."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bids_app.errors import InputError
from bids_app.families.boldcast.description import TINY
from bids_app.models.text_models import load_text_model, read_text_config, require_transformers

DEFAULT_BACKBONE = "openai-community/gpt2"
_TINY_SHAPE: dict[str, Any] = {"n_embd": 32, "n_head": 2, "n_positions": 128, "vocab_size": 128}


class Backbone(nn.Module):
    """`encode` turns a sentence into the numbers of its tokens."""

    def __init__(self, network: Any, encode: Callable[[str], Sequence[int]]) -> None:
        super().__init__()
        self.network, self._encode = network, encode
        self.width: int = network.config.n_embd
        self._sentences: dict[str, Tensor] = {}

    def forward(self, tokens: Tensor) -> Tensor:
        """(sequences, tokens, width) in and out."""
        return self.network(inputs_embeds=tokens, use_cache=False).last_hidden_state

    def embed(self, sentence: str) -> Tensor:
        """(width,): the state after the sentence's last token, at length one.

        Each is computed once, alone and in float32, so it never depends on what was asked before.
        """
        device = self.network.device
        if sentence not in self._sentences or self._sentences[sentence].device != device:
            numbers = torch.tensor([self._encode(sentence)], device=device)
            kind = "cuda" if device.type == "cuda" else "cpu"
            with torch.no_grad(), torch.autocast(kind, enabled=False):
                states = self.network(input_ids=numbers, use_cache=False).last_hidden_state
            self._sentences[sentence] = functional.normalize(states[0, -1], dim=0)
        return self._sentences[sentence]

    def fingerprint(self) -> str:
        """Tells one set of weights from another, by a few of each layer's."""
        digest = hashlib.sha256()
        for _, weights in sorted(self.network.named_parameters()):
            digest.update(weights.detach().flatten()[:64].cpu().numpy().tobytes())
        return digest.hexdigest()[:16]

    def megabytes(self) -> int:
        return round(sum(weights.nbytes for weights in self.parameters()) / 1e6)


def time_sentence(first_second: float, last_second: float) -> str:
    return f"This is the signal from second {first_second:.0f} to {last_second:.0f} of the scan."


def load_backbone(name: str, layers: int) -> Backbone:
    """Only the first `layers` are read."""
    if name == TINY:
        return Backbone(_tiny_network(layers), lambda sentence: list(sentence.encode("ascii")))
    config = read_text_config(name)
    if config.model_type != "gpt2":
        raise InputError(
            f"The backbone '{name}' is of the kind {config.model_type}. Give a GPT-2, such as "
            f"{DEFAULT_BACKBONE}."
        )
    if layers > config.n_layer:
        raise InputError(f"The setting layers is {layers}, and '{name}' has {config.n_layer}.")
    tokenizer, network = load_text_model(name, n_layer=layers)
    return Backbone(network, tokenizer.encode)


def _tiny_network(layers: int) -> Any:
    """Its weights come from NumPy's legacy generator, whose stream no release may change."""
    require_transformers()
    import transformers

    config = transformers.GPT2Config(n_layer=layers, bos_token_id=0, eos_token_id=0, **_TINY_SHAPE)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        network, rng = transformers.GPT2Model(config), np.random.RandomState(0)
        for _, weights in sorted(network.named_parameters()):
            if weights.ndim == 2:
                weights.copy_(torch.from_numpy(rng.normal(0, 0.05, weights.shape)))
    return network
