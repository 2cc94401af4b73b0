import pytest

from bids_app.errors import InputError
from bids_app.io.cells import find_column, split_text


@pytest.mark.parametrize("order", [1, -1])
def test_an_exact_name_wins_wherever_it_stands(order):
    columns = ["trial_type", "TrialType", "trial type"][::order]
    assert [find_column(columns, name) for name in columns] == columns


def test_case_and_punctuation_are_ignored_where_one_column_fits():
    assert find_column([0, "onset", "Trial Type"], "trial_type") == "Trial Type"
    assert find_column(["id", "Participant ID"], ("participant_id", "id")) == "Participant ID"
    assert find_column(["onset"], "duration") is None


def test_a_name_that_fits_two_columns_is_refused():
    with pytest.raises(InputError, match=r"tsv: 'trial_type' .* 'TrialType' or 'trialtype'"):
        find_column(["TrialType", "trialtype"], "trial_type", "events.tsv")


def test_columns_may_be_lined_up_with_spaces_and_tabs_under_a_title():
    rows = split_text("spheres.txt", "My spheres, 2020\n\nx  y\tz\n1 2\t3\n4\t5 6\n", ["z"])
    assert list(rows.values()) == [["x", "y", "z"], ["1", "2", "3"], ["4", "5", "6"]]


def test_a_space_in_the_name_of_the_ids_separates_nothing():
    rows = split_text("people.tsv", "ScanDir ID\tsite\n1\tNew York\n2\tLeuven\n", ["id"])
    assert list(rows.values())[:2] == [["ScanDir ID", "site"], ["1", "New York"]]
