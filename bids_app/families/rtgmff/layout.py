"""A fixed 2D picture of any atlas, with the hemispheres side by side."""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.stats import rankdata


def paint_layout(coordinates: np.ndarray | None, parcels: int, side: int) -> np.ndarray:
    """The parcel at each pixel of the smallest picture that can be enlarged to (side, 2 side).

    All parcels get equally many pixels, give or take one. They are assigned so that their summed
    squared distance from their parcels' flattened centroids is least. Parcels without a centroid
    take what is left, and an atlas without any is laid out in the order of its table.
    """
    small = next(n for n in range(1, side + 1) if side % n == 0 and 2 * n * n >= parcels)
    parcel_of_pixel = np.arange(2 * small**2) * parcels // (2 * small**2)
    if coordinates is not None:
        pixels = (np.argwhere(np.ones((small, 2 * small))) + 0.5) / small
        distances = np.nan_to_num(cdist(pixels, _flatten_hemispheres(coordinates), "sqeuclidean"))
        parcel_of_pixel = parcel_of_pixel[linear_sum_assignment(distances[:, parcel_of_pixel])[1]]
    return parcel_of_pixel.reshape(small, -1)


def min_side(parcels: int, multiple: int) -> int:
    """The height of the smallest picture, twice as wide as high, with a pixel for each parcel."""
    return multiple * math.ceil(math.sqrt(parcels / 2) / multiple)


def _flatten_hemispheres(coordinates: np.ndarray) -> np.ndarray:
    """(parcels, 2) rows from 0 to 1 and columns from 0 to 2, of (parcels, 3) MNI centroids.

    Each hemisphere is seen from its side and unfolded, in an azimuthal projection about its
    centre: the lateral wall lies in the middle, the medial wall at the rim, and the top is up.
    """
    places = np.full((len(coordinates), 2), np.nan)
    for half, members in enumerate([coordinates[:, 0] < 0, coordinates[:, 0] >= 0]):
        if members.any():
            x, y, z = (coordinates[members] - coordinates[members].mean(axis=0)).T
            outward = 2 * half - 1
            radius, angle = np.arctan2(np.hypot(y, z), outward * x), np.arctan2(z, outward * y)
            unfolded = np.column_stack([-radius * np.sin(angle), radius * np.cos(angle)])
            places[members] = (rankdata(unfolded, axis=0) - 0.5) / len(x) + [0, half]
    return places
