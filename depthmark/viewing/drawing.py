"""Places a face's axes and gaze in its frame's image, and draws a result for the overlay video."""

import cv2
import numpy as np

from depthmark.engine.color.crop import assumed_intrinsics, color_camera_model
from depthmark.engine.core.camera_model import to_pixels
from depthmark.face import Face, Result
from depthmark.frame import Frame

VISIBLE_RGB, HIDDEN_RGB, GAZE_RGB = (40, 255, 80), (255, 60, 60), (255, 224, 0)
_AXES_RGB = ((255, 70, 70), (70, 220, 70), (80, 130, 255))

# These points are in the head's frame. The z axis is drawn out of the face, where it can be seen.
FACE_CENTRE_MM = np.array([0, 35, 0, 1])
_AXES_MM = np.array([(0, 0, 0, 1), (60, 0, 0, 1), (0, 60, 0, 1), (0, 0, -60, 1.0)])
_EYES_MM = np.array([(-32, 0, -8, 1), (32, 0, -8, 1.0)])

_GAZE_LENGTH_MM = 80
_SUBPIXEL_BITS = 4
_MIN_WIDTH_PX = 640


def depth_colors(depth: np.ndarray) -> np.ndarray:
    """Return a depth image in RGB, yellow where near, blue where far, and black where unknown."""
    is_known, some = np.isfinite(depth) & (depth > 0), depth[::8, ::8]
    some = some[np.isfinite(some) & (some > 0)]
    near, far = np.percentile(some, (1, 90)) if len(some) else (0, 1)
    levels = (255 * (far - np.where(is_known, depth, far)) / max(far - near, 1e-9)).clip(0, 255)
    colors = cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_CIVIDIS)
    return colors[..., ::-1] * is_known[..., None]


def image_of(frame: Frame) -> np.ndarray:
    """Return, in RGB, the frame's image that `Face.points_px` refers to."""
    if frame.color is not None:
        return frame.color
    if frame.infrared is not None:
        gain = 255 / max(np.percentile(frame.infrared[::8, ::8], 99.5), 1)
        return cv2.cvtColor(cv2.convertScaleAbs(frame.infrared, alpha=gain), cv2.COLOR_GRAY2RGB)
    return depth_colors(frame.first_image)


def to_image(frame: Frame, points_mm: np.ndarray) -> np.ndarray:
    """Project (N, 3) points from the camera's frame into the pixels of `image_of(frame)`."""
    shape = (frame.first_image if frame.color is None else frame.color).shape
    camera = color_camera_model(frame, assumed_intrinsics(shape) if frame.K is None else frame.K)
    points_mm = np.ascontiguousarray(points_mm, float)
    return to_pixels(points_mm, camera.from_depth, camera.K, camera.distortion)


def axes_mm(face: Face) -> np.ndarray:
    """Return the head's origin and the ends of its three axes, as (4, 3) in the camera's frame."""
    return (_AXES_MM @ face.pose.matrix.T)[:, :3]


def gaze_mm(face: Face) -> np.ndarray:
    """Return each eye's line of sight as a start and an end, (2, 2, 3), with NaN where unknown."""
    starts_mm = (_EYES_MM @ face.pose.matrix.T)[:, :3] if face.iris_mm is None else face.iris_mm
    directions = np.full((2, 3), np.nan) if face.gaze_by_eye is None else face.gaze_by_eye
    lines_mm = np.stack([starts_mm, starts_mm + _GAZE_LENGTH_MM * directions], axis=1)
    return lines_mm * np.nan if face.iris_px is None else lines_mm


def gaze_px(frame: Frame, face: Face) -> np.ndarray:
    """Return `gaze_mm` in the image, as (2, 2, 2). Each line starts at the measured iris."""
    lines_px = to_image(frame, gaze_mm(face).reshape(4, 3)).reshape(2, 2, 2)
    return lines_px if face.iris_px is None else lines_px - lines_px[:, :1] + face.iris_px[:, None]


def draw(frame: Frame, result: Result, max_width_px: int = 1920) -> np.ndarray:
    """Draw each face's points, gaze, axes and id on its frame.

    Args:
        frame: The frame that was tracked.
        result: Its result.
        max_width_px: The longest side of the drawing. A small frame is enlarged.

    Returns:
        A new RGB image.
    """
    image = image_of(frame)
    zoom = min(-(-_MIN_WIDTH_PX // max(image.shape)), max_width_px / max(image.shape))
    image = cv2.resize(image, None, fx=zoom, fy=zoom)
    for face in result.faces:
        _draw_face(image, frame, face, zoom)
    return image


def _draw_face(image: np.ndarray, frame: Frame, face: Face, zoom: float) -> None:
    def fixed_point(pixels: np.ndarray) -> list[list[int]]:
        enlarged = np.nan_to_num((pixels + 0.5) * zoom - 0.5).clip(-1e5, 1e5)
        return (enlarged * 2**_SUBPIXEL_BITS).round().astype(int).tolist()

    style, width_px = (cv2.LINE_AA, _SUBPIXEL_BITS), np.ptp(face.points_px, axis=0).max() * zoom
    thickness_px = 1 + int(width_px / 300)
    origin, *ends = fixed_point(to_image(frame, axes_mm(face)))
    for end, color in zip(ends, _AXES_RGB, strict=True):
        cv2.line(image, origin, end, color, thickness_px, *style)
    radius, centres = round(max(width_px / 100, 1) * 2**_SUBPIXEL_BITS), fixed_point(face.points_px)
    for centre, is_visible in zip(centres, face.visible, strict=True):
        cv2.circle(image, centre, radius, VISIBLE_RGB if is_visible else HIDDEN_RGB, -1, *style)
    for line_px in gaze_px(frame, face):
        if np.isfinite(line_px).all():
            iris, target = fixed_point(line_px)
            cv2.circle(image, iris, radius, GAZE_RGB, -1, *style)
            cv2.line(image, iris, target, GAZE_RGB, thickness_px, *style)
    left, top = np.min(centres, axis=0) >> _SUBPIXEL_BITS
    place = (max(int(left), 2), max(int(top) - 12, 14))
    cv2.putText(image, f"{face.id} {face.route}", place, cv2.FONT_HERSHEY_SIMPLEX, 0.5, VISIBLE_RGB)
