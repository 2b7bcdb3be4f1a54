"""Where a camera stands, and how it projects."""

from typing import NamedTuple

import numba
import numpy as np

from depthmark.engine.crop import dot

SAME_PLACE, NO_DISTORTION = np.eye(4), np.zeros(5)


class Lens(NamedTuple):
    K: np.ndarray
    distortion: np.ndarray = NO_DISTORTION
    from_depth: np.ndarray = SAME_PLACE  # 4x4, from the depth camera's frame to this one's

    @property
    def to_depth(self) -> np.ndarray:
        return SAME_PLACE if self.from_depth is SAME_PLACE else np.linalg.pinv(self.from_depth)


@numba.njit(cache=True, error_model="numpy")
def to_pixels(
    points_mm: np.ndarray, to_camera: np.ndarray, K: np.ndarray, distortion: np.ndarray
) -> np.ndarray:
    """Through a 4x4 transform and a Brown-Conrady lens."""
    k1, k2, p1, p2, k3 = distortion
    pixels = np.empty((len(points_mm), 2), np.float32)
    for n, point in enumerate(points_mm):
        z = dot(to_camera[2], point) + to_camera[2, 3]
        x = (dot(to_camera[0], point) + to_camera[0, 3]) / z
        y = (dot(to_camera[1], point) + to_camera[1, 3]) / z
        r2 = x * x + y * y
        gain = 1 + r2 * (k1 + r2 * (k2 + r2 * k3)) + 2 * (p1 * y + p2 * x)
        pixels[n, 0] = (x * gain + r2 * p2) * K[0, 0] + K[0, 2]
        pixels[n, 1] = (y * gain + r2 * p1) * K[1, 1] + K[1, 2]
    return pixels
