"""What the colour networks see. Each is free of the camera's gain, so infrared looks alike."""

from collections.abc import Iterator

import numpy as np

from depthmark.engine.color.grey import shrink_to_grey
from depthmark.models.spec import IMAGE_CROP_PX
from depthmark.utils.compiled import compiled

FACE_MM = 145.0  # Sizes in pixels are stated by this width of an average face.
LEVEL_FACE_PX = (16.0, 34.0)  # Each level of the detector answers for these faces.
NOMINAL_FACE_PX = 23.0
_SMALLEST_LEVEL_PX = 16
_SURROUND_PX = 15
_MAX_DEVIATIONS = np.float32(4)

type Pyramid = tuple[np.ndarray, np.ndarray, np.ndarray]


@compiled(fastmath=True)
def face_pyramid(crop: np.ndarray) -> Pyramid:
    """Return a (128, 128) grey crop at 128, 64 and 32 px, in deviations from the face's mean."""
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


@compiled(no_cpython_wrapper=True)
def _halve(level: np.ndarray) -> np.ndarray:
    half = np.empty((len(level) // 2, len(level) // 2), np.float32)
    for row in range(len(half)):
        upper, lower = level[2 * row], level[2 * row + 1]
        for i in range(len(half)):
            total = upper[2 * i] + upper[2 * i + 1] + lower[2 * i] + lower[2 * i + 1]
            half[row, i] = total * np.float32(0.25)
    return half


def scene_levels(pixels: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield a colour or grey image in grey, shrunk by 2, 4, 8 and so on, each with that factor."""
    factor = 1
    while min(pixels.shape[:2]) >= 2 * _SMALLEST_LEVEL_PX:
        factor, pixels = 2 * factor, shrink_to_grey(pixels, 2)
        yield factor, pixels


def local_contrast(level: np.ndarray) -> np.ndarray:
    """Return the detector's (1, H, W) input, where a face in shadow is as clear as one in sun."""
    level = level.astype(np.float32, order="C")
    _to_local_contrast(level)
    return level[None]


@compiled(error_model="numpy")
def _to_local_contrast(level: np.ndarray) -> None:
    """Take each pixel's surround from it in place, and divide it by the surround's deviation."""
    flat, mean = level.ravel(), _blur(level)
    for i in range(len(flat)):
        flat[i] -= mean[i]
    deviation = _blur(level)
    for i in range(len(flat)):
        flat[i] /= deviation[i] + np.float32(0.04) * mean[i] + np.float32(0.5)


@compiled(no_cpython_wrapper=True)
def _blur(level: np.ndarray) -> np.ndarray:
    """Return each surround's mean absolute value, flattened. The border is mirrored."""
    (height, width), reach = level.shape, _SURROUND_PX // 2
    means, padded = np.empty(level.size, np.float32), np.zeros(width + 2 * reach, np.float32)
    columns = padded[reach:]
    for row in range(-2 * reach, height):
        # The columns' sums run down the image.
        entering, leaving = (
            level[_mirror(row + reach, height)],
            level[_mirror(row - reach - 1, height)],
        )
        leaves = np.float32(row > 0)
        for i in range(width):
            columns[i] += abs(entering[i]) - leaves * abs(leaving[i])
        if row < 0:
            continue
        for i in range(1, reach + 1):
            padded[reach - i] = columns[_mirror(-i, width)]
            columns[width - 1 + i] = columns[_mirror(width - 1 + i, width)]
        line = means[row * width :]
        for i in range(width):
            total = np.float32(0)
            for offset in range(_SURROUND_PX):
                total += padded[i + offset]
            line[i] = total * np.float32(1 / _SURROUND_PX**2)
    return means


@compiled(no_cpython_wrapper=True)
def _mirror(index: int, size: int) -> int:
    return max(size - 1 - abs(size - 1 - abs(index)), 0)
