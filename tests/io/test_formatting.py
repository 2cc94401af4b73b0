import numpy as np
import pandas as pd
import pytest

from bids_app.io import tables
from bids_app.io.tables import format_float_rows


def test_numbers_keep_the_nine_digits_of_pythons_formatting():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2000, 3)) * 10.0 ** rng.integers(-320, 300, (2000, 3))
    values[:1000] = rng.normal(size=(1000, 3)) * 10.0 ** rng.integers(-16, 11, (1000, 3))
    cells = [row.decode().split("\t") for row in format_float_rows(values)]
    expected = [[float(f"{value:.9g}") for value in row] for row in values]
    assert [[*map(float, row)] for row in cells] == expected


def test_counts_have_no_decimals_and_missing_values_are_marked():
    rows = format_float_rows(np.array([[740, np.nan, 0.5], [np.nan, 0, 10]]))
    assert rows == [b"740\tn/a\t0.5", b"n/a\t0\t10"]


@pytest.mark.parametrize("rows", [0, 4])
def test_a_table_reads_back_as_if_pandas_had_written_it(tmp_path, monkeypatch, rows):
    monkeypatch.setattr(tables, "_CELLS_AT_ONCE", 50)
    values = np.random.default_rng(0).normal(size=(4, 12))
    values[1, ::7] = np.nan
    columns = {
        "name": ["two\nlines", "", 'a\t"b"', None],
        "infinite": [np.inf, 1 / 3, -np.inf, np.nan],
        "site": pd.Categorical(["b", None, "a\tb", "b"]),
        "single": np.float32([0.1, 1 / 3, 7, 1e-8]),
        "count": pd.array([1, None, -3, 4]),
        "nullable": pd.array([1 / 3, None, -3.0, 4.0]),
        "mixed": [1, True, -1 / 3, "x"],
        "flag": [True, False] * 2,
    }
    table = pd.DataFrame(columns).join(pd.DataFrame(values)).assign(last=range(4))[:rows]
    tables.write_table(tmp_path / "ours.tsv", table)
    table.to_csv(tmp_path / "pandas.tsv", sep="\t", index=False, na_rep="n/a", float_format="%.9g")
    ours, expected = (pd.read_csv(tmp_path / name, sep="\t") for name in ("ours.tsv", "pandas.tsv"))
    pd.testing.assert_frame_equal(ours, expected, rtol=1e-12, atol=0)


def test_float32_is_restored_exactly():
    values = np.random.default_rng(0).standard_normal((50, 4), np.float32) * np.float32(1e4)
    np.testing.assert_array_equal(np.loadtxt(format_float_rows(values), np.float32), values)
