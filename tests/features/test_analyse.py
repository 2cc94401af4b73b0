import json
import shutil

import numpy as np
import pandas as pd
import pytest

import bids_app
from bids_app.models.folder import CARD_FILE, find_folder
from tests.builders import NAMES, make_confounds, make_series, mbbn, only, write_run


def test_the_api_gives_the_numbers_of_the_command(study):
    confounds = make_confounds()
    confounds.loc[[60, 149], "framewise_displacement"] = 1
    image = write_run(study.dataset, confounds=confounds)
    assert (
        mbbn(
            study.dataset,
            study.output,
            "participant",
            "--atlas",
            study.atlas,
            "--fd-threshold",
            0.5,
        )
        == 0
    )
    (stored,) = bids_app.find_stored(study.output)

    series = bids_app.extract(image, only(study.dataset, "*mask.nii.gz"), study.atlas)
    regressors = confounds[stored.record.regressors]
    kept = confounds["framewise_displacement"] != 1
    result = bids_app.analyse(series, 2, study.atlas, confounds=regressors, kept=kept)
    np.testing.assert_allclose(result.banded.run.series, stored.series(), rtol=2e-7)
    np.testing.assert_allclose(result.banded.edges, stored.spectrum_fit()["BandEdgesHz"], rtol=1e-4)
    np.testing.assert_allclose(
        result.inference.attention,
        [stored.matrix("attention", band) for band in bids_app.BANDS],
        rtol=1e-3,
    )


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_the_unit_of_the_signal_does_not_matter(scale):
    plain, scaled = (bids_app.analyse(factor * make_series(), 2) for factor in (1, scale))
    np.testing.assert_allclose(scaled.inference.attention, plain.inference.attention, rtol=1e-3)
    assert scaled.spectrum.knees.first == pytest.approx(plain.spectrum.knees.first, rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((make_series(), 2000), "not milliseconds"),
        ((make_series()[:, 0], 2), "one row for each volume"),
        ((make_series(), 2, "AAL116"), "for 116 parcels"),
        ((np.where(np.eye(150, 18), np.nan, make_series()), 2), "must be finite"),
    ],
)
def test_wrong_arrays_are_refused(arguments, message):
    with pytest.raises(bids_app.InputError, match=message):
        bids_app.analyse(*arguments)


def test_named_columns_are_matched_to_the_atlas_by_name(study):
    table = pd.DataFrame(make_series(), columns=NAMES)
    result = bids_app.analyse(table[sorted(NAMES)], 2, study.atlas)
    np.testing.assert_array_equal(result.banded.run.series, table.astype("f4"))


def test_an_image_in_a_space_that_the_atlas_does_not_fit_is_refused(study):
    image = write_run(study.dataset, grid="space-T1w")
    with pytest.raises(bids_app.InputError, match="does not fit"):
        bids_app.extract(image, only(study.dataset, "*mask.nii.gz"))


def test_without_a_model_there_is_still_correlation():
    result = bids_app.analyse(make_series(), 2, model="none")
    assert result.inference is None
    np.testing.assert_allclose(
        result.correlation["broadband"], np.corrcoef(make_series().T), atol=1e-5
    )


def test_an_edited_card_is_read_again(tmp_path):
    model = shutil.copytree(find_folder("portable"), tmp_path / "model")
    card, flagged = json.loads((model / CARD_FILE).read_text()), []
    for oldest in (60, 90):
        card["scope"]["ages"] = [6, oldest]
        (model / CARD_FILE).write_text(json.dumps(card))
        found = bids_app.analyse(make_series(), 2, model=model, age=80)
        flagged.append(any("The age, 80" in reason for reason in found.inference.reasons))
    assert flagged == [True, False]
