import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import pytest

from bids_app.errors import InputError
from bids_app.io.processes import run_jobs
from bids_app.store.record import DamagedRun

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


def test_jobs_share_the_processes_and_report_once_each():
    finished = []
    jobs = {key: lambda key=key: (key * 2, os.getpid()) for key in "abc"}
    results = run_jobs(jobs, 2, lambda: finished.append(True))
    assert {key: text for key, (text, _) in results.items()} == {"a": "aa", "b": "bb", "c": "cc"}
    assert len({pid for _, pid in results.values()} - {os.getpid()}) == 2
    assert len(finished) == 3


def test_an_error_arrives_as_it_was_raised_and_stops_the_other_jobs():
    def fail():
        raise DamagedRun(Path("matrix.h5"))

    others = multiprocessing.active_children()
    with pytest.raises(DamagedRun) as raised:
        run_jobs({"slow": lambda: time.sleep(600), "failing": fail}, 2)
    assert str(raised.value) == str(DamagedRun(Path("matrix.h5")))
    assert set(multiprocessing.active_children()) <= set(others)


def test_a_killed_worker_is_an_error_with_a_remedy():
    with pytest.raises(InputError, match=r"exit code -9.*lower --nprocs"):
        run_jobs({"killed": lambda: os.kill(os.getpid(), signal.SIGKILL)}, 2)
