import pandas as pd
import pytest

from bids_app.errors import InputError
from bids_app.inputs.people.table import read_people_table

PEOPLE = ["001", "002", "003"]
TABLE = pd.DataFrame(
    {"participant_id": [1, 2, 3], "site": ["Zürich", "Malmö", "NA"], "age": [10.5, 3, 2]}
)
EXPECTED = {"site": ["Zürich", "Malmö", ""], "age": [10.5, 3, 2]}


def read(path, people=PEOPLE):
    cells = read_people_table(path, people).cells
    return {"site": list(cells["site"].fillna("")), "age": list(cells["age"].astype(float))}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_common_encodings_give_the_same_text(tmp_path, encoding):
    TABLE.to_csv(tmp_path / "people.csv", index=False, encoding=encoding)
    assert read(tmp_path / "people.csv") == EXPECTED


def test_a_workbook_is_read_from_the_sheet_that_has_ids(tmp_path):
    with pd.ExcelWriter(tmp_path / "people.xlsx") as workbook:
        pd.DataFrame({"Notes": ["see the next sheet"]}).to_excel(workbook, sheet_name="About")
        TABLE.to_excel(workbook, sheet_name="Data", index=False, startrow=2, startcol=1)
    assert read(tmp_path / "people.xlsx") == EXPECTED
    (tmp_path / "old.xls").write_bytes(b"\xd0\xcf\x11\xe0" + bytes(100))
    with pytest.raises(InputError, match=r"old\.xls: cannot be read as an \.xlsx workbook"):
        read(tmp_path / "old.xls")


@pytest.mark.parametrize("name", ["ScanDir ID", "RID", "Probandennummer", "code"])
def test_ids_are_found_under_any_name(tmp_path, name):
    table = TABLE.rename(columns={"participant_id": name}).iloc[:, ::-1]
    (tmp_path / "people.csv").write_text("Site export\n\n" + table.to_csv(index=False))
    assert read(tmp_path / "people.csv") == EXPECTED


def test_ids_are_not_guessed_from_a_number_that_happens_to_match(tmp_path):
    (tmp_path / "people.csv").write_text("code,age\nx,3\ny,2\n")
    with pytest.raises(InputError, match="no column holds the ids"):
        read(tmp_path / "people.csv", ["003"])
    (tmp_path / "people.csv").write_text("scan id,family id\n1,3\n2,3\n3,1\n")
    with pytest.raises(InputError, match="scan id or family id could hold the ids"):
        read(tmp_path / "people.csv")


@pytest.mark.parametrize(
    ("rows", "line"),
    [('1,"a,9\n2,b,9\n3,c,9\n', 2), ('1,a,9\n2,"b,9\n3,"c",9\n', 3), ('1,a,9\n2,b,9\n3,c,"9', 4)],
)
def test_an_unclosed_quote_is_named_by_its_line(tmp_path, rows, line):
    (tmp_path / "people.csv").write_text(f"participant_id,site,age\n{rows}")
    with pytest.raises(InputError, match=f"line {line} opens a quote"):
        read(tmp_path / "people.csv")


def test_a_quoted_cell_may_hold_a_line_break(tmp_path):
    (tmp_path / "people.csv").write_text('id,site,age\n1,"north,\nwing",9\n2,5\' 2",8\n')
    assert read(tmp_path / "people.csv") == {"site": ["north,\nwing", "5' 2\""], "age": [9, 8]}
