"""Matrices of numbers in NumPy's and MATLAB's files. Nothing is unpickled."""

import math
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy.io import loadmat, whosmat
from scipy.io.matlab import MatReadError

from bids_app.errors import InputError, did_you_mean
from bids_app.io.limits import MAX_PARCELS, MAX_VOLUMES, refuse_above
from bids_app.io.tables import require_file

_NO_NUMBERS = ("cell", "struct", "char", "object", "sparse", "logical")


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
                return _as_matrix(path, file[_choose(path, shapes, variable, length)]).T
        shapes = {name: shape for name, shape, kind in whosmat(path) if kind not in _NO_NUMBERS}
        name = _choose(path, shapes, variable, length)
        _check_size(path, shapes[name])
        return _as_matrix(path, loadmat(path, variable_names=[name])[name])


def read_mat_variables(path: Path, cells: Sequence[str], others: Sequence[str]) -> dict[str, Any]:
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


def _choose(
    path: Path, shapes: dict[str, tuple[int, ...]], variable: str | None, length: int
) -> str:
    matrices = [name for name, shape in shapes.items() if len(_long_axes(shape)) == 2]
    fitting = [name for name in matrices if length in shapes[name]] or matrices
    if variable in shapes:
        return str(variable)
    if variable is None and len(fitting) == 1:
        return fitting[0]
    listed = ", ".join(f"{n} ({' x '.join(map(str, shape))})" for n, shape in shapes.items())
    cause = f"has no array '{variable}'.{did_you_mean(variable, shapes)}" if variable else ""
    raise InputError(
        f"{path}: {cause or 'cannot tell which variable holds the series.'} Its arrays of numbers "
        f"are: {listed or 'none'}. Name one with --variable; it cannot be a cell or struct."
    )


def _as_matrix(path: Path, stored: Any) -> np.ndarray:
    shape = _long_axes(stored.shape)
    if len(shape) != 2 or stored.dtype.kind not in "iuf":
        raise InputError(
            f"{path}: holds {stored.dtype} values of shape {stored.shape}. "
            "Give one run in each file, as a 2D array of real numbers."
        )
    _check_size(path, shape)
    return np.array(stored, float).reshape(shape)


def _check_size(path: Path, shape: tuple[int, ...]) -> None:
    refuse_above(MAX_VOLUMES * MAX_PARCELS, math.prod(shape), "values", path)


def _long_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)
