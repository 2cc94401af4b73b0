"""`evaluate` and `train` on awkward cohorts and folders, and `evaluate --model`."""

import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score, roc_auc_score

from bids_app.errors import InputError
from bids_app.models.folder import read_card
from bids_app.models.registry import family_class
from bids_app.store.evaluation import read_performance
from bids_app.training import scoring, stages, workflow
from tests.builders import NAMES, contents, mbbn, only, read_tsv, write_series, write_tsv
from tests.reports.citations import read_citation
from tests.trainees import IDS, QUICK, SMALL, planted_series, tools, write_study

NUMBER = np.arange(24)
BRIEF = [*QUICK, "--no-pretrain", "--folds", 2]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return write_study(tmp_path_factory.mktemp("study"))


@pytest.fixture(scope="module")
def trained(study):
    """It has seen the first ten people; of the very first, only one run was selected."""
    folder, first_runs = study.out.with_name("trained"), study.out.with_name("filter.json")
    first_runs.write_text('{"bold": {"run": 1}}')
    selection = ["--participant-label", *IDS[:10], "--bids-filter-file", first_runs]
    assert tools("train", *study.given, *QUICK, *selection, "--out", folder) == 0
    return folder


def summary_of(folder):
    return json.loads((folder / "evaluation.json").read_text())


def analysed(study, root, series_by_name):
    for name, series in series_by_name.items():
        table = pd.DataFrame(series, columns=NAMES)
        write_series(root / "data", f"{name}_task-rest_run-1", table=table)
    options = ["--atlas", study.atlas, "--model", "none"]
    assert mbbn(root / "data", root / "more", "participant", *options) == 0
    return root / "more"


@pytest.mark.parametrize("command", ["train", "evaluate"])
def test_a_site_that_decides_the_label_is_refused(study, tmp_path, capsys, command):
    given = study.with_table(tmp_path / "table.tsv", site=np.where(NUMBER % 2, "A", "B"))
    assert tools(command, *given, "--target", "group", "--out", tmp_path / "out") == 2
    assert "'group' cannot be told apart from the site" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_scan_under_two_ids_is_named(study, tmp_path, capsys):
    more = analysed(study, tmp_path, {IDS[4]: planted_series(2).round(2)})
    assert tools("evaluate", more, *study.given, "--out", tmp_path / "out") == 2
    assert f"two ids: {IDS[2]}_task-rest_run-1" in capsys.readouterr().err


def test_a_start_that_saw_another_run_of_a_person_is_refused(study, trained, tmp_path, capsys):
    older = shutil.copytree(trained, tmp_path / "older")
    card = json.loads((older / "model.json").read_text())
    assert len(card["signatures"]) == 11
    record = json.loads(only(study.out / IDS[0], "*run-2*_record.json").read_text())
    card |= {"signatures": [record["Signature"]], "fingerprints": []}
    (older / "model.json").write_text(json.dumps(card))
    options = ["--bids-filter-file", study.out.with_name("filter.json"), "--from", older]
    assert tools("evaluate", *study.given, *options, "--out", tmp_path / "out") == 2
    assert f"labels of 1 of these people, such as {IDS[0]}" in capsys.readouterr().err


def test_another_family_reads_each_atlas_and_the_stack_joins_them(study, tmp_path, monkeypatch):
    published = family_class("published")
    small = {"volumes": 48, "layers": 1, "feed_forward": 8}
    monkeypatch.setattr(published, "defaults", published.defaults | small)
    monkeypatch.setattr(published, "recipe", replace(published.recipe, epochs=1))
    other = shutil.copytree(study.out, tmp_path / "other")
    for path in other.rglob("*_stat-coverage_bold.tsv"):
        path.write_text(path.read_text().replace("parcel", "region"))
    given = study.with_table(tmp_path / "table.tsv", Family_ID=NUMBER // 4)
    options = ["--target", "group", "--compare", "published", "stack", "--out", tmp_path / "out"]
    assert tools("evaluate", other, *given, *BRIEF, *options) == 0
    scores = read_tsv(tmp_path / "out" / "scores.tsv")
    sizes = scores.groupby(["method", "input"]).size()
    assert sizes[["published", "stack"]].tolist() == [25] * 4
    by_person = scores[scores["method"] == "stack"].groupby("participant_id")["score"]
    assert by_person.nunique().max() == 1
    assert roc_auc_score(NUMBER % 2, by_person.first()) > 0.95
    assert scores.groupby(scores["participant_id"].map(IDS.index) // 4)["fold"].nunique().max() == 1
    assert summary_of(tmp_path / "out")["family_column"] == "Family_ID"


def test_a_folder_of_the_first_release_stays_until_a_new_one_is_whole(study, tmp_path, monkeypatch):
    frozen = Path(__file__).parents[1] / "formats" / "format-1" / "evaluation"
    out = shutil.copytree(frozen, tmp_path / "out")
    stale = out / "attributions" / "Toy" / "sub-00_task-rest_stat-attribution_relmat.h5"
    own = [stale.with_name("sub-00_band-low_relmat.tsv"), out / "figures" / "mine.svg"]
    stale.parent.mkdir(parents=True)
    for path in (stale, *own):
        path.write_text("kept")
    before, words = contents(out), ["evaluate", *study.given, *BRIEF, "--out", out]

    def interrupt(*_):
        raise KeyboardInterrupt

    assert tools(*words) == 2
    with monkeypatch.context() as patch:
        patch.setattr(scoring, "write_score_report", interrupt)
        assert tools(*words, "--overwrite") == 130
    assert before.items() <= contents(out).items()
    assert read_performance(out)["people"] == 10
    assert tools(*words, "--overwrite") == 0
    assert read_performance(out)["people"] == 24
    assert len(list(out.rglob("*.h5"))) == 25
    assert not stale.exists()
    assert [path.read_text() for path in own] == ["kept", "kept"]
    assert not list(out.rglob(".*"))
    assert "Zq" not in (out / "evaluation.json").read_text()


def test_of_two_jobs_with_one_folder_the_second_is_refused(study, tmp_path, monkeypatch):
    train = stages.train
    monkeypatch.setattr(stages, "train", lambda *given: (time.sleep(0.5), train(*given)))
    options = {"set": SMALL, "epochs": 1, "epoch_size": 1, "participants_file": study.given[2]}

    def job(target):
        try:
            workflow.train(study.out, tmp_path, target=target, **options)
        except InputError as error:
            return str(error)
        return target

    with ThreadPoolExecutor(2) as pool:
        refusal, written = sorted(pool.map(job, ["group", "severity"]))
    assert "holds a result already" in refusal
    assert read_card(tmp_path).target == written
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "model.safetensors"]


def test_a_finished_model_is_tested_on_those_it_has_not_seen(study, trained, tmp_path):
    out = tmp_path / "out"
    assert tools("evaluate", *study.given[:3], "--model", trained, "--out", out) == 0
    scores = read_tsv(out / "scores.tsv")
    assert set(scores["method"]) == {"model", "covariates", "sites"}
    own = scores[scores["method"] == "model"]
    assert own["participant_id"].tolist() == IDS[10:]
    options = ["--atlas", study.atlas, "--model", trained, "--participant-label", IDS[10]]
    assert mbbn(study.data, tmp_path / "one", "participant", *options) == 0
    prediction = json.loads(only(tmp_path / "one", "*_prediction.json").read_text())
    assert own["score"].iloc[0] == pytest.approx(prediction["Score"], abs=1e-3)
    threshold = read_card(trained).threshold
    assert own["threshold"].tolist() == pytest.approx([threshold] * 14)
    found = read_tsv(out / "metrics.tsv").query("method == 'model'").set_index("metric")["value"]
    assert found["sensitivity"] == pytest.approx(
        recall_score(own["target"], own["score"] > threshold)
    )
    page = (out / "report.html").read_text()
    assert "The model beats chance" in page
    assert "10 people whom it saw" in page
    assert "This left out 10 people whom it had seen" in read_citation(out)
    with pytest.raises(InputError, match="without --model"):
        read_performance(out)


def test_the_threshold_is_no_part_of_the_checksum(trained, tmp_path):
    older = shutil.copytree(trained, tmp_path / "older")
    card = json.loads((older / "model.json").read_text())
    assert card.pop("threshold") is not None
    (older / "model.json").write_text(json.dumps(card))
    assert read_card(older).threshold is None
    assert read_card(older).checksum == read_card(trained).checksum


def test_withheld_scores_are_counted_and_other_levels_left_out(study, tmp_path):
    series = {name: planted_series(100 + n) for n, name in enumerate(IDS[:9])}
    series[IDS[0]] = series[IDS[0]][:50]
    more, table = analysed(study, tmp_path, series), tmp_path / "table.tsv"
    write_tsv(table, {"participant_id": IDS[:9], "Diagnosis": ["Autism", "control"] * 4 + ["adhd"]})
    model = shutil.copytree(
        Path(workflow.__file__).parents[1] / "models/shipped/portable", tmp_path / "m"
    )
    card = json.loads((model / "model.json").read_text())
    (model / "model.json").write_text(json.dumps(card | {"checks_likeness": False}))
    given = [more, "--participants-file", table, "--model", model]
    assert tools("evaluate", *given, "--out", tmp_path / "out") == 0
    summary = summary_of(tmp_path / "out")
    assert (summary["people"], summary["levels"]) == (7, ["control", "Autism"])
    assert summary["model"]["withheld_runs"] == summary["model"]["people_without_score"] == 1
    assert summary["model"]["same_target"]
    assert summary["beats_chance"] == {"Blocks": False}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--participant-label", *IDS[:12]], "trained on 10 of these 12"),
        (["--target", "severity"], "24 different values"),
        (["--target", "coded"], "Name it with --reference"),
        (["--reference", "<b>x</b>"], "gives low scores to control"),
        (["--model", "portable"], "predicts 'diagnosis'"),
        (["--compare", "stack"], "leave out --compare stack"),
    ],
)
def test_a_mistake_with_a_finished_model_is_named(
    study, trained, tmp_path, capsys, options, message
):
    given = study.with_table(tmp_path / "table.tsv", coded=1 + NUMBER % 2)
    assert tools("evaluate", *given, "--model", trained, *options, "--out", tmp_path / "out") == 2
    assert message in capsys.readouterr().err
