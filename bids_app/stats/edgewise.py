"""The models of one matrix of a measure, and their results. `block_fits` fits them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Protocol

import numpy as np
from scipy import sparse

from bids_app.stats.agreement import half_cohort_agreement
from bids_app.stats.design import Design
from bids_app.stats.edges import BlockPools, Edges, PooledEdges
from bids_app.stats.equations import Solution, Solver
from bids_app.stats.linear import Effects, effects_of, fit, fit_mean
from bids_app.stats.outcomes import Outcomes
from bids_app.stats.permutation import Component, NullEdges, find_components
from bids_app.stats.variance import suited_to_table

# MERGED: The models of one matrix of a measure, and their results. `block_fits` fits them.


@dataclass(frozen=True)
class Models:
    """What to fit. Each part may be absent.

    Attributes
    ----------
    contrast : the test
    other_references : the test again, with each later level but the last as the reference
    with_cuts : the same, also adjusted for each person's two cut-off frequencies
    motion : displacement as the tested term
    orders : the draws of `permutation.NullEdges`
    networks : (parcels,) integer codes
    centred : the values are centred log-ratios, so the mean of a row is zero and is not tested
    levels : (people,) codes of the groups whose means are wanted
    against_zero : whether to test everyone's mean, taking each of the (people,) `clusters` as one
    halves : whether to compare the results of half cohorts
    equal_variance : never weight the groups by their variances
    threads : how many the permutations may use
    """

    contrast: Design | None = None
    other_references: tuple[Design, ...] = ()
    with_cuts: Design | None = None
    motion: Design | None = None
    orders: np.ndarray | None = None
    networks: np.ndarray | None = None
    centred: bool = False
    levels: np.ndarray | None = None
    against_zero: bool = False
    clusters: np.ndarray | None = None
    halves: bool = False
    equal_variance: bool = False
    seed: int = 0
    threads: int = 1

    def test_alone(self) -> "Models":
        """Without the checks, the permutations, the means and the other references."""
        return Models(
            self.contrast,
            networks=self.networks,
            centred=self.centred,
            equal_variance=self.equal_variance,
        )


@dataclass(frozen=True)
class Tests:
    """The contrast's results. Arrays and lists run over its tested columns first.

    Attributes
    ----------
    overall : the test of each person's mean over all edges
    network_pairs : (pairs, 2) codes of the networks in `by_network_pair`
    p_with_cuts : (tested, edges), NaN without that model
    half_cohort_r : (tested,)
    variances : (people,) relative variances that the fits assumed
    largest_by_chance : (tested, permutations) edges in the largest component; None without any
    smallest_by_chance : (tested, permutations) p of the strongest edge; None without any
    """

    by_edge: Effects
    by_parcel: Effects
    by_network_pair: Effects
    overall: Effects
    network_pairs: np.ndarray
    p_with_cuts: np.ndarray
    half_cohort_r: np.ndarray
    variances: np.ndarray
    components: list[list[Component]]
    largest_by_chance: np.ndarray | None
    smallest_by_chance: np.ndarray | None


@dataclass(frozen=True)
class MatrixResult:
    """Means are on the tested scale.

    Attributes
    ----------
    means : (1 + levels, edges): everyone's, then each level's
    network_means, network_pairs : (people, pairs), and the (pairs, 2) codes of their networks
    other_references : as in `Models`
    """

    edges: Edges
    means: np.ndarray
    network_means: np.ndarray
    network_pairs: np.ndarray
    motion: Effects | None
    against_zero: Effects | None
    tests: Tests | None
    other_references: list[Tests]

    @property
    def mean(self) -> np.ndarray:
        return self.means[0]


# MERGED: Every model of a measure's matrices, fitted in a single pass over blocks of edges.

# A pooled value that varies this much less than single edges is fixed by the centring.
_CONSTANT = 1e-4


class Blocked(Protocol):
    """A (people, edges) table with NaN for missing values."""

    @property
    def sample(self) -> np.ndarray:
        """(people, some random edges)"""

    def blocks(self) -> Iterable[np.ndarray]:
        """(people, some edges), in order."""


def analyse_matrices(
    edges: Edges, matrices: Mapping[str, Blocked], models: Models, with_differences: bool = False
) -> tuple[dict[str, MatrixResult], dict[str, MatrixResult]]:
    """The results by key, and the contrast's test of each person's differences, such as `low-high`.

    The matrices have the same blocks and sample. They are taken side by side, since they mostly
    lack the same values, and then share their normal equations.
    """
    pools, network_pairs = [edges.by_parcel()], np.empty((0, 2), dtype=int)
    if models.networks is not None:
        by_pair, network_pairs = edges.by_network_pair(models.networks)
        pools.append(by_pair)
    sets = sparse.hstack(pools, format="csr")
    pairs = list(combinations(range(len(matrices)), 2)) if with_differences else []
    samples = [matrix.sample for matrix in matrices.values()]
    fits = _start_fits(edges, sets.shape[1], samples, models, pairs)
    solver, start, last = Solver(), 0, None
    for blocks in zip(*(matrix.blocks() for matrix in matrices.values()), strict=True):
        prepared, end = _prepared(blocks, last, models), start + blocks[0].shape[1]
        block_pools = BlockPools(sets[start:end])
        for own, outcomes in zip(fits, _with_differences(prepared, pairs), strict=True):
            own.add(outcomes, start, solver, block_pools)
        start, last = end, prepared[-1]
    keys, results = list(matrices), [own.finish(network_pairs) for own in fits]
    names = [f"{keys[first]}-{keys[second]}" for first, second in pairs]
    differences = dict(zip(names, results[len(keys) :], strict=True))
    return dict(zip(keys, results, strict=False)), differences


def _prepared(
    tables: Iterable[np.ndarray], like: Outcomes | None, models: Models
) -> list[Outcomes]:
    """SciPy's sparse products copy what does not lie in their order. Sums over the people of a
    cluster need each person's values together, and those over a set of edges each edge's.
    """
    found = []
    for values in tables:
        like = Outcomes.of(values, like, "F" if models.clusters is None else "K")
        found.append(like)
    return found


def _with_differences(
    outcomes: Sequence[Outcomes], pairs: Iterable[tuple[int, int]]
) -> Iterable[Outcomes]:
    yield from outcomes
    for first, second in pairs:
        yield outcomes[first].minus(outcomes[second])


def _start_fits(
    edges: Edges, sets: int, samples: list[np.ndarray], models: Models, pairs: list[tuple[int, int]]
) -> list["_MatrixFits"]:
    """For each sample's matrix, and then for the difference of each pair."""
    fits = [_MatrixFits(edges, sets, sample, models) for sample in samples]
    fits += [
        _MatrixFits(edges, sets, samples[a] - samples[b], models.test_alone()) for a, b in pairs
    ]
    if models.contrast and models.halves:
        testers = [own.testers[0] for own in fits[: len(samples)]]
        found = half_cohort_agreement([t.design for t in testers], samples, models.seed)
        for tester, agreement in zip(testers, found, strict=True):
            tester.half_cohort_r = agreement
    return fits


class _MatrixFits:
    """What is gathered of one matrix."""

    def __init__(self, edges: Edges, sets: int, sample: np.ndarray, models: Models) -> None:
        self.edges, self.models, self.testers = edges, models, []
        if models.contrast:
            suited = suited_to_table(sample, models.contrast, models.equal_variance)
            others = (replace(models.test_alone(), contrast=d) for d in models.other_references)
            self.testers = [_Tester(edges, suited, own) for own in (models, *others)]
        self.designs = [design for tester in self.testers for design in tester.designs]
        self.designs += [models.motion] if models.motion else []
        self.pooled = PooledEdges(sets, len(sample))
        self.mean_square = 0.0
        self.means: list[np.ndarray] = []
        self.motion: list[Effects] = []
        self.against_zero: list[Effects] = []

    def add(self, outcomes: Outcomes, start: int, solver: Solver, pools: BlockPools) -> None:
        pools.add(outcomes, self.pooled)
        self.mean_square += outcomes.sum_of_squares.sum() / len(outcomes.centred) / len(self.edges)
        self.means.append(_means(outcomes, self.models.levels))
        solutions = iter(solver.solve(self.designs, outcomes))
        for tester in self.testers:
            tester.add([next(solutions) for _ in tester.designs], start)
        if self.models.motion:
            self.motion.append(effects_of(next(solutions)))
        if self.models.against_zero:
            self.against_zero.append(fit_mean(outcomes, self.models.clusters))

    def finish(self, network_pairs: np.ndarray) -> MatrixResult:
        least_spread = _CONSTANT * np.sqrt(self.mean_square)
        wider = _wider_outcomes(self.edges, self.pooled, least_spread, self.models.centred)
        tests = [tester.finish(wider, network_pairs) for tester in self.testers]
        return MatrixResult(
            self.edges,
            np.hstack(self.means),
            self.pooled.means()[:, self.edges.parcels :].copy(),
            network_pairs,
            Effects.join(self.motion) if self.motion else None,
            Effects.join(self.against_zero) if self.against_zero else None,
            tests[0] if tests else None,
            tests[1:],
        )


def _means(outcomes: Outcomes, levels: np.ndarray | None) -> np.ndarray:
    """(1 + levels, outcomes): everyone's, then each level's."""
    if levels is None:
        return outcomes.means[None]
    members = (levels == np.unique(levels)[:, None]).astype(float)
    counts = np.stack([own @ outcomes.present for own in members])
    sums = np.stack([own @ outcomes.centred for own in members])  # Faster than one thin product.
    by_level = sums / np.where(counts > 0, counts, np.nan)
    return np.vstack([outcomes.means, outcomes.means + by_level])


def _wider_outcomes(
    edges: Edges, pooled: PooledEdges, least_spread: float, centred: bool
) -> list[Outcomes]:
    """The means by parcel, by pair of networks, and over all edges."""
    parcels = edges.parcels
    sums, counts = (np.vstack([a, a[:parcels].sum(axis=0)]) for a in (pooled.sums, pooled.counts))
    means = (sums / np.where(counts > 0, counts, np.nan)).T
    means[:, Outcomes.of(means).centred.std(axis=0) < least_spread] = np.nan
    by_parcel, by_pair, overall = np.hsplit(means, [parcels, -1])
    if centred:
        overall[:] = np.nan
        if not edges.directed:
            by_parcel[:] = np.nan
    return [Outcomes.of(values) for values in (by_parcel, by_pair, overall)]


class _Tester:
    """What is gathered of one contrast. Its `designs` are the test, and perhaps that with cuts."""

    def __init__(self, edges: Edges, suited: Design, models: Models) -> None:
        self.edges, self.variances = edges, 1 / suited.weights
        self.designs = [d.suited_like(suited) for d in (models.contrast, models.with_cuts) if d]
        self.design, tested = self.designs[0], len(suited.tested)
        self.omnibus = tested > 1
        self.half_cohort_r = np.full(tested, np.nan)
        self.effects: list[Effects] = []
        self.p_with_cuts = np.full((tested, len(edges)), np.nan)
        self.null = None
        if models.orders is not None:
            self.null = NullEdges(self.design, models.orders, models.threads)

    def add(self, solutions: Sequence[Solution], start: int) -> None:
        test, *with_cuts = solutions
        self.effects.append(effects_of(test, self.omnibus))
        if with_cuts:
            self.p_with_cuts[:, start : start + len(test.total)] = effects_of(with_cuts[0]).p
        if self.null:
            self.null.add(test, start)

    def finish(self, wider: list[Outcomes], network_pairs: np.ndarray) -> Tests:
        by_edge, people = Effects.join(self.effects), len(self.variances)
        by_parcel, by_pair, overall = (fit(self.design, means, self.omnibus) for means in wider)
        levels = range(len(self.design.tested) if self.null else 0)
        return Tests(
            by_edge,
            by_parcel,
            by_pair,
            overall,
            network_pairs,
            self.p_with_cuts,
            self.half_cohort_r,
            self.variances,
            [find_components(self.edges, by_edge, i, people) for i in levels],
            self.null.largest_components(self.edges) if self.null else None,
            self.null.smallest_p() if self.null else None,
        )
