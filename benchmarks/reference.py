"""The participant level as a researcher would script it. It draws no report and checks no input.

Usage: python -m benchmarks.reference DATASET OUTPUT ATLAS PROCESSES
"""

import json
import math
import sys
from functools import cache, partial
from multiprocessing import Pool
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
import torch
from nilearn import signal
from nilearn.interfaces.fmriprep import load_confounds
from nilearn.maskers import NiftiLabelsMasker
from nitime.analysis import FilterAnalyzer
from nitime.timeseries import TimeSeries
from scipy.stats import zscore
from threadpoolctl import threadpool_limits
from transformers import BertConfig, BertModel

from bids_app.families.mbbn.published.bands import published_knees

PATTERNS = ("*_bold.nii*", "*_bold.dtseries.nii", "*_stat-mean_timeseries.tsv")


def read_series(path: Path, atlas: str) -> np.ndarray:
    """(volumes, parcels), denoised as mbbn does by default."""
    if path.suffix == ".tsv":
        return pd.read_csv(path, sep="\t").to_numpy()
    strategy = ("motion", "high_pass", "compcor")
    # nilearn finds the confounds by the image's name, which it takes only in its compressed form.
    name = f"{path}.gz" if path.name.endswith("_bold.nii") else str(path)
    confounds, _ = load_confounds(name, strategy, motion="full", n_compcor=5)
    if path.name.endswith(".dtseries.nii"):
        means = surface_means(path, atlas)
        return signal.clean(means, confounds=confounds, detrend=False, standardize=None)
    mask = next(path.parent.glob("*_desc-brain_mask.nii.gz"))
    masker = NiftiLabelsMasker(atlas, mask_img=mask, standardize=None, reports=False)
    return masker.fit_transform(path, confounds=confounds)


def surface_means(path: Path | str, atlas: str) -> np.ndarray:
    values, labels = nib.load(path).get_fdata(dtype=np.float32), nib.load(atlas).get_fdata()[0]
    return np.column_stack([values[:, labels == n].mean(axis=1) for n in np.unique(labels) if n])


def split_bands(series: np.ndarray, repetition_time: float) -> np.ndarray:
    """(3, parcels, volumes): knees by SciPy and iminuit, then nitime's filters."""
    # nitime's FIR refuses shorter runs. Its boxcar, the paper's other choice, is the faster one.
    method = "fir" if len(series) > 195 else "filtered_boxcar"
    remainder, bands = series.T, []
    for knee in reversed(published_knees(series, repetition_time, method="migrad")):
        analyzer = FilterAnalyzer(TimeSeries(remainder, sampling_interval=repetition_time), lb=knee)
        bands.append(getattr(analyzer, method).data)
        remainder = remainder - bands[-1]
    return zscore([*bands, remainder], axis=2)


@cache
def networks(volumes: int, parcels: int) -> tuple[BertModel, torch.nn.Linear]:
    """The paper's BERT and attention layer, with random weights: they take the same time."""
    config = BertConfig(
        vocab_size=1,
        hidden_size=parcels,
        num_hidden_layers=8,
        num_attention_heads=12 if parcels % 12 == 0 else math.gcd(parcels, 8),
        intermediate_size=3072,
        max_position_embeddings=volumes,
    )
    return BertModel(config).eval(), torch.nn.Linear(volumes, 3 * volumes, bias=False)


@torch.inference_mode()
def analyse(series: np.ndarray, repetition_time: float) -> dict[str, np.ndarray]:
    bands = torch.tensor(split_bands(series, repetition_time), dtype=torch.float32)
    bert, project = networks(*series.shape)
    heads = math.gcd(len(series), 12)
    queries, keys, _ = project(bands).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    return {
        "pooled": bert(inputs_embeds=bands.mT).pooler_output.numpy(),
        "attention": (queries @ keys.mT / keys.shape[-1] ** 0.5).softmax(-1).mean(1).numpy(),
        "correlation": np.array([np.corrcoef(band) for band in (*bands.numpy(), series.T)]),
    }


def process(path: Path, output: Path, atlas: str) -> None:
    stem = path.name.partition(".")[0]
    repetition_time = json.loads(path.with_name(f"{stem}.json").read_text())["RepetitionTime"]
    series = read_series(path, atlas)
    np.savez(output / stem, series=series, **analyse(series, repetition_time))


def one_thread() -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)


def main(dataset: str, output: str, atlas: str, processes: str) -> None:
    paths = sorted(path for pattern in PATTERNS for path in Path(dataset).rglob(pattern))
    work = partial(process, output=Path(output), atlas=atlas)
    if len(paths) == 1:
        work(paths[0])
    else:
        with Pool(int(processes), one_thread) as pool:
            pool.map(work, paths, chunksize=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
