"""`--features voxels` on one image."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bids_app.atlases.catalogue import DEFAULT_ATLAS
from bids_app.errors import InputError
from bids_app.features.voxels.feature import stored_arrays
from bids_app.inputs.given import given_run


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

    The arguments are those of `analyse`, for the path of an image.

    Returns
    -------
    series : (volumes, locations) int8
        Times `scale` (locations,), it is in the image's units about each location's mean.
    places : (locations, 4)
        0 and x, y, z in mm; or a surface's number, a vertex and zeros.
    parcels : (locations,)
        Each one's column in the atlas.
    nearest
        For each voxel or grayordinate of the image, its location or -1.

    Examples
    --------
    >>> found = voxel_series("bold.nii.gz", 2.0, "atlas-Blocks_dseg.nii.gz", mask="mask.nii.gz")
    >>> (found["series"] * found["scale"]).shape, found["nearest"].shape
    ((150, 144), (12, 12, 8))
    """
    if not isinstance(bold, str | Path):
        raise InputError("bold is no path. Give that of a NIfTI or CIFTI run.")
    run = given_run(bold, repetition_time, atlas, mask, confounds, kept, keep_voxels=True)
    return stored_arrays(run)
