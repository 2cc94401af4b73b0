from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from neuroCombat import neuroCombat
from neuroCombat.neuroCombat import postmean

from bids_app.stats.combat import Combat
from bids_app.stats.design import Term, build_design
from bids_app.stats.glm import fit
from bids_app.stats.least_squares import Outcomes
from bids_app.stats.variance import estimate_wls_weights


def study():
    rng = np.random.default_rng(0)
    site = np.repeat(np.arange(4), (25, 8, 15, 12))
    table = pd.DataFrame({"site": site, "group": rng.random(60) < 0.2 + site / 5}).astype(int)
    table["age"] = rng.normal(20 + 3 * site, 4)
    values = rng.normal(size=(60, 50)) * rng.lognormal(0, 0.3, (4, 50))[site]
    values += rng.normal(size=(4, 50))[site] + table[["group", "age"]].to_numpy() @ [[0.5], [0.1]]
    preserved = [
        Term("group", table["group"].to_numpy(), True),
        Term("age", table["age"].to_numpy()),
    ]
    return table, values, preserved


def harmonised(table, values, preserved):
    combat, blocks = Combat(table["site"].to_numpy(), preserved), np.hsplit(values, [20])
    priors = combat.priors(blocks)
    return np.hstack([combat.adjust(block, priors) for block in blocks])


def test_the_means_removed_are_neurocombats_with_one_variance_for_each_site():
    table, values, preserved = study()
    site = table["site"].to_numpy()
    theirs = neuroCombat(values.T, table, "site", ["group"], ["age"])["estimates"]
    variance = np.mean(theirs["delta_hat"], axis=1, keepdims=True)
    means = postmean(
        theirs["gamma_hat"],
        theirs["gamma_bar"][:, None],
        np.bincount(site)[:, None],
        variance,
        theirs["t2"][:, None],
    )
    truth = values - means[site] * np.sqrt(theirs["var.pooled"].T)
    by_site = Term("TR", site // 2, True)
    np.testing.assert_allclose(harmonised(table, values, [*preserved, by_site]), truth, atol=1e-4)


def test_missing_values_stay_missing_and_all_others_are_harmonised():
    table, values, preserved = study()
    values[26:33, 0] = values[25:33, 1] = values[:, 2] = np.nan
    found = harmonised(table, values, preserved)
    assert (np.isnan(found) == np.isnan(values)).all()
    assert (found[:26, :2] != values[:26, :2]).all()


@pytest.mark.parametrize("size", [2, 3, 6])
@pytest.mark.parametrize("outcomes", [1, 400])
def test_harmonised_small_sites_keep_the_rate_of_false_findings(size, outcomes):
    rng, site, p = np.random.default_rng(size), np.repeat(np.arange(18), size), []
    group = Term("group", rng.permutation(len(site)) % 2, True)
    design = replace(build_design(group, [Term("site", site, True)]), sites=site)
    combat = Combat(site, [group])
    for _ in range(10 if outcomes > 1 else 200):
        values = rng.normal(size=(len(site), outcomes)) * rng.lognormal(0, 0.2, (18, 1))[site]
        adjusted = combat.adjust(values, combat.priors([values]))
        p.append(fit(estimate_wls_weights(adjusted, design), Outcomes.of(adjusted)).p)
    assert np.mean(np.array(p) < 0.05) < (0.06 if outcomes > 1 else 0.09)
