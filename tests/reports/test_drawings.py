import base64
import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from nilearn.plotting.glass_brain import plot_brain_schematics
from PIL import Image
from sklearn.metrics import roc_auc_score

from bids_app.io.nifti import write_image
from bids_app.reports.drawings.canvas import Canvas
from bids_app.reports.drawings.glass import GlassView
from bids_app.reports.drawings.lettering import shortened, spread, width_of, wrapped
from bids_app.reports.drawings.matrices import draw_matrices
from bids_app.reports.drawings.scores import draw_curves
from bids_app.reports.page import UP
from bids_app.reports.participant.charts import DIVERGING, SHADES, Colours
from bids_app.reports.participant.sections import draw_slices
from tests.cohorts import make_parcels


def parsed(drawing):
    return ElementTree.fromstring(drawing.svg)


@pytest.mark.parametrize(("view", "direction"), [("side", "x"), ("back", "y"), ("top", "z")])
def test_the_glass_brain_lies_where_nilearn_draws_it(view, direction):
    axes, canvas = Figure().add_subplot(), Canvas()
    plot_brain_schematics(axes, direction)
    theirs = [
        (p.get_transform() - axes.transData).transform(p.get_path().vertices) for p in axes.patches
    ]
    GlassView(view, 0, 0, 1).draw(canvas)
    ours = []
    for path in parsed(canvas.finish(1)).iterfind("{*}path"):
        for command, numbers in re.findall(r"([Mlqc])([-\d ]+)", path.get("d")):
            last = np.array(numbers.split()[-2:], int)
            ours.append(last if command == "M" else ours[-1] + last)
    ends = np.array([points[-1] for points in theirs])
    assert np.abs(ends[:, None] - np.array(ours) / 10).max(axis=2).min(axis=1).max() < 0.06


def test_labels_fit_keep_their_ends_and_never_overlap():
    name = "Area_TemporoParietoOccipital_Junction_3_R"
    assert "".join(wrapped(name, 116)) == name
    assert re.fullmatch("Area_.*\N{HORIZONTAL ELLIPSIS}.*_3_R", shortened(name, 70))
    assert width_of(shortened("W" * 10**5, 70)) <= 70
    for seed in range(20):
        wanted = np.sort(np.random.default_rng(seed).uniform(0, 100, 9))
        places = spread(wanted, np.full(9, 10), 0, 100)
        assert np.diff(places).min() > 9.999 and places[0] >= 5 and places[-1] <= 95
    assert spread(np.array([20, 70]), np.full(2, 10), 0, 100).tolist() == [20, 70]


def test_a_control_character_leaves_the_file_readable():
    canvas = Canvas()
    canvas.text(0, 0, "a\x0bb")
    assert parsed(canvas.finish(9)).find("{*}text").text == "a\N{REPLACEMENT CHARACTER}b"


def test_a_large_matrix_is_ordered_by_network_and_drawn_in_blocks():
    parcels = make_parcels(1000, networks=2)
    matrix = np.outer(np.arange(1000) % 2 == 0, np.arange(1000) % 2 == 1).astype(float)
    svg = parsed(draw_matrices({"key": matrix}, parcels, Colours(-1, 1, DIVERGING), "d"))
    png = base64.b64decode(svg.find("{*}image").get("{http://www.w3.org/1999/xlink}href")[22:])
    is_red = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))[..., 1] < 100
    assert np.array_equal(is_red, np.kron([[0, 1], [0, 0]], np.ones((250, 250))))


def test_the_area_under_the_drawn_roc_curve_is_the_auroc():
    target = np.resize([0, 1], 100)
    score = target + np.random.default_rng(0).normal(size=100)
    svg = parsed(draw_curves(pd.DataFrame({"method": "model", "target": target, "score": score})))
    curve = svg.find(f"{{*}}path[@stroke='{UP}']").get("d").split("M")[1]
    points = np.array(curve.split(), float).reshape(-1, 2)
    across, up = ((points - points[0]) / (points[-1] - points[0])).T
    assert np.trapezoid(up, across) == pytest.approx(roc_auc_score(target, score), abs=0.002)


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
@pytest.mark.parametrize("flip", [1, -1])
def test_slices_have_left_on_the_left_however_the_image_is_stored(tmp_path, order, flip):
    labels = np.zeros((30, 40, 20), np.int32)
    labels[3:15, 3:37, 2:18], labels[15:27, 3:37, 2:18] = 1, 2
    affine, paths = np.diag([2.0 * flip, 3, 4, 1])[:, [*order, 3]], []
    for name, values in (("mean", np.where(labels == 1, 100, 10.0)), ("labels", labels)):
        paths.append(tmp_path / f"{name}.nii.gz")
        write_image(paths[-1], values[::flip].transpose(order), affine)
    pixels = np.asarray(Image.open(io.BytesIO(draw_slices(*paths, np.array([2])))))
    # The first slice is axial: 60 by 120 mm at 1.4 pixels each, after a margin of 42.
    left, right = np.hsplit(pixels[:168, 42:126], 2)
    assert np.median(left) > 50
    assert (left == SHADES + 2).sum() == 0
    assert (right == SHADES + 2).mean() > 0.25
