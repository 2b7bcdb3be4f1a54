"""A frame's colour and infrared images, and the crop of a face in one."""

from typing import NamedTuple

import cv2
import numba
import numpy as np

from depthmark.engine.crop import View, unproject
from depthmark.engine.lens import NO_DISTORTION, SAME_PLACE, Lens, to_pixels
from depthmark.frame import Frame
from depthmark.geometry import intrinsics, pinhole
from depthmark.models.spec import IMAGE_CROP_PX, IMAGE_MIDDLE_PX, IMAGE_PITCH_MM

_ASSUMED_FOCAL_SIDES = 1.0  # 53 degrees along the longer side, as on webcams and phones
_CROP_REACH_MM = IMAGE_CROP_PX * IMAGE_PITCH_MM / 2
_FACE_REACH_MM = 70.0
_SQUARE = np.array([(x, y, 0) for x in (-1.0, 0, 1) for y in (-1, 0, 1)])
_DARK_LEVEL = 20  # of 255
_DOT_CONTRAST = 0.1  # of the mean level
DOT_REGION_PX = 72  # the least that holds enough of them
_FEWEST_DOTS, _MOST_PX_PER_DOT = 8, 1500


class Image(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) colour, or (H, W) infrared
    lens: Lens

    @property
    def is_infrared(self) -> bool:
        return self.pixels.ndim == 2


def assumed_intrinsics(shape: tuple[int, ...]) -> np.ndarray:
    height, width = shape[:2]
    return intrinsics(_ASSUMED_FOCAL_SIDES * max(height, width), (width - 1) / 2, (height - 1) / 2)


def color_lens(frame: Frame, K: np.ndarray) -> Lens:
    """The lens that `Face.points_px` is for. `K` is the depth camera's."""
    if frame.color is None or frame.color_K is None:
        return Lens(K)
    return Lens(
        frame.color_K,
        NO_DISTORTION if frame.color_distortion is None else frame.color_distortion,
        SAME_PLACE if frame.depth_to_color is None else frame.depth_to_color,
    )


def to_grey(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 2 else cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)


def face_region(image: Image, view: View, least_px: int = 0) -> np.ndarray:
    """The pixels of the face, and of what is around a small one. It may be empty."""
    mm_per_px = view.distance_mm / (view.size * image.lens.K[0, 0])
    left, top, right, bottom = _box(image, view, max(_FACE_REACH_MM, least_px / 2 * mm_per_px))
    return image.pixels[top:bottom, left:right]


def cut_crop(image: Image, view: View) -> np.ndarray:
    """(128, 128) grey, through the same virtual camera as the depth crop."""
    left, top, right, bottom = _box(image, view, _CROP_REACH_MM)
    focal_px = view.distance_mm / (IMAGE_PITCH_MM * view.size)
    (fx, _, cx), (_, fy, cy), _ = image.lens.K.tolist()
    # Interpolation alone would alias a face that has many more pixels than the crop.
    factor = max(int(fx / focal_px), 1)
    width, height = (right - left) // factor, (bottom - top) // factor
    if width < 1 or height < 1:
        return np.zeros((IMAGE_CROP_PX, IMAGE_CROP_PX), np.uint8)
    grey = to_grey(image.pixels[top : top + height * factor, left : left + width * factor])
    if factor > 1:
        grey = cv2.resize(grey, (width, height), interpolation=cv2.INTER_AREA)
    cx, cy = (cx - left + 0.5) / factor - 0.5, (cy - top + 0.5) / factor - 0.5
    maps = cv2.initUndistortRectifyMap(
        pinhole(fx / factor, fy / factor, cx, cy),
        image.lens.distortion,
        view.rotation,
        intrinsics(focal_px, IMAGE_MIDDLE_PX, IMAGE_MIDDLE_PX),
        (IMAGE_CROP_PX, IMAGE_CROP_PX),
        cv2.CV_32FC1,
    )
    return cv2.remap(grey, *maps, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def _box(image: Image, view: View, reach_mm: float) -> tuple[int, int, int, int]:
    height, width = image.pixels.shape[:2]
    return _bounds(*view, reach_mm, image.lens.K, image.lens.distortion, width, height)


@numba.njit(cache=True)
def _bounds(
    turn: np.ndarray,
    distance_mm: float,
    size: float,
    reach_mm: float,
    K: np.ndarray,
    distortion: np.ndarray,
    width: int,
    height: int,
) -> tuple[int, int, int, int]:
    corners_mm = unproject(_SQUARE * reach_mm, turn, distance_mm, size)
    pixels = to_pixels(corners_mm, np.eye(4), K, distortion)
    if not (corners_mm[:, 2].min() > 0 and np.abs(pixels).sum() < 1e9):
        return 0, 0, 0, 0
    xs, ys = pixels[:, 0], pixels[:, 1]
    left, top = max(int(xs.min()) - 1, 0), max(int(ys.min()) - 1, 0)
    right, bottom = min(int(xs.max()) + 3, width), min(int(ys.max()) + 3, height)
    return left, top, max(right, left), max(bottom, top)


def is_dark(color: np.ndarray) -> bool:
    step = max(len(color) // 12, 1)
    return color.size == 0 or float(color[::step, ::step].mean()) < _DARK_LEVEL


def has_dots(infrared: np.ndarray) -> bool:
    """Whether a projector's pattern lies on it. A face has a few glints of its own."""
    fewest = max(_FEWEST_DOTS, infrared.size / _MOST_PX_PER_DOT)
    return infrared.size > 0 and _count_spots(infrared.astype(np.float32)) >= fewest


@numba.njit(cache=True)
def _count_spots(levels: np.ndarray) -> int:
    """Peaks that stand out from an even ring. Around a cheek or a nose, the ring is uneven."""
    least_rise = _DOT_CONTRAST * levels.mean()
    count = 0
    for row in range(4, levels.shape[0] - 4):
        for column in range(4, levels.shape[1] - 4):
            here = levels[row, column]
            # Of equal neighbours, as in a saturated dot, only the first counts.
            if here <= max(levels[row, column - 1], levels[row - 1, column]):
                continue
            if here < max(levels[row, column + 1], levels[row + 1, column]):
                continue
            for straight, slanted in ((1, 1), (2, 1), (3, 2), (4, 3)):
                low, high = np.float32(np.inf), np.float32(0)
                for sign in (-1, 1):
                    far, near = sign * straight, sign * slanted
                    for down, right in ((far, 0), (0, far), (near, near), (near, -near)):
                        level = levels[row + down, column + right]
                        low, high = min(low, level), max(high, level)
                if here - high > max(least_rise, high - low):
                    count += 1
                    break
    return count
