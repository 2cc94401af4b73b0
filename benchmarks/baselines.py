"""One fold of the baselines `tangent` and `svm`, from the series to the tested people's scores."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Result, time_function
from benchmarks.inputs import parcel_series

PEOPLE, VOLUMES, PARCELS = 150, 200, 200


def _cohort(count):
    """Each person's series, their targets, and who is trained on: four in five."""
    series = [parcel_series(VOLUMES, PARCELS, seed).astype(np.float32) for seed in range(count)]
    return series, np.arange(count) % 2, np.arange(count) % 5 > 0


def ours(name, count):
    from bids_app.models.inference import Origin
    from bids_app.signals.run import Run
    from bids_app.training.baselines.registry import baseline_class
    from bids_app.training.samples import RunSet, Sample
    from bids_app.training.splits import People

    series, targets, training = _cohort(count)
    source = RunSet("study", "train", tuple(map(str, range(PARCELS))), None)
    ids, samples = [f"{number:05}" for number in range(count)], []
    for label, own in zip(ids, series, strict=True):
        read = partial(replace, Run(own, 2.0, source.labels, None, np.ones(VOLUMES, bool)))
        origin = Origin(label, "rest", None, label)
        samples.append(Sample(label, source, origin, 2.0, VOLUMES, None, None, read))
    table = pd.DataFrame({"target": 1.0 * targets, "family": None, "site": None}, ids)
    baseline, people = baseline_class(name), People(table, True, table[[]])
    return lambda: baseline(samples, people, 0).fit(training)


def nilearn_tangent(count):
    from nilearn.connectome import ConnectivityMeasure
    from sklearn.linear_model import RidgeClassifierCV

    series, targets, training = _cohort(count)
    fitted, tested = ([series[row] for row in np.flatnonzero(own)] for own in (training, ~training))

    def work():
        measure = ConnectivityMeasure(kind="tangent", vectorize=True, discard_diagonal=True)
        ridge = RidgeClassifierCV(np.logspace(0, 4, 5))
        ridge.fit(measure.fit_transform(fitted), targets[training])
        return ridge.decision_function(measure.transform(tested))

    return work


def sklearn_svm(count):
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    from bids_app.training.baselines.connectivity import COSTS, GAMMAS

    series, targets, training = _cohort(count)

    def work():
        pairs = np.triu_indices(PARCELS, 1)
        features = np.array([np.corrcoef(own.T)[pairs] for own in series])
        unit = 2 * features[training].var(axis=0).sum()
        grid = {"C": COSTS, "gamma": np.divide(GAMMAS, unit)}
        search = GridSearchCV(SVC(class_weight="balanced"), grid, cv=5)
        search.fit(features[training], targets[training])
        return search.decision_function(features[~training])

    return work


def measure(inputs: Path) -> Iterator[Result]:
    for name, peer, title in (
        ("tangent", nilearn_tangent, "nilearn and scikit-learn"),
        ("svm", sklearn_svm, "scikit-learn's `GridSearchCV`"),
    ):
        yield Result(
            f"`{name}`, one fold: {PEOPLE} people, {PARCELS} parcels",
            time_function(ours, name, PEOPLE, repeats=1),
            title,
            time_function(peer, PEOPLE, repeats=1),
        )
