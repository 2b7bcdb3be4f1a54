"""How the eye network learns: windows as the tracker would take them, and the losses."""

from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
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
from depthmark.training.color.twins import shrinkage, slide, twin_changes, twin_count
from depthmark.training.color.variation.drawing import curve
from depthmark.training.loop import Batch, Recipe, as_tensors

# The deviations of the window's centre (x, y in mm), roll (radians) and logarithmic size.
_WINDOW_ERROR = np.array([1.8, 1.8, 0.08, 0.055])
_LABELS = ("points", "visible", "axes", "irises", "gaze", "iris_weight", "gaze_weight")
_SIDE_POINTS = np.c_[EYE_POINTS, BROW_POINTS]
_SLID_POINTS = np.arange(7, 10)  # These are in the middle of the brow.
_STRETCH, _HEAD_DIRECTION_ERROR = 0.035, 0.04
_MIN_IRIS_OPENING_MM = 2.5
_DROOPED_FRACTION = 0.2
_WINDOW_MM = (np.arange(EYE_WINDOW_PX) - (EYE_WINDOW_PX - 1) / 2) * EYE_WINDOW_PITCH_MM
_HIDDEN_WEIGHT, _SHRINKAGE_WEIGHT = 0.15, 10.0
_MEAN_LENGTH_2D = 1.25  # This is the mean length of a unit Gaussian in two dimensions.


def droop_lid(pixels: np.ndarray, points_mm: np.ndarray, rng: Generator) -> np.ndarray:
    """Return the window with its upper lid drawn down over the eye. `points_mm` move in place.

    The lid's skin stretches with its crease and its make-up, which a painted lid does not show.
    """
    upper_mm, lower_mm = (
        np.interp(_WINDOW_MM, *curve(points_mm[knots], 12).T)
        for knots in ([0, 1, 2, 3], [0, 5, 4, 3])
    )
    closure, skin_mm = min(rng.uniform(0.1, 1.2), 1), rng.uniform(4, 12)
    drops_mm = closure * (lower_mm - upper_mm).clip(0)
    # This runs from 0 at the top of the skin that moves to 1 at the lid's new edge.
    along = (_WINDOW_MM[:, None] - upper_mm + skin_mm) / (skin_mm + drops_mm)
    moved_px = drops_mm * along.clip(0) ** rng.uniform(0.7, 1.2) * (along < 1) / EYE_WINDOW_PITCH_MM
    rows, columns = np.indices(pixels.shape, np.float32)
    points_mm[1:3, 1] += np.interp(points_mm[1:3, 0], _WINDOW_MM, drops_mm)
    x_px, y_px = np.array([columns, rows - moved_px], np.float32)
    return cv2.remap(pixels, x_px, y_px, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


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
    points_mm = (points_mm - centres_mm[:, None]) @ linears.swapaxes(1, 2)
    is_drooped = (rng.random(count) < _DROOPED_FRACTION) & (lids_in_sight[rows, eyes] == 1)
    for n, (window, sample) in enumerate(zip(windows, samples, strict=True)):
        pixels = warp_crop(sample, linears[n], centres_mm[n], EYE_WINDOW_PX, EYE_WINDOW_PITCH_MM)
        if is_drooped[n]:
            pixels = droop_lid(pixels, points_mm[n], rng)
        window[0] = degrade(relight(pixels, rng), rng, max_shrinking=3.2)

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
        "visible": given["visible"][rows[:, None], _SIDE_POINTS[eyes]],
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
    return (values * weights).sum() / weights.sum().clamp(min=1)


def _openings_mm(points_mm: Tensor) -> Tensor:
    return (points_mm[:, 4:6, 1] - points_mm[:, 1:3, 1]).mean(dim=1)


def _losses(network: Any, batch: Batch) -> dict[str, Tensor]:
    estimate, rough = network.stages(batch["windows"], batch["head_directions"])
    points, log_sigma, gaze, iris_logit = (each[:, 0] for each in estimate)
    true_mm, twins = batch["points"], twin_count(len(points))
    misses_mm = points - true_mm
    errors_mm = misses_mm.norm(dim=-1)
    # Eyes that are hidden or blurred away would otherwise swamp those that can be measured.
    clarity = (2.5 / (1.5 + errors_mm[:, :6].detach().mean(dim=1))).square()
    weights = clarity[:, None] * batch["visible"].clamp(min=_HIDDEN_WEIGHT)
    of_lids, of_brow = weights[:, :6], weights[:, 6:]
    lids_mm = _weighted_mean(errors_mm[:, :6], of_lids)
    brow_mm = _weighted_mean(errors_mm[:, 6:11], of_brow)
    iris_mm = _weighted_mean(errors_mm[:, 11], clarity * batch["iris_weight"])
    gaze_error = _weighted_mean((gaze - batch["gaze"]).norm(dim=-1), clarity * batch["gaze_weight"])
    twin_mm = _weighted_mean(twin_changes(misses_mm[:, :11]).norm(dim=-1), weights[:twins])

    # Users measure the eye's opening and the brow's height, so those count once more. A network
    # that is trained on its errors alone draws both towards the average.
    of_eye, true_openings_mm = of_lids.mean(dim=1), _openings_mm(true_mm)
    opening_mm = _weighted_mean(_openings_mm(misses_mm).abs(), of_eye)
    height_mm = _weighted_mean(misses_mm[:, 6:11, 1].abs(), of_brow)
    off_mm = true_openings_mm - _weighted_mean(true_openings_mm, of_eye)
    opening_lost = shrinkage(off_mm, _openings_mm(misses_mm), of_eye)
    rises_mm, missed_mm = (twin_changes(each[:, 6:11, 1]) for each in (true_mm, misses_mm))
    brow_lost = shrinkage(rises_mm, missed_mm, of_brow[:twins])

    spread = errors_mm.detach() / _MEAN_LENGTH_2D * torch.exp(-log_sigma) + log_sigma
    weighted = (
        (1.5, lids_mm + twin_mm),
        (0.7, brow_mm + height_mm),
        (1, opening_mm + iris_mm + cross_entropy(iris_logit, batch["is_iris_seen"])),
        (10, gaze_error),
        (0.7, _weighted_mean((rough - true_mm)[:, :11].norm(dim=-1), weights)),
        (0.5, spread[:, :11].mean()),
        (0.1, _weighted_mean(spread[:, 11], batch["iris_weight"])),
        (_SHRINKAGE_WEIGHT, opening_lost**2 + brow_lost**2),
    )
    return {
        "loss": torch.stack([weight * term for weight, term in weighted]).sum(),
        "twin_mm": twin_mm,
        "lids_mm": lids_mm,
        "opening_mm": opening_mm,
        "opening_slope": 1 - opening_lost,
        "brow_mm": brow_mm,
        "brow_slope": 1 - brow_lost,
        "iris_mm": iris_mm,
        "gaze_deg": torch.rad2deg(gaze_error),
    }


def eye_recipe() -> Recipe:
    """Return the recipe for a new eye network."""
    return Recipe(EyeNetwork(), _make_batch, _losses, 256, learning_rate=3e-3, weight_decay=0.05)
