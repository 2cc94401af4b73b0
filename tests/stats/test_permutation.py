import networkx as nx
import numpy as np
import pytest
from scipy import stats

from bids_app.stats import permutation
from bids_app.stats.design import Term, build_design
from bids_app.stats.edges import Edges
from bids_app.stats.glm import fit
from bids_app.stats.least_squares import Outcomes, solve
from bids_app.stats.permutation import (
    NullDistribution,
    draw_permutations,
    familywise_p,
    find_components,
)

PEOPLE = 48
EDGES = Edges(14, directed=True)
SITE = np.arange(PEOPLE) % 3
GROUP = (np.arange(PEOPLE) < 18).astype(int)
AGE = np.random.default_rng(0).normal(size=PEOPLE) + GROUP
DESIGN = build_design(Term("group", GROUP, True), [Term("age", AGE), Term("site", SITE, True)])


def noise(edges=EDGES):
    return np.random.default_rng(1).normal(size=(PEOPLE, len(edges))) + (AGE + SITE)[:, None]


def textbook_largest_component(values, order, weights, threshold, group=GROUP, level=0):
    root = np.sqrt(weights)[:, None]
    nuisance = root * np.column_stack([np.eye(3)[SITE], AGE])
    fitted = nuisance @ np.linalg.lstsq(nuisance, root * values)[0]
    shuffled = fitted + (root * values - fitted)[np.argsort(order)]
    full = np.column_stack([root * np.eye(group.max() + 1)[group, 1:], nuisance])
    df = PEOPLE - full.shape[1]
    slopes, unexplained, *_ = np.linalg.lstsq(full, shuffled)
    t = slopes[level] / np.sqrt(unexplained / df * np.linalg.inv(full.T @ full)[level, level])
    sizes = [0]
    for sign in (1, -1):
        passing = sign * t > stats.t.isf(threshold / 2, df)
        graph = nx.DiGraph(np.column_stack(EDGES.ends)[passing].tolist())
        sizes += [graph.subgraph(part).size() for part in nx.weakly_connected_components(graph)]
    return max(sizes)


@pytest.mark.parametrize("weights", [np.ones(PEOPLE), 1.0 + GROUP], ids=["equal", "weighted"])
def test_null_components_equal_refitting_shuffled_residuals(monkeypatch, weights):
    monkeypatch.setattr(permutation, "EDGE_P", 0.05)
    monkeypatch.setattr(permutation, "_PERMUTED_ROWS", 32)
    values, orders = noise(), draw_permutations(SITE, 40, seed=0)
    design = DESIGN.weighted(weights)
    null = NullDistribution(design, orders)
    for start in (0, 100):
        null.add(solve(design, Outcomes.of(values[:, start : start + 100])), start)
    expected = [textbook_largest_component(values, order, weights, 0.05) for order in orders]
    assert null.largest_components(EDGES)[0].tolist() == expected
    assert len(set(expected)) > 3


def test_several_levels_share_their_permutations(monkeypatch):
    monkeypatch.setattr(permutation, "EDGE_P", 0.05)
    group, values, orders = np.arange(PEOPLE) // 16, noise(), draw_permutations(SITE, 20, seed=0)
    design = build_design(Term("group", group, True), [Term("age", AGE), Term("site", SITE, True)])
    null = NullDistribution(design, orders)
    null.add(solve(design, Outcomes.of(values)), 0)
    expected = [
        [textbook_largest_component(values, o, np.ones(PEOPLE), 0.05, group, level) for o in orders]
        for level in (0, 1)
    ]
    assert null.largest_components(EDGES).tolist() == expected


def test_people_are_shuffled_within_their_stratum():
    orders = draw_permutations(SITE, 5, seed=0)
    assert (SITE[orders] == SITE).all()
    assert (np.sort(orders) == np.arange(PEOPLE)).all()
    assert len(np.unique(orders, axis=0)) == 5


@pytest.mark.parametrize("missing", [0, 0.1])
def test_a_planted_star_is_the_one_significant_component(missing):
    values = noise()
    star = np.flatnonzero(EDGES.ends[0] == 3)[:8]
    values[:, star] -= 3 * GROUP[:, None]
    values[np.random.default_rng(2).random(values.shape) < missing / 2] = np.nan
    outcomes = Outcomes.of(values)
    null = NullDistribution(DESIGN, draw_permutations(SITE, 200, seed=0))
    null.add(solve(DESIGN, outcomes), 0)
    largest, *others = find_components(EDGES, fit(DESIGN, outcomes), 0, PEOPLE)
    chance = [null.largest_components(EDGES)[0]]
    assert (largest.sign, largest.edges.tolist()) == (-1, star.tolist())
    assert familywise_p(len(largest.edges), chance) == 1 / 201
    assert all(familywise_p(len(other.edges), chance) > 0.05 for other in others)


@pytest.mark.parametrize("people", [40, 700])
def test_the_maximum_statistic_equals_refitting_each_permutation(people):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(people), rng.normal(size=(people, 2)), np.arange(people) % 2])
    covariates = [Term("age", x[:, 1]), Term("motion", x[:, 2])]
    design = build_design(Term("group", x[:, 3], True), covariates)
    values, orders = rng.normal(size=(people, 4000)), draw_permutations(design.strata, 10, seed=0)
    null = NullDistribution(design, orders)
    null.add(solve(design, Outcomes.of(values)), 0)
    left = values - x[:, :3] @ np.linalg.lstsq(x[:, :3], values)[0]
    truth = [fit(design, Outcomes.of(left[np.argsort(order)])).p.min() for order in orders]
    np.testing.assert_allclose(null.smallest_p()[0], truth, 1e-3)
