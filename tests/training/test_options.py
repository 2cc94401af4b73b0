"""`train` and `evaluate` from Python, against their commands."""

import json

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info

import bids_app
from bids_app.training import stages
from bids_app.training.baselines.registry import COMPARABLE
from bids_app.training.options import EvaluateOptions
from tests.trainees import SMALL, tools, write_study


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"))


def test_keywords_train_the_model_that_flags_do(study, tmp_path):
    table = study.data / "participants.tsv"
    shared = {"participants_file": table, "target": "group", "epochs": 1, "epoch_size": 1}
    first = bids_app.train(
        study.out,
        tmp_path / "first",
        **shared,
        family="bnt",
        set={"width": np.int64(16), "mixup": False},
        random_seed=3,
        pretrain=False,
        overwrite=False,
        task_id=[],
        reference=None,
    )
    flags = ["--epochs", 1, "--epoch-size", 1, "--family", "bnt", "--random-seed", 3]
    flags += ["--set", "width=16", "mixup=false"]
    assert tools("train", *study.given, *flags, "--out", tmp_path / "second") == 0
    further = bids_app.train([study.out], tmp_path / "further", **shared, from_=first)
    ours, commands, other = (
        (model / "model.safetensors").read_bytes()
        for model in (first, tmp_path / "second", further)
    )
    assert ours == commands != other


def test_without_a_target_it_pretrains_on_nprocs_and_restores_the_state(
    study, tmp_path, monkeypatch
):
    def state():
        pools = [pool["num_threads"] for pool in threadpool_info()]
        return torch.get_num_threads(), pools, torch.get_rng_state().tolist()

    def watched(*arguments):
        threads.append(torch.get_num_threads())
        pretrain(*arguments)

    bids_app.train  # noqa: B018 (this loads the libraries)
    before, threads, pretrain = state(), [], stages.pretrain
    monkeypatch.setattr(stages, "pretrain", watched)
    options = {"set": SMALL, "epochs": 2, "epoch_size": 1, "nprocs": before[0] + 1}
    folder = bids_app.train(str(study.out), str(tmp_path / "model"), **options)
    assert threads == [before[0] + 1] and state() == before
    card = json.loads((folder / "model.json").read_text())
    assert card["task"] is None and len(card["training"]["pretraining"]["epochs"]) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epoch": 2}, "Did you mean 'epochs'"),
        ({"epochs": 0}, "epochs: '0' is not a whole number of 1 or more"),
        ({"set": "width"}, "is not NAME=VALUE"),
        ({"family": "bnt"}, "cannot be pretrained"),
        ({"target": "group"}, "--participants-file"),
        ({"reference": "control"}, "reference needs a target"),
    ],
)
def test_wrong_keywords_are_refused(study, tmp_path, options, message):
    with pytest.raises(bids_app.InputError, match=message):
        bids_app.train(study.out, tmp_path / "model", **options)


def test_the_command_train_does_not_pretrain_for_want_of_a_target(study, tmp_path, capsys):
    assert tools("train", study.out, "--out", tmp_path) == 2
    assert "--target" in capsys.readouterr().err


def test_the_help_lists_the_baselines():
    (compare,) = (each for each in EvaluateOptions.declarations() if each.name == "compare")
    assert f"({', '.join(COMPARABLE)})" in compare.help
