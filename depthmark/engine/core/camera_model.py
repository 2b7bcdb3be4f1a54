"""Where a camera stands, and how it projects."""

from typing import Any, NamedTuple

import numpy as np

from depthmark.engine.core.view import dot
from depthmark.utils.compiled import compiled

IDENTITY, NO_DISTORTION = np.eye(4), np.zeros(5)


class CameraModel(NamedTuple):
    K: np.ndarray
    distortion: np.ndarray = NO_DISTORTION
    from_depth: np.ndarray = IDENTITY  # 4x4, from the depth camera's frame to this one's

    @property
    def to_depth(self) -> np.ndarray:
        return IDENTITY if self.from_depth is IDENTITY else np.linalg.pinv(self.from_depth)


@compiled(error_model="numpy")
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
        x, y = distort(x, y, k1, k2, p1, p2, k3)
        pixels[n, 0], pixels[n, 1] = x * K[0, 0] + K[0, 2], y * K[1, 1] + K[1, 2]
    return pixels


@compiled(inline="always")
def distort(x: Any, y: Any, k1: Any, k2: Any, p1: Any, p2: Any, k3: Any) -> tuple[Any, Any]:
    """It keeps its arguments' precision."""
    r2, across = x * x + y * y, p1 * y + p2 * x
    gain = r2 * (k1 + r2 * (k2 + r2 * k3)) + across + across
    return x + x * gain + r2 * p2, y + y * gain + r2 * p1
