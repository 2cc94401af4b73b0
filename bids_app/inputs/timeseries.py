"""Reading one run of a dataset of parcel time series: XCP-D's, giga_connectome's or HALFpipe's."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.atlases.parcels import Parcels
from bids_app.errors import InputError
from bids_app.inputs import halfpipe, xcpd
from bids_app.inputs.extracted import ExtractedRun, Timeline, is_standardised
from bids_app.inputs.listing import RunFiles
from bids_app.inputs.series_columns import match_columns
from bids_app.inputs.sidecars import missing_repetition_time, read_metadata
from bids_app.io.limits import MAX_PARCELS, refuse_above
from bids_app.io.names import Name
from bids_app.io.numbers import read_numbers
from bids_app.signals.denoise import interpolate_censored
from bids_app.signals.parcels import ParcelMeans

_SCRUBBED = "NumberOfVolumesDiscardedByMotionScrubbing"


def read_series_table(data: Name) -> pd.DataFrame:
    """(volumes, columns) as written. HALFpipe's have no header: column n holds the atlas's id n."""
    table = read_numbers(data.path, evenly_spaced=True, has_header="feature" not in data.pairs)
    refuse_above(MAX_PARCELS, table.shape[1], "parcels", data.path)
    return xcpd.without_hashes(table)


def read_series_run(
    files: RunFiles, parcels: Parcels | None, dummy_scans: int | None, fd_threshold: float | None
) -> ExtractedRun:
    """Read denoised series, and put volumes that were censored back in their place in time."""
    path = files.data.path
    table = read_series_table(files.data)
    metadata = read_metadata(files.sidecars)
    if "RepetitionTime" not in metadata:
        raise missing_repetition_time(path)
    parcels, columns = match_columns(path, table, parcels)
    series = table.reindex(columns=columns).to_numpy()
    if coverage_file := files.companions.get("coverage"):
        coverage = xcpd.read_coverage(coverage_file, parcels)
    else:
        coverage = (
            halfpipe.stated_coverage(path, metadata, table.columns)
            .reindex(columns, fill_value=1)
            .to_numpy()
        )

    motion, flags = files.companions.get("motion"), files.companions.get("outliers")
    displacement, outliers = xcpd.read_motion(path, len(series), motion, flags)
    if len(series) < len(outliers):
        spliced, series = series, np.full((len(outliers), series.shape[1]), np.nan)
        series[~outliers] = spliced
    absent = np.isnan(series).all(axis=1)
    _refuse_gaps(path, series[~absent], parcels)
    if not (outliers | absent).any():
        _refuse_spliced(files.data, metadata)
    regressed = halfpipe.regressed_volumes(series, metadata)
    censored = outliers | absent | regressed
    # giga_connectome z-scores each voxel before it takes a parcel's mean.
    standardised = "ConfoundRegressors" in metadata or is_standardised(series, ~censored)
    timeline = Timeline.of(displacement, dummy_scans or 0, fd_threshold, censored)
    if timeline.mean_fd is None:
        timeline = replace(timeline, mean_fd=_stated_mean_displacement(metadata))
    # What XCP-D interpolated before its filter is kept: it holds nothing outside the pass band.
    known = timeline.kept | (outliers & ~absent)[timeline.rows]
    series = interpolate_censored(series[timeline.rows], known)

    pass_band = _pass_band(path, metadata)
    denoising = {
        "Variant": files.data.variant,
        "NuisanceParameters": metadata.get("NuisanceParameters"),
        "Setting": halfpipe.setting_of(metadata),
        "PassBandHz": list(pass_band) if pass_band else None,
    }
    return ExtractedRun(
        parcels,
        ParcelMeans(series, coverage),
        metadata["RepetitionTime"],
        timeline,
        regressors=pd.DataFrame(index=range(len(series))),
        denoising={key: value for key, value in denoising.items() if value},
        pass_band=pass_band,
        notices=(halfpipe.REGRESSED_NOTICE,) if regressed.any() else (),
        standardised=standardised,
    )


def _refuse_gaps(path: Path, series: np.ndarray, parcels: Parcels) -> None:
    usable = np.abs(series) <= np.finfo(np.float32).max
    has_gap = ~usable.all(axis=0) & ~np.isnan(series).all(axis=0)
    if has_gap.any():
        column = has_gap.argmax()
        raise InputError(
            f"{path}: column '{parcels.names[column]}' has no finite value in row "
            f"{usable[:, column].argmin() + 1}. Only a whole column (no coverage) or a whole row "
            "(censored) may be n/a."
        )


def _refuse_spliced(data: Name, metadata: dict[str, Any]) -> None:
    """giga_connectome cuts scrubbed volumes out. It counts them from 0.6 on, but lists none."""
    if halfpipe.setting_of(metadata):
        return
    is_named_so = "scrubbing" in data.pairs.get("desc", "").lower()
    if count := metadata.get(_SCRUBBED, "some" if is_named_so else 0):
        raise InputError(
            f"{data.path}: {count} volumes were scrubbed at unknown places, and a spliced series "
            "has no spectrum. Use a strategy without scrubbing, such as simple, or give "
            "fMRIPrep's output with --fd-threshold."
        )


def _stated_mean_displacement(metadata: dict[str, Any]) -> float | None:
    """In mm, as HALFpipe or giga_connectome state it."""
    mean = metadata.get("FDMean", metadata.get("MeanFramewiseDisplacement"))
    return float(mean) if isinstance(mean, int | float) and 0 <= mean < np.inf else None


def _pass_band(path: Path, metadata: dict[str, Any]) -> tuple[float | None, float | None] | None:
    """The lowest and highest Hz that a stated filter lets through."""
    for cutoffs in (xcpd.stated_cutoffs(metadata), halfpipe.stated_cutoffs(metadata)):
        try:
            lowest, highest = (float(cutoff or 0) or None for cutoff in cutoffs)
        except (TypeError, ValueError):
            raise InputError(
                f"{path}: a filter's cutoff in its sidecar is no number of Hz."
            ) from None
        if lowest or highest:
            return lowest, highest
    return None
