"""What the colour networks see. Each is free of the camera's gain, so infrared looks alike."""

from collections.abc import Iterator

import cv2
import numpy as np

from depthmark.models.spec import IMAGE_CROP_PX
from depthmark.utils.compiled import compiled

FACE_MM = 145.0  # an average face's width, by which sizes in pixels are stated
LEVEL_FACE_PX = (16.0, 34.0)  # the faces that one of the detector's levels answers for
NOMINAL_FACE_PX = 23.0
_SMALLEST_LEVEL_PX = 16
_SURROUND_PX = (15, 15)
_MAX_DEVIATIONS = np.float32(4)

Pyramid = tuple[np.ndarray, np.ndarray, np.ndarray]


@compiled(fastmath=True)
def face_pyramid(crop: np.ndarray) -> Pyramid:
    """(128, 128) grey -> levels of 128, 64 and 32 px, in deviations from the face's mean."""
    start, stop = IMAGE_CROP_PX // 4, IMAGE_CROP_PX * 3 // 4
    total = squares = 0.0
    for row in range(start, stop):
        for column in range(start, stop):
            value = np.float64(crop[row, column])
            total += value
            squares += value * value
    mean = total / (stop - start) ** 2
    deviation = np.sqrt(max(squares / (stop - start) ** 2 - mean * mean, 0))
    gain, offset = np.float32(1 / (deviation + 0.02 * mean + 0.5)), np.float32(mean)
    fine = np.empty(crop.shape, np.float32)
    for row in range(IMAGE_CROP_PX):
        for column in range(IMAGE_CROP_PX):
            deviations = (np.float32(crop[row, column]) - offset) * gain
            fine[row, column] = min(max(deviations, -_MAX_DEVIATIONS), _MAX_DEVIATIONS)
    middle = _halve(fine)
    return fine, middle, _halve(middle)


@compiled
def _halve(level: np.ndarray) -> np.ndarray:
    half = np.empty((len(level) // 2, len(level) // 2), np.float32)
    for row in range(len(half)):
        upper, lower = level[2 * row], level[2 * row + 1]
        for i in range(len(half)):
            total = upper[2 * i] + upper[2 * i + 1] + lower[2 * i] + lower[2 * i + 1]
            half[row, i] = total * np.float32(0.25)
    return half


def scene_levels(grey: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The image shrunk by 2, 4, 8 and so on, each with that factor."""
    factor = 1
    while min(grey.shape) >= 2 * _SMALLEST_LEVEL_PX:
        height, width = (side // 2 for side in grey.shape)
        even = grey[: 2 * height, : 2 * width]
        factor, grey = 2 * factor, cv2.resize(even, (width, height), interpolation=cv2.INTER_AREA)
        yield factor, grey


def local_contrast(level: np.ndarray) -> np.ndarray:
    """(1, H, W), the detector's input: a face in a shadow is as clear as one in the sun."""
    level = level.astype(np.float32)
    mean = cv2.blur(level, _SURROUND_PX)
    level -= mean
    level /= cv2.addWeighted(cv2.blur(np.abs(level), _SURROUND_PX), 1, mean, 0.04, 0.5)
    return level[None]
