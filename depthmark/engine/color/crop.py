"""A frame's colour and infrared images, and the crop of a face in one."""

import numpy as np

from depthmark.engine.color.grey import cut_grey
from depthmark.engine.core.camera_model import (
    IDENTITY,
    NO_DISTORTION,
    CameraModel,
    distort,
    lens_coefficients,
    to_pixels,
)
from depthmark.engine.core.types import CameraImage
from depthmark.engine.core.view import CropView, unproject
from depthmark.frame import Frame
from depthmark.geometry import square_pinhole
from depthmark.models.spec import IMAGE_CROP_PX, IMAGE_PITCH_MM
from depthmark.utils.compiled import compiled

_ASSUMED_FOCAL_SIDES = 1.0  # 53 degrees along the longer side, as on webcams and phones
_CENTRE_MM = np.zeros((1, 2))
_FACE_REACH_MM = 70.0


def assumed_intrinsics(shape: tuple[int, ...]) -> np.ndarray:
    """Return a likely camera matrix for an image that comes without one."""
    height, width = shape[:2]
    return square_pinhole(
        _ASSUMED_FOCAL_SIDES * max(height, width), (width - 1) / 2, (height - 1) / 2
    )


def depth_camera_model(frame: Frame, K: np.ndarray) -> CameraModel:
    """Return the depth camera, which also took the infrared image and any aligned colour."""
    distortion = frame.depth_distortion
    return CameraModel(K, NO_DISTORTION if distortion is None else distortion)


def color_camera_model(frame: Frame, K: np.ndarray) -> CameraModel:
    """Return the camera that `Face.points_px` is for. `K` is the depth camera's."""
    if frame.color is None or frame.color_K is None:
        return depth_camera_model(frame, K)
    return CameraModel(
        frame.color_K,
        NO_DISTORTION if frame.color_distortion is None else frame.color_distortion,
        IDENTITY if frame.depth_to_color is None else frame.depth_to_color,
    )


def face_region(image: CameraImage, view: CropView, least_px: int = 0) -> np.ndarray:
    """Return the pixels of the face, and of what is around a small one. It may be empty."""
    pixels, (K, distortion, _) = image
    side_mm = max(2 * _FACE_REACH_MM, least_px * view.distance_mm / (view.head_scale * K[0, 0]))
    left, top, width, height = _box(*view, _CENTRE_MM, side_mm, K, distortion, *pixels.shape[:2])
    return pixels[top : top + height, left : left + width]


def cut_crop(image: CameraImage, view: CropView) -> np.ndarray:
    """Return the (128, 128) grey crop, through the same virtual camera as the depth crop."""
    return cut_windows(image, view, _CENTRE_MM, IMAGE_CROP_PX, IMAGE_PITCH_MM)[0]


def cut_windows(
    image: CameraImage, view: CropView, centres_mm: np.ndarray, side_px: int, pitch_mm: float
) -> np.ndarray:
    """Return (N, side_px, side_px) grey windows of a view, around one or two crop coordinates."""
    pixels, (K, distortion, _) = image
    side_mm, step = side_px * pitch_mm, pitch_mm * view.head_scale / view.distance_mm
    left, top, width, height = _box(*view, centres_mm, side_mm, K, distortion, *pixels.shape[:2])
    # Interpolation alone would alias a face that has many more pixels than the crop.
    factor = max(int(K.item(0) * step), 1)
    if width < 2 * factor or height < 2 * factor:
        return np.zeros((len(centres_mm), side_px, side_px), np.float32)
    grey = cut_grey(pixels, left, top, width // factor, height // factor, factor)
    return _sample(
        grey, left, top, factor, K, distortion, view.rotation, step, centres_mm, pitch_mm, side_px
    )


@compiled(error_model="numpy", fastmath={"contract"})
def _sample(
    grey: np.ndarray,
    left_px: int,
    top_px: int,
    factor: int,
    K: np.ndarray,
    distortion: np.ndarray,
    rotation: np.ndarray,
    step: float,
    centres_mm: np.ndarray,
    pitch_mm: float,
    side_px: int,
) -> np.ndarray:
    """Interpolate in a result of `cut_grey` bilinearly, repeating its border.

    `step` is the tangent of the angle between two samples. All but the reading is vectorised.
    """
    (height, width), flat, zero = grey.shape, grey.ravel(), np.float32(0)
    fx, cx = np.float32(K[0, 0] / factor), np.float32((K[0, 2] - left_px + 0.5) / factor - 0.5)
    fy, cy = np.float32(K[1, 1] / factor), np.float32((K[1, 2] - top_px + 0.5) / factor - 0.5)
    lens = lens_coefficients(distortion)
    dx, dy = np.float32(rotation[0, 0] * step), np.float32(rotation[0, 1] * step)
    dz = np.float32(rotation[0, 2] * step)
    last_x, last_y = np.float32(width - 1.001), np.float32(height - 1.001)
    crop = np.empty((len(centres_mm), side_px, side_px), np.float32)
    txs, tys = np.empty(side_px, np.float32), np.empty(side_px, np.float32)
    taps, places = np.empty((4, side_px), np.int32), np.empty(side_px, np.uint32)
    down, one, middle_px = np.uint32(width), np.uint32(1), (side_px - 1) / 2
    for line in range(len(centres_mm) * side_px):
        window, row = line // side_px, line % side_px
        left = (centres_mm[window, 0] / pitch_mm - middle_px) * step
        top = (centres_mm[window, 1] / pitch_mm - middle_px + row) * step
        x0 = np.float32(rotation[2, 0] + rotation[0, 0] * left + rotation[1, 0] * top)
        y0 = np.float32(rotation[2, 1] + rotation[0, 1] * left + rotation[1, 1] * top)
        z0 = np.float32(rotation[2, 2] + rotation[0, 2] * left + rotation[1, 2] * top)
        for i in range(side_px):
            u = np.float32(np.int32(i))
            per_z = np.float32(1) / (z0 + u * dz)
            x, y = distort((x0 + u * dx) * per_z, (y0 + u * dy) * per_z, lens)
            x, y = x * fx + cx, y * fy + cy
            x, y = x if x > zero else zero, y if y > zero else zero  # a NaN too
            x, y = x if x < last_x else last_x, y if y < last_y else last_y
            txs[i], tys[i] = x - np.floor(x), y - np.floor(y)
            places[i] = np.int32(y) * np.int32(width) + np.int32(x)
        for i in range(side_px):
            at = places[i]
            taps[0, i], taps[1, i] = flat[at], flat[at + one]
            taps[2, i], taps[3, i] = flat[at + down], flat[at + down + one]
        for i in range(side_px):
            a, b = np.float32(taps[0, i]), np.float32(taps[1, i])
            c, d = np.float32(taps[2, i]), np.float32(taps[3, i])
            upper, lower = a + txs[i] * (b - a), c + txs[i] * (d - c)
            crop[window, row, i] = upper + tys[i] * (lower - upper)
    return crop


@compiled(error_model="numpy")
def _box(
    rotation: np.ndarray,
    distance_mm: float,
    head_scale: float,
    centres_mm: np.ndarray,
    side_mm: float,
    K: np.ndarray,
    distortion: np.ndarray,
    height: int,
    width: int,
) -> tuple[int, int, int, int]:
    """Return the left, top, width and height of the pixels in squares around one or two centres."""
    around_mm, to_camera = np.zeros((9, 3), np.float32), np.zeros((4, 4))
    for i in range(2):
        first_mm, last_mm = centres_mm[0, i], centres_mm[-1, i]
        for n in range(9):
            side = (n // 3 if i else n % 3) - 1
            around_mm[n, i] = (first_mm + last_mm + side * (abs(last_mm - first_mm) + side_mm)) / 2
    to_camera[0, 0] = to_camera[1, 1] = to_camera[2, 2] = 1
    corners_mm = unproject(around_mm, rotation, distance_mm, head_scale)
    pixels = to_pixels(corners_mm, to_camera, K, distortion)
    left, top, right, bottom = width, height, 0, 0
    for n in range(9):
        x, y = pixels[n, 0], pixels[n, 1]
        if not (corners_mm[n, 2] > 0 and abs(x) + abs(y) < 1e8):
            return 0, 0, 0, 0
        left, top = min(left, max(int(x) - 1, 0)), min(top, max(int(y) - 1, 0))
        right, bottom = max(right, min(int(x) + 3, width)), max(bottom, min(int(y) + 3, height))
    return left, top, max(right - left, 0), max(bottom - top, 0)
