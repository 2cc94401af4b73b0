"""Masks for pretraining: hub parcels, ranked by communicability, and windows of time."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bids_app.families.mbbn.recipe import MaskingRecipe
from bids_app.signals.bands import BandedRun
from bids_app.signals.run import BANDS

EDGE_THRESHOLD = 0.2


@dataclass(frozen=True)
class Mask:
    """What pretraining hides of one run: (3, parcels) and (volumes,) bool, True = hidden."""

    parcels: np.ndarray
    volumes: np.ndarray


class Masker:
    """Makes a run's mask. Hubs are ranked per atlas and band, over the runs given here."""

    def __init__(self, runs: Iterable[BandedRun], recipe: MaskingRecipe) -> None:
        self.recipe = recipe
        self.hubs: dict[tuple[str, ...], np.ndarray] = {}
        if recipe.masking == "random":
            return
        for banded in runs:
            scores = hub_scores(banded.bands[:, banded.run.kept])
            self.hubs[banded.run.labels] = self.hubs.get(banded.run.labels, 0) + scores

    def __call__(self, banded: BandedRun, rng: np.random.Generator) -> Mask:
        """At least one covered parcel is hidden, and at least one is not."""
        run, recipe = banded.run, self.recipe
        priority = rng.random((len(BANDS), len(run.labels)))
        if run.labels in self.hubs:
            priority = self.hubs[run.labels] * (1 if recipe.masking == "high" else -1)
        rank = np.where(run.covered, -priority, np.inf).argsort(1, kind="stable").argsort(1)
        covered = int(run.covered.sum())
        count = np.clip(round(recipe.masked_share * covered), 1, covered - 1)
        volumes = np.zeros(len(run.kept), bool)
        if length := recipe.masked_volumes:
            volumes = (np.arange(len(volumes)) + rng.integers(2 * length)) // length % 2 == 1
        return Mask(rank < count, volumes)


def hub_scores(bands: np.ndarray) -> np.ndarray:
    """(bands, parcels) shares of the communicability, from (bands, volumes, parcels).

    The graph joins parcels whose level-1 Haar approximations correlate beyond `EDGE_THRESHOLD`.
    Each band's shares sum to one, so that the densest graph does not decide a cohort's mean.
    """
    smooth = bands[:, :-1:2] + bands[:, 1::2]
    smooth = smooth - smooth.mean(1, keepdims=True)
    smooth /= np.maximum(np.linalg.norm(smooth, axis=1, keepdims=True), 1e-12)
    joined = (np.abs(smooth.mT @ smooth) > EDGE_THRESHOLD) & ~np.eye(bands.shape[2], dtype=bool)
    sums = communicability(joined.astype(np.float32))[0].sum(-1)
    return sums / sums.sum(-1, keepdims=True)


def communicability(adjacency: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """exp(adjacency) of (..., nodes, nodes) undirected graphs, as `scaled * exp(log_scale)`.

    Returns `scaled`, at most 1, and the (...,) `log_scale`: the top eigenvalue, which passes 200
    in real graphs and would overflow.
    """
    values, vectors = np.linalg.eigh(adjacency)
    top = values[..., -1:]
    # Negligible terms are zeroed, since arithmetic on subnormal numbers is slow.
    halves = np.where(top - values < 40, np.exp(np.maximum(values - top, -40) / 2), 0)
    factor = vectors * halves[..., None, :]
    return factor @ factor.mT, top[..., 0]
