"""How the colour landmarker, the affine start and the colour detector learn."""

from functools import partial
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from depthmark.engine.color.lbp import lbp_images
from depthmark.engine.color.pyramid import NOMINAL_FACE_PX, Pyramid, face_pyramid, local_contrast
from depthmark.models.affine_start import AffineStart
from depthmark.models.color_landmarker import SHAPE_PARAMETERS, ColorLandmarker
from depthmark.models.detector import Detector
from depthmark.models.spec import IMAGE_CROP_PX, IMAGE_PITCH_MM, INNER, NUM_LANDMARKS
from depthmark.training.color.augment import cut_by_frame, degrade, occlude, relight
from depthmark.training.color.mouth_augment import vary_mouth
from depthmark.training.color.samples import to_crop_px, warp_crop
from depthmark.training.color.scenes import SCENE_PX
from depthmark.training.color.twins import shrinkage, slide, twin_changes, twin_count
from depthmark.training.depth import detector_recipe
from depthmark.training.loop import Batch, Recipe, as_tensors, on_device, stack
from depthmark.training.losses import face_losses, mirror_labels, on_faces, point_weights

# Deviations of the crop's centre (x, y in mm), roll (radians) and logarithmic size.
TRACKED_ERROR = np.array([4, 4, 0.08, 0.055])
_STARTED_ERROR = np.array([11, 11, 0.25, 0.13])
_DETECTED_ERROR = np.array([11, 11, 0.35, 0.13])
_STARTED_FRACTION = 0.15
_ROUGH_DECOY_FRACTION = 0.5  # The other decoys are seen as the landmarker centred them.
_MISPLACED_FRACTION = 0.025  # These count as no face, which is better than a wrong one.
_OCCLUDED_FRACTION, _CUT_FRACTION = 0.15, 0.06
_WITHOUT_LBP_FRACTION = 0.15  # This lets one network show what the LBP images add.
_FILLED_FRACTION = 0.12  # So many of the detector's scenes are cut down to one face.
_SLID_POINTS, _TWIN_WEIGHT = np.array([48, 54, 51, 57, 19, 24]), 2.0
_SHRINKAGE_WEIGHT = 8.0
_STRETCH = 0.045
_MEAN_OF_POINTS = np.full(NUM_LANDMARKS, 1 / NUM_LANDMARKS)
_POINT_WEIGHTS = torch.tensor([0.5] * 17 + [1.0] * 51)
_MEAN_LENGTH_2D = 1.25  # This is the mean length of a unit Gaussian in two dimensions.


def cut_crop(
    sample: np.void, error: np.ndarray, stretch: np.ndarray
) -> tuple[np.ndarray, dict[str, Any]]:
    """Return the crop that a tracker takes when it is off by `error`, and its labels."""
    down = sample["axes"][1]
    roll = np.arctan2(down[0], down[1]) + error[2]
    cos, sin = np.cos(roll), np.sin(roll)
    turn = np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])
    linear = turn * np.exp(-error[3])
    linear[:2, :2] = (np.eye(2) + stretch) @ linear[:2, :2]
    centre = _MEAN_OF_POINTS @ sample["points"] + (*error[:2], 0)

    crop = warp_crop(sample, linear[:2, :2], centre, IMAGE_CROP_PX, IMAGE_PITCH_MM)
    return crop, {
        "points": (sample["points"] - centre) @ linear.T,
        "origin": linear @ (sample["origin"] - centre),
        "axes": sample["axes"] @ turn.T,
        "log_size": -error[3],
        **{name: sample[name] for name in ("present", "visible", "expression")},
    }


def _crops(
    samples: list[np.void], errors: np.ndarray, backgrounds: list[np.ndarray], rng: Generator
) -> tuple[list[np.ndarray], dict[str, np.ndarray]]:
    """Return each sample's augmented crop, and the labels. Every second one is mirrored."""
    crops, labelled = [], []
    for number, (sample, error) in enumerate(zip(samples, errors, strict=True)):
        crop, labels = cut_crop(sample, error, rng.normal(0, _STRETCH, (2, 2)))
        image = relight(vary_mouth(crop, labels, rng), rng)
        covers = [occlude(image, backgrounds, rng)] if rng.random() < _OCCLUDED_FRACTION else []
        covers += [cut_by_frame(image, rng)] if rng.random() < _CUT_FRACTION else []
        for cover in covers:
            x, y = to_crop_px(labels["points"]).round().astype(int).clip(0, IMAGE_CROP_PX - 1).T
            labels["visible"] = labels["visible"] & (cover[y, x] < 0.5)
        crop = degrade(image, rng, max_shrinking=3.2)
        crops.append(crop if number % 2 else cv2.flip(crop, 1))
        labelled.append(labels)
    batch = stack(labelled)
    mirror_labels({name: values[::2] for name, values in batch.items()})
    return crops, batch


def examples(
    samples: list[np.void], errors: np.ndarray, backgrounds: list[np.ndarray], rng: Generator
) -> tuple[list[Pyramid], dict[str, np.ndarray]]:
    """Return each sample's augmented pyramid, and the labels. Every second one is mirrored."""
    crops, labels = _crops(samples, errors, backgrounds, rng)
    return list(map(face_pyramid, crops)), labels


def landmarker_inputs(pyramids: list[Pyramid]) -> dict[str, np.ndarray]:
    """Return the landmarker's three inputs, as a batch."""
    return {
        "fine": np.array([levels[0] for levels in pyramids])[:, None],
        "middle": np.array([levels[1] for levels in pyramids])[:, None],
        "codes": np.array([lbp_images(levels[1]) for levels in pyramids]),
    }


def _landmarker_batch(
    backgrounds: list[np.ndarray], samples: list[np.void], rng: Generator
) -> Batch:
    twins = twin_count(len(samples))
    samples = samples[: len(samples) - twins]
    chances = [_STARTED_FRACTION if each["present"] else _ROUGH_DECOY_FRACTION for each in samples]
    is_rough = rng.random(len(samples)) < chances
    errors = rng.normal(0, np.where(is_rough[:, None], _STARTED_ERROR, TRACKED_ERROR))
    misplaced = np.flatnonzero(rng.random(len(samples)) < _MISPLACED_FRACTION)
    for number in misplaced:
        if rng.random() < 0.5:
            errors[number, 2] = np.radians(rng.uniform(100, 260))
        else:
            errors[number] = (*rng.normal(0, 35, 2), rng.normal(0, 0.5), rng.uniform(-1.3, -0.7))
    crops, batch = _crops(samples, errors, backgrounds, rng)
    batch["present"][misplaced] = 0
    batch["without_codes"] = rng.random(len(samples)) < _WITHOUT_LBP_FRACTION
    batch = {name: np.concatenate([values, values[:twins]]) for name, values in batch.items()}
    for crop, points in zip(crops[:twins], batch["points"][len(samples) :], strict=True):
        twin, points[:, :2] = slide(crop, points[:, :2], _SLID_POINTS, IMAGE_PITCH_MM, rng)
        crops.append(twin)
    batch |= landmarker_inputs(list(map(face_pyramid, crops)))
    batch["codes"][batch.pop("without_codes")] = 0
    tensors = as_tensors(batch)
    # These are most of what the worker processes send, so they go in smaller types.
    return tensors | {"fine": tensors["fine"].half(), "codes": tensors["codes"].byte()}


def _landmarker_losses(network: Any, batch: Batch) -> dict[str, Tensor]:
    estimate, closer = network.stages(*(batch[key].float() for key in ("fine", "middle", "codes")))
    misses = torch.stack([estimate.points, closer, estimate.global_points]) - batch["points"]
    errors, relief_errors = misses[..., :2].norm(dim=-1), misses[..., 2].abs()
    # Faces that are all but hidden would otherwise swamp those that can be measured.
    weight = (6 / (3 + errors[0].detach().mean(dim=1, keepdim=True))).clamp(max=1.5)
    weight = weight * point_weights(batch)
    final, wide, coarse = errors + 0.15 * relief_errors
    figures = face_losses(estimate, batch, errors[0] / _MEAN_LENGTH_2D)
    figures["loss"] += on_faces(
        batch,
        weight
        * on_device(_POINT_WEIGHTS, weight.device)
        * (1.5 * final + 0.5 * wide + 0.4 * coarse),
    )
    differences = twin_changes(misses[0, ..., :2]).norm(dim=-1) * weight[: twin_count(len(weight))]
    twin_mm = on_faces({"present": batch["present"][: len(differences)]}, differences[:, INNER])
    is_seen = (weight * batch["visible"] * batch["present"][:, None])[: len(differences), INNER]
    moves, missed = (twin_changes(each[:, INNER, :2]) for each in (batch["points"], misses[0]))
    lost = shrinkage(moves, missed, is_seen[..., None])
    figures["loss"] += _TWIN_WEIGHT * twin_mm + _SHRINKAGE_WEIGHT * lost**2
    return figures | {
        "twin_mm": twin_mm,
        "twin_slope": 1 - lost,
        "error_mm": on_faces(batch, errors[0][:, INNER]),
        "global_error_mm": on_faces(batch, errors[2][:, INNER]),
    }


def _shapes(faces: list[np.void], errors: np.ndarray) -> Tensor:
    """Return the faces' (N, 68, 3) points in their crops, half of them mirrored."""
    labels = stack(
        [cut_crop(f, e, np.zeros((2, 2)))[1] for f, e in zip(faces, errors, strict=True)]
    )
    mirror_labels({name: values[::2] for name, values in labels.items()})
    return torch.from_numpy(labels["points"])


def landmarker_recipe(faces: list[np.void], backgrounds: list[np.ndarray]) -> Recipe:
    """Return the recipe for a new landmarker, whose shape model is the PCA of `faces`."""
    network = ColorLandmarker()
    errors = np.random.default_rng(0).normal(0, TRACKED_ERROR * 1.3, (len(faces), 4))
    shapes = _shapes(faces, errors).flatten(1)
    variances, modes = torch.linalg.eigh(shapes.T.cov())
    network.mean_shape[:] = shapes.mean(dim=0)
    network.shape_modes[:] = (modes * variances.clamp(min=0).sqrt()).T[-SHAPE_PARAMETERS:]
    make_batch = partial(_landmarker_batch, backgrounds)
    return Recipe(
        network, make_batch, _landmarker_losses, 192, learning_rate=3e-3, weight_decay=0.05
    )


def _start_batch(backgrounds: list[np.ndarray], samples: list[np.void], rng: Generator) -> Batch:
    errors = rng.normal(0, _DETECTED_ERROR, (len(samples), 4))
    pyramids, batch = examples(samples, errors, backgrounds, rng)
    return as_tensors(batch | {"coarse": np.array([levels[2] for levels in pyramids])[:, None]})


def _start_losses(network: nn.Module, batch: Batch) -> dict[str, Tensor]:
    error_mm = (network(batch["coarse"])[1] - batch["points"][..., :2]).norm(dim=-1).mean()
    return {"loss": error_mm / 3, "error_mm": error_mm}


def start_recipe(faces: list[np.void], backgrounds: list[np.ndarray]) -> Recipe:
    """Return the recipe for a new affine start, which maps the mean shape of `faces`."""
    network = AffineStart()
    network.mean_shape[:] = _shapes(faces, np.zeros((len(faces), 4))).mean(dim=0)[:, :2]
    return Recipe(
        network, partial(_start_batch, backgrounds), _start_losses, 128, learning_rate=4e-3
    )


def _cropped_to_face(pixels: np.ndarray, faces: np.ndarray, rng: Generator) -> np.ndarray:
    """Return the level of an image that the first face fills, in the corner of an empty one."""
    centre_px, width_px = faces[0, :2], faces[0, 2] * NOMINAL_FACE_PX
    left, top = (centre_px - rng.uniform(0.25, 0.8, 2) * width_px).clip(0).astype(int)
    right, bottom = (centre_px + rng.uniform(0.25, 0.8, 2) * width_px).astype(int) + 1
    kept = local_contrast(relight(pixels[top:bottom, left:right], rng))
    level = np.zeros((1, SCENE_PX, SCENE_PX), np.float32)
    level[:, : kept.shape[1], : kept.shape[2]] = kept
    faces[0, :2], faces[1:] = centre_px - (left, top), 0
    return level


def _scene_batch(samples: list[np.void], rng: Generator) -> Batch:
    levels, faces = [], np.array([sample["faces"] for sample in samples])
    for sample, its_faces in zip(samples, faces, strict=True):
        pixels = sample["pixels"]
        if rng.random() < 0.5:
            pixels, its_faces[:, 0] = cv2.flip(pixels, 1), SCENE_PX - 1 - its_faces[:, 0]
        level = local_contrast(relight(pixels, rng))
        if rng.random() < _FILLED_FRACTION and its_faces[0, 3]:
            level = _cropped_to_face(pixels, its_faces, rng)
        levels.append(level)
    return as_tensors({"level": np.array(levels), "faces": faces})


def scene_recipe() -> Recipe:
    """Return the recipe for a new colour detector."""
    return Recipe(Detector(1), _scene_batch, detector_recipe.losses, 128, learning_rate=4e-3)
