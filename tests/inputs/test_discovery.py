import os
from pathlib import Path

import pytest
from bids.layout import parse_file_entities
from hypothesis import given
from hypothesis import strategies as st

from bids_app.atlases.spaces import compatible_spaces
from bids_app.errors import InputError
from bids_app.inputs.discovery import image_runs
from bids_app.inputs.layout import open_dataset
from bids_app.inputs.listing import Listing
from bids_app.inputs.selection import Selection
from bids_app.inputs.sidecars import read_metadata
from bids_app.io.names import Name, atlas_label, join, match_atlas
from tests.builders import SPACE, touch, write_json, write_tsv

BOLD = "desc-preproc_bold.nii.gz"
RUN = "sub-01_task-rest"


def find(root, selection=None, space=None):
    listing = Listing(open_dataset(root), selection or Selection())
    return image_runs(listing, compatible_spaces("HCPMMP1", space))


def names(root, *arguments, **options):
    return [run.data.path.name for run in find(root, *arguments, **options)[0]]


def test_a_run_in_many_spaces_is_analysed_once(tmp_path):
    grids = [
        "",
        "space-T1w_",
        "space-MNI152NLin6Asym_res-02_",
        f"space-{SPACE}_res-1_",
        f"space-{SPACE}_res-2_",
    ]
    touch(tmp_path, *(f"{RUN}_{grid}{BOLD}" for grid in grids))
    touch(
        tmp_path,
        f"{RUN}_space-fsLR_den-91k_bold.dtseries.nii",
        f"{RUN}_space-{SPACE}_desc-smoothAROMAnonaggr_bold.nii.gz",
    )
    assert names(tmp_path) == [f"{RUN}_space-{SPACE}_res-2_{BOLD}"]
    assert names(tmp_path, space=f"{SPACE}:res-01") == [f"{RUN}_space-{SPACE}_res-1_{BOLD}"]
    assert names(tmp_path, space="MNI152NLin6Asym") == [
        f"{RUN}_space-MNI152NLin6Asym_res-02_{BOLD}"
    ]


def test_the_other_adult_template_serves_if_it_is_the_only_one(tmp_path):
    touch(tmp_path, f"{RUN}_space-MNI152NLin6Asym_{BOLD}")
    assert len(names(tmp_path)) == 1


def test_each_run_gets_its_own_confounds_and_mask(tmp_path):
    runs = [
        RUN + ending
        for ending in (
            "",
            "_run-01",
            "_run-10",
            "_run-1",
            "_dir-AP_run-01",
            "_acq-x_echo-1_part-mag",
        )
    ]
    for run in runs:
        touch(tmp_path, f"{run}_desc-confounds_regressors.tsv", f"{run}_desc-brain_mask.nii.gz")
        for grid in (f"space-{SPACE}_res-02", f"space-{SPACE}_res-1"):
            touch(tmp_path, f"{run}_{grid}_{BOLD}", f"{run}_{grid}_desc-brain_mask.nii.gz")
    touch(tmp_path, f"{RUN}_run-2_space-{SPACE}_{BOLD}", f"{RUN}_acq-x_echo-2_{BOLD}")
    found, unusable = find(tmp_path)
    companions = {
        join(run.data.acquisition): {k: p.name for k, p in run.companions.items()} for run in found
    }
    assert companions.pop(f"{RUN}_run-2") == {} == unusable
    assert companions == {
        run: {
            "mask": f"{run}_space-{SPACE}_res-02_desc-brain_mask.nii.gz",
            "confounds": f"{run}_desc-confounds_regressors.tsv",
        }
        for run in runs
    }


def test_the_names_of_fmriprep_1_0(tmp_path):
    stem = f"{RUN}_bold_space-{SPACE}"
    touch(
        tmp_path, f"{stem}_preproc.nii.gz", f"{stem}_brainmask.nii.gz", f"{RUN}_bold_confounds.tsv"
    )
    (run,), _ = find(tmp_path)
    assert sorted(run.companions) == ["confounds", "mask"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (
            [f"space-T1w_{BOLD}", "hemi-L_space-fsaverage_bold.func.gii"],
            rf"space-T1w.*space-fsaverage.*--output-spaces {SPACE}",
        ),
        ([f"space-MNIInfant_cohort-2_{BOLD}"], "space-MNIInfant_cohort-2.*give --atlas a file"),
        (["desc-coreg_boldref.nii.gz"], "--level full"),
        (["bold.nii.gz"], "Give fMRIPrep's output folder"),
    ],
)
def test_without_a_fitting_image_the_remedy_is_named(tmp_path, files, message):
    touch(tmp_path, *(f"{RUN}_{file}" for file in files))
    with pytest.raises(InputError, match=message):
        find(tmp_path)


def test_a_run_or_a_named_person_without_a_fitting_image_is_not_passed_over(tmp_path):
    touch(
        tmp_path,
        f"{RUN}_space-{SPACE}_{BOLD}",
        f"sub-02_task-rest_space-T1w_{BOLD}",
        "sub-03_T1w.nii.gz",
    )
    assert sorted(find(tmp_path, Selection(("01", "02", "03")))[1]) == [
        "sub-02_task-rest",
        "sub-03",
    ]


def test_only_the_requested_participants_folders_are_read(tmp_path, monkeypatch):
    touch(tmp_path, *(f"sub-{n:02}_task-rest_space-{SPACE}_{BOLD}" for n in range(1, 6)))
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(str(path)) or scandir(path))
    assert len(names(tmp_path, Selection.from_options(["sub-03"]))) == 1
    assert {Path(path).relative_to(tmp_path).parts[:1] for path in listed} <= {(), ("sub-03",)}
    with pytest.raises(InputError, match=r"no folder sub-3\. Did you mean '03'"):
        find(tmp_path, Selection(("3",)))


def test_filters(tmp_path):
    runs = [
        "sub-01_ses-a_task-rest_run-01",
        "sub-01_ses-a_task-rest_acq-mb_run-02",
        "sub-01_ses-b_task-nback",
    ]
    touch(tmp_path, *(f"{run}_space-{SPACE}_{BOLD}" for run in runs))

    def chosen(query=None, **options):
        write_json(tmp_path / "filter.json", query or {})
        selection = Selection.from_options(filter_file=tmp_path / "filter.json", **options)
        return sorted(
            runs.index(name.partition("_space")[0]) for name in names(tmp_path, selection)
        )

    assert chosen(sessions=["ses-a"]) == [0, 1]
    assert chosen(tasks=["nback"]) == [2]
    assert chosen({"t1w": {"run": 9}, "bold": {"run": [2, 3], "suffix": "bold"}}) == [1]
    assert chosen({"acq": None, "run": "*"}) == [0]
    with pytest.raises(InputError, match="Did you mean 'session'"):
        chosen({"bold": {"sesion": "a"}})
    with pytest.raises(InputError, match=r"found: nback, rest.*Did you mean 'rest'"):
        chosen(tasks=["Rest"])


@pytest.mark.parametrize(
    "nesting",
    ["derivatives/fmriprep", "derivatives/fmriprep-23.2/fmriprep", "derivatives/fmriprep/fmriprep"],
)
def test_a_raw_dataset_gives_its_phenotypes_and_metadata(tmp_path, nesting):
    touch(tmp_path, f"{RUN}_bold.nii.gz")
    touch(tmp_path / nesting, f"{RUN}_space-{SPACE}_{BOLD}")
    write_tsv(tmp_path / "participants.tsv", {"participant_id": ["sub-01"]})
    write_json(tmp_path / "task-rest_bold.json", {"RepetitionTime": 0.8})
    write_json(tmp_path / "task-other_bold.json", {"RepetitionTime": 3})
    (run,), _ = find(tmp_path)
    assert open_dataset(tmp_path).participants_files == [tmp_path / "participants.tsv"]
    assert read_metadata(run.sidecars)["RepetitionTime"] == 0.8
    write_json(
        run.data.path.with_name(f"{RUN}_space-{SPACE}_desc-preproc_bold.json"),
        {"RepetitionTime": 2},
    )
    assert read_metadata(find(tmp_path)[0][0].sidecars)["RepetitionTime"] == 2


@pytest.mark.parametrize("value", [2000, 0, "fast", None])
def test_an_implausible_repetition_time_is_refused(tmp_path, value):
    write_json(tmp_path / "bold.json", {"RepetitionTime": value})
    with pytest.raises(InputError, match=r"bold\.json.*seconds"):
        read_metadata([tmp_path / "bold.json"])


LABEL = st.text("abAB019", min_size=1, max_size=4)
PAIRS = st.fixed_dictionaries(
    {"sub": LABEL},
    optional={
        "ses": LABEL,
        "task": LABEL,
        "acq": LABEL,
        "run": st.text("019", min_size=1, max_size=3),
    },
)


@given(PAIRS, LABEL)
def test_any_name_is_taken_apart_as_it_was_put_together(pairs, space):
    pairs = {"sub": pairs["sub"]} | pairs
    name = Name.of(Path("/data/sub-x_task-y") / f"{join(pairs)}_space-{space}_{BOLD}")
    assert (name.acquisition, name.suffix, name.extension) == (pairs, "bold", ".nii.gz")
    theirs = parse_file_entities(f"/func/{name.path.name}")
    assert name.entities() == {key: str(value) for key, value in theirs.items()}


def test_scans_that_fmriprep_did_not_finish_are_named(tmp_path):
    touch(
        tmp_path,
        f"{RUN}_space-{SPACE}_{BOLD}",
        f"sub-02_task-rest_part-mag_space-T1w_{BOLD}",
        "sub-03_task-rest_desc-confounds_timeseries.tsv",
        "sub-04_task-rest_desc-hmc_boldref.nii.gz",
    )
    unusable = find(tmp_path)[1]
    assert list(unusable) == [f"sub-0{number}_task-rest" for number in (2, 3, 4)]
    assert "after a crash" in unusable["sub-03_task-rest"]


def test_echoes_give_way_to_their_combined_image(tmp_path):
    touch(tmp_path, *(f"{RUN}{echo}_space-{SPACE}_{BOLD}" for echo in ("", "_echo-1", "_echo-2")))
    assert names(tmp_path) == [f"{RUN}_space-{SPACE}_{BOLD}"]


def test_a_label_is_not_cut_at_a_hyphen():
    assert Name.of(Path(f"sub-P-01_task-rest_{BOLD}")).entities()["subject"] == "P-01"


def test_one_persons_atlas_fits_nobody_else(tmp_path):
    touch(tmp_path, *(f"sub-0{number}_task-rest_space-T1w_{BOLD}" for number in (1, 2)))
    spaces = compatible_spaces("sub-01_space-T1w_atlas-own_dseg.nii.gz", None)
    runs, unusable = image_runs(Listing(open_dataset(tmp_path), Selection()), spaces)
    assert ([run.data.scan for run in runs], list(unusable)) == ([RUN], ["sub-02_task-rest"])


def test_variants_of_an_atlas_have_labels_of_their_own():
    path = "tpl-X_res-01_atlas-Schaefer2018_desc-200Parcels_dseg.nii.gz"
    assert atlas_label(path) == "Schaefer2018200Parcels"
    assert match_atlas(path, ["Schaefer2018400Parcels"]) is None
    assert atlas_label("/a/my_parcels_dseg.nii.gz") == "myparcels"
