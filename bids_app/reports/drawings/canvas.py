"""An SVG file in the making. Lengths are in points, from the top left."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

from bids_app.reports.drawings.lettering import LINE, SIZE, shortened, width_of
from bids_app.reports.page import BAND_COLOURS, data_uri
from bids_app.reports.participant.charts import Axis, Colours

# A journal's page is 180 mm wide, and one of its two columns 88 mm.
PAGE, COLUMN = 510, 250
INK, FAINT, RULE = "#1c2128", "#59636e", "#d5dae0"
_NOT_IN_XML = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass(frozen=True)
class Drawing:
    svg: bytes
    width: float


class Canvas:
    """Shapes on white paper. Text stays text, and the same calls give the same bytes."""

    def __init__(self, width: float = PAGE) -> None:
        self.width = width
        self._root = Element(
            "svg",
            {
                "xmlns": "http://www.w3.org/2000/svg",
                "xmlns:xlink": "http://www.w3.org/1999/xlink",
                "font-family": "Arial, Helvetica, sans-serif",
                "font-size": str(SIZE),
                "fill": INK,
                "stroke-linejoin": "round",
            },
        )
        self.add("rect", width="100%", height="100%", fill="#fff")

    def finish(self, height: float) -> Drawing:
        width, height = round(self.width), round(height)
        size = {"width": f"{width}pt", "height": f"{height}pt", "viewBox": f"0 0 {width} {height}"}
        self._root.attrib.update(size)
        return Drawing(tostring(self._root, "utf-8"), width)

    def add(self, tag: str, **attributes: str | float) -> Element:
        """Underscores in the attributes' names stand for hyphens."""
        written = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 2):g}"
            for name, value in attributes.items()
        }
        return SubElement(self._root, tag, written)

    def text(
        self, x: float, y: float, text: str, anchor: str = "start", **style: str | float
    ) -> None:
        """`y` is the middle of the letters."""
        baseline = y + 0.35 * float(style.get("font_size", SIZE))
        element = self.add("text", x=x, y=baseline, text_anchor=anchor, **style)
        element.text = _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", text)

    def lines(
        self, x: float, y: float, lines: Sequence[str], anchor: str = "start", **style: str | float
    ) -> None:
        """`y` is the middle of the first."""
        for number, line in enumerate(lines):
            self.text(x, y + LINE * number, line, anchor, **style)

    def upright(self, x: float, y: float, text: str, anchor: str = "middle") -> None:
        self.text(0, 0, text, anchor, transform=f"translate({x:.1f} {y:.1f}) rotate(-90)")

    def title(self, x: float, y: float, text: str, room: float, anchor: str = "middle") -> None:
        """A panel's title, in the colour of its band if it names one."""
        style = {"font_weight": "bold", "fill": BAND_COLOURS.get(text, INK)}
        self.text(x, y, shortened(text, room, 9), anchor, font_size=8, **style)

    def stroke(
        self, path: str, colour: str = INK, width: float = 0.5, **style: str | float
    ) -> None:
        self.add("path", d=path, fill="none", stroke=colour, stroke_width=width, **style)

    def dot(self, at: Iterable[float], radius: float, colour: str, rim: str = "#fff") -> None:
        x, y = at
        self.add("circle", cx=x, cy=y, r=radius, fill=colour, stroke=rim, stroke_width=0.4)

    def picture(self, png: bytes, x: float, y: float, width: float, height: float) -> None:
        """With sharp pixels: browsers follow the style, and drawing programs the attribute."""
        image = self.add("image", x=x, y=y, width=width, height=height, preserveAspectRatio="none")
        sharp = {"image-rendering": "optimizeSpeed", "style": "image-rendering:pixelated"}
        image.attrib |= sharp | {"xlink:href": data_uri(png)}

    def x_axis(self, axis: Axis, y: float, label: str, most: int = 5) -> None:
        """It takes 24 points below `y`."""
        ticks = axis.ticks(most)
        marks = "".join(f"M{place} {y:.1f}v2.5" for place, _ in ticks)
        self.stroke(f"M{axis.start:.1f} {y:.1f}H{axis.end:.1f}{marks}")
        for place, text in ticks:
            self.text(place, y + 8, text, "middle")
        room = axis.end - axis.start + 16
        self.text((axis.start + axis.end) / 2, y + 18.5, shortened(label, room), "middle")

    def y_axis(self, axis: Axis, x: float, label: str, most: int = 5) -> None:
        ticks = axis.ticks(most)
        marks = "".join(f"M{x:.1f} {place}h-2.5" for place, _ in ticks)
        self.stroke(f"M{x:.1f} {axis.start:.1f}V{axis.end:.1f}{marks}")
        for place, text in ticks:
            self.text(x - 4, place, text, "end")
        widest = max((width_of(text) for _, text in ticks), default=0)
        self.upright(x - widest - 11, (axis.start + axis.end) / 2, label)

    def colour_bar(self, colours: Colours, middle: float, y: float, label: str) -> None:
        """It takes 30 points below `y`."""
        half = max(60, width_of(label) / 2)
        self.picture(colours.ramp, middle - half, y, 2 * half, 5)
        self.x_axis(colours.axis(middle - half, middle + half), y + 5, label, 6)

    def legend(self, x: float, y: float, colours: Mapping[str, str], as_lines: bool) -> float:
        """Names after a line or a dot of their colour, from `x` on. Returns the next row's y."""
        left, mark = x, 14 if as_lines else 8
        for name, colour in colours.items():
            name = shortened(name, self.width - x - mark - 4)
            if left + mark + width_of(name) > self.width - 2:
                left, y = x, y + LINE + 1.5
            if as_lines:
                self.stroke(f"M{left:.1f} {y:.1f}h11", colour, 1.6)
            else:
                self.dot((left + 3, y), 2.8, colour)
            self.text(left + mark, y, name)
            left += mark + width_of(name) + 8
        return y + (LINE + 1.5) * bool(colours)


def polyline(points: np.ndarray) -> str:
    """A path through (points, 2)."""
    return "M" + " ".join(map(str, points.round(1).ravel().tolist()))


def segments(starts: np.ndarray, ends: np.ndarray) -> str:
    """One path of separate lines, from (lines, 2) to (lines, 2)."""
    rows = np.hstack([starts, ends]).round(1).tolist()
    return "".join([f"M{a} {b} {c} {d}" for a, b, c, d in rows])
