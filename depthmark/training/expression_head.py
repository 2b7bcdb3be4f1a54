"""Give a landmarker's idle hidden units to its expressions.

Most units of the layer before the face's outputs fall silent early in training, and too few are
left for 45 shapes. They learn afresh here, on standardised inputs. No other output changes.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from depthmark.models.spec import EXPRESSIONS
from depthmark.training.loop import Batch, Recipe, batches, to_device
from depthmark.training.losses import expression_errors

BATCHES = 400  # This many are gathered in the full recipe.
_STEPS_PER_BATCH, _BATCH = 12, 512
_LEARNING_RATE, _WEIGHT_DECAY = 2e-3, 0.1


@torch.no_grad()
def _gather(recipe: Recipe, its_batches: Iterable[Batch], device: str) -> list[Tensor]:
    """Return the layer's inputs, the true expressions, and which of them are of faces."""
    inputs, labels = [], []
    network: Any = recipe.network.eval()
    with network.face_features.register_forward_pre_hook(lambda _, given: inputs.append(given[0])):
        for batch in tqdm(its_batches, "expressions", mininterval=1):
            recipe.losses(network, batch := to_device(batch, device))
            labels.append((batch["expression"], batch["present"] > 0))
    return [torch.cat(inputs), *map(torch.cat, zip(*labels, strict=True))]


def refit_expressions(
    recipe: Recipe, shards: list[np.ndarray], count: int, device: str = "cpu", workers: int = 0
) -> None:
    """Train the idle units on `count` batches, and leave the network on the CPU."""
    network: Any = recipe.network.to(device)
    its_batches = batches(recipe, shards, 0, range(count), workers)
    inputs, wanted, is_face = _gather(recipe, its_batches, device)
    _refit(network, inputs, wanted, is_face, steps=count * _STEPS_PER_BATCH)
    network.cpu()


def _refit(network: Any, inputs: Tensor, wanted: Tensor, is_face: Tensor, steps: int) -> None:
    hidden, head, shapes = network.face_features, network.face_head, slice(-len(EXPRESSIONS), None)
    with torch.no_grad():
        active = hidden(inputs).relu()
        is_idle = ~active.any(dim=0)
        if not is_idle.any() or is_face.sum() < 2:
            return
        inputs, wanted, before = inputs[is_face], wanted[is_face], head(active[is_face])[:, shapes]
        mean, deviation = inputs.mean(dim=0), inputs.std(dim=0) + 0.01
        inputs.sub_(mean).div_(deviation)

    torch.manual_seed(0)
    idle = int(is_idle.sum())
    first, second = (
        nn.Linear(*sizes, device=mean.device)
        for sizes in ((len(mean), idle), (idle, len(EXPRESSIONS)))
    )
    nn.init.zeros_(second.weight)
    weights = [*first.parameters(), *second.parameters()]
    optimiser = torch.optim.AdamW(weights, weight_decay=_WEIGHT_DECAY)
    for step in range(steps):
        chosen = torch.randint(len(inputs), (_BATCH,), device=inputs.device)
        estimate = before[chosen] + second(first(inputs[chosen]).relu())
        optimiser.zero_grad()
        expression_errors(estimate, wanted[chosen]).mean().backward()
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
        optimiser.step()

    with torch.no_grad():
        hidden.weight[is_idle] = first.weight / deviation
        hidden.bias[is_idle] = first.bias - first.weight @ (mean / deviation)
        head.weight[:, is_idle] = 0
        head.weight[shapes, is_idle] = second.weight
        head.bias[shapes] += second.bias
