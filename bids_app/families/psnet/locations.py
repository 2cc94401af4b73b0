"""Where the maps have values: at parcels, or at the locations of `--features voxels`."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bids_app.atlases.spaces import is_adult_mni
from bids_app.errors import InputError
from bids_app.measures import Output
from bids_app.models.series import standardised
from bids_app.signals.run import Run

_BLOCK_VALUES = 2**18
# They turn the four numbers of a place into one.
_PLACE_VALUES = np.array([2**56, 2**32, 2**16, 1])


@dataclass(frozen=True)
class NetworkInput:
    """A run with the series of its own locations, which may be its parcels.

    Attributes
    ----------
    series : (volumes, locations), at any scale
    places : (locations,) int64
        A number for each, which is the same in every run.
    parcels : (locations,)
        Each one's parcel, in the model's order.
    nearest
        For each voxel or grayordinate of the run, its location or -1. Empty for parcels.
    """

    run: Run
    series: np.ndarray
    places: np.ndarray
    parcels: np.ndarray
    nearest: np.ndarray

    @classmethod
    def of_parcels(cls, run: Run, columns: np.ndarray) -> "NetworkInput":
        """`columns` says where each of the model's parcels stands in the run."""
        numbers = np.arange(len(columns))
        return cls(run, run.series[:, columns], numbers, numbers, np.empty(0, np.int32))

    @classmethod
    def of_voxels(cls, run: Run, columns: np.ndarray, stored: Output) -> "NetworkInput":
        values = stored.values
        places, parcels = values["places"] @ _PLACE_VALUES, np.argsort(columns)[values["parcels"]]
        return cls(run, values["series"], places, parcels, values["nearest"])


def space_of(sidecar: Mapping[str, Any]) -> str:
    """A name that is equal for runs whose locations can be matched."""
    name = "adult MNI" if is_adult_mni(sidecar["Space"]) else sidecar["Space"] or "native"
    if sidecar["Meshes"] is None:
        return f"{name} voxels"
    sizes = " and ".join(f"{size:,}" for _, size in sorted(sidecar["Meshes"].items()))
    return f"{name} grayordinates (meshes of {sizes or 'no'} vertices)"


class Locations(nn.Module):
    """The model's own locations, sorted by place, with the parcel of each."""

    places: Tensor
    parcels: Tensor

    def __init__(self, count: int, parcel_count: int) -> None:
        super().__init__()
        self.parcel_count = parcel_count
        self.register_buffer("places", torch.zeros(count, dtype=torch.int64))
        self.register_buffer("parcels", torch.zeros(count, dtype=torch.int64))

    def choose(self, runs: Iterable[NetworkInput]) -> None:
        """Keep the places that at least half of these runs have."""
        pairs = [(prepared.places, prepared.parcels) for prepared in runs]
        places, parcels = map(np.concatenate, zip(*pairs, strict=True))
        places, firsts, counts = np.unique(places, return_index=True, return_counts=True)
        if not (common := 2 * counts >= len(pairs)).any():
            raise InputError("The training runs share no location. Check their registration.")
        self.places = torch.as_tensor(places[common], device=self.places.device)
        self.parcels = torch.as_tensor(parcels[firsts[common]], device=self.places.device)

    def positions(self, prepared: NetworkInput) -> np.ndarray:
        """(the run's locations,): where each stands among the model's, or -1."""
        places = self.places.cpu().numpy()
        nearest = np.searchsorted(places, prepared.places).clip(max=len(places) - 1)
        return np.where(places[nearest] == prepared.places, nearest, -1)

    def series(self, prepared: NetworkInput, volumes: np.ndarray) -> Tensor:
        """(1, volumes, locations), standardised over these sorted volumes; zero where uncovered."""
        positions = self.positions(prepared)
        sources = np.zeros(len(self.places), int)
        sources[positions[positions >= 0]] = np.flatnonzero(positions >= 0)
        series = np.empty((len(volumes), len(sources)), np.float32)
        size, every = max(_BLOCK_VALUES // len(volumes), 1), np.ones(len(volumes), bool)
        span, rows = prepared.series[volumes[0] : volumes[-1] + 1], volumes - volumes[0]
        for start in range(0, len(sources), size):
            block = slice(start, start + size)
            series[:, block] = standardised(span[:, sources[block]][rows], every)
        series[:, prepared.places[sources] != self.places.cpu().numpy()] = 0
        return torch.as_tensor(series, device=self.places.device)[None]

    def by_parcel(self, maps: Tensor, covered: Tensor) -> Tensor:
        """(..., parcels) means of (..., locations) over the `covered` ones; zero without any."""

        def sums(values: Tensor) -> Tensor:
            empty = values.new_zeros(*values.shape[:-1], self.parcel_count)
            return empty.index_add(-1, self.parcels, values)

        return sums(maps * covered) / sums(covered.to(maps.dtype)).clamp_min(1)

    def on_own_grid(self, maps: np.ndarray, prepared: NetworkInput) -> list[np.ndarray]:
        """Each of (networks, locations) maps at the run's voxels, and zero off the locations."""
        positions = np.append(self.positions(prepared), -1)[prepared.nearest]
        return [np.append(values, np.float32(0))[positions] for values in maps]
