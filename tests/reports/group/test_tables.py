"""The group report's tables in a browser, on the default atlas's longest names."""

import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from bids_app.atlases.catalogue import DEFAULT_ATLAS, load_atlas
from tests.builders import mbbn, read_tsv
from tests.cohorts import Study, make_matrices, make_people

A4_BETWEEN_MARGINS = round((210 - 2 * 15) / 25.4 * 96)
HUB, JUNCTION = "Area_TemporoParietoOccipital_Junction_1_L", "TemporoParietoOccipital"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The hub and CC200_181 differ at many edges, CC200_18 at one, and CC200_1 at none."""
    atlas = load_atlas(DEFAULT_ATLAS).parcels
    longest = sorted(atlas.names, key=lambda name: (name != HUB, -len(name)))[:27]
    chosen = [*longest, "Area_46_L", "Area_44_L", "Area_1_L", "Area_2_L", "Area_5m_L"]
    parcels = atlas.only(np.array([atlas.names.index(name) for name in chosen]))
    parcels = replace(parcels, names=(*chosen[:-3], "CC200_181", "CC200_18", "CC200_1"))
    people, rng = make_people(24), np.random.default_rng(0)
    effect = np.zeros((32, 32))
    effect[[0, 29], :29] = rng.choice([-1, 1], (2, 29)) * rng.uniform(0.3, 0.6, (2, 29))
    effect[30, 1] = 0.9
    study = Study.start(tmp_path_factory.mktemp("tables"), people, parcels)
    for number, label in enumerate(people["participant_id"]):
        made = make_matrices(rng, 32)
        for band in ("ultralow", "low", "high"):
            shift = (effect + effect.T) * (number % 2)
            shift[31], shift[:, 31] = 0, 0
            made["pearsoncorrelation"][band] += 0.5 * shift
        made.pop("attribution")
        study.store(f"{label}_task-rest", made, number)
    assert mbbn(study.dataset, study.output, "group", "--permutations", 0, "--alpha", 0.001) == 0
    return study.output / "group/diagnosis"


class EdgeTable:
    """The first table of edges, which is that of the only measure with an effect."""

    def __init__(self, page):
        self.box, self.said = page.locator("input").first, page.locator("output").first
        self.table = page.locator(".search + .table").first

    def rows(self):
        """Of each visible row: its two parcels, and then its other cells."""
        return self.table.locator("tbody tr:visible").evaluate_all(
            "rows => rows.map(row => [...row.cells].map("
            "cell => (cell.querySelector('.end') ?? cell).textContent.replace('\u2212', '-')))"
        )

    def search(self, query):
        self.box.fill(query)
        return self.rows()


@pytest.fixture
def page(folder, open_page):
    return open_page(folder / "report.html")


def test_whole_names_match_exactly_and_parts_of_names_at_a_word(page):
    edges = EdgeTable(page)
    every = edges.rows()

    def having(pattern):
        found = [row for row in every if any(re.search(pattern, name) for name in row[:2])]
        assert 0 < len(found) < len(every)
        return found

    assert edges.search("CC200_18") == edges.search("cc200 18") == having("^CC200_18$")
    assert edges.search("CC200_1") == []
    assert edges.search("CC20") == having("^CC200")
    assert edges.search("Area_TemporoPar") == edges.search("parieto junct") == having(JUNCTION)
    assert edges.search("junction 1 L") == having("Junction_1_L")
    assert edges.search("46") == having("Area_46_L")
    low = [row for row in every if row[2] == "low"]
    assert edges.search("low") == low != []
    assert edges.search(f"{HUB} low down") == [r for r in low if HUB in r and "down" in r[3]] != []
    assert edges.search("") == every


def test_negative_numbers_are_found_however_the_minus_is_typed(page):
    edges = EdgeTable(page)
    every = edges.rows()
    start = next(row[4] for row in every if row[4].startswith("-"))[:4]
    expected = [row for row in every if any(cell.startswith(start) for cell in row[4:])]
    for minus in ("-", "\N{MINUS SIGN}", "\N{EN DASH}", "- "):
        assert edges.search(minus + start[1:]) == expected


def test_the_table_says_how_much_it_holds_of_a_parcel(page, folder):
    tests = read_tsv(folder / "edges.tsv.gz").query("measure == 'pearsoncorrelation' and q < 0.001")
    own = ((tests["source"] == HUB) | (tests["target"] == HUB)).sum()
    edges = EdgeTable(page)
    held = len(edges.search(HUB))
    assert 0 < held < own
    assert edges.said.inner_text() == (
        f"“{HUB}” matches {held} of 100 rows. The table holds {held} of the {own} significant "
        f"edges of {HUB}; the rest are in edges.tsv.gz."
    )
    edges.search("CC200_1")
    assert "0 of 100 rows. CC200_1 has no significant edge" in edges.said.inner_text()


def test_back_and_reload_keep_the_box_and_its_filter_in_step(page):
    edges = EdgeTable(page)
    found = edges.search("CC200_18")
    page.goto("about:blank")
    for come_back in (page.go_back, page.reload):
        come_back()
        assert (edges.box.input_value(), edges.rows()) == ("CC200_18", found)
    page.click("nav a[href='#methods']")
    edges.search("")
    page.go_back()
    assert (edges.box.input_value(), len(edges.rows())) == ("", 100)


def test_a_click_on_a_heading_sorts(page):
    edges = EdgeTable(page)
    for heading, column, descending in (("d", 4, False), ("d", 4, True), ("q", 6, False)):
        edges.table.get_by_role("button", name=re.compile(f"^{heading}( .)?$")).click()
        values = [float(row[column]) for row in edges.rows()]
        assert values == sorted(values, reverse=descending)


def test_rows_that_are_not_significant_say_so(page):
    tables = page.locator(".search + .table")
    rows = tables.locator("tbody tr").evaluate_all(
        "rows => rows.map(row => [row.querySelector('.effect').textContent, "
        "row.querySelectorAll('.number')[2].textContent, getComputedStyle(row).fontStyle])"
    )
    kinds = {(effect == "n.s.", style) for effect, q, style in rows if float(q) > 0.001}
    assert kinds == {(True, "italic")}
    kinds = {(effect == "n.s.", style) for effect, q, style in rows if float(q) < 0.001}
    assert kinds == {(False, "normal")}


@pytest.mark.parametrize(
    ("media", "width"),
    [*(("screen", width) for width in (320, 600, 833, 1100)), ("print", A4_BETWEEN_MARGINS)],
)
def test_every_p_and_q_is_in_view(page, media, width):
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 800})
    if media == "screen":
        page.evaluate("document.querySelectorAll('details').forEach(box => box.open = true)")
    cells = page.locator(":is(.tests, .table-one) td.number").evaluate_all(
        """cells => cells.map(cell => {
            const [own, box] = [cell, cell.closest('.scroll')].map(e => e.getBoundingClientRect());
            return cell.checkVisibility() && cell.scrollWidth <= cell.clientWidth + 1
                && own.right <= Math.min(box.right, innerWidth) + 1;
        })"""
    )
    assert len(cells) > 600 and all(cells)
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="Poppler reads the PDF.")
def test_an_a4_pdf_has_every_row_with_its_numbers_and_the_collapsed_sections(page, tmp_path):
    rows = EdgeTable(page).rows()
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    command = ["pdftotext", "-layout", tmp_path / "report.pdf", "-"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    text = re.sub(" +", " ", text.replace("\N{MINUS SIGN}", "-"))
    assert [row for row in rows if " ".join(row[4:]) not in text] == []
    assert "Modularity" in text and "No row is a finding" in text
