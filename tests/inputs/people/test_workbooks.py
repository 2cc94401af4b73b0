"""Workbooks of people that are more than one plain sheet."""

import re
from datetime import datetime
from zipfile import ZipFile

import pandas as pd
import pytest
from openpyxl import Workbook

from bids_app.errors import InputError
from bids_app.inputs.people.study import join_tables
from bids_app.inputs.people.table import read_ids, read_people_table

PEOPLE, SESSIONS = ["01", "02", "03"], ["1", "2"]
MAIN = [["participant_id", "age", "group"], ["sub-01", 9, "a"], ["sub-02", 10.5, "b"]]
AGES = {"01": 9, "02": 10.5}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "people.xlsx"


def save(path, sheets, hidden=(), merged=()):
    workbook = Workbook()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    workbook.active = len(sheets) - 1
    workbook.save(path)


def rewrite(path, change):
    """Edit the XML, for what openpyxl cannot write."""
    with ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    with ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, change(text))


def load(path):
    return join_tables([read_people_table(path, PEOPLE, SESSIONS)], SESSIONS)


def numbers(table, name, session=None):
    return table.for_session(session).numbers(name).dropna().to_dict()


def test_a_cover_a_codebook_and_a_hidden_sheet_are_named_and_not_read(path, caplog):
    sheets = {
        "Cover": [["Subject", "Reading study"], ["Date", datetime(2020, 1, 2)]],
        "Codebook": [["Variable", "Meaning"], ["participant_id", "Label"], ["age", "Years"]],
        "Old": [MAIN[0], ["sub-01", 99, "b"]],
        "Data": MAIN,
        "Sites": [["site_id", "site_name"], [1, "north"]],
        "Withdrawn": [MAIN[0], ["sub-03", 8, "a"]],
    }
    save(path, sheets, hidden=["Old"])
    assert numbers(load(path), "age") == AGES
    assert "Not read: 'Cover', 'Codebook', 'Old' (hidden), 'Sites', 'Withdrawn'" in caplog.text
    assert read_ids(path, ()) == ["sub-01", "sub-02"]
    save(path, {"Data": MAIN, "Cover": sheets["Cover"]}, hidden=["Data"])
    with pytest.raises(InputError, match="only the hidden sheet 'Data' lists people"):
        load(path)


def test_sheets_of_other_people_and_of_other_columns_are_joined(path):
    controls = [["ID", "Age"], [3, 12]]
    save(path, {"Patients": MAIN, "Controls": controls})
    assert numbers(load(path), "age") == AGES | {"03": 12}
    assert list(load(path).categories("sheet")) == ["Patients", "Patients", "Controls"]
    scores = [["subject", "iq", "age"], [3, 90, 12], [1, 110, 9]]
    visits = [["id", "visit", "dose"], [1, 1, 5], [1, 2, 20], [2, 2, 10]]
    save(path, {"People": MAIN, "Scores": scores, "Visits": visits})
    assert numbers(load(path), "iq") == {"01": 110, "03": 90}
    assert numbers(load(path), "dose", "2") == {"01": 20, "02": 10}


def test_sheets_that_disagree_keep_both_values(path, caplog):
    sheets = {name: [["id", "total"], [1, total]] for name, total in (("BDI", 4), ("BAI", 7))}
    save(path, {"People": MAIN} | sheets)
    table = load(path)
    assert (numbers(table, "BDI.total"), numbers(table, "BAI.total")) == ({"01": 4}, {"01": 7})
    assert "disagree about 'total'" in caplog.text
    with pytest.raises(InputError, match=r"could be BDI\.total or BAI\.total"):
        table.numbers("total")


def test_a_sheet_for_each_session_gives_that_sessions_values(path):
    save(path, {"Visit 1": MAIN, "Visit 2": [["participant_id", "age"], ["sub-01", 11]]})
    table = load(path)
    assert [numbers(table, "age", session) for session in SESSIONS] == [AGES, {"01": 11}]
    assert list(table.for_session("2").categories("group")) == ["a", "b"]


def test_a_faulty_sheet_of_further_people_is_refused_by_its_name(path):
    save(path, {"North": MAIN, "South": [MAIN[0], ["sub-03", 8, "a"], ["sub-03", 9, "a"]]})
    with pytest.raises(InputError, match="sheet 'South': 'sub-03' is on line 2 and on line 3"):
        load(path)


BODY = [["sub-01", 9, "a", 1, 2, 3, 4], ["sub-02", 10.5, "b", 5, 6, 7, 8]]
UPPER = ["People", None, "Visit 1", None, "Visit 2", None]
LOWER = ["age", "group", "bdi", "bai", "bdi", "bai"]
SPANS = ["B2:C2", "D2:E2", "F2:G2"]


@pytest.mark.parametrize(
    ("header", "merged"),
    [
        ([[None, *UPPER], ["ID", *LOWER]], SPANS),
        ([["ID", *UPPER], [None, *LOWER]], ["A2:A3", *SPANS]),
        ([["ID", *UPPER], [None, *LOWER]], []),
        ([["Participant", None, *UPPER[1:]], ["ID", *LOWER]], ["A2:C2", *SPANS[1:]]),
        ([[None, *UPPER], [None, *LOWER], ["participant_id"]], SPANS),  # As pandas writes it.
        (
            [["ScanDir ID", "age", "group", "bdi", None, "bai"], [None] * 3 + ["T1", "T2"] * 2],
            ["A2:A3", "B2:B3", "C2:C3", "D2:E2", "F2:G2"],
        ),
    ],
)
def test_a_header_of_two_rows_is_one(path, header, merged):
    body = [[*r[:4], r[5], r[4], r[6]] for r in BODY] if "T1" in header[1] else BODY
    save(path, {"Data": [["Reading study"], *header, *body]}, merged=["A1:G1", *merged])
    table = load(path)
    assert numbers(table, "age") == AGES
    assert [numbers(table, name, s)["02"] for s in SESSIONS for name in ("bdi", "bai")] == [
        *(5, 6, 7, 8)
    ]
    assert table.unmatched == ()


def test_a_cell_that_is_merged_downwards_holds_for_each_row(path):
    rows = [
        ["id", "site", "visit", "age"],
        [1, "north", 1, 9],
        [None, None, 2, 11],
        [2, None, 1, 8],
    ]
    save(path, {"Data": rows}, merged=["A2:A3", "B2:B4"])
    table = load(path)
    assert numbers(table, "age", "2") == {"01": 11}
    assert list(table.for_session("1").categories("site")) == ["north", "north"]


@pytest.mark.parametrize("saved", ["<v />", "<v>0</v>"])
def test_a_formula_gives_its_saved_result_and_is_never_taken_for_missing(path, saved):
    save(path, {"Data": [[*MAIN[0], "months"], [*MAIN[1], "=B2*12"], [*MAIN[2], "=B3*12"]]})
    rewrite(path, lambda text: re.sub(r"</f><v(></v>| ?/>)", f"</f>{saved}", text))
    assert numbers(load(path), "age") == AGES
    with pytest.raises(InputError, match="'months' has formulas without a saved result"):
        load(path).covariate("months")
    results = iter([108, 126])
    rewrite(
        path, lambda text: re.sub(f"</f>{saved}", lambda _: f"</f><v>{next(results)}</v>", text)
    )
    assert numbers(load(path), "months") == {"01": 108, "02": 126}


def test_dates_errors_and_cells_without_a_name_or_an_id(path, caplog):
    rows = [
        ["id", "scanned", "age", "mean", None],
        [1, datetime(2020, 1, 2), 9, "#DIV/0!", "a"],
        [2, datetime(2020, 3, 4), datetime(2020, 5, 10), 2.5, "b"],
        [None, datetime(2020, 3, 5), 8, 1],
    ]
    save(path, {"Data": rows})
    table = load(path)
    assert list(table.categories("scanned")) == ["2020-01-02", "2020-03-04"]
    assert numbers(table, "mean") == {"02": 2.5}
    for named in (
        "#DIV/0! in D2",
        "column 5 has no name",
        "no id and are not read, such as line 4",
    ):
        assert named in caplog.text
    with pytest.raises(InputError, match="'2020-05-10' for sub-02"):
        table.numbers("age")


def test_a_plain_sheet_reads_as_its_csv_does(path):
    table = pd.DataFrame(
        {"id": [1, 2], "x": [0.1 + 0.2, 3.0], "y": [True, False], "z": ["NA", "a"]}
    )
    table.to_excel(path, index=False)
    table.to_csv(path.with_suffix(".csv"), index=False, float_format="%.16g")
    pd.testing.assert_frame_equal(load(path).cells, load(path.with_suffix(".csv")).cells)


@pytest.mark.parametrize(
    "header",
    [
        [["Subject", "Reading"], [], ["participant_id", "age", "months"]],
        [["participant_id", "Age", None], [None, "years", "months"]],
        [["participant_id", "age", "months"], [None, "years", "months"]],
    ],
)
def test_a_title_or_a_row_of_units_takes_no_name_away(path, header):
    save(path, {"Data": [*header, ["sub-01", 9, 108], ["sub-02", 10.5, 126]]})
    assert load(path).age_in_years().to_dict() == AGES
