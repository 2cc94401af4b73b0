"""`run_participant` in a caller's process, against the command."""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import bids_app
from bids_app.participant.workflow import ParticipantSummary
from tests.builders import contents, make_confounds, mbbn, write_run

FLAGS = "--denoise-strategy 24P --dummy-scans 3 --fd-threshold 0.6 --min-coverage 0.7"
FLAGS += " --knees 0.04 0.1 --features regional"
# No main guard, and both libraries have run on several threads before the workers start.
SCRIPT = """
import gc, logging, os, signal, sys
import numpy as np, torch
from threadpoolctl import threadpool_info
import bids_app
from bids_app.participant import workflow

print("started", flush=True)
torch.set_num_threads(3)
np.ones((400, 400)) @ np.ones((400, 400)), (torch.ones(400, 400) @ torch.ones(400, 400)).exp()

def state():
    loggers = [logging.getLogger(name) for name in (None, "bids_app")]
    return (
        [pool["num_threads"] for pool in threadpool_info()][:libraries],
        torch.get_num_threads(),
        torch.get_rng_state().tolist(),
        dict(os.environ),
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        [(logger.level, list(logger.handlers)) for logger in loggers],
        (gc.get_threshold(), gc.get_freeze_count(), sys.getswitchinterval(), os.getcwd()),
        sys.modules["__main__"],
    )

data, output, atlas, model, start = sys.argv[1:]
workflow.CAN_FORK = start == "fork"
libraries = len(threadpool_info())
before = state()
summary = bids_app.run_participant(
    data, output, atlas=atlas, model=model, nprocs=2 if start == "fork" else 1,
    denoise_strategy="24P", dummy_scans=3, fd_threshold=0.6, min_coverage=0.7, knees=(0.04, 0.1),
    features="regional",
)
assert state() == before
assert "nipype" not in sys.modules
print(summary.analysed, summary.skipped, summary.failures)
"""


@pytest.mark.parametrize("start", ["fork", "spawn"] if sys.platform == "linux" else ["spawn"])
def test_a_script_gets_the_files_of_the_command_and_keeps_its_state(study, tmp_path, start):
    confounds = make_confounds()
    confounds.loc[[60, 90], "framewise_displacement"] = 1
    for seed in (1, 2):
        write_run(study.dataset, f"sub-0{seed}_task-rest", seed=seed, confounds=confounds)
    # By its folder, the model is also loaded in the caller's process.
    model = Path(bids_app.__file__).parent / "models" / "shipped" / "portable"
    flags = ["--atlas", study.atlas, "--model", model, *FLAGS.split()]
    assert mbbn(study.dataset, study.output, "participant", *flags) == 0

    (script := tmp_path / "script.py").write_text(SCRIPT)
    words = [sys.executable, script, study.dataset, tmp_path / "python", study.atlas, model, start]
    threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "3")
    done = subprocess.run(
        words, env=os.environ | threads, capture_output=True, text=True, timeout=300
    )
    assert done.stdout.splitlines() == ["started", "2 0 {}"], done.stderr
    assert contents(tmp_path / "python") == contents(study.output)
    assert bids_app.find_stored(tmp_path / "python")[0].record.kept_volumes == 150 - 3 - 2


def test_the_summary_counts_the_runs_and_names_the_failures(study):
    write_run(study.dataset)
    options = {"atlas": study.atlas, "model": "none"}
    assert bids_app.run_participant(study.dataset, study.output, **options).analysed == 1
    write_run(study.dataset, "sub-02_task-rest", seed=2)
    write_run(study.dataset, "sub-03_task-rest").write_text("no image")
    summary = bids_app.run_participant(study.dataset, study.output, **options)
    assert (summary.analysed, summary.skipped, [*summary.failures]) == (1, 1, ["sub-03_task-rest"])
    first, second = repr(summary).splitlines()
    assert first.startswith("1 run analysed, 1 already done, 1 failed.")
    assert "sub-03_task-rest" in second
    assert "damaged" in second


def test_many_failures_are_shown_briefly():
    failures = {f"sub-{number}": "why\ntraceback" for number in range(40)}
    lines = repr(ParticipantSummary(0, 0, failures, Path("out"))).splitlines()
    assert lines[1:] == [*(f"  sub-{n}: why" for n in range(5)), "  and 35 more in `failures`"]


def test_a_table_is_not_taken_in_place_of_a_file(tmp_path):
    with pytest.raises(bids_app.InputError, match="participants_file: a path is needed"):
        bids_app.run_participant(tmp_path, tmp_path / "out", participants_file=pd.DataFrame())
