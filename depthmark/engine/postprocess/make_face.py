"""Turns a measurement into the `Face` that users get."""

import math

import numpy as np

from depthmark.engine.core.camera_model import CameraModel, to_pixels
from depthmark.engine.core.types import Measurement
from depthmark.engine.core.view import along_axis, dot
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
    if scheme:
        points_mm = scheme.place(points_mm, pose[:3, :3] * measured.next_view.head_scale)
        sigma_mm, visible = sigma_mm[scheme.nearest] * scheme.sigma_gain, visible[scheme.nearest]
    points_px, in_camera_mm, in_head_mm = _coordinates(points_mm, pose, *camera)
    face = Face(
        face_id,
        measured.score,
        "fused" if measured.modality == "color_scaled" else measured.modality,
        in_camera_mm if is_metric else None,
        points_px,
        in_head_mm if is_metric else None,
        sigma_mm if is_metric else None,
        visible,
        Pose.from_matrix(pose.copy(), not is_metric),
        fitted.blendshapes,
        _distances_mm(measured) if is_metric else {},
        scheme.names if scheme else POINT_NAMES,
        action_units=fitted.action_units,
        mesh_coefficients=fitted.mesh_coefficients,
    )
    if measured.iris_mm is not None:
        face.iris_px, iris_mm, _ = _coordinates(measured.iris_mm, pose, *camera)
        face.iris_mm = iris_mm if is_metric else None
        face.gaze_by_eye, face.gaze = _gaze(measured.gaze_by_eye)
    return face


def _distances_mm(measured: Measurement) -> dict[str, float]:
    """Return the distances whose points are in sight. Only an image shows how open an eye is."""
    lengths_mm = _lengths_mm(measured.points_mm, measured.visible, _SPANS).tolist()
    distances_mm = {name: mm for name, mm in zip(DISTANCES, lengths_mm, strict=True) if mm >= 0}
    for name, is_measured in zip(_EYE_OPENINGS, measured.lids_measured, strict=True):
        if not is_measured:
            distances_mm.pop(name, None)
    return distances_mm


@compiled
def _coordinates(
    points_mm: np.ndarray,
    pose: np.ndarray,
    K: np.ndarray,
    distortion: np.ndarray,
    from_depth: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (N, 3) points as float32: in pixels, in the camera's frame and in the head's."""
    in_camera_mm = np.empty((len(points_mm), 3), np.float32)
    in_head_mm = np.empty((len(points_mm), 3), np.float32)
    for n in range(len(points_mm)):
        for i in range(3):
            in_camera_mm[n, i], in_head_mm[n, i] = (
                points_mm[n, i],
                along_axis(pose, i, points_mm[n]),
            )
    return to_pixels(points_mm, from_depth, K, distortion), in_camera_mm, in_head_mm


@compiled(error_model="numpy")
def _gaze(gaze_by_eye: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return both eyes' directions as float32, and the unit vector between those that are known."""
    by_eye, between, total = np.empty((2, 3), np.float32), np.empty(3, np.float32), np.zeros(3)
    for eye in range(2):
        for i in range(3):
            by_eye[eye, i] = gaze_by_eye[eye, i]
            total[i] += 0.0 if math.isnan(gaze_by_eye[eye, i]) else gaze_by_eye[eye, i]
    for i in range(3):
        between[i] = total[i] / np.sqrt(dot(total, total))
    return by_eye, between


@compiled
def _lengths_mm(points_mm: np.ndarray, visible: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Return the length of each of the (N, 4) spans, with -1 for one that has a hidden point."""
    lengths_mm = np.empty(len(spans), np.float32)
    for n in range(len(spans)):
        a, b, c, d = spans[n, 0], spans[n, 1], spans[n, 2], spans[n, 3]
        square = 0.0
        for i in range(3):
            square += (points_mm[a, i] + points_mm[b, i] - points_mm[c, i] - points_mm[d, i]) ** 2
        is_seen = visible[a] and visible[b] and visible[c] and visible[d]
        lengths_mm[n] = np.sqrt(square) / 2 if is_seen else -1
    return lengths_mm
