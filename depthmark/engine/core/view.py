"""The virtual camera that looks straight at a face, and the geometry that goes with it."""

import math
from typing import NamedTuple

import numpy as np

from depthmark.utils.compiled import compiled

CAMERA_DOWN = np.array([0.0, 1.0, 0.0])
_STEP_MM, _STEP_LOG_SIZE, _STEP_ROLL = 3.0, 0.03, np.radians(2.5)


class CropView(NamedTuple):
    """A virtual camera at the real one's place, turned to look at the centre of a face."""

    rotation: np.ndarray  # (3, 3), camera to virtual camera
    distance_mm: float
    head_scale: float  # The head's size, where the average is 1.


@compiled
def dot(a: np.ndarray, b: np.ndarray) -> float:
    """Return the dot product of two 3-vectors. In compiled code, `@` would need SciPy."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@compiled
def along_axis(pose: np.ndarray, axis: int, point_mm: np.ndarray) -> float:
    """Return one coordinate of a point, in the frame that a (4, 4) pose places."""
    total_mm = 0.0
    for i in range(3):
        total_mm += pose[i, axis] * (point_mm[i] - pose[i, 3])
    return total_mm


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


@compiled(error_model="numpy")
def centre_view(points_mm: np.ndarray, pose: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return the mean of a face's points, and the rotation and distance of the view of it."""
    centre_mm, down = np.zeros(3), np.empty(3)
    for i in range(3):
        down[i] = pose[i, 1]
        for n in range(len(points_mm)):
            centre_mm[i] += points_mm[n, i] / len(points_mm)
    return centre_mm, look_at_rotation(centre_mm, down), np.sqrt(dot(centre_mm, centre_mm))


def to_crop(points_mm: np.ndarray, view: CropView) -> np.ndarray:
    """Return (N, 3) points of the camera's frame in the crop coordinates of `view`."""
    points = points_mm @ view.rotation.T
    points[:, :2] *= view.distance_mm / points[:, 2:]
    points[:, 2] -= view.distance_mm
    return points / view.head_scale


@compiled(error_model="numpy")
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


@compiled(error_model="numpy")
def pose_from_axes(right: np.ndarray, down: np.ndarray, origin_mm: np.ndarray) -> np.ndarray:
    """Return the rigid (4, 4) transform nearest to two rough axes, trusting each alike."""
    # Their sum and difference are perpendicular, and lie at 45 degrees to both.
    per_right, per_down = (
        1 / np.sqrt(dot(right, right) + 1e-12),
        1 / np.sqrt(dot(down, down) + 1e-12),
    )
    both, apart = np.empty(3), np.empty(3)
    for i in range(3):
        both[i] = right[i] * per_right + down[i] * per_down + 1e-9
        apart[i] = right[i] * per_right - down[i] * per_down
    axes = look_at_rotation(both, apart)
    pose = np.zeros((4, 4))
    for i in range(3):
        pose[i, 0] = (axes[2, i] + axes[1, i]) * 0.5**0.5
        pose[i, 1] = (axes[2, i] - axes[1, i]) * 0.5**0.5
        pose[i, 2], pose[i, 3] = axes[0, i], origin_mm[i]
    pose[3, 3] = 1
    return pose


@compiled
def transformed(
    points: np.ndarray, transform: np.ndarray, scale: float, shift: float
) -> np.ndarray:
    """Return (N, 3) points scaled and then transformed. `shift` is 1, or 0 for directions."""
    moved = np.empty((len(points), 3))
    for n in range(len(points)):
        for i in range(3):
            moved[n, i] = dot(transform[i], points[n]) * scale + transform[i, 3] * shift
    return moved


@compiled
def compose(transform: np.ndarray, pose: np.ndarray, scale: float) -> np.ndarray:
    """Return the (4, 4) product `transform @ pose`, with the pose's origin scaled first."""
    product = np.zeros((4, 4))
    for i in range(3):
        for j in range(4):
            for k in range(3):
                product[i, j] += transform[i, k] * pose[k, j]
        product[i, 3] = product[i, 3] * scale + transform[i, 3]
    product[3, 3] = 1
    return product


@compiled(error_model="numpy")
def snap(rotation: np.ndarray, distance_mm: float, head_scale: float) -> tuple[np.ndarray, float]:
    """Return the rotation and distance of the nearest view on a lattice.

    The least change of a crop can flip bits of its codes or shift a patch by a pixel, which moves
    the points by tenths of a millimetre. On a lattice, a still face and every back end get the very
    same crop.
    """
    zoom = np.exp(np.rint(np.log(distance_mm / head_scale) / _STEP_LOG_SIZE) * _STEP_LOG_SIZE)
    step, forward, down = _STEP_MM / zoom, np.zeros(3), np.zeros(3)
    forward[2] = down[1] = 1
    for i in range(2):
        forward[i] = np.rint(rotation[2, i] / max(rotation[2, 2], 1e-3) / step) * step
    level = look_at_rotation(forward, down)
    roll = np.arctan2(dot(rotation[1], level[0]), dot(rotation[1], level[1]))
    roll = np.rint(roll / _STEP_ROLL) * _STEP_ROLL
    for i in range(3):
        down[i] = level[1, i] * np.cos(roll) + level[0, i] * np.sin(roll)
    return look_at_rotation(forward, down), zoom * head_scale
