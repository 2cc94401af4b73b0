"""The functions for `mbbn-tools`, against its commands."""

import numpy as np
import pandas as pd
import pytest

import bids_app
from tests.builders import read_tsv, write_tsv
from tests.trainees import tools


def test_keywords_train_the_model_that_flags_do(folder, tmp_path):
    table = folder / "data" / "participants.tsv"
    given = {"participants_file": table, "target": "group", "epochs": 1, "epoch_size": 1}
    first = bids_app.train(
        folder / "mbbn",
        tmp_path / "first",
        **given,
        family="bnt",
        set={"width": 16, "mixup": False},
        random_seed=3,
        pretrain=False,
        overwrite=False,
        task_id=[],
        reference=None,
    )
    flags = ["--participants-file", table, "--target", "group", "--epochs", 1, "--epoch-size", 1]
    flags += ["--family", "bnt", "--set", "width=16", "mixup=false", "--random-seed", 3]
    assert tools("train", folder / "mbbn", *flags, "--out", tmp_path / "second") == 0
    further = bids_app.train([folder / "mbbn"], tmp_path / "further", **given, from_=first)
    ours, commands, other = (
        (model / "model.safetensors").read_bytes()
        for model in (first, tmp_path / "second", further)
    )
    assert ours == commands != other


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"epoch": 2}, "Did you mean .?--epochs"),
        ({"epochs": 0}, "--epochs"),
        ({"family": "bnt"}, "cannot be pretrained"),
        ({"target": "group"}, "--participants-file"),
        ({"nprocs": 2}, "set_num_threads"),
    ],
)
def test_wrong_keywords_get_the_commands_errors(folder, tmp_path, flags, message):
    with pytest.raises(bids_app.InputError, match=message):
        bids_app.train(folder / "mbbn", tmp_path / "model", **flags)


@pytest.fixture
def scales():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((60, 1)) + rng.standard_normal((60, 4))
    values[0, 0] = values[1, 1:] = np.nan
    return pd.DataFrame(values, columns=[*"abcd"])


def test_the_composite_is_the_commands(scales, tmp_path):
    write_tsv(tmp_path / "in.tsv", scales.assign(participant_id=[f"sub-{n:02}" for n in range(60)]))
    out = tmp_path / "out.tsv"
    assert tools("composite", tmp_path / "in.tsv", "--columns", *scales, "--out", out) == 0
    found, written = bids_app.composite(scales), read_tsv(out)
    np.testing.assert_allclose(found.scores, written["composite"], rtol=1e-7)
    assert found.levels.fillna("").tolist() == written["composite_level"].fillna("").tolist()
    assert found.levels.isna().sum() == 1


@pytest.mark.parametrize(
    ("column", "message"),
    [("text", "has 'text' for row"), (np.inf, "has 'inf' for row"), (1, "never varies")],
)
def test_a_wrong_scale_is_refused(scales, column, message):
    with pytest.raises(bids_app.InputError, match=message):
        bids_app.composite(scales.assign(e=column))
