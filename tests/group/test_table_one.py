"""`table1.tsv` and `edge_counts.tsv`, against SciPy and statsmodels on the people's own table."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pytest import approx
from scipy import stats

from bids_app.stats.balance import compare_independent
from bids_app.stats.design import Term
from tests.cohorts import Study, make_matrices, make_parcels, make_people
from tests.group.studies import (
    build,
    no_report,  # noqa: F401
    pair,
    result,
    run,
)

pytestmark = pytest.mark.usefixtures("no_report")


def first_rows(study, analysis, against):
    table = result(study, "table1.tsv", analysis, against=against)
    return table.set_index("variable")


def split(people, column, by):
    return [own[column] for _, own in people.groupby(by)]


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    people = make_people(48)
    people["arm"] = np.repeat(["control", "high", "low"], 16)
    people.loc[[1, 3, 5, 7, 9, 11, 12], "mean_fd"] = 0.9
    shifts = {"control": 0, "autism": pair(0, 1, 1) - pair(0, 2, 1)}
    folder = tmp_path_factory.mktemp("table")
    study, _ = build(folder, people, lambda person: {"shift": shifts[person.diagnosis]})
    return study, people[people["mean_fd"] < 0.5]


def test_two_groups_and_those_left_out(cohort):
    study, people = cohort
    assert run(study) == 0
    rows = first_rows(study, "diagnosis", "diagnosis")
    for name in ("age", "mean_fd"):
        autism, control = split(people, name, "diagnosis")
        welch = stats.ttest_ind(autism, control, equal_var=False)
        found = rows.loc[name, ["statistic", "df", "p"]].tolist()
        assert found == approx([welch.statistic, welch.df, welch.pvalue])
    assert rows.at["mean_fd", "group: autism"].startswith(f"{autism.mean():.2f}"[:3])
    ages = split(people, "age", "diagnosis")[1]
    assert rows.at["age", "group: control"] == f"{ages.mean():.1f} ({ages.std():.1f})"
    by_sex, by_site = (pd.crosstab(people[name], people["diagnosis"]) for name in ("sex", "site"))
    assert rows.at["sex", "p"] == approx(stats.fisher_exact(by_sex).pvalue)
    assert rows.at["site", "p"] == approx(stats.chi2_contingency(by_site).pvalue)
    assert rows.loc["left_out", ["group: autism", "group: control"]].tolist() == [
        "6 (25%)",
        "1 (4%)",
    ]
    assert rows.at["left_out", "p"] == approx(stats.fisher_exact([[6, 18], [1, 23]]).pvalue)
    assert "minutes" not in rows.index

    edges = result(study, "edges.tsv.gz", measure="pearsoncorrelation", band="low").query(
        "q < 0.05"
    )
    counts = result(study, "edge_counts.tsv", measure="pearsoncorrelation", band="low")
    ends = edges.melt(["t"], ["source", "target"]).groupby("value")["t"]
    assert counts.set_index("parcel")["significant"].to_dict() == ends.size().to_dict()
    assert (
        counts.set_index("parcel")["increases"].to_dict()
        == ends.agg(lambda t: sum(t > 0)).to_dict()
    )


def test_several_levels_and_a_subset_that_leaves_nobody_out(cohort):
    study, people = cohort
    assert run(study, "--contrast", "arm", "--where", "mean_fd<0.5") == 0
    rows = first_rows(study, "arm", "arm")
    found = rows.loc["age", ["statistic", "p"]].tolist()
    assert found == approx(list(stats.f_oneway(*split(people, "age", "arm"))))
    assert "left_out" not in set(result(study, "table1.tsv", "arm")["variable"])


def test_a_continuous_contrast(cohort):
    study, people = cohort
    assert run(study, "--contrast", "age") == 0
    rows = first_rows(study, "age", "age")
    found = rows.loc["mean_fd", ["statistic", "p"]].tolist()
    assert found == approx(list(stats.pearsonr(people["age"], people["mean_fd"])))
    by_sex = stats.ttest_ind(*split(people, "age", "sex"), equal_var=False)
    assert rows.at["sex", "p"] == approx(by_sex.pvalue)
    assert rows.at["site", "p"] == approx(stats.f_oneway(*split(people, "age", "site")).pvalue)


def test_an_interaction(cohort):
    study, people = cohort
    assert run(study, "--contrast", "diagnosis:age") == 0
    model = smf.ols("mean_fd ~ diagnosis * age", people).fit()
    rows = first_rows(study, "diagnosis_age", "diagnosis:age")
    assert rows.at["mean_fd", "p"] == approx(model.pvalues.iloc[-1])


def test_twins_count_as_one_family(tmp_path):
    families = make_people(12).assign(family_id=range(12))
    people = families.loc[families.index.repeat(2)].reset_index(drop=True)
    people["participant_id"] = make_people(24)["participant_id"]
    study, _ = build(tmp_path, people)
    assert run(study, "--covariates") == 0
    of_families = stats.ttest_ind(*split(families, "age", "diagnosis"))
    rows = first_rows(study, "diagnosis", "diagnosis")
    assert rows.loc["age", ["statistic", "df", "p"]].tolist() == approx(
        [of_families.statistic, 10, of_families.pvalue]
    )


def test_visits_are_paired_and_people_count_once(tmp_path):
    people, rng = make_people(12).drop(columns="mean_fd"), np.random.default_rng(0)
    study, motion = Study.start(tmp_path, people, make_parcels(8)), rng.uniform(0.1, 0.4, (12, 2))
    for label, own in zip(people["participant_id"], motion, strict=True):
        for session, mean_fd in zip(("pre", "post"), own, strict=True):
            study.store(f"{label}_ses-{session}_task-rest", make_matrices(rng, 8), mean_fd=mean_fd)
    assert run(study, "--within", "session", "--contrast", "diagnosis") == 0
    tests = result(study, "table1.tsv", "diagnosis_session", variable="mean_fd").set_index(
        "against"
    )
    people["mean"], people["change"] = motion.mean(axis=1), motion[:, 1] - motion[:, 0]
    expected = {
        "session": stats.ttest_rel(motion[:, 1], motion[:, 0]),
        "diagnosis": stats.ttest_ind(*split(people, "mean", "diagnosis"), equal_var=False),
        "diagnosis:session": stats.ttest_ind(*split(people, "change", "diagnosis")),
    }
    assert tests["p"].to_dict() == approx({name: test.pvalue for name, test in expected.items()})
    sexes = result(study, "table1.tsv", "diagnosis_session", variable="sex")
    assert sum(int(cell.split()[0]) for cell in sexes["everyone"]) == 12
    assert sexes["against"].dropna().tolist() == ["diagnosis"]


def test_sparse_counts_get_the_p_of_permuted_labels():
    sites, groups = np.repeat([0, 1, 2], [5, 4, 3]), np.array([0, 0, 0, 0, 1, 1, 1, 1, 0, 1, 1, 1])

    def chi2(order):
        return stats.chi2_contingency(stats.contingency.crosstab(sites, order).count).statistic

    exact = stats.permutation_test(
        (np.flatnonzero(groups == 0), np.flatnonzero(groups == 1)),
        lambda first, second: chi2(np.isin(np.arange(12), second)),
        alternative="greater",
    )
    found = compare_independent(Term("site", sites, True), Term("group", groups, True), 0)
    assert found.p == approx(exact.pvalue, abs=0.015)
