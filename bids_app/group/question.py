"""What an analysis asks, and the variables that its flags name."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

import pandas as pd

from bids_app.errors import InputError, did_you_mean
from bids_app.group.inputs import GroupInputs
from bids_app.group.options import Question
from bids_app.inputs.people.phenotypes import Phenotypes, Variable

# MERGED: People who are compared with themselves: a row for each of their sessions or tasks.

_FIRST_VISITS = re.compile(r"(?i)rest|pre|before|baseline|bl$")


def visit_label(participant: str, task: str, session: str) -> str:
    return f"{participant}_task-{task}_ses-{session}"


def list_visits(visits: Iterable[tuple[str, str, str]]) -> pd.DataFrame:
    """Each different (participant, task, session) by its label, with a person's together."""
    rows = sorted(set(visits))
    labels = [visit_label(*row) for row in rows]
    return pd.DataFrame(rows, index=labels, columns=["participant", "task", "session"])


def by_visit(phenotypes: Phenotypes, visits: pd.DataFrame, within: str) -> Phenotypes:
    """The table with a row for each of `list_visits`, and the column that `within` names."""
    parts = [
        phenotypes.for_session(str(session)).cells.reindex(own["participant"]).set_axis(own.index)
        for session, own in visits.groupby("session")
    ]
    cells = pd.concat(parts).loc[visits.index].astype(object)
    cells[within] = visits[within].where(visits[within] != "").astype(object)
    return replace(phenotypes, cells=cells, visits=pd.DataFrame())


def visit_variable(table: Phenotypes, within: str, reference: str | None) -> Variable:
    """The sessions or tasks as categories. Rest or a baseline is first, and then 2 before 10."""

    def order(level: str) -> tuple[bool, str]:
        padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), level.casefold())
        return not _FIRST_VISITS.match(level), padded

    levels = sorted(table.cells[within].dropna().unique(), key=order)
    if reference is not None:
        wanted = re.sub(r"^(ses|task)-", "", reference).casefold()
        levels.sort(key=lambda level: level.casefold() != wanted)
        if levels[0].casefold() != wanted:
            raise InputError(
                f"--reference: there is no {within} '{reference}'."
                f"{did_you_mean(reference, levels)} There are: {', '.join(levels)}."
            )
    return Variable(within, table.cells[within], tuple(levels))


# MERGED: What an analysis asks, and the variables that its flags name.


def between_factors(inputs: GroupInputs, question: Question) -> tuple[Variable, ...]:
    """The contrast, the two factors of an interaction, or nothing; see `GroupInputs.contrast`."""
    table = inputs.phenotypes.stacked()
    names = _split(question.contrast, table.cells.columns)
    if len(names) == 2:
        return _factors(table, names, question)
    contrast = inputs.contrast(question.contrast, question.reference)
    return (contrast,) if contrast else ()


def within_factors(
    visits: Phenotypes, persons: pd.Series, question: Question
) -> tuple[Variable, ...]:
    """The same for a table of visits. A contrast that nobody changes in is crossed with them."""
    assert question.within
    names = _split(question.contrast, visits.cells.columns) or [question.within]
    if not any(changes(visits.categories(name), persons) for name in names):
        if len(names) == 2 or names == [question.within]:
            raise InputError(
                f"Nobody has two values of {' or '.join(names)}, so --within {question.within} "
                "has nothing to compare. Check --contrast, --session-label and --task-id."
            )
        names.append(question.within)
    return _factors(visits, names, question)


def changes(values: pd.Series, persons: pd.Series) -> bool:
    """Whether anyone has two values. Both are indexed by visit."""
    return bool(values.groupby(persons.reindex(values.index)).nunique().max() > 1)


def _split(contrast: str | None, columns: Collection[str]) -> list[str]:
    """A column's own name may hold a colon."""
    if contrast is None:
        return []
    if contrast in columns:
        return [contrast]
    splits = [[contrast[:i], contrast[i + 1 :]] for i, mark in enumerate(contrast) if mark == ":"]
    known = [names for names in splits if all(name in columns for name in names)]
    if len(splits) > 1 and len(known) != 1:
        raise InputError(f"--contrast {contrast}: name one column, or two as in diagnosis:age.")
    return [name.strip() for name in next(iter(known or splits), [contrast])]


def _factors(table: Phenotypes, names: list[str], question: Question) -> tuple[Variable, ...]:
    """`--reference` goes to the first factor that has such a level."""
    names = [table.column(name) for name in names]
    if len(set(names)) < len(names):
        raise InputError(f"--contrast names '{names[0]}' twice. An interaction needs two columns.")
    wanted = (question.reference or "").casefold()
    having = (n for n in names if wanted in set(table.categories(n).dropna().map(str.casefold)))
    referred = next(having, names[0])
    factors = []
    for name in names:
        reference = question.reference if name == referred else None
        if name == question.within:
            factors.append(visit_variable(table, name, reference))
            continue
        try:
            factors.append(table.outcome(name, reference))
        except InputError:
            if reference is not None or len(names) == 1:
                raise
            factors.append(table.covariate(name))  # No level is called like a control.
    return tuple(factors)
