"""The training loop that every network shares. A resumed run equals an unbroken one."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator, default_rng
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from tqdm import tqdm

from depthmark.models.deploy import learned_stacks
from depthmark.training.muon import Muon
from depthmark.utils.prefetch import prefetch

Batch = dict[str, Tensor]

_CHECKPOINT_STEPS = 500
_VALIDATION_BATCH = 250
_WARM_UP_STEPS = 100
_DECAY_FRACTION = 0.6  # the rate is constant before this last part, so a run can be lengthened


@dataclass(frozen=True)
class Recipe:
    network: nn.Module
    make_batch: Callable[[list[np.void], Generator], Batch]
    losses: Callable[[nn.Module, Batch], dict[str, Tensor]]  # "loss", and figures to report
    batch_size: int
    learning_rate: float
    weight_decay: float = 0.03


def stack(examples: list[dict[str, Any]]) -> dict[str, np.ndarray]:
    return {name: np.array([e[name] for e in examples], np.float32) for name in examples[0]}


def as_tensors(arrays: dict[str, np.ndarray]) -> Batch:
    return {name: torch.from_numpy(values) for name, values in arrays.items()}


def to_device(batch: Batch, device: str) -> Batch:
    return {name: values.to(device) for name, values in batch.items()}


def draw(shards: list[np.ndarray], count: int, rng: Generator) -> list[np.void]:
    """From each shard equally often, whatever its length."""
    chosen = [shards[number] for number in rng.integers(len(shards), size=count)]
    return [shard[rng.integers(len(shard))] for shard in chosen]


def fit(
    recipe: Recipe,
    training: list[np.ndarray],
    validation: list[np.ndarray],
    checkpoint: Path,
    steps: int,
    seed: int,
    device: str = "cpu",
) -> None:
    """Train to step `steps`, from `checkpoint` if it exists. The curve is written beside it."""
    network = recipe.network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimisers = _optimisers(recipe)
    done = _restore(checkpoint, network, optimisers) if checkpoint.exists() else 0
    held_out = [sample for shard in validation for sample in shard]
    checks = [
        to_device(
            recipe.make_batch(held_out[start:][:_VALIDATION_BATCH], default_rng(start)), device
        )
        for start in range(0, len(held_out), _VALIDATION_BATCH)
    ]
    batches = _batches(recipe, training, seed, range(done + 1, steps + 1))
    progress = tqdm(batches, checkpoint.stem, steps, initial=done, mininterval=1)
    losses = []
    for step, batch in progress:
        torch.manual_seed(seed + step)  # for dropout
        network.train().zero_grad()
        with _in_bfloat16(network):
            loss = recipe.losses(network, to_device(batch, device))["loss"]
        loss.backward()
        losses.append(loss.item())
        nn.utils.clip_grad_norm_(network.parameters(), 10.0)
        rate = min(1, step / _WARM_UP_STEPS, (steps + 1 - step) / (steps * _DECAY_FRACTION))
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = recipe.learning_rate * rate
            optimiser.step()
        if step % _CHECKPOINT_STEPS == 0 or step == steps:
            figures = _validate(recipe, checks)
            progress.set_postfix(figures)
            _save(checkpoint, network, optimisers, step)
            with checkpoint.with_suffix(".jsonl").open("a", encoding="utf-8") as curve:
                line = {"step": step, "training_loss": round(float(np.mean(losses)), 4), **figures}
                print(json.dumps(line), file=curve)
            losses.clear()
    network.cpu().eval()


@contextmanager
def _in_bfloat16(network: nn.Module) -> Iterator[None]:
    """A CPU that has it learns 1.4 times as fast. Any other only emulates it."""
    has_it = torch.cpu.get_capabilities().get("avx512_bf16")
    stacks = [getattr(*place) for place in learned_stacks(network)] if has_it else []
    for layers in stacks:
        layers.forward = partial(_cast_forward, layers.forward)
    try:
        yield
    finally:
        for layers in stacks:
            del layers.forward


def _cast_forward(forward: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
    with torch.autocast("cpu", torch.bfloat16):
        return forward(features).float()


def _batches(
    recipe: Recipe, shards: list[np.ndarray], seed: int, steps: range
) -> Iterator[tuple[int, Batch]]:
    def make(step: int) -> tuple[int, Batch]:
        rng = default_rng([seed, step])
        return step, recipe.make_batch(draw(shards, recipe.batch_size, rng), rng)

    return prefetch(map(make, steps))


def _optimisers(recipe: Recipe) -> list[torch.optim.Optimizer]:
    hidden: list[Tensor] = []
    others: list[Tensor] = []
    for name, weight in recipe.network.named_parameters():
        is_hidden = name.endswith("weight") and weight.ndim > 1 and "head" not in name
        (hidden if is_hidden else others).append(weight)
    return [
        Muon(hidden, recipe.learning_rate, recipe.weight_decay),
        torch.optim.AdamW(others, recipe.learning_rate, (0.9, 0.99), weight_decay=0, fused=False),
    ]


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
