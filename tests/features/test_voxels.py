"""`--features voxels`, against plain averages and least squares."""

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec

from bids_app.features.voxels.feature import cubes
from bids_app.store.stored import find_stored
from tests import builders
from tests.builders import make_confounds, mbbn, write_atlas, write_run


def test_stored_series_are_denoised_means_of_cubes(tmp_path, monkeypatch):
    # Eight voxels of 2 mm fill each cube, and x is flipped.
    affine = from_matvec(np.diag([-2.0, 2, 2]), [9, -1, 3])
    monkeypatch.setattr(builders.save_image, "__defaults__", (affine,))
    bold = builders.make_bold()
    bold[:2, :2, :2] = 5  # A constant cube is left out, and one NaN voxel leaves seven.
    bold[2, 2, 2, 40] = np.nan
    write_run(tmp_path / "data", bold=bold)
    flags = ["--atlas", write_atlas(tmp_path, affine=affine), "--model", "none"]
    assert mbbn(tmp_path / "data", tmp_path / "out", "participant", *flags) == 0
    assert (
        mbbn(tmp_path / "data", tmp_path / "out", "participant", *flags, "--features", "voxels")
        == 0
    )

    (run,) = find_stored(tmp_path / "out")
    stored = run.output("voxelseries").values
    assert stored["series"].shape == (150, 6 * 6 * 4 - 1) and stored["series"].dtype == np.int8
    design = np.column_stack([np.ones(150), make_confounds().bfill()[run.record.regressors]])
    centres = apply_affine(affine, np.moveaxis(np.indices(builders.SHAPE), 0, -1))
    for number, place in enumerate(stored["places"]):
        inside = (np.abs(centres - place[1:]) < 2).all(axis=-1) & np.isfinite(bold).all(axis=-1)
        mean = bold[inside].mean(axis=0, dtype=float)
        expected = mean - design @ np.linalg.lstsq(design, mean)[0]
        step = float(stored["scale"][number])
        assert stored["series"][:, number] * step == pytest.approx(expected, abs=0.51 * step)
        assert (stored["nearest"][inside] == number).all()
        assert (builders.LABELS[inside] == stored["parcels"][number] + 1).all()


@pytest.mark.parametrize("size", [1.5, 3, 7])
def test_cubes_of_an_oblique_grid_are_centred_on_their_places(size):
    affine = from_matvec(size * nib.eulerangles.euler2mat(0.3, 0.1), [-11, 2, 5])
    mask = np.ones((round(36 / size),) * 3, bool)
    found = cubes(mask, affine, np.ones(mask.size, bool))
    voxels = apply_affine(affine, np.argwhere(mask.T)[:, ::-1])
    errors = found.weights @ voxels - found.places[:, 1:]
    assert np.abs(errors.mean(axis=0)).max() < 0.15 and np.abs(errors).mean() < size / 5
    assert len(errors) == pytest.approx(mask.size * size**3 / 64, rel=0.05)
