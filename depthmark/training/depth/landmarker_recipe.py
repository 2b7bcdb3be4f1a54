"""How the landmarker learns: crops as the tracker would take them, and the losses."""

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from depthmark.engine.core.view import look_at, to_crop
from depthmark.engine.depth.crop import fill_crop
from depthmark.models.landmarker import Estimate, Fusion, Landmarker
from depthmark.models.spec import CROP_PX
from depthmark.names import DISTANCES
from depthmark.synthetic.scene import log_uniform
from depthmark.synthetic.sensor_noise import smooth_noise, warp
from depthmark.training.depth.samples import MM_PER_UNIT, to_units
from depthmark.training.loop import Batch, Recipe, as_tensors, stack
from depthmark.training.losses import face_losses, mirror_labels, on_faces, point_weights

# Deviations of the crop's centre (x, y, z in mm), roll (radians) and logarithmic size.
_TRACKED_ERROR = np.array([5, 5, 6, 0.09, 0.055])
_DETECTED_ERROR = np.array([14, 14, 24, 0.4, 0.13])
_DETECTED_FRACTION = 0.12
_UPSIDE_DOWN_FRACTION = 0.015  # This many of the faces are shown upside down, as decoys.
_ALTERED_FRACTION = 0.7  # This many of the rendered decoys are melted or replaced.
_ROUGH_MINED_FRACTION = 0.4  # The other mined decoys are seen as the landmarker centred them.
_MEAN_LENGTH_3D = 1.6  # The mean length of a unit Gaussian vector in three dimensions.
# The distances that depth alone reports. It cannot measure the eyes' openings.
_SPANS = {name: ends for name, ends in DISTANCES.items() if "eye_opening" not in name}
_SHRINKAGE_WEIGHT = 4.0
_CORNER_CHANGE_WEIGHT = 2.0
_BLUR_EDGES_MM = (2.0, 3.5, 5.5)  # They divide the faces into groups, each of which is unbiased.
_SIZE_BIAS_WEIGHT = 0.04
_EYE_SPAN_MM = 90.0
_PAIR_WEIGHT = 0.4
_FRAME_WEIGHT, _FRAME_PAIR_WEIGHT = 0.1, 0.3
_MOUTH_BELOW_ORIGIN_MM = 70.0


def _melted(rng: Generator, decoy: np.ndarray) -> np.ndarray:
    """Return a decoy bent out of shape. Plain solids teach that anything organic is a face."""
    grain_px = log_uniform(rng, 4, 16)
    reach_px = grain_px * rng.uniform(0.2, 1)
    depth_mm = warp(rng, decoy, grain_px, reach_px, cv2.BORDER_CONSTANT) * MM_PER_UNIT
    for grain_px in (log_uniform(rng, 2, 5), log_uniform(rng, 5, 16)):
        bumps_mm = smooth_noise(rng, decoy.shape, grain_px) * grain_px * rng.uniform(0, 1.8)
        depth_mm += bumps_mm * (depth_mm > 0)
    return depth_mm


def _terrain(rng: Generator, shape: tuple[int, ...], distance_mm: float) -> np.ndarray:
    """Return depth that looks like bedding, foliage or plain noise."""
    depth_mm = np.full(shape, distance_mm)
    for _ in range(rng.integers(1, 4)):
        depth_mm += smooth_noise(rng, shape, log_uniform(rng, 0.3, 20)) * log_uniform(rng, 3, 300)
    return depth_mm * (smooth_noise(rng, shape, log_uniform(rng, 0.3, 20)) < rng.uniform(-2, 5))


def _example(sample: np.void, rng: Generator) -> dict[str, np.ndarray]:
    """Return the crop and labels of one window, from a view that is off as the tracker's are."""
    present, is_mined, depth = sample["present"], sample["is_mined"], sample["depth"]
    rough = rng.random() < (
        _DETECTED_FRACTION if present else _ROUGH_MINED_FRACTION if is_mined else 1
    )
    error = rng.standard_normal(5) * (_DETECTED_ERROR if rough else _TRACKED_ERROR)
    if present and rng.random() < _UPSIDE_DOWN_FRACTION:  # No face is better than a wrong one.
        present, error[3] = False, np.radians(rng.uniform(120, 240))
    elif not (present or is_mined) and rng.random() < _ALTERED_FRACTION:
        melt = rng.random() < 0.75
        depth_mm = (
            _melted(rng, depth) if melt else _terrain(rng, depth.shape, sample["centre_mm"][2])
        )
        depth = to_units(depth_mm)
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
        "blur_group": np.eye(len(_BLUR_EDGES_MM) + 1)[
            np.searchsorted(_BLUR_EDGES_MM, sample["blur_mm"])
        ],
        "visible": sample["visible"],
        "expression": sample["expression"],
    }


def make_batch(samples: list[np.void], rng: Generator) -> Batch:
    """Return two crops for each sample, side by side. The first half of the pairs is mirrored."""
    windows = [
        sample["windows"][number]
        for sample in samples
        for number in rng.permutation(len(sample["windows"]))[:2]
    ]
    batch = stack([_example(window, rng) for window in windows])
    mirrored = {name: values[: len(samples) // 2 * 2] for name, values in batch.items()}
    mirrored["crop"][:] = mirrored["crop"][..., ::-1]
    mirror_labels(mirrored)
    return as_tensors(batch)


def _lengths(points: Tensor) -> Tensor:
    """Return (B, spans): the length of each of `_SPANS`."""
    twice = [
        points[:, a] + points[:, b] - points[:, c] - points[:, d] for a, b, c, d in _SPANS.values()
    ]
    return torch.stack(twice, dim=1).norm(dim=-1) / 2


def shrinkage(points: Tensor, batch: Batch) -> Tensor:
    """Return by what fraction each distance in sight follows the truth too little.

    A network that is trained on its errors alone draws every face towards the average.
    """
    measured_mm, true_mm = (
        _lengths(each) * batch["size"][:, None] for each in (points, batch["points"])
    )
    visible = batch["visible"] * batch["present"][:, None]
    is_seen = torch.stack([visible[:, a] * visible[:, c] for a, _, c, _ in _SPANS.values()], dim=1)
    off_mm = (true_mm - (is_seen * true_mm).sum(0) / is_seen.sum(0).clamp(min=1)) * is_seen
    return (off_mm * (true_mm - measured_mm)).sum(0) / ((off_mm**2).sum(0) + 10)


def size_bias(estimate: Estimate, batch: Batch) -> Tensor:
    """Return the mean squared bias in mm of the eye span and of the head's size, by blur.

    A blurred face looks smaller than it is, and each frame's crop inherits the last one's size, so
    even a slight bias adds up.
    """
    span_error = (_lengths(estimate.points) - _lengths(batch["points"]))[:, 0]
    size_error = (estimate.log_size - batch["log_size"]) * _EYE_SPAN_MM
    errors = torch.stack([span_error, size_error], dim=1).clamp(-10, 10)
    members = batch["blur_group"] * batch["present"][:, None]
    counts = members.sum(dim=0)[:, None]
    return ((members.T @ errors) ** 2 / counts.clamp(min=1)).sum() / counts.sum().clamp(min=1)


def _in_head_frame(vectors: Tensor, batch: Batch) -> Tensor:
    """Turn (B, N, 3) vectors from the crop's frame to the true head's, at the average size."""
    right, down = batch["axes"].unbind(dim=1)
    rotation = torch.stack([right, down, torch.linalg.cross(right, down)], dim=2)
    return (vectors[..., None] * rotation[:, None]).sum(dim=2) * torch.exp(-batch["log_size"])[
        :, None, None
    ]


def pair_losses(estimate: Estimate, batch: Batch, weight: Tensor) -> dict[str, Tensor]:
    """Return how the errors differ between the two crops of one person, in the head's frame.

    A difference is movement that did not happen, or real movement that was missed. `weight` is
    (B,), and says how much each crop counts.
    """
    both = batch["present"][::2] * batch["present"][1::2]
    pair_weight = both * torch.minimum(weight[::2], weight[1::2]) / both.sum().clamp(min=1)
    errors = _in_head_frame(estimate.points - batch["points"], batch)
    differences = errors[1::2] - errors[::2]

    # The head's frame is judged where it puts its origin and the mouth.
    origin_error = estimate.origin - batch["origin"]
    tilt = nn.functional.normalize(estimate.axes[:, 1], dim=1) - batch["axes"][:, 1]
    anchors = torch.stack([origin_error, origin_error + tilt * _MOUTH_BELOW_ORIGIN_MM], dim=1)
    anchors = _in_head_frame(anchors, batch)

    corners = _in_head_frame(batch["points"][:, 48:55:6] - batch["origin"][:, None], batch)
    is_seen = batch["visible"][::2, 48:55:6] * batch["visible"][1::2, 48:55:6] * both[:, None]
    moves = (corners[1::2] - corners[::2]) * is_seen[..., None]
    return {
        "points": (differences.norm(dim=-1).mean(dim=1) * pair_weight).sum(),
        "frame": ((anchors[1::2] - anchors[::2]).norm(dim=-1).mean(dim=1) * pair_weight).sum(),
        "corner_shrinkage": -(moves * differences[:, 48:55:6]).sum() / ((moves**2).sum() + 100),
    }


def losses(network: nn.Module, batch: Batch) -> dict[str, Tensor]:
    """Return the landmarker's loss, and the figures to report."""
    estimate = network(batch["crop"])
    error, global_error = (
        (points - batch["points"]).norm(dim=-1)
        for points in (estimate.points, estimate.global_points)
    )
    # Faces that are all but hidden would otherwise swamp those that can be measured.
    weight = (6 / (3 + error.detach().mean(dim=1, keepdim=True))).clamp(max=1.5)
    figures = face_losses(estimate, batch, error / _MEAN_LENGTH_3D)
    lost, pairs = shrinkage(estimate.points, batch), pair_losses(estimate, batch, weight[:, 0])
    origin_error = on_faces(batch, (estimate.origin - batch["origin"]).norm(dim=-1))
    loss = (
        figures["loss"]
        + on_faces(batch, weight * point_weights(batch) * (error + 0.3 * global_error))
        + _SHRINKAGE_WEIGHT * (lost**2).sum()
        + _SIZE_BIAS_WEIGHT * size_bias(estimate, batch)
        + _PAIR_WEIGHT * pairs["points"]
        + _FRAME_WEIGHT * origin_error
        + _FRAME_PAIR_WEIGHT * pairs["frame"]
        + _CORNER_CHANGE_WEIGHT * pairs["corner_shrinkage"] ** 2
    )
    is_taken = (estimate.presence_logit > 0).float()
    return figures | {
        "loss": loss,
        **{f"{name}_slope": 1 - lost[number] for number, name in enumerate(_SPANS)},
        "corner_change_slope": 1 - pairs["corner_shrinkage"],
        "error_mm": on_faces(batch, error * batch["size"][:, None]),
        "global_error_mm": on_faces(batch, global_error * batch["size"][:, None]),
        "pair_points_mm": pairs["points"],
        "pair_frame_mm": pairs["frame"],
        "false_faces": on_faces({"present": 1 - batch["present"]}, is_taken),
    }


def landmarker_recipe(fusion: Fusion) -> Recipe:
    """Return the depth landmarker with its batches, losses and learning rate."""
    return Recipe(Landmarker(fusion), make_batch, losses, batch_size=128, learning_rate=2e-3)
