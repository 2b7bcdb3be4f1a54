"""Gao's multi-mode local binary patterns (equations 3 to 6), taken on the gradient image."""

import math
from typing import Any

import numpy as np

from depthmark.models.spec import LBP_MODES
from depthmark.utils.compiled import compiled

_BLOCK_PX = 3
_MARGIN_PX = _BLOCK_PX + 1
_COS_THRESHOLD = np.float32(math.cos(math.pi / 8))
_ZERO = np.float32(0)


@compiled
def gradient(image: np.ndarray, margin_px: int) -> np.ndarray:
    """Return (3, H, W) central differences: x, y and magnitude. The border and margin are 0."""
    height, width = image.shape
    field = np.zeros((3, height + 2 * margin_px, width + 2 * margin_px), np.float32)
    for row in range(1, height - 1):
        above, here, below = image[row - 1, 1:], image[row], image[row + 1, 1:]
        xs = field[0, row + margin_px, margin_px + 1 :]
        ys = field[1, row + margin_px, margin_px + 1 :]
        magnitudes = field[2, row + margin_px, margin_px + 1 :]
        for i in range(width - 2):
            x, y = here[i + 2] - here[i], below[i] - above[i]
            xs[i], ys[i], magnitudes[i] = x, y, np.sqrt(x * x + y * y)
    return field


@compiled
def lbp_images(image: np.ndarray) -> np.ndarray:
    """Return a float32 image's (3, H, W) codes, of the original, central and average modes.

    Bits 0 to 3 are M_LBP and bits 4 to 7 O_LBP, for the directions east, north-east, north and
    north-west.
    """
    field = gradient(image, np.int64(_MARGIN_PX))
    blocks = _block_sums(field)
    _to_unit_vectors(field)
    _to_unit_vectors(blocks)
    codes = np.zeros((LBP_MODES, *image.shape), np.float32)
    for mode in range(LBP_MODES):
        _encode(codes[mode], blocks if mode == 2 else field, _BLOCK_PX if mode else 1)
    return codes


@compiled(no_cpython_wrapper=True)
def _block_sums(field: np.ndarray) -> np.ndarray:
    width, flat = field.shape[2], field.ravel()
    columns, blocks = np.zeros(len(flat), np.float32), np.zeros(field.shape, np.float32)
    middle, below, centred = flat[width:], flat[2 * width :], blocks.ravel()[width + 1 :]
    for i in range(len(below)):
        columns[i] = flat[i] + middle[i] + below[i]
    for i in range(len(below) - 2):
        centred[i] = columns[i] + columns[i + 1] + columns[i + 2]
    return blocks


@compiled(error_model="numpy", no_cpython_wrapper=True)
def _to_unit_vectors(field: np.ndarray) -> None:
    """Normalise in place. Then a dot product compares two orientations, even across pi."""
    xs, ys = field[0].ravel(), field[1].ravel()
    for i in range(len(xs)):
        per_length = np.float32(1) / np.sqrt(xs[i] * xs[i] + ys[i] * ys[i] + np.float32(1e-20))
        xs[i] *= per_length
        ys[i] *= per_length


@compiled(no_cpython_wrapper=True)
def _encode(codes: np.ndarray, field: np.ndarray, reach_px: int) -> None:
    for bit, (right, up) in enumerate(((1, 0), (1, 1), (0, 1), (-1, 1))):
        m_value, o_value = np.float32(2**bit), np.float32(16 * 2**bit)
        for row in range(codes.shape[0]):
            x, y, m = _run(field, row, 0)
            x1, y1, m1 = _run(field, row - up * reach_px, right * reach_px)
            x2, y2, m2 = _run(field, row + up * reach_px, -right * reach_px)
            line = codes[row]
            for i in range(len(line)):
                is_median = (m1[i] - m[i]) * (m[i] - m2[i]) > _ZERO
                cosine = min(x1[i] * x[i] + y1[i] * y[i], x2[i] * x[i] + y2[i] * y[i])
                line[i] += m_value * is_median + o_value * (cosine >= _COS_THRESHOLD)


@compiled(inline="always")
def _run(field: np.ndarray, row: int, column: int) -> Any:
    row, column = row + _MARGIN_PX, column + _MARGIN_PX
    return field[0, row, column:], field[1, row, column:], field[2, row, column:]
