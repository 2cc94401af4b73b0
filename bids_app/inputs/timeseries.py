"""Read one run of denoised parcel time series, from XCP-D, giga_connectome or HALFpipe.

The tools' conventions are in `series_metadata`. Their denoising cannot be changed here, so runs are
pooled only if `denoising_differences` finds none between them.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.atlases.parcels import Parcels
from bids_app.errors import InputError
from bids_app.inputs.confounds import find_spikes
from bids_app.inputs.extracted import ExtractedRun, Timeline, is_standardised
from bids_app.inputs.listing import RunFiles
from bids_app.inputs.series_columns import match_columns
from bids_app.inputs.series_metadata import (
    describe_denoising,
    has_z_scored_voxels,
    mean_displacement,
    read_coverage,
    read_design,
    read_motion,
    read_pass_band,
    read_voxel_size,
    refuse_spliced,
    regressed_volumes,
    without_hashes,
)
from bids_app.inputs.sidecars import missing_repetition_time, read_metadata
from bids_app.io.limits import MAX_PARCELS, refuse_above
from bids_app.io.names import Name
from bids_app.io.numbers import read_numbers
from bids_app.signals.denoise import interpolate_censored
from bids_app.signals.parcels import ParcelMeans

# The settings that must agree between pooled runs, besides their regressors.
_COMPARED = {
    "Variant": "the denoising variant",
    "NuisanceParameters": "the strategy",
    "Setting": "HALFpipe's setting",
    "PassBandHz": "the cut-offs in Hz",
    "CensoringThresholdMm": "the censoring threshold in mm",
    "FilteredDisplacement": "a filter on head motion",
}
_PER_RUN = re.compile(r"cosine|outlier")
_NUMBERED = re.compile(r"(?<=_)\d+$|\d{2,}$")
_SPIKES_NOTICE = (
    "Spike regressors had removed some volumes. They hold no signal, and were censored."
)


def read_series_run(
    files: RunFiles, parcels: Parcels | None, dummy_scans: int | None, fd_threshold: float | None
) -> ExtractedRun:
    """Read denoised series, and restore the time axis where censored volumes were removed."""
    path = files.data.path
    table = read_series_table(files.data)
    metadata = read_metadata(files.sidecars)
    if "RepetitionTime" not in metadata:
        raise missing_repetition_time(path)
    parcels, columns = match_columns(path, table, parcels)
    series = table.reindex(columns=columns).to_numpy()
    coverage = read_coverage(files, metadata, table, parcels, columns)

    displacement, outliers = read_motion(files, len(series))
    if len(series) < len(outliers):
        spliced, series = series, np.full((len(outliers), series.shape[1]), np.nan)
        series[~outliers] = spliced
    missing = np.isnan(series).all(axis=1)
    _refuse_gaps(path, series[~missing], parcels)
    if not (outliers | missing).any():
        refuse_spliced(files.data, metadata)
    design = read_design(files, len(series))
    spikes = find_spikes(design).to_numpy(bool).any(axis=1)
    censored = outliers | missing | spikes | regressed_volumes(series, metadata)
    standardised = is_standardised(series, ~censored) or has_z_scored_voxels(
        files.generator, metadata, series[~censored]
    )

    make_timeline = partial(Timeline.of, displacement, dummy_scans or 0, fd_threshold)
    timeline = make_timeline(censored)
    if timeline.mean_fd is None:
        timeline = replace(timeline, mean_fd=mean_displacement(metadata))
    # XCP-D interpolates before it filters, so its values are band-limited and better than ours.
    has_values = timeline.kept | ((outliers | spikes) & ~missing)[timeline.rows]
    series = interpolate_censored(series[timeline.rows], has_values)
    series[:, np.ptp(series, axis=0) == 0] = np.nan  # Some tools blank a parcel with zeros.

    pass_band = read_pass_band(path, metadata)
    lost_to_spikes = make_timeline(outliers | missing).kept.sum() - timeline.kept.sum()
    return ExtractedRun(
        parcels,
        ParcelMeans(series, coverage),
        metadata["RepetitionTime"],
        timeline,
        regressors=pd.DataFrame(index=range(len(series))),
        denoising=describe_denoising(files, metadata, design, pass_band),
        pass_band=pass_band,
        notices=(_SPIKES_NOTICE,) if lost_to_spikes else (),
        standardised=standardised,
        voxel_size=read_voxel_size(files, metadata),
    )


def read_series_table(data: Name) -> pd.DataFrame:
    """(volumes, columns) as written. HALFpipe's have no header: column n holds the atlas's id n."""
    table = read_numbers(data.path, evenly_spaced=True, has_header="feature" not in data.pairs)
    refuse_above(MAX_PARCELS, table.shape[1], "parcels", data.path)
    return without_hashes(table)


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


def denoising_differences(first: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """Describe the differences between two `ExtractedRun.denoising` that forbid pooling.

    Under one strategy, the numbers of components, drift terms and spike regressors vary with a
    run's length and motion, and may be zero. Such differences are ignored.
    """
    differences = [
        f"{title} {_format_setting(first.get(key))} against {_format_setting(other.get(key))}"
        for key, title in _COMPARED.items()
        if first.get(key) != other.get(key)
    ]
    first_names, other_names = (
        _regressor_families(denoising.get("Regressors", ())) for denoising in (first, other)
    )
    if ("Regressors" in first) != ("Regressors" in other):
        differences.append("regressors that are listed for only one of them")
    elif first_names != other_names:
        differences.append(
            f"{', '.join(sorted(first_names ^ other_names))} regressed out of only one of them"
        )
    return differences


def _regressor_families(names: Iterable[str]) -> set[str]:
    """The names without drifts and spikes, and with numbers as wildcards: `a_comp_cor_*`."""
    return {_NUMBERED.sub("*", name) for name in names if not _PER_RUN.search(name)}


def _format_setting(value: Any) -> str:
    if isinstance(value, dict):
        return f"({', '.join(f'{key} {_format_setting(item)}' for key, item in value.items())})"
    if isinstance(value, list):
        return " and ".join(map(_format_setting, value))
    return "none" if value is None else "yes" if value is True else str(value)
