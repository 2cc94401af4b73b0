"""An atlas's parcels, and their means in an image."""

from pathlib import Path

import numpy as np

from bids_app.api.arrays import checked_number
from bids_app.atlases.catalogue import DEFAULT_ATLAS, load_atlas, resolve_atlas
from bids_app.atlases.cifti import CiftiAtlas, open_dtseries
from bids_app.atlases.parcels import Parcels
from bids_app.atlases.spaces import fitting_spaces
from bids_app.atlases.volume import MeanImage
from bids_app.atlases.voxels import Voxels
from bids_app.errors import InputError
from bids_app.io.names import Name
from bids_app.io.nifti import open_image
from bids_app.signals.parcels import ParcelMeans, drop_uncovered

MIN_COVERAGE = 0.5


def atlas_parcels(atlas: str | Path = DEFAULT_ATLAS) -> Parcels:
    """An atlas's parcels, in the order of the columns that `extract` returns.

    Examples
    --------
    >>> atlas_parcels("AAL116").names[:2]
    ('Precentral_L', 'Precentral_R')
    """
    return load_atlas(resolve_atlas(str(atlas))).parcels


def extract(
    bold: str | Path,
    mask: str | Path | None = None,
    atlas: str | Path = DEFAULT_ATLAS,
    min_coverage: float = MIN_COVERAGE,
) -> np.ndarray:
    """(volumes, parcels) means of a NIfTI or CIFTI run in the atlas's space; NaN where uncovered.

    A NIfTI run needs its brain `mask`. The `atlas` may be a table of spheres.

    Examples
    --------
    >>> extract("bold.nii.gz", "mask.nii.gz", "atlas-Blocks_dseg.nii.gz").shape
    (150, 18)
    """
    min_coverage = checked_number(min_coverage, "min_coverage", 0, 1)
    means, _, _ = read_image(Path(bold), mask, atlas, keep_voxels=False)
    return drop_uncovered(means, np.ones(len(means.series), bool), min_coverage).series


def read_image(
    path: Path, mask: str | Path | None, atlas: str | Path, keep_voxels: bool
) -> tuple[ParcelMeans, MeanImage | None, Voxels | None]:
    resolved, space = resolve_atlas(str(atlas)), space_of(path)
    fitting_spaces(resolved, space)
    geometry = load_atlas(resolved, space).image_geometry
    if isinstance(geometry, CiftiAtlas):
        means, voxels = geometry.read_run(path, open_dtseries(path), keep_voxels)
        return means, None, voxels
    if not isinstance(mask, str | Path):
        raise InputError(f"{path}: a NIfTI run needs a `mask`. Give the path of its brain mask.")
    return geometry.read_run(path, open_image(path, 4), Path(mask), keep_voxels)


def space_of(path: Path) -> str | None:
    return Name.of(path).pairs.get("space")
