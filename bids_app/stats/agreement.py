"""Agreement between maps: of two measures, or of the t maps from two halves of a cohort."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import kendalltau, spearmanr

from bids_app.signals.connectivity import map_correlation, pairwise_complete
from bids_app.stats.design import Design
from bids_app.stats.glm import contrast_effects
from bids_app.stats.least_squares import Solver, in_blocks

SPLITS = 20
_HALVES_PER_BATCH, _BLOCK_VALUES = 20, 3 * 2**21


def rank_agreement(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
    """Spearman's rho and Kendall's tau over the values that both have."""
    pair = pairwise_complete(first, second)
    if pair is None:
        return {"spearman": np.nan, "kendall": np.nan}
    return {"spearman": spearmanr(*pair).statistic, "kendall": kendalltau(*pair).statistic}


def split_half_agreement(
    designs: Sequence[Design], samples: Sequence[np.ndarray], seed: int
) -> np.ndarray:
    """(samples, tested) r between the t-maps of two halves, averaged over `SPLITS` random splits.

    Each (people, outcomes) sample has its own weighting of one design. Splits are balanced by group
    and stratum, and a cluster stays whole, with its first row. NaN if the halves are too small.
    """
    generator, design = np.random.default_rng(seed), designs[0]
    clusters = np.arange(len(design.strata)) if design.clusters is None else design.clusters
    rows = np.unique(clusters, return_index=True)[1]
    halves = []
    for _ in range(SPLITS):
        order = np.lexsort((generator.random(len(rows)), design.strata[rows], design.groups[rows]))
        half = np.argsort(order)[clusters] % 2
        halves += [half == 0, half == 1]
    batches = [
        _t_map_correlations(designs, samples, halves[start : start + _HALVES_PER_BATCH])
        for start in range(0, len(halves), _HALVES_PER_BATCH)
    ]
    return np.ma.masked_invalid(np.concatenate(batches, axis=1)).mean(axis=1).filled(np.nan)


def _t_map_correlations(
    designs: Sequence[Design], samples: Sequence[np.ndarray], halves: Sequence[np.ndarray]
) -> np.ndarray:
    """(samples, splits, tested) r, for (people,) masks of each split's two halves in turn."""
    solver, blocks = Solver(), []
    half_designs = [
        [replace(design, weights=design.weights * half, clusters=None) for half in halves]
        for design in designs
    ]
    for block in in_blocks(samples, _BLOCK_VALUES // max(len(samples), 3)):
        by_sample = map(solver.solve, half_designs, block)
        blocks.append(np.array([[contrast_effects(half).t for half in fits] for fits in by_sample]))
    t = np.concatenate(blocks, axis=-1)
    return np.vectorize(map_correlation, signature="(e),(e)->()")(t[:, ::2], t[:, 1::2])
