"""Reading a cohort's measures, and harmonising them if asked."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bids_app.cohort.matrices import CohortMatrix, Room, gather
from bids_app.cohort.membership import Cohort, as_term
from bids_app.cohort.values import read_rows
from bids_app.measures import Measure
from bids_app.stats.combat import Combat
from bids_app.stats.edges import Edges
from bids_app.stats.edgewise import Models
from bids_app.stats.linear import Outcomes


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
