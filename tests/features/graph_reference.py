"""The graph measures of a correlation matrix as a researcher would script them with networkx."""

from collections import Counter

import networkx as nx
import numpy as np


def networkx_measures(matrix, networks, densities):
    """Each measure's mean over the densities. Those of parcels are NaN where uncovered."""
    covered = np.flatnonzero(np.isfinite(matrix.diagonal())).tolist()
    full = nx.Graph()
    full.add_weighted_edges_from(
        (i, j, float(matrix[i, j])) for i in covered for j in covered if i < j
    )
    graph = nx.maximum_spanning_tree(full)
    others = [edge for edge in full.edges(data="weight") if not graph.has_edge(*edge[:2])]
    others.sort(key=lambda edge: -edge[2])
    modules = [{i for i in covered if networks[i] == name} for name in set(networks)]
    rows = []
    for density in sorted(densities):
        graph.add_weighted_edges_from(
            others[: max(round(density * full.size()) - len(covered) + 1, 0)]
        )
        strength, participation = np.full((2, len(matrix)), np.nan)
        for i in covered:
            strength[i], links = graph.degree(i, "weight"), Counter(networks[j] for j in graph[i])
            participation[i] = 1 - sum((n / graph.degree(i)) ** 2 for n in links.values())
        rows.append(
            {
                "efficiency": nx.global_efficiency(graph),
                "clustering": nx.average_clustering(graph),
                "modularity": nx.community.modularity(graph, modules, weight=None),
                "strength": strength,
                "participation": participation,
            }
        )
    return {name: np.mean([row[name] for row in rows], axis=0) for name in rows[0]}
