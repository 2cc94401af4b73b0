"""`stack`: one score for each person, from all inputs and methods."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from bids_app.store.evaluation import MODEL, STACK

# So that a member has some weight even where no member predicts anything.
_LEAST_R = 0.01


def stack_scores(
    scores: pd.DataFrame, inputs: Collection[str], members: Collection[str], binary: bool
) -> pd.DataFrame:
    """Rows like the model's in `scores`, on each of `inputs`, with each person's stacked score.

    A member is one method on one input. Its scores are standardised by its `inner_mean` and
    `inner_sd`, and averaged with the weights `inner_r` squared. All three come from people whom
    that fit held out of its own training fold. The other folds' out-of-fold scores are not used,
    since their fits saw this fold's labels.

    For two levels the result stays in SDs, and is no logit: a slope for each fold is so noisy that
    it costs accuracy when the folds are pooled.
    """
    rows = scores[scores["input"].isin(inputs) & scores["method"].isin(members)]
    spread = rows["inner_sd"].where(rows["inner_sd"] > 0, np.inf)
    parts = pd.DataFrame(
        {
            "score": (rows["score"] - rows["inner_mean"]) / spread,
            "threshold": (rows["threshold"] - rows["inner_mean"]) / spread,
            "r": rows["inner_r"].clip(lower=_LEAST_R),
        }
    )
    parts = parts.groupby([rows["participant_id"], rows["input"], rows["method"]]).mean()
    weights = parts["r"] ** 2
    totals = parts.mul(weights, axis=0).groupby(level=0).sum(min_count=1)
    stacked = totals.div(weights.groupby(level=0).sum(), axis=0)

    if not binary:
        people = rows.groupby("participant_id")[["fold", "target"]].first()
        for fold, tested in people.groupby("fold"):
            known = people.loc[people["fold"] != fold, "target"]
            standard = stacked.loc[tested.index, "score"] * stacked.loc[tested.index, "r"]
            stacked.loc[tested.index, "score"] = known.mean() + known.std() * standard
    of_model = scores[scores["input"].isin(inputs) & (scores["method"] == MODEL)]
    return of_model.assign(
        method=STACK,
        score=of_model["participant_id"].map(stacked["score"]),
        threshold=of_model["participant_id"].map(stacked["threshold"]),
        inner_mean=np.nan,
        inner_sd=np.nan,
        inner_r=np.nan,
    )
