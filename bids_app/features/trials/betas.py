"""The GLM of a task run: a beta for each trial and for each condition.

Each estimator (LSS, LSA, ridge) is a matrix of weights W, and the betas of (volumes, parcels)
series Y are W Y. Its regressors come with the confounds, drifts and mean projected out, which gives
the betas of a model that holds those too (the Frisch-Waugh-Lovell theorem). A row of NaN in W
cannot be estimated.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bids_app.errors import InputError
from bids_app.features.trials import ESTIMATORS, HRFS
from bids_app.features.trials.contrasts import Contrast, FittedModel, fit_contrasts
from bids_app.features.trials.events import Events
from bids_app.features.trials.responses import IMPULSE_SECONDS, trial_responses
from bids_app.signals.connectivity import correlate_columns
from bids_app.signals.denoise import denoise

# A direction of regressors of unit length counts as empty below this length.
_RANK_TOLERANCE = 1e-7
# Ridge penalties to choose from, as multiples of a regressor's mean sum of squares.
_PENALTIES = np.logspace(-3, 3, 61)

PERCENT = "percent signal change"
SERIES_UNITS, STANDARDISED_UNITS = "the units of the series", "the units of the standardised series"
#: A trial is estimated if this share of its response's sum of squares lies in kept volumes,
MIN_OBSERVED_SHARE = 0.25
#: and its neighbours inflate the variance of its beta by no more than this.
MAX_VARIANCE_INFLATION = 10_000
#: The fewest trials whose betas are correlated.
MIN_TRIALS_TO_CORRELATE = 5
MAX_TRIALS_BY_VOLUMES = 10_000_000
# Series have a baseline if the typical one's mean lies this many of its SDs above zero.
_BASELINE_SDS = 5


@dataclass(frozen=True)
class GlmInput:
    """What is fitted.

    Attributes
    ----------
    frame_times, kept : (volumes,)
        Each volume's time in seconds on the events' clock, and whether it is fitted.
    series : (kept volumes, parcels)
        Before denoising. An uncovered parcel is a column of NaN.
    nuisance : (kept volumes, k)
        Confounds and drifts, without the constant.
    standardised
        Whether a tool has scaled the series, or their voxels, to unit variance.
    """

    frame_times: np.ndarray
    kept: np.ndarray
    series: np.ndarray
    nuisance: np.ndarray
    standardised: bool = False


@dataclass(frozen=True)
class TrialBetas:
    """One run's betas, NaN for an uncovered parcel and for what cannot be estimated.

    Attributes
    ----------
    events
        The trials: `onsets`, `durations`, `types`, and the sorted `conditions`.
    trials : (trials, parcels)
    conditions : dict of (parcels,)
        From one model with a regressor for each condition.
    units : str
    series_sd : (parcels,)
        The standard deviation of each series, in those units.
    design : (volumes, conditions)
        That model's regressors.
    trial_inflation : (trials,)
        The variance of a beta over that in a model of its trial alone. NaN if not estimated.
    condition_inflation : (conditions,)
        The same for that model.
    penalty : float or None
        What `ridge` chose.
    correlation : dict of (parcels, parcels)
        The beta-series correlation of each condition that has enough trials.
    contrasts : dict of Contrast
        By `A-B`, each of which the run has a condition.
    """

    events: Events
    trials: np.ndarray
    conditions: dict[str, np.ndarray]
    units: str
    series_sd: np.ndarray
    design: np.ndarray
    trial_inflation: np.ndarray
    condition_inflation: np.ndarray
    penalty: float | None
    correlation: dict[str, np.ndarray]
    contrasts: dict[str, Contrast]

    @property
    def estimated(self) -> np.ndarray:
        """(trials,) bool."""
        return np.isfinite(self.trial_inflation)

    @property
    def trial_seconds(self) -> dict[str, float]:
        """The mean duration of each condition's trials. Its beta falls as that rises."""
        durations = np.where(self.events.durations > 0, self.events.durations, IMPULSE_SECONDS)
        return {
            name: round(float(durations[trials].mean()), 6)
            for name, trials in zip(self.events.conditions, self.events.membership.T, strict=True)
        }


def fit_betas(
    scan: GlmInput,
    events: Events,
    estimator: str,
    hrf: str,
    contrasts: Sequence[Sequence[str]] = (),
) -> TrialBetas:
    """A trial that is not estimated stays in the model, for the sake of its neighbours."""
    for name, value, choices in (("estimator", estimator, ESTIMATORS), ("hrf", hrf, HRFS)):
        if value not in choices:
            raise InputError(f"{name} is {value!r}. Choose from {', '.join(choices)}.")
    seconds = scan.frame_times[1] - scan.frame_times[0]
    events.require_seconds(len(scan.frame_times) * seconds)
    if (size := len(events.onsets) * len(scan.frame_times)) > MAX_TRIALS_BY_VOLUMES:
        raise InputError(
            f"{events.source}: its trials times the run's volumes make {size:,}, and the limit is "
            f"{MAX_TRIALS_BY_VOLUMES:,}. Give --trial-column a column that names fewer events."
        )
    responses, energies = trial_responses(events.onsets, events.durations, scan.frame_times, hrf)
    seen = np.square(responses[scan.kept]).sum(axis=0) >= MIN_OBSERVED_SHARE * energies
    if not seen.any():
        raise InputError(
            f"{events.source}: no trial falls in the volumes that are analysed, from "
            f"{scan.frame_times[scan.kept][0]:g} to {scan.frame_times[scan.kept][-1]:g} s. Give "
            "onsets in seconds from the start of the first volume."
        )
    if not (seen := seen & (events.modulation != 0)).any():
        raise InputError(
            f"{events.source}: its modulation is 0 in every trial. Correct that column."
        )
    responses = responses * events.modulation
    membership, fitted = events.membership, responses[scan.kept]
    scaled, units = in_units(scan.series, scan.standardised)
    both = denoise(np.hstack([fitted, scaled]), scan.nuisance, np.ones(len(scaled), bool))
    trials, series = np.hsplit(both - both.mean(axis=0), [len(membership)])

    penalty = None
    if estimator == "lss":
        weights = separate_least_squares(trials, membership)
    elif estimator == "lsa":
        weights = least_squares(trials)
    else:
        free = len(series) - 1 - scan.nuisance.shape[1]
        weights, penalty = ridge(trials, np.nan_to_num(series), max(free, 1))
    trial_inflation = _inflation(weights, fitted)
    estimated = seen & (trial_inflation <= MAX_VARIANCE_INFLATION)
    if not estimated.any():
        remedy = "--trial-estimator lss or ridge" if estimator == "lsa" else "ridge as estimator"
        raise InputError(
            f"{events.source}: its {len(seen)} trials cannot be told from each other in "
            f"{len(series)} volumes. Look for rows that stand twice, as those of a parametric "
            f"modulator do, or use {remedy}."
        )

    design = responses @ membership
    by_condition = least_squares(trials @ membership)
    by_condition[~membership[seen].any(axis=0)] = np.nan
    betas = np.where(estimated[:, None], weights @ series, np.nan)

    # A beta is per unit of modulation, and would be all noise where that is near zero. Times its
    # modulation, it is the size of the trial's response.
    modulation, covered = events.modulation[:, None], np.asarray(np.isfinite(betas).any(axis=0))
    chosen = {
        name: rows
        for name, rows in zip(events.conditions, membership.T & estimated, strict=True)
        if rows.sum() >= MIN_TRIALS_TO_CORRELATE
    }
    correlation = {
        name: correlate_columns(betas[rows] * modulation[rows], covered)
        for name, rows in chosen.items()
    }
    model = FittedModel(
        np.column_stack([design[scan.kept], scan.nuisance, np.ones(len(series))]),
        scaled,
        dict(zip(events.conditions, by_condition, strict=True)),
        {name: weights[rows] * modulation[rows] for name, rows in chosen.items()},
        correlation,
    )
    return TrialBetas(
        events,
        betas,
        dict(zip(events.conditions, by_condition @ series, strict=True)),
        units,
        scaled.std(axis=0),
        design,
        np.where(estimated, trial_inflation, np.nan),
        _inflation(by_condition, design[scan.kept]),
        penalty,
        correlation,
        fit_contrasts(model, contrasts, events.source),
    )


def in_units(series: np.ndarray, standardised: bool = False) -> tuple[np.ndarray, str]:
    """(volumes, parcels) in percent of each mean if there is a baseline, or else as they are.

    A series' SD is no unit: it grows with the noise, and with the responses to every condition.
    A constant parcel becomes NaN, and so does one that lacks the baseline of the others.
    """
    mean, sd = series.mean(axis=0), series.std(axis=0)
    sd = np.where(np.ptp(series, axis=0) > 0, sd, np.nan)
    if not standardised and np.nanmedian(mean / sd) > _BASELINE_SDS:
        return 100 * (series / np.where(mean > sd, mean, np.nan) - 1), PERCENT
    centred = np.where(sd > 0, series - mean, np.nan)
    return centred, STANDARDISED_UNITS if standardised else SERIES_UNITS


def least_squares(regressors: np.ndarray) -> np.ndarray:
    """(k, volumes) weights of one model with all (volumes, k) regressors."""
    inverse, estimable = _pseudoinverse(regressors)
    return np.where(estimable[:, None], inverse, np.nan)


def separate_least_squares(trials: np.ndarray, membership: np.ndarray) -> np.ndarray:
    """(trials, volumes) weights of a model for each trial, with the others summed by condition.

    The model of trial x in condition c spans the same space as x and the conditions' sums S. With
    a = S+ x, and r = x - S a what the sums leave of x, its beta is therefore

        (S+ y)[c] + (1 - a[c]) r'y / r'r

    so that one pseudoinverse S+ serves all trials. For a condition's only trial, r is zero.

    Parameters
    ----------
    trials : (volumes, trials)
    membership : (trials, conditions) bool
    """
    sums, condition = trials @ membership, membership.argmax(axis=1)
    inverse, estimable = _pseudoinverse(sums)
    shares = inverse @ trials
    rest = trials - sums @ shares
    lacking = 1 - shares[condition, np.arange(len(condition))]
    squares = np.einsum("vt,vt->t", rest, rest)
    apart = squares > _RANK_TOLERANCE**2 * np.einsum("vt,vt->t", trials, trials)
    weights = inverse[condition] + (rest * lacking / np.where(apart, squares, np.inf)).T
    alone = np.abs(lacking) < np.sqrt(_RANK_TOLERANCE)
    weights[~(estimable[condition] & (apart | alone))] = np.nan
    return weights


def ridge(trials: np.ndarray, series: np.ndarray, free: int) -> tuple[np.ndarray, float]:
    """(trials, volumes) weights of one model of all trials, shrunk toward zero, and its penalty.

    The penalty has the least generalised cross-validation error, RSS / (free - df)^2, over all
    (volumes, parcels) `series`, each scaled to one variance. `free` is the number of volumes less
    that of the regressors projected out. The conditions play no part.
    """
    left, strengths, right = np.linalg.svd(trials, full_matrices=False)
    unit = series / np.linalg.norm(series, axis=0).clip(min=np.finfo(float).tiny)
    explained = np.square(left.T @ unit).sum(axis=1)
    penalties = _PENALTIES * np.square(trials).sum(axis=0).mean()
    fitted = strengths**2 / (strengths**2 + penalties[:, None])
    residuals = np.square(unit).sum() - (1 - (1 - fitted) ** 2) @ explained
    penalty = penalties[np.argmin(residuals / (free - fitted.sum(axis=1)) ** 2)]
    return (right.T * strengths / (strengths**2 + penalty)) @ left.T, float(penalty)


def _pseudoinverse(regressors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(k, volumes), and (k,) whether the other regressors leave anything of each."""
    lengths = np.linalg.norm(regressors, axis=0)
    lengths[lengths == 0] = 1
    left, strengths, right = np.linalg.svd(regressors / lengths, full_matrices=False)
    rank = int((strengths > _RANK_TOLERANCE).sum())
    inverse = (right[:rank].T / strengths[:rank]) @ left[:, :rank].T
    return inverse / lengths[:, None], np.square(right[:rank]).sum(axis=0) > 1 - _RANK_TOLERANCE


def _inflation(weights: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    """(k,) variance inflation factors of (k, volumes) weights for (volumes, k) regressors."""
    return np.einsum("kv,kv->k", weights, weights) * regressors.var(axis=0) * len(regressors)
