import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nitime.analysis import FilterAnalyzer
from nitime.timeseries import TimeSeries

from bids_app.errors import InputError
from bids_app.families.mbbn.published.bands import FILTERS
from bids_app.signals.bands import band_run, split_bands
from bids_app.signals.run import Run

EDGES = (0.05, 0.11)


def noise_run(volumes=120, repetition_time=2.0, scale=1.0, kept=None):
    """Four parcels of white noise, the third uncovered."""
    series = np.random.default_rng(volumes).standard_normal((volumes, 4)) * scale
    series[:, 2] = np.nan
    kept = np.ones(volumes, bool) if kept is None else kept
    return Run(series.astype(np.float32), repetition_time, tuple("abcd"), None, kept)


@pytest.mark.parametrize("method, theirs", [("fir65", "fir"), ("boxcar", "filtered_boxcar")])
@pytest.mark.parametrize("volumes", [196, 197, 348])
@pytest.mark.parametrize("repetition_time", [0.8, 2.0, 2.5])
def test_published_filters_equal_nitimes(method, theirs, volumes, repetition_time):
    series = np.random.default_rng(0).standard_normal((volumes, 3)).cumsum(axis=0)
    series -= series.mean(axis=0)

    def high_pass(values, cut):
        analyzer = FilterAnalyzer(TimeSeries(values.T, sampling_interval=repetition_time), lb=cut)
        return getattr(analyzer, theirs).data.T

    high = high_pass(series, EDGES[1])
    low = high_pass(series - high, EDGES[0])
    bands = split_bands(series, repetition_time, EDGES, FILTERS[method])
    np.testing.assert_allclose(bands, [series - high - low, low, high], atol=1e-9)


@pytest.mark.parametrize("repetition_time", [0.5, 0.72, 2.0, 3.0])
@pytest.mark.parametrize(
    "frequency, gains",
    [(0.03, [1, 0, 0]), (0.05, [0.5, 0.5, 0]), (0.08, [0, 1, 0]), (0.13, [0, 0, 1])],
)
def test_a_tone_lands_in_its_band_at_any_tr(repetition_time, frequency, gains):
    seconds = np.arange(0, 600, repetition_time)
    tone = np.sin(2 * np.pi * frequency * seconds)
    inner = (seconds > 130) & (seconds < 470)
    bands = split_bands(tone[:, None], repetition_time, EDGES)[:, inner, 0]
    np.testing.assert_allclose(bands, np.outer(gains, tone[inner]), atol=0.02)


def test_one_signal_sampled_at_two_trs_gives_the_same_bands():
    rng = np.random.default_rng(1)
    phases = np.outer(np.arange(900) * 0.7, rng.uniform(0.01, 0.2, 80)) + rng.uniform(size=80)
    fast = np.cos(2 * np.pi * phases).sum(axis=1, keepdims=True)
    from_fast = split_bands(fast, 0.7, EDGES)[:, 1::3, 0]
    from_slow = split_bands(fast[1::3], 2.1, EDGES)[:, :, 0]
    for ours, other in zip(from_fast, from_slow, strict=True):
        assert np.corrcoef(ours, other)[0, 1] > 0.995


@settings(max_examples=80, deadline=None, derandomize=True)
@given(
    volumes=st.integers(1, 700),
    repetition_time=st.floats(0.1, 10),
    exponent=st.integers(-30, 30),
    method=st.sampled_from(sorted(FILTERS)),
)
def test_bands_sum_to_the_input_or_are_refused(volumes, repetition_time, exponent, method):
    scale = 10.0**exponent
    run = noise_run(volumes, repetition_time, scale)
    if EDGES[1] >= 0.5 / repetition_time:
        with pytest.raises(InputError, match="rising"):
            band_run(run, EDGES, FILTERS[method])
        return
    bands = split_bands(run.series, repetition_time, EDGES, FILTERS[method])
    np.testing.assert_allclose(bands.sum(axis=0), run.series, atol=1e-5 * scale)
    assert np.isfinite(band_run(run, EDGES, FILTERS[method]).bands).all()


def test_bands_are_z_scored_over_kept_volumes_and_zero_where_uncovered():
    kept = np.ones(120, bool)
    kept[10:50] = False
    banded = band_run(noise_run(kept=kept), EDGES)
    first, second = banded.halves()
    assert first.run.kept.sum() == second.run.kept.sum() == 40
    for part in (banded, first, second):
        assert part.bands.dtype == np.float32
        assert part.bands.shape == (3, *part.run.series.shape)
        assert not part.bands[:, :, 2].any()
        covered = part.bands[:, part.run.kept][:, :, part.run.covered]
        np.testing.assert_allclose(covered.mean(axis=1), 0, atol=1e-5)
        np.testing.assert_allclose(covered.std(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_z_scored_bands_do_not_depend_on_scale(scale):
    expected = band_run(noise_run(), EDGES).bands
    np.testing.assert_allclose(band_run(noise_run(scale=scale), EDGES).bands, expected, atol=1e-5)
