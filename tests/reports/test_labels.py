import numpy as np

from bids_app.reports.labels import place_names, spread


def test_labels_never_overlap_and_stay_where_there_is_room():
    for seed in range(20):
        targets = np.sort(np.random.default_rng(seed).uniform(0, 100, 9))
        places = spread(targets, 10, 0, 100)
        assert np.diff(places).min() > 9.999 and places[0] >= 5 and places[-1] <= 95
    assert spread(np.array([20, 70]), 10, 0, 100).tolist() == [20, 70]


def test_the_largest_blocks_are_named_if_not_all_fit():
    blocks = {"small": (0, 1), "large": (1, 7), "medium": (7, 10)}
    assert list(place_names(blocks, height=10, row=8)) == ["large", "medium"]
