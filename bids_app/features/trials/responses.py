"""The haemodynamic response to each trial, at the times of the volumes."""

import numpy as np

# nilearn's defaults: samples for each volume, and how long before the first one they start.
OVERSAMPLING = 50
_LEAD_SECONDS = 24
IMPULSE_SECONDS = 1.0


def trial_responses(
    onsets: np.ndarray, durations: np.ndarray, frame_times: np.ndarray, hrf: str
) -> tuple[np.ndarray, np.ndarray]:
    """The regressors that nilearn's `compute_regressor` gives for each trial alone.

    That function convolves a boxcar with the response h on a fine grid, at some 10 ms a trial.
    Here the convolution is looked up: with H the running sum of h, it is H(t - on) - H(t - off).

    An impulse, of duration zero, differs. nilearn's lasts one sample of that grid, so its area
    depends on the TR. Here it has the area of an event of `IMPULSE_SECONDS`, as in SPM.

    Parameters
    ----------
    onsets, durations : (trials,)
    frame_times : (volumes,)
        Evenly spaced. All are in seconds, on one clock.

    Returns
    -------
    regressors : (volumes, trials)
    energies : (trials,)
        The sum of squares that each would have if the run held all of its response.
    """
    from nilearn.glm import first_level  # Only now, as it is slow to import.

    seconds = float(np.diff(frame_times).min())
    response = getattr(first_level, f"{hrf}_hrf")(seconds, OVERSAMPLING)
    running_sum = np.append(0, response.cumsum())

    def step_response(lags: np.ndarray) -> np.ndarray:
        return np.interp(lags, np.arange(-1, len(response)), running_sum)

    grid = _fine_grid(frame_times)
    last = len(grid) - 1
    on = np.searchsorted(grid, onsets).clip(max=last)
    off = np.searchsorted(grid, onsets + durations).clip(on + 1, last)
    frames = np.interp(frame_times, grid, np.arange(len(grid)))
    regressors = step_response(frames - on[:, None]) - step_response(frames - off[:, None])

    def energy(width: int) -> float:
        lags = np.arange(width + len(response))
        return np.square(step_response(lags) - step_response(lags - width)).sum() / OVERSAMPLING

    samples = np.rint(durations * OVERSAMPLING / seconds).clip(min=1).astype(int)
    widths, which = np.unique(samples, return_inverse=True)
    heights = np.where(durations > 0, 1, impulse_height(seconds))
    return regressors.T * heights, np.array([energy(w) for w in widths])[which] * heights**2


def impulse_height(repetition_time: float) -> float:
    """How many times higher an impulse is here than nilearn's."""
    return IMPULSE_SECONDS * OVERSAMPLING / repetition_time


def _fine_grid(frame_times: np.ndarray) -> np.ndarray:
    """nilearn's grid. Onsets are rounded up to it, so another would change betas by 1% or so."""
    first, last, steps = frame_times[0], frame_times[-1], len(frame_times) - 1
    start, stop = first - _LEAD_SECONDS, last * (1 + 1 / steps)
    samples = steps / (last - first) * ((stop - first + _LEAD_SECONDS) * OVERSAMPLING)
    return np.linspace(start, stop, round(samples + 1))
