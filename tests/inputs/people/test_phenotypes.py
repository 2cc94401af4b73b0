import json

import pytest

from bids_app.errors import InputError
from bids_app.inputs.people.study import join_tables
from bids_app.inputs.people.table import read_people_table

PEOPLE = ["001", "002", "003", "010"]
CLEAN = (
    "participant_id\tgroup\tage\tsex\tsite\n"
    "sub-001\tcontrol\t10.5\tM\t1\nsub-002\tpatient\t11\tF\t2\n"
    "sub-003\tcontrol\tn/a\tM\t3\nsub-010\tpatient\t13.25\tF\t3\n"
)


@pytest.fixture
def read(tmp_path):
    def read(text, people=PEOPLE):
        (tmp_path / "participants.tsv").write_bytes(text.encode())
        return join_tables([read_people_table(tmp_path / "participants.tsv", people)], ())

    return read


def column_of(name, cells):
    rows = "".join(f"sub-{i}\t{cell}\n" for i, cell in enumerate(cells))
    return f"participant_id\t{name}\n{rows}", [str(i) for i in range(len(cells))]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\t", ",").replace("n/a", "NA").replace("sub-", ""),
        CLEAN.replace("sub-00", "").replace("sub-0", ""),
        "\ufeffParticipant ID;Group;Age (years);Gender;Site\r\n;;;;\r\n"
        "10,0; patient ;13,25;female;3,0\r\n1;control;10,5;Male;1\r\n\r\n"
        "2;Patient;11;f;2\r\n3;CONTROL;;m;3\r\n",
    ],
    ids=["clean", "commas", "zeros lost", "spreadsheet"],
)
def test_a_table_reads_the_same_however_it_was_saved(read, text):
    table = read(text)
    group = table.outcome("group")
    assert group.levels == ("control", "patient")
    assert group.values.to_dict() == dict(zip(PEOPLE, ["control", "patient"] * 2, strict=True))
    assert table.numbers("age").dropna().to_dict() == {"001": 10.5, "002": 11, "010": 13.25}
    assert list(table.covariate("sex").values) == ["M", "F", "M", "F"]
    assert table.covariate("site").levels == ("1", "2", "3")


def test_rows_and_people_without_a_match_are_kept_apart(read):
    table = read(CLEAN, ["001", "002", "003", "077"])
    assert list(table.cells.index) == ["001", "002", "003"]
    assert table.unmatched == ("sub-010",)


def test_an_exact_id_wins_over_lost_zeros(read):
    table = read("participant_id\tage\n1\t20\n01\t30\n", ["01", "1"])
    assert table.numbers("age").to_dict() == {"01": 30, "1": 20}


@pytest.mark.parametrize(
    ("text", "people", "message"),
    [
        (CLEAN + "002\tpatient\t9\tF\t2\n", PEOPLE, "'002' is on line 3 and on line 6"),
        ("participant_id\tage\n1\t20\n", ["01", "001"], "which of 1 is which of sub-001, sub-01"),
        ("name\tage\nx\t20\n", PEOPLE, "participant_id"),
    ],
)
def test_ambiguous_ids_are_named(read, text, people, message):
    with pytest.raises(InputError, match=message):
        read(text, people)


def test_misspelt_names_get_the_nearest_match(read):
    with pytest.raises(InputError, match="Did you mean 'group'"):
        read(CLEAN).outcome("gruop")
    with pytest.raises(InputError, match="Did you mean 'control'"):
        read(CLEAN).outcome("group", "contrl")
    with pytest.raises(InputError, match=r"'autsim' for sub-8\. Did you mean 'autism'"):
        read(*column_of("dx", ["HC"] * 4 + ["autism"] * 4 + ["autsim"])).outcome("dx")


@pytest.mark.parametrize(
    ("name", "cells", "reference", "levels"),
    [
        ("ADHD", [1, 0, "1.0", 0], None, ("0", "1")),
        ("group", [1, 2, 3, 4], "2", ("2", "1", "3", "4")),
        ("dx", ["SCHZ", "TD", "ADHD", "BIPOLAR"], None, ("TD", "ADHD", "BIPOLAR", "SCHZ")),
        ("half", ["high", "low"], None, ("low", "high")),
        ("score", [1, 2, 3, 4], None, ()),
        ("score", [1, 2, 3, 3], "3", ("3", "1", "2")),
        ("sex", ["m", "F", "Female", "M"], "male", ("M", "F")),
    ],
)
def test_levels_start_with_the_reference(read, name, cells, reference, levels):
    assert read(*column_of(name, cells)).outcome(name, reference).levels == levels


def test_groups_coded_one_and_two_need_a_reference(read):
    with pytest.raises(InputError, match=r"levels are: 1, 2\. Name one with --reference"):
        read(*column_of("group", [1, 2, 1, 2])).outcome("group")


@pytest.mark.parametrize("cell", ["12 y", "-9999", "1e999"])
def test_a_cell_that_is_no_measurement_is_named(read, cell):
    with pytest.raises(InputError, match=f"'{cell}' for sub-3"):
        read(*column_of("iq", [100, 90, 120, cell])).covariate("iq")


def test_the_sidecar_marks_coded_columns(read, tmp_path):
    (tmp_path / "participants.json").write_text(json.dumps({"race": {"Levels": {"1": "a"}}}))
    assert read(*column_of("race", [1, 2, 3, 5])).covariate("race").levels == ("1", "2", "3", "5")


def test_ages_are_in_years_whatever_the_unit(read, tmp_path):
    assert read(*column_of("Age (months)", ["18", "120"])).age_in_years().tolist() == [1.5, 10]
    ages = read(*column_of("age", ["89+", "-9999", "old"])).age_in_years()
    assert ages.dropna().to_dict() == {"0": 89}
    (tmp_path / "participants.json").write_text('{"age": {"Units": "months"}}')
    assert read(*column_of("age", ["6"])).age_in_years().tolist() == [0.5]


def test_a_comma_that_may_mark_thousands_is_not_guessed_at(read):
    with pytest.raises(InputError, match="thousands or decimals"):
        read(*column_of("volume", ["1,402", "1,350", "998"])).numbers("volume")
    assert read(*column_of("x", ["1,402", "1,35", "2"])).numbers("x").tolist() == [1.402, 1.35, 2]


def test_a_misspelt_sex_is_no_third_level(read):
    with pytest.raises(InputError, match=r"'Femal' for sub-0\. Did you mean 'female'"):
        read(*column_of("sex", ["Femal", *"FFFMMM"])).covariate("sex")


def test_a_contrast_that_could_be_either_sessions_age_is_refused(read):
    table = read(*column_of("age_ses-T1\tage_ses-T2", ["10\t12", "11\t13"]))
    with pytest.raises(InputError, match="could be age_ses-T1 or age_ses-T2"):
        table.outcome("age")
