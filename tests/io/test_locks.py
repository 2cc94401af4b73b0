import errno
import fcntl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bids_app.io.atomic import locked


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP])
def test_jobs_take_turns_on_a_file_system_without_locks(tmp_path, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, "no locks here")

    def add_one(_):
        with locked(tmp_path / ".lock"):
            count = int(counter.read_text())
            time.sleep(0.01)
            counter.write_text(str(count + 1))

    monkeypatch.setattr(fcntl, "flock", refuse)
    counter = tmp_path / "count"
    counter.write_text("0")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(add_one, range(6)))
    assert counter.read_text() == "6"
