"""Series in a temporary file, against an array."""

import gc

import numpy as np
import pytest

import bids_app
from bids_app.io import spilled
from tests.builders import only, write_run


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(spilled, "_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(spilled, "SLAB", 40)
    monkeypatch.setattr("bids_app.features.voxels.feature.SLAB", 40)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("width", [7, 40, 64])
def test_a_view_gives_its_volumes_after_the_whole_is_gone(small_limits, order, width):
    values = np.random.default_rng(0).standard_normal((30, 101))
    series = spilled.empty_series(values.shape, order)
    assert isinstance(series, spilled.SpilledSeries)
    if order == "C":
        for row, own in enumerate(values):
            series[row] = own
    else:
        for start in range(0, 101, 25):
            series[:, start : start + 25] = values[:, start : start + 25]
    series = series[3:28][1:]
    gc.collect()
    found = np.full(series.shape, np.nan, np.float32)
    for columns, own in spilled.column_blocks(series, width):
        found[:, columns] = own
    np.testing.assert_array_equal(found, values[4:28].astype(np.float32))


def test_features_are_the_same_from_a_file(study, request):
    run, kept = (write_run(study.dataset), 2, study.atlas), np.arange(150) % 7 > 0
    given = {"mask": only(study.dataset, "*mask.nii.gz"), "kept": kept, "model": "none"}
    in_memory = bids_app.analyse(*run, **given, features=["regional", "voxels"]).outputs
    request.getfixturevalue("small_limits")
    on_disk = bids_app.analyse(*run, **given, features=["regional", "voxels"]).outputs
    for name in ("regional", "reho", "voxelseries"):
        for key, values in in_memory[name].values.items():
            np.testing.assert_allclose(on_disk[name].values[key], values, rtol=1e-6)
