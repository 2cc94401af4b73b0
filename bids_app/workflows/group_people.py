"""`people.tsv`: what an analysis knows of each person, for other statistics programs."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from bids_app.cohort.facts import SPECTRAL
from bids_app.cohort.matrices import CohortMatrix
from bids_app.cohort.membership import Cohort
from bids_app.measures import Measure
from bids_app.stats.clusters import membership
from bids_app.stats.edgewise import MatrixResult
from bids_app.stats.linear import Outcomes
from bids_app.stats.permutation import familywise_p
from bids_app.stats.pooled import means_by_set, means_over


class PeopleColumns:
    """Gathers (people,) columns under names that R takes as they are."""

    def __init__(self) -> None:
        self._columns: dict[str, np.ndarray] = {}

    def add(self, values: np.ndarray, *parts: str) -> None:
        if np.isnan(values).all():
            return
        name = re.sub(r"\W+", "_", "_".join(part for part in parts if part))
        while name in self._columns:
            name += "_"
        self._columns[name] = values

    def absorb(self, other: "PeopleColumns") -> None:
        for name, values in other._columns.items():
            self.add(values, name)

    def add_networks(
        self, measure: Measure, results: Mapping[str, MatrixResult], networks: Sequence[str]
    ) -> None:
        for key, result in results.items():
            for means, pair in zip(result.network_means.T, result.network_pairs, strict=True):
                self.add(means, measure.name, key, *(networks[code] for code in pair))

    def add_values(
        self,
        measure: Measure,
        by_key: Mapping[str, Outcomes],
        codes: np.ndarray | None,
        networks: Sequence[str],
    ) -> None:
        """A single number, or the mean over each network; `codes` is (parcels,)."""
        if measure.kind == "scalar":
            codes, networks = np.zeros(1, dtype=int), [""]
        if codes is None:
            return
        for key, outcomes in by_key.items():
            by_network = means_by_set(outcomes, membership(codes).T.tocsr())
            for means, network in zip(by_network.T, networks, strict=True):
                self.add(means, measure.name, key, network)

    def add_components(
        self,
        measure: Measure,
        results: Mapping[str, MatrixResult],
        matrices: Mapping[str, CohortMatrix],
        levels: Sequence[str],
        alpha: float,
    ) -> None:
        """The mean over the edges of each significant component."""
        tests = {key: result.tests for key, result in results.items() if result.tests}
        nulls = [t.largest_by_chance for t in tests.values() if t.largest_by_chance is not None]
        for key, own in tests.items():
            sets = {
                (level, f"component{number}"): (found.edges, np.ones(len(found.edges)))
                for column, (level, components) in enumerate(
                    zip(levels, own.components, strict=False)
                )
                for number, found in enumerate(components, start=1)
                if familywise_p(len(found.edges), [null[column] for null in nulls]) < alpha
            }
            if sets:
                means = means_over(matrices[key].columns, list(sets.values()))
                for name, values in zip(sets, means.T, strict=True):
                    self.add(values, measure.name, key, *name)

    def table(self, cohort: Cohort, facts: pd.DataFrame) -> pd.DataFrame:
        """With the columns through which motion and age entered the model.

        A variable with the name of one of our columns gets `_value` after it.
        """
        listing = cohort.listing().loc[list(cohort.people)]
        listing = listing.drop(columns=["included", "reason", "runs_left_out"])
        ours = facts[list(SPECTRAL)].assign(
            model_score=facts["score"], seen_in_training=facts.index.isin(cohort.seen)
        )
        columns = PeopleColumns()
        for variable in cohort.covariates:
            if transform := cohort.transforms.get(variable.name):
                for number, values in enumerate(cohort.term(variable).columns().T, start=1):
                    ending = f"spline{number}" if transform == "spline" else transform
                    columns.add(values, variable.name, ending)
        columns.absorb(self)
        ours = pd.concat([ours, pd.DataFrame(columns._columns, index=ours.index)], axis=1)
        described = {v.name: v.values for v in cohort.described.values() if v.name not in listing}
        theirs = listing.assign(**described).rename(columns={n: f"{n}_value" for n in ours})
        return pd.concat([theirs, ours], axis=1).sort_index()
