"""The paper's network: a BERT shared by the bands, a spatial attention for each band, and a head.

The BERT's tokens are volumes, and it gives the score. The spatial attention's tokens are parcels,
and it gives the connectivity matrices, which the spatial loss pushes apart.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# BERT's own constants, which the paper keeps.
_NORM_EPSILON = 1e-12
_ATTENTION_DROPOUT = 0.1
_INITIAL_SD = 0.02
_HEAD_DROPOUT = 0.6


class PublishedNetwork(nn.Module):
    """Takes `series` (batch, bands, volumes, parcels) and `covered` (batch, parcels) bool."""

    def __init__(self, parcels: int, bands: Sequence[str], settings: dict[str, Any]) -> None:
        super().__init__()
        volumes, modules = settings["volumes"], settings["modules"]
        self.front: nn.Module = nn.Identity()
        if settings["front"] == "convolution":
            # As in the authors' code, volumes are its channels, so it slides over the parcels.
            self.front = nn.Conv1d(volumes, volumes, kernel_size=3, padding=1)
        self.temporal = None
        if modules != "spatial":
            layers = settings["layers"] * settings["layer_factor"]
            sizes = [settings[name] for name in ("heads", "feed_forward", "dropout")]
            self.temporal = TemporalBert(parcels, volumes, layers, *sizes)
        # Beside the BERT, a lone band's attention would get no gradient: the loss compares bands.
        attends = modules == "spatial" or (modules == "both" and len(bands) > 1)
        self.spatial = nn.ModuleDict({band: SpatialAttention(volumes) for band in bands if attends})
        features = parcels**2 if self.temporal is None else parcels
        self.head = ScoreHead(features, plain=len(bands) == 1 and self.temporal is not None)

    def attend(self, series: Tensor, covered: Tensor) -> Tensor:
        """(batch, bands, parcels, parcels) connectivity."""
        pairs = zip(self.spatial.values(), series.unbind(1), strict=True)
        return torch.stack([layer(self.front(band), covered) for layer, band in pairs], dim=1)

    def forward(self, series: Tensor, covered: Tensor) -> Tensor:
        """(batch, bands) scores, whose mean is the prediction."""
        if self.temporal is None:
            features = self.attend(series, covered).flatten(2).unbind(1)
        else:
            pooled = self.temporal.summarise(self.front(series.flatten(0, 1)))
            features = pooled.unflatten(0, series.shape[:2]).unbind(1)
        return torch.stack([self.head(band) for band in features], dim=1)


class TemporalBert(nn.Module):
    """Reads (batch, volumes, parcels), with a learned CLS token put before the first volume."""

    def __init__(
        self, parcels: int, volumes: int, layers: int, heads: int, feed_forward: int, dropout: float
    ) -> None:
        super().__init__()
        # No output depends on the one word or the second token type; the paper counts both.
        self.words = nn.Embedding(1, parcels).requires_grad_(False)
        self.token_types = nn.Embedding(2, parcels)
        self.positions = nn.Embedding(volumes + 1, parcels)
        self.input_norm = nn.LayerNorm(parcels, _NORM_EPSILON)
        self.dropout = nn.Dropout(dropout)
        self.layers = nn.ModuleList(
            EncoderLayer(parcels, heads, feed_forward, dropout) for _ in range(layers)
        )
        self.pooler = nn.Linear(parcels, parcels)
        self.apply(_initialise_as_bert)
        self.cls = nn.Linear(parcels, parcels)

    def summarise(self, series: Tensor) -> Tensor:
        """(batch, parcels): the pooled CLS token."""
        return torch.tanh(self.pooler(self._encode(series, slice(0, 1))[:, 0]))

    def reconstruct(self, series: Tensor) -> Tensor:
        """(batch, volumes, parcels): the last hidden state of each volume."""
        return self._encode(series, slice(1, None))

    def _encode(self, series: Tensor, queries: slice) -> Tensor:
        """The last hidden states of the tokens at `queries`; the last layer computes no others."""
        batch, _, parcels = series.shape
        cls = functional.leaky_relu(self.cls(series.new_full((parcels,), 0.5)))
        tokens = torch.cat([cls.expand(batch, 1, parcels), series], dim=1)
        tokens = tokens + (self.positions.weight + self.token_types.weight[0])
        tokens = self.dropout(self.input_norm(tokens))
        *earlier, last = self.layers
        for layer in earlier:
            tokens = layer(tokens, tokens)
        return last(tokens[:, queries], tokens)


class EncoderLayer(nn.Module):
    """BERT's post-norm encoder layer, with the parameters that its checkpoints hold.

    `nn.TransformerEncoderLayer` would add dropout within the feed-forward network, and use one
    rate for the attention weights and the hidden states.
    """

    def __init__(self, width: int, heads: int, feed_forward: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.merge = nn.Linear(width, width)
        self.attention_norm = nn.LayerNorm(width, _NORM_EPSILON)
        self.expand = nn.Linear(width, feed_forward)
        self.contract = nn.Linear(feed_forward, width)
        self.output_norm = nn.LayerNorm(width, _NORM_EPSILON)
        self.dropout = nn.Dropout(dropout)

    def forward(self, queries: Tensor, tokens: Tensor) -> Tensor:
        """Update `queries` (batch, n, width), which are some of `tokens` (batch, length, width)."""
        attended = functional.scaled_dot_product_attention(
            split_heads(self.query(queries), self.heads),
            split_heads(self.key(tokens), self.heads),
            split_heads(self.value(tokens), self.heads),
            dropout_p=_ATTENTION_DROPOUT if self.training else 0.0,
        )
        merged = self.merge(attended.transpose(1, 2).flatten(2))
        hidden = self.attention_norm(queries + self.dropout(merged))
        output = self.contract(functional.gelu(self.expand(hidden)))
        return self.output_norm(hidden + self.dropout(output))


class SpatialAttention(nn.Module):
    """Attention between parcels, with queries and keys that weigh each volume by its index."""

    def __init__(self, volumes: int) -> None:
        super().__init__()
        self.heads = count_heads(volumes)
        self.qkv = nn.Linear(volumes, 3 * volumes, bias=False)

    def forward(self, series: Tensor, covered: Tensor) -> Tensor:
        """(batch, parcels, parcels), the mean over heads, from (batch, volumes, parcels).

        A parcel that is not `covered` (batch, parcels) has a row and a column of zeros.
        """
        # The last third of the weights gives values, which the paper never uses.
        weights = self.qkv.weight[: 2 * series.shape[1]]
        projected = functional.linear(series.transpose(1, 2), weights)
        query, key = (split_heads(half, self.heads) for half in projected.chunk(2, dim=-1))
        logits = (query * query.shape[-1] ** -0.5) @ key.transpose(-1, -2)
        logits = logits.masked_fill_(~covered[:, None, None], -torch.inf)
        return logits.softmax(-1).mean(1) * covered[..., None]


class ScoreHead(nn.Module):
    """One score from (batch, features). The paper's single-band BERT has the linear layer alone."""

    def __init__(self, features: int, plain: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(features, 1)
        self.norm = None if plain else nn.BatchNorm1d(1)

    def forward(self, features: Tensor) -> Tensor:
        scores = self.linear(features)
        if self.norm is not None:
            # A batch of one has no variance, so it takes the running statistics.
            self.norm.train(self.training and len(scores) > 1)
            scores = functional.dropout(self.norm(scores), _HEAD_DROPOUT, self.training)
        return scores[:, 0]


def spatial_loss(maps: Tensor) -> Tensor:
    """Minus the log of the summed mean L1 distances between the bands of (batch, bands, P, P)."""
    pairs = combinations(maps.float().unbind(1), 2)
    return -torch.stack([functional.l1_loss(*pair) for pair in pairs]).sum().log()


def attribute_maps(maps: Tensor) -> Tensor:
    """The paper's heatmaps: attention times the gradient of the spatial loss."""
    with torch.inference_mode(False), torch.enable_grad():
        leaf = maps.detach().clone().requires_grad_()
        (gradient,) = torch.autograd.grad(spatial_loss(leaf), leaf)
    return maps * gradient


def count_heads(width: int) -> int:
    """12 if that divides `width`, else 8, as in the paper; failing both, the largest under 12."""
    return next(heads for heads in (12, 8, *range(11, 0, -1)) if width % heads == 0)


def split_heads(tokens: Tensor, heads: int) -> Tensor:
    """(batch, length, width) as (batch, heads, length, width / heads)."""
    return tokens.unflatten(-1, (heads, -1)).transpose(1, 2)


def _initialise_as_bert(module: nn.Module) -> None:
    if isinstance(module, nn.Linear | nn.Embedding):
        nn.init.normal_(module.weight, std=_INITIAL_SD)
    if isinstance(module, nn.Linear):
        nn.init.zeros_(module.bias)
