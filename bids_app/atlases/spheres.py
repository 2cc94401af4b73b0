"""An atlas of spheres, from a table of their centres."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from bids_app.atlases.parcels import RADIUS, Parcels, read_label_table, read_parcels, refuse_cell
from bids_app.atlases.volume import VolumeAtlas
from bids_app.errors import InputError
from bids_app.io.tables import SUMMARY_ROWS, as_numbers, column_key

_RADII_MM = (1, 40)
# That of Power et al. (2011) and Dosenbach et al. (2010), whose lists have no column of radii.
DEFAULT_RADIUS_MM = 5


@dataclass(frozen=True)
class SphereAtlas(VolumeAtlas):
    """(spheres, 3) `centres` and (spheres,) `radii` in mm. They are drawn anew on each grid."""

    centres: np.ndarray = field(kw_only=True)
    radii: np.ndarray = field(kw_only=True)

    @classmethod
    def around(cls, path: Path, parcels: Parcels, radii: np.ndarray) -> "SphereAtlas":
        """Spheres around the coordinates of the parcels, which were read from `path`."""
        assert parcels.coordinates is not None
        centres = parcels.coordinates
        first_at: dict[tuple[float, ...], str] = {}
        for name, centre in zip(parcels.names, map(tuple, centres), strict=True):
            if column_key(name) in SUMMARY_ROWS:
                raise InputError(f"{path}: has a row '{name}', which is no sphere. Remove it.")
            if np.isnan(centre).any():
                raise InputError(f"{path}: '{name}' has no centre. Give its x, y and z in MNI mm.")
            if (first := first_at.setdefault(centre, name)) != name:
                raise InputError(f"{path}: '{first}' and '{name}' have one centre. Remove either.")
        corner = np.floor((centres - radii[:, None]).min(axis=0))
        shape = np.ceil((centres + radii[:, None]).max(axis=0) - corner).astype(int) + 1
        affine = from_matvec(np.eye(3), corner)
        numbers, _ = draw_spheres(centres, radii, tuple(shape), affine)
        return cls(numbers, affine, parcels.ids, centres=centres, radii=radii)

    def _on_grid(self, shape: tuple[int, ...], affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return draw_spheres(self.centres, self.radii, shape, affine)


def read_table_atlas(path: Path) -> tuple[Parcels, SphereAtlas | None]:
    """A table's parcels, and their spheres if it has a column of radii."""
    parcels, table = read_parcels(path), read_label_table(path).sort_values("index")
    if RADIUS not in table:
        return parcels, None
    for axis in "xyz":
        if axis not in table:
            raise InputError(f"{path}: has no column '{axis}'. Give each centre's x, y, z in mm.")
        refuse_cell(path, table[axis], table[axis].isna(), "an MNI coordinate in mm")
    least, most = _RADII_MM
    given = as_numbers(table[RADIUS])
    refuse_cell(path, table[RADIUS], ~given.between(least, most), f"{least} to {most} mm")
    spheres = SphereAtlas.around(path, parcels, given.to_numpy())
    return replace(parcels, ids_are_shared=False), spheres


def draw_spheres(
    centres: np.ndarray, radii: np.ndarray, shape: tuple[int, ...], affine: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """An int16 image with n in sphere n, and each one's voxels had the field of view not cut it.

    As in nilearn's `NiftiSpheresMasker`, a sphere has the voxels whose centres lie within its
    radius, and always the nearest one. That masker would need the whole run in memory. A voxel in
    several spheres would make their signals correlate, so it goes to the nearest centre alone, or
    at equal distances to the last.
    """
    inverse, members = np.linalg.inv(affine), []
    voxels_per_mm = np.linalg.norm(inverse[:3, :3], axis=1)
    for centre, radius in zip(centres, radii, strict=True):
        nearest = np.rint(apply_affine(inverse, centre)).astype(int)
        reach = np.ceil(radius * voxels_per_mm).astype(int) + 1
        box = np.indices(2 * reach + 1).reshape(3, -1).T + nearest - reach
        distances = np.linalg.norm(apply_affine(affine, box) - centre, axis=1)
        members.append(box[(distances <= radius) | (box == nearest).all(axis=1)])
    voxels, columns = np.vstack(members), np.repeat(np.arange(len(members)), [*map(len, members)])
    distances = np.linalg.norm(apply_affine(affine, voxels) - centres[columns], axis=1)
    order = np.lexsort((-columns, distances, *voxels.T))
    winners = order[np.append(True, np.diff(voxels[order], axis=0).any(axis=1))]
    voxels, columns = voxels[winners], columns[winners]
    numbers, in_view = np.zeros(shape, np.int16), ((voxels >= 0) & (voxels < shape)).all(axis=1)
    numbers[tuple(voxels[in_view].T)] = columns[in_view] + 1
    return numbers, np.bincount(columns, minlength=len(centres))
