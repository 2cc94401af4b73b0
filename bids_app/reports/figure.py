"""A figure of a report: a file in `figures/`, and what the page says of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from bids_app.reports.drawings.canvas import PAGE, Drawing

if TYPE_CHECKING:
    import matplotlib.figure


@dataclass(frozen=True)
class Figure:
    """`file` and `tables`, which hold its numbers, are paths from the page's folder.

    A figure that `is_folded` is shown on request.
    """

    drawing: Drawing
    file: str
    title: str
    caption: str
    tables: tuple[str, ...]
    is_folded: bool = False

    @property
    def svg(self) -> bytes:
        return self.drawing.svg

    @property
    def share(self) -> float:
        """Of the page's width, so that the letters of all figures are of one size."""
        return round(self.drawing.width / PAGE, 3)


@dataclass(frozen=True)
class ReportFigure:
    """A figure as a page shows it, and as its file in `figures/` holds it.

    `file` and `tables`, which hold its numbers, are paths from the page's folder. `share` is its
    part of the page's width, so that the letters of all figures are of one size. A figure that
    `is_folded` is shown on request, and one that `is_interactive` is part of the page itself.
    """

    svg: bytes
    file: str
    title: str
    caption: str = ""
    tables: tuple[str, ...] = ()
    share: float = 1
    is_folded: bool = False
    is_interactive: bool = False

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
        from bids_app.reports.plotting.style import PAGE, to_svg

        share = round(72 * figure.get_figwidth() / PAGE, 3)
        file = f"figures/{name}.svg"
        return cls(to_svg(figure), file, title, caption.strip(), tables, share, is_folded)

    def write(self, folder: Path) -> None:
        """`folder` is the page's."""
        (folder / self.file).parent.mkdir(exist_ok=True)
        (folder / self.file).write_bytes(self.svg)
