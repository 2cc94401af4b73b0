import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from bids_app.errors import InputError
from bids_app.group.compare import compare
from tests.cohorts import make_people


def test_arrays_are_tested_as_statsmodels_does():
    people, values = make_people(), np.random.default_rng(0).normal(size=(30, 2, 3))
    values[:, 0, 0] = np.nan
    table = compare(values, people, "diagnosis", ["age", "site"], reference="autism")
    truth = smf.ols("y ~ diagnosis + age + site", people.assign(y=values[:, 1, 2])).fit()
    assert len(table) == 5
    assert table.loc[(1, 2), "level"] == "control"
    assert table.loc[(1, 2), "t"] == pytest.approx(truth.tvalues["diagnosis[T.control]"])
    with pytest.raises(InputError, match="reference"):
        compare(values, people, "site")


def test_each_level_keeps_its_own_name_and_test():
    people, values = make_people(), np.random.default_rng(0).normal(size=(30, 1))
    table = compare(values, people, "site", reference="south").set_index("level")
    truth = smf.ols("y ~ C(site, Treatment('south'))", people.assign(y=values[:, 0])).fit()
    assert table["t"].to_dict() == pytest.approx(
        {"north": truth.tvalues.iloc[1], "west": truth.tvalues.iloc[2]}
    )


def test_motion_is_transformed_as_at_the_group_level():
    table = pd.DataFrame(
        np.random.default_rng(0).uniform(0.05, 1, (30, 3)), columns=["y", "x", "mean_fd"]
    )
    found = compare(table[["y"]], table, "x", ["mean_fd"])
    assert found["t"].item() == pytest.approx(
        smf.ols("y ~ x + np.log(mean_fd)", table).fit().tvalues["x"]
    )
