"""An evaluation's scores: ROC and calibration curves, or estimates against the truth."""

from itertools import cycle

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from bids_app.reports.drawings.canvas import PAGE, Canvas, Drawing, polyline
from bids_app.reports.drawings.lettering import shortened
from bids_app.reports.page import DOWN, UP
from bids_app.reports.participant.charts import Axis
from bids_app.store.evaluation import COVARIATES, MODEL, TANGENT

# The main methods' colours and line widths. The others are thin and dashed.
_MAIN = {MODEL: (UP, 1.5), TANGENT: (DOWN, 1.0), COVARIATES: ("#777777", 1.0)}
_OTHERS = ("#117733", "#ddaa33", "#aa4499", "#44aa99", "#ee7733", "#332288", "#999933", "#664422")
_LEFT, _TOP = 36, 16


def draw_curves(scores: pd.DataFrame) -> Drawing:
    """`scores` has a `target` of 0 or 1 and a `score` in logits for each person and `method`."""
    canvas, side, colours = Canvas(), 150, cycle(_OTHERS)
    roc = _square(
        canvas, _LEFT, side, (0, 1), ("ROC", "1 \N{MINUS SIGN} specificity", "Sensitivity")
    )
    labels = ("Calibration", "Predicted share", "Observed share")
    calibration = _square(canvas, 2 * _LEFT + side + 12, side, (0, 1), labels)
    methods, legend = list(scores.groupby("method", sort=False)), 2 * (_LEFT + side) + 24
    for row, (method, part) in reversed(list(enumerate(methods))):
        colour, width = _MAIN.get(str(method)) or (next(colours), 0.7)
        path = polyline(_place(roc, *roc_curve(part["target"], part["score"])[:2]))
        y, dashes = _TOP + 5 + 10 * row, "none" if method in _MAIN else "3 1.5"
        canvas.stroke(f"{path}M{legend} {y}h14", colour, width, stroke_dasharray=dashes)
        canvas.text(legend + 18, y, shortened(str(method), PAGE - legend - 20))
        if method in _MAIN:
            bins = int(np.clip(len(part) // 30, 2, 10))
            observed, predicted = calibration_curve(
                part["target"], expit(part["score"]), n_bins=bins, strategy="quantile"
            )
            points = _place(calibration, predicted, observed)
            canvas.stroke(polyline(points), colour, width)
            for point in points:
                canvas.dot(point, 2, colour)
    return canvas.finish(_TOP + side + 26)


def draw_estimates(scores: pd.DataFrame, target: str) -> Drawing:
    """A panel for each main method, with a dot for each person."""
    shown, canvas = scores[scores["method"].isin(_MAIN)], Canvas()
    values, left = shown[["target", "score"]].to_numpy(float), _LEFT + 8
    side, spare = PAGE / len(_MAIN) - left - 8, 0.03 * np.ptp(values) or 1
    limits = (values.min() - spare, values.max() + spare)
    for number, (method, part) in enumerate(shown.groupby("method", sort=False)):
        start = left + number * PAGE / len(_MAIN)
        axes = _square(canvas, start, side, limits, (str(method), target, "Estimate"))
        points = _place(axes, part["target"].to_numpy(float), part["score"].to_numpy(float))
        dots = "".join(f"M{x} {y}h.01" for x, y in np.unique(points, axis=0).tolist())
        size = float(np.clip(25 / len(part) ** 0.4, 0.8, 3))
        canvas.stroke(dots, _MAIN[str(method)][0], size, stroke_linecap="round", stroke_opacity=0.7)
    return canvas.finish(_TOP + side + 26)


def _square(
    canvas: Canvas,
    left: float,
    side: float,
    limits: tuple[float, float],
    labels: tuple[str, str, str],
) -> tuple[Axis, Axis]:
    """Two equal axes and their diagonal. `labels` are the title's, and those of x and y."""
    x, y = Axis(*limits, left, left + side), Axis(*limits, _TOP + side, _TOP)
    canvas.title(left + side / 2, _TOP - 9, labels[0], side)
    canvas.stroke(f"M{left:.1f} {y.start:.1f}l{side:.1f} {-side:.1f}", "#bbbbbb")
    canvas.x_axis(x, y.start, labels[1])
    canvas.y_axis(y, left, labels[2])
    return x, y


def _place(axes: tuple[Axis, Axis], across: np.ndarray, up: np.ndarray) -> np.ndarray:
    return np.column_stack([axes[0].place(across), axes[1].place(up)])
