"""How the three colour networks learn."""

from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from depthmark.engine.color.lbp import lbp_images
from depthmark.engine.color.pyramid import Pyramid, face_pyramid, local_contrast
from depthmark.models.affine_start import AffineStart
from depthmark.models.color_landmarker import SHAPE_PARAMETERS, ColorLandmarker
from depthmark.models.detector import Detector
from depthmark.models.spec import IMAGE_CROP_PX, IMAGE_MIDDLE_PX, IMAGE_PITCH_MM, INNER
from depthmark.training.color.augment import degrade, occlude, relight
from depthmark.training.color.mouth_augment import vary_mouth
from depthmark.training.color.samples import SPAN_MM, to_crop_px
from depthmark.training.color.scenes import SCENE_PX
from depthmark.training.depth import detector_recipe
from depthmark.training.loop import Batch, Recipe, as_tensors, stack
from depthmark.training.losses import face_losses, mirror_labels, on_faces, point_weights

# Deviations of the crop's centre (x, y in mm), roll (radians) and logarithmic size.
TRACKED_ERROR = np.array([4, 4, 0.08, 0.055])
_STARTED_ERROR = np.array([11, 11, 0.25, 0.13])
_DETECTED_ERROR = np.array([11, 11, 0.35, 0.13])
_STARTED_FRACTION = 0.15
_MISPLACED_FRACTION = 0.025  # of the faces: better no face than a wrong one
_OCCLUDED_FRACTION = 0.2
_WITHOUT_LBP_FRACTION = 0.15  # so that one network shows what the LBP images add
_STRETCH = 0.045
_POINT_WEIGHTS = torch.tensor([0.5] * 17 + [1.0] * 51)
_MEAN_LENGTH_2D = 1.25  # of a unit Gaussian


def cut_crop(
    sample: np.void, error: np.ndarray, stretch: np.ndarray
) -> tuple[np.ndarray, dict[str, Any]]:
    """The crop that a tracker takes when it is off by `error`, and its labels."""
    down = sample["axes"][1]
    roll = np.arctan2(down[0], down[1]) + error[2]
    cos, sin = np.cos(roll), np.sin(roll)
    turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    linear = turn * np.exp(-error[3])
    linear[:2, :2] = (np.eye(2) + stretch) @ linear[:2, :2]
    centre = sample["points"].mean(axis=0) + (*error[:2], 0)

    side_px = len(sample["pixels"])
    back = np.linalg.inv(linear[:2, :2]) * (IMAGE_PITCH_MM * side_px / SPAN_MM)
    corner_px = (
        centre[:2] * (side_px / SPAN_MM) + (side_px - 1) / 2 - back.sum(axis=1) * IMAGE_MIDDLE_PX
    )
    crop = cv2.warpAffine(
        sample["pixels"],
        np.column_stack([back, corner_px]),
        (IMAGE_CROP_PX, IMAGE_CROP_PX),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return crop, {
        "points": (sample["points"] - centre) @ linear.T,
        "origin": linear @ (sample["origin"] - centre),
        "axes": sample["axes"] @ turn.T,
        "log_size": -error[3],
        **{name: sample[name] for name in ("present", "visible", "expression")},
    }


def examples(
    samples: list[np.void], errors: np.ndarray, backgrounds: list[np.ndarray], rng: Generator
) -> tuple[list[Pyramid], dict[str, np.ndarray]]:
    """Each sample's pyramid, augmented, and the labels. Every second one is mirrored."""
    pyramids, labelled = [], []
    for number, (sample, error) in enumerate(zip(samples, errors, strict=True)):
        crop, labels = cut_crop(sample, error, rng.normal(0, _STRETCH, (2, 2)))
        image = relight(vary_mouth(crop, labels, rng), rng)
        if rng.random() < _OCCLUDED_FRACTION:
            x, y = to_crop_px(labels["points"]).round().astype(int).clip(0, IMAGE_CROP_PX - 1).T
            labels["visible"] = labels["visible"] & (occlude(image, backgrounds, rng)[y, x] < 0.5)
        crop = degrade(image, rng, most_shrinking=3.2)
        pyramids.append(face_pyramid(crop if number % 2 else cv2.flip(crop, 1)))
        labelled.append(labels)
    batch = stack(labelled)
    mirror_labels({name: values[::2] for name, values in batch.items()})
    return pyramids, batch


def landmarker_inputs(pyramids: list[Pyramid]) -> dict[str, np.ndarray]:
    return {
        "fine": np.array([levels[0] for levels in pyramids])[:, None],
        "middle": np.array([levels[1] for levels in pyramids])[:, None],
        "codes": np.array([lbp_images(levels[1]) for levels in pyramids]),
    }


def _landmarker_batch(
    backgrounds: list[np.ndarray], samples: list[np.void], rng: Generator
) -> Batch:
    is_rough = rng.random(len(samples)) < _STARTED_FRACTION
    is_rough |= [not sample["present"] for sample in samples]
    errors = rng.normal(0, np.where(is_rough[:, None], _STARTED_ERROR, TRACKED_ERROR))
    misplaced = np.flatnonzero(rng.random(len(samples)) < _MISPLACED_FRACTION)
    for number in misplaced:
        if rng.random() < 0.5:
            errors[number, 2] = np.radians(rng.uniform(100, 260))
        else:
            errors[number] = (*rng.normal(0, 35, 2), rng.normal(0, 0.5), rng.uniform(-1.3, -0.7))
    pyramids, batch = examples(samples, errors, backgrounds, rng)
    batch["present"][misplaced] = 0
    batch |= landmarker_inputs(pyramids)
    batch["codes"][rng.random(len(samples)) < _WITHOUT_LBP_FRACTION] = 0
    return as_tensors(batch)


def _score_landmarker(network: Any, batch: Batch) -> dict[str, Tensor]:
    estimate, closer = network.stages(batch["fine"], batch["middle"], batch["codes"])
    misses = torch.stack([estimate.points, closer, estimate.global_points]) - batch["points"]
    errors, relief_errors = misses[..., :2].norm(dim=-1), misses[..., 2].abs()
    # Faces that are all but hidden would otherwise swamp those that can be measured.
    weight = (6 / (3 + errors[0].detach().mean(dim=1, keepdim=True))).clamp(max=1.5)
    weight = weight * point_weights(batch)
    final, wide, coarse = errors + 0.15 * relief_errors
    figures = face_losses(estimate, batch, errors[0] / _MEAN_LENGTH_2D)
    figures["loss"] += on_faces(
        batch, weight * _POINT_WEIGHTS.to(weight.device) * (1.5 * final + 0.5 * wide + 0.4 * coarse)
    )
    return figures | {
        "error_mm": on_faces(batch, errors[0][:, INNER]),
        "global_error_mm": on_faces(batch, errors[2][:, INNER]),
    }


def _shapes(faces: list[np.void], errors: np.ndarray) -> Tensor:
    """(N, 68, 3), half of them mirrored."""
    labels = stack(
        [cut_crop(f, e, np.zeros((2, 2)))[1] for f, e in zip(faces, errors, strict=True)]
    )
    mirror_labels({name: values[::2] for name, values in labels.items()})
    return torch.from_numpy(labels["points"])


def landmarker_recipe(faces: list[np.void], backgrounds: list[np.ndarray]) -> Recipe:
    """`faces` give the shape model: their mean, and their principal components."""
    network = ColorLandmarker()
    errors = np.random.default_rng(0).normal(0, TRACKED_ERROR * 1.3, (len(faces), 4))
    shapes = _shapes(faces, errors).flatten(1)
    variances, modes = torch.linalg.eigh(shapes.T.cov())
    network.mean_shape[:] = shapes.mean(dim=0)
    network.shape_modes[:] = (modes * variances.clamp(min=0).sqrt()).T[-SHAPE_PARAMETERS:]
    make_batch = partial(_landmarker_batch, backgrounds)
    return Recipe(network, make_batch, _score_landmarker, 96, learning_rate=3e-3, weight_decay=0.05)


def _start_batch(backgrounds: list[np.ndarray], samples: list[np.void], rng: Generator) -> Batch:
    errors = rng.normal(0, _DETECTED_ERROR, (len(samples), 4))
    pyramids, batch = examples(samples, errors, backgrounds, rng)
    return as_tensors(batch | {"coarse": np.array([levels[2] for levels in pyramids])[:, None]})


def _score_start(network: nn.Module, batch: Batch) -> dict[str, Tensor]:
    error_mm = (network(batch["coarse"])[1] - batch["points"][..., :2]).norm(dim=-1).mean()
    return {"loss": error_mm / 3, "error_mm": error_mm}


def start_recipe(faces: list[np.void], backgrounds: list[np.ndarray]) -> Recipe:
    network = AffineStart()
    network.mean_shape[:] = _shapes(faces, np.zeros((len(faces), 4))).mean(dim=0)[:, :2]
    return Recipe(network, partial(_start_batch, backgrounds), _score_start, 64, learning_rate=4e-3)


def _scene_batch(samples: list[np.void], rng: Generator) -> Batch:
    levels, faces = [], np.array([sample["faces"] for sample in samples])
    for sample, its_faces in zip(samples, faces, strict=True):
        pixels = sample["pixels"]
        if rng.random() < 0.5:
            pixels, its_faces[:, 0] = cv2.flip(pixels, 1), SCENE_PX - 1 - its_faces[:, 0]
        levels.append(local_contrast(relight(pixels, rng)))
    return as_tensors({"level": np.array(levels), "faces": faces})


def scene_recipe() -> Recipe:
    return Recipe(Detector(1), _scene_batch, detector_recipe.losses, 32, learning_rate=4e-3)
