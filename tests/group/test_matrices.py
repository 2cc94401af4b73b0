import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from bids_app.group import matrices
from bids_app.group.matrices import MatrixBuffer, gather


@pytest.mark.parametrize("memory", [0, 10**6], ids=["files", "memory"])
def test_blocks_and_columns_are_those_of_the_rows_given(tmp_path, monkeypatch, memory):
    monkeypatch.setattr(matrices, "_IN_MEMORY_BYTES", memory)
    monkeypatch.setattr(matrices, "_BLOCK_WIDTHS", (9, 9))
    monkeypatch.setattr(matrices, "_BATCH_BYTES", 1000)
    values = np.random.default_rng(0).standard_normal((11, 2, 40), dtype=np.float32)
    wanted = np.array([39, 0, 10, 9])
    with gather(values, values.shape, 0, MatrixBuffer(tmp_path, 1, values.size)) as tables:
        for table, expected in zip(tables, values.swapaxes(0, 1), strict=True):
            assert np.array_equal(np.hstack(list(table.blocks())), expected)
            assert np.array_equal(table.columns(wanted), expected[:, wanted])
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("memory", "width", "is_on_disk"), [(1e9, 1000, False), (3e6, 208, True)])
def test_a_limit_on_memory_narrows_the_blocks_and_keeps_the_sample(
    tmp_path, monkeypatch, memory, width, is_on_disk
):
    monkeypatch.setattr(matrices, "_LEAST_FOR_BLOCKS", 0)
    values = np.random.default_rng(0).standard_normal((100, 3, 1000), dtype=np.float32)
    with gather(values, values.shape, 0, MatrixBuffer(tmp_path, 1, values.size, memory)) as tables:
        assert next(tables[1].blocks()).shape == (100, width)
        assert isinstance(tables[1].store, matrices.SpillFile) == is_on_disk
        assert np.array_equal(np.hstack(list(tables[1].blocks())), values[:, 1])
        assert np.array_equal(tables[1].sample, values[:, 1])


@pytest.mark.parametrize(
    ("free", "values", "processes"), [(40e9, 2e9, 4), (20e9, 2e9, 2), (1e9, 2e9, 1), (0, 1e6, 4)]
)
def test_no_more_processes_write_files_than_the_disk_holds(
    tmp_path, monkeypatch, free, values, processes
):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=free))
    assert MatrixBuffer(tmp_path, 4, int(values)).processes == processes
