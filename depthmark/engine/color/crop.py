"""A frame's colour and infrared images, and the crop of a face in one."""

import cv2
import numpy as np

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
_SQUARE = np.array([(x, y, 0) for x in (-1.0, 0, 1) for y in (-1, 0, 1)])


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


def to_grey(pixels: np.ndarray) -> np.ndarray:
    """Return a grey copy. On a face, OpenCV spends longer getting ready than converting."""
    if pixels.ndim == 2:
        return pixels.copy()
    return _luma(np.require(pixels, requirements=("C", "W")).ravel()).reshape(pixels.shape[:2])


@compiled
def _luma(rgb: np.ndarray) -> np.ndarray:
    grey = np.empty(len(rgb) // 3, np.uint8)
    for i in range(len(grey)):
        grey[i] = np.uint16(77 * rgb[3 * i] + 150 * rgb[3 * i + 1] + 29 * rgb[3 * i + 2] + 128) >> 8
    return grey


def face_region(image: CameraImage, view: CropView, least_px: int = 0) -> np.ndarray:
    """Return the pixels of the face, and of what is around a small one. It may be empty."""
    mm_per_px = view.distance_mm / (view.head_scale * image.camera.K[0, 0])
    left, top, right, bottom = _box(
        image, view, _CENTRE_MM, max(_FACE_REACH_MM, least_px / 2 * mm_per_px)
    )
    return image.pixels[top:bottom, left:right]


def cut_crop(image: CameraImage, view: CropView) -> np.ndarray:
    """Return the (128, 128) grey crop, through the same virtual camera as the depth crop."""
    return cut_windows(image, view, _CENTRE_MM, IMAGE_CROP_PX, IMAGE_PITCH_MM)[0]


def cut_windows(
    image: CameraImage, view: CropView, centres_mm: np.ndarray, side_px: int, pitch_mm: float
) -> np.ndarray:
    """Return (N, side_px, side_px) grey windows of a view, around one or two crop coordinates."""
    left, top, right, bottom = _box(image, view, centres_mm, side_px * pitch_mm / 2)
    focal_px = view.distance_mm / (pitch_mm * view.head_scale)
    (fx, _, cx), (_, fy, cy), _ = image.camera.K.tolist()
    # Interpolation alone would alias a face that has many more pixels than the crop.
    factor = max(int(fx / focal_px), 1)
    width, height = (right - left) // factor, (bottom - top) // factor
    if width < 2 or height < 2:
        return np.zeros((len(centres_mm), side_px, side_px), np.float32)
    region = image.pixels[top : top + height * factor, left : left + width * factor]
    grey = to_grey(region)
    if factor > 1:
        grey = cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)
    cx, cy = (cx - left + 0.5) / factor - 0.5, (cy - top + 0.5) / factor - 0.5
    pinhole = (fx / factor, fy / factor, cx, cy)
    lens, step = image.camera.distortion, 1 / focal_px
    return _sample(grey, view.rotation, step, pinhole, lens, centres_mm, pitch_mm, side_px)


@compiled(error_model="numpy", fastmath={"contract"})
def _sample(
    grey: np.ndarray,
    rotation: np.ndarray,
    step: float,
    pinhole: tuple[float, float, float, float],
    distortion: np.ndarray,
    centres_mm: np.ndarray,
    pitch_mm: float,
    side_px: int,
) -> np.ndarray:
    """Interpolate bilinearly, repeating the border. All but the reading is vectorised."""
    (height, width), flat, zero = grey.shape, grey.ravel(), np.float32(0)
    fx, fy, cx, cy = np.array(pinhole).astype(np.float32)
    lens = lens_coefficients(distortion.astype(np.float32))
    dx, dy, dz = (rotation[0] * step).astype(np.float32)
    last_x, last_y = np.float32(width - 1.001), np.float32(height - 1.001)
    crop = np.empty((len(centres_mm) * side_px, side_px), np.float32)
    txs, tys = np.empty(side_px, np.float32), np.empty(side_px, np.float32)
    taps, places = np.empty((4, side_px), np.int32), np.empty(side_px, np.uint32)
    down, one, middle_px = np.uint32(width), np.uint32(1), (side_px - 1) / 2
    for row in range(len(crop)):
        left = (centres_mm[row // side_px, 0] / pitch_mm - middle_px) * step
        top = (centres_mm[row // side_px, 1] / pitch_mm - middle_px + row % side_px) * step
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
            crop[row, i] = upper + tys[i] * (lower - upper)
    return crop.reshape(-1, side_px, side_px)


def _box(
    image: CameraImage, view: CropView, centres_mm: np.ndarray, reach_mm: float
) -> tuple[int, int, int, int]:
    height, width = image.pixels.shape[:2]
    return _bounds(
        *view, centres_mm, reach_mm, image.camera.K, image.camera.distortion, width, height
    )


@compiled
def _bounds(
    rotation: np.ndarray,
    distance_mm: float,
    head_scale: float,
    centres_mm: np.ndarray,
    reach_mm: float,
    K: np.ndarray,
    distortion: np.ndarray,
    width: int,
    height: int,
) -> tuple[int, int, int, int]:
    """Return the box of pixels that holds the squares of that reach around one or two centres."""
    around_mm = _SQUARE.copy()
    for i in range(2):
        low_mm, high_mm = (
            min(centres_mm[0, i], centres_mm[-1, i]),
            max(centres_mm[0, i], centres_mm[-1, i]),
        )
        for corner in around_mm:
            corner[i] = (low_mm + high_mm) / 2 + corner[i] * ((high_mm - low_mm) / 2 + reach_mm)
    corners_mm = unproject(around_mm, rotation, distance_mm, head_scale)
    pixels = to_pixels(corners_mm, np.eye(4), K, distortion)
    if not (corners_mm[:, 2].min() > 0 and np.abs(pixels).sum() < 1e9):
        return 0, 0, 0, 0
    xs, ys = pixels[:, 0], pixels[:, 1]
    left, top = max(int(xs.min()) - 1, 0), max(int(ys.min()) - 1, 0)
    right, bottom = min(int(xs.max()) + 3, width), min(int(ys.max()) + 3, height)
    return left, top, max(right, left), max(bottom, top)
