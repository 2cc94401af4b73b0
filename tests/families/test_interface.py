"""What the interface promises, shown by small families that are unlike the registered ones."""

import copy
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from torch import nn

from bids_app.errors import InputError
from bids_app.measures import Measure, Output
from bids_app.models import registry
from bids_app.models.base import Model
from bids_app.models.frozen import Frozen
from bids_app.models.inference import Prediction
from bids_app.models.recipe import Recipe
from bids_app.references import Methods, Reference
from bids_app.signals.run import Run
from bids_app.training import loop
from tests.builders import NAMES, only, read_tsv
from tests.families.cases import Case, untrained
from tests.families.contract import check_contract
from tests.trainees import tools

NEXT = Measure("next", "series", ("next",), "next volume", "The volume after the run's last.")


@dataclass(frozen=True)
class Plain:
    run: Run


class Small(Model[Plain]):
    input_type = Plain
    recipe = Recipe(epochs=3, pretrain_epochs=40, pretrain_learning_rate=0.1, patience=0)

    @classmethod
    def configure(cls, cohort, settings):
        return settings

    def methods(self):
        return Methods(
            "It is a <small> model (Anonymous, undated).",
            (Reference("Anonymous", None, "A work on small models", "A book"),),
        )

    def prepare(self, data):
        return Plain(data.run)


class Forecaster(Small):
    """No bands, target or score. It learns a slope on the last volume, and then an offset."""

    def __init__(self, card):
        super().__init__(card)
        self.slope, self.offset = nn.Parameter(torch.zeros(())), nn.Parameter(torch.zeros(()))

    def pretraining_stages(self, data, recipe):
        def loss(rows, rng):
            series = torch.tensor(np.stack([data.runs[row].run.series for row in rows]))
            errors = series[:, 1:] - self.slope * series[:, :-1]
            return errors.square().mean() + (self.offset - 2 * self.slope) ** 2 * second

        for second, name in enumerate(("slope", "offset")):
            self.slope.requires_grad_(not second)
            yield data.stage(name, loss, recipe.pretrain_epochs, recipe.pretrain_learning_rate)

    def outputs(self, prepared):
        return [Output(NEXT, {"next": self.slope.item() * prepared.run.series[-1:]})]


class Adapter(Small):
    """Trained layers on both sides of a frozen one, which the constructor "loads"."""

    backbones: ClassVar[list] = []

    def __init__(self, card):
        super().__init__(card)
        backbone = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout())
        nn.init.eye_(backbone[0].weight), nn.init.ones_(backbone[0].bias)
        self.backbones.append((backbone, copy.deepcopy(backbone.state_dict())))
        self.before, self.after = nn.Linear(len(NAMES), 3), nn.Linear(3, 1)
        self.backbone = Frozen(backbone)

    def forward(self, runs):
        spread = torch.tensor(np.stack([prepared.run.series.std(0) for prepared in runs]))
        return self.after(self.backbone(self.before(spread)))[:, 0]

    def predict(self, prepared, explain=False):
        return Prediction(self([prepared]).item())

    def task_loss(self, runs, targets):
        return self.prediction_loss(self(runs), targets)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for name in ("Forecaster", "Adapter"):
        monkeypatch.setitem(registry.FAMILIES, name.lower(), f"{__name__}:{name}")


def test_a_family_may_have_no_target_two_stages_and_a_series(studies, tmp_path):
    model, runs = check_contract("forecaster", Case((), ("next",), target=False), studies, tmp_path)
    assert {"slope", "offset"} < set(model.card.training)
    assert model.slope.item() == pytest.approx(0.5, abs=0.05)  # That of the simulation.
    assert model.offset.item() == pytest.approx(1, abs=0.15)
    written = read_tsv(only(runs[0].folder, "*_stat-next_timeseries.tsv"))
    assert list(written) == NAMES
    np.testing.assert_allclose(written, model.slope.item() * runs[0].series()[-1:], atol=1e-3)


@pytest.mark.parametrize(
    ("command", "family", "message"),
    [("train", "forecaster", "predicts no target"), ("pretrain", "adapter", "from labels alone")],
)
def test_what_a_family_cannot_learn_is_refused(studies, tmp_path, capsys, command, family, message):
    study = studies(Case.write_runs, ())
    target = ["--participants-file", study.table, "--target", "group"] if command == "train" else []
    assert tools(command, study.output, *target, "--family", family, "--out", tmp_path / "m") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "m" / "model.json").exists()


def test_a_frozen_backbone_is_neither_saved_nor_changed(studies, tmp_path, monkeypatch):
    save, checkpoints = loop._save, []

    def watched(path, *state):
        save(path, *state)
        checkpoints.append(load_file(path))

    monkeypatch.setattr(loop, "_save", watched)
    check_contract("adapter", Case(("--patience", 5)), studies, tmp_path)
    trained = {f"{layer}.{part}" for layer in ("before", "after") for part in ("weight", "bias")}
    assert set(load_file(tmp_path / "m" / "model.safetensors")) == trained
    assert {name.partition("/")[2] for name in checkpoints[0] if "." in name} == trained
    first, last = (checkpoints[epoch]["last/before.weight"] for epoch in (0, -1))
    assert (first != last).all()
    for backbone, as_loaded in Adapter.backbones:
        torch.testing.assert_close(backbone.state_dict(), as_loaded, rtol=0, atol=0)


def test_copies_share_a_frozen_backbone_which_follows_them_and_never_trains():
    model = untrained("adapter")
    other = copy.deepcopy(model).train().double()
    assert other.before is not model.before and other.backbone.network is model.backbone.network
    assert not other.backbone.network.training
    assert other.backbone.network[0].weight.dtype == torch.float64


@pytest.mark.parametrize("bug", [KeyError, TypeError, ValueError, RuntimeError])
def test_a_bug_in_a_constructor_is_not_blamed_on_the_folder(tmp_path, monkeypatch, bug):
    def broken(self, card):
        raise bug("the family's own")

    registry.save_model(untrained("adapter"), tmp_path)
    monkeypatch.setattr(Adapter, "__init__", broken)
    with pytest.raises(bug, match="the family's own") as raised:
        registry.load_model(tmp_path)
    assert not isinstance(raised.value, InputError)
