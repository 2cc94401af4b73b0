"""What the figures of a group analysis are drawn from, each part read once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bids_app.atlases.parcels import Parcels
from bids_app.measures import Measure
from bids_app.reports.drawings.canvas import Drawing
from bids_app.reports.drawings.cortex_views import CortexView, trace_views
from bids_app.reports.figure import Figure
from bids_app.reports.group.comparison import name_level
from bids_app.reports.page import capitalised, listed
from bids_app.store.group_folder import CORTEX, StoredAnalysis, file_labels

Entry = Mapping[str, Any]
EFFECT = "Cohen's d"
# Keys that a measure's figures show. The tables and matrix files have them all.
MOST_KEYS = 4


@dataclass(frozen=True)
class FigureTables:
    analysis: StoredAnalysis
    _read: dict[str, pd.DataFrame] = field(default_factory=dict)

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.analysis.record["Settings"]

    @cached_property
    def parcels(self) -> Parcels:
        return self.analysis.parcels()

    @cached_property
    def atlas(self) -> pd.DataFrame:
        """The parcels' table by name, with their `anatomy` if they have places."""
        table = self.parcels.table().set_index("name")
        anatomy = self.table("atlas_dseg").get("anatomy")
        return table if anatomy is None else table.assign(anatomy=anatomy.to_numpy())

    @cached_property
    def cortex(self) -> dict[str, CortexView] | None:
        """With the outlines of the parcels that have any effect; None without a surface."""
        labels, tests = self.table(CORTEX), self.table("parcels")
        if labels.empty:
            return None
        found = tests.loc[tests["q"] < self.settings["alpha"], "parcel"]
        return trace_views(labels.to_numpy().T, self.parcels.ids[self.atlas.index.isin(found)])

    def table(self, name: str) -> pd.DataFrame:
        if name not in self._read:
            self._read[name] = self.analysis.table(name)
        return self._read[name]

    def rows(self, name: str, entry: Entry, **wanted: str) -> pd.DataFrame:
        """Those of one cohort."""
        table, wanted = (
            self.table(name),
            {"task": entry["Task"], "session": entry["Session"]} | wanted,
        )
        return table[np.all([table[c].to_numpy() == value for c, value in wanted.items()], axis=0)]

    def save(
        self,
        name: str,
        drawing: Drawing,
        title: str,
        caption: str,
        *tables: str,
        fold: bool = False,
    ) -> Figure:
        self.analysis.add_figure(f"{name}.svg", drawing.svg)
        return Figure(drawing, f"figures/{name}.svg", title, caption.strip(), tables, fold)


@dataclass(frozen=True)
class Tested:
    """The tests of one measure at one level of a cohort. The level "" is the test against zero."""

    source: FigureTables
    entry: Entry
    level: str
    measure: Measure

    @property
    def alpha(self) -> float:
        return self.source.settings["alpha"]

    @property
    def prefix(self) -> str:
        return self.entry["Levels"][self.level] if self.level else self.entry["Prefix"]

    @property
    def title(self) -> str:
        return capitalised(self.measure.title)

    @property
    def directions(self) -> tuple[str, str]:
        """What red and blue mean."""
        settings = self.source.settings
        if not self.level:
            return "above zero", "below zero"
        if self.entry["Meanings"][self.level]:
            return f"positive interaction {self.level}", f"negative interaction {self.level}"
        if settings["reference"] is None:
            return f"rising with {self.level}", f"falling with {self.level}"
        level, reference = (name_level(n, settings) for n in (self.level, settings["reference"]))
        return f"higher in {level} than in {reference}", f"lower in {level} than in {reference}"

    @property
    def scale(self) -> str:
        """The label of a colour bar."""
        return f"{EFFECT} (red: {self.directions[0]})"

    def rows(self, table: str) -> pd.DataFrame:
        return self.source.rows(table, self.entry, level=self.level, measure=self.measure.name)

    def significant(self, table: str, column: str = "q") -> pd.DataFrame:
        """With the strongest first."""
        rows = self.rows(table)
        return (
            rows[rows[column] < self.alpha].sort_values("p", kind="stable") if len(rows) else rows
        )

    def name(self, what: str, key: str | None = None) -> str:
        """Of a figure's file."""
        keys = self.measure.keys
        label = "" if key is None else file_labels(keys)[keys.index(key)]
        return f"{self.prefix}stat-{self.measure.name}_desc-{label}{what}"

    def shown_keys(self, ranked: Sequence[str], most: int = MOST_KEYS) -> tuple[list[str], str]:
        """The first keys of these in the measure's order, and a sentence if others are left out."""
        found = list(dict.fromkeys(ranked))
        shown = [key for key in self.measure.keys if key in found[:most]]
        others = found[most:][:most] + [f"{len(found) - 2 * most} more"] * (len(found) > 2 * most)
        return shown, f" Not drawn: {listed(others)}." if others else ""
