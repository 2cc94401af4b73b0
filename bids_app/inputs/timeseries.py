"""Reading one run of a dataset of parcel time series: XCP-D's, giga_connectome's or HALFpipe's."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from bids_app.atlases.parcels import Parcels
from bids_app.errors import InputError
from bids_app.inputs import giga_connectome, halfpipe, xcpd
from bids_app.inputs.confounds import find_spikes
from bids_app.inputs.extracted import ExtractedRun, Timeline, is_standardised, voxel_size_of
from bids_app.inputs.listing import RunFiles
from bids_app.inputs.series_columns import match_columns
from bids_app.inputs.sidecars import missing_repetition_time, read_metadata
from bids_app.io.limits import MAX_PARCELS, refuse_above
from bids_app.io.names import Name
from bids_app.io.nifti import reading
from bids_app.io.numbers import read_numbers
from bids_app.signals.denoise import interpolate_censored
from bids_app.signals.parcels import ParcelMeans

_DECIMAL = r"\d+(?:\.\d+)?"
# What must agree between runs that are pooled, besides their regressors.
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
    coverage = _coverage(files, metadata, table, parcels, columns)

    motion, flags = files.companions.get("motion"), files.companions.get("outliers")
    displacement, outliers = xcpd.read_motion(path, len(series), motion, flags)
    if len(series) < len(outliers):
        spliced, series = series, np.full((len(outliers), series.shape[1]), np.nan)
        series[~outliers] = spliced
    absent = np.isnan(series).all(axis=1)
    _refuse_gaps(path, series[~absent], parcels)
    if not (outliers | absent).any():
        _refuse_spliced(files.data, metadata)
    design = _read_design(files, len(series))
    spikes = find_spikes(design).to_numpy(bool).any(axis=1)
    flattened = halfpipe.regressed_volumes(series, metadata)
    censored = outliers | absent | spikes | flattened
    standardised = is_standardised(series, ~censored) or giga_connectome.has_z_scored_voxels(
        files.generator, metadata, series[~censored]
    )
    limits = displacement, dummy_scans or 0, fd_threshold
    timeline = Timeline.of(*limits, censored)
    if timeline.mean_fd is None:
        timeline = replace(timeline, mean_fd=_stated_mean_displacement(metadata))
    # What XCP-D filled in before its filter is kept: it holds nothing outside the pass band.
    known = timeline.kept | ((outliers | spikes) & ~absent)[timeline.rows]
    series = interpolate_censored(series[timeline.rows], known)
    series[:, np.ptp(series, axis=0) == 0] = np.nan  # Some tools blank a parcel with zeros.

    pass_band = _pass_band(path, metadata)
    by_spikes = Timeline.of(*limits, outliers | absent).kept.sum() - timeline.kept.sum()
    return ExtractedRun(
        parcels,
        ParcelMeans(series, coverage),
        metadata["RepetitionTime"],
        timeline,
        regressors=pd.DataFrame(index=range(len(series))),
        denoising=_stated_denoising(files, metadata, design, pass_band),
        pass_band=pass_band,
        notices=(halfpipe.REGRESSED_NOTICE,) if by_spikes else (),
        standardised=standardised,
        voxel_size=_voxel_size(files, metadata),
    )


def _coverage(
    files: RunFiles,
    metadata: dict[str, Any],
    table: pd.DataFrame,
    parcels: Parcels,
    columns: list[str],
) -> np.ndarray:
    """(parcels,) covered fractions as the tool's files give them; NaN where they do not."""
    companions = files.companions
    if "coverage" in companions:
        return xcpd.read_coverage(companions["coverage"], parcels)
    if "labels" in companions:
        stated = giga_connectome.read_coverage(
            companions["labels"], companions["mask"], table.columns
        )
    else:
        stated = halfpipe.stated_coverage(files.data.path, metadata, table.columns)
    return stated.reindex(columns).to_numpy()


def _read_design(files: RunFiles, volumes: int) -> pd.DataFrame:
    """XCP-D's (volumes, regressors); without a column if the run has no design file."""
    if "design" not in files.companions:
        return pd.DataFrame(index=range(volumes))
    design = xcpd.without_hashes(read_numbers(files.companions["design"]))
    # With other rows than the series it still names the regressors, but places no spike.
    return design if len(design) == volumes else design[:0].reindex(range(volumes))


def _stated_denoising(
    files: RunFiles,
    metadata: dict[str, Any],
    design: pd.DataFrame,
    pass_band: tuple[float | None, float | None] | None,
) -> dict[str, Any]:
    """What the tool says that it did. `denoising_differences` compares two of these."""
    motion, threshold = files.companions.get("motion"), files.companions.get("threshold")
    listed = metadata.get("ConfoundRegressors")
    denoising = {
        "Tool": None if files.generator.startswith("mbbn") else files.generator,
        "Variant": files.data.variant,
        "NuisanceParameters": metadata.get("NuisanceParameters"),
        "Regressors": list(map(str, listed if isinstance(listed, list) else design.columns)),
        "Setting": halfpipe.setting_of(metadata),
        "PassBandHz": list(pass_band) if pass_band else None,
        "CensoringThresholdMm": threshold and xcpd.stated_threshold(threshold),
        "FilteredDisplacement": motion and xcpd.is_motion_filtered(motion),
    }
    return {key: value for key, value in denoising.items() if value}


def denoising_differences(first: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """In words, how two runs' `ExtractedRun.denoising` differ so that they cannot be pooled.

    One strategy gives each run its own number of components, and drifts and spike regressors
    according to its length and motion, possibly none. Those differences do not count.
    """
    differences = [
        f"{title} {_spell(first.get(key))} against {_spell(other.get(key))}"
        for key, title in _COMPARED.items()
        if first.get(key) != other.get(key)
    ]
    ours, theirs = (_regressor_families(own.get("Regressors", ())) for own in (first, other))
    if ("Regressors" in first) != ("Regressors" in other):
        differences.append("regressors that are listed for only one of them")
    elif ours != theirs:
        differences.append(f"{', '.join(sorted(ours ^ theirs))} regressed out of only one of them")
    return differences


def _regressor_families(names: Iterable[str]) -> set[str]:
    """Numbered regressors as one, such as `a_comp_cor_*`, and without drifts and spikes."""
    return {_NUMBERED.sub("*", name) for name in names if not _PER_RUN.search(name)}


def _spell(value: Any) -> str:
    if isinstance(value, dict):
        return f"({', '.join(f'{key} {_spell(own)}' for key, own in value.items())})"
    if isinstance(value, list):
        return " and ".join(map(_spell, value))
    return "none" if value is None else "yes" if value is True else str(value)


def _voxel_size(files: RunFiles, metadata: dict[str, Any]) -> tuple[float, float, float] | None:
    """In mm, from an image's header, a sidecar or the name, if the series are of a volume."""
    if files.on_same_grid:
        with suppress(InputError), reading(files.on_same_grid):  # DataLad may not have fetched it.
            image: Any = nib.load(files.on_same_grid)
            return voxel_size_of(image.affine)
    if "den" in files.data.pairs or files.data.pairs.get("space") == "fsLR":
        return None
    text = str(metadata.get("Resolution"))
    # HALFpipe's list, then "2.0x2.0x2.0 mm^3" as fMRIPrep writes it or "3 mm isotropic".
    sizes = re.findall(_DECIMAL, str(metadata.get("AcquisitionVoxelSize")))
    if not sizes and len(found := re.findall(rf"((?:{_DECIMAL} ?x ?)*{_DECIMAL}) ?mm", text)) == 1:
        sizes = re.findall(_DECIMAL, found[0])
    # `res` is TemplateFlow's index, which is the size in mm only for 1 and 2.
    if not sizes and re.fullmatch("0?[12]", files.data.pairs.get("res", "")):
        sizes = [files.data.pairs["res"]]
    if len(sizes) not in (1, 3):
        return None
    x, y, z = (round(float(size), 3) for size in sizes * (3 // len(sizes)))
    return x, y, z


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
    if count := metadata.get(giga_connectome.SCRUBBED, "some" if is_named_so else 0):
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
