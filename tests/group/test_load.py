"""`load_cohort`, against the stored values themselves and against the group level's estimates."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.linear_model import Ridge

from bids_app.errors import InputError
from bids_app.group.load import load_cohort
from bids_app.measures import Measure
from tests.builders import write_tsv
from tests.cohorts import SETTINGS, Study, make_matrices, make_parcels, make_people
from tests.group.studies import (
    PARCELS,
    no_report,  # noqa: F401
    result,
    run,
)

UPPER = np.triu_indices(PARCELS, 1)
CORRELATION = "pearsoncorrelation", "low"
AMPLITUDE = Measure("amplitude", "parcels", ("all",), "amplitude", "", scale="relative")
FLOW = Measure("flow", "matrix", ("all",), "flow", "", symmetric=False)
SPEED = Measure("speed", "scalar", ("mean",), "speed", "")


def start(folder, count):
    people = make_people(count)
    return Study.start(folder, people, make_parcels(PARCELS)), people


def store(study, name, seed, uncovered=(), **facts):
    matrices = make_matrices(np.random.default_rng(seed), PARCELS, uncovered=uncovered)
    return study.store(name, matrices, seed, **{"mean_fd": 0.1} | facts)


def fisher_z(stored):
    return np.arctanh(stored.matrix(*CORRELATION)[UPPER], dtype=float)


def test_edges_are_the_stored_ones_averaged_by_duration_without_the_dataset(tmp_path):
    study, _ = start(tmp_path, 2)
    other = store(study, "sub-b_task-rest", 0, uncovered=[7])
    short = store(study, "sub-a_task-rest_run-1", 1, uncovered=[7])
    long = store(study, "sub-a_task-rest_run-2", 2, volumes=450, kept_volumes=450)
    shutil.rmtree(study.dataset)
    z = load_cohort(study.output, *CORRELATION)
    assert (z.index.name, z.index.tolist()) == ("participant_id", ["sub-a", "sub-b"])
    assert z.columns.tolist() == [f"parcel{i}--parcel{j}" for i, j in zip(*UPPER, strict=True)]
    mean = np.where(UPPER[1] == 7, fisher_z(long), (fisher_z(short) + 3 * fisher_z(long)) / 4)
    np.testing.assert_allclose(z, [mean, fisher_z(other)], atol=1e-6)
    complete = z.dropna(axis="columns")
    assert Ridge().fit(complete, [0, 1]).feature_names_in_.tolist() == complete.columns.tolist()


def test_directed_matrices_and_scalars_have_their_columns(tmp_path):
    study, _ = start(tmp_path, 2)
    flow = np.arange(PARCELS**2, dtype=np.float32).reshape(PARCELS, PARCELS)
    store(study, "sub-a_task-rest", 0, outputs=[(FLOW, {"all": flow}), (SPEED, {"mean": 2.5})])
    (row,) = load_cohort(study.output, "flow").to_dict("records")
    pairs = zip(*np.nonzero(~np.eye(PARCELS, dtype=bool)), strict=True)
    assert list(row.items()) == [(f"parcel{i}--parcel{j}", flow[i, j]) for i, j in pairs]
    assert load_cohort(study.output, "speed").to_dict() == {"speed": {"sub-a": 2.5}}


@pytest.mark.usefixtures("no_report")
def test_statsmodels_on_it_gives_the_group_levels_estimates(tmp_path):
    study, people = start(tmp_path, 24)
    for person in people.itertuples():
        for number in range(1 + person.Index % 3 // 2):
            seed = 2 * person.Index + number
            amplitude = np.random.default_rng(seed).lognormal(person.Index, 0.1, PARCELS)
            store(
                study,
                f"{person.participant_id}_task-rest_run-{number}",
                seed,
                mean_fd=0.9 if person.Index == 3 else 0.1,
                prediction={"SeenInTraining": person.Index < 2},
                outputs=[(AMPLITUDE, {"all": amplitude})],
            )
    assert run(study, "--covariates", "sex", "--equal-variance") == 0
    people = people.set_index("participant_id")
    for measure in (
        "pearsoncorrelation",
        "gsrcorrelation",
        "attention",
        "attribution",
        "amplitude",
    ):
        if measure == "amplitude":
            values = load_cohort(study.output, measure)
            tests = result(study, "parcels.tsv", measure=measure).set_index("parcel")
        else:
            values = load_cohort(study.output, measure, "low")
            tests = result(study, "edges.tsv.gz", measure=measure, band="low")
            tests.index = tests["source"] + "--" + tests["target"]
        assert len(values) == (21 if measure == "attribution" else 23)
        for column in values.columns[[0, -1]]:
            formula = "y ~ C(diagnosis, Treatment('control')) + sex"
            truth = smf.ols(formula, people.assign(y=values[column])).fit()
            expected = [truth.nobs, truth.params.iloc[1], truth.tvalues.iloc[1]]
            assert tests.loc[column, ["n", "estimate", "t"]].tolist() == pytest.approx(
                expected, 1e-4
            )


def test_a_warning_names_everyone_who_is_left_out(tmp_path, caplog):
    study, _ = start(tmp_path, 2)
    first = store(study, "sub-a_task-rest_run-1", 0)
    store(study, "sub-a_task-rest_run-2", 1, mean_fd=0.7)
    store(study, "sub-copy_task-rest", 0, signature=first.record.signature)
    store(study, "sub-listed_task-rest", 2)
    store(study, "sub-moved_task-rest", 3, mean_fd=0.6)
    store(study, "sub-short_task-rest", 4, volumes=60, kept_volumes=60)
    store(study, "sub-trained_task-rest", 5)
    store(study, "sub-trained_task-nback", 6, prediction={"SeenInTraining": True})
    (tmp_path / "qc.txt").write_text("sub-listed\n")
    options = {"task_id": "rest", "exclude": tmp_path / "qc.txt"}
    assert load_cohort(study.output, "attribution", "low", **options).index.tolist() == ["sub-a"]
    for sentence in (
        "the same scan as another participant: sub-copy.",
        "an entry in --exclude: sub-listed.",
        "mean displacement over 0.5 mm: sub-moved.",
        "under 3 minutes of usable data: sub-short.",
        "so shaped attribution: sub-trained.",
        "Runs left out: sub-a_task-rest_run-2",
    ):
        assert sentence in caplog.text
    lenient = load_cohort(study.output, *CORRELATION, task_id="rest", max_mean_fd=1, min_minutes=0)
    assert len(lenient) == 5
    with pytest.raises(InputError, match="trained on all of these"):
        load_cohort(study.output, "attribution", "low", task_id="nback")
    with pytest.raises(InputError, match="Nobody is left: 1 with mean displacement"):
        load_cohort(study.output, *CORRELATION, participant_label="moved")


def test_motion_that_is_not_stored_comes_from_a_table(tmp_path, caplog):
    study, _ = start(tmp_path, 2)
    for seed, label in enumerate("ab"):
        store(study, f"sub-{label}_task-rest", seed, mean_fd=None)
    assert len(load_cohort(study.output, *CORRELATION)) == 2
    assert "The motion of 2 participant(s) is not stored" in caplog.text
    table = pd.DataFrame({"participant_id": ["sub-a", "sub-b"], "mean_fd": [0.8, 0.2]})
    write_tsv(tmp_path / "people.tsv", table)
    loaded = load_cohort(study.output, *CORRELATION, participants_file=tmp_path / "people.tsv")
    assert loaded.index.tolist() == ["sub-b"]


def test_tasks_sessions_measures_and_bands_must_be_chosen(tmp_path):
    study, _ = start(tmp_path, 2)
    first, second = (store(study, f"sub-a_ses-{n}_task-rest", n) for n in (1, 2))
    store(study, "sub-a_ses-1_task-nback", 3)
    rest = {"task_id": "rest", "session_label": 2}
    for arguments, options, message in (
        (CORRELATION, {}, "tasks nback, rest. Choose one with task_id"),
        (CORRELATION, {"task_id": "rest"}, "sessions 1, 2. Choose one with session_label"),
        (["coherence", "low"], rest, "are: attention, .*pearsoncorrelation, gsrcorrelation"),
        (["gsrcorrelation", "broadband"], rest, "It has: ultralow, low, high."),
        (["attention"], rest, "Name the band of 'attention' to load: ultralow, low, high."),
    ):
        with pytest.raises(InputError, match=message):
            load_cohort(study.output, *arguments, **options)
    chosen = load_cohort(study.output, *CORRELATION, **rest)
    np.testing.assert_allclose(chosen.loc["sub-a"], fisher_z(second), atol=1e-6)
    pooled = load_cohort(study.output, *CORRELATION, task_id="rest", pool_sessions=True)
    np.testing.assert_allclose(
        pooled.loc["sub-a"], (fisher_z(first) + fisher_z(second)) / 2, atol=1e-6
    )


def test_runs_of_different_models_are_not_pooled(tmp_path):
    study, _ = start(tmp_path, 2)
    store(study, "sub-a_task-rest", 0)
    store(study, "sub-b_task-rest", 1, settings=replace(SETTINGS, model_checksum="1" * 64))
    with pytest.raises(InputError, match="were not made alike"):
        load_cohort(study.output, *CORRELATION)
