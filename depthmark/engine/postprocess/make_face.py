"""Turns a measurement into the `Face` that users get."""

import numpy as np

from depthmark.engine.core.camera_model import CameraModel, to_pixels
from depthmark.engine.core.types import Measurement
from depthmark.engine.core.view import dot
from depthmark.engine.postprocess.blendshapes import split_left_right, to_blendshapes
from depthmark.face import Face, Pose
from depthmark.models.scheme import Scheme
from depthmark.names import DISTANCES, POINT_NAMES
from depthmark.utils.compiled import compiled

_SPANS = np.array(list(DISTANCES.values()))


def make_face(
    face_id: int, measured: Measurement, camera: CameraModel, scheme: Scheme | None
) -> Face:
    points_mm, sigma_mm, visible = measured.points_mm, measured.total_sigma_mm, measured.visible
    is_metric, pose = measured.modality != "color", measured.pose
    distances_mm = {}
    if is_metric:
        lengths_mm = _lengths_mm(points_mm, visible, _SPANS).tolist()
        distances_mm = {name: mm for name, mm in zip(DISTANCES, lengths_mm, strict=True) if mm >= 0}
    in_head_mm, head_scale = _to_head(points_mm, pose), measured.next_view.head_scale
    expression = split_left_right(measured.expression, in_head_mm, visible, head_scale)
    blendshapes = to_blendshapes(expression, visible, not measured.is_shaped_by_image)
    if scheme:
        points_mm = scheme.place(points_mm, pose[:3, :3] * head_scale)
        in_head_mm = _to_head(points_mm, pose)
        sigma_mm, visible = sigma_mm[scheme.nearest] * scheme.sigma_gain, visible[scheme.nearest]
    return Face(
        id=face_id,
        score=measured.score,
        route="fused" if measured.modality == "color_scaled" else measured.modality,
        points_mm=points_mm.astype(np.float32) if is_metric else None,
        points_px=to_pixels(points_mm, camera.from_depth, camera.K, camera.distortion),
        points_head_mm=in_head_mm if is_metric else None,
        sigma_mm=sigma_mm if is_metric else None,
        visible=visible,
        pose=Pose.from_matrix(pose.copy(), assumed=not is_metric),
        blendshapes=blendshapes,
        distances_mm=distances_mm,
        names=scheme.names if scheme else POINT_NAMES,
    )


@compiled
def _to_head(points_mm: np.ndarray, pose: np.ndarray) -> np.ndarray:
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
