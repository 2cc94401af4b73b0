"""Sharing a cohort's work among processes, and joining what they give back in a fixed order."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from bids_app.cohort.acquisition import People, read_amounts, voxel_shares
from bids_app.cohort.matrices import Room, sample_width
from bids_app.cohort.membership import Cohort
from bids_app.measures import Measure
from bids_app.stats.edges import Edges
from bids_app.stats.edgewise import Models
from bids_app.workflows.group_measures import MeasureOutput, MeasureSteps
from bids_app.workflows.group_people import PeopleColumns
from bids_app.workflows.group_tables import CohortTables
from bids_app.workflows.group_terms import MOST_PAIRED_LEVELS, group_codes
from bids_app.workflows.processes import run_jobs, usable_processes

logger = logging.getLogger(__name__)

# Fewer people are read sooner than a process starts.
_LEAST_SHARE = 200
# Peak resident memory, rounded up: of the command with each run's record, and of a process that
# tests a measure, with each edge's results and the sampled values, besides its tables and blocks.
_COMMAND_BYTES, _BYTES_PER_RUN = 200e6, 50e3
_PROCESS_BYTES, _BYTES_PER_TEST, _BYTES_PER_SAMPLED = 100e6, 600, 12


@dataclass(frozen=True)
class Resources:
    """A folder for large temporary files, and how many cores and MB may be used."""

    scratch: Path
    nprocs: int = 1
    memory_mb: float | None = None

    def room_for(self, measures: Sequence[Measure], cohort: Cohort, parcels: int) -> Room:
        """As many processes as the memory holds with blocks of full width, and one at least."""
        people, levels = len(cohort.people), len(group_codes(cohort)[1])
        shapes = [
            (len(keys), len(Edges(parcels, directed=not measure.symmetric)))
            for measure in measures
            for keys in measure.key_groups
            if measure.kind == "matrix"
        ]
        fits = max(math.comb(min(levels, MOST_PAIRED_LEVELS), 2), levels - 1, 1)
        each = _PROCESS_BYTES + max(
            (
                keys * _BYTES_PER_TEST * fits * edges
                + keys * _BYTES_PER_SAMPLED * people * min(edges, sample_width(people))
                for keys, edges in shapes
            ),
            default=0,
        )
        free = self._free_bytes(cohort)
        if free < each:
            logger.warning(
                "--mem-mb is too low for %s, which may need about %d MB.",
                cohort.title,
                (self.memory_mb or 0) + (each - free) / 1e6,
            )
        processes = self.processes(cohort, len(measures), each + Room.FOR_BLOCKS)
        largest = people * max((keys * edges for keys, edges in shapes), default=0)
        return Room(self.scratch, processes, largest, free / processes - each)

    def processes(self, cohort: Cohort, jobs: int, bytes_each: float) -> int:
        return usable_processes(int(min(self.nprocs, self._free_bytes(cohort) / bytes_each)), jobs)

    def _free_bytes(self, cohort: Cohort) -> float:
        runs = sum(map(len, cohort.people.values()))
        return 1e6 * (self.memory_mb or math.inf) - _COMMAND_BYTES - _BYTES_PER_RUN * runs


def gather_amounts(
    cohort: Cohort, resources: Resources
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """`read_amounts` and `voxel_shares`. They open every run, so processes share the people."""

    def read(some: People) -> dict[str, np.ndarray]:
        return read_amounts(some) | {"shares": voxel_shares(some)}

    people = list(cohort.people.items())
    nprocs = resources.processes(cohort, len(people), _PROCESS_BYTES)
    size = max(math.ceil(len(people) / nprocs), _LEAST_SHARE)
    jobs = {
        start: partial(read, dict(people[start : start + size]))
        for start in range(0, len(people), size)
    }
    parts = run_jobs(jobs, usable_processes(nprocs, len(jobs)))
    amounts = {name: np.concatenate([parts[start][name] for start in jobs]) for name in parts[0]}
    return amounts, amounts.pop("shares")


def analyse_measures(
    steps: MeasureSteps,
    measures: Sequence[Measure],
    models: Mapping[str, Models],
    tables: CohortTables,
    nprocs: int,
    step_done: Callable[[], None],
) -> dict[Measure, MeasureOutput]:
    """One measure in a process at a time. Cores that are left over speed up the permutations."""
    processes = steps.fitter.room.processes
    jobs: dict[Measure, Callable[[], MeasureOutput]] = {}
    # The longest start first, so that the processes end at about the same time.
    for measure in sorted(
        measures, key=lambda m: (m.name not in steps.leading, m.kind != "matrix")
    ):
        own = replace(models[measure.name], threads=nprocs // processes)
        jobs[measure] = partial(steps.analyse, measure, own, tables.part(len(jobs)))
    outputs = run_jobs(jobs, processes, step_done)
    return {measure: outputs[measure] for measure in measures}


def join_outputs(
    outputs: Mapping[Measure, MeasureOutput],
    main: Measure | None,
    plain: Measure | None,
    tables: CohortTables,
) -> PeopleColumns:
    """Add each measure's rows to the tables, and those that set it beside `plain` correlation."""
    people, correlation = PeopleColumns(), outputs[plain].summary if plain else None
    for measure, output in outputs.items():
        tables.output.absorb(output.tables)
        people.absorb(output.people)
        if summary := output.summary:
            summary.add_top_edges(correlation, tables)
            if correlation and measure is main and main is not plain and tables.output.describes:
                summary.add_agreement(correlation, tables)
    return people
