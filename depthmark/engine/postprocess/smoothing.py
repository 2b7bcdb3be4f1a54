"""Steadies a still face, and gets out of the way of a moving one."""

import math

import numpy as np

from depthmark.engine.core.types import Measurement
from depthmark.engine.core.view import pose_from_axes
from depthmark.utils.compiled import compiled

_STILL_TIME_CONSTANT_S = 0.2
_LONGEST_GAP_S = 0.5
# Movement that passes unsmoothed, in units of the points' own sigma: of the head, and of one point.
_HEAD_MOVEMENT, _POINT_MOVEMENT = 1.6, 2.5
_WEIGHT_MOVEMENT = 0.13  # of a blendshape
_DISTANCE_MOVEMENT = 0.06  # a share of the distance


def smoothing_memory(elapsed_s: float) -> float:
    """Return the share of a small change to hold back. It is 0 after a gap or a clock's jump."""
    return math.exp(-elapsed_s / _STILL_TIME_CONSTANT_S) if 0 < elapsed_s < _LONGEST_GAP_S else 0.0


def smooth(previous: Measurement, current: Measurement, elapsed_s: float) -> Measurement:
    if not (memory := smoothing_memory(elapsed_s)):
        return current
    if previous.modality != current.modality and (
        previous.is_shaped_by_image or current.is_shaped_by_image
    ):
        return current
    old_scale = new_scale = 1.0
    if current.is_shaped_by_image:
        # Its distance wavers far more than the points. Left so, it would pass for movement.
        # Scaling a face about the camera keeps its pixels.
        ratio = abs(previous.pose[2, 3] / current.pose[2, 3])
        new_scale = ratio ** (memory * math.exp(-((math.log(ratio) / _DISTANCE_MOVEMENT) ** 2)))
        old_scale = new_scale / ratio
    points_mm, pose = _blend(
        previous.points_mm,
        current.points_mm,
        current.sigma_mm,
        previous.pose,
        current.pose,
        old_scale,
        new_scale,
        memory,
    )
    expression = _blend_weights(previous.expression, current.expression, memory)
    return current._replace(points_mm=points_mm, pose=pose, expression=expression)


@compiled
def _blend_weights(old: np.ndarray, new: np.ndarray, memory: float) -> np.ndarray:
    blended = new.copy()
    for n, back in enumerate(old - new):
        blended[n] += back * memory * math.exp(-((back / _WEIGHT_MOVEMENT) ** 4))
    return blended


@compiled
def _blend(
    old_mm: np.ndarray,
    new_mm: np.ndarray,
    sigma_mm: np.ndarray,
    old_pose: np.ndarray,
    new_pose: np.ndarray,
    old_scale: float,
    new_scale: float,
    memory: float,
) -> tuple[np.ndarray, np.ndarray]:
    new_mm, old_pose, new_pose = new_mm * new_scale, old_pose.copy(), new_pose.copy()
    old_pose[:3, 3] *= old_scale
    new_pose[:3, 3] *= new_scale
    back_mm = old_mm * old_scale - new_mm
    movement = (back_mm**2).sum(axis=1) / sigma_mm**2
    memory *= np.exp(-((movement.mean() / _HEAD_MOVEMENT**2) ** 2))
    points_mm = np.empty_like(new_mm)
    for n in range(len(new_mm)):
        kept = memory * np.exp(-((movement[n] / _POINT_MOVEMENT**2) ** 2))
        for i in range(3):
            points_mm[n, i] = new_mm[n, i] + kept * back_mm[n, i]
    pose = (new_pose + memory * (old_pose - new_pose))[:3].T.copy()
    return points_mm, pose_from_axes(pose[0], pose[1], pose[3])
