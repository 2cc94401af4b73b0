"""Forming cohorts from the stored runs, the people's table and the question."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bids_app.errors import InputError
from bids_app.group.cohort import LISTED_FIRST, Cohort, as_term
from bids_app.group.inputs import GroupInputs
from bids_app.group.options import Inclusion, Question
from bids_app.group.question import (
    between_factors,
    by_visit,
    changes,
    list_visits,
    visit_label,
    within_factors,
)
from bids_app.group.screening import MOTION, NO_ROW, screen_people, screen_runs
from bids_app.group.selection import NO_MATCH, failing_conditions
from bids_app.inputs.people.phenotypes import Phenotypes, Variable, find_family_column
from bids_app.stats import terms
from bids_app.stats.design import Term, residual_df, variance_inflation
from bids_app.store.acquisition import SETTINGS, People, with_scan_settings
from bids_app.store.stored import StoredRun

# MERGED: What a contrast is adjusted for.

DEFAULT_COVARIATES = (MOTION, "age", "sex", "site")
SESSION = "session"
# The session is left out of a model where it would inflate the contrast's variance by more.
MAX_SESSION_INFLATION = 10
# A covariate goes with the contrast below this p. A stricter test would let through enough
# confounding to raise the rate of false findings.
_ASSOCIATION_P = 0.2


def usual_variables(
    phenotypes: Phenotypes, roster: pd.DataFrame, named: Sequence[str] | None
) -> dict[str, Variable]:
    """With covariates named, a fault in a column that only describes the cohort stops nothing."""
    found = {MOTION: Variable(MOTION, roster[MOTION])} if roster[MOTION].notna().any() else {}
    for role in DEFAULT_COVARIATES[1:]:
        try:
            if column := phenotypes.usual(role):
                found[role] = phenotypes.covariate(column)
        except InputError:
            if named is None or role in named:
                raise
    return found


def choose_covariates(
    phenotypes: Phenotypes,
    described: Mapping[str, Variable],
    contrast: Variable | None,
    named: Sequence[str] | None,
    roster: pd.DataFrame,
) -> tuple[list[Variable], tuple[str, ...]]:
    """The covariates, and the defaults that are absent or known for under half of the people."""
    if named is not None:
        usual = {role: v for role, v in described.items() if role not in phenotypes.cells}
        usual |= {MOTION: described[MOTION]} if MOTION in described else {}
        chosen = [usual.get(name) or phenotypes.covariate(name) for name in named]
        return list({variable.name: variable for variable in chosen}.values()), ()
    candidates = roster.index[roster["reason"].isna()]
    if contrast:
        candidates = candidates.intersection(contrast.values.dropna().index)
    known = {
        role: variable
        for role, variable in described.items()
        if 2 * variable.values.reindex(candidates).count() >= len(candidates)
    }
    tested = contrast.name if contrast else None
    adjusted = [v for role, v in known.items() if not phenotypes.has_role(tested, role)]
    return adjusted, tuple(role for role in DEFAULT_COVARIATES if role not in known)


def complete_model(
    cohort: Cohort, table: Phenotypes, moderators: Sequence[Variable], named: Collection[str]
) -> Cohort:
    """With the parts of the model that depend on who is left in the cohort.

    These are the transforms of motion and age and, within people, the session and the changes that
    differ with one of the `moderators`. `named` are the covariates that the user asked for. None
    of these choices looks at the brain's values.
    """
    if not (cohort.people and cohort.factors):
        return cohort
    variables = {v.name: v for v in (*moderators, *cohort.covariates)}
    if cohort.within == SESSION and SESSION not in (factor.name for factor in cohort.factors):
        cohort = _with_session(cohort)
    elif cohort.within == SESSION and (age := cohort.described.get("age")):
        cohort = _with_interval(cohort, age) if age.name in variables else cohort
    roles = {
        variable.name: role
        for variable in (*cohort.factors, *variables.values())
        for role in (MOTION, "age")
        if table.has_role(variable.name, role)
    }
    transforms = terms.choose_transforms(
        [as_term(variable) for variable in variables.values() if not variable.levels],
        roles,
        [factor.name for factor in cohort.factors],
        _residual_df(cohort),
    )
    cohort = replace(cohort, transforms=transforms)
    if cohort.within:
        cohort = _with_moderated_changes(cohort, list(variables.values()), named)
    return cohort


def _with_session(cohort: Cohort) -> Cohort:
    """Adjust a drug or a score for the order of visits, if the design can tell the two apart.

    Where its effect is compared between groups, each group also gets its own session effect.
    """
    assert cohort.person_codes is not None
    labels = cohort.visits[SESSION].loc[list(cohort.people)]
    session = Variable(SESSION, labels, tuple(sorted(set(labels))))
    others = tuple(variable for variable in cohort.covariates if variable.name != SESSION)
    is_forced = len(others) < len(cohort.covariates)
    time = as_term(session)
    by_group = tuple(
        terms.moderated_change(factor.name, factor.columns(), time, cohort.person_codes)
        for factor in map(as_term, cohort.factors)
        if not terms.varies_within(factor, cohort.person_codes)
    )
    without = replace(cohort, covariates=others)
    inflation = variance_inflation(*_with_person_intercepts(without), [time, *by_group])
    if inflation > MAX_SESSION_INFLATION and not is_forced:
        return replace(without, confounded_with_session=True)
    return replace(cohort, covariates=(*others, session), moderated_changes=by_group)


def _with_interval(cohort: Cohort, age: Variable) -> Cohort:
    """Adjust for age where the time between sessions differs between the compared groups."""
    if len(cohort.factors) < 2 or age.values.isna().any():
        return cohort
    if age.name in (variable.name for variable in cohort.covariates):
        return cohort
    is_confounder = _goes_with_contrast(cohort, as_term(age))
    return replace(cohort, covariates=(*cohort.covariates, age)) if is_confounder else cohort


def _with_moderated_changes(
    cohort: Cohort, moderators: Sequence[Variable], named: Collection[str]
) -> Cohort:
    """Let the change differ by site, by scan settings, and by covariates that may confound it.

    What is constant in a person cancels from their change, but it may still predict that change:
    one site's scanner is upgraded, or the young develop faster. A covariate counts if it is
    `named`, or if its change goes with the contrast.
    """
    persons = cohort.person_codes
    assert persons is not None
    crossed = cohort.factors if len(cohort.factors) == 2 else ()
    times = [as_term(v) for v in (*crossed, *cohort.covariates) if v.name == cohort.within]
    changing = [term for term in map(as_term, crossed) if terms.varies_within(term, persons)]
    times += [term for term in changing if len(changing) == 1 and term.name != cohort.within]
    site = cohort.site.name if cohort.site else None
    always, used = {site, *SETTINGS, *named}, {variable.name for variable in cohort.covariates}
    for variable in sorted(moderators, key=lambda v: (v.name != site, v.name not in always)):
        if variable.name == cohort.within or variable.values.nunique() < 2:
            continue
        columns = _columns(cohort, variable)
        for time in times:
            change = terms.moderated_change(variable.name, columns, time, persons)
            larger = replace(cohort, moderated_changes=(*cohort.moderated_changes, change))
            is_wanted = variable.name in always or _goes_with_contrast(cohort, change)
            if is_wanted and _residual_df(larger) < _residual_df(cohort):
                cohort = larger
                used.add(variable.name)
    return replace(cohort, transforms={n: t for n, t in cohort.transforms.items() if n in used})


def _columns(cohort: Cohort, variable: Variable) -> np.ndarray:
    """(rows, k) as in the model, but with NaN where the variable is missing."""
    if not variable.levels:
        return cohort.term(variable).columns()
    indicators = variable.values.to_numpy()[:, None] == np.array(variable.levels[1:], dtype=object)
    return np.where(variable.values.isna().to_numpy()[:, None], np.nan, indicators)


def _goes_with_contrast(cohort: Cohort, term: Term) -> bool:
    """By the t of their partial correlation r, where 1 / (1 - r^2) is the variance inflation."""
    inflation = variance_inflation(*_with_person_intercepts(cohort), [term])
    df = min(cohort.persons.nunique() - 2, _residual_df(cohort) - 1)
    return df > 0 and (inflation - 1) * df > stdtrit(df, _ASSOCIATION_P / 2) ** 2


def _residual_df(cohort: Cohort) -> int:
    return residual_df(*_with_person_intercepts(cohort))


def _with_person_intercepts(cohort: Cohort) -> tuple[Term, list[Term]]:
    tested, covariates = cohort.model_terms()
    if cohort.person_codes is not None:
        covariates.append(Term("participant", cohort.person_codes, categorical=True))
    return tested, covariates


# MERGED: Forming cohorts from the stored runs, the people's table and the question.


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
