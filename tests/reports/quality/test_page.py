"""`index.html` in a browser: its figures, outliers, links, and the file for `--exclude`."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from bids_app.reports.quality.index import Index, QualityRow, write_index
from bids_app.signals.run import BANDS
from tests import builders
from tests.builders import NAMES, make_series, mbbn, only, read_tsv, write_series


@pytest.fixture
def page(browser):
    """A page that may follow links; the test fails on a script error."""
    context, problems = browser.new_context(), []
    page = context.new_page()
    page.on("pageerror", problems.append)
    page.on("console", lambda message: problems.append(message.text))
    yield page
    context.close()
    assert problems == []


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    """One person has a further run, whose name begins like their first. It lacks a parcel."""
    folder = tmp_path_factory.mktemp("index_page")
    labels = [*range(1, 12), "P-01"]
    for seed, label in enumerate(labels):
        write_series(folder / "data", f"sub-{label}_task-rest", seed=seed)
    table = pd.DataFrame(make_series(120, seed=99), columns=NAMES).assign(parcel1=np.nan)
    write_series(folder / "data", "sub-1_task-rest_acq-fast", table=table)
    people = {"participant_id": [f"sub-{label}" for label in labels], "mean_fd": 0.25}
    builders.write_tsv(folder / "data/participants.tsv", people)
    flags = ["--atlas", builders.write_atlas(folder), "--model", "none"]
    assert mbbn(folder / "data", folder / "out", "participant", *flags) == 0
    return folder / "out"


def names(page):
    return page.locator("#runs tbody a").all_inner_texts()


def test_a_row_has_the_stored_figures(output, page):
    page.goto((output / "index.html").as_uri())
    record = json.loads(only(output, "*acq-fast*_record.json").read_text())
    reliability = np.mean([record["Reliability"]["pearsoncorrelation"][band] for band in BANDS])
    knees = [f"{k:.3f}" if k else "n/a" for k in map(record["Knees"].get, ("First", "Second"))]
    cells = page.locator("tr", has_text="acq-fast").locator("td.number")
    assert cells.all_inner_texts() == ["0.25", "4.0", "0.0", "94.4", f"{reliability:.2f}", *knees]
    assert {"4.0", "94.4"} <= {*cells.and_(page.locator(".outlier")).all_inner_texts()}


def test_the_reports_and_the_index_link_to_each_other(output, page):
    page.goto((output / "index.html").as_uri())
    page.get_by_role("searchbox").fill("sub-1")
    assert names(page) == ["sub-1_task-rest_acq-fast", "sub-1_task-rest"]  # Not sub-10.
    page.get_by_role("link", name="sub-1_task-rest", exact=True).click()
    assert page.locator(":target h2").inner_text() == "task-rest atlas-Blocks"
    page.go_back()
    assert (page.get_by_role("searchbox").input_value(), len(names(page))) == ("sub-1", 2)

    page.goto((output / "sub-9.html").as_uri())
    for link, reached in (("Next", "sub-10"), ("Previous", "sub-9"), ("All runs", "index")):
        page.get_by_role("link", name=link).click()
        page.wait_for_url(f"**/{reached}.html")


def test_ticked_runs_are_left_out_by_the_group_level(output, page, tmp_path):
    page.goto((output / "index.html").as_uri())
    for name in ("sub-1_task-rest", "sub-P-01_task-rest"):
        page.get_by_label(f"Exclude {name}", exact=True).check()
    page.reload()
    with page.expect_download() as download:
        page.get_by_role("button", name="Save").click()
    path = tmp_path / download.value.suggested_filename
    download.value.save_as(path)
    assert mbbn(output.with_name("data"), output, "group", "--exclude", path) == 0
    people = read_tsv(output / "group/cohort/participants.tsv").set_index("participant_id")
    assert list(people.index[people["reason"].notna()]) == ["sub-P-01"]
    assert list(people.loc["sub-1", ["runs", "minutes"]]) == [1, 4]

    page.reload()
    page.get_by_role("link", name="cohort", exact=True).click()
    assert "P-01" not in page.content()
    page.get_by_role("link", name="All runs").click()
    page.wait_for_url((output / "index.html").as_uri())
    page.goto(shutil.copyfile(output / "group/cohort/report.html", tmp_path / "a.html").as_uri())
    assert page.get_by_role("link", name="All runs").count() == 0


def test_outliers_sorting_and_pages_of_many_runs(page, tmp_path):
    rng, index, count = np.random.default_rng(0), Index(), 450
    tasks = np.where(np.arange(count) % 3, "rest", "</script><b>")
    motion = rng.lognormal(-2, 0.5, count) * np.where(tasks == "rest", 1, 3)
    knees = np.where(rng.random(count) < 0.2, np.nan, 0.05 * np.exp(0.2 * rng.standard_t(3, count)))
    for n in range(count):
        knee, covered = None if np.isnan(knees[n]) else knees[n], {7: 0.99, 8: 0.9}.get(n, 1)
        facts = "func", f"sub-{n}_task-{tasks[n]}", "A", tasks[n], motion[n], None, 0, covered
        index.runs[f"sub-{n}"] = [QualityRow(*facts, {}, [2, 5, knee, None, 0.05, 0.1], [], "key")]
    index.steps, index.failures = {"key": {}}, {"sub-4_task-rest": "<b>why</b>"}
    write_index(tmp_path, index)
    page.goto((tmp_path / "index.html").as_uri())

    table = pd.DataFrame({"motion": motion, "knee": np.log(knees)})
    first, third = (table.groupby(tasks).transform("quantile", share) for share in (0.25, 0.75))
    high, low = table > third + 1.5 * (third - first), table < first - 1.5 * (third - first)
    expected = {8, *np.flatnonzero(high["motion"] | high["knee"] | low["knee"])}
    assert 7 not in expected

    def numbers():
        return [int(name.split("_")[0].removeprefix("sub-")) for name in names(page)]

    assert numbers() == list(range(200))
    for _ in range(2):
        page.get_by_role("button", name="Mean FD").click()
    page.get_by_role("button", name="Next").click()
    assert numbers() == list(np.argsort(-motion)[200:400])
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert len(numbers()) == count
    page.get_by_role("combobox").select_option("outliers")
    assert set(numbers()) == expected
    page.get_by_label("Exclude all that are shown").check()
    assert f"{len(expected)} ticked" in page.get_by_role("status").inner_text()
    page.get_by_role("combobox").select_option("flagged")
    assert numbers() == [4]
    assert page.locator("b").count() == 0
