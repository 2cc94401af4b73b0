"""Whether what the model makes of a history predicts a target better than the history does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from bids_app.families.boldcast.model import BoldCast
from bids_app.families.boldcast.outputs import forecast_run, why_no_forecast
from bids_app.families.boldcast.windows import ForecastInput
from bids_app.models.ridge import feature_table
from bids_app.signals.connectivity import correlate_columns
from bids_app.training.baselines.connectivity import Tangent
from bids_app.training.metrics import score_row
from bids_app.training.samples import Prepared, Sample
from bids_app.training.splits import People
from bids_app.training.stages import Row

HISTORY, EXTENDED, EXPECTED = "history", "extended series", "expected correlation"
WHOLE_RUN = "whole run"


class _GivenMatrices(Tangent):
    """The tangent baseline, on (runs, pairs) correlations that are not the runs' own."""

    def __init__(
        self, samples: Sequence[Sample], people: People, seed: int, table: np.ndarray
    ) -> None:
        super().__init__(samples, people, seed)
        self._table = table

    @cached_property
    def _correlations(self) -> np.ndarray:
        return self._table


def history_matrices(model: BoldCast, runs: Prepared) -> dict[str, np.ndarray]:
    """By method, (runs, pairs) correlations; zero where uncovered.

    All but `WHOLE_RUN`, which shows what more scanning gives, know only each run's first history.
    """
    pairs, tables = np.triu_indices(len(model.labels), 1), dict[str, np.ndarray]()
    for row, prepared in enumerate(runs):
        for name, matrix in _matrices(model, prepared):
            if name not in tables:
                tables[name] = feature_table(len(runs), len(pairs[0]))
            tables[name][row] = np.nan_to_num(matrix[pairs])
    return tables


def score_target(
    tables: dict[str, np.ndarray],
    samples: Sequence[Sample],
    people: People,
    tested: np.ndarray,
    seed: int,
) -> list[Row]:
    """The scores of the (runs,) `tested`, by one classifier for each method, fitted to the rest."""
    rows = []
    for name, table in tables.items():
        scores, inner = _GivenMatrices(samples, people, seed, table).fit(~tested)
        for row, score in zip(np.flatnonzero(tested).tolist(), scores, strict=True):
            rows.append(score_row(samples[row], name, float(score), inner))
    return rows


@torch.no_grad()
def _matrices(model: BoldCast, prepared: ForecastInput) -> Iterator[tuple[str, np.ndarray]]:
    run, timing = prepared.run, model.timing
    end = np.flatnonzero(run.kept)[: timing.volumes(run, timing.history)][-1] + 1
    short = replace(prepared, run=replace(run, series=run.series[:end], kept=run.kept[:end]))
    measured = short.run.series[short.run.kept]
    yield HISTORY, correlate_columns(measured, run.covered)
    if model.forecaster:
        extended = measured
        if not why_no_forecast(short, timing):
            generated = forecast_run(model.forecaster, short, timing.horizon).series
            extended = np.vstack([measured, generated])
        yield EXTENDED, correlate_columns(extended, run.covered)
    yield EXPECTED, model.expected_from(short)
    yield WHOLE_RUN, correlate_columns(run.series[run.kept], run.covered)
