"""Learns a followed person's shape, so that the points do not slide as the head turns.

The network errs differently from each side. A face, though, leaves its usual shape only in the
ways that its muscles move it. What else there is of a small departure is taken away.
"""

import numpy as np

from depthmark.engine.core.types import Depth, Measurement
from depthmark.engine.core.view import dot, pose_from_axes
from depthmark.engine.postprocess import surface_icp
from depthmark.models.spec import LANDMARKS, MOVEMENT_FILE
from depthmark.utils.compiled import compiled

_MOST_FRAMES = 300  # older ones fade
_LEARNING_FRAMES, _THEN_EVERY_FRAMES = 100, 4  # a relief that is known needs few more readings
_PASSES_SIGMAS = 4.0  # a point that has moved so far is left as it was measured
_NEWS_MM = 3.0  # an image that departs so far from its usual mending sees what depth does not
_MOVEMENT = np.load(MOVEMENT_FILE)


class Likeness:
    def __init__(self, size: float) -> None:
        self._size, self._frames, self._fused_frames = size, 0, 0
        self._relief, self._usual_nudge = surface_icp.new_relief(), np.zeros(6)
        self._usual_mm, self._mended_mm = np.zeros((2, LANDMARKS, 3))

    def steady(self, face: Measurement, depth: Depth) -> Measurement:
        self._frames += 1
        seen = surface_icp.readings(*depth, face.pose, face.next_view.rotation, self._size)
        nudge = surface_icp.fit(self._relief, seen, self._usual_nudge, face.doubt_mm)
        if self._frames < _LEARNING_FRAMES or self._frames % _THEN_EVERY_FRAMES == 0:
            surface_icp.learn(self._relief, seen, nudge)
        is_fused = face.basis == "fused"
        self._fused_frames = min(self._fused_frames + is_fused, _MOST_FRAMES)
        share = is_fused / max(self._fused_frames, 1)
        points_mm, pose = _steady(
            _mend(face.points_mm, face.lasting_mm, face.pose, self._mended_mm, share),
            face.sigma_mm,
            face.pose,
            self._size,
            nudge,
            self._usual_mm,
            self._usual_nudge,
            1 / min(self._frames, _MOST_FRAMES),
            _MOVEMENT,
        )
        return face._replace(points_mm=points_mm, pose=pose)


@compiled
def _mend(
    points_mm: np.ndarray,
    lasting_mm: np.ndarray,
    pose: np.ndarray,
    usual_mm: np.ndarray,
    share: float,
) -> np.ndarray:
    """By what images have mended on average, in place of this frame's. That holds in the dark."""
    mended_mm, back_mm = points_mm.copy(), np.empty(3)
    for n in range(LANDMARKS):
        for i in range(3):
            now_mm = dot(pose[:, i], lasting_mm[n])
            usual_mm[n, i] += share * (now_mm - usual_mm[n, i])
            back_mm[i] = usual_mm[n, i] - now_mm
        taken = np.exp(-((dot(back_mm, back_mm) / _NEWS_MM**2) ** 2)) if share else 1.0
        for i in range(3):
            mended_mm[n, i] += taken * dot(pose[i], back_mm)
    return mended_mm


@compiled(error_model="numpy", fastmath={"contract", "reassoc"})
def _steady(
    points_mm: np.ndarray,
    sigma_mm: np.ndarray,
    pose: np.ndarray,
    size: float,
    nudge: np.ndarray,
    usual_mm: np.ndarray,
    usual_nudge: np.ndarray,
    share: float,
    movement: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Also gives this frame its `share` in what is usual."""
    departures_mm, place = np.empty((LANDMARKS, 3), np.float32), np.empty(3)
    for n, point in enumerate(points_mm):
        for i in range(3):
            place[i] = (dot(pose[:, i], point) - dot(pose[:, i], pose[:, 3])) / size
        for i, at_mm in enumerate(surface_icp.nudged(place, nudge)):
            usual_mm[n, i] += share * (at_mm - usual_mm[n, i])
            departures_mm[n, i] = (at_mm - usual_mm[n, i]) * size

    errors_mm, flat = departures_mm.copy(), departures_mm.ravel()
    flat_errors = errors_mm.ravel()
    for mode in range(movement.shape[1]):
        weight, reads, moves = np.float32(0), movement[0, mode], movement[1, mode]
        for i in range(len(flat)):
            weight += reads[i] * flat[i]
        for i in range(len(flat)):
            flat_errors[i] -= weight * moves[i]

    steadied_mm = points_mm.copy()
    for n, departure in enumerate(departures_mm):
        taken = np.exp(-((dot(departure, departure) / (_PASSES_SIGMAS * sigma_mm[n]) ** 2) ** 2))
        for i in range(3):
            steadied_mm[n, i] -= taken * dot(pose[i], errors_mm[n])

    # The head's frame is where the network puts it on average.
    usual_nudge += share * (nudge - usual_nudge)
    back, columns = usual_nudge - nudge, np.empty((3, 3))
    for n, ends in enumerate((np.array([1.0, 0, 0]), np.array([0, 1.0, 0]), np.zeros(3))):
        place[0], place[1], place[2] = surface_icp.nudged(ends, back)
        for i in range(3):
            columns[n, i] = dot(pose[i], place) * size
    right, down, origin = columns
    return steadied_mm, pose_from_axes(right - origin, down - origin, origin + pose[:3, 3])
