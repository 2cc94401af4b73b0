"""`--features voxels` on one image."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bids_app.atlases.catalogue import DEFAULT_ATLAS
from bids_app.errors import InputError
from bids_app.features.voxels.feature import stored_arrays
from bids_app.inputs.api import as_extracted_run


def voxel_series(
    bold: str | Path,
    repetition_time: float,
    atlas: str | Path = DEFAULT_ATLAS,
    *,
    mask: str | Path | None = None,
    confounds: ArrayLike | None = None,
    kept: ArrayLike | None = None,
) -> dict[str, np.ndarray]:
    """A run's denoised series within the atlas, in cubes of 4 mm or at grayordinates.

    Parameters
    ----------
    bold : path
        A NIfTI or CIFTI run in the atlas's space.
    repetition_time : float
        In seconds.
    atlas : str or path
        Only the voxels in its parcels are kept.
    mask : path, optional
        The brain mask of a NIfTI run.
    confounds : array of shape (volumes, k), optional
        Regressors to project out.
    kept : array of shape (volumes,) of bool, optional
        False for volumes to censor.

    Returns
    -------
    dict of arrays
        - `series`, (volumes, locations) int8. Times `scale`, (locations,), it is in the image's
          units about each location's mean.
        - `places`, (locations, 4): 0 and x, y, z in mm; or a surface's number, a vertex and zeros.
        - `parcels`, (locations,): each location's column in the atlas.
        - `nearest`: for each voxel or grayordinate of the image, its location or -1.

    Examples
    --------
    >>> stored = voxel_series("bold.nii.gz", 2.0, "atlas-Blocks_dseg.nii.gz", mask="mask.nii.gz")
    >>> (stored["series"] * stored["scale"]).shape, stored["nearest"].shape
    ((150, 144), (12, 12, 8))
    """
    if not isinstance(bold, str | Path):
        raise InputError("bold is no path. Give that of a NIfTI or CIFTI run.")
    run = as_extracted_run(bold, repetition_time, atlas, mask, confounds, kept, keep_voxels=True)
    return stored_arrays(run)
