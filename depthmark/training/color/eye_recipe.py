"""How the eye network learns: windows as the tracker would take them, and the losses."""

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
from depthmark.training.color.twins import slide, twin_count, twin_differences
from depthmark.training.loop import Batch, Recipe, as_tensors

# The deviations of the window's centre (x, y in mm), roll (radians) and logarithmic size.
_WINDOW_ERROR = np.array([1.8, 1.8, 0.08, 0.055])
_LABELS = ("points", "visible", "axes", "irises", "gaze", "iris_weight", "gaze_weight")
_SIDE_POINTS = np.c_[EYE_POINTS, BROW_POINTS]
_SLID_POINTS = np.arange(7, 10)  # These are in the middle of the brow.
_STRETCH, _HEAD_DIRECTION_ERROR = 0.035, 0.04
_MIN_IRIS_OPENING_MM = 2.5
_MEAN_LENGTH_2D = 1.25  # This is the mean length of a unit Gaussian in two dimensions.


def _make_batch(samples: list[np.void], rng: Generator) -> Batch:
    """Cut the window on one eye of each sample. A left eye is mirrored."""
    twins = twin_count(len(samples))
    samples = samples[: len(samples) - twins]
    count, rows = len(samples), np.arange(len(samples))
    given = {name: np.array([sample[name] for sample in samples]) for name in _LABELS}
    lids_in_sight = given["visible"][:, EYE_POINTS].mean(axis=2)
    eyes = (lids_in_sight + 1.3 * rng.random((count, 2))).argmax(axis=1)  # Hidden ones teach less.
    on_face_mm = given["points"][rows[:, None], _SIDE_POINTS[eyes], :2]
    points_mm = np.concatenate([on_face_mm, given["irises"][rows, eyes, None]], axis=1)

    errors, (right, down) = rng.normal(0, _WINDOW_ERROR, (count, 4)), given["axes"].swapaxes(0, 1)
    rolls = np.arctan2(down[:, 0], down[:, 1]) + errors[:, 2]
    cos, sin, sides = np.cos(rolls), np.sin(rolls), 1 - 2 * eyes
    turns = np.array([[sides * cos, -sides * sin], [sin, cos]]).transpose(2, 0, 1)
    stretches = np.eye(2) + rng.normal(0, _STRETCH, (count, 2, 2))
    linears = stretches @ turns * np.exp(errors[:, 3, None, None])
    centres_mm = points_mm[:, [0, 3]].mean(axis=1) + errors[:, :2]
    centres_mm -= EYE_WINDOW_RISE_MM * turns[:, 1]
    windows = np.empty((count, 1, EYE_WINDOW_PX, EYE_WINDOW_PX), np.float32)
    for window, sample, linear, centre_mm in zip(
        windows, samples, linears, centres_mm, strict=True
    ):
        pixels = warp_crop(sample, linear, centre_mm, EYE_WINDOW_PX, EYE_WINDOW_PITCH_MM)
        window[0] = degrade(relight(pixels, rng), rng, most_shrinking=4)

    points_mm = (points_mm - centres_mm[:, None]) @ linears.swapaxes(1, 2)
    openings_mm = (points_mm[:, 4:6, 1] - points_mm[:, 1:3, 1]).mean(axis=1)
    is_iris_seen = (openings_mm > _MIN_IRIS_OPENING_MM) & (lids_in_sight[rows, eyes] > 0.6)
    forward, gaze = (
        np.einsum("nij,nj->ni", turns, vectors[:, :2])
        for vectors in (np.cross(down, right), given["gaze"][rows, eyes])
    )
    batch = {
        "windows": windows,
        "head_directions": rng.normal(forward, _HEAD_DIRECTION_ERROR),
        "points": points_mm,
        "gaze": gaze,
        "is_iris_seen": is_iris_seen,
        "iris_weight": given["iris_weight"] * is_iris_seen,
        "gaze_weight": given["gaze_weight"] * is_iris_seen,
    }
    batch = {name: np.concatenate([each, each[:twins]], dtype="f4") for name, each in batch.items()}
    for window, points in zip(batch["windows"][count:], batch["points"][count:], strict=True):
        window[0], points[:] = slide(window[0], points, _SLID_POINTS, EYE_WINDOW_PITCH_MM, rng)
    for window in batch["windows"]:
        standardise(window[0])
    return as_tensors(batch)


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
    twin_mm = twin_differences(misses_mm[:, :11]).mean(dim=1).sum() / max(
        twin_count(len(points)), 1
    )
    return {
        "loss": loss + 1.5 * twin_mm,
        "twin_mm": twin_mm,
        "lids_mm": lids_mm,
        "opening_mm": opening_mm,
        "brow_mm": brow_mm,
        "iris_mm": iris_mm,
        "gaze_deg": torch.rad2deg(gaze_error),
    }


def eye_recipe() -> Recipe:
    """Return the recipe for a new eye network."""
    return Recipe(EyeNetwork(), _make_batch, _losses, 256, learning_rate=3e-3, weight_decay=0.05)
