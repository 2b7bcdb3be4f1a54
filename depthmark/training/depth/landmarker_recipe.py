"""How the landmarker learns: crops as the tracker would take them, and the losses."""

import cv2
import numpy as np
from numpy.random import Generator
from torch import Tensor, nn

from depthmark.engine.core.view import look_at, to_crop
from depthmark.engine.depth.crop import fill_crop
from depthmark.models.landmarker import Fusion, Landmarker
from depthmark.models.spec import CROP_PX
from depthmark.synthetic.scene import log_uniform
from depthmark.synthetic.sensor_noise import smooth_noise, warp
from depthmark.training.depth.samples import MM_PER_UNIT
from depthmark.training.loop import Batch, Recipe, as_tensors, stack
from depthmark.training.losses import face_losses, mirror_labels, on_faces, point_weights

# Deviations of the crop's centre (x, y, z in mm), roll (radians) and logarithmic size.
_TRACKED_ERROR = np.array([5, 5, 6, 0.09, 0.055])
_DETECTED_ERROR = np.array([14, 14, 24, 0.4, 0.13])
_DETECTED_FRACTION = 0.12
_UPSIDE_DOWN_FRACTION = 0.015  # of the faces
_ALTERED_FRACTION = 0.7  # of the decoys
_MEAN_LENGTH_3D = 1.6  # of a unit Gaussian
_SPANS, _SHRINKAGE_WEIGHT = ([36, 48, 62], [45, 54, 66]), 4.0  # the eyes, and the mouth both ways


def _melted(rng: Generator, decoy: np.ndarray) -> np.ndarray:
    """Decoys are built from solids. Left so, they teach that whatever looks organic is a face."""
    grain_px = log_uniform(rng, 4, 16)
    reach_px = grain_px * rng.uniform(0.2, 1)
    depth_mm = warp(rng, decoy, grain_px, reach_px, cv2.BORDER_CONSTANT) * MM_PER_UNIT
    for grain_px in (log_uniform(rng, 2, 5), log_uniform(rng, 5, 16)):
        bumps_mm = smooth_noise(rng, decoy.shape, grain_px) * grain_px * rng.uniform(0, 1.8)
        depth_mm += bumps_mm * (depth_mm > 0)
    return depth_mm


def _terrain(rng: Generator, shape: tuple[int, ...], distance_mm: float) -> np.ndarray:
    """Bedding, foliage or plain noise."""
    depth_mm = np.full(shape, distance_mm)
    for _ in range(rng.integers(1, 4)):
        depth_mm += smooth_noise(rng, shape, log_uniform(rng, 0.3, 20)) * log_uniform(rng, 3, 300)
    return depth_mm * (smooth_noise(rng, shape, log_uniform(rng, 0.3, 20)) < rng.uniform(-2, 5))


def _example(sample: np.void, rng: Generator) -> dict[str, np.ndarray]:
    present, depth = sample["present"], sample["depth"]
    rough = not present or rng.random() < _DETECTED_FRACTION
    error = rng.standard_normal(5) * (_DETECTED_ERROR if rough else _TRACKED_ERROR)
    if present and rng.random() < _UPSIDE_DOWN_FRACTION:  # better no face than a wrong one
        present, error[3] = False, np.radians(rng.uniform(120, 240))
    elif not present and rng.random() < _ALTERED_FRACTION:
        melt = rng.random() < 0.75
        depth_mm = (
            _melted(rng, depth) if melt else _terrain(rng, depth.shape, sample["centre_mm"][2])
        )
        depth = (depth_mm / MM_PER_UNIT).clip(0, 65535).astype(np.uint16)
    centre_mm, rotation, size = sample["centre_mm"], sample["rotation"], sample["size"]
    right, down, _ = look_at(centre_mm, rotation[:, 1].copy(), size).rotation
    view = look_at(
        centre_mm + error[:3] * size,
        down * np.cos(error[3]) + right * np.sin(error[3]),
        size * np.exp(error[4]),
    )
    crop = np.empty((2, CROP_PX, CROP_PX), np.float32)
    fill_crop(crop, depth, MM_PER_UNIT, sample["K"], view)
    return {
        "crop": crop,
        "points": to_crop(sample["points_mm"], view),
        "origin": to_crop(sample["origin_mm"][None], view)[0],
        "axes": (view.rotation @ rotation).T[:2],
        "log_size": -error[4],
        "size": view.head_scale,
        "present": present,
        "visible": sample["visible"],
        "expression": sample["expression"],
    }


def make_batch(samples: list[np.void], rng: Generator) -> Batch:
    batch = stack([_example(sample, rng) for sample in samples])
    mirrored = {name: values[::2] for name, values in batch.items()}
    mirrored["crop"][:] = mirrored["crop"][..., ::-1]
    mirror_labels(mirrored)
    return as_tensors(batch)


def shrinkage(points: Tensor, batch: Batch) -> Tensor:
    """By what share each span in sight follows the truth too little. Errors alone reward that."""
    measured_mm, true_mm = (
        (each[:, _SPANS[0]] - each[:, _SPANS[1]]).norm(dim=-1) * batch["size"][:, None]
        for each in (points, batch["points"])
    )
    is_seen = batch["visible"][:, _SPANS[0]] * batch["visible"][:, _SPANS[1]]
    is_seen = is_seen * batch["present"][:, None]
    off_mm = (true_mm - (is_seen * true_mm).sum(0) / is_seen.sum(0).clamp(min=1)) * is_seen
    return (off_mm * (true_mm - measured_mm)).sum(0) / ((off_mm**2).sum(0) + 10)


def losses(network: nn.Module, batch: Batch) -> dict[str, Tensor]:
    estimate = network(batch["crop"])
    error, global_error = (
        (points - batch["points"]).norm(dim=-1)
        for points in (estimate.points, estimate.global_points)
    )
    # Faces that are all but hidden would otherwise swamp those that can be measured.
    weight = (6 / (3 + error.detach().mean(dim=1, keepdim=True))).clamp(max=1.5)
    figures = face_losses(estimate, batch, error / _MEAN_LENGTH_3D)
    figures["loss"] += on_faces(batch, weight * point_weights(batch) * (error + 0.3 * global_error))
    lost = shrinkage(estimate.points, batch)
    figures["loss"] += _SHRINKAGE_WEIGHT * (lost**2).sum()
    return figures | {
        "mouth_width_slope": 1 - lost[1],
        "error_mm": on_faces(batch, error * batch["size"][:, None]),
        "global_error_mm": on_faces(batch, global_error * batch["size"][:, None]),
    }


def landmarker_recipe(fusion: Fusion) -> Recipe:
    return Recipe(Landmarker(fusion), make_batch, losses, batch_size=128, learning_rate=3e-3)
