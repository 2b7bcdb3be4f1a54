"""What the depth and colour routes share: look, re-centre, look again."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, Generic, TypeVar

import numpy as np

from depthmark.engine.core.batching import Outputs, Task, together
from depthmark.engine.core.types import Basis, Measurement
from depthmark.engine.core.view import View, dot, frame_along, look_at, pose_from_axes, unproject
from depthmark.models.spec import MIRRORED_POINTS
from depthmark.utils.compiled import compiled

SIZE_LIMITS = (0.55, 1.35)
ONE_PASS, TRACKING_PASSES, STARTING_PASSES = range(1, 2), range(1, 4), range(2, 5)
_NEAREST_MM = 60.0
# A crop that is off by less than this is as good as a centred one.
SETTLED_MM, _SETTLED_LOG_SIZE, _SETTLED_COS_ROLL = 12.0, 0.08, math.cos(math.radians(10))
_HOPELESS_SCORE = 0.02
_CONFIRMING_LOOKS = ((0.0, True), (0.1, False), (0.1, True), (-0.1, False), (-0.1, True))

Sensed = TypeVar("Sensed")


class Route(ABC, Generic[Sensed]):
    """Re-centring seeks out the most face-like view of anything, so presence alone lets lumps
    through. The network's doubt about the points does not.
    """

    basis: ClassVar[Basis]
    sure: ClassVar[tuple[float, float]]  # the least score, and the most doubt in mm
    likely: ClassVar[tuple[float, float]]

    @abstractmethod
    def _estimate(self, sensed: Sensed, view: View, mirrored: bool) -> Task[tuple[Outputs, View]]:
        """The fields of `models.landmarker.Estimate`, and the view that they hold in."""

    def measure(self, sensed: Sensed, view: View, passes: range) -> Task[Measurement]:
        """Re-centre and look again until the view settles, a number of times within `passes`."""
        for done in range(1, passes.stop):
            measurement = yield from self._look(sensed, view)
            if measurement.score < _HOPELESS_SCORE or (measurement.settled and done in passes):
                break
            view = measurement.next_view
        return measurement

    def confirm(self, sensed: Sensed, first: Measurement) -> Task[Measurement]:
        """Average with looks at tilted and mirrored crops, where the network errs differently.

        For a face's first frame, which has no earlier ones to be smoothed with.
        """
        (right, down, _), size = first.next_view.rotation, first.next_view.size
        looks = [
            self._look(sensed, look_at(first.centre_mm, down + tilt * right, size), mirrored)
            for tilt, mirrored in _CONFIRMING_LOOKS
        ]
        points_mm = [each.points_mm for each in (first, *(yield from together(looks)))]
        return first._replace(points_mm=np.mean(points_mm, axis=0))

    def _look(self, sensed: Sensed, view: View, mirrored: bool = False) -> Task[Measurement]:
        """Of a `mirrored` look, only the points are turned back."""
        output, view = yield from self._estimate(sensed, view, mirrored)
        points = output["points"]
        if mirrored:
            points = points.take(MIRRORED_POINTS, axis=1)
            points[..., 0] *= -1
        points_mm, centre_mm, pose, next_turn, is_centred = _to_camera(
            points, output["origin"], output["axes"], *view
        )
        sigma_mm, doubt_mm, visible = _trust(
            output["log_sigma"], output["visible_logit"], view.size
        )
        log_size, (x_mm, y_mm, z_mm) = output["log_size"].item(), centre_mm.tolist()
        size = min(max(view.size * math.exp(log_size), SIZE_LIMITS[0]), SIZE_LIMITS[1])
        score = 0.5 + 0.5 * math.tanh(output["presence_logit"].item() / 2)
        score = score if z_mm > _NEAREST_MM else 0.0
        return Measurement(
            basis=self.basis,
            score=score,
            doubt_mm=doubt_mm,
            is_sure=score >= self.sure[0] and doubt_mm <= self.sure[1],
            is_likely=score >= self.likely[0] and doubt_mm <= self.likely[1],
            points_mm=points_mm,
            sigma_mm=sigma_mm,
            visible=visible,
            pose=pose,
            expression=output["expression"][0],
            centre_mm=centre_mm,
            next_view=View(next_turn, math.hypot(x_mm, y_mm, z_mm), size),
            settled=is_centred and abs(log_size) < _SETTLED_LOG_SIZE,
        )


@compiled
def _trust(
    log_sigma: np.ndarray, visible_logit: np.ndarray, size: float
) -> tuple[np.ndarray, float, np.ndarray]:
    """Each point's sigma, their median on a head of average size, and which are visible."""
    sigma = np.exp(log_sigma[0])
    return sigma * np.float32(size), np.sort(sigma)[len(sigma) // 2], visible_logit[0] > 0


@compiled
def _to_camera(
    points: np.ndarray,
    origin: np.ndarray,
    axes: np.ndarray,
    turn: np.ndarray,
    distance_mm: float,
    size: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool]:
    """The points, their centre, the pose, the turn towards them, and whether `turn` was near it."""
    points_mm = unproject(points[0], turn, distance_mm, size)
    centre_mm = points_mm.sum(axis=0) / len(points_mm)
    right, down = np.zeros((2, 3))
    for i in range(3):
        right += axes[0, 0, i] * turn[i]
        down += axes[0, 1, i] * turn[i]
    pose = pose_from_axes(right, down, unproject(origin, turn, distance_mm, size)[0])
    shift_mm = np.sqrt(((centre_mm - turn[2] * distance_mm) ** 2).sum()) / size
    next_turn = frame_along(centre_mm, pose[:3, 1].copy())
    is_centred = shift_mm < SETTLED_MM and dot(next_turn[1], turn[1]) > _SETTLED_COS_ROLL
    return points_mm, centre_mm, pose, next_turn, is_centred
