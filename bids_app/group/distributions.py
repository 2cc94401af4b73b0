"""`distributions.tsv`: how the values behind each level's strongest tests lie in each group."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bids_app.group.cohort import as_term
from bids_app.group.matrices import CohortMatrix
from bids_app.group.tables import CohortTables
from bids_app.inputs.people.phenotypes import Variable
from bids_app.measures import Measure
from bids_app.stats import distributions, terms
from bids_app.stats.edges import means_over
from bids_app.stats.edgewise import MatrixResult
from bids_app.stats.linear import Effects, Outcomes

_STRONGEST_VALUES = 3
# The smallest p is among so many largest |t|. Working out every p would take longer than the rest.
_CANDIDATES = 50
_PEOPLE_PER_BIN = 10
# With more levels than this, a test's rows are its own level and the reference.
_MOST_LEVELS = 8


@dataclass(frozen=True)
class Distributions:
    """Adds a row for each group. Whether a test is significant is for the report to look up."""

    tables: CohortTables

    def add_matrices(
        self,
        measure: Measure,
        results: Mapping[str, MatrixResult],
        matrices: Mapping[str, CohortMatrix],
    ) -> None:
        """The strongest edge and pair of networks, and the largest component, of these keys."""
        tests = {key: result.tests for key, result in results.items() if result.tests}
        if not tests or not self.tables.output.describes:
            return
        names, networks = self.tables.output.parcels.names, self.tables.networks
        wanted: dict[str, list[tuple[np.ndarray, dict[str, Any]]]] = {key: [] for key in tests}
        for column, level in enumerate(self.tables.levels):
            for key, edge in _strongest({k: t.by_edge for k, t in tests.items()}, column, 1):
                ends = [names[end[edge]] for end in results[key].edges.ends]
                wanted[key].append((np.array([edge]), _finding(level, "edge", *ends)))
            by_pair = {key: own.by_network_pair for key, own in tests.items()}
            for key, pair in _strongest(by_pair, column, 1):
                ends = [networks[code] for code in results[key].network_pairs[pair]]
                values = results[key].network_means[:, pair]
                self._add(measure, key, values, _finding(level, "network pair", *ends))
            largest = {
                key: own.components[column][0].edges
                for key, own in tests.items()
                if own.components and own.components[column]
            }
            if largest:
                key = max(largest, key=lambda key: len(largest[key]))
                wanted[key].append((largest[key], _finding(level, "component")))
        for key, found in wanted.items():
            if found:
                sets = [(edges, np.ones(len(edges))) for edges, _ in found]
                means = means_over(matrices[key].columns, sets)
                for values, (_, finding) in zip(means.T, found, strict=True):
                    self._add(measure, key, values, finding)

    def add_values(
        self, measure: Measure, by_key: Mapping[str, Outcomes], effects: Mapping[str, Effects]
    ) -> None:
        """The strongest tests of a measure with a value for each parcel, or with one."""
        if not self.tables.output.describes:
            return
        for column, level in enumerate(self.tables.levels):
            for key, position in _strongest(effects, column, _STRONGEST_VALUES):
                own = by_key[key]
                present = np.broadcast_to(own.present, own.centred.shape)[:, position] > 0
                values = np.where(present, own.centred[:, position] + own.means[position], np.nan)
                finding = _finding(level, "value")
                if measure.kind == "parcels":
                    finding = _finding(level, "parcel", self.tables.output.parcels.names[position])
                self._add(measure, key, values, finding)

    def _add(self, measure: Measure, key: str, values: np.ndarray, finding: dict[str, Any]) -> None:
        cohort, rows = self.tables.cohort, []
        values = distributions.adjusted(values, *self._columns, cohort.person_codes)
        groups, levels = self._groups, cohort.factors[0].levels
        if len(cohort.factors) == 1 and len(levels) > _MOST_LEVELS:
            names = [list(groups)[position] for position in (0, levels.index(finding["level"]))]
            groups = {name: groups[name] for name in names}
        for name, members in groups.items():
            inside = members & np.isfinite(values)
            people = cohort.persons[inside].nunique()
            found = distributions.describe(values[inside], people)
            rows.append({**finding, "group": name, "n": people, **found})
        table = pd.DataFrame(rows).drop(columns="level")
        self.tables.add(
            "distributions", table, level=finding["level"], measure=measure.name, band=key
        )

    @cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        """(rows, k) of what is compared, and of the covariates."""
        cohort = self.tables.cohort
        compared = [cohort.model_terms()[0], *map(as_term, cohort.factors)]
        adjusting = [term.columns() for term in cohort.covariate_terms()]
        return (
            np.hstack([term.columns() for term in compared]),
            np.hstack([np.empty((len(cohort.people), 0)), *adjusting]),
        )

    @cached_property
    def _groups(self) -> dict[str, np.ndarray]:
        """(rows,) bool for each level or bin of the contrast, or each cell of an interaction."""
        cells = product(*(self._split(factor) for factor in self.tables.cohort.factors))
        return {
            ", ".join(name for name, _ in cell): np.all([members for _, members in cell], axis=0)
            for cell in cells
        }

    def _split(self, factor: Variable) -> Iterator[tuple[str, np.ndarray]]:
        """A score is cut into bins of equal size, named by their means: ends are people's own."""
        cohort = self.tables.cohort
        if factor.levels:
            for level in factor.levels:
                name = level if any(map(str.isalpha, level)) else f"{factor.name} {level}"
                yield name, (factor.values == level).to_numpy()
            return
        term, persons, name = as_term(factor), cohort.person_codes, factor.name
        if persons is not None and terms.varies_within(term, persons):
            term, name = terms.tested_within(term, persons), f"{name} less own mean"
        values = term.columns()[:, 0]
        enough = cohort.persons.nunique() // _PEOPLE_PER_BIN ** len(cohort.factors)
        count = int(np.clip(enough, 2, 5 if len(cohort.factors) == 1 else 3))
        bins = (pd.Series(values).rank().to_numpy() - 0.5) * count // len(values)
        for number, members in enumerate((bins == b for b in np.unique(bins)), start=1):
            if cohort.persons[members].nunique() >= distributions.FEWEST_SHOWN:
                yield f"{number}: {name} \N{ALMOST EQUAL TO} {values[members].mean():.4g}", members
            else:
                yield f"{number}: {name}", members


def _finding(
    level: str, unit: str, source: str | None = None, target: str | None = None
) -> dict[str, Any]:
    return {"level": level, "unit": unit, "source": source, "target": target}


def _strongest(effects: Mapping[str, Effects], column: int, count: int) -> list[tuple[str, int]]:
    """The keys and positions of the outcomes with the smallest p."""
    found = []
    for key, own in effects.items():
        positions = np.argsort(-np.abs(own.t[column]))[:_CANDIDATES]
        p = Effects(*(getattr(own, field.name)[column, positions] for field in fields(own))).p
        found += [(p[row], key, int(positions[row])) for row in np.flatnonzero(np.isfinite(p))]
    return [(key, position) for _, key, position in sorted(found)[:count]]
