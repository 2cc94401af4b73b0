"""`mbbn-tools composite`."""

import json

import numpy as np
import pandas as pd
import pytest
from statsmodels.multivariate.factor import Factor

from bids_app.cli.tools import main
from bids_app.inputs.people.study import join_tables
from bids_app.inputs.people.table import read_people_table
from tests.builders import read_tsv, write_json, write_tsv

LOADINGS = {"motor": 0.8, "future": -0.6, "one.total": 0.7, "two.total": 0.85}


@pytest.fixture
def scales():
    rng, loadings = np.random.default_rng(0), np.array(list(LOADINGS.values()))
    trait = rng.standard_normal(300)
    values = np.outer(trait, loadings) + np.sqrt(1 - loadings**2) * rng.standard_normal((300, 4))
    return pd.DataFrame(50 + values * [1, 10, 100, 3], columns=list(LOADINGS)).assign(trait=trait)


def composite(folder, scales, *flags, columns=LOADINGS):
    """The second table spells its ids otherwise, is in another order, and ends in a total."""
    ids = pd.Series(range(1, len(scales) + 1))
    one = scales[["motor", "future"]].assign(total=scales["one.total"], age=ids + 100)
    write_tsv(folder / "one.tsv", one.assign(participant_id=ids.map("sub-{:03}".format)))
    write_json(folder / "one.json", {"age": {"Units": "months"}})
    two = pd.DataFrame({"ID": ids, "total": scales["two.total"]})[::-1]
    two = pd.concat([two, pd.DataFrame({"ID": ["Total"], "total": two["total"].sum()})])
    two.to_csv(folder / "two.csv", sep=";", decimal=",", index=False)
    words = [folder / "one.tsv", folder / "two.csv", "--columns", *columns]
    return main(["composite", *map(str, [*words, "--out", folder / "out.tsv", *flags])])


def test_loadings_and_scores_are_statsmodels(tmp_path, scales):
    assert composite(tmp_path, scales, "--name", "impulsivity") == 0
    table = read_tsv(tmp_path / "out.tsv")
    found = json.loads((tmp_path / "out.json").read_text())["impulsivity"]["Loadings"]
    fit = Factor(scales[list(LOADINGS)].to_numpy(), 1, method="ml").fit()
    sign = np.sign(fit.loadings[0, 0])
    np.testing.assert_allclose(list(found.values()), sign * fit.loadings[:, 0], atol=0.005)
    assert found == pytest.approx(LOADINGS, abs=0.08)
    expected = sign * fit.factor_scoring(method="regression")[:, 0]
    np.testing.assert_allclose(table["impulsivity"], expected / expected.std(), atol=0.02)
    high = table["impulsivity"] > table["impulsivity"].median()
    assert table["impulsivity_level"].eq("high").equals(high)


def test_the_result_is_a_table_of_participants_with_the_others_columns(tmp_path, scales):
    assert composite(tmp_path, scales) == 0
    table = read_people_table(tmp_path / "out.tsv", [f"{n:03}" for n in range(1, 301)])
    phenotypes = join_tables([table], ())
    assert phenotypes.outcome("composite_level").levels == ("low", "high")
    assert np.corrcoef(phenotypes.outcome("composite").values, scales["trait"])[0, 1] > 0.9
    assert phenotypes.age_in_years()["020"] == 10


def test_a_person_needs_half_of_the_scales(tmp_path, scales, capsys):
    scales.loc[:99, ["motor", "future"]] = np.nan
    scales.loc[0, "two.total"] = np.nan
    assert composite(tmp_path, scales) == 0
    assert "no score, such as sub-001" in capsys.readouterr().err
    table = read_tsv(tmp_path / "out.tsv")
    assert table["composite_level"].isna().tolist() == [True] + [False] * 299
    assert table["composite"][:100].corr(scales["trait"]) > 0.8


@pytest.mark.parametrize(
    ("change", "columns", "message"),
    [
        ({}, ["motor", "future"], "takes 3 to"),
        ({}, ["motr", "future", "one.total"], "Did you mean 'motor'?"),
        ({"motor": 1}, LOADINGS, "'motor' never varies"),
        ({"motor": lambda s: s["future"] + s["one.total"]}, LOADINGS, "follows from the others"),
        ({"motor": lambda s: s["motor"].where(s.index < 5)}, LOADINGS, "5 people have all 4"),
    ],
)
def test_scales_that_give_no_factor_are_refused(tmp_path, scales, capsys, change, columns, message):
    assert composite(tmp_path, scales.assign(**change), columns=columns) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out.tsv").exists()


def test_nothing_is_written_over_unasked(tmp_path, scales):
    (tmp_path / "out.tsv").write_text("mine")
    assert composite(tmp_path, scales) == 2
    assert (tmp_path / "out.tsv").read_text() == "mine"
    assert composite(tmp_path, scales, "--overwrite", "--out", tmp_path / "one.tsv") == 2
    assert composite(tmp_path, scales, "--overwrite") == 0
