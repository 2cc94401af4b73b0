"""Adding one cohort's results to the tables and matrices of an analysis."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bids_app.group import description as cohort_facts
from bids_app.group.cohort import Cohort
from bids_app.group.design import group_codes, tested_levels
from bids_app.group.options import GroupOptions
from bids_app.group.table_one import table_one
from bids_app.measures import Measure
from bids_app.stats import corrected
from bids_app.stats.agreement import rank_agreement
from bids_app.stats.design import Design
from bids_app.stats.edges import Edges, count_by_network, significant_by_parcel
from bids_app.stats.edgewise import MatrixResult
from bids_app.stats.linear import Effects, Outcomes, fit
from bids_app.stats.scales import on_stored_scale
from bids_app.store.group_folder import (
    EDGE_COLUMNS,
    AnalysisTables,
    file_labels,
    matrices_name,
    name_prefix,
)

# MERGED: Adding one cohort's results to the tables and matrices of an analysis.

TOP_EDGES = 100

Results = Mapping[str, MatrixResult]
# By level and key, the `TOP_EDGES` rows with the smallest p, indexed by the edge's position.
TopEdges = dict[tuple[str, str], pd.DataFrame]


class CohortTables:
    """`levels` gives the start of each tested level's file names; a score is its own level.

    A measure's key stands in the column `band`, whatever it is.
    """

    def __init__(
        self, output: AnalysisTables, cohort: Cohort, options: GroupOptions, is_tested: bool
    ) -> None:
        self.output, self.cohort, self.options = output, cohort, options
        self.prefix = name_prefix(task=cohort.task, ses=cohort.session)
        self._keys = {"task": cohort.task, "session": cohort.session}
        self.networks = sorted(set(output.parcels.networks or ()))
        levels = list(tested_levels(cohort)) if is_tested else []
        prefixes = [self.prefix + name_prefix(level=label) for label in file_labels(levels)]
        self.levels = dict(zip(levels, prefixes, strict=True))

    def part(self, number: int) -> "CohortTables":
        """These tables, with a `part` of the output."""
        part = copy(self)
        part.output = self.output.part(number)
        return part

    def add(self, name: str, rows: pd.DataFrame | Mapping[str, Any], **keys: str) -> None:
        self.output.add(name, rows, **self._keys, **keys)

    def add_tests(self, name: str, table: pd.DataFrame, **keys: str) -> None:
        self.output.add_tests(name, table, **self._keys, **keys)

    def add_sample_sizes(self, has_value: Mapping[str, np.ndarray]) -> None:
        """Count the people behind a measure, from a (people,) bool for each of its keys."""
        codes, groups = group_codes(self.cohort)
        members = {"": codes >= 0} | {group: codes == code for code, group in enumerate(groups)}
        for key, present in has_value.items():
            if not present.all():
                self.output.sample_sizes[key] = {
                    group: self.cohort.persons[present & inside].nunique()
                    for group, inside in members.items()
                }

    def describe_people(self, facts: pd.DataFrame, covered: np.ndarray) -> None:
        self.add("cohort", cohort_facts.describe_groups(self.cohort, covered))
        seed = self.options.random_seed
        self.add("table1", table_one(self.cohort, covered, bool(self.levels), seed))
        self.add("spectra", cohort_facts.describe_spectra(self.cohort, facts))

    def describe_matrices(self, measure: Measure, results: Results, facts: pd.DataFrame) -> None:
        """The means, their graphs and their quality."""
        groups = file_labels(group_codes(self.cohort)[1])
        for row, group in enumerate(["", *groups]):
            means = {k: r.edges.as_matrix(r.means[row]) for k, r in results.items()}
            name = matrices_name(self.prefix + name_prefix(level=group), measure.name, "mean")
            self.output.add_matrices(
                name, {k: on_stored_scale(m, measure) for k, m in means.items()}
            )
        if measure.shaped_by_labels:
            return
        for key, result in results.items():
            where = {"measure": measure.name, "band": key}
            if measure.feature is None:
                graph = corrected.describe_mean(result, self.options.random_seed)
                self.add("graphs", graph, **where)
            halves = facts.get(f"reliability_{measure.name}_{key}", pd.Series(dtype=float)).dropna()
            motion = corrected.describe_motion(result, self.options.alpha)
            self.add("quality", {"split_half_r": halves.median(), **motion}, **where)

    def add_matrix_tests(self, measure: Measure, results: Results) -> TopEdges:
        """Every table of every level, unless the measure was only described.

        The rows of `top_edges.tsv` are returned, as they wait for correlation's results.
        """
        parcels, strongest = self.output.parcels, TopEdges()
        if not any(result.tests for result in results.values()):
            return strongest
        for column, (level, prefix) in enumerate(self.levels.items()):
            for keys in measure.key_groups:
                chosen = {key: results[key] for key in keys}
                tests = corrected.CorrectedTests(chosen, column, parcels.names, self.networks)
                edges = self._add_together(tests, level=level, measure=measure.name)
                strongest |= {(level, key): edges[key].nsmallest(TOP_EDGES, "p") for key in keys}
            name = matrices_name(prefix, measure.name, "cohensd")
            self.output.add_matrices(name, corrected.effect_sizes(results, column))
        return strongest

    def add_value_tests(
        self, measure: Measure, results: Mapping[str, Effects], levels: Sequence[str]
    ) -> None:
        """Rows of `parcels.tsv`, where a scalar has no parcel and a test against zero no level."""
        names = self.output.parcels.names if measure.kind == "parcels" else (None,)
        for column, level in enumerate(levels):
            for keys in measure.key_groups:
                chosen = {key: results[key] for key in keys}
                tables = corrected.effects_tables(chosen, column, corrected.naming("parcel", names))
                for key, table in tables.items():
                    self.add("parcels", table, level=level, measure=measure.name, band=key)

    def add_spectrum_tests(self, facts: pd.DataFrame, design: Design) -> None:
        spectral = facts[list(cohort_facts.SPECTRAL)]
        effects = {"": fit(design, Outcomes.of(spectral.to_numpy()))}
        names = corrected.naming("quantity", cohort_facts.SPECTRAL)
        for column, level in enumerate(self.levels):
            table = corrected.effects_tables(effects, column, names)[""]
            self.add("spectrum_tests", table, level=level)

    def _add_together(
        self, tests: corrected.CorrectedTests, **keys: str
    ) -> dict[str, pd.DataFrame]:
        edges, by_parcel, by_pair = tests.edges(), tests.by_parcel(), tests.by_network_pair()
        for key in tests.results:
            where = {**keys, "band": key}
            self.add_tests("edges", edges[key][list(EDGE_COLUMNS)], **where)
            if self.output.describes:
                self.add("summary", tests.summary(key, edges[key], self.options.alpha), **where)
                counts = significant_by_parcel(edges[key], self.options.alpha)
                self.add("edge_counts", counts, **where)
            if self.output.describes and (networks := self.output.parcels.networks):
                counts = count_by_network(edges[key], networks, self.options.alpha)
                self.add("network_counts", counts, **where)
            self.add("parcels", by_parcel[key], **where)
            self.add("networks", by_pair[key], **where)
            if tests.tests[key].largest_by_chance is not None:
                components, members = tests.components(key)
                self.add("components", components, **where)
                self.add("component_edges", members, **where)
        return edges


# MERGED: The tests that have tables of their own: F, pairs of levels, bands apart, means against
# MERGED: zero.

# By unit (edge, parcel or network pair): each key's effects, and the names of their outcomes.
Units = Mapping[str, tuple[Mapping[str, Effects], corrected.Describe]]


@dataclass(frozen=True)
class FurtherTests:
    """Adds each kind's rows to `<kind>.tsv.gz`, and their counts to `further_tests.tsv`."""

    tables: CohortTables

    def add_matrix_tests(self, measure: Measure, results: Results) -> None:
        for keys in measure.key_groups:
            own = {key: results[key] for key in keys}
            first = own[keys[0]]
            if first.tests:
                others = [
                    self._units(
                        {k: replace(r, tests=r.other_references[i]) for k, r in own.items()}
                    )
                    for i in range(len(first.other_references))
                ]
                self._add_levels(measure, self._units(own), others)
            if first.against_zero:
                effects = {key: r.against_zero for key, r in own.items() if r.against_zero}
                units = {"edge": (effects, self._corrected(own).ends)}
                self._add_column("against_zero", measure, units, 0, "")

    def add_value_tests(self, measure: Measure, fits: Sequence[Mapping[str, Effects]]) -> None:
        """`fits` are the contrast's, and then those with the other references."""
        names = self.tables.output.parcels.names if measure.kind == "parcels" else (None,)
        describe = corrected.naming("source", names)
        for keys in measure.key_groups:
            units = [{"parcel": ({key: found[key] for key in keys}, describe)} for found in fits]
            self._add_levels(measure, units[0], units[1:])

    def add_band_differences(self, measure: Measure, differences: Results) -> None:
        units = self._units(differences)
        for column, level in enumerate(self.tables.levels):
            self._add_column("band_differences", measure, units, column, level)

    def _add_levels(self, measure: Measure, units: Units, others: Sequence[Units]) -> None:
        levels = list(self.tables.levels)
        if len(levels) > 1:
            for unit, (effects, describe) in units.items():
                self._add("omnibus", measure, unit, corrected.omnibus_tables(effects, describe), "")
        for reference, own in enumerate(others):
            for column in range(reference + 1, len(levels)):
                pair = f"{levels[column]} against {levels[reference]}"
                self._add_column("pairs", measure, own, column, pair)

    def _add_column(
        self, kind: str, measure: Measure, units: Units, column: int, level: str
    ) -> None:
        for unit, (effects, describe) in units.items():
            by_key = corrected.effects_tables(effects, column, describe)
            self._add(kind, measure, unit, by_key, level)

    def _add(
        self, kind: str, measure: Measure, unit: str, by_key: Mapping[str, pd.DataFrame], level: str
    ) -> None:
        for key, table in by_key.items():
            if table.empty:
                continue
            if "target" not in table:
                table.insert(1, "target", None)
            where = {"level": level, "measure": measure.name, "band": key, "unit": unit}
            self.tables.add_tests(kind, table, **where)
            strongest = table.loc[table["p"].idxmin(), ["source", "target", "p", "q"]]
            significant = (table["q"] < self.tables.options.alpha).sum()
            counts = {"test": kind, "tests": len(table), "significant": significant}
            self.tables.add("further_tests", counts | strongest.to_dict(), **where)

    def _corrected(self, results: Mapping[str, MatrixResult]) -> corrected.CorrectedTests:
        return corrected.CorrectedTests(
            results, 0, self.tables.output.parcels.names, self.tables.networks
        )

    def _units(self, results: Results) -> Units:
        found = self._corrected(results)
        tests = found.tests.items()
        return {
            "edge": ({k: t.by_edge for k, t in tests}, found.ends),
            "parcel": (
                {k: t.by_parcel for k, t in tests},
                corrected.naming("source", found.parcels),
            ),
            "network pair": ({k: t.by_network_pair for k, t in tests}, found.network_ends),
        }


# MERGED: Each measure beside plain correlation: its strongest edges, and how well the means
# MERGED: agree.


@dataclass(frozen=True)
class MatrixSummary:
    """What is kept of a matrix measure's results until all measures have been tested.

    Attributes
    ----------
    means : (edges,) by key
    effect_sizes : (levels, edges) Cohen's d by key, if it was tested
    """

    measure: Measure
    edges: Edges
    means: Mapping[str, np.ndarray]
    effect_sizes: Mapping[str, np.ndarray]
    strongest: TopEdges

    @classmethod
    def of(cls, measure: Measure, results: Results, strongest: TopEdges) -> "MatrixSummary":
        means = {key: result.mean for key, result in results.items()}
        sizes = {key: r.tests.by_edge.cohens_d for key, r in results.items() if r.tests}
        return cls(measure, next(iter(results.values())).edges, means, sizes, strongest)

    def add_top_edges(self, correlation: "MatrixSummary | None", tables: CohortTables) -> None:
        for (level, key), top in self.strongest.items():
            beside: np.ndarray | float = np.nan
            if correlation and key in correlation.effect_sizes:
                sizes = correlation.effect_sizes[key][list(tables.levels).index(level)]
                beside = correlation.edges.as_matrix(sizes)[self.edges.mask][top.index]
            where = {"level": level, "measure": self.measure.name, "band": key}
            tables.add("top_edges", top.assign(correlation_d=beside), **where)

    def add_agreement(self, correlation: "MatrixSummary", tables: CohortTables) -> None:
        for key in (key for key in self.means if key in correlation.means):
            paired = correlation.edges.as_matrix(correlation.means[key])[self.edges.mask]
            tables.add("agreement", rank_agreement(self.means[key], paired), band=key)
