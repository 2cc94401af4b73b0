"""The file formats of parcel time series in NumPy, MATLAB and other fMRI software.

This covers AFNI and C-PAC (`3dROIstats`), Connectome Workbench, CONN and DPABI. Nothing is
unpickled.
"""

import math
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from nibabel.cifti2 import ParcelsAxis, SeriesAxis, load
from scipy.io import loadmat, whosmat
from scipy.io.matlab import MatReadError

from bids_app.atlases.parcels import Parcels
from bids_app.errors import InputError, did_you_mean
from bids_app.inputs.series_columns import as_in_atlas
from bids_app.io.cells import Rows, column_key, split_text
from bids_app.io.limits import MAX_PARCELS, MAX_VOLUMES, refuse_above
from bids_app.io.nifti import reading
from bids_app.io.tables import read_text, require_file

_NON_NUMERIC = ("cell", "struct", "char", "object", "sparse", "logical")
# The `--pattern`s that pick the series from the other outputs of CONN, DPABI and C-PAC.
TOOL_PATTERNS = (
    "ROI_Subject{subject}_Condition000.mat",
    "ROISignals_*.mat",
    "ROISignals_*.txt",
    "*_desc-Mean*_timeseries.1D",
    "roi_stats.csv",
)
# The header of 3dROIstats, and how it starts with -1DRformat.
_ROISTATS = re.compile(r"(?i)sub.brick|^name\t\t+(nz)?mean_")
_HEADER_CHARACTERS = 2000
_MEAN = re.compile(r"(?i)(nz)?mean[_ ](.+)")


def read_roistats(path: Path, text: str) -> Rows | None:
    """The columns of means in a table of AFNI's `3dROIstats`; None for any other text.

    Those of the non-zero voxels are taken if it has both. With `-1Dformat`, the names of the
    columns have a line of their own, and each volume follows a comment that names its image.
    """
    if not _ROISTATS.search(text[:_HEADER_CHARACTERS]):
        return None
    rows = {line: row for line, row in split_text(path, text, ["Sub-brick"]).items() if any(row)}
    start = next((line for line, row in rows.items() if any(map(_MEAN.fullmatch, row))), None)
    if start is None:
        raise InputError(f"{path}: has no column Mean_<id>. Run 3dROIstats without -nomeanout.")
    means = {n: match for n, name in enumerate(rows[start]) if (match := _MEAN.fullmatch(name))}
    means = {n: match for n, match in means.items() if match[1]} or means
    volumes = {line: row for line, row in rows.items() if line > start}
    if column_key(next(iter(rows.values()))[0]) == "file":
        images = {row[0].partition("[")[0] for row in volumes.values()} - {""}
        if len(images) > 1:
            raise InputError(
                f"{path}: holds {len(images)} images, one after the other, and a spliced series "
                "has no spectrum. Run 3dROIstats on each run by itself."
            )
    header = [f"#{match[2]}" if match[2].isdecimal() else match[2] for match in means.values()]
    return {start: header} | {
        line: [row[n] for n in means if n < len(row)]
        for line, row in volumes.items()
        if not row[0].startswith("#")
    }


def read_ptseries(path: Path) -> tuple[np.ndarray, list[str]]:
    """The (volumes, parcels) values and the names in a file of `wb_command -cifti-parcellate`."""
    with reading(path):
        image = load(path)
        axes = [image.header.get_axis(number) for number in range(image.ndim)]
        if list(map(type, axes)) != [SeriesAxis, ParcelsAxis]:
            raise InputError(f"{path}: holds no parcel series. Give a .ptseries.nii.")
        refuse_above(MAX_VOLUMES, image.shape[0], "volumes", path)
        refuse_above(MAX_PARCELS, image.shape[1], "parcels", path)
        return image.get_fdata(), list(map(str, axes[1].name))


def read_conn(path: Path, parcels: Parcels) -> list[pd.DataFrame]:
    """The atlas's parcels in CONN's `ROI_Subject*.mat`, for each session; none for another file.

    The cells of `data` hold every region of the project, tissues and covariates among them, and
    `names` calls a parcel `<atlas>.<name>`, or `<atlas>.cluster<id>` if it had no table of names.
    """
    variables = _read_mat_variables(path, ("data", "names"), ("data_sessions", "conditionweights"))
    if not variables:
        return []
    if len(weights := variables.get("conditionweights", ())) and np.mean(weights[0] > 0) < 0.9:
        raise InputError(
            f"{path}: holds all volumes, of which only some belong to its condition. Give the "
            "file that ends in Condition000.mat, whose sessions become runs."
        )
    atlases: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    by_id = {f"cluster{n:03}": name for n, name in zip(parcels.ids, parcels.names, strict=True)}
    names = list(map(str, variables["names"]))
    short = as_in_atlas((name.partition(".")[2] for name in names), parcels)
    for name, whole, label, cell in zip(
        names, as_in_atlas(names, parcels), short, variables["data"], strict=False
    ):
        atlas, label = ("", whole) if whole in parcels.names else (name.partition(".")[0], label)
        if label and isinstance(cell, np.ndarray) and cell.ndim == 2 and cell.size:
            atlases[atlas][by_id.get(label, label)] = cell[:, 0]  # Further columns are components.
    candidates = [regions for regions in atlases.values() if regions.keys() <= set(parcels.names)]
    # A smaller atlas's numbered clusters would fit too.
    candidates = [regions for regions in candidates if len(regions) >= 0.9 * len(parcels.names)]
    if len(candidates) != 1 or len(lengths := {len(cell) for cell in candidates[0].values()}) != 1:
        listed = ", ".join(
            f"{len(regions)} like '{a}.{next(iter(regions))}'" for a, regions in atlases.items()
        )
        raise InputError(
            f"{path}: cannot tell which of its regions ({listed or 'none of an atlas'}) are the "
            f"atlas's {len(parcels.names)} parcels, named like '{parcels.names[0]}'. Give --atlas "
            "a table with the names that CONN has for one of its atlases."
        )
    table, sessions = (
        pd.DataFrame(candidates[0], dtype=float),
        np.ravel(variables.get("data_sessions", ())),
    )
    return [run for _, run in table.groupby(sessions)] if {len(sessions)} == lengths else [table]


def dpabi_columns(path: Path, parcels: Parcels, atlas: str) -> dict[int, str]:
    """The atlas's ids by column (from 0) in DPABI's `ROISignals_*`; empty without its key file.

    The `ROI_OrderKey_*` beside it lists each column's number, label and mask file.
    """
    key = path.with_name(path.name.replace("ROISignals_", "ROI_OrderKey_")).with_suffix(".tsv")
    if not path.name.startswith("ROISignals_") or not key.is_file():
        return {}
    masks: dict[str, dict[int, str]] = defaultdict(dict)
    for line in read_text(key).splitlines():
        if match := re.fullmatch(r"(\d+)\t(\d+)\t(.+)", line.strip()):
            masks[re.split(r"[/\\]", match[3])[-1]][int(match[1]) - 1] = match[2]
    ids = set(map(str, parcels.ids))
    matching = [mask for mask, labels in masks.items() if set(labels.values()) == ids]
    named = [mask for mask in masks if Path(atlas).name.partition(".")[0] == mask.partition(".")[0]]
    if len(chosen := named or matching) == 1:
        return masks[chosen[0]]
    if len(masks) < 2:  # Its ids matter only if resampling has lost some parcels.
        return next((labels for labels in masks.values() if len(labels) < len(ids)), {})
    listed = "; ".join(
        f"{mask} in {min(labels) + 1}-{max(labels) + 1}" for mask, labels in masks.items()
    )
    raise InputError(
        f"{key}: {len(matching)} of its masks have the atlas's {len(ids)} ids. It lists {listed}. "
        "Give the atlas of one of them, and say which with --columns."
    )


def read_npy(path: Path) -> np.ndarray:
    """A 2D array of floats."""
    require_file(path)
    try:
        stored = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path}: is no plain array of numbers ({error}). Save it again with numpy.save, as "
            "floats: pickled objects are never loaded."
        ) from None
    return _as_matrix(path, stored)


def read_mat(path: Path, variable: str | None, length: int) -> np.ndarray:
    """The named 2D array, or else the only one with an axis of this length."""
    with _reading_mat(path):
        if h5py.is_hdf5(path):  # Format 7.3, whose axes are stored in reverse.
            with h5py.File(path, "r") as file:
                shapes = {n: v.shape[::-1] for n, v in file.items() if isinstance(v, h5py.Dataset)}
                return _as_matrix(path, file[_choose_variable(path, shapes, variable, length)]).T
        shapes = {name: shape for name, shape, kind in whosmat(path) if kind not in _NON_NUMERIC}
        name = _choose_variable(path, shapes, variable, length)
        _check_size(path, shapes[name])
        return _as_matrix(path, loadmat(path, variable_names=[name])[name])


def _choose_variable(
    path: Path, shapes: dict[str, tuple[int, ...]], variable: str | None, length: int
) -> str:
    matrices = [name for name, shape in shapes.items() if len(_squeezed(shape)) == 2]
    candidates = [name for name in matrices if length in shapes[name]] or matrices
    if variable in shapes:
        return str(variable)
    if variable is None and len(candidates) == 1:
        return candidates[0]
    listed = ", ".join(f"{n} ({' x '.join(map(str, shape))})" for n, shape in shapes.items())
    cause = f"has no array '{variable}'.{did_you_mean(variable, shapes)}" if variable else ""
    raise InputError(
        f"{path}: {cause or 'cannot tell which variable holds the series.'} Its arrays of numbers "
        f"are: {listed or 'none'}. Name one with --variable; it cannot be a cell or struct."
    )


def _read_mat_variables(path: Path, cells: Sequence[str], others: Sequence[str]) -> dict[str, Any]:
    """Those of the variables that the file has; none unless all of `cells` are cell arrays.

    A cell array becomes a list, of strings and of arrays.
    """
    with _reading_mat(path):
        if h5py.is_hdf5(path):
            with h5py.File(path, "r") as file:
                if not all(getattr(file.get(name), "dtype", None) == "O" for name in cells):
                    return {}
                return {n: _from_hdf5(path, file[n]) for n in (*cells, *others) if n in file}
        if not {*cells} <= {name for name, _, kind in whosmat(path) if kind == "cell"}:
            return {}
        refuse_above(8 * MAX_VOLUMES * MAX_PARCELS, path.stat().st_size, "bytes", path)
        stored = loadmat(path, variable_names=[*cells, *others])
        return {name: _from_scipy(stored[name]) for name in (*cells, *others) if name in stored}


def _from_scipy(stored: np.ndarray) -> Any:
    if stored.dtype.kind == "O":
        return [_from_scipy(cell) for cell in stored.ravel()]
    return "".join(stored.ravel()) if stored.dtype.kind == "U" else stored


def _from_hdf5(path: Path, stored: Any) -> Any:
    if not isinstance(stored, h5py.Dataset) or stored.attrs.get("MATLAB_empty"):
        return np.empty((0, 0))
    _check_size(path, stored.shape)
    if stored.dtype.kind == "O":
        return [_from_hdf5(path, stored.file[cell]) for cell in stored[()].ravel()]
    is_text = stored.attrs.get("MATLAB_class") in (b"char", "char")
    return "".join(map(chr, stored[()].ravel())) if is_text else stored[()].T


@contextmanager
def _reading_mat(path: Path) -> Iterator[None]:
    require_file(path)
    try:
        yield
    except (MatReadError, OSError, ValueError, TypeError, IndexError, zlib.error) as error:
        raise InputError(f"{path}: damaged or no MATLAB file ({error}). Save it again.") from None


def _as_matrix(path: Path, stored: Any) -> np.ndarray:
    shape = _squeezed(stored.shape)
    if len(shape) != 2 or stored.dtype.kind not in "iuf":
        raise InputError(
            f"{path}: holds {stored.dtype} values of shape {stored.shape}. "
            "Give one run in each file, as a 2D array of real numbers."
        )
    _check_size(path, shape)
    return np.array(stored, float).reshape(shape)


def _check_size(path: Path, shape: tuple[int, ...]) -> None:
    refuse_above(MAX_VOLUMES * MAX_PARCELS, math.prod(shape), "values", path)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)
