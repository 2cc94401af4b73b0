"""How good a biomarker a portable model's attention is, beside its untrained start.

    python -m validation.biomarker OUTPUT_DIR PARTICIPANTS_TSV MODEL [MODEL ...]

OUTPUT_DIR is the participant level of ABIDE. Each figure is taken on the logarithm of attention,
with the three bands side by side; t-maps adjust for site, age, sex and motion.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedKFold

from bids_app.models.registry import load_model
from bids_app.store.stored import find_stored

SPLITS = 20


def t_map(values: np.ndarray, people: pd.DataFrame) -> np.ndarray:
    """(edges,) for (people, edges), up to a factor."""
    covariates = pd.get_dummies(people[["site", "sex", "age", "mean_fd"]]).astype(float)
    left, sizes, _ = np.linalg.svd(covariates.fillna(covariates.mean()), full_matrices=False)
    basis = left[:, sizes > 1e-8]
    contrast = (people["diagnosis"] == "autism").to_numpy(float)
    contrast = contrast - basis @ (basis.T @ contrast)
    parts = np.vstack([contrast / np.linalg.norm(contrast), basis.T]).astype(np.float32) @ values
    return parts[0] / np.sqrt(np.einsum("ij,ij->j", values, values) - (parts**2).sum(0))


def replication(values: np.ndarray, people: pd.DataFrame) -> float:
    """Mean r between the t-maps of two halves of the cohort, alike in site and diagnosis."""
    correlations = []
    for seed in range(SPLITS):
        splitter = StratifiedKFold(2, shuffle=True, random_state=seed)
        halves = next(splitter.split(people, people["site"] + people["diagnosis"]))
        correlations.append(
            np.corrcoef([t_map(values[half], people.iloc[half]) for half in halves])[0, 1]
        )
    return float(np.mean(correlations))


def identification(first: np.ndarray, second: np.ndarray) -> float:
    """The share of people whose first half of a run is most like their own second half."""
    second = second - second.mean(1, keepdims=True)
    similarity = first @ second.T / np.linalg.norm(second, axis=1)
    return float(np.mean(similarity.argmax(1) == np.arange(len(first))))


def main(output_dir: str, participants: str, *names: str) -> None:
    stored = find_stored(Path(output_dir))
    table = pd.read_csv(participants, sep="\t", index_col="participant_id")
    people = table.loc[[f"sub-{run.participant}" for run in stored]]
    models = {name: load_model(name) for name in names}
    models["untrained"] = type(models[names[0]])(models[names[0]].card)
    runs = [models["untrained"].split(run.run(), run.knees(), None) for run in stored]
    edges = ~np.eye(len(runs[0].run.labels), dtype=bool)
    maps = []
    for name, model in models.items():
        values = np.empty((3, len(runs), 3 * edges.sum()), np.float32)
        for row, banded in enumerate(runs):
            for part, window in enumerate((banded, *banded.halves())):
                values[part, row] = np.log(model.attend(window)[:, edges]).ravel()
        values -= values.mean(1, keepdims=True)
        maps.append(t_map(values[0], people))
        print(
            f"{name}: identification {identification(*values[1:]):.3f}, "
            f"half-cohort t-maps r {replication(values[0], people):.3f}, "
            f"t-map against {names[0]}'s r {np.corrcoef(maps[0], maps[-1])[0, 1]:.4f}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
