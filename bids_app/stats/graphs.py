"""Modularity and small-worldness of a connectivity matrix."""

import networkx as nx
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


def strongest_edges(matrix: np.ndarray) -> np.ndarray:
    """Undirected 0/1 adjacency of the covered parcels, with `DENSITY` of all pairs.

    The maximum spanning tree comes first, so that the graph stays in one piece.
    """
    covered = np.isfinite(matrix).any(axis=1)
    weights = (matrix + matrix.T)[np.ix_(covered, covered)]
    pairs = np.argwhere(np.triu(np.isfinite(weights), 1))
    pairs = pairs[np.argsort(-weights[tuple(pairs.T)], kind="stable")]
    ranks = np.zeros(weights.shape)
    ranks[tuple(pairs.T)] = np.arange(1, len(pairs) + 1)
    chosen = minimum_spanning_tree(ranks).toarray() > 0
    others = pairs[~chosen[tuple(pairs.T)]]
    chosen[tuple(others[: max(0, round(DENSITY * len(pairs)) - chosen.sum())].T)] = True
    return (chosen | chosen.T).astype(np.float32)


def clustering(adjacency: np.ndarray) -> float:
    """The mean local clustering coefficient."""
    degrees = adjacency.sum(axis=1)
    closed = (adjacency @ adjacency * adjacency).sum(axis=1)
    return float(np.mean(closed / np.maximum(degrees * (degrees - 1), 1)))


def path_length(adjacency: np.ndarray) -> float:
    """The mean shortest path of connected pairs, by breadth-first search from all nodes.

    At this density, matrix products are over ten times as fast as SciPy's `shortest_path`.
    """
    reached = np.eye(len(adjacency), dtype=bool)
    frontier = adjacency > 0
    counts = []
    while frontier.any():
        counts.append(np.count_nonzero(frontier))
        reached |= frontier
        if reached.all():
            break
        frontier = (frontier.astype(adjacency.dtype) @ adjacency > 0) & ~reached
    return float(np.average(np.arange(1, len(counts) + 1), weights=counts))


def _random_graph(adjacency: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    upper = ~np.tri(len(adjacency), dtype=bool)
    shuffled = np.zeros_like(adjacency)
    shuffled[upper] = generator.permutation(adjacency[upper])
    return shuffled + shuffled.T
