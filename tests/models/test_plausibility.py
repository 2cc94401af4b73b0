from dataclasses import replace

import numpy as np
import pytest

import bids_app
from bids_app.models.scope import likeness, typical_correlation
from tests.formats.simulated import brain_like_series
from tests.trainees import GRID, make_run

PLACES = bids_app.atlas_parcels("AAL116").coordinates
SERIES = brain_like_series(PLACES, 0)
RNG = np.random.default_rng(0)


def with_spike(series, size):
    return series + size * series.std(axis=0) * (np.arange(len(series)) == 70)[:, None]


@pytest.mark.parametrize(
    ("series", "reason"),
    [
        (RNG.standard_normal(SERIES.shape), "unlike that of the training runs"),
        (SERIES[:, RNG.permutation(116)], "unlike that of the training runs"),
        (np.roll(SERIES, 1, axis=1), "training runs"),
        (np.roll(SERIES, -1, axis=1), "training runs"),
        (with_spike(SERIES, 10), "row 71 of the series"),
        (with_spike(brain_like_series(PLACES, 0, 900), 10), "row 71 of the series"),
    ],
)
def test_nonsense_gets_no_score_and_keeps_its_matrices(series, reason):
    found = bids_app.analyse(series, 2.0, "AAL116").inference
    assert (found.score, found.attribution, found.outside_range) == (None, None, True)
    assert reason in found.reasons[-1]
    assert np.isfinite(found.attention).all()


def test_columns_off_by_one_are_named_where_neighbours_stand_side_by_side():
    series = brain_like_series(bids_app.atlas_parcels("HCPMMP1").coordinates, 0)
    found = bids_app.analyse(np.roll(series, 1, axis=1), 2.0, "HCPMMP1").inference
    assert found.score is None
    assert "shifted by one" in found.reasons[-1]


def test_a_likely_run_is_scored_also_with_a_censored_spike_or_a_strong_global_signal():
    censored = bids_app.analyse(with_spike(SERIES, 30), 2.0, "AAL116", kept=np.arange(150) != 70)
    assert censored.inference.reasons == ()
    shared = 2 * SERIES.std() * RNG.standard_normal((150, 1))
    assert bids_app.analyse(SERIES + shared, 2.0, "AAL116").inference.score is not None


def test_likeness_is_the_correlation_of_what_row_and_column_effects_leave():
    first, second = (np.corrcoef(brain_like_series(GRID, seed).T) for seed in (0, 1))
    rows, columns = np.triu_indices(17, 1)
    effects = np.eye(17)[rows] + np.eye(17)[columns]
    pairs = np.column_stack([first[rows, columns], second[rows, columns]])
    left = pairs - effects @ np.linalg.lstsq(effects, pairs)[0]
    found = likeness(first, np.arange(18) < 17, second)
    assert found == pytest.approx(np.corrcoef(left.T)[0, 1])


def test_a_cohort_has_a_typical_pattern_only_if_its_runs_share_one():
    alike = [make_run(brain_like_series(PLACES, seed), PLACES) for seed in range(8)]
    expected = np.mean([np.corrcoef(run.series.T) for run in alike], axis=0)
    np.testing.assert_allclose(typical_correlation(alike), expected, atol=1e-5)
    unlike = [replace(run, series=run.series[:, RNG.permutation(116)]) for run in alike]
    assert typical_correlation(unlike) is None
