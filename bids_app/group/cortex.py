"""Finding the image of an analysis's atlas, so that its parcels can be drawn on the cortex."""

from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.atlases.cortex import HEMISPHERES, label_cortex
from bids_app.atlases.parcels import Parcels
from bids_app.group.inputs import atlas_images
from bids_app.store.group_tables import Tables
from bids_app.store.stored import StoredRun

# Spheres, or a few regions, would be specks on the surface. They are drawn at their centroids.
_LEAST_COVERED = 0.5


def label_vertices(
    parcels: Parcels,
    tests: pd.DataFrame,
    run: StoredRun,
    bids_dir: Path,
    given: str | None,
    alpha: float,
) -> Tables:
    """Each vertex's parcel id, if any parcel has an effect and the atlas covers the cortex.

    `run` is any of the analysed runs, and `given` the flag `--atlas`.
    """
    if parcels.coordinates is None or tests.empty or not (tests["q"] < alpha).any():
        return Tables()
    for volume, ids in atlas_images(run, run.parcels(), bids_dir, given):
        numbers = label_cortex(volume)
        if (numbers > 0).mean() >= _LEAST_COVERED:
            labels = pd.DataFrame(np.append(0, ids)[numbers].T, columns=HEMISPHERES)
            return Tables(atlas_fsaverage5=labels)
        break
    return Tables()
