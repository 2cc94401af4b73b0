"""Placing a run's first row on the events' clock, by what each tool leaves behind."""

import json

import numpy as np
import pytest

from bids_app.errors import InputError
from bids_app.features.trials.timing import TimingRecords
from bids_app.inputs.layout import open_dataset
from bids_app.inputs.listing import RunFiles
from bids_app.io.names import Name
from tests.builders import save_image

RUN = "sub-01_task-go_run-1"
FUNC = "sub-01/func"
SERIES = "atlas-A_stat-mean_timeseries"
IMAGE = "space-MNI152NLin2009cAsym_desc-preproc_bold"
XCPD = {"dataset_description.json": {"GeneratedBy": [{"Name": "xcp_d"}]}}
BESIDE = f"../fmriprep/{FUNC}/{RUN}"
SLICES = {"../../task-go_bold.json": {"SliceTiming": [0, 0.8, 0.4, 1.2]}}
CORRECTED = {"logs/CITATION.md": "BOLD runs were slice-time\ncorrected using `3dTshift`."}
NOT_CORRECTED = {"logs/CITATION.md": "They were (including slice-timing correction when applied)"}


def timing(study, files, name=f"{RUN}_{SERIES}.tsv", sidecar=None, flags=(None, None)):
    """Of a run of 100 volumes of 2 s. `files` hold text, JSON, or an image of so many volumes."""
    root = study / "derivatives/tool"
    (study / FUNC).mkdir(parents=True)
    own = f"{FUNC}/{name.partition('.')[0]}.json"
    for relative, content in {f"{FUNC}/{name}": "", own: sidecar or {}, **files}.items():
        (path := root / relative).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, int):
            save_image(path, np.zeros((1, 1, 1, content), np.int16))
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    run = RunFiles(Name.of(root / FUNC / name), (root / own,), {})
    return TimingRecords(open_dataset(root), run, 100, 2.0).timing(*flags)


def xcpd_log(dummy_scans, call="a", hashed="1f"):
    text = f'[execution]\nparameters_hash = "{hashed}"\n[workflow]\ndummy_scans = {dummy_scans}\n'
    return {f"sub-01/log/{call}/xcp_d.toml": text}


def summary(said):
    page = f"<li>Slice timing correction: {said}</li>"
    return {f"sub-01/figures/{RUN}_desc-summary_bold.html": page}


@pytest.mark.parametrize(
    "raw",
    [
        "sub-01_task-go_run-01_bold.nii.gz",
        f"{RUN}_echo-1_bold.nii.gz",
        f"{RUN}_echo-2_part-mag_bold.nii",
    ],
)
def test_the_raw_image_is_found_under_another_name(tmp_path, raw):
    others = {"sub-01_task-go_run-10_bold.nii.gz": 109, "sub-01_task-go_bold.nii.gz": 107}
    files = {f"../../{FUNC}/{name}": volumes for name, volumes in ({raw: 103} | others).items()}
    assert timing(tmp_path, files, f"{RUN}_hash-1f_{SERIES}.tsv").start_time == 6


@pytest.mark.parametrize(
    ("files", "dropped"),
    [
        ({f"{FUNC}/{RUN}_desc-linc_qc.tsv": "mean_fd\tnum_dummy_volumes\n0.1\t3\n"}, 3),
        ({f"{FUNC}/{RUN}_desc-linc_qc.tsv": "num_dummy_volumes_hash-1f\n3\n"} | xcpd_log(9), 3),
        ({f"{FUNC}/{RUN}_space-fsLR_qc.csv": "sub,nVolsRemoved\n01,2\n"}, 2),
        ({f"{BESIDE}_desc-confounds_timeseries.tsv": "csf\n" + "1\n" * 104}, 4),
        ({f"../../{FUNC}/{RUN}_bold.nii.gz": ""} | xcpd_log(5), 5),
        (xcpd_log(0), 0),
        ({"logs/CITATION.md": "The first six volumes of both the\nBOLD data were discarded"}, 6),
        ({"logs/CITATION.md": "The first volume of both the BOLD data was discarded"}, 1),
        ({"logs/CITATION.md": "XCP-D was used to post-process the outputs."}, 0),
    ],
)
def test_any_record_of_the_dropped_volumes_is_used(tmp_path, files, dropped):
    assert timing(tmp_path, XCPD | files).start_time == 2 * dropped


def test_the_log_of_the_runs_own_hash_counts(tmp_path):
    logs = xcpd_log(2) | xcpd_log(7, "b", "9c")
    assert timing(tmp_path, logs, f"{RUN}_hash-9c+e4_{SERIES}.tsv").dropped_volumes == 7


@pytest.mark.parametrize(
    ("files", "name"),
    [
        (XCPD, SERIES),
        (XCPD | xcpd_log('"auto"'), SERIES),
        (XCPD | xcpd_log(0) | xcpd_log(4, "b"), SERIES),
        (XCPD | {"logs/CITATION.md": "XCP-D: non-steady-state volumes were discarded."}, SERIES),
        ({}, "atlas-A_desc-denoiseSimple_timeseries"),
        ({}, "feature-corr_atlas-A_timeseries"),
        ({f"../../{FUNC}/{RUN}_bold.nii.gz": 200}, SERIES),
    ],
)
def test_a_count_that_stays_unknown_is_asked_for(tmp_path, files, name):
    with pytest.raises(InputError, match="--dropped-volumes"):
        timing(tmp_path / "a", files, f"{RUN}_{name}.tsv")
    found = timing(tmp_path / "b", files, f"{RUN}_{name}.tsv", flags=(3, 0.5))
    assert (found.start_time, found.assumptions) == (7, ())


def test_counts_that_disagree_are_refused(tmp_path):
    """As when noise volumes at the end of the raw image were cut off."""
    with pytest.raises(InputError, match=r"3 by sub-01.* and 0 by its sidecar's DummyScans"):
        timing(tmp_path, {f"../../{FUNC}/{RUN}_bold.nii.gz": 103}, sidecar={"DummyScans": 0})


def test_a_series_of_unknown_origin_is_taken_as_it_is_and_that_is_said(tmp_path):
    found = timing(tmp_path, SLICES)
    assert found.start_time == 0
    assert "--dropped-volumes" in found.assumptions[0]
    assert "--slice-time-ref" in found.assumptions[1]


@pytest.mark.parametrize(
    ("files", "sidecar", "seconds", "is_assumed"),
    [
        (CORRECTED | SLICES, {"StartTime": 0}, 0, False),
        (CORRECTED | SLICES, {"SliceTimingCorrected": False}, 0, False),
        ({}, {"SliceTimingCorrected": True}, 1, False),
        (CORRECTED, {}, 1, False),
        (CORRECTED | SLICES, {}, 0.6, False),
        (CORRECTED | {"../../task-go_bold.json": {"RepetitionTime": 2}}, {}, 0, True),
        (NOT_CORRECTED, {}, 0, False),
        (NOT_CORRECTED | SLICES | summary("Applied"), {}, 0.6, False),
        (CORRECTED | summary("Not applied"), {}, 0, False),
        (
            SLICES | {"sub-01/log/a/fmriprep.toml": '[workflow]\nignore=["slicetiming"]'},
            {},
            0,
            False,
        ),
        (NOT_CORRECTED | SLICES | {"sub-01/log/a/fmriprep.toml": "[workflow]"}, {}, 0.6, False),
        (SLICES, {}, 0.6, True),
        ({}, {}, 0, True),
    ],
)
def test_an_image_is_placed_at_its_reference_slice(tmp_path, files, sidecar, seconds, is_assumed):
    found = timing(tmp_path, files, f"{RUN}_{IMAGE}.nii.gz", sidecar)
    assert (found.start_time, bool(found.assumptions)) == (seconds, is_assumed)


@pytest.mark.parametrize("folder", ["fmriprep-23.2", "elsewhere"])
def test_a_series_takes_the_start_time_of_the_image_that_it_came_from(tmp_path, folder):
    files = {
        f"../{folder}/{FUNC}/{RUN}_{IMAGE}.json": {"StartTime": 0.96},
        "dataset_description.json": {"DatasetLinks": {"preprocessed": "../elsewhere"}},
    }
    sidecar = {"NumberOfVolumesDiscardedByNonsteadyStatesDetector": 2}
    found = timing(tmp_path, files, f"{RUN}_seg-A_desc-denoiseSimple_timeseries.tsv", sidecar)
    assert (found.start_time, found.assumptions) == (4.96, ())


@pytest.mark.parametrize(("chosen", "seconds"), [(True, 2.9), (False, 2)])
def test_halfpipes_settings_tell_whether_it_corrected_slice_timing(tmp_path, chosen, seconds):
    files = {"../../spec.json": {"global_settings": {"slice_timing": chosen}}}
    sidecar = {"DummyScans": 1, "SliceTiming": [0, 0.9, 1.8]}
    found = timing(tmp_path, files, f"{RUN}_feature-corr_atlas-A_timeseries.tsv", sidecar)
    assert (found.start_time, found.assumptions) == (seconds, ())
