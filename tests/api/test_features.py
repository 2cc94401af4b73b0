"""Features and models of an image, against the command's outputs."""

import shutil

import nibabel as nib
import numpy as np
import pytest

import bids_app
from tests.builders import make_confounds, make_series, mbbn, only, write_tsv
from tests.families.contract import assert_outputs_are_stored
from tests.tasks import make_events


def test_every_feature_of_a_censored_task_run_is_the_commands(folder, tmp_path):
    data, func = tmp_path / "data", tmp_path / "data" / "sub-02" / "func"
    shutil.copytree(folder / "images", data, ignore=shutil.ignore_patterns("sub-00*", "sub-01*"))
    for path in list(func.iterdir()):
        path.rename(func / path.name.replace("rest", "stop"))
    confounds, events = make_confounds(seed=2), make_events()
    confounds.loc[[0, 60, 149], "framewise_displacement"] = 1
    write_tsv(only(func, "*confounds*"), confounds)
    write_tsv(func / "sub-02_task-stop_events.tsv", events)
    atlas, model = folder / "atlas-Blocks_dseg.nii.gz", folder / "psnet-model"
    flags = ["--atlas", atlas, "--model", model, "--features", "regional", "trials"]
    assert mbbn(data, tmp_path / "out", "participant", *flags, "--fd-threshold", 0.5) == 0
    (stored,) = bids_app.find_stored(tmp_path / "out")

    run = only(func, "*bold.nii.gz"), 2, atlas
    given = {
        "mask": only(func, "*mask.nii.gz"),
        "confounds": confounds[stored.record.regressors],
        "kept": confounds["framewise_displacement"] != 1,
    }
    found = bids_app.analyse(
        *run, **given, model=model, features=["regional", "trials"], events=events
    )
    assert found.outputs.keys() >= {"regional", "voxelseries", "beta", "networkimage"}
    assert_outputs_are_stored(found.outputs, stored)

    for key, values in bids_app.voxel_series(*run, **given).items():
        np.testing.assert_array_equal(values, stored.values("voxelseries", key))
    networks = bids_app.personal_networks(*run, **given, model=model)
    image = nib.load(stored.path("stat-network_probseg.nii.gz")).get_fdata()
    assert networks.image == pytest.approx(image, abs=1e-5)
    assert [*networks.maps["network02"]] == pytest.approx(stored.values("network", "network02"))


@pytest.mark.parametrize(
    ("series", "options", "message"),
    [
        (make_series(), {"features": "regonal"}, "Did you mean .?regional"),
        (make_series(), {"features": ["trials"]}, "needs `events`"),
        (make_series(), {"mask": "mask.nii.gz"}, "belongs to an image"),
        (make_series(), {"sex": 2}, "'female' or 'male'"),
        (make_series(), {"model": "psnet-model"}, "lie on voxels"),
        ("bold.nii.gz", {}, "needs a `mask`"),
        ("bold.nii.gz", {"mask": "mask.nii.gz", "kept": [True] * 99}, r"kept has shape \(99,\)"),
    ],
)
def test_wrong_arguments_are_refused(folder, monkeypatch, series, options, message):
    monkeypatch.chdir(folder)
    with pytest.raises(bids_app.InputError, match=message):
        bids_app.analyse(series, 2, "atlas-Blocks_dseg.nii.gz", **{"model": "none"} | options)


def test_only_psnet_gives_personal_networks():
    with pytest.raises(bids_app.InputError, match="--family psnet"):
        bids_app.personal_networks(make_series(parcels=116), 2, "AAL116", model="portable")
