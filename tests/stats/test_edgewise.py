from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm

from bids_app.stats.design import Term, build_design
from bids_app.stats.edges import Edges
from bids_app.stats.edgewise import GlmSpec, analyse_matrices

PEOPLE, EDGES = 40, Edges(6, directed=False)


@pytest.mark.parametrize("gaps", ["none", "shared", "own"])
def test_bands_and_their_differences_equal_statsmodels_whoever_lacks_them(gaps):
    rng = np.random.default_rng(0)
    group, site, age = np.arange(PEOPLE) % 2, np.arange(PEOPLE) % 3, rng.normal(size=PEOPLE)
    values = rng.normal(size=(3, PEOPLE, len(EDGES))).astype(np.float32)
    if gaps != "none":
        lacking = rng.random((3 if gaps == "own" else 1, *values.shape[1:])) < 0.08
        lacking[..., 5:10] = False
        values = np.where(lacking, np.nan, values)
    bands = dict(zip("abc", values, strict=True))
    matrices = {
        key: SimpleNamespace(sample=own, blocks=lambda own=own: np.hsplit(own, 3))
        for key, own in bands.items()
    }
    design = build_design(Term("group", group, True), [Term("age", age), Term("site", site, True)])
    models = GlmSpec(design, equal_variance=True)
    results, differences = analyse_matrices(EDGES, matrices, models, with_differences=True)
    bands |= {f"{a}-{b}": bands[a].astype(float) - bands[b] for a, b in ("ab", "ac", "bc")}
    assert [*results, *differences] == list(bands)
    x = np.column_stack([group, age, np.eye(3)[site]])
    for key, result in (results | differences).items():
        expected = [sm.OLS(y, x, missing="drop").fit().tvalues[0] for y in bands[key].T]
        np.testing.assert_allclose(result.tests.by_edge.t[0], expected, 1e-6)
        first = np.nanmean((bands[key] - np.nanmean(bands[key], axis=0, dtype=float))[:, :5], 1)
        t = sm.OLS(first, x).fit().tvalues[0]
        assert result.tests.by_parcel.t[0, 0] == pytest.approx(t)
