"""`import_series`, `export` and the baselines of `evaluate`, beside scripts on other libraries."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pandas as pd

import bids_app
from benchmarks.harness import Result, time_function
from benchmarks.inputs import PARCELS, PEOPLE, STUDY_ATLAS, VOLUMES, cached, parcel_series, study

FOLD_PEOPLE = 150


def tools(inputs: Path) -> Iterator[Result]:
    paths = loose_files(inputs), study(inputs) / STUDY_ATLAS
    yield Result(
        f"`import_series`: {PEOPLE} CSV files, {VOLUMES} volumes, {PARCELS} parcels",
        time_function(our_import, *paths, repeats=2),
        "pandas",
        time_function(pandas_import, *paths, repeats=2),
    )
    yield Result(
        f"`export`: {PEOPLE} matrices of {PARCELS} parcels",
        time_function(our_export, study(inputs) / "out", repeats=2),
        "h5py and pandas",
        time_function(pandas_export, study(inputs) / "out", repeats=2),
    )


def our_import(source, atlas):
    return into_new_folder(lambda out: bids_app.import_series(source, out, atlas=atlas, tr=2))


def pandas_import(source, atlas):
    def write(out):
        names = pd.read_csv(atlas, sep="\t")["name"]
        for path in sorted(Path(source).glob("*.csv")):
            folder = out / f"sub-{path.stem}" / "func"
            folder.mkdir(parents=True)
            stem = folder / f"sub-{path.stem}_task-rest_timeseries"
            pd.read_csv(path)[names].to_csv(stem.with_suffix(".tsv"), sep="\t", index=False)
            stem.with_suffix(".json").write_text(json.dumps({"RepetitionTime": 2}))

    return into_new_folder(write)


def our_export(root):
    return into_new_folder(lambda out: bids_app.export(root, out, band="broadband"))


def pandas_export(root):
    def write(out):
        out.mkdir()
        for path in sorted(Path(root).rglob("*_relmat.h5")):
            with h5py.File(path) as file:
                if "broadband" in file:
                    names = file["labels"].asstr()[()]
                    table = pd.DataFrame(file["broadband"][()], names, names)
                    table.to_csv(out / f"{path.stem}.tsv", sep="\t")

    return into_new_folder(write)


def loose_files(inputs: Path, people: int = PEOPLE, volumes: int = VOLUMES) -> Path:
    def make(folder: Path) -> None:
        header = ",".join(f"parcel{number + 1}" for number in range(PARCELS))
        for seed in range(people):
            series = parcel_series(volumes, PARCELS, seed)
            np.savetxt(folder / f"{seed:04}.csv", series, "%.6f", ",", header=header, comments="")

    return cached(inputs / f"loose-{people}-{volumes}", make)


def into_new_folder(write):
    def work():
        with TemporaryDirectory() as folder:
            write(Path(folder) / "out")

    return work


def baselines(inputs: Path) -> Iterator[Result]:
    """One fold, from the series to the tested people's scores."""
    for name, peer, title in (
        ("tangent", nilearn_tangent, "nilearn and scikit-learn"),
        ("svm", sklearn_svm, "scikit-learn's `GridSearchCV`"),
    ):
        yield Result(
            f"`{name}`, one fold: {FOLD_PEOPLE} people, {PARCELS} parcels",
            time_function(our_baseline, name, FOLD_PEOPLE, repeats=1),
            title,
            time_function(peer, FOLD_PEOPLE, repeats=1),
        )


def our_baseline(name, count):
    from bids_app.models.inference import Origin
    from bids_app.signals.run import Run
    from bids_app.training.baselines.registry import baseline_class
    from bids_app.training.samples import RunSet, Sample
    from bids_app.training.splits import People

    series, targets, training = _cohort(count)
    source = RunSet("study", "train", tuple(map(str, range(PARCELS))), None)
    ids, samples = [f"{number:05}" for number in range(count)], []
    for label, values in zip(ids, series, strict=True):
        read = partial(replace, Run(values, 2.0, source.labels, None, np.ones(VOLUMES, bool)))
        origin = Origin(label, "rest", None, label)
        samples.append(Sample(label, source, origin, 2.0, VOLUMES, None, None, read))
    table = pd.DataFrame({"target": 1.0 * targets, "family": None, "site": None}, ids)
    baseline, people = baseline_class(name), People(table, True, table[[]])
    return lambda: baseline(samples, people, 0).fit(training)


def nilearn_tangent(count):
    from nilearn.connectome import ConnectivityMeasure
    from sklearn.linear_model import RidgeClassifierCV

    series, targets, training = _cohort(count)
    fitted, tested = (
        [series[row] for row in np.flatnonzero(side)] for side in (training, ~training)
    )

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
        features = np.array([np.corrcoef(values.T)[pairs] for values in series])
        unit = 2 * features[training].var(axis=0).sum()
        grid = {"C": COSTS, "gamma": np.divide(GAMMAS, unit)}
        search = GridSearchCV(SVC(class_weight="balanced"), grid, cv=5)
        search.fit(features[training], targets[training])
        return search.decision_function(features[~training])

    return work


def _cohort(count):
    """Each person's series, their targets, and who is trained on: four in five."""
    series = [parcel_series(VOLUMES, PARCELS, seed).astype(np.float32) for seed in range(count)]
    return series, np.arange(count) % 2, np.arange(count) % 5 > 0
