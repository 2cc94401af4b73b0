"""`mbbn-tools demo --system psnet`, and its data.

The networks of the simulated images move from person to person. In patients, one border between
networks is shifted.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from nibabel.affines import apply_affine, from_matvec
from scipy import signal, special
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

from bids_app.examples.simulation import start_dataset, write_run
from bids_app.io.nifti import write_image
from bids_app.io.tables import write_table
from bids_app.models.registry import Command

logger = logging.getLogger(__name__)

#: In patients, the first network reaches so much further into its nearest neighbour.
SHIFT_MM = 6.0
# The SD of each coordinate of a network's centre between people, and the width of a border.
_JITTER_MM, _BORDER_MM = 2.5, 3.0
_VOXEL_MM, _VOLUMES, _NOISE = 4, 200, 1.2

TRAINING_PEOPLE, NEW_PEOPLE, STEPS = range(1, 33), range(101, 133), 40


def commands(folder: Path) -> Iterator[Command]:
    """Train on one cohort's voxels, then take another through both levels with that model."""
    cohort, stored = folder / "training-fmriprep", folder / "training-mbbn"
    dataset, output, model = folder / "fmriprep", folder / "mbbn", folder / "model"
    brain = Brain()
    logger.info(
        "Simulating %s and %s. In patients, the network planted1 reaches %g mm further into "
        "planted2, most of all in %s.",
        *(cohort, dataset, SHIFT_MM),
        ", ".join(map(parcel_name, (-brain.border_shares()).argsort()[:3])),
    )
    simulate_network_dataset(dataset, NEW_PEOPLE, brain)
    atlas: Command = ["--atlas", simulate_network_dataset(cohort, TRAINING_PEOPLE, brain)]
    yield ["mbbn", cohort, stored, "participant", *atlas, "--features", "voxels", "--model", "none"]
    target: Command = ["--participants-file", cohort / "participants.tsv", "--target", "group"]
    recipe = ["--family", "psnet", "--set", f"networks={brain.networks}"]
    recipe += ["--epochs", "1", "--batch-size", "4", "--epoch-size", str(4 * STEPS)]
    yield ["mbbn-tools", "train", stored, *target, *recipe, "--out", model]
    yield ["mbbn", dataset, output, "participant", *atlas, "--model", model]
    yield ["mbbn", dataset, output, "group", "--contrast", "group"]


@dataclass(frozen=True)
class Brain:
    """An ellipsoid of 4 mm voxels, with an atlas whose parcels ignore the networks' borders."""

    radii_mm: tuple[int, int, int] = (32, 40, 24)
    networks: int = 6
    parcels: int = 48

    @property
    def affine(self) -> np.ndarray:
        return from_matvec(_VOXEL_MM * np.eye(3), -np.array(self.radii_mm))

    @cached_property
    def mask(self) -> np.ndarray:
        shape = 2 * np.array(self.radii_mm) // _VOXEL_MM + 1
        places = apply_affine(self.affine, np.moveaxis(np.indices(shape), 0, -1))
        return np.linalg.norm(places / self.radii_mm, axis=-1) < 1

    @cached_property
    def places(self) -> np.ndarray:
        """(voxels, 3) in mm."""
        return apply_affine(self.affine, np.argwhere(self.mask))

    @cached_property
    def centres(self) -> np.ndarray:
        """(networks, 3) in mm, by their distance from the first."""
        centres = self._clusters(self.networks)[0]
        return centres[np.argsort(cdist(centres[:1], centres)[0])]

    @cached_property
    def voxel_parcels(self) -> np.ndarray:
        """(voxels,) from 0."""
        return self._clusters(self.parcels)[1]

    def maps(self, centres: np.ndarray, shift_mm: float = 0) -> np.ndarray:
        """(networks, voxels) shares: each voxel belongs to the nearest centres."""
        nearness = -cdist(centres, self.places) / _BORDER_MM
        shares = special.softmax(nearness, axis=0)
        first = special.expit(nearness[0] - nearness[1] + 2 * shift_mm / _BORDER_MM)
        shares[:2] = shares[:2].sum(axis=0) * np.array([first, 1 - first])
        return shares

    def planted_maps(self, number: int) -> np.ndarray:
        """(networks, voxels) of this person. Those with an even number are patients."""
        moved = np.random.default_rng([number, 1]).normal(self.centres, _JITTER_MM)
        return self.maps(moved, 0 if number % 2 else SHIFT_MM)

    def border_shares(self) -> np.ndarray:
        """(parcels,): how much of each the shift gives to the first network, on average."""
        gain = (self.maps(self.centres, SHIFT_MM) - self.maps(self.centres))[0]
        return np.bincount(self.voxel_parcels, gain) / np.bincount(self.voxel_parcels)

    def as_image(self, values: np.ndarray) -> np.ndarray:
        image = np.zeros(self.mask.shape, values.dtype)
        image[self.mask] = values
        return image

    def _clusters(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        first = np.random.default_rng(0).choice(self.places, count, replace=False)
        return kmeans2(self.places, first, minit="matrix")


def parcel_name(column: int) -> str:
    return f"parcel{column + 1:03}"


def simulate_network_dataset(root: Path, numbers: range, brain: Brain) -> Path:
    """Write these people's images, and return the path of their atlas."""
    start_dataset(root)
    voxels, people = brain.as_image(np.arange(1, len(brain.places) + 1)), []
    for number in numbers:
        rng, person = np.random.default_rng(number), f"sub-{number:03}"
        steps = rng.standard_normal((_VOLUMES, brain.networks)) + rng.normal(0, 0.4, (_VOLUMES, 1))
        series = signal.lfilter([0.75], [1, -0.6], steps, axis=0) @ brain.planted_maps(number)
        series += _NOISE * rng.standard_normal(series.shape, np.float32)
        write_run(root / person / "func" / f"{person}_task-rest", rng, series, voxels, brain.affine)
        people.append((person, "control" if number % 2 else "patient"))
    write_table(
        root / "participants.tsv", pd.DataFrame(people, columns=["participant_id", "group"])
    )

    usual = pd.DataFrame(brain.maps(brain.centres).T).groupby(brain.voxel_parcels).mean()
    table = {
        "index": usual.index + 1,
        "name": usual.index.map(parcel_name),
        "network": [f"planted{number + 1}" for number in usual.idxmax(axis=1)],
    }
    write_table(root / "atlas-Simulated_dseg.tsv", pd.DataFrame(table))
    atlas = root / "atlas-Simulated_dseg.nii.gz"
    write_image(atlas, brain.as_image(brain.voxel_parcels.astype(np.int16) + 1), brain.affine)
    return atlas
