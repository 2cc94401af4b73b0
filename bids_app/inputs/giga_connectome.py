"""What is particular to giga_connectome's series: their masks, and their scaling."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.io.names import Name
from bids_app.io.nifti import read_volume, resample

SCRUBBED = "NumberOfVolumesDiscardedByMotionScrubbing"


def find_masks(root: Path, table: Name) -> dict[str, Path]:
    """The person's grey matter `mask`, and the atlas's `labels` on its grid; both or neither."""
    folder = root / "atlases" / f"sub-{table.pairs['sub']}" / "func"
    names = [Name.of(path) for path in sorted(folder.glob("sub-*.nii.gz"))]
    masks = [name for name in names if name.suffix == "mask"]
    labels = [name for name in names if name.suffix == "dseg" and name.atlas == table.atlas]
    if len(masks) != 1 or len(labels) != 1:
        return {}
    return {"mask": masks[0].path, "labels": labels[0].path}


def read_coverage(labels_path: Path, mask_path: Path, columns: pd.Index) -> pd.Series:
    """The share of each column's parcel that lies in the mask; NaN if the files do not fit.

    The columns are the labels in rising order, with or without those outside the mask.
    """
    (labels, affine), (mask, mask_affine) = read_volume(labels_path), read_volume(mask_path)
    inside = resample((mask > 0).astype(np.uint8), mask_affine, labels.shape, affine)
    shares = pd.Series(inside[labels > 0]).groupby(labels[labels > 0]).mean()
    if len(shares) != len(columns):
        shares = shares[shares > 0]
    return pd.Series(shares.to_numpy() if len(shares) == len(columns) else np.nan, columns)


def has_z_scored_voxels(generator: str, metadata: dict[str, Any], series: np.ndarray) -> bool:
    """Whether these are giga_connectome's series, which are means of z-scored voxels.

    HALFpipe and converters write the same keys, but their series keep a baseline.
    """
    if generator.startswith("giga_connectome"):
        return True
    is_like_its_sidecar = metadata.keys() & {"ConfoundRegressors", SCRUBBED}
    if not is_like_its_sidecar or "Setting" in metadata or not series.size:
        return False
    return not (np.abs(series.mean(axis=0)) > series.std(axis=0)).any()
