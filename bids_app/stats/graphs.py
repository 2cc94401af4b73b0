"""Graph measures of a connectivity matrix, after proportional thresholding.

`graph_measures` describes a cohort's mean matrix, and `mean_over_densities` one run's. Definitions
follow Rubinov and Sporns (2010). A graph is a float32 adjacency matrix, since at these densities
matrix products are over ten times as fast as a search along lists of edges.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse.csgraph import minimum_spanning_tree

DENSITY = 0.1
RANDOM_GRAPHS = 10


def graph_measures(matrix: np.ndarray, seed: int) -> dict[str, float]:
    """Modularity, gamma, lambda and sigma of the `strongest_edges` of (parcels, parcels).

    Gamma and lambda are clustering and path length over those of random graphs with as many nodes
    and edges; sigma is their ratio (Humphries and Gurney, 2008). They are NaN for a graph too small
    to have triangles.
    """
    import networkx as nx  # Only now, as it is slow to import and no run needs it.

    adjacency = strongest_edges(matrix)
    if not adjacency.any():
        return dict.fromkeys(("modularity", "gamma", "lambda", "sigma"), np.nan)
    graph = nx.Graph(np.argwhere(np.triu(adjacency)).tolist())
    modularity = nx.community.modularity(graph, nx.community.louvain_communities(graph, seed=seed))
    generator = np.random.default_rng(seed)
    randoms = [_random_graph(adjacency, generator) for _ in range(RANDOM_GRAPHS)]
    gamma = clustering(adjacency) / (np.mean([clustering(r) for r in randoms]) or np.nan)
    length = path_length(adjacency) / np.mean([path_length(r) for r in randoms])
    return {"modularity": modularity, "gamma": gamma, "lambda": length, "sigma": gamma / length}


def mean_over_densities(
    matrix: np.ndarray, networks: np.ndarray | None, densities: Sequence[float]
) -> dict[str, np.ndarray]:
    """Each measure's mean over the `connected_graphs` of (parcels, parcels) correlations.

    `efficiency`, `clustering` and `modularity` are scalars. `strength` and `participation` are
    (parcels,), and NaN where uncovered. Only strength is weighted: it sums the correlations of a
    parcel's edges. Modularity and participation refer to the (parcels,) labels of `networks`, and
    are NaN unless the covered parcels lie in two or more.
    """
    covered = _covered(matrix)
    weights = np.nan_to_num(matrix[np.ix_(covered, covered)]).astype(float)
    labels = np.zeros(covered.sum()) if networks is None else networks[covered]
    members = (labels[:, None] == np.unique(labels)).astype(float)
    whole, by_parcel = np.full((3, len(densities)), np.nan), np.full((2, len(matrix)), np.nan)
    if covered.sum() > 1:
        by_parcel[:, covered] = 0
        for column, adjacency in enumerate(connected_graphs(matrix, densities)):
            links = adjacency @ members
            whole[:, column] = (
                global_efficiency(adjacency),
                clustering(adjacency),
                _modularity(links, members),
            )
            by_parcel[:, covered] += (adjacency * weights).sum(axis=1), _participation(links)
    if members.shape[1] < 2:
        whole[-1] = by_parcel[-1] = np.nan
    names = "efficiency", "clustering", "modularity", "strength", "participation"
    return dict(zip(names, (*whole.mean(axis=1), *by_parcel / len(densities)), strict=True))


def strongest_edges(matrix: np.ndarray) -> np.ndarray:
    """The one of the `connected_graphs` that has `DENSITY`."""
    return next(connected_graphs(matrix, [DENSITY]))


def connected_graphs(matrix: np.ndarray, densities: Sequence[float]) -> Iterator[np.ndarray]:
    """For each share of all pairs, the undirected 0/1 adjacency of the covered parcels.

    The maximum spanning tree comes first, so that the graph stays in one piece, even if the tree
    alone is denser. The other edges follow from the most positive down.
    """
    covered = _covered(matrix)
    weights = (matrix + matrix.T)[np.ix_(covered, covered)]
    pairs = np.argwhere(np.triu(np.isfinite(weights), 1))
    pairs = pairs[np.argsort(-weights[tuple(pairs.T)], kind="stable")]
    ranks = np.zeros(weights.shape)
    ranks[tuple(pairs.T)] = np.arange(1, len(pairs) + 1)
    tree = minimum_spanning_tree(ranks).toarray() > 0
    others = pairs[~tree[tuple(pairs.T)]]
    for density in densities:
        chosen = tree.copy()
        chosen[tuple(others[: max(0, round(density * len(pairs)) - tree.sum())].T)] = True
        yield (chosen | chosen.T).astype(np.float32)


def clustering(adjacency: np.ndarray) -> float:
    """The mean local clustering coefficient."""
    degrees = adjacency.sum(axis=1, dtype=float)
    closed = (adjacency @ adjacency.T * adjacency).sum(axis=1)
    return float(np.mean(closed / np.maximum(degrees * (degrees - 1), 1)))


def path_length(adjacency: np.ndarray) -> float:
    """The mean shortest path of connected pairs."""
    counts = _pairs_by_distance(adjacency)
    return float(np.average(np.arange(1, len(counts) + 1), weights=counts))


def global_efficiency(adjacency: np.ndarray) -> float:
    """The mean inverse shortest path of all pairs (Latora and Marchiori, 2001)."""
    counts, nodes = _pairs_by_distance(adjacency), len(adjacency)
    return float((counts / np.arange(1, len(counts) + 1)).sum() / (nodes * (nodes - 1)))


def _pairs_by_distance(adjacency: np.ndarray) -> np.ndarray:
    """How many ordered pairs are 1, 2, ... edges apart, by breadth-first search from all nodes."""
    frontier = adjacency > 0
    unreached = ~(frontier | np.eye(len(adjacency), dtype=bool))
    counts = []
    while frontier.any():
        counts.append(np.count_nonzero(frontier))
        sources = unreached.any(axis=1)
        frontier, unreached = frontier[sources], unreached[sources]
        frontier = (frontier.astype(adjacency.dtype) @ adjacency > 0) & unreached
        unreached &= ~frontier
    return np.array(counts)


def _modularity(links: np.ndarray, members: np.ndarray) -> float:
    """Q = sum_m (e_mm - a_m^2), with e the shares of edges between networks and a their row sums.

    Both arrays are (nodes, networks): a node's edges into each network, and whether it is in it.
    """
    shares = members.T @ links / links.sum()
    return float(shares.trace() - (shares.sum(axis=1) ** 2).sum())


def _participation(links: np.ndarray) -> np.ndarray:
    """(nodes,) 1 - sum_m (k_im / k_i)^2, from each node's edges k_im into each network."""
    return 1 - ((links / links.sum(axis=1, keepdims=True)) ** 2).sum(axis=1)


def _covered(matrix: np.ndarray) -> np.ndarray:
    return np.isfinite(matrix).any(axis=1)


def _random_graph(adjacency: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    upper = ~np.tri(len(adjacency), dtype=bool)
    shuffled = np.zeros_like(adjacency)
    shuffled[upper] = generator.permutation(adjacency[upper])
    return shuffled + shuffled.T
