"""The steps for one measure of a cohort, once its models are chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bids_app.measures import Measure
from bids_app.signals.run import BANDS
from bids_app.stats.block_fits import analyse_matrices
from bids_app.stats.edgewise import MatrixResult, Models
from bids_app.stats.linear import Outcomes, fit, fit_mean
from bids_app.stats.variance import suited_to
from bids_app.store.group_folder import AnalysisTables
from bids_app.workflows.group_comparison import MatrixSummary
from bids_app.workflows.group_distributions import Distributions
from bids_app.workflows.group_fitting import Fitter
from bids_app.workflows.group_further import FurtherTests
from bids_app.workflows.group_people import PeopleColumns
from bids_app.workflows.group_replication import Replication
from bids_app.workflows.group_tables import CohortTables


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
            levels, alpha = list(tables.levels), tables.testing.alpha
            people.add_components(measure, results, matrices, levels, alpha)
            Distributions(tables).add_matrices(measure, results, matrices)
            if self.replication:
                self.replication.add(measure, results, matrices, models, tables, people)
        if differences:
            FurtherTests(tables).add_band_differences(measure, differences)
        return results
