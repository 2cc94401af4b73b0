"""A person's networks beside the cohort's, in their report. `report.html` draws them."""

from pathlib import Path

import nibabel as nib
import numpy as np
from markupsafe import Markup

from bids_app.atlases.parcels import Parcels
from bids_app.atlases.volume import DSCALAR
from bids_app.families.psnet.description import COHORT_MAPS, IMAGE, MAPS, SIZES
from bids_app.reports.page import render
from bids_app.reports.participant.charts import HEAT, arrange, as_png, shade
from bids_app.reports.participant.sections import parcel_dots
from bids_app.store.stored import StoredRun


def network_section(run: StoredRun) -> Markup:
    maps, sizes, parcels = run.output(MAPS), run.output(SIZES), run.parcels()
    (cohort,) = run.output(COHORT_MAPS).values.values()
    slices, rows = _peak_slices(run), []
    for number, (key, personal) in enumerate(maps.values.items()):
        of_cohort = cohort[key].to_numpy(float)
        known = np.isfinite(personal)
        varies = known.any() and personal[known].std() > 0 and of_cohort[known].std() > 0
        rows.append(
            {
                "key": key,
                "name": maps.sidecar["NetworkNames"][key],
                "size": sizes.values[key],
                "r": np.corrcoef(personal[known], of_cohort[known])[0, 1] if varies else None,
                "personal": _picture(personal, parcels) if known.any() else None,
                "cohort": _picture(of_cohort, parcels),
                "slice": slices[number] if slices else None,
            }
        )
    importance = (run.prediction() or {}).get("NetworkImportance")
    return Markup(
        render(
            Path(__file__).with_suffix(".html"),
            measure=maps.measure,
            rows=rows,
            importance=importance,
        )
    )


def _picture(values: np.ndarray, parcels: Parcels) -> bytes:
    if parcels.coordinates is None:
        return _shaded(values[arrange(parcels).order][None])
    return _shaded(parcel_dots(values, parcels.coordinates)[::2, ::2], np.nanmax(values))


def _peak_slices(run: StoredRun) -> list[bytes]:
    """For each network, the axial slice that holds most of it; none without a volume."""
    measure = run.measure(IMAGE)
    if measure is None or measure.ending.endswith(DSCALAR):
        return []
    image = nib.as_closest_canonical(nib.load(run.path(measure.ending)))
    slices = []
    for weights in np.moveaxis(np.asarray(image.dataobj), -1, 0):
        level = np.argmax((np.nan_to_num(weights) ** 2).sum(axis=(0, 1)))
        slices.append(_shaded(np.rot90(np.nan_to_num(weights[:, :, level]))))
    return slices


def _shaded(values: np.ndarray, peak: float | None = None) -> bytes:
    return as_png(shade(values, 0, np.nanmax(values) if peak is None else peak), HEAT)
