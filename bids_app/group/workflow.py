"""The group level: choose the people, test each cohort, store the results and report them."""

import hashlib
import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from bids_app.atlases.parcels import Parcels
from bids_app.errors import InputError
from bids_app.group.cohort import Cohort
from bids_app.group.cortex import add_cortex
from bids_app.group.design import contrast_design
from bids_app.group.fit import Resources, Scope, analyse_cohort
from bids_app.group.forming import form_cohorts
from bids_app.group.inputs import GroupInputs, gather_inputs
from bids_app.group.options import GroupOptions
from bids_app.group.replication import EarlierAnalysis, dataset_key, require_comparable
from bids_app.group.selection import choose_parcels, read_exclusions, without_detail
from bids_app.group.values import cohort_measures
from bids_app.inputs.layout import open_dataset
from bids_app.inputs.people.phenotypes import Variable
from bids_app.io.folders import holds_result
from bids_app.io.progress import progress_bar
from bids_app.options import takes
from bids_app.reports.participant.methods import participant_methods
from bids_app.reports.quality.index import update_index
from bids_app.store import group_folder
from bids_app.store.derivative import check_output_dir
from bids_app.store.group_folder import AnalysisTables, AnalysisWriter, StoredAnalysis
from bids_app.store.record import FORMAT_VERSION, DamagedRun, to_json
from bids_app.store.stored import StoredRun
from bids_app.version import __version__

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """Who is analysed, and why each cohort cannot be tested, or None."""

    factors: tuple[Variable, ...]
    cohorts: list[Cohort]
    obstacles: list[str | None]
    parcels: Parcels
    scope: Scope

    @property
    def tested_name(self) -> str | None:
        return self.cohorts[0].tested_name or None


@takes(GroupOptions)
def run_group(options: GroupOptions) -> Path:
    """Run the analysis unless it is stored and current, as `mbbn BIDS_DIR OUTPUT_DIR group` does.

    Returns
    -------
    Path
    """
    dataset, output_dir = open_dataset(Path(options.bids_dir)), Path(options.output_dir)
    check_output_dir(output_dir, dataset)
    if options.work_dir:
        dataset.refuse_writing_to(Path(options.work_dir))
        Path(options.work_dir).mkdir(parents=True, exist_ok=True)
    table = Path(options.participants_file) if options.participants_file else None
    inputs = gather_inputs(dataset, output_dir, options.selection, table)
    try:
        report = _store_analysis(inputs, options)
    except DamagedRun:
        report = _store_analysis(inputs.without_damaged(), options)
    update_index(output_dir, options.selection)
    return report


def plan_analysis(inputs: GroupInputs, options: GroupOptions) -> Plan:
    """An InputError if no cohort can be analysed."""
    if options.within == "session" and options.pool_sessions:
        raise InputError("--pool-sessions leaves --within session nothing to compare. Drop one.")
    chosen = choose_parcels(inputs.parcels, options.parcels)
    if options.exclude:
        inputs = replace(
            inputs, faults={**inputs.faults, **read_exclusions(Path(options.exclude), inputs.runs)}
        )
    factors, cohorts = form_cohorts(inputs, options, options)
    obstacles, parcels, earlier = _find_obstacles(cohorts), inputs.parcels.only(chosen), None
    if options.replicate:
        earlier = EarlierAnalysis.open(Path(options.replicate))
        tested = [cohort for cohort, why in zip(cohorts, obstacles, strict=True) if not why]
        earlier.refuse_shared(_runs_of(tested), Path(options.bids_dir), Path(options.output_dir))
        require_comparable(earlier, tested, parcels.names)
    return Plan(factors, cohorts, obstacles, parcels, Scope(chosen, earlier))


def analyse_cohorts(
    plan: Plan,
    options: GroupOptions,
    output: AnalysisTables,
    resources: Resources,
) -> list[dict[str, Any]]:
    """Add every result to `output`, and return each cohort's entry in the record."""
    done, total = count(1), sum(len(cohort_measures(cohort)) for cohort in plan.cohorts)
    # Small products gain nothing from threads, which would also change the order of their sums.
    with progress_bar("Testing measures") as update, threadpool_limits(1, "blas"):
        return [
            analyse_cohort(
                cohort,
                obstacle,
                plan.scope,
                options,
                output,
                resources,
                lambda: update(next(done), total),
            )
            for cohort, obstacle in zip(plan.cohorts, plan.obstacles, strict=True)
        ]


def _store_analysis(inputs: GroupInputs, options: GroupOptions) -> Path:
    plan = plan_analysis(inputs, options)
    name = plan.tested_name
    if name and options.replicate:
        name += "_replication"
    folder = group_folder.analysis_folder(Path(options.output_dir), options.analysis_name, name)
    record: dict[str, Any] = {
        "Settings": _settings(options, inputs, plan),
        "InputChecksum": _checksum(inputs, plan),
        "Dataset": dataset_key(Path(options.bids_dir)),
    }
    with group_folder.analysis_lock(folder):
        if not options.overwrite and _is_done(folder, record):
            logger.info("Nothing has changed since this analysis was made.")
            return folder / group_folder.REPORT
        with group_folder.staging(folder) as hidden:
            writer = AnalysisWriter(hidden, plan.parcels)
            resources = Resources(
                Path(options.work_dir or hidden), options.cores, options.memory_mb
            )
            record["Cohorts"] = analyse_cohorts(plan, options, writer, resources)
            add_cortex(
                writer,
                inputs.runs[0],
                Path(options.bids_dir),
                options.selection.atlas,
                options.alpha,
            )
            writer.add("participants", inputs.without_runs())
            _report(writer.finish(record | _describe(inputs, plan)))
    return folder / group_folder.REPORT


def _report(analysis: StoredAnalysis) -> None:
    from bids_app.reports.group.page import write_group_report

    for finding in write_group_report(analysis):
        logger.info("%s", finding)


def _find_obstacles(cohorts: Sequence[Cohort]) -> list[str | None]:
    """Why each cohort cannot be tested, or None. If that goes for all, nothing is run."""
    obstacles: list[str | None] = []
    for cohort in cohorts:
        left_out = without_detail(cohort.roster["reason"]).value_counts()
        reasons = "; ".join(f"{people} with {reason}" for reason, people in left_out.items())
        if reasons:
            logger.warning("Left out of %s: %s.", cohort.title, reasons)
        try:
            contrast_design(cohort)
            obstacles.append(None)
        except InputError as error:
            obstacles.append(f"{error}" + (f" Left out: {reasons}." if reasons else ""))
    if all(obstacles):
        raise InputError(f"In {cohorts[0].title}: {obstacles[0]}")
    for cohort, obstacle in zip(cohorts, obstacles, strict=True):
        if obstacle:
            logger.warning("No test in %s: %s", cohort.title, obstacle)
    return obstacles


def _settings(options: GroupOptions, inputs: GroupInputs, plan: Plan) -> dict[str, Any]:
    """By flag, every choice that changes the results."""
    table, references = options.participants_file, plan.cohorts[0].references
    chosen = {
        "participant_label": sorted(options.selection.participants),
        "bids_filter_file": options.selection.filters,
        "atlas": inputs.runs[0].record.settings.atlas,
        "participants_file": Path(table).name if table else None,
        "contrast": plan.tested_name,
        "reference": ":".join(references) or None,
        "covariates": None if options.covariates is None else sorted(options.covariates),
        "add_covariates": sorted(options.add_covariates) or None,
        "within": options.within,
        "family_column": options.family_column,
        "where": sorted(options.where) or None,
        "exclude": Path(options.exclude).name if options.exclude else None,
        "parcels": sorted(options.parcels) or None,
        "harmonise": options.harmonise,
        "replicate": Path(options.replicate).resolve().name if options.replicate else None,
        "max_mean_fd": options.max_mean_fd,
        "min_minutes": options.min_minutes,
        "pool_sessions": options.pool_sessions,
        "alpha": options.alpha,
        "permutations": options.permutations,
        "equal_variance": options.equal_variance,
        "random_seed": options.random_seed,
    }
    return json.loads(json.dumps(chosen))


def _checksum(inputs: GroupInputs, plan: Plan) -> str:
    others = inputs.without_runs().to_csv(), inputs.parcels.table().to_csv(), sorted(inputs.seen)
    digest = hashlib.sha256(repr((__version__, FORMAT_VERSION, others)).encode())
    for record in (run.record for run in inputs.runs):
        sources = [source.sha256 for source in record.sources]
        made = record.settings, record.computations, record.features, record.measures
        digest.update(repr((record.stem, made, record.age, sources)).encode())
    if plan.scope.earlier:
        digest.update(repr(plan.scope.earlier.stored.record).encode())
    for cohort in plan.cohorts:
        described = [variable.values.to_csv() for variable in cohort.described.values()]
        digest.update(repr((cohort.roster.to_csv(), described)).encode())
    return digest.hexdigest()


def _is_done(folder: Path, record: dict[str, Any]) -> bool:
    """Whether the folder holds this very analysis. One with other settings is never replaced."""
    remedy = "Give this one a name with --analysis-name, or add --overwrite to replace it."
    if not holds_result(folder, group_folder.RECORD, remedy):
        return False
    stored = StoredAnalysis(folder)
    earlier, now = stored.record["Settings"], record["Settings"]
    flags = {key: f"--{key.replace('_', '-')}" for key in now}
    flags["bids_filter_file"] = "selection of sessions, tasks and runs"
    if changed := [flags[key] for key in now if now[key] != earlier.get(key)]:
        raise InputError(f"{folder} holds an analysis with another {', '.join(changed)}. {remedy}")
    return stored.record["InputChecksum"] == record["InputChecksum"] and stored.is_whole()


def _runs_of(cohorts: Sequence[Cohort]) -> list[StoredRun]:
    return [run for cohort in cohorts for own in cohort.people.values() for run in own]


def _describe(inputs: GroupInputs, plan: Plan) -> dict[str, Any]:
    runs = _runs_of(plan.cohorts)
    prediction, methods = runs[0].prediction(), participant_methods(runs)
    return {
        "Model": prediction and {k: prediction[k] for k in ("Model", "Target", "PositiveLevel")},
        "ModelChecksum": runs[0].record.settings.model_checksum,
        "ParticipantMethods": methods.text,
        "ParticipantCited": [to_json(work) for work in methods.cited],
        "UsableColumns": [] if plan.factors else inputs.usable_columns(),
    }
