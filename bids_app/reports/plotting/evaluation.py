"""The figures of a model's evaluation: ROC and calibration, estimates, and mean explanations."""

from collections.abc import Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from bids_app.atlases.parcels import Parcels
from bids_app.measures import Output
from bids_app.reports.page import DOWN, UP
from bids_app.reports.plotting import matrices, style
from bids_app.reports.plotting.matrices import MOST_NAMED, NAME_HEIGHT
from bids_app.reports.plotting.style import COLUMN, PAGE, Grid, Target, journal_style
from bids_app.store.evaluation import COVARIATES, MODEL, TANGENT

MOST_KEYS = 12
# The main methods' colours and line widths. The others are thin and dashed.
_MAIN = {MODEL: (UP, 1.5), TANGENT: (DOWN, 1.0), COVARIATES: ("#777777", 1.0)}
_OTHERS = ("#117733", "#ddaa33", "#aa4499", "#44aa99", "#ee7733", "#332288", "#999933", "#664422")
_RELATIVE = "Relative to the panel's range"
# More dots than this are saved as pixels, which bounds the file's size.
_MOST_VECTOR_DOTS = 1000


@journal_style()
def plot_curves(scores: pd.DataFrame, *, axes: Target = None) -> Figure:
    """Draw the ROC curve of every method, and the calibration of the main ones.

    Parameters
    ----------
    scores : DataFrame
        The rows of `scores.tsv` for one input: `method`, a `target` of 0 or 1, and a `score` in
        logits.
    axes : sequence of two Axes, optional

    Returns
    -------
    matplotlib.figure.Figure
    """
    grid = Grid((150, 150), 2, gap=42, sides=(34, PAGE - 376), ends=(15, 26))
    roc, calibration = style.panel_axes(axes, 2, grid)
    _square(roc, (0, 1), "ROC", "1 \N{MINUS SIGN} specificity", "Sensitivity")
    _square(calibration, (0, 1), "Calibration", "Mean predicted probability", "Observed proportion")
    other_colours, curves = cycle(_OTHERS), []
    for method, rows in scores.groupby("method", sort=False):
        colour, width = _MAIN.get(str(method)) or (next(other_colours), 0.7)
        line: dict[str, Any] = {
            "color": colour,
            "linewidth": width,
            "zorder": 3 + width,
            "clip_on": False,
        }
        rates = roc_curve(rows["target"], rows["score"])[:2]
        dashes = "-" if method in _MAIN else "--"
        curves += roc.plot(*rates, dashes, label=style.shorten(method), **line)
        if method in _MAIN:
            bins = int(np.clip(len(rows) // 30, 2, 10))
            observed, predicted = calibration_curve(
                rows["target"], expit(rows["score"]), n_bins=bins, strategy="quantile"
            )
            calibration.plot(predicted, observed, "o-", ms=4, mec="white", mew=0.4, **line)
    calibration.legend(handles=curves, loc="upper left", bbox_to_anchor=(1.05, 1), handlelength=2)
    return style.figure_of(roc)


@journal_style()
def plot_estimates(scores: pd.DataFrame, target: str = "Target", *, axes: Target = None) -> Figure:
    """Draw each participant's estimate against the true value, with a panel for each main method.

    Parameters
    ----------
    scores : DataFrame
        The rows of `scores.tsv` for one input: `method`, and `target` and `score` in the target's
        units.
    target : str
        The target's name.
    axes : sequence of Axes, optional
        One for each of the model, the tangent-space baseline and the covariates that has scores.

    Returns
    -------
    matplotlib.figure.Figure
    """
    shown = scores[scores["method"].isin(_MAIN)]
    by_method, values = shown.groupby("method", sort=False), shown[["target", "score"]].to_numpy()
    margin = 0.03 * np.ptp(values) or 1
    grid = Grid((122, 122), len(by_method), gap=46, sides=(44, 8), ends=(15, 26))
    panels = style.panel_axes(axes, len(by_method), grid)
    for panel, (method, rows) in zip(panels, by_method, strict=True):
        limits = (values.min() - margin, values.max() + margin)
        _square(panel, limits, str(method), target, "Estimate")
        size, colour = np.clip(25 / len(rows) ** 0.4, 0.8, 3), _MAIN[str(method)][0]
        (dots,) = panel.plot(rows["target"], rows["score"], "o", color=colour, ms=size, mew=0)
        dots.set(alpha=0.7, rasterized=len(rows) > _MOST_VECTOR_DOTS)
    return style.figure_of(panels[0])


@journal_style()
def plot_explanation(mean: Output, parcels: Parcels, *, axes: Target = None) -> Figure | None:
    """Draw the mean of an output that explains a model's scores, with a panel for each key.

    Each panel is divided by its own range: a model may fix the sizes of its parts in advance, so
    they are not shown as if they could be compared.

    Parameters
    ----------
    mean : Output
        Matrices of shape (parcels, parcels), values of shape (parcels,), or a table of shares.
        The first 12 keys are drawn, over the parcels that have any value.
    parcels : Parcels
    axes : sequence of Axes, optional
        One for each panel.

    Returns
    -------
    matplotlib.figure.Figure or None
        None if every value is missing.
    """
    keys, is_matrix = mean.measure.keys[:MOST_KEYS], mean.measure.kind == "matrix"
    if mean.measure.kind == "table":
        return _plot_shares(mean.values[keys[0]], axes)
    known = np.isfinite(np.stack([mean.values[key] for key in keys])).any(axis=0)
    used = np.flatnonzero(known.any(axis=0) | known.any(axis=1) if is_matrix else known)
    if not len(used):
        return None
    table = parcels.table().set_index("name")
    names, percentile = table.index[used], 99.5 if is_matrix and len(used) > MOST_NAMED else 100
    relative = {}
    for key in keys:
        values = mean.values[key][np.ix_(used, used) if is_matrix else used]
        relative[key] = values / style.symmetric_colours(values, percentile).norm.vmax
    if not is_matrix:
        return _plot_parcel_values(pd.DataFrame(relative, names), table, axes)
    labelled = {key: pd.DataFrame(values, names, names) for key, values in relative.items()}
    return matrices.plot_matrices(labelled, table, label=_RELATIVE, limit=1, axes=axes)


def _square(axes: Axes, limits: tuple[float, float], title: str, x: str, y: str) -> None:
    """Two equal axes and their diagonal."""
    axes.plot(limits, limits, color="#bbbbbb", linewidth=0.5)
    axes.set(xlim=limits, ylim=limits, aspect="equal", ylabel=y)
    axes.set_xlabel(style.shorten(x, 150), parse_math=False)
    axes.locator_params(nbins=5)
    style.set_title(axes, title, style.size_of(axes)[0])


def _plot_parcel_values(values: pd.DataFrame, parcels: pd.DataFrame, axes: Target) -> Figure:
    """Bars of (parcels, keys) values up to 1 in size, from the top down by network."""
    order, rows = matrices.network_blocks(values.index, parcels)
    count, height = len(order), 160.0
    if count <= MOST_NAMED:
        rows, height = matrices.single_rows(order), (NAME_HEIGHT + 2) * count
    margin, columns = style.name_margin(rows) + 4, style.balanced_columns(values.shape[1], 3)
    width = ((PAGE if columns > 1 else COLUMN) - margin - 12 + 18) / columns - 18
    grid = Grid((width, height), columns, gap=18, sides=(margin, 12), ends=(15, 26))
    panels = style.panel_axes(axes, values.shape[1], grid)
    for panel, (key, column) in zip(panels, values.loc[order].items(), strict=True):
        colours, thickness = np.where(column > 0, UP, DOWN), 0.8 * style.size_of(panel)[1] / count
        panel.hlines(
            np.arange(count) + 0.5, 0, column.fillna(0), colours.tolist(), linewidth=thickness
        )
        lowest = -1 if (values < 0).any(axis=None) else 0
        panel.set(xlim=(lowest, 1), ylim=(count, 0), yticks=[], xlabel=_RELATIVE)
        panel.xaxis.set_major_locator(MaxNLocator(4))
        panel.spines["left"].set_position("zero")
        style.set_title(panel, str(key), width)
    for panel in style.first_in_rows(panels) if rows else []:
        matrices.name_rows(panel, rows)
    return style.figure_of(panels[0])


def _plot_shares(table: pd.DataFrame, axes: Target) -> Figure:
    """Rows that sum to one, on one scale. The index names each one's panel, and then the row."""
    multiples = table.mul(table.notna().sum(axis=1), axis=0)
    by_title = list(multiples.groupby(level=0, sort=False))[:MOST_KEYS]
    colours = ScalarMappable(Normalize(0, np.nanmax(multiples)), style.SEQUENTIAL)
    rows = multiples.index.unique(1)
    row_names = matrices.single_rows(rows.astype(str)) if len(rows) <= MOST_NAMED else {}
    sides = style.name_margin(row_names), style.COLOURBAR_WIDTH
    least = NAME_HEIGHT * table.shape[1] if table.shape[1] <= MOST_NAMED else 70
    columns = style.balanced_columns(len(by_title), min((PAGE - sum(sides)) / (least + 8), 4))
    size = (PAGE - sum(sides) + 8) / columns - 8, max(80, NAME_HEIGHT * len(row_names))
    grid = Grid(size, columns, sides=sides, ends=(15, style.name_margin(table.columns)))
    panels = style.panel_axes(axes, len(by_title), grid)
    for panel, (title, shares) in zip(panels, by_title, strict=True):
        values = shares.droplevel(0).reindex(rows).to_numpy(float)
        matrices.show_image(panel, values, colours, values.shape)
        panel.set_aspect("auto")
        style.set_title(panel, str(title), size[0] + 6)
        matrices.name_columns(panel, _largest_columns(multiples, style.size_of(panel)[0]))
    for panel in style.first_in_rows(panels) if row_names else []:
        matrices.name_rows(panel, row_names)
    style.add_colourbar(panels[-1], colours, "Multiple of an even share")
    return style.figure_of(panels[0])


def _largest_columns(table: pd.DataFrame, width: float) -> Mapping[int, str]:
    """By position, the names that fit into `width`, preferring the columns with large means."""
    apart, named = (NAME_HEIGHT - 0.1) * table.shape[1] / width, dict[int, str]()
    for column in np.argsort(-table.mean().to_numpy(), kind="stable").tolist():
        if all(abs(column - other) >= apart for other in named):
            named[column] = str(table.columns[column])
    return named
