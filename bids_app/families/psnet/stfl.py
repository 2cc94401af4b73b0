"""STFL, the part of PS-NET that reads the parcel series by graph convolutions at three scales."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

SCALES = 3
# Each scale has this many times fewer regions than the one before.
_COARSER = 3
_EMBEDDING = 4


class GraphBranch(nn.Module):
    """One scale. Each layer is a gated temporal convolution and then a graph convolution,

        H <- tanh(conv(H)) sigmoid(conv(H)),    H <- relu(A H W),    A = I + softmax(relu(E1 E2)).

    Layer l has two taps, 2^l volumes apart. It is evaluated at every second of its time points,
    which are all that the next layer's dilation reads.
    """

    def __init__(self, regions: int, channels: int, layers: int) -> None:
        super().__init__()
        self.sources = nn.Parameter(0.5 * torch.randn(regions, _EMBEDDING))
        self.targets = nn.Parameter(0.5 * torch.randn(_EMBEDDING, regions))
        widths = [1] + [channels] * (layers - 1)
        self.gates: Any = nn.ModuleList(nn.Linear(2 * width, 2 * channels) for width in widths)
        self.mixes = nn.ModuleList(nn.Linear(channels, channels) for _ in widths)

    def affinity(self) -> Tensor:
        """relu(E1 E2). The L1 penalty is on this, since each row of A sums to 2 whatever E is."""
        return functional.relu(self.sources @ self.targets)

    def adjacency(self) -> Tensor:
        shares = self.affinity().softmax(dim=1)
        return torch.eye(len(shares), device=shares.device) + shares

    def forward(self, series: Tensor) -> Tensor:
        """(regions, batch, channels) means over time, from (regions, batch, volumes)."""
        hidden, adjacency = series[..., None], self.adjacency()
        for gate, mix in zip(self.gates, self.mixes, strict=True):
            if (steps := hidden.shape[2] // 2) == 0:
                hidden, steps = hidden.repeat(1, 1, 2, 1), 1
            pairs = hidden[:, :, : 2 * steps].reshape(*hidden.shape[:2], steps, -1)
            values, gates = (
                functional.linear(pairs, weight, bias)
                for weight, bias in zip(gate.weight.chunk(2), gate.bias.chunk(2), strict=True)
            )
            hidden = values.tanh() * gates.sigmoid()
            hidden = functional.relu(mix((adjacency @ hidden.flatten(1)).view_as(hidden)))
        return hidden.mean(dim=2)


class AtlasLearner(nn.Module):
    """Gives each of a person's networks the mean of its parcels' features at each scale."""

    regions: Tensor
    branches: Any  # A ModuleList of GraphBranch.

    def __init__(self, parcels: int, networks: int, channels: int, layers: int) -> None:
        super().__init__()
        self.register_buffer("regions", torch.zeros(SCALES, parcels, dtype=torch.int64))
        self.branches = nn.ModuleList(
            GraphBranch(count, channels, layers) for count in region_counts(parcels)
        )
        self.width = SCALES * channels
        # It serves the training of this part alone: the score is AWS's.
        self.head = nn.Linear(networks * self.width, 1)

    def forward(self, series: Tensor, maps: Tensor) -> Tensor:
        """(batch, networks, width) from (batch, volumes, parcels) series and maps by parcel."""
        by_parcel, features = series.permute(2, 0, 1), []
        for branch, regions in zip(self.branches, self.regions, strict=True):
            members = functional.one_hot(regions).T.to(series.dtype)
            merged = (members / members.sum(1, keepdim=True)) @ by_parcel.flatten(1)
            features.append(branch(merged.unflatten(1, by_parcel.shape[1:]))[regions])
        shares = maps / maps.sum(dim=-1, keepdim=True).clamp_min(1e-6)
        return shares @ torch.cat(features, dim=-1).transpose(0, 1)

    def score(self, features: Tensor) -> Tensor:
        return self.head(functional.layer_norm(features, features.shape[1:]).flatten(1))[:, 0]

    def penalty(self) -> Tensor:
        return torch.stack([branch.affinity().mean() for branch in self.branches]).sum()

    def column_sums(self) -> Tensor:
        """(parcels,): how much the graphs read each parcel's regions; one on average."""
        pairs = zip(self.branches, self.regions, strict=True)
        return torch.stack([b.adjacency().sum(0)[regions] / 2 for b, regions in pairs]).mean(0)


def region_counts(parcels: int) -> list[int]:
    return [max(parcels // _COARSER**scale, 1) for scale in range(SCALES)]


def merge_parcels(profiles: np.ndarray) -> np.ndarray:
    """(scales, parcels): each one's region, by Ward's clustering of (parcels, any) profiles."""
    from scipy.cluster import hierarchy

    tree = hierarchy.ward(profiles)
    coarser = [hierarchy.cut_tree(tree, count)[:, 0] for count in region_counts(len(profiles))[1:]]
    return np.stack([np.arange(len(profiles)), *coarser])
