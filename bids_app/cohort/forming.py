"""Forming cohorts from the stored runs, the people's table and the question."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bids_app.cohort.acquisition import People, with_scan_settings
from bids_app.cohort.covariates import (
    choose_covariates,
    complete_model,
    usual_variables,
)
from bids_app.cohort.group_inputs import GroupInputs
from bids_app.cohort.membership import LISTED_FIRST, Cohort
from bids_app.cohort.phenotypes import Phenotypes, Variable
from bids_app.cohort.question import Question, between_factors, changes, within_factors
from bids_app.cohort.relatives import find_family_column
from bids_app.cohort.screening import MOTION, NO_ROW, Inclusion, screen_people, screen_runs
from bids_app.cohort.subsets import NO_MATCH, failing_conditions
from bids_app.cohort.visits import by_visit, list_visits, visit_label
from bids_app.errors import InputError
from bids_app.store.stored import StoredRun


def form_cohorts(
    inputs: GroupInputs, question: Question, limits: Inclusion
) -> tuple[tuple[Variable, ...], list[Cohort]]:
    """The factors, and one cohort per task and session with that session's values.

    With `question.within`, the sessions or the tasks form one cohort.
    """
    together = defaultdict(list)
    for run in inputs.runs:
        together[run.task or "", "" if limits.pool_sessions else run.session or ""].append(run)
    screened = {
        place: screen_runs(runs, inputs, *place, limits) for place, runs in sorted(together.items())
    }
    if question.within:
        return _form_repeated(inputs, screened, question)
    factors, cohorts = between_factors(inputs, question), []
    for (task, session), (people, roster) in screened.items():
        if session:
            table = inputs.phenotypes.for_session(session)
        else:
            runs = together[task, session]
            table = inputs.phenotypes.pooled({(r.participant, r.session or "") for r in runs})
        visits = roster[[]].assign(participant=roster.index, task=task, session=session)
        candidates = _Candidates(task, session, people, roster, visits, table)
        cohorts.append(_form_cohort(inputs, candidates, [*map(table.like, factors)], question))
    return factors, cohorts


@dataclass(frozen=True)
class _Candidates:
    """Those who have runs for a cohort, and their rows of the table; see `Cohort`."""

    task: str
    session: str
    people: People
    roster: pd.DataFrame
    visits: pd.DataFrame
    table: Phenotypes


def _form_repeated(
    inputs: GroupInputs,
    screened: Mapping[tuple[str, str], tuple[People, pd.DataFrame]],
    question: Question,
) -> tuple[tuple[Variable, ...], list[Cohort]]:
    assert question.within
    people, rosters = dict[str, Sequence[StoredRun]](), []
    for place, (own, roster) in screened.items():
        people |= {visit_label(label, *place): runs for label, runs in own.items()}
        rosters.append(roster.set_axis([visit_label(label, *place) for label in roster.index]))
    visits = list_visits((label, *place) for place, (own, _) in screened.items() for label in own)
    table, roster = by_visit(inputs.phenotypes, visits, question.within), pd.concat(rosters)
    apart = "task" if question.within == "session" else "session"
    compared = visits["participant"] + "_" + visits[apart]
    factors, cohorts = within_factors(table, compared, question), []
    for name, part in visits.groupby(apart):
        task, session = (str(name), "") if question.within == "session" else ("", str(name))
        candidates = _Candidates(task, session, people, roster.loc[part.index], part, table)
        cohorts.append(_form_cohort(inputs, candidates, factors, question))
    return factors, cohorts


def _form_cohort(
    inputs: GroupInputs, candidates: _Candidates, factors: Sequence[Variable], question: Question
) -> Cohort:
    table, roster, persons = candidates.table, candidates.roster, candidates.visits["participant"]
    failing = {}
    if question.where:
        everyone = table if question.within else inputs.phenotypes.stacked()
        roster.loc[~roster.index.isin(table.cells.index), "reason"] = NO_ROW
        failing = failing_conditions(table, everyone, question.where)
        for condition, labels in failing.items():
            roster.loc[roster.index.intersection(labels), "reason"] = f"{NO_MATCH} {condition}"
    contrast = factors[0] if factors else None
    described = usual_variables(table, roster, question.covariates)
    site = described.get("site")
    if not factors or any(table.has_role(factor.name, "site") for factor in factors):
        site = None
    wanted, named, absent = _choose_covariates(candidates, described, factors, question)
    covariates = wanted
    if question.within and question.covariates is None:
        # Only what changes has a main effect, and age changes with the session itself.
        changing = (v for v in wanted if v is not described.get("age"))
        names = {v.name for v in changing if changes(v.values, persons)} | named
        covariates = [variable for variable in wanted if variable.name in names]
        absent = () if MOTION in names else (MOTION,)
    if question.harmonise:
        if site is None:
            raise InputError(
                "--harmonise needs a --contrast other than the site, and a column named site."
            )
        covariates = list({v.name: v for v in (*covariates, site)}.values())
    screen_people(
        roster, candidates.people, table, contrast, [*factors, *covariates] if factors else []
    )
    if question.within:
        usable = roster["reason"].isna()
        is_alone = usable & (usable.groupby(persons).transform("sum") < 2)
        roster.loc[is_alone, "reason"] = f"no other usable {question.within}"

    kept = roster.index[roster["reason"].isna()]
    if "site" in described and not question.within:  # Fits are fastest with sites together.
        kept = kept[
            np.argsort(described["site"].values.reindex(kept).factorize()[0], kind="stable")
        ]
    people = {label: candidates.people[label] for label in kept}
    covariates = with_scan_settings(covariates, people) if factors else []
    site = site and _restrict(site, kept)
    family = _find_families(table, factors, question, persons.loc[kept])
    listed = (*factors, *covariates, family)
    values = {v.name: v.values for v in listed if v and v.name not in (MOTION, question.within)}
    renamed = {name: f"{name}_value" for name in (*roster, *LISTED_FIRST)}
    cohort = Cohort(
        task=candidates.task,
        session=candidates.session,
        people=people,
        factors=tuple(_restrict(factor, kept) for factor in factors),
        references=tuple(factor.levels[0] for factor in factors if factor.levels),
        covariates=tuple(_restrict(variable, kept) for variable in covariates),
        described={role: _restrict(variable, kept) for role, variable in described.items()},
        site=site,
        seen=frozenset(label for label in kept if persons[label] in inputs.seen),
        not_adjusted=absent,
        conditions=tuple(failing),
        roster=roster.join(pd.DataFrame(values).rename(columns=renamed)),
        visits=candidates.visits,
        within=question.within,
        family=family and _restrict(family, kept),
        harmonised=site if question.harmonise and site and len(site.levels) > 1 else None,
        before_screening={v.name: v.values for v in (*factors, family) if v},
    )
    moderators = [_restrict(variable, kept) for variable in wanted if question.within]
    return complete_model(cohort, table, moderators, named)


def _choose_covariates(
    candidates: _Candidates,
    described: Mapping[str, Variable],
    factors: Sequence[Variable],
    question: Question,
) -> tuple[list[Variable], set[str], tuple[str, ...]]:
    """The covariates, the names of those that the user asked for, and the absent defaults."""
    table, roster, contrast = candidates.table, candidates.roster, next(iter(factors), None)
    chosen, absent = choose_covariates(table, described, contrast, question.covariates, roster)
    added = choose_covariates(table, described, contrast, question.add_covariates, roster)[0]
    named = {v.name for v in (added if question.covariates is None else chosen + added)}
    main_effects = [factor.name for factor in factors] if len(factors) == 2 else []
    by_name = {v.name: v for v in chosen + added if v.name not in main_effects}
    return list(by_name.values()), named, absent


def _find_families(
    table: Phenotypes, factors: Sequence[Variable], question: Question, persons: pd.Series
) -> Variable | None:
    """The column of families, if two of `persons` share one."""
    name = question.family_column or find_family_column(table, [f.name for f in factors])
    if name is None:
        return None
    families = table.categories(name)
    of_person = families.reindex(persons.index).groupby(persons).first().dropna()
    return Variable(table.column(name), families) if of_person.duplicated().any() else None


def _restrict(variable: Variable, labels: pd.Index) -> Variable:
    values = variable.values.reindex(labels)
    present = set(values)
    return replace(
        variable, values=values, levels=tuple(x for x in variable.levels if x in present)
    )
