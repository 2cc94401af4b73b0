"""Parcels' effects on the cortical surface, or as bars where the parcels have no places."""

from collections.abc import Mapping

import pandas as pd

from bids_app.reports.drawings.canvas import COLUMN, FAINT, INK, PAGE, Canvas, Drawing
from bids_app.reports.drawings.cortex_views import HEIGHT, WIDTH, CortexView
from bids_app.reports.drawings.glass import GlassView
from bids_app.reports.drawings.lettering import LINE, shortened, width_of, wrapped
from bids_app.reports.page import DOWN, UP, number
from bids_app.reports.participant.charts import Axis, Colours

# The room of the glass brain that holds what the surface does not show.
_GLASS = 74


def draw_surface(
    by_key: Mapping[str, pd.Series],
    atlas: pd.DataFrame,
    views: Mapping[str, CortexView],
    colours: Colours,
    label: str,
) -> Drawing:
    """A row for each key's effects by parcel name, with the strongest first.

    `atlas` is `atlas_dseg.tsv` by name. Parcels that no view shows are dots, and are named.
    """
    seen = {parcel for view in views.values() for parcel in view.parcels}
    unseen = set(atlas.index[~atlas["index"].isin(seen)])
    has_glass = any(unseen.intersection(effects.index) for effects in by_key.values())
    width = (PAGE - 4 - _GLASS * has_glass) / len(views)
    scale, canvas, top = (width - 2) / WIDTH, Canvas(), 12.0
    for column, name in enumerate(views):
        canvas.text(2 + (column + 0.5) * width, 6, name, "middle", fill=FAINT)
    if has_glass:
        canvas.text(PAGE - _GLASS / 2, 6, "elsewhere", "middle", fill=FAINT)
    for key, effects in by_key.items():
        canvas.title(4, top + 4, key, PAGE - 8, "start")
        top += 9
        fills = dict(
            zip(atlas["index"][effects.index], colours.of(effects.to_numpy()), strict=True)
        )
        for column, view in enumerate(views.values()):
            _draw_view(canvas, view, fills, 3 + column * width, top, scale)
        others = effects[effects.index.isin(unseen)]
        if has_glass:
            glass = GlassView.centred("back", PAGE - _GLASS / 2, top + HEIGHT * scale / 2, 0.46)
            glass.draw(canvas)
            placed = atlas.loc[others.index[::-1], ["x", "y", "z"]].dropna()
            dots = colours.of(others[placed.index].to_numpy())
            for point, colour in zip(glass.place(placed.to_numpy()), dots, strict=True):
                canvas.dot(point, 2.4, colour, INK)
        top += HEIGHT * scale + 2
        lines = _listing("On the cortex", effects.drop(others.index), atlas, 3)
        lines += _listing("Elsewhere", others, atlas, 6)
        canvas.lines(4, top + 4, lines, fill=FAINT)
        top += LINE * len(lines) + 6
    canvas.colour_bar(colours, PAGE / 2, top + 4, label)
    return canvas.finish(top + 34)


def draw_bars(effects: pd.Series, directions: tuple[str, str], label: str) -> Drawing:
    """`effects` by name, from the top down."""
    left = min(max(map(width_of, effects.index)), PAGE / 2) + 8
    canvas, row = Canvas(COLUMN if left < COLUMN / 2 else PAGE), LINE + 1.5
    x = Axis(1.05 * min(effects.min(), 0), 1.05 * max(effects.max(), 0), left, canvas.width - 10)
    zero, bottom = float(x.place(0)), 6 + row * len(effects)
    for position, (name, effect) in enumerate(effects.items()):
        y = 4 + row * (position + 0.5)
        canvas.text(left - 4, y, shortened(str(name), PAGE / 2), "end")
        canvas.stroke(f"M{zero} {y}H{x.place(effect)}", UP if effect > 0 else DOWN, row - 3)
    canvas.stroke(f"M{zero} 3V{bottom}")
    canvas.x_axis(x, bottom, label)
    meanings = dict(zip(directions, (UP, DOWN), strict=True))
    return canvas.finish(canvas.legend(4, bottom + 31, meanings, True) - 3)


def _draw_view(
    canvas: Canvas, view: CortexView, fills: Mapping[int, str], x: float, y: float, scale: float
) -> None:
    place = {
        "transform": f"matrix({scale:.4f} 0 0 {scale:.4f} {x:.1f} {y:.1f})",
        "fill_rule": "evenodd",
    }
    canvas.add("path", d=view.outline, fill="#ececec", **place)
    canvas.add("path", d=view.sulci, fill="#d6d6d6", **place)
    canvas.stroke(view.outline, "#8c8c8c", 0.4 / scale, **place)
    paths: dict[str, str] = {}
    for parcel in sorted(view.parcels.keys() & fills.keys()):
        paths[fills[parcel]] = paths.get(fills[parcel], "") + view.parcels[parcel]
    for colour, path in paths.items():
        canvas.add("path", d=path, fill=colour, stroke="#444", stroke_width=0.25 / scale, **place)


def _listing(heading: str, effects: pd.Series, atlas: pd.DataFrame, most: int) -> list[str]:
    """Lines that name the first parcels, each with its anatomy and effect."""
    named = []
    for name, effect in effects.iloc[:most].items():
        anatomy = atlas.at[name, "anatomy"]
        where = f"{anatomy}, " if anatomy and anatomy != name else ""
        named.append(f"{name} ({where}{number(effect)})")
    more = f" and {len(effects) - len(named):,} more" if len(effects) > len(named) else ""
    return wrapped(f"{heading}: {', '.join(named)}{more}", PAGE - 8, 5, " ") if named else []
