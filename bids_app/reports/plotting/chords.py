"""Chord diagrams: how many significant edges join each pair of networks.

Angles run clockwise from the top, in radians.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch, Wedge
from matplotlib.path import Path

from bids_app.reports.labels import spread
from bids_app.reports.page import DOWN, UP, counted
from bids_app.reports.plotting import style
from bids_app.reports.plotting.style import (
    COLUMN,
    FAINT,
    LINE_HEIGHT,
    SIGNS,
    Grid,
    Target,
    journal_style,
)

# The width of the networks' arcs, and the room outside them for the names above and below.
_RIM, _OUTSIDE = 5, 22
# The share of the circle that the gaps between networks take.
_GAPS = 0.12


class _Ribbon(NamedTuple):
    source: str
    target: str
    edges: int
    colour: str


@journal_style()
def plot_chords(
    counts: Mapping[str, pd.DataFrame],
    parcels: pd.DataFrame | None = None,
    *,
    signs: tuple[str, str] = SIGNS,
    axes: Target = None,
) -> Figure:
    """Draw a ribbon between each pair of networks, as wide as their share of significant edges.

    Parameters
    ----------
    counts : mapping of str to DataFrame
        By panel title, rows of `network_counts.tsv`: `source`, `target`, and the numbers of edges
        in `increases` (red) and `decreases` (blue), of which one at least must be above zero.
    parcels : DataFrame, optional
        With the column `network`, so that networks have the colours of the atlas's other figures.
    signs : (str, str)
        What increases and decreases mean.
    axes : sequence of Axes, optional
        One for each table, best about 88 by 55 mm.

    Returns
    -------
    matplotlib.figure.Figure
    """
    every = pd.concat(counts.values())
    networks = [*every["source"], *every["target"]] if parcels is None else parcels["network"]
    colours = style.network_colours(networks)
    panels = style.panel_axes(axes, len(counts), Grid((COLUMN - 4, 160), min(len(counts), 2)))
    are_whole = [
        _draw_circle(panel, title, table, colours)
        for panel, (title, table) in zip(panels, counts.items(), strict=True)
    ]
    signed = np.array([every["increases"].sum(), -every["decreases"].sum()])
    names = [] if all(are_whole) else style.dot_handles(colours)
    style.add_legend(panels[-1], style.sign_handles(signs, signed), names)
    return style.figure_of(panels[0])


def _draw_circle(axes: Axes, title: str, counts: pd.DataFrame, colours: Mapping[str, str]) -> bool:
    """Returns whether every network's name fitted."""
    width, height = style.blank_canvas(axes)
    axes.set(xlim=(-width / 2, width / 2), ylim=(-height / 2 + 4, height / 2 + 4))
    radius = min(width / 4, height / 2 - _OUTSIDE)
    ribbons = [
        _Ribbon(row.source, row.target, int(edges), colour)
        for row in counts.itertuples()
        for edges, colour in ((row.increases, UP), (row.decreases, DOWN))
        if edges
    ]
    total = counted(sum(ribbon.edges for ribbon in ribbons), "edge")
    style.set_title(axes, title, width)
    axes.text(0, height / 2 - 2, total, ha="center", color=FAINT)
    names = [name for name in colours if name in {*counts["source"], *counts["target"]}]
    arcs, ends = _lay_out(ribbons, names)
    for name, arc in arcs.items():
        end, start = 90 - np.degrees(arc)
        wedge = Wedge((0, 0), radius + 1 + _RIM, start, end, width=_RIM, lw=0, fc=colours[name])
        axes.add_artist(wedge)
    for ribbon in sorted(ribbons, key=lambda ribbon: -ribbon.edges):
        path = _ribbon_path(ends[ribbon], radius)
        axes.add_artist(PathPatch(path, facecolor=ribbon.colour, alpha=0.62, linewidth=0))
    angles = np.mean(list(arcs.values()), axis=1)
    return _draw_names(axes, names, angles, radius + _RIM + 1, width)


def _lay_out(
    ribbons: list[_Ribbon], names: list[str]
) -> tuple[dict[str, tuple[float, float]], dict[_Ribbon, list[tuple[float, float]]]]:
    """Each network's arc, and the arcs of each ribbon's two ends, also within one network."""
    per_edge = np.pi * (1 - _GAPS) / sum(ribbon.edges for ribbon in ribbons)
    angle, arcs = 0.0, {}
    ends: dict[_Ribbon, list[tuple[float, float]]] = {ribbon: [] for ribbon in ribbons}
    for position, name in enumerate(names):
        # Ribbons leave in the order in which their other ends lie, so that they cross least.
        leaving = [
            ((position - names.index(far)) % len(names), number * (way if far != near else 1), r)
            for number, r in enumerate(ribbons)
            for near, far, way in ((r.source, r.target, 1), (r.target, r.source, -1))
            if near == name
        ]
        first = angle
        for *_, ribbon in sorted(leaving):
            ends[ribbon].append((angle, angle + per_edge * ribbon.edges))
            angle += per_edge * ribbon.edges
        arcs[name] = first, angle
        angle += 2 * np.pi * _GAPS / len(names)
    return arcs, ends


def _ribbon_path(arcs: list[tuple[float, float]], radius: float) -> Path:
    """Along both arcs, joined by curves that are the deeper the further apart their ends are."""
    points, codes = [_point(arcs[0][0], radius)], [Path.MOVETO]
    for (start, end), (across, _) in (arcs, arcs[::-1]):
        along = np.linspace(start, end, 2 + int(20 * (end - start)))[1:]
        apart = (across - end + np.pi) % (2 * np.pi) - np.pi
        depth = radius * max(0, 1 - 1.1 * np.sqrt(abs(apart)))
        points += [*_point(along, radius).T, _point(end + apart / 2, depth), _point(across, radius)]
        codes += [Path.LINETO] * len(along) + [Path.CURVE3] * 2
    return Path(np.array(points), codes)


def _draw_names(
    axes: Axes, names: list[str], angles: np.ndarray, radius: float, width: float
) -> bool:
    """On either side of the circle, with a line to each arc. Returns whether all were whole."""
    reach, are_whole = radius + 8, True
    for side, align in ((1, "left"), (-1, "right")):
        networks = np.flatnonzero((angles < np.pi) == (side > 0))[::-side]
        row = min(LINE_HEIGHT, (2 * reach + 8) / max(len(networks), 1))
        heights = spread(reach * np.cos(angles[networks]), row, -reach - 5, reach + 3)
        for network, y in zip(networks, heights, strict=True):
            x = max(np.sqrt(max(reach**2 - y**2, 0)), reach * abs(np.sin(angles[network])))
            leader = np.column_stack([_point(angles[network], radius), (side * x, y)])
            axes.plot(*leader, color=FAINT, linewidth=0.35)
            text = style.shorten(names[network], width / 2 - x)
            size = style.FONT_SIZE * row / LINE_HEIGHT
            axes.text(side * (x + 1.5), y, text, ha=align, va="center", size=size)
            are_whole &= text == names[network]
    return are_whole


def _point(angle: float | np.ndarray, radius: float) -> np.ndarray:
    return radius * np.array([np.sin(angle), np.cos(angle)])
