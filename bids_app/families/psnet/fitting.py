"""Fitting PS-NET, in three steps.

`fit_cohort_maps` factorises the training runs into the maps from which each person's start.
`Objective` is the loss of FNL and STFL. `fit_aws` then fits the classifier to their features.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bids_app.errors import InputError
from bids_app.families.psnet import aws, fnl
from bids_app.families.psnet.locations import NetworkInput
from bids_app.families.psnet.network import Network
from bids_app.families.psnet.stfl import merge_parcels
from bids_app.models.series import random_crop
from bids_app.models.training_set import TrainingSet

# The cohort's covariance is kept in so many dimensions for each network.
_RANK_PER_NETWORK = 4
_PASSES, _STEPS = 3, 10
# What is taken off a map at each step, as a share of its peak. It keeps the maps apart.
_THRESHOLD = 0.01

# The cohort's maps have settled at this many runs.
_COHORT_RUNS = 300
# The most volumes of a run that FNL reads in one training step.
_CROP = 400

# A run, and which of its volumes.
Part = tuple[NetworkInput, np.ndarray]


def fit_cohort_maps(network: Network, data: TrainingSet[NetworkInput], seed: int) -> None:
    """Choose the locations, and find the maps and the atlas's coarser scales."""
    rows = np.random.default_rng(seed).permutation(len(data.runs))[:_COHORT_RUNS].tolist()
    locations, count = network.locations, len(network.cohort_maps)
    locations.choose(data.runs[row] for row in rows)
    if count >= len(locations.places):
        raise InputError(
            f"{count} networks need more than the {len(locations.places)} locations that these "
            "runs have. Give fewer with --set networks=N."
        )

    def series(row: int) -> np.ndarray:
        prepared = data.runs[row]
        return locations.series(prepared, np.flatnonzero(prepared.run.kept))[0].cpu().numpy()

    maps = cohort_maps(lambda: map(series, rows), count, seed)
    network.cohort_maps = torch.as_tensor(maps, device=locations.places.device)
    if network.stfl:
        profiles = locations.by_parcel(network.cohort_maps, torch.ones_like(locations.places))
        network.stfl.regions.copy_(torch.as_tensor(merge_parcels(profiles.T.cpu().numpy())))


def cohort_maps(read: Callable[[], Iterable[np.ndarray]], networks: int, seed: int) -> np.ndarray:
    """(networks, locations) float32 maps V >= 0, each with a peak of one, the largest first.

    They start as k-means clusters of the locations, and take alternating least-squares steps on
    |X - U V|^2 over all runs. `read` yields each run's standardised (volumes, locations) X.
    """
    from sklearn.cluster import KMeans  # Inference does without this slow import.

    sketch = _sketch(read, _RANK_PER_NETWORK * networks, seed)
    directions = sketch / np.maximum(np.linalg.norm(sketch, axis=0), 1e-12)
    clusters = KMeans(networks, n_init=4, random_state=seed).fit_predict(directions.T)
    maps = (clusters == np.arange(networks)[:, None]).astype(np.float64)
    for _ in range(_STEPS):
        courses = sketch @ np.linalg.pinv(maps)
        maps = np.linalg.pinv(courses) @ sketch
        maps = np.maximum(_unit_peaks(maps) - _THRESHOLD, 0)
    maps = _unit_peaks(maps)
    return maps[np.argsort(-maps.sum(axis=1), kind="stable")].astype(np.float32)


def _unit_peaks(maps: np.ndarray) -> np.ndarray:
    return maps / np.maximum(maps.max(axis=1, keepdims=True), 1e-12)


def _sketch(read: Callable[[], Iterable[np.ndarray]], rank: int, seed: int) -> np.ndarray:
    """(rank, locations) Y whose Y'Y is near the sum C of the runs' correlation matrices.

    C itself would not fit in memory for voxels. Subspace iteration finds a basis Q from one run
    at a time, and Y = (Q'CQ)^(-1/2) Q'C is Nystrom's approximation.
    """
    locations = next(iter(read())).shape[1]
    product = np.random.default_rng(seed).standard_normal((locations, min(rank, locations)))
    for _ in range(_PASSES):
        basis = np.linalg.qr(product)[0].astype(np.float32)
        product = np.zeros(basis.shape)
        for series in read():
            product += series.T @ (series @ basis) / len(series)
    values, vectors = np.linalg.eigh(basis.T @ product)
    strong = values > 1e-5 * values.max()
    return (product @ (vectors[:, strong] / np.sqrt(values[strong]))).T


@dataclass(frozen=True)
class Objective:
    """The fit of a person's maps to their other data, Hoyer's penalty, and STFL's loss.

    Maps that were judged on the volumes they came from would be rewarded for fitting noise.
    STFL is trained only if there is a `prediction_loss`. It reads the whole run, as it does for a
    score, unless `stfl_volumes` crops it.
    """

    network: Network
    settings: Mapping[str, Any]
    data: TrainingSet[NetworkInput]
    prediction_loss: Callable[[Tensor, Tensor], Tensor] | None

    def __call__(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        # Least squares needs full precision.
        with torch.autocast(self.network.intercept.device.type, enabled=False):
            return self._loss(rows, rng)

    def _loss(self, rows: np.ndarray, rng: np.random.Generator) -> Tensor:
        network, settings = self.network, self.settings
        firsts, seconds = zip(*(self._two_parts(row, rng) for row in rows.tolist()), strict=True)
        inputs, held_out = _cropped_alike(firsts), _cropped_alike(seconds)
        series = torch.cat([network.locations.series(*part) for part in inputs])
        other_series = torch.cat([network.locations.series(*part) for part in held_out])
        maps = network.maps(series)
        loss = 1 - fnl.explained_variance(other_series, maps * fnl.covered(other_series)).mean()
        loss = loss + settings["hoyer"] * fnl.hoyer(maps)
        if self.prediction_loss is None or network.stfl is None:
            return loss
        features, crop = [], settings["stfl_volumes"]
        for (prepared, volumes), *series_and_maps in zip(
            inputs, series.split(1), maps.split(1), strict=True
        ):
            read = volumes[:crop] if crop else np.flatnonzero(prepared.run.kept)
            features.append(
                network.atlas_features(network.parcel_series(prepared, read), *series_and_maps)
            )
        scores = network.stfl.score(torch.cat(features))
        targets = torch.as_tensor(self.data.targets[rows], device=scores.device)
        penalty = settings["adjacency_sparsity"] * network.stfl.penalty()
        return loss + settings["stfl_weight"] * (self.prediction_loss(scores, targets) + penalty)

    def _two_parts(self, row: int, rng: np.random.Generator) -> list[Part]:
        """This run and another of the person's, or else its halves in a random order."""
        prepared, people = self.data.runs[row], self.data.people
        others = np.setdiff1d(np.flatnonzero(people == people[row]), row)
        if len(others):
            return two_parts(prepared, self.data.runs[int(rng.choice(others))])
        halves = two_parts(prepared)
        return halves if rng.random() < 0.5 else halves[::-1]


def two_parts(first: NetworkInput, second: NetworkInput | None = None) -> list[Part]:
    """The kept volumes of two runs, or the halves of one."""
    if second is not None:
        return [(prepared, np.flatnonzero(prepared.run.kept)) for prepared in (first, second)]
    return [(first, half) for half in np.array_split(np.flatnonzero(first.run.kept), 2)]


def _cropped_alike(parts: tuple[Part, ...]) -> list[Part]:
    count = min(_CROP, *(len(volumes) for _, volumes in parts))
    return [(prepared, v[random_crop(np.ones(len(v), bool), count)]) for prepared, v in parts]


@torch.no_grad()
def fit_aws(
    network: Network, settings: Mapping[str, Any], data: TrainingSet[NetworkInput], binary: bool
) -> tuple[np.ndarray, int]:
    """Fit on everyone. Returns the held-out rows' scores from a fit without them, and the number
    of refinements that served best."""
    features = np.stack([network.features(run).cpu().numpy() for run in data.runs])
    penalties = aws.Penalties(**{each.name: settings[each.name] for each in fields(aws.Penalties)})

    def fit(rows: np.ndarray) -> int:
        _, firsts = np.unique(data.people[rows], return_index=True)
        table = pd.DataFrame(features[rows].reshape(len(rows), -1))
        people = table.groupby(data.people[rows]).mean().to_numpy()
        known = np.isfinite(people)
        means = np.nansum(people, axis=0) / np.maximum(known.sum(axis=0), 1)
        centred = np.where(known, people - means, 0).reshape(-1, *features.shape[1:])
        targets, relatives = data.targets[rows][firsts], data.relatives[rows][firsts]
        classifier = aws.fit_classifier(centred, targets, relatives, binary, penalties)
        network.feature_means.copy_(torch.as_tensor(means.reshape(features.shape[1:])))
        network.weights.copy_(torch.as_tensor(classifier.weights))
        network.importance.copy_(torch.as_tensor(classifier.importance))
        network.intercept.fill_(classifier.intercept)
        return classifier.refinements

    fit(data.fitted)
    held_out = torch.as_tensor(features[data.held_out], device=network.intercept.device)
    held_out_scores = np.array([network.score(run).item() for run in held_out])
    return held_out_scores, fit(np.arange(len(features)))
