"""The group level's names for parcels that were stored without their anatomy."""

import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec

from bids_app.atlases.parcels import Parcels
from bids_app.group.inputs import gather_inputs
from bids_app.inputs.layout import Dataset
from bids_app.inputs.selection import Selection
from bids_app.io.nifti import write_image
from tests.builders import save_image, write_tsv
from tests.cohorts import Study, make_people

AFFINE = from_matvec(np.diag([4, 4, 4]), [-80, -110, -64])
PLACES = apply_affine(AFFINE, np.moveaxis(np.indices((40, 48, 40)), 0, -1))


@pytest.mark.parametrize("image", ["the dataset's", "given", "the run's", None])
def test_anatomy_is_by_overlap_wherever_an_image_is_found(tmp_path, image):
    """The second parcel is both putamina, with its centroid between them."""
    labels = np.zeros(PLACES.shape[:3], np.int32)
    for label, centre in ((7, (2, -28, -36)), (3, (-24, 6, 0)), (3, (24, 6, 0))):
        labels[np.linalg.norm(PLACES - centre, axis=-1) < 6] = label
    centroids = np.array([PLACES[labels == label].mean(axis=0) for label in (7, 3)])
    stored = Parcels(np.array([7, 3]), ("a", "b"), ("cerebellum", "subcortex"), centroids)
    people = make_people(1)
    study, person = Study.start(tmp_path, people, stored), people["participant_id"][0]
    name, given = f"{person}_task-rest_space-MNI152NLin6Asym", None
    if image == "the run's":
        (study.output / person / "func").mkdir(parents=True)
        write_image(study.output / person / f"func/{name}_atlas-Blocks_dseg.nii.gz", labels, AFFINE)
    elif image:
        folder = tmp_path if image == "given" else study.dataset / "atlases"
        write_tsv(folder / "atlas-Blocks_dseg.tsv", {"index": [7, 3], "name": ["a", "b"]})
        path = save_image(folder / "atlas-Blocks_dseg.nii.gz", labels, AFFINE)
        given = str(path) if image == "given" else None
    study.store(name, {})
    parcels = gather_inputs(
        Dataset(study.dataset), study.output, Selection(atlas=given), None
    ).parcels
    assert (parcels.anatomy[0], parcels.networks[0]) == ("Brainstem", "brainstem")
    assert (parcels.anatomy[1] == "Putamen") == bool(image)
