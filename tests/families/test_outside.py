"""A family from outside the package is trained, run and evaluated, and shared code names none."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import bids_app
from bids_app.models import registry
from tests.builders import read_tsv
from tests.families import autoregression
from tests.families.cases import Case
from tests.families.contract import ANALYSED, TRAINED_ON
from tests.reports.citations import read_citation
from tests.trainees import tools

ROOT = Path(bids_app.__file__).parent


@pytest.fixture(autouse=True)
def restored_registry(monkeypatch):
    monkeypatch.setattr(registry, "FAMILIES", dict(registry.FAMILIES))
    registry._entry_points.cache_clear()
    yield
    registry._entry_points.cache_clear()


@pytest.fixture
def study(studies):
    return studies(Case.write_runs, ())


def test_a_registered_forecaster_is_trained_run_and_tested_on_new_people(study, tmp_path):
    bids_app.register_family("ar", autoregression.FAMILY)
    model = bids_app.train(study.output, tmp_path / "model", family="ar")
    slope = registry.load_model(model).slope.item()
    assert slope == pytest.approx(0.5, abs=0.05)  # That of the simulation.

    out, people = tmp_path / "out", {"participant_label": ANALYSED, "nprocs": 1}
    bids_app.run_participant(study.dataset, out, atlas=study.flags[1], model=model, **people)
    runs = bids_app.find_stored(out)
    np.testing.assert_allclose(
        runs[0].values("next", "next"), slope * runs[0].series()[-1:], atol=1e-3
    )
    assert "<h3>The next volume of 18 parcels</h3>" in (out / f"{ANALYSED[0]}.html").read_text()

    folder = bids_app.evaluate(out, tmp_path / "evaluation", model=model)
    summary = json.loads((folder / "evaluation.json").read_text())
    assert (summary["people"], summary["seen_people"]) == (len(ANALYSED) - 1, 1)
    series = [run.series() for run in runs if f"sub-{run.participant}" not in TRAINED_ON]
    skills = [1 - np.mean((x[1:] - slope * x[:-1]) ** 2) / np.mean(x[1:] ** 2) for x in series]
    metrics = read_tsv(folder / "metrics.tsv").set_index("method")
    assert metrics.loc["model", "value"] == pytest.approx(np.mean(skills), abs=1e-4)
    assert "applied unchanged to 10 people" in read_citation(folder)


def test_the_commands_cross_validate_the_family_of_an_entry_point(study, tmp_path, monkeypatch):
    metadata = tmp_path / "site" / "ar-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: ar\nVersion: 1.0\n")
    entry = f"[mbbn.families]\nar = {autoregression.__name__}:FAMILY\n"
    (metadata / "entry_points.txt").write_text(entry)
    monkeypatch.syspath_prepend(metadata.parent)
    registry._entry_points.cache_clear()

    flags = ["--family", "ar", "--folds", 2, "--epochs", 30, "--compare", "halved"]
    assert tools("evaluate", study.output, *flags, "--out", tmp_path / "e") == 0
    metrics = read_tsv(tmp_path / "e" / "metrics.tsv").set_index("method")
    # With a true slope of 1/2, a slope b has a skill of b - b^2.
    expected = {"model": 0.25, "halved": 0.1875, "last value": 0}
    assert metrics["value"].to_dict() == pytest.approx(expected, abs=0.04)
    assert (metrics["difference_low"].dropna() > 0).all() and (metrics["n"] == 12).all()
    summary = json.loads((tmp_path / "e" / "evaluation.json").read_text())
    assert summary["recipe"]["pretrain_epochs"] == 30
    assert "last value" in (tmp_path / "e" / "report.html").read_text()


def test_a_built_in_family_cannot_be_replaced():
    with pytest.raises(bids_app.InputError, match="another name"):
        bids_app.register_family("bnt", autoregression.FAMILY)


def test_shared_code_names_no_family():
    """`portable` is also the shipped model's name, and `published` a word."""
    names = [name.replace("-", ".?") for name in registry._BUILT_IN - {"portable", "published"}]
    pattern = re.compile(rf"\b({'|'.join(names)}|bold-cast|ps-net)\b|bids_app\.families", re.I)
    # The package's `__init__.py` lists the public functions of single families.
    allowed = ("families/", "models/registry.py", "__init__.py")
    files = (path for path in ROOT.rglob("*") if path.suffix in (".py", ".html", ".js", ".toml"))
    naming = [
        f"{name}: {match[0]}"
        for path in files
        if not (name := path.relative_to(ROOT).as_posix()).startswith(allowed)
        and (match := pattern.search(path.read_text()))
    ]
    assert naming == []
