"""What is stored is neither lost to another study, nor used when damaged or unlike the rest."""

import json
import os
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import signal

from bids_app.errors import InputError
from bids_app.models.folder import SHIPPED
from bids_app.participant import workflow
from bids_app.store.pooling import require_alike
from bids_app.store.record import DamagedRun
from bids_app.store.stored import find_stored
from tests.builders import NAMES, contents, make_series, mbbn, only, write_series, write_tsv


def participant(study, *flags):
    return mbbn(study.dataset, study.output, "participant", "--atlas", study.atlas, *flags)


def write_people(root, *series):
    for number, values in enumerate(series):
        write_series(root, f"sub-{number}_task-rest", table=pd.DataFrame(values, columns=NAMES))


def scans(*seeds):
    return [make_series(seed=seed) for seed in seeds]


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("change", ["first renamed", "output moved", "same path"])
def test_another_study_with_the_same_labels_is_refused(study, tmp_path, capsys, change):
    write_people(study.dataset, *scans(0, 1))
    assert participant(study) == 0
    if change == "output moved":
        (tmp_path / "deeper").mkdir()
        study.output = study.output.rename(tmp_path / "deeper" / "out")
    else:
        study.dataset.rename(tmp_path / "renamed")
    if change != "same path":
        study.dataset = tmp_path / "second"
    write_people(study.dataset, *scans(2, 3))
    before = contents(study.output)
    assert participant(study) == participant(study, "--participant-label", "1") == 2
    assert "another study" in capsys.readouterr().err
    assert contents(study.output) == before


def test_a_study_that_moved_or_was_preprocessed_anew_goes_on(study, tmp_path):
    write_people(study.dataset, *scans(0, 1))
    assert participant(study) == 0
    study.dataset = study.dataset.rename(tmp_path / "moved")
    write_people(study.dataset, *scans(5))
    assert participant(study) == 0
    anew = [100 * series + 0.1 * make_series(seed=9) for series in scans(5, 1)]
    write_people(study.dataset, *anew)
    assert participant(study) == 0
    np.testing.assert_allclose(find_stored(study.output)[1].series(), anew[1], rtol=1e-6)


def zero_bytes(path):
    status = path.stat()
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def zero_values(path):
    with h5py.File(path, "r+") as file:
        file["low"][...] = 0


@pytest.mark.parametrize(
    ("pattern", "damage"),
    [
        ("*_record.json", lambda path: path.write_text("")),
        ("*_record.json", lambda path: path.write_text("{}")),
        ("*attention_relmat.h5", zero_bytes),
        ("*correlation_relmat.h5", zero_values),
        ("*_prediction.json", zero_bytes),
    ],
)
def test_damage_is_named_and_redone_while_the_others_go_on(study, capsys, caplog, pattern, damage):
    write_people(study.dataset, *scans(0, 1))
    assert participant(study) == 0
    whole = contents(study.output)
    damage(only(study.output / "sub-0", pattern))
    assert [run.participant for run in find_stored(study.output)] == ["1"]
    assert "sub-0_task-rest" in caplog.text
    capsys.readouterr()
    assert participant(study) == 0
    said = capsys.readouterr().err
    assert "sub-0_task-rest" in said and "analysed: 1; already done: 1" in said
    assert contents(study.output) == whole


def test_zeros_that_only_reading_finds_are_redone_afterwards(study):
    write_people(study.dataset, *scans(0))
    assert participant(study) == 0
    path = only(study.output, "*attention_relmat.h5")
    zero_values(path)
    os.utime(path, (0, 0))
    with pytest.raises(DamagedRun, match="attention_relmat"):
        find_stored(study.output)[0].matrix("attention", "low")
    assert participant(study) == 0
    assert find_stored(study.output)[0].matrix("attention", "low").any()


def test_a_record_with_a_field_more_or_less_is_not_damaged(study):
    write_people(study.dataset, *scans(0))
    assert participant(study) == 0
    path = only(study.output, "*_record.json")
    content = json.loads(path.read_text())
    del content["Notices"]
    path.write_text(json.dumps(content | {"ALaterField": 1}))
    assert find_stored(study.output)[0].record.notices == []


def test_runs_of_releases_that_compute_otherwise_are_not_pooled_and_are_redone(study):
    censored = scans(0, 1, 2)
    censored[0][40] = censored[1][50] = np.nan
    write_people(study.dataset, *censored)
    assert participant(study) == 0
    edit(only(study.output / "sub-2", "*_record.json"), FormatVersion=2, Computation=1)
    require_alike(find_stored(study.output))
    edit(only(study.output / "sub-0", "*_record.json"), FormatVersion=2, Computation=1)
    with pytest.raises(InputError, match="compute different numbers"):
        require_alike(find_stored(study.output))
    assert participant(study) == 0
    assert [run.record.computations for run in find_stored(study.output)] == [[3], [3], [1, 2, 3]]


def band_passed(series, highest):
    sections = signal.butter(5, [0.01, highest], "bandpass", fs=0.5, output="sos")
    return signal.sosfiltfilt(sections, series, axis=0)


@pytest.mark.parametrize(
    ("edges", "alike"), [((0, 0.1), False), ((0.08, 0.1), False), ((0.1, 0.1), True)]
)
def test_a_pass_band_that_no_sidecar_states_keeps_runs_apart(study, edges, alike):
    series = [make_series(300, seed=seed) for seed in range(10)]
    tops = np.resize(edges, 10)
    write_people(
        study.dataset, *(band_passed(s, t) if t else s for s, t in zip(series, tops, strict=True))
    )
    assert participant(study, "--model", "none") == 0
    try:
        require_alike(find_stored(study.output))
    except InputError as error:
        assert "not filtered alike" in str(error)
        assert not alike
    else:
        assert alike


def test_a_training_scan_is_seen_however_it_is_saved_and_so_is_its_person(study, tmp_path):
    write_people(study.dataset, *scans(0))
    assert participant(study) == 0
    model = shutil.copytree(SHIPPED / "portable", tmp_path / "model")
    edit(model / "model.json", signatures=[find_stored(study.output)[0].signature()])
    study.dataset, study.output = tmp_path / "again", tmp_path / "again-out"
    resaved = pd.DataFrame((1000 + 20 * make_series(seed=0)).round(), columns=NAMES)
    write_series(study.dataset, "sub-a_ses-1_task-rest", table=resaved)
    write_series(study.dataset, "sub-a_ses-2_task-rest", seed=1)
    write_series(study.dataset, "sub-b_ses-1_task-rest", seed=2)
    assert participant(study, "--model", model) == 0
    seen = [run.prediction()["SeenInTraining"] for run in find_stored(study.output)]
    assert seen == [True, True, False]


def test_a_gpu_is_not_looked_for_on_the_node_that_only_submits(study, tmp_path, monkeypatch):
    def submit(scheduler, tasks, progress):
        submitted.extend(tasks)
        return dict.fromkeys(tasks, "not run")

    submitted = []
    write_people(study.dataset, *scans(0))
    (tmp_path / "slurm.yml").write_text("plugin: SLURM\n")
    monkeypatch.setattr(workflow.Scheduler, "run", submit)
    assert participant(study, "--device", "cuda:63") == 2
    assert participant(study, "--device", "gpu", "--use-plugin", tmp_path / "slurm.yml") == 2
    assert participant(study, "--device", "cuda:63", "--use-plugin", tmp_path / "slurm.yml") == 1
    assert submitted == ["sub-0_task-rest"]


def test_the_report_gives_a_displacement_that_only_the_table_knows(study):
    write_people(study.dataset, *scans(0))
    write_tsv(study.dataset / "participants.tsv", {"participant_id": ["sub-0"], "mean_fd": [1.4]})
    assert participant(study) == 0
    assert "participants table</dt><dd>1.40 mm" in (study.output / "sub-0.html").read_text()


def test_an_age_that_becomes_known_redoes_a_run_only_if_it_is_out_of_range(study, capsys):
    write_people(study.dataset, *scans(0, 1))
    assert participant(study) == 0
    write_tsv(study.dataset / "participants.tsv", {"participant_id": [0, 1], "age": [30, 80]})
    assert participant(study) == 0
    assert "analysed: 1; already done: 1" in capsys.readouterr().err
    assert "The age, 80" in find_stored(study.output)[1].prediction()["Reasons"][0]
