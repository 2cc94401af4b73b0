import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

from bids_app.families.mbbn.recipe import ABLATIONS
from bids_app.models.folder import read_card
from bids_app.training import scoring
from tests.builders import contents, mbbn, only, read_matrices, read_tsv
from tests.reports.citations import read_citation
from tests.trainees import IDS, QUICK, SHORT, tools, write_study


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("cohort"))


@pytest.fixture(scope="module")
def trained(cohort):
    folder = cohort.out.with_name("trained")
    labels = ["--participant-label", *IDS[:20]]
    assert tools("train", *cohort.given, *QUICK, *labels, "--out", folder) == 0
    return folder


def predictions(cohort, model, output, people):
    options = ["--atlas", cohort.atlas, "--model", model, "--participant-label", *people]
    assert mbbn(cohort.data, output, "participant", *options) == 0
    return [json.loads(only(output / name, "*_prediction.json").read_text()) for name in people]


def test_a_trained_folder_scores_new_people_and_knows_its_own(cohort, trained, tmp_path):
    seen, control, patient = predictions(cohort, trained, tmp_path, [IDS[1], *IDS[22:]])
    assert (seen["SeenInTraining"], control["SeenInTraining"]) == (True, False)
    assert control["Score"] < 0 < patient["Score"]
    assert (patient["Target"], patient["PositiveLevel"]) == ("group", "<b>x</b>")


def test_a_model_folder_holds_no_ids_and_no_paths(cohort, trained):
    assert sorted(path.name for path in trained.iterdir()) == ["model.json", "model.safetensors"]
    assert not re.search(rf"Zq\d\d|{cohort.out.parent.name}", (trained / "model.json").read_text())


def test_pretraining_gives_attention_and_a_start(cohort, tmp_path, capsys):
    first, second = tmp_path / "pretrained", tmp_path / "tuned"
    assert tools("pretrain", cohort.out, *QUICK, "--masking", "low", "--out", first) == 0
    (prediction,) = predictions(cohort, first, tmp_path / "out", IDS[1:2])
    assert (prediction["Score"], prediction["SeenInTraining"]) == (None, False)
    assert tools("train", *cohort.given, "--from", first, *SHORT, "--out", second) == 0
    before, after = (load_file(folder / "model.safetensors") for folder in (first, second))
    np.testing.assert_array_equal(before["attention.tilt"], after["attention.tilt"])
    assert tools("show-model", second) == 0
    assert re.search(r"Started from +pretrained\nTraining +24 people", capsys.readouterr().out)


def test_layer_exponents_are_reported(cohort, tmp_path):
    options = ["--set", "width=32", *SHORT, "--layer-exponents"]
    assert tools("pretrain", cohort.out, *options, "--out", tmp_path) == 0
    training = read_card(tmp_path).training
    exponents = training["layer_exponents"]
    assert len(exponents) == 4
    assert min(exponents.values()) > 1
    undertrained = training["pretraining"]["epochs"][0]["undertrained_layers"]
    assert undertrained == sum(alpha > 6 for alpha in exponents.values())


def test_the_published_family_trains_by_the_same_loop(cohort, tmp_path):
    settings = ["--set", "volumes=48", "layers=1", "feed_forward=8", "--epochs", 1]
    options = ["--family", "published", "--pretrain", "--pretrain-epochs", 1, *settings]
    assert tools("train", *cohort.given, *options, "--out", tmp_path / "model") == 0
    (prediction,) = predictions(cohort, tmp_path / "model", tmp_path / "out", IDS[1:2])
    assert np.isfinite(prediction["Score"])
    assert not prediction["OutsideTrainingRange"]


def test_two_processes_equal_one_that_accumulates(cohort, tmp_path):
    words = ["train", *cohort.given, *QUICK, "--batch-size", 7]
    assert tools(*words, "--accumulation", 2, "--out", tmp_path / "one") == 0
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    launcher += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    launcher += ["--local-addr", "127.0.0.1", "--no-python"]
    command = [*launcher, Path(sys.executable).with_name("mbbn-tools"), *words]
    subprocess.run([*map(str, command), "--out", tmp_path / "two"], check=True, timeout=300)
    one, two = (load_file(tmp_path / name / "model.safetensors") for name in ("one", "two"))
    for name, weights in one.items():
        np.testing.assert_allclose(two[name], weights, atol=1e-4, err_msg=name)


def test_evaluate_writes_every_method_on_the_same_folds(cohort, tmp_path, capsys):
    copy = shutil.copytree(cohort.out, tmp_path / "again")
    out = tmp_path / "evaluation"
    compared = ["xgboost", "svm", "stack", *ABLATIONS]
    options = ["--folds", 2, "--family-column", "kin", "--test-on", copy, "--compare", *compared]
    assert tools("evaluate", *cohort.given, *QUICK, *options, "--out", out) == 0
    assert capsys.readouterr().out.strip() == str(out / "report.html")
    scores = read_tsv(out / "scores.tsv")
    assert set(scores["method"]) == {"model", "covariates", "sites", "tangent", *compared}
    assert (scores.groupby(["input", "method"]).size() == 25).all()
    assert scores.groupby(scores["participant_id"].map(IDS.index) // 2)["fold"].nunique().max() == 1
    assert scores.groupby("method")["score"].sum().is_unique
    metrics = read_tsv(out / "metrics.tsv").query("metric == 'AUROC' and input == 'Blocks'")
    assert (metrics["n"] == 24).all()
    assert metrics.set_index("method").loc[["model", "tangent"], "value"].min() > 0.95
    assert read_tsv(out / "agreement.tsv").loc[0, ["r", "shift"]].tolist() == pytest.approx([1, 0])
    assert read_matrices(only(out, f"{IDS[1]}*_relmat.h5"))["ultralow"][:4, :4].sum() > 0
    page = (out / "report.html").read_text()
    assert re.search(r"Findings</h2>\s*<p><strong>The model beats chance on Blocks", page)
    assert "Sites alone do not predict the target: AUROC" in page
    assert "<td>age + site</td>" in page
    methods = read_citation(out)
    for fact in (
        "24 people were split into 2 folds of whole families",
        "on age and site",
        "=False",
    ):
        assert fact in methods
    assert all(f"variant '{name}'" in methods for name in ABLATIONS)
    assert "&lt;b&gt;x&lt;/b&gt;" in page
    assert not re.search(r"sub-Zq|<b>x", page)
    assert tools("train", *cohort.given, *QUICK, "--evaluations", out, "--out", tmp_path / "m") == 0
    assert tools("show-model", tmp_path / "m") == 0
    assert "AUROC on Blocks: model 1.000" in capsys.readouterr().out


def test_an_interrupted_regression_in_whole_sites_goes_on(cohort, tmp_path, monkeypatch):
    words = [
        "evaluate",
        *cohort.given,
        "--target",
        "severity",
        *QUICK,
        "--whole-sites",
        "--folds",
        3,
    ]
    assert tools(*words, "--out", tmp_path / "clean") == 0
    train, calls = scoring.train, []

    def interrupted_once(*args):
        calls.append(args)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return train(*args)

    monkeypatch.setattr(scoring, "train", interrupted_once)
    assert [tools(*words, "--out", tmp_path / "twice") for _ in range(2)] == [130, 0]
    assert len(calls) == 4
    assert contents(tmp_path / "twice") == contents(tmp_path / "clean")
    scores = read_tsv(tmp_path / "clean" / "scores.tsv")
    assert scores.groupby(scores["participant_id"].map(IDS.index) // 8)["fold"].nunique().max() == 1
    errors = read_tsv(tmp_path / "clean" / "metrics.tsv").query("metric == 'MAE'")
    assert errors["value"].iloc[0] < 2.5 < errors.set_index("method").loc["covariates", "value"]


def test_shuffled_labels_predict_nothing(cohort, tmp_path):
    options = ["--shuffle-labels", "--folds", 3, "--out", tmp_path]
    assert tools("evaluate", *cohort.given, *QUICK, *options) == 0
    auroc = read_tsv(tmp_path / "metrics.tsv").query("metric == 'AUROC'")
    assert (auroc["low"] < 0.5).all()
    page = (tmp_path / "report.html").read_text()
    assert re.search(r"Findings</h2>\s*<p><strong>The model does not beat chance", page)
    assert "lead in" not in page


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("train", ["--target", "grop"], "Did you mean 'group'"),
        ("train", ["--target", "site", "--reference", "A"], "needs two levels"),
        ("train", ["--out", "TRAINED"], "--overwrite"),
        ("train", ["--from", "TRAINED", "--set", "width=4"], "--from keeps"),
        ("train", ["--set", "bands=1"], "`evaluate` alone"),
        ("train", ["--carry", "AAL116", "HCPMMP1"], "atlas of one of the inputs"),
        ("train", ["--participant-label", *IDS[:3]], "too few"),
        ("train", ["--public-ids"], "ABIDE alone"),
        ("train", ["--learning-rate", 1e9], "so training stops"),
        ("evaluate", ["--from", "TRAINED"], "trained on the labels"),
        ("evaluate", ["--out", "TRAINED", "--overwrite"], "holds other files"),
        ("evaluate", ["--compare", "svn"], "Did you mean 'svm'"),
        ("evaluate", ["--from", "TRAINED", "--compare", "one-band"], "--from keeps"),
        ("evaluate", ["--model", "TRAINED"], "leave out the flags of the recipe"),
        ("evaluate", ["--whole-sites"], "5 folds need as many sites"),
    ],
)
def test_a_mistake_is_named(cohort, trained, tmp_path, capsys, command, options, message):
    options = [trained if word == "TRAINED" else word for word in options]
    assert tools(command, *cohort.given, *SHORT, "--out", tmp_path, *options) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "model.json").exists()
