"""The group report, drawn from an analysis's stored tables and matrices."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bids_app.group.selection import without_detail
from bids_app.group.table_one import EVERYONE, GROUP
from bids_app.measures import Measure
from bids_app.reports.card import name_target
from bids_app.reports.group.cohort_checks import Check, CohortChecks
from bids_app.reports.group.comparison import Comparison, Tables, name_level, rows_of
from bids_app.reports.group.figures import GroupFigures
from bids_app.reports.group.findings import (
    QUANTITIES,
    Findings,
    count_value_tests,
    describe_bands,
    describe_levels,
    describe_omnibus,
)
from bids_app.reports.group.methods import group_methods
from bids_app.reports.group.verdict import judge
from bids_app.reports.page import write_page
from bids_app.stats import agreement, permutation
from bids_app.stats.edges import significant_by_parcel
from bids_app.store.group_folder import ATLAS, REPORT, StoredAnalysis, entry_measures

# MERGED: Which of a measure's tests a table of the group report holds, and which it leaves to a
# MERGED: file.

MOST_SIGNIFICANT, NEAREST_MISSES = 100, 10


@dataclass(frozen=True)
class Listing:
    """The strongest significant `rows`, and if that is all of them, the nearest misses.

    `shown` of the `significant` among all `tests` are in the rows, and `file` has every one.
    Where some are not shown, `by_name` has each parcel's or network's significant tests.
    """

    rows: list[dict[str, Any]]
    shown: int
    significant: int
    tests: int
    file: str
    by_name: dict[str, int]


def list_tests(of: Comparison, measure: Measure) -> dict[str, Listing | None]:
    """Of `edges`, `parcels` and `networks`; None where there is no such test."""
    return {
        "edges": _list_edges(of, measure),
        "parcels": _list_all(of.rows("parcels", measure), of.alpha, "parcels.tsv"),
        "networks": _list_all(of.rows("networks", measure), of.alpha, "networks.tsv"),
    }


def _list_edges(of: Comparison, measure: Measure) -> Listing | None:
    if (top := of.rows("top_edges", measure)).empty:
        return None
    significant, tests = of.rows("summary", measure)[["significant", "tests"]].sum()
    rows, by_name = _choose(top, of.alpha, significant), {}
    if significant > MOST_SIGNIFICANT:
        counts = of.rows("edge_counts", measure)
        by_name = counts.groupby("parcel")["significant"].sum().to_dict()
    shown = min(significant, MOST_SIGNIFICANT)
    return Listing(rows, shown, significant, tests, "edges.tsv.gz", by_name)


def _list_all(tests: pd.DataFrame, alpha: float, file: str) -> Listing | None:
    if tests.empty:
        return None
    found, by_name = tests[tests["q"] < alpha], {}
    if len(found) > MOST_SIGNIFICANT and "parcel" in tests:
        by_name = found["parcel"].value_counts().to_dict()
    elif len(found) > MOST_SIGNIFICANT:
        by_name = significant_by_parcel(found, alpha).set_index("parcel")["significant"].to_dict()
    rows, shown = _choose(tests, alpha, len(found)), min(len(found), MOST_SIGNIFICANT)
    return Listing(rows, shown, len(found), len(tests), file, by_name)


def _choose(tests: pd.DataFrame, alpha: float, significant: int) -> list[dict[str, Any]]:
    tests = tests.sort_values("p", kind="stable")
    is_found = tests["q"] < alpha
    rows = tests[is_found].head(MOST_SIGNIFICANT).to_dict("records")
    if significant <= MOST_SIGNIFICANT:
        rows += tests[~is_found].head(NEAREST_MISSES).to_dict("records")
    return rows


# MERGED: The group report, drawn from an analysis's stored tables and matrices.

# More groups than this would not fit across a page, and are left to `table1.tsv`.
_MOST_GROUP_COLUMNS = 6
_TABLES = (
    *("cohort", "table1", "spectra", "graphs", "agreement", "quality", "prediction", "summary"),
    *("top_edges", "edge_counts", "parcels", "networks", "components", "spectrum_tests"),
    *("further_tests", "replication"),
)


def write_group_report(analysis: StoredAnalysis) -> list[str]:
    """Write the page and each of its figures, and return the findings that open it."""
    record, settings = analysis.record, analysis.record["Settings"]
    report = _Report(GroupFigures(analysis), settings)
    tables = {name: analysis.table(name) for name in _TABLES}
    people = analysis.table("participants")  # Only counts of these rows reach the page.
    people["reason"] = without_detail(people["reason"])
    cohorts = [report.cohort(entry, tables, people) for entry in record["Cohorts"]]
    places = analysis.table(ATLAS.removesuffix(".tsv")).to_dict("records")
    write_page(
        analysis.folder / REPORT,
        "group.html",
        record=record,
        settings=settings,
        cohorts=cohorts,
        places=dict(zip(analysis.parcels().names, places, strict=True)),
        trained_for=name_target(record["Model"]),
        without_runs=people.loc[people["runs"].isna(), "reason"].value_counts().to_dict(),
        constants={"edge_p": permutation.EDGE_P, "splits": agreement.SPLITS},
        methods=group_methods(analysis),
        quantities=QUANTITIES,
    )
    return [f"In {c['entry']['Title']}: {text}" for c in cohorts for text in _opening(c)]


def _opening(cohort: Mapping[str, Any]) -> list[str]:
    """A cohort's part of the first screen as text, which `group_findings.html` lays out."""
    levels = [
        "\n".join(
            [
                f"{level['title']}, {level['adjustment']}",
                *level["findings"],
                " ".join([f"{level['verdict'].words}.", *level["caveats"]]),
            ]
        )
        for level in cohort["levels"]
    ]
    omnibus = [cohort["omnibus"]] if cohort["omnibus"] else []
    return [*levels, *cohort["caveats"], *cohort["mean_findings"], *omnibus, *cohort["further"]]


def _caveats(checks: Iterable[Check]) -> list[str]:
    """What the checks have to say beside the findings, the gravest first."""
    shown = [check for check in checks if check.is_against or check.is_prominent]
    shown.sort(key=lambda check: (check.standing != "doubt", not check.is_against))
    return [check.finding for check in shown]


@dataclass(frozen=True)
class _Report:
    figures: GroupFigures
    settings: Mapping[str, Any]

    def cohort(self, entry: dict[str, Any], tables: Tables, people: pd.DataFrame) -> dict[str, Any]:
        keys, measures = {"task": entry["Task"], "session": entry["Session"]}, entry_measures(entry)
        own = {name: rows_of(table, **keys) for name, table in tables.items()}
        titles = {measure.name: measure.title for measure in measures}
        keys.pop(self.settings["within"], None)
        roster = rows_of(people, **keys).dropna(subset="runs")
        checks = list(CohortChecks(own, entry, self.settings)) if entry["Levels"] else []
        levels = [self._level(self._comparison(n, entry, own), checks) for n in entry["Levels"]]
        named_first = [section["measure"] for level in levels for section in level["sections"]]
        everyone, further = self._comparison("", entry, own), own["further_tests"]
        against_zero = [
            self._section(everyone, m)
            | {"finding": count_value_tests(everyone, m, "differ from zero")}
            for m in measures
            if m.against_zero and m.kind != "matrix"
        ]
        titles_with_n = {measure.name: everyone.title_with_n(measure) for measure in measures}
        is_mean = further["test"] == "against_zero"
        view = {
            "entry": entry,
            "titles": titles,
            "first_measure": next(iter(named_first + measures), None),
            "checks": checks,
            "omnibus": describe_omnibus(further, measures, everyone.alpha),
            "further": describe_levels(further[~is_mean], titles_with_n),
            "caveats": _caveats(checks) if len(levels) > 1 else [],
            "mean_findings": [section["finding"] for section in against_zero]
            + describe_levels(further[is_mean], titles_with_n),
            "left_out": roster.loc[~roster["included"], "reason"].value_counts().to_dict(),
            "fewer_runs": int((roster["included"] & roster["runs_left_out"].notna()).sum()),
            "tables": _records(own, "table1", "graphs", "agreement", "quality", "prediction"),
            "against_zero": against_zero,
            "levels": levels,
        }
        if not entry["People"]:
            return view
        return view | {
            "groups": self._group_columns(own["table1"]),
            "spectra": rows_of(own["spectra"], by="cohort").set_index("quantity").to_dict("index"),
            "figures": self.figures.of_cohort(entry),
        }

    def _group_columns(self, table: pd.DataFrame) -> dict[str, str]:
        """The headings of Table 1, by column."""
        columns = [c for c in table if str(c).startswith(GROUP) and table[c].notna().any()]
        if len(columns) > _MOST_GROUP_COLUMNS:
            columns = []
        names = {str(c): name_level(str(c).removeprefix(GROUP), self.settings) for c in columns}
        return {EVERYONE: "Everyone", **names}

    def _comparison(self, level: str, entry: dict[str, Any], tables: Tables) -> Comparison:
        own = {name: rows_of(t, level=level) if "level" in t else t for name, t in tables.items()}
        return Comparison(level, own, entry_measures(entry), entry, self.settings)

    def _level(self, of: Comparison, cohort_checks: list[Check]) -> dict[str, Any]:
        findings, verdict = Findings(of), judge(of, cohort_checks)
        is_alone = len(of.entry["Levels"]) == 1
        tested = [m for m in of.measures if m.name in of.smallest_corrected]
        tested.sort(key=lambda measure: (not of.has_effect(measure), measure not in of.leading))
        sections = [
            self._section(of, measure)
            | {"finding": findings.in_full(measure), "bands": describe_bands(of, measure)}
            for measure in tested
        ]
        return {
            "name": of.name,
            "title": of.title,
            "findings": findings.summary(),
            "adjustment": findings.adjustment(),
            "with_effect": [*map(of.title_with_n, of.with_effect)],
            "meaning": of.meaning,
            "verdict": verdict,
            "caveats": _caveats(verdict.checks + cohort_checks if is_alone else verdict.checks),
            "is_drawn": self.figures.is_drawn(of.entry, of.level),
            "tables": _records(of.tables, "summary", "spectrum_tests"),
            "sections": sections,
        }

    def _section(self, of: Comparison, measure: Measure) -> dict[str, Any]:
        """One measure's strongest tests, and its figures."""
        tables = {n: of.rows(n, measure) for n in ("summary", "components", "further_tests")}
        return {
            "measure": measure,
            "has_effect": of.has_effect(measure),
            "tables": _records(tables, *tables),
            "figures": self.figures.of_measure(of.entry, of.level, measure),
            **list_tests(of, measure),
        }


def _records(tables: Tables, *names: str) -> dict[str, list[dict[str, Any]]]:
    return {name: tables[name].to_dict("records") for name in names}
