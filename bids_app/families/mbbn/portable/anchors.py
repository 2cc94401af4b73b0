"""Anchors: fixed MNI points onto which any atlas is pooled, so that one model reads them all.

Coordinates are (points, 3) in mm.
"""

import numpy as np

# The pooling kernel's SD and its cut-off radius.
# Both are in units of the distance between neighbouring points, about 18 mm for CC200.
WIDTH = 0.25
REACH = 1.4
# Two tables of one atlas differ by less than this, whichever grid gave their centroids.
_SAME_ATLAS_MM = 2.5


def pooling(points: np.ndarray, usable: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """(anchors, points) float32 weights that carry signals from `points` to the anchors.

    Each anchor draws on its nearest points, which fills the gaps of a coarse atlas, and each point
    goes to its nearest anchors, which loses nothing of a fine one. A row sums to one, or is zero
    where the anchor's surroundings have no `usable` point. Points may be NaN.

    With d the distance from anchor a to point p, and s the points' spacing, held between one and
    two times the anchors'::

        k[a, p] = exp(-(d / (WIDTH s))^2 / 2)
        w[a, p] = k[a, p] / sum over anchors of k + k[a, p] / sum over points of k,  if d < REACH s

    An anchor is left out if the usable points hold under half of its weight.
    """
    weights = np.zeros((len(anchors), len(points)), np.float32)
    is_placed = np.isfinite(points).all(1)
    if not (is_placed & usable).any():
        return weights
    anchor_spacing = _spacing(anchors)
    scale = float(np.clip(_spacing(points[is_placed]), anchor_spacing, 2 * anchor_spacing))
    distances = _distances(anchors, points[is_placed])
    kernel = np.exp(-0.5 * (distances / (WIDTH * scale)) ** 2) + 1e-300
    shares = kernel / kernel.sum(0) + kernel / kernel.sum(1, keepdims=True)
    shares *= distances < REACH * scale
    usable_shares = shares * usable[is_placed]
    total = usable_shares.sum(1, keepdims=True)
    is_reached = total > shares.sum(1, keepdims=True) / 2
    weights[:, is_placed] = np.divide(
        usable_shares, total, out=np.zeros_like(usable_shares), where=is_reached
    )
    return weights


def farthest_point_sample(points: np.ndarray, count: int) -> np.ndarray:
    """At most `count` of the points, each in turn the farthest from those taken before."""
    if len(points) <= count:
        return points
    distances = _distances(points, points)
    taken = [0]
    while len(taken) < count:
        taken.append(int(distances[taken].min(0).argmax()))
    return points[sorted(taken)]


def coincide(points: np.ndarray, anchors: np.ndarray) -> bool:
    """Whether the points are the anchors, or some of them, in any order."""
    return len(points) > 0 and np.mean(_distances(points, anchors).min(1) < _SAME_ATLAS_MM) >= 0.9


def finite_points(points: np.ndarray) -> np.ndarray:
    """The points that are not NaN."""
    return points[np.isfinite(points).all(1)]


def random_atlas(points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Parcellate an atlas's space at random, into half to twice as many parcels, and drop a region.

    Returns the new centroids, and the (new, old) share of each old parcel in each new one.
    """
    count = max(round(len(points) * 2 ** rng.uniform(-1, 1)), 2)
    voxels = np.repeat(points, 24, axis=0)
    voxels = voxels + rng.normal(0, _spacing(points) / 3, voxels.shape)
    from_hole = np.linalg.norm(voxels - rng.choice(voxels), axis=1)
    voxels = voxels[from_hole >= np.quantile(from_hole, rng.uniform(0, 0.15))]
    centroids = rng.choice(voxels, count, replace=False)
    for _ in range(3):
        nearest = _distances(voxels, centroids).argmin(1)
        members = (np.unique(nearest)[:, None] == nearest).astype(np.float32)
        members /= members.sum(1, keepdims=True)
        centroids = members @ voxels
    old = _distances(voxels, points).argmin(1)
    return centroids, members @ np.eye(len(points), dtype=np.float32)[old]


def _spacing(points: np.ndarray) -> float:
    """The median distance to the nearest other point; at least 1 mm."""
    if len(points) < 2:
        return 1.0
    return max(float(np.median(np.partition(_distances(points, points), 1)[:, 1])), 1.0)


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
    return np.sqrt(np.maximum(squares, 0))
