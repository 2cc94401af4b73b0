"""Sentences on the tests that have tables of their own, and on a replication."""

from collections.abc import Mapping, Sequence

import pandas as pd

from bids_app.measures import Measure
from bids_app.reports.page import capitalised, counted, listed, number, probability


def count_units(rows: pd.DataFrame) -> str:
    """Such as "3 of 59,700 edge tests and 1 of 135 network-pair tests", for units with any."""
    totals = rows.groupby("unit", sort=False)[["significant", "tests"]].sum()
    return listed(
        [
            f"{found:,} of {tests:,} {str(unit).replace(' ', '-')} tests"
            for unit, found, tests in totals.itertuples()
            if found
        ]
    )


def describe_omnibus(rows: pd.DataFrame, measures: Sequence[Measure], alpha: float) -> str | None:
    """In brief, what the F tests found, if there are any."""
    if (rows := rows[rows["test"] == "omnibus"]).empty:
        return None
    start, titles = "The F test of all levels at once shows", {m.name: m.title for m in measures}
    found = [titles[name] for name in rows.loc[rows["significant"] > 0, "measure"].unique()]
    if not found:
        return f"{start} no effect on any measure."
    apart = {(m.name, key) for m in measures for key in m.corrected_apart}
    tests = rows[["measure", "band", "unit"]].itertuples(index=False)
    sets = len({(name, (name, key) in apart and key, unit) for name, key, unit in tests})
    if rows["q"].min() * sets < alpha:
        return f"{start} an effect on {listed(found)}."
    return f"{start} an effect on {listed(found)}, which among {sets} sets of tests may be chance."


def describe_levels(rows: pd.DataFrame, titles: Mapping[str, str]) -> list[str]:
    """A sentence for the F tests, for each further pair of levels, and for means against zero."""
    starts = {
        "omnibus": "The F test of all levels at once",
        "pairs": "The test of {}",
        "against_zero": "The test of the mean against zero",
    }
    sentences = []
    for (test, level), own in rows[rows["test"].isin(starts)].groupby(["test", "level"]):
        counts = [
            f"for {titles[str(name)]} in {count_units(part)}"
            for name, part in own.groupby("measure", sort=False)
            if part["significant"].any()
        ]
        found = "; ".join(counts) or "for no measure"
        sentences.append(f"{starts[str(test)].format(level)} is significant {found}.")
    return sentences


def replicates(rows: pd.DataFrame, alpha: float) -> dict[str, bool]:
    """By measure with findings in the other cohort, whether their score has an effect here."""
    holds: dict[str, bool] = {}
    for row in rows.to_dict("records"):
        if row["edges"] and pd.notna(row["p"]):
            agrees = row["p"] < alpha and row["cohens_d"] > 0
            holds[row["measure"]] = holds.get(row["measure"], False) or agrees
    return holds


def summarise_replication(rows: pd.DataFrame, titles: Mapping[str, str], alpha: float) -> list[str]:
    """`rows` are one level's of `replication.tsv`."""
    holds = replicates(rows, alpha)
    if len(rows) and not holds:
        return ["The other cohort has no significant edge that can be tested here."]
    return [
        f"Taken together, the other cohort's significant edges {verb} here for {listed(own)}."
        for verb, wanted in (("hold", True), ("do not hold", False))
        if (own := [titles[name] for name in holds if holds[name] == wanted])
    ]


def describe_replication(rows: pd.DataFrame, titles: Mapping[str, str]) -> list[str]:
    """`rows` are one level's of `replication.tsv`."""
    sentences = []
    for row in rows.to_dict("records"):
        start = (
            f"{capitalised(titles[row['measure']])} ({row['band'].replace('+', ', ')}) against the "
            f"other cohort: the maps agree at r = {number(row['map_r'])}."
        )
        if not row["edges"]:
            sentences.append(f"{start} That cohort has no significant edge to test here.")
            continue
        sentences.append(
            f"{start} Of its {counted(int(row['edges']), 'significant edge')}, "
            f"{row['same_sign']:.0%} have the same sign here, and each person's score from them "
            f"gives d = {number(row['cohens_d'])} (p = {probability(row['p'])}), where a positive "
            "d agrees."
        )
    return sentences
