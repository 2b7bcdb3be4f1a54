"""Learns a followed person's shape, so that the points do not slide as the head turns.

The network errs differently from each side. A face, though, leaves its usual shape only in the
ways that its muscles move it. What else there is of a small departure is taken away.
"""

import numpy as np

from depthmark.engine.core.types import DepthImage, Measurement
from depthmark.engine.core.view import dot, pose_from_axes
from depthmark.engine.postprocess import surface_icp
from depthmark.models.spec import MOVEMENT_FILE, NUM_LANDMARKS
from depthmark.utils.compiled import compiled

_MAX_FRAMES = 300  # older ones fade
_LEARNING_FRAMES, _THEN_EVERY_FRAMES = 100, 4  # a relief that is known needs few more readings
_PASSES_SIGMAS = 4.0  # a point that has moved so far is left as it was measured
_NEWS_MM = 3.0  # an image that departs so far from its usual mending sees what depth does not
_MOVEMENT = np.load(MOVEMENT_FILE)


class ShapeFilter:
    def __init__(self, head_scale: float) -> None:
        self._head_scale, self._frames, self._fused_frames = head_scale, 0, 0
        self._surface_model, self._mean_pose_delta = surface_icp.new_surface_model(), np.zeros(6)
        self._mean_shape_mm, self._mended_mm = np.zeros((2, NUM_LANDMARKS, 3))

    def apply(self, face: Measurement, depth: DepthImage) -> Measurement:
        self._frames += 1
        seen = surface_icp.readings(*depth, face.pose, face.next_view.rotation, self._head_scale)
        pose_delta = surface_icp.fit(
            self._surface_model, seen, self._mean_pose_delta, face.median_sigma_mm
        )
        if self._frames < _LEARNING_FRAMES or self._frames % _THEN_EVERY_FRAMES == 0:
            surface_icp.learn(self._surface_model, seen, pose_delta)
        is_fused = face.modality == "fused"
        self._fused_frames = min(self._fused_frames + is_fused, _MAX_FRAMES)
        share = is_fused / max(self._fused_frames, 1)
        points_mm, pose = _filter_shape(
            _apply_mean_bias(face.points_mm, face.bias_mm, face.pose, self._mended_mm, share),
            face.sigma_mm,
            face.pose,
            self._head_scale,
            pose_delta,
            self._mean_shape_mm,
            self._mean_pose_delta,
            1 / min(self._frames, _MAX_FRAMES),
            _MOVEMENT,
        )
        return face._replace(points_mm=points_mm, pose=pose)


@compiled
def _apply_mean_bias(
    points_mm: np.ndarray,
    bias_mm: np.ndarray,
    pose: np.ndarray,
    usual_mm: np.ndarray,
    share: float,
) -> np.ndarray:
    """By what images have mended on average, in place of this frame's. That holds in the dark."""
    mended_mm, back_mm = points_mm.copy(), np.empty(3)
    for n in range(NUM_LANDMARKS):
        for i in range(3):
            now_mm = dot(pose[:, i], bias_mm[n])
            usual_mm[n, i] += share * (now_mm - usual_mm[n, i])
            back_mm[i] = usual_mm[n, i] - now_mm
        taken = np.exp(-((dot(back_mm, back_mm) / _NEWS_MM**2) ** 2)) if share else 1.0
        for i in range(3):
            mended_mm[n, i] += taken * dot(pose[i], back_mm)
    return mended_mm


@compiled(error_model="numpy", fastmath={"contract", "reassoc"})
def _filter_shape(
    points_mm: np.ndarray,
    sigma_mm: np.ndarray,
    pose: np.ndarray,
    head_scale: float,
    pose_delta: np.ndarray,
    usual_mm: np.ndarray,
    mean_pose_delta: np.ndarray,
    share: float,
    movement: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Also gives this frame its `share` in what is usual."""
    residuals_mm, place = np.empty((NUM_LANDMARKS, 3), np.float32), np.empty(3)
    for n, point in enumerate(points_mm):
        for i in range(3):
            place[i] = (dot(pose[:, i], point) - dot(pose[:, i], pose[:, 3])) / head_scale
        for i, at_mm in enumerate(surface_icp.apply_pose_delta(place, pose_delta)):
            usual_mm[n, i] += share * (at_mm - usual_mm[n, i])
            residuals_mm[n, i] = (at_mm - usual_mm[n, i]) * head_scale

    errors_mm, flat = residuals_mm.copy(), residuals_mm.ravel()
    flat_errors = errors_mm.ravel()
    for mode in range(movement.shape[1]):
        weight, reads, moves = np.float32(0), movement[0, mode], movement[1, mode]
        for i in range(len(flat)):
            weight += reads[i] * flat[i]
        for i in range(len(flat)):
            flat_errors[i] -= weight * moves[i]

    steadied_mm = points_mm.copy()
    for n, residual in enumerate(residuals_mm):
        taken = np.exp(-((dot(residual, residual) / (_PASSES_SIGMAS * sigma_mm[n]) ** 2) ** 2))
        for i in range(3):
            steadied_mm[n, i] -= taken * dot(pose[i], errors_mm[n])

    # The head's frame is where the network puts it on average.
    mean_pose_delta += share * (pose_delta - mean_pose_delta)
    back, columns = mean_pose_delta - pose_delta, np.empty((3, 3))
    for n, ends in enumerate((np.array([1.0, 0, 0]), np.array([0, 1.0, 0]), np.zeros(3))):
        place[0], place[1], place[2] = surface_icp.apply_pose_delta(ends, back)
        for i in range(3):
            columns[n, i] = dot(pose[i], place) * head_scale
    right, down, origin = columns
    return steadied_mm, pose_from_axes(right - origin, down - origin, origin + pose[:3, 3])
