import numpy as np
import pytest
from scipy import signal, stats

from bids_app.signals.denoise import cosine_drifts, denoise
from bids_app.signals.spectrum import measure_spectrum
from validation.spectra import as_run, censor, lorentzian, simulate


@pytest.mark.parametrize("volumes", [150, 151])
def test_power_is_scipys_periodogram_of_the_covered_z_scored_parcels(volumes):
    series = np.random.default_rng(0).standard_normal((volumes, 5)).cumsum(axis=0)
    series[:, 4] = np.nan
    spectrum = measure_spectrum(as_run(series, 2.0))
    frequencies, density = signal.periodogram(stats.zscore(series[:, :4]), fs=0.5, axis=0)
    inner = (frequencies > 0) & (frequencies < 0.2499)
    np.testing.assert_allclose(spectrum.bin_frequencies, frequencies[inner])
    np.testing.assert_allclose(spectrum.bin_power, density[inner].mean(axis=1) / 4, rtol=1e-4)
    np.testing.assert_allclose(spectrum.transfer, np.eye(len(spectrum.power)), atol=1e-12)


@pytest.mark.parametrize("volumes, tolerance", [(61, 1e-9), (600, 0.06)])
def test_transfer_matches_the_denoising_written_out_as_a_matrix(volumes, tolerance):
    rng = np.random.default_rng(1)
    regressors = np.hstack([rng.standard_normal((volumes, 8)).cumsum(0), cosine_drifts(volumes, 2)])
    kept = censor(rng, volumes, 0.2)
    spectrum = measure_spectrum(as_run(rng.normal(size=(volumes, 3)), 2.0, kept), regressors)

    fourier = np.fft.fft(np.eye(volumes), norm="ortho")
    exact = np.abs(fourier @ denoise(np.eye(volumes), regressors, kept) @ fourier.conj()) ** 2
    expected = exact @ lorentzian(np.abs(np.fft.fftfreq(volumes, 2.0)), 0.04)
    bins = spectrum.bin_frequencies
    expected = np.interp(spectrum.frequencies, bins, expected[1 : len(bins) + 1])
    ours = spectrum.transfer @ lorentzian(spectrum.frequencies, 0.04)
    assert np.sqrt(np.mean(np.log(ours / expected) ** 2)) < tolerance


@pytest.mark.parametrize("networks", [0, 7])
def test_variance_matches_the_scatter_between_runs(networks):
    rng = np.random.default_rng(2)
    spectra = [
        measure_spectrum(
            as_run(simulate(rng, lambda f: lorentzian(f, 0.04), 150, 2, 60, 0.1, networks), 2)
        )
        for _ in range(60)
    ]
    scatter = np.log([spectrum.power for spectrum in spectra]).var(axis=0)
    stated = np.mean([spectrum.variance for spectrum in spectra], axis=0)
    assert 0.75 < np.median(stated / scatter) < 1.33
