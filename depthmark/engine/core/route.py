"""The loop that the depth and colour routes share: crop, run the landmarker, and re-centre."""

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from depthmark.engine.core.batching import Outputs, Task, gather
from depthmark.engine.core.statistics import median
from depthmark.engine.core.types import NO_BIAS_MM, Measurement, Modality
from depthmark.engine.core.view import (
    CropView,
    centre_view,
    dot,
    look_at,
    pose_from_axes,
    unproject,
)
from depthmark.models.spec import MIRRORED_POINTS, NUM_LANDMARKS
from depthmark.utils.compiled import compiled

SIZE_LIMITS = (0.55, 1.35)
ONE_PASS, TRACKING_PASSES, STARTING_PASSES = range(1, 2), range(1, 4), range(2, 5)
_NEAREST_MM = 60.0
# A crop that is off by less than this is as good as a centred one.
CONVERGED_MM, _CONVERGED_LOG_SIZE, _CONVERGED_COS_ROLL = 12.0, 0.08, math.cos(math.radians(10))
_HOPELESS_SCORE = 0.02
_MIN_CLEAR_POINTS = 13
_AUGMENTATIONS = ((0.0, True), (0.1, False), (0.1, True), (-0.1, False), (-0.1, True))


class Route[Sensed](ABC):
    """Measures faces with one kind of sensor. A subclass cuts the crop and runs its network.

    Re-centring finds the most face-like view of anything, so the presence score alone would accept
    many objects. A face must therefore also have a small median sigma, or else a part that is
    very clear, as the eyes above a mask are.
    """

    modality: ClassVar[Modality]
    start_limits: ClassVar[tuple[float, float]]  # The least score, and the most sigma in mm.
    keep_limits: ClassVar[tuple[float, float]]
    clear_sigma_mm: ClassVar[float] = 0.0  # A point with a smaller sigma is very clear.
    # These two become the fields of `Measurement` that have their names.
    bias_sigma_mm: ClassVar[np.ndarray] = NO_BIAS_MM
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
        fields = _decode(
            points,
            output["log_sigma"],
            output["visible_logit"],
            output["presence_logit"],
            output["log_size"],
            output["origin"],
            output["axes"],
            *view,
        )
        score, median_sigma_mm, points_mm, sigma_mm, visible, pose, centre_mm = fields[:7]
        can_keep_track = score >= self.keep_limits[0] and median_sigma_mm <= self.keep_limits[1]
        can_start_track = (can_keep_track and score >= self.start_limits[0]) and (
            median_sigma_mm <= self.start_limits[1]
            or np.count_nonzero(sigma_mm < self.clear_sigma_mm * fields[9]) >= _MIN_CLEAR_POINTS
        )
        return Measurement(
            self.modality,
            score,
            median_sigma_mm,
            bool(can_start_track),
            can_keep_track,
            points_mm,
            sigma_mm,
            visible,
            pose,
            output["expression"][0],
            centre_mm,
            CropView(*fields[7:10]),
            fields[10],
            self.bias_sigma_mm,
            self.lids_measured,
            output.get("iris_mm"),
            output.get("gaze_by_eye"),
        )


@compiled(error_model="numpy")
def _decode(
    points: np.ndarray,
    log_sigma: np.ndarray,
    visible_logit: np.ndarray,
    presence_logit: np.ndarray,
    log_size: np.ndarray,
    origin: np.ndarray,
    axes: np.ndarray,
    rotation: np.ndarray,
    distance_mm: float,
    head_scale: float,
) -> tuple[Any, ...]:
    """Convert the network's outputs, with their batch axis, from a view to the camera's frame.

    Return the fields of a `Measurement`: score, median_sigma_mm, points_mm, sigma_mm, visible,
    pose, centre_mm, the three of next_view, and converged.
    """
    points_mm = unproject(points[0], rotation, distance_mm, head_scale)
    right, down = np.zeros(3), np.zeros(3)
    for i in range(3):
        for j in range(3):
            right[j] += axes[0, 0, i] * rotation[i, j]
            down[j] += axes[0, 1, i] * rotation[i, j]
    pose = pose_from_axes(right, down, unproject(origin, rotation, distance_mm, head_scale)[0])
    centre_mm, next_rotation, next_mm = centre_view(points_mm, pose)
    next_scale = min(max(head_scale * math.exp(log_size[0]), SIZE_LIMITS[0]), SIZE_LIMITS[1])
    square_shift = next_mm**2 + distance_mm * (distance_mm - 2 * dot(centre_mm, rotation[2]))
    converged = (
        square_shift < (CONVERGED_MM * head_scale) ** 2
        and dot(next_rotation[1], rotation[1]) > _CONVERGED_COS_ROLL
        and abs(log_size[0]) < _CONVERGED_LOG_SIZE
    )

    sigma_mm, visible = np.empty(NUM_LANDMARKS, np.float32), np.empty(NUM_LANDMARKS, np.bool_)
    for n in range(NUM_LANDMARKS):
        sigma_mm[n], visible[n] = math.exp(log_sigma[0, n]) * head_scale, visible_logit[0, n] > 0
    score = (
        1 / (1 + math.exp(-np.float64(presence_logit[0]))) if centre_mm[2] > _NEAREST_MM else 0.0
    )
    return (
        score, median(sigma_mm) / head_scale, points_mm, sigma_mm, visible, pose, centre_mm,
        next_rotation, next_mm, next_scale, converged,
    )  # fmt: skip
