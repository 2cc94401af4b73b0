"""The report of `evaluate`, with its ROC and calibration curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bids_app.atlases.parcels import Parcels
from bids_app.measures import Output
from bids_app.references import Methods
from bids_app.reports.drawings.canvas import Drawing
from bids_app.reports.drawings.explanations import MOST_KEYS, draw_explanation
from bids_app.reports.drawings.scores import draw_curves, draw_estimates
from bids_app.reports.figure import Figure
from bids_app.reports.page import number, write_page
from bids_app.stats.accuracy import CHANCE
from bids_app.store.evaluation import FIGURES, REPORT
from bids_app.training.methods import COVARIATES, MODEL, SITES
from bids_app.training.metrics import ADJUSTED, WITHIN_SITES, beats_chance

# MERGED: What an evaluation's metrics allow one to say.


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


# MERGED: The report of `evaluate`, with its ROC and calibration curves.


def write_evaluation_report(
    folder: Path,
    summary: dict[str, Any],
    people: pd.DataFrame,
    metrics: pd.DataFrame,
    agreement: pd.DataFrame,
    titles: Mapping[str, str],
    explanations: Sequence[Output],
    parcels: Parcels,
    fit_metrics: pd.DataFrame,
    paragraphs: Mapping[str, Methods],
) -> None:
    """Write the page, and each figure as an SVG file.

    `people` has a score for each person and method, and `titles` names the methods.
    `explanations` are means over the first input, whose `parcels` they are on.
    """
    binary = bool(summary["levels"])
    titles = {**titles, COVARIATES: " + ".join(summary["covariates"])}
    (folder / FIGURES).mkdir()
    inputs = []
    for position, name in enumerate(metrics["input"].unique(), 1):
        scores, rows = people[people["input"] == name], metrics[metrics["input"] == name]
        curves = draw_curves(scores) if binary else draw_estimates(scores, summary["target"])
        methods = {
            str(method): part.set_index("metric").to_dict("index")
            for method, part in rows.groupby("method", sort=False)
        }
        inputs.append(
            {
                "name": name,
                "n": rows["n"].iloc[0],
                "verdict": say_whether_above_chance(metrics, name),
                "comparisons": compare_methods(metrics, name, titles),
                "methods": methods,
                "leads": [own for own in methods if lead_means_something(metrics, name, own)],
                "curves": _save(
                    folder, f"curves-{position}", curves, f"Scores on {name}", "scores.tsv"
                ),
            }
        )
    drawn = []
    for mean in explanations:
        if drawing := draw_explanation(mean, parcels):
            measure = mean.measure
            drawn.append((measure, _save(folder, measure.name, drawing, f"Mean {measure.title}")))
    write_page(
        folder / REPORT,
        "evaluation.html",
        summary=summary,
        inputs=inputs,
        titles=titles,
        main="AUROC" if binary else "r",
        agreement=agreement.to_dict("records"),
        explanations=drawn,
        paragraphs=paragraphs,
        most_keys=MOST_KEYS,
        fits=fit_metrics.to_dict("records"),
    )


def _save(folder: Path, name: str, drawing: Drawing, title: str, *tables: str) -> Figure:
    """The page writes the caption."""
    (folder / FIGURES / f"{name}.svg").write_bytes(drawing.svg)
    return Figure(drawing, f"{FIGURES}/{name}.svg", title, "", tables)
