import numpy as np
from scipy.special import softmax

from bids_app.measures import Measure
from bids_app.stats.scales import on_tested_scale, relative_logs, shared_parcels

SHARES = Measure("shares", "matrix", ("all",), "shares", "", scale="log_ratio")
DIRECTED = Measure("shares", "matrix", ("all",), "shares", "", False, "log_ratio")
APART = ~np.eye(10, dtype=bool)


def shares_of(logits, covered):
    usable = covered[:, None] & covered
    return np.where(usable, softmax(np.where(usable & APART, logits, -1e9), axis=1), np.nan)


def test_missing_parcels_and_a_term_for_each_end_change_no_log_ratio():
    rng, shared = np.random.default_rng(0), np.arange(10) < 7
    logits, ends = rng.normal(size=(10, 10)), rng.normal(size=10)
    logits += logits.T
    whole = on_tested_scale(shares_of(logits, np.ones(10, bool)), SHARES, shared)
    part = on_tested_scale(
        shares_of(logits + ends + ends[:, None], np.arange(10) < 9), SHARES, shared
    )
    np.testing.assert_allclose(
        part[:9, :9][APART[:9, :9]], whole[:9, :9][APART[:9, :9]], atol=1e-12
    )
    np.testing.assert_allclose(whole, whole.T, atol=1e-12)
    np.testing.assert_allclose(whole.sum(axis=1, where=APART & shared), 0, atol=1e-12)
    assert np.isnan(part[9, :9]).all()


def test_a_directed_matrix_is_centred_by_row():
    logits, everyone = np.random.default_rng(0).normal(size=(10, 10)), np.ones(10, bool)
    ours = on_tested_scale(shares_of(logits, everyone), DIRECTED, everyone)
    expected = logits - logits.mean(axis=1, where=APART, keepdims=True)
    np.testing.assert_allclose(ours[APART], expected[APART], atol=1e-12)


def test_parcels_that_a_group_lacks_are_not_shared():
    covered, groups = np.ones((40, 6)), np.repeat([0, 1], [36, 4])
    covered[36:, 0] = covered[0, 1] = 0
    assert shared_parcels(covered, groups).tolist() == [False, *[True] * 5]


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
