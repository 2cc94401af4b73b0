"""The neighbours of a CIFTI run's grayordinates."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import nibabel as nib
import numpy as np
from nibabel.cifti2 import BrainModelAxis
from scipy import sparse

from bids_app.atlases.templateflow import templateflow_home
from bids_app.errors import InputError
from bids_app.features.regional.neighbours import (
    FSLR_VERTICES,
    fslr_triangles,
    vertex_neighbours,
    voxel_neighbours,
)
from bids_app.inputs.layout import Dataset
from bids_app.inputs.listing import RunFiles
from bids_app.io.names import Name
from bids_app.io.nifti import reading

_STRUCTURES = {"L": "CIFTI_STRUCTURE_CORTEX_LEFT", "R": "CIFTI_STRUCTURE_CORTEX_RIGHT"}
# A hemisphere's mesh for each of fMRIPrep's numbers of grayordinates.
_DENSITIES = {"91k": "32k", "170k": "59k"}


def find_surfaces(dataset: Dataset, files: RunFiles, anyones: bool = False) -> dict[str, Path]:
    """By CIFTI structure, one of the person's fsLR surfaces; all have the same triangles.

    With `anyones`, TemplateFlow's or another person's serve too. A surface without `den-`, such
    as `space-fsLR_desc-reg_sphere`, has the person's own mesh, and a flat one is cut open.
    """
    if files.data.extension != ".dtseries.nii":
        return {}
    density = files.data.pairs.get("den", "91k")
    found: dict[str, Path] = {}
    places = [(dataset.root / f"sub-{files.data.pairs['sub']}", "**/anat")]
    if anyones:
        places += [(templateflow_home(), "tpl-fsLR"), (dataset.root, "sub-*/**/anat")]
    for folder, pattern in places:
        for name in map(Name.of, sorted(folder.glob(f"{pattern}/*.surf.gii"))):
            pairs = name.pairs
            if (
                "fsLR" in (pairs.get("space"), pairs.get("tpl"))
                and pairs.get("den") == _DENSITIES.get(density, density)
                and pairs.get("hemi") in _STRUCTURES
                and name.suffix != "flat"
                and name.path.is_file()
                and name.path.stat().st_size  # TemplateFlow has empty placeholders.
            ):
                found.setdefault(_STRUCTURES[pairs["hemi"]], name.path)
        if len(found) == len(_STRUCTURES):
            break
    return found


def lacks_mesh(layout: object, surfaces: Mapping[str, Path]) -> bool:
    """Whether the run has a hemisphere that is neither fsLR 32k nor among the `surfaces`."""
    return isinstance(layout, BrainModelAxis) and any(
        size != FSLR_VERTICES and structure not in surfaces
        for structure, size in layout.nvertices.items()
    )


def grayordinate_neighbours(axis: BrainModelAxis, surfaces: Mapping[str, Path]) -> sparse.csr_array:
    """Voxels have theirs across structures. Vertices without a known mesh have none."""
    parts = []
    if (voxels := np.flatnonzero(axis.volume_mask)).size:
        parts.append((voxels, voxel_neighbours(axis.voxel[voxels])))
    for structure, size in axis.nvertices.items():
        rows = np.flatnonzero((axis.name == structure) & axis.surface_mask)
        if (path := surfaces.get(structure)) or size == FSLR_VERTICES:
            triangles = _read_triangles(path, size) if path else fslr_triangles()
            parts.append((rows, vertex_neighbours(triangles, axis.vertex[rows])))
        else:
            parts.append((rows, sparse.eye_array(len(rows), dtype=np.int8)))
    order = np.argsort(np.concatenate([rows for rows, _ in parts]))
    return sparse.csr_array(sparse.block_diag([part for _, part in parts]))[order][:, order]


def _read_triangles(path: Path, vertices: int) -> np.ndarray:
    with reading(path):
        try:
            surface: Any = nib.load(path)
        except (ExpatError, ValueError) as error:
            raise OSError(error) from error
    triangles = np.asarray(surface.agg_data("triangle"))
    if triangles.shape[1:] != (3,) or (triangles.min(), triangles.max()) != (0, vertices - 1):
        raise InputError(
            f"{path}: is no mesh of {vertices:,} vertices, which the run's hemisphere has. "
            "Copy it again from fMRIPrep's output, or remove it."
        )
    return triangles
