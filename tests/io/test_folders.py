from pathlib import Path

import pytest

from bids_app.errors import InputError
from bids_app.io.atomic import holds_result, listed_files, publishing
from tests.builders import contents


def publish(folder, *names, outdated=()):
    with publishing(folder, "done.json", lambda: listed_files(folder, outdated)) as staging:
        for name in (*names, "done.json"):
            (staging / name).write_text(str(names))


def test_a_new_result_replaces_the_old_one_and_keeps_the_users_files(tmp_path):
    folder = tmp_path / "result"
    assert not holds_result(folder, "done.json")
    publish(folder, "a")
    (folder / "notes").write_text("mine")
    (tmp_path / "outside").write_text("mine")
    publish(folder, "b", outdated=["a", "../outside"])
    assert holds_result(folder, "done.json")
    assert sorted(contents(tmp_path)) == ["outside", "result/b", "result/done.json", "result/notes"]


def test_an_interruption_leaves_the_old_result_and_no_new_folder(tmp_path):
    publish(tmp_path / "old", "a")
    before = contents(tmp_path)
    for name in ("old", "new"):
        with pytest.raises(KeyboardInterrupt), publishing(tmp_path / name, "done.json") as staging:
            (staging / "a").write_text("half")
            raise KeyboardInterrupt
    assert contents(tmp_path) == before
    assert [path.name for path in tmp_path.iterdir()] == ["old"]


def test_a_kill_while_files_move_leaves_a_folder_that_is_ours_and_unfinished(tmp_path, monkeypatch):
    def move_one(self, target, move=Path.replace):
        if (tmp_path / "a").exists():
            raise KeyboardInterrupt
        move(self, target)

    monkeypatch.setattr(Path, "replace", move_one)
    with pytest.raises(KeyboardInterrupt):
        publish(tmp_path, "a", "b")
    assert not holds_result(tmp_path, "done.json")


def test_someone_elses_folder_is_refused(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(InputError, match="holds other files"):
        holds_result(tmp_path, "done.json")
    with pytest.raises(InputError, match="holds other files"):
        holds_result(tmp_path, "notes", is_ours=lambda path: path.read_text() == "ours")
    with pytest.raises(InputError, match="is a file"):
        holds_result(tmp_path / "notes", "done.json")
