"""Turns a measurement into the `Face` that users get."""

import math
import operator

import numpy as np

from depthmark.engine.core.camera_model import CameraModel, to_pixels
from depthmark.engine.core.types import Measurement
from depthmark.engine.core.view import dot
from depthmark.engine.head_fit.fitter import Fitted
from depthmark.face import Face, Pose
from depthmark.models.scheme import Scheme
from depthmark.names import DISTANCES, POINT_NAMES
from depthmark.utils.compiled import compiled

_SPANS = np.array(list(DISTANCES.values()))
_EYE_OPENINGS = ("right_eye_opening", "left_eye_opening")


def make_face(
    face_id: int, measured: Measurement, fitted: Fitted, camera: CameraModel, scheme: Scheme | None
) -> Face:
    """Return the face as users get it, without whatever was not measured.

    Args:
        face_id: The track's id.
        measured: The face in the depth camera's frame.
        fitted: What the head model's fit found.
        camera: The camera whose pixels are reported.
        scheme: The user's own points, if the weights were fine-tuned for them.
    """
    points_mm, sigma_mm, visible = measured.points_mm, measured.total_sigma_mm, measured.visible
    is_metric, pose = measured.modality != "color", measured.pose
    distances_mm = _distances_mm(measured) if is_metric else {}
    if scheme:
        points_mm = scheme.place(points_mm, pose[:3, :3] * measured.next_view.head_scale)
        sigma_mm, visible = sigma_mm[scheme.nearest] * scheme.sigma_gain, visible[scheme.nearest]
    face = Face(
        id=face_id,
        score=measured.score,
        route="fused" if measured.modality == "color_scaled" else measured.modality,
        points_mm=points_mm.astype(np.float32) if is_metric else None,
        points_px=to_pixels(points_mm, camera.from_depth, camera.K, camera.distortion),
        points_head_mm=_to_head(points_mm, pose) if is_metric else None,
        sigma_mm=sigma_mm if is_metric else None,
        visible=visible,
        pose=Pose.from_matrix(pose.copy(), assumed=not is_metric),
        blendshapes=fitted.blendshapes,
        distances_mm=distances_mm,
        names=scheme.names if scheme else POINT_NAMES,
        action_units=fitted.action_units,
        mesh_coefficients=fitted.mesh_coefficients,
    )
    if measured.iris_mm is not None and measured.gaze_by_eye is not None:
        face.iris_px = to_pixels(measured.iris_mm, camera.from_depth, camera.K, camera.distortion)
        face.iris_mm = measured.iris_mm.astype(np.float32) if is_metric else None
        face.gaze_by_eye = measured.gaze_by_eye.astype(np.float32)
        face.gaze = _mean_direction(face.gaze_by_eye)
    return face


def _distances_mm(measured: Measurement) -> dict[str, float]:
    """Return the distances whose points are in sight. Only an image shows how open an eye is."""
    lengths_mm = _lengths_mm(measured.points_mm, measured.visible, _SPANS).tolist()
    distances_mm = {name: mm for name, mm in zip(DISTANCES, lengths_mm, strict=True) if mm >= 0}
    for name, is_measured in zip(_EYE_OPENINGS, measured.lids_measured, strict=True):
        if not is_measured:
            distances_mm.pop(name, None)
    return distances_mm


def _mean_direction(directions: np.ndarray) -> np.ndarray:
    """Return the unit vector between the two eyes' directions, or the one that is not NaN."""
    right, left = directions.tolist()
    if math.isnan(right[0] + left[0]):
        return directions[int(math.isnan(right[0]))].copy()
    x, y, z = map(operator.add, right, left)
    length = math.hypot(x, y, z)
    return np.array((x / length, y / length, z / length), np.float32)


@compiled
def _to_head(points_mm: np.ndarray, pose: np.ndarray) -> np.ndarray:
    """Return (N, 3) points of the camera's frame in the head's frame."""
    in_head_mm = np.empty(points_mm.shape, np.float32)
    for axis in range(3):
        origin_mm = dot(pose[:, axis], pose[:, 3])
        for n, point in enumerate(points_mm):
            in_head_mm[n, axis] = dot(pose[:, axis], point) - origin_mm
    return in_head_mm


@compiled
def _lengths_mm(points_mm: np.ndarray, visible: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return the length of each of the (N, 4) spans, with -1 for one that has a hidden point."""
    lengths_mm = np.full(len(spans), -1, np.float32)
    for n, (a, b, c, d) in enumerate(spans):
        if visible[a] and visible[b] and visible[c] and visible[d]:
            twice_mm = points_mm[a] + points_mm[b] - points_mm[c] - points_mm[d]
            lengths_mm[n] = np.sqrt(dot(twice_mm, twice_mm)) / 2
    return lengths_mm
