"""Who neighbours whom: sparse (locations, locations) matrices of ones, with the diagonal."""

from itertools import combinations

import numpy as np
from scipy import sparse

FSLR_VERTICES = 32_492
# The fsLR 32k mesh is an icosahedron with these faces, whose edges are cut into 57 steps.
_FSLR_STEPS = 57
_FSLR_FACES = (
    *((0, 7, 8), (0, 3, 7), (0, 1, 3), (1, 2, 3), (1, 5, 2), (5, 9, 10), (10, 11, 6)),
    *((4, 1, 0), (4, 5, 1), (4, 9, 5), (5, 10, 2), (10, 6, 2), (6, 11, 7), (11, 9, 8)),
    *((9, 4, 8), (8, 4, 0), (11, 8, 7), (6, 7, 3), (6, 3, 2), (11, 10, 9)),
)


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
