import tracemalloc

import numpy as np
import pytest
from scipy import fft, signal

from bids_app.families.mbbn.portable.network import BandAttention
from bids_app.signals.bands import band_gains, band_run, split_bands
from bids_app.signals.connectivity import correlations
from bids_app.signals.denoise import interpolate_censored
from bids_app.signals.run import BANDS, Run

CUTOFFS = (0.055, 0.11)


def two_networks(rng, volumes, parcels=12):
    """Slow shared signals under each parcel's own white noise."""
    slow = signal.lfilter([0.6], [1, -0.75], rng.standard_normal((volumes, 2)), axis=0)
    return np.repeat(slow, parcels // 2, axis=1) + rng.standard_normal((volumes, parcels))


def banded(series, kept=None, seconds=2.0):
    kept = np.ones(len(series), bool) if kept is None else kept
    filled = interpolate_censored(series, kept).astype(np.float32)
    return band_run(Run(filled, seconds, (), None, kept), CUTOFFS)


def censor(rng, volumes, width=1, share=0.35):
    kept = np.repeat(rng.random(volumes // width) > share, width)
    kept[[0, -1]] = True
    return kept


def test_the_gains_are_those_of_the_filter():
    series = np.random.default_rng(0).standard_normal((90, 2))
    through = fft.idct(band_gains(90, 2.0, CUTOFFS)[..., None] * fft.dct(series, axis=0), axis=1)
    np.testing.assert_allclose(through, split_bands(series, 2.0, CUTOFFS), atol=1e-10)


@pytest.mark.parametrize(("volumes", "width"), [(240, 1), (240, 8), (800, 1)])
def test_censoring_leaves_band_correlations_and_logits_as_they_were(volumes, width):
    rng, attention, changes = np.random.default_rng(0), BandAttention(0.25), []
    attention.common.data += 0.05
    attention.tilt.data += 0.03
    pairs = np.triu_indices(6, 1)
    for _ in range(24_000 // volumes):
        series, kept = two_networks(rng, volumes), censor(rng, volumes, width)
        values = []
        for run in (banded(series), banded(series, kept)):
            ours = correlations(run)
            interpolated = [np.corrcoef(band[run.run.kept].T) for band in run.bands]
            matrices = [[ours[b] for b in BANDS], attention.unmixed_similarities(run), interpolated]
            values.append(np.array(matrices)[..., *pairs].mean(axis=-1))
        changes.append(values[1] - values[0])
    correlation, logits, interpolated = np.mean(changes, axis=0)
    assert np.abs([correlation, logits]).max() < 0.02
    assert width > 1 or interpolated[0] < -0.06


def test_one_censored_volume_changes_little_and_uncovered_parcels_stay_missing():
    series = two_networks(np.random.default_rng(0), 200)
    series[:, 3] = np.nan
    whole, censored = (correlations(banded(series, kept)) for kept in (None, np.arange(200) != 77))
    for band, matrix in whole.items():
        np.testing.assert_allclose(censored[band], matrix, atol=0.05)
        assert censored[band].dtype == np.float32


@pytest.mark.parametrize("kept", [np.arange(61) % 2 == 0, np.abs(np.arange(61) - 30) > 19])
def test_hopeless_patterns_still_give_correlations(kept):
    series = two_networks(np.random.default_rng(0), 61)
    series[:, 1] = series[:, 0]
    run = banded(series, kept)
    for part in (run, *run.halves()):
        for matrix in correlations(part).values():
            assert np.abs(matrix).max() <= 1
            assert matrix[0, 1] == pytest.approx(1, abs=1e-5)
            np.testing.assert_array_equal(matrix, matrix.T)


def test_a_long_run_needs_no_matrix_of_volumes_by_volumes():
    rng = np.random.default_rng(0)
    run = banded(two_networks(rng, 20_000), censor(rng, 20_000), seconds=0.5)
    tracemalloc.start()
    correlations(run)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 250e6
