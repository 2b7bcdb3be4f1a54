"""Small tools for painting on a sample. Positions are crop coordinates, in mm."""

from functools import cache

import cv2
import numpy as np

from depthmark.training.color.samples import PHOTO_PX, SPAN_MM, to_sample_px

PX_PER_MM = PHOTO_PX / SPAN_MM
GRID_MM = ((np.indices((PHOTO_PX, PHOTO_PX))[::-1] - (PHOTO_PX - 1) / 2) / PX_PER_MM).astype("f4")
_SUPERSAMPLING, _SUBPIXEL_BITS = 3, 4


@cache
def _curve_weights(knots: int, count: int) -> np.ndarray:
    at_knots, along = (np.vander(np.linspace(0, 1, n), knots) for n in (knots, count))
    return along @ np.linalg.inv(at_knots)


def curve(knots_mm: np.ndarray, count: int) -> np.ndarray:
    """Return `count` points on the polynomial through a few evenly spaced knots."""
    return _curve_weights(len(knots_mm), count) @ knots_mm


def _fixed_point(points_px: np.ndarray) -> np.ndarray:
    return np.round(points_px * 2**_SUBPIXEL_BITS).astype(np.int32)


def filled(outline_mm: np.ndarray) -> np.ndarray:
    """Return how much of each pixel lies inside the outline, from 0 to 1."""
    # OpenCV's own smooth edges widen a shape by half a pixel, which would hold a shut eye ajar.
    outline_px = to_sample_px(outline_mm, PHOTO_PX)
    left, top = corner = np.floor(outline_px.min(axis=0)).clip(0, PHOTO_PX - 2).astype(int)
    width, height = (np.ceil(outline_px.max(axis=0)).astype(int) + 1).clip(
        corner + 1, PHOTO_PX
    ) - corner
    fine = np.zeros((height * _SUPERSAMPLING, width * _SUPERSAMPLING), np.float32)
    fine_px = (outline_px - corner + 0.5) * _SUPERSAMPLING - 0.5
    cv2.fillPoly(fine, [_fixed_point(fine_px)], (1,), cv2.LINE_8, _SUBPIXEL_BITS)
    cover = np.zeros((PHOTO_PX, PHOTO_PX), np.float32)
    cover[top : top + height, left : left + width] = cv2.resize(
        fine, (int(width), int(height)), interpolation=cv2.INTER_AREA
    )
    return cover


def stroked(lines_mm: np.ndarray, width_mm: float) -> np.ndarray:
    """Return how much of each pixel the (lines, points, 2) polylines cover, from 0 to 1."""
    cover, lines = np.zeros((PHOTO_PX, PHOTO_PX), np.uint8), to_sample_px(lines_mm, PHOTO_PX)
    width_px = max(round(width_mm * PX_PER_MM), 1)
    cv2.polylines(
        cover, list(_fixed_point(lines)), False, (255,), width_px, cv2.LINE_AA, _SUBPIXEL_BITS
    )
    return cover * np.float32(min(width_mm * PX_PER_MM, 1) / 255)


def shifted(image: np.ndarray, by_px: np.ndarray) -> np.ndarray:
    """Move an image by (x, y) pixels, repeating its border."""
    move = np.c_[np.eye(2), by_px]
    return cv2.warpAffine(image, move, image.shape[::-1], borderMode=cv2.BORDER_REPLICATE)


def blend(image: np.ndarray, cover: np.ndarray, paint: np.ndarray | float) -> None:
    """Lay `paint` over `image` in place, as opaquely as `cover` says."""
    image += cover * (paint - image)


def skin_tone(image: np.ndarray) -> float:
    """Return the median grey of the middle of a sample."""
    middle = slice(len(image) * 3 // 8, len(image) * 5 // 8, 4)
    return float(np.median(image[middle, middle]))


def head_down(sample: np.ndarray) -> np.ndarray:
    """Return the unit vector in the image that points down the head."""
    down = sample["axes"][1, :2].astype(float)
    return down / np.linalg.norm(down)


def head_rotation(sample: np.ndarray) -> np.ndarray:
    """Return the rotation from the head's frame to the sample's."""
    (a, b, c), (d, e, f) = sample["axes"].tolist()
    return np.array([(a, d, b * f - c * e), (b, e, c * d - a * f), (c, f, a * e - b * d)])
