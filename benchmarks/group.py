"""The group level on generated matrices of 360 parcels, and its permutations beside nilearn's."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from benchmarks import group_peers
from benchmarks.group_inputs import Generated
from benchmarks.harness import Result, time_function
from bids_app.io.cores import available_cores
from bids_app.stats.design import build_design
from bids_app.stats.edges import Edges
from bids_app.stats.edgewise import Models, analyse_matrices
from bids_app.stats.permutation import draw_orders

WHOLE, LACKING = Generated(1000, 360), Generated(1000, 360, lacking=5)
PERMUTATIONS, FEWER = group_peers.PERMUTATIONS, 250


def measure(inputs: Path) -> Iterator[Result]:
    for permutations in (PERMUTATIONS, 0):
        yield _command(inputs, WHOLE, permutations)


def further(inputs: Path) -> Iterator[Result]:
    for permutations in (PERMUTATIONS, 0):
        yield _command(inputs, LACKING, permutations)
    edges = len(Edges(WHOLE.parcels, directed=True))
    yield Result(
        f"{PERMUTATIONS:,} permutations of {edges:,} edges, {WHOLE.people:,} people",
        time_function(our_permutations, repeats=1),
        "nilearn `permuted_ols`, extrapolated",
        group_peers.permutations(WHOLE.people, edges),
    )


def large(inputs: Path) -> Iterator[Result]:
    """Each process holds 8 GB in temporary files."""
    yield _command(inputs, replace(WHOLE, people=10_000, linked_to=WHOLE), FEWER)


def large_lacking(inputs: Path) -> Iterator[Result]:
    yield _command(inputs, replace(LACKING, people=10_000, linked_to=LACKING), FEWER)


def _command(inputs: Path, study: Generated, permutations: int) -> Result:
    work = f"Group level, {study.people:,} people, {permutations:,} permutations"
    work += f", each lacking {study.lacking} parcels" * bool(study.lacking)
    return Result(work, study.time(inputs, "--permutations", permutations))


def our_permutations():
    edges = Edges(WHOLE.parcels, directed=True)
    values = group_peers.noise(WHOLE.people, len(edges))
    blocks = np.array_split(values, len(edges) // 1000, axis=1)
    band = SimpleNamespace(blocks=lambda: blocks, sample=values[:, :4000])

    def permute():
        design = build_design(*WHOLE.terms())
        orders = draw_orders(design.strata, PERMUTATIONS, seed=0)
        models = Models(design, orders=orders, threads=available_cores())
        analyse_matrices(edges, {"low": band}, models)

    return permute
