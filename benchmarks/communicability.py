"""Communicability of 400 parcels, against `networkx.communicability`.

The graph joins simulated parcels that correlate beyond 0.2; making it is not timed.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Result, time_function

PARCELS = 400


def _adjacency() -> np.ndarray:
    rng = np.random.default_rng(0)
    series = rng.standard_normal((100, 7)) @ rng.random((7, PARCELS)) ** 3
    correlation = np.corrcoef((series + rng.standard_normal(series.shape)).T)
    return (np.abs(correlation) > 0.2) - np.eye(PARCELS)


def ours():
    from bids_app.families.mbbn.masking import communicability

    adjacency = _adjacency()
    return lambda: communicability(adjacency)


def theirs():
    import networkx

    graph = networkx.from_numpy_array(_adjacency())
    return lambda: networkx.communicability(graph)


def measure(inputs: Path) -> Iterator[Result]:
    work = f"Communicability of {PARCELS} parcels"
    peer = time_function(theirs, repeats=1)
    yield Result(work, time_function(ours), "networkx", peer)
