"""The README's picture: a simulated run's spectrum with our fit, its two knees and three bands.

Run as `python -m validation.spectrum_picture`.
"""

from pathlib import Path

import numpy as np

from bids_app.reports.figure import ReportFigure
from bids_app.reports.page import BAND_COLOURS
from bids_app.reports.plotting.style import FAINT, INK, Grid, JournalFigure, journal_style
from bids_app.signals.bands import split_bands
from bids_app.signals.knees import DEFAULT_KNEES, choose_cutoffs, fit_spectrum
from bids_app.signals.run import BANDS
from validation import spectra

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "spectrum-bands.svg"
KNEES_HZ, BEND, VOLUMES, SECONDS = (0.04, 0.13), 1.7, 600, 1.0
SHOWN_SECONDS = 200


@journal_style()
def main():
    def power(frequencies):
        return spectra.bent(frequencies, *KNEES_HZ, BEND)

    series = spectra.simulate(np.random.default_rng(0), power, VOLUMES, SECONDS)
    fit = fit_spectrum(spectra.as_run(series, SECONDS))
    cutoffs = choose_cutoffs(fit.knees, DEFAULT_KNEES)
    figure = JournalFigure(440)
    left, right = figure.add_panels(2, Grid((188, 110), 2, gap=18, sides=(34, 12), ends=(15, 26)))
    plot_spectrum(left, fit, cutoffs)
    bands = split_bands(series[:, :1], SECONDS, cutoffs)
    plot_bands(right, bands[:, : int(SHOWN_SECONDS / SECONDS), 0])
    PICTURE.write_bytes(ReportFigure.render(figure, PICTURE.stem, "").svg)
    print(
        f"Planted knees at {KNEES_HZ} Hz; found {fit.knees.first:.3f} and {fit.knees.second:.3f}."
    )


def plot_spectrum(axes, fit, cutoffs):
    shown = np.isfinite(fit.spline)
    hertz, measured, fitted = fit.frequencies[shown], fit.power[shown], fit.spline[shown]
    borders, on_top = [hertz[0], *cutoffs, hertz[-1]], axes.get_xaxis_transform()
    for band, low, high in zip(BANDS, borders, borders[1:], strict=False):
        axes.axvspan(low, high, color=BAND_COLOURS[band], alpha=0.12, linewidth=0)
        font = {"color": BAND_COLOURS[band], "weight": "bold", "size": 8}
        axes.text(np.sqrt(low * high), 1.04, band, ha="center", transform=on_top, **font)
    axes.loglog(hertz, measured, color="#8b949e", linewidth=0.7, label="measured")
    axes.loglog(hertz, fitted, color=INK, linewidth=1.3, label="fit")
    for name, knee in (("first knee", fit.knees.first), ("second knee", fit.knees.second)):
        place = knee, np.interp(knee, hertz, fitted)
        axes.plot(*place, "o", color="#d95f02", mec="white", mew=0.4)
        axes.annotate(name, place, (5, 4), textcoords="offset points")
    axes.set(xlim=hertz[[0, -1]], xlabel="Frequency (Hz)", ylabel="Power")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.minorticks_off()
    axes.legend(loc="lower left", ncols=2)


def plot_bands(axes, bands):
    seconds, spacing = SECONDS * np.arange(bands.shape[1]), 2 * np.abs(bands).max()
    for row, (band, signal) in enumerate(zip(BANDS, bands, strict=True)):
        axes.plot(seconds, signal - row * spacing, color=BAND_COLOURS[band], linewidth=0.9)
    axes.set(xlim=(0, SHOWN_SECONDS), yticks=[], xlabel="Time (s)")
    axes.set_title("One parcel's signal in each band", size=7, color=FAINT, pad=4)
    axes.spines["left"].set_visible(False)


if __name__ == "__main__":
    main()
