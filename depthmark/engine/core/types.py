"""What the stages of the engine hand to each other."""

from typing import Literal, NamedTuple

import numpy as np

from depthmark.engine.core.camera_model import IDENTITY, CameraModel
from depthmark.engine.core.view import CropView, dot, look_at
from depthmark.models.spec import NUM_LANDMARKS
from depthmark.utils.compiled import compiled

# "color_scaled" has its shape from an image and its distance from depth.
# "color" only assumes a distance.
Modality = Literal["depth", "fused", "color_scaled", "color"]
_NO_MOVES = np.zeros((NUM_LANDMARKS, 3))


class DepthImage(NamedTuple):
    readings: np.ndarray
    mm_per_unit: float
    K: np.ndarray


class CameraImage(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) colour, or (H, W) infrared
    camera: CameraModel

    @property
    def is_infrared(self) -> bool:
        return self.pixels.ndim == 2


class SensorData(NamedTuple):
    """What the mode may use of one frame."""

    depth: DepthImage | None
    images: list[CameraImage]  # the preferred one first


class Measurement(NamedTuple):
    modality: Modality
    score: float
    median_sigma_mm: float  # the median sigma, on a head of average size
    can_start_track: bool  # enough to start a track
    can_keep_track: bool  # enough to keep one for a while
    points_mm: np.ndarray  # (68, 3)
    sigma_mm: np.ndarray  # (68,)
    visible: np.ndarray  # (68,)
    pose: np.ndarray  # (4, 4)
    expression: np.ndarray
    centre_mm: np.ndarray
    next_view: CropView  # centred on this measurement
    converged: bool  # whether the view that it was taken in was already near `next_view`
    range_sigma_mm: float = 0.0  # of a ranged face as a whole, on top of each point's own
    bias_mm: np.ndarray = _NO_MOVES  # of a fused face: what the image mends in its shape

    @property
    def is_shaped_by_image(self) -> bool:
        return self.modality in ("color_scaled", "color")

    def moved(self, transform: np.ndarray, scale: float = 1.0) -> "Measurement":
        """Scaled about the camera, which keeps its pixels, and then put through a rigid 4x4."""
        if transform is IDENTITY and scale == 1:
            return self
        points_mm, centre_mm, pose = _move(self.points_mm, self.pose, transform, scale)
        return self._replace(
            points_mm=points_mm,
            sigma_mm=self.sigma_mm * np.float32(scale),
            pose=pose,
            centre_mm=centre_mm,
            next_view=look_at(centre_mm, pose[:3, 1].copy(), self.next_view.head_scale * scale),
        )


@compiled
def _move(
    points_mm: np.ndarray, pose: np.ndarray, transform: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    moved_mm, moved_pose = np.empty_like(points_mm), pose.copy()
    for i in range(3):
        for n, point in enumerate(points_mm):
            moved_mm[n, i] = dot(transform[i], point) * scale + transform[i, 3]
        for j in range(3):
            moved_pose[i, j] = dot(transform[i], pose[:, j])
        moved_pose[i, 3] = dot(transform[i], pose[:, 3]) * scale + transform[i, 3]
    return moved_mm, moved_mm.sum(axis=0) / len(moved_mm), moved_pose
