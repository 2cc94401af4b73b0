"""`--features trials` on arrays."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bids_app.errors import InputError
from bids_app.features.trials import ESTIMATORS, HRFS
from bids_app.features.trials.betas import GlmInput, TrialBetas, fit_betas
from bids_app.features.trials.contrasts import require_known
from bids_app.features.trials.events import TRIAL_TYPE, load_events
from bids_app.inputs.api import checked_arrays, checked_number
from bids_app.inputs.extracted import is_standardised
from bids_app.io.limits import check_repetition_time
from bids_app.signals.denoise import DRIFT_PERIOD_SECONDS, cosine_drifts


def trial_betas(
    series: ArrayLike,
    repetition_time: float,
    events: pd.DataFrame | str | Path,
    *,
    confounds: ArrayLike | None = None,
    kept: ArrayLike | None = None,
    start_time: float = 0.0,
    drift_period: float | None = DRIFT_PERIOD_SECONDS,
    estimator: str = ESTIMATORS[0],
    hrf: str = HRFS[0],
    trial_column: str = TRIAL_TYPE,
    trial_contrast: Sequence[Sequence[str]] = (),
) -> TrialBetas:
    """The betas of each trial and condition of one task run.

    Parameters
    ----------
    series : array of shape (volumes, parcels)
        Or of voxels; before denoising. A column of NaN, or a constant one, gets NaN.
    repetition_time : float
        In seconds.
    events : DataFrame or path
        A BIDS events table.
    confounds : array of shape (volumes, k), optional
        Regressors to fit in the same model.
    kept : array of shape (volumes,) of bool, optional
        False for dummy scans and volumes to censor.
    start_time : float
        The time of the first row on the events' clock in seconds, as fMRIPrep's `StartTime`,
        plus the time of any volumes that were dropped before it.
    drift_period : float or None
        Cosines slower than this many seconds are fitted too. None if `confounds` hold the drifts.
    estimator : {"lss", "lsa", "ridge"}
        A model for each trial, one for all, or one for all with a ridge penalty.
    hrf : {"spm", "glover"}
        The haemodynamic response.
    trial_column : str
        The column of `events` with the conditions.
    trial_contrast : pair of str, or sequence of pairs
        The sides to compare, as in `[("stop", "go"), ("a1+a2", "b1+b2")]`. A sum is averaged.

    Returns
    -------
    TrialBetas
        `trials` is (trials, parcels). By condition, `conditions` has (parcels,) betas and
        `correlation` their (parcels, parcels) beta-series correlation. `units` is percent signal
        change if the series have a baseline, and else their own. By `A-B`, each of `contrasts` has
        a `beta`, a `t` and a `correlation_difference`.

    Examples
    --------
    >>> series = np.random.default_rng(0).standard_normal((150, 20))
    >>> events = pd.DataFrame({"onset": range(10, 250, 10), "duration": 1, "trial_type": "go"})
    >>> betas = trial_betas(series, 2.0, events)
    >>> betas.trials.shape, betas.conditions["go"].shape, betas.correlation["go"].shape
    ((24, 20), (20,), (20, 20))
    """
    repetition_time = checked_number(repetition_time, "repetition_time")
    start_time = checked_number(start_time, "start_time")
    check_repetition_time(repetition_time, "repetition_time")
    values, regressors, usable = checked_arrays(series, confounds, kept)
    if drift_period:
        drifts = cosine_drifts(len(values), repetition_time, drift_period)
        regressors = np.hstack([regressors, drifts])
    trials = load_events(events, trial_column)
    contrasts = _checked_pairs(trial_contrast)
    require_known(contrasts, trials.conditions, trial_column)
    times = start_time + repetition_time * np.arange(len(values))
    scan = GlmInput(
        times, usable, values[usable], regressors[usable], is_standardised(values, usable)
    )
    return fit_betas(scan, trials, estimator, hrf, contrasts)


def _checked_pairs(given: Sequence[Sequence[str]]) -> list[list[str]]:
    pairs = np.array(given, object, ndmin=2)
    if pairs.size and pairs.shape[1:] != (2,):
        raise InputError(f"trial_contrast is {given!r}. Give pairs, as in [('stop', 'go')].")
    return [[str(side).strip() for side in pair] for pair in pairs if pair.size]
