"""Says truly what is seen of a face: which points lie in the frame, and how likely all are good.

A face's points are good if points 17-67 are within `GOOD_WITHIN_MM` of the truth on average,
across the line of sight and on a head of average size. `depthmark.training.score` fits the
logistic regression that gives the probability of that, for each modality.
"""

import json
import math
from functools import cache

import numpy as np

from depthmark.engine.color.crop import face_region
from depthmark.engine.color.lighting import is_dark
from depthmark.engine.core.camera_model import IDENTITY, NO_DISTORTION, to_pixels
from depthmark.engine.core.types import Measurement, SensorData
from depthmark.engine.tracking.image_scaling import has_surface_under
from depthmark.engine.tracking.image_views import lit_image, usable_views
from depthmark.models.spec import JAW, WEIGHTS_DIR
from depthmark.utils.compiled import compiled

GOOD_WITHIN_MM = 3.5
AVERAGE_EYE_SPAN_MM = 90.0  # It gives a photo's errors their size in millimetres.
SCORE_FILE = WEIGHTS_DIR / "score.json"
# A network draws a point that is just outside the frame inwards, so this band counts as outside.
_EDGE_MM, _EDGE_SIGMAS = 2.0, 2.0
_FIRST_INNER = JAW.stop
_MIN_DISPUTED_SCORES = {"depth": 0.5, "color": 0.8}
_SURE_PRESENCE, _POOR_SCORE = 0.998, 0.3

# What a camera sees: the fields of its `CameraModel`, and then its image's height and width.
type _Frustum = tuple[np.ndarray, np.ndarray, np.ndarray, tuple[int, ...]]


@cache
def _coefficients() -> dict[str, list[float]]:
    by_modality = json.loads(SCORE_FILE.read_bytes())["coefficients"]
    return by_modality | {"color_scaled": by_modality["color"]}


def assess(face: Measurement, sensors: SensorData) -> Measurement:
    """Return the face with its calibrated `score`, and with no point outside the frame visible."""
    visible, log_sigma, hidden = score_features(face, sensors)
    constant, per_log_sigma, per_hidden = _coefficients()[face.modality]
    logit = constant + per_log_sigma * log_sigma + per_hidden * hidden
    return face._replace(score=0.5 + 0.5 * math.tanh(logit / 2), visible=visible)


def is_convincing(face: Measurement, sensors: SensorData) -> bool:
    """Return whether a new face may start a track, given what the other sensor has there.

    Clutter can look like a face to one sensor, but seldom like a clear one. So a face needs a good
    score if the other sensor has a view of its place, and could not confirm it.
    """
    if face.modality == "depth":
        regions = (face_region(image, view) for image, view in usable_views(sensors, face))
        is_disputed = not all(map(is_dark, regions))
    elif face.modality == "color":
        is_disputed = sensors.depth is not None and has_surface_under(face, sensors.depth)
    else:
        return True
    return not is_disputed or assess(face, sensors).score > _MIN_DISPUTED_SCORES[face.modality]


def is_barely_a_face(face: Measurement, sensors: SensorData) -> bool:
    """Return whether the landmarker is unsure of a new face and of its points, as on a drawing."""
    return face.score < _SURE_PRESENCE and assess(face, sensors).score < _POOR_SCORE


def score_features(face: Measurement, sensors: SensorData) -> tuple[np.ndarray, float, float]:
    """Return what the score is made from.

    Returns:
        `face.visible` less the points outside the frame of a sensor that measured the face, the
        logarithm of the inner points' mean sigma, and the fraction of them that is hidden.
    """
    frustums: list[_Frustum] = []
    if (depth := sensors.depth) is not None and not face.is_shaped_by_image:
        frustums.append((depth.K, NO_DISTORTION, IDENTITY, depth.readings.shape))
    if face.modality != "depth":
        pixels, camera = lit_image(sensors)
        frustums.append((*camera, pixels.shape[:2]))
    head_scale = face.next_view.head_scale
    return _features(
        face.points_mm, face.sigma_mm, face.visible, head_scale, frustums[0], frustums[-1]
    )


@compiled(error_model="numpy")
def _features(
    points_mm: np.ndarray,
    sigma_mm: np.ndarray,
    visible: np.ndarray,
    head_scale: float,
    first: _Frustum,
    second: _Frustum,
) -> tuple[np.ndarray, float, float]:
    """Take two frustums even for one sensor, so that numba compiles this only once."""
    visible = visible.copy()
    _hide_outside(visible, points_mm, sigma_mm, first)
    _hide_outside(visible, points_mm, sigma_mm, second)
    total_mm, hidden, count = 0.0, 0, len(visible) - _FIRST_INNER
    for n in range(_FIRST_INNER, len(visible)):
        total_mm += sigma_mm[n]
        hidden += not visible[n]
    return visible, math.log(total_mm / (count * head_scale)), hidden / count


@compiled(error_model="numpy")
def _hide_outside(
    visible: np.ndarray, points_mm: np.ndarray, sigma_mm: np.ndarray, frustum: _Frustum
) -> None:
    """Clear `visible` for those of the (N, 3) points that do not project well into the image."""
    K, distortion, from_depth, (height, width) = frustum
    pixels = to_pixels(points_mm, from_depth, K, distortion)
    for n in range(len(pixels)):
        edge_px = (_EDGE_MM + _EDGE_SIGMAS * sigma_mm[n]) * K[0, 0] / abs(points_mm[n, 2])
        x, y = pixels[n, 0], pixels[n, 1]
        visible[n] &= edge_px <= x <= width - 1 - edge_px and edge_px <= y <= height - 1 - edge_px
