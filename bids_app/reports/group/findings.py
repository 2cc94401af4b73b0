"""What a group analysis found, in plain sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from bids_app.measures import Measure
from bids_app.reports.group.comparison import Comparison
from bids_app.reports.group.methods import describe_durations
from bids_app.reports.page import capitalised, counted, listed, number, probability
from bids_app.stats.corrected import POWER

# MERGED: Sentences on the tests that have tables of their own, and on a replication.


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


# MERGED: Whether an effect is frequency-specific, which needs both an effect and a difference in
# MERGED: it.

# By the `unit` of `further_tests.tsv`, the table of the contrast's own tests.
_UNIT_TABLES = {"edge": "top_edges", "parcel": "parcels", "network pair": "networks"}


@dataclass(frozen=True)
class BandDifferences:
    """What a measure's tests of differences between bands show.

    Attributes
    ----------
    evidence
        `none`: no test is significant. `no effect`: one is, but no band has an effect in that
        kind of test. `weak`: none stays significant once it is corrected for the number of such
        sets of tests. `lone`: one does, but all are of one edge, parcel or pair of networks.
        `several` otherwise.
    rows
        The rows of `further_tests.tsv` that this rests on.
    """

    evidence: Literal["none", "no effect", "weak", "lone", "several"]
    rows: pd.DataFrame

    @property
    def extent(self) -> str:
        if self.evidence != "lone":
            return f"in {count_units(self.rows)}"
        place = self.rows[self.rows["significant"] > 0].iloc[0]
        ends = " and ".join(filter(None, place[["source", "target"]]))
        return f"at a single {place['unit']} ({ends})"


def band_differences(of: Comparison, measure: Measure) -> BandDifferences:
    rows = of.rows("further_tests", measure)
    if rows.empty or not rows["significant"].any():
        return BandDifferences("none", rows)
    rows = rows[rows.groupby("unit")["significant"].transform("any")]
    units = []
    for unit, table in _UNIT_TABLES.items():
        tests = of.rows(table, measure)
        in_bands = tests[~tests["band"].isin(measure.corrected_apart)]
        if len(in_bands) and in_bands["q"].min() < of.alpha:
            units.append(unit)
    if not rows["unit"].isin(units).any():
        return BandDifferences("no effect", rows)
    rows = rows[rows["unit"].isin(units)]
    sets = of.tables["further_tests"].groupby(["measure", "unit"]).ngroups * len(of.entry["Levels"])
    if rows["q"].min() * sets >= of.alpha:
        return BandDifferences("weak", rows)
    found = rows[rows["significant"] > 0]
    places = found[["unit", "source", "target"]].drop_duplicates()
    is_lone = len(places) == 1 and found["significant"].max() == 1
    return BandDifferences("lone" if is_lone else "several", rows)


def summarise_bands(of: Comparison) -> list[str]:
    """A sentence for the top of the page, if any difference is more than chance."""
    parts = [
        f"for {measure.title} {found.extent}"
        for measure in of.with_effect
        if (found := band_differences(of, measure)).evidence in ("lone", "several")
    ]
    return [f"The effect differs between bands {'; '.join(parts)}."] if parts else []


def describe_bands(of: Comparison, measure: Measure) -> str:
    """Nothing else in a report may say "frequency-specific"."""
    found = band_differences(of, measure)
    match found.evidence:
        case "several":
            return (
                f"The effect on {measure.title} is frequency-specific, as it differs between two "
                f"bands, {found.extent}."
            )
        case "lone":
            return f"Two bands differ {found.extent}, which says nothing of the effect elsewhere."
        case "weak":
            return (
                f"Two bands differ {found.extent}. Among all the sets of such tests, a difference "
                "this weak may be chance."
            )
        case "no effect":
            return (
                f"Two bands differ {found.extent}. No band itself shows an effect in such a test, "
                "so that may be chance."
            )
    return (
        "No test shows that the effect differs between bands. A result in one band alone is "
        "no evidence that it does."
    )


# MERGED: What a group analysis found, in plain sentences.

QUANTITIES = {
    "knee1_hz": "first knee",
    "knee2_hz": "second knee",
    "cut1_hz": "first cut-off",
    "cut2_hz": "second cut-off",
    "exponent_ultralow": "ultralow exponent",
    "exponent_low": "low exponent",
    "exponent_high": "high exponent",
}


@dataclass(frozen=True)
class Findings:
    of: Comparison

    def summary(self) -> list[str]:
        """For the top of the page and the terminal: the effects first, then the rest in brief."""
        of = self.of
        measures = of.leading + [m for m in of.measures if m not in of.leading]
        tested = [m for m in measures if m.name in of.smallest_corrected]
        found = [*map(self._briefly, of.with_effect), *self._spectrum(), *summarise_bands(of)]
        if without := [m for m in tested if not of.has_effect(m)]:
            titles = listed([*map(of.title_with_n, without)], "or")
            sentence = f"No test shows an effect on {titles} at q < {of.alpha:g}."
            if not found:
                sentence += f" That does not show that there is none.{self._power(without[0])}"
            found.append(sentence)
        untested: dict[str, list[str]] = {}
        for measure in (m for m in measures if m not in tested):
            untested.setdefault(self._why_untested(measure), []).append(measure.title)
        found += [f"Not tested: {listed(titles)}, as {why}." for why, titles in untested.items()]
        replication = summarise_replication(of.tables["replication"], of.titles, of.alpha)
        return replication + (found or ["No measure could be tested."])

    def adjustment(self) -> str:
        """What the tests were adjusted for and what not, to follow the comparison's title."""
        entry, described = self.of.entry, set(self.of.tables["table1"]["variable"])
        absent = entry["CovariatesNotFound"]
        adjusted = ", ".join([*entry["Covariates"], *entry.get("ModeratedChanges", ())])
        unused = {
            "Not found": [name for name in absent if name not in described],
            "Known for too few people or visits": [name for name in absent if name in described],
            "The same for everyone": entry.get("ConstantCovariates"),
        }
        sentences = [f"adjusted for {adjusted}." if adjusted else "not adjusted for anything."]
        sentences += [
            f"{why}, and so not adjusted for: {', '.join(names)}."
            for why, names in unused.items()
            if names
        ]
        if entry.get("ConfoundedWithSession"):
            sentences.append(
                f"As {self.of.settings['contrast']} changes with the session in nearly everyone, "
                "its effect is also that of the session (time, order or practice)."
            )
        if self.of.is_interaction:
            sentences.append(f"Positive means {self.of.meaning}.")
        return " ".join(sentences)

    def in_full(self, measure: Measure) -> str:
        """For the measure's own section."""
        parts = [self._count(measure), self._survivors(measure), self._wider_tests(measure)]
        parts += describe_replication(self.of.rows("replication", measure), self.of.titles)
        if measure.feature == "trials":
            durations = self.of.entry.get("TrialDurations", {})
            parts += describe_durations(durations, self.of.settings["contrast"])
        return " ".join(part for part in parts if part)

    def _spectrum(self) -> list[str]:
        tests = self.of.tables["spectrum_tests"].to_dict("records")
        found = [
            f"the {QUANTITIES[row['quantity']]} (d = {number(row['cohens_d'])})"
            for row in tests
            if row["q"] < self.of.alpha
        ]
        return [f"The spectrum shows an effect on {listed(found)}."] if found else []

    def _why_untested(self, measure: Measure) -> str:
        if reason := self.of.entry["Withheld"].get(measure.name):
            return reason
        if measure.shaped_by_labels and self.of.entry["SeenInTraining"]:
            return "the model was trained on these people's labels"
        return "too few people have a value"

    def _briefly(self, measure: Measure) -> str:
        summary = self.of.rows("summary", measure)
        if summary.empty or summary["significant"].any():
            return self._count(measure)
        wider = self._wider_tests(measure, only_found=True)
        title = capitalised(self.of.title_with_n(measure))
        return f"{title} shows an effect at no single edge. {wider}"

    def _count(self, measure: Measure) -> str:
        of, title = self.of, capitalised(self.of.title_with_n(measure))
        if measure.name not in of.smallest_corrected:
            return f"{title} is not tested: {self._why_untested(measure)}."
        if measure.kind != "matrix":
            count = count_value_tests(of, measure, "show an effect")
            return f"{count} {self._strongest_value(measure)}" if of.has_effect(measure) else count
        summary = of.rows("summary", measure)
        tested, found = summary["tests"].sum(), summary["significant"].sum()
        if not found:
            return (
                f"{title} shows an effect at none of {counted(tested, 'edge')} at "
                f"q < {of.alpha:g}. That does not show that there is none.{self._power(measure)}"
            )
        by_key = _by_key(summary.set_index("band")["significant"])
        start = f"{title} shows an effect at {found:,} of {counted(tested, 'edge')}"
        if measure not in of.leading:
            return f"{start} ({by_key})."
        return (
            f"{start} at q < {of.alpha:g} ({by_key}): {self._directions(summary)}. "
            f"{self._strongest(measure)}"
        )

    def _directions(self, summary: pd.DataFrame) -> str:
        up, down = summary["increases"].sum(), summary["decreases"].sum()
        if self.of.is_interaction:
            return f"{up:,} positive and {down:,} negative"
        if self.of.settings["reference"] is None:
            return f"{up:,} rising and {down:,} falling with {self.of.level}"
        return f"{up:,} higher and {down:,} lower in {self.of.name}"

    def _top(self, table: str, measure: Measure) -> dict[Any, Any]:
        """The significant row with the smallest p."""
        rows = self.of.rows(table, measure)
        return rows.loc[rows.loc[rows["q"] < self.of.alpha, "p"].idxmin()].to_dict()

    def _strongest_value(self, measure: Measure) -> str:
        top = self._top("parcels", measure)
        where = f" in {top['parcel']}" if top["parcel"] else ""
        return f"The strongest is {top['band']}{where} ({self._size(top)})."

    def _strongest(self, measure: Measure) -> str:
        top = self._top("top_edges", measure)
        ends = "joins {} and {}" if measure.symmetric else "is in the row of {}, column of {}"
        sentence = (
            f"The strongest {ends.format(top['source'], top['target'])} "
            f"({top['band']}: {self._size(top)})"
        )
        places = [top.get("source_anatomy", ""), top.get("target_anatomy", "")]
        if all(places) and places != [top["source"], top["target"]]:
            sentence += f", in {listed(list(dict.fromkeys(places)))}"
        return f"{sentence}."

    def _size(self, test: Mapping[str, Any]) -> str:
        """With the test's own n where some people lack its value."""
        size = f"d = {number(test['cohens_d'])}, q = {probability(test['q'])}"
        if test["n"] < self.of.entry["Visits"]:
            size += f", n = {test['n']:,.0f}{' visits' if self.of.settings['within'] else ''}"
        return size

    def _power(self, measure: Measure) -> str:
        if (summary := self.of.rows("summary", measure)).empty:
            return ""
        return (
            f" For {measure.title}, this cohort had {POWER:.0%} power for a lone edge with d = "
            f"{number(summary['detectable_d'].median())}."
        )

    def _survivors(self, measure: Measure) -> str:
        if (survival := self.of.cutoff_survival(measure)) is None:
            return ""
        return (
            "After adjusting for each person's cut-off frequencies, {:,} of the {:,} in the bands "
            "remain significant.".format(*survival)
        )

    def _wider_tests(self, measure: Measure, only_found: bool = False) -> str:
        of, sentences = self.of, []
        if measure.kind != "matrix":
            return ""
        counts = [
            f"{found:,} of {len(rows):,} {name} tests"
            for name, table in (("parcel", "parcels"), ("network-pair", "networks"))
            if len(rows := of.rows(table, measure))
            and ((found := (rows["q"] < of.alpha).sum()) or not only_found)
        ]
        if counts:
            sentences.append(f"Pooled over edges, {listed(counts)} are significant.")
        if measure not in of.leading or not of.settings["permutations"]:
            return " ".join(sentences)
        if surviving := of.rows("summary", measure)["significant_fwe"].sum():
            edges = counted(int(surviving), "edge")
            sentences.append(f"Family-wise p is under {of.alpha:g} at {edges}.")
        rows = of.rows("components", measure).to_dict("records")
        if components := [row for row in rows if row["p"] < of.alpha]:
            largest = max(components, key=lambda row: row["edges"])
            sentences.append(
                f"The network-based statistic finds {counted(len(components), 'component')}; the "
                f"largest has {counted(largest['edges'], 'edge')} ({largest['band']}: "
                f"{largest['direction']}, p = {probability(largest['p'])})."
            )
        elif not only_found:
            sentences.append(f"The network-based statistic finds nothing at p < {of.alpha:g}.")
        return " ".join(sentences)


def count_value_tests(of: Comparison, measure: Measure, verb: str) -> str:
    """A sentence on a measure's rows of `parcels.tsv`."""
    title, tests = capitalised(of.title_with_n(measure)), of.rows("parcels", measure)
    if tests.empty:
        return f"{title}: not tested, as too few people have a value."
    found = (tests["q"] < of.alpha).groupby(tests["band"], sort=False).sum()
    by_key = _by_key(found)
    sentence = f"{title}: {found.sum():,} of {counted(len(tests), 'test')} {verb}"
    sentence += f" ({by_key})." if by_key else "."
    if absent := [key for key in measure.keys if key not in found]:
        sentence += f" Too few people have a value for {listed(absent)}."
    return sentence


def _by_key(counts: pd.Series) -> str:
    return ", ".join(f"{count:,} {key}" for key, count in counts.items() if count)
