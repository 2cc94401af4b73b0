"""The neighbourhoods of ReHo, as sparse (locations, locations) matrices of ones with the diagonal.

A voxel has up to 26 neighbours. A vertex has those of its mesh, which is built here for fsLR 32k
and otherwise read from a surface file.
"""

from collections.abc import Mapping
from itertools import combinations
from pathlib import Path
from typing import Any
from xml.parsers.expat import ExpatError

import nibabel as nib
import numpy as np
from nibabel.cifti2 import BrainModelAxis
from scipy import sparse

from bids_app.atlases.catalogue import templateflow_home
from bids_app.errors import InputError
from bids_app.inputs.layout import Dataset
from bids_app.inputs.listing import RunFiles
from bids_app.io.names import Name
from bids_app.io.nifti import reading

FSLR_VERTICES = 32_492
# The fsLR 32k mesh is an icosahedron with these faces, whose edges are cut into 57 steps.
_FSLR_STEPS = 57
_FSLR_FACES = (
    *((0, 7, 8), (0, 3, 7), (0, 1, 3), (1, 2, 3), (1, 5, 2), (5, 9, 10), (10, 11, 6)),
    *((4, 1, 0), (4, 5, 1), (4, 9, 5), (5, 10, 2), (10, 6, 2), (6, 11, 7), (11, 9, 8)),
    *((9, 4, 8), (8, 4, 0), (11, 8, 7), (6, 7, 3), (6, 3, 2), (11, 10, 9)),
)

_STRUCTURES = {"L": "CIFTI_STRUCTURE_CORTEX_LEFT", "R": "CIFTI_STRUCTURE_CORTEX_RIGHT"}
# A hemisphere's mesh for each of fMRIPrep's numbers of grayordinates.
_DENSITIES = {"91k": "32k", "170k": "59k"}


def voxel_neighbours(indices: np.ndarray) -> sparse.csr_array:
    """Those of (voxels, 3) grid `indices` that share a face, an edge or a corner."""
    inner = indices - indices.min(axis=0) + 1
    width, depth, height = inner.max(axis=0) + 2
    strides = np.array([1, width, width * depth])
    numbers = np.full(width * depth * height, -1, np.int32)
    places = inner @ strides
    numbers[places] = np.arange(len(places))
    steps = np.sort((np.argwhere(np.ones((3, 3, 3))) - 1) @ strides)
    table = numbers[places.astype(np.int32)[:, None] + steps.astype(np.int32)]
    inside = table >= 0
    ends = np.append(0, np.count_nonzero(inside, axis=1).cumsum()).astype(np.int32)
    ones = np.ones(ends[-1], np.int8)
    return sparse.csr_array((ones, table[inside], ends), shape=(len(places), len(places)))


def vertex_neighbours(triangles: np.ndarray, vertices: np.ndarray) -> sparse.csr_array:
    """Those of a mesh's (vertices,) that share one of its (triangles, 3)."""
    size = max(triangles.max(), vertices.max()) + 1
    pairs = np.repeat(triangles, 3, axis=1).ravel(), np.tile(triangles, 3).ravel()
    shared = sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), shape=(size, size))
    return shared[vertices][:, vertices].astype(np.int8)


def fslr_triangles() -> np.ndarray:
    """(64980, 3) vertices: the triangles that every fsLR 32k surface has, in both hemispheres.

    The icosahedron's 12 corners are numbered first. Then each face adds those of its edges that
    are new, from their lower corner on, and its interior row by row.
    """
    steps, count, triangles = _FSLR_STEPS, 12, []
    edges: dict[tuple[int, int], np.ndarray] = {}
    row, column = np.indices((steps + 1, steps + 1))
    interior = (row > 0) & (column > 0) & (row + column < steps)
    for a, b, c in _FSLR_FACES:
        for low, high in map(sorted, combinations((a, b, c), 2)):
            if (low, high) not in edges:
                edges[low, high] = np.r_[low, count : count + steps - 1, high]
                edges[high, low] = edges[low, high][::-1]
                count += steps - 1
        # Corner a is at the top left, b at the top right and c at the bottom left.
        grid = np.full(row.shape, -1)
        grid[0], grid[:, 0], grid[row + column == steps] = edges[a, b], edges[a, c], edges[b, c]
        grid[interior] = count + np.arange(interior.sum())
        count += interior.sum()
        for corner in (grid[:-1, :-1], grid[1:, 1:]):
            cells = np.stack([corner, grid[:-1, 1:], grid[1:, :-1]], axis=-1)
            triangles.append(cells[(cells >= 0).all(axis=-1)])
    return np.concatenate(triangles)


def find_surfaces(
    dataset: Dataset, files: RunFiles, any_participant: bool = False
) -> dict[str, Path]:
    """By CIFTI structure, one of the person's fsLR surfaces; all have the same triangles.

    With `any_participant`, TemplateFlow's or another person's serve too. A surface without
    `den-`, such as `space-fsLR_desc-reg_sphere`, has the native mesh, and a flat one is cut open.
    """
    if files.data.extension != ".dtseries.nii":
        return {}
    density = files.data.pairs.get("den", "91k")
    surfaces: dict[str, Path] = {}
    places = [(dataset.root / f"sub-{files.data.pairs['sub']}", "**/anat")]
    if any_participant:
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
                surfaces.setdefault(_STRUCTURES[pairs["hemi"]], name.path)
        if len(surfaces) == len(_STRUCTURES):
            break
    return surfaces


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
