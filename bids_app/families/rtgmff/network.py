"""The paper's hybrid frequency-spatial encoder, from a picture to a token for each patch."""

import math

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import rankdata
from torch import Tensor, nn
from torch.nn import functional

from bids_app.models.selective_scan import Mamba

# MERGED: The paper's hybrid frequency-spatial encoder, from a picture to a token for each patch.

_DIRECTIONS = 4


def haar(picture: Tensor) -> Tensor:
    """One orthonormal level: (batch, c, h, w) to (batch, 4 c, h / 2, w / 2), the means first."""
    a, b, c, d = (picture[..., row::2, column::2] for row in (0, 1) for column in (0, 1))
    return torch.cat([a + b + c + d, a - b + c - d, a + b - c - d, a - b - c + d], dim=1) / 2


class WaveletMamba(nn.Module):
    """Equations 4 to 6: (batch, channels, h, w) to (batch, width, h / 2, w / 2).

    The coefficients of all levels form one sequence. Its four projections are scanned along rows
    and along columns, each forwards and backwards.
    """

    def __init__(self, channels: int, width: int, levels: int, states: int) -> None:
        super().__init__()
        self.embed = nn.ModuleList(nn.Conv2d(4 * channels, width, 1) for _ in range(levels))
        self.divide = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.scan = Mamba(width // _DIRECTIONS, states)
        self.feed_forward = nn.Sequential(
            nn.Conv2d(width, width, 1),
            nn.Conv2d(width, width, 3, padding=1, groups=width),
            nn.GELU(),
            nn.Conv2d(width, width, 1),
        )

    def forward(self, picture: Tensor) -> Tensor:
        levels = []
        for embed in self.embed:
            bands = haar(picture)
            levels.append(embed(bands))
            picture = bands[:, : picture.shape[1]]
        sequence = torch.cat([level.flatten(2) for level in levels], dim=2).transpose(1, 2)
        orders = _scan_orders(levels)
        parts = self.divide(sequence).chunk(_DIRECTIONS, dim=2)
        turned = torch.cat([part[:, order] for part, order in zip(parts, orders, strict=True)])
        scanned = zip(self.scan(turned).chunk(_DIRECTIONS), orders, strict=True)
        sequence = sequence + torch.cat([part[:, order.argsort()] for part, order in scanned], 2)
        pieces = sequence.transpose(1, 2).split([level[0, 0].numel() for level in levels], dim=2)
        merged = torch.stack(
            [
                functional.interpolate(piece.reshape(level.shape), levels[0].shape[2:])
                for piece, level in zip(pieces, levels, strict=True)
            ]
        ).sum(dim=0)
        return merged + self.feed_forward(merged)


class CrossScaleAttention(nn.Module):
    """Equations 7 and 8: what (batch, width, h, w) patches take from the wavelet branch.

    Group norm stands for the paper's batch norm, so that no score depends on its batch.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.queries = nn.Sequential(nn.GroupNorm(1, width), nn.Conv2d(width, width, 2, stride=2))
        self.local = nn.Sequential(
            nn.Conv2d(width, width // 2, 1),
            nn.Conv2d(width // 2, width // 2, 3, padding=1),
            nn.GroupNorm(1, width // 2),
            nn.ReLU(),
            nn.AvgPool2d(2),
        )
        self.keys_and_values = nn.Linear(width // 2, 2 * width)
        with torch.no_grad():  # Values of zero: at first the patches stay as they are.
            self.keys_and_values.weight[width:] = self.keys_and_values.bias[width:] = 0

    def forward(self, patches: Tensor, wavelets: Tensor) -> Tensor:
        queries = self.queries(patches)
        keys, values = self.keys_and_values(_tokens(self.local(wavelets))).chunk(2, dim=2)
        taken = functional.scaled_dot_product_attention(_tokens(queries), keys, values)
        return functional.interpolate(taken.mT.reshape(queries.shape), patches.shape[2:])


class PictureEncoder(nn.Module):
    """(batch, channels, side, 2 side) to (batch, patches, width). Either branch may be absent."""

    def __init__(self, channels: int, settings: dict) -> None:
        super().__init__()
        width, self.patch = settings["width"], settings["patch"]
        self.patches = 2 * (settings["side"] // self.patch) ** 2
        self.wavelets = self.cross = self.transformer = None
        if settings["wavelets"]:
            self.wavelets = WaveletMamba(channels, width, settings["levels"], settings["states"])
        if settings["transformer"]:
            self.embed = nn.Conv2d(channels, width, self.patch, stride=self.patch)
            nn.init.orthogonal_(self.embed.weight)
            self.positions = nn.Parameter(0.02 * torch.randn(self.patches, width))
            self.cross = CrossScaleAttention(width) if self.wavelets else None
            layers = [_layer(width, settings["heads"]) for _ in range(settings["layers"])]
            self.transformer = nn.Sequential(*layers)

    def forward(self, picture: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        """`scale` and `shift` are FiLM's, (batch, 1, width)."""
        wavelets = self.wavelets(picture) if self.wavelets else picture
        if self.transformer is None:
            return scale * _tokens(functional.avg_pool2d(wavelets, self.patch // 2)) + shift
        patches = self.embed(picture)
        if self.cross:
            patches = patches + self.cross(patches, wavelets)
        return self.transformer(scale * _tokens(patches) + shift + self.positions)


def _layer(width: int, heads: int) -> nn.Module:
    """It starts as the identity, so that the frozen first epochs probe the patches themselves."""
    layer = nn.TransformerEncoderLayer(
        width, heads, 2 * width, 0.0, "gelu", batch_first=True, norm_first=True
    )
    for last in (layer.self_attn.out_proj, layer.linear2):
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.bias)
    return layer


def _tokens(maps: Tensor) -> Tensor:
    return maps.flatten(2).transpose(1, 2)


def _scan_orders(levels: list[Tensor]) -> list[Tensor]:
    """Four orders of the sequence of all levels' pixels."""
    sizes = [level[0, 0].numel() for level in levels]
    by_rows = torch.arange(sum(sizes), device=levels[0].device)
    pairs = zip(by_rows.split(sizes), levels, strict=True)
    by_columns = torch.cat([own.view(level.shape[2:]).T.flatten() for own, level in pairs])
    return [by_rows, by_columns, by_rows.flip(0), by_columns.flip(0)]


# MERGED: The paper's alignment module: picture and text in one space, and a score from both.

# The length of the first weights from an embedding to the score, and the size of a strong token.
_SCORE_LENGTH, _TEXT_SCALE = 2, 0.3
# Components this much smaller than the first do not count for the start.
_WEAKEST = 0.03


class Pooling(nn.Module):
    """Projects (batch, places, width) by the paper's W, and sums with a weight for each place.

    Places are the same regions in everyone, and a plain mean would forget which one stood out.
    The weights start at zero, so an untrained network adds no noise to the score. A patch holds
    many regions, and has a weight for each of its `channels`. A phrase has just one: with more,
    the network learns each region's six tokens by heart.
    """

    def __init__(self, places: int, width: int, channels: int) -> None:
        super().__init__()
        self.projection = nn.Parameter(nn.init.orthogonal_(torch.empty(width, width)))
        self.weights = nn.Parameter(torch.zeros(places, channels))

    def forward(self, projected: Tensor) -> Tensor:
        return (self.weights * projected).sum(dim=1)

    def gram(self) -> Tensor:
        return self.projection.T @ self.projection


class Head(nn.Module):
    """Reads both embeddings and their cosine. Without `text`, only the picture's.

    `offset` is added to every element of both embeddings for their cosine, since they start at
    zero, where it is undefined. The paper's equation 10 has none.
    """

    def __init__(self, patches: int, width: int, regions: int, text: bool, offset: float) -> None:
        super().__init__()
        self.offset = offset
        self.picture = Pooling(patches, width, channels=width)
        self.text = Pooling(regions, width, channels=1) if text else None
        inputs = 2 * width + 1 if self.text else width
        self.linear = nn.Linear(inputs, 1)
        with torch.no_grad():  # Equal sizes, so that every weight of the pooling learns alike.
            self.linear.weight.copy_(self.linear.weight.sign() * _SCORE_LENGTH / width**0.5)
        self.hidden = nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, 1))
        for last in (self.linear.bias, *self.hidden[-1].parameters()):
            nn.init.zeros_(last)

    def forward(
        self, patches: Tensor, phrases: Tensor, tokens: Tensor, shown: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(batch,) scores and cosines.

        Parameters
        ----------
        patches : (batch, patches, width)
        phrases : (regions, 6, width)
            The embedding of every token.
        tokens : (batch, regions)
            Each region's place in `phrases`, or 6 for none.
        shown : (batch, regions, 1)
            Dropout's factors.
        """
        picture = self.picture(patches @ self.picture.projection)
        read, cosine = picture, picture.new_ones(len(picture))
        if self.text:
            table = functional.pad(phrases @ self.text.projection, (0, 0, 0, 1))
            text = self.text(shown * table[torch.arange(len(table), device=table.device), tokens])
            cosine = functional.cosine_similarity(picture + self.offset, text + self.offset)
            read = torch.cat([picture, text, cosine[:, None] - 1], dim=1)
        return (self.linear(read) + self.hidden(read)).squeeze(1), cosine

    @torch.no_grad()
    def start_text(self, embeddings: Tensor, centre_regions: bool) -> Tensor:
        """The `phrases` for (regions, 6, any width) embeddings, to which the score is turned.

        They are principal components. `centre_regions` first subtracts each region's mean, which
        removes its name and leaves what differs between people. BERT tells strengths apart far
        better than directions, so a random start would read mostly noise. The score starts along
        the order of the six instead.
        """
        assert self.text
        width = len(self.text.projection)
        mean = embeddings.mean(dim=1 if centre_regions else (0, 1), keepdim=True)
        centred = (embeddings - mean).flatten(0, 1)
        components = centred @ torch.linalg.svd(centred, full_matrices=False).Vh[:width].T
        components = functional.pad(components, (0, width - components.shape[1]))
        order = torch.linspace(-1, 1, 6).to(centred).repeat(len(embeddings))
        axis = torch.linalg.pinv(components, rtol=_WEAKEST) @ order
        weights = _SCORE_LENGTH * functional.normalize(axis, dim=0) @ self.text.projection
        self.linear.weight[0, width:-1] = weights
        return (_TEXT_SCALE * axis.norm() * components).unflatten(0, (-1, 6))

    def gram_penalty(self) -> Tensor | float:
        """Equation 11."""
        return (self.picture.gram() - self.text.gram()).square().sum() if self.text else 0.0


# MERGED: A fixed 2D picture of any atlas, with the hemispheres side by side.


def least_side(parcels: int, multiple: int) -> int:
    """The height of the smallest picture, twice as wide as high, with a pixel for each parcel."""
    return multiple * math.ceil(math.sqrt(parcels / 2) / multiple)


def paint_layout(coordinates: np.ndarray | None, parcels: int, side: int) -> np.ndarray:
    """The parcel at each pixel of the smallest picture that can be enlarged to (side, 2 side).

    All parcels get equally many pixels, give or take one. They are assigned so that their summed
    squared distance from their parcels' `flattened` centroids is least. Parcels without a centroid
    take what is left, and an atlas without any is laid out in the order of its table.
    """
    small = next(n for n in range(1, side + 1) if side % n == 0 and 2 * n * n >= parcels)
    seats = np.arange(2 * small**2) * parcels // (2 * small**2)
    if coordinates is not None:
        pixels = (np.argwhere(np.ones((small, 2 * small))) + 0.5) / small
        distances = np.nan_to_num(cdist(pixels, flattened(coordinates), "sqeuclidean"))
        seats = seats[linear_sum_assignment(distances[:, seats])[1]]
    return seats.reshape(small, -1)


def flattened(coordinates: np.ndarray) -> np.ndarray:
    """(parcels, 2) rows from 0 to 1 and columns from 0 to 2, of (parcels, 3) MNI centroids.

    Each hemisphere is seen from its side and unfolded, in an azimuthal projection about its
    centre: the lateral wall lies in the middle, the medial wall at the rim, and the top is up.
    """
    places = np.full((len(coordinates), 2), np.nan)
    for half, members in enumerate([coordinates[:, 0] < 0, coordinates[:, 0] >= 0]):
        if members.any():
            x, y, z = (coordinates[members] - coordinates[members].mean(axis=0)).T
            outward = 2 * half - 1
            radius, angle = np.arctan2(np.hypot(y, z), outward * x), np.arctan2(z, outward * y)
            unfolded = np.column_stack([-radius * np.sin(angle), radius * np.cos(angle)])
            places[members] = (rankdata(unfolded, axis=0) - 0.5) / len(x) + [0, half]
    return places
