"""The steps for one measure of a cohort, once its models are chosen."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bids_app.group.cohort import Cohort, as_term
from bids_app.group.description import PeopleColumns
from bids_app.group.distributions import Distributions
from bids_app.group.matrices import CohortMatrix, Room, gather
from bids_app.group.replication import Replication
from bids_app.group.tables import CohortTables, FurtherTests, MatrixSummary
from bids_app.group.values import read_rows
from bids_app.measures import Measure
from bids_app.signals.run import BANDS
from bids_app.stats.combat import Combat
from bids_app.stats.edges import Edges
from bids_app.stats.edgewise import MatrixResult, Models, analyse_matrices
from bids_app.stats.linear import Outcomes, fit, fit_mean
from bids_app.stats.variance import suited_to
from bids_app.store.group_folder import AnalysisTables

# MERGED: Reading a cohort's measures, and harmonising them if asked.


@dataclass(frozen=True)
class Fitter:
    """`shared` is (parcels,) bool over the whole atlas, and `chosen` the positions to test."""

    cohort: Cohort
    shared: np.ndarray
    chosen: np.ndarray
    room: Room

    def edges(self, measure: Measure) -> Edges:
        return Edges(len(self.chosen), directed=not measure.symmetric)

    @contextmanager
    def matrices(
        self, measure: Measure, keys: Sequence[str], models: Models
    ) -> Iterator[dict[str, CohortMatrix]]:
        """Everyone's edges for each of these keys, which share the memory of one."""
        edges = self.edges(measure)
        ends = tuple(self.chosen[end] for end in edges.ends)
        positions = np.ravel_multi_index(ends, (len(self.shared),) * 2)
        designs = [d for d in (models.contrast, models.with_cuts, models.motion) if d]
        size = max((design.equation_size for design in designs), default=0)
        shape = len(self.cohort.people), len(keys), len(edges)
        rows = read_rows(self.cohort, measure, keys, self.shared, positions)
        with gather(rows, shape, size, self.room) as tables:
            yield dict(zip(keys, map(self._harmonised, tables), strict=True))

    def values(self, measure: Measure) -> dict[str, Outcomes]:
        """A measure with a value for each parcel, or with one."""
        positions = self.chosen if measure.kind == "parcels" else np.arange(1)
        rows = read_rows(self.cohort, measure, measure.keys, self.shared, positions)
        found = {}
        for key, values in zip(measure.keys, np.stack(list(rows), axis=1), strict=True):
            if self._combat:
                values = self._combat.adjust(values, self._combat.priors([values]))
            found[key] = Outcomes.of(values)
        return found

    @cached_property
    def _combat(self) -> Combat | None:
        site = self.cohort.harmonised
        if site is None or not self.cohort.factors:
            return None
        tested, covariates = self.cohort.model_terms()
        return Combat(as_term(site).values, [tested, *covariates])

    def _harmonised(self, matrix: CohortMatrix) -> CohortMatrix:
        if (combat := self._combat) is None:
            return matrix
        priors = combat.priors(matrix.blocks())
        matrix.rewrite(lambda block: combat.adjust(block, priors))
        return replace(matrix, sample=combat.adjust(matrix.sample, priors))


# MERGED: The steps for one measure of a cohort, once its models are chosen.


def analyse_values(
    measure: Measure,
    by_key: Mapping[str, Outcomes],
    models: Models,
    tables: CohortTables,
    people: PeopleColumns,
) -> None:
    tables.add_sample_sizes({key: own.present.sum(axis=1) > 0 for key, own in by_key.items()})
    if contrast := models.contrast:
        suited = {k: suited_to(v, contrast, models.equal_variance) for k, v in by_key.items()}
        fits = [
            {k: fit(design.suited_like(suited[k]), v, omnibus=True) for k, v in by_key.items()}
            for design in (contrast, *models.other_references)
        ]
        tables.add_value_tests(measure, fits[0], list(tables.levels))
        FurtherTests(tables).add_value_tests(measure, fits)
        Distributions(tables).add_values(measure, by_key, fits[0])
    if measure.against_zero:
        means = {key: fit_mean(values, models.clusters) for key, values in by_key.items()}
        tables.add_value_tests(measure, means, [""])
    people.add_values(measure, by_key, models.networks, tables.networks)


@dataclass(frozen=True)
class MeasureOutput:
    """All that one measure adds to an analysis, besides its files of matrices."""

    tables: AnalysisTables
    people: PeopleColumns
    summary: MatrixSummary | None = None


@dataclass(frozen=True)
class MeasureSteps:
    """The `leading` measures have the permutations. `facts` is None if nothing is described."""

    fitter: Fitter
    facts: pd.DataFrame | None
    replication: Replication | None
    leading: Sequence[str]
    compares_bands: bool

    def analyse(self, measure: Measure, models: Models, tables: CohortTables) -> MeasureOutput:
        """Needs no other measure's results, so it can run in a process of its own."""
        people, summary = PeopleColumns(), None
        if measure.kind != "matrix":
            analyse_values(measure, self.fitter.values(measure), models, tables, people)
        elif measure.keys and (models.contrast or self.facts is not None):
            found: dict[str, MatrixResult] = {}
            for keys in measure.key_groups:
                found |= self._fit(measure, keys, models, tables, people)
            results = {key: found[key] for key in measure.keys}
            summary = MatrixSummary.of(measure, results, tables.add_matrix_tests(measure, results))
            FurtherTests(tables).add_matrix_tests(measure, results)
            if self.facts is not None:
                tables.describe_matrices(measure, results, self.facts)
                people.add_networks(measure, results, tables.networks)
        return MeasureOutput(tables.output, people, summary)

    def _fit(
        self,
        measure: Measure,
        keys: Sequence[str],
        models: Models,
        tables: CohortTables,
        people: PeopleColumns,
    ) -> dict[str, MatrixResult]:
        """All that needs everyone's matrices, for keys that are corrected together."""
        if measure.name not in self.leading or keys != measure.key_groups[0]:
            models = replace(models, orders=None)
        if keys != BANDS:  # Only bands have cut-offs.
            models = replace(models, with_cuts=None)
        # What labels shaped has a scale of its own in each band.
        is_comparable = keys == BANDS and not measure.shaped_by_labels
        compares = bool(models.contrast) and self.compares_bands and is_comparable
        with self.fitter.matrices(measure, keys, models) as matrices:
            edges = self.fitter.edges(measure)
            tables.add_sample_sizes({k: np.isfinite(m.sample).any(1) for k, m in matrices.items()})
            results, differences = analyse_matrices(edges, matrices, models, compares)
            levels, alpha = list(tables.levels), tables.options.alpha
            people.add_components(measure, results, matrices, levels, alpha)
            Distributions(tables).add_matrices(measure, results, matrices)
            if self.replication:
                self.replication.add(measure, results, matrices, models, tables, people)
        if differences:
            FurtherTests(tables).add_band_differences(measure, differences)
        return results
