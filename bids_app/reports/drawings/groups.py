"""Values by group, a row for each: the distributions behind findings, and the spectra."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bids_app.reports.drawings.canvas import (
    COLUMN,
    FAINT,
    INK,
    PAGE,
    RULE,
    Canvas,
    Drawing,
    polyline,
)
from bids_app.reports.drawings.lettering import LINE, shortened, width_of, wrapped
from bids_app.reports.page import BAND_COLOURS
from bids_app.reports.participant.charts import Axis
from bids_app.signals.run import BANDS
from bids_app.stats.distributions import DENSITIES, FEWEST_SHOWN

# The room of a group's name, between panels, and of a group's size.
_LONGEST_NAME, _GAP, _COUNT = 130, 16, 28
_SECOND = "#d95f02"
_FILLS = ("#b9c2cb", "#e9b872", "#8fc7b8", "#c3a6d3", "#9dbde0", "#d9a3a3", "#c4cc8a", "#c9b299")
_SPECTRAL = {
    "Knees (Hz)": {"knee1_hz": ("first", INK), "knee2_hz": ("second", _SECOND)},
    "Cut-offs (Hz)": {"cut1_hz": ("first", INK), "cut2_hz": ("second", _SECOND)},
    "Spectral exponent": {f"exponent_{band}": (band, BAND_COLOURS[band]) for band in BANDS},
}


def draw_distributions(panels: Sequence[tuple[Sequence[str], pd.DataFrame]], label: str) -> Drawing:
    """Each panel is the lines of a title, and the rows of `distributions.tsv` for one finding."""
    names = panels[0][1]["group"].tolist()
    left = min(max(map(width_of, names)), _LONGEST_NAME) + 10
    canvas = Canvas(COLUMN if len(panels) == 1 and left < 90 else PAGE)
    width = min((canvas.width - left) / len(panels), 240) - _GAP
    titles = [[part for line in title for part in _broken(line, width + 10)] for title, _ in panels]
    top, row = LINE * max(map(len, titles)) + 5, 32 if len(names) <= 4 else 24
    middles, bottom = top + row * (np.arange(len(names)) + 0.5), top + row * len(names) + 2
    for name, y in zip(names, middles, strict=True):
        lines = wrapped(name, _LONGEST_NAME)
        canvas.lines(left - 7, y - LINE * (len(lines) - 1) / 2, lines, "end")
    for number, (title, (_, groups)) in enumerate(zip(titles, panels, strict=True)):
        start = left + number * (width + _GAP)
        x = _axis(groups[["mean", "q05", "q25", "q75", "q95"]], start, start + width - _COUNT)
        canvas.text(start + width / 2, 6, title[0], "middle", font_weight="bold")
        canvas.lines(start + width / 2, 6 + LINE, title[1:], "middle")
        _grid(canvas, x, top, bottom, 4)
        widest = groups[list(DENSITIES)].max(axis=None)
        for position, (_, group) in enumerate(groups.iterrows()):
            fill, y = _FILLS[position % len(_FILLS)], middles[position]
            _draw_group(canvas, group, x, y, (row / 2 - 2) / widest, fill)
        canvas.x_axis(x, bottom, label, 4)
    return canvas.finish(bottom + 25)


def draw_spectra(table: pd.DataFrame) -> Drawing:
    """Medians and quartiles from the rows of `spectra.tsv`, which all have enough people."""
    groups = pd.MultiIndex.from_frame(table[["by", "group"]].drop_duplicates())
    names = [shortened(name or "everyone", _LONGEST_NAME) for _, name in groups]
    left, row = max(map(width_of, names)) + 10, 12 if len(names) > 4 else 16
    sections = pd.factorize(groups.get_level_values("by"))[0]
    middles = 16 + row * (np.arange(len(groups)) + 0.5) + 5 * sections
    canvas, width, bottom = Canvas(), (PAGE - left) / len(_SPECTRAL) - _GAP, middles[-1] + row
    for y in middles[1::2]:
        canvas.add("rect", x=0, y=y - row / 2, width=PAGE, height=row, fill="#f4f6f8")
    for name, y in zip(names, middles, strict=True):
        canvas.text(left - 7, y, name, "end")
    is_hertz = table["quantity"].str.endswith("_hz")
    for number, (title, series) in enumerate(_SPECTRAL.items()):
        start, alike = left + number * (width + _GAP), is_hertz == title.endswith("(Hz)")
        x = _axis(table.loc[alike, ["q25", "q75"]], start, start + width)
        _grid(canvas, x, 15, bottom, 5)
        for position, (quantity, (_, colour)) in enumerate(series.items()):
            own = table[table["quantity"] == quantity]
            heights = middles[groups.get_indexer(pd.MultiIndex.from_frame(own[["by", "group"]]))]
            heights = heights + row / 4 * (position - (len(series) - 1) / 2)
            places = x.place(own[["q25", "median", "q75"]].to_numpy(float))
            for (low, median, high), y in zip(places, heights, strict=True):
                canvas.stroke(f"M{low} {y:.1f}H{high}", colour, 0.8)
                canvas.dot((median, y), 1.9, colour)
        canvas.legend(start, 7, dict(series.values()), False)
        canvas.x_axis(x, bottom, title)
    return canvas.finish(bottom + 25)


def _broken(line: str, room: float) -> list[str]:
    """Between two names first, and then within them."""
    if width_of(line) <= room:
        return [line]
    first, between, second = line.partition(" and ")
    return [*wrapped(first, room), *(wrapped(f"and {second}", room) if between else ())]


def _draw_group(
    canvas: Canvas, group: pd.Series, x: Axis, y: float, scale: float, fill: str
) -> None:
    """`scale` is the points of half a violin's height for each unit of density."""
    if group["n"] < FEWEST_SHOWN:
        canvas.text(x.start + 2, y, f"under {FEWEST_SHOWN} people: not shown", fill=FAINT)
        return
    half, densities = 5.0, group[list(DENSITIES)].to_numpy(float) * scale
    if np.isfinite(densities).all():
        across = x.place(np.linspace(group["q05"], group["q95"], len(densities)))
        outline = np.column_stack(
            [np.r_[across, across[::-1]], y + np.r_[densities, -densities[::-1]]]
        )
        canvas.add("path", d=polyline(outline) + "z", fill=fill)
        canvas.stroke(f"M{across[0]} {y}H{across[-1]}")
        half, fill = 3, "#fff"
    low, median, high, mean = x.place(group[["q25", "median", "q75", "mean"]].to_numpy(float))
    box = {"x": low, "y": y - half, "width": high - low, "height": 2 * half}
    canvas.add("rect", **box, fill=fill, stroke=INK, stroke_width=0.5)
    canvas.stroke(f"M{median} {y - half}v{2 * half}", INK, 1.1)
    canvas.dot((mean, y), 1.6, INK)
    canvas.text(x.end + 1, y, f"n = {group['n']:,.0f}", fill=FAINT)


def _axis(values: pd.DataFrame, start: float, end: float) -> Axis:
    low, high = np.nan_to_num([values.min(axis=None), values.max(axis=None)])
    reach = (high - low) or abs(high) or 1
    return Axis(low - 0.05 * reach, high + 0.05 * reach, start, end)


def _grid(canvas: Canvas, x: Axis, top: float, bottom: float, most: int) -> None:
    canvas.stroke("".join(f"M{place} {top}V{bottom}" for place, _ in x.ticks(most)), RULE, 0.3)
