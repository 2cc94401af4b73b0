"""A run's next volumes and its expected correlation, by a model of the family `boldcast`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from bids_app.families.boldcast.description import EXPECTED, FORECAST, FORECAST_ERROR
from bids_app.features.api import analyse, require_family


@dataclass(frozen=True)
class Forecast:
    """An uncovered parcel is NaN.

    Attributes
    ----------
    expected_correlation : (parcels, parcels)
        The correlation to expect from more data of this person.
    series, error : (volumes, parcels) or None
        Generated volumes after the run's last, and the root mean squared error of each, in the
        units of the denoised series. None if the model or the run allows no forecast.
    first_step_without_skill : int or None
        From 1, in the model's steps. None if all beat the history's mean, or without a forecast.
    reasons : tuple of str
        Why the run has no forecast, or is unlike the model's training runs.
    """

    expected_correlation: np.ndarray
    series: np.ndarray | None
    error: np.ndarray | None
    first_step_without_skill: int | None
    reasons: tuple[str, ...]


def forecast(
    series: ArrayLike | Path,
    repetition_time: float,
    atlas: str | Path,
    *,
    model: str | Path,
    mask: str | Path | None = None,
    confounds: ArrayLike | None = None,
    kept: ArrayLike | None = None,
    device: str = "cpu",
) -> Forecast:
    """Forecast the volumes after a run's last, and the correlation to expect from more data.

    Parameters
    ----------
    series : (volumes, parcels), or the path of a table, or of a NIfTI or CIFTI run
        Before denoising. A column of NaN is an uncovered parcel.
    repetition_time : float
        Seconds.
    atlas : str or Path
        The atlas that the model was trained on.
    model : str or Path
        The folder of a model of the family `boldcast`.
    mask, confounds, kept, device
        As in `analyse`, which also gives the run's other outputs.

    Returns
    -------
    Forecast

    Examples
    --------
    >>> import numpy as np
    >>> series = np.random.default_rng(0).standard_normal((60, 18))
    >>> result = forecast(series, 2.0, "atlas-Blocks_dseg.nii.gz", model="boldcast-model")
    >>> result.expected_correlation.shape, result.series.shape, result.error.shape
    ((18, 18), (30, 18), (30, 18))
    """
    require_family(model, "boldcast", "forecast", "pretrained")
    result = analyse(
        series,
        repetition_time,
        atlas,
        mask=mask,
        confounds=confounds,
        kept=kept,
        model=model,
        task=None,
        device=device,
    )
    assert result.inference
    outputs, reasons = result.outputs, result.inference.reasons
    expected = outputs[EXPECTED.name].values["broadband"]
    if FORECAST.name not in outputs:
        return Forecast(expected, None, None, None, reasons)
    generated, error = outputs[FORECAST.name], outputs[FORECAST_ERROR.name].values["error"]
    stop = generated.sidecar["FirstStepWithoutSkill"]
    return Forecast(expected, generated.values["forecast"], error, stop, reasons)
