"""An atlas's parcels: their ids, names, networks and centroids, to and from a table."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from bids_app.atlases.label_files import read_label_table, refuse_cell
from bids_app.io.tables import (
    as_numbers,
    read_written_table,
    unescape_formula,
)

_MAX_COORDINATE_MM = 150


@dataclass(frozen=True)
class Parcels:
    """The parcels of an atlas, in the order of the columns of every output.

    Attributes
    ----------
    ids : (parcels,) int
        Values in the atlas image.
    names : (parcels,)
    networks : (parcels,) or None
        The networks that the atlas defines, or else Yeo's by location; None if neither is known.
    coordinates : (parcels, 3) or None
        Centroids in MNI mm; NaN for a parcel that has none.
    has_canonical_ids : bool
        False if distributions of this atlas number its parcels differently, so that a table's
        columns cannot be matched by id.
    anatomy : (parcels,) or None
        The AAL region that each overlaps most, or "" if there is none; None without coordinates.
    """

    ids: np.ndarray
    names: tuple[str, ...]
    networks: tuple[str, ...] | None = None
    coordinates: np.ndarray | None = None
    has_canonical_ids: bool = True
    anatomy: tuple[str, ...] | None = None

    @classmethod
    def numbered(cls, names: Sequence[str]) -> "Parcels":
        """Parcels of which only the names are known."""
        return cls(np.arange(1, len(names) + 1), tuple(names))

    @property
    def checksum(self) -> str:
        """SHA-256 of the names, their order and the coordinates."""
        coordinates = [] if self.coordinates is None else self.coordinates.round(2).tolist()
        return hashlib.sha256(repr((self.names, coordinates)).encode()).hexdigest()

    def only(self, positions: np.ndarray) -> "Parcels":
        """The subset of parcels at these positions."""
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


def read_parcels(path: Path, labels: set[int] | None = None, keep_order: bool = False) -> Parcels:
    """Read the parcels in a label file, sorted by id unless `keep_order` is set."""
    table = read_label_table(path, labels)
    return parcels_from_table(path, table if keep_order else table.sort_values("index"))


def parcels_from_table(path: Path, table: pd.DataFrame) -> Parcels:
    """The parcels in the rows of `read_label_table(path)`."""
    networks = coordinates = anatomy = None
    if "network" in table and table["network"].notna().any():
        written = table["network"].fillna("other").map(unescape_formula)
        networks = tuple(written.groupby(written.str.lower()).transform("first"))
    if {"x", "y", "z"} <= set(table):
        axes = [as_numbers(table[axis]) for axis in "xyz"]
        for axis, values in zip("xyz", axes, strict=True):
            wrong = table[axis].notna() & ~(values.abs() <= _MAX_COORDINATE_MM)
            refuse_cell(path, table[axis], wrong, "an MNI coordinate in mm")
        if np.isfinite(axes).any():
            coordinates = np.where(np.isnan(axes).any(axis=0), np.nan, axes).T.copy()
    if "anatomy" in table and coordinates is not None:
        anatomy = tuple(table["anatomy"].fillna("").map(unescape_formula))
    names = tuple(table["name"].map(unescape_formula))
    return Parcels(table["index"].to_numpy(), names, networks, coordinates, anatomy=anatomy)


def read_written_parcels(path: Path) -> Parcels:
    """Read a stored `Parcels.table()`, with every name exactly as it was written."""
    table = read_written_table(path, text_columns=("name", "network", "anatomy"))
    return Parcels(
        table["index"].to_numpy(),
        tuple(table["name"].fillna("n/a")),
        tuple(table["network"].fillna("n/a")) if "network" in table else None,
        table[["x", "y", "z"]].to_numpy(float) if "x" in table else None,
        anatomy=tuple(table["anatomy"].fillna("")) if "anatomy" in table else None,
    )
