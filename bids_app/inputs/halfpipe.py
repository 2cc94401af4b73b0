"""What is particular to HALFpipe's series: their sidecar, atlas and spike regressors."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.errors import InputError
from bids_app.inputs.layout import halfpipe_inputs

# In three real runs, regressed volumes had under 0.1 of the deviations' upper quartile, and
# the others over 0.5.
_FLAT = 0.25
REGRESSED_NOTICE = (
    "Spike regressors had removed some volumes. They hold no signal, and were censored."
)


def setting_of(metadata: dict[str, Any]) -> dict[str, Any]:
    """How HALFpipe denoised a run; empty for another tool's."""
    setting = metadata.get("Setting")
    return setting if isinstance(setting, dict) else {}


def stated_cutoffs(metadata: dict[str, Any]) -> tuple[Any, Any]:
    """The Hz of a frequency-based filter. The Gaussian one only removes drifts, and has none."""
    band = setting_of(metadata).get("BandpassFilter")
    return (band.get("Low"), band.get("High")) if isinstance(band, dict) else (None, None)


def stated_coverage(path: Path, metadata: dict[str, Any], columns: pd.Index) -> pd.Series:
    """The covered fraction of each column's parcel; NaN if the sidecar has no `Coverage`."""
    listed = metadata.get("Coverage")
    if not isinstance(listed, list):
        return pd.Series(np.nan, columns)
    if len(listed) != len(columns):
        raise InputError(
            f"{path}: has {len(columns)} columns, but its sidecar's Coverage has {len(listed)} "
            "values. Use the files of one HALFpipe run."
        )
    return pd.to_numeric(pd.Series(listed, columns), errors="coerce").fillna(0).astype(float)


def regressed_volumes(series: np.ndarray, metadata: dict[str, Any]) -> np.ndarray:
    """(volumes,) True where a listed spike regressor has taken a volume's signal away.

    HALFpipe scrubs by regression and lists no volumes. Such a volume stays in the series, with
    every parcel at its mean, so it is known by its root mean square of z-scores.
    """
    listed = setting_of(metadata).get("ConfoundsRemoval"), metadata.get("ConfoundRegressors")
    if "_outlier" not in str(listed):
        return np.zeros(len(series), bool)
    varying = series[:, series.std(axis=0) > 0]
    if not varying.size:
        return np.zeros(len(series), bool)
    z = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    deviation = np.sqrt((z**2).mean(axis=1))
    return deviation < _FLAT * np.percentile(deviation, 75)


def find_atlas(root: Path, label: str) -> Path | None:
    """The image that `spec.json` names, where it was or else in the working directory."""
    working = root.parent.parent
    for entry in halfpipe_inputs(root):
        tags = entry.get("tags")
        if entry.get("suffix") == "atlas" and isinstance(tags, dict) and tags.get("desc") == label:
            stated = Path(entry["path"])
            folders = (stated.parent, working, working / "atlas", working / "atlases")
            for folder in folders:
                with suppress(OSError):  # Someone else's folder may be closed to us.
                    if (folder / stated.name).is_file():
                        return (folder / stated.name).absolute()
    return None
