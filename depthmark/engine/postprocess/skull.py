"""Fixes the head's frame to a tracked person's skull, and removes the error that its points share.

Only what cannot move is learned: the surface of the upper face, and a few anchors, which are the
eyes' corners, the ridge of the nose and the ends of the jaw line. An anchor that seems to have
moved shows how the networks err in this frame, and the points near it are corrected by as much. No
other point has a memory.

Learning takes a track's first frames, and then only frames that show the head from a new side. So
nothing drifts while an expression is held.
"""

from typing import Any

import numpy as np

from depthmark.engine.core.types import DepthImage, Measurement
from depthmark.engine.core.view import along_axis, dot
from depthmark.engine.postprocess import surface_icp
from depthmark.engine.postprocess.person_change import PERSON_STATE, is_another_person
from depthmark.engine.postprocess.surface_icp import moved_pose, step_between
from depthmark.models.spec import MOVEMENT_FILE
from depthmark.utils.compiled import compiled

# The first of these are the surest, and only their errors are spread to the other points.
ANCHORS, _SPREAD_ANCHORS = (28, 29, 30, 36, 39, 42, 45, 0, 1, 15, 16), 7
_FIRST_FRAMES = 15
_NEW_VIEW_COS = np.cos(np.radians(2.5))
_MAX_WEIGHT = 300.0  # In frames with a sigma of 1 mm. Older ones fade.
_MEND_EVERY_FRAMES = 4  # A still head's surface is only checked for gaps and for hands.
_GAP_WEIGHT = 1.0  # A cell with fewer readings than this is a gap.
_NEAR_MM = 4.0  # The fit starts from the last frame's pose, if the network's is this near to it.
_MOVED_SIGMAS, _MIN_SIGMA_MM = 3.5, 1.0  # An anchor that is so far off has really moved.
# The networks' errors at two points are correlated: by a share that the whole face has, and by one
# that halves at this distance. The last weight is that of assuming no error.
_SHARED, _REACH_MM, _NO_ERROR_WEIGHT = 0.05, 18.0, 0.6

_MOVEMENT = np.load(MOVEMENT_FILE)
_STATE = np.dtype(
    [
        ("frames", int),
        ("head_scale", float),
        ("pose", float, (4, 4)),  # The skull's pose in the last frame.
        ("mode_weights", float, len(surface_icp.MODES)),
        ("surface", float, (surface_icp.ROWS, surface_icp.COLUMNS, 2)),
        ("learned_sight", float, 3),  # The line of sight when it last learned, in its own frame.
        ("to_head", float, 6),  # The mean step from the skull's pose to the network's.
        ("to_head_weight", float),
        ("anchors_mm", float, (len(ANCHORS), 3)),
        ("anchor_weights", float, len(ANCHORS)),
        ("anchor_frames", int, len(ANCHORS)),
        ("anchors_are_fused", bool),
        ("person", PERSON_STATE),
    ],
    align=True,
)


class SkullTracker:
    """Holds what has been learned of one tracked person's skull."""

    def __init__(self) -> None:
        self._state = np.zeros(1, _STATE)
        # Whether the last frame showed someone else than the one before, so that all began anew.
        self.is_new_person = False

    def apply(self, face: Measurement, depth: DepthImage) -> Measurement:
        """Return the face with its pose fitted to the skull, and its shared error removed.

        Args:
            face: The track's next measurement, from depth or fused.
            depth: The frame that it was measured in.
        """
        rotation, _, head_scale = face.next_view
        arguments = (
            surface_icp.readings(*depth, face.pose, rotation, head_scale),
            _MOVEMENT,
            face.pose,
            head_scale,
            face.median_sigma_mm,
            face.points_mm,
            face.sigma_mm,
            face.visible,
            face.eyes[0],
            face.modality == "fused",
        )
        self.is_new_person, pose, points_mm, iris_mm = _update(self._state, *arguments)
        if self.is_new_person:
            self._state = np.zeros(1, _STATE)
            _, pose, points_mm, iris_mm = _update(self._state, *arguments)
        iris_mm = None if face.iris_mm is None else iris_mm
        return face._replace(pose=pose, points_mm=points_mm, iris_mm=iris_mm)


@compiled(error_model="numpy")
def _update(
    states: np.ndarray,
    readings_mm: np.ndarray,
    movement: np.ndarray,
    network_pose: np.ndarray,
    head_scale: float,
    median_sigma_mm: float,
    points_mm: np.ndarray,
    sigma_mm: np.ndarray,
    visible: np.ndarray,
    iris_mm: np.ndarray,
    is_fused: bool,
) -> tuple[bool, np.ndarray, np.ndarray, np.ndarray]:
    """Fit one frame, and learn from it.

    Return whether it shows another person, the head's pose, the (68, 3) points and the irises.
    """
    state = states[0]
    if state.frames == 0:
        state.head_scale = head_scale
    prior = moved_pose(network_pose, state.to_head, -1.0)
    start = state.pose.copy() if _is_near(prior, state.pose) else prior
    surface, scale, weights = state.surface, state.head_scale, state.mode_weights
    pose, scatter_mm = surface_icp.fit(
        surface, readings_mm, start, scale, weights, movement, prior, median_sigma_mm
    )
    if is_another_person(state.person, network_pose, points_mm, sigma_mm, is_fused, scatter_mm):
        return True, network_pose, points_mm, iris_mm

    is_new_view = _is_new_view(state.learned_sight, pose)
    is_learning = is_new_view or state.frames < _FIRST_FRAMES
    if is_learning:
        weight = 1 / median_sigma_mm**2
        state.to_head_weight = min(state.to_head_weight + weight, _MAX_WEIGHT)
        step = step_between(pose, network_pose)
        for i in range(6):
            state.to_head[i] += (step[i] - state.to_head[i]) * weight / state.to_head_weight
    if is_learning or state.frames % _MEND_EVERY_FRAMES == 0:
        known_weight = np.inf if is_learning else _GAP_WEIGHT
        surface_icp.learn(surface, readings_mm, pose, scale, weights, movement, known_weight)
    errors = _anchor_errors(state, pose, points_mm, sigma_mm, visible, is_fused, is_new_view)
    corrected_mm = _corrected(points_mm, points_mm, errors)
    for k, n in enumerate(ANCHORS):  # An anchor's own error is known outright.
        for i in range(3):
            known_mm = points_mm[n, i] - errors[k, i]
            corrected_mm[n, i] += errors[k, 3] * (known_mm - corrected_mm[n, i])
    state.frames += 1
    for i in range(4):
        for j in range(4):
            state.pose[i, j] = pose[i, j]
    head_pose = moved_pose(pose, state.to_head, 1.0)
    return False, head_pose, corrected_mm, _corrected(iris_mm, points_mm, errors)


@compiled(no_cpython_wrapper=True)
def _is_near(pose: np.ndarray, other: np.ndarray) -> bool:
    is_turned_away = dot(pose[0], other[0]) + dot(pose[1], other[1]) < 1  # No step shows that.
    return not is_turned_away and surface_icp.length_mm(step_between(pose, other)) < _NEAR_MM


@compiled(error_model="numpy", no_cpython_wrapper=True)
def _is_new_view(learned_sight: np.ndarray, pose: np.ndarray) -> bool:
    """Return whether the line of sight has left `learned_sight`. If so, that becomes this one."""
    sight = np.empty(3)
    for i in range(3):
        sight[i] = dot(pose[:, i], pose[:, 3]) / np.sqrt(dot(pose[:, 3], pose[:, 3]))
    if dot(sight, learned_sight) > _NEW_VIEW_COS:
        return False
    for i in range(3):
        learned_sight[i] = sight[i]
    return True


@compiled(error_model="numpy", no_cpython_wrapper=True)
def _anchor_errors(
    state: Any,
    pose: np.ndarray,
    points_mm: np.ndarray,
    sigma_mm: np.ndarray,
    visible: np.ndarray,
    is_fused: bool,
    is_new_view: bool,
) -> np.ndarray:
    """Learn the anchors' places, as means that are weighted by inverse variance.

    Return a row for each anchor: its (x, y, z) error in the camera's frame, and how surely that is
    an error rather than a movement, from 0 to 1.
    """
    errors, error_mm = np.zeros((len(ANCHORS), 4)), np.empty(3)
    for k, n in enumerate(ANCHORS):
        if is_fused and not state.anchors_are_fused:  # An image places them better than depth did.
            state.anchor_weights[k] = state.anchor_frames[k] = 0
        share = 0.0
        is_due = is_new_view or state.anchor_frames[k] < _FIRST_FRAMES
        if is_due and visible[n] and (is_fused or not state.anchors_are_fused):
            weight = 1 / sigma_mm[n] ** 2
            state.anchor_weights[k] = min(state.anchor_weights[k] + weight, _MAX_WEIGHT)
            state.anchor_frames[k] += 1
            share = weight / state.anchor_weights[k]
        if state.anchor_frames[k] == 0:
            continue
        for i in range(3):
            at_mm = along_axis(pose, i, points_mm[n])
            state.anchors_mm[k, i] += share * (at_mm - state.anchors_mm[k, i])
            error_mm[i] = at_mm - state.anchors_mm[k, i]
        for i in range(3):
            errors[k, i] = dot(pose[i], error_mm)
        moved_mm = _MOVED_SIGMAS * max(sigma_mm[n], _MIN_SIGMA_MM)
        errors[k, 3] = np.exp(-((dot(error_mm, error_mm) / moved_mm**2) ** 2))
    state.anchors_are_fused |= is_fused
    return errors


@compiled(error_model="numpy", fastmath={"contract", "arcp"}, no_cpython_wrapper=True)
def _corrected(places_mm: np.ndarray, points_mm: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return (N, 3) places less the anchors' errors, which are spread by kernel regression."""
    corrected_mm, weights = places_mm.copy(), np.empty(_SPREAD_ANCHORS)
    for m in range(len(places_mm)):
        total = _NO_ERROR_WEIGHT
        for k in range(_SPREAD_ANCHORS):
            square = 0.0
            for i in range(3):
                square += (places_mm[m, i] - points_mm[ANCHORS[k], i]) ** 2
            weights[k] = errors[k, 3] * (_SHARED + 1 / (1 + (square / _REACH_MM**2) ** 2))
            total += weights[k]
        for k in range(_SPREAD_ANCHORS):
            for i in range(3):
                corrected_mm[m, i] -= weights[k] / total * errors[k, i]
    return corrected_mm
