"""What an evaluation's metrics allow one to say."""

from collections.abc import Mapping

import pandas as pd

from bids_app.reports.page import number
from bids_app.stats.accuracy import CHANCE
from bids_app.training.methods import MODEL, SITES
from bids_app.training.metrics import ADJUSTED, WITHIN_SITES, beats_chance


def say_whether_above_chance(metrics: pd.DataFrame, source: str) -> tuple[str, str]:
    """The verdict on the model for one input, and the figures behind it."""
    own = _rows(metrics, source, MODEL)
    main = own.index[0]
    figures = f"Its {main} is {_with_interval(own.loc[main])}"
    if main + WITHIN_SITES in own.index:
        figures += f", and {_with_interval(own.loc[main + WITHIN_SITES])} among people of one site"
    if main + ADJUSTED in own.index:
        adjusted = _with_interval(own.loc[main + ADJUSTED])
        figures += f", and {adjusted} once differences between the scans are adjusted for"
    verb = "beats" if beats_chance(metrics, source) else "does not beat"
    return f"The model {verb} chance on {source}.", f"{figures}; chance is {CHANCE[main]:g}."


def lead_means_something(metrics: pd.DataFrame, source: str, method: str) -> bool:
    """A lead says nothing of a model at chance, nor of any model over a method below chance."""
    other = _rows(metrics, source, method)
    at_least_chance = other["value"].iloc[0] >= CHANCE[other.index[0]]
    return method != MODEL and beats_chance(metrics, source) and bool(at_least_chance)


def compare_methods(metrics: pd.DataFrame, source: str, titles: Mapping[str, str]) -> list[str]:
    """A sentence on each method but the model."""
    sentences = []
    for method in metrics.loc[metrics["input"] == source, "method"].unique():
        if method == MODEL:
            continue
        rows = _rows(metrics, source, method)
        main, row = rows.index[0], rows.iloc[0]
        figure = f"{main} {_with_interval(row)}"
        if method == SITES:
            verb = "predict" if beats_chance(metrics, source, method) else "do not predict"
            sentences.append(f"Sites alone {verb} the target: {figure}.")
            continue
        if row["difference_high"] < 0 and row["low"] > CHANCE[main]:
            verdict = "the model is worse"
        elif not lead_means_something(metrics, source, method):
            above = beats_chance(metrics, source, method)
            verdict = "it beats chance" if above else "it does not beat chance"
        elif row["difference_low"] > 0:
            verdict = "the model is better"
        else:
            verdict = "these people do not tell it from the model"
        sentences.append(f"With {titles.get(method, method)}, {figure}: {verdict}.")
    return sentences


def _rows(metrics: pd.DataFrame, source: str, method: str) -> pd.DataFrame:
    """By metric, with AUROC or r first."""
    return metrics[(metrics["input"] == source) & (metrics["method"] == method)].set_index("metric")


def _with_interval(row: pd.Series) -> str:
    return f"{number(row['value'], 3)} ({number(row['low'], 3)} to {number(row['high'], 3)})"
