from pathlib import Path

import pandas as pd
import pytest

from bids_app.errors import InputError
from bids_app.inputs.people.phenotypes import Phenotypes


def table_of(name, cells, levels=None):
    column = pd.DataFrame({name: list(map(str, cells))}, index=map(str, range(len(cells))))
    return Phenotypes(Path("people.tsv"), column.astype(object), notes={name: {"Levels": levels}})


@pytest.mark.parametrize("women", [["F"], ["F", "F"], ["female", "Woman"]])
def test_few_women_among_men_are_no_typing_error(women):
    table = table_of("sex", [*women, *["male"] * 20])
    assert table.covariate("sex").levels == ("F", "M")
    assert table.outcome("sex", "M").values.eq("F").sum() == len(women)


@pytest.mark.parametrize(
    ("rare", "common"),
    [
        ("atypical", "typical"),
        ("unmedicated", "medicated"),
        ("ADHD-I", "ADHD-C"),
        ("bipolar II", "bipolar I"),
        ("bipolarII", "bipolarI"),
        ("groupb", "groupa"),
        ("hypomanic", "hypermanic"),
        ("stage12", "stage1"),
        ("MDD", "MCI"),
    ],
)
def test_a_rare_level_may_resemble_a_common_one(rare, common):
    table = table_of("dx", [rare] + [common, "HC"] * 9)
    assert rare in table.outcome("dx", "HC").levels


@pytest.mark.parametrize("slip", ["pateint", "patint", "pattient", "patiemt", "patients"])
def test_a_slip_of_the_keyboard_is_named_unless_the_sidecar_lists_it(slip):
    cells = [slip] + ["patient", "HC"] * 9
    with pytest.raises(InputError, match=rf"'{slip}' for sub-0\. Did you mean 'patient'"):
        table_of("dx", cells).outcome("dx")
    assert slip in table_of("dx", cells, {slip: "another group"}).outcome("dx").levels


@pytest.mark.parametrize(
    ("name", "cells", "named"),
    [
        ("iq", [-9999, -8888, 90, 110, 120], "'-9999' for sub-0, '-8888' for sub-1"),
        ("iq", [999, 777, 90, 110, 120], "'999' for sub-0, '777' for sub-1"),
        ("diagnosis", [-9999, 0, 1, 0, 1], "'-9999' for sub-0"),
        ("diagnosis", [999, 999, 0, 1, 0, 1], "'999' for sub-0"),
        ("smoker", [-99, 1, 1, 1], "'-99' for sub-0"),
        ("diagnosis", ["-9999.0", "control", "case"], "'-9999' for sub-0"),
    ],
)
def test_codes_for_missing_values_are_named(name, cells, named):
    for read in (table_of(name, cells).outcome, table_of(name, cells).covariate):
        with pytest.raises(InputError, match=named):
            read(name)


def test_a_value_that_only_looks_like_a_code_is_kept():
    assert table_of("latency", [777, 999, 450, 820]).numbers("latency").sum() == 3046
    assert table_of("site", [1, 2, 999]).covariate("site").levels == ("1", "2", "999")
    assert "999" in table_of("race", [1, 2, 999], {"999": "other"}).covariate("race").levels


def test_ages_in_bands_count_as_their_midpoints():
    table = table_of("age", ["20-25", "25\N{EN DASH}30", "30 to 34", "36+", "21"])
    assert (
        list(table.covariate("age").values)
        == list(table.age_in_years())
        == [22.5, 27.5, 32, 36, 21]
    )


def test_a_coded_sex_is_known_only_from_its_sidecar():
    assert table_of("sex", [1, 2]).sexes().isna().all()
    assert list(table_of("sex", [1, 2], {"1": "Male", "2": "F"}).sexes()) == ["male", "female"]
