"""`--features trials` through the participant level."""

import json

import numpy as np
import pandas as pd
import pytest

from bids_app.errors import InputError
from bids_app.store.pooling import require_alike
from bids_app.store.stored import find_stored
from tests.builders import (
    LABELS,
    MOTION,
    NAMES,
    make_bold,
    make_confounds,
    make_series,
    mbbn,
    only,
    read_matrices,
    read_tsv,
    save_image,
    write_json,
    write_run,
    write_series,
    write_tsv,
)
from tests.tasks import make_events, nilearn_betas, nilearn_trial_betas, planted

TIMES = 2.0 * np.arange(150)


@pytest.fixture
def raw(tmp_path):
    write_json(tmp_path / "raw/dataset_description.json", {"Name": "Raw", "BIDSVersion": "1.10.0"})
    (tmp_path / "raw/sub-01").mkdir()
    return tmp_path / "raw"


def add_run(raw, name="sub-01_task-stop", events=None, series=None, **given):
    """A time series under the raw dataset, and its events if there are any."""
    table = pd.DataFrame(make_series() if series is None else series, columns=NAMES)
    write_series(raw / "derivatives/parcels", name, table=table, **given)
    folder = raw / name.partition("_")[0] / "func"
    folder.mkdir(parents=True, exist_ok=True)
    if events is not None:
        write_tsv(folder / f"{name}_events.tsv", events)


def participant(raw, *flags):
    flags = "--model", "none", "--features", "trials", *flags
    return mbbn(raw, raw.parent / "out", "participant", *flags)


def trial_table(raw, pattern="*"):
    return read_tsv(only(raw.parent / "out", f"{pattern}_stat-beta_trials.tsv"))


@pytest.mark.parametrize("estimator", ["lss", "lsa"])
def test_an_images_betas_equal_nilearns(raw, study, estimator):
    """With confounds, dummy scans, censoring, a StartTime, and events that are inherited."""
    bold, confounds, events = make_bold(), make_confounds(), make_events()
    confounds.loc[[50, 90, 149], "framewise_displacement"] = 2
    sidecar = {"RepetitionTime": 2, "StartTime": 0.96}
    write_run(
        raw / "derivatives/fmriprep",
        "sub-01_task-stop_run-1",
        bold=bold,
        sidecar=sidecar,
        confounds=confounds,
    )
    write_tsv(raw / "task-stop_events.tsv", events)
    columns = [*MOTION, *confounds.filter(like="cosine")]
    flags = ["--atlas", study.atlas, "--denoise-strategy", *columns, "--dummy-scans", 3]
    flags += ["--fd-threshold", 1, "--trial-estimator", estimator, "--trial-contrast", "stop", "go"]
    assert participant(raw, *flags) == 0

    means = np.column_stack([bold[n == LABELS].mean(axis=0, dtype=float) for n in range(1, 19)])
    kept = ~np.isin(range(150), [0, 1, 2, 50, 90, 149])
    given, model = (means, events, TIMES + 0.96, kept), {"add_regs": confounds[columns].to_numpy()}
    table, output = trial_table(raw), raw.parent / "out"
    assert list(table) == [*events, *NAMES]
    pd.testing.assert_frame_equal(table[list(events)], events)
    np.testing.assert_allclose(
        table[NAMES], nilearn_trial_betas(estimator, *given, **model), atol=1e-6
    )
    expected, by_condition = (
        nilearn_betas(*given, **model),
        read_tsv(only(output, "*beta_bold.tsv")),
    )
    assert list(by_condition) == ["name", "go", "lone", "stop", "stop-go"]
    np.testing.assert_allclose(by_condition["go"], expected["go"], atol=1e-6)
    np.testing.assert_allclose(
        by_condition["stop-go"], expected["stop"] - expected["go"], atol=1e-6
    )
    stops = table[NAMES][table["trial_type"] == "stop"]
    correlation = read_matrices(only(output, "*betacorrelation_relmat.h5"))["stop"]
    np.testing.assert_allclose(correlation, stops.corr(), atol=1e-6)
    about = json.loads(only(output, "*beta_trials.json").read_text())
    assert about["Units"] == "percent signal change"
    assert "bids:raw:task-stop_events.tsv" in about["Sources"]


def test_volumes_that_another_tool_dropped_are_allowed_for(raw):
    events = make_events()
    amplitudes = np.random.default_rng(0).normal(1, 0.5, (24, 18))
    add_run(raw, events=events, series=(100 + planted(events, TIMES, amplitudes))[4:])
    save_image(raw / "sub-01/func/sub-01_task-stop_bold.nii.gz", np.zeros((2, 2, 2, 150), np.int16))
    assert participant(raw, "--trial-estimator", "lsa") == 0
    np.testing.assert_allclose(trial_table(raw)[NAMES], amplitudes, atol=0.1)


def test_rest_is_passed_over_and_a_faulty_run_fails_alone(raw, capsys):
    events = make_events()
    add_run(raw, "sub-01_task-rest")
    add_run(raw, "sub-01_task-stop", pd.concat([events, events[:1].assign(onset=330)]))
    add_run(raw, "sub-02_task-stop")
    add_run(raw, "sub-03_task-stop", events.assign(onset=events["onset"] * 1000))
    add_run(raw, "sub-04_task-stop", events.assign(onset=events["onset"].where(events.index == 0)))
    assert participant(raw) == 1
    said = capsys.readouterr().err
    for cause in ("sub-02_task-stop_events.tsv: no such file", "milliseconds", "line 3 is NaN"):
        assert cause in said
    rest, stop = find_stored(raw.parent / "out")
    assert rest.measure("beta") is None
    assert stop.output("trialbeta").sidecar["TrialsNotEstimated"] == 1
    assert trial_table(raw)[NAMES].isna().all(axis=1).tolist() == [False] * 24 + [True]


def test_a_run_is_redone_when_its_events_change(raw):
    add_run(raw, events=make_events())
    assert participant(raw) == 0
    add_run(raw, events=make_events(20))
    assert participant(raw) == 0
    assert len(trial_table(raw)) == 20


def test_betas_in_different_units_are_not_pooled(raw):
    add_run(raw, "sub-01_task-stop", make_events())
    add_run(raw, "sub-02_task-stop", make_events(), 1000 + make_series(seed=1))
    assert participant(raw) == 0
    with pytest.raises(InputError, match="units of the series against percent signal change"):
        require_alike(find_stored(raw.parent / "out"))


def test_a_contrast_may_be_lacking_in_a_person_but_not_in_the_dataset(raw, capsys):
    add_run(raw, "sub-01_task-stop", make_events().replace("stop", "go"))
    add_run(raw, "sub-02_task-stop", make_events())
    assert participant(raw, "--trial-contrast", "stpo", "go") == 2
    assert "Did you mean 'stop'?" in capsys.readouterr().err
    assert participant(raw, "--trial-contrast", "stop", "go", "--participant-label", "01") == 0
    assert np.isnan(find_stored(raw.parent / "out")[0].values("beta", "stop-go")).all()


def test_conditions_stay_text_in_every_file_and_in_the_report(raw):
    names = ["01", "=1+1", "<b>a/b", "name"]
    add_run(raw, events=make_events().assign(cue=np.resize(names, 24)))
    assert participant(raw, "--trial-column", "cue") == 0
    (run,) = find_stored(raw.parent / "out")
    table = run.values("trialbeta", "trials")
    assert table["trial_type"][:4].tolist() == names
    for name in names:
        own = table[NAMES][table["trial_type"] == name]
        np.testing.assert_allclose(run.values("betacorrelation", name), own.corr(), atol=1e-6)
        assert np.corrcoef(run.values("beta", name), own.mean())[0, 1] > 0.7
    assert "\t=1+1" not in only(raw.parent / "out", "*beta_trials.tsv").read_text()
    page = (raw.parent / "out/sub-01.html").read_text()
    assert "<b>a/b" not in page
    for text in ("&lt;b&gt;a/b", "Design matrix", "Collinearity", "Mean response", "Mumford"):
        assert text in page


def test_a_run_is_redone_when_the_dataset_comes_to_tell_its_timing(raw, capsys):
    events = make_events()
    add_run(raw, events=events, series=(100 + planted(events, TIMES, np.ones((24, 18))))[3:])
    assert participant(raw) == 0
    assert "--dropped-volumes" in capsys.readouterr().err
    image = raw / "sub-01/func/sub-01_task-stop_echo-1_bold.nii.gz"
    save_image(image, np.zeros((2, 2, 2, 150), np.int16))
    assert participant(raw) == 0
    np.testing.assert_allclose(trial_table(raw)[NAMES], 1, atol=0.02)
    image.unlink()
    assert participant(raw) == 0
    assert "already done: 1" in capsys.readouterr().err


def test_flags_place_a_series_that_tells_nothing(raw, capsys):
    events = make_events()
    add_run(raw, events=events, series=(100 + planted(events, TIMES + 1, np.ones((24, 18))))[3:])
    assert participant(raw, "--dropped-volumes", 3, "--slice-time-ref", 0.5) == 0
    np.testing.assert_allclose(trial_table(raw)[NAMES], 1, atol=0.02)
    assert "Nothing tells" not in capsys.readouterr().err


def test_betas_of_an_earlier_release_are_redone_and_never_pooled_with_new_ones(raw, capsys):
    for name in ("sub-01_task-stop", "sub-01_task-rest", "sub-02_task-stop"):
        add_run(raw, name, make_events())
    assert participant(raw) == 0
    for path in (raw.parent / "out/sub-01").rglob("*_record.json"):
        record = json.loads(path.read_text())
        settings = {"column": "trial_type", "estimator": "lss", "hrf": "spm", "contrasts": []}
        write_json(path, record | {"Features": {"trials": settings}})
    with pytest.raises(InputError, match="cannot be pooled"):
        require_alike(find_stored(raw.parent / "out"))
    assert participant(raw) == 0
    assert "Runs analysed: 1; already done: 2" in capsys.readouterr().err
    require_alike(find_stored(raw.parent / "out"))


def test_a_condition_that_people_spell_differently_is_refused(raw):
    add_run(raw, "sub-01_task-stop", make_events())
    add_run(raw, "sub-02_task-stop", make_events().replace("stop", "Stop"))
    assert participant(raw) == 0
    with pytest.raises(InputError, match=r"sub-02.* 'Stop', and sub-01.* has 'stop'"):
        require_alike(find_stored(raw.parent / "out"))


def test_betas_tell_the_group_level_of_standardised_series_and_of_durations(raw):
    series, events = make_series(), make_events().assign(duration=0.75)
    series = (series - series.mean(axis=0)) / series.std(axis=0)
    add_run(raw, "sub-01_task-stop", events, series)
    missed = events["duration"].where((events["trial_type"] == "go") & (events.index > 5), 0)
    add_run(raw, "sub-02_task-stop", events.assign(duration=missed), series)
    assert participant(raw) == 0
    require_alike(runs := find_stored(raw.parent / "out"))
    assert "standardised" in runs[0].measure("beta").incomparable
    assert runs[0].measure("betacorrelation").incomparable is None
    conditions = runs[1].output("beta").sidecar["Conditions"]
    assert [conditions[name]["MeanDuration"] for name in ("go", "stop")] == [0.75, 1]
