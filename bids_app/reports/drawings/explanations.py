"""The mean of each output that explains a model's scores."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from bids_app.atlases.parcels import Parcels
from bids_app.measures import Output
from bids_app.reports.drawings.canvas import COLUMN, PAGE, Canvas, Drawing
from bids_app.reports.drawings.matrices import MOST_NAMED, draw_matrices
from bids_app.reports.drawings.panels import GAP, NAME_ROW, margin, name_cells, name_rows, panels
from bids_app.reports.page import DOWN, UP
from bids_app.reports.participant.charts import DIVERGING, HEAT, Axis, Colours, arrange

MOST_KEYS = 12
_SCALE = "relative to the panel's own range"


def draw_explanation(mean: Output, parcels: Parcels) -> Drawing | None:
    """A panel for each key, over the parcels that have any value.

    Each panel is divided by its own range: a model may fix the sizes of its parts in advance, so
    they are not shown as if they could be compared.
    """
    keys = mean.measure.keys[:MOST_KEYS]
    if mean.measure.kind == "table":
        return _draw_shares(mean.values[keys[0]])
    known = np.isfinite(np.stack([mean.values[key] for key in keys])).any(axis=0)
    is_matrix = mean.measure.kind == "matrix"
    used = np.flatnonzero(known.any(axis=0) | known.any(axis=1) if is_matrix else known)
    if not len(used):
        return None
    relative, percentile = {}, 99.5 if is_matrix and len(used) > MOST_NAMED else 100
    for key in keys:
        values = mean.values[key][np.ix_(used, used) if is_matrix else used]
        relative[key] = values / Colours.diverging(values, percentile).high
    if is_matrix:
        return draw_matrices(relative, parcels.only(used), Colours(-1, 1, DIVERGING), _SCALE)
    return _draw_bars(relative, parcels.only(used))


def _draw_bars(by_key: Mapping[str, np.ndarray], parcels: Parcels) -> Drawing:
    """(parcels,) values up to 1 in size, from the top down by network."""
    arrangement, count = arrange(parcels), len(parcels.names)
    named, height = arrangement.blocks, 160.0
    if count <= MOST_NAMED:
        named = {parcels.names[parcel]: (n, n + 1) for n, parcel in enumerate(arrangement.order)}
        height = (NAME_ROW + 2) * count
    left, canvas = margin(list(named)) + 10, Canvas(PAGE if len(by_key) > 1 else COLUMN)
    width = (canvas.width - left) / min(len(by_key), 3) - GAP
    lowest = -1 if np.nanmin(list(by_key.values())) < 0 else 0
    for key, x, y in panels(canvas, list(by_key), left, (width, height), 24):
        axis, values = Axis(lowest, 1, x + 4, x + width - 4), by_key[key][arrangement.order]
        zero, ends = axis.place(0), axis.place(values)
        for colour, own in ((UP, values > 0), (DOWN, values < 0)):
            middles = y + height * (np.flatnonzero(own) + 0.5) / count
            bars = (f"M{zero} {m:.2f}H{end}" for m, end in zip(middles, ends[own], strict=True))
            canvas.stroke("".join(bars), colour, 0.8 * height / count)
        canvas.x_axis(axis, y + height + 2, _SCALE, 4)
        if x == left and named:
            name_rows(canvas, named, x - 1, y, height)
    return canvas.finish(y + height + 27)


def _draw_shares(table: pd.DataFrame) -> Drawing:
    """Rows that sum to one, on one scale. The index names each one's panel, and then the row."""
    multiples = table.mul(table.notna().sum(axis=1), axis=0)
    by_title = {str(title): rows for title, rows in multiples.groupby(level=0, sort=False)}
    titles, colours = list(by_title)[:MOST_KEYS], Colours(0, np.nanmax(multiples), HEAT)
    rows, columns = multiples.index.unique(1), multiples.columns.astype(str).tolist()
    row_names = rows.astype(str).tolist() if len(rows) <= MOST_NAMED else []
    left, below = margin(row_names) + 4, margin(columns)
    width = (PAGE - left) / min(len(titles), 4) - GAP
    if len(columns) <= MOST_NAMED:
        width = max(width, NAME_ROW * len(columns))
    height = max(80, NAME_ROW * len(row_names))
    # Where not all have room, the columns with the largest shares are named.
    named: dict[int, str] = {}
    for column in np.argsort(-multiples.mean().to_numpy(), kind="stable").tolist():
        if all(abs(column - other) * width >= (NAME_ROW - 0.1) * len(columns) for other in named):
            named[column] = columns[column]
    canvas = Canvas()
    for title, x, y in panels(canvas, titles, left, (width, height), below):
        values = by_title[title].droplevel(0).reindex(rows).to_numpy(float)
        canvas.picture(colours.picture(values), x, y, width, height)
        cell = (width / len(columns), height / len(rows))
        name_cells(canvas, row_names if x == left else [], named, (x, y, y + height), cell)
    canvas.colour_bar(colours, PAGE / 2, y + height + below + 6, "multiple of an even share")
    return canvas.finish(y + height + below + 36)
