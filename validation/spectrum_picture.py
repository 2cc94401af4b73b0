"""The README's picture: a simulated run's spectrum with our fit, its two knees and three bands.

Run as `python -m validation.spectrum_picture`.
"""

from pathlib import Path

import numpy as np

from bids_app.reports.drawings.canvas import FAINT, INK, Canvas
from bids_app.reports.page import BAND_COLOURS
from bids_app.reports.participant.charts import Axis, line
from bids_app.signals.bands import split_bands
from bids_app.signals.knees import USUAL_KNEES, choose_cutoffs, fit_spectrum
from bids_app.signals.run import BANDS
from validation import spectra

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "spectrum-bands.svg"
KNEES_HZ, BEND, VOLUMES, SECONDS = (0.04, 0.13), 1.7, 600, 1.0
SHOWN_SECONDS = 200
TOP, BOTTOM = 16, 126


def main():
    def power(frequencies):
        return spectra.bent(frequencies, *KNEES_HZ, BEND)

    series = spectra.simulate(np.random.default_rng(0), power, VOLUMES, SECONDS)
    fit = fit_spectrum(spectra.as_run(series, SECONDS))
    cutoffs = choose_cutoffs(fit.knees, USUAL_KNEES)
    canvas = Canvas(440)
    draw_spectrum(canvas, fit, cutoffs)
    draw_bands(
        canvas, split_bands(series[:, :1], SECONDS, cutoffs)[:, : int(SHOWN_SECONDS / SECONDS), 0]
    )
    PICTURE.write_bytes(canvas.finish(BOTTOM + 26).svg)
    print(
        f"Planted knees at {KNEES_HZ} Hz; found {fit.knees.first:.3f} and {fit.knees.second:.3f}."
    )


def draw_spectrum(canvas, fit, cutoffs):
    shown = np.isfinite(fit.spline)
    hertz, measured, fitted = fit.frequencies[shown], fit.power[shown], fit.spline[shown]
    x = Axis(hertz[0], hertz[-1], 32, 250, log=True)
    y = Axis(measured.min() / 1.3, measured.max() * 1.5, BOTTOM, TOP, log=True)
    borders = x.place(np.array([x.low, *cutoffs, x.high]))
    for band, left, right in zip(BANDS, borders, borders[1:], strict=False):
        box = {"x": left, "y": TOP, "width": right - left, "height": BOTTOM - TOP}
        canvas.add("rect", **box, fill=BAND_COLOURS[band], fill_opacity=0.12)
        canvas.title((left + right) / 2, TOP - 7, band, right - left)
    canvas.stroke(line(x, y, hertz, measured), "#8b949e", 0.7)
    canvas.stroke(line(x, y, hertz, fitted), INK, 1.3)
    for name, knee in (("first knee", fit.knees.first), ("second knee", fit.knees.second)):
        across, up = float(x.place(knee)), float(y.place(np.interp(knee, hertz, fitted)))
        canvas.dot((across, up), 3.2, "#d95f02")
        canvas.text(across + 6, up - 6, name)
    canvas.legend(40, BOTTOM - 9, {"measured": "#8b949e", "fit": INK}, True)
    canvas.x_axis(x, BOTTOM, "Frequency (Hz)", 8)
    canvas.y_axis(y, x.start, "Power", 6)


def draw_bands(canvas, bands):
    seconds = SECONDS * np.arange(bands.shape[1])
    x, row, reach = Axis(0, SHOWN_SECONDS, 272, 428), (BOTTOM - TOP) / 3, np.abs(bands).max()
    canvas.text(
        (x.start + x.end) / 2, TOP - 7, "One parcel's signal in each band", "middle", fill=FAINT
    )
    for number, (band, signal) in enumerate(zip(BANDS, bands, strict=True)):
        y = Axis(-reach, reach, TOP + row * (number + 1), TOP + row * number)
        canvas.stroke(line(x, y, seconds, signal), BAND_COLOURS[band], 0.9)
    canvas.x_axis(x, BOTTOM, "Time (s)")


if __name__ == "__main__":
    main()
