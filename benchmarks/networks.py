"""PS-NET on a simulated whole brain at 4 mm, beside scikit-learn's NMF from the same start.

After `pip install --no-deps fmripnet`, pNet's personalisation is timed too. It is the slower.
"""

import io
import sys
from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.commands import MBBN
from benchmarks.harness import Result, time_command, time_function
from bids_app.families.psnet.demo import Brain, simulate_network_dataset

BRAIN = Brain((68, 88, 64), networks=17, parcels=200)
TRAINED_ON, NEW = ["001", "002", "003", "004", "005", "006"], "007"
ATLAS = "data/atlas-Simulated_dseg.nii.gz"


def study(inputs: Path) -> Path:
    """A folder with the images, their stored voxels, and a model. It is made once."""
    folder = inputs / "networks"
    if not (folder / "model" / "model.json").exists():
        simulate_network_dataset(folder / "data", range(1, 8), BRAIN)
        flags = ["--atlas", folder / ATLAS, "--features", "voxels", "--model", "none"]
        level = [folder / "data", folder / "out", "participant", *flags, "--nprocs", "1"]
        time_command(MBBN, *level)
        training = ["train", folder / "out", "--family", "psnet", "--out", folder / "model"]
        training += ["--participants-file", folder / "data/participants.tsv", "--target", "group"]
        training += ["--epochs", "1", "--epoch-size", "24", "--batch-size", "1", "--nprocs", "1"]
        time_command(f"{MBBN}-tools", *training, "--participant-label", *TRAINED_ON)
    return folder


def _load(folder, repeats=1):
    """The model, and the new person's data, with the run repeated so many times."""
    import torch

    from bids_app.models.registry import load_model
    from bids_app.store.stored import find_stored
    from bids_app.training.stored_samples import run_data

    torch.set_num_threads(1)
    model = load_model(Path(folder) / "model")
    data = run_data(find_stored(Path(folder) / "out")[-1], model.features)
    prepared, run = model.prepare(data), data.run
    run = replace(run, series=np.tile(run.series, (repeats, 1)), kept=np.tile(run.kept, repeats))
    return model, replace(prepared, run=run, series=np.tile(prepared.series, (repeats, 1))), data


def ours(folder, repeats):
    """Every output of the model, and the score with its explanation."""
    model, prepared, data = _load(folder, repeats)
    return lambda: model.infer(prepared, data.origin)


def _peer_input(folder):
    model, prepared, _ = _load(folder)
    series = model.network.locations.series(prepared, np.flatnonzero(prepared.run.kept))
    return series[0].numpy(), model.network.cohort_maps.numpy()


def pnet(folder):
    """Its defaults, but in single precision, which is faster. The maps alone."""
    from scipy.spatial import KDTree

    # The package's own start-up would import its plotting libraries.
    sys.path.append(str(Path(find_spec("pnet").origin).parent))
    from Module.SR_NMF import pFN_SR_NMF_torch

    series, maps = _peer_input(folder)
    pairs = KDTree(BRAIN.places).query_pairs(4.1, p=np.inf, output_type="ndarray") + 1
    neighbours = np.vstack([pairs, pairs[:, ::-1]])
    options = {"dataPrecision": "single", "logFile": io.StringIO()}
    return lambda: pFN_SR_NMF_torch(series, maps.T, neighbours, **options)


def nmf(folder):
    from sklearn.decomposition import NMF

    series, maps = _peer_input(folder)
    series = series - series.min(axis=0)
    start = {"W": series @ maps.T / maps.sum(axis=1), "H": maps}
    return lambda: NMF(len(maps), init="custom").fit(series, **start)


def measure(inputs: Path) -> Iterator[Result]:
    folder = study(inputs)
    work = f"PS-NET's inference: {len(BRAIN.places):,} voxels"
    short = time_function(ours, folder, 1, repeats=3)
    peers = {"scikit-learn's NMF": nmf} | ({"pNet": pnet} if find_spec("pnet") else {})
    for name, peer in peers.items():
        yield Result(f"{work}, 200 volumes", short, name, time_function(peer, folder, repeats=1))
    yield Result(f"{work}, 1,200 volumes", time_function(ours, folder, 6, repeats=1))
    with TemporaryDirectory() as output:
        flags = ["--atlas", folder / ATLAS, "--model", folder / "model", "--nprocs", 1]
        level = [folder / "data", output, "participant", "--participant-label", NEW]
        cost = time_command(MBBN, *level, *flags)
    yield Result("PS-NET's participant level, 200 volumes", cost)
