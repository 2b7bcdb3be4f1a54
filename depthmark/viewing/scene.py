"""Describes one frame for the live page: its image, its point cloud, and the faces in both."""

import base64
import math
from typing import Any

import cv2
import numpy as np

from depthmark.engine.core.camera_model import undistort_depth
from depthmark.face import Face, Result
from depthmark.frame import Frame
from depthmark.geometry import project
from depthmark.viewing.advice import is_dark
from depthmark.viewing.drawing import (
    FACE_CENTRE_MM,
    axes_mm,
    gaze_mm,
    gaze_px,
    image_of,
    to_image,
)

_MAX_IMAGE_PX = 1280
_MAX_CLOUD_POINTS = 20_000
_MAX_RANGE_MM = 4000
_HEAD_RADIUS_MM = 190  # The cloud around a face reaches this far.
_CLOUD_UNIT_MM = 0.25  # Points are sent as int16, in this unit.


def describe_image(frame: Frame, result: Result, chosen: Face | None) -> dict[str, Any]:
    """Return the frame's image as a JPEG, and what is drawn over it in the frame's own pixels."""
    image = image_of(frame)
    size_px = image.shape[1::-1]
    if (zoom := _MAX_IMAGE_PX / max(size_px)) < 1:
        image = cv2.resize(image, [max(round(side * zoom), 1) for side in size_px])
    mesh_mm = chosen.mesh_mm if chosen else None
    faces = [
        {
            "id": face.id,
            "points": _rounded(face.points_px),
            "visible": face.visible.tolist(),
            "axes": _rounded(to_image(frame, axes_mm(face))),
            "gaze": _rounded(gaze_px(frame, face)),
        }
        for face in result.faces
    ]
    return {
        "jpeg": encode_image(cv2.cvtColor(image, cv2.COLOR_RGB2BGR), ".jpg"),
        "size_px": size_px,
        "faces": faces,
        "mesh": None if mesh_mm is None else _rounded(to_image(frame, mesh_mm)),
    }


def describe_cloud(frame: Frame, chosen: Face | None) -> dict[str, Any] | None:
    """Return the depth around the chosen face, or else all of it, as coloured points.

    Everything is in mm along the camera's axes, from the point that the 3D view turns about: the
    middle of the face, or of the scene. The result is None if the frame has no depth readings.
    """
    if frame.depth is None or frame.K is None or frame.depth_scale is None:
        return None
    face = chosen if chosen and chosen.points_mm is not None else None
    centre_mm = (face.pose.matrix @ FACE_CENTRE_MM)[:3] if face else None
    points_mm, step_px = _points_around(frame, centre_mm)
    if not len(points_mm):
        return None
    radius_mm: float = _HEAD_RADIUS_MM
    if centre_mm is None:
        centre_mm = np.median(points_mm, axis=0)
        radius_mm = max(np.percentile(np.abs(points_mm - centre_mm), 95), radius_mm)
    units = ((points_mm - centre_mm) / _CLOUD_UNIT_MM).round().clip(-(2**15), 2**15 - 1)
    cloud = {
        "xyz": base64.b64encode(units.astype("<i2").tobytes()).decode(),
        "rgb": base64.b64encode(_colors(frame, points_mm).tobytes()).decode(),
        "unit_mm": _CLOUD_UNIT_MM,
        "radius_mm": float(radius_mm),
        "spacing_mm": float(step_px * centre_mm[2] / frame.K[0, 0]),
    }
    if face is None or face.points_mm is None:
        return cloud
    mesh_mm = face.mesh_mm
    marks = {
        "points": _rounded(face.points_mm - centre_mm),
        "visible": face.visible.tolist(),
        "axes": _rounded(axes_mm(face) - centre_mm),
        "gaze": _rounded(gaze_mm(face) - centre_mm),
    }
    return cloud | {
        "face": marks,
        "mesh": None if mesh_mm is None else _rounded(mesh_mm - centre_mm),
    }


def encode_image(image: np.ndarray, suffix: str) -> str:
    """Return a grey or BGR image in base64, in the file format that `suffix` names."""
    options = [cv2.IMWRITE_JPEG_QUALITY, 85] if suffix == ".jpg" else []
    return base64.b64encode(cv2.imencode(suffix, image, options)[1].tobytes()).decode()


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values, np.float32).round(1)


def _points_around(frame: Frame, centre_mm: np.ndarray | None) -> tuple[np.ndarray, int]:
    """Return (N, 3) points near a centre, or everywhere, and the step between their pixels."""
    assert frame.depth is not None and frame.K is not None and frame.depth_scale is not None
    depth, K = undistort_depth(frame.depth, frame.K, frame.depth_distortion)
    size_px = depth.shape[::-1]
    box_px = np.array([(0, 0), size_px])
    if centre_mm is not None:
        corners_mm = centre_mm + np.outer((-1, 1), (_HEAD_RADIUS_MM, _HEAD_RADIUS_MM, 0))
        box_px = project(corners_mm, K).clip(0, size_px).astype(int)
    step = max(math.ceil(math.sqrt(np.ptp(box_px, axis=0).prod() / _MAX_CLOUD_POINTS)), 1)
    (left, top), (right, bottom) = box_px // step * step  # A fixed grid does not shimmer.
    z_mm = depth[top:bottom:step, left:right:step] * (frame.depth_scale * 1000)
    rows, columns = known = np.nonzero((z_mm > 0) & (z_mm < _MAX_RANGE_MM))
    pixels = np.c_[left + columns * step, top + rows * step, np.ones(len(rows))]
    points_mm = pixels @ np.linalg.inv(K).T * z_mm[known][:, None]
    if centre_mm is not None:
        points_mm = points_mm[np.abs(points_mm[:, 2] - centre_mm[2]) < _HEAD_RADIUS_MM]
    return points_mm, step


def _colors(frame: Frame, points_mm: np.ndarray) -> np.ndarray:
    """Return each point's RGB from the colour image, or else a grey that is lighter if near."""
    if frame.color is None or is_dark(frame.color):
        greys = np.interp(points_mm[:, 2], np.percentile(points_mm[:, 2], (0, 90)), (210, 50))
        return np.repeat(greys.astype(np.uint8)[:, None], 3, axis=1)
    last_px = np.array(frame.color.shape[1::-1]) - 1
    columns, rows = np.nan_to_num(to_image(frame, points_mm)).round().clip(0, last_px).astype(int).T
    return frame.color[rows, columns]
