import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from bids_app.families.mbbn.masking import Masker
from bids_app.families.mbbn.recipe import MaskingRecipe
from bids_app.training.samples import RunSet, prepare_samples
from bids_app.training.stages import TrainingJob, pretrain, train
from tests.trainees import (
    CPU,
    GRID,
    KNEES,
    make_cohort,
    make_run,
    planted_series,
    prepare,
    small_model,
)

RECIPE = MaskingRecipe(epochs=2, pretrain_epochs=2, learning_rate=1e-2, pretrain_learning_rate=5e-3)


def prepared(model, samples, work):
    return prepare_samples(model, samples, work, CPU, lambda *_: None)


def scores(model, runs):
    return np.array([model.score(prepare(model, run, KNEES)).score for run in runs])


def test_pretraining_lowers_its_loss_and_labels_never_move_the_attention(tmp_path):
    samples, people = make_cohort()
    model = small_model(samples)
    runs, job = prepared(model, samples, tmp_path), TrainingJob(RECIPE, CPU, tmp_path)
    pretrain(model, runs, people, replace(job, recipe=replace(RECIPE, pretrain_epochs=4)))
    losses = [epoch["validation_loss"] for epoch in model.card.training["pretraining"]["epochs"]]
    assert losses[-1] < losses[0]
    assert model.attention.log_sharpness.abs().min() > 0
    before = copy.deepcopy(model)
    train(model, runs, people, job)
    np.testing.assert_array_equal(model.attend(runs[0]), before.attend(runs[0]))
    assert not torch.equal(model.temporal.head.weight, before.temporal.head.weight)


def test_both_losses_hold_in_mixed_precision():
    samples, _ = make_cohort(4)
    model = small_model(samples).eval()
    runs = [prepare(model, sample.read(), KNEES) for sample in samples]
    masks = [Masker(runs, RECIPE)(banded, np.random.default_rng(0)) for banded in runs]
    losses = []
    for mixed in (False, True):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            losses.append(
                model.pretraining_loss(runs, masks) + model.task_loss(runs, torch.ones(4))
            )
    losses[1].backward()
    assert losses[1].item() == pytest.approx(losses[0].item(), rel=0.01)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_a_continuous_target_comes_back_in_its_own_units(tmp_path):
    samples, people = make_cohort(40, binary=False)
    people.table["target"] = 100 + 30 * people.table["target"]
    model = small_model(samples)
    train(model, prepared(model, samples, tmp_path), people, TrainingJob(RECIPE, CPU, tmp_path))
    truth = np.linspace(0.1, 0.9, 20)
    found = scores(model, [make_run(planted_series(99 + n, 1.5 * t)) for n, t in enumerate(truth)])
    assert np.abs(found - (100 + 30 * truth)).mean() < 4.5


def test_an_atlas_that_was_carried_to_does_not_shift_the_scores(tmp_path):
    def merged(run):
        return make_run(run.series[:, ::2] + run.series[:, 1::2], (GRID[::2] + GRID[1::2]) / 2)

    samples, people = make_cohort()
    coarse = merged(samples[0].read())
    source = RunSet("Coarse", "carried", coarse.labels, coarse.coordinates)
    carried = [replace(s, source=source, read=lambda s=s: merged(s.read())) for s in samples]
    shifts = []
    for name, given in {"alone": samples, "carried": samples + carried}.items():
        model, work = small_model(samples, random_atlases=0, modules="spatial"), tmp_path / name
        train(model, prepared(model, given, work), people, TrainingJob(RECIPE, CPU, work))
        first, second = (scores(model, [s.read() for s in part]) for part in (samples, carried))
        shifts.append(abs(second.mean() - first.mean()) / first.std())
    assert shifts[1] < 0.1 < shifts[0]


def test_bands_are_computed_once_and_an_unfit_run_is_named(tmp_path, caplog, monkeypatch):
    samples, _ = make_cohort(4)
    samples[1] = replace(samples[1], read=lambda: make_run(planted_series(0, volumes=50)))
    model = small_model(samples)
    runs = prepared(model, samples, tmp_path)
    assert [sample.name for sample in runs.samples] == ["00", "02", "03"]
    assert "01 is left out" in caplog.text
    np.testing.assert_array_equal(runs[1].bands, prepare(model, samples[2].read(), KNEES).bands)
    monkeypatch.setattr(model, "prepare", pytest.fail)
    assert len(prepared(model, samples[:1], tmp_path)) == 1
