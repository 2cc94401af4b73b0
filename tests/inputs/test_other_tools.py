"""Series as HALFpipe, giga_connectome and other releases of XCP-D write them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bids_app import regional_measures
from bids_app.inputs.extracted import is_standardised
from bids_app.inputs.layout import open_dataset
from bids_app.inputs.listing import Listing
from bids_app.inputs.selection import Selection
from bids_app.inputs.timeseries import denoising_differences, read_series_run
from bids_app.store.stored import find_stored
from tests.builders import (
    LABELS,
    NAMES,
    func_stem,
    make_series,
    mbbn,
    only,
    save_image,
    write_json,
    write_series,
    write_tsv,
)

SERIES = make_series()
TABLE = pd.DataFrame(SERIES, columns=NAMES)
RUN = "sub-01_task-rest"


def participant(study, *options):
    return mbbn(study.dataset, study.output, "participant", "--model", "none", *options)


def stored(study, *options):
    assert participant(study, *options) == 0
    (run,) = find_stored(study.output)
    return run


def write_halfpipe(study, feature, series, **sidecar):
    """An atlas whose ids skip 3, for which the series have an empty column."""
    ids = np.delete(np.arange(1, 20), 2)
    save_image(study.dataset / "atlas/blocks.nii.gz", np.int16(ids[LABELS - 1]))
    rows = "".join(f"{number}\t{name}\n" for number, name in zip(ids, NAMES, strict=True))
    (study.dataset / "atlas/blocks.tsv").write_text(rows)
    atlas = {"path": "/gone/blocks.nii.gz", "suffix": "atlas", "tags": {"desc": "blocks"}}
    write_json(study.dataset / "spec.json", {"files": [atlas]})
    folder = study.dataset / "derivatives/halfpipe/sub-01/func/task-rest"
    stem = folder / f"{RUN}_feature-{feature}_atlas-blocks_timeseries"
    write_json(f"{stem}.json", {"SamplingFrequency": 2.0} | sidecar)
    np.savetxt(f"{stem}.tsv", np.insert(series, 2, np.nan, axis=1), delimiter="\t")


def test_halfpipes_working_directory_is_read_as_it_is(study, capsys):
    coverage = [1, 1, 0, 0.3, *[0.9] * 15]
    write_halfpipe(study, "first", SERIES, FDMean=0.31, Coverage=coverage)
    write_halfpipe(study, "second", -SERIES)
    run = stored(study)
    assert "2 denoising variants: first, second. Analysing first" in capsys.readouterr().err
    assert run.path("record.json").name == f"{RUN}_atlas-blocks_record.json"
    assert (run.record.repetition_time, run.record.mean_fd) == (2, 0.31)
    assert list(run.parcels().names) == NAMES and run.parcels().coordinates is not None
    np.testing.assert_allclose(run.coverage()[:4], [1, 1, 0.3, 0.9])
    np.testing.assert_allclose(run.series(), TABLE.assign(parcel3=np.nan), rtol=1e-6)

    assert participant(study, "--denoise-strategy", "secnd") == 2
    assert "Did you mean 'second'" in capsys.readouterr().err
    assert participant(study, "--denoise-strategy", "Second") == 2
    run = stored(study, "--denoise-strategy", "Second", "--overwrite")
    np.testing.assert_allclose(run.series(), -SERIES, rtol=1e-6)


def test_volumes_that_halfpipe_regressed_out_are_censored(study):
    spikes = np.eye(150)[:, [20, 21, 90]]
    centred = SERIES - SERIES.mean(axis=0)
    regressed = 1e4 + centred - spikes @ np.linalg.lstsq(spikes, centred)[0]
    band = {"Type": "frequency_based", "Low": 0.01, "High": None}
    setting = {"ConfoundsRemoval": ["motion_outlier[0-9]+"], "BandpassFilter": band}
    write_halfpipe(study, "scrubbed", regressed, Setting=setting)
    run = stored(study)
    assert np.flatnonzero(run.motion()["censored"]).tolist() == [20, 21, 90]
    assert run.record.source_denoising["PassBandHz"] == [0.01, None]


def write_giga(study, strategy, series=SERIES, scrubbed=0):
    stem = func_stem(study.dataset, RUN)
    write_tsv(f"{stem}_seg-Blocks_desc-denoise{strategy}_timeseries.tsv", series)
    sidecar = {"SamplingFrequency": 1.25, "MeanFramewiseDisplacement": 0.2}
    sidecar |= {"NumberOfVolumesDiscardedByMotionScrubbing": scrubbed}
    write_json(f"{stem}_desc-denoise{strategy}_timeseries.json", sidecar)


def test_giga_connectomes_series_are_read_unless_they_are_spliced(study, capsys):
    write_giga(study, "Simple+gsr")
    write_giga(study, "Scrubbing.2", SERIES[:120], scrubbed=30)
    run = stored(study, "--atlas", study.atlas)
    assert (run.record.repetition_time, run.record.mean_fd) == (0.8, 0.2)
    assert list(run.parcels().names) == NAMES
    np.testing.assert_allclose(run.series(), SERIES, rtol=1e-6)
    assert participant(study, "--denoise-strategy", "scrubbing.2", "--overwrite") == 1
    assert "30 volumes were scrubbed at unknown places" in capsys.readouterr().err


def test_numbered_columns_are_not_matched_if_one_is_missing(study, capsys):
    write_giga(study, "Simple", SERIES[:, 1:])
    assert participant(study, "--atlas", study.atlas) == 1
    assert "17 columns, numbered from 0, for the atlas's 18" in capsys.readouterr().err


def test_xcpds_hashes_and_early_coverage_table_are_read_as_without(study):
    name, ending = "sub-01_hash-0a1b+c3_task-rest", "_hash-0a1b+c3"
    write_series(study.dataset, name, table=TABLE.add_suffix(ending))
    write_series(study.dataset, "sub-01_hash-ffff_task-rest")
    stem = func_stem(study.dataset, name)
    write_tsv(f"{stem}_motion.tsv", {f"framewise_displacement{ending}": [0.25] * 150})
    write_tsv(f"{stem}_atlas-Blocks_coverage.tsv", {"Node": NAMES, "coverage": [0.2] + [1] * 17})
    run = stored(study, "--atlas", study.atlas)
    assert run.record.mean_fd == 0.25
    assert run.run().covered.tolist() == [False] + [True] * 17


@pytest.mark.parametrize(("seed", "runs"), [(0, 1), (1, 2)])
def test_a_concatenation_of_one_part_is_analysed_once(study, seed, runs):
    write_series(study.dataset, f"{RUN}_run-01")
    write_series(study.dataset, RUN, seed=seed)
    assert participant(study) == 0
    assert len(find_stored(study.output)) == runs


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.assign(time=2.0 * np.arange(150)), "column 'time' counts time and is no parcel"),
        (TABLE.T.reset_index(), "parcels seem to be in rows"),
        (TABLE.T, "18 rows, as many as the atlas has parcels"),
    ],
)
def test_a_table_of_another_shape_is_refused_with_the_remedy(study, capsys, table, message):
    write_series(study.dataset, table=table)
    assert participant(study, "--atlas", study.atlas) == 1
    said = capsys.readouterr().err
    assert message in said and "import-series" in said


def test_missing_coordinates_are_said_before_any_run(study, capsys):
    write_series(study.dataset)
    assert mbbn(study.dataset, study.output, "participant") == 0
    assert "have no coordinates" in capsys.readouterr().err.partition("Runs")[0]


def report(study):
    return (study.output / "sub-01.html").read_text()


def test_coverage_that_no_file_gives_is_unknown(study):
    write_giga(study, "Simple")
    run = stored(study, "--atlas", study.atlas)
    assert np.isnan(run.coverage()).all() and run.run().covered.all()
    assert "Coverage is unknown" in report(study) and "Parcels covered" not in report(study)


def test_giga_connectomes_masks_give_the_coverage_and_the_voxel_size(study):
    write_giga(study, "Simple")
    folder, mask = study.dataset / "atlases/sub-01/func", np.ones(LABELS.shape, np.uint8)
    mask[:3, :4, :4] = mask[:1, :4, 4:] = 0  # Three quarters of parcel 1, and a quarter of 2.
    save_image(folder / "sub-01_space-MNI152NLin2009cAsym_label-GM_mask.nii.gz", mask)
    save_image(folder / "sub-01_seg-Blocks_dseg.nii.gz", LABELS[..., None])
    run = stored(study, "--atlas", study.atlas)
    assert run.coverage().tolist() == [0.25, 0.75] + [1] * 16
    assert run.run().covered.tolist() == [False] + [True] * 17
    assert extracted(study).voxel_size == (10, 12, 12)


def test_a_parcel_that_xcpd_blanked_keeps_its_stated_coverage(study):
    write_series(study.dataset, table=TABLE.assign(parcel1=0.0, parcel2=np.nan))
    coverage = {"Node": NAMES, "coverage": [0.3, 0.6] + [1] * 16}
    write_tsv(f"{func_stem(study.dataset, RUN)}_atlas-Blocks_stat-coverage_bold.tsv", coverage)
    run = stored(study)
    assert run.coverage().tolist() == coverage["coverage"]
    assert run.run().covered.tolist() == [False] * 2 + [True] * 16


def extracted(study):
    listing = Listing(open_dataset(study.dataset), Selection())
    (table,) = listing.series("Blocks")
    return read_series_run(listing.files_of(table), None, None, None)


def test_xcpds_regressors_threshold_and_filtered_motion_reach_the_methods(study):
    write_series(study.dataset)
    stem, noise = func_stem(study.dataset, RUN), make_series(seed=1)
    made_by = [{"Name": "xcp_d", "Version": "26.1.1"}]
    write_json(study.dataset / "dataset_description.json", {"GeneratedBy": made_by})
    design = {"global_signal": noise[:, 0], "rot_x_filtered": noise[:, 1], "own": np.eye(150)[70]}
    write_tsv(f"{stem}_desc-preproc_design.tsv", design)
    motion = {"framewise_displacement": [0.3] * 150, "framewise_displacement_filtered": 0.125}
    write_tsv(f"{stem}_motion.tsv", motion)
    write_json(f"{stem}_outliers.json", {"framewise_displacement": {"Threshold": 0.14}})
    run = stored(study)
    assert run.record.source_denoising["Regressors"] == list(design)
    assert np.flatnonzero(run.motion()["censored"]).tolist() == [70]
    assert run.record.mean_fd == 0.125
    for words in ("by xcp_d 26.1.1", "1 global signal term", "over 0.14 mm", "been filtered"):
        assert words in report(study)
    assert "Mean displacement, filtered" in report(study)


def test_early_xcpds_filtered_motion_is_known_by_its_files_name(study):
    write_series(study.dataset)
    motion = {"framewise_displacement": [0.3] * 150}
    write_tsv(f"{func_stem(study.dataset, RUN)}_desc-filtered_motion.tsv", motion)
    assert extracted(study).denoising == {"FilteredDisplacement": True}


def test_spike_regressors_that_a_sidecar_only_names_are_found_in_the_series(study):
    table = TABLE.copy()
    table.iloc[[5, 60]] = table.drop([5, 60]).mean()
    listed = ["csf", "motion_outlier00", "motion_outlier01"]
    write_series(study.dataset, table=table)
    write_json(
        only(study.dataset, "sub-*.json"), {"RepetitionTime": 2, "ConfoundRegressors": listed}
    )
    assert np.flatnonzero(~extracted(study).timeline.kept).tolist() == [5, 60]


BASE = ["csf", "trans_x_power2", "a_comp_cor_00", "cosine00"]


@pytest.mark.parametrize(
    ("other", "difference"),
    [
        ({"Regressors": [*BASE, "a_comp_cor_117", "cosine01", "motion_outlier00"]}, None),
        ({"Regressors": BASE[:3], "Tool": "xcp_d 26.1.1"}, None),
        ({"Regressors": [*BASE, "global_signal"]}, "global_signal regressed out of only one"),
        ({"Regressors": [*BASE, "w_comp_cor_03"]}, "w_comp_cor_* regressed out of only one"),
        ({"Regressors": BASE, "FilteredDisplacement": True}, "a filter on head motion"),
        ({"Regressors": BASE, "CensoringThresholdMm": 0.2}, "in mm none against 0.2"),
        ({}, "listed for only one"),
    ],
)
def test_strategies_part_runs_and_counts_of_components_do_not(other, difference):
    differences = denoising_differences({"Regressors": BASE}, other)
    assert [difference in text for text in differences] == ([True] if difference else [])


@pytest.mark.parametrize(
    ("grid", "sidecar", "size"),
    [
        ("space-MNI152NLin6Asym_res-2", {}, (2, 2, 2)),
        ("space-MNI152NLin6Asym_res-3", {}, None),  # That template's third resolution is 0.5 mm.
        ("space-MNI152NLin6Asym_res-3", {"Resolution": "3 mm isotropic"}, (3, 3, 3)),
        ("space-X_res-a", {"Resolution": "Template X6 (2.0x2.0x2.5 mm^3), curated"}, (2, 2, 2.5)),
        ("space-X", {"AcquisitionVoxelSize": [3.0, 3.0, 4.0]}, (3, 3, 4)),
        ("space-fsLR_den-91k", {"Resolution": "2mm"}, None),
    ],
)
def test_the_voxel_size_is_what_a_sidecar_or_the_name_tells(study, grid, sidecar, size):
    write_series(study.dataset, atlas=f"{grid}_atlas-Blocks")
    write_json(only(study.dataset, "sub-*.json"), {"RepetitionTime": 2} | sidecar)
    assert extracted(study).voxel_size == size


@pytest.mark.parametrize(("is_spliced", "runs"), [(True, 2), (False, 3)])
def test_a_concatenation_that_kept_a_direction_is_passed_over(study, is_spliced, runs):
    parts = [pd.DataFrame(make_series(seed=seed), columns=NAMES) for seed in range(3)]
    write_series(study.dataset, f"{RUN}_dir-LR_run-1", table=parts[0])
    write_series(study.dataset, f"{RUN}_dir-RL_run-1", table=parts[1])
    whole = pd.concat([parts[1 if is_spliced else 2], parts[0]])
    write_series(study.dataset, f"{RUN}_dir-LR", table=whole)
    assert len(Listing(open_dataset(study.dataset), Selection()).series("Blocks")) == runs


def z_scores(values, ddof=0):
    return (values - values.mean(axis=0)) / values.std(axis=0, ddof=ddof)


def test_z_scores_are_told_from_series_in_their_own_units():
    many, kept = make_series(parcels=100), np.arange(150) % 7 > 0
    assert is_standardised(z_scores(SERIES).round(2)) and is_standardised(z_scores(SERIES, 1))
    assert is_standardised(z_scores(many)[5:])
    assert is_standardised((SERIES - SERIES[kept].mean(0)) / SERIES[kept].std(0), kept)
    assert not is_standardised(SERIES) and not is_standardised(3 * z_scores(SERIES))
    rng = np.random.default_rng(0)
    assert not any(is_standardised(rng.normal(size=(600, size))) for size in [3, 6, 200] * 50)


@pytest.mark.parametrize("by", ["parcel", "voxel"])
def test_z_scored_series_have_no_alff(study, by):
    if by == "parcel":
        write_series(study.dataset, table=pd.DataFrame(z_scores(SERIES), columns=NAMES))
    else:
        write_giga(study, "Simple", z_scores(SERIES) * np.linspace(0.5, 0.9, 18))
    table = stored(study, "--features", "regional").output("regional")
    assert [key for key, values in table.values.items() if np.isfinite(values).any()] == ["falff"]
    assert "standardised" in table.sidecar["NotComputed"]["alff_low"]
    assert "standardised" in report(study)


@pytest.mark.parametrize(("series", "redone"), [(z_scores(SERIES), 1), (SERIES, 0)])
def test_an_earlier_releases_alff_is_redone_only_for_z_scores(study, capsys, series, redone):
    write_series(study.dataset, table=pd.DataFrame(series, columns=NAMES))
    stored(study, "--features", "regional")
    sidecar = only(study.output, "*_stat-regional_bold.json")
    sidecar.write_text(
        sidecar.read_text().replace("Standardised", "Xtandardised")
    )  # Of equal size.
    capsys.readouterr()
    stored(study)
    assert f"Runs analysed: {redone};" in capsys.readouterr().err


def test_python_gives_no_alff_for_z_scored_voxels():
    with pytest.warns(UserWarning, match="standardised"):
        maps = regional_measures(z_scores(SERIES).T.reshape(3, 3, 2, 150), 2, np.ones((3, 3, 2)))
    assert np.isnan(maps["alff"]).all() and np.isfinite(maps["reho"]).all()


def test_headers_in_capitals_are_read_as_without(study):
    write_series(study.dataset, table=TABLE.iloc[:, ::-1].rename(columns=str.upper))
    stem = func_stem(study.dataset, RUN)
    write_tsv(f"{stem}_motion.tsv", {"FRAMEWISE_DISPLACEMENT": [0.25] * 150})
    write_tsv(f"{stem}_atlas-Blocks_coverage.tsv", {"NODE": NAMES, "COVERAGE": [0.2] + [1] * 17})
    run = stored(study, "--atlas", study.atlas)
    assert run.record.mean_fd == 0.25
    np.testing.assert_allclose(run.series(), TABLE.assign(parcel1=np.nan), rtol=1e-6)


@pytest.mark.parametrize(
    ("endings", "cause"),
    [
        (["space-MNI152NLin6Asym_desc-nonaggrDenoised_bold.nii.gz"], "are desc-nonaggrDenoised"),
        (
            [
                "space-MNI152NLin6Asym_desc-smoothAROMAnonaggr_bold.nii.gz",
                "space-T1w_desc-preproc_bold.nii.gz",
            ],
            "are desc-smoothAROMAnonaggr",
        ),
        (["space-T1w_desc-optcom_bold.nii.gz"], "processed further (desc-optcom)"),
        (["space-MNI152NLin6Asym_desc-denoised_bold.nii.gz"], "XCP-D's output, but has no parcel"),
        (["space-fsLR_den-91k_desc-denoised_bold.dtseries.nii"], "XCP-D's output, but has no"),
        (["seg-A_meas-PearsonCorrelation_desc-denoiseSimple_relmat.tsv"], "connectivity matrices"),
    ],
)
def test_output_that_cannot_be_analysed_is_refused_with_its_real_cause(
    study, capsys, endings, cause
):
    for ending in endings:
        Path(f"{func_stem(study.dataset, RUN)}_{ending}").touch()
    assert participant(study, "--atlas", study.atlas) == 2
    assert cause in capsys.readouterr().err
