"""A study of task runs with its participant-level output, and a model of each family."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.commands import MBBN
from benchmarks.harness import time_command
from benchmarks.inputs import cached, parcel_series
from bids_app.io.atomic import write_json
from bids_app.io.tables import write_table

PEOPLE, VOLUMES, PARCELS, NETWORKS = 40, 200, 200, 17
SECONDS, VOLUMES_PER_TRIAL = 2.0, 5
ATLAS = "atlas-Plain_dseg.tsv"
# All other settings are the family's defaults.
_SETTINGS = {"trial-transformer": {"regions": "networks"}}


def task_events(volumes: int, seed: int = 0) -> pd.DataFrame:
    onsets = SECONDS * np.arange(2, volumes - 2, VOLUMES_PER_TRIAL)
    types = np.random.default_rng(seed).choice(["go", "stop"], len(onsets))
    return pd.DataFrame({"onset": onsets, "duration": 1.0, "trial_type": types})


def study(inputs: Path, people: int = PEOPLE, volumes: int = VOLUMES) -> Path:
    """A folder with `data`, its atlas, and the output `out` with every feature of series."""

    def make(root: Path) -> None:
        names = [f"parcel{number + 1}" for number in range(PARCELS)]
        networks = [f"network{number % NETWORKS}" for number in range(PARCELS)]
        atlas = {"index": range(1, PARCELS + 1), "name": names, "network": networks}
        write_table(root / ATLAS, pd.DataFrame(atlas))
        ids = [f"sub-{number:04}" for number in range(people)]
        _write_dataset(root / "data", ids, names, volumes)
        flags = ["--atlas", root / ATLAS, "--model", "none", "--features", "regional", "trials"]
        time_command(MBBN, root / "data", root / "out", "participant", *flags)

    return cached(inputs / f"study-{people}-{volumes}", make)


def _write_dataset(root: Path, ids: Sequence[str], names: Sequence[str], volumes: int) -> None:
    description = {"Name": "Benchmark", "BIDSVersion": "1.10.0", "DatasetType": "derivative"}
    write_json(root / "dataset_description.json", description)
    groups = np.resize(["control", "patient"], len(ids))
    write_table(root / "participants.tsv", pd.DataFrame({"participant_id": ids, "group": groups}))
    for seed, person in enumerate(ids):
        run = root / person / "func" / f"{person}_task-stop"
        name = f"{run}_atlas-Plain_stat-mean_timeseries"
        series = 1000 + 8 * parcel_series(volumes, len(names), seed)
        write_table(Path(f"{name}.tsv"), pd.DataFrame(series, columns=names))
        write_json(Path(f"{name}.json"), {"RepetitionTime": SECONDS})
        write_table(Path(f"{run}_events.tsv"), task_events(volumes, seed))


def trained_model(inputs: Path, family: str) -> Path:
    """After one epoch on the usual study. Its weights do not bear on its speed."""

    def make(folder: Path) -> None:
        from bids_app import train
        from bids_app.families.rtgmff.demo import write_tiny_encoder

        settings, root = _SETTINGS.get(family, {}), study(inputs)
        if family == "rtgmff":
            settings = {"text_model": write_tiny_encoder(folder / "encoder"), "frozen_epochs": 0}
        target = {"participants_file": root / "data" / "participants.tsv", "target": "group"}
        recipe = {"epochs": 1, "epoch_size": 1, "batch_size": 4, "pretrain": False}
        if family == "published":  # It takes a second for each.
            recipe["participant_label"] = [f"{number:04}" for number in range(12)]
        train(root / "out", folder / "model", family=family, set=settings, **target, **recipe)

    return cached(inputs / f"model-{family}", make) / "model"
