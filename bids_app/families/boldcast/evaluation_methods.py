"""The methods paragraph of `evaluate` for this family."""

from collections.abc import Container, Mapping
from typing import Any

from bids_app.families.boldcast.comparison import TESTED_WINDOWS, WHITE_NOISE
from bids_app.families.boldcast.description import ZENG
from bids_app.references import Methods, in_text
from bids_app.reports.evaluation_methods import describe_folds, describe_target
from bids_app.reports.page import counted


def describe_evaluation(summary: Mapping[str, Any], compared: Container[str]) -> Methods:
    """`compared` holds the names of the methods that have figures."""
    if summary["model"]:
        text = [f"It was applied unchanged to {counted(summary['people'], 'person', 'people')}."]
    else:
        text = [describe_folds(summary), "The whole model was fitted in each fold."]
    if seen := summary["seen_people"]:
        text.append(f"This left out {counted(seen, 'person', 'people')} whom it had learned from.")
    text.append(
        f"Up to {TESTED_WINDOWS} histories of each run were tested, a horizon apart from its "
        "start. Censored volumes were neither read nor scored. The expected correlation was "
        f"compared with that of the next {summary['seconds']['later']:g} s, beside the history's "
        "own and its best linear shrinkage toward the training cohort's mean."
    )
    if has_forecast := "DLinear" in compared:
        text.append(
            "The first history's forecast was also fed back for two and three horizons. Beside the "
            "forecast stood the history's mean, its last value, an autoregression of order 6 that "
            "all parcels share (AR), a vector autoregression of order 3 by ridge regression (VAR), "
            f"and DLinear ({in_text(ZENG)})."
        )
    text.append(
        "The baselines learned from the model's training people. Each skill of the model was "
        "compared with that of the baseline that did best on it in the tested people."
    )
    if WHITE_NOISE in compared:
        text.append(
            "White noise was denoised with each tested run's regressors, and forecast by a DLinear "
            "that was fitted to other such noise."
        )
    text.append(
        "Each person counted once. Intervals are 95% bootstrap intervals over "
        f"{'families' if summary['family_column'] else 'people'}, paired for a difference."
    )
    if summary["target"]:
        text.append(
            f"{describe_target(summary)} It was predicted by ridge regression on correlations in "
            f"the tangent space, in {summary['folds']} folds, and those intervals were widened by "
            "√2, since each fold's fit had learned from the other folds."
        )
    return Methods(" ".join(text), (ZENG,) if has_forecast else ())
