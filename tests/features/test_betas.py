"""The estimators, through `bids_app.trial_betas`."""

import numpy as np
import pandas as pd
import pytest
from nilearn.glm.first_level import compute_regressor
from sklearn.linear_model import Ridge

from bids_app import InputError, trial_betas
from bids_app.features.trials.responses import trial_responses
from tests.builders import make_series
from tests.tasks import make_events, nilearn_betas, nilearn_trial_betas, planted

TIMES = 2.0 * np.arange(150)
SERIES = 500 + make_series(parcels=6)


@pytest.mark.filterwarnings("ignore:Some stimulus onsets")
@pytest.mark.parametrize("hrf", ["spm", "glover"])
@pytest.mark.parametrize(("seconds", "start"), [(2, 0), (0.72, 0.35), (2.5, 8.7)])
def test_responses_are_nilearns(hrf, seconds, start):
    times = start + seconds * np.arange(90)
    onsets = np.array([-40, -10, 0, 4, 17.123, 30, times[-1] - 1, times[-1] + 50])
    durations = np.array([30, 1, 0, 2, 0.001, 22.5, 9, 1])
    responses, energies = trial_responses(onsets, durations, times, hrf)
    for trial, event in enumerate(zip(onsets, durations, strict=True)):
        height = 1 if event[1] else 50 / seconds  # An impulse has an area of one.
        expected, _ = compute_regressor(np.array([*event, height])[:, None], hrf, times)
        np.testing.assert_allclose(responses[:, trial], expected[:, 0], atol=1e-12)
    np.testing.assert_allclose(energies[4], np.square(responses[:, 4]).sum(), rtol=0.02)


@pytest.mark.parametrize("estimator", ["lss", "lsa"])
def test_betas_equal_nilearns_separate_fits(estimator):
    rng, events = np.random.default_rng(1), make_events()
    confounds, kept = rng.standard_normal((150, 4)), np.ones(150, bool)
    kept[[0, 1, 2, 40, 77, 149]] = False
    options = {"confounds": confounds, "kept": kept, "start_time": 0.96, "hrf": "glover"}
    found = trial_betas(SERIES, 2, events, estimator=estimator, **options)
    given = SERIES, events, TIMES + 0.96, kept
    model = {"hrf": "glover", "add_regs": confounds, "drift_model": "cosine", "high_pass": 1 / 128}
    np.testing.assert_allclose(
        found.trials, nilearn_trial_betas(estimator, *given, **model), atol=1e-8
    )
    expected = nilearn_betas(*given, **model)
    for name in ("go", "stop", "lone"):
        np.testing.assert_allclose(found.conditions[name], expected[name], atol=1e-8)
    go = found.trials[events["trial_type"] == "go"]
    np.testing.assert_allclose(found.correlation["go"], np.corrcoef(go.T), atol=1e-6)
    assert "lone" not in found.correlation


@pytest.mark.parametrize(("estimator", "error"), [("lss", 0.3), ("lsa", 0.03), ("ridge", 0.03)])
def test_planted_amplitudes_are_recovered_unless_onsets_are_a_volume_off(estimator, error):
    rng, events = np.random.default_rng(2), make_events()
    amplitudes = rng.normal(1, 0.5, (24, 6))
    series = 100 + planted(events, TIMES, amplitudes) + 0.002 * rng.standard_normal((150, 6))

    def miss(shift):
        moved = events.assign(onset=events["onset"] + shift)
        found = trial_betas(series, 2, moved, estimator=estimator, drift_period=None).trials
        return np.sqrt(np.mean((found - amplitudes) ** 2))

    assert miss(0) < error < min(miss(-2), miss(2))


def test_ridge_is_scikit_learns_and_beats_lsa_where_trials_crowd():
    rng, events = np.random.default_rng(3), make_events(80, gap=3.3)
    amplitudes = rng.normal(0, 1, (80, 30))
    series = 100 + planted(events, TIMES, amplitudes) + 0.3 * rng.standard_normal((150, 30))
    ridge, lsa = (
        trial_betas(series, 2, events, estimator=name, drift_period=None)
        for name in ("ridge", "lsa")
    )
    percent = 100 * series / series.mean(axis=0)
    expected = Ridge(ridge.penalty).fit(planted(events, TIMES, np.eye(80)), percent).coef_.T
    np.testing.assert_allclose(ridge.trials, expected, atol=1e-8)
    assert ridge.penalty == pytest.approx(0.3**2, rel=0.5)  # The noise's over the amplitudes'.
    assert np.std(ridge.trials - amplitudes) < 0.6 * np.nanstd(lsa.trials - amplitudes)


@pytest.mark.parametrize("estimator", ["lss", "lsa", "ridge"])
def test_a_trial_that_is_censored_or_past_the_end_is_missing(estimator):
    events = pd.DataFrame({"onset": [*range(10, 280, 20), 298, 400], "duration": 1})
    events["trial_type"] = ["go"] * 15 + ["late"]
    kept = (TIMES < 90) | (TIMES > 102)
    found = trial_betas(SERIES, 2, events, kept=kept, estimator=estimator)
    assert events["onset"][np.isnan(found.trials).all(axis=1)].tolist() == [90, 298, 400]
    assert np.isfinite(found.trials[found.estimated]).all()
    assert np.isnan(found.conditions["late"]).all()
    assert np.isfinite(found.conditions["go"]).all()


def test_what_the_design_cannot_tell_apart_is_missing_or_refused():
    events = make_events()
    twins = events[events["trial_type"] == "go"].assign(trial_type="press")
    found = trial_betas(SERIES, 2, pd.concat([events, twins]))
    assert np.isnan([found.conditions["go"], found.conditions["press"]]).all()
    np.testing.assert_allclose(
        found.conditions["stop"], trial_betas(SERIES, 2, events).conditions["stop"]
    )
    crowded = pd.DataFrame({"onset": np.arange(0, 290, 1.0), "duration": 1})
    with pytest.raises(InputError, match="lss or ridge"):
        trial_betas(SERIES, 2, crowded, estimator="lsa")


def test_variance_inflation_is_that_of_the_regression_on_the_others():
    found = trial_betas(SERIES, 2, make_events(60, gap=4), drift_period=None)
    expected = np.linalg.inv(np.corrcoef(found.design.T)).diagonal()
    np.testing.assert_allclose(found.condition_inflation, expected)


def test_units_follow_the_baseline_and_not_the_scanners_scale():
    events = make_events()
    percent, centred = trial_betas(SERIES, 2, events), SERIES - SERIES.mean(axis=0)
    plain = trial_betas(centred, 2, events)
    assert (percent.units, plain.units) == ("percent signal change", "the units of the series")
    np.testing.assert_allclose(trial_betas(14 * SERIES, 2, events).trials, percent.trials)
    np.testing.assert_allclose(plain.trials * 100 / SERIES.mean(axis=0), percent.trials)
    assert "standardised" in trial_betas(centred / centred.std(axis=0), 2, events).units


def test_without_a_baseline_a_beta_does_not_move_with_another_condition():
    events = make_events()
    for stop in (1, 5):
        amplitudes = np.where(events["trial_type"] == "stop", stop, 2.0)[:, None]
        found = trial_betas(planted(events, TIMES, amplitudes), 2, events).conditions
        np.testing.assert_allclose([found["go"], found["stop"]], [[2], [stop]])


@pytest.mark.parametrize("missing", [0, 0.001, np.nan])
def test_a_duration_of_zero_among_reaction_times_is_missing(missing):
    events = make_events()
    row, *others = events.index[events["trial_type"] == "go"]
    events.loc[row, "duration"] = events["duration"][others].median()
    expected = trial_betas(SERIES, 2, events)
    events.loc[row, "duration"] = missing
    found = trial_betas(SERIES, 2, events)
    np.testing.assert_allclose(found.trials, expected.trials)
    assert (found.units, found.events.imputed) == (expected.units, 1)


@pytest.mark.parametrize("seconds", [0.8, 2.0])
def test_an_impulse_has_the_beta_of_an_event_of_one_second_at_any_repetition_time(seconds):
    events = make_events().assign(duration=1.0)
    series = 100 + planted(events, np.arange(0, 300, seconds), np.ones((24, 1)))
    found = trial_betas(series, seconds, events.assign(onset=events["onset"] + 0.5, duration=0))
    assert found.conditions["go"] == pytest.approx(1, abs=0.02)
    assert (found.units, found.trial_seconds["go"]) == ("percent signal change", 1)


def test_modulation_scales_its_rows_as_in_nilearn():
    events = make_events()
    heights = np.random.default_rng(0).normal(size=24)
    heights[3] = 0
    modulator = events.assign(trial_type="worth", modulation=heights)
    table = pd.concat([events, modulator], ignore_index=True)  # The others' modulation is n/a.
    found = trial_betas(SERIES, 2, table, drift_period=None)
    given = SERIES, table.fillna(1), TIMES, np.ones(150, bool)
    for name, expected in nilearn_betas(*given).items():
        if name != "constant":
            np.testing.assert_allclose(found.conditions[name], expected, atol=1e-8)
    assert np.isnan(found.trials[27]).all() and found.estimated[:24].all()

    alone = events.assign(modulation=heights + 3)
    expected = nilearn_trial_betas("lsa", SERIES, alone, *given[2:])
    found = trial_betas(SERIES, 2, alone, estimator="lsa", drift_period=None)
    np.testing.assert_allclose(found.trials, expected, atol=1e-8)
    plain = trial_betas(
        SERIES, 2, events.assign(modulation="AM"), estimator="lsa", drift_period=None
    )
    np.testing.assert_allclose(found.correlation["go"], plain.correlation["go"], atol=1e-6)


@pytest.mark.parametrize("order", [1, -1])
def test_the_column_of_the_exact_name_is_read(order):
    events = make_events().assign(TrialType=[7, 8] * 12, Onset=0).iloc[:, ::order]
    assert list(trial_betas(SERIES, 2, events).conditions) == ["go", "lone", "stop"]
    assert list(trial_betas(SERIES, 2, events, trial_column="TrialType").conditions) == ["7", "8"]
    with pytest.raises(InputError, match="could be the column"):
        trial_betas(SERIES, 2, events, trial_column="trial type")


def test_a_table_is_read_as_its_file_is_and_rows_without_an_onset_are_counted(tmp_path):
    complete = make_events()
    rows = [(5, 1, "n/a"), (6, 1, "NULL"), ("n/a", "n/a", "go"), (None, 1, "missed")]
    events = pd.concat([complete, pd.DataFrame(rows, columns=complete.columns)]).replace(
        "go", "go "
    )
    events.to_csv(tmp_path / "events.tsv", sep="\t", index=False)
    for given in (events, tmp_path / "events.tsv"):
        found = trial_betas(SERIES, 2, given)
        pd.testing.assert_frame_equal(found.events.table(), complete, check_dtype=False)
        assert (found.events.unnamed, found.events.untimed) == (2, 2)


def test_a_parcel_without_signal_leaves_the_others_as_they_are():
    events, holed = make_events(), SERIES.copy()
    holed[:, 0], holed[:, 1] = np.nan, 0
    found = trial_betas(holed, 2, events)
    assert np.isnan(found.trials[:, :2]).all() and np.isnan(found.correlation["go"][:2]).all()
    np.testing.assert_allclose(found.trials[:, 2:], trial_betas(SERIES, 2, events).trials[:, 2:])


def test_events_as_people_save_them(tmp_path):
    path = tmp_path / "events.tsv"
    rows = ["Onset;Duration;Trial Type", "30,5;2;01", "0;4;NULL", "10;n/a;01", "NaN;1;", "60;4;01"]
    path.write_text("\r\n".join([*rows, "90;n/a;b"]))
    events = trial_betas(SERIES, 2, path).events
    assert events.table().to_numpy().tolist() == [
        [30.5, 2, "01"],
        [10, 3, "01"],
        [60, 4, "01"],
        [90, 0, "b"],
    ]
    assert events.unnamed == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"onset": lambda e: e["onset"] * 1000}, "onsets reach .* milliseconds"),
        ({"duration": 500}, "durations reach 500 .* milliseconds"),
        ({"onset": lambda e: e["onset"].where(e.index == 0)}, "line 3 is NaN .* 23 of 24"),
        ({"onset": lambda e: e["onset"] + 400}, "no trial falls"),
        ({"duration": -1}, "duration on line 2"),
        ({"trial_type": ["go", "Go"] * 12}, "line 3 has the condition 'Go'"),
        ({"trial_type": ["go left", "go_left"] * 12}, "line 3 has the condition 'go_left'"),
        ({"onset": ["soon", *range(23)]}, "onset on line 2 is 'soon'"),
        ({"modulation": [None, *range(23)], "trial_type": "go"}, "modulation on line 2 is NaN"),
        ({"modulation": 0}, "modulation is 0 in every trial"),
        ({"trial_type": None}, "no row has a value"),
    ],
)
def test_faulty_events_are_refused_with_the_cause(change, message):
    with pytest.raises(InputError, match=message):
        trial_betas(SERIES, 2, make_events().assign(**change))


def test_an_accent_typed_in_two_ways_is_one_condition():
    events = make_events().assign(trial_type=["arr\u00eat", "arre\u0302t"] * 12)
    assert list(trial_betas(SERIES, 2, events).conditions) == ["arr\u00eat"]


def test_too_many_trials_or_conditions_are_refused():
    many = pd.DataFrame({"onset": np.linspace(0, 290, 3001), "duration": 0})
    with pytest.raises(InputError, match="past the limit of 3,000"):
        trial_betas(SERIES, 2, many)
    with pytest.raises(InputError, match="make 12,000,000"):
        trial_betas(make_series(4000), 2, many[:3000])
    with pytest.raises(InputError, match="names 300 conditions"):
        trial_betas(SERIES, 2, many[:300].assign(trial_type=range(300)))


def test_one_long_block_does_not_become_the_duration_of_many_impulses():
    events = pd.DataFrame({"onset": np.arange(10, 250, 40), "duration": [0] * 5 + [20]})
    with pytest.raises(InputError, match="0 like most of its condition"):
        trial_betas(1000 + make_series(), 2.0, events)
