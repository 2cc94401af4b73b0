import networkx as nx
import numpy as np
import pytest

from bids_app.families.mbbn.masking import Masker, communicability
from bids_app.families.mbbn.recipe import MaskingRecipe
from bids_app.signals.bands import band_run
from tests.trainees import make_run


def test_communicability_equals_networkx():
    graph = nx.gnp_random_graph(25, 0.3, seed=0)
    scaled, log_scale = communicability(nx.to_numpy_array(graph))
    expected = nx.communicability(graph)
    rows = [[expected[a][b] for b in graph] for a in graph]
    np.testing.assert_allclose(scaled * np.exp(log_scale), rows, rtol=1e-9)


def test_a_dense_graph_does_not_overflow():
    scaled, log_scale = communicability(1 - np.eye(300, dtype=np.float32))
    assert log_scale == pytest.approx(299, rel=1e-5)
    np.testing.assert_allclose(scaled, 1 / 300, rtol=1e-3)


def mask_of(masking, **recipe):
    """Parcels 0 to 9 share a signal, and parcel 19 is uncovered."""
    rng = np.random.default_rng(0)
    series = rng.standard_normal((1500, 20)) + rng.standard_normal((1500, 1)) * (np.arange(20) < 10)
    series[:, 19] = np.nan
    banded = band_run(make_run(series), (0.06, 0.12))
    return Masker([banded], MaskingRecipe(masking=masking, **recipe))(banded, rng)


def test_the_chosen_parcels_are_hidden():
    high, low, random = (
        mask_of(kind, masked_share=0.25).parcels for kind in ("high", "low", "random")
    )
    assert (high[:, :10].sum(1) == 5).all()
    assert (low[:, 10:19].sum(1) == 5).all()
    assert random[:, :10].any()
    assert random[:, 10:].any()
    assert (mask_of("high", masked_share=1).parcels[:, :19].sum(1) == 18).all()


def test_every_other_window_is_hidden():
    changes = np.flatnonzero(np.diff(mask_of("random", masked_volumes=20).volumes))
    assert set(np.diff(changes)) == {20}
    assert not mask_of("random", masked_volumes=0).volumes.any()
