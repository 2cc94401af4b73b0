"""The group level through its command, on generated matrices."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.metrics import roc_auc_score
from statsmodels.stats.multitest import multipletests

from bids_app.group import fit
from bids_app.group import matrices as cohort_matrices
from bids_app.group import workflow as group
from tests.builders import contents, mbbn, read_matrices, read_tsv, write_series, write_tsv
from tests.cohorts import SETTINGS, Study, make_matrices, make_parcels, make_people
from tests.group.studies import (
    PARCELS,
    build,
    no_report,  # noqa: F401
    pair,
    result,
    run,
)

pytestmark = pytest.mark.usefixtures("no_report")


def log_ratios(shares):
    """What is left of the logarithms after least squares on a term for each row and column."""
    rows, columns = np.nonzero(np.isfinite(shares) & ~np.eye(PARCELS, dtype=bool))
    terms, logs = np.eye(PARCELS), np.log(shares[rows, columns].astype(float))
    terms = np.hstack([terms[rows], terms[columns]])
    left = np.full(shares.shape, np.nan)
    left[rows, columns] = logs - terms @ np.linalg.lstsq(terms, logs)[0]
    return left


def values_of(runs, measure, band, source, target):
    scale = log_ratios if measure == "attention" else np.arctanh
    return np.array([scale(run.matrix(measure, band))[source, target] for run in runs.values()])


def test_the_table_of_edges_equals_statsmodels(tmp_path, monkeypatch):
    monkeypatch.setattr(cohort_matrices, "_BLOCK_WIDTHS", (9, 9))
    monkeypatch.setattr(cohort_matrices, "_IN_MEMORY_BYTES", 4000)
    monkeypatch.setattr(cohort_matrices, "_BATCH_BYTES", 1000)
    people = make_people()
    study, runs = build(tmp_path, people, lambda p: {"uncovered": [7, *[2] * (p.site == "west")]})
    assert run(study) == 0
    edges = result(study, "edges.tsv.gz").query("measure in ('attention', 'pearsoncorrelation')")
    assert " ".join(edges) == (
        "task session level measure band source target n estimate se t p q cohens_d p_fwe "
        "source_anatomy target_anatomy"
    )
    assert edges.groupby("measure").size().tolist() == [3 * 7 * 6 // 2, 4 * 7 * 6 // 2]
    # Log-ratios are centred over the shared parcels, which the next test looks at.
    for edge in edges.query("measure != 'attention'").sample(25, random_state=0).itertuples():
        ends = (int(name.removeprefix("parcel")) for name in (edge.source, edge.target))
        data = people.assign(y=values_of(runs, edge.measure, edge.band, *ends))
        data["autism"] = (data["diagnosis"] == "autism") * 1
        truth = smf.ols("y ~ autism + age + sex + site + np.log(mean_fd)", data.dropna()).fit()
        slope = truth.params["autism"]
        expected = [slope, truth.tvalues["autism"], truth.pvalues["autism"], truth.nobs]
        assert [edge.estimate, edge.t, edge.p, edge.n] == pytest.approx(expected, 1e-4, 1e-5)
        assert edge.cohens_d == pytest.approx(slope / truth.scale**0.5, 1e-4, 1e-5)
    for _, together in edges.groupby(["measure", edges["band"] == "broadband"]):
        np.testing.assert_allclose(
            together["q"], multipletests(together["p"], method="fdr_bh")[1], 1e-6
        )


def test_a_symmetric_measure_is_tested_once_for_each_pair_as_a_centred_log_ratio(tmp_path):
    people = make_people()
    study, runs = build(tmp_path, people)
    assert run(study, "--contrast", "age", "--covariates") == 0
    edges = result(study, "edges.tsv.gz", "age", measure="attention", band="low")
    assert len(edges) == PARCELS * (PARCELS - 1) // 2
    for edge in edges[::5].itertuples():
        y = values_of(runs, "attention", "low", int(edge.source[-1]), int(edge.target[-1]))
        truth = smf.ols("y ~ age", people.assign(y=y)).fit()
        assert edge.t == pytest.approx(truth.tvalues["age"], abs=1e-4)
    assert "attention" not in set(result(study, "parcels.tsv", "age")["measure"])
    means = read_matrices(study.output / "group/age/task-rest_stat-attention_desc-mean_relmat.h5")
    np.testing.assert_allclose(np.nansum(means["low"], axis=1), 1, rtol=1e-5)


def test_a_planted_effect_is_found_and_those_of_site_and_motion_are_not(tmp_path):
    people = make_people(60)
    patient = people["diagnosis"] == "autism"
    people["site"] = np.where(patient ^ (people.index % 5 == 0), "north", "south")
    people["mean_fd"] = people["mean_fd"] / 2 + 0.12 * patient

    def planted(person):
        shift = sum(pair(0, other, 0.25) for other in (1, 2, 3)) * (person.diagnosis == "autism")
        shift += pair(4, 5, 0.6) * (person.site == "north") + pair(6, 7, 3) * person.mean_fd
        return {"shift": shift}

    def found(analysis):
        edges = result(study, "edges.tsv.gz", analysis, measure="pearsoncorrelation")
        edges = edges[edges["q"] < 0.005]
        return set(edges["band"] + edges["source"].str[-1] + edges["target"].str[-1])

    study, _ = build(tmp_path, people, planted)
    assert run(study, "--permutations", 200) == 0
    assert run(study, "--covariates", "--analysis-name", "naive") == 0
    assert found("diagnosis") == {"low01", "low02", "low03"}
    assert found("naive") == {"low01", "low02", "low03", "low45", "low67"}
    strongest = result(study, "parcels.tsv", measure="pearsoncorrelation").nlargest(1, "t").iloc[0]
    assert (strongest["parcel"], strongest["band"], strongest["q"] < 0.01) == (
        "parcel0",
        "low",
        True,
    )
    component = result(study, "components.tsv", band="low", direction="increase").iloc[0]
    assert (component["edges"], component["parcels"]) == (3, 4)
    assert component["p"] == pytest.approx(1 / 201)
    top = result(study, "top_edges.tsv", measure="attention", band="low").iloc[0]
    assert top["correlation_d"] > 2
    assert result(study, "top_edges.tsv", band="low", source="parcel6")["motion_r"].max() > 0.8
    summary = result(study, "summary.tsv", measure="pearsoncorrelation").set_index("band")
    assert summary.loc["low", "half_cohort_r"] > 0.5 > summary.loc["high", "half_cohort_r"]
    assert summary.loc["low", "survive_cuts"] >= 3


def test_parcels_and_network_pairs_are_tests_of_mean_edges(tmp_path):
    people = make_people()
    study, runs = build(tmp_path, people)
    assert run(study, "--contrast", "age", "--covariates", "site") == 0
    pooled = {
        ("parcels.tsv", "parcel == 'parcel2'"): [(row, 2) for row in range(PARCELS) if row != 2],
        ("networks.tsv", "source == 'network0' and target == 'network2'"): [
            (row, column) for row in (2, 5) for column in (0, 3, 6)
        ],
    }
    for (name, query), edges in pooled.items():
        measure = "pearsoncorrelation" if name == "parcels.tsv" else "attention"
        y = np.mean([values_of(runs, measure, "high", *edge) for edge in edges], axis=0)
        truth = smf.ols("y ~ age + site", people.assign(y=y)).fit()
        row = result(study, name, "age", measure=measure, band="high").query(query)
        assert row["t"].item() == pytest.approx(truth.tvalues["age"], abs=1e-4)
        assert row["level"].item() == "age"


def test_runs_are_combined_and_tasks_and_sessions_kept_apart(tmp_path):
    people = make_people(12)
    study = Study.start(tmp_path, people, make_parcels(PARCELS))
    rng, combined = np.random.default_rng(0), []
    for label in people["participant_id"]:
        logs = []
        for session, volumes in (("a", 100), ("b", 300)):
            made = make_matrices(rng, PARCELS)
            study.store(f"{label}_ses-{session}_task-rest", made, kept_volumes=volumes)
            logs.append(log_ratios(made["attention"]["low"])[0, 1])
        combined.append(np.average(logs, weights=[1, 3]))
    study.store("sub-7300001_ses-a_task-movie", make_matrices(rng, PARCELS))
    assert run(study, "--covariates") == 0
    assert run(study, "--covariates", "--pool-sessions", "--analysis-name", "pooled") == 0
    apart = result(study, "edges.tsv.gz")[["task", "session", "n"]].drop_duplicates()
    assert apart.to_numpy().tolist() == [["rest", "a", 12], ["rest", "b", 12]]
    edge = result(study, "edges.tsv.gz", "pooled", measure="attention", band="low").iloc[0]
    assert edge["n"] == 12
    assert edge["estimate"] == pytest.approx(np.mean(combined[1::2]) - np.mean(combined[::2]), 1e-3)


def test_everyone_who_is_left_out_is_listed_with_the_reason(tmp_path, capsys):
    people = make_people()
    people.loc[0, "mean_fd"], people.loc[1, "age"], people.loc[2, "diagnosis"] = 0.51, None, "ADHD"
    study, runs = build(tmp_path, people, facts=lambda p: {"kept_volumes": 90 - (p.Index == 3)})
    labels = people["participant_id"]
    next((study.dataset / labels[4]).rglob("*.tsv")).write_text("changed")
    runs[labels[5]].path("stat-attention_relmat.h5").write_bytes(b"cut off")
    people.loc[6, "participant_id"] = "sub-7300007x"
    write_tsv(study.dataset / "participants.tsv", people)
    assert run(study) == 0
    listed = result(study, "participants.tsv").set_index("participant_id")
    assert listed.loc[~listed["included"], "reason"].to_dict() == {
        "sub-7300001": "mean displacement over 0.5 mm",
        "sub-7300002": "no value for age",
        "sub-7300003": "a diagnosis that under 3 people share",
        "sub-7300004": "under 3 minutes of usable data",
        "sub-7300005": "an input that changed after the participant level",
        "sub-7300006": "no finished run",
        "sub-7300007": "no row in the participants table",
        "sub-7300007x": "a table row but no data",
    }
    assert set(result(study, "edges.tsv.gz")["n"]) == {listed["included"].sum()} == {23}
    assert "'sub-7300007x' matches nobody. Did you mean 'sub-7300007'?" in capsys.readouterr().err


def test_a_failed_run_is_listed_also_if_the_person_has_others(study, capsys):
    for number in range(1, 9):
        write_series(study.dataset, f"sub-{number}_ses-a_task-rest_run-1", seed=number)
    write_series(study.dataset, "sub-1_ses-a_task-rest_run-2", sidecar={})
    write_series(study.dataset, "sub-9_ses-a_task-rest", sidecar={})
    write_series(study.dataset, "sub-9_ses-b_task-rest")
    assert mbbn(study.dataset, study.output, "participant") == 1
    assert run(study) == 0
    listed = result(study, "participants.tsv", "cohort", session="a").set_index("participant_id")
    assert listed.loc["sub-1", "runs_left_out"] == "sub-1_ses-a_task-rest_run-2 (no finished run)"
    assert listed["reason"].dropna().to_dict() == {"sub-9": "no finished run"}
    assert "Some runs of 1 " in capsys.readouterr().err


def test_only_unseen_people_count_for_attribution_and_accuracy(tmp_path):
    people = make_people()
    people["other"] = people["diagnosis"]
    study, runs = build(
        tmp_path, people, facts=lambda p: {"prediction": {"SeenInTraining": p.Index < 10}}
    )
    assert run(study) == run(study, "--contrast", "other") == 0
    assert set(result(study, "edges.tsv.gz", measure="attribution")["n"]) == {20}
    scores = [run.prediction()["Score"] for run in runs.values()]
    accuracy = result(study, "prediction.tsv").iloc[0]
    expected = roc_auc_score(people["diagnosis"][10:] == "autism", scores[10:])
    assert accuracy["low"] < accuracy["value"] == pytest.approx(expected)
    assert not (study.output / "group/other/prediction.tsv").exists()


def test_a_small_noisy_group_gives_no_findings(tmp_path):
    people = make_people(60)
    people["diagnosis"] = np.where(people.index < 10, "autism", "control")
    study, _ = build(tmp_path, people, lambda p: {"noise": 3 if p.Index < 10 else 1})
    assert run(study) == run(study, "--equal-variance", "--analysis-name", "plain") == 0
    assert result(study, "summary.tsv", "plain")["significant"].sum() > 30
    assert result(study, "summary.tsv")["significant"].sum() <= 3


def test_several_levels_are_each_compared_with_the_reference(tmp_path):
    people = make_people().rename(columns={"diagnosis": "../a/b"}).assign(site="one")
    people["../a/b"] = np.resize([1, 2, 3], 30)
    study, _ = build(tmp_path, people, lambda p: {"shift": pair(0, 1, 0.5) * (p.Index % 3 == 2)})
    assert run(study, "--contrast", "../a/b", "--reference", 2) == 0
    (folder,) = (study.output / "group").glob("[!.]*")
    edges = read_tsv(folder / "edges.tsv.gz").query("band == 'low' and source == 'parcel0'")
    edge = edges.query("target == 'parcel1' and measure == 'attention'").set_index("level")
    assert edge.loc[1, "q"] > 0.05 > edge.loc[3, "q"]
    effects = read_matrices(folder / "task-rest_level-3_stat-attention_desc-cohensd_relmat.h5")
    assert effects["low"][0, 1] == pytest.approx(edge.loc[3, "cohens_d"])


def test_reruns_skip_redo_or_refuse(tmp_path, capsys):
    people = make_people(16)
    study, _ = build(tmp_path, people)
    folder = study.output / "group/diagnosis"
    assert run(study, "--permutations", 20) == 0
    first, made = contents(folder), folder.stat().st_ino
    assert run(study, "--permutations", 20) == 0
    assert folder.stat().st_ino == made
    assert run(study) == 2
    assert "--permutations. Give this one a name with --analysis-name, or add --overwrite" in (
        capsys.readouterr().err
    )
    (folder / "summary.tsv").unlink()
    assert run(study, "--permutations", 20) == 0
    assert contents(folder) == first

    (folder / "notes.txt").write_text("mine")
    write_tsv(study.dataset / "participants.tsv", people.assign(age=people["age"][::-1].to_numpy()))
    assert run(study, "--permutations", 20) == 0
    assert contents(folder)["edges.tsv.gz"] != first["edges.tsv.gz"]
    assert run(study, "--overwrite") == 0
    assert (folder / "notes.txt").read_text() == "mine"
    assert not (folder / "components.tsv").exists()


def test_a_folder_of_the_users_own_is_not_replaced_unasked(tmp_path):
    study, _ = build(tmp_path, make_people(16))
    write_tsv(study.output / "group/diagnosis/summary.tsv", {"mine": [1]})
    assert run(study) == 2
    assert list(result(study, "summary.tsv")) == ["mine"]


def test_a_column_is_never_adjusted_for_itself_under_another_name(tmp_path):
    people = make_people(16).rename(columns={"age": "age_ses-T1", "mean_fd": "fd_mean"})
    study, _ = build(tmp_path, people)
    assert run(study, "--contrast", "fd_mean") == 0
    record = json.loads((study.output / "group/fd_mean/analysis.json").read_text())
    assert record["Cohorts"][0]["Covariates"] == ["age_ses-T1", "sex", "site"]


def test_a_failure_leaves_the_earlier_analysis_whole(tmp_path, monkeypatch):
    def full_disk(analysis):
        raise OSError(28, "No space left on device")

    study, _ = build(tmp_path, make_people(16))
    assert run(study) == 0
    before = contents(study.output)
    monkeypatch.setattr(group, "write_group_report", full_disk)
    assert run(study, "--overwrite", "--alpha", 0.1) == run(study, "--analysis-name", "new") == 1
    assert contents(study.output) == before
    assert [p.name for p in (study.output / "group").iterdir() if p.is_dir()] == ["diagnosis"]


def test_without_a_contrast_the_cohort_is_described(tmp_path):
    people = make_people(12).rename(columns={"diagnosis": "status"}).assign(field=3)
    study, _ = build(tmp_path, people)
    assert run(study) == 0
    record = json.loads((study.output / "group/cohort/analysis.json").read_text())
    assert record["UsableColumns"] == ["status", "age", "sex", "site", "mean_fd"]
    assert result(study, "cohort.tsv", "cohort")["age_mean"].item() == pytest.approx(
        people["age"].mean()
    )


@pytest.fixture(scope="module")
def small_study(tmp_path_factory):
    people = make_people(12)
    people["clinic"] = people["diagnosis"].map({"control": "x", "autism": "y"})
    people["arm"] = ["control"] * 2 + ["a"] * 5 + ["b"] * 5
    return build(tmp_path_factory.mktemp("small"), people)[0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--covariates age clinic", "'diagnosis' cannot be told apart from that of 'clinic'"),
        ("--contrast diagnosys", "Did you mean 'diagnosis'?"),
        ("--covariates agee", "Did you mean 'age'?"),
        ("--reference contrl", "Did you mean 'control'?"),
        ("--contrast clinic", "Name one with --reference"),
        ("--contrast arm", "3 or more people at the level 'control'"),
        ("--max-mean-fd 0.01", "12 with mean displacement over 0.01 mm"),
        ("--participant-label " + " ".join(map(str, range(7300001, 7300007))), "too few"),
        ("--analysis-name ../up", "cannot name a folder"),
        ("--analysis-name ..", "cannot name a folder"),
    ],
)
def test_mistakes_are_refused_with_their_cause(small_study, capsys, flags, message):
    assert run(small_study, *flags.split()) == 2
    assert message in capsys.readouterr().err
    assert not (small_study.output / "group").exists()


def test_unlike_runs_are_never_pooled(tmp_path, capsys):
    other = {"settings": replace(SETTINGS, denoise_strategy="36P")}
    study, _ = build(tmp_path, make_people(8), facts=lambda p: other if p.Index else {})
    assert run(study) == 2
    assert "--denoise-strategy" in capsys.readouterr().err


def test_a_spreadsheet_gives_the_same_edges_as_the_clean_table(tmp_path):
    people = make_people(18)
    study, _ = build(tmp_path, people)
    saved = people.assign(site=pd.factorize(people["site"])[0] * 7 + 1)
    saved["participant_id"] = saved["participant_id"].str[4:]
    saved = saved.rename(columns={"sex": "Gender", "age": "age_ses-T1"})[::-1]
    saved.to_csv(tmp_path / "sheet.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    assert run(study) == 0
    assert run(study, "--participants-file", tmp_path / "sheet.csv", "--analysis-name", "b") == 0
    clean, sheet = (result(study, "edges.tsv.gz", name) for name in ("diagnosis", "b"))
    pd.testing.assert_frame_equal(sheet, clean, rtol=1e-6)


def test_no_file_depends_on_the_number_of_cores_or_on_where_the_matrices_are_held(
    tmp_path, monkeypatch
):
    def own(person):
        planted = pair(0, 1, 0.3 * (person.diagnosis == "autism"))
        return {"shift": planted, "uncovered": [7] * (person.Index % 9 == 0)}

    study, _ = build(tmp_path, make_people(), own)
    monkeypatch.setattr(fit, "_MIN_PEOPLE_PER_PROCESS", 7)
    for nprocs in (1, 2, 8):
        assert run(study, "--permutations", 50, "--nprocs", nprocs, "--analysis-name", nprocs) == 0
        monkeypatch.setattr(cohort_matrices, "_SHARED_BYTES", 0)
    one, *others = (
        {path.name: path.read_bytes() for path in (study.output / "group" / name).glob("*.*")}
        for name in "128"
    )
    assert {"edges.tsv.gz", "band_differences.tsv.gz", "components.tsv"} <= set(one)
    assert others == [one, one]
