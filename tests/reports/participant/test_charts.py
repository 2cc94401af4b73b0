"""A participant's charts in a browser."""

import io

import numpy as np
import pytest
from PIL import Image

from bids_app.measures import Measure
from bids_app.reports.page import _environment
from bids_app.reports.participant.sections import default_section
from tests.cohorts import Study, make_matrices, make_parcels, make_people

CONTRAST = "anticipation_of_a_large_gain-anticipation_of_no_outcome"
PAGE = """{% extends "base.html" %}{% from "measure_sections.html" import section %}
{% block content %}{% for view in views %}{{ section(view) }}{% endfor %}{% endblock %}"""


@pytest.fixture
def page(tmp_path, open_page):
    beta, parcels = Measure("beta", "parcels", (CONTRAST,), "beta", ""), make_parcels(40, 17)
    matrices, betas = make_matrices(np.random.default_rng(0), 40), {CONTRAST: np.arange(40.0)}
    study = Study.start(tmp_path, make_people(1), parcels)
    run = study.store("sub-1_task-rest", matrices, outputs=[(beta, betas)])
    views = [default_section(run, measure, parcels) for measure in (run.record.measures[0], beta)]
    (tmp_path / "page.html").write_text(_environment().from_string(PAGE).render(views=views))
    return open_page(tmp_path / "page.html")


def test_labels_are_whole_and_legible_in_a_narrow_window(page):
    page.set_viewport_size({"width": 360, "height": 800})
    assert page.get_by_text(CONTRAST, exact=True).count() == 1
    for chart in page.locator("svg.chart").all():
        frame = chart.bounding_box()
        for box in (text.bounding_box() for text in chart.locator("text").all()):
            assert frame["x"] <= box["x"] <= frame["x"] + frame["width"] - box["width"]
            assert box["height"] >= 10
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_letters_stay_dark_on_white_where_a_dark_page_is_forced(page):
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setAutoDarkModeOverride", {"enabled": True})
    picture = Image.open(io.BytesIO(page.get_by_text(CONTRAST).screenshot())).convert("L")
    darkest, usual = np.percentile(picture, [2, 60])
    assert darkest < 100
    assert usual > 240
