"""Write poorer copies of a time-series dataset, for `mbbn-tools evaluate --test-on`.

    python -m validation.degrade DATASET ATLAS_IMAGE FOLDER

FOLDER/cortex has no cerebellum, brainstem or subcortex; FOLDER/band-passed keeps 0.01 to 0.1 Hz.
"""

import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import signal

from bids_app.atlases.catalogue import load_atlas, resolve_atlas
from bids_app.atlases.overlap import overlap
from bids_app.io.tables import write_table

_NOT_CORTEX = re.compile("Cerebel|Vermis|Caudate|Putamen|Pallidum|Thalamus|^Hippocampus|Amygdala")


def cortical(atlas_image: str) -> np.ndarray:
    """(parcels,) bool: which lie mostly in AAL's cortical regions."""
    regions = load_atlas("AAL116")
    cortex = np.array([not _NOT_CORTEX.search(name) for name in regions.parcels.names])
    return overlap(regions, load_atlas(resolve_atlas(atlas_image))) @ cortex >= 0.5


def band_pass(series: np.ndarray, repetition_time: float) -> np.ndarray:
    """A second-order Butterworth filter, forwards and backwards."""
    sections = signal.butter(2, (0.01, 0.1), "bandpass", fs=1 / repetition_time, output="sos")
    return signal.sosfiltfilt(sections, series, axis=0)


def main(dataset: str, atlas_image: str, folder: str) -> None:
    keep = cortical(atlas_image)
    changes = {"cortex": lambda series, _: np.where(keep, series, np.nan), "band-passed": band_pass}
    for name, change in changes.items():
        copy = shutil.copytree(dataset, Path(folder, name))
        for path in copy.glob("sub-*/**/*_timeseries.tsv"):
            table = pd.read_csv(path, sep="\t")
            if table.shape[1] == len(keep):
                seconds = json.loads(path.with_suffix(".json").read_text())["RepetitionTime"]
                changed = change(table.to_numpy(), seconds)
                write_table(path, pd.DataFrame(changed, columns=table.columns))


if __name__ == "__main__":
    main(*sys.argv[1:])
