"""Draws a result on its frame."""

import cv2
import numpy as np

from depthmark.engine.color.crop import assumed_intrinsics, color_camera_model
from depthmark.engine.core.camera_model import CameraModel, to_pixels
from depthmark.face import Face, Result
from depthmark.frame import Frame

VISIBLE_RGB, HIDDEN_RGB = (40, 255, 80), (255, 60, 60)
_AXES_RGB = ((255, 70, 70), (70, 220, 70), (80, 130, 255))
_AXES_MM = np.array(
    [(0, 0, 0, 1), (60, 0, 0, 1), (0, 60, 0, 1), (0, 0, -60, 1.0)]
)  # z to the front
_SUBPIXEL_BITS = 4
_MIN_WIDTH_PX = 640


def depth_colors(depth: np.ndarray) -> np.ndarray:
    """RGB, from near to far, and black where there is no reading."""
    is_known, some = np.isfinite(depth) & (depth > 0), depth[::8, ::8]
    some = some[np.isfinite(some) & (some > 0)]
    near, far = np.percentile(some, (1, 90)) if len(some) else (0, 1)
    levels = (255 * (far - np.where(is_known, depth, far)) / max(far - near, 1e-9)).clip(0, 255)
    colors = cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_CIVIDIS)
    return colors[..., ::-1] * is_known[..., None]


def _picture(frame: Frame) -> np.ndarray:
    """The image that `points_px` are in."""
    if frame.color is not None:
        return frame.color
    if frame.infrared is not None:
        gain = 255 / max(np.percentile(frame.infrared[::8, ::8], 99.5), 1)
        return cv2.cvtColor(cv2.convertScaleAbs(frame.infrared, alpha=gain), cv2.COLOR_GRAY2RGB)
    return depth_colors(frame.first_image)


def draw(frame: Frame, result: Result, most_width_px: int = 1920) -> np.ndarray:
    """RGB: the points, the head's axes and the id. A small frame is enlarged."""
    picture = _picture(frame)
    camera = color_camera_model(
        frame, assumed_intrinsics(picture.shape) if frame.K is None else frame.K
    )
    zoom = min(-(-_MIN_WIDTH_PX // max(picture.shape)), most_width_px / max(picture.shape))
    picture = cv2.resize(picture, None, fx=zoom, fy=zoom)
    for face in result.faces:
        _draw_face(picture, face, camera, zoom)
    return picture


def _draw_face(picture: np.ndarray, face: Face, camera: CameraModel, zoom: float) -> None:
    def fixed(pixels: np.ndarray) -> list[list[int]]:
        enlarged = np.nan_to_num((pixels + 0.5) * zoom - 0.5).clip(-1e5, 1e5)
        return (enlarged * 2**_SUBPIXEL_BITS).round().astype(int).tolist()

    style, width_px = (cv2.LINE_AA, _SUBPIXEL_BITS), np.ptp(face.points_px, axis=0).max() * zoom
    ends_mm = np.ascontiguousarray((_AXES_MM @ face.pose.matrix.T)[:, :3])
    origin, *ends = fixed(to_pixels(ends_mm, camera.from_depth, camera.K, camera.distortion))
    for end, color in zip(ends, _AXES_RGB, strict=True):
        cv2.line(picture, origin, end, color, 1 + int(width_px / 300), *style)
    radius = round(max(width_px / 100, 1) * 2**_SUBPIXEL_BITS)
    for centre, is_visible in zip(fixed(face.points_px), face.visible, strict=True):
        cv2.circle(picture, centre, radius, VISIBLE_RGB if is_visible else HIDDEN_RGB, -1, *style)
    left, top = np.array(fixed(face.points_px)).min(axis=0) >> _SUBPIXEL_BITS
    place = (max(int(left), 2), max(int(top) - 12, 14))
    cv2.putText(
        picture, f"{face.id} {face.route}", place, cv2.FONT_HERSHEY_SIMPLEX, 0.5, VISIBLE_RGB
    )
