"""Fingerprint a scan, to detect duplicates whatever their atlas, units or rounding.

Two time courses hardly depend on the atlas: the mean and the standard deviation (as in DVARS),
across parcels, of the standardised temporal differences. A signature stores the ranks of both in 16
levels, so it reveals nothing about the participant.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from bids_app.signals.run import Run

STEPS = 128
STEP_SECONDS = 2.0
_LEVELS = "0123456789abcdef"
_UNKNOWN = "."
# Two scans are duplicates if Fisher's z * sqrt(shared steps) exceeds these thresholds: for both
# time courses, or for the SD alone, since after global signal regression the mean is noise that
# depends on the atlas. Different people in band-passed ABIDE reach at most 9.7 and 9.2.
_MIN_Z_MEAN, _MIN_Z_SD, _MIN_Z_SD_ALONE = 12.0, 6.0, 11.5
_BATCH_SIZE = 1024


def scan_signature(run: Run, first_volume: int = 0) -> str:
    """A string with two characters for each of the first `STEPS` steps of about 2 s.

    `first_volume` is the index, in the source file, of the run's first row. Steps count from the
    start of the source, so dropped and censored volumes leave gaps and shift nothing.
    """
    stride = max(round(STEP_SECONDS / run.repetition_time), 1)
    rows = stride * np.arange(STEPS + 1) - first_volume
    present = (rows >= 0) & (rows < len(run.kept))
    rows = rows.clip(0, len(run.kept) - 1)
    present &= run.kept[rows]
    known = present[1:] & present[:-1]
    characters = np.full((2, STEPS), _UNKNOWN)
    if known.sum() > 1:
        differences = np.diff(run.series[rows][:, run.covered].astype(np.float64), axis=0)[known]
        sd = differences.std(axis=0)
        differences /= np.where(sd > 0, sd, 1)
        ranks = np.argsort(np.argsort([differences.mean(axis=1), differences.std(axis=1)]))
        characters[:, known] = np.array(list(_LEVELS))[ranks * len(_LEVELS) // known.sum()]
    return "".join(characters.ravel())


def find_duplicate_scans(first: Sequence[str], second: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the positions (in `first`, in `second`) of each pair of signatures of one scan."""
    second_ranks = _decode(second)
    for start in range(0, len(first), _BATCH_SIZE):
        first_ranks = _decode(first[start : start + _BATCH_SIZE])
        r, n_shared = _correlations(first_ranks, second_ranks)
        z_mean, z_sd = np.arctanh(r.clip(-0.99, 0.99)) * np.sqrt(n_shared)
        is_duplicate = ((z_mean > _MIN_Z_MEAN) & (z_sd > _MIN_Z_SD)) | (z_sd > _MIN_Z_SD_ALONE)
        for row, column in np.argwhere(is_duplicate).tolist():
            yield start + row, column


def _decode(signatures: Sequence[str]) -> np.ndarray:
    """Decode to (2, signatures, steps) centred ranks, which are exactly 0 where unknown."""
    values = np.zeros(256, np.float32)
    values[list(_LEVELS.encode())] = np.arange(len(_LEVELS)) - (len(_LEVELS) - 1) / 2
    codes = np.frombuffer("".join(signatures).encode(), np.uint8)
    return values[codes].reshape(-1, 2, STEPS).swapaxes(0, 1)


def _correlations(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(2, first, second) cosine similarities over the shared steps, and their number."""
    in_first, in_second = ((ranks[0] != 0).astype(np.float32) for ranks in (first, second))
    squares = (first**2 @ in_second.T) * (in_first @ (second**2).mT)
    return first @ second.mT / np.sqrt(np.maximum(squares, 1e-6)), in_first @ in_second.T
