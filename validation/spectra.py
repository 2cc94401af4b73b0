"""Simulated parcel series whose knees are known, and the filters that users apply to them."""

import numpy as np
from scipy import signal

from bids_app.signals.run import Run


def lorentzian(frequencies, first, steepness=2.0):
    return 1 / (1 + (frequencies / first) ** steepness)


def bent(frequencies, first, second, bend):
    """A Lorentzian whose slope changes by `bend` at `second`."""
    return lorentzian(frequencies, first) * np.maximum(frequencies / second, 1) ** bend


def breathing(frequencies):
    """A broad peak at 18 breaths a minute, three tenths as high as the plateau."""
    return 0.3 * np.exp(-0.5 * ((frequencies - 0.3) / 0.03) ** 2)


def simulate(rng, power, volumes, repetition_time, parcels=200, floor=0.0, networks=0):
    """(volumes, parcels) Gaussian series with spectrum `power(f) + floor`.

    They are cut from a longer series, so their ends do not meet. With `networks`, signals correlate
    at 0.6 within a network and 0.3 between two; the floor stays independent.
    """
    length = 2 * volumes
    amplitude = np.sqrt(power(np.fft.rfftfreq(length, repetition_time)))[:, None]
    white = rng.standard_normal((length, parcels))
    if networks:
        shared = rng.standard_normal((length, networks + 1))
        member = np.arange(parcels) % networks
        white = 0.4**0.5 * white + 0.3**0.5 * (shared[:, member] + shared[:, -1:])
    series = np.fft.irfft(np.fft.rfft(white, axis=0) * amplitude, length, axis=0)[:volumes]
    return series + floor**0.5 * rng.standard_normal(series.shape)


def butterworth(series, repetition_time, band, order=2):
    """Band-pass forwards and backwards; order 2 is XCP-D's default."""
    sections = signal.butter(order, band, "bandpass", fs=1 / repetition_time, output="sos")
    return signal.sosfiltfilt(sections, series, axis=0, padtype="constant", padlen=len(series) - 1)


def ideal(series, repetition_time, band):
    """Band-pass by zeroing Fourier coefficients."""
    frequencies = np.fft.rfftfreq(len(series), repetition_time)[:, None]
    passed = (frequencies >= band[0]) & (frequencies <= band[1])
    return np.fft.irfft(np.fft.rfft(series, axis=0) * passed, len(series), axis=0)


def censor(rng, volumes, share):
    """(volumes,) bool with about `share` false, in stretches of three, and both ends true."""
    starts = rng.random(volumes) < 1 - (1 - share) ** (1 / 3)
    kept = np.convolve(starts, np.ones(3), "same") == 0
    kept[[0, -1]] = True
    return kept


def as_run(series, repetition_time, kept=None):
    labels = tuple(str(index) for index in range(series.shape[1]))
    kept = np.ones(len(series), bool) if kept is None else kept
    return Run(series.astype(np.float32), repetition_time, labels, None, kept)
