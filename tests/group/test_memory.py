"""`--mem-mb` at the group level."""

import pandas as pd
import pytest

from bids_app.group import fit, matrices, resources
from tests.cohorts import make_people
from tests.group.studies import (
    build,
    no_report,  # noqa: F401
    pair,
    result,
    run,
)

pytestmark = pytest.mark.usefixtures("no_report")


def test_the_limit_bounds_the_processes_and_changes_no_result(tmp_path, monkeypatch, capsys):
    study, _ = build(tmp_path, make_people(20), lambda p: {"shift": pair(0, 1, p.Index % 2)})
    started, run_jobs = [], fit.run_jobs

    def in_one_process(jobs, processes, *finished):
        started.append(processes)
        return run_jobs(jobs, 1, *finished)

    monkeypatch.setattr(fit, "run_jobs", in_one_process)
    monkeypatch.setattr(resources, "usable_processes", lambda *counts: max(min(counts), 1))
    monkeypatch.setattr(matrices, "_NARROWEST", 20)
    monkeypatch.setattr(matrices, "_LEAST_FOR_BLOCKS", 0)
    for limit, processes in (("8G", 4), ("800", 2), ("100", 1)):
        assert run(study, "--nprocs", 4, "--mem-mb", limit, "--analysis-name", limit) == 0
        assert started[-1] == processes
        assert ("--mem-mb is too low" in capsys.readouterr().err) == (limit == "100")
    for name in ("edges.tsv.gz", "parcels.tsv", "summary.tsv"):
        pd.testing.assert_frame_equal(result(study, name, "8G"), result(study, name, "100"))
