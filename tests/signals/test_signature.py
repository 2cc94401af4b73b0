from dataclasses import replace

import numpy as np

from bids_app.signals.signature import find_duplicate_scans, scan_signature
from tests.trainees import make_run, planted_series


def scan(seed):
    """Sixty parcels whose noise swells and fades together, as it does with motion."""
    swelling = np.random.default_rng(seed).lognormal(0, 0.3, (150, 1))
    return planted_series(seed, volumes=150, parcels=60) * swelling


def test_a_scan_is_known_after_rounding_on_another_atlas_and_with_volumes_dropped():
    known = [scan_signature(make_run(scan(seed))) for seed in range(200)]
    censored = replace(make_run(scan(5)[4:]), kept=np.arange(146) % 9 != 3)
    again = [
        scan_signature(make_run((1000 + 7 * scan(3)).round())),
        scan_signature(make_run(scan(4).reshape(150, 30, 2).sum(axis=2))),
        scan_signature(censored, first_volume=4),
        scan_signature(make_run(scan(200))),
    ]
    assert list(find_duplicate_scans(again, known)) == [(0, 3), (1, 4), (2, 5)]
    assert list(find_duplicate_scans(known, known)) == [(n, n) for n in range(200)]
    assert list(find_duplicate_scans(known, [])) == []
