"""The steps for one cohort of a group analysis: choose the models, then fit each measure."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bids_app.cohort.acquisition import AMOUNTS
from bids_app.cohort.derived import WITHOUT_GLOBAL_SIGNAL, is_band_correlation
from bids_app.cohort.facts import read_facts, varying_cutoffs
from bids_app.cohort.membership import Cohort, as_term
from bids_app.cohort.values import cohort_measures, runs_with
from bids_app.measures import Measure
from bids_app.reports.cohort_methods import describe_durations, describe_missing
from bids_app.stats.design import Design, stratifying
from bids_app.stats.edgewise import Models
from bids_app.stats.imbalance import find_gaps
from bids_app.stats.scales import shared_parcels
from bids_app.store.earlier_analysis import SCANS, EarlierAnalysis, list_scans
from bids_app.store.group_folder import AnalysisTables
from bids_app.store.record import to_json
from bids_app.workflows.group_design import (
    Testing,
    allowing_for,
    choose_models,
    contrast_design,
    differing_durations,
    truncated_parcels,
    why_withheld,
    with_checks,
)
from bids_app.workflows.group_fitting import Fitter
from bids_app.workflows.group_measures import MeasureSteps
from bids_app.workflows.group_replication import Replication
from bids_app.workflows.group_scores import rate_scores
from bids_app.workflows.group_sharing import (
    Resources,
    analyse_measures,
    gather_amounts,
    join_outputs,
)
from bids_app.workflows.group_tables import CohortTables
from bids_app.workflows.group_terms import MOST_PAIRED_LEVELS, design_entry, tested_levels

logger = logging.getLogger(__name__)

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
    testing: Testing,
    output: AnalysisTables,
    resources: Resources,
    step_done: Callable[[], None],
) -> dict[str, Any]:
    """Add a cohort's results to `output`, and return its entry in the record.

    A cohort with an `obstacle` to its test is only described. `step_done` follows each measure.
    """
    design = None if obstacle else contrast_design(cohort)
    tables = CohortTables(output, cohort, testing, is_tested=design is not None)
    output.add("participants", cohort.listing())
    entry = _entry(cohort, obstacle, tables)
    if not cohort.people:
        return entry

    (amounts, shares), measures = gather_amounts(cohort, resources), cohort_measures(cohort)
    gaps = find_gaps(design, amounts) if design else {}
    if design and (truncated := truncated_parcels(design, shares, amounts["coverage"])):
        cohort = replace(cohort, truncated_parcels=truncated)
        entry["TruncatedParcels"] = _name_truncated(cohort, scope, output.parcels.names)
    models = choose_models(cohort, design, testing, output.parcels)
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
    accuracy, no_accuracy = rate_scores(cohort, facts, tables.testing.random_seed)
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
