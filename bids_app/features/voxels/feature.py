"""`--features voxels`: the series of the atlas's voxels, denoised, at 4 mm and in 8 bits.

They are stored at locations that all runs share: the cubes of one grid, or grayordinates.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from nibabel.cifti2 import BrainModelAxis
from scipy import sparse

from bids_app.atlases.volume import mask_indices
from bids_app.errors import InputError
from bids_app.features.base import Feature, RunContext
from bids_app.inputs.extracted import ExtractedRun
from bids_app.io.spilled import SLAB, Series, column_blocks
from bids_app.measures import Measure, Output
from bids_app.references import Methods
from bids_app.signals.bands import BandedRun
from bids_app.signals.denoise import denoise, interpolate_censored

#: The cubes' side. Their centres are the multiples of it, in the space's own coordinates.
SIDE_MM = 4
# Where a cube is probed along each axis, in sides from its centre.
_PROBES = (-3 / 8, -1 / 8, 1 / 8, 3 / 8)

NAME = "voxels"
SERIES = Measure(
    "voxelseries",
    "arrays",
    ("series", "scale", "places", "parcels", "nearest"),
    "voxel series",
    f"The denoised series within the atlas, in cubes of {SIDE_MM} mm or at grayordinates. "
    "`series` times `scale` is in the image's units, about each location's mean.",
    feature=NAME,
)
_BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class VoxelSeries(Feature):
    needs_voxels: ClassVar[bool] = True

    def compute(
        self, extracted: ExtractedRun, banded: BandedRun, context: RunContext
    ) -> list[Output]:
        """Nothing for parcel series, which have no voxels."""
        if extracted.voxels is None:
            return []
        layout, meshes = extracted.voxels.layout, None
        if isinstance(layout, BrainModelAxis):
            meshes = {str(name): int(size) for name, size in layout.nvertices.items()}
        seconds = extracted.repetition_time
        sidecar = {"Space": context.space, "RepetitionTime": seconds, "Meshes": meshes}
        return [Output(SERIES, stored_arrays(extracted), sidecar)]

    def methods(self, outputs: Sequence[Output]) -> Methods:
        if outputs[0].sidecar["Meshes"] is not None:
            return Methods("The grayordinates in the atlas were denoised like the parcel means.")
        return Methods(
            f"The voxels in the atlas were averaged in cubes of {SIDE_MM} mm, and denoised like "
            "the parcel means."
        )


def stored_arrays(extracted: ExtractedRun) -> dict[str, np.ndarray]:
    """The values of `SERIES`, for a run that has its voxels."""
    voxels = extracted.voxels
    assert voxels
    with np.errstate(invalid="ignore"):
        spans = np.concatenate([np.ptp(block, axis=0) for _, block in column_blocks(voxels.series)])
    usable = (voxels.columns >= 0) & np.isfinite(spans) & (spans > 0)
    if isinstance(voxels.layout, BrainModelAxis):
        locations = grayordinates(voxels.layout, usable)
    else:
        assert extracted.mean_image
        locations = cubes(voxels.layout, extracted.mean_image.affine, usable)
    if not len(locations.places):
        raise InputError(
            f"The atlas's parcels fill no cube of {SIDE_MM} mm by half. Use an atlas with "
            "larger parcels, or leave out --features voxels."
        )
    regressors, kept = extracted.regressors.to_numpy(float), extracted.timeline.kept
    series, scale = _quantised(voxels.series, locations.weights, regressors, kept)
    members = np.ones(usable.sum()), (np.flatnonzero(usable), voxels.columns[usable])
    in_parcel = sparse.csr_array(members, shape=(len(usable), len(extracted.parcels.names)))
    return {
        "series": series,
        "scale": scale,
        "places": locations.places,
        "parcels": heaviest(locations.weights @ in_parcel),
        "nearest": voxels.as_image(heaviest(locations.weights.T) + 1) - 1,
    }


@dataclass(frozen=True)
class StoredLocations:
    """`weights` is (locations, the run's voxels), with rows that sum to one.

    `places` is (locations, 4) int32, and equal between runs: 0 and x, y, z in mm for a place in
    the volume; the number of a surface and a vertex, then zeros, for one on the cortex.
    """

    weights: sparse.csr_array
    places: np.ndarray


def cubes(mask: np.ndarray, affine: np.ndarray, usable: np.ndarray) -> StoredLocations:
    """The cubes that are at least half filled by the (voxels,) `usable` ones of a 3D mask.

    A voxel's weight is the share of the cube that it fills, whatever its size and orientation.
    """
    indices = mask_indices(mask)[usable]
    # A border of -1 takes the probes that fall outside the image.
    numbers = np.full(np.add(mask.shape, 2), -1, np.int32)
    numbers[tuple(indices.T + 1)] = np.flatnonzero(usable)
    millimetres, reach = apply_affine(affine, indices), voxel_sizes(affine).max()
    low, high = millimetres.min(axis=0) - reach, millimetres.max(axis=0) + reach
    axes = map(np.arange, np.floor(low / SIDE_MM), np.ceil(high / SIDE_MM) + 1)
    centres = SIDE_MM * np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 3)
    inverse = np.linalg.inv(affine)
    positions = np.ascontiguousarray(apply_affine(inverse, centres).T + 1.5, np.float32)
    probed = np.empty((len(_PROBES) ** 3, len(centres)), np.int32)
    for row, probe in enumerate(product(_PROBES, repeat=3)):
        shift = (SIDE_MM * inverse[:3, :3] @ probe).astype(np.float32)
        nearest = tuple((positions + shift[:, None]).astype(np.intp))
        probed[row] = numbers.take(np.ravel_multi_index(nearest, numbers.shape, mode="clip"))
    filled = (probed >= 0).mean(axis=0) >= 0.5
    probed = probed[:, filled].T
    rows, counts = np.nonzero(probed >= 0)[0], (probed >= 0).sum(axis=1)
    entries = (1 / counts[rows]).astype(np.float32), (rows, probed[probed >= 0])
    places = np.column_stack([np.zeros(filled.sum()), centres[filled]]).astype(np.int32)
    return StoredLocations(sparse.csr_array(entries, shape=(len(places), len(usable))), places)


def grayordinates(axis: BrainModelAxis, usable: np.ndarray) -> StoredLocations:
    """The (grayordinates,) `usable` ones, as they are."""
    places = np.zeros((len(axis), 4), np.int32)
    for number, structure in enumerate(sorted(axis.nvertices), 1):
        members = axis.name == structure
        places[members, 0], places[members, 1] = number, axis.vertex[members]
    if (voxels := axis.volume_mask).any():
        places[voxels, 1:] = np.rint(apply_affine(axis.affine, axis.voxel[voxels]))
    identity = sparse.eye_array(len(axis), dtype=np.float32, format="csr")
    return StoredLocations(identity[np.flatnonzero(usable)], places[usable])


def heaviest(weights: sparse.sparray) -> np.ndarray:
    """(rows,) int32: the column of each row's greatest weight, or -1 if it has none."""
    entries = weights.tocoo()
    order = np.lexsort((-entries.data, entries.row))
    rows, firsts = np.unique(entries.row[order], return_index=True)
    columns = np.full(weights.shape[0], -1, np.int32)
    columns[rows] = entries.col[order[firsts]]
    return columns


def _quantised(
    series: Series, weights: sparse.csr_array, regressors: np.ndarray, kept: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(volumes, locations) int8, and the (locations,) size of a step. No value is clipped."""
    steps = np.empty((len(kept), weights.shape[0]), np.int8)
    scale = np.empty(weights.shape[0], np.float32)
    for block, means in _weighted_means(series, weights):
        if regressors.size:
            means = denoise(means, regressors, kept)
        else:
            means = interpolate_censored(means, kept)
        means -= means[kept].mean(axis=0)
        step = np.abs(means).max(axis=0) / 127
        steps[:, block], scale[block] = np.rint(means / np.where(step > 0, step, 1)), step
    return steps, scale


def _weighted_means(
    series: Series, weights: sparse.csr_array
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Some locations at a time with their (volumes, some) means, in the order of the voxels."""
    slabs = np.minimum.reduceat(weights.indices, weights.indptr[:-1]) // SLAB
    size = max(_BLOCK_VALUES // series.shape[0], 1)
    for number in np.unique(slabs):
        locations, first = np.flatnonzero(slabs == number), number * SLAB
        slab = series[:, first : weights[locations].indices.max() + 1]
        for start in range(0, len(locations), size):
            block = locations[start : start + size]
            rows = weights[block]
            used = np.unique(rows.indices)
            yield block, (rows[:, used] @ slab[:, used - first].T.astype(float)).T
