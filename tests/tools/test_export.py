import numpy as np
import pandas as pd
import pytest

from bids_app.cli.tools import main
from bids_app.store.outputs import write_matrices

MATRIX = np.array([[np.nan, -0.1, 1e-9], [1 / 3, np.nan, 2], [5, 6, np.nan]], dtype=np.float32)


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bands = {"low": MATRIX, "high": MATRIX.T}
    write_matrices(tmp_path / "sub-1_stat-attention_relmat.h5", bands, ["a", "=1+1", "<b>x</b>"])
    return lambda *flags: main(["export", "sub-1_stat-attention_relmat.h5", *flags])


def test_a_matrix_comes_out_exactly_with_labels_that_stay_text(export):
    assert export() == 0
    table = pd.read_csv("sub-1_stat-attention_band-low_relmat.tsv", sep="\t", index_col=0)
    assert list(table.index) == list(table.columns) == ["a", "'=1+1", "<b>x</b>"]
    np.testing.assert_array_equal(table.to_numpy(np.float32), MATRIX)


def test_mistakes_are_refused(export, tmp_path, capsys):
    assert export("--band", "hihg") == 2
    assert "Did you mean 'high'?" in capsys.readouterr().err
    assert [export("--band", "low"), export(), export("--overwrite")] == [0, 2, 0]
    (tmp_path / "notes.h5").write_text("no matrices")
    assert main(["export", "notes.h5"]) == 2
