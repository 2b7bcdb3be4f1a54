"""The metric crop: the face as seen by a virtual camera that looks straight at it.

The virtual camera shares the real one's centre, turns to the face, rolls with the head and zooms
to its size. Distance, focal length, position in the image, roll and size thus never reach the
network.
"""

from typing import Any

import numpy as np

from depthmark.engine.core.view import CropView
from depthmark.models.spec import CROP_PITCH_MM, CROP_PX, CROP_RANGE_MM
from depthmark.utils.compiled import compiled

_SAME_SURFACE_MM = 20.0
_FILL_PASSES = 2  # This is the radius of the attribute maps' window.


def fill_crop(
    crop: np.ndarray, depth: np.ndarray, mm_per_unit: float, K: np.ndarray, view: CropView
) -> None:
    """Write (2, 64, 64): depth in crop coordinates, and 1 where it was measured."""
    _resample(crop, depth, mm_per_unit, K, *view)
    _extend_into_holes(crop)


@compiled(error_model="numpy")
def _resample(
    crop: np.ndarray,
    depth: np.ndarray,
    mm_per_unit: float,
    K: np.ndarray,
    rotation: np.ndarray,
    distance_mm: float,
    head_scale: float,
) -> None:
    height, width = depth.shape
    step = CROP_PITCH_MM * head_scale / distance_mm
    # On a fine sensor, taps that lie further apart average more of its noise away.
    gap = max(1, int(min(step * K[0, 0] * 0.5 + 0.5, width)))
    inset, per_gap = np.float32((gap - 1) / 2), np.float32(1 / gap)
    same_surface = np.float32(_SAME_SURFACE_MM * head_scale / mm_per_unit)
    centre, limit = np.float32(distance_mm / head_scale), np.float32(CROP_RANGE_MM)
    # Each row takes three passes, so that only the reading of pixels is not vectorised.
    rows = np.empty((9, CROP_PX), np.float32)
    taps, xs, ys, gains, txs, tys = rows[:4], rows[4], rows[5], rows[6], rows[7], rows[8]
    crop[1, 0, 0] = _fetch(depth, K, rotation, step)  # Unused, it would be optimised away.
    for row in range(CROP_PX):
        _aim(xs, ys, gains, K, rotation, step, row)
        for column in range(CROP_PX):
            x, y = xs[column] - inset, ys[column] - inset
            if 0 <= x < width - gap and 0 <= y < height - gap:
                left, top = np.uint32(x), np.uint32(y)
                right, bottom = np.uint32(left + gap), np.uint32(top + gap)
                txs[column], tys[column] = xs[column] - left, ys[column] - top
                taps[0, column], taps[1, column] = depth[top, left], depth[top, right]
                taps[2, column], taps[3, column] = depth[bottom, left], depth[bottom, right]
            else:
                txs[column] = tys[column] = taps[0, column] = 0
        for column in range(CROP_PX):
            reading = _interpolate(
                taps, column, txs[column] * per_gap, tys[column] * per_gap, same_surface
            )
            value = reading * gains[column] * np.float32(mm_per_unit / head_scale) - centre
            seen = (reading > 0) & (value < limit)
            crop[0, row, column] = max(value, -limit) if seen else limit
            crop[1, row, column] = seen


@compiled(error_model="numpy", no_cpython_wrapper=True)
def _fetch(depth: np.ndarray, K: np.ndarray, rotation: np.ndarray, step: float) -> int:
    """Bring the face into the cache in one sweep. Missing it row by row takes twice as long."""
    reach_px = min(CROP_PX / 2 * step * K[0, 0], 2 * CROP_PX)
    x, y = (
        rotation[2, 0] / rotation[2, 2] * K[0, 0] + K[0, 2],
        rotation[2, 1] / rotation[2, 2] * K[1, 1] + K[1, 2],
    )
    count = 0
    if 0 <= x < depth.shape[1] and 0 <= y < depth.shape[0]:
        left, right = int(max(x - reach_px, 0)), int(min(x + reach_px, depth.shape[1]))
        for row in range(int(max(y - reach_px, 0)), int(min(y + reach_px, depth.shape[0]))):
            for column in range(left, right, 64 // depth.itemsize):
                count += depth[np.uint32(row), np.uint32(column)] > 0
    return count


@compiled(error_model="numpy", no_cpython_wrapper=True)
def _aim(
    xs: np.ndarray,
    ys: np.ndarray,
    gains: np.ndarray,
    K: np.ndarray,
    rotation: np.ndarray,
    step: float,
    row: int,
) -> None:
    """Write one row's source pixels, and the factors from their z to the crop's."""
    middle = (CROP_PX - 1) / 2
    v = (row - middle) * step
    x0, y0, z0 = (
        v * rotation[1, 0] + rotation[2, 0],
        v * rotation[1, 1] + rotation[2, 1],
        v * rotation[1, 2] + rotation[2, 2],
    )
    dx, dy, dz = step * rotation[0, 0], step * rotation[0, 1], step * rotation[0, 2]
    fx, fy, cx, cy = K[0, 0], K[1, 1], K[0, 2], K[1, 2]
    for column in range(CROP_PX):
        u = np.int32(column) - middle
        inverse_z = 1 / max(z0 + u * dz, 1e-6)
        xs[column] = (x0 + u * dx) * inverse_z * fx + cx
        ys[column] = (y0 + u * dy) * inverse_z * fy + cy
        gains[column] = inverse_z


@compiled(error_model="numpy", inline="always")
def _interpolate(taps: np.ndarray, column: int, tx: Any, ty: Any, same_surface: Any) -> Any:
    """Interpolate bilinearly, but never across an edge. Return 0 if the nearest tap is a hole."""
    a, b, c, d = taps[0, column], taps[1, column], taps[2, column], taps[3, column]
    zero, one, half = np.float32(0), np.float32(1), np.float32(0.5)
    upper, lower = a if tx < half else b, c if tx < half else d
    nearest = upper if ty < half else lower
    wa = (one - tx) * (one - ty) if abs(a - nearest) < same_surface else zero
    wb = tx * (one - ty) if abs(b - nearest) < same_surface else zero
    wc = (one - tx) * ty if abs(c - nearest) < same_surface else zero
    wd = tx * ty if abs(d - nearest) < same_surface else zero
    total = (a * wa if wa else zero) + (b * wb if wb else zero)  # 0 times a NaN would be NaN
    total += (c * wc if wc else zero) + (d * wd if wd else zero)
    weights = wa + wb + wc + wd
    return total / weights if nearest > 0 else zero


@compiled(error_model="numpy")
def _extend_into_holes(crop: np.ndarray) -> None:
    """Continue the surface into holes, so that a hole does not tilt the normals around it."""
    known = np.zeros((CROP_PX + 2, CROP_PX + 2), np.float32)
    values = np.zeros((CROP_PX + 2, CROP_PX + 2), np.float32)
    for row in range(CROP_PX):
        for column in range(CROP_PX):
            known[row + 1, column + 1] = crop[1, row, column]
            values[row + 1, column + 1] = crop[0, row, column] * crop[1, row, column]
    for _ in range(_FILL_PASSES):
        counts, sums = _box_sum(known), _box_sum(values)
        for row in range(CROP_PX):
            for column in range(CROP_PX):
                was_known, count = known[row + 1, column + 1], counts[row, column]
                mean = sums[row, column] / max(count, np.float32(1))
                values[row + 1, column + 1] += (np.float32(1) - was_known) * mean
                known[row + 1, column + 1] = min(count, np.float32(1))
    for row in range(CROP_PX):
        for column in range(CROP_PX):
            crop[0, row, column] = values[row + 1, column + 1]


@compiled(no_cpython_wrapper=True)
def _box_sum(padded: np.ndarray) -> np.ndarray:
    sums = np.empty((CROP_PX, CROP_PX), np.float32)
    columns = np.empty(CROP_PX + 2, np.float32)
    for row in range(CROP_PX):
        for i in range(CROP_PX + 2):
            columns[i] = padded[row, i] + padded[row + 1, i] + padded[row + 2, i]
        for i in range(CROP_PX):
            sums[row, i] = columns[i] + columns[i + 1] + columns[i + 2]
    return sums
