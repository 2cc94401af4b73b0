"""The denoised run that every feature and model takes as input."""

from dataclasses import dataclass

import numpy as np

BANDS = ("ultralow", "low", "high")


@dataclass(frozen=True)
class Run:
    """Denoised parcel series, evenly spaced in time.

    Attributes
    ----------
    series : (volumes, parcels) float32
        An uncovered parcel is a column of NaN; all else is finite, and no column is constant.
    repetition_time : float
        Seconds.
    labels : (parcels,)
        Parcel names.
    coordinates : (parcels, 3) or None
        Centroids in MNI mm; NaN for a parcel that has none.
    kept : (volumes,) bool
        False where a volume was censored and holds an interpolated value. Such volumes are
        filtered with the others, then excluded from every connectivity matrix.
    """

    series: np.ndarray
    repetition_time: float
    labels: tuple[str, ...]
    coordinates: np.ndarray | None
    kept: np.ndarray

    @property
    def covered(self) -> np.ndarray:
        """(parcels,) bool: which parcels have a signal."""
        return ~np.isnan(self.series[0])

    @property
    def minutes(self) -> float:
        """Duration of the volumes that were not censored."""
        return float(self.kept.sum()) * self.repetition_time / 60
