"""A figure of a report: a file in `figures/`, and what the page says of it."""

import base64
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from PIL import Image

if TYPE_CHECKING:
    import matplotlib.figure

_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_PATH_DATA = re.compile(r'<path d="[^"]*"')
_PICTURE = re.compile(r'(<image xlink:href="data:image/png;base64,)([^"]*)')


@dataclass(frozen=True)
class ReportFigure:
    """A figure as a page shows it, and as its file in `figures/` holds it.

    `file` and `tables`, which hold its numbers, are paths from the page's folder. `share` is its
    part of the page's width, so that the letters of all figures are of one size. A figure that
    `is_folded` is shown on request. One that `is_inline` is an element of the page, so that its
    parts can be pointed at.
    """

    svg: bytes
    file: str
    title: str
    caption: str = ""
    tables: tuple[str, ...] = ()
    share: float = 1
    is_folded: bool = False
    is_inline: bool = False

    @classmethod
    def render(
        cls,
        figure: "matplotlib.figure.Figure",
        name: str,
        title: str,
        caption: str = "",
        tables: tuple[str, ...] = (),
        is_folded: bool = False,
    ) -> Self:
        """From a figure of `reports.plotting`. Its file is `figures/<name>.svg`."""
        from bids_app.reports.plotting.style import PAGE  # Only now: it imports Matplotlib.

        share = round(72 * figure.get_figwidth() / PAGE, 3)
        file = f"figures/{name}.svg"
        return cls(_to_svg(figure), file, title, caption.strip(), tables, share, is_folded)

    def write(self, folder: Path) -> None:
        """`folder` is the page's."""
        (folder / self.file).parent.mkdir(exist_ok=True)
        (folder / self.file).write_bytes(self.svg)


def encode_xml(text: str) -> bytes:
    """A control character in a name would make the file unreadable, so it is replaced."""
    return _NOT_IN_XML.sub("\N{REPLACEMENT CHARACTER}", text).encode()


def _to_svg(figure: "matplotlib.figure.Figure") -> bytes:
    """The same bytes for the same figure, at half the size of Matplotlib's own file."""
    text, no_metadata = io.StringIO(), dict.fromkeys(["Date", "Creator", "Format", "Type"])
    figure.savefig(text, format="svg", metadata=no_metadata)
    svg = _PATH_DATA.sub(_with_two_decimals, text.getvalue())
    svg = _PICTURE.sub(_with_palette, svg)
    return encode_xml(svg)


def _with_two_decimals(path: re.Match[str]) -> str:
    return re.sub(r"(\.\d\d)\d+", r"\1", path[0]).replace(" \n", "")


def _with_palette(image: re.Match[str]) -> str:
    """A matrix is opaque and has few colours, so one byte holds a pixel without loss."""
    pixels = Image.open(io.BytesIO(base64.b64decode(image[2])))
    if pixels.getchannel("A").getextrema()[0] != 255 or pixels.getcolors(256) is None:
        return image[0]
    png = io.BytesIO()
    pixels.convert("RGB").quantize().save(png, "png")
    return image[1] + base64.b64encode(png.getvalue()).decode()
