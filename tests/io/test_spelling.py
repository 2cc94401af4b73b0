import numpy as np
import pandas as pd

from bids_app.io import tables
from bids_app.io.tables import spell_rows


def test_numbers_keep_the_nine_digits_of_pythons_formatting():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2000, 3)) * 10.0 ** rng.integers(-320, 300, (2000, 3))
    values[:1000] = rng.normal(size=(1000, 3)) * 10.0 ** rng.integers(-16, 11, (1000, 3))
    cells = [row.decode().split("\t") for row in spell_rows(values)]
    expected = [[float(f"{value:.9g}") for value in row] for row in values]
    assert [[*map(float, row)] for row in cells] == expected


def test_counts_have_no_decimals_and_missing_values_are_marked():
    rows = spell_rows(np.array([[740, np.nan, 0.5], [np.nan, 0, 10]]))
    assert rows == [b"740\tn/a\t0.5", b"n/a\t0\t10"]


def test_a_wide_table_reads_back_as_if_pandas_had_written_it(tmp_path, monkeypatch):
    values = np.random.default_rng(0).normal(size=(4, 120))
    values[1, ::7] = np.nan
    text = pd.DataFrame({"=name": ["two\nlines", "=1+1", 'a\t"b"', None], "n": range(4)})
    table = text.join(pd.DataFrame(values))
    tables.write_table(tmp_path / "wide.tsv", table)
    monkeypatch.setattr(tables, "_MANY_COLUMNS", 1000)
    tables.write_table(tmp_path / "plain.tsv", table)
    wide, plain = (pd.read_csv(tmp_path / name, sep="\t") for name in ("wide.tsv", "plain.tsv"))
    pd.testing.assert_frame_equal(wide, plain)
