"""The steps for one cohort of a group analysis: choose the models, then fit each measure."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.group.cohort import Cohort, as_term
from bids_app.group.description import PeopleColumns, rate_scores, read_facts, varying_cutoffs
from bids_app.group.design import (
    MOST_PAIRED_LEVELS,
    allowing_for,
    choose_models,
    contrast_design,
    design_entry,
    differing_durations,
    group_codes,
    tested_levels,
    truncated_parcels,
    why_withheld,
    with_checks,
)
from bids_app.group.matrices import Room, sample_width
from bids_app.group.measures import Fitter, MeasureOutput, MeasureSteps
from bids_app.group.options import GroupOptions
from bids_app.group.replication import SCANS, EarlierAnalysis, Replication, list_scans
from bids_app.group.tables import CohortTables
from bids_app.group.values import (
    WITHOUT_GLOBAL_SIGNAL,
    cohort_measures,
    is_band_correlation,
    runs_with,
)
from bids_app.io.processes import run_jobs, usable_processes
from bids_app.measures import Measure
from bids_app.reports.group.methods import describe_durations, describe_missing
from bids_app.stats.design import Design, stratifying
from bids_app.stats.edges import Edges
from bids_app.stats.edgewise import Models
from bids_app.stats.imbalance import find_gaps
from bids_app.stats.scales import shared_parcels
from bids_app.store.acquisition import AMOUNTS, People, read_amounts, voxel_shares
from bids_app.store.group_folder import AnalysisTables
from bids_app.store.record import to_json

logger = logging.getLogger(__name__)


# MERGED: Sharing a cohort's work among processes, and joining what they give back in a fixed
# MERGED: order.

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


# MERGED: The steps for one cohort of a group analysis: choose the models, then fit each measure.

# Knees are less certain, and cut-offs nearer the usual ones, where there is less data.
_SPECTRUM_BIASED_BY = ("length", "censoring")


@dataclass(frozen=True)
class Scope:
    """The positions of the `parcels` to test, and the `earlier` analysis to replicate."""

    parcels: np.ndarray
    earlier: EarlierAnalysis | None = None


def analyse_cohort(
    cohort: Cohort,
    obstacle: str | None,
    scope: Scope,
    options: GroupOptions,
    output: AnalysisTables,
    resources: Resources,
    step_done: Callable[[], None],
) -> dict[str, Any]:
    """Add a cohort's results to `output`, and return its entry in the record.

    A cohort with an `obstacle` to its test is only described. `step_done` follows each measure.
    """
    design = None if obstacle else contrast_design(cohort)
    tables = CohortTables(output, cohort, options, is_tested=design is not None)
    output.add("participants", cohort.listing())
    entry = _entry(cohort, obstacle, tables)
    if not cohort.people:
        return entry

    (amounts, shares), measures = gather_amounts(cohort, resources), cohort_measures(cohort)
    gaps = find_gaps(design, amounts) if design else {}
    if design and (truncated := truncated_parcels(design, shares, amounts["coverage"])):
        cohort = replace(cohort, truncated_parcels=truncated)
        entry["TruncatedParcels"] = _name_truncated(cohort, scope, output.parcels.names)
    models = choose_models(cohort, design, options, output.parcels)
    facts = read_facts(cohort) if output.describes else None
    if facts is not None:
        models, unadjusted = with_checks(models, cohort, facts)
        entry["UnadjustedCutOffs"] = unadjusted and to_json(unadjusted)
        entry["FixedCutOffs"] = not varying_cutoffs(facts)
        entry |= _describe_people(cohort, design, gaps, facts, amounts["coverage"], tables)
    by_measure, withheld = _measure_models(cohort, measures, models, amounts)
    matrices = [m for m in measures if m.kind == "matrix" and not m.shaped_by_labels]
    main = next((m for m in matrices if m.name not in withheld), None)
    plain = next(filter(is_band_correlation, matrices), None)

    groups = design.groups if design else np.zeros(len(cohort.people))
    room = resources.room_for(measures, cohort, len(scope.parcels))
    covered = amounts["coverage"].copy()
    covered[:, list(cohort.truncated_parcels)] = 0
    fitter = Fitter(cohort, shared_parcels(covered, groups), scope.parcels, room)
    replication = None
    if scope.earlier and design:
        alpha = scope.earlier.stored.record["Settings"]["alpha"]
        replication = Replication(scope.earlier.tests(cohort.task, cohort.session), alpha)
    leading = [m.name for m in dict.fromkeys((main, plain)) if m and m.name not in withheld]
    no_differences = why_withheld(cohort, gaps, _SPECTRUM_BIASED_BY)
    if len(tables.levels) >= MOST_PAIRED_LEVELS:
        no_differences = f"{cohort.tested_name} has over {MOST_PAIRED_LEVELS} levels"
    steps = MeasureSteps(fitter, facts, replication, leading, not no_differences)
    outputs = analyse_measures(steps, measures, by_measure, tables, resources.nprocs, step_done)
    people = join_outputs(outputs, main, plain, tables)
    if facts is not None:
        output.add("people", people.table(cohort, facts))
        output.add(SCANS, list_scans([run for runs in cohort.people.values() for run in runs]))
    for measure in (measure for measure in measures if measure.name in withheld):
        logger.warning(
            "In %s, %s is not tested: %s.", cohort.title, measure.title, withheld[measure.name]
        )
    if design and any(m.feature == "trials" and m.name not in withheld for m in measures):
        entry["TrialDurations"] = durations = differing_durations(cohort, design)
        for sentence in describe_durations(durations, cohort.tested_name):
            logger.warning("In %s: %s", cohort.title, sentence)
    sizes = {m: own.tables.sample_sizes for m, own in outputs.items() if own.tables.sample_sizes}
    _warn_of_missing_values(cohort, sizes)
    return entry | {
        "SampleSizes": {measure.name: by_key for measure, by_key in sizes.items()},
        "Measures": [to_json(measure) for measure in measures],
        "MainMeasure": main.name if main else None,
        "LeadingMeasures": leading,
        "NoBandDifferences": no_differences,
        "GoesWith": [AMOUNTS[name] for name in gaps],
        "Withheld": withheld,
    }


def _name_truncated(cohort: Cohort, scope: Scope, names: Sequence[str]) -> list[str]:
    """Warn of the truncated parcels among those to test, whose `names` these are."""
    chosen = zip(scope.parcels, names, strict=True)
    if truncated := [name for position, name in chosen if position in cohort.truncated_parcels]:
        logger.warning(
            "In %s, the field of view goes with %s, so these parcels are not tested: %s.",
            cohort.title,
            cohort.tested_name,
            ", ".join(truncated),
        )
    return truncated


def _warn_of_missing_values(
    cohort: Cohort, sizes: Mapping[Measure, Mapping[str, Mapping[str, int]]]
) -> None:
    for measure, by_key in sizes.items():
        if not measure.shaped_by_labels:  # It is meant to count only some people.
            for sentence in describe_missing(measure, by_key, cohort.persons.nunique()):
                logger.warning("In %s: %s", cohort.title, sentence)


def _entry(cohort: Cohort, obstacle: str | None, tables: CohortTables) -> dict[str, Any]:
    covariates = [variable for variable in cohort.covariates if variable.values.nunique() > 1]
    strata = stratifying([*map(as_term, covariates)])
    return {
        "Task": cohort.task,
        "Session": cohort.session,
        "Title": cohort.title,
        "Prefix": tables.prefix,
        "People": cohort.persons.nunique(),
        "Visits": len(cohort.people),
        "Conditions": cohort.conditions,
        "FamilyColumn": cohort.family.name if cohort.family else None,
        "Clusters": None if cohort.clusters is None else int(cohort.clusters.max()) + 1,
        "References": cohort.references,
        "Meanings": tested_levels(cohort) if tables.levels else {},
        "Obstacle": obstacle,
        "Levels": tables.levels,
        "Covariates": [variable.source or variable.name for variable in covariates],
        "CovariateVariables": [variable.name for variable in covariates],
        "ConstantCovariates": [v.name for v in cohort.covariates if v.values.nunique() == 1],
        "PermutedWithin": strata.name if strata else None,
        "CovariatesNotFound": cohort.not_adjusted,
        "SeenInTraining": cohort.persons[list(cohort.seen)].nunique(),
        "Measures": [],
        **design_entry(cohort),
    }


def _describe_people(
    cohort: Cohort,
    design: Design | None,
    gaps: Mapping[str, np.ndarray],
    facts: pd.DataFrame,
    covered: np.ndarray,
    tables: CohortTables,
) -> dict[str, str | None]:
    """Add the tables of groups, spectra and scores, and return why any is absent."""
    tables.describe_people(facts, covered)
    no_spectrum_tests = why_withheld(cohort, gaps, _SPECTRUM_BIASED_BY)
    if design and not no_spectrum_tests:
        tables.add_spectrum_tests(facts, design)
    if design is None:
        return {"NoAccuracy": "no contrast is tested", "NoSpectrumTests": None}
    accuracy, no_accuracy = rate_scores(cohort, facts, tables.options.random_seed)
    if accuracy is not None:
        tables.add("prediction", accuracy)
    return {"NoAccuracy": no_accuracy, "NoSpectrumTests": no_spectrum_tests}


def _measure_models(
    cohort: Cohort, measures: Sequence[Measure], models: Models, amounts: Mapping[str, np.ndarray]
) -> tuple[dict[str, Models], dict[str, str]]:
    """By name: each measure's models, and why its test is withheld if it is."""
    by_measure, withheld = {}, {}
    for measure in measures:
        has_it = np.array([bool(runs) for runs in runs_with(cohort, measure)])
        own, gaps = allowing_for(amounts, has_it, models, measure.scale == "log_ratio")
        reason = measure.incomparable or why_withheld(cohort, gaps, measure.biased_by)
        if reason and models.contrast:
            own = replace(models, contrast=None, other_references=(), with_cuts=None, orders=None)
            withheld[measure.name] = reason
        if measure.name == WITHOUT_GLOBAL_SIGNAL:  # It is there to be compared with.
            own = replace(own, halves=False, with_cuts=None, motion=None)
        is_signed = measure.against_zero or (measure.scale == "fisher_z" and not cohort.factors)
        by_measure[measure.name] = replace(own, against_zero=is_signed)
    return by_measure, withheld
