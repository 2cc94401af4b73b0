"""Differences in acquisition that withhold a test, or that are named beside it."""

import json
from dataclasses import replace

import numpy as np
import pytest

from bids_app.measures import Measure
from bids_app.reports.group_figures import GroupFigures
from tests.cohorts import make_people
from tests.workflows.group_studies import PARCELS, build, result, run

BETAS = Measure("beta", "parcels", ("go",), "beta", "", against_zero=True, feature="trials")


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr(GroupFigures, "of_cohort", lambda *_: {})
    monkeypatch.setattr(GroupFigures, "of_measure", lambda *_: {})


def cohort_entry(study):
    return json.loads((study.output / "group/diagnosis/analysis.json").read_text())["Cohorts"][0]


def betas(person):
    noise = np.random.default_rng(person.Index).normal(size=PARCELS)
    return {"go": noise + 3 + 5 * (person.diagnosis == "autism")}


def test_one_incomparable_run_withholds_the_contrast_but_not_the_test_against_zero(
    tmp_path, capsys
):
    def outputs(person):
        reason = "the series were standardised" if person.Index == 5 else None
        return {"outputs": [(replace(BETAS, incomparable=reason), betas(person))]}

    study, _ = build(tmp_path, make_people(16), facts=outputs)
    assert run(study) == 0
    tests = result(study, "parcels.tsv", measure="beta")
    assert len(tests) == PARCELS and tests["level"].isna().all()
    assert "Not tested: beta, as the series were standardised." in capsys.readouterr().err


def test_trials_that_last_longer_in_one_group_are_named(tmp_path, capsys):
    def outputs(person):
        seconds = {"go": 0.75 if person.diagnosis == "autism" else 0.6, "stop": 0.5}
        return {"outputs": [(BETAS, betas(person))], "trial_seconds": seconds}

    study, _ = build(tmp_path, make_people(16), facts=outputs)
    assert run(study) == 0
    assert cohort_entry(study)["TrialDurations"] == {"go": {"control": 0.6, "autism": 0.75}}
    sentence = "'go' trials goes with diagnosis (0.60 s in control and 0.75 s in autism)"
    warning, verdict = (line for line in capsys.readouterr().err.splitlines() if sentence in line)
    assert warning.startswith("warning") and "with reservations" in verdict
