"""Match the columns of a table of time series to an atlas's parcels, by name, id or position."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from bids_app.atlases.anatomy import infer_networks
from bids_app.atlases.parcels import Parcels
from bids_app.errors import InputError, did_you_mean
from bids_app.io.cells import column_key

_TIME_COLUMNS = re.compile(r"(time|timepoint|t|tr|volume|vol|frame|scan|onset|index)(s|sec|ms)?")


def match_columns(
    path: object, table: pd.DataFrame, parcels: Parcels | None
) -> tuple[Parcels, list[str]]:
    """The parcels (from the header, if no atlas is known) and the name of each one's column.

    A parcel without a column keeps its name, so that reindexing the table gives it NaN.
    """
    names = list(table.columns)
    if any(re.fullmatch(r"-?\d*\.\d+(e[-+]?\d+)?", name) for name in names):
        raise InputError(
            f"{path}: its first row holds values. Add a header of parcel names, or convert it "
            "with `mbbn-tools import-series`."
        )
    for name in names:
        if counts_time(table, name):
            raise InputError(
                f"{path}: its column '{name}' counts time and is no parcel. Remove it, or convert "
                "the table with `mbbn-tools import-series`."
            )
    if parcels is None:
        return replace(Parcels.numbered(names), networks=infer_networks(names, None)), names
    count = len(parcels.names)
    if len(table) == count != len(names) and not {*as_in_atlas(names, parcels)} <= {*parcels.names}:
        raise InputError(
            f"{path}: has {count} rows, as many as the atlas has parcels, and {len(names)} "
            "columns. Give each parcel a column, or convert it with `mbbn-tools import-series`."
        )
    if names == [str(position) for position in range(len(names))] and "0" not in parcels.names:
        return parcels, _by_position(path, table, parcels)
    return parcels, _by_name_or_id(path, table, parcels)


def in_atlas_order(path: object, table: pd.DataFrame, parcels: Parcels) -> np.ndarray:
    """(volumes, parcels), with columns matched by name, or by id if the header holds all ids."""
    return table.reindex(columns=_by_name_or_id(path, table, parcels)).to_numpy()


def _by_name_or_id(path: object, table: pd.DataFrame, parcels: Parcels) -> list[str]:
    by_id = dict(zip(map(str, parcels.ids), parcels.names, strict=True))
    names = set(parcels.names)
    ids = {column.lstrip("#"): column for column in table.columns}
    if parcels.has_canonical_ids and ids.keys() >= by_id.keys() and not names.issuperset(table):
        # HALFpipe writes a column for every number up to the highest id, empty if that is unused.
        unused = [ids[key] for key in ids.keys() - by_id.keys()]
        if table[unused].isna().all(axis=None):
            return [ids[key] for key in by_id]
    columns = dict(zip(as_in_atlas(table.columns, parcels), table.columns, strict=True))
    if unknown := [column for column in columns if column not in names]:
        raise InputError(
            f"{path}: its column '{unknown[0]}' is not in the atlas's table, whose {len(names)} "
            f"names are like '{parcels.names[0]}'.{did_you_mean(unknown[0], names)} Give --atlas "
            f"the file of the atlas that these {table.shape[1]} series were made with."
        )
    return [columns.get(name, name) for name in parcels.names]


def _by_position(path: object, table: pd.DataFrame, parcels: Parcels) -> list[str]:
    """giga_connectome numbers its columns from 0, in the order of the ids that have voxels."""
    if not parcels.has_canonical_ids:
        raise InputError(
            f"{path}: its columns are only numbered, and copies of this atlas differ in their "
            "order. Give --atlas the very file that these series were made with."
        )
    if table.shape[1] != len(parcels.names):
        raise InputError(
            f"{path}: has {table.shape[1]} columns, numbered from 0, for the atlas's "
            f"{len(parcels.names)} parcels, so it cannot be told which is which. giga_connectome "
            "drops parcels outside its mask. Give --atlas a table of just those that are left."
        )
    return list(table.columns)


def as_in_atlas(names: Iterable[str], parcels: Parcels) -> list[str]:
    """Respell each name as the atlas does, if it matches one parcel up to case and punctuation."""
    spellings: dict[str, list[str]] = defaultdict(list)
    for name in parcels.names:
        spellings[column_key(name)].append(name)
    exact, respelt = set(parcels.names), list(names)
    for position, name in enumerate(respelt):
        if name not in exact and not (key := column_key(name)).isdecimal():
            matches = spellings[key]
            respelt[position] = (
                matches[0] if len(matches) == 1 and matches[0] not in respelt else name
            )
    return respelt


def counts_time(table: pd.DataFrame, name: str) -> bool:
    """Whether a column is a time axis: named like one, and strictly increasing."""
    return bool(_TIME_COLUMNS.fullmatch(column_key(name)) and (np.diff(table[name]) > 0).all())
