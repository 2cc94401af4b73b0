"""One encoder layer over the tokens CLS, then each event's regions followed by SEP."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

# Embeddings of regions start as large as a typical value's, so that heads can tell regions apart.
# Those of positions start small, as they would only add noise.
_SD_OF_POSITIONS = 0.02
_COSINES = 4


class TrialEncoder(nn.Module):
    """A token is the sum of the embeddings of its value, region, position and condition.

    Its methods take `betas` (batch, events, regions), NaN where there is none, and `conditions`
    (batch, events), numbered from 1 and 0 where there is no event.

    With a number of `positions`, each event's index has its own embedding. Without, the embedding
    is a smooth function of the share of the sequence that has passed, which hides its length.
    """

    def __init__(
        self,
        regions: int,
        conditions: int,
        positions: int | None,
        width: int,
        heads: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.value = nn.Linear(1, width, bias=False)
        self.region = nn.Parameter(torch.randn(regions, width))
        self.condition = nn.Embedding(conditions + 1, width, padding_idx=0)
        self.by_index = positions is not None
        self.position = nn.Parameter(_SD_OF_POSITIONS * torch.randn(positions or _COSINES, width))
        self.cls = nn.Parameter(torch.randn(width))
        self.sep = nn.Parameter(torch.randn(width))
        self.norm = nn.LayerNorm(width)
        self.layer = nn.TransformerEncoderLayer(width, heads, 2 * width, dropout, batch_first=True)
        self.head = nn.Linear(width, 1)
        nn.init.normal_(self.value.weight)

    def embed(self, betas: Tensor, conditions: Tensor) -> Tensor:
        """(batch, events, regions, width)."""
        of_events = self._of_events(conditions)[:, :, None]
        return self.norm(self.value(betas.nan_to_num()[..., None]) + self.region + of_events)

    def _of_events(self, conditions: Tensor) -> Tensor:
        """(batch, events, width). An index past those of training adds nothing."""
        events = conditions.shape[1]
        if self.by_index:
            positions = functional.pad(self.position, (0, 0, 0, events - len(self.position)))
        else:
            numbers = torch.arange(1, events + 1, device=conditions.device)
            passed = (numbers - 0.5) / (numbers * (conditions > 0)).amax(dim=1, keepdim=True)
            orders = torch.arange(1, _COSINES + 1, device=conditions.device)
            positions = torch.cos(math.pi * passed[..., None] * orders) @ self.position
        return self.condition(conditions) + positions

    def forward(self, betas: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor]:
        """(batch,) scores, and (batch, heads, events, regions) weights that CLS gives the betas.

        The score reads CLS alone, so after a single layer no other token's output matters. Only
        that row of the layer is computed, and time and memory grow linearly with the sequence.
        The SEP tokens are all alike, so one stands for them, weighted by their number.

        CLS does not attend to itself, and an event without betas has no SEP. Either would let the
        network count a person's trials, and so learn who was scanned longer or censored more.
        """
        layer, (cls, sep) = self.layer, self.norm(torch.stack([self.cls, self.sep]))
        parts = self.value.weight[:, 0], self._of_events(conditions), self.region
        tokens, present = _Tokens(betas.nan_to_num(), *parts, self.norm), betas.isfinite()
        counts = torch.cat([present.any(dim=2).sum(dim=1, keepdim=True), present.flatten(1)], dim=1)

        (to_query, to_key, to_value), (query_bias, _, value_bias) = self._projections()
        query = (to_query @ cls + query_bias) / math.sqrt(to_query.shape[1])
        probes = torch.einsum("hd,hdw->hw", query, to_key)
        of_sep = (probes @ sep).expand(len(betas), -1)[..., None]
        logits = torch.cat([of_sep, tokens.dot(probes).flatten(2)], dim=-1)
        weights = (logits + counts.log()[:, None]).softmax(dim=-1)
        dropped = functional.dropout(weights, layer.self_attn.dropout, self.training)
        read = tokens.weighted_sum(dropped[..., 1:].unflatten(-1, betas.shape[1:]))
        read = read + dropped[..., :1] * sep
        values = torch.einsum("bhw,hdw->bhd", read, to_value) + value_bias

        attended = layer.self_attn.out_proj(values.flatten(1))
        state = layer.norm1(cls + layer.dropout1(attended))
        hidden = layer.dropout(layer.activation(layer.linear1(state)))
        state = layer.norm2(state + layer.dropout2(layer.linear2(hidden)))
        return self.head(state)[:, 0], weights[..., 1:].unflatten(-1, betas.shape[1:])

    def within_trials(self, betas: Tensor, conditions: Tensor, phases: int) -> Tensor:
        """(heads, tokens, tokens): how one sequence's tokens attend to those of their own trial.

        Each trial's rows are scaled to sum to one, and averaged over the trials that have both
        tokens. A trial has `phases` x regions tokens.
        """
        tokens = self.embed(betas, conditions)[0].unflatten(0, (-1, phases)).flatten(1, 2)
        present = betas.isfinite().reshape(tokens.shape[:2])
        pairs = present[:, :, None] & present[:, None, :]
        (to_query, to_key, _), (query_bias, _, _) = self._projections()
        maps = []
        for of_query, of_key, bias in zip(to_query, to_key, query_bias, strict=True):
            logits = (tokens @ of_query.T + bias) @ (tokens @ of_key.T).mT / math.sqrt(len(bias))
            weights = logits.masked_fill(~pairs, -math.inf).softmax(dim=-1)
            maps.append(weights.nansum(dim=0) / pairs.sum(dim=0))
        return torch.stack(maps)

    def _projections(self) -> tuple[Tensor, Tensor]:
        """(3, heads, width / heads, width) weights of query, key and value, and their biases."""
        attention = self.layer.self_attn
        shape = (3, attention.num_heads, attention.head_dim)
        return attention.in_proj_weight.unflatten(0, shape), attention.in_proj_bias.unflatten(
            0, shape
        )


class _Tokens:
    """The tokens of `TrialEncoder.embed`, kept as their parts, since only two sums are needed.

    With the parts centred, a token is gain * s * (beta * value + event + region) + bias, where
    1 / s^2 is the mean square of the bracket. That follows from the parts' dot products, so no
    array has both a token and a width axis.
    """

    def __init__(
        self, betas: Tensor, value: Tensor, events: Tensor, regions: Tensor, norm: nn.LayerNorm
    ) -> None:
        """`value` is (width,), `events` (batch, events, width), `regions` (regions, width)."""
        value, events, regions = (p - p.mean(-1, keepdim=True) for p in (value, events, regions))
        squares = events.square().sum(-1, keepdim=True) + regions.square().sum(-1)
        squares = squares + 2 * events @ regions.T
        with_value = (events @ value)[..., None] + regions @ value
        squares = squares + betas * (2 * with_value + betas * (value @ value))
        self.scales = (squares.clamp(min=0) / len(value) + norm.eps).rsqrt()[:, None]
        self.betas, self.bias = betas[:, None], norm.bias
        self.value, self.events, self.regions = (p * norm.weight for p in (value, events, regions))

    def dot(self, probes: Tensor) -> Tensor:
        """(batch, heads, events, regions) products with (heads, width) probes."""
        parts = (probes @ self.events.mT)[..., None] + (probes @ self.regions.T)[:, None]
        parts = parts + self.betas * (probes @ self.value)[:, None, None]
        return self.scales * parts + (probes @ self.bias)[:, None, None]

    def weighted_sum(self, weights: Tensor) -> Tensor:
        """(batch, heads, width) from (batch, heads, events, regions) weights."""
        scaled = weights * self.scales
        total = scaled.sum(dim=3) @ self.events + scaled.sum(dim=2) @ self.regions
        total = total + (scaled * self.betas).sum(dim=(2, 3))[..., None] * self.value
        return total + weights.sum(dim=(2, 3))[..., None] * self.bias
