import json
import pickle

import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from bids_app.cli.tools import main
from bids_app.errors import InputError
from bids_app.io.names import join
from bids_app.store.stored import find_stored
from bids_app.tools.series_import import compile_pattern, name_runs
from tests.builders import NAMES, contents, make_series, mbbn, only, read_tsv

SERIES = make_series()
TABLE = pd.DataFrame(SERIES, columns=NAMES)
IDS = "\t".join(f"#{number}" for number in range(1, 19))


def save_matlab_hdf5(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["series"] = SERIES.T


WRITERS = {
    "bare.csv": lambda path: np.savetxt(path, SERIES, delimiter=","),
    "rows.tsv": lambda path: np.savetxt(path, SERIES.T, delimiter="\t"),
    "reordered.tsv": lambda path: TABLE.iloc[:, ::-1].to_csv(path, sep="\t", index=False),
    "pandas.csv": lambda path: pd.DataFrame(SERIES).to_csv(path),
    "namedrows.csv": lambda path: TABLE.T[::-1].to_csv(path),
    "clock.csv": lambda path: TABLE.assign(Time=0.8 * np.arange(150)).to_csv(path, index=False),
    "german.csv": lambda path: TABLE.to_csv(path, sep=";", decimal=",", index=False),
    "r.csv": lambda path: TABLE.set_axis([f"V{n + 1}" for n in range(18)], axis=1).to_csv(
        path, index_label=False
    ),
    "abide.1D": lambda path: np.savetxt(path, SERIES, delimiter="\t", header=IDS, comments=""),
    "afni.1D": lambda path: np.savetxt(path, SERIES.T, "%16.10f", header="made by\n3dNetCorr"),
    "rows.npy": lambda path: np.save(path, SERIES.T[None]),
    "old.mat": lambda path: savemat(path, {"ROISignals": SERIES, "tr": 2, "note": "text"}),
    "new.mat": save_matlab_hdf5,
}


@pytest.fixture
def run(study, tmp_path):
    (tmp_path / "loose").mkdir()

    def run(*options):
        words = tmp_path / "loose", study.dataset, "--atlas", study.atlas, *options
        return main(["import-series", *map(str, words)])

    return run


def test_every_format_and_orientation_gives_the_same_series(run, study, tmp_path):
    for number, (name, write) in enumerate(WRITERS.items()):
        write(tmp_path / "loose" / f"sub-{number}_{name}")
    assert run("--tr", 2) == 0
    for number, name in enumerate(WRITERS):
        table = read_tsv(only(study.dataset / f"sub-{number}", "*.tsv"))
        assert list(table) == NAMES
        np.testing.assert_allclose(table, SERIES, atol=1e-7, err_msg=name)


def test_an_import_is_analysed_with_each_persons_tr_and_the_atlas(run, study, tmp_path):
    for name in ("NYU_0050952", "UM_1_0050272"):
        WRITERS["abide.1D"](tmp_path / "loose" / f"{name}_rois_cc200.1D")
    (tmp_path / "loose/pheno.csv").write_text("SUB_ID,TR,age\n50272,1.5,12\n50952,2,9\n1,3,7\n")
    assert run("--tr-column", "tr", "--participants-file", tmp_path / "loose/pheno.csv") == 0
    assert mbbn(study.dataset, study.output, "participant", "--model", "none") == 0
    runs = find_stored(study.output)
    facts = [(run.participant, run.record.repetition_time, run.record.age) for run in runs]
    assert facts == [("0050272", 1.5, 12), ("0050952", 2, 9)]
    assert runs[0].parcels().coordinates[0].tolist() == [-40, -67, -7]


def test_a_square_file_needs_its_orientation(run, study, tmp_path, capsys):
    np.save(tmp_path / "loose/s01.npy", SERIES[:18].T)
    assert run("--tr", 2) == 2
    assert "Say which with --parcels-in" in capsys.readouterr().err
    assert not study.dataset.exists()
    assert run("--tr", 2, "--parcels-in", "rows") == 0
    np.testing.assert_allclose(read_tsv(only(study.dataset / "sub-s01", "*.tsv")), SERIES[:18])


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.npy", lambda p: np.save(p, np.array([Trap(p.with_name("run"))])), "never loaded"),
        ("a.npy", lambda p: p.write_bytes(pickle.dumps(Trap(p.with_name("run")))), "never loaded"),
        ("a.npy", lambda p: np.save(p, SERIES[:, 1:]), "17 columns, but the atlas has 18"),
        ("a.npy", lambda p: np.save(p, np.corrcoef(SERIES.T)), "symmetric matrix"),
        ("a.mat", lambda p: savemat(p, {"x": SERIES, "y": SERIES}), "x (150 x 18), y (150 x 18)"),
        ("a.csv", lambda p: p.write_text("1,5\n7,2\n#DIV/0!,3\n4,1\n"), "line 3 has '#DIV/0!'"),
        ("a.mat", lambda p: p.write_text("text"), "no MATLAB file"),
        ("a.csv", lambda p: TABLE.add_prefix("x").to_csv(p), "'xparcel1' is not in the atlas"),
        ("a.csv", lambda p: p.write_text(TABLE.to_csv(index=False)[:-90]), "was cut off"),
    ],
)
def test_a_faulty_file_is_named_and_nothing_is_written(
    run, study, tmp_path, capsys, name, write, message
):
    write(tmp_path / "loose" / name)
    assert run("--tr", 2) == 2
    said = capsys.readouterr().err
    assert name in said and message in said
    assert not study.dataset.exists() and not (tmp_path / "loose/run").exists()


def test_an_earlier_import_is_replaced_only_when_asked_and_when_the_new_is_whole(
    run, study, tmp_path
):
    np.save(tmp_path / "loose/s01.npy", SERIES)
    assert run("--tr", 2) == 0
    (study.dataset / "notes.txt").write_text("mine")
    before = contents(study.dataset)
    (tmp_path / "loose/s02.npy").touch()
    assert run("--tr", 3) == run("--tr", 3, "--overwrite") == run("--tr", 3000, "--overwrite") == 2
    assert contents(study.dataset) == before
    assert run("--tr", 3, "--overwrite", "--pattern", "s01.*") == 0
    assert json.loads(only(study.dataset, "sub-*.json").read_text()) == {"RepetitionTime": 3}
    assert (study.dataset / "notes.txt").read_text() == "mine"


def test_unnamed_parcels_are_not_matched_to_an_atlas_with_several_orders(run, tmp_path, capsys):
    np.save(tmp_path / "loose/s01.npy", make_series(parcels=360))
    assert run("--tr", 2, "--atlas", "HCPMMP1") == 2
    assert "copies of this atlas differ in their order" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("files", "pattern", "expected"),
    [
        (
            "ROISignals_S1-01.mat ROISignals_S1-02.mat",
            None,
            "sub-S101_task-rest sub-S102_task-rest",
        ),
        ("a7/series.csv b8/series.csv", None, "sub-a7_task-rest sub-b8_task-rest"),
        ("s1_run1.csv s1_run2.csv", None, "sub-s1_task-rest_run-1 sub-s1_task-rest_run-2"),
        (
            "sub-01-run-1.csv sub-01-run-2.csv",
            None,
            "sub-01_task-rest_run-1 sub-01_task-rest_run-2",
        ),
        ("sub-P-1-ses-a-task-go-run1.1D", None, "sub-P1_ses-a_task-go_run-1"),
        ("sub-1/ses-a/sub-1_task-go.tsv", None, "sub-1_ses-a_task-go"),
        (
            "7_pre.csv 8_post.csv",
            "{subject}_{session}.csv",
            "sub-7_ses-pre_task-rest sub-8_ses-post_task-rest",
        ),
    ],
)
def test_runs_are_named_from_their_files(tmp_path, files, pattern, expected):
    paths = [tmp_path / name for name in files.split()]
    runs = name_runs(tmp_path, paths, pattern and compile_pattern(pattern), "rest")
    assert list(map(join, runs.values())) == expected.split()


@pytest.mark.parametrize(
    "files",
    [
        "7_pre.csv 7_post.csv 8_pre.csv",
        "1007_a.csv 1007_b.csv 1008_a.csv",
        "sub-01-pre.csv sub-01-post.csv",
        "07-1.csv 07-2.csv",
    ],
)
def test_one_persons_files_are_not_taken_for_several_people(tmp_path, files):
    with pytest.raises(InputError, match="--pattern"):
        name_runs(tmp_path, [tmp_path / name for name in files.split()], None, "rest")


def lines(rows, start="", separator="\t"):
    return "".join(
        f"{start.format(n)}{separator.join(map(str, row))}\n" for n, row in enumerate(rows)
    )


MEANS = [[f"Mean_{number}  " for number in range(1, 19)]]
STATISTICS = [[f"{kind}_{n}" for n in range(1, 19) for kind in ("Mean", "NZMean", "NZcount")]]
BY_STATISTIC = np.stack([SERIES / 2, SERIES, 0 * SERIES + 64], axis=2).reshape(150, -1)
AFNI_START, AFNI_ROW = "File\tSub-brick\t", "rest_1.nii\t{}[?]\t"
TEXTS = {
    "default.1D": lines(MEANS, AFNI_START) + lines(SERIES, AFNI_ROW),
    "nzmean.1D": lines(STATISTICS, AFNI_START) + lines(BY_STATISTIC, AFNI_ROW),
    "labelled.1D": lines([[f"Mean_{name}" for name in NAMES[::-1]]], AFNI_START)
    + lines(SERIES[:, ::-1], AFNI_ROW),
    "1Dformat.1D": lines(MEANS, "#File\tSub-brick\n\t\t#\t")
    + lines(SERIES, "#rest_1.nii\t{}[?]\n\t\t\t"),
    "1DRformat.1D": lines(MEANS, "name\t\t\t") + lines(SERIES, "rest_1.nii_{}[?]\t\t\t"),
    "quiet.1D": lines(SERIES, "\t"),
    "cpac.1D": lines(MEANS, "#", ",") + lines(SERIES, separator=","),
    "capitals.csv": TABLE.iloc[:, ::-1].rename(columns=str.upper).to_csv(index=False),
}


def imported(study, pattern="*_timeseries.tsv"):
    return read_tsv(only(study.dataset, pattern))


@pytest.mark.parametrize("name", TEXTS)
def test_tables_of_afni_and_cpac_give_the_same_series(run, study, tmp_path, name):
    (tmp_path / "loose" / f"sub-1_{name}").write_text(TEXTS[name])
    assert run("--tr", 2) == 0
    pd.testing.assert_frame_equal(imported(study), TABLE, atol=1e-7)


def test_a_parcel_that_afni_did_not_find_is_missing(run, study, tmp_path):
    text = lines(np.delete(MEANS, 4, 1), AFNI_START) + lines(np.delete(SERIES, 4, 1), AFNI_ROW)
    (tmp_path / "loose/sub-1.1D").write_text(text)
    assert run("--tr", 2) == 0
    pd.testing.assert_frame_equal(imported(study), TABLE.assign(parcel5=np.nan), atol=1e-7)


def test_several_images_in_one_table_of_afni_are_refused(run, tmp_path, capsys):
    text = TEXTS["default.1D"] + lines(SERIES, "rest_2.nii\t{}[?]\t")
    (tmp_path / "loose/sub-1.1D").write_text(text)
    assert run("--tr", 2) == 2
    assert "holds 2 images" in capsys.readouterr().err


def as_cells(values):
    cells = np.empty((1, len(values)), object)
    for position, value in enumerate(values):
        cells[0, position] = value
    return cells


def save_conn(path, names, **variables):
    """With tissues, a covariate and another atlas around the parcels, which come in reverse."""
    names = ["Grey Matter", "CSF", "other.cluster001", *names[::-1], "Effect of rest"]
    data = [SERIES[:, :1], SERIES[:, :16], SERIES[:, :1], *SERIES.T[::-1, :, None], SERIES[:, :1]]
    if variables.pop("hdf5", False):
        with h5py.File(path, "w", userblock_size=512) as file:
            texts = [np.array([[ord(letter)] for letter in name], "u2") for name in names]
            for key, cells in {"data": [cell.T for cell in data], "names": texts}.items():
                stored = [
                    file.create_dataset(f"#refs#/{key}{n}", data=c) for n, c in enumerate(cells)
                ]
                for cell in stored:
                    cell.attrs["MATLAB_class"] = np.bytes_("char" if key == "names" else "double")
                file.create_dataset(key, data=[[c.ref] for c in stored], dtype=h5py.ref_dtype)
    else:
        savemat(path, {"data": as_cells(data), "names": as_cells(names), **variables})


@pytest.mark.parametrize(
    ("names", "hdf5"),
    [
        ([f"blocks.{name}" for name in NAMES], False),
        ([f"blocks.{name}" for name in NAMES], True),
        ([f"blocks.cluster{number:03}" for number in range(1, 19)], False),
    ],
)
def test_conns_cells_are_matched_by_their_names(run, study, tmp_path, names, hdf5):
    save_conn(tmp_path / "loose/ROI_Subject007_Condition000.mat", names, hdf5=hdf5)
    savemat(tmp_path / "loose/DATA_Subject007_Condition000.mat", {"V": 1})
    assert run("--tr", 2) == 0
    pd.testing.assert_frame_equal(imported(study, "sub-007_*.tsv"), TABLE, atol=1e-7)


def test_conns_sessions_become_runs_and_a_partial_condition_is_refused(
    run, study, tmp_path, capsys
):
    sessions = np.repeat([1, 2], [70, 80])[:, None]
    save_conn(tmp_path / "loose/ROI_Subject1_Condition000.mat", NAMES, data_sessions=sessions)
    weights = as_cells([sessions - 1])
    save_conn(tmp_path / "loose/ROI_Subject1_Condition001.mat", NAMES, conditionweights=weights)
    assert run("--tr", 2, "--pattern", "*Subject{subject}_Condition001.mat") == 2
    assert "only some belong to its condition" in capsys.readouterr().err
    assert run("--tr", 2) == 0
    np.testing.assert_allclose(imported(study, "*_run-1_*.tsv"), SERIES[:70], atol=1e-7)
    np.testing.assert_allclose(imported(study, "*_run-2_*.tsv"), SERIES[70:], atol=1e-7)


def test_dpabis_atlases_are_told_apart_by_its_key_or_by_columns(run, study, tmp_path, capsys):
    folder, values = tmp_path / "loose", np.hstack([-SERIES[:, :5], SERIES, 2 * SERIES])
    savemat(folder / "ROISignals_S1.mat", {"ROISignals": values[:, :23]})
    savemat(folder / "ROICorrelation_S1.mat", {"ROICorrelation": np.eye(23)})
    np.savetxt(folder / "ROISignals_S1.txt", values, "%24.16e", "\t")
    key = [["Order", "Label in Mask", "ROI Definition"]]
    for mask, count in {"C:\\small.nii": 5, "/masks/one.nii": 18, "/masks/two.nii": 18}.items():
        key += [[len(key) + label, label + 1, mask] for label in range(count)]
    (folder / "ROI_OrderKey_S1.tsv").write_text(lines(key[:24]))
    assert run("--tr", 2, "--pattern", "ROISignals_{subject}.mat") == 0
    pd.testing.assert_frame_equal(imported(study), TABLE, atol=1e-7)

    (folder / "ROI_OrderKey_S1.tsv").write_text(lines(key))
    flags = "--tr", 2, "--pattern", "ROISignals_{subject}.txt", "--overwrite"
    assert run(*flags) == 2
    assert "one.nii in 6-23; two.nii in 24-41" in capsys.readouterr().err
    assert run(*flags, "--columns", "24-41") == 0
    pd.testing.assert_frame_equal(imported(study), 2 * TABLE, atol=1e-7)


def test_workbenchs_parcels_are_matched_by_name(run, study, tmp_path):
    vertices = [nib.cifti2.BrainModelAxis.from_surface([n], 18, "cortex_left") for n in range(18)]
    parcels = nib.cifti2.ParcelsAxis.from_brain_models([*zip(NAMES[::-1], vertices, strict=True)])
    image = nib.Cifti2Image(SERIES[:, ::-1], (nib.cifti2.SeriesAxis(0, 2, 150), parcels))
    image.to_filename(tmp_path / "loose/sub-1_rest.ptseries.nii")
    assert run("--tr", 2) == 0
    pd.testing.assert_frame_equal(imported(study), TABLE, atol=1e-7)


@pytest.mark.parametrize(
    ("values", "status"),
    [
        (make_series(60, 66), 2),
        (make_series(60, 66) + 50 * make_series(1, 66), 2),
        ((make_series(60, 66) + 50 * make_series(1, 66)).T, 2),
        (make_series(66, 60), 0),
        ((make_series(66, 60) + 50 * make_series(1, 60)).T, 0),
    ],
)
def test_volumes_as_many_as_the_atlass_parcels_are_not_taken_for_them(
    run, tmp_path, capsys, values, status
):
    names = {"index": range(1, 61), "name": [f"area{number}" for number in range(60)]}
    pd.DataFrame(names).to_csv(atlas := tmp_path / "Sixty.tsv", sep="\t", index=False)
    np.savetxt(tmp_path / "loose/sub-1.txt", values)
    assert run("--tr", 2, "--atlas", atlas) == status
    assert ("60 volumes of another atlas" in capsys.readouterr().err) == bool(status)
