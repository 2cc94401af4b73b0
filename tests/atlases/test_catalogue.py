import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from bids_app.atlases.catalogue import load_atlas, resolve_atlas
from bids_app.atlases.parcels import Parcels, read_parcels
from bids_app.atlases.spaces import compatible_spaces
from bids_app.errors import InputError
from bids_app.io.tables import write_table
from tests.builders import AFFINE, LABELS, SPACE, save_image, write_atlas, write_tsv


@pytest.mark.parametrize(("name", "count"), [("hcpmmp1", 360), ("HCPEx", 426), ("AAL116", 116)])
def test_packaged_atlases_have_left_parcels_on_the_left(name, count):
    parcels = load_atlas(resolve_atlas(name)).parcels
    assert len(set(parcels.names)) == count
    sides = {"L": -1, "R": 1}
    for label, (x, _, _) in zip(parcels.names[:360], parcels.coordinates, strict=False):
        assert np.sign(x) == sides.get(label[-1], np.sign(x))
    visual = "Calcarine_L" if name == "AAL116" else "Primary_Visual_Cortex_L"
    assert parcels.networks[parcels.names.index(visual)] == "Vis"


def test_the_table_is_joined_by_id(tmp_path):
    image = write_atlas(tmp_path, labels=LABELS * 10)
    table = {
        "index": [180, 0, 30, 999, 10],
        "label": ["last", "Background", "third", "absent", "first"],
    }
    write_tsv(tmp_path / "atlas-Blocks_dseg.tsv", table)
    parcels = load_atlas(str(image)).parcels
    assert parcels.names == ("first", "third", "last", "absent")
    centres = ndimage.center_of_mass(LABELS > 0, LABELS, [1, 3, 18])
    np.testing.assert_allclose(parcels.coordinates[:3], nib.affines.apply_affine(AFFINE, centres))
    assert np.isnan(parcels.coordinates[3]).all()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffIndex;Name;X;Y;Z\r\n2;b;-1,5;0;3\r\n;;;;\r\n1; a ;4;5;6\r\n",
        "My atlas\n\nindex,label,x,y,z,\n1.0,a,4,5,6,\n2.0,b,-1.5,0,3,\n",
    ],
)
def test_tables_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "t.tsv").write_text(text)
    parcels = read_parcels(tmp_path / "t.tsv")
    assert parcels.names == ("a", "b")
    assert parcels.coordinates.tolist() == [[4, 5, 6], [-1.5, 0, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("index\tname\n1\ta\n1\tb\n", "index '1' stands twice"),
        ("index\tname\n1\ta\nx\tb\n", "line 3 has 'x'"),
        ("index\tname\n0\tVis_1\n1\tVis_2\n2\tVis_3\n", "0 is the background"),
        ("index\tcolor\n1\ta\n2\tb\n", "no column 'name'"),
        ("a\t1\nb\t2\n", "no header"),
        ("index\tname\tx\ty\tz\n1\ta\t1\t2\t3\n2\tb\t1\t900\t3\n", "MNI coordinate"),
        ("index\tname\n" + "".join(f"{i}\tp{i}\n" for i in range(1, 2002)), "past the limit"),
    ],
    ids=range(7),
)
def test_a_faulty_table_names_the_cause(tmp_path, text, message):
    (tmp_path / "t.tsv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_parcels(tmp_path / "t.tsv")


NAME = st.text("ab=+-@'\"<>,; é1", min_size=1).map(str.strip).filter(bool)


@given(
    st.dictionaries(st.integers(1, 10**6), NAME, min_size=2, max_size=8).filter(
        lambda d: len(set(d.values())) == len(d)
    )
)
def test_any_label_table_comes_back_as_written(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "written_dseg.tsv"
    write_table(path, Parcels(np.array(list(names)), tuple(names.values())).table())
    parcels = read_parcels(path)
    assert dict(zip(parcels.ids, parcels.names, strict=True)) == names
    assert parcels.ids.tolist() == sorted(names)


@given(
    st.sampled_from(["index\tname\n", "index,label,x,y,z\n", ""]),
    st.text('12-.e,\t\n"a', max_size=40),
)
def test_any_text_gives_parcels_or_a_clear_refusal(tmp_path_factory, header, body):
    path = tmp_path_factory.getbasetemp() / "random_dseg.tsv"
    path.write_text(header + body)
    try:
        assert (read_parcels(path).ids > 0).all()
    except InputError as refusal:
        assert str(path) in str(refusal)


def test_schaefer_takes_image_and_table_from_one_template(tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPLATEFLOW_HOME", str(tmp_path))
    ending = "atlas-Schaefer2018_desc-100Parcels17Networks_dseg"
    for space, network in ((SPACE, "VisCent"), ("MNI152NLin6Asym", "DefaultA")):
        stem = tmp_path / f"tpl-{space}" / f"tpl-{space}"
        names = [f"17Networks_LH_{network}_{number}" for number in range(1, 19)]
        write_tsv(f"{stem}_{ending}.tsv", {"index": range(1, 19), "name": names})
        image = save_image(f"{stem}_res-01_{ending}.nii.gz", LABELS)
        assert set(load_atlas("Schaefer100", space).parcels.networks) == {network}
    image.write_bytes(b"")  # TemplateFlow's placeholder.
    with pytest.raises(InputError, match=r"`mbbn-tools fetch Schaefer100`.*login node"):
        load_atlas("Schaefer100", "MNI152NLin6Asym")


def test_a_misspelt_atlas_gets_the_nearest_name():
    with pytest.raises(InputError, match="Did you mean 'Schaefer400'"):
        resolve_atlas("schaeffer400")


@pytest.mark.parametrize("space", ["T1w", "MNIInfant:cohort-2", "MNIPediatricAsym"])
def test_an_adult_atlas_fits_no_other_space(space):
    with pytest.raises(InputError, match="does not fit --space"):
        compatible_spaces("HCPMMP1", space)


def test_an_atlas_in_another_space_fits_it_and_has_no_mni_coordinates(tmp_path):
    image = write_atlas(tmp_path, "tpl-MNIInfant_cohort-2_atlas-Baby")
    spaces = compatible_spaces(str(image), None)
    assert (spaces.names, spaces.modifiers) == (("MNIInfant",), {"cohort": "2"})
    assert load_atlas(str(image), "MNIInfant").parcels.coordinates is None
    with pytest.raises(InputError, match="space-T1w in its name"):
        compatible_spaces(str(write_atlas(tmp_path)), "T1w")
