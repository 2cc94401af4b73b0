"""Which image puts an analysis's parcels on the cortex."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine, from_matvec

from bids_app.group.inputs import label_vertices
from bids_app.io.nifti import write_image
from tests.cohorts import Study, make_parcels, make_people

AFFINE = from_matvec(np.diag([-4, 4, 4]), [78, -110, -64])
PLACES = apply_affine(AFFINE, np.moveaxis(np.indices((40, 48, 40)), 0, -1))
HALVES = np.where(PLACES[..., 0] < 0, 70, 5).astype(np.int32)


def cortex(folder, labels, space):
    parcels = replace(make_parcels(2), ids=np.array([5, 70]))
    study, name = Study.start(folder, make_people(1), parcels), f"sub-1_task-rest_space-{space}"
    (study.output / "sub-1/func").mkdir(parents=True)
    write_image(study.output / f"sub-1/func/{name}_atlas-Blocks_dseg.nii.gz", labels, AFFINE)
    tests, run = pd.DataFrame({"q": [0.01]}), study.store(name, {})
    return label_vertices(parcels, tests, run, study.dataset, None, 0.05).atlas_fsaverage5


def test_a_runs_own_labels_serve_without_another_image(tmp_path):
    table = cortex(tmp_path, HALVES, "MNI152NLin6Asym")
    assert (set(table["left"]), set(table["right"])) == ({0, 70}, {0, 5})


@pytest.mark.parametrize(
    ("labels", "space"),
    [(HALVES, "MNIInfant"), (HALVES * (PLACES[..., 1] > 30), "MNI152NLin6Asym")],
    ids=["another space", "a small part of the cortex"],
)
def test_other_atlases_stay_off_the_surface(tmp_path, labels, space):
    assert cortex(tmp_path, labels, space).empty
