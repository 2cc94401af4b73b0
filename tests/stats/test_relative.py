import numpy as np

from bids_app.stats.scales import relative_logs


def test_units_missing_parcels_and_a_local_effect_move_no_other_parcel():
    rng = np.random.default_rng(0)
    typical = np.linspace(-1, 1, 60)
    values = np.exp(typical + rng.normal(0, 0.01, (40, 60))) * rng.uniform(1, 1000, (40, 1))
    values[:20, :15] = np.nan
    values[:20, -3:] *= 2
    scaled = relative_logs(values)
    difference = scaled[:20].mean(axis=0) - scaled[20:].mean(axis=0)
    np.testing.assert_allclose(difference[15:-3], 0, atol=0.012)
    np.testing.assert_allclose(difference[-3:], np.log(2), atol=0.012)


def test_runs_and_parcels_without_a_positive_value_stay_missing():
    values = np.array([[1, 2, 0], [np.nan] * 3, [3, 6, np.nan]])
    half = np.log(2) / 2
    expected = [[-half, half, np.nan], [np.nan] * 3, [-half, half, np.nan]]
    np.testing.assert_allclose(relative_logs(values), expected)
    assert np.isnan(relative_logs(np.full((2, 2), np.nan))).all()
