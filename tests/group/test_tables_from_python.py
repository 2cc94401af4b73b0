"""`composite` and `compare` read a DataFrame as the commands read their files."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import bids_app
from bids_app import InputError
from tests.builders import read_tsv, write_tsv
from tests.trainees import tools

SERIES = np.random.default_rng(0).normal(100, 5, (200, 4))
MOTION = np.random.default_rng(1).normal(size=200)


@pytest.fixture
def scales():
    rng = np.random.default_rng(0)
    values = rng.standard_normal((60, 1)) + rng.standard_normal((60, 4))
    values[0, 0] = values[1, 1:] = np.nan
    return pd.DataFrame(values, columns=[*"abcd"])


def test_the_composite_is_the_commands(scales, tmp_path):
    write_tsv(tmp_path / "in.tsv", scales.assign(participant_id=[f"sub-{n:02}" for n in range(60)]))
    out = tmp_path / "out.tsv"
    assert tools("composite", tmp_path / "in.tsv", "--columns", *scales, "--out", out) == 0
    found, written = bids_app.composite(scales), read_tsv(out)
    np.testing.assert_allclose(found.scores, written["composite"], rtol=1e-7)
    assert found.levels.fillna("").tolist() == written["composite_level"].fillna("").tolist()
    assert found.levels.isna().sum() == 1


@pytest.mark.parametrize(
    ("column", "message"),
    [("text", "has 'text' for row"), (np.inf, "has 'inf' for row"), (1, "never varies")],
)
def test_a_wrong_scale_is_refused(scales, column, message):
    with pytest.raises(bids_app.InputError, match=message):
        bids_app.composite(scales.assign(e=column))


def test_composite_reads_its_scales_as_the_command_does():
    scales = pd.DataFrame(SERIES[:, :3] + 5 * MOTION[:, None], columns=list("abc"))
    scales.loc[3, "b"] = np.nan
    typed = scales.astype(object).fillna("n/a").assign(participant_id=range(200))
    assert np.array_equal(bids_app.composite(typed).scores, bids_app.composite(scales).scores)
    with pytest.raises(InputError, match=r"column 'b' .* '-999.0' for row 3"):
        bids_app.composite(scales.fillna(-999))


@pytest.fixture
def people():
    rng = np.random.default_rng(2)
    table = {"group": ["control", "patient"] * 20, "Site": rng.integers(1, 4, 40)}
    table |= {"age": rng.uniform(8, 30, 40), "y": rng.normal(size=40)}
    return pd.DataFrame(table, [f"sub-{number}" for number in range(40)])


def test_compare_reads_names_numbered_sites_and_levels_as_the_command_does(people):
    expected = smf.ols("y ~ group + C(Site)", people).fit().params["group[T.patient]"]
    people.iloc[0, 0] = "Control "
    tests = bids_app.compare(people[["y"]][::-1], people, "Group", covariates="site")
    assert (list(tests["level"]), tests["estimate"].item()) == (
        ["patient"],
        pytest.approx(expected),
    )
    people.loc["sub-4", "age"] = -999
    with pytest.raises(InputError, match=r"'-999\.0' for row sub-4"):
        bids_app.compare(people[["y"]], people, "group", ["age"])


def test_compare_keeps_the_types_that_a_table_declares(people):
    people = people.assign(patient=[0, 1] * 20, batch=people["Site"].astype(str))
    expected = smf.ols("y ~ patient + batch", people).fit().params["patient"]
    for table in (people, people.assign(batch=people["Site"].astype("category"))):
        for reference, level in ((None, "patient"), (0, 1)):
            tests = bids_app.compare(people[["y"]], table, "patient", ["batch"], reference)
            assert tests["level"].item() == level
            assert tests["estimate"].item() == pytest.approx(expected)


def test_compare_adjusts_a_small_cohort_for_the_logarithm_of_motion(people):
    people["mean_fd"] = np.geomspace(0.1, 1, 40)
    expected = smf.ols("y ~ group + np.log(mean_fd)", people).fit().params["group[T.patient]"]
    tests = bids_app.compare(people[["y"]], people, "group", "mean_fd")
    assert tests["estimate"].item() == pytest.approx(expected)
