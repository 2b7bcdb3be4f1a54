"""Measures one face in a depth frame, from a guess at where it is."""

import math
from typing import NamedTuple

import numba
import numpy as np

from depthmark.engine.backend import OnnxBackend
from depthmark.engine.crop import View, dot, fill_crop, frame_along, look_at, unproject
from depthmark.models.spec import CROP_PX, MIRRORED_POINTS

_SIZE_LIMITS = (0.55, 1.35)
_NEAREST_MM = 60.0
# A crop that is off by less than this is as good as a centred one.
_SETTLED_MM, _SETTLED_LOG_SIZE, _SETTLED_COS_ROLL = 12.0, 0.08, math.cos(math.radians(10))
_HOPELESS_SCORE = 0.02
_CONFIRMING_LOOKS = ((0.0, True), (0.1, False), (0.1, True), (-0.1, False), (-0.1, True))


class Measurement(NamedTuple):
    score: float
    doubt_mm: float  # the median sigma, on a head of average size
    points_mm: np.ndarray  # (68, 3)
    sigma_mm: np.ndarray  # (68,)
    visible: np.ndarray  # (68,)
    pose: np.ndarray  # (4, 4)
    expression: np.ndarray
    centre_mm: np.ndarray
    next_view: View  # centred on this measurement
    settled: bool  # whether the view that it was taken in was already near `next_view`


class DepthRoute:
    def __init__(self, backend: OnnxBackend, refine: bool) -> None:
        self._backend = backend
        self._points = "points" if refine else "global_points"
        self._crop = np.zeros((1, 2, CROP_PX, CROP_PX), np.float32)

    def measure(
        self, depth: np.ndarray, mm_per_unit: float, K: np.ndarray, view: View, passes: range
    ) -> Measurement:
        """Re-centre and look again until the view settles, a number of times within `passes`."""
        for done in range(1, passes.stop):
            measurement = self._look(depth, mm_per_unit, K, view)
            if measurement.score < _HOPELESS_SCORE or (measurement.settled and done in passes):
                break
            view = measurement.next_view
        return measurement

    def confirm(
        self, depth: np.ndarray, mm_per_unit: float, K: np.ndarray, first: Measurement
    ) -> Measurement:
        """Average with looks at tilted and mirrored crops, where the network errs differently.

        For a face's first frame, which has no earlier ones to be smoothed with.
        """
        (right, down, _), size = first.next_view.rotation, first.next_view.size
        points_mm = [first.points_mm]
        for tilt, mirrored in _CONFIRMING_LOOKS:
            view = look_at(first.centre_mm, down + tilt * right, size)
            points_mm.append(self._look(depth, mm_per_unit, K, view, mirrored).points_mm)
        return first._replace(points_mm=np.mean(points_mm, axis=0))

    def _look(
        self,
        depth: np.ndarray,
        mm_per_unit: float,
        K: np.ndarray,
        view: View,
        mirrored: bool = False,
    ) -> Measurement:
        """Of a `mirrored` look, only the points are turned back."""
        fill_crop(self._crop[0], depth, mm_per_unit, K, view)
        output = self._backend.landmark(self._crop[..., ::-1].copy() if mirrored else self._crop)
        if mirrored:
            output[self._points] = output[self._points].take(MIRRORED_POINTS, axis=1)
            output[self._points][..., 0] *= -1
        points_mm, centre_mm, pose, shift_mm = _to_camera(
            output[self._points], output["origin"], output["axes"], *view
        )
        log_size = output["log_size"].item()
        size = min(max(view.size * math.exp(log_size), _SIZE_LIMITS[0]), _SIZE_LIMITS[1])
        next_view = look_at(centre_mm, pose[:3, 1].copy(), size)
        score = 0.5 + 0.5 * math.tanh(output["presence_logit"].item() / 2)
        sigma = np.exp(output["log_sigma"][0])
        return Measurement(
            doubt_mm=sorted(sigma.tolist())[len(sigma) // 2],
            score=score if centre_mm[2] > _NEAREST_MM else 0.0,
            points_mm=points_mm,
            sigma_mm=sigma * view.size,
            visible=output["visible_logit"][0] > 0,
            pose=pose,
            expression=output["expression"][0],
            centre_mm=centre_mm,
            next_view=next_view,
            settled=shift_mm < _SETTLED_MM
            and abs(log_size) < _SETTLED_LOG_SIZE
            and dot(next_view.rotation[1], view.rotation[1]) > _SETTLED_COS_ROLL,
        )


@numba.njit(cache=True)
def _to_camera(
    points: np.ndarray,
    origin: np.ndarray,
    axes: np.ndarray,
    turn: np.ndarray,
    distance_mm: float,
    size: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """The points, their centre, the pose, and how far that centre is from the crop's."""
    points_mm = unproject(points[0], turn, distance_mm, size)
    centre_mm = points_mm.sum(axis=0) / len(points_mm)
    right, down = np.zeros((2, 3))
    for i in range(3):
        right += axes[0, 0, i] * turn[i]
        down += axes[0, 1, i] * turn[i]
    pose = pose_from_axes(right, down, unproject(origin, turn, distance_mm, size)[0])
    shift_mm = np.sqrt(((centre_mm - turn[2] * distance_mm) ** 2).sum()) / size
    return points_mm, centre_mm, pose, shift_mm


@numba.njit(cache=True)
def pose_from_axes(right: np.ndarray, down: np.ndarray, origin_mm: np.ndarray) -> np.ndarray:
    """The rigid 4x4 nearest to two rough axes, trusting each alike."""
    # Their sum and difference are square to each other, and lie at 45 degrees to both.
    right, down = right / np.sqrt((right**2).sum() + 1e-12), down / np.sqrt((down**2).sum() + 1e-12)
    forward, difference, between = frame_along(right + down + 1e-9, right - down)
    pose = np.zeros((4, 4))
    for i in range(3):
        pose[i, 0] = (between[i] + difference[i]) * 0.5**0.5
        pose[i, 1] = (between[i] - difference[i]) * 0.5**0.5
        pose[i, 2], pose[i, 3] = forward[i], origin_mm[i]
    pose[3, 3] = 1
    return pose
