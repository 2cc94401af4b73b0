"""The group level goes by a measure's description, whatever its name."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.stats import ttest_1samp
from statsmodels.stats.multitest import multipletests

from bids_app.measures import Measure
from tests.cohorts import Study, make_matrices, make_parcels, make_people
from tests.group.studies import (
    PARCELS,
    build,
    no_report,  # noqa: F401
    result,
    run,
)

pytestmark = pytest.mark.usefixtures("no_report")

SIZES = Measure("size", "parcels", ("go", "stop"), "size", "", against_zero=True)
SPEED = Measure("speed", "scalar", ("mean",), "speed", "")


def test_parcel_values_and_scalars_are_tested_as_statsmodels_does(tmp_path):
    people, values = make_people(), np.random.default_rng(0).normal(0.3, 1, (30, 2, PARCELS))
    values[:8, 1] = np.nan

    def outputs(person):
        own = dict(zip(SIZES.keys, values[person.Index], strict=True))
        sizes = replace(SIZES, keys=("go",)) if person.Index < 8 else SIZES
        return {"outputs": [(sizes, own), (SPEED, {"mean": own["go"][0]})]}

    study, _ = build(tmp_path, people, facts=outputs)
    assert run(study) == 0
    tests = result(study, "parcels.tsv", measure="size", level="autism")
    means = result(study, "parcels.tsv", measure="size").query("level.isna()")
    for y, test, mean in zip(
        values.reshape(30, -1).T, tests.itertuples(), means.itertuples(), strict=True
    ):
        truth = smf.ols(
            "y ~ diagnosis + age + sex + site + np.log(mean_fd)", people.assign(y=y)
        ).fit()
        assert [test.t, test.n] == pytest.approx([-truth.tvalues.iloc[1], truth.nobs], abs=1e-5)
        assert [mean.t, mean.p] == pytest.approx(ttest_1samp(y, 0, nan_policy="omit"), abs=1e-6)
    np.testing.assert_allclose(tests["q"], multipletests(tests["p"], method="fdr_bh")[1], 1e-6)
    (speed,) = result(study, "parcels.tsv", measure="speed").itertuples()
    assert pd.isna(speed.parcel)
    assert speed.t == pytest.approx(tests["t"].iloc[0])


def test_a_signed_matrix_is_tested_against_zero_by_edge_parcel_and_network(tmp_path):
    change = Measure("change", "matrix", ("a-b",), "change", "", against_zero=True)
    values = np.random.default_rng(0).normal(0.1, 1, (30, PARCELS, PARCELS))
    values += values.transpose(0, 2, 1)
    study, _ = build(
        tmp_path, make_people(), facts=lambda p: {"outputs": [(change, {"a-b": values[p.Index]})]}
    )
    assert run(study) == 0
    networks, others = np.array(make_parcels(PARCELS).networks), ~np.eye(PARCELS, dtype=bool)
    inside = np.outer(*[networks == min(networks)] * 2) & others
    expected = {
        "edges.tsv.gz": values[:, 0, 1],
        "parcels.tsv": values[:, 0, 1:].mean(axis=1),
        "networks.tsv": values[:, inside].mean(axis=1),
    }
    for name, y in expected.items():
        first = result(study, name, measure="change").query("level.isna()").iloc[0]
        assert [first.t, first.p] == pytest.approx([*ttest_1samp(y, 0)], abs=1e-4)


def test_a_relative_measure_does_not_see_its_units(tmp_path):
    amplitude = Measure("amplitude", "parcels", ("all",), "amplitude", "", scale="relative")

    def outputs(person):
        values = np.random.default_rng(person.Index).lognormal(0, 0.1, PARCELS)
        if person.diagnosis == "autism":
            values *= 1000 * (1 + (np.arange(PARCELS) == 2))
        return {"outputs": [(amplitude, {"all": values})]}

    study, _ = build(tmp_path, make_people(), facts=outputs)
    assert run(study) == 0
    found = result(study, "parcels.tsv", measure="amplitude").query("q < 0.01")
    assert found["parcel"].tolist() == ["parcel2"]


def test_without_a_model_correlation_has_the_components_and_a_parcel_may_be_na(tmp_path):
    people, parcels = make_people(16), make_parcels(PARCELS)
    study = Study.start(tmp_path, people, replace(parcels, names=("NA", *parcels.names[1:])))
    for number, label in enumerate(people["participant_id"]):
        shift = np.zeros((PARCELS, PARCELS))
        shift[0, 1:4] = 2 * (number % 2)
        made = make_matrices(np.random.default_rng(number), PARCELS, shift)
        only = {"pearsoncorrelation": made["pearsoncorrelation"]}
        study.store(f"{label}_task-rest", only, number, prediction=False)
    assert run(study, "--permutations", 100) == 0
    component = result(study, "components.tsv", band="low").iloc[0]
    assert (component["measure"], component["edges"]) == ("pearsoncorrelation", 3)
    assert "\tlow\tNA\tparcel1\t" in (study.output / "group/diagnosis/top_edges.tsv").read_text()
