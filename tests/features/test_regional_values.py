"""The arithmetic of the regional measures, against SciPy and known answers."""

import numpy as np
import pytest
from scipy import ndimage, signal, stats

from bids_app.atlases.volume import mask_indices
from bids_app.features.regional import values as module
from bids_app.features.regional.description import KEYS, MAPS, choose_bins
from bids_app.features.regional.neighbours import voxel_neighbours
from bids_app.features.regional.values import centred_ranks, regional_values
from tests.builders import make_confounds
from tests.regional import plain_measures

CUTOFFS = (0.052, 0.112)


def measure(series, indices=None, regressors=None, kept=None, seconds=2.0):
    kept = np.ones(len(series), bool) if kept is None else kept
    regressors = np.empty((len(series), 0)) if regressors is None else regressors
    neighbours = None if indices is None else voxel_neighbours(indices)
    return regional_values(
        series, regressors, kept, choose_bins(kept, seconds, CUTOFFS), neighbours
    )


def test_amplitudes_are_those_of_known_sines():
    seconds = 2.0 * np.arange(200)
    sines = {0.005: 7, 0.01: 3, 0.08: 2, 0.2: 4}  # Bins are 0.0025 Hz apart.
    series = 500 + sum(size * np.sin(2 * np.pi * hz * seconds + 1) for hz, size in sines.items())
    found = {key: values[0] for key, values in measure(series[:, None]).items() if key != "reho"}
    expected = {"alff": 5 / 29, "falff": 5 / 16}
    expected |= {"alff_ultralow": 10 / 20, "alff_low": 2 / 24, "alff_high": 4 / 56}
    assert found == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("volumes", "block"), [(120, 2**19), (121, 300), (2500, 2**15)])
def test_each_measure_is_that_of_a_plain_script(volumes, block, monkeypatch):
    monkeypatch.setattr(module, "_BLOCK_VALUES", block)
    rng = np.random.default_rng(0)
    indices = rng.permutation(mask_indices(rng.random((4, 4, 5)) < 0.9))
    regressors = rng.standard_normal((volumes, 4)).cumsum(axis=0)
    series = 1000 + rng.standard_normal((volumes, len(indices))) + regressors[:, :1]
    series += 3 * rng.standard_normal((volumes, 1))
    near = [np.flatnonzero(np.abs(indices - own).max(axis=1) <= 1) for own in indices]
    found = measure(series, indices, regressors)
    for key, expected in plain_measures(series, regressors, near, 2.0).items():
        np.testing.assert_allclose(found[key], expected, rtol=1e-4)


def test_ranks_are_scipys():
    series = np.random.default_rng(0).uniform(-1, 1, (20, 257)).astype(np.float32)
    np.testing.assert_array_equal(centred_ranks(series), stats.rankdata(series, axis=1) - 129)


@pytest.mark.parametrize("gap", [1, 6])
@pytest.mark.parametrize("slow", [0.3, 3])
def test_censoring_three_volumes_in_ten_keeps_every_mean(gap, slow):
    """Neighbours share slow signal and not fast noise, which any filling of gaps mixes."""
    rng, shape = np.random.default_rng(gap), (200, 12, 12, 12)
    shared = ndimage.gaussian_filter(rng.standard_normal(shape), (0, 1, 1, 1))
    shared = signal.lfilter([1], [1, -0.8], shared, axis=0)
    series = (1000 + slow * shared / shared.std() + rng.standard_normal(shape)).reshape(200, -1)
    indices, regressors = (
        np.argwhere(np.ones(shape[1:])),
        make_confounds(200).bfill().values[:, :30],
    )
    kept = np.ones(200, bool)
    while kept.mean() > 0.7:
        start = rng.integers(1, 200 - gap)
        kept[start : start + gap] = False
    whole = measure(series, indices, regressors)
    series[~kept] = rng.choice([np.nan, 1e9])
    censored = measure(series, indices, regressors, kept)
    for key in KEYS:
        assert censored[key].mean() == pytest.approx(whole[key].mean(), rel=0.04), key


@pytest.mark.parametrize("censored", [[], [5, 6, 40]])
def test_voxels_without_a_signal_have_no_value_and_are_no_neighbours(censored):
    kept = ~np.isin(np.arange(100), censored)
    series = np.random.default_rng(0).standard_normal((100, 6))
    series[:, 1] = 3 * series[:, 0]
    series[:, 2], series[9, 3] = 7, np.inf
    found = measure(series, np.array([[n, 0, 0] for n in (0, 1, 2, 3, 4, 9)]), kept=kept)
    assert np.isnan(found["alff"]).tolist() == [False, False, True, True, False, False]
    np.testing.assert_allclose(found["reho"], [1, 1] + [np.nan] * 4, rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-15, 1e15])
def test_units_scale_the_amplitudes_and_nothing_else(unit):
    series = np.random.default_rng(0).standard_normal((100, 8))
    given = {"indices": np.argwhere(np.ones((2, 2, 2))), "kept": np.arange(100) % 7 != 3}
    plain, scaled = measure(series, **given), measure(unit * series, **given)
    for key in KEYS:
        factor = unit if key.startswith("alff") else 1
        np.testing.assert_allclose(scaled[key], factor * plain[key], rtol=1e-3)


@pytest.mark.parametrize(
    ("volumes", "seconds", "pass_band", "keys", "cause"),
    [
        (45, 2, None, MAPS, "90 usable seconds"),
        (100, 7, None, (*MAPS, "alff_high"), "7 s is too long"),
        (200, 2, (0.01, 0.08), ("falff", "alff_high"), "filtered to 0.01 to 0.08 Hz"),
        (200, 2, (0.04, 0.25), MAPS, "leaves out part"),
    ],
)
def test_what_cannot_be_computed_has_a_reason(volumes, seconds, pass_band, keys, cause):
    undefined = choose_bins(np.ones(volumes, bool), seconds, CUTOFFS, pass_band).undefined
    assert set(undefined) == set(keys)
    assert cause in undefined["falff"]
