"""How the eye network learns: windows as the tracker would take them, and the losses."""

from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from depthmark.engine.color.eyes import standardise
from depthmark.models.eyes import EyeNetwork
from depthmark.models.spec import (
    BROW_POINTS,
    EYE_POINTS,
    EYE_WINDOW_PITCH_MM,
    EYE_WINDOW_PX,
    EYE_WINDOW_RISE_MM,
)
from depthmark.training.color.augment import degrade, relight
from depthmark.training.color.samples import warp_crop
from depthmark.training.loop import Batch, Recipe, as_tensors, stack

# The deviations of the window's centre (x, y in mm), roll (radians) and logarithmic size.
_WINDOW_ERROR = np.array([1.8, 1.8, 0.08, 0.055])
_STRETCH, _HEAD_DIRECTION_ERROR = 0.035, 0.04
_MIN_IRIS_OPENING_MM = 2.5
_MEAN_LENGTH_2D = 1.25  # This is the mean length of a unit Gaussian in two dimensions.


def _example(sample: np.void, rng: Generator) -> dict[str, Any]:
    """Cut the window on one eye of the sample. A left eye is mirrored."""
    lids_in_sight = sample["visible"][EYE_POINTS].mean(axis=1)
    eye = int((lids_in_sight + 1.3 * rng.random(2)).argmax())  # A hidden eye teaches less.
    lids_mm, down = sample["points"][EYE_POINTS[eye], :2], sample["axes"][1]
    error = rng.normal(0, _WINDOW_ERROR)
    roll = np.arctan2(down[0], down[1]) + error[2]
    cos, sin, side = np.cos(roll), np.sin(roll), 1 - 2 * eye
    turn = np.array([[side * cos, -side * sin], [sin, cos]])
    linear = (np.eye(2) + rng.normal(0, _STRETCH, (2, 2))) @ turn * np.exp(error[3])
    centre_mm = (lids_mm[0] + lids_mm[3]) / 2 + error[:2] - EYE_WINDOW_RISE_MM * turn[1]
    pixels = warp_crop(sample, linear, centre_mm, EYE_WINDOW_PX, EYE_WINDOW_PITCH_MM)
    window = degrade(relight(pixels, rng), rng, most_shrinking=4).astype(np.float32)
    standardise(window)

    points_mm = np.r_[lids_mm, sample["points"][BROW_POINTS[eye], :2], sample["irises"][eye, None]]
    opening_mm = (lids_mm[4] + lids_mm[5] - lids_mm[1] - lids_mm[2]) @ turn[1] / 2
    is_iris_seen = opening_mm > _MIN_IRIS_OPENING_MM and lids_in_sight[eye] > 0.6
    (ax, ay, az), (bx, by, bz) = sample["axes"].tolist()
    forward = (az * by - ay * bz, ax * bz - az * bx)
    return {
        "windows": window[None],
        "head_directions": turn @ forward + rng.normal(0, _HEAD_DIRECTION_ERROR, 2),
        "points": (points_mm - centre_mm) @ linear.T,
        "gaze": turn @ sample["gaze"][eye, :2],
        "is_iris_seen": is_iris_seen,
        "iris_weight": sample["iris_weight"] * is_iris_seen,
        "gaze_weight": sample["gaze_weight"] * is_iris_seen,
    }


def _make_batch(samples: list[np.void], rng: Generator) -> Batch:
    return as_tensors(stack([_example(sample, rng) for sample in samples]))


def _weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    return values @ weights / weights.sum().clamp(min=1)


def _losses(network: nn.Module, batch: Batch) -> dict[str, Tensor]:
    points, log_sigma, gaze, iris_logit = (
        each[:, 0] for each in network(batch["windows"], batch["head_directions"])
    )
    misses_mm = points - batch["points"]
    errors_mm = misses_mm.norm(dim=-1)
    spread = errors_mm.detach() / _MEAN_LENGTH_2D * torch.exp(-log_sigma) + log_sigma
    lids_mm, brow_mm = errors_mm[:, :6].mean(), errors_mm[:, 6:11].mean()
    iris_mm = _weighted_mean(errors_mm[:, 11], batch["iris_weight"])
    # Users measure the eye's opening and the brow's height, so those count once more.
    opening_mm = (misses_mm[:, 4:6, 1] - misses_mm[:, 1:3, 1]).mean(dim=1).abs().mean()
    height_mm = misses_mm[:, 6:11, 1].abs().mean()
    gaze_error = _weighted_mean((gaze - batch["gaze"]).norm(dim=-1), batch["gaze_weight"])
    seen = cross_entropy(iris_logit, batch["is_iris_seen"])
    loss = 1.5 * lids_mm + 0.7 * brow_mm + opening_mm + 0.7 * height_mm + iris_mm + 6 * gaze_error
    loss += (
        seen
        + 0.5 * spread[:, :11].mean()
        + 0.1 * _weighted_mean(spread[:, 11], batch["iris_weight"])
    )
    return {
        "loss": loss,
        "lids_mm": lids_mm,
        "opening_mm": opening_mm,
        "brow_mm": brow_mm,
        "iris_mm": iris_mm,
        "gaze_deg": torch.rad2deg(gaze_error),
    }


def eye_recipe() -> Recipe:
    """Return the recipe for a new eye network."""
    return Recipe(EyeNetwork(), _make_batch, _losses, 256, learning_rate=3e-3, weight_decay=0.05)
