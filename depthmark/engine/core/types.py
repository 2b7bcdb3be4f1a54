"""What the stages of the engine hand to each other."""

from typing import Any, Literal, NamedTuple

import numpy as np

from depthmark.engine.core.camera_model import IDENTITY, CameraModel
from depthmark.engine.core.view import CropView, centre_view, compose, transformed
from depthmark.models.spec import NUM_LANDMARKS
from depthmark.utils.compiled import compiled

# A "color_scaled" face has its shape from an image and its distance from depth. A "color" face has
# only an assumed distance.
type Modality = Literal["depth", "fused", "color_scaled", "color"]
NO_BIAS_MM = np.zeros(NUM_LANDMARKS, np.float32)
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
        bias_sigma_mm: The deviation of each point's error that the networks do not know of. That
            error lasts from frame to frame, so smoothing cannot lessen it.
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
    bias_sigma_mm: np.ndarray = NO_BIAS_MM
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
        return _hypot(self.sigma_mm, self.bias_sigma_mm)

    @property
    def is_shaped_by_image(self) -> bool:
        """Whether the depth route had no part in its shape."""
        return self.modality in ("color_scaled", "color")

    def moved(self, transform: np.ndarray, scale: float = 1.0) -> Measurement:
        """Return the face scaled about the camera, which keeps its pixels, and then transformed.

        Args:
            transform: A rigid (4, 4) transform.
            scale: The factor on the face's size and distance.
        """
        if transform is IDENTITY and scale == 1:
            return self
        points_mm, sigma_mm, pose, iris_mm, gaze_by_eye, centre_mm, rotation, distance_mm = _move(
            self.points_mm, self.sigma_mm, self.pose, *self.eyes, transform, float(scale)
        )
        has_eyes = self.iris_mm is not None
        return self._replace(
            points_mm=points_mm,
            sigma_mm=sigma_mm,
            pose=pose,
            centre_mm=centre_mm,
            next_view=CropView(rotation, distance_mm, self.next_view.head_scale * scale),
            iris_mm=iris_mm if has_eyes else None,
            gaze_by_eye=gaze_by_eye if has_eyes else None,
        )


@compiled
def _hypot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return `np.hypot`, which takes several times as long to call while the caches are cold."""
    both = np.empty(len(first), np.float32)
    for n in range(len(first)):
        both[n] = np.sqrt(first[n] * first[n] + second[n] * second[n])
    return both


@compiled
def _move(
    points_mm: np.ndarray,
    sigma_mm: np.ndarray,
    pose: np.ndarray,
    iris_mm: np.ndarray,
    gaze_by_eye: np.ndarray,
    transform: np.ndarray,
    scale: float,
) -> tuple[Any, ...]:
    """Return the first five arguments scaled and transformed, and then their `centre_view`."""
    moved_mm, moved_pose = (
        transformed(points_mm, transform, scale, 1.0),
        compose(transform, pose, scale),
    )
    moved_sigma_mm = np.empty(len(sigma_mm), np.float32)
    for n in range(len(sigma_mm)):
        moved_sigma_mm[n] = sigma_mm[n] * scale
    eyes = (
        transformed(iris_mm, transform, scale, 1.0),
        transformed(gaze_by_eye, transform, 1.0, 0.0),
    )
    return (moved_mm, moved_sigma_mm, moved_pose) + eyes + centre_view(moved_mm, moved_pose)
