"""Python's input, in the forms that people have it in, is read as the commands read theirs."""

import numpy as np
import pandas as pd
import pytest

import bids_app
from bids_app import InputError
from bids_app.features.api import _age_and_sex
from bids_app.inputs.api import as_extracted_run, checked_arrays

SERIES = np.random.default_rng(0).normal(100, 5, (200, 4))
MOTION = np.random.default_rng(1).normal(size=200)
KEPT = ~np.isin(np.arange(200), [5, 70])


def run(series=SERIES, repetition_time=2.0, confounds=None, kept=None, atlas=None):
    return as_extracted_run(series, repetition_time, atlas, None, confounds, kept, False)


@pytest.mark.parametrize(
    "kept",
    [KEPT, pd.Series(KEPT), 1.0 * KEPT, KEPT[:, None], np.flatnonzero(KEPT), np.nonzero(KEPT)],
)
def test_kept_volumes_may_be_marked_or_listed(kept):
    assert np.array_equal(checked_arrays(SERIES, None, kept)[2], KEPT)


def test_the_positions_of_all_volumes_keep_the_first_too():
    assert checked_arrays(SERIES, None, np.arange(200))[2].all()


@pytest.mark.parametrize(
    "kept", [np.arange(1, 201), MOTION, np.where(KEPT, 1, np.nan), KEPT[1:], 1 * KEPT[1:], "all"]
)
def test_kept_that_is_neither_is_refused(kept):
    with pytest.raises(InputError, match="Give True or False for each volume"):
        checked_arrays(SERIES, None, kept)


def test_an_empty_or_masked_row_is_a_censored_volume():
    hidden = np.broadcast_to(~KEPT[:, None], SERIES.shape)
    for series in (np.where(hidden, np.nan, SERIES), np.ma.masked_array(SERIES, hidden)):
        assert np.array_equal(run(series).timeline.kept, KEPT)


def test_confounds_may_be_one_column_text_or_a_file(tmp_path):
    text = pd.DataFrame({"fd": ["n/a", *map(str, MOTION[1:])]})
    text.to_csv(tmp_path / "confounds.tsv", sep="\t", index=False)
    for given in (MOTION, pd.Series(MOTION), text, tmp_path / "confounds.tsv"):
        assert run(confounds=given).regressors.to_numpy()[1:, 0] == pytest.approx(MOTION[1:])


def test_columns_are_matched_by_id_and_a_clock_is_no_parcel(tmp_path):
    (atlas := tmp_path / "atlas-Toy_dseg.tsv").write_text("index\tname\n2\ta\n3\tb\n5\tc\n7\td\n")
    table = pd.DataFrame(SERIES, columns=[2, 3, 5, 7])
    assert np.array_equal(run(table[[7, 2, 5, 3]], atlas=atlas).means.series, SERIES)
    with pytest.raises(InputError, match="'time' counts time"):
        run(table.rename(columns=str).assign(time=np.arange(200)))


def test_series_are_known_to_be_z_scored():
    scores = (SERIES - SERIES.mean(axis=0)) / SERIES.std(axis=0)
    assert (run(scores).standardised, run().standardised) == (True, False)


@pytest.mark.parametrize("knees", [[0.05, 0.11], np.array([0.05, 0.11]), ("0.05", "0.11")])
def test_knees_may_be_any_sequence(knees):
    assert bids_app.analyse(SERIES, "2", knees=knees, model="none").banded.edges == (0.05, 0.11)


@pytest.mark.parametrize(
    "wrong",
    [
        {"knees": 0.05},
        {"knees": [0.11, 0.05]},
        {"knees": [0.05, np.nan]},
        {"repetition_time": None},
        {"start_time": np.nan},
        {"age": -999},
        {"age": 999},
        {"sex": 1},
    ],
)
def test_a_wrong_argument_is_refused_by_its_name(wrong):
    with pytest.raises(InputError, match=f"^{next(iter(wrong))}"):
        bids_app.analyse(SERIES, **{"repetition_time": 2, "model": "none"} | wrong)


def test_age_and_sex_are_read_as_a_tables_cells():
    assert _age_and_sex("25-30", "F") == (27.5, "female")
    assert _age_and_sex(np.nan, "n/a") == _age_and_sex(None, None) == (None, None)


def test_spike_regressors_censor_their_volumes_as_in_the_command():
    series, spikes = SERIES, np.eye(200)[:, 20:170:3]
    by_regressors, by_mask = (
        bids_app.analyse(series, 2.0, model="none", features="regional", **given)
        for given in ({"confounds": spikes}, {"kept": ~spikes.any(axis=1)})
    )
    assert by_regressors.banded.run.kept.sum() == 150
    alff = [result.outputs["regional"].values["alff"] for result in (by_regressors, by_mask)]
    np.testing.assert_allclose(*alff, rtol=1e-4)
