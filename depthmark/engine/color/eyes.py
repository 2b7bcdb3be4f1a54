"""Measure each eye again from a close window of its own: its lids, brow, iris and gaze."""

import numpy as np

from depthmark.engine.color.crop import cut_windows
from depthmark.engine.core.batching import Network, Outputs, Task, infer
from depthmark.engine.core.types import CameraImage
from depthmark.engine.core.view import CropView, look_at_rotation, unproject
from depthmark.models.spec import (
    BROW_POINTS,
    EYE_POINTS,
    EYE_WINDOW_PITCH_MM,
    EYE_WINDOW_PX,
    EYE_WINDOW_RISE_MM,
)
from depthmark.utils.compiled import compiled

_SIDE_POINTS = np.c_[EYE_POINTS, BROW_POINTS]
# The landmarker sees both sides and evens them out, which its own sigma does not know of. So its
# deviation counts so many times as large, on the lids and on the brow.
_LANDMARKER_DOUBT = np.repeat([6.0, 4.0], [EYE_POINTS.shape[1], BROW_POINTS.shape[1]])
_MAX_DEVIATIONS = np.float32(4)
_MAX_GAZE_SINE = 0.98


def measure_eyes(
    network: Network,
    image: CameraImage,
    view: CropView,
    estimate: Outputs,
    mirrored: bool,
    moves_points: bool,
) -> Task[None]:
    """Add "iris_mm" and "gaze_by_eye" to the landmarker's estimate, in the camera's frame.

    Args:
        network: The eye network.
        image: The image that shows the face.
        view: The view that the estimate holds in.
        estimate: The landmarker's outputs, which are changed in place.
        mirrored: Whether the landmarker saw the mirror image of that view.
        moves_points: Whether to refine the points and sigmas of the lids and the brows too.
    """
    centres_mm = _window_centres_mm(estimate["points"])
    in_view_mm = centres_mm * (-1, 1) if mirrored else centres_mm
    windows = cut_windows(image, view, in_view_mm, EYE_WINDOW_PX, EYE_WINDOW_PITCH_MM)
    directions = _prepare(windows, estimate["axes"], mirrored)
    seen = yield from infer(network, windows[None], directions)
    estimate["iris_mm"], estimate["gaze_by_eye"] = _merge(
        estimate["points"],
        estimate["log_sigma"],
        estimate["visible_logit"],
        seen["points"],
        seen["log_sigma"],
        seen["gaze"],
        seen["iris_logit"],
        centres_mm,
        moves_points,
        *view,
    )


@compiled(fastmath=True)
def standardise(window: np.ndarray) -> None:
    """Turn a float32 window into deviations from its mean, so that no camera's gain shows."""
    flat, total, squares = window.ravel(), 0.0, 0.0
    for i in range(len(flat)):
        total += flat[i]
        squares += np.float64(flat[i]) * flat[i]
    mean = total / len(flat)
    deviation = np.sqrt(max(squares / len(flat) - mean * mean, 0))
    gain, offset = np.float32(1 / (deviation + 0.02 * mean + 0.5)), np.float32(mean)
    for i in range(len(flat)):
        flat[i] = min(max((flat[i] - offset) * gain, -_MAX_DEVIATIONS), _MAX_DEVIATIONS)


@compiled
def _window_centres_mm(points: np.ndarray) -> np.ndarray:
    centres_mm = np.empty((2, 2))
    for eye in range(2):
        outer, inner = points[0, EYE_POINTS[eye, 0]], points[0, EYE_POINTS[eye, 3]]
        centres_mm[eye, 0] = (outer[0] + inner[0]) / 2
        centres_mm[eye, 1] = (outer[1] + inner[1]) / 2 - EYE_WINDOW_RISE_MM
    return centres_mm


@compiled
def _prepare(windows: np.ndarray, axes: np.ndarray, mirrored: bool) -> np.ndarray:
    """Make both windows look like a right eye's, and return the head's direction in each."""
    for eye in range(2):
        standardise(windows[eye])
    for y in range(EYE_WINDOW_PX):
        row = windows[0 if mirrored else 1, y]
        for i in range(EYE_WINDOW_PX // 2):
            row[i], row[EYE_WINDOW_PX - 1 - i] = row[EYE_WINDOW_PX - 1 - i], row[i]
    right, down = axes[0, 0], axes[0, 1]
    directions = np.empty((1, 4, 1, 1), np.float32)
    for eye in range(2):
        directions[0, 2 * eye, 0, 0] = (right[2] * down[1] - right[1] * down[2]) * (1 - 2 * eye)
        directions[0, 2 * eye + 1, 0, 0] = right[0] * down[2] - right[2] * down[0]
    return directions


@compiled(error_model="numpy")
def _merge(
    points: np.ndarray,
    log_sigma: np.ndarray,
    visible_logit: np.ndarray,
    eye_points: np.ndarray,
    eye_log_sigma: np.ndarray,
    gaze: np.ndarray,
    iris_logit: np.ndarray,
    centres_mm: np.ndarray,
    moves_points: bool,
    rotation: np.ndarray,
    distance_mm: float,
    head_scale: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Join the two networks' points by inverse-variance weighting, in place.

    Return the (2, 3) irises and gaze directions in the camera's frame, with NaN for an eye that is
    shut or hidden. The other arrays are the networks' outputs, with their batch axis.
    """
    irises, gaze_by_eye = np.empty((2, 3), np.float32), np.empty((2, 3))
    for eye in range(2):
        side = 1 - 2 * eye
        for k in range(_SIDE_POINTS.shape[1] if moves_points else 0):
            n = _SIDE_POINTS[eye, k]
            ratio = np.exp(eye_log_sigma[0, eye, k] - log_sigma[0, n]) / _LANDMARKER_DOUBT[k]
            share = 1 / (1 + ratio * ratio)
            points[0, n, 0] += share * (
                centres_mm[eye, 0] + side * eye_points[0, eye, k, 0] - points[0, n, 0]
            )
            points[0, n, 1] += share * (
                centres_mm[eye, 1] + eye_points[0, eye, k, 1] - points[0, n, 1]
            )
            log_sigma[0, n] += share * (eye_log_sigma[0, eye, k] - log_sigma[0, n])
        irises[eye, 0] = centres_mm[eye, 0] + side * eye_points[0, eye, -1, 0]
        irises[eye, 1] = centres_mm[eye, 1] + eye_points[0, eye, -1, 1]
        irises[eye, 2] = (points[0, EYE_POINTS[eye, 1], 2] + points[0, EYE_POINTS[eye, 4], 2]) / 2
    irises_mm = unproject(irises, rotation, distance_mm, head_scale)
    for eye in range(2):
        lids_logit = visible_logit[0, EYE_POINTS[eye, 1]] + visible_logit[0, EYE_POINTS[eye, 4]]
        # The network gives the gaze against the line of sight to this eye.
        sight = look_at_rotation(irises_mm[eye], rotation[1])
        x, y = gaze[0, eye, 0] * (1 - 2 * eye), gaze[0, eye, 1]
        shrink = _MAX_GAZE_SINE / max(np.sqrt(x * x + y * y), _MAX_GAZE_SINE)
        x, y = x * shrink, y * shrink
        is_seen = iris_logit[0, eye] > 0 and lids_logit > 0
        for i in range(3):
            along = x * sight[0, i] + y * sight[1, i] - np.sqrt(1 - x * x - y * y) * sight[2, i]
            gaze_by_eye[eye, i] = along if is_seen else np.nan
            irises_mm[eye, i] = irises_mm[eye, i] if is_seen else np.nan
    return irises_mm, gaze_by_eye
