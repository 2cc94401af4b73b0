"""`distributions.tsv`: each group's adjusted values at each level's strongest tests."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from bids_app.group.cohort import Cohort, as_term
from bids_app.group.matrices import CohortMatrix
from bids_app.group.tables import Tabulator
from bids_app.inputs.people.phenotypes import Variable
from bids_app.stats import distributions, terms
from bids_app.stats.edges import means_over_edge_sets
from bids_app.stats.edgewise import MatrixResult
from bids_app.stats.glm import Effects
from bids_app.stats.least_squares import Outcomes
from bids_app.store.group_tables import Tables

_STRONGEST_VALUES = 3
# Compute p only for the 50 largest |t|: every edge's would take longer than all the rest here.
_CANDIDATES = 50
_PEOPLE_PER_BIN = 10
# With more levels than this, a test's rows are its own level and the reference.
_MAX_LEVELS = 8


class _Finding(NamedTuple):
    level: str
    unit: str
    source: str | None = None
    target: str | None = None


@dataclass(frozen=True)
class Distributions:
    """Gives a row for each group, whether or not the test is significant."""

    cohort: Cohort
    tabulator: Tabulator

    def of_matrices(
        self, results: Mapping[str, MatrixResult], matrices: Mapping[str, CohortMatrix]
    ) -> Tables:
        """The strongest edge and pair of networks, and the largest component, of these keys."""
        tests = {key: result.tests for key, result in results.items() if result.tests}
        names, networks, tables = self.tabulator.parcels.names, self.tabulator.networks, []
        edge_sets: dict[str, list[tuple[np.ndarray, _Finding]]] = {key: [] for key in tests}
        for column, level in enumerate(self.tabulator.levels):
            for key, edge in _strongest({k: t.by_edge for k, t in tests.items()}, column, 1):
                ends = [names[end[edge]] for end in results[key].edges.ends]
                edge_sets[key].append((np.array([edge]), _Finding(level, "edge", *ends)))
            by_pair = {k: t.by_network_pair for k, t in tests.items()}
            for key, pair in _strongest(by_pair, column, 1):
                ends = [networks[code] for code in results[key].network_pairs[pair]]
                values = results[key].network_means[:, pair]
                tables.append(self._by_group(key, values, _Finding(level, "network pair", *ends)))
            largest = {
                k: t.components[column][0].edges
                for k, t in tests.items()
                if t.components and t.components[column]
            }
            if largest:
                key = max(largest, key=lambda key: len(largest[key]))
                edge_sets[key].append((largest[key], _Finding(level, "component")))
        for key, sets in edge_sets.items():
            if sets:
                weighted = [(edges, np.ones(len(edges))) for edges, _ in sets]
                means = means_over_edge_sets(matrices[key].columns, weighted)
                for values, (_, finding) in zip(means.T, sets, strict=True):
                    tables.append(self._by_group(key, values, finding))
        return Tables.concat(tables)

    def of_values(self, by_key: Mapping[str, Outcomes], effects: Mapping[str, Effects]) -> Tables:
        """The strongest tests of a measure with a value for each parcel, or with one."""
        tables = []
        for column, level in enumerate(self.tabulator.levels):
            for key, position in _strongest(effects, column, _STRONGEST_VALUES):
                outcomes = by_key[key]
                present = np.broadcast_to(outcomes.present, outcomes.centred.shape)[:, position] > 0
                values = outcomes.centred[:, position] + outcomes.means[position]
                finding = _Finding(level, "value")
                if self.tabulator.measure.kind == "parcels":
                    finding = _Finding(level, "parcel", self.tabulator.parcels.names[position])
                tables.append(self._by_group(key, np.where(present, values, np.nan), finding))
        return Tables.concat(tables)

    def _by_group(self, key: str, values: np.ndarray, finding: _Finding) -> Tables:
        cohort, rows = self.cohort, []
        values = distributions.partial_residuals(values, *self._columns, cohort.person_codes)
        groups, levels = self._groups, cohort.factors[0].levels
        if len(cohort.factors) == 1 and len(levels) > _MAX_LEVELS:
            names = [list(groups)[position] for position in (0, levels.index(finding.level))]
            groups = {name: groups[name] for name in names}
        for name, members in groups.items():
            inside = members & np.isfinite(values)
            people = cohort.persons[inside].nunique()
            summary = distributions.summarise(values[inside], people)
            rows.append({**finding._asdict(), "group": name, "n": people, **summary})
        table = pd.DataFrame(rows).drop(columns="level")
        return self.tabulator.keyed(Tables(distributions=table), finding.level, key)

    @cached_property
    def _columns(self) -> tuple[np.ndarray, np.ndarray]:
        """(rows, k) of what is compared, and of the covariates."""
        cohort = self.cohort
        compared = [cohort.model_terms()[0], *map(as_term, cohort.factors)]
        adjusting = [term.columns() for term in cohort.covariate_terms()]
        return (
            np.hstack([term.columns() for term in compared]),
            np.hstack([np.empty((len(cohort.people), 0)), *adjusting]),
        )

    @cached_property
    def _groups(self) -> dict[str, np.ndarray]:
        """(rows,) bool for each level or bin of the contrast, or each cell of an interaction."""
        cells = product(*(self._split(factor) for factor in self.cohort.factors))
        return {
            ", ".join(name for name, _ in cell): np.all([members for _, members in cell], axis=0)
            for cell in cells
        }

    def _split(self, factor: Variable) -> Iterator[tuple[str, np.ndarray]]:
        """A score is cut into bins of equal size, named by their means: ends are people's own."""
        cohort = self.cohort
        if factor.levels:
            for level in factor.levels:
                name = level if any(map(str.isalpha, level)) else f"{factor.name} {level}"
                yield name, (factor.values == level).to_numpy()
            return
        term, persons, name = as_term(factor), cohort.person_codes, factor.name
        if persons is not None and terms.varies_within(term, persons):
            term, name = terms.within_person_contrast(term, persons), f"{name} less own mean"
        values = term.columns()[:, 0]
        enough = cohort.persons.nunique() // _PEOPLE_PER_BIN ** len(cohort.factors)
        count = int(np.clip(enough, 2, 5 if len(cohort.factors) == 1 else 3))
        bins = (pd.Series(values).rank().to_numpy() - 0.5) * count // len(values)
        for number, members in enumerate((bins == b for b in np.unique(bins)), start=1):
            if cohort.persons[members].nunique() >= distributions.MIN_N_SHOWN:
                yield f"{number}: {name} \N{ALMOST EQUAL TO} {values[members].mean():.4g}", members
            else:
                yield f"{number}: {name}", members


def _strongest(effects: Mapping[str, Effects], column: int, count: int) -> list[tuple[str, int]]:
    """The keys and positions of the outcomes with the smallest p."""
    candidates = []
    for key, fitted in effects.items():
        positions = np.argsort(-np.abs(fitted.t[column]))[:_CANDIDATES]
        p = Effects(*(getattr(fitted, field.name)[column, positions] for field in fields(fitted))).p
        candidates += [(p[row], key, int(positions[row])) for row in np.flatnonzero(np.isfinite(p))]
    return [(key, position) for _, key, position in sorted(candidates)[:count]]
