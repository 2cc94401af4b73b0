import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bids_app.errors import InputError
from bids_app.signals.denoise import cosine_drifts, denoise
from bids_app.signals.knees import Knees, check_cutoffs, choose_cutoffs, fit_spectrum
from validation.spectra import as_run, bent, breathing, censor, ideal, lorentzian, simulate

COHORT = (0.057, 0.11)
NO_KNEES = Knees(None, None, None, None, lowest=0.005, highest=0.25, resolution=0.0025)


def plain(frequencies):
    return lorentzian(frequencies, 0.04)


def default_regressors(rng, volumes, repetition_time):
    """24 motion terms from random walks, five components and the cosines."""
    motion = rng.standard_normal((volumes, 6)).cumsum(axis=0)
    motion = np.hstack([motion, np.diff(motion, axis=0, prepend=motion[:1])])
    components = rng.standard_normal((volumes, 5))
    return np.hstack([motion, motion**2, components, cosine_drifts(volumes, repetition_time)])


def fit_many(power, repetition_time, volumes, runs=10, denoised=False, censored=0, **options):
    """(runs, 4): both knees and their errors, NaN where not reported."""
    rng, found = np.random.default_rng(0), []
    for _ in range(runs):
        series = simulate(rng, power, volumes, repetition_time, **options)
        regressors = default_regressors(rng, volumes, repetition_time)[:, : None if denoised else 0]
        kept = censor(rng, volumes, censored)
        run = as_run(denoise(series, regressors, kept), repetition_time, kept)
        knees = fit_spectrum(run, regressors).knees
        found.append([knees.first, knees.second, knees.first_error, knees.second_error])
    return np.array(found, float)


def median_error(found, truth):
    """A knee that was not reported counts as a miss."""
    return np.median(np.nan_to_num(np.abs(found / truth - 1), nan=np.inf))


@pytest.mark.parametrize("scan", [(0.7, 500), (2.0, 150), (3.0, 120)])
@pytest.mark.parametrize("floor, denoised", [(0, False), (0.1, True)])
def test_one_knee_is_recovered_and_no_second_invented(scan, floor, denoised):
    found = fit_many(plain, *scan, denoised=denoised, floor=floor, parcels=100)
    assert median_error(found[:, 0], 0.04) < 0.15
    assert np.isfinite(found[:, 1]).mean() <= 0.1


@pytest.mark.parametrize("scan", [(0.7, 500), (2.0, 250)])
@pytest.mark.parametrize("bend", [-1.5, 1.2])
def test_two_knees_are_recovered_after_denoising(scan, bend):
    found = fit_many(lambda f: bent(f, 0.04, 0.1, bend), *scan, runs=5, denoised=True)
    assert median_error(found[:, 0], 0.04) < 0.15
    assert median_error(found[:, 1], 0.1) < 0.15


def test_with_correlated_parcels_the_stated_error_is_the_true_one():
    found = fit_many(plain, 2.0, 250, runs=40, denoised=True, floor=0.1, networks=7, parcels=100)
    assert median_error(found[:, 0], 0.04) < 0.15
    assert np.isfinite(found[:, 1]).mean() <= 0.1
    assert 0.6 < np.nanstd(np.log(found[:, 0] / 0.04) / found[:, 2]) < 1.5


def test_ignoring_the_regressors_would_raise_the_knee():
    rng = np.random.default_rng(0)
    regressors = default_regressors(rng, 150, 2.0)
    run = as_run(denoise(simulate(rng, plain, 150, 2.0), regressors, np.ones(150, bool)), 2.0)
    assert fit_spectrum(run, regressors).knees.first == pytest.approx(0.04, rel=0.15)
    assert fit_spectrum(run).knees.first > 0.05


def test_censoring_is_allowed_for():
    rng = np.random.default_rng(0)
    kept = censor(rng, 300, 0.35)
    series = simulate(rng, plain, 300, 2.0, parcels=400, floor=0.2)
    run = as_run(denoise(series, np.empty((300, 0)), kept), 2.0, kept)
    allowed, ignored = fit_spectrum(run), fit_spectrum(replace(run, kept=np.ones(300, bool)))
    assert allowed.knees.first == pytest.approx(0.04, rel=0.1)
    assert allowed.knees.second is None
    truth = fit_spectrum(as_run(series, 2.0)).exponents(COHORT)
    assert allowed.exponents(COHORT) == pytest.approx(truth, abs=0.15)
    assert ignored.exponents(COHORT) != pytest.approx(truth, abs=0.15)


@pytest.mark.parametrize("scan", [(0.8, 400), (2.0, 150)], ids=["whole peak", "flank"])
def test_breathing_is_not_taken_for_a_knee(scan):
    found = fit_many(lambda f: plain(f) + breathing(f), *scan, runs=6, floor=0.1)
    assert median_error(found[:, 0], 0.04) < 0.15
    assert np.isnan(found[:, 1]).all()


@pytest.mark.parametrize("power", [np.ones_like, lambda f: 1 / (f + 1e-3)], ids=["white", "pink"])
def test_a_spectrum_without_a_knee_is_given_none(power):
    assert np.isfinite(fit_many(power, 1.0, 400, parcels=100)[:, 0]).mean() <= 0.1


@pytest.mark.parametrize("scale, offset", [(1e-20, 0), (100, 0), (1e20, 0), (1, 1000)])
def test_knees_do_not_move_with_the_signals_units(scale, offset):
    series = simulate(np.random.default_rng(0), lambda f: bent(f, 0.04, 0.1, -1.5), 250, 2.0)
    expected = asdict(fit_spectrum(as_run(series, 2.0)).knees)
    assert expected["second"]
    found = asdict(fit_spectrum(as_run(scale * series + offset, 2.0)).knees)
    assert found == pytest.approx(expected, rel=1e-3)


def test_r_squared_and_exponents():
    series = simulate(np.random.default_rng(0), lambda f: (f + 1e-3) ** -1.0, 400, 2.0)
    fit = fit_spectrum(as_run(series, 2.0))
    assert list(fit.exponents(COHORT).values()) == pytest.approx([-1, -1, -1], abs=0.15)
    assert fit.exponents((0.011, 0.11))["ultralow"] is None
    fitted = np.isfinite(fit.lorentzian)
    explained = np.corrcoef(np.log([fit.power[fitted], fit.lorentzian[fitted]]))[0, 1] ** 2
    assert fit.lorentzian_r2 == pytest.approx(explained, abs=0.01)
    assert fit.spline_r2 >= fit.lorentzian_r2


def test_cuts_move_from_the_cohorts_to_the_runs_own_as_the_error_shrinks():
    assert choose_cutoffs(NO_KNEES, COHORT) == COHORT
    cuts = [
        choose_cutoffs(replace(NO_KNEES, first=0.03, first_error=error), COHORT)[0]
        for error in (10, 0.2, 0.001)
    ]
    assert cuts == pytest.approx([0.057, np.sqrt(0.057 * 0.03), 0.03], rel=1e-3)


def test_a_users_cuts_must_leave_each_band_three_bins():
    check_cutoffs(NO_KNEES, (0.02, 0.03))
    for cutoffs_hz in [(0.01, 0.1), (0.05, 0.055), (0.05, 0.245), (0.1, 0.05), (np.nan, 0.1)]:
        with pytest.raises(InputError, match=r"0\.005 to 0\.25 Hz"):
            check_cutoffs(NO_KNEES, cutoffs_hz)


def test_a_run_without_signal_or_too_short_is_refused():
    with pytest.raises(InputError, match="No parcel"):
        fit_spectrum(as_run(np.full((100, 3), np.nan), 2.0))
    with pytest.raises(InputError, match="15 usable volumes"):
        fit_spectrum(as_run(np.random.default_rng(0).random((15, 3)), 2.0))


KINDS = {
    "white": lambda noise, seconds: noise,
    "walk": lambda noise, seconds: noise.cumsum(axis=0),
    "rising": lambda noise, seconds: np.diff(noise, 3, axis=0, prepend=noise[:1].repeat(3, 0)),
    "tone": lambda noise, seconds: np.sin(np.arange(len(noise))[:, None] * np.pi / 4 + noise[0]),
    "spike": lambda noise, seconds: noise * (np.arange(len(noise)) == 0)[:, None],
    "flicker": lambda noise, seconds: noise[0] * (-1) ** np.arange(len(noise))[:, None],
    "filtered": lambda noise, seconds: ideal(noise, seconds, (0.01, 0.08)) + 1e-4 * noise,
}


@pytest.mark.filterwarnings("error")
@settings(max_examples=200)
@given(
    volumes=st.integers(1, 150) | st.integers(1, 1500),
    parcels=st.integers(1, 12),
    repetition_time=st.floats(0.05, 12),
    exponent=st.integers(-25, 25),
    kind=st.sampled_from(sorted(KINDS)),
    regressor_count=st.sampled_from([0, 0, 5, 40]),
    censored=st.sampled_from([0, 0, 0.5]),
    pass_band=st.none() | st.tuples(*2 * [st.none() | st.floats(0, 1)]),
)
def test_any_run_gives_finite_results_or_a_refusal(
    volumes, parcels, repetition_time, exponent, kind, regressor_count, censored, pass_band
):
    rng = np.random.default_rng(volumes)
    series = KINDS[kind](rng.standard_normal((volumes, parcels)), repetition_time)
    regressors = rng.standard_normal((volumes, regressor_count)).cumsum(axis=0)
    kept = censor(rng, volumes + 2, censored)[:volumes]
    kept[-1] = True
    try:
        series = denoise(series * 10.0**exponent, regressors, kept)
        fit = fit_spectrum(as_run(series, repetition_time, kept), regressors, pass_band)
        cutoffs_hz = choose_cutoffs(fit.knees, COHORT)
    except InputError:
        return
    knees = fit.knees
    numbers = [
        asdict(knees),
        cutoffs_hz,
        fit.lorentzian_r2,
        fit.spline_r2,
        fit.exponents(cutoffs_hz),
    ]
    json.dumps(numbers, allow_nan=False)
    assert np.isfinite(fit.power).all()
    assert not np.isinf([fit.lorentzian, fit.spline, fit.restored]).any()
    assert knees.highest <= 0.5 / repetition_time
    assert np.histogram(fit.frequencies, [knees.lowest, *cutoffs_hz, knees.highest])[0].min() >= 3
    check_cutoffs(knees, cutoffs_hz)
    for knee in (knees.first, knees.second):
        assert knee is None or knees.lowest < knee < knees.highest
