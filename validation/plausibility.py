"""How many real runs the shipped model scores, and how many once they are made nonsense.

    python -m validation.plausibility OUTPUT_DIR [OUTPUT_DIR ...]

Each folder holds the participant level's results. Nonsense is made from up to 100 of its runs.
Folders with the same people, on other atlases, also show whether each scan is known again.
"""

import sys
from dataclasses import replace
from itertools import combinations

import numpy as np

from bids_app.models.registry import load_model
from bids_app.signals.signature import find_duplicate_scans
from bids_app.store.stored import find_stored

RNG = np.random.default_rng(0)


def spike(series):
    """Ten SDs in every parcel of the middle volume, with either sign."""
    spiked = series.copy()
    spiked[len(series) // 2] += 10 * series.std(axis=0) * RNG.choice([-1, 1], series.shape[1])
    return spiked


NONSENSE = {
    "white noise": lambda series: RNG.standard_normal(series.shape, np.float32),
    "shuffled parcels": lambda series: RNG.permutation(series, axis=1),
    "columns off by one": lambda series: np.roll(series, RNG.choice([-1, 1]), axis=1),
    "one spike": spike,
}


def count_scored(model, stored, change):
    runs = (replace(run, series=change(run.series)) for run in (each.run() for each in stored))
    prepared = (model.split(run, s.knees(), None) for run, s in zip(runs, stored, strict=True))
    return f"{sum(not model.why_withheld(banded) for banded in prepared)} of {len(stored)}"


def main(*folders):
    model, stored = load_model("portable"), {folder: find_stored(folder) for folder in folders}
    print(f"| runs | as they are | {' | '.join(NONSENSE)} |\n|{'---|' * (2 + len(NONSENSE))}")
    for folder, runs in stored.items():
        some = [runs[row] for row in RNG.permutation(len(runs))[:100]]
        counts = [count_scored(model, some, change) for change in NONSENSE.values()]
        print(f"| {folder} | {count_scored(model, runs, np.asarray)} | {' | '.join(counts)} |")
    for (one, first), (other, second) in combinations(stored.items(), 2):
        pairs = list(
            find_duplicate_scans(*([run.signature() for run in runs] for runs in (first, second)))
        )
        right = sum(first[a].participant == second[b].participant for a, b in pairs)
        print(
            f"{one} and {other}: {right} scans known again, {len(pairs) - right} taken for another"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
