import os
from functools import partial

import numpy as np
import pytest

from bids_app.cli.app import build_parser, main
from bids_app.participant.scheduling import Scheduler, read_plugin
from tests.builders import SHAPE, write_run


def note_process(path):
    path.write_text(str(os.getpid()))


def processes_used(scheduler, folder):
    tasks = {str(n): partial(note_process, folder / f"{n}.pid") for n in range(4)}
    assert scheduler.run(tasks, lambda *_: None) == {}
    return len({path.read_text() for path in folder.glob("*.pid")})


@pytest.mark.parametrize(("memory_mb", "workers"), [(None, 3), (2000, 2), (100, 1)])
def test_a_memory_limit_bounds_the_workers(tmp_path, memory_mb, workers):
    assert processes_used(Scheduler(3, memory_mb=memory_mb), tmp_path) == workers


def test_fmripreps_usual_plugin_file_is_accepted_with_its_limits(tmp_path):
    arguments = "{maxtasksperchild: 1, memory_gb: 2, n_procs: 16, raise_insufficient: false}"
    (tmp_path / "plugin.yml").write_text(f"plugin: LegacyMultiProc\nplugin_args: {arguments}")
    assert processes_used(Scheduler(1, plugin=read_plugin(tmp_path / "plugin.yml")), tmp_path) == 2


@pytest.mark.parametrize(
    "flags",
    [
        "--n_cpus 3 --mem_mb 8000 --skip_bids_validator",
        "--nthreads=3 --mem 8G --skip-bids-validation",
    ],
)
def test_other_bids_apps_flags_are_accepted(tmp_path, flags):
    args = build_parser().parse_args([str(tmp_path), "out", "participant", *flags.split()])
    assert (args.nprocs, args.mem_mb, args.skip_bids_validation) == (3, 8000, True)


@pytest.mark.parametrize(("features", "workers"), [([], 2), (["--features", "regional"], 1)])
def test_the_memory_limit_allows_for_the_voxels_that_a_feature_keeps(
    study, monkeypatch, features, workers
):
    mask = np.ones(SHAPE, np.uint8)
    mask[:2] = 0
    write_run(study.dataset, mask=mask)
    write_run(study.dataset, "sub-02_task-rest").write_text("no image")
    used, run = [], Scheduler.run
    monkeypatch.setattr(Scheduler, "run", lambda self, *rest: used.append(self) or run(self, *rest))
    flags = ["--atlas", study.atlas, "--model", "none", "--nprocs", 2, "--mem-mb", 1800, *features]
    assert main([*map(str, (study.dataset, study.output, "participant", *flags))]) == 1
    assert used[0].workers == workers
    assert used[0].voxels_mb == pytest.approx(4e-6 * 150 * mask.sum() if features else 0)
