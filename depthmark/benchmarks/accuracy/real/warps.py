"""Moves the skin in real images by a known amount, so that a tracker's response can be scored.

These warps are for evaluation only. Training has warps of its own, and must not use these.
"""

from typing import NamedTuple

import cv2
import numpy as np

_LID_SKIN_MM = 7.0  # This band of skin above the lashes stretches as a lid is lowered.


class Slide(NamedTuple):
    """A patch of skin that slides, with a Gaussian reach.

    The skin at `start_px` moves by exactly `shift_px`. `reach_px` holds the Gaussian's deviations
    along the movement and across it.
    """

    start_px: np.ndarray
    shift_px: np.ndarray
    reach_px: tuple[float, float]

    def shifts_px(self, pixels: np.ndarray) -> np.ndarray:
        """Return how far the skin has come that now lies at `pixels`, which is (..., 2)."""
        x, y = along = self.shift_px / np.linalg.norm(self.shift_px)
        apart = (pixels - self.start_px - self.shift_px) @ np.c_[along, (-y, x)] / self.reach_px
        return np.exp(-0.5 * (apart**2).sum(axis=-1, keepdims=True)) * self.shift_px


def pixel_grid(image: np.ndarray) -> np.ndarray:
    """Return the (x, y) of every pixel, as an (H, W, 2) array."""
    return np.indices(image.shape[:2], float)[::-1].transpose(1, 2, 0)


def resample(image: np.ndarray, sources_px: np.ndarray) -> np.ndarray:
    """Return the image whose every pixel is taken from its (x, y) in `sources_px`."""
    x, y = sources_px.astype(np.float32).transpose(2, 0, 1)
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def resample_depth(depth: np.ndarray, sources_px: np.ndarray) -> np.ndarray:
    """Return depth resampled like an image, except that holes are not blended into readings."""
    depth = np.nan_to_num(depth.astype(np.float32))
    weights = resample((depth > 0).astype(np.float32), sources_px)
    return np.where(weights > 0.5, resample(depth, sources_px) / weights.clip(0.5), 0)


def lower_lid(pixels: np.ndarray, eye_px: np.ndarray, share: float, px_per_mm: float) -> np.ndarray:
    """Return where each of `pixels` comes from, when an upper lid covers a share of its eye.

    The skin above the lashes stretches down over the eye, which stays in place. `eye_px` holds the
    eye's six points, and the face must be upright.
    """
    x, y = pixels[..., 0], pixels[..., 1]
    upper, lower = (
        np.interp(x, *lid[lid[:, 0].argsort()].T) for lid in (eye_px[:4], eye_px[[0, 5, 4, 3]])
    )
    top, lashes = upper - _LID_SKIN_MM * px_per_mm, upper + share * (lower - upper)
    stretched = top + (y - top) * (upper - top) / (lashes - top)
    return np.stack([x, np.where((top < y) & (y < lashes), stretched, y)], axis=-1)
