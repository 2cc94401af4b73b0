"""BOLD-Cast's parts, each against a plain computation."""

import shutil
from dataclasses import replace

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from scipy import linalg, stats
from sklearn.linear_model import Ridge

from bids_app.errors import InputError
from bids_app.families.boldcast.batches import Histories, Windows, cut_window
from bids_app.families.boldcast.linear import Autoregression, Transitions
from bids_app.families.boldcast.metrics import six_metrics
from bids_app.families.boldcast.model import BoldCast
from bids_app.families.boldcast.network import LOSSES, shared_target
from bids_app.families.boldcast.windows import cut_history, history_ends
from bids_app.models.registry import load_model, save_model
from tests.families.cases import untrained
from tests.families.forecasts import PARCELS, SMALL, unfiltered, var_series, write_gpt2
from tests.trainees import make_run, tools

CPU = torch.device("cpu")


def small(**settings):
    return untrained("boldcast", task=None, **SMALL | settings)


def some_histories(model, device=CPU):
    runs = [unfiltered(model, make_run(var_series(seed))) for seed in range(4)]
    return Histories.of([cut_history(run, 80, model.timing) for run in runs], device)


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


@pytest.mark.parametrize(("seconds", "known"), [(2, [1, 0, 1]), (3, [0, 0, 0]), (1, [0, 1, 1])])
def test_a_target_is_made_of_later_and_kept_volumes_alone(seconds, known):
    model, ramp = small(), np.outer(np.arange(200), np.ones(PARCELS)).astype(np.float32)
    run = make_run(ramp * seconds, seconds=seconds)
    run.kept[152] = False
    history, future = cut_window(unfiltered(model, run), 150, 5, model.timing)
    assert future.known[:3].tolist() == known
    values = (history.mean + history.deviation * future.values)[future.known, 0]
    np.testing.assert_allclose(values, 150 * seconds + 2 * (np.flatnonzero(future.known) + 1), 1e-6)


def test_no_history_ends_on_a_censored_volume_or_is_mostly_censored():
    run = make_run(var_series(0))
    run.kept[70:110] = False
    wanted = [
        end for end in range(59, 198) if run.kept[end] and run.kept[end - 59 : end + 1].sum() >= 30
    ]
    assert history_ends(run, small().timing).tolist() == wanted


def test_var_is_scikit_learns_ridge_iterated():
    model = small()
    runs = [unfiltered(model, make_run(var_series(0, 600)))]
    transitions = Transitions.of(Windows(runs, np.array([0]), model.timing, CPU), PARCELS)
    var = Autoregression(PARCELS, own=False, personal=False, cross=True)
    var.fit(transitions, transitions)  # Its own windows choose the least penalty.
    windows = [cut_window(runs[0], end, 1, model.timing) for end in range(59, 598)]
    lagged = [history.values[-3:].ravel() for history, _ in windows]
    ridge = Ridge(0.003 * len(windows), fit_intercept=False)
    ridge.fit(lagged, [future.values[0] for _, future in windows])
    path = list(windows[0][0].values)
    for _ in range(4):
        path.append(ridge.predict([np.ravel(path[-3:])])[0])
    np.testing.assert_allclose(var(Histories.of([windows[0][0]], CPU), 4)[0], path[-4:], atol=1e-3)


def test_the_six_metrics_are_the_papers():
    real = var_series(0, 30).astype(float)
    forecast, origin = real + var_series(1, 30), np.arange(PARCELS) + 50.0
    first, second = np.corrcoef(forecast.T), np.corrcoef(real.T)
    pairs = np.triu_indices(PARCELS, 1)
    expected = {
        "MAE": np.abs(real - forecast).mean(),
        "RMSE": np.linalg.norm(real - forecast) / real.size**0.5,
        "MAPE": 100 * np.abs((real - forecast) / (real + origin)).mean(),
        "r": stats.pearsonr(real.ravel(), forecast.ravel()).statistic,
        "connectivity r": stats.pearsonr(first[pairs], second[pairs]).statistic,
        "connectivity distance": np.linalg.norm(first - second),
    }
    assert six_metrics(forecast, real, origin) == pytest.approx(expected, rel=1e-5)


def test_the_shared_target_is_the_orthogonal_factor():
    summed = var_series(0, 40)
    expected = linalg.polar(summed)[0] * 40**0.5
    np.testing.assert_allclose(shared_target(torch.tensor(summed)), expected, atol=1e-4)


@pytest.mark.parametrize("name", LOSSES)
def test_a_step_on_each_loss_lowers_it_but_the_critics_raise_theirs(name):
    def change(trained):
        model = small()
        graph, histories = model.forecaster.graph, some_histories(model)
        before = graph.losses(histories)[name]
        before.backward()
        torch.optim.SGD([p for n, p in graph.named_parameters() if trained(n)], 1e-3).step()
        return (graph.losses(histories)[name] - before).item()

    assert change(lambda own: "critics" not in own) < 0
    assert (change(lambda own: "critics" in own) > 0) == (name == "independence")


def test_every_ablation_changes_a_setting_and_still_forecasts():
    for ablation in BoldCast.ablations.values():
        assert all(BoldCast.defaults[name] != value for name, value in ablation.settings.items())
        model = small(**ablation.settings)
        assert model.forecaster.forecast(some_histories(model), 12).shape == (4, 12, PARCELS)


def test_the_codes_and_the_time_reach_the_forecast():
    model = small(cross_parcel=False)
    tokens, histories = model.forecaster.tokens, some_histories(model)
    for layer in (tokens.head, tokens.from_codes):
        torch.nn.init.normal_(layer.weight)
    usual = model.forecaster(histories)
    for change in ({"seconds": histories.seconds + 60}, {"measured": histories.measured.flip(1)}):
        assert not torch.allclose(model.forecaster(replace(histories, **change)), usual)


def test_the_networks_make_no_tensor_on_another_device():
    model = small(gpt2=False).to("meta")
    histories = some_histories(model, model.device)
    losses = model.forecaster.graph.losses(histories).values()
    (sum(losses) + model.forecaster.forecast(histories, 7).sum()).backward()
    assert model.forecaster.tokens.head.weight.grad.is_meta


def test_the_backbone_is_the_first_layers_of_transformers_gpt2(tmp_path, cache):
    folder = write_gpt2(tmp_path / "gpt2")
    whole, tokens = transformers.GPT2Model.from_pretrained(folder).eval(), torch.randn(5, 4, 16)
    second = whole(inputs_embeds=tokens, output_hidden_states=True).hidden_states[2]
    ours = small(backbone=str(folder), layers=2).forecaster.tokens.backbone
    torch.testing.assert_close(ours(tokens), whole.ln_f(second))
    with pytest.raises(InputError, match=r"layers is 4, and .* has 3"):
        small(backbone=str(folder), layers=4)


def test_a_model_names_its_backbone_without_a_path_and_does_not_hold_it(tmp_path, cache):
    folder = write_gpt2(tmp_path / "private-folder")
    model = small(backbone=str(folder))
    save_model(model, tmp_path / "model")
    assert "private" not in model.settings["backbone"]
    assert not [name for name in model.state_dict() if "backbone" in name]

    shutil.rmtree(cache)
    with pytest.raises(InputError, match=r"fetch \./FOLDER"):
        load_model(tmp_path / "model")
    assert tools("fetch", folder) == 0
    assert load_model(tmp_path / "model").card.memory_mb > 0

    write_gpt2(next(cache.glob("*/snapshots/*")))
    with pytest.raises(InputError, match="has other weights"):
        load_model(tmp_path / "model")
