"""One tested level of a cohort: what it is called, and its rows of the stored tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from bids_app.measures import Measure
from bids_app.signals.run import BANDS

Tables = Mapping[str, pd.DataFrame]
_TEST_TABLES = ("top_edges", "parcels", "networks")


def rows_of(table: pd.DataFrame, **wanted: str) -> pd.DataFrame:
    for column, value in wanted.items():
        table = table[table[column] == value]
    return table


def name_level(level: str, settings: Mapping[str, Any]) -> str:
    """A code such as 1 means nothing without its column."""
    is_code = settings["reference"] is not None and not any(map(str.isalpha, level))
    is_code &= ":" not in settings["contrast"]
    return f"{settings['contrast']} {level}" if is_code else level


@dataclass(frozen=True)
class Comparison:
    """`tables` hold the rows of one cohort and level, and `entry` is the cohort's record.

    The tests of means against zero have the empty `level`.
    """

    level: str
    tables: Tables
    measures: Sequence[Measure]
    entry: Mapping[str, Any]
    settings: Mapping[str, Any]

    @property
    def alpha(self) -> float:
        return self.settings["alpha"]

    @property
    def name(self) -> str:
        return name_level(self.level, self.settings)

    @property
    def titles(self) -> dict[str, str]:
        return {measure.name: measure.title for measure in self.measures}

    @property
    def leading(self) -> list[Measure]:
        """The model's main measure and correlation, which have equal standing."""
        return [
            m for name in self.entry["LeadingMeasures"] for m in self.measures if m.name == name
        ]

    @property
    def with_effect(self) -> list[Measure]:
        """The measures that have one, the leading ones first."""
        return [m for m in dict.fromkeys([*self.leading, *self.measures]) if self.has_effect(m)]

    @property
    def is_interaction(self) -> bool:
        return bool(self.entry["Meanings"][self.level])

    @property
    def meaning(self) -> str:
        """What a positive estimate says."""
        if self.is_interaction:
            return f"that {self.entry['Meanings'][self.level]}"
        if (reference := self.settings["reference"]) is None:
            return f"rising with {self.level}"
        return f"higher in {self.name} than in {name_level(reference, self.settings)}"

    @property
    def title(self) -> str:
        """Such as "autism (n = 355) against control (n = 386)"."""
        sizes, reference = self.tables["cohort"].set_index("group")["n"], self.settings["reference"]
        people = f"n = {self.entry['People']:,}"
        if self.is_interaction:
            title = f"the interaction {self.level} ({people})"
        elif reference is None:
            title = f"the slope on {self.level} ({people})"
        else:
            both = (self.level, reference)
            title = " against ".join(
                f"{name_level(n, self.settings)} (n = {sizes[n]:,})" for n in both
            )
        if self.settings["within"]:
            title += ", within people"
        if self.entry["FamilyColumn"]:
            title += f", in {self.entry['Clusters']:,} families"
        return title

    def sample_sizes(self, measure: Measure) -> dict[str, dict[str, int]]:
        """For each key that only some people have, how many do: by compared group, or else in all.

        Everyone together has the empty name.
        """
        reference, groups = self.settings["reference"], [""]
        if self.level and reference is not None and not self.is_interaction:
            groups = [self.level, reference]
        stored = self.entry.get("SampleSizes", {}).get(measure.name, {})
        return {key: {g: sizes[g] for g in groups} for key, sizes in stored.items() if sizes[""]}

    def title_with_n(self, measure: Measure) -> str:
        """Such as "ALFF (n = 4 in autism and 4 in control)", where that is not the cohort's n."""
        keys_by_size: dict[str, list[str]] = {}
        for key, sizes in self.sample_sizes(measure).items():
            counts = (
                f"{n:,} in {name_level(group, self.settings)}" if group else f"{n:,}"
                for group, n in sizes.items()
            )
            keys_by_size.setdefault(" and ".join(counts), []).append(key)
        parts = [
            f"n = {size}" + ("" if len(keys) == len(measure.keys) else f" for {', '.join(keys)}")
            for size, keys in keys_by_size.items()
        ]
        return f"{measure.title} ({'; '.join(parts)})" if parts else measure.title

    def keys_with_effect(self, measure: Measure) -> set[str]:
        """Those with a significant edge, parcel or pair of networks."""
        tables = (self.rows(name, measure) for name in _TEST_TABLES)
        return {key for t in tables if len(t) for key in t.loc[t["q"] < self.alpha, "band"]}

    def keys_with_edges(self, measure: Measure) -> pd.DataFrame:
        """The measure's rows of `summary.tsv` that have a significant edge."""
        summary = self.rows("summary", measure)
        return summary[summary["significant"] > 0] if len(summary) else summary

    def cutoff_survival(self, measure: Measure) -> tuple[int, int] | None:
        """How many of the bands' significant edges stay so with the cut-offs as covariates, and
        how many there are. None if that model was not fitted."""
        if (rows := self.keys_with_edges(measure)).empty:
            return None
        rows = rows[rows["band"].isin(BANDS) & rows["survive_cuts"].notna()]
        if rows.empty:
            return None
        return int(rows["survive_cuts"].sum()), int(rows["significant"].sum())

    def rows(self, table: str, measure: Measure) -> pd.DataFrame:
        empty = self.tables[table].iloc[:0]
        return self._by_measure.get(table, {}).get(measure.name, empty)

    def has_effect(self, measure: Measure) -> bool:
        """At an edge, a parcel, a pair of networks or a component."""
        return any(p < self.alpha for p in self.smallest_corrected.get(measure.name, ()))

    @cached_property
    def smallest_corrected(self) -> dict[str, list[float]]:
        """By tested measure, the smallest corrected p of each set of tests corrected together.

        The smallest q of a set is Simes's p for there being no effect anywhere in it.
        """
        found = {}
        for measure in self.measures:
            sets = [
                rows.loc[rows["band"].isin(keys), "q"]
                for table in _TEST_TABLES
                if len(rows := self.rows(table, measure))
                for keys in measure.key_groups
            ]
            smallest = [float(q.min()) for q in sets if len(q)]
            if smallest and measure in self.leading and self.settings["permutations"]:
                smallest.append(min(self.rows("components", measure).get("p", ()), default=1.0))
            if smallest:
                found[measure.name] = smallest
        return found

    @cached_property
    def _by_measure(self) -> dict[str, dict[Any, pd.DataFrame]]:
        tables = self.tables.items()
        return {name: dict(list(t.groupby("measure"))) for name, t in tables if "measure" in t}
