"""The training loop that every network shares. A resumed run equals an unbroken one."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator, default_rng
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from depthmark.training.shards import use_one_thread
from depthmark.training.steps import Batch, Losses, Stepper
from depthmark.utils.prefetch import prefetch

_CHECKPOINT_STEPS = 1000
_VALIDATION_BATCH = 250
_WARM_UP_STEPS = 100
_DECAY_FRACTION = 0.6  # The rate is constant before this last part, so a run can be lengthened.


@dataclass(frozen=True)
class Recipe:
    """A network, how to make a batch out of its samples, and what to minimise."""

    network: nn.Module
    make_batch: Callable[[list[np.void], Generator], Batch]
    losses: Losses
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.03


def stack(examples: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    """Join each field of the examples into one float32 array."""
    return {name: np.array([e[name] for e in examples], np.float32) for name in examples[0]}


def as_tensors(arrays: dict[str, np.ndarray]) -> Batch:
    """Return tensors that share the arrays' memory."""
    return {name: torch.from_numpy(values) for name, values in arrays.items()}


def to_device(batch: Batch, device: str | torch.device) -> Batch:
    """Return the batch on that device."""
    return {name: values.to(device) for name, values in batch.items()}


@cache
def on_device(constant: Tensor, device: torch.device) -> Tensor:
    """Return a constant's copy on a device. It is made once, since a CUDA graph cannot make it."""
    return constant.to(device)


def draw(shards: list[np.ndarray], count: int, rng: Generator) -> list[np.void]:
    """Draw random samples, from each shard equally often whatever its length."""
    chosen = [shards[number] for number in rng.integers(len(shards), size=count)]
    return [shard[rng.integers(len(shard))] for shard in chosen]


@dataclass(frozen=True)
class _Batches(Dataset[Batch]):
    recipe: Recipe
    shards: list[np.ndarray]
    seed: int

    def __getitem__(self, step: int) -> Batch:
        rng = default_rng([self.seed, step])
        return self.recipe.make_batch(draw(self.shards, self.recipe.batch_size, rng), rng)


def batches(
    recipe: Recipe, shards: list[np.ndarray], seed: int, steps: range, workers: int
) -> Iterable[Batch]:
    """Return each step's batch, which the seed and the step's number alone decide.

    Worker processes make them for a GPU. They must be forked to share the shards, so other systems
    than Linux use a thread, as does a run with no workers.
    """
    dataset = _Batches(recipe, shards, seed)
    if not workers or sys.platform != "linux":
        return prefetch(map(dataset.__getitem__, steps))
    return DataLoader(
        dataset,
        batch_size=None,
        sampler=steps,
        num_workers=workers,
        pin_memory=True,
        worker_init_fn=lambda _: use_one_thread(),
        multiprocessing_context="fork",
    )


def _schedule(done: int, steps: int) -> Iterator[tuple[int, float]]:
    """Yield each remaining step, with its fraction of the learning rate."""
    for step in range(done + 1, steps + 1):
        yield step, min(1, step / _WARM_UP_STEPS, (steps + 1 - step) / (steps * _DECAY_FRACTION))


def fit(
    recipe: Recipe,
    training: list[np.ndarray],
    validation: list[np.ndarray],
    checkpoint: Path,
    steps: int,
    seed: int,
    device: str = "cpu",
    workers: int = 0,
) -> None:
    """Train the recipe's network in place, and leave it on the CPU.

    Args:
        recipe: What to train.
        training: The shards to learn from.
        validation: The shards for the validation curve, which is written beside the checkpoint.
        checkpoint: Where the state is saved. If it exists, the run continues from it.
        steps: The number of the last step.
        seed: It decides every batch.
        device: "cpu" or "cuda".
        workers: How many processes make the batches for a GPU.
    """
    network = recipe.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    stepper = Stepper(network, recipe.losses, recipe.weight_decay)
    done = _restore(checkpoint, network, stepper.optimisers) if checkpoint.exists() else 0
    held_out = [sample for shard in validation for sample in shard]
    checks = [
        to_device(
            recipe.make_batch(held_out[start:][:_VALIDATION_BATCH], default_rng(start)), device
        )
        for start in range(0, len(held_out), _VALIDATION_BATCH)
    ]
    remaining = batches(recipe, training, seed, range(done + 1, steps + 1), workers)
    progress = tqdm(remaining, checkpoint.stem, steps, initial=done, mininterval=1)
    losses: list[torch.Tensor] = []

    def record(step: int) -> None:
        progress.set_postfix(figures := _validate(recipe, checks))
        _save(checkpoint, network, stepper.optimisers, step)
        line = {"step": step, "training_loss": round(torch.stack(losses).mean().item(), 4)}
        with checkpoint.with_suffix(".jsonl").open("a", encoding="utf-8") as curve:
            print(json.dumps(line | figures), file=curve)
        losses.clear()

    # cuDNN would otherwise round the attribute maps' sums to ten bits.
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        for batch, (step, fraction) in zip(progress, _schedule(done, steps), strict=False):
            torch.default_generator.manual_seed(seed + step)  # This seeds the dropout.
            losses.append(stepper.step(batch, recipe.learning_rate * fraction))
            if step % _CHECKPOINT_STEPS == 0:
                record(step)
        if losses:
            record(step)
    network.cpu().eval()


@torch.no_grad()
def _validate(recipe: Recipe, batches: list[Batch]) -> dict[str, float]:
    scores = [recipe.losses(recipe.network.eval(), batch) for batch in batches]
    return {name: round(float(np.mean([s[name].item() for s in scores])), 4) for name in scores[0]}


def _save(
    path: Path, network: nn.Module, optimisers: list[torch.optim.Optimizer], step: int
) -> None:
    tensors = {"step": torch.tensor(step), **network.state_dict()}
    for number, optimiser in enumerate(optimisers):
        for index, state in optimiser.state_dict()["state"].items():
            tensors.update({f"{number}/{index}/{name}": value for name, value in state.items()})
    unfinished = path.with_suffix(".part")
    save_file({name: value.contiguous() for name, value in tensors.items()}, unfinished)
    unfinished.replace(path)


def _restore(path: Path, network: nn.Module, optimisers: list[torch.optim.Optimizer]) -> int:
    tensors = load_file(path)
    network.load_state_dict({name: tensors.pop(name) for name in network.state_dict()})
    step = int(tensors.pop("step"))
    saved = [optimiser.state_dict() for optimiser in optimisers]
    for key, value in tensors.items():
        number, index, name = key.split("/")
        saved[int(number)]["state"].setdefault(int(index), {})[name] = value
    for optimiser, state in zip(optimisers, saved, strict=True):
        optimiser.load_state_dict(state)
    return step
