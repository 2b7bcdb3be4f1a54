"""How the detector learns: which cells must fire, and the losses."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from depthmark.engine.depth.pyramid import detector_input
from depthmark.models.detector import Detector
from depthmark.models.spec import DETECTOR_STRIDE_PX
from depthmark.training.depth.samples import TILE_PX
from depthmark.training.loop import Batch, Recipe

_INPUT_PX = 64
_FIRE_WITHIN_CELLS = 0.8
_SILENT_BEYOND_CELLS = 1.6
_MISS_WEIGHT = 3.0  # The landmarker rejects a false alarm, but nothing makes up for a miss.


def make_batch(samples: list[np.void], rng: Generator) -> Batch:
    """Cut one random input from each sample's tiles, and mirror half of them."""
    tiles = [sample["tiles"][rng.integers(len(sample["tiles"]))] for sample in samples]
    levels, faces = [], np.array([tile["faces"] for tile in tiles])
    for tile, its_faces in zip(tiles, faces, strict=True):
        pitch_mm = tile["pitch_mm"]
        if rng.random() < 0.5:
            pitch_mm = pitch_mm[:, ::-1]
            its_faces[:, 0] = TILE_PX - 1 - its_faces[:, 0]
        left, top = rng.integers(TILE_PX - _INPUT_PX + 1, size=2)
        kept = np.ascontiguousarray(pitch_mm[top : top + _INPUT_PX, left : left + _INPUT_PX])
        its_faces[:, :2] -= (left, top)
        levels.append(detector_input(kept, float(tile["focal_px"])))
    # A face whose centre lies outside the input may be found or not.
    faces[..., 3] *= ((faces[..., :2] > -2) & (faces[..., :2] < _INPUT_PX + 1)).all(axis=-1)
    return {"level": torch.from_numpy(np.array(levels)), "faces": torch.from_numpy(faces)}


def losses(network: nn.Module, batch: Batch) -> dict[str, Tensor]:
    """Return the loss of either route's detector, and the figures to report."""
    output = network(batch["level"])
    logit, regressed = output[:, 0], output[:, None, 1:]
    x_px, y_px, size, required = batch["faces"][..., None, None].unbind(2)
    cells = torch.arange(output.shape[-1], device=output.device)
    offset_x, offset_y = torch.broadcast_tensors(
        x_px / DETECTOR_STRIDE_PX - cells, y_px / DETECTOR_STRIDE_PX - cells[:, None]
    )
    # No cell lies at the right or bottom edge, so the last one answers for the faces there.
    beyond_x, beyond_y = (
        (each / DETECTOR_STRIDE_PX - (len(cells) - 1)).clamp(0, 1) for each in (x_px, y_px)
    )
    distance = torch.hypot(offset_x - beyond_x, offset_y - beyond_y)
    fires = (distance < _FIRE_WITHIN_CELLS) & (required > 0)
    near = (distance < _SILENT_BEYOND_CELLS) & (size > 0)
    positive, negative = fires.any(dim=1), ~near.any(dim=1)

    weight = _MISS_WEIGHT * positive + negative
    finding = cross_entropy(logit, positive.float(), weight, reduction="sum") / len(logit)
    log_size = size.clamp(min=0.1).log().expand_as(distance)
    target = torch.stack([offset_x, offset_y, log_size], dim=2)
    placed = near & (required > 0)
    error = ((regressed - target).abs() * placed[:, :, None]).sum((0, 1, 3, 4))
    error = error / placed.sum().clamp(min=1)

    fired = logit > 0
    found = (fired[:, None] & near & (required > 0)).flatten(2).any(dim=2)
    return {
        "loss": finding + 2 * (error[0] + error[1]) + 3 * error[2],
        "found": found.sum() / fires.flatten(2).any(dim=2).sum().clamp(min=1),
        "false_alarms": (fired & negative).flatten(1).any(dim=1).float().mean(),
        "offset_cells": error[:2].mean(),
        "log_size": error[2],
    }


def detector_recipe() -> Recipe:
    """Return the depth detector with its batches, losses and learning rate."""
    return Recipe(Detector(), make_batch, losses, batch_size=128, learning_rate=4e-3)
