from bids_app.families.rtgmff import demo as regional_demo
from bids_app.store.stored import find_stored
from tests.trainees import tools
from tests.validator import assert_valid_bids


def test_the_demo_trains_a_model_that_tells_new_patients_apart(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(regional_demo, "TRAINING_PEOPLE", range(1, 11))
    monkeypatch.setattr(regional_demo, "NEW_PEOPLE", range(101, 109))
    assert tools("demo", tmp_path, "--system", "rtgmff", "--nprocs", 1) == 0
    assert "tiny text encoder with random weights" in capsys.readouterr().err
    scores = [run.prediction()["Score"] for run in find_stored(tmp_path / "mbbn")]
    assert min(scores[1::2]) > max(scores[::2])
    assert "than the reference cohort" in (tmp_path / "mbbn" / "sub-101.html").read_text()
    assert "Regional measures" in (tmp_path / "mbbn/group/group/report.html").read_text()
    assert_valid_bids(tmp_path / "mbbn")
