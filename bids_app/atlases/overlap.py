"""Remap parcel time series from one atlas to another, weighting by voxel overlap."""

from dataclasses import replace

import numpy as np
from nibabel.affines import apply_affine
from scipy.spatial import KDTree

from bids_app.atlases.catalogue import Atlas
from bids_app.atlases.parcels import Parcels
from bids_app.atlases.volume import VolumeAtlas
from bids_app.errors import InputError
from bids_app.signals.run import Run

# Atlases differ in where grey matter ends, so a voxel is matched to the nearest one within this.
_MAX_DISTANCE_MM = 10.0


def overlap(source: Atlas, target: Atlas) -> np.ndarray:
    """(target parcels, source parcels) fraction of each target parcel in each source parcel."""
    (source_mm, source_columns), (target_mm, target_columns) = _voxels(source), _voxels(target)
    distance, nearest = KDTree(source_mm).query(target_mm, distance_upper_bound=_MAX_DISTANCE_MM)
    near = np.isfinite(distance)
    counts = np.zeros((len(target.parcels.ids), len(source.parcels.ids)), np.float32)
    np.add.at(counts, (target_columns[near], source_columns[nearest[near]]), 1)
    return counts / np.maximum(np.bincount(target_columns, minlength=len(counts)), 1)[:, None]


def carry(run: Run, shares: np.ndarray, parcels: Parcels) -> Run:
    """The run on the target `parcels`: means of the centred series, weighted by `overlap`.

    A target parcel is uncovered if under half of it lies in covered source parcels.
    """
    centred = np.nan_to_num(run.series - run.series.mean(0, dtype=np.float64))
    series = np.where(shares @ run.covered >= 0.5, centred @ shares.T, np.nan).astype(np.float32)
    return replace(run, series=series, labels=parcels.names, coordinates=parcels.coordinates)


def _voxels(atlas: Atlas) -> tuple[np.ndarray, np.ndarray]:
    """The (voxels, 3) positions in mm of the labelled voxels, and the parcel of each."""
    if not isinstance(image := atlas.geometry, VolumeAtlas):
        raise InputError("--carry needs atlases with an image. Give a name or a _dseg.nii.gz.")
    indices = np.argwhere(image.numbers)
    return apply_affine(image.affine, indices), image.numbers[tuple(indices.T)] - 1
