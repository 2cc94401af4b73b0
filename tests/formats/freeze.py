"""Write what a release stores into a new folder, for every later release to be tested on.

python -m tests.formats.freeze tests/formats/format-N

Run it once, on the release that first writes a format. Never run it over a frozen folder.
"""

import json
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

import bids_app
from bids_app.families.rtgmff.demo import write_tiny_encoder
from tests.builders import MOTION, mbbn, save_image, write_run, write_series, write_tsv
from tests.formats.simulated import brain_like_series
from tests.tasks import planted
from tests.trainees import tools

PEOPLE, VOLUMES = 8, 100
# Twelve parcels of eight voxels, six on either side of the midline.
LABELS = np.kron(np.arange(1, 13).reshape(2, 3, 2), np.ones((2, 2, 2))).astype(np.int16)
AFFINE = nib.affines.from_matvec(4 * np.eye(3), [-8, -64, 28])
ATLAS = "atlas-Toy_dseg.nii.gz"
# The options of the participant level for each dataset.
OPTIONS = {
    "fmriprep": f"--atlas {ATLAS} --denoise-strategy trans_x trans_y --fd-threshold 0.5",
    "series": f"--atlas {ATLAS}",
}
RTGMFF = "--family rtgmff --set width=8 layers=1 side=8 frozen_epochs=1 text_model=tiny-encoder"
TRIALS = "--family trial-transformer --set width=8 heads=2"
# Each model's dataset, and how it is trained.
MODELS = {
    "portable": ("fmriprep", "--set width=8 heads=2 random_atlases=2"),
    "published": (
        "fmriprep",
        "--family published --set volumes=48 drop_volumes=4 layers=1 feed_forward=8",
    ),
    "bnt": (
        "fmriprep",
        "--family bnt --set width=8 layers=1 feed_forward=8 clusters=2 bottleneck=4",
    ),
    "bolt": ("fmriprep", "--family bolt --set heads=2 head_width=4"),
    "rtgmff": ("fmriprep", RTGMFF),
    "rtgmff-of-series": ("series", RTGMFF),
    "trial-transformer": ("fmriprep", TRIALS),
    "trial-transformer-of-series": ("series", TRIALS),
    "psnet": ("fmriprep", "--family psnet --set networks=3"),
    "boldcast": (
        "fmriprep",
        "--family boldcast --set backbone=tiny history=40 horizon=20 later=60 graph_width=8 "
        "common=4 private=2 layers=1 components=4",
    ),
}


def run(line):
    program, *words = line.split()
    assert (mbbn if program == "mbbn" else tools)(*words) == 0, line


def write_study():
    """The same task runs as fMRIPrep's images, and as parcel series without a baseline.

    The first person has two runs, and the first two have censored volumes.
    """
    names = [f"area{number}" for number in range(1, 13)]
    save_image(ATLAS, LABELS, AFFINE)
    write_tsv("atlas-Toy_dseg.tsv", {"index": range(1, 13), "name": names})
    coordinates = bids_app.atlas_parcels(ATLAS).coordinates
    for seed, (number, repeat) in enumerate([*((n, 1) for n in range(PEOPLE)), (0, 2)]):
        rng, name = np.random.default_rng(seed), f"sub-{number:02}_task-stop_run-{repeat}"
        onsets = (8 + 14 * np.arange(12) + rng.uniform(0, 4, 12)).round(1)
        events = pd.DataFrame({"onset": onsets, "duration": 2, "trial_type": ["go", "stop"] * 6})
        series = brain_like_series(4 * coordinates, seed, VOLUMES)
        series[:, [0, 9]] += 3 * (number % 2) * rng.standard_normal((VOLUMES, 1))
        series += planted(events, 2.0 * np.arange(VOLUMES), rng.normal(8, 3, (12, 12)))
        confounds = pd.DataFrame(rng.normal(0, 0.05, (VOLUMES, 2)).round(3), columns=MOTION[:2])
        confounds["framewise_displacement"] = rng.uniform(0.05, 0.2, VOLUMES).round(3)
        confounds.loc[[30, 31, 70][: 3 * (number < 2)], "framewise_displacement"] = 0.9
        bold = 1000 + 3 * series.T[LABELS - 1] + rng.normal(0, 3, (*LABELS.shape, VOLUMES))
        sidecar = {"RepetitionTime": 2, "SliceTimingCorrected": False}
        given = {"bold": bold.astype(np.int16), "mask": np.ones_like(LABELS, "u1")}
        write_run(Path("fmriprep"), name, confounds=confounds, sidecar=sidecar, **given)
        table = pd.DataFrame((series - series.mean(axis=0)).round(2), columns=names)
        write_series(Path("series"), name, "atlas-Toy", table=table, sidecar=sidecar)
        for dataset in OPTIONS:
            write_tsv(f"{dataset}/sub-{number:02}/func/{name}_events.tsv", events)
    for path in Path("fmriprep").rglob("*.nii.gz"):
        save_image(path, np.asarray(nib.load(path).dataobj), AFFINE)
    people = {
        "participant_id": [f"sub-{number:02}" for number in range(PEOPLE)],
        "diagnosis": ["control", "autism"] * (PEOPLE // 2),
        "age": [21, 30, 25, 19, 34, 28, 22, 37],
    }
    for dataset in OPTIONS:
        write_tsv(f"{dataset}/participants.tsv", people)


def summarise(values):
    """Up to twelve of an output's finite numbers, evenly spaced."""
    if isinstance(values, pd.DataFrame):
        values = values.select_dtypes("number")
    flat = np.ravel(np.asarray(values, float))
    flat = flat[np.isfinite(flat)]
    return [float(f"{value:.7g}") for value in flat[:: len(flat) // 12 + 1]]


def stored_numbers(stored):
    """A run's score, and some numbers of each part of each of its measures."""
    numbers = {
        f"{measure.name}/{key}": summarise(values)
        for measure in stored.record.measures
        for key, values in stored.output(measure.name).values.items()
    }
    score = (stored.prediction() or {}).get("Score")
    return numbers | ({} if score is None else {"score": [score]})


def participant_level(name):
    """The words of the command that makes `outputs/<name>`."""
    dataset = MODELS[name][0] if name in MODELS else name
    own = {
        "fmriprep": "--features regional voxels --trial-contrast stop go --model models/portable",
        "series": "--features regional --trial-contrast stop go --model none",
    }.get(name, f"--model models/{name} --participant-label {'00' if 'trial' in name else '01'}")
    # Fixed cut-offs, so that the pinned numbers are the network's and not those of its knee fit.
    knees = "--knees 0.04 0.1" if name == "published" else ""
    return f"mbbn {dataset} outputs/{name} participant {OPTIONS[dataset]} {own} {knees}"


def freeze():
    write_study()
    write_tiny_encoder(Path("tiny-encoder"))
    for dataset in OPTIONS:
        run(f"{participant_level(dataset)} --model none")
    target = "--participants-file fmriprep/participants.tsv --target diagnosis"
    recipe = "--epochs 6 --epoch-size 16 --learning-rate 0.01 --patience 0"
    for name, (dataset, flags) in MODELS.items():
        verb = "pretrain" if name == "boldcast" else f"train {target}"
        run(f"mbbn-tools {verb} outputs/{dataset} {recipe} {flags} --out models/{name}")
        run(f"{participant_level('fmriprep' if name == 'portable' else name)} --overwrite")
    run("mbbn fmriprep outputs/fmriprep group --permutations 100 --covariates age")
    flags = f"{target} {recipe} {MODELS['portable'][1]} --folds 2"
    run(f"mbbn-tools evaluate outputs/fmriprep {flags} --out evaluation")
    pinned = {
        output.name: {r.record.stem: stored_numbers(r) for r in bids_app.find_stored(output)[:2]}
        for output in sorted(Path("outputs").iterdir())
    }
    Path("pinned.json").write_text(json.dumps(pinned) + "\n")
    # What no later command reads, or draws anew if it is missing. One participant's page stays.
    for folder in "tiny-encoder", "evaluation/attributions":
        shutil.rmtree(folder)
    for path in [*Path().rglob("*.lock"), *Path("outputs").glob("*/*.html")]:
        if path != Path("outputs/fmriprep/sub-00.html"):
            path.unlink()


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    with chdir(sys.argv[1]):
        freeze()
