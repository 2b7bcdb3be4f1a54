"""The loop that the depth and colour routes share: crop, run the landmarker, and re-centre."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

import numpy as np

from depthmark.engine.core.batching import Outputs, Task, gather
from depthmark.engine.core.types import Measurement, Modality
from depthmark.engine.core.view import (
    CropView,
    dot,
    look_at,
    look_at_rotation,
    pose_from_axes,
    unproject,
)
from depthmark.models.spec import MIRRORED_POINTS
from depthmark.utils.compiled import compiled

SIZE_LIMITS = (0.55, 1.35)
ONE_PASS, TRACKING_PASSES, STARTING_PASSES = range(1, 2), range(1, 4), range(2, 5)
_NEAREST_MM = 60.0
# A crop that is off by less than this is as good as a centred one.
CONVERGED_MM, _CONVERGED_LOG_SIZE, _CONVERGED_COS_ROLL = 12.0, 0.08, math.cos(math.radians(10))
_HOPELESS_SCORE = 0.02
_AUGMENTATIONS = ((0.0, True), (0.1, False), (0.1, True), (-0.1, False), (-0.1, True))

Sensed = TypeVar("Sensed")


class Route(ABC, Generic[Sensed]):
    """Measures faces with one kind of sensor. A subclass cuts the crop and runs its network.

    Re-centring finds the most face-like view of anything, so the presence score alone would accept
    many objects. A face must therefore also have a small median sigma.
    """

    modality: ClassVar[Modality]
    start_limits: ClassVar[tuple[float, float]]  # The least score, and the most sigma in mm.
    keep_limits: ClassVar[tuple[float, float]]
    # These two become the fields of `Measurement` that have their names.
    bias_sigma_mm: ClassVar[np.ndarray | float] = 0.0
    lids_measured: ClassVar[tuple[bool, bool]] = (True, True)

    @abstractmethod
    def _estimate(
        self, sensed: Sensed, view: CropView, mirrored: bool
    ) -> Task[tuple[Outputs, CropView]]:
        """Return the fields of `models.landmarker.Estimate`, and the view that they hold in."""

    def measure(self, sensed: Sensed, view: CropView, passes: range) -> Task[Measurement]:
        """Measure a face, and re-centre the crop on the result until the view converges.

        Args:
            sensed: The depth frame or the image.
            view: Where the face is expected.
            passes: How many times the network may run.

        Returns:
            The last pass's measurement, whether or not it is of a face.
        """
        for done in range(1, passes.stop):
            measurement = yield from self._infer(sensed, view)
            if measurement.score < _HOPELESS_SCORE or (measurement.converged and done in passes):
                break
            view = measurement.next_view
        return measurement

    def average_augmented(self, sensed: Sensed, first: Measurement) -> Task[Measurement]:
        """Return `first` with its points averaged over tilted and mirrored crops of `sensed`.

        The network errs differently on each crop. This test-time augmentation is for a face's first
        frame, which has no earlier frames to be smoothed with.
        """
        (right, down, _), head_scale = first.next_view.rotation, first.next_view.head_scale
        looks = [
            self._infer(sensed, look_at(first.centre_mm, down + tilt * right, head_scale), mirrored)
            for tilt, mirrored in _AUGMENTATIONS
        ]
        points_mm = [each.points_mm for each in (first, *(yield from gather(looks)))]
        return first._replace(points_mm=np.mean(points_mm, axis=0))

    def _infer(self, sensed: Sensed, view: CropView, mirrored: bool = False) -> Task[Measurement]:
        """Run the network once. Of a `mirrored` crop's results, only the points are valid."""
        output, view = yield from self._estimate(sensed, view, mirrored)
        points = output["points"]
        if mirrored:
            points = points.take(MIRRORED_POINTS, axis=1)
            points[..., 0] *= -1
        points_mm, centre_mm, pose, next_rotation, is_centred = _to_camera(
            points, output["origin"], output["axes"], *view
        )
        sigma_mm, median_sigma_mm, visible = _decode_uncertainty(
            output["log_sigma"], output["visible_logit"], view.head_scale
        )
        log_size, (x_mm, y_mm, z_mm) = output["log_size"].item(), centre_mm.tolist()
        head_scale = min(max(view.head_scale * math.exp(log_size), SIZE_LIMITS[0]), SIZE_LIMITS[1])
        score = 0.5 + 0.5 * math.tanh(output["presence_logit"].item() / 2)
        score = score if z_mm > _NEAREST_MM else 0.0
        return Measurement(
            modality=self.modality,
            score=score,
            median_sigma_mm=median_sigma_mm,
            can_start_track=score >= self.start_limits[0]
            and median_sigma_mm <= self.start_limits[1],
            can_keep_track=score >= self.keep_limits[0] and median_sigma_mm <= self.keep_limits[1],
            points_mm=points_mm,
            sigma_mm=sigma_mm,
            visible=visible,
            pose=pose,
            expression=output["expression"][0],
            centre_mm=centre_mm,
            next_view=CropView(next_rotation, math.hypot(x_mm, y_mm, z_mm), head_scale),
            converged=is_centred and abs(log_size) < _CONVERGED_LOG_SIZE,
            bias_sigma_mm=self.bias_sigma_mm,
            lids_measured=self.lids_measured,
            iris_mm=output.get("iris_mm"),
            gaze_by_eye=output.get("gaze_by_eye"),
        )


@compiled
def _decode_uncertainty(
    log_sigma: np.ndarray, visible_logit: np.ndarray, head_scale: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """Return each point's sigma, their median on a head of average size, and which are visible."""
    sigma = np.exp(log_sigma[0])
    return sigma * np.float32(head_scale), np.sort(sigma)[len(sigma) // 2], visible_logit[0] > 0


@compiled
def _to_camera(
    points: np.ndarray,
    origin: np.ndarray,
    axes: np.ndarray,
    rotation: np.ndarray,
    distance_mm: float,
    head_scale: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool]:
    """Convert the network's outputs from crop coordinates to the camera's.

    Return the (68, 3) points, their centre, the pose, the next view's rotation, and whether this
    view was already near the next.
    """
    points_mm = unproject(points[0], rotation, distance_mm, head_scale)
    centre_mm = points_mm.sum(axis=0) / len(points_mm)
    right, down = np.zeros((2, 3))
    for i in range(3):
        right += axes[0, 0, i] * rotation[i]
        down += axes[0, 1, i] * rotation[i]
    pose = pose_from_axes(right, down, unproject(origin, rotation, distance_mm, head_scale)[0])
    shift_mm = np.sqrt(((centre_mm - rotation[2] * distance_mm) ** 2).sum()) / head_scale
    next_rotation = look_at_rotation(centre_mm, pose[:3, 1].copy())
    is_centred = (
        shift_mm < CONVERGED_MM and dot(next_rotation[1], rotation[1]) > _CONVERGED_COS_ROLL
    )
    return points_mm, centre_mm, pose, next_rotation, is_centred
