import numpy as np
import pytest

from bids_app.errors import InputError
from bids_app.signals.denoise import interpolate_censored
from bids_app.signals.knees import check_cutoffs, choose_cutoffs, fit_spectrum
from validation.spectra import (
    as_run,
    bent,
    breathing,
    butterworth,
    censor,
    ideal,
    lorentzian,
    simulate,
)

SCANS = [(0.8, 600), (2.0, 200), (3.0, 120)]


def resting(repetition_time, volumes, power=lambda f: lorentzian(f, 0.04), floor=0.1):
    rng = np.random.default_rng(volumes)
    return simulate(rng, power, volumes, repetition_time, 100, floor, networks=7)


@pytest.mark.parametrize("repetition_time, volumes", SCANS)
@pytest.mark.parametrize("band_pass", [butterworth, ideal])
@pytest.mark.parametrize("band", [(0.01, 0.08), (0.01, 0.1), (0.03, 0.08)])
@pytest.mark.parametrize("stated", [False, True])
def test_knees_and_cuts_stay_inside_a_pass_band(repetition_time, volumes, band_pass, band, stated):
    series = band_pass(resting(repetition_time, volumes), repetition_time, band)
    knees = fit_spectrum(as_run(series, repetition_time), pass_band=band if stated else None).knees
    assert knees.highest == pytest.approx(band[1], rel=0 if stated else 0.15)
    assert knees.lowest == pytest.approx(band[0], abs=0.005)
    for frequency in (knees.first, knees.second, *choose_cutoffs(knees, (0.057, 0.11))):
        assert frequency is None or band[0] < frequency < band[1]
    with pytest.raises(InputError, match="holds signal from"):
        check_cutoffs(knees, (0.057, 0.11))


@pytest.mark.parametrize("filled", ["before filtering", "after filtering"])
def test_a_band_pass_is_found_in_a_censored_run(filled):
    kept = censor(np.random.default_rng(0), 200, 0.2)
    series = butterworth(interpolate_censored(resting(2.0, 200), kept), 2.0, (0.01, 0.08))
    if filled == "after filtering":
        series = interpolate_censored(series, kept)
    assert fit_spectrum(as_run(series, 2.0, kept)).knees.highest == pytest.approx(0.08, rel=0.2)


def test_data_narrower_than_their_sidecar_says_decide():
    series = ideal(resting(2.0, 200), 2.0, (0.01, 0.08))
    knees = fit_spectrum(as_run(series, 2.0), pass_band=(0.01, 0.2)).knees
    assert knees.highest == pytest.approx(0.08, rel=0.05)


@pytest.mark.parametrize("stated", [None, (0.03, None)])
def test_a_high_pass_alone_raises_the_lower_cut(stated):
    series = ideal(resting(2.0, 300), 2.0, (0.03, 1))
    knees = fit_spectrum(as_run(series, 2.0), pass_band=stated).knees
    assert (knees.lowest, knees.highest) == (pytest.approx(0.03, abs=0.003), 0.25)
    assert choose_cutoffs(knees, (0.02, 0.11))[0] > 0.033


@pytest.mark.parametrize("repetition_time, volumes", SCANS)
@pytest.mark.parametrize(
    "power",
    [
        lambda f: lorentzian(f, 0.01),
        lambda f: bent(f, 0.03, 0.08, -2),
        lambda f: 1 / (f**2 + 1e-6),
        lambda f: lorentzian(f, 0.04) + 30 * breathing(f),
        lambda f: lorentzian(f, 0.04) + 100 * (abs(f - 0.05) < 0.002),
        np.ones_like,
    ],
    ids=["slow", "steep", "drift", "breathing", "task", "white"],
)
def test_unfiltered_series_raise_no_alarm(repetition_time, volumes, power):
    series = resting(repetition_time, volumes, power, floor=0)
    knees = fit_spectrum(as_run(series, repetition_time)).knees
    assert knees.highest == 0.5 / repetition_time
    assert knees.lowest < 0.01
