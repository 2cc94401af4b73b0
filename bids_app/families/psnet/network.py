"""PS-NET's three parts, joined."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bids_app.families.psnet.locations import Locations, NetworkInput
from bids_app.models.selective_scan import Mamba
from bids_app.models.series import standardised

# MERGED: STFL, the part of PS-NET that reads the atlas's series at three scales.

SCALES = 3
# Each scale has this many times fewer regions than the one before.
_COARSER = 3
_EMBEDDING = 4


def region_counts(parcels: int) -> list[int]:
    return [max(parcels // _COARSER**scale, 1) for scale in range(SCALES)]


def merge_parcels(profiles: np.ndarray) -> np.ndarray:
    """(scales, parcels): each one's region, by Ward's clustering of (parcels, any) profiles."""
    from scipy.cluster import hierarchy

    tree = hierarchy.ward(profiles)
    coarser = [hierarchy.cut_tree(tree, count)[:, 0] for count in region_counts(len(profiles))[1:]]
    return np.stack([np.arange(len(profiles)), *coarser])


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


# MERGED: FNL, the part of PS-NET that learns a person's maps.
# MERGED:
# MERGED: Series X are (batch, volumes, locations), standardised, and zero where a location is
# MERGED: uncovered.
# MERGED: Maps V are (batch, networks, locations), and their time courses U (batch, volumes,
# MERGED: networks).

# Values of the hidden layer that exist at once, when nothing is being trained.
_BLOCK = 2**20
# The prior starts with the weight of so many volumes, plus this share of the run's.
_PRIOR_VOLUMES, _PRIOR_SHARE = 20.0, 0.1
_OFFSET_UNIT = 0.1
_RIDGE = 1e-5


def covered(series: Tensor) -> Tensor:
    """(batch, 1, locations) bool."""
    return series.amax(dim=1, keepdim=True) > 0


def within_reach(series: Tensor, maps: Tensor) -> Tensor:
    """The (networks, locations) maps where each run has a signal.

    A network vanishes, and is zero, if the run covers less than half of its squared weights.
    """
    seen = maps * covered(series)
    return seen * (seen.square().sum(-1) >= maps.square().sum(-1) / 2)[..., None]


def decorrelated(courses: Tensor) -> Tensor:
    """U (U'U / volumes)^(-1/2): the nearest uncorrelated time courses of unit variance."""
    values, vectors = torch.linalg.eigh((courses.mT @ courses).double() / courses.shape[1])
    roots = values.clamp_min(_RIDGE * values[:, -1:]).sqrt()
    return courses @ (vectors / roots[:, None] @ vectors.mT).float()


def time_courses(series: Tensor, maps: Tensor) -> Tensor:
    """The U that minimises |X - U V|^2. It is zero for a map that is."""
    return series @ _solve(maps @ maps.mT, maps).mT


def dual_regression(series: Tensor, maps: Tensor) -> Tensor:
    """The signed maps that fit X best, given the time courses of `maps`."""
    courses = time_courses(series, maps)
    return _solve(courses.mT @ courses, courses.mT @ series)


def explained_variance(series: Tensor, maps: Tensor) -> Tensor:
    """(batch,): 1 - |X - U V|^2 / |X|^2, with U by least squares."""
    projected = series @ maps.mT
    explained = projected * _solve(maps @ maps.mT, projected.mT).mT
    return explained.sum((1, 2)) / torch.linalg.matrix_norm(series).square()


def hoyer(maps: Tensor) -> Tensor:
    """The mean of |v|_1 / |v|_2 over maps v, in units of a flat map's: lower is sparser."""
    ratios = maps.sum(-1) / torch.linalg.vector_norm(maps, dim=-1).clamp_min(1e-6)
    return ratios.mean() / math.sqrt(maps.shape[-1])


def _solve(gram: Tensor, right: Tensor) -> Tensor:
    """gram^-1 right, with a ridge that is just large enough for empty or equal maps."""
    identity = torch.eye(gram.shape[-1], device=gram.device)
    size = gram.detach().diagonal(dim1=-2, dim2=-1).mean(-1)[..., None, None]
    return torch.linalg.inv(gram + (_RIDGE * size + 1e-12) * identity) @ right


class TemporalEncoder(nn.Module):
    """Mamba blocks along time, the same for every series. Untrained, it changes nothing.

    Each series is read forwards and backwards, so the direction of time does not matter.
    """

    def __init__(self, blocks: int, width: int, states: int) -> None:
        super().__init__()
        self.embed = nn.Linear(1, width)
        self.blocks = nn.ModuleList(Mamba(width, states, 1, kernel=5) for _ in range(blocks))
        self.read = nn.Linear(width, 1, bias=False)
        nn.init.zeros_(self.read.weight)

    def forward(self, series: Tensor) -> Tensor:
        """(batch, volumes, series), each of about unit variance, to the same shape."""
        if not self.blocks:
            return series
        batch, volumes, _ = series.shape
        step = max(_BLOCK // (2 * batch * volumes * self.embed.out_features), 1)
        return torch.cat([self._encode(part) for part in series.split(step, dim=2)], dim=2)

    def _encode(self, series: Tensor) -> Tensor:
        rows = series.mT.flatten(0, 1)
        start = hidden = self.embed(torch.cat([rows, rows.flip(1)])[..., None])
        for block in self.blocks:
            hidden = hidden + block(hidden)
        forwards, backwards = self.read(hidden - start)[..., 0].chunk(2)
        return series + (forwards + backwards.flip(1)).view_as(series.mT).mT


class NetworkLearner(nn.Module):
    """From the cohort's maps V0 to a person's.

    The encoder turns the time courses U of V0 into Z, and may also filter each location's series.
    Pooling over time then gives a change to the maps,

        W = V0 + (Z'U + L)^-1 Z'(X - U V0),    V = relu(W + a m + b),

    where m is the mean of W's maps. Each network has a learned prior weight L, in volumes plus a
    share of the run's length, and learned a and b, which set how much of it the relu cuts off.
    With Z = U and L = 0, W is dual regression. Further rounds start from the time courses of the
    last W, with what the encoder added to the first.
    """

    def __init__(self, networks: int, rounds: int, encoder: TemporalEncoder, every: bool) -> None:
        super().__init__()
        self.encoder, self.every_location = encoder, every
        self.log_prior = nn.Parameter(torch.zeros(rounds, 2, networks))
        self.lift = nn.Parameter(torch.zeros(networks, 1))
        self.offset = nn.Parameter(torch.zeros(networks, 1))

    def forward(self, series: Tensor, start: Tensor) -> Tensor:
        """`start` is V0 as `within_reach` gives it. A map that is zero there stays so."""
        present = covered(series) & start.any(dim=2, keepdim=True)
        courses = time_courses(series, start)
        power = courses.detach().square().mean(1, keepdim=True).clamp_min(1e-12)
        added = power.sqrt() * self.encoder(courses / power.sqrt()) - courses
        if self.every_location:
            series = self.encoder(series)
        maps = start
        for number, (fixed, share) in enumerate(self.log_prior.exp()):
            if number:
                courses = time_courses(series, maps)
            encoded = (courses + added).mT
            gram = encoded @ courses
            volumes = _PRIOR_VOLUMES * fixed + _PRIOR_SHARE * share * series.shape[1]
            prior = torch.diag_embed(volumes * power[:, 0])
            maps = start + _solve(gram + prior, encoded @ series - gram @ start)
        lifted = maps + self.lift * maps.mean(dim=1, keepdim=True) + _OFFSET_UNIT * self.offset
        return functional.relu(lifted) * present


# MERGED: PS-NET's three parts, joined.


class Network(nn.Module):
    """All that is stored of AWS are means and weights over the cohort, and nothing of a person.

    A network's features are each parcel's correlation with its time course, and then STFL's.
    """

    cohort_maps: Tensor
    feature_means: Tensor
    weights: Tensor
    importance: Tensor
    intercept: Tensor

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        networks, parcels = settings["networks"], len(settings["labels"])
        self.labels: list[str] = settings["labels"]
        self.locations = Locations(settings["location_count"], parcels)
        self.register_buffer("cohort_maps", torch.zeros(networks, settings["location_count"]))
        self.fnl = self.stfl = None
        if settings["fnl"]:
            encoder = TemporalEncoder(settings["blocks"], settings["width"], settings["states"])
            every = settings["encode_locations"]
            self.fnl = NetworkLearner(networks, settings["rounds"], encoder, every)
        if settings["stfl"]:
            self.stfl = AtlasLearner(parcels, networks, settings["channels"], settings["layers"])
        for name in ("feature_means", "weights", "importance"):
            width = parcels + (self.stfl.width if self.stfl else 0)
            self.register_buffer(name, torch.zeros(networks, width))
        self.register_buffer("intercept", torch.zeros(()))

    def start(self, series: Tensor) -> Tensor:
        return within_reach(series, self.cohort_maps)

    def maps(self, series: Tensor) -> Tensor:
        """(batch, networks, locations) from (batch, volumes, locations)."""
        return self.fnl(series, self.start(series)) if self.fnl else self.start(series)

    def parcel_series(self, prepared: NetworkInput, volumes: np.ndarray) -> Tensor:
        """(1, volumes, parcels) in the model's order, standardised; zero where uncovered."""
        position = {name: column for column, name in enumerate(prepared.run.labels)}
        series = prepared.run.series[volumes][:, [position[name] for name in self.labels]]
        scores = standardised(series, np.ones(len(volumes), bool))
        return torch.as_tensor(scores, device=self.intercept.device)[None]

    def atlas_features(self, parcel_series: Tensor, series: Tensor, maps: Tensor) -> Tensor:
        assert self.stfl
        return self.stfl(parcel_series, self.locations.by_parcel(maps, covered(series)))

    def features(self, prepared: NetworkInput) -> Tensor:
        """(networks, features) of a whole run; NaN for an uncovered parcel or a lost network."""
        volumes = np.flatnonzero(prepared.run.kept)
        series = self.locations.series(prepared, volumes)
        maps, parcels = self.maps(series), self.parcel_series(prepared, volumes)
        courses = decorrelated(time_courses(series, maps))
        features = (courses.mT @ parcels / len(volumes)).where(covered(parcels), torch.nan)
        if self.stfl:
            features = torch.cat([features, self.atlas_features(parcels, series, maps)], dim=-1)
        return features.where(maps.any(dim=-1, keepdim=True), torch.nan)[0]

    def score(self, features: Tensor) -> Tensor:
        """AWS's score. A missing feature counts as the training people's mean."""
        return ((features - self.feature_means) * self.weights).nansum() + self.intercept

    def network_importance(self) -> np.ndarray:
        """(networks,) shares of the classifier's L1 norm, in SDs of the features (S2)."""
        return _shares(self.importance.sum(dim=1))

    def time_importance(self, prepared: NetworkInput) -> np.ndarray:
        """(kept volumes,) shares of the mean over networks of |d score / d U[t, k]| (S3).

        The score is linear in the decorrelated time courses U, so this is |X[t] . w_k|. The
        gradient of the loss is that of the score times one number, which needs the label.
        """
        parcels = self.parcel_series(prepared, np.flatnonzero(prepared.run.kept))[0]
        return _shares((parcels @ self.weights[:, : len(self.labels)].T).abs().mean(dim=1))

    def regional_importance(self) -> np.ndarray:
        """(parcels,) shares of the column sums of STFL's graphs times the parcel's |w| (S5)."""
        sizes = self.importance[:, : len(self.labels)].norm(dim=0)
        return _shares(sizes * self.stfl.column_sums() if self.stfl else sizes)


def _shares(values: Tensor) -> np.ndarray:
    return (values / values.sum().clamp_min(1e-30)).detach().cpu().numpy()
