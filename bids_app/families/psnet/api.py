"""A person's functional networks, by a model of the family `psnet`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bids_app.families.psnet.description import IMAGE, MAPS, SIZES
from bids_app.features.api import analyse, require_family


@dataclass(frozen=True)
class PersonalNetworks:
    """A network that the run does not cover is NaN.

    Attributes
    ----------
    maps : (parcels, networks)
        Non-negative weights, where the peak of the cohort's map is one.
    sizes : (networks,)
        The share of locations at which each is the strongest.
    image : (x, y, z, networks) or (grayordinates, networks)
        The maps on the run's grid; None unless the model was trained on voxels.
    """

    maps: pd.DataFrame
    sizes: pd.Series
    image: np.ndarray | None


def personal_networks(
    series: ArrayLike | Path,
    repetition_time: float,
    atlas: str | Path,
    *,
    model: str | Path,
    mask: str | Path | None = None,
    confounds: ArrayLike | None = None,
    kept: ArrayLike | None = None,
    device: str = "cpu",
) -> PersonalNetworks:
    """Estimate a person's functional networks from one run.

    Parameters
    ----------
    series : (volumes, parcels), or the path of a table, or of a NIfTI or CIFTI run
        Before denoising. A column of NaN is an uncovered parcel.
    repetition_time : float
        Seconds.
    atlas : str or Path
        The atlas that the model was trained on.
    model : str or Path
        The folder of a model of the family `psnet`.
    mask, confounds, kept, device
        As in `analyse`, which also gives the run's other outputs.

    Returns
    -------
    PersonalNetworks

    Examples
    --------
    >>> run = "space-MNI152NLin2009cAsym_bold.nii.gz", 2.0, "atlas-Blocks_dseg.nii.gz"
    >>> result = personal_networks(*run, mask="mask.nii.gz", model="psnet-model")
    >>> result.maps.shape, result.image.shape
    ((18, 3), (12, 12, 8, 3))
    """
    require_family(model, "psnet", "networks", "trained")
    result = analyse(
        series,
        repetition_time,
        atlas,
        mask=mask,
        confounds=confounds,
        kept=kept,
        model=model,
        device=device,
    )
    outputs = result.outputs
    return PersonalNetworks(
        pd.DataFrame(dict(outputs[MAPS].values), result.banded.run.labels),
        pd.Series(dict(outputs[SIZES].values)),
        np.stack([*outputs[IMAGE].values.values()], axis=-1) if IMAGE in outputs else None,
    )
