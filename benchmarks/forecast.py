"""BOLD-Cast's inference on 400 parcels, beside a script on transformers and nilearn.

The backbone is `openai-community/gpt2` if that has been fetched. Otherwise it has GPT-2's shape
and random weights, which take the same time.
"""

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.commands import MBBN
from benchmarks.harness import Result, time_command, time_function
from bids_app.errors import InputError
from bids_app.families.boldcast.demo import network_series
from bids_app.models.text_models import find_text_model
from tests.builders import write_series, write_tsv

GPT2, PARCELS, VOLUMES = "openai-community/gpt2", 400, 200
NAMES = [f"parcel{number}" for number in range(PARCELS)]


def study(folder: Path, backbone: str) -> None:
    """Series of nine people, their output, and a model with the default settings."""
    atlas = {"index": range(1, PARCELS + 1), "name": NAMES}
    write_tsv(folder / "data/atlases/atlas-Many/atlas-Many_dseg.tsv", atlas)
    for seed in range(1, 10):
        series = network_series(np.random.default_rng(seed), VOLUMES, PARCELS)
        table = pd.DataFrame(series, columns=NAMES)
        write_series(folder / "data", f"sub-0{seed}_task-rest", "atlas-Many", table=table)
    level = [folder / "data", folder / "out", "participant", "--model", "none", "--nprocs", "1"]
    subprocess.run([MBBN, *level], check=True, capture_output=True)
    training = ["pretrain", folder / "out", "--family", "boldcast", "--set", f"backbone={backbone}"]
    training += ["drawn_parcels=1", "--epochs", "1", "--epoch-size", "1", "--nprocs", "1"]
    subprocess.run(
        [f"{MBBN}-tools", *training, "--out", folder / "model"], check=True, capture_output=True
    )


def _load(folder, repeats):
    """The model, and a person's data with the run repeated so many times."""
    from dataclasses import replace

    import torch

    from bids_app.models.registry import load_model
    from bids_app.store.stored import find_stored
    from bids_app.training.stored_samples import run_data

    torch.set_num_threads(1)
    data = run_data(find_stored(Path(folder) / "out")[-1], ())
    series, kept = np.tile(data.run.series, (repeats, 1)), np.tile(data.run.kept, repeats)
    run = replace(data.run, series=series, kept=kept)
    return load_model(Path(folder) / "model"), replace(data, run=run)


def ours(folder, repeats):
    """The expected correlation, the forecast and its error."""
    model, data = _load(folder, repeats)
    return lambda: model.infer(model.prepare(data), data.origin)


def script(folder):
    """The same layers on as many tokens, as transformers runs them, and nilearn's shrunk
    correlation. It has no stage 1, no linear term and no cohort."""
    import torch
    from nilearn.connectome import ConnectivityMeasure

    from bids_app.models.text_models import load_text_model

    model, data = _load(folder, 1)
    settings, series = model.settings, data.run.series
    tokenizer, gpt2 = load_text_model(settings["backbone"], n_layer=settings["layers"])
    embed, head = torch.nn.Linear(15, 768), torch.nn.Linear(4 * 768, 30)

    @torch.no_grad()
    def work():
        history = torch.tensor((series[-60:] - series[-60:].mean(0)) / series[-60:].std(0))
        sentences = [
            f"This is the signal from second {s} to {s + 30}." for s in range(280, 400, 30)
        ]
        times = gpt2(**tokenizer(sentences, return_tensors="pt")).last_hidden_state[:, -1]
        states = gpt2(inputs_embeds=embed(history.T.reshape(-1, 4, 15)) + times).last_hidden_state
        correlation = ConnectivityMeasure(kind="correlation").fit_transform([series])
        return head(states.flatten(1)), correlation

    return work


def measure(inputs: Path) -> Iterator[Result]:
    folder, backbone, cache = inputs / "forecast", GPT2, {}
    try:
        find_text_model(GPT2)
    except InputError:
        folder = inputs / "forecast-random"
        backbone, cache = str(folder / "gpt2"), {"HF_HUB_CACHE": str(folder / "hub")}
    with patch.dict(os.environ, cache), TemporaryDirectory() as output:
        if not (folder / "model" / "model.json").exists():
            if cache:
                from tests.families.forecasts import write_gpt2

                write_gpt2(folder / "gpt2", n_embd=768, n_head=12, n_layer=2, vocab_size=50257)
            study(folder, backbone)
        work = f"BOLD-Cast's inference: {PARCELS} parcels"
        short, theirs = time_function(ours, folder, 1), time_function(script, folder, repeats=3)
        yield Result(f"{work}, {VOLUMES} volumes", short, "transformers and nilearn", theirs)
        yield Result(
            f"{work}, {10 * VOLUMES:,} volumes", time_function(ours, folder, 10, repeats=2)
        )
        level = [folder / "data", output, "participant", "--participant-label", "09"]
        cost = time_command(MBBN, *level, "--model", folder / "model", "--nprocs", 1)
        yield Result(f"BOLD-Cast's participant level, {VOLUMES} volumes", cost)
