from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from nilearn.connectome import ConnectivityMeasure
from sklearn.covariance import ShrunkCovariance
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from bids_app.models.recipe import Recipe
from bids_app.training.baselines import connectivity
from bids_app.training.baselines.connectivity import SHRINKAGE, Tangent
from bids_app.training.baselines.registry import baseline_class
from bids_app.training.samples import prepare_samples
from bids_app.training.stages import TrainingJob, train
from tests.trainees import CPU, make_cohort, make_run, planted_series, small_model

TRAINING = np.arange(40) < 30


def test_tangent_features_are_nilearns():
    samples, people = make_cohort(40)
    series = [sample.read().series.astype(float) for sample in samples]
    series = [(own - own.mean(0)) / own.std(0) for own in series]
    measure = ConnectivityMeasure(ShrunkCovariance(shrinkage=SHRINKAGE), kind="tangent")
    theirs = measure.fit(series[:30]).transform(series)[:, *np.triu_indices(18, 1)]
    ours = np.array(list(map(Tangent(samples, people, 0).projection(TRAINING), range(40))))
    np.testing.assert_allclose(ours - ours.mean(0), theirs - theirs.mean(0), atol=0.005)
    assert theirs.std() > 0.03


def test_the_svm_is_scikit_learns_radial_one(monkeypatch):
    monkeypatch.setattr(connectivity, "GAMMAS", (1.0,))
    monkeypatch.setattr(connectivity, "COSTS", (10.0,))
    samples, people = make_cohort(40)
    features = np.array([np.corrcoef(s.read().series.T)[np.triu_indices(18, 1)] for s in samples])
    known, targets = features[TRAINING], people.table["target"][TRAINING]
    machine = SVC(C=10, gamma=1 / (2 * known.var(0).sum())).fit(known, targets)
    scores, _ = connectivity.RadialSVM(samples, people, 0).fit(TRAINING)
    assert np.corrcoef(scores, machine.decision_function(features[~TRAINING]))[0, 1] > 0.9999


def test_the_svm_estimates_a_continuous_target_in_its_units():
    samples, people = make_cohort(40, binary=False)
    people.table["target"] = 100 + 30 * people.table["target"]
    training = np.arange(40) % 4 > 0
    scores, inner = connectivity.RadialSVM(samples, people, 0).fit(training)
    assert np.abs(scores - people.table["target"][~training]).mean() < 4.5
    assert inner.threshold is None


@pytest.mark.parametrize("name", ["covariates", "sites"])
def test_the_site_counts_among_the_covariates(name):
    samples, people = make_cohort(40)
    site = 2 * (np.arange(40) % 2) + np.arange(40) % 4 // 2 * 4
    people = replace(people, covariates=people.covariates.assign(site=site, age=np.nan))
    scores, _ = baseline_class(name)(samples, people, 0).fit(TRAINING)
    assert roc_auc_score(people.table["target"][~TRAINING], scores) == 1


def test_sites_with_like_targets_do_not_weaken_the_covariates():
    samples, people = make_cohort(40)
    alone = people.covariates.assign(age=people.table["target"] + np.arange(40) % 7)
    scores = [
        baseline_class("covariates")(samples, replace(people, covariates=table), 0).fit(TRAINING)[0]
        for table in (alone, alone.assign(site=np.arange(40) % 9))
    ]
    np.testing.assert_array_equal(*scores)


@pytest.mark.parametrize("method", ["tangent", "svm", "train"])
def test_inner_folds_keep_families_whole(method, tmp_path):
    """Siblings share their label and look alike, and the label says nothing of the brain."""
    samples, people = make_cohort(96)
    family = np.arange(96) // 8 * 2 + np.arange(96) % 2
    for row, number in enumerate(family):
        run = make_run(planted_series(1000 + number) + 0.3 * planted_series(row))
        samples[row] = replace(samples[row], read=partial(replace, run))

    def inner_r(people, work):
        if method != "train":
            return baseline_class(method)(samples, people, 0).fit(np.arange(96) > 0)[1].r
        model = small_model(samples, modules="spatial", random_atlases=0)
        runs = prepare_samples(model, samples, tmp_path, CPU, lambda *_: None)
        train(model, runs, people, TrainingJob(Recipe(validation_share=0.5), CPU, work))
        return model.card.training["held_out_scores"]["r"]

    assert inner_r(people, tmp_path / "parted") > 0.8
    related = replace(people, table=people.table.assign(family=family))
    assert inner_r(related, tmp_path / "whole") < 0.4


def test_the_covariates_find_a_target_that_is_no_straight_line_in_age():
    samples, people = make_cohort(200)
    age = np.where(people.table["target"], 30, np.resize([10, 10, 50, 50], 200))
    age = age + np.random.default_rng(0).normal(0, 3, 200)
    people, training = (
        replace(people, covariates=people.covariates.assign(age=age)),
        np.arange(200) < 160,
    )
    scores, _ = baseline_class("covariates")(samples, people, 0).fit(training)
    assert roc_auc_score(people.table["target"][~training], age[~training]) == pytest.approx(0.5)
    assert roc_auc_score(people.table["target"][~training], scores) > 0.95
