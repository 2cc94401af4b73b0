"""`--features regional` on arrays."""

import warnings

import numpy as np
from numpy.typing import ArrayLike

from bids_app.atlases.volume import Voxels, mask_indices
from bids_app.errors import InputError
from bids_app.features.regional.description import NO_AMPLITUDE, choose_bins
from bids_app.features.regional.neighbours import voxel_neighbours
from bids_app.features.regional.values import has_unit_variance, regional_values
from bids_app.inputs.api import checked_arrays, checked_knees, checked_number
from bids_app.io.limits import check_repetition_time
from bids_app.signals.denoise import kept_span


def regional_measures(
    bold: ArrayLike,
    repetition_time: float,
    mask: ArrayLike | None = None,
    *,
    confounds: ArrayLike | None = None,
    kept: ArrayLike | None = None,
    knees: tuple[float, float] | None = None,
) -> dict[str, np.ndarray]:
    """Compute ALFF, fALFF and, for an image, ReHo from 0.01 to 0.08 Hz.

    Parameters
    ----------
    bold : array of shape (x, y, z, volumes) or (volumes, columns)
        Not band-passed.
    repetition_time : float
        In seconds.
    mask : array of shape (x, y, z), optional
        The brain mask, which an image needs.
    confounds : array of shape (volumes, k), optional
        Regressors to project out, drifts among them.
    kept : array of shape (volumes,) of bool, optional
        False for volumes to censor.
    knees : pair of float, optional
        Cut-offs in Hz, for `alff_ultralow`, `alff_low` and `alff_high` as well.

    Returns
    -------
    dict of arrays of shape (x, y, z) or (columns,)
        `alff` in the units of `bold`, and `falff` and `reho` from 0 to 1. Maps are zero outside the
        mask. NaN marks a series that is constant or not finite, ReHo without a neighbour, and with
        a warning the ALFF of series that were z-scored.

    Examples
    --------
    >>> bold = np.random.default_rng(0).standard_normal((5, 6, 7, 150))
    >>> regional_measures(bold, 2.0, np.ones((5, 6, 7)))["reho"].shape
    (5, 6, 7)
    """
    repetition_time = checked_number(repetition_time, "repetition_time")
    check_repetition_time(repetition_time, "repetition_time")
    series, voxels = np.asarray(bold), None
    inside = np.asarray(0 if mask is None else mask) > 0
    if series.ndim == 4 and inside.shape == series.shape[:3] and inside.any():
        series = series.T[:, inside.T]
        voxels = Voxels(series, np.full(series.shape[1], -1), inside)
    elif series.ndim != 2 or mask is not None:
        raise InputError(
            f"bold has shape {series.shape}, and mask {inside.shape} with {inside.sum()} voxels. "
            "Give (x, y, z, volumes) with a mask on that grid, or (volumes, columns) without one."
        )
    knees = checked_knees(knees)
    _, regressors, usable = checked_arrays(series[:, :0], confounds, kept)
    rows = kept_span(usable)
    standardised = has_unit_variance(series, usable)
    bins = choose_bins(usable[rows], repetition_time, knees, standardised=standardised)
    if reason := bins.undefined.get("falff"):
        raise InputError(reason)
    if standardised:
        warnings.warn(NO_AMPLITUDE, stacklevel=2)
    neighbours = voxel_neighbours(mask_indices(inside)) if voxels else None
    values = regional_values(series[rows], regressors[rows], usable[rows], bins, neighbours)
    if voxels is None:
        del values["reho"]
    return {
        key: voxels.as_image(measure) if voxels else measure
        for key, measure in values.items()
        if bins.undefined.get(key) in (None, NO_AMPLITUDE)
    }
