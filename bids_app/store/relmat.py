"""Reading any `_relmat.h5` file, and exporting its matrices as labelled tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from bids_app.errors import InputError, did_you_mean
from bids_app.io.limits import MAX_PARCELS, refuse_above
from bids_app.io.tables import require_file, write_table


def read_matrices(path: Path) -> tuple[dict[str, np.ndarray], list[str]]:
    """Each band's (parcels, parcels) matrix, and the parcels' names."""
    require_file(path)
    try:
        with h5py.File(path, "r", locking=False) as file:
            refuse_above(MAX_PARCELS, len(file["labels"]), "parcels", path)
            labels = list(file["labels"].asstr()[()])
            square = [band for band in file if file[band].shape == (len(labels),) * 2]
            return {band: file[band][()] for band in square}, labels
    except (OSError, KeyError, TypeError, AttributeError):
        raise InputError(
            f"{path}: not a file of matrices from mbbn. Give one that ends in _relmat.h5."
        ) from None


def export_folder(
    root: Path, bands: Sequence[str] | None, folder: Path, overwrite: bool
) -> list[Path]:
    """Export every file below `root` to the same place below `folder`, with the bands it has."""
    written = []
    for path in list(_matrix_files(root)):
        place = path.relative_to(root)
        own = [band for band in bands if band in read_matrices(path)[0]] if bands else None
        if own != []:
            written += export_matrices(path, own, folder / place.parent, overwrite)
    if not written:
        wanted = f" with the band {' or '.join(bands)}" if bands else ""
        raise InputError(f"{root}: holds no _relmat.h5 file{wanted}. Give an output folder.")
    return written


def _matrix_files(folder: Path) -> Iterator[Path]:
    """Hidden work is unfinished. Unlike `rglob`, this raises for a folder that may not be read."""
    for path in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
        if path.name.endswith("_relmat.h5"):
            yield path
        elif path.is_dir() and not path.is_symlink():
            yield from _matrix_files(path)


def export_matrices(
    path: Path, bands: Sequence[str] | None, folder: Path, overwrite: bool
) -> list[Path]:
    """Write a TSV for each of `bands`, or for all. Its first column names the rows."""
    matrices, labels = read_matrices(path)
    stem = path.name.removesuffix(".h5").removesuffix("_relmat")
    targets = {band: folder / f"{stem}_band-{band}_relmat.tsv" for band in bands or matrices}
    for band, target in targets.items():
        if band not in matrices:
            raise InputError(
                f"{path}: has no band '{band}', only {', '.join(matrices)}."
                f"{did_you_mean(band, matrices)}"
            )
        if target.exists() and not overwrite:
            raise InputError(f"{target} exists. Add --overwrite, or give another folder.")
    for band, target in targets.items():
        table = pd.DataFrame(matrices[band], columns=labels)
        table.insert(0, "parcel_" if "parcel" in labels else "parcel", labels)
        write_table(target, table)
    return list(targets.values())
