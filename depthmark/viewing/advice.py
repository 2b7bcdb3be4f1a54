"""Tells the operator, in words, how to place the person better, and why something is missing."""

import cv2
import numpy as np

from depthmark.engine.core.camera_model import undistort_depth
from depthmark.face import Face
from depthmark.frame import Frame
from depthmark.geometry import project

_MIN_RANGE_MM, _MAX_RANGE_MM = 200, 1500  # The depth route works between these.
_MAX_BLIND_RANGE_MM = 600  # No common depth camera is blind further out than this.
_MIN_FACE_PX = 60  # The colour route loses faces that are under 40 px wide.
_MIN_GREY = 45  # This is for the brightest tenth of the pixels, so that dark skin passes.
_MIN_DEPTH_FRACTION = 0.3
_MIN_VISIBLE_FRACTION = 0.6
_FACE_CORNERS_MM = np.array([(-35, 0, 0, 1), (35, 70, 0, 1.0)])  # These are in the head's frame.


def advise(frame: Frame, face: Face | None, uses_depth: bool = True) -> list[str]:
    """Return what is wrong with a frame as sentences, the most pressing first.

    Args:
        frame: The frame that is shown.
        face: The chosen face in it, or None if no face was found.
        uses_depth: False if the engine was told to ignore depth.
    """
    has_depth = uses_depth and frame.depth is not None
    if face is None:
        advice = [_about_empty_scene(frame) if has_depth else "", _about_light(frame, None)]
    else:
        advice = [
            _about_range(frame, face, has_depth),
            _about_framing(frame, face),
            _about_light(frame, face),
        ]
    return [sentence for sentence in advice if sentence]


def is_dark(pixels: np.ndarray) -> bool:
    """Return whether RGB pixels, of shape (H, W, 3), are too dark to show a face."""
    step = max(pixels.shape[:2]) // 64 + 1
    some = np.ascontiguousarray(pixels[::step, ::step])
    return bool(some.size and np.percentile(cv2.cvtColor(some, cv2.COLOR_RGB2GRAY), 90) < _MIN_GREY)


def _about_range(frame: Frame, face: Face, has_depth: bool) -> str:
    range_mm = float(np.linalg.norm(face.pose.position_mm))
    if face.points_mm is not None:
        if range_mm < _MIN_RANGE_MM:
            return f"Too near: move back to at least {_MIN_RANGE_MM / 1000:g} m."
        if range_mm > _MAX_RANGE_MM:
            return f"Too far for exact millimetres: come within {_MAX_RANGE_MM / 1000:g} m."
        return ""
    if not has_depth:
        is_small = np.ptp(face.points_px, axis=0).max() < _MIN_FACE_PX
        return "Too far: the face is small in the image, so come nearer." if is_small else ""
    if range_mm > _MAX_RANGE_MM:
        return f"Too far for millimetres: come within {_MAX_RANGE_MM / 1000:g} m."
    assert frame.depth is not None and frame.K is not None
    depth, K = undistort_depth(frame.depth, frame.K, frame.depth_distortion)
    corners_px = project((_FACE_CORNERS_MM @ face.pose.matrix.T)[:, :3], K)
    if len(_readings(depth, corners_px)) and range_mm > _MIN_RANGE_MM:
        return "There are no millimetres, as the depth here is not a real face's. Is it a picture?"
    if range_mm < _MAX_BLIND_RANGE_MM:
        return "Too near for the camera to measure depth, so there are no millimetres: move back."
    return "The camera measures no depth on the face, so there are no millimetres: come nearer."


def _about_empty_scene(frame: Frame) -> str:
    assert frame.depth is not None and frame.depth_scale is not None
    middle_px = np.outer((0.3, 0.7), frame.depth.shape[::-1])
    readings_mm = _readings(frame.depth, middle_px) * (frame.depth_scale * 1000)
    if not len(readings_mm):
        return "The middle of the image has no depth: whatever is there is too near or too far."
    if np.median(readings_mm) < _MIN_RANGE_MM:
        return f"Too near: move back to at least {_MIN_RANGE_MM / 1000:g} m."
    if (nearest_mm := np.percentile(readings_mm, 5)) > _MAX_RANGE_MM:
        return f"Too far: the nearest thing in the middle is {nearest_mm / 1000:.1f} m away."
    return ""


def _about_framing(frame: Frame, face: Face) -> str:
    height, width = (frame.first_image if frame.color is None else frame.color).shape[:2]
    if ((face.points_px < -0.5) | (face.points_px > (width - 0.5, height - 0.5))).any():
        return "The face is partly out of the frame: move it towards the middle, or further back."
    if face.visible.mean() < _MIN_VISIBLE_FRACTION:
        return "Much of the face is covered or turned away, so the red points are only inferred."
    return ""


def _about_light(frame: Frame, face: Face | None) -> str:
    if frame.color is None:
        return ""
    if not is_dark(frame.color if face is None else _region(frame.color, face.points_px)):
        return ""
    if face and face.route == "depth":
        return "Too dark: add light. Depth alone hardly sees the eyelids and the brows."
    return "Too dark: add light."


def _readings(depth: np.ndarray, points_px: np.ndarray) -> np.ndarray:
    """Return the readings in the box around some points, or none if it is mostly holes."""
    region = _region(depth, points_px)[::2, ::2]
    readings = region[np.isfinite(region) & (region > 0)]
    return readings if len(readings) >= _MIN_DEPTH_FRACTION * region.size else readings[:0]


def _region(image: np.ndarray, points_px: np.ndarray) -> np.ndarray:
    inside_px = np.nan_to_num(points_px).clip(0, image.shape[1::-1]).astype(int)
    (left, top), (right, bottom) = inside_px.min(axis=0), inside_px.max(axis=0)
    return image[top : bottom + 1, left : right + 1]
