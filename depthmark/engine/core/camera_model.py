"""Where a camera stands, how it projects, and how to remove its lens's distortion from depth."""

from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from depthmark.engine.core.view import dot
from depthmark.geometry import pinhole
from depthmark.utils.compiled import compiled

IDENTITY, NO_DISTORTION = np.eye(4), np.zeros(5)

_MAX_TANGENT = 1.75  # Undistorted depth reaches 60 degrees from the axis, as a wide lens does.
_MAX_GROWTH = 2.0  # It is also at most this many times as wide and as high as the camera's image.


class CameraModel(NamedTuple):
    """A camera's intrinsics, lens and place.

    Attributes:
        K: The (3, 3) intrinsics.
        distortion: 4, 5 or 8 coefficients, in OpenCV's order.
        from_depth: The (4, 4) transform in mm from the depth camera's frame to this camera's.
    """

    K: np.ndarray
    distortion: np.ndarray = NO_DISTORTION
    from_depth: np.ndarray = IDENTITY

    @property
    def to_depth(self) -> np.ndarray:
        """The (4, 4) transform from this camera's frame to the depth camera's."""
        return IDENTITY if self.from_depth is IDENTITY else np.linalg.pinv(self.from_depth)


@compiled(error_model="numpy")
def to_pixels(
    points_mm: np.ndarray, to_camera: np.ndarray, K: np.ndarray, distortion: np.ndarray
) -> np.ndarray:
    """Project (N, 3) points to (N, 2) pixels, through a (4, 4) transform and a lens."""
    lens = lens_coefficients(distortion)
    pixels = np.empty((len(points_mm), 2), np.float32)
    for n in range(len(points_mm)):
        point = points_mm[n]
        z = dot(to_camera[2], point) + to_camera[2, 3]
        x = (dot(to_camera[0], point) + to_camera[0, 3]) / z
        y = (dot(to_camera[1], point) + to_camera[1, 3]) / z
        x, y = distort(x, y, lens)
        pixels[n, 0], pixels[n, 1] = x * K[0, 0] + K[0, 2], y * K[1, 1] + K[1, 2]
    return pixels


@compiled
def lens_coefficients(distortion: np.ndarray) -> tuple[Any, ...]:
    """Return the eight float32 coefficients that `distort` takes, with zeros for those missing."""
    c = np.zeros(8, np.float32)
    for i in range(len(distortion)):
        c[i] = distortion[i]
    return c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7]


@compiled(inline="always")
def distort(x: Any, y: Any, lens: tuple[Any, ...]) -> tuple[Any, Any]:
    """Apply OpenCV's rational lens model to a ray's x/z and y/z, in the arguments' precision."""
    k1, k2, p1, p2, k3, k4, k5, k6 = lens
    r2, across = x * x + y * y, p1 * y + p2 * x
    radial = r2 * (k1 + r2 * (k2 + r2 * k3))
    if k4 or k5 or k6:
        divisor = r2 * (k4 + r2 * (k5 + r2 * k6))
        radial = (radial - divisor) / (np.float32(1) + divisor)
    gain = radial + across + across
    return x + x * gain + r2 * p2, y + y * gain + r2 * p1


def undistort_depth(
    depth: np.ndarray, K: np.ndarray, distortion: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Resample depth as a pinhole camera with the same focal length would have seen it.

    Each new pixel takes the nearest reading, so that no depth is invented at a hole or an edge.

    Returns:
        The depth, which may have another size, and its intrinsics. Without distortion, they are
        the arguments themselves.
    """
    if distortion is None or not distortion.any():
        return depth, K
    sources, new_K = _undistortion(depth.shape, K.tobytes(), distortion.tobytes())
    return cv2.remap(depth, sources, None, cv2.INTER_NEAREST), new_K


@lru_cache(8)
def _undistortion(
    shape: tuple[int, int], K_bytes: bytes, distortion_bytes: bytes
) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixel that each pixel of the pinhole image comes from, and that image's K."""
    K, distortion = np.frombuffer(K_bytes).reshape(3, 3), np.frombuffer(distortion_bytes).copy()
    focals_px, centre_px = K.diagonal()[:2], K[:2, 2]
    radii, distorted_radii = _radial_profile(distortion)

    # The new image is the box around the rays of the old one's pixels.
    across, down = np.meshgrid(np.linspace(0, shape[1] - 1, 33), np.linspace(0, shape[0] - 1, 33))
    seen = (np.c_[across.ravel(), down.ravel()] - centre_px) / focals_px
    seen_radii = np.hypot(*seen.T).clip(1e-9)
    gains = np.interp(seen_radii, distorted_radii, radii) / seen_radii
    offsets_px = seen * gains[:, None] * focals_px
    middle_px, reach_px = np.median(offsets_px, axis=0), _MAX_GROWTH / 2 * np.array(shape[::-1])
    offsets_px = offsets_px.clip(middle_px - reach_px, middle_px + reach_px)
    # A shift by whole pixels keeps the middle of the image, which is hardly bent, as it was.
    new_centre_px = centre_px + np.ceil(-offsets_px.min(axis=0) - centre_px)
    width, height = np.ceil(offsets_px.max(axis=0) + new_centre_px).astype(int) + 1
    new_K = pinhole(*focals_px, *new_centre_px)

    sources = cv2.initUndistortRectifyMap(
        K, distortion, np.eye(3), new_K, (width, height), cv2.CV_32FC2
    )[0]
    x = (np.arange(width) - new_centre_px[0]) / focals_px[0]
    y = (np.arange(height) - new_centre_px[1]) / focals_px[1]
    sources[np.add.outer(y * y, x * x) > radii[-1] ** 2] = -1
    return np.rint(np.nan_to_num(sources, nan=-1).clip(-1, max(shape))).astype(np.int16), new_K


def _radial_profile(distortion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return rays' distances from the axis before and after the lens, as far as both grow.

    Beyond that, the polynomial folds back, and would show a second copy of the scene.
    """
    radii = np.linspace(0, _MAX_TANGENT, 512)
    rays = np.c_[radii, np.zeros_like(radii), np.ones_like(radii)]
    distorted = to_pixels(rays, IDENTITY, np.eye(3), distortion)[:, 0]
    with np.errstate(invalid="ignore"):
        count = 1 + np.logical_and.accumulate(np.diff(distorted) > 0).sum()
    return radii[:count], np.nan_to_num(distorted[:count])
