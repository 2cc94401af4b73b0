"""The verdict on planted effects and planted flaws, as data."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bids_app.families.mbbn.portable.description import ATTENTION
from bids_app.features.correlation import CORRELATION
from bids_app.group.cohort_checks import HEAD_MOTION
from bids_app.group.result import load_group
from bids_app.group.verdict import judge, with_verdicts
from bids_app.group.workflow import run_group
from bids_app.store.group_tables import Tables
from bids_app.store.verdict import Check, CorrectedP
from tests.cohorts import make_people
from tests.group.comparisons import with_smallest_q, with_two_measures
from tests.group.studies import build, no_report, pair  # noqa: F401

pytestmark = pytest.mark.usefixtures("no_report")


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Autistic people differ at one edge, move more, and are 7 of the 8 who move too much."""
    people = make_people(48).assign(arm=np.repeat(["control", "first", "second"], 16))
    is_autistic = people["diagnosis"] == "autism"
    people["mean_fd"] = people["mean_fd"] / 2 + 0.06 * is_autistic
    people.loc[[0, 1, 3, 5, 7, 9, 11, 13], "mean_fd"] = 0.9
    folder = tmp_path_factory.mktemp("verdict")
    study, _ = build(folder, people, lambda p: {"shift": pair(0, 1, 0.5) * is_autistic[p.Index]})
    return study, people[people["mean_fd"] < 0.5]


def analyse(study, **options):
    return run_group(
        study.dataset, study.output, permutations=0, nprocs=1, overwrite=True, **options
    )


def statuses(verdict):
    return {check.name: check.status for check in verdict.checks}


def test_motion_and_those_left_out_are_reservations(cohort):
    study, people = cohort
    result = analyse(study)
    checks = {check.name: check for check in result.verdict.checks}
    assert result.verdict.outcome == "reservations"
    assert [name for name in checks if checks[name].is_against] == ["Motion", "People left out"]
    autism, control = (group["mean_fd"] for _, group in people.groupby("diagnosis"))
    t = stats.ttest_ind(autism, control, equal_var=False).statistic
    means = f"{autism.mean():.3f} mm in autism and {control.mean():.3f} mm in control"
    assert f"{means}; t = {t:.1f}, p = " in checks["Motion"].finding
    assert (
        "Of the 8 people left out, 7 are in the autism group" in checks["People left out"].finding
    )


def test_the_verdict_is_stored_and_is_what_its_tables_give(cohort):
    result = analyse(cohort[0])
    (stored,) = json.loads((result.folder / "analysis.json").read_text())["Verdicts"]
    assert (stored["Level"], stored["Outcome"]) == ("autism", "reservations")
    assert {check["Name"]: check["Status"] for check in stored["Checks"]} == statuses(
        result.verdict
    )
    assert load_group(result.folder).verdict == result.verdict
    (again,) = with_verdicts(replace(result.analysis, verdicts=())).verdicts
    assert again.strongest.p == pytest.approx(result.verdict.strongest.p)
    assert replace(again, strongest=result.verdict.strongest) == result.verdict


def test_motion_that_differs_and_is_not_adjusted_for_is_a_doubt(cohort):
    verdict = analyse(cohort[0], covariates=[]).verdict
    assert (verdict.outcome, statuses(verdict)["Motion"]) == ("doubtful", "doubt")


def test_matched_groups_pass(tmp_path):
    people = make_people(14).loc[np.repeat(range(14), 2)].reset_index(drop=True)
    people[["participant_id", "diagnosis"]] = make_people(28)[["participant_id", "diagnosis"]]
    study, _ = build(tmp_path, people, lambda p: {"shift": pair(0, 1, 0.5) * (p.Index % 2)})
    verdict = analyse(study).verdict
    assert verdict.outcome == "supported"
    assert [statuses(verdict)[name] for name in ("Motion", "Replication")] == ["passed", "note"]


def test_a_rare_level_and_columns_named_like_the_tables_own_rows(tmp_path):
    people = make_people(24).assign(people=np.arange(24) / 2, left_out=np.arange(24) % 5 / 2)
    people.loc[23, "diagnosis"] = "rare"
    result = analyse(build(tmp_path, people)[0], add_covariates=["people", "left_out"])
    table = result.tables.table1.set_index("variable")["everyone"]
    assert table[["people", "people_value", "left_out"]].tolist() == ["23", "5.5 (3.4)", "1 (4%)"]


def test_each_level_has_a_verdict_and_the_f_test_is_corrected(cohort):
    result = analyse(cohort[0], contrast="arm", alpha=0.0001)
    outcomes = {verdict.level: verdict.outcome for verdict in result.verdicts}
    assert outcomes == {"first": "no effect", "second": "no effect"}
    assert result.verdict.strongest.p == min(verdict.strongest.p for verdict in result.verdicts)
    tests = pd.read_csv(result.folder / "omnibus.tsv.gz", sep="\t")
    sets = tests.groupby(["measure", "unit", tests["band"] == "broadband"]).ngroups
    omnibus = result.analysis.cohort().omnibus
    assert (omnibus.p, omnibus.sets) == pytest.approx((min(tests["q"].min() * sets, 1), sets))


def test_a_result_has_to_outweigh_all_the_sets_of_tests():
    """Edges, parcels and networks, each in the bands and in broadband, are six sets."""
    verdicts = [judge(with_smallest_q([q, 1])) for q in (0.06, 0.009, 0.008)]
    assert [verdict.outcome for verdict in verdicts] == ["no effect", "chance", "supported"]
    assert verdicts[1].strongest == CorrectedP(6 * 0.009, 6)


def test_without_any_test_there_is_no_claim():
    analysis = replace(with_smallest_q([0, 1]).analysis, tables=Tables())
    verdict = judge(analysis.comparison())
    assert (verdict.outcome, verdict.strongest) == ("untested", None)


@pytest.mark.parametrize(("r", "status"), [([0.03, 0.4], "note"), ([0.2, 0.4], "passed")])
def test_half_cohorts_pass_only_if_each_measure_with_an_effect_agrees(r, status):
    summary = {"significant": 30, "half_cohort_r": r, "survive_cuts": np.nan}
    checks = judge(with_two_measures(1e-9, summary=summary)).checks
    (check,) = (check for check in checks if check.name == "Half cohorts")
    assert check.status == status
    assert f"{ATTENTION.title} ({r[0]:.2f} low); correlation (0.40 low)" in check.advice


def test_a_strong_measure_does_not_vouch_for_a_weak_one():
    assert statuses(judge(with_two_measures(0.04)))["Weaker results"] == "note"
    assert "Weaker results" not in statuses(judge(with_two_measures(0.001)))


@pytest.mark.parametrize(("share", "status"), [(0.85, "reservation"), (0.1, "note"), (0.01, None)])
def test_edges_that_correlate_with_motion_are_checked(share, status):
    comparison = with_two_measures(1e-9, quality={"motion_share": [0, share]})
    verdict = judge(comparison, [Check(HEAD_MOTION, "passed", "")])
    assert statuses(verdict).get("Edges and motion") == status


@pytest.mark.parametrize(("p", "status"), [([0.5, 0.001], "reservation"), (0.001, "passed")])
def test_a_replication_passes_only_if_the_leading_measures_hold(p, status):
    comparison = with_two_measures(1e-9, replication={"edges": 5, "p": p, "cohens_d": 1})
    assert statuses(judge(comparison))["Replication"] == status


@pytest.mark.parametrize(
    ("edge_q", "differing", "q", "evidence"),
    [
        ([0, 1], 0, 0.5, "none"),
        ([0, 1], 1, 0.001, "lone"),
        ([0, 1], 5, 0.04, "weak"),
        ([0, 1], 5, 0.001, "several"),
        ([0.5, 0.5], 2, 0.001, "no effect"),
        ([0.5, 0.001], 2, 0.001, "no effect"),
    ],
)
def test_a_difference_between_bands_is_no_more_than_its_evidence(edge_q, differing, q, evidence):
    verdict = judge(with_smallest_q(edge_q, differing, q))
    assert verdict.band_specificity[CORRELATION.name].evidence == evidence
