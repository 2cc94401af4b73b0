"""What XCP-D, giga_connectome and HALFpipe record about their parcel time series.

Each tool has its conventions for head motion, censoring, coverage, filtering and scaling. The
functions here take a run's files or merged sidecars, and answer for whichever tool wrote them.
"""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import pandas as pd

from bids_app.atlases.parcels import Parcels
from bids_app.errors import InputError
from bids_app.inputs.confounds import DISPLACEMENT, read_displacement
from bids_app.inputs.extracted import voxel_size_of
from bids_app.inputs.listing import RunFiles
from bids_app.inputs.series_columns import as_in_atlas
from bids_app.io.names import Name
from bids_app.io.nifti import read_volume, reading, resample
from bids_app.io.numbers import read_numbers
from bids_app.io.tables import as_numbers, as_table, find_column, read_json, read_rows

_HIGH_PASS, _LOW_PASS = "High-pass cutoff (Hz)", "Low-pass cutoff (Hz)"
_HASH = re.compile(r"_hash-[0-9A-Za-z+]+$")
_SCRUBBED = "NumberOfVolumesDiscardedByMotionScrubbing"
# A volume is flat if its RMS z-score is below this fraction of the volumes' upper quartile. In
# three real runs, regressed volumes were below 0.1 and all others above 0.5.
_FLAT_RMS = 0.25
_DECIMAL = r"\d+(?:\.\d+)?"


def read_motion(files: RunFiles, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """XCP-D's framewise displacement (mm) and outlier flags for a table with so many `rows`.

    Both cover all acquired volumes, including those that XCP-D removed from the table.
    """
    motion, flags = files.companions.get("motion"), files.companions.get("outliers")
    outliers = np.zeros(rows, bool)
    if flags:  # Later releases add `denoising`: all that was censored, for any reason.
        table = _read_columns(flags)
        outliers = table.get("denoising", table.iloc[:, 0]).to_numpy() > 0
    if rows not in (len(outliers), (~outliers).sum()):
        raise InputError(
            f"{files.data.path}: has {rows} rows, but {flags} lists {len(outliers)} volumes of "
            f"which {outliers.sum()} are censored. Use the files of one XCP-D run."
        )
    if motion is None:
        return np.full(len(outliers), np.nan), outliers
    displacement = read_displacement(motion, _read_columns(motion))
    if len(displacement) != len(outliers):
        raise InputError(
            f"{motion}: has {len(displacement)} rows for {len(outliers)} volumes. If volumes were "
            "cut out, put the run's *_outliers.tsv beside it: a spliced series has no spectrum."
        )
    return displacement, outliers


def mean_displacement(metadata: dict[str, Any]) -> float | None:
    """Mean framewise displacement (mm) from HALFpipe's or giga_connectome's sidecar."""
    mean = metadata.get("FDMean", metadata.get("MeanFramewiseDisplacement"))
    return float(mean) if isinstance(mean, int | float) and 0 <= mean < np.inf else None


def read_design(files: RunFiles, volumes: int) -> pd.DataFrame:
    """XCP-D's (volumes, regressors) design matrix; without columns if the run has none."""
    if "design" not in files.companions:
        return pd.DataFrame(index=range(volumes))
    design = without_hashes(read_numbers(files.companions["design"]))
    # If its length differs from the series', its column names still hold, but not its spikes.
    return design if len(design) == volumes else design[:0].reindex(range(volumes))


def regressed_volumes(series: np.ndarray, metadata: dict[str, Any]) -> np.ndarray:
    """(volumes,) True where one of HALFpipe's spike regressors has removed a volume's signal.

    HALFpipe scrubs by regression and does not list the volumes. They stay in the series with every
    parcel at its mean, so they are detected by the root mean square (RMS) of their z-scores.
    """
    regressors = (
        _halfpipe_setting(metadata).get("ConfoundsRemoval"),
        metadata.get("ConfoundRegressors"),
    )
    if "_outlier" not in str(regressors):
        return np.zeros(len(series), bool)
    varying = series[:, series.std(axis=0) > 0]
    if not varying.size:
        return np.zeros(len(series), bool)
    z = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    rms = np.sqrt((z**2).mean(axis=1))
    return rms < _FLAT_RMS * np.percentile(rms, 75)


def refuse_spliced(data: Name, metadata: dict[str, Any]) -> None:
    """Refuse a run from which giga_connectome removed volumes without recording which.

    From 0.6 on its sidecar counts them. Before that, only the strategy's name reveals it.
    """
    if _halfpipe_setting(metadata):
        return
    names_scrubbing = "scrubbing" in data.pairs.get("desc", "").lower()
    if count := metadata.get(_SCRUBBED, "some" if names_scrubbing else 0):
        raise InputError(
            f"{data.path}: {count} volumes were scrubbed at unknown places, and a spliced series "
            "has no spectrum. Use a strategy without scrubbing, such as simple, or give "
            "fMRIPrep's output with --fd-threshold."
        )


def read_coverage(
    files: RunFiles,
    metadata: dict[str, Any],
    table: pd.DataFrame,
    parcels: Parcels,
    columns: list[str],
) -> np.ndarray:
    """(parcels,) fraction of each parcel that had signal; NaN if the tool does not report it."""
    companions = files.companions
    if "coverage" in companions:
        return _xcpd_coverage(companions["coverage"], parcels)
    if "labels" in companions:
        by_column = _giga_connectome_coverage(
            companions["labels"], companions["mask"], table.columns
        )
    else:
        by_column = _halfpipe_coverage(files.data.path, metadata, table.columns)
    return by_column.reindex(columns).to_numpy()


def _xcpd_coverage(path: Path, parcels: Parcels) -> np.ndarray:
    """From a table with a row for each parcel or, in later releases, a column."""
    table = without_hashes(as_table(path, read_rows(path), text_columns=("Node", "name")))
    if column := find_column(table, "coverage", path):
        names = table[find_column(table, "name", path) or table.columns[0]]
        fractions = as_numbers(table[column]).set_axis([_HASH.sub("", str(n)) for n in names])
    elif len(table):
        fractions = as_numbers(table.iloc[0])
    else:
        raise InputError(f"{path}: has no rows under a header. Copy or make it again.")
    fractions = fractions.set_axis(as_in_atlas(fractions.index, parcels))
    if fractions.index.has_duplicates or not fractions.index.isin(parcels.names).any():
        raise InputError(
            f"{path}: does not name each parcel once, by names like '{parcels.names[0]}'. "
            "Use the files of one XCP-D run."
        )
    return fractions.reindex(list(parcels.names)).to_numpy()


def _giga_connectome_coverage(labels_path: Path, mask_path: Path, columns: pd.Index) -> pd.Series:
    """The fraction of each parcel inside the grey matter mask; NaN if the files do not match.

    The columns are the labels in ascending order, with or without those outside the mask.
    """
    (labels, affine), (mask, mask_affine) = read_volume(labels_path), read_volume(mask_path)
    inside = resample((mask > 0).astype(np.uint8), mask_affine, labels.shape, affine)
    fractions = pd.Series(inside[labels > 0]).groupby(labels[labels > 0]).mean()
    if len(fractions) != len(columns):
        fractions = fractions[fractions > 0]
    return pd.Series(fractions.to_numpy() if len(fractions) == len(columns) else np.nan, columns)


def _halfpipe_coverage(path: Path, metadata: dict[str, Any], columns: pd.Index) -> pd.Series:
    """From the sidecar's `Coverage`; NaN if it has none."""
    listed = metadata.get("Coverage")
    if not isinstance(listed, list):
        return pd.Series(np.nan, columns)
    if len(listed) != len(columns):
        raise InputError(
            f"{path}: has {len(columns)} columns, but its sidecar's Coverage has {len(listed)} "
            "values. Use the files of one HALFpipe run."
        )
    return pd.to_numeric(pd.Series(listed, columns), errors="coerce").fillna(0).astype(float)


def describe_denoising(
    files: RunFiles,
    metadata: dict[str, Any],
    design: pd.DataFrame,
    pass_band: tuple[float | None, float | None] | None,
) -> dict[str, Any]:
    """The denoising that the tool reports, as stored in the run's record.

    `timeseries.denoising_differences` compares two of these.
    """
    motion, threshold = files.companions.get("motion"), files.companions.get("threshold")
    listed = metadata.get("ConfoundRegressors")
    denoising = {
        "Tool": None if files.generator.startswith("mbbn") else files.generator,
        "Variant": files.data.variant,
        "NuisanceParameters": metadata.get("NuisanceParameters"),
        "Regressors": list(map(str, listed if isinstance(listed, list) else design.columns)),
        "Setting": _halfpipe_setting(metadata),
        "PassBandHz": list(pass_band) if pass_band else None,
        "CensoringThresholdMm": threshold and _censoring_threshold(threshold),
        "FilteredDisplacement": motion and _is_motion_filtered(motion),
    }
    return {key: value for key, value in denoising.items() if value}


def _halfpipe_setting(metadata: dict[str, Any]) -> dict[str, Any]:
    """HALFpipe's denoising settings; empty for another tool's sidecar."""
    setting = metadata.get("Setting")
    return setting if isinstance(setting, dict) else {}


def _censoring_threshold(sidecar: Path) -> float | None:
    """The displacement in mm above which XCP-D censored volumes; None if it did not censor."""
    content = read_json(sidecar)
    column = content.get(DISPLACEMENT)
    threshold = (column if isinstance(column, dict) else content).get("Threshold")
    return float(threshold) if isinstance(threshold, int | float) and threshold > 0 else None


def _is_motion_filtered(motion: Path) -> bool:
    """Whether the displacement that `read_motion` gives was filtered against respiration.

    Early releases write only the filtered one, under the plain name, into a `desc-filtered` file.
    """
    columns = _read_columns(motion)
    return f"{DISPLACEMENT}_filtered" in columns or Name.of(motion).pairs.get("desc") == "filtered"


def read_pass_band(
    path: Path, metadata: dict[str, Any]
) -> tuple[float | None, float | None] | None:
    """The high-pass and low-pass cut-offs (Hz) that the sidecars report, or None."""
    for cutoffs in (_xcpd_cutoffs(metadata), _halfpipe_cutoffs(metadata)):
        try:
            lowest, highest = (float(cutoff or 0) or None for cutoff in cutoffs)
        except (TypeError, ValueError):
            raise InputError(
                f"{path}: a filter's cutoff in its sidecar is no number of Hz."
            ) from None
        if lowest or highest:
            return lowest, highest
    return None


def _xcpd_cutoffs(metadata: dict[str, Any]) -> tuple[Any, Any]:
    """The high-pass and low-pass cut-offs (Hz) in `SoftwareFilters`, unparsed."""
    filters = metadata.get("SoftwareFilters")
    cutoffs: dict[str, Any] = {}
    for name, settings in filters.items() if isinstance(filters, dict) else ():
        if isinstance(settings, dict):
            cutoffs |= settings
            if "cutoff (Hz)" in settings:  # A lone high-pass or low-pass filter.
                key = _LOW_PASS if "low" in name.lower() else _HIGH_PASS
                cutoffs[key] = settings["cutoff (Hz)"]
    return cutoffs.get(_HIGH_PASS), cutoffs.get(_LOW_PASS)


def _halfpipe_cutoffs(metadata: dict[str, Any]) -> tuple[Any, Any]:
    """The cut-offs (Hz) of a frequency-based filter. The Gaussian drift filter has none."""
    band = _halfpipe_setting(metadata).get("BandpassFilter")
    return (band.get("Low"), band.get("High")) if isinstance(band, dict) else (None, None)


def has_z_scored_voxels(generator: str, metadata: dict[str, Any], series: np.ndarray) -> bool:
    """Whether these are giga_connectome's series, which are means of z-scored voxels.

    HALFpipe and converters write the same keys, but their series keep a baseline.
    """
    if generator.startswith("giga_connectome"):
        return True
    has_its_keys = metadata.keys() & {"ConfoundRegressors", _SCRUBBED}
    if not has_its_keys or "Setting" in metadata or not series.size:
        return False
    return not (np.abs(series.mean(axis=0)) > series.std(axis=0)).any()


def read_voxel_size(files: RunFiles, metadata: dict[str, Any]) -> tuple[float, float, float] | None:
    """The source image's voxel size in mm, from a header, the sidecar or the file name."""
    if files.on_same_grid:
        with suppress(InputError), reading(files.on_same_grid):  # DataLad may not have fetched it.
            image: Any = nib.load(files.on_same_grid)
            return voxel_size_of(image.affine)
    if "den" in files.data.pairs or files.data.pairs.get("space") == "fsLR":
        return None
    text = str(metadata.get("Resolution"))
    # HALFpipe's list, then "2.0x2.0x2.0 mm^3" as fMRIPrep writes it or "3 mm isotropic".
    sizes = re.findall(_DECIMAL, str(metadata.get("AcquisitionVoxelSize")))
    if not sizes and len(in_mm := re.findall(rf"((?:{_DECIMAL} ?x ?)*{_DECIMAL}) ?mm", text)) == 1:
        sizes = re.findall(_DECIMAL, in_mm[0])
    # `res` is TemplateFlow's index, which is the size in mm only for 1 and 2.
    if not sizes and re.fullmatch("0?[12]", files.data.pairs.get("res", "")):
        sizes = [files.data.pairs["res"]]
    if len(sizes) not in (1, 3):
        return None
    x, y, z = (round(float(size), 3) for size in sizes * (3 // len(sizes)))
    return x, y, z


def without_hashes(table: pd.DataFrame) -> pd.DataFrame:
    """Strip the `_hash-<id>` that XCP-D's `--output-layout multiverse` adds to column names."""
    plain = table.rename(columns=lambda name: _HASH.sub("", name))
    return table if plain.columns.has_duplicates else plain


def _read_columns(path: Path) -> pd.DataFrame:
    """One of XCP-D's numeric tables, with lower-case column names."""
    table = without_hashes(read_numbers(path))
    return table.rename(columns=lambda name: name if name.lower() in table else name.lower())
