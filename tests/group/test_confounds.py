"""Groups that differ in their scans, and runs that must not count."""

import json

import h5py
import numpy as np
import pytest
import statsmodels.formula.api as smf

from tests.builders import read_tsv, write_tsv
from tests.cohorts import make_matrices, make_people
from tests.group.studies import (
    PARCELS,
    build,
    no_report,  # noqa: F401
    pair,
    result,
    run,
)

pytestmark = pytest.mark.usefixtures("no_report")


def entry(study):
    return json.loads((study.output / "group/diagnosis/analysis.json").read_text())["Cohorts"][0]


@pytest.mark.parametrize(
    ("poorer", "uncovered", "cause"),
    [
        ({"volumes": 100, "kept_volumes": 100}, [], "length"),
        ({"kept_volumes": 100}, [], "censored"),
        ({}, [7], "covered"),
    ],
)
def test_what_poorer_scans_shift_is_withheld_and_the_rest_is_found(
    tmp_path, capsys, poorer, uncovered, cause
):
    def matrices(person):
        return {"shift": pair(0, 1, 0.4), "uncovered": uncovered} if person.Index % 2 else {}

    study, _ = build(tmp_path, make_people(), matrices, lambda p: poorer if p.Index % 2 else {})
    assert run(study) == 0
    assert list(entry(study)["Withheld"]) == ["attribution"]
    assert cause in capsys.readouterr().err
    top = result(study, "top_edges.tsv").sort_values("p").groupby("measure").first()
    assert top[["band", "source", "target"]].agg(" ".join, axis=1).to_dict() == dict.fromkeys(
        ["attention", "pearsoncorrelation", "gsrcorrelation"], "low parcel0 parcel1"
    )
    assert (top["q"] < 0.001).all()
    assert (study.output / "group/diagnosis/spectrum_tests.tsv").exists() == bool(uncovered)


def test_errors_include_the_bias_that_unequal_length_may_leave(tmp_path):
    short = {"volumes": 100, "kept_volumes": 100}
    edges = []
    for name, facts in (
        ("alike", lambda p: {}),
        ("unlike", lambda p: short if p.Index % 2 else {}),
    ):
        study, _ = build(tmp_path / name, make_people(), facts=facts)
        assert run(study) == 0
        edges.append(result(study, "edges.tsv.gz", measure="attention"))
    alike, unlike = edges
    np.testing.assert_allclose(unlike["estimate"], alike["estimate"])
    bias = 0.12 * np.log(1.5) * alike["estimate"] / alike["cohens_d"]
    np.testing.assert_allclose(unlike["se"], np.hypot(alike["se"], bias), rtol=1e-3)


def test_a_tr_that_varies_is_adjusted_for(tmp_path):
    people = make_people(40).assign(site="one")
    people["slow"] = (people.index % 2 == 1) ^ (people.index % 5 == 0)
    study, runs = build(
        tmp_path,
        people,
        lambda p: {"shift": pair(0, 1, 0.5) * p.slow},
        lambda p: {"repetition_time": 2 + p.slow + 0.0001 * p.Index},
    )
    assert run(study, "--covariates", "age") == 0
    assert entry(study)["Covariates"] == ["age", "TR"]
    y = [np.arctanh(run.matrix("pearsoncorrelation", "low")[0, 1]) for run in runs.values()]
    truth = smf.ols("y ~ diagnosis + age + slow", people.assign(y=y)).fit()
    edge = result(study, "edges.tsv.gz", measure="pearsoncorrelation", band="low").iloc[0]
    assert edge["t"] == pytest.approx(-truth.tvalues["diagnosis[T.control]"], abs=1e-4)


@pytest.mark.parametrize("sizes", [([3, 3, 3], [4, 4, 4]), ([3, 3, 4], [3.3, 3.3, 3.3])])
def test_a_voxel_size_that_varies_is_adjusted_for(tmp_path, sizes):
    people = make_people(40).assign(site="one")
    people["coarse"] = (people.index % 2 == 1) ^ (people.index % 5 == 0)
    study, runs = build(
        tmp_path,
        people,
        lambda p: {"shift": pair(0, 1, 0.5) * p.coarse},
        lambda p: {"voxel_size": sizes[p.coarse]},
    )
    assert run(study, "--covariates") == 0
    assert entry(study)["Covariates"] == ["voxel_size"]
    y = [np.arctanh(run.matrix("pearsoncorrelation", "low")[0, 1]) for run in runs.values()]
    truth = smf.ols("y ~ diagnosis + coarse", people.assign(y=y)).fit()
    edge = result(study, "edges.tsv.gz", measure="pearsoncorrelation", band="low").iloc[0]
    assert edge["t"] == pytest.approx(-truth.tvalues["diagnosis[T.control]"], abs=1e-4)


@pytest.mark.parametrize("flags", [[], ["--covariates"]])
@pytest.mark.parametrize("cause", ["TR", "voxel_size", "site"])
def test_a_contrast_that_a_setting_or_the_site_decides_is_refused(tmp_path, capsys, cause, flags):
    people = make_people(12)
    people["site"] = people["diagnosis"] if cause == "site" else "one"
    seconds = [2, 3] if cause == "TR" else [2, 2]
    sides = [3, 4] if cause == "voxel_size" else [3, 3]

    def facts(person):
        level = person.Index % 2
        return {"repetition_time": seconds[level], "voxel_size": [sides[level]] * 3}

    study, _ = build(tmp_path, people, facts=facts)
    assert run(study, *flags) == 2
    said = capsys.readouterr().err
    assert f"cannot be told apart from that of '{cause}'" in said
    assert "--covariates" not in said


def test_varying_slices_do_not_hide_a_size_in_plane_that_parts_the_groups(tmp_path, capsys):
    def facts(person):
        side, thickness = 3 + person.Index % 2, (3, 3.3, 3.6, 4, 4.4)[person.Index % 5]
        return {"voxel_size": [side, side, thickness]}

    study, _ = build(tmp_path, make_people(24), facts=facts)
    assert run(study) == 2
    assert "cannot be told apart from that of 'voxel_size'" in capsys.readouterr().err


def test_one_scan_under_two_ids_is_named_and_counts_once(tmp_path, capsys):
    copied = {"signature": np.random.default_rng(0).bytes(128).hex()}
    study, _ = build(tmp_path, make_people(16), facts=lambda p: copied if p.Index in (2, 9) else {})
    assert run(study) == 0
    (left_out,) = result(study, "participants.tsv", included=False).itertuples()
    assert left_out.reason == "the same scan as another participant"
    named = (
        "sub-7300010_task-rest_atlas-Blocks (the same scan as sub-7300003_task-rest_atlas-Blocks)"
    )
    assert named == left_out.runs_left_out
    assert named in capsys.readouterr().err
    assert set(result(study, "edges.tsv.gz")["n"]) == {15}


@pytest.mark.parametrize("flags", [[], ["--task-id", "rest"]])
def test_a_person_with_a_seen_run_of_another_task_is_seen(tmp_path, flags):
    study, _ = build(tmp_path, make_people(16))
    matrices = make_matrices(np.random.default_rng(0), PARCELS)
    study.store("sub-7300001_task-movie", matrices, prediction={"SeenInTraining": True})
    assert run(study, *flags) == 0
    assert set(result(study, "edges.tsv.gz", measure="attribution")["n"]) == {15}
    assert result(study, "prediction.tsv")["n"].item() == 15


def test_damaged_results_are_named_and_the_others_go_on(tmp_path, capsys):
    study, runs = build(tmp_path, make_people(16))
    empty, *zeroed = list(runs.values())[:3]
    empty.record_path.write_text("")
    for stored, band in zip(zeroed, ("low", "high"), strict=True):
        with h5py.File(stored.path("stat-pearsoncorrelation_relmat.h5"), "r+") as file:
            file[band][...] = 0
        stored.record_path.touch()  # As after a copy, so that only reading shows the damage.
    assert run(study) == 0
    said = capsys.readouterr().err
    assert all(stored.record.stem in said for stored in (empty, *zeroed))
    assert set(result(study, "edges.tsv.gz")["n"]) == {13}
    reasons = result(study, "participants.tsv", included=False)["reason"]
    assert sorted(reasons) == ["a damaged result", "a damaged result", "no finished run"]


@pytest.mark.parametrize("name", ["atlas-Blocks_dseg.tsv", "mine.tsv"])
def test_the_networks_of_a_given_atlas_are_used(tmp_path, capsys, name):
    study, _ = build(tmp_path, make_people(16))
    table = study.parcels.table().assign(network=["front"] * 3 + ["back"] * 5)
    write_tsv(tmp_path / name, table.assign(index=table["index"].to_numpy()[::-1]))
    assert run(study) == run(study, "--atlas", tmp_path / name) == 0
    assert set(result(study, "networks.tsv")["source"]) == {"front", "back"}
    listed = read_tsv(study.output / "group/diagnosis/atlas_dseg.tsv")
    assert listed["network"].tolist() == table["network"].tolist()
    write_tsv(tmp_path / "other.tsv", table[1:])
    assert run(study, "--atlas", tmp_path / "other.tsv") == 2
    assert "has no parcel 'parcel0'" in capsys.readouterr().err
