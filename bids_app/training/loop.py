"""The one training loop: AdamW on a schedule, with early stopping and resumption."""

import json
import logging
import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from bids_app.errors import InputError
from bids_app.io.atomic import replacing
from bids_app.io.progress import Update
from bids_app.models.recipe import Recipe
from bids_app.models.training_set import Stage
from bids_app.training.processes import ProcessGroup, SharedLoss

logger = logging.getLogger(__name__)
_WARM_UP = 0.05


def optimise(
    network: nn.Module,
    stage: Stage,
    recipe: Recipe,
    processes: ProcessGroup,
    work: Path,
    progress: Update,
) -> list[dict[str, float]]:
    """Train the parameters that require gradients, and return each epoch's losses.

    The network is left at its best epoch, or at its last if `recipe.patience` is 0.

    The state is saved under `work` after each epoch, and taken up from there. Every batch has its
    own seed, so neither an interruption nor the number of processes changes what is drawn.
    """
    groups = _parameter_groups(network, stage)
    optimiser = torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=True)
    checkpoint = work / f"{stage.name}.safetensors"
    history, best = _resume(checkpoint, network, optimiser)
    on_gpu = processes.device.type == "cuda"
    half = torch.float16 if on_gpu and not torch.cuda.is_bf16_supported(False) else torch.bfloat16
    scaler = torch.amp.GradScaler(enabled=half is torch.float16)

    def loss_of(rows: np.ndarray, *key: int) -> Tensor:
        rng = np.random.default_rng([recipe.seed, *key])
        torch.manual_seed(int(rng.integers(2**63)))
        with torch.autocast(processes.device.type, half, enabled=on_gpu):
            return stage.loss(rows, rng)

    shared_loss = SharedLoss(network, loss_of, processes)

    def backpropagate(batches: list[tuple[int, np.ndarray]], epoch: int) -> float:
        """Leave in every process the gradient of the batches' mean loss, and return that loss."""
        size, total = sum(len(rows) for _, rows in batches), torch.zeros(())
        passes = [(number, rows, len(rows) / size) for number, rows in processes.share(batches)]
        if not passes:  # An epoch's last step may be short. All must take part in the average.
            passes = [(*batches[0], 0.0)]
        for done, (number, rows, weight) in enumerate(passes, 1):
            with shared_loss.averaging(now=done == len(passes)):
                loss = weight * shared_loss(rows, epoch + 1, number)
                scaler.scale(processes.size * loss).backward()
            total += loss.item()
        return _finite(processes.total(total), stage, epoch)

    def train_epoch(epoch: int) -> float:
        order = np.random.default_rng([recipe.seed, epoch]).permutation(stage.fitted)
        order = np.resize(order, max(len(order), recipe.epoch_size))
        batches = _batches(order, recipe.batch_size)
        per_step = recipe.accumulation * processes.size
        steps, mean_loss = math.ceil(len(batches) / per_step), 0.0
        for step in range(steps):
            together = batches[step * per_step : (step + 1) * per_step]
            share = sum(len(rows) for _, rows in together) / len(order)
            mean_loss += share * backpropagate(together, epoch)
            scaler.unscale_(optimiser)
            nn.utils.clip_grad_norm_(network.parameters(), recipe.clip)
            done, last = epoch * steps + step, stage.epochs * steps
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * _schedule((done + 0.5) / last)
            scaler.step(optimiser)
            scaler.update()
            optimiser.zero_grad()
            progress(done + 1, last)
        return mean_loss

    @torch.no_grad()
    def validate(epoch: int) -> float:
        processes.copy_from_main(network.buffers())
        total = torch.zeros(())
        for number, rows in processes.share(_batches(stage.held_out, recipe.batch_size)):
            total += loss_of(rows, 0, number).item() * len(rows) / len(stage.held_out)
        return _finite(processes.total(total), stage, epoch)

    while len(history) < stage.epochs:
        if recipe.patience and _epochs_since_best(history) >= recipe.patience:
            break
        epoch = len(history)
        network.train()
        training = train_epoch(epoch)
        network.eval()
        history.append({"training_loss": training, "validation_loss": validate(epoch)})
        if recipe.patience and _epochs_since_best(history) == 0:
            best = {name: value.clone() for name, value in _trained_state(network).items()}
        if processes.is_main:
            history[-1] |= stage.remark()
            logger.debug("%s, epoch %d: %s", stage.name, epoch + 1, history[-1])
            _save(checkpoint, network, optimiser, best, history)
    network.load_state_dict(best, strict=False)
    network.eval()
    return history


def _parameter_groups(network: nn.Module, stage: Stage) -> list[dict[str, Any]]:
    """The parameters to train, grouped by their learning rate at the schedule's peak."""
    by_factor = defaultdict(list)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            fitting = (by for start, by in stage.rate_factors.items() if name.startswith(start))
            by_factor[next(fitting, 1.0)].append(parameter)
    return [
        {"params": parameters, "peak": factor * stage.learning_rate}
        for factor, parameters in by_factor.items()
    ]


def _batches(rows: np.ndarray, size: int) -> list[tuple[int, np.ndarray]]:
    """Numbered batches of near-equal size, so that the last is not left with a single run."""
    return list(enumerate(np.array_split(rows, math.ceil(len(rows) / size))))


def _schedule(done: float) -> float:
    """The share of the learning rate: a linear warm-up, then half a cosine."""
    return min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)


def _epochs_since_best(history: list[dict[str, float]]) -> int:
    losses = [epoch["validation_loss"] for epoch in history]
    return len(losses) - 1 - int(np.argmin(losses)) if losses else 0


def _finite(loss: Tensor, stage: Stage, epoch: int) -> float:
    if not math.isfinite(value := loss.item()):
        raise InputError(
            f"The loss is {value} in epoch {epoch + 1} of {stage.name}, so training stops. "
            f"Try a learning rate below {stage.learning_rate:g}."
        )
    return value


def _trained_state(network: nn.Module) -> dict[str, Tensor]:
    """What a stage can change: all but frozen parameters. Buffers hold running statistics."""
    return {
        name: value.detach()
        for name, value in network.state_dict(keep_vars=True).items()
        if value.requires_grad or not isinstance(value, nn.Parameter)
    }


def _save(
    path: Path,
    network: nn.Module,
    optimiser: torch.optim.Optimizer,
    best: dict[str, Tensor],
    history: list[dict[str, float]],
) -> None:
    parts = {"last": _trained_state(network), "best": best, **optimiser.state_dict()["state"]}
    tensors = {
        f"{part}/{name}": value.cpu().contiguous()
        for part, values in parts.items()
        for name, value in values.items()
    }
    with replacing(path) as partial:
        safetensors.torch.save_file(tensors, partial, {"history": json.dumps(history)})


def _resume(
    path: Path, network: nn.Module, optimiser: torch.optim.Optimizer
) -> tuple[list[dict[str, float]], dict[str, Tensor]]:
    """Load what `_save` wrote, if it did. Returns the history and the best weights, if any."""
    if not path.exists():
        return [], {}
    parts: dict[str, dict[str, Tensor]] = {}
    with safetensors.safe_open(path, "pt") as file:
        history = json.loads(file.metadata()["history"])
        for key in file.keys():  # noqa: SIM118 (not a dict)
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
    network.load_state_dict(parts.pop("last"), strict=False)
    best = parts.pop("best", {})
    state = {int(number): values for number, values in parts.items()}
    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    logger.info("Resuming %s after epoch %d.", path.stem, len(history))
    return history, best
