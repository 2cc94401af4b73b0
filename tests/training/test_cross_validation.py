from dataclasses import replace

import numpy as np
import pandas as pd

from bids_app.families.mbbn.recipe import MaskingRecipe
from bids_app.training.candidates import Candidate
from bids_app.training.cohort import TrainingCohort
from bids_app.training.evaluation import cross_validate
from bids_app.training.metrics import score_table
from bids_app.training.options import EvaluateOptions
from bids_app.training.scoring import ScoreEvaluator
from bids_app.training.splits import assign_folds
from bids_app.training.stacking import stack_scores
from bids_app.training.stages import TrainingJob
from tests.trainees import CPU, make_cohort, make_run, planted_series, small_model

RECIPE = MaskingRecipe(pretrain=True, epochs=1, pretrain_epochs=1, learning_rate=1e-2)


def out_of_fold(samples, people, folds, work):
    class GivenCohort(ScoreEvaluator):
        def read_cohort(self):
            return TrainingCohort(samples, [], people)

    model, options = small_model(make_cohort(2)[0]), {"compare": ["xgboost", "svm"]}
    evaluator = GivenCohort(EvaluateOptions(work.parent, work, **options), type(model))
    evaluator.folds = folds
    candidates, job = [Candidate("model", model, RECIPE, samples)], TrainingJob(RECIPE, CPU, work)
    scores = score_table(cross_validate(evaluator, candidates, folds, job), people, folds)
    stack = stack_scores(scores, ["Grid"], set(scores["method"]), people.binary)
    return pd.concat([scores, stack], ignore_index=True)


def test_nothing_about_a_fold_reaches_the_fit_that_scores_it(tmp_path):
    samples, people = make_cohort(40)
    people = replace(people, covariates=people.table[["target"]] + np.arange(40)[:, None] / 20)
    folds = assign_folds(people, 2, 0)
    clean = out_of_fold(samples, people, folds, tmp_path / "a")
    watched, *others = np.flatnonzero(folds == 0)
    for row in others:
        samples[row] = replace(samples[row], read=lambda: make_run(planted_series(77, 3)))
        people.covariates.iloc[row] = 50
    people.table.loc[folds == 0, "target"] = 1 - people.table["target"]
    changed = out_of_fold(samples, people, folds, tmp_path / "b")
    own, columns = clean["run"] == samples[watched].name, ["method", "score", "threshold"]
    assert own.sum() == 6
    pd.testing.assert_frame_equal(clean.loc[own, columns], changed.loc[own, columns])
    assert (clean["score"] != changed["score"])[clean["fold"] == 2].mean() > 0.9
