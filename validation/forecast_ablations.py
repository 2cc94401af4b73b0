"""BOLD-Cast's ablations, on one split of ABIDE's people with a TR of 2 s, four to one.

    python -m validation.forecast_ablations ABIDE_OUTPUT FOLDER

`evaluate --compare` does the same in every fold and for every parcel, at many times the cost.
Here all variants forecast the same windows of the tested people, in 16 parcels of each.
FOLDER keeps each variant's errors, so a second call goes on from there.
"""

import argparse
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch

from bids_app.families.boldcast.batches import Windows
from bids_app.families.boldcast.model import BoldCast
from bids_app.families.boldcast.network import of_parcels
from bids_app.inputs.selection import Selection
from bids_app.models.registry import new_model
from bids_app.training.processes import ProcessGroup
from bids_app.training.samples import cohort_shape, prepare_samples
from bids_app.training.splits import People
from bids_app.training.stages import TrainingJob, pretrain
from bids_app.training.stored_samples import gather_samples

CPU = ProcessGroup(torch.device("cpu"))
# The paper's ablations are of its own system, which has no linear term. `seed` shows the noise.
PAPER = {"cross_parcel": False}
VARIANTS = {
    "paper": PAPER,
    "paper, no-gpt2": PAPER | {"gpt2": False},
    "default": {},
    "default, no-gpt2": {"gpt2": False},
    **{
        f"paper, {name}": PAPER | dict(ablation.settings)
        for name, ablation in BoldCast.ablations.items()
        if ablation.settings != PAPER
    },
    "paper, another seed": PAPER | {"seed": 1},
    "paper, all layers": PAPER | {"layers": 12},
}


@torch.no_grad()
def squared_errors(model, tested):
    """By method, (steps,) sums."""
    windows = Windows(tested, np.arange(len(tested)), model.timing, CPU.device)
    rng, sums, horizon = np.random.default_rng(0), {}, model.timing.horizon
    for batch in windows.batches(1000, horizon):
        parcels = torch.tensor(
            [rng.permutation(len(model.labels))[:16].tolist() for _ in batch.future]
        )
        future, counts = of_parcels(batch.future, parcels), of_parcels(batch.counts, parcels)
        baselines = model.forecaster.baselines(batch.histories, horizon)
        forecasts = {name: of_parcels(values, parcels) for name, values in baselines.items()}
        for name, values in (
            forecasts | {"model": model.forecaster(batch.histories, parcels)}
        ).items():
            sums[name] = (
                sums.get(name, 0) + ((values - future) ** 2 * counts).sum(dim=(0, 2)).numpy()
            )
    return sums


def main(output, folder):
    samples = [s for s in gather_samples([output], Selection())[0] if s.repetition_time == 2]
    labels = np.random.default_rng(0).permutation([s.origin.participant for s in samples]).tolist()
    fitted, shape = labels[len(labels) // 5 :], cohort_shape(samples)
    reader = new_model("boldcast", shape, {"forecast": False})
    runs = prepare_samples(reader, samples, folder, CPU, lambda done, total: None)
    tested = runs.where(lambda sample: sample.origin.participant not in fitted)
    for name, changes in VARIANTS.items():
        if not (path := folder / f"{name}.npz").exists():
            settings = changes | {"bfloat16": True}
            torch.manual_seed(seed := settings.pop("seed", 0))
            model = new_model("boldcast", shape, settings)
            job = TrainingJob(model.recipe.changed({"seed": seed}), CPU, folder / name)
            with patch("bids_app.families.boldcast.model.fit_head"):  # No ablation reaches it.
                pretrain(model, runs, People.unlabelled(sorted(fitted)), job)
            np.savez(path, **squared_errors(model.eval(), tested))
        errors = np.load(path)
        for method in ("model", "AR", "VAR", "DLinear") if name == "paper" else ("model",):
            of_method, of_mean = errors[method], errors["mean"]
            first, whole = 1 - of_method[0] / of_mean[0], 1 - of_method.sum() / of_mean.sum()
            print(
                f"| {name if method == 'model' else method} | {first:.3f} | {whole:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path)
    parser.add_argument("folder", type=Path)
    main(**vars(parser.parse_args()))
