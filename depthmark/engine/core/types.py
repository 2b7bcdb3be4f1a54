"""What the stages of the engine hand to each other."""

from typing import Literal, NamedTuple

import numpy as np

from depthmark.engine.core.camera_model import IDENTITY, CameraModel
from depthmark.engine.core.view import CropView, dot, look_at
from depthmark.utils.compiled import compiled

# A "color_scaled" face has its shape from an image and its distance from depth. A "color" face has
# only an assumed distance.
Modality = Literal["depth", "fused", "color_scaled", "color"]
_NO_EYES = np.full((2, 3), np.nan), np.full((2, 3), np.nan)


class DepthImage(NamedTuple):
    """A depth frame in its own units, with the scale and the intrinsics that make it metric."""

    readings: np.ndarray
    mm_per_unit: float
    K: np.ndarray


class CameraImage(NamedTuple):
    """A colour or infrared image, with the camera that took it."""

    pixels: np.ndarray  # (H, W, 3) colour, or (H, W) infrared
    camera: CameraModel

    @property
    def is_infrared(self) -> bool:
        """Whether the image has one channel, as an infrared one has."""
        return self.pixels.ndim == 2


class SensorData(NamedTuple):
    """The parts of one frame that the tracker's mode may use."""

    depth: DepthImage | None
    images: list[CameraImage]  # The preferred one comes first.


class Measurement(NamedTuple):
    """One face in one frame, in a camera's coordinates.

    Attributes:
        modality: The sensors that it was measured from.
        score: How likely it is to be a face, from 0 to 1.
        median_sigma_mm: The median of the network's sigmas, on a head of average size.
        can_start_track: Whether it is certain enough to start a track.
        can_keep_track: Whether it is certain enough to keep a track for a while.
        points_mm: The (68, 3) landmarks.
        sigma_mm: Each point's deviation as the networks estimate it. Tracking and smoothing use
            this, and users get `total_sigma_mm`.
        visible: Which of the points are in sight.
        pose: The (4, 4) transform from the head's frame.
        expression: The network's weights, in the order of `models.spec.EXPRESSIONS`.
        centre_mm: The mean of the points.
        next_view: The view that is centred on this measurement.
        converged: Whether the view that it was taken in was already near `next_view`.
        bias_sigma_mm: The deviation of the error that the networks do not know of, for all points
            or for each. That error lasts from frame to frame, so smoothing cannot lessen it.
        lids_measured: Whether an image showed the lids of the right eye, and of the left. Depth
            alone only guesses how far an eye is open.
        iris_mm: The (2, 3) centres of the right and the left iris, or None without an image. The
            row of an eye that is shut or hidden is NaN.
        gaze_by_eye: The (2, 3) unit vectors along which the eyes look, missing likewise.
    """

    modality: Modality
    score: float
    median_sigma_mm: float
    can_start_track: bool
    can_keep_track: bool
    points_mm: np.ndarray
    sigma_mm: np.ndarray
    visible: np.ndarray
    pose: np.ndarray
    expression: np.ndarray
    centre_mm: np.ndarray
    next_view: CropView
    converged: bool
    bias_sigma_mm: np.ndarray | float = 0.0
    lids_measured: tuple[bool, bool] = (True, True)
    iris_mm: np.ndarray | None = None
    gaze_by_eye: np.ndarray | None = None

    @property
    def eyes(self) -> tuple[np.ndarray, np.ndarray]:
        """The irises and the gaze directions, with NaN in place of None, for compiled code."""
        if self.iris_mm is None or self.gaze_by_eye is None:
            return _NO_EYES
        return self.iris_mm, self.gaze_by_eye

    @property
    def total_sigma_mm(self) -> np.ndarray:
        """Each point's standard deviation along each axis, with every known source of error."""
        return np.hypot(self.sigma_mm, self.bias_sigma_mm)

    @property
    def is_shaped_by_image(self) -> bool:
        """Whether the depth route had no part in its shape."""
        return self.modality in ("color_scaled", "color")

    def moved(self, transform: np.ndarray, scale: float = 1.0) -> "Measurement":
        """Return the face scaled about the camera, which keeps its pixels, and then transformed.

        Args:
            transform: A rigid (4, 4) transform.
            scale: The factor on the face's size and distance.
        """
        if transform is IDENTITY and scale == 1:
            return self
        points_mm, centre_mm, pose = _move(self.points_mm, self.pose, transform, scale)
        iris_mm, gaze_by_eye = self.iris_mm, self.gaze_by_eye
        if iris_mm is not None and gaze_by_eye is not None:
            rotation = transform[:3, :3].T
            iris_mm = iris_mm @ rotation * scale + transform[:3, 3]
            gaze_by_eye = gaze_by_eye @ rotation
        return self._replace(
            points_mm=points_mm,
            sigma_mm=self.sigma_mm * np.float32(scale),
            pose=pose,
            centre_mm=centre_mm,
            next_view=look_at(centre_mm, pose[:3, 1].copy(), self.next_view.head_scale * scale),
            iris_mm=iris_mm,
            gaze_by_eye=gaze_by_eye,
        )


@compiled
def _move(
    points_mm: np.ndarray, pose: np.ndarray, transform: np.ndarray, scale: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (N, 3) points, their centre and the pose, scaled and then transformed."""
    moved_mm, moved_pose = np.empty_like(points_mm), pose.copy()
    for i in range(3):
        for n, point in enumerate(points_mm):
            moved_mm[n, i] = dot(transform[i], point) * scale + transform[i, 3]
        for j in range(3):
            moved_pose[i, j] = dot(transform[i], pose[:, j])
        moved_pose[i, 3] = dot(transform[i], pose[:, 3]) * scale + transform[i, 3]
    return moved_mm, moved_mm.sum(axis=0) / len(moved_mm), moved_pose
