"""The large networks: `published`, PS-NET and BOLD-Cast. `ten_times` times the other families."""

import io
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.harness import MBBN, TOOLS, Result, time_command, time_function
from bids_app.errors import InputError
from bids_app.families.psnet.demo import Brain, simulate_network_dataset
from bids_app.models.text_models import find_text_model

PAPER_PARCELS, PAPER_VOLUMES = 360, 348
BRAIN = Brain((68, 88, 64), networks=17, parcels=200)
TRAINED_ON, NEW = ["001", "002", "003", "004", "005", "006"], "007"
BRAIN_ATLAS = "data/atlas-Simulated_dseg.nii.gz"
GPT2, FORECAST_PARCELS, FORECAST_VOLUMES = "openai-community/gpt2", 400, 200


def published(inputs: Path) -> Iterator[Result]:
    """The three bands of one run, beside Hugging Face's `BertModel`, which the paper uses.

    Only our side has the spatial module and its loss. A training step includes AdamW's update.
    """
    for work, training in (("inference", False), ("training step", True)):
        ours, theirs = (time_function(side, training) for side in (our_published, bert_model))
        yield Result(f"`published` {work}", ours, "`BertModel`", theirs)


def our_published(training: bool) -> Callable[[], object]:
    import torch

    from bids_app.families.mbbn.published.network import spatial_loss
    from bids_app.models.base import CohortShape
    from bids_app.models.registry import new_model

    atlases = {tuple(map(str, range(PAPER_PARCELS))): None}
    cohort = CohortShape(atlases, (PAPER_VOLUMES, PAPER_VOLUMES), (0.8, 0.8), (0.05, 0.1))
    network = new_model("published", cohort, {}).network
    covered = torch.ones(1, PAPER_PARCELS, dtype=torch.bool)

    def loss(bands):
        maps = network.attend(bands[None], covered)
        return network(bands[None], covered).mean().abs() + spatial_loss(maps)

    return _step(network, loss, training)


def bert_model(training: bool) -> Callable[[], object]:
    import torch
    from transformers import BertConfig, BertModel

    config = BertConfig(
        vocab_size=1,
        hidden_size=PAPER_PARCELS,
        num_hidden_layers=8,
        max_position_embeddings=PAPER_VOLUMES + 1,
        hidden_dropout_prob=0.3,
    )
    bert, head = BertModel(config), torch.nn.Linear(PAPER_PARCELS, 1)

    def loss(bands):
        tokens = torch.cat([torch.full((3, 1, PAPER_PARCELS), 0.5), bands], dim=1)
        # It is faster with the bands together in training, and apart otherwise.
        parts = tokens.split(3 if training else 1)
        pooled = [bert(inputs_embeds=part).pooler_output for part in parts]
        return head(torch.cat(pooled)).mean().abs()

    return _step(torch.nn.ModuleList([bert, head]), loss, training)


def _step(network, loss, training: bool) -> Callable[[], object]:
    import torch

    bands = torch.randn(3, PAPER_VOLUMES, PAPER_PARCELS, generator=torch.Generator().manual_seed(0))
    optimizer = torch.optim.AdamW(network.train(training).parameters(), 1e-5, fused=True)

    def train():
        optimizer.zero_grad()
        loss(bands).backward()
        optimizer.step()

    return train if training else torch.no_grad()(lambda: loss(bands))


def psnet(inputs: Path) -> Iterator[Result]:
    """A simulated whole brain at 4 mm, beside scikit-learn's NMF from the same start.

    After `pip install --no-deps fmripnet`, pNet's personalisation is timed too. It is the slower.
    """
    folder = _psnet_study(inputs)
    work = f"PS-NET's inference: {len(BRAIN.places):,} voxels"
    short = time_function(our_psnet, folder, 1, repeats=3)
    peers = {"scikit-learn's NMF": nmf} | ({"pNet": pnet} if find_spec("pnet") else {})
    for name, peer in peers.items():
        yield Result(f"{work}, 200 volumes", short, name, time_function(peer, folder, repeats=1))
    yield Result(f"{work}, 1,200 volumes", time_function(our_psnet, folder, 6, repeats=1))
    with TemporaryDirectory() as output:
        flags = ["--atlas", folder / BRAIN_ATLAS, "--model", folder / "model", "--nprocs", 1]
        level = [folder / "data", output, "participant", "--participant-label", NEW]
        cost = time_command(MBBN, *level, *flags)
    yield Result("PS-NET's participant level, 200 volumes", cost)


def _psnet_study(inputs: Path) -> Path:
    """A folder with the images, their stored voxels, and a model. It is made once."""
    folder = inputs / "networks"
    if not (folder / "model" / "model.json").exists():
        simulate_network_dataset(folder / "data", range(1, 8), BRAIN)
        flags = ["--atlas", folder / BRAIN_ATLAS, "--features", "voxels", "--model", "none"]
        level = [folder / "data", folder / "out", "participant", *flags, "--nprocs", "1"]
        time_command(MBBN, *level)
        training = ["train", folder / "out", "--family", "psnet", "--out", folder / "model"]
        training += ["--participants-file", folder / "data/participants.tsv", "--target", "group"]
        training += ["--epochs", "1", "--epoch-size", "24", "--batch-size", "1", "--nprocs", "1"]
        time_command(TOOLS, *training, "--participant-label", *TRAINED_ON)
    return folder


def our_psnet(folder, repeats):
    """Every output, and the score with its explanation, of a run repeated that many times."""
    model, data = _load(folder)
    prepared = model.prepare(data)
    series = np.tile(prepared.series, (repeats, 1))
    prepared = replace(prepared, run=_tiled(data.run, repeats), series=series)
    return lambda: model.infer(prepared, data.origin)


def nmf(folder):
    from sklearn.decomposition import NMF

    series, maps = _factorisation_input(folder)
    series = series - series.min(axis=0)
    start = {"W": series @ maps.T / maps.sum(axis=1), "H": maps}
    return lambda: NMF(len(maps), init="custom").fit(series, **start)


def pnet(folder):
    """Its defaults, but in single precision, which is faster. The maps alone."""
    from scipy.spatial import KDTree

    # The package's own start-up would import its plotting libraries.
    sys.path.append(str(Path(find_spec("pnet").origin).parent))
    from Module.SR_NMF import pFN_SR_NMF_torch

    series, maps = _factorisation_input(folder)
    pairs = KDTree(BRAIN.places).query_pairs(4.1, p=np.inf, output_type="ndarray") + 1
    neighbours = np.vstack([pairs, pairs[:, ::-1]])
    options = {"dataPrecision": "single", "logFile": io.StringIO()}
    return lambda: pFN_SR_NMF_torch(series, maps.T, neighbours, **options)


def _factorisation_input(folder):
    model, data = _load(folder)
    prepared = model.prepare(data)
    series = model.network.locations.series(prepared, np.flatnonzero(prepared.run.kept))
    return series[0].numpy(), model.network.cohort_maps.numpy()


def boldcast(inputs: Path) -> Iterator[Result]:
    """With GPT-2 if it has been fetched, and else with random weights of its shape."""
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
            _boldcast_study(folder, backbone)
        work = f"BOLD-Cast's inference: {FORECAST_PARCELS} parcels"
        for repeats in (1, 10):
            cost = time_function(our_boldcast, folder, repeats, repeats=2)
            yield Result(f"{work}, {repeats * FORECAST_VOLUMES:,} volumes", cost)
        level = [folder / "data", output, "participant", "--participant-label", "09"]
        cost = time_command(MBBN, *level, "--model", folder / "model", "--nprocs", 1)
        yield Result(f"BOLD-Cast's participant level, {FORECAST_VOLUMES} volumes", cost)


def _boldcast_study(folder: Path, backbone: str) -> None:
    """Series of nine people, their output, and a model with the default settings."""
    from bids_app.families.boldcast.demo import network_series
    from tests.builders import write_series, write_tsv

    names = [f"parcel{number}" for number in range(FORECAST_PARCELS)]
    atlas = {"index": range(1, FORECAST_PARCELS + 1), "name": names}
    write_tsv(folder / "data/atlases/atlas-Many/atlas-Many_dseg.tsv", atlas)
    for seed in range(1, 10):
        series = network_series(np.random.default_rng(seed), FORECAST_VOLUMES, FORECAST_PARCELS)
        table = pd.DataFrame(series, columns=names)
        write_series(folder / "data", f"sub-0{seed}_task-rest", "atlas-Many", table=table)
    level = [folder / "data", folder / "out", "participant", "--model", "none", "--nprocs", "1"]
    time_command(MBBN, *level)
    training = ["pretrain", folder / "out", "--family", "boldcast", "--set", f"backbone={backbone}"]
    training += ["drawn_parcels=1", "--epochs", "1", "--epoch-size", "1", "--nprocs", "1"]
    time_command(TOOLS, *training, "--out", folder / "model")


def our_boldcast(folder, repeats):
    """The expected correlation, the forecast and its error, of a run repeated that many times."""
    model, data = _load(folder)
    data = replace(data, run=_tiled(data.run, repeats))
    return lambda: model.infer(model.prepare(data), data.origin)


def _load(folder):
    """A study's model, on one thread, and the data of its last run."""
    import torch

    from bids_app.models.registry import load_model
    from bids_app.store.stored import find_stored
    from bids_app.training.stored_samples import run_data

    torch.set_num_threads(1)
    model = load_model(Path(folder) / "model")
    return model, run_data(find_stored(Path(folder) / "out")[-1], model.features)


def _tiled(run, repeats):
    return replace(run, series=np.tile(run.series, (repeats, 1)), kept=np.tile(run.kept, repeats))
