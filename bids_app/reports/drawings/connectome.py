"""Parcels as labelled nodes, with or without edges: on a glass brain, or else on a ring."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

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
    segments,
)
from bids_app.reports.drawings.glass import GlassView
from bids_app.reports.drawings.lettering import LINE, shortened, spread, width_of, wrapped
from bids_app.reports.drawings.network_colours import network_colours
from bids_app.reports.page import DOWN, UP
from bids_app.reports.participant.charts import Colours

# Of more nodes than the first number, only so many as the second are labelled.
MOST_LABELS, LABELS_OF_MANY = 20, 14
# The most room of a column of labels, and the least of the two small views.
_LABELS, _SMALL_VIEWS = 116, 116
# The room that the view from above needs, and the width of the view from the side, in mm.
_BRAIN_MM, _SIDE_MM = (152, 184), 188
_TOP, _LARGEST_SCALE = 18, 1.25


@dataclass(frozen=True)
class _Nodes:
    """`places` has a row of `atlas_dseg.tsv` for each node; the first `labelled` are named."""

    places: pd.DataFrame
    radii: np.ndarray
    colours: Sequence[str]

    @property
    def labelled(self) -> int:
        return len(self.places) if len(self.places) <= MOST_LABELS else LABELS_OF_MANY


def has_places(places: pd.DataFrame) -> bool:
    return "x" in places and bool(places["x"].notna().all())


def draw_edges(
    title: str,
    edges: pd.DataFrame,
    atlas: pd.DataFrame,
    directions: tuple[str, str],
    most_lines: int | None = None,
) -> Drawing:
    """`edges` has a `source`, a `target` and whether each `rises`; `directions` name up and down.

    `atlas` is `atlas_dseg.tsv` by name. Nodes grow with their edges, and those with the most are
    labelled. The first `most_lines` edges are lines, without arrows, as
    no measure shows a direction of influence.
    """
    degrees = pd.Series(edges[["source", "target"]].to_numpy().ravel()).value_counts(sort=False)
    degrees = degrees.sort_values(ascending=False, kind="stable")
    places, by_network = atlas.loc[degrees.index], network_colours(atlas.get("network"))
    colours = places["network"].map(by_network).tolist() if by_network else [INK] * len(places)
    smallest = 2.6 if len(places) <= MOST_LABELS else 1
    radii = smallest + (4.6 - smallest) * np.sqrt((degrees - 1) / max(degrees.max() - 1, 4))
    nodes = _Nodes(places, radii.to_numpy(), colours)
    canvas, bottom = _draw(title, nodes, edges[:most_lines])
    kinds = zip(directions, (UP, DOWN), (edges["rises"], ~edges["rises"]), strict=True)
    bottom = canvas.legend(4, bottom + 6, {name: c for name, c, own in kinds if own.any()}, True)
    present = {
        name: colour for name, colour in by_network.items() if name in set(places["network"])
    }
    return canvas.finish(canvas.legend(4, bottom, present, False) - 3)


def draw_nodes(
    title: str, effects: pd.Series, atlas: pd.DataFrame, scale: Colours, label: str
) -> Drawing:
    """`effects` by parcel name, with the strongest first, as the colours of their dots."""
    radii = np.full(len(effects), 4 if len(effects) <= MOST_LABELS else 3)
    nodes = _Nodes(atlas.loc[effects.index], radii, scale.of(effects.to_numpy()))
    canvas, bottom = _draw(title, nodes, pd.DataFrame(columns=["source", "target", "rises"]))
    canvas.colour_bar(scale, PAGE / 2, bottom + 4, label)
    return canvas.finish(bottom + 34)


def _draw(title: str, nodes: _Nodes, edges: pd.DataFrame) -> tuple[Canvas, float]:
    """The canvas, and where the drawing on it ends."""
    labels = [_label(*row) for row in nodes.places[: nodes.labelled].iterrows()]
    row = LINE * max(map(len, labels)) + 4
    column = max(width_of(text) for label in labels for text, _ in label) + 2
    scale = min((PAGE - _SMALL_VIEWS - 2 * column) / _BRAIN_MM[0], _LARGEST_SCALE)
    canvas = Canvas()
    if not has_places(nodes.places):
        scale, canvas = 1, Canvas(COLUMN if _BRAIN_MM[0] + 2 * column <= COLUMN else PAGE)
    half = scale * _BRAIN_MM[0] / 2
    height = max(scale * _BRAIN_MM[1], row * min(len(labels), MOST_LABELS // 2))
    middle, level = canvas.width / 2, _TOP + height / 2
    if has_places(nodes.places):
        middle = PAGE - column - half
        small = min((middle - half - column) / _SIDE_MM, 0.55 * scale)
        x = (middle - half - column) / 2
        views = [
            GlassView.centred("top", middle, level, scale),
            GlassView.centred("side", x, level - height / 4, small),
            GlassView.centred("back", x, level + height / 4, small),
        ]
        for view in views:
            view.draw(canvas)
        seen = [view.place(nodes.places[["x", "y", "z"]].to_numpy()) for view in views]
    else:
        canvas.add("circle", cx=middle, cy=level, r=half - 8, fill="none", stroke=RULE)
        seen = [_ring(nodes.places) * (half - 8) + [middle, level]]
    canvas.title(4, 7, title, canvas.width - 8, "start")
    starts, ends = (nodes.places.index.get_indexer(edges[end]) for end in ("source", "target"))
    rises, crowding = edges["rises"].to_numpy(bool), min(1, (12 / max(len(edges), 1)) ** 0.3)
    for points, size in zip(seen, (1, 0.7, 0.7), strict=False):
        for colour, own in ((UP, rises), (DOWN, ~rises)):
            if path := segments(points[starts[own]], points[ends[own]]):
                canvas.stroke(path, colour, 1.3 * size * crowding, stroke_opacity=crowding**0.6)
    _draw_labels(
        canvas,
        seen[0][: nodes.labelled],
        labels,
        (middle - half, middle + half),
        row,
        _TOP + height,
    )
    for points, size in zip(seen, (1, 0.7, 0.7), strict=False):
        for node in reversed(range(len(points))):
            rim = INK if node < nodes.labelled or edges.empty else "#fff"
            canvas.dot(points[node], size * nodes.radii[node], nodes.colours[node], rim)
    return canvas, _TOP + height


def _label(name: object, place: pd.Series) -> list[tuple[str, str]]:
    """Lines with their colours: the name, and below a short one the anatomy."""
    lines = [(line, INK) for line in wrapped(str(name), _LABELS)]
    if len(lines) == 1 and (anatomy := place.get("anatomy")) and anatomy != name:
        lines.append((shortened(anatomy, _LABELS), FAINT))
    return lines


def _ring(places: pd.DataFrame) -> np.ndarray:
    """(nodes, 2) on the unit circle, by network and then by id."""
    order = places.sort_values([c for c in ("network", "index") if c in places]).index
    angles = 2 * np.pi * (order.get_indexer(places.index) + 0.5) / len(places)
    return np.column_stack([np.sin(angles), -np.cos(angles)])


def _draw_labels(
    canvas: Canvas,
    points: np.ndarray,
    labels: Sequence[list[tuple[str, str]]],
    columns: tuple[float, float],
    row: float,
    bottom: float,
) -> None:
    """Each on its node's side while there is room, with a line to the node."""
    from_left, most = np.argsort(points[:, 0], kind="stable"), MOST_LABELS // 2
    on_left = np.clip((points[:, 0] < np.mean(columns)).sum(), len(points) - most, most)
    sides = zip(np.split(from_left, [on_left]), columns, (2, -2), ("end", "start"), strict=True)
    for own, x, gap, anchor in sides:
        own = own[np.argsort(points[own, 1], kind="stable")]
        heights = spread(points[own, 1], np.full(len(own), row), _TOP, bottom)
        anchors = np.column_stack([np.full(len(own), x + gap), heights])
        own = own[_uncrossed(points[own], anchors)]
        if len(own):
            canvas.stroke(segments(points[own], anchors), INK, 0.35, stroke_dasharray="1.2 0.9")
        for node, y in zip(own, heights, strict=True):
            first = y - LINE * (len(labels[node]) - 1) / 2
            for number, (text, colour) in enumerate(labels[node]):
                canvas.text(x, first + LINE * number, text, anchor, fill=colour)


def _uncrossed(points: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """The point for each anchor. Two lines that cross are longer than if they swapped ends."""
    lengths = np.linalg.norm(anchors[:, None] - points, axis=2)
    order, swapped = np.arange(len(points)), True
    while swapped:
        swapped = False
        for one, other in combinations(range(len(points)), 2):
            now = lengths[one, order[one]] + lengths[other, order[other]]
            if lengths[one, order[other]] + lengths[other, order[one]] < now - 1e-6:
                order[[one, other]], swapped = order[[other, one]], True
    return order
