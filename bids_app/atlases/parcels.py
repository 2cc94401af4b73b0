"""An atlas's parcels, and the table that lists them."""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.atlases.label_files import COLUMNS, OTHER_IDS, read_label_rows
from bids_app.errors import InputError
from bids_app.io.limits import MAX_PARCELS, refuse_above
from bids_app.io.tables import (
    as_numbers,
    as_table,
    column_key,
    find_column,
    read_written_table,
    unescape_formula,
)

RADIUS = "radius"
# What tools call the label 0, as `column_key` spells it.
_BACKGROUND = re.compile(
    r"|0|bg|na|nan|none|null|empty|air|clearlabel|no(label|region|data)|outside.*|.*background.*"
    r"|.*medialwall|.*un(known|classified|labell?ed|assigned|defined)"
)
_FURTHEST_MM = 150


@dataclass(frozen=True)
class Parcels:
    """Parcels in the order of every output.

    Attributes
    ----------
    ids : (parcels,) int
        Values in the atlas image.
    names : (parcels,)
    networks : (parcels,) or None
        The atlas's own networks, or else Yeo's by position; None if neither is known.
    coordinates : (parcels, 3) or None
        Centroids in MNI mm; NaN for a parcel that has none.
    ids_are_shared : bool
        False if other copies of this atlas number its parcels otherwise.
    anatomy : (parcels,) or None
        The region that each overlaps most, or "" if it matches none; None without coordinates.
    """

    ids: np.ndarray
    names: tuple[str, ...]
    networks: tuple[str, ...] | None = None
    coordinates: np.ndarray | None = None
    ids_are_shared: bool = True
    anatomy: tuple[str, ...] | None = None

    @classmethod
    def numbered(cls, names: Sequence[str]) -> "Parcels":
        """Parcels of which only the names are known."""
        return cls(np.arange(1, len(names) + 1), tuple(names))

    @property
    def checksum(self) -> str:
        """Identifies the names, their order and their places."""
        places = [] if self.coordinates is None else self.coordinates.round(2).tolist()
        return hashlib.sha256(repr((self.names, places)).encode()).hexdigest()

    def only(self, positions: np.ndarray) -> "Parcels":
        return replace(
            self,
            ids=self.ids[positions],
            names=tuple(self.names[position] for position in positions),
            networks=self.networks and tuple(self.networks[position] for position in positions),
            coordinates=None if self.coordinates is None else self.coordinates[positions],
            anatomy=self.anatomy and tuple(self.anatomy[position] for position in positions),
        )

    def table(self) -> pd.DataFrame:
        """The table that `read_parcels` reads."""
        table = pd.DataFrame({"index": self.ids, "name": self.names})
        if self.networks is not None:
            table["network"] = self.networks
        if self.coordinates is not None:
            table[["x", "y", "z"]] = self.coordinates
        if self.anatomy is not None:
            table["anatomy"] = [region or None for region in self.anatomy]
        return table


def read_label_table(path: Path, labels: set[int] | None = None) -> pd.DataFrame:
    """The rows of a file of labels or spheres, without the background, under `COLUMNS`' names.

    `labels` are the values above 0 in the image that the file belongs to, if there is one.
    """
    written = as_table(path, read_label_rows(path), text_columns=COLUMNS["name"])
    table = _named_columns(path, written)
    has_places = labels is None and not {"x", "y", "z", RADIUS}.isdisjoint(table)
    if "index" not in table:
        if has_places:
            table["index"] = range(1, len(table) + 1)
        elif labels and "name" in table and len(written.columns) == 1:
            table["index"] = _ids_by_order(path, table["name"], labels)
        else:
            raise InputError(
                f"{path}: found no header with a column named index. Add one, with each parcel's "
                "value in the image, or give --atlas the image beside a plain list of names. A "
                "table of spheres has name, x, y, z and radius."
            )
    ids = as_numbers(table["index"])
    refuse_cell(path, table["index"], ~ids.between(0, 2**31 - 1) | (ids % 1 != 0), "a whole number")
    table["index"] = ids.astype(int)
    if twice := [value for value, n in Counter(table["index"]).items() if n > 1]:
        raise InputError(f"{path}: the index '{twice[0]}' stands twice. Make each unique.")
    if has_places and ("name" not in table or table["name"].isna().all()):
        table["name"] = [f"sphere_{number}" for number in table["index"]]
    if "name" not in table:
        raise InputError(f"{path}: has no column 'name' or 'label'. Add one with parcel names.")
    table["index"] += _index_offset(path, table, labels, has_places)
    table = table[table["index"] != 0]
    if labels is not None and path.suffix != ".tsv":
        table = _only_labels_in_image(path, table, labels)
    refuse_cell(path, table["name"], table["name"].isna(), "a parcel's name")
    refuse_above(MAX_PARCELS, len(table), "parcels", path)
    if len(table) < 2:
        raise InputError(f"{path}: lists {len(table)} parcels. An atlas needs two or more.")
    return table.assign(name=unique_names(list(table["name"]), list(table["index"])))


def _named_columns(path: Path, written: pd.DataFrame) -> pd.DataFrame:
    """Those of the file's columns that are read, under the keys of `COLUMNS`."""
    found = {key: find_column(written, names, path) for key, names in COLUMNS.items()}
    if found["x"] is None and {"R", "A", "S"} <= {*written}:  # As in Schaefer's centroids.
        found |= {"x": "R", "y": "A", "z": "S"}
    elif found["x"] and not found[RADIUS] and not find_column(written, "g", path):
        found[RADIUS] = find_column(written, ("r", "r (mm)"), path)
    if not (found["index"] or found[RADIUS]):  # Spheres keep the order of their rows.
        others = filter(None, (find_column(written, name, path) for name in OTHER_IDS))
        found["index"] = next((c for c in others if as_numbers(written[c]).notna().all()), None)
    if found["name"] in (None, found["index"]):
        unused = written.columns.difference([found["index"] or ""])
        found["name"] = find_column(unused, (*COLUMNS["name"], "roi"), path)
    table = pd.DataFrame({key: written[name] for key, name in found.items() if name}, written.index)
    if "diameter" in table and RADIUS not in table:
        table[RADIUS] = as_numbers(table["diameter"]) / 2
    return table


def _ids_by_order(path: Path, names: pd.Series, labels: set[int]) -> list[int]:
    """Ids for a list of names, which must have one for each label, after any background."""
    background = [0] if _is_background(names).iloc[:1].any() else []
    count = len(names) - len(background)
    if count == len(labels):
        return background + sorted(labels)
    if count == max(labels):  # A small parcel may be lost on a coarse grid.
        return background + list(range(1, count + 1))
    raise InputError(
        f"{path}: lists {count} names, but its image has {len(labels)} "
        f"labels, from {min(labels)} to {max(labels)}. Give one name for each label, or put each "
        "parcel's value in the image before its name."
    )


def _index_offset(
    path: Path, table: pd.DataFrame, labels: set[int] | None, has_places: bool
) -> int:
    """What to add to a table's ids so that they are the image's, in which 0 is the background.

    A table that gives the id 0 to a parcel is shifted only if the image then fits it up to its
    highest label. It is left as it is only if the image would not fit otherwise.
    """
    ids = set(table["index"])
    background = set(table["index"][_is_background(table["name"])])
    if 0 not in ids:
        return -1 if 1 in background and labels == {n - 1 for n in ids - {1}} else 0
    if 0 in background:
        return 0
    shifted = {number + 1 for number in ids}
    if labels is None:
        if has_places or 1 not in ids:
            return int(has_places)
    elif shifted <= labels or labels <= shifted:
        if max(shifted) == max(labels):
            return 1
    elif ids - {0} <= labels or labels <= ids:
        return 0
    line = table["index"].idxmin()
    image = f", and its image has the labels {min(labels)} to {max(labels)}" if labels else ""
    raise InputError(
        f"{path}: line {line} gives the index 0 to '{table['name'][line]}', but 0 is the "
        f"background{image}. If the table counts from 0 and the image from 1, add 1 to each index. "
        "If that row is the background, name it Background."
    )


def _is_background(names: pd.Series) -> pd.Series:
    return names.fillna("").map(lambda name: bool(_BACKGROUND.fullmatch(column_key(name))))


def _only_labels_in_image(path: Path, table: pd.DataFrame, labels: set[int]) -> pd.DataFrame:
    """A lookup table may serve many images. One that lacks a label belongs to another atlas."""
    if unlisted := labels - set(table["index"]):
        raise InputError(
            f"{path}: has no name for the label {min(unlisted)} of the image beside it. Put that "
            "atlas's own list there. To analyse only some labels, list them in a .tsv table of the "
            "image's name, with the columns index and name."
        )
    return table[table["index"].isin(labels)]


def unique_names(names: Sequence[str], ids: Sequence[int]) -> list[str]:
    """Names, with the id after each that several parcels share, as in `Putamen (12)`."""
    while len(set(names)) < len(names):
        uses = Counter(names)
        pairs = zip(names, ids, strict=True)
        names = [f"{name} ({number})" if uses[name] > 1 else name for name, number in pairs]
    return list(names)


def read_parcels(path: Path, labels: set[int] | None = None, keep_order: bool = False) -> Parcels:
    """The parcels of `read_label_table`, sorted by id unless `keep_order` is set."""
    table = read_label_table(path, labels)
    if not keep_order:
        table = table.sort_values("index")
    networks = coordinates = anatomy = None
    if "network" in table and table["network"].notna().any():
        written = table["network"].fillna("other").map(unescape_formula)
        networks = tuple(written.groupby(written.str.lower()).transform("first"))
    if {"x", "y", "z"} <= set(table):
        axes = [as_numbers(table[axis]) for axis in "xyz"]
        for axis, values in zip("xyz", axes, strict=True):
            wrong = table[axis].notna() & ~(values.abs() <= _FURTHEST_MM)
            refuse_cell(path, table[axis], wrong, "an MNI coordinate in mm")
        if np.isfinite(axes).any():
            coordinates = np.where(np.isnan(axes).any(axis=0), np.nan, axes).T.copy()
    if "anatomy" in table and coordinates is not None:
        anatomy = tuple(table["anatomy"].fillna("").map(unescape_formula))
    names = tuple(table["name"].map(unescape_formula))
    return Parcels(table["index"].to_numpy(), names, networks, coordinates, anatomy=anatomy)


def read_written_parcels(path: Path) -> Parcels:
    """From a table of ours that starts with `Parcels.table()`: every name exactly as it was."""
    table = read_written_table(path, text_columns=("name", "network", "anatomy"))
    return Parcels(
        table["index"].to_numpy(),
        tuple(table["name"].fillna("n/a")),
        tuple(table["network"].fillna("n/a")) if "network" in table else None,
        table[["x", "y", "z"]].to_numpy(float) if "x" in table else None,
        anatomy=tuple(table["anatomy"].fillna("")) if "anatomy" in table else None,
    )


def refuse_cell(path: Path, column: pd.Series, wrong: pd.Series, expected: str) -> None:
    if wrong.any():
        line = wrong.idxmax()
        raise InputError(
            f"{path}: line {line} has '{column[line] or ''}' under '{column.name}'. "
            f"It should be {expected}."
        )
