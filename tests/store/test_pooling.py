"""Which records may be pooled, also after a migration."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import nibabel as nib
import pytest

from bids_app.errors import InputError
from bids_app.store.pooling import require_alike
from bids_app.store.stored import StoredRun, find_stored

FORMATS = Path(__file__).parents[1] / "formats"
STORED = FORMATS / "format-2/outputs/fmriprep"


def changed(run, **fields):
    return StoredRun(run.record_path, replace(run.record, **fields))


def test_settings_that_a_run_did_not_use_never_part_it_from_others():
    first, other = [run for run in find_stored(STORED) if run.measure("beta")][:2]
    features = other.record.features | {"trials": other.record.features["trials"] | {"hrf": "x"}}
    with pytest.raises(InputError, match=r"settings of trials \(hrf: \w+ against x\)"):
        require_alike([first, changed(other, features=features)])
    at_rest = tuple(m for m in other.record.measures if m.feature != "trials")
    assert require_alike([first, changed(other, features=features, measures=at_rest)]) is None


@pytest.mark.parametrize("output", [STORED, FORMATS / "format-1/output"])
def test_the_voxel_size_of_an_earlier_format_comes_from_its_mean_image(output):
    run = find_stored(output)[0]
    zooms = nib.load(run.path("stat-mean_boldmap.nii.gz")).header.get_zooms()
    assert run.record.voxel_size == pytest.approx(zooms)


def test_spike_regressors_of_an_earlier_format_count_as_censoring(tmp_path):
    shutil.copytree(STORED / "sub-05", tmp_path / "sub-05")
    clean = find_stored(tmp_path)[0]
    content = json.loads(clean.record_path.read_text())
    content["Regressors"] += [f"motion_outlier{number:02}" for number in range(40)]
    clean.record_path.write_text(json.dumps(content))
    spiky = StoredRun.read(clean.record_path)
    assert spiky.record.kept_volumes == clean.record.kept_volumes - 40
    assert "censoring" in spiky.measure("pearsoncorrelation").biased_by
    assert spiky.record.is_outdated and not clean.record.is_outdated
    with pytest.raises(InputError, match="compute different numbers"):
        require_alike([spiky, changed(spiky, computations=[3])])


def test_betas_that_an_earlier_format_stored_in_sds_are_not_compared():
    in_sds, in_percent = (
        next(run.measure("beta") for run in find_stored(output) if run.measure("beta"))
        for output in (STORED.with_name("series"), STORED)
    )
    assert "SDs" in in_sds.incomparable and in_percent.incomparable is None


@pytest.mark.parametrize(
    ("ending", "is_redone"), [("_desc-denoiseSimple_timeseries.tsv", True), ("_bold.tsv", False)]
)
def test_earlier_runs_whose_denoising_went_unrecorded_are_outdated(tmp_path, ending, is_redone):
    run = find_stored(STORED.with_name("series"))[-1]
    content = json.loads(run.record_path.read_text())
    content["Sources"][0]["Uri"] = f"bids::sub-01{ending}"
    (tmp_path / "record.json").write_text(json.dumps(content))
    assert StoredRun.read(tmp_path / "record.json").record.is_outdated == is_redone
