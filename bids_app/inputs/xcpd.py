"""What XCP-D writes beside a run's series: motion, censoring, regressors and coverage."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bids_app.atlases.parcels import Parcels
from bids_app.errors import InputError
from bids_app.inputs.confounds import DISPLACEMENT, read_displacement
from bids_app.inputs.series_columns import as_in_atlas
from bids_app.io.names import Name
from bids_app.io.numbers import read_numbers
from bids_app.io.tables import as_numbers, as_table, find_column, read_json, read_rows, read_text

_HIGH_PASS, _LOW_PASS = "High-pass cutoff (Hz)", "Low-pass cutoff (Hz)"
_HASH = re.compile(r"_hash-[0-9A-Za-z+]+$")


def without_hashes(table: pd.DataFrame) -> pd.DataFrame:
    """With `--output-layout multiverse`, XCP-D ends each column's name in `_hash-<id>`."""
    plain = table.rename(columns=lambda name: _HASH.sub("", name))
    return table if plain.columns.has_duplicates else plain


def _read_columns(path: Path) -> pd.DataFrame:
    """A table of numbers under XCP-D's own names, which are in lower case."""
    table = without_hashes(read_numbers(path))
    return table.rename(columns=lambda name: name if name.lower() in table else name.lower())


def read_motion(
    series: Path, rows: int, motion: Path | None, flags: Path | None
) -> tuple[np.ndarray, np.ndarray]:
    """Displacement (mm) and outliers, for every volume including any that were cut out."""
    outliers = np.zeros(rows, bool)
    if flags:  # Later releases add `denoising`: all that was censored, for any reason.
        table = _read_columns(flags)
        outliers = table.get("denoising", table.iloc[:, 0]).to_numpy() > 0
    if rows not in (len(outliers), (~outliers).sum()):
        raise InputError(
            f"{series}: has {rows} rows, but {flags} lists {len(outliers)} volumes of "
            f"which {outliers.sum()} are censored. Use the files of one XCP-D run."
        )
    if motion is None:
        return np.full(len(outliers), np.nan), outliers
    displacement = read_displacement(motion, _read_columns(motion))
    if len(displacement) != len(outliers):
        raise InputError(
            f"{motion}: has {len(displacement)} rows for {len(outliers)} volumes. If volumes were "
            "cut out, put the run's *_outliers.tsv beside it: a spliced series has no spectrum."
        )
    return displacement, outliers


def is_motion_filtered(motion: Path) -> bool:
    """Whether the displacement that `read_motion` gives was filtered against respiration.

    Early releases write only the filtered one, under the plain name, into a `desc-filtered` file.
    """
    columns = _read_columns(motion)
    return f"{DISPLACEMENT}_filtered" in columns or Name.of(motion).pairs.get("desc") == "filtered"


def stated_threshold(sidecar: Path) -> float | None:
    """The displacement in mm above which XCP-D censored volumes; None if it did not censor."""
    content = read_json(sidecar)
    column = content.get(DISPLACEMENT)
    threshold = (column if isinstance(column, dict) else content).get("Threshold")
    return float(threshold) if isinstance(threshold, int | float) and threshold > 0 else None


def read_coverage(path: Path, parcels: Parcels) -> np.ndarray:
    """(parcels,) fractions, from a row for each parcel or, in later releases, a column."""
    table = without_hashes(as_table(path, read_rows(path), text_columns=("Node", "name")))
    if column := find_column(table, "coverage", path):
        names = table[find_column(table, "name", path) or table.columns[0]]
        fractions = as_numbers(table[column]).set_axis([_HASH.sub("", str(n)) for n in names])
    elif len(table):
        fractions = as_numbers(table.iloc[0])
    else:
        raise InputError(f"{path}: has no rows under a header. Copy or make it again.")
    fractions = fractions.set_axis(as_in_atlas(fractions.index, parcels))
    if fractions.index.has_duplicates or not fractions.index.isin(parcels.names).any():
        raise InputError(
            f"{path}: does not name each parcel once, by names like '{parcels.names[0]}'. "
            "Use the files of one XCP-D run."
        )
    return fractions.reindex(list(parcels.names)).to_numpy()


def stated_cutoffs(metadata: dict[str, Any]) -> tuple[Any, Any]:
    """The lowest and highest Hz that `SoftwareFilters` let through, as written there."""
    filters = metadata.get("SoftwareFilters")
    cutoffs: dict[str, Any] = {}
    for name, settings in filters.items() if isinstance(filters, dict) else ():
        if isinstance(settings, dict):
            cutoffs |= settings
            if "cutoff (Hz)" in settings:  # A lone high-pass or low-pass filter.
                key = _LOW_PASS if "low" in name.lower() else _HIGH_PASS
                cutoffs[key] = settings["cutoff (Hz)"]
    return cutoffs.get(_HIGH_PASS), cutoffs.get(_LOW_PASS)


def is_concatenation(table: Path, parts: Sequence[Path], by_length: bool) -> bool:
    """Whether a table is its parts, one after the other, as `--combine-runs` writes it.

    Values are compared, since it may be another scan, unless it is judged `by_length` alone.
    """
    if not parts or not all(path.is_file() for path in (table, *parts)):
        return False
    try:
        whole, *rows = (read_text(path).strip().count("\n") for path in (table, *parts))
        if whole != sum(rows) or by_length:
            return whole == sum(rows)
        spliced, *originals = (read_numbers(path) for path in (table, *parts))
    except InputError:  # The fault is named when that run is analysed.
        return False
    # Sorted, since the order of the parts is XCP-D's.
    copy, original = (np.sort(own, axis=0) for own in (spliced, pd.concat(originals)))
    return copy.shape == original.shape and np.allclose(copy, original, 1e-6, 1e-6, equal_nan=True)
