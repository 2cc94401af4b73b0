"""Placing labels along a line so that none overlap, for the light charts and for Matplotlib."""

from collections.abc import Mapping

import numpy as np


def place_names(
    blocks: Mapping[str, tuple[int, int]], height: float, row: float
) -> dict[str, tuple[float, float]]:
    """For blocks of rows that fill `height`: the middle of each, and of its name, `row` high.

    If not all names fit, the largest blocks are named.
    """
    largest = sorted(blocks, key=lambda name: -np.ptp(blocks[name]))[: int(height / row) + 1]
    if not (names := [name for name in blocks if name in largest]):
        return {}
    middles = np.mean([blocks[name] for name in names], axis=1) * height / max(blocks.values())[1]
    places = spread(middles, row, -row / 2, height + row / 2)
    return dict(zip(names, zip(middles.tolist(), places.tolist(), strict=True), strict=True))


def spread(targets: np.ndarray, size: float, low: float, high: float) -> np.ndarray:
    """Centres from `low` to `high` for labels of one `size`, near their ascending `targets`.

    Labels do not overlap if their centres, less the room of the labels before, never decrease. The
    mean of the running maximum and the reversed running minimum does that, and moves neighbours
    apart evenly.
    """
    before = size * (np.arange(len(targets)) + 0.5)
    slack = targets - before
    monotone = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    return np.clip(monotone, low, max(low, high - size * len(targets))) + before
