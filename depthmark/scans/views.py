"""Renders depth images of a scan from a virtual camera."""

from typing import NamedTuple

import numpy as np

from depthmark.engine.core.types import DepthImage
from depthmark.engine.core.view import CAMERA_DOWN, look_at_rotation
from depthmark.geometry import project, rigid_transform, square_pinhole
from depthmark.models.spec import NUM_LANDMARKS
from depthmark.scans.surface import Surface
from depthmark.utils.compiled import compiled
from depthmark.utils.raster import FAR_MM, NO_PAINTS, rasterise

CAMERA_MM = 700.0
FIELD_MM = 260.0
_HEAD_RADIUS_MM = 170.0
_SAME_LAYER_MM = 7.0
_CUBE_MM, _WIDEST_SPACING_MM = 14.0, 7.0
_MAX_CLOUD_POINTS = 150_000
_LANDMARKS_RADIUS_MM = 52.0


class Head(NamedTuple):
    """Where a face is in the file. Its scale is taken from the face, as if of average size."""

    centre: np.ndarray
    axes: np.ndarray  # The rows of this 3x3 are the head's x, y and z.
    mm_per_unit: float

    def to_camera(self, rotation: np.ndarray) -> np.ndarray:
        """Return the 4x4 from the file to a camera that sees the head turned by `rotation`."""
        linear = rotation @ self.axes * self.mm_per_unit
        return rigid_transform(linear, np.array([0, 0, CAMERA_MM]) - linear @ self.centre)


def head_through(points: np.ndarray) -> Head:
    """Return a rough head for a picture. Without iBUG's 68 points, the file's y is taken for up."""
    centre = points.mean(axis=0)
    forward = np.linalg.svd(points - centre)[2][2]
    if len(points) == NUM_LANDMARKS:
        down, across = points[8] - points[27], points[45] - points[36]
        forward = np.cross(across, down)
    else:
        down, forward = -CAMERA_DOWN, forward * -np.sign(forward[2] or 1)
    radius = np.linalg.norm(points - centre, axis=1).mean() or 1
    return Head(centre, look_at_rotation(forward, down), _LANDMARKS_RADIUS_MM / radius)


def transformed(points: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Return (..., 3) points after a 4x4 transform."""
    return points @ transform[:3, :3].T + transform[:3, 3]


def around(surface: Surface, head: Head) -> Surface:
    """Return the part near the head. Anything farther would only cost time, or block the view."""
    is_near = ((surface.vertices - head.centre) ** 2).sum(axis=1) < (
        _HEAD_RADIUS_MM / head.mm_per_unit
    ) ** 2
    if not len(surface.triangles):
        near = np.random.default_rng(0).permutation(np.flatnonzero(is_near))
        return Surface(surface.vertices[near[:_MAX_CLOUD_POINTS]], surface.triangles)
    return Surface(surface.vertices, surface.triangles[is_near[surface.triangles].any(axis=1)])


def render(surface: Surface, to_camera: np.ndarray, side_px: int) -> DepthImage:
    """Return the square depth image that the camera sees, `FIELD_MM` wide at the head."""
    middle_px = (side_px - 1) / 2
    K = square_pinhole(side_px * CAMERA_MM / FIELD_MM, middle_px, middle_px)
    if len(surface.triangles):
        depth_mm = np.full((side_px, side_px), FAR_MM, np.float32)
        unused = np.zeros(depth_mm.shape, np.uint8), np.empty((side_px, side_px, 0), np.float32)
        rasterise(depth_mm, *unused, K @ to_camera[:3], *surface, np.zeros(1, np.uint8), NO_PAINTS)
    else:
        points_mm = transformed(surface.vertices, to_camera)
        points = np.c_[project(points_mm, K), points_mm[:, 2]]
        depth_mm = splat(points, side_px, _spacings_mm(points_mm) * (side_px / FIELD_MM))
    depth_mm[depth_mm == FAR_MM] = 0
    return DepthImage(depth_mm, 1.0, K)


def _spacings_mm(points_mm: np.ndarray) -> np.ndarray:
    """Estimate each point's distance to its neighbours from how many share its cube of a grid."""
    most = np.ones(len(points_mm))
    for shift in (0, 1 / 3, 2 / 3):  # The surface may only graze a cube of one grid.
        cubes = (points_mm / _CUBE_MM + shift + 64).astype(int) % 32 @ (1, 32, 32**2)
        most = np.maximum(most, np.bincount(cubes)[cubes])
    return np.minimum(_CUBE_MM / np.sqrt(most), _WIDEST_SPACING_MM)


@compiled
def splat(points: np.ndarray, side_px: int, spacings_px: np.ndarray) -> np.ndarray:
    """Render a point cloud by splatting: each pixel is the mean of the nearest layer around it.

    `points` is (N, 3): column, row and depth in mm. An empty pixel gets `FAR_MM`.
    """
    front = np.full((side_px, side_px), FAR_MM, np.float32)
    sums, weights = np.zeros((2, side_px, side_px))
    for is_averaging in (False, True):
        for n, (x, y, z) in enumerate(points):
            reach_px = max(1.4 * spacings_px[n], 0.9)
            for row in range(
                max(int(np.ceil(y - reach_px)), 0), min(int(y + reach_px) + 1, side_px)
            ):
                for column in range(
                    max(int(np.ceil(x - reach_px)), 0), min(int(x + reach_px) + 1, side_px)
                ):
                    closeness = 1 - ((column - x) ** 2 + (row - y) ** 2) / reach_px**2
                    if closeness <= 0:
                        continue
                    if not is_averaging:
                        front[row, column] = min(front[row, column], z)
                    elif z < front[row, column] + _SAME_LAYER_MM:
                        sums[row, column] += closeness**3 * z
                        weights[row, column] += closeness**3
    return np.where(weights > 0, sums / (weights + 1e-300), FAR_MM).astype(np.float32)
