"""Read one run of fMRIPrep's output: its parcel means, confounds and censored volumes."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

from bids_app.atlases.catalogue import Atlas
from bids_app.atlases.cifti import CiftiAtlas, open_dtseries
from bids_app.errors import InputError
from bids_app.inputs.confounds import Confounds, Strategy
from bids_app.inputs.extracted import ExtractedRun, Timeline, voxel_size_of
from bids_app.inputs.listing import RunFiles
from bids_app.inputs.sidecars import missing_repetition_time, read_metadata
from bids_app.io.checksums import Checksum
from bids_app.io.limits import check_repetition_time
from bids_app.io.nifti import header_repetition_time, open_image
from bids_app.signals.denoise import interpolate_censored
from bids_app.signals.parcels import ParcelMeans

# The relative difference between the header's and the sidecar's TR that causes a warning.
_TR_TOLERANCE = 0.01


def read_image_run(
    files: RunFiles,
    atlas: Atlas,
    strategy: Strategy,
    dummy_scans: int | None,
    fd_threshold: float | None,
    keep_voxels: bool = False,
    checksum: Checksum | None = None,
) -> ExtractedRun:
    """Extract a run's parcel means and confounds. The image's bytes update the `checksum`.

    The metadata and the confounds are checked first, so that bad input fails before the slow read.
    """
    path, geometry = files.data.path, atlas.image_geometry
    cifti = isinstance(geometry, CiftiAtlas)
    image: Any = open_dtseries(path) if cifti else open_image(path, 4)
    volumes = image.shape[0 if cifti else 3]

    header_tr = _header_tr(image, cifti)
    tr = read_metadata(files.sidecars).get("RepetitionTime", header_tr)
    if tr is None:
        raise missing_repetition_time(path)
    check_repetition_time(tr, path)
    notices = atlas.notices(files.data.pairs.get("space"))
    if header_tr and not math.isclose(tr, header_tr, rel_tol=_TR_TOLERANCE):
        notices.append(
            f"The image's header gives a repetition time of {header_tr:g} s, but its sidecar "
            f"{tr:g} s, which was used. Every frequency depends on it: check which is right."
        )

    confounds = read_confounds(files)
    if len(confounds.table) != volumes:
        raise InputError(
            f"{confounds.path}: has {len(confounds.table)} rows, but {path.name} has {volumes} "
            "volumes. Use the files of one fMRIPrep run, and --dummy-scans to drop volumes."
        )
    dropped = confounds.non_steady_state_volumes() if dummy_scans is None else dummy_scans
    displacement = confounds.displacement()
    # Censoring a volume gives the same fit as a spike regressor, and unlike that regressor it lets
    # later steps correct for the gap.
    spikes = confounds.spike_regressors(strategy).to_numpy().any(axis=1)
    timeline = Timeline.of(displacement, dropped, fd_threshold, spikes)
    regressors = confounds.regressors(strategy, timeline.rows, tr)

    if isinstance(geometry, CiftiAtlas):
        (means, voxels), mean_image = geometry.read_run(path, image, keep_voxels, checksum), None
    else:
        mask = _companion(files, "mask", "_desc-brain_mask.nii.gz")
        means, mean_image, voxels = geometry.read_run(path, image, mask, keep_voxels, checksum)
    means = ParcelMeans(
        interpolate_censored(means.series[timeline.rows], timeline.kept), means.coverage
    )
    notices += confounds.notices(strategy)
    return ExtractedRun(
        atlas.parcels,
        means,
        tr,
        timeline,
        regressors,
        mean_image,
        notices=tuple(notices),
        voxels=replace(voxels, series=voxels.series[timeline.rows]) if voxels else None,
        voxel_size=None if cifti else voxel_size_of(image.affine),
    )


def read_confounds(files: RunFiles) -> Confounds:
    path = _companion(files, "confounds", "_desc-confounds_timeseries.tsv")
    return Confounds.read(path, files.companions.get("components"))


def _header_tr(image: Any, cifti: bool) -> float | None:
    """The repetition time in seconds, unless it is the 0 or 1 that tools write for "unknown"."""
    if not cifti:
        return header_repetition_time(image)
    return None if image.rows.step in (0, 1) else image.rows.step


def _companion(files: RunFiles, role: str, ending: str) -> Path:
    if role not in files.companions:
        raise InputError(
            f"{files.data.path}: its {role} file (*{ending}) is not beside it. "
            "Copy it from fMRIPrep's output."
        )
    return files.companions[role]
