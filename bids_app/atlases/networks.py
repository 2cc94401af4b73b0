"""Networks for an atlas whose table names none: Yeo's seven, and three deep structures."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from bids_app.atlases.anatomy import CORTEX, centroid_overlap, region_names, structure_names
from bids_app.atlases.parcels import Parcels

_SCHAEFER_NAME = re.compile(r"(?:\d+Networks_)?[LR]H_([A-Za-z]+)_.*\d")
_LOBE = re.compile(
    r"(left|right) (frontal|insula|limbic|occipital|temporal|parietal|subcortex|cerebellum)|other"
)


def infer_networks(
    names: Sequence[str], coordinates: np.ndarray | None, shares: pd.DataFrame | None = None
) -> tuple[str, ...] | None:
    """The networks in Schaefer's names, or else by position.

    A cortical parcel takes the network of the nearest Schaefer parcel. Any other takes the name of
    its structure by `shares`, its overlap with AAL's regions.
    """
    matches = [match for name in names if (match := _SCHAEFER_NAME.fullmatch(name))]
    if len(matches) == len(names):
        return tuple(match[1] for match in matches)
    if coordinates is None:
        return None
    structures = structure_names(centroid_overlap(names, coordinates) if shares is None else shares)
    return tuple(map(_network, names, structures, _nearest_schaefer(coordinates)))


def locate_parcels(parcels: Parcels, shares: pd.DataFrame | None = None) -> Parcels:
    """With their anatomy, and with default networks unless they have networks of their own.

    `shares` is the `image_overlap` of their image. Without it, their centroids are used.
    """
    if parcels.coordinates is not None and (shares is not None or parcels.anatomy is None):
        if shares is None:
            shares = centroid_overlap(parcels.names, parcels.coordinates)
        parcels = replace(parcels, anatomy=region_names(shares))
    if parcels.networks is not None:
        return parcels
    return replace(parcels, networks=infer_networks(parcels.names, parcels.coordinates, shares))


def without_outdated_networks(parcels: Parcels) -> Parcels:
    """Parcels that an earlier release stored, without its default networks if they have those.

    Release 0.1.0 gave lobes. Release 0.2.0 stored no anatomy and had no brainstem, and its networks
    are told by each cortical parcel having that of the nearest Schaefer parcel.
    """
    if parcels.networks is None or parcels.coordinates is None or parcels.anatomy is not None:
        return parcels
    networks, nearest = np.array(parcels.networks), _nearest_schaefer(parcels.coordinates)
    is_unplaced = np.isnan(parcels.coordinates[:, 0])
    is_default = (
        (networks == nearest) | np.isin(networks, ["subcortex", "cerebellum"]) | is_unplaced
    )
    if is_default.all() or all(map(_LOBE.fullmatch, networks)):
        return replace(parcels, networks=None)
    return parcels


def _nearest_schaefer(coordinates: np.ndarray) -> list[str]:
    """The network of the nearest of Schaefer's 400 centroids."""
    centroids = json.loads(Path(__file__).with_name("yeo_centroids.json").read_text())["Networks"]
    networks = [network for network, places in centroids.items() for _ in places]
    rows = KDTree(np.vstack([*centroids.values()])).query(np.nan_to_num(coordinates))[1]
    return [networks[row] for row in rows]


def _network(name: str, structure: str, nearest: str) -> str:
    """A parcel that is named as cortex is cortex, though AAL has the piriform in the amygdala."""
    is_named_as_cortex = "cortex" in name.lower() and structure == "subcortex"
    if structure == CORTEX or (structure and (is_named_as_cortex or _SCHAEFER_NAME.search(name))):
        return nearest
    return structure or "other"
