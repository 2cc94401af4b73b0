"""Each parcel's region in AAL, and the default networks that follow from it."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest

from bids_app import atlas_parcels
from bids_app.atlases.anatomy import locate_parcels, packaged_atlas, without_outdated_networks
from bids_app.atlases.parcels import Parcels, read_written_parcels
from bids_app.io.tables import write_table
from tests.builders import save_image, write_tsv

PLACES = {
    "midbrain": ((2, -21, -8), "Brainstem", "brainstem"),
    "pons": ((3, -28, -36), "Brainstem", "brainstem"),
    "medulla": ((0, -40, -58), "Brainstem", "brainstem"),
    "thalamus": ((12, -18, 8), "Thalamus_R", "subcortex"),
    "crus": ((-36, -70, -30), "Cerebelum_Crus1_L", "cerebellum"),
    "visual": ((-8, -84, 4), "Calcarine_L", "Vis"),
    "white matter": ((26, -14, 34), "", "other"),
    "eye": ((34, 62, -40), "", "other"),
}
CENTRES, ANATOMY, NETWORKS = zip(*PLACES.values(), strict=True)


def test_each_of_aals_parcels_gets_its_own_name():
    parcels = atlas_parcels("AAL116")
    assert parcels.anatomy == parcels.names
    assert locate_parcels(replace(parcels, anatomy=None)).anatomy == parcels.names
    assert "brainstem" not in parcels.networks


def test_aal3s_nuclei_lie_in_the_brainstem_and_the_thalamus():
    parcels = atlas_parcels(packaged_atlas("AAL3.nii"))
    pairs = list(zip(parcels.names, parcels.anatomy, strict=True))
    nuclei = [region for name, region in pairs if name.startswith(("VTA", "SN", "Red", "LC", "Ra"))]
    assert nuclei == ["Brainstem"] * 12
    assert {region for name, region in pairs if name[:6] == "Thal_V"} == {
        "Thalamus_L",
        "Thalamus_R",
    }


@pytest.mark.parametrize("radius", [{"radius": 4}, {}], ids=["spheres", "centroids"])
def test_known_places(tmp_path, radius):
    columns = {"name": [*PLACES], **dict(zip("xyz", np.transpose(CENTRES), strict=True)), **radius}
    write_tsv(tmp_path / "places.tsv", columns)
    parcels = atlas_parcels(tmp_path / "places.tsv")
    assert (parcels.anatomy, parcels.networks) == (ANATOMY, NETWORKS)
    write_table(tmp_path / "stored.tsv", parcels.table())
    assert read_written_parcels(tmp_path / "stored.tsv").anatomy == ANATOMY
    assert atlas_parcels(tmp_path / "stored.tsv").anatomy == ANATOMY


def test_a_parcel_is_named_by_its_voxels_and_not_by_its_centroid(tmp_path):
    """Both insulae have their centroid in a ventricle, and the scattered parcel in the thalamus."""
    aal = nib.load(packaged_atlas("AAL.nii")).slicer[::3, ::3, ::3]
    regions, labels = np.asarray(aal.dataobj), np.zeros(aal.shape, "i2")
    names = np.array(["", *packaged_atlas("AAL.txt").read_text().split()[1::2]])[regions]
    labels[regions > 0] = 3
    labels[np.isin(names, ["Insula_L", "Insula_R"])] = 1
    labels[np.isin(names, ["Temporal_Mid_L", "Putamen_R"])] = 2
    write_tsv(tmp_path / "Toy.tsv", {"index": [1, 2, 3, 4], "name": [*"abcd"]})
    parcels = atlas_parcels(save_image(tmp_path / "Toy.nii", labels, aal.affine))
    assert parcels.anatomy == ("Insula", "Temporal_Mid_L", "", "")


def test_default_networks_without_a_brainstem_are_renewed_and_ones_own_are_kept():
    stored = Parcels(np.arange(1, 7), tuple(PLACES)[:6], coordinates=np.array(CENTRES[:6], float))
    outdated = ("subcortex", "cerebellum", "cerebellum", "subcortex", "cerebellum", "Vis")
    own = (*outdated[:5], "Default")
    for networks, expected in ((outdated, NETWORKS[:6]), (own, own)):
        renewed = without_outdated_networks(replace(stored, networks=networks))
        assert locate_parcels(renewed).networks == expected
