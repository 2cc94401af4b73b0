"""A light SVG connectome that is part of a page: each edge and parcel is an element with its data.

The outlines and the projections are those of the Matplotlib figures. Nothing is labelled, as
pointing at an element names it.
"""

import pandas as pd
from matplotlib.path import Path

from bids_app.reports.figure import encode_xml
from bids_app.reports.page import DOWN, UP, render
from bids_app.reports.plotting.brain import GlassView, node_colours, node_degrees
from bids_app.reports.plotting.style import PAGE

_HEIGHT, _SCALE = 190, 0.98
_CENTRES = {"x": 98, "y": 272, "z": 430}
_COMMANDS = {Path.MOVETO: "M", Path.LINETO: "L", Path.CURVE3: "Q", Path.CURVE4: "C"}


def connectome_svg(title: str, edges: pd.DataFrame, parcels: pd.DataFrame) -> bytes:
    """`edges` are rows of `top_edges.tsv`, and `parcels` is the atlas's table by name."""
    degrees = node_degrees(edges)
    nodes = parcels.loc[degrees.index]
    nodes = nodes.assign(name=nodes.index, degree=degrees, colour=node_colours(nodes, parcels))
    views = []
    for direction, x in _CENTRES.items():
        # The y of an SVG file runs down, so the template turns each view's drawing over.
        view = GlassView(direction, (x, _HEIGHT / 2), _SCALE)
        views.append(
            {
                "outlines": [(_path_data(path), *line) for path, *line in view.outlines()],
                "sides": view.sides,
                "points": dict(
                    zip(nodes.index, view.project(nodes).round(1).tolist(), strict=True)
                ),
            }
        )
    svg = render(
        "connectome.svg",
        title=title,
        width=PAGE,
        height=_HEIGHT,
        views=views,
        nodes=nodes[::-1].fillna("").to_dict("records"),
        edges=edges[::-1].to_dict("records"),
        up=UP,
        down=DOWN,
    )
    return encode_xml(svg)


def _path_data(path: Path) -> str:
    segments = path.iter_segments(simplify=False)
    return "".join(_COMMANDS[code] + " ".join(f"{v:.1f}" for v in xy) for xy, code in segments)
