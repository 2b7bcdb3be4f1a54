"""Steadies a still face, and lets movement through at once.

Each value is an exponential moving average whose memory shrinks as its step grows beyond the noise.
A step that passes therefore leaves almost nothing to catch up on.
"""

import math

import numpy as np

from depthmark.engine.core.types import Measurement
from depthmark.engine.core.view import dot, pose_from_axes
from depthmark.utils.compiled import compiled

_STILL_TIME_CONSTANT_S = 0.19
_LONGEST_GAP_S = 0.5
# A step of this size keeps about a third of the memory, and one half as large again keeps none.
_HEAD_STEP = 1.6  # This is in units of the points' own sigma.
# One point's step follows this frame's noise, which is how far the face's points typically moved.
# So a quiet camera shows smaller movements at once. The limits are again in sigmas.
_STEP_PER_NOISE, _POINT_STEPS = 3.5, (0.4, 2.2)
_IRIS_STEP_MM, _GAZE_STEP_RADIANS = 1.2, math.radians(5)
_DISTANCE_STEP = 0.06  # This is a share of the distance.


def smoothing_memory(elapsed_s: float) -> float:
    """Return the share of a small change to hold back. It is 0 after a gap or a clock's jump."""
    return math.exp(-elapsed_s / _STILL_TIME_CONSTANT_S) if 0 < elapsed_s < _LONGEST_GAP_S else 0.0


def smooth(previous: Measurement, current: Measurement, elapsed_s: float) -> Measurement:
    """Return `current`, blended with the face that was reported `elapsed_s` before.

    It is returned unchanged after a gap or a jump of the clock, and when the face has passed
    between being shaped by depth and by an image.
    """
    if not (memory := smoothing_memory(elapsed_s)):
        return current
    if previous.modality != current.modality and (
        previous.is_shaped_by_image or current.is_shaped_by_image
    ):
        return current
    old_scale = new_scale = 1.0
    if current.is_shaped_by_image:
        # Its distance wavers far more than its points, and would pass for movement. So both faces
        # are first scaled about the camera to one distance, which keeps their pixels.
        ratio = abs(previous.pose[2, 3] / current.pose[2, 3])
        new_scale = ratio ** (memory * math.exp(-((math.log(ratio) / _DISTANCE_STEP) ** 2)))
        old_scale = new_scale / ratio
    points_mm, pose, iris_mm, gaze_by_eye = _blend(
        (previous.points_mm, previous.pose, *previous.eyes),
        (current.points_mm, current.pose, *current.eyes),
        current.sigma_mm,
        old_scale,
        new_scale,
        memory,
    )
    if current.iris_mm is None:
        iris_mm = gaze_by_eye = None
    return current._replace(
        points_mm=points_mm, pose=pose, iris_mm=iris_mm, gaze_by_eye=gaze_by_eye
    )


@compiled(error_model="numpy")
def _blend(
    old: tuple[np.ndarray, ...],
    new: tuple[np.ndarray, ...],
    sigma_mm: np.ndarray,
    old_scale: float,
    new_scale: float,
    memory: float,
) -> tuple[np.ndarray, ...]:
    """Blend two faces. Each is its points, pose, irises and gaze directions."""
    old_mm, old_pose, old_iris_mm, old_gaze = old
    new_mm, new_pose, new_iris_mm, new_gaze = new
    steps = np.empty(len(new_mm))
    steps[0] = steps[1] = _GAZE_STEP_RADIANS
    gaze = _blend_rows(old_gaze, new_gaze, 1.0, 1.0, steps, memory)
    for eye in range(2):
        length = np.sqrt(dot(gaze[eye], gaze[eye]))
        for i in range(3):
            gaze[eye, i] /= length

    movement = noise = 0.0
    for n in range(len(new_mm)):
        square = 0.0
        for i in range(3):
            square += ((old_mm[n, i] * old_scale - new_mm[n, i] * new_scale) / sigma_mm[n]) ** 2
        movement += square / len(new_mm)
        noise += min(np.sqrt(square), 1.0) / len(new_mm)  # The few points that move count little.
    memory *= math.exp(-((movement / _HEAD_STEP**2) ** 2))
    step = min(max(_STEP_PER_NOISE * noise, _POINT_STEPS[0]), _POINT_STEPS[1])
    for n in range(len(new_mm)):
        steps[n] = step * sigma_mm[n]
    points_mm = _blend_rows(old_mm, new_mm, old_scale, new_scale, steps, memory)
    steps[0] = steps[1] = _IRIS_STEP_MM
    iris_mm = _blend_rows(old_iris_mm, new_iris_mm, old_scale, new_scale, steps, memory)
    right, down, origin_mm = np.empty(3), np.empty(3), np.empty(3)
    for i in range(3):
        right[i] = memory * old_pose[i, 0] + (1 - memory) * new_pose[i, 0]
        down[i] = memory * old_pose[i, 1] + (1 - memory) * new_pose[i, 1]
        origin_mm[i] = (
            memory * old_pose[i, 3] * old_scale + (1 - memory) * new_pose[i, 3] * new_scale
        )
    return points_mm, pose_from_axes(right, down, origin_mm), iris_mm, gaze


@compiled(error_model="numpy", no_cpython_wrapper=True)
def _blend_rows(
    old: np.ndarray,
    new: np.ndarray,
    old_scale: float,
    new_scale: float,
    steps: np.ndarray,
    memory: float,
) -> np.ndarray:
    """Blend two (N, 3) arrays, each row by its own step. A row that was NaN starts anew."""
    blended, back = np.empty_like(new), np.empty(3)
    for n in range(len(new)):
        for i in range(3):
            back[i] = old[n, i] * old_scale - new[n, i] * new_scale
        kept = memory * math.exp(-((dot(back, back) / steps[n] ** 2) ** 2))
        for i in range(3):
            blended[n, i] = new[n, i] * new_scale + (kept * back[i] if kept > 0 else 0.0)
    return blended
