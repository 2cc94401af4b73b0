"""Small cohorts for the tests of models and training, with a planted effect."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
from scipy.signal import lfilter

from bids_app.cli.tools import main
from bids_app.features.api import ModelAnswer
from bids_app.models.inference import Origin, RunData
from bids_app.models.registry import new_model
from bids_app.signals.knees import Knees
from bids_app.signals.run import Run
from bids_app.training.processes import ProcessGroup
from bids_app.training.samples import RunSet, Sample, cohort_shape
from bids_app.training.splits import People
from tests.builders import NAMES, mbbn, write_atlas, write_series, write_tsv

CPU = ProcessGroup(torch.device("cpu"))
KNEES = Knees(None, None, None, None, 0.005, 0.25, 0.004)
ORIGIN = Origin("01", "rest", 20.0, "0" * 64)
SMALL = {"width": 8, "layers": 1, "heads": 2, "random_atlases": 2}
IDS = [f"sub-Zq{number:02}" for number in range(24)]
SHORT = ["--epoch-size", 1]
QUICK = [*SHORT, "--set", *(f"{name}={value}" for name, value in SMALL.items()), "--epochs", 2]
GRID = (np.argwhere(np.ones((3, 3, 2))) * [40.0, 48, 48] - [40, 67, 7]).round(1)


def planted_series(seed, strength=0.0, volumes=120, parcels=18):
    """Slow noise in which the first four parcels share a signal of this strength."""
    rng = np.random.default_rng(seed)
    noise = rng.standard_normal((volumes, parcels)) + 0.5 * rng.standard_normal((volumes, 1))
    noise[:, :4] += strength * rng.standard_normal((volumes, 1))
    return lfilter([1], [1, -0.5], noise, axis=0).astype(np.float32)


def make_run(series, coordinates=GRID, seconds=2.0):
    labels = tuple(f"parcel{number}" for number in range(1, series.shape[1] + 1))
    return Run(series, seconds, labels, coordinates, np.ones(len(series), bool))


def make_cohort(count=24, binary=True):
    """Samples and people. The planted strength is the target."""
    targets = np.arange(count) % 2 if binary else np.linspace(0, 1, count)
    labels = [f"{number:02}" for number in range(count)]
    runs = [make_run(planted_series(seed, 1.5 * value)) for seed, value in enumerate(targets)]
    source = RunSet("Grid", "train", runs[0].labels, GRID)
    samples = [
        Sample(label, source, replace(ORIGIN, participant=label), 2.0, 120, KNEES, None, read)
        for label, read in zip(labels, (partial(replace, run) for run in runs), strict=True)
    ]
    table = pd.DataFrame({"target": targets * 1.0, "family": None, "site": None}, labels)
    return samples, People(table, binary, table[[]])


def write_study(root):
    """The participant level's output for 24 people in pairs of siblings; the first has two runs."""
    atlas, data, number = write_atlas(root / "atlas"), root / "data", np.arange(24)
    runs = [(f"{name}_task-rest_run-1", n % 2) for n, name in enumerate(IDS)]
    for seed, (name, affected) in enumerate([*runs, (f"{IDS[0]}_task-rest_run-2", 0)]):
        series = planted_series(seed, 1.5 * affected)
        write_series(data, name, table=pd.DataFrame(series, columns=NAMES))
    columns = {
        "participant_id": IDS,
        "group": np.where(number % 2, "<b>x</b>", "control"),
        "severity": 10 * (number % 2) + number / 24,
        "age": 20 + number % 5,
        "site": np.array(["A", "B", "C"])[number // 8],
        "kin": number // 2,
    }
    write_tsv(data / "participants.tsv", columns)
    out = root / "out"
    assert mbbn(data, out, "participant", "--atlas", atlas) == 0

    def with_table(path, **changes):
        write_tsv(path, columns | changes)
        return [out, "--participants-file", path]

    given = [out, "--participants-file", data / "participants.tsv", "--target", "group"]
    return SimpleNamespace(atlas=atlas, data=data, out=out, given=given, with_table=with_table)


def small_model(samples, **settings):
    torch.manual_seed(0)
    return new_model("portable", cohort_shape(samples), SMALL | settings)


def prepare(model, run, knees=KNEES, cutoffs_hz=None):
    return model.prepare(RunData(run, knees, ORIGIN, cutoffs_hz))


def answer(model, prepared, origin=ORIGIN):
    return ModelAnswer.of(model.infer(prepared, origin))


def tools(*words):
    """The exit status of an `mbbn-tools` command."""
    try:
        return main([str(word) for word in words])
    except SystemExit as stop:
        return stop.code
