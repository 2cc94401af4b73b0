"""How near a forecast comes to what was measured: skill, and the paper's six metrics.

Each figure is a ratio of two sums, so that windows, runs and people can be pooled by adding.
`summarise_ratios` pools them, with bootstrap intervals over families.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from bids_app.families.boldcast.windows import Future, History
from bids_app.signals.connectivity import correlate_columns, map_correlation
from bids_app.stats.accuracy import interval
from bids_app.store.evaluation import MODEL
from bids_app.training.metrics import DIFFERENCE, VALUE
from bids_app.training.splits import People
from bids_app.training.stages import Row

#: By the name of a metric, its numerator and its denominator.
Ratios = dict[str, tuple[float, float]]

MULTIPLES = (1, 2, 3)
SKILL, AT_STEP, CONNECTIVITY = "skill", "skill at step ", "connectivity skill"
SIX = ("MAE", "RMSE", "MAPE", "r", "connectivity r", "connectivity distance")

_RESAMPLES = 1000


def over(metric: str, multiple: int) -> str:
    """A metric's name for the steps up to so many horizons."""
    return f"{metric} over {multiple}x"


def forecast_ratios(forecast: np.ndarray, history: History, future: Future, horizon: int) -> Ratios:
    """Of a (steps, parcels) forecast. Steps that are not known and uncovered parcels do not count.

    A span of whole horizons counts if at least half of its last horizon is known.
    """
    covered, ratios = history.covered, {}
    guessed, real = (values[:, covered].astype(np.float64) for values in (forecast, future.values))
    of_mean = np.square(real).mean(axis=1)
    gain = of_mean - np.square(guessed - real).mean(axis=1)
    known = np.flatnonzero(future.known)
    for step in known:
        ratios[f"{AT_STEP}{step + 1}"] = gain[step], of_mean[step]
    origin = (history.mean / history.deviation)[covered]
    for multiple in MULTIPLES:
        rows = known[known < multiple * horizon]
        if 2 * (rows >= (multiple - 1) * horizon).sum() < horizon:
            continue
        ratios[over(SKILL, multiple)] = gain[rows].mean(), of_mean[rows].mean()
        for name, value in six_metrics(guessed[rows], real[rows], origin).items():
            if np.isfinite(value):
                ratios[over(name, multiple)] = value, 1.0
    return ratios


def six_metrics(forecast: np.ndarray, real: np.ndarray, origin: np.ndarray) -> dict[str, float]:
    """The paper's equations 1 to 6, of (steps, parcels) values in SDs from the history's mean.

    MAPE, in percent, is relative to the series as they are stored, whose zero lies (parcels,)
    `origin` below that mean. A constant forecast has no r and no connectivity, which are NaN.
    """
    errors, sizes = np.abs(forecast - real), np.abs(real + origin)
    varies = (np.ptp(forecast, axis=0) > 0) & (np.ptp(real, axis=0) > 0)
    first, second = (correlate_columns(values, varies) for values in (forecast, real))
    pairs = np.triu_indices(len(varies), 1)
    values = (
        errors.mean(),
        np.sqrt(np.square(errors).mean()),
        100 * (errors[sizes > 1e-6] / sizes[sizes > 1e-6]).mean(),
        map_correlation(forecast.ravel(), real.ravel()),
        map_correlation(first[pairs], second[pairs]),
        np.sqrt(np.nansum(np.square(first - second))) if varies.any() else np.nan,
    )
    return dict(zip(SIX, map(float, values), strict=True))


def connectivity_ratio(guess: np.ndarray, real: np.ndarray, cohort: np.ndarray) -> Ratios:
    """Skill over the `cohort`'s mean, for (pairs,) correlations that are NaN where uncovered."""
    known = np.isfinite(guess + real)
    of_mean, error = (np.square((values - real)[known]).mean() for values in (cohort, guess))
    return {CONNECTIVITY: (float(of_mean - error), float(of_mean))}


def summarise_ratios(rows: Sequence[Row], people: People, seed: int) -> pd.DataFrame:
    """Rows of `metrics.tsv`, with 95% intervals. `difference` is the model's value less the row's.

    Each of `rows` has a run's `input`, `method` and `label`, and in `ratios` a numerator and a
    denominator by metric. A person's runs are averaged, and relatives are resampled together.
    """
    family = pd.Series(people.relatives, people.table.index)
    families, rng = family.max() + 1, np.random.default_rng(seed)
    drawn = rng.multinomial(families, np.full(families, 1 / families), _RESAMPLES)
    counts = np.vstack([np.ones(families), drawn])
    table: list[dict[str, Any]] = []
    for source in dict.fromkeys(row["input"] for row in rows):
        of_input = [row for row in rows if row["input"] == source]
        resampled = {
            (method, metric): (count, values)
            for method in dict.fromkeys([MODEL, *(row["method"] for row in of_input)])
            for metric, count, values in _resampled(of_input, method, family, counts)
        }
        for (method, metric), (count, values) in resampled.items():
            row = {"input": source, "method": method, "n": count, "metric": metric}
            row |= dict(zip(VALUE, interval(values), strict=True))
            if method != MODEL and (MODEL, metric) in resampled:
                lead = interval(resampled[MODEL, metric][1] - values)
                row |= dict(zip(DIFFERENCE, lead, strict=True))
            table.append(row)
    return pd.DataFrame(table, columns=["input", "method", "n", "metric", *VALUE, *DIFFERENCE])


def _resampled(
    rows: Sequence[Row], method: str, family: pd.Series, counts: np.ndarray
) -> Iterator[tuple[str, int, np.ndarray]]:
    """Each metric's name, its people, and its value for each row of (samples, families) counts."""
    rows = [row for row in rows if row["method"] == method]
    labels = [row["label"] for row in rows]
    sides = (
        [{name: pair[side] for name, pair in r["ratios"].items()} for r in rows] for side in (0, 1)
    )
    above, below = (pd.DataFrame(side, labels).groupby(level=0).mean() for side in sides)
    weights = counts[:, family[above.index].to_numpy()]
    with np.errstate(invalid="ignore", divide="ignore"):
        values = (weights @ above.fillna(0).to_numpy()) / (weights @ below.fillna(0).to_numpy())
    yield from zip(above.columns, above.count(), values.T, strict=True)
