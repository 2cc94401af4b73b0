"""Matrices of parcels and of networks, a panel for each key."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bids_app.atlases.parcels import Parcels
from bids_app.reports.drawings.canvas import COLUMN, INK, PAGE, Canvas, Drawing
from bids_app.reports.drawings.network_colours import network_colours
from bids_app.reports.drawings.panels import GAP, NAME_ROW, margin, name_cells, name_rows, panels
from bids_app.reports.participant.charts import MISSING_IF_SIGNED, Colours, arrange

# Up to so many parcels are named one by one.
MOST_NAMED = 30
# A larger matrix is drawn as the means of square blocks: print shows no more.
_MOST_PIXELS = 500


def draw_matrices(
    matrices: Mapping[str, np.ndarray], parcels: Parcels, colours: Colours, label: str
) -> Drawing:
    """(parcels, parcels) by key, ordered by network, on one scale that `label` names.

    A few parcels are named themselves, and many by their networks.
    """
    arrangement, count = arrange(parcels), len(parcels.names)
    order, by_network = arrangement.order, network_colours(parcels.networks)
    named = arrangement.blocks
    if count <= MOST_NAMED:
        named = {parcels.names[parcel]: (row, row + 1) for row, parcel in enumerate(order)}
    left = margin(list(named)) + 10
    side, bottom = max(_side(len(matrices), left), NAME_ROW * count * (count <= MOST_NAMED)), 0.0
    canvas = Canvas(COLUMN if len(matrices) == 1 and left + side < COLUMN else PAGE)
    for key, x, y in panels(canvas, list(matrices), left, (side, side), 0):
        shown = _coarse(matrices[key][np.ix_(order, order)])
        canvas.picture(colours.picture(shown), x, y, side, side)
        borders = ""
        for name, span in arrangement.blocks.items():
            start, end = np.multiply(span, side / count).round(2)
            strips = f"M{x + start:.2f} {y + side + 2:.1f}H{x + end:.2f}"
            if x == left:
                strips += f"M{x - 2:.1f} {y + start:.2f}V{y + end:.2f}"
            canvas.stroke(strips, by_network[name], 2.5)
            borders += f"M{x + end:.2f} {y:.1f}v{side:.1f}M{x:.1f} {y + end:.2f}h{side:.1f}"
        if len(arrangement.blocks) * NAME_ROW <= 1.5 * side:
            canvas.stroke(borders, INK, 0.2)
        canvas.stroke(f"M{x:.1f} {y:.1f}h{side:.1f}v{side:.1f}h{-side:.1f}z", INK, 0.4)
        if x == left and named:
            name_rows(canvas, named, x - 4, y, side)
        elif x == left:
            canvas.upright(x - 7, y + side / 2, "Parcels")
        bottom = y + side
    if named is not arrangement.blocks:
        bottom = canvas.legend(left, bottom + 11, by_network, False) - 11
    canvas.colour_bar(colours, (left + canvas.width) / 2, bottom + 10, label)
    return canvas.finish(bottom + 40)


def draw_network_pairs(
    by_key: Mapping[str, pd.DataFrame], alpha: float, symmetric: bool, label: str
) -> Drawing:
    """Each key's rows of `networks.tsv`, with a dot where q is under `alpha`."""
    tests = pd.concat(by_key.values())
    names = pd.Index(sorted({*tests["source"], *tests["target"]}))
    colours, left = Colours.diverging(tests["cohens_d"].to_numpy(), 100), margin(names.tolist()) + 4
    side = min(_side(len(by_key), left), 16 * len(names))
    side = max(side, NAME_ROW * len(names))
    cell, bottom = side / len(names), 0.0
    fits_column = len(by_key) * (side + GAP) + left <= COLUMN + GAP
    canvas = Canvas(COLUMN if fits_column else PAGE)
    for key, x, y in panels(canvas, list(by_key), left, (side, side), left):
        rows = by_key[key]
        if symmetric:
            mirrored = rows.rename(columns={"source": "target", "target": "source"})
            rows = pd.concat([rows, mirrored[rows["source"] != rows["target"]]])
        across, down = (names.get_indexer(rows[end]) * cell for end in ("target", "source"))
        cells: dict[str, str] = {}
        for a, d, colour in zip(across, down, colours.of(rows["cohens_d"].to_numpy()), strict=True):
            square = f"M{x + a:.2f} {y + d:.2f}h{cell:.2f}v{cell:.2f}h{-cell:.2f}z"
            cells[colour] = cells.get(colour, "") + square
        canvas.add("rect", x=x, y=y, width=side, height=side, fill=MISSING_IF_SIGNED)
        for colour, path in cells.items():
            canvas.add("path", d=path, fill=colour, stroke="#fff", stroke_width=0.3)
        for row in np.flatnonzero(rows["q"] < alpha):
            canvas.dot((x + across[row] + cell / 2, y + down[row] + cell / 2), 1.5, INK)
        labels = names.tolist() if x == left else []
        name_cells(canvas, labels, dict(enumerate(names)), (x, y, y + side), (cell, cell))
        bottom = y + side + left
    used = min(canvas.width - left, len(by_key) * (side + GAP))
    canvas.colour_bar(colours, max(left + used / 2, 75), bottom + 2, label)
    return canvas.finish(bottom + 32)


def _side(count: int, left: float) -> float:
    """Of a panel, where up to four share a row."""
    if count == 1:
        return COLUMN - left - 3
    columns = count if count <= 4 else 3
    return min((PAGE - left - 3 + GAP) / columns - GAP, 190)


def _coarse(matrix: np.ndarray) -> np.ndarray:
    if len(matrix) <= _MOST_PIXELS:
        return matrix
    starts = np.linspace(0, len(matrix), _MOST_PIXELS, endpoint=False).astype(int)
    sums, counts = (
        np.add.reduceat(np.add.reduceat(part, starts), starts, axis=1)
        for part in (np.nan_to_num(matrix), np.isfinite(matrix).astype(float))
    )
    return sums / np.where(counts > 0, counts, np.nan)
