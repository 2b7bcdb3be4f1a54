"""Opens mouths wider and adds tongues, since photos have few and the head model has no tongue."""

from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.models.spec import EXPRESSIONS, IMAGE_CROP_PX, IMAGE_MIDDLE_PX, IMAGE_PITCH_MM
from depthmark.training.color.samples import to_crop_px

_UPPER_LIP, _LOWER_LIP, _INNER_LIPS = 62, 66, slice(60, 68)
_MIN_OPENING_MM, _MAX_OPENING_MM, _FRONTAL_COS = 7.0, 55.0, 0.75
_DROPPED_FRACTION, _TONGUE_FRACTION, _STICKING_OUT_FRACTION = 0.35, 0.3, 0.4
_JAW_REACH_MM = 50.0  # The jaw's movement fades over this distance to each side.
_JAW_OPEN, _JAW_OPEN_MM = EXPRESSIONS.index("jawOpen"), 33.0
_GRID_MM = ((np.arange(IMAGE_CROP_PX) - IMAGE_MIDDLE_PX) * IMAGE_PITCH_MM).astype(np.float32)


def drop_jaw(crop: np.ndarray, points: np.ndarray, drop_mm: float) -> np.ndarray:
    """Return the crop with its lips stretched apart and its jaw lowered. `points` move in place."""
    middle_mm, top_mm = points[_UPPER_LIP, :2].tolist()
    opening_mm = float(points[_LOWER_LIP, 1]) - top_mm

    def drops_mm(x_mm: np.ndarray) -> np.ndarray:
        return drop_mm * np.exp(((x_mm - middle_mm) / _JAW_REACH_MM) ** 2 / -2)

    points[:, 1] += drops_mm(points[:, 0]) * ((points[:, 1] - top_mm) / opening_mm).clip(0, 1)
    x_mm, y_mm = np.meshgrid(_GRID_MM, _GRID_MM)
    each_mm = drops_mm(_GRID_MM)
    y_mm -= each_mm * ((y_mm - top_mm) / (opening_mm + each_mm)).clip(0, 1)
    x_px, y_px = cv2.split(to_crop_px(np.dstack([x_mm, y_mm])))
    return cv2.remap(crop, x_px, y_px, cv2.INTER_LINEAR)


def _with_tongue(crop: np.ndarray, points: np.ndarray, rng: Generator) -> np.ndarray:
    lips_px = to_crop_px(points[_INNER_LIPS])
    (width_px, height_px), (x_px, y_px) = np.ptp(lips_px, axis=0), lips_px[6]
    size_px = width_px * rng.uniform(0.5, 0.85), height_px * rng.uniform(0.7, 1.5)
    tongue, mouth = np.zeros((2, *crop.shape), np.uint8)
    centre_px = x_px + rng.normal(0, 0.06 * width_px), y_px - rng.uniform(0, 0.25) * height_px
    cv2.ellipse(tongue, (centre_px, size_px, rng.normal(0, 10)), (255,), -1)
    if rng.random() > _STICKING_OUT_FRACTION:
        tongue &= cv2.fillPoly(mouth, [lips_px.round().astype(np.int32)], (255,))
    skin = float(np.median(crop[48:80:2, 40:88:2]))
    rounded = cv2.blur(tongue, (9, 9)) * np.float32(1 / 255)
    tone = skin * rng.uniform(0.5, 1.05) * (0.4 + 0.6 * rounded)
    covered = cv2.blur(tongue, (3, 3)) * np.float32(1 / 255)
    return cv2.convertScaleAbs(crop + covered * (tone - crop))


def vary_mouth(crop: np.ndarray, labels: dict[str, Any], rng: Generator) -> np.ndarray:
    """Return the crop, perhaps with a wider mouth or a tongue, and change `labels` to match."""
    points = labels["points"]
    opening_mm = points[_LOWER_LIP, 1] - points[_UPPER_LIP, 1]
    is_plain = labels["axes"][0, 0] > _FRONTAL_COS and labels["visible"][_INNER_LIPS].all()
    if not (is_plain and _MIN_OPENING_MM < opening_mm < _MAX_OPENING_MM):
        return crop
    if rng.random() < _DROPPED_FRACTION:
        drop_mm = float(rng.uniform(0, min(opening_mm, _MAX_OPENING_MM - opening_mm)))
        crop = drop_jaw(crop, points, drop_mm)
        labels["expression"] = labels["expression"].copy()
        labels["expression"][_JAW_OPEN] += drop_mm / _JAW_OPEN_MM
    return _with_tongue(crop, points, rng) if rng.random() < _TONGUE_FRACTION else crop
