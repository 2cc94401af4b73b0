import sys
from pkgutil import resolve_name

import numpy as np
import pytest

from benchmarks import __main__ as table
from benchmarks.harness import Cost, Result, time_command


def test_peak_memory_is_the_commands_own_and_not_its_callers():
    ballast = np.ones(200_000_000, np.uint8)
    cost = time_command(sys.executable, "-S", "-c", "held = b'x' * 60_000_000")
    assert 60 < cost.megabytes < ballast.nbytes / 2e6


def test_a_failed_command_is_never_timed():
    with pytest.raises(RuntimeError, match="no such input"):
        time_command(sys.executable, "-S", "-c", "raise SystemExit('no such input')")


def test_every_row_names_a_function_that_can_be_imported():
    for place in (table.ROWS | table.SLOW_ROWS).values():
        assert callable(resolve_name(f"benchmarks.{place}"))


def test_each_line_is_printed_before_the_next_is_measured(monkeypatch, capsys, tmp_path):
    printed = []

    def row(inputs):
        yield Result("work", Cost(2, 2, 400), "peer", Cost(8, 8, 2000))
        printed.extend(capsys.readouterr().out.splitlines())
        yield Result("more", Cost(0.05, 0.05, 400))

    monkeypatch.setattr("benchmarks.participant.start_up", row)
    monkeypatch.setattr("sys.argv", ["benchmarks", "--inputs", str(tmp_path), "start-up"])
    table.main()
    assert printed[-1] == "| work | 2 s | 400 MB | peer | 8 s | 2,000 MB | 4 |"
    assert capsys.readouterr().out.splitlines()[0] == "| more | 50 ms | 400 MB |  |  |  |  |"
