"""Atlases as their authors publish them, and tables whose numbers differ from their image's."""

import numpy as np
import pytest

from bids_app import InputError, atlas_parcels, extract
from bids_app.atlases.catalogue import load_atlas
from bids_app.atlases.spaces import compatible_spaces
from tests.builders import save_image

NAMES = ("Pole", "Insula", "Cuneus")


def slabs(path, labels=(1, 2, 3)):
    """Slabs along x, after one of background."""
    values = np.broadcast_to(np.array([0, *labels], "i2")[:, None, None], (len(labels) + 1, 2, 2))
    return save_image(path, values.copy(), np.eye(4))


def named(path):
    parcels = atlas_parcels(path)
    return dict(zip(parcels.ids.tolist(), parcels.names, strict=True))


def lines(pattern, first=1, names=NAMES):
    return "".join(pattern.format(i=i, name=name) + "\n" for i, name in enumerate(names, first))


def fsl_xml(kind, first, names=NAMES, image="/Toy/Toy-maxprob-thr25-2mm"):
    labels = lines('<label index="{i}" x="48" y="94" z="35">{name} </label>', first, names)
    return (
        f'<?xml version="1.0" encoding="ISO-8859-1"?>\n<atlas><header><type>{kind}</type><images>'
        f"<summaryimagefile>{image}</summaryimagefile></images></header><data>{labels}</data></atlas>"
    )


FILES = {
    "AAL's XML": (
        "Toy.xml",
        f"<atlas>{lines('<label><index>{i}</index><name>{name}</name></label>')}</atlas>",
    ),
    "FSL's probabilistic XML": ("Toy.xml", fsl_xml("Probabilistic", 0)),
    "FSL's label XML": ("Toy.xml", fsl_xml("Label", 0, ("Unclassified", *NAMES))),
    "MRIcron": ("Toy.nii.txt", lines("{i} {name} 200{i}\r") + "\r\n"),
    "AAL for SPM": ("Toy.txt", lines("F{i}G\t{name}\t{i}")),
    "names": ("Toy_label.txt", lines("{name}")),
    "names with the background": ("labels.txt", "Background\n" + lines("{name}")),
    "names under a header": ("Toy.csv", "name\n" + lines("{name}")),
    "FreeSurfer": (
        "Toy_ColorLUT.txt",
        "#$Id: a list, v 1 $\n\n#No. Label Name:    R   G   B   A\n\n"
        + lines("{i}   {name}      70  130 180 0", 0, ("Unknown", *NAMES, "Absent")),
    ),
    "Schaefer": ("Toy.txt", lines("{i}\t{name}\t120\t18\t131\t0")),
    "FSLeyes": ("Toy.lut", lines("{i} 0.47 0.07 0.51 {name}")),
    "ITK-SNAP": (
        "Toy.txt",
        "# IDX -R- -G- -B- -A-- VIS MSH LABEL\n#    IDX:   Zero-based index\n"
        + lines('  {i}  255  0  0   1  1  1  "{name}"', 0, ("Clear Label", *NAMES)),
    ),
    "Workbench": ("Toy.txt", lines("{name}\n{i} 120 18 131 255")),
    "ids and names": ("Toy.csv", "0,null\n" + lines("{i},{name}")),
    "quoted cells": ("Toy.CSV", lines('"{i}","{name}"')),
    "a list saved by pandas": ("Toy.csv", ",0\n" + lines("{i},{name}", 0)),
    "a list saved by R": ("Toy.csv", '"","x"\n' + lines('"{i}","{name}"')),
    "HCPex": ("Toy_LookUpTable.txt", "No.\tLabel Name:\tR\n" + lines("{i}\t{name}\t9")),
    "Glasser's list": ("Toy.csv", "regionName,region,regionID\n" + lines("{name},x,{i}")),
    "ids under label": ("Toy.tsv", "label\tname\themi\n" + lines("{i}\t{name}\tL")),
    "a second column like name": ("Toy.tsv", "index\tName\tname\n" + lines("{i}\tx\t{name}")),
    "from 0": ("Toy.tsv", "index\tname\n" + lines("{i}\t{name}", 0)),
    "from 0 without a header": ("Toy.txt", lines("{i} {name}", 0)),
    "the background as 1": ("Toy.csv", "id,name\n1,Background\n" + lines("{i},{name}", 2)),
}


@pytest.mark.parametrize(("name", "text"), FILES.values(), ids=FILES)
def test_each_label_gets_its_name(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    image = slabs(tmp_path / "Toy.nii.gz")
    assert named(image) == dict(enumerate(NAMES, 1))
    assert atlas_parcels(image).coordinates[:, 0].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "names",
    [
        ("Area 4", "Area 5", "Area 6"),
        ("Frontal Pole", "Gyrus, anterior", "Area 4"),
        ("V1", "4", "3b"),
    ],
)
@pytest.mark.parametrize("pattern", ["{name}", "{i} {name}", "{i}\t{name}", "{i} {name} 9 9 9 0"])
def test_names_keep_their_spaces_commas_and_numbers(tmp_path, pattern, names):
    (tmp_path / "Toy.txt").write_text(lines(pattern, names=names))
    assert atlas_parcels(slabs(tmp_path / "Toy.nii")).names == names


def test_a_list_of_names_follows_labels_with_gaps(tmp_path):
    (tmp_path / "Toy.txt").write_text(lines("{name}"))
    image = slabs(tmp_path / "Toy.nii", (2101, 2001, 2002))
    assert named(image) == {2001: "Pole", 2002: "Insula", 2101: "Cuneus"}


@pytest.mark.parametrize(
    ("image", "table", "other"),
    [
        ("S_100_order_FSLMNI152_2mm.nii.gz", "S_100_order.txt", "S_1000_order.txt"),
        ("Sub_S1_3T_2009cAsym.nii.gz", "Sub_S1_3T_label.txt", "Sub_S1_3T_COG.txt"),
        ("BN_246_1.25mm.nii", "BN_246_LUT.txt", "BN.txt"),
        ("rois_lateralized.nii.gz", "rois_labels_lateralized.csv", "rois_labels.csv"),
        ("aparc+aseg.nii.gz", "FreeSurferColorLUT.txt", "README.txt"),
        ("aal.nii.gz", "aal.nii.txt", "aal.nii.lut"),
    ],
)
def test_the_labels_are_found_under_their_published_name(tmp_path, image, table, other):
    (tmp_path / table).write_text(lines("{i},{name}"))
    (tmp_path / other).write_text(lines("{i},other{i}"))
    assert atlas_parcels(slabs(tmp_path / image)).names == NAMES


def test_fsls_description_lies_a_folder_above_and_serves_each_threshold(tmp_path):
    (tmp_path / "A.xml").write_text(fsl_xml("Probabilistic", 0, "abc", "/Toy/A-maxprob-thr25-2mm"))
    (tmp_path / "Toy-Cortical.xml").write_text(fsl_xml("Probabalistic", 0))
    image = slabs(tmp_path / "Toy/Toy-maxprob-thr50-2mm.nii.gz", (1, 2))
    assert named(image) == {1: "Pole", 2: "Insula"}


@pytest.mark.parametrize(
    ("ids", "labels", "expected"),
    [
        ((0, 1, 5), (1, 2, 3, 4, 5, 6), {1: "Pole", 2: "Insula", 6: "Cuneus"}),
        ((0, 1, 2), (1, 3), {1: "Pole", 2: "Insula", 3: "Cuneus"}),
        ((0, 10, 20), (10, 20), {10: "Insula", 20: "Cuneus"}),
        ((0, 1, 2), (1, 2), None),
        ((0, 1, 2), (1, 2, 3, 4), None),
    ],
)
def test_a_table_with_a_parcel_0_is_shifted_only_if_certain(tmp_path, ids, labels, expected):
    rows = "".join(f"{index}\t{name}\n" for index, name in zip(ids, NAMES, strict=True))
    (tmp_path / "tpl-MNI_atlas-Toy_dseg.tsv").write_text("index\tname\n" + rows)
    image = slabs(tmp_path / "tpl-MNI_res-02_atlas-Toy_desc-th25_dseg.nii.gz", labels)
    if expected:
        assert named(image) == expected
    else:
        with pytest.raises(InputError, match=r"line 2 gives the index 0 to 'Pole'.*add 1"):
            named(image)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("Toy.txt", "Pole\nInsula\n", "lists 2 names, but its image has 3 labels"),
        ("Toy.txt", "1 Pole\n2 Insula\n", "no name for the label 3"),
        ("Toy.txt", "My atlas\n" + lines("{i} {name}"), "start a title or a comment with #"),
        ("Toy.txt", "", "is empty"),
        ("Toy.tsv", "code\tname\n3\ta\n1\tb\n2\tc\n", "no header with a column named index"),
        ("Toy.xml", "<atlas><label>", "not valid XML"),
        ("Other.txt", lines("{name}"), "has no label table beside it"),
    ],
)
def test_labels_that_do_not_fit_are_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        atlas_parcels(slabs(tmp_path / "Toy.nii"))


def test_names_on_the_wrong_side_are_refused(tmp_path):
    sides = [f"{side} {name}" for name in NAMES for side in ("Left", "Right")]
    (tmp_path / "Toy.txt").write_text(lines("{name}", names=sides))
    values = np.array([1, 3, 5, 0, 2, 4, 6], "i2").reshape(7, 1, 1)
    affine = np.array([[10, 0, 0, -30], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    assert atlas_parcels(save_image(tmp_path / "Toy.nii", values, affine)).names[0] == "Left Pole"
    with pytest.raises(InputError, match="'Left Pole' lies on the right"):
        atlas_parcels(save_image(tmp_path / "Toy.nii", values[::-1], affine))


def test_an_edited_atlas_is_read_again(tmp_path):
    values = np.random.default_rng(0).normal(100, 1, (4, 2, 2, 5))
    bold = save_image(tmp_path / "run/bold.nii", values, np.eye(4))
    mask = save_image(tmp_path / "run/mask.nii", np.ones((4, 2, 2), "u1"), np.eye(4))
    (tmp_path / "Toy.txt").write_text(lines("{name}"))
    image, means = slabs(tmp_path / "Toy.nii"), values[1:].mean(axis=(1, 2)).T
    np.testing.assert_allclose(extract(bold, mask, image), means, rtol=1e-6)
    assert load_atlas(str(image)) is load_atlas(str(image))

    slabs(image, (3, 2, 1))
    np.testing.assert_allclose(extract(bold, mask, image), means[:, ::-1], rtol=1e-6)
    (tmp_path / "Toy.txt").write_text(lines("{name}", names=NAMES[::-1]))
    assert atlas_parcels(image).names == NAMES[::-1]
    (tmp_path / "Toy.tsv").write_text("index\tname\n1\ta\n3\tb\n")
    assert atlas_parcels(image).names == ("a", "b")


@pytest.mark.parametrize(
    ("space", "best"),
    [
        ("MNI152NLin6", "MNI152NLin6Asym"),
        ("MNI152NLin2009c", "MNI152NLin2009cAsym"),
        ("MNI152NLin2009bAsym", "MNI152NLin2009bAsym"),
        ("ICBM152", "ICBM152"),
    ],
)
def test_every_release_of_mni152_is_adult_mni_space(tmp_path, space, best):
    (tmp_path / "Toy.txt").write_text(lines("{name}"))
    image = str(slabs(tmp_path / f"Toy_space-{space}_res-2x2x2.nii.gz"))
    spaces = compatible_spaces(image, None).names
    assert spaces[0] == best and {"MNI152NLin6Asym", "MNI152NLin2009cAsym"} <= set(spaces)
    assert load_atlas(image, best).parcels.coordinates is not None
    assert load_atlas(image, best).notices(best) == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Toy.csv", "index,label,name\n0,3,Cuneus\n1,1,Pole\n2,2,Insula\n"),
        ("Toy.csv", "index,id,name\n0,3,Cuneus\n1,1,Pole\n2,2,Insula\n"),
        ("Toy.txt", "Regions\nPole\nInsula\nCuneus\n"),
    ],
)
def test_row_numbers_are_no_ids_and_a_header_is_no_name(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert named(slabs(tmp_path / "Toy.nii.gz")) == dict(enumerate(NAMES, 1))


def test_names_that_end_in_the_labels_out_of_order_are_refused(tmp_path):
    (tmp_path / "Toy.txt").write_text("Insula 2\nPole 1\nCuneus 3\n")
    with pytest.raises(InputError, match="not in their order"):
        named(slabs(tmp_path / "Toy.nii.gz"))
