"""A table of spheres as the atlas."""

from importlib.resources import files

import nibabel as nib
import numpy as np
import pytest
from nilearn.maskers import NiftiSpheresMasker

from bids_app import InputError, atlas_parcels, extract
from bids_app.atlases.catalogue import load_atlas
from bids_app.store.stored import find_stored
from tests.builders import mbbn, save_image, write_run

SPHERES = (
    "name\tx\ty\tz\tradius\nleft\t-20\t-30\t10\t{0}\n"
    "right\t21\t-30.5\t10\t{0}\nback\t0\t-66\t22\t{0}\n"
)


@pytest.mark.parametrize("radius", [1, 6, 9.5])
def test_means_equal_nilearns(tmp_path, radius):
    table = tmp_path / "spheres.tsv"
    table.write_text(SPHERES.format(radius))
    affine = nib.affines.from_matvec(np.diag([-3, 3, 3.5]), [36, -81, -4])
    values = np.random.default_rng(0).normal(100, 1, (25, 24, 12, 5))
    bold = save_image(tmp_path / "bold.nii.gz", values, affine)
    mask = save_image(tmp_path / "mask.nii.gz", np.ones(values.shape[:3], np.uint8), affine)
    masker = NiftiSpheresMasker(atlas_parcels(table).coordinates, radius, standardize=None)
    np.testing.assert_allclose(extract(bold, mask, table), masker.fit_transform(bold), rtol=1e-6)


def test_the_participant_level_takes_spheres_and_finds_one_outside_the_image(study, tmp_path):
    table = tmp_path / "reward.csv"
    rows = SPHERES.format(15).replace("\t", ",").replace("radius", "Radius (mm)")
    table.write_text(rows + "below,0,-30,-42,15\n")
    write_run(study.dataset)
    assert (
        mbbn(study.dataset, study.output, "participant", "--atlas", table, "--model", "none") == 0
    )
    (run,) = find_stored(study.output)
    assert run.record.settings.atlas == "reward"
    assert run.parcels().names == ("left", "right", "back", "below")
    assert run.run().covered.tolist() == [True, True, True, False]
    assert run.parcels().coordinates[1].tolist() == [21, -30.5, 10]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SPHERES.format(5) + "again\t0\t-66\t22\t5", "'back' and 'again' have one centre"),
        (SPHERES.format(5) + "Total\t1\t-126.5\t42\t15", "a row 'Total'"),
        (SPHERES.format(0), "line 2 .* 1 to 40 mm"),
        (SPHERES.format(5).replace("-66", "n/a"), "line 4 .* MNI coordinate"),
        (SPHERES.format(5).replace("-66", "-660"), "line 4 .* MNI coordinate"),
        (SPHERES.format(5).replace("\tz", "\tw"), "no column 'z'"),
        ("1 -20 -30 10\n2 21 -30 10\n", "found no header"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, text, message):
    (tmp_path / "spheres.tsv").write_text(text)
    with pytest.raises(InputError, match=message):
        atlas_parcels(tmp_path / "spheres.tsv")


@pytest.fixture
def run(tmp_path):
    """A run of 2 mm voxels, their (voxels, 3) places and their (voxels, volumes) values."""
    affine = nib.affines.from_matvec(2 * np.eye(3), [-20, -20, -20])
    values = np.random.default_rng(0).normal(100, 1, (21, 21, 21, 4))
    bold = save_image(tmp_path / "bold.nii.gz", values, affine)
    mask = save_image(tmp_path / "mask.nii.gz", np.ones(values.shape[:3], np.uint8), affine)
    places = nib.affines.apply_affine(affine, np.argwhere(np.ones(values.shape[:3])))
    return bold, mask, places, values.reshape(-1, 4)


def test_a_shared_voxel_goes_to_the_nearer_centre(tmp_path, run):
    bold, mask, places, values = run
    centres, radii = np.array([[0.1, 0, 0], [5.2, 1.1, 0], [1.3, 6.4, 0.7]]), np.array([7, 4, 5])
    np.savetxt(tmp_path / "s.txt", np.c_[centres, radii], "%g", header="x y z radius(mm)")
    distances = np.linalg.norm(places[:, None] - centres, axis=2)
    inside = distances <= radii
    assert (inside.sum(axis=1) == 3).any()
    owners = np.where(inside, distances, np.inf).argmin(axis=1)
    expected = [values[inside[:, n] & (owners == n)].mean(axis=0) for n in range(3)]
    # A voxel that another sphere has won is not missing, so coverage stays whole.
    found = extract(bold, mask, tmp_path / "s.txt", min_coverage=1)
    np.testing.assert_allclose(found.T, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("ROI,X,Y,Z\n1,-9,0,3\n2,8,4,-6\n", None),
        ("number,x,y,z,name,network\n7,-9,0,3,a,A\n9,8,4,-6,a,B\n", ("a (7)", "a (9)")),
        ("x y z radius(mm) netWorkbenchLabel netName\n-9 0 3 5 0 A\n8 4 -6 5 0 B\n", None),
        ("-9  0   3\n 8  4  -6\n", None),
        ("-9.0e+00 0.0e+00 3.0e+00\n8.0e+00 4.0e+00 -6.0e+00\n", None),
        ("My spheres, 2020\n\nx  y\tz\n-9 0\t3\n8\t4 -6\n", None),
        ("left insula -9 0 3\npons 8 4 -6\n", ("left insula", "pons")),
        ("-9\t0\t3\tleft insula\n8\t4\t-6\tpons\n", ("left insula", "pons")),
        ("Region;MNI x;MNI y;MNI z;Diameter\na;\N{MINUS SIGN}9;0;3;10\nb;8;4;-6;10\n", ("a", "b")),
        ("ROI Label,ROI Name,R,A,S\n1,a,-9,0,3\n2,b,8,4,-6\n", ("a", "b")),
        ("index,name,x,y,z,radius\n0,a,-9,0,3,5\n1,b,8,4,-6,5\n", ("a", "b")),
        ("roi,x,y,z,r\na,-9,0,3,5\nb,8,4,-6,5\n", ("a", "b")),
    ],
    ids=range(12),
)
def test_lists_as_they_are_published(tmp_path, run, text, names):
    bold, mask, places, values = run
    (table := tmp_path / "rois.txt").write_text(text)
    centres = [[-9, 0, 3], [8, 4, -6]]
    expected = [values[np.linalg.norm(places - c, axis=1) <= 5].mean(axis=0) for c in centres]
    np.testing.assert_allclose(extract(bold, mask, table).T, expected, rtol=1e-6)
    assert atlas_parcels(table).names == (names or ("sphere_1", "sphere_2"))


def test_a_radius_that_was_not_given_is_said(tmp_path):
    (table := tmp_path / "rois.csv").write_text("x,y,z\n-9,0,3\n8,4,-6\n")
    assert "5 mm" in load_atlas(str(table)).notices(None)[0]


@pytest.mark.parametrize("name", ["atlas-Toy_dseg.tsv", "Toy.csv"])
def test_the_centroids_of_a_label_table_are_no_spheres(tmp_path, run, name):
    (table := tmp_path / name).write_text("index,name,x,y,z\n1,a,-9,0,3\n2,b,8,4,-6\n")
    save_image(tmp_path / "Toy.nii.gz", np.arange(8, dtype="i2").reshape(2, 2, 2) % 3)
    with pytest.raises(InputError, match="is a label table"):
        extract(*run[:2], table)


@pytest.mark.parametrize(
    ("name", "count", "networks"),
    [
        ("seitzman_2018_ROIs_300inVol_MNI_allInfo.txt", 300, {"DefaultMode", "unassigned"}),
        ("dosenbach_2010.csv", 160, {"cingulo-opercular"}),
        ("power_2011.csv", 264, {"Default", "cerebellum"}),
    ],
)
def test_the_lists_that_nilearn_ships(name, count, networks):
    atlas = load_atlas(str(files("nilearn") / "datasets" / "data" / name))
    assert len(np.unique(atlas.image_geometry.numbers)) == count + 1
    assert networks <= set(atlas.parcels.networks)
