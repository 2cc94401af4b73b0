"""The read-out of `portable`: ridge regression on attention logits, in tangent space.

A run's similarities are pooled onto anchors, scaled to correlations and shrunk toward the identity.
The upper triangle of their matrix logarithm is the vector of features.
"""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bids_app.families.mbbn.portable import anchors
from bids_app.models.ridge import feature_table, fit_ridge

_RUNS_FOR_OFFSETS = 100


class TangentReadout(nn.Module):
    """A weight for each pair of anchors. `ridge.fit_ridge` sets them, not gradient steps."""

    centre: Tensor
    weight: Tensor
    intercept: Tensor
    band_offsets: Tensor
    pairs: Tensor

    def __init__(self, n_anchors: int, shrinkage: float) -> None:
        super().__init__()
        self.shrinkage = shrinkage
        self.register_buffer("pairs", torch.triu_indices(n_anchors, n_anchors, 1), persistent=False)
        self.register_buffer("centre", torch.zeros(self.pairs.shape[1]))
        self.register_buffer("weight", torch.zeros(self.pairs.shape[1]))
        self.register_buffer("intercept", torch.zeros(()))
        self.register_buffer("band_offsets", torch.zeros(3))

    def _tangent(self, pooled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The tangent vector, the secant of the logarithm, and the factors that gave its input."""
        identity = torch.eye(len(pooled), device=pooled.device)
        scale = pooled.diagonal().clamp(min=1e-12).rsqrt()
        factors = (1 - self.shrinkage) * scale[:, None] * scale * (1 - identity)
        logarithm, secant = _MatrixLogarithm.apply(identity + factors * pooled)
        return logarithm[self.pairs[0], self.pairs[1]], secant, factors

    def features(self, similarity: Tensor, pooling: Tensor) -> np.ndarray:
        """(pairs,) from a (parcels, parcels) similarity and its (anchors, parcels) pooling."""
        return self._tangent(pooling @ similarity @ pooling.T)[0].cpu().numpy()

    def present(self, pooling: Tensor) -> Tensor:
        """(pairs,) bool: where both anchors have a signal. Other pairs count as average."""
        reached = pooling.any(1)
        return reached[self.pairs[0]] & reached[self.pairs[1]]

    def forward(self, similarities: Tensor, pooling: Tensor) -> tuple[Tensor, Tensor]:
        """The score of the sum of (3, parcels, parcels) similarities, and (3,) band scores.

        The score is the mean of the band scores: each holds what its band adds along the straight
        path from no connectivity to this run's.
        """
        pooled = pooling @ similarities @ pooling.T
        tangent, secant, factors = self._tangent(pooled.sum(0))
        weight = self.weight * self.present(pooling)
        score = weight @ (tangent - self.centre) + self.intercept
        with torch.no_grad():
            parts = secant @ (factors * pooled)
            shares = 3 * ((parts + parts.mT) / 2)[:, self.pairs[0], self.pairs[1]] @ weight
        return score, score + shares - shares.mean() - self.band_offsets


class _MatrixLogarithm(torch.autograd.Function):
    """The logarithm of a positive definite matrix.

    The gradient of `eigh` is infinite where eigenvalues repeat, as they do in any run with fewer
    volumes than anchors. That of the logarithm is not: it takes divided differences.
    """

    @staticmethod
    def forward(ctx: Any, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """The logarithm L, and the matrix S with L = S @ (matrix - I), which has no gradient."""
        values, vectors = torch.linalg.eigh(matrix)
        ctx.save_for_backward(values, vectors)
        secant = (vectors * _log_slope(values, values.new_ones(()))) @ vectors.T
        ctx.mark_non_differentiable(secant)
        return (vectors * values.log()) @ vectors.T, secant

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        values, vectors = ctx.saved_tensors
        rotated = vectors.T @ gradients[0] @ vectors
        return vectors @ (rotated * _log_slope(values[:, None], values)) @ vectors.T


def _log_slope(a: Tensor, b: Tensor) -> Tensor:
    """(log a - log b) / (a - b), also where a meets b."""
    excess = (a - b) / b
    return torch.where(excess == 0, 1.0, excess.log1p() / excess) / b


@dataclass(frozen=True)
class ReadoutInput:
    """A run's weighted (3, parcels, parcels) similarities and its (anchors, parcels) pooling."""

    similarities: Tensor
    pooling: np.ndarray
    labels: tuple[str, ...]


def fit_readout(
    readout: TangentReadout,
    points: np.ndarray,
    read: Callable[[int], ReadoutInput],
    targets: np.ndarray,
    people: np.ndarray,
    relatives: np.ndarray,
    binary: bool,
    random_atlases: int,
    focus: float,
) -> np.ndarray:
    """Set the weights of `readout`, whose anchors are `points`, from runs 0, 1, ... of `read`.

    With `random_atlases`, each person's first run is also seen through one of that many random
    parcellations. The mean within-person shift between atlases is projected out of the weights, so
    that the atlas does not move the score. Returns each run's cross-validated score, from a fit
    without its person and their relatives.
    """
    rng = np.random.default_rng(int(torch.randint(2**31, ())))
    extra = np.sort(np.unique(people, return_index=True)[1]) if random_atlases else np.zeros(0, int)
    sources = np.concatenate([np.arange(len(people)), extra])
    copies = {int(row): len(people) + number for number, row in enumerate(extra)}
    features = feature_table(len(sources), len(readout.weight))
    reached = np.zeros((len(sources), len(points)), bool)
    atlases: list[object] = [None] * len(sources)
    random_poolings: dict[object, np.ndarray] = {}

    def add(row: int, atlas: object, similarity: Tensor, pooling: np.ndarray) -> None:
        features[row] = readout.features(similarity, similarity.new_tensor(pooling))
        atlases[row], reached[row] = atlas, pooling.any(1)

    for row in range(len(people)):
        reading = read(row)
        similarity, atlas = reading.similarities.sum(0), hash(reading.labels)
        add(row, atlas, similarity, reading.pooling)
        if row in copies:
            key = copies[row] % random_atlases
            if key not in random_poolings:
                centroids, shares = anchors.random_atlas(points, rng)
                usable = np.ones(len(shares), bool)
                random_poolings[key] = anchors.pooling(centroids, usable, points) @ shares
            add(copies[row], key, similarity, random_poolings[key] @ reading.pooling)

    pairs = readout.pairs.cpu().numpy()
    centre = _centre(features, reached, pairs)
    shifts = _atlas_shifts(features, atlases, people[sources])
    fit = fit_ridge(
        features,
        targets[sources],
        people[sources],
        binary,
        shifts,
        lambda w: _focus(w, pairs, focus),
        relatives[sources],
    )
    readout.centre.copy_(torch.as_tensor(centre))
    readout.weight.copy_(torch.as_tensor(fit.weights))
    readout.intercept.fill_(fit.intercept)
    _centre_band_scores(readout, read, rng.permutation(len(people))[:_RUNS_FOR_OFFSETS])
    return fit.unseen[: len(people)]


def _centre(features: np.ndarray, reached: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Centre each pair in place, over the rows that have the pair, and return the means."""
    counts = reached.T.astype(np.float32) @ reached
    centre = features.sum(0) / np.maximum(counts[pairs[0], pairs[1]], 1)
    for row, anchors_reached in zip(features, reached, strict=True):
        row -= centre
        row *= anchors_reached[pairs[0]] & anchors_reached[pairs[1]]
    return centre


def _atlas_shifts(features: np.ndarray, atlases: list[object], people: np.ndarray) -> np.ndarray:
    """(shifts, pairs): the mean change within people, from their first atlas to each other one."""
    first: dict[int, int] = {}
    changes = defaultdict(list)
    for row, person in enumerate(people):
        start = first.setdefault(person, row)
        if atlases[row] != atlases[start]:
            changes[atlases[start], atlases[row]].append((start, row))
    return np.array(
        [sum(features[b] - features[a] for a, b in rows) / len(rows) for rows in changes.values()]
    )


def _focus(weights: np.ndarray, pairs: np.ndarray, power: float) -> np.ndarray:
    """Raise the eigenvalues of the weights, as a matrix, to a power, keeping signs and norm.

    Effects concern whole networks, and so have few large eigenvalues; noise has many small ones.
    """
    matrix = np.zeros((pairs.max() + 1,) * 2, np.float32)
    matrix[pairs[0], pairs[1]] = weights
    values, vectors = np.linalg.eigh(matrix, "U")
    sizes = np.abs(values) / (np.abs(values).max() + 1e-30)
    focused = ((vectors * np.sign(values) * sizes**power) @ vectors.T)[pairs[0], pairs[1]]
    return focused * (np.linalg.norm(weights) / (np.linalg.norm(focused) + 1e-30))


def _centre_band_scores(
    readout: TangentReadout, read: Callable[[int], ReadoutInput], rows: np.ndarray
) -> None:
    """Give the three band scores the same mean."""
    readout.band_offsets.zero_()
    total = torch.zeros_like(readout.band_offsets)
    for reading in map(read, rows):
        score, by_band = readout(reading.similarities, total.new_tensor(reading.pooling))
        total += by_band - score
    readout.band_offsets.copy_(total / len(rows))
