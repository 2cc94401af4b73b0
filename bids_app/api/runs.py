"""A caller's run, as the participant level would have read it from a dataset."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bids_app.api.arrays import checked_arrays, checked_number, given_numbers
from bids_app.api.images import MIN_COVERAGE, atlas_parcels, read_image
from bids_app.atlases.parcels import Parcels
from bids_app.errors import InputError
from bids_app.inputs.extracted import ExtractedRun, Timeline, is_standardised, voxel_size_of
from bids_app.inputs.series_columns import in_atlas_order, match_columns
from bids_app.io.limits import MAX_PARCELS, check_repetition_time, refuse_above
from bids_app.signals.denoise import clean_means, interpolate_censored
from bids_app.signals.parcels import ParcelMeans
from bids_app.signals.run import Run

_TABLES = (".tsv", ".csv")


def given_run(
    series: ArrayLike | Path,
    repetition_time: float,
    atlas: str | Path | None,
    mask: str | Path | None,
    confounds: ArrayLike | None,
    kept: ArrayLike | None,
    keep_voxels: bool,
) -> ExtractedRun:
    """From (volumes, parcels) `series`, or the path of an image. See `analyse` for the rest."""
    repetition_time = checked_number(repetition_time, "repetition_time")
    check_repetition_time(repetition_time, "repetition_time")
    means = mean_image = voxels = None
    if isinstance(series, str | Path) and Path(series).suffix.lower() not in _TABLES:
        if atlas is None:
            raise InputError(f"{series}: an image needs an `atlas`. Give its name or its file.")
        means, mean_image, voxels = read_image(Path(series), mask, atlas, keep_voxels)
        series = means.series
    elif mask is not None:
        raise InputError("A `mask` belongs to an image. Give that image's path, or leave it out.")
    else:
        series = _in_parcel_order(given_numbers(series, "series"), atlas)
    table = None if confounds is None else given_numbers(confounds, "confounds")
    values, regressors, usable = checked_arrays(series, table, kept)
    parcels = _parcels(values, atlas)

    timeline = Timeline.of(np.full(len(values), np.nan), 0, None, outliers=~usable)
    rows, coverage = timeline.rows, means.coverage if means else np.ones(values.shape[1])
    names = None if table is None else table.columns
    return ExtractedRun(
        parcels,
        ParcelMeans(interpolate_censored(values[rows], timeline.kept), coverage),
        repetition_time,
        timeline,
        pd.DataFrame(regressors[rows], columns=names).rename(columns=str),
        mean_image,
        voxels=replace(voxels, series=voxels.series[rows]) if voxels else None,
        standardised=means is None and is_standardised(values, usable),
        voxel_size=voxel_size_of(mean_image.affine) if mean_image else None,
    )


def denoised(extracted: ExtractedRun) -> Run:
    parcels, kept = extracted.parcels, extracted.timeline.kept
    means = clean_means(extracted.means, extracted.regressors.to_numpy(float), kept, MIN_COVERAGE)
    return Run(means.series, extracted.repetition_time, parcels.names, parcels.coordinates, kept)


def _in_parcel_order(table: pd.DataFrame, atlas: str | Path | None) -> np.ndarray:
    """Columns are matched by name or id. Numbers that only count them leave them in place."""
    if table.columns.inferred_type != "string" and table.columns.is_monotonic_increasing:
        return table.to_numpy()
    table = table.rename(columns=str)
    if table.columns.has_duplicates:
        raise InputError("Two columns of series have one name. Rename or remove one.")
    if atlas is None:
        match_columns("series", table, None)  # Refuses a column that counts time.
        return table.to_numpy()
    return in_atlas_order("series", table, atlas_parcels(atlas))


def _parcels(values: np.ndarray, atlas: str | Path | None) -> Parcels:
    count = values.shape[1]
    refuse_above(MAX_PARCELS, count, "parcels", "series")
    if atlas is None:
        return Parcels.numbered([str(number + 1) for number in range(count)])
    parcels = atlas_parcels(atlas)
    if count != len(parcels.names):
        raise InputError(
            f"series has shape {values.shape}, for {len(parcels.names)} parcels. "
            "Give (volumes, parcels)."
        )
    return parcels
