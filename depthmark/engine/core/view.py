"""The virtual camera that looks straight at a face, and the geometry that goes with it."""

import math
from typing import NamedTuple

import numpy as np

from depthmark.utils.compiled import compiled

CAMERA_DOWN = np.array([0.0, 1.0, 0.0])


class CropView(NamedTuple):
    """A virtual camera at the real one's place, turned to look at the centre of a face."""

    rotation: np.ndarray  # (3, 3), camera to virtual camera
    distance_mm: float
    head_scale: float  # The head's size, where the average is 1.


@compiled
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Return the dot product of two 3-vectors. In compiled code, `@` would need SciPy."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compiled(error_model="numpy")
def look_at_rotation(forward: np.ndarray, down: np.ndarray) -> np.ndarray:
    """Return the rows x, y, z of a frame with z along `forward` and y nearest to `down`."""
    axes = np.empty((3, 3))
    length = np.sqrt(dot(forward, forward))
    for i in range(3):
        axes[2, i] = forward[i] / length
    along = dot(down, axes[2])
    length = np.sqrt(max(dot(down, down) - along * along, 1e-24))
    for i in range(3):
        axes[1, i] = (down[i] - axes[2, i] * along) / length
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        axes[0, i] = axes[1, j] * axes[2, k] - axes[1, k] * axes[2, j]
    return axes


def look_at(centre_mm: np.ndarray, down: np.ndarray, head_scale: float) -> CropView:
    """Return the view that is centred on `centre_mm`, with its y axis nearest to `down`."""
    return CropView(look_at_rotation(centre_mm, down), math.hypot(*centre_mm.tolist()), head_scale)


def to_crop(points_mm: np.ndarray, view: CropView) -> np.ndarray:
    """Return (N, 3) points of the camera's frame in the crop coordinates of `view`."""
    points = points_mm @ view.rotation.T
    points[:, :2] *= view.distance_mm / points[:, 2:]
    points[:, 2] -= view.distance_mm
    return points / view.head_scale


@compiled
def unproject(
    points: np.ndarray, rotation: np.ndarray, distance_mm: float, head_scale: float
) -> np.ndarray:
    """Return the inverse of `to_crop`, given the fields of a `CropView`."""
    points_mm = np.empty((len(points), 3))
    for n in range(len(points)):
        z = distance_mm + points[n, 2] * head_scale
        spread = head_scale * z / distance_mm
        for i in range(3):
            across = points[n, 0] * rotation[0, i] + points[n, 1] * rotation[1, i]
            points_mm[n, i] = across * spread + z * rotation[2, i]
    return points_mm


@compiled
def pose_from_axes(right: np.ndarray, down: np.ndarray, origin_mm: np.ndarray) -> np.ndarray:
    """Return the rigid (4, 4) transform nearest to two rough axes, trusting each alike."""
    # Their sum and difference are perpendicular, and lie at 45 degrees to both.
    right, down = right / np.sqrt((right**2).sum() + 1e-12), down / np.sqrt((down**2).sum() + 1e-12)
    forward, difference, between = look_at_rotation(right + down + 1e-9, right - down)
    pose = np.zeros((4, 4))
    for i in range(3):
        pose[i, 0] = (between[i] + difference[i]) * 0.5**0.5
        pose[i, 1] = (between[i] - difference[i]) * 0.5**0.5
        pose[i, 2], pose[i, 3] = forward[i], origin_mm[i]
    pose[3, 3] = 1
    return pose
