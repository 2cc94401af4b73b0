"""The regional measures on real voxels: against a plain script, and with 30% censored.

    python -m validation.regional_accuracy FOLDER

FOLDER holds the runs of Haxby et al. (2001) as `run-*_bold.nii.gz` and `run-*_motion.txt`.
"""

import sys
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from bids_app import regional_measures
from bids_app.signals.denoise import cosine_drifts
from tests.regional import plain_measures

SECONDS, CENSORED, DRAWS = 2.5, 0.3, 10


def censor(volumes, gap, rng):
    kept = np.ones(volumes, bool)
    while kept.mean() > 1 - CENSORED:
        start = rng.integers(1, volumes - gap)
        kept[start : start + gap] = False
    return kept


def main(folder):
    rng, errors, changes = np.random.default_rng(0), [], []
    for path in sorted(folder.glob("run-*_bold.nii.gz")):
        bold = nib.load(path).get_fdata()
        mask, volumes = bold.min(axis=3) > 0, bold.shape[3]
        motion = np.loadtxt(str(path).replace("bold.nii.gz", "motion.txt"))
        confounds, indices = np.hstack([motion, cosine_drifts(volumes, SECONDS)]), np.argwhere(mask)
        near = [np.flatnonzero(np.abs(indices - voxel).max(axis=1) <= 1) for voxel in indices]
        whole = regional_measures(bold, SECONDS, mask, confounds=confounds)
        plain = plain_measures(bold[mask].T, confounds, near, SECONDS)
        errors.append({key: np.abs(whole[key][mask] / plain[key] - 1).max() for key in plain})
        for gap in [1, 6] * DRAWS:
            kept = censor(volumes, gap, rng)
            censored = regional_measures(bold, SECONDS, mask, confounds=confounds, kept=kept)
            changes.append(
                {"gap": gap} | {k: censored[k].mean() / whole[k].mean() - 1 for k in plain}
            )
    print(f"Greatest relative error in any voxel of {len(errors)} runs:")
    print(pd.DataFrame(errors).max().to_string())
    print("Change of a run's mean in percent, by the volumes in a gap:")
    percent = 100 * pd.DataFrame(changes).set_index("gap")
    print(percent.groupby("gap").agg(["mean", "std", "min", "max"]).round(1).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
