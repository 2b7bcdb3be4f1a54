"""Fits the tracker's face mesh to a scan, which gives every scan the same vertices."""

from typing import NamedTuple

import numpy as np

from depthmark.engine.core.types import DepthImage, Measurement
from depthmark.engine.head_fit.fitter import HeadFit
from depthmark.mesh import head_mesh_mm
from depthmark.scans.views import transformed


class MeasuredView(NamedTuple):
    """One rendered view of a scan, and the face that the landmarker measured in it."""

    to_camera: np.ndarray  # (4, 4), from the scan's own units and axes
    depth: DepthImage
    face: Measurement


def fit_mesh(views: list[MeasuredView], points: np.ndarray) -> np.ndarray:
    """Return the mesh's (V, 3) vertices in the scan's own units and axes.

    Args:
        views: Views from many sides, with the frontal one in the middle of the list.
        points: The (68, 3) landmarks that all the views agree on.
    """
    fit, front = HeadFit(None, keyframe_spacing=1), views[len(views) // 2]
    to_scan = np.linalg.inv(front.to_camera) @ front.face.pose
    for to_camera, depth, face in (front, *views, front, front):
        agreed = face._replace(points_mm=transformed(points, to_camera), pose=to_camera @ to_scan)
        coefficients = fit.update(agreed, depth).mesh_coefficients
    assert coefficients is not None
    return transformed(head_mesh_mm(coefficients), to_scan)
