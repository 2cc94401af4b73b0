"""Which runs and people are included out of a cohort, and why.

The result is a roster: a row for each person with a run, whose `reason` is missing if they are
included. The first reason found stands.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_app.group.inputs import GroupInputs
from bids_app.group.options import Inclusion
from bids_app.inputs.people.phenotypes import Phenotypes, Variable
from bids_app.signals.signature import find_duplicate_scans
from bids_app.stats.design import MIN_PER_LEVEL
from bids_app.store.acquisition import MOTION, RunsByPerson, mean_over_runs
from bids_app.store.stored import StoredRun

logger = logging.getLogger(__name__)

NO_ROW = "no row in the participants table"
_MAX_NAMED_DUPLICATES = 5


def split_by_task_and_session(
    runs: Sequence[StoredRun], pool_sessions: bool
) -> dict[tuple[str, str], list[StoredRun]]:
    """The runs of each (task, session), in sorted order. An absent or pooled label is empty."""
    split = defaultdict(list)
    for run in runs:
        split[run.task or "", "" if pool_sessions else run.session or ""].append(run)
    return dict(sorted(split.items()))


def screen_runs(
    runs: Sequence[StoredRun],
    inputs: GroupInputs,
    task: str,
    session: str,
    limits: Inclusion,
) -> tuple[dict[str, list[StoredRun]], pd.DataFrame]:
    """Apply the limits on motion and minutes. Return the usable runs, and the roster."""
    listed = {
        visit: _motion_from_table(inputs.phenotypes.for_session(visit))
        for visit in {run.session for run in runs if run.record.mean_fd is None}
    }
    by_person = defaultdict(list)
    for run in runs:
        by_person[run.participant].append(run)
    missing: dict[str, dict[str, str]] = defaultdict(dict)
    for scan in inputs.missing:
        in_session = limits.pool_sessions or scan.pairs.get("ses", "") == session
        if in_session and scan.pairs.get("task", "") == task:
            missing[scan.pairs["sub"]][scan.scan] = "no finished run"
    people, rows = {}, {}
    for label in sorted({*by_person, *missing}):
        stored, motion, faults = by_person[label], {}, missing[label]
        for run in stored:
            stem, measured = run.record.stem, run.record.mean_fd
            motion[stem] = listed[run.session].get(label, np.nan) if measured is None else measured
            if stem in inputs.faults:
                faults[stem] = inputs.faults[stem]
            elif motion[stem] > limits.max_mean_fd:
                faults[stem] = f"mean displacement over {limits.max_mean_fd:g} mm"
        people[label] = usable = [run for run in stored if run.record.stem not in faults]
        minutes = sum(run.record.minutes for run in usable)
        reason = None
        if not usable:
            reason = next(iter(faults.values()))
        elif round(minutes, 6) < limits.min_minutes:
            reason = f"under {limits.min_minutes:g} minutes of usable data"
        averaged = usable or stored
        rows[label] = {
            "reason": reason,
            "runs": len(usable),
            "runs_left_out": "; ".join(f"{stem} ({why})" for stem, why in faults.items()) or None,
            "minutes": minutes,
            MOTION: mean_over_runs(averaged, [motion[run.record.stem] for run in averaged]),
        }
    return people, pd.DataFrame.from_dict(rows, orient="index").astype(
        {"reason": object, "runs_left_out": object}
    )


def _motion_from_table(phenotypes: Phenotypes) -> dict[str, float]:
    column = phenotypes.role_column(MOTION)
    return phenotypes.numbers(column).to_dict() if column else {}


def screen_people(
    roster: pd.DataFrame,
    people: RunsByPerson,
    phenotypes: Phenotypes,
    contrast: Variable | None,
    modelled: Sequence[Variable],
) -> None:
    """Add to the roster the reasons of missing variables, duplicate scans and rare levels."""

    def leave_out(who: np.ndarray | pd.Series, reason: str) -> None:
        roster.loc[who & roster["reason"].isna(), "reason"] = reason

    if contrast:
        leave_out(~roster.index.isin(phenotypes.cells.index), NO_ROW)
    for variable in modelled:
        leave_out(variable.values.reindex(roster.index).isna(), f"no value for {variable.name}")
    included = {label: people[label] for label in roster.index[roster["reason"].isna()]}
    for label, description in _find_duplicate_scans(included).items():
        roster.loc[label, "reason"] = "the same scan as another participant"
        roster.loc[label, "runs_left_out"] = description
    if contrast and contrast.levels:
        levels = contrast.values.reindex(roster.index)
        sizes = levels.map(levels[roster["reason"].isna()].value_counts())
        leave_out(
            sizes < MIN_PER_LEVEL, f"a {contrast.name} that under {MIN_PER_LEVEL} people share"
        )


def _find_duplicate_scans(people: RunsByPerson) -> dict[str, str]:
    """By label, those who share a scan with an earlier participant, and which scan that is."""
    runs = [run for person in people.values() for run in person]
    labels = [label for label, person in people.items() for _ in person]
    signatures, duplicates = [run.signature() for run in runs], dict[str, str]()
    for later, earlier in find_duplicate_scans(signatures, signatures):
        copy, original = runs[later], runs[earlier]
        if earlier < later and labels[later] != labels[earlier]:
            description = f"{copy.record.stem} (the same scan as {original.record.stem})"
            duplicates.setdefault(labels[later], description)
    if duplicates:
        named = list(duplicates.values())[:_MAX_NAMED_DUPLICATES]
        more = f"; and {len(duplicates) - len(named)} more" if len(named) < len(duplicates) else ""
        logger.warning(
            "One scan under two ids counts once. Left out: %s%s.", "; ".join(named), more
        )
    return duplicates
