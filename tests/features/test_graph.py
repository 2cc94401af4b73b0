"""`--features graph` against networkx, and its group tests against statsmodels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.stats import false_discovery_control

import bids_app
from bids_app.features.correlation import CORRELATION
from bids_app.features.graph.feature import DENSITIES, GLOBAL, NODAL, OVERALL, graph_outputs
from bids_app.group.verdict import judge
from bids_app.reports.group.findings import summarise_analysis
from bids_app.store.group_tables import Tables
from bids_app.store.stored import find_stored
from tests.builders import make_series, mbbn, only, read_tsv, write_series, write_tsv
from tests.cohorts import Study, make_parcels, make_people
from tests.features.graph_reference import networkx_measures
from tests.group.studies import no_figures, no_report  # noqa: F401

PARCELS = make_parcels(30)
MEASURES = {"graph", "nodalgraph", "meancorrelation"}


def test_a_finished_run_gains_the_measures_of_networkx(study, tmp_path):
    series = pd.DataFrame(make_series(parcels=30), columns=PARCELS.names).assign(parcel4=np.nan)
    series.iloc[40:50] = np.nan
    write_series(study.dataset, table=series)
    write_tsv(atlas := tmp_path / "atlas-Blocks_dseg.tsv", PARCELS.table())
    command = study.dataset, study.output, "participant", "--atlas", atlas, "--model", "none"
    assert mbbn(*command) == mbbn(*command, "--features", "graph") == 0
    (run,) = find_stored(study.output)
    whole, nodal, overall = (
        read_tsv(only(study.output, f"*_stat-{ending}.tsv"))
        for ending in ("graph_values", "graph_bold", "meancorrelation_values")
    )
    for band in CORRELATION.keys:
        matrix = run.matrix(CORRELATION.name, band)
        for name, expected in networkx_measures(matrix, PARCELS.networks, DENSITIES).items():
            table = nodal if expected.ndim else whole
            np.testing.assert_allclose(table[f"{name}_{band}"], expected, rtol=1e-4, atol=1e-6)
        mean = np.nanmean(np.arctanh(matrix[np.triu_indices(30, 1)]))
        assert overall.loc[0, band] == pytest.approx(mean, rel=1e-4)
    page = (study.output / "sub-01.html").read_text()
    for text in ("Global graph topology", "participation_low", "10% to 30%", "Rubinov"):
        assert text in page


def test_without_networks_only_modularity_and_participation_are_missing():
    outputs = bids_app.analyse(make_series(), 2.0, features=["graph"], model="none").outputs
    for output in (outputs["graph"], outputs["nodalgraph"]):
        missing = {key for key, values in output.values.items() if np.isnan(values).any()}
        assert missing == {key for key in output.values if key.startswith(("modul", "partic"))}
        assert missing == set(output.sidecar["NotComputed"])


@pytest.fixture(autouse=True)
def graph_alone(monkeypatch):
    """Testing the matrices too would take most of the time."""
    monkeypatch.setattr("bids_app.group.fit.cohort_measures", lambda _: [GLOBAL, NODAL, OVERALL])


def analyse_cohort(folder, modular=0.0, shared=0.0, uncovered=(), **facts):
    """The arguments are what the cases have: stronger networks, a stronger global signal, ..."""
    people = make_people(30)
    study = Study.start(folder, people, PARCELS)
    for person in people.itertuples():
        rng, is_case = np.random.default_rng(person.Index), person.diagnosis == "autism"
        noise, networks, common = (rng.standard_normal((4, 150, n)) for n in (30, 3, 1))
        level = rng.uniform(0.1, 0.9) + shared * is_case
        series = noise + (0.3 + modular * is_case) * np.tile(networks, 10)
        series += level * common * np.linspace(0.5, 1.5, 30)
        series[..., list(uncovered if is_case else ())] = np.nan
        matrices = {k: np.corrcoef(s.T) for k, s in zip(CORRELATION.keys, series, strict=True)}
        outputs = [(o.measure, o.values) for o in graph_outputs(matrices, PARCELS.networks)]
        name, stored = f"{person.participant_id}_task-rest", {CORRELATION.name: matrices}
        study.store(name, stored, person.Index, False, outputs, **(facts if is_case else {}))
    options = {"covariates": ["age"], "permutations": 0, "nprocs": 1, "min_minutes": 1}
    return bids_app.run_group(study.dataset, study.output, equal_variance=True, **options)


@pytest.mark.usefixtures("no_figures")
def test_stronger_networks_are_found_with_and_without_overall_connectivity(tmp_path):
    result = analyse_cohort(tmp_path, modular=0.4)
    tests, people = result.parcels.query("measure == 'graph'").set_index("band"), result.people
    design = people[["age"]].assign(constant=1, case=(people["diagnosis"] == "autism") * 1)
    for key in GLOBAL.keys:
        values = bids_app.load_cohort(tmp_path / "out", "graph", key)["graph"].to_numpy()
        overall = people[[*{f"meancorrelation_{b}" for b in (key.partition("_")[2], "broadband")}]]
        for ending, columns in (("", design), ("_with_connectivity", design.join(overall))):
            fit = sm.OLS(values, columns).fit()
            d = fit.params["case"] / np.sqrt(fit.scale)
            assert tests.loc[key, f"cohens_d{ending}"] == pytest.approx(d, rel=1e-3)
            assert tests.loc[key, f"p{ending}"] == pytest.approx(fit.pvalues["case"], rel=1e-2)
    q = false_discovery_control(tests["p_with_connectivity"])
    np.testing.assert_allclose(tests["q_with_connectivity"], q, rtol=1e-3)
    assert (tests.filter(like="modularity", axis=0)[["q", "q_with_connectivity"]] < 0.05).all(
        axis=None
    )
    assert {c.name: c.status for c in result.verdict.checks}["Overall connectivity"] == "passed"
    page = result.report.read_text()
    for text in ("covariate, it keeps", "d with overall connectivity", "was repeated"):
        assert text in page

    assert "Graphs and cut-offs" not in [check.name for check in result.verdict.checks]
    tables = dict(result.tables) | {"spectrum_tests": result.tables.spectrum_tests.assign(q=0.01)}
    verdict = judge(replace(result.analysis, tables=Tables(**tables)).comparison())
    assert {c.name: c.status for c in verdict.checks}["Graphs and cut-offs"] == "reservation"


@pytest.mark.usefixtures("no_report")
def test_findings_that_restate_overall_connectivity_are_a_reservation(tmp_path, monkeypatch):
    monkeypatch.setattr("bids_app.stats.terms.MIN_SPLINE_DF", 20)
    result = analyse_cohort(tmp_path, shared=0.5)
    tests, people = result.parcels.query("measure == 'graph'").set_index("band"), result.people
    low, *inner, high = people["meancorrelation_broadband"].quantile([0.05, 0.35, 0.65, 0.95])
    knots = f"knots={inner}, lower_bound={low}, upper_bound={high}"
    spline = f"cr(meancorrelation_broadband, {knots}, constraints='center')"
    covariates = f"age_spline1 + age_spline2 + age_spline3 + meancorrelation_low + {spline}"
    fit = sm.OLS.from_formula(f"graph_clustering_low ~ diagnosis + {covariates}", people).fit()
    d = -fit.params["diagnosis[T.control]"] / np.sqrt(fit.scale)
    assert tests.loc["clustering_low", "cohens_d_with_connectivity"] == pytest.approx(d, rel=1e-3)
    findings = (tests["q"] < 0.05).sum()
    assert findings > 3
    assert (tests["q_with_connectivity"] > 0.05).all()
    assert f"it keeps 0 of {findings} findings." in summarise_analysis(result.analysis)[0]
    (check,) = (c for c in result.verdict.checks if c.name == "Overall connectivity")
    assert check.status == "reservation"


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(
    ("cases", "cause"),
    [
        ({"volumes": 75, "kept_volumes": 75}, "length"),
        ({"kept_volumes": 100}, "censored"),
        ({"uncovered": (0, 1)}, "covered"),
    ],
)
def test_the_tests_are_withheld_where_the_scans_differ(tmp_path, cases, cause):
    result = analyse_cohort(tmp_path, modular=0.4, **cases)
    assert all(cause in result.analysis.cohort().withheld[name] for name in MEASURES)
    assert MEASURES.isdisjoint(result.parcels["measure"])
