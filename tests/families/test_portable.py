from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import linalg, signal, special

from bids_app.families.mbbn.portable import anchors
from bids_app.families.mbbn.portable.readout import TangentReadout
from bids_app.models.registry import load_model
from bids_app.signals.bands import band_run
from tests.families.cases import Case
from tests.formats.simulated import brain_like_series
from tests.trainees import (
    KNEES,
    ORIGIN,
    answer,
    make_cohort,
    make_run,
    planted_series,
    prepare,
    small_model,
)

CASE = Case(
    ("--set", "width=8", "heads=2", "random_atlases=2", "--epochs", 1, "--epoch-size", 1),
    measures=("attention", "attribution"),
)
EDGES = (0.055, 0.11)


@pytest.fixture(scope="module")
def model():
    return load_model("portable")


@pytest.fixture(scope="module")
def run(model):
    return make_run(brain_like_series(model.points[0], 0).astype(np.float32), model.points[0])


def infer(model, run, origin=ORIGIN):
    return answer(model, prepare(model, run, KNEES, EDGES), origin)


def without(run, columns):
    series = run.series.copy()
    series[:, columns] = np.nan
    return replace(run, series=series)


def test_untrained_attention_is_the_softmax_of_band_correlation():
    banded = band_run(make_run(planted_series(0, 1)), EDGES)
    found = small_model(make_cohort(4)[0]).attend(banded)
    for band, attention in zip(banded.bands, found, strict=True):
        logits = np.corrcoef(band.T) + np.diag(np.full(18, -np.inf))
        np.testing.assert_allclose(attention, special.softmax(logits, axis=1), atol=1e-4)


def test_the_shipped_weights_are_trained(model):
    assert all(parameter.abs().min() > 0 for parameter in model.attention.parameters())
    assert all(readout.weight.any() for readout in model.readouts)
    assert sum(map(len, model.card.public_ids.values())) == 760


def test_a_bands_attention_reads_that_band_alone(model, run):
    banded = band_run(run, EDGES)
    other = banded.bands.copy()
    other[[0, 2]] = np.roll(other[[0, 2]], 1, axis=2)
    first, second = model.attend(banded), model.attend(replace(banded, bands=other))
    np.testing.assert_array_equal(first[1], second[1])
    assert not np.allclose(first[0], second[0])


@pytest.mark.parametrize(
    ("parcels", "volumes", "seconds"), [(2, 40, 3), (5, 900, 0.1), (1000, 70, 2)]
)
def test_any_size_gives_rows_that_sum_to_one(model, parcels, volumes, seconds):
    points = np.random.default_rng(0).uniform([-70, -100, -50], [70, 70, 75], (parcels, 3))
    found = infer(model, make_run(brain_like_series(points, 0, volumes), points, seconds))
    np.testing.assert_allclose(found.attention.sum(-1), 1, atol=1e-5)
    assert not found.attention.diagonal(axis1=1, axis2=2).any()
    assert (found.score is not None) == (parcels == 1000)


def test_order_and_scale_of_the_parcels_change_nothing(model, run):
    order = np.random.default_rng(0).permutation(200)
    moved = replace(run, series=300 * run.series[:, order] + 9, coordinates=run.coordinates[order])
    first, second = infer(model, run), infer(model, moved)
    assert second.score == pytest.approx(first.score, abs=1e-3)
    np.testing.assert_allclose(second.attention, first.attention[:, order][..., order], atol=1e-4)


def test_a_short_tr_with_breathing_gives_what_a_long_one_would(model, run):
    fast = signal.resample(run.series, 375)
    breathing = np.sin(2 * np.pi * 0.4 * 0.8 * np.arange(375))[:, None] * np.linspace(-1, 1, 200)
    first = infer(model, run)
    second = infer(model, replace(make_run(fast + breathing, run.coordinates, 0.8)))
    others = [
        infer(model, replace(run, series=brain_like_series(run.coordinates, n))) for n in range(8)
    ]
    assert abs(second.score - first.score) < 0.3 * np.std([other.score for other in others])
    assert np.corrcoef(first.attention.ravel(), second.attention.ravel())[0, 1] > 0.98
    assert not second.outside_range


def test_censored_volumes_hardly_count(model, run):
    kept = np.arange(150) < 120
    banded = band_run(replace(run, kept=kept), EDGES)
    spoilt = banded.bands.copy()
    spoilt[:, 130:] += 3 * np.linspace(-1, 1, 200, dtype=np.float32) * spoilt[:, 130:, :1]
    found = model.attend(replace(banded, bands=spoilt))
    assert np.corrcoef(found.ravel(), model.attend(banded).ravel())[0, 1] > 0.99


def test_uncovered_parcels_are_blank_and_the_rest_goes_on(model, run):
    found = infer(model, without(run, [3, 50]))
    for matrices in (found.attention, found.attribution):
        assert np.isnan(matrices[:, [3, 50]]).all()
        assert np.isnan(matrices[..., [3, 50]]).all()
        assert np.isfinite(matrices).sum() == 3 * 198**2
    assert found.score == pytest.approx(np.mean(list(found.band_scores.values())))


def test_attribution_is_the_change_in_the_score_when_a_logit_grows(model, run, monkeypatch):
    banded = band_run(run, EDGES)
    found, similarities = answer(model, banded), model.attention.similarities
    rows, columns = np.nonzero(found.attribution[0] > np.quantile(found.attribution[0], 0.99))
    factors = torch.ones(3, 200, 200)
    factors[0, rows, columns] = 1.02
    monkeypatch.setattr(model.attention, "similarities", lambda b: factors * similarities(b))
    expected = 0.02 * found.attribution[0, rows, columns].sum()
    assert model.predict(banded).score - found.score == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    ("change", "origin", "reason", "scored"),
    [
        (replace, replace(ORIGIN, task="nback"), "task", True),
        (replace, replace(ORIGIN, age=70), "age", True),
        (lambda run: make_run(run.series[:90], run.coordinates), ORIGIN, "minutes", True),
        (lambda run: make_run(run.series[:50], run.coordinates), ORIGIN, "minutes", False),
        (lambda run: without(run, run.coordinates[:, 0] > 0), ORIGIN, "anchors", False),
        (lambda run: replace(run, coordinates=run.coordinates * np.nan), ORIGIN, "anchors", False),
        (lambda run: replace(run, coordinates=None), ORIGIN, "coordinates", False),
    ],
)
def test_a_run_outside_the_range_is_flagged(model, run, change, origin, reason, scored):
    found = infer(model, change(run), origin)
    assert found.outside_range
    assert reason in found.reasons[-1]
    assert (found.score is not None) == (found.attribution is not None) == scored
    assert np.isfinite(found.attention).any()


@pytest.mark.parametrize("task", ["rest", "restEO", "RestingState", None])
def test_rest_under_its_usual_names_is_in_range(model, run, task):
    assert infer(model, run, replace(ORIGIN, task=task, age=None)).reasons == ()


def test_the_readout_equals_scipys_logarithm_and_has_a_gradient_at_repeated_eigenvalues():
    correlation = np.corrcoef(planted_series(0, 1, 6, 12).T)
    readout = TangentReadout(12, 0.5)
    readout.weight.normal_()
    expected = linalg.logm((correlation + np.eye(12)) / 2)[np.triu_indices(12, 1)]
    bands = torch.tensor(np.multiply.outer([0.5, 0.5, 0], correlation), requires_grad=True)
    score, by_band = readout(bands.float(), torch.eye(12))
    assert score.item() == pytest.approx(expected @ readout.weight.numpy(), abs=1e-4)
    assert by_band.tolist() == pytest.approx([1.5 * score.item()] * 2 + [0], abs=1e-4)
    assert torch.autograd.grad(score, bands)[0].isfinite().all()


def test_pooling_keeps_an_atlas_that_lies_on_the_anchors_and_masks_what_is_missing(model):
    points, usable = model.points[0], np.arange(200) > 4
    weights = anchors.pooling(points, usable, points)
    assert not weights[:5].any()
    assert not weights[:, :5].any()
    np.testing.assert_allclose(weights[5:].sum(1), 1, atol=1e-6)
    assert np.median(weights.diagonal()) > 0.98


def test_anchors_are_spread_over_a_fine_atlas():
    line = np.outer(np.arange(101.0), [1, 0, 0])
    assert anchors.farthest_point_sample(line, 5)[:, 0].tolist() == [0, 25, 50, 75, 100]
