"""The regional measures in a participant's report. `report.html` draws them."""

from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from markupsafe import Markup
from numpy.typing import ArrayLike

from bids_app.atlases.parcels import Parcels
from bids_app.features.regional.description import NAME, VOXELS, title_of
from bids_app.reports.page import render
from bids_app.reports.participant.charts import HEAT, SHADES, arrange, as_png, shade
from bids_app.reports.participant.sections import parcel_dots
from bids_app.store.stored import StoredRun

_SLICES = 7
# In SVG units: the room for the pictures of one measure.
_WIDTH, _HEIGHT = 700, 150


def regional_section(run: StoredRun) -> Markup:
    table, parcels, rows = run.output(NAME), run.parcels(), []
    for key, values in table.values.items():
        if table.measure.units == VOXELS and (measure := run.measure(key)):
            row = _slices(nib.load(run.path(measure.ending)))
        else:
            row = _parcels(values, parcels)
        if row:
            rows.append({"title": title_of(key), **row})
    reasons: dict[str, list[str]] = {}
    for key, reason in table.sidecar["NotComputed"].items():
        reasons.setdefault(reason, []).append(title_of(key))
    return Markup(
        render(
            Path(__file__).with_suffix(".html"),
            measure=table.measure,
            rows=rows,
            reasons=reasons,
            ramp=as_png(np.arange(SHADES, dtype=np.uint8)[::-1, None].copy(), HEAT),
        )
    )


def _slices(stored: Any) -> dict[str, Any]:
    """Axial slices from the bottom up, with left on the left."""
    image = nib.as_closest_canonical(stored)
    values = np.asarray(image.dataobj)
    if not (inside := np.nonzero(values > 0))[0].size:
        return {}
    low, high = np.percentile(values[inside], [2, 98])
    values = np.where(values > 0, values, np.nan)[
        tuple(slice(i.min(), i.max() + 1) for i in inside)
    ]
    levels = np.unique((np.linspace(0.15, 0.88, _SLICES) * values.shape[2]).astype(int))
    strip = np.hstack([np.rot90(values[:, :, level]) for level in levels])
    millimetres = strip.shape[::-1] * nib.affines.voxel_sizes(image.affine)[:2]
    return _picture(strip, low, high, millimetres)


def _parcels(values: np.ndarray, parcels: Parcels) -> dict[str, Any]:
    """Dots at the centroids, seen from the left, above and the right. Without them, a strip."""
    if np.isnan(values).all():
        return {}
    low, high = np.nanpercentile(values, [2, 98])
    if parcels.coordinates is None:
        return _picture(values[arrange(parcels).order][None], low, high, (_WIDTH, _HEIGHT / 3))
    dots = parcel_dots(values, parcels.coordinates)
    return _picture(dots, low, high, dots.shape[::-1])


def _picture(values: np.ndarray, low: float, high: float, size: ArrayLike) -> dict[str, Any]:
    """`size` gives the picture's width and height in any one unit."""
    width, height = np.divide(size, np.max(np.divide(size, [_WIDTH, _HEIGHT]))).round()
    png = as_png(shade(values, low, high), HEAT)
    return {"low": low, "high": high, "png": png, "width": width, "height": height}
