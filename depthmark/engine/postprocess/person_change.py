"""Notices that another person has taken a track's place, with no empty frame between.

That happens at a cut in a recording, or when stills of several people are given to one tracker. No
face is recognised: the sign is a jump in the face's shape from one frame to the next.
"""

from typing import Any

import numpy as np

from depthmark.engine.core.view import along_axis, dot
from depthmark.utils.compiled import compiled

# These move little in any expression: the top of the jaw line, the nose and the eyes' corners.
_POINTS = (0, 1, 15, 16, 28, 29, 30, 33, 36, 39, 42, 45)
# Nine in ten pairs of people differ by more than the first. A jump of the second counts if the
# surface also fits worse than usual. Either must stand out from the track's own noise.
_CLEAR_JUMP_MM, _SMALL_JUMP_MM, _MIN_JUMP_RATIO = 2.5, 1.5, 2.0
_MISFIT_RATIO, _MISFIT_MM = 1.3, 0.3
_MEMORY = 0.8  # The usual jump and scatter are running means with this memory.

PERSON_STATE = np.dtype(
    [
        ("has_shape", bool),
        ("was_fused", bool),
        ("shape_mm", float, (len(_POINTS), 3)),
        ("sigma_mm", float, len(_POINTS)),
        ("usual_jump_mm", float),
        ("usual_scatter_mm", float),
    ],
    align=True,
)


@compiled(error_model="numpy")
def is_another_person(
    state: Any,
    pose: np.ndarray,
    points_mm: np.ndarray,
    sigma_mm: np.ndarray,
    is_fused: bool,
    scatter_mm: float,
) -> bool:
    """Return whether this frame's face is not the last frame's, and remember it for the next.

    Args:
        state: A record of `PERSON_STATE`, which starts as zeros.
        pose: The head's (4, 4) pose.
        points_mm: The (68, 3) points.
        sigma_mm: Their deviations.
        is_fused: Whether an image took part. The shape also jumps when the light comes or goes.
        scatter_mm: The depth's mean distance from the learned surface, or 0 if that is unknown.
    """
    jump_mm = _jump_mm(state, pose, points_mm, sigma_mm)
    is_comparable = state.has_shape and is_fused == state.was_fused
    state.has_shape, state.was_fused = True, is_fused
    if not is_comparable:
        return False
    usual_jump_mm, usual_scatter_mm = state.usual_jump_mm, state.usual_scatter_mm
    state.usual_jump_mm = _MEMORY * usual_jump_mm + (1 - _MEMORY) * jump_mm
    if scatter_mm:
        memory = _MEMORY if usual_scatter_mm else 0.0
        state.usual_scatter_mm = memory * usual_scatter_mm + (1 - memory) * scatter_mm
    is_misfit = usual_scatter_mm > 0 and scatter_mm > _MISFIT_RATIO * usual_scatter_mm + _MISFIT_MM
    least_mm = _SMALL_JUMP_MM if is_misfit else _CLEAR_JUMP_MM
    return jump_mm > max(least_mm, _MIN_JUMP_RATIO * usual_jump_mm)


@compiled(error_model="numpy", no_cpython_wrapper=True)
def _jump_mm(state: Any, pose: np.ndarray, points_mm: np.ndarray, sigma_mm: np.ndarray) -> float:
    """Return the points' weighted mean step in the head's frame, less the step that they share."""
    steps_mm, weights = np.empty((len(_POINTS), 3)), np.empty(len(_POINTS))
    shared_mm, total, total_weight = np.zeros(3), 0.0, 0.0
    for k, n in enumerate(_POINTS):
        weights[k], state.sigma_mm[k] = 1 / max(sigma_mm[n], state.sigma_mm[k]), sigma_mm[n]
        total, total_weight = total + weights[k] ** 2, total_weight + weights[k]
        for i in range(3):
            at_mm = along_axis(pose, i, points_mm[n])
            steps_mm[k, i], state.shape_mm[k, i] = at_mm - state.shape_mm[k, i], at_mm
            shared_mm[i] += weights[k] ** 2 * steps_mm[k, i]
    jump_mm = 0.0
    for k in range(len(_POINTS)):
        for i in range(3):
            steps_mm[k, i] -= shared_mm[i] / total
        jump_mm += weights[k] * np.sqrt(dot(steps_mm[k], steps_mm[k]))
    return jump_mm / total_weight
