"""What the group report says of planted effects and planted flaws."""

import html
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bids_app.families.mbbn.portable.description import ATTENTION
from bids_app.features.correlation import CORRELATION
from bids_app.reports.group.cohort_checks import HEAD_MOTION, Check
from bids_app.reports.group.comparison import Comparison
from bids_app.reports.group.figures import GroupFigures
from bids_app.reports.group.findings import (
    Findings,
    band_differences,
    describe_bands,
    summarise_bands,
)
from bids_app.reports.group.verdict import judge
from tests.cohorts import make_people
from tests.group.studies import build, pair, result, run

BOTH = {"measure": [ATTENTION.name, CORRELATION.name], "band": "low"}


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr(GroupFigures, "of_cohort", lambda *_: {})
    monkeypatch.setattr(GroupFigures, "of_measure", lambda *_: {})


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


def first_screen(study, *flags):
    assert run(study, "--analysis-name", "this", "--overwrite", *flags) == 0
    page = (study.output / "group/this/report.html").read_text()
    answer = re.search(r'<section class="answer">.*?</section>', page, re.DOTALL)[0]
    return " ".join(html.unescape(re.sub("<[^>]*>", "", answer)).split())


def test_motion_and_those_left_out_are_reservations_on_the_first_screen(cohort):
    study, people = cohort
    text = first_screen(study)
    autism, control = (own["mean_fd"] for _, own in people.groupby("diagnosis"))
    t = stats.ttest_ind(autism, control, equal_var=False).statistic
    assert "More than chance, but with reservations." in text
    assert f"differ in head motion ({autism.mean():.3f} mm in autism and " in text
    assert f"{control.mean():.3f} mm in control; t = {t:.1f}, p = " in text
    assert "Of the 8 people left out, 7 are in the autism group" in text
    assert re.search(r"ultralow .under 0.05\d Hz., low .0.05\d to 0.1\d\d Hz", text)


def test_motion_that_differs_and_is_not_adjusted_for_is_a_doubt(cohort):
    assert "Doubtful: the effect may have another cause." in first_screen(cohort[0], "--covariates")


def test_matched_groups_pass(tmp_path):
    people = make_people(14).loc[np.repeat(range(14), 2)].reset_index(drop=True)
    people[["participant_id", "diagnosis"]] = make_people(28)[["participant_id", "diagnosis"]]
    study, _ = build(tmp_path, people, lambda p: {"shift": pair(0, 1, 0.5) * (p.Index % 2)})
    text = first_screen(study)
    assert "More than chance, and no check fails." in text
    assert "There was no replication in an independent cohort." in text


def test_a_rare_level_and_columns_named_like_the_tables_own_rows(tmp_path):
    people = make_people(24).assign(people=np.arange(24) / 2, left_out=np.arange(24) % 5 / 2)
    people.loc[23, "diagnosis"] = "rare"
    study, _ = build(tmp_path, people)
    first_screen(study, "--add-covariates", "people", "left_out")
    table = result(study, "table1.tsv", "this").set_index("variable")["everyone"]
    assert table[["people", "people_value", "left_out"]].tolist() == ["23", "5.5 (3.4)", "1 (4%)"]


def test_several_levels_lead_with_the_f_test_and_each_has_a_verdict(cohort):
    text = first_screen(cohort[0], "--contrast", "arm", "--alpha", 0.0001)
    assert text.startswith("Findings The F test of all levels at once shows no effect")
    assert text.count("Whether to believe it: No effect is shown.") == 2


def with_smallest_q(edge_q, differing, differing_q=0.001):
    """A comparison with one test in each set, where so many edges differ between two bands."""
    where = {"measure": CORRELATION.name, "band": ["low", "broadband"]}
    differences = {"unit": "edge", "tests": 10005, "significant": [differing, 0]}
    differences |= {"source": "a", "target": "b", "q": [differing_q, 1]}
    tables = dict.fromkeys(("summary", "spectrum_tests", "replication", "quality"), pd.DataFrame())
    tables |= {name: pd.DataFrame(where | {"q": 0.9}) for name in ("parcels", "networks")}
    tables["top_edges"] = pd.DataFrame(where | {"q": edge_q})
    rows = pd.DataFrame(where | differences)
    tables["further_tests"] = pd.concat([rows, rows.assign(unit="parcel", significant=0, q=1)])
    entry = {"LeadingMeasures": [], "Levels": {"autism": ""}, "People": 20}
    return Comparison("autism", tables, [CORRELATION], entry, {"alpha": 0.05})


def standings(comparison, *cohort_checks):
    return {check.name: check.standing for check in judge(comparison, cohort_checks).checks}


def with_two_measures(attention_q, **tables):
    """Correlation has a strong effect in the low band, and attention one with this q."""
    of = with_smallest_q([1e-9, 1], 0)
    attention = pd.DataFrame({"measure": [ATTENTION.name], "band": "low", "q": attention_q})
    tables = {n: pd.DataFrame(BOTH | columns) for n, columns in tables.items()}
    tables["top_edges"] = pd.concat([attention, of.tables["top_edges"]])
    entry = of.entry | {"LeadingMeasures": BOTH["measure"]}
    settings = {"alpha": 0.05, "permutations": 0}
    return Comparison("autism", of.tables | tables, [ATTENTION, CORRELATION], entry, settings)


@pytest.mark.parametrize(("r", "standing"), [([0.03, 0.4], "note"), ([0.2, 0.4], "passed")])
def test_half_cohorts_pass_only_if_each_measure_with_an_effect_agrees(r, standing):
    summary = {"significant": 30, "half_cohort_r": r, "survive_cuts": np.nan}
    of = with_two_measures(1e-9, summary=summary)
    (check,) = (check for check in judge(of, []).checks if check.name == "Half cohorts")
    assert check.standing == standing
    assert f"attention ({r[0]:.2f} low); correlation (0.40 low)" in check.advice


def test_the_headline_says_when_the_effect_is_also_that_of_the_session():
    of = with_smallest_q([0, 1], 0)
    entry = {"Covariates": [], "CovariatesNotFound": [], "Meanings": {"autism": None}}
    entry |= {"ModeratedChanges": ["site:session"], "ConfoundedWithSession": True}
    tables = {"table1": pd.DataFrame(columns=["variable"])}
    text = Findings(
        replace(of, tables=tables, entry=entry, settings={"contrast": "drug"})
    ).adjustment()
    assert text.startswith("adjusted for site:session. As drug changes with the session")
    assert "its effect is also that of the session" in text


def test_a_strong_measure_does_not_vouch_for_a_weak_one():
    assert standings(with_two_measures(0.04))["Weaker results"] == "note"
    assert "Weaker results" not in standings(with_two_measures(0.001))


@pytest.mark.parametrize(
    ("share", "standing"), [(0.85, "reservation"), (0.1, "note"), (0.01, None)]
)
def test_edges_that_correlate_with_motion_are_checked(share, standing):
    of = with_two_measures(1e-9, quality={"motion_share": [0, share]})
    assert standings(of, Check(HEAD_MOTION, "passed", "")).get("Edges and motion") == standing


@pytest.mark.parametrize(("p", "standing"), [([0.5, 0.001], "reservation"), (0.001, "passed")])
def test_a_replication_passes_only_if_the_leading_measures_hold(p, standing):
    of = with_two_measures(1e-9, replication={"edges": 5, "p": p, "cohens_d": 1})
    assert standings(of)["Replication"] == standing


@pytest.mark.parametrize(
    ("differing", "q", "evidence"),
    [(0, 0.5, "none"), (1, 0.001, "lone"), (5, 0.04, "weak"), (5, 0.001, "several")],
)
def test_a_difference_between_bands_is_no_more_than_its_evidence(differing, q, evidence):
    of = with_smallest_q([0, 1], differing, q)
    assert band_differences(of, CORRELATION).evidence == evidence
    assert ("frequency-specific" in describe_bands(of, CORRELATION)) == (evidence == "several")
    extent = {"lone": "at a single edge (a and b)", "several": "in 5 of 20,010 edge tests"}
    expected = f"The effect differs between bands for correlation {extent.get(evidence)}."
    assert summarise_bands(of) == [expected] * (evidence in extent)


def test_only_an_effect_in_a_band_can_be_frequency_specific():
    def sentence(*edge_q):
        return describe_bands(with_smallest_q(edge_q, 2), CORRELATION)

    assert "frequency-specific, as it differs between two bands, in 2 of 20,010" in sentence(0, 1)
    for without in (sentence(0.5, 0.5), sentence(0.5, 0.001)):
        assert "may be chance" in without and "frequency-specific" not in without


def test_a_result_has_to_outweigh_all_the_sets_of_tests():
    """Edges, parcels and networks, each in the bands and in broadband, are six sets."""
    assert judge(with_smallest_q([0.009, 1], 0), []).words == "What was found may be chance"
    assert judge(with_smallest_q([0.008, 1], 0), []).words.startswith("More than chance")
