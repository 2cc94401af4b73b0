import subprocess
import sys

import nibabel as nib
import pytest

from bids_app.errors import InputError
from bids_app.inputs.layout import open_dataset
from bids_app.inputs.listing import RawFiles
from bids_app.io.names import Name
from bids_app.store.stored import find_stored
from tests.builders import SPACE, mbbn, touch, write_json, write_run, write_series, write_tsv

IMAGE = f"space-{SPACE}_desc-preproc_bold.nii.gz"


@pytest.mark.parametrize(
    ("preprocessed", "raw", "link"),
    [
        ("study/derivatives/fmriprep", "study", "/data-inside-a-container"),
        ("study/derivatives/fmriprep-23/fmriprep", "study", None),
        ("study/derivatives/fmriprep", "study/rawdata", None),
        ("fmriprep", "fmriprep/sourcedata/raw", None),
        ("out/fmriprep", "bids", "../../bids"),
        ("out/fmriprep", "my bids", "file://{}/my%20bids"),
        ("out/fmriprep", "bids", "{}/bids"),
    ],
)
def test_the_raw_side_is_found(tmp_path, preprocessed, raw, link):
    root, raw = tmp_path / preprocessed, tmp_path / raw
    touch(root, f"sub-01_task-rest_{IMAGE}")
    links = {"raw": link.format(tmp_path)} if link else {}
    write_json(root / "dataset_description.json", {"DatasetLinks": links})
    assert open_dataset(root).raw is None
    write_tsv(raw / "participants.tsv", {"participant_id": ["sub-01"]})
    dataset = open_dataset(root)
    assert dataset.participants_files == [raw / "participants.tsv"]
    assert dataset.uri(raw / "participants.tsv") == "bids:raw:participants.tsv"


def test_only_a_raw_side_that_was_given_is_closed_to_outputs(tmp_path):
    touch(tmp_path, "sub-01_task-rest_bold.nii.gz")
    touch(tmp_path / "derivatives/fmriprep", f"sub-01_task-rest_{IMAGE}")
    open_dataset(tmp_path / "derivatives/fmriprep").refuse_writing_to(tmp_path / "results")
    with pytest.raises(InputError, match="never written to"):
        open_dataset(tmp_path).refuse_writing_to(tmp_path / "results")


def test_series_under_a_raw_dataset_are_found_but_our_own_are_not(tmp_path):
    touch(tmp_path, "sub-01_task-rest_events.tsv")
    write_series(tmp_path / "derivatives/parcels")
    assert mbbn(tmp_path, tmp_path / "derivatives/mbbn", "participant", "--model", "none") == 0
    assert open_dataset(tmp_path).root == tmp_path / "derivatives/parcels"
    write_series(tmp_path / "derivatives/xcp_d")
    with pytest.raises(InputError, match=r"derivatives/parcels, derivatives/xcp_d\. Give one"):
        open_dataset(tmp_path)


def test_events_are_inherited_and_people_are_never_merged(tmp_path):
    root = tmp_path / "derivatives/fmriprep"
    runs = ["sub-P-01_ses-a_task-go_run-1", "sub-P-02_ses-a_task-go_run-1", "sub-P-01_task-rest"]
    touch(root, *(f"{run}_{IMAGE}" for run in runs))
    own = ["sub-P-01_ses-a_task-go_run-01_events.tsv", "sub-P-01_ses-a_task-go_run-02_events.tsv"]
    touch(tmp_path, *own, "sub-other_task-go_events.tsv")
    (tmp_path / "task-go_events.tsv").touch()
    raw = RawFiles(open_dataset(root), ["P-01", "P-02"])
    found = [raw.find(Name.of(next(root.rglob(f"{run}_*"))), "events", ".tsv") for run in runs]
    assert [path and path.name for path in found] == [own[0], "task-go_events.tsv", None]
    assert not any("sub-other" in path for path in raw._layout.get(return_type="filename"))


def test_pybids_is_not_imported_for_runs_that_have_their_own_sidecar(tmp_path):
    touch(tmp_path, "sub-01_task-rest_bold.nii.gz")
    write_series(tmp_path / "derivatives/parcels")
    code = (
        "import sys, pathlib; from bids_app.inputs import layout, listing, selection;"
        "found = listing.Listing(layout.open_dataset(pathlib.Path()), selection.Selection());"
        "print(len(found.files_of(found.series('Blocks')[0]).paths), 'bids' in sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert said.split() == ["2", "False"]


def test_both_levels_take_either_folder_of_a_real_study(study, tmp_path, capsys):
    raw, root = tmp_path / "raw", tmp_path / "raw/derivatives/fmriprep"
    ids = [f"sub-{number}" for number in range(10)]
    for seed, person in enumerate(ids):
        write_run(root, f"{person}_task-rest", seed=seed, sidecar={})
    write_json(raw / "task-rest_bold.json", {"RepetitionTime": 2})
    people = {"diagnosis": ["control", "case"] * 5, "age": range(20, 30), "sex": [*"FFMMMMMMMM"]}
    write_tsv(raw / "participants.tsv", {"participant_id": ids} | people)
    participant = (study.output, "participant", "--atlas", study.atlas)
    group = (study.output, "group", "--contrast", "diagnosis", "--permutations", "0")

    assert mbbn(root, *participant) == 0
    assert [run.record.age for run in find_stored(study.output)] == list(range(20, 30))
    assert mbbn(raw, *participant) == 0
    assert "already done: 10" in capsys.readouterr().err
    assert mbbn(raw, *group) == mbbn(root, *group) == 0
    assert "Nothing has changed" in capsys.readouterr().err

    mounted = root.rename(tmp_path / "data")
    assert mbbn(mounted, *group, "--overwrite") == 2
    assert (
        mbbn(mounted, *group, "--overwrite", "--participants-file", raw / "participants.tsv") == 0
    )
    assert "Left out" not in capsys.readouterr().err


def test_a_stored_run_is_redone_only_if_the_raw_side_changes_it(study, tmp_path, capsys):
    raw, root = tmp_path / "raw", tmp_path / "raw/derivatives/fmriprep"
    path = write_run(root, sidecar={})
    image = nib.Nifti1Image(nib.load(path).get_fdata(dtype="f4"), nib.load(path).affine)
    image.header.set_zooms((*image.header.get_zooms()[:3], 2))
    image.header.set_xyzt_units("mm", "sec")
    image.to_filename(path)
    command = root, study.output, "participant", "--atlas", study.atlas, "--model", "none"
    assert mbbn(*command) == 0
    write_tsv(raw / "participants.tsv", {"participant_id": ["sub-01"], "age": [20]})
    for seconds, analysed in ((2, 0), (2.5, 1)):
        write_json(raw / "task-rest_bold.json", {"RepetitionTime": seconds})
        capsys.readouterr()
        assert mbbn(*command) == 0
        assert f"Runs analysed: {analysed};" in capsys.readouterr().err
