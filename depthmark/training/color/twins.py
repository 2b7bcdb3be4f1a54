"""Give some crops of a batch a twin in which one patch of skin has slid.

The difference between the twins' errors is movement that was missed, or movement of a point that
stayed where it was. A loss on it teaches both, which errors alone do only faintly.
"""

import cv2
import numpy as np
from numpy.random import Generator
from torch import Tensor

_TWIN_ONE_IN = 6
_RADII_MM, _MAX_SLIDE_RADII = (16.0, 42.0), 0.28


def twin_count(batch_size: int) -> int:
    """Return how many crops at the end of a batch are twins of those at its start."""
    return batch_size // _TWIN_ONE_IN


def slide(
    image: np.ndarray, points_mm: np.ndarray, anchors: np.ndarray, pitch_mm: float, rng: Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Slide the skin near one of the anchor points, and return the new image and (N, 2) points."""
    radius_mm = rng.uniform(*_RADII_MM)
    slide_mm = rng.uniform(-1, 1, 2) * (0.6, 1) * _MAX_SLIDE_RADII * radius_mm
    centre_mm = points_mm[rng.choice(anchors)] + rng.normal(0, 3, 2) + slide_mm

    def reach(squares_mm2: np.ndarray) -> np.ndarray:
        return np.square(np.maximum(1 - squares_mm2 * np.float32(radius_mm**-2), 0))

    pixels = np.arange(len(image), dtype=np.float32)
    x_mm, y_mm = (
        (pixels - (len(image) - 1) / 2) * pitch_mm - at_mm for at_mm in centre_mm.tolist()
    )
    reaches, (dx_px, dy_px) = reach(x_mm**2 + y_mm[:, None] ** 2), (slide_mm / pitch_mm).tolist()
    sources_px = pixels - dx_px * reaches, pixels[:, None] - dy_px * reaches
    moved_mm = points_mm
    for _ in range(5):  # The warp says where each pixel comes from, and this inverts it.
        moved_mm = points_mm + reach(((moved_mm - centre_mm) ** 2).sum(axis=1))[:, None] * slide_mm
    return cv2.remap(image, *sources_px, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE), moved_mm


def twin_changes(values: Tensor) -> Tensor:
    """Return by how much a batch's values differ between each twin and its original."""
    count = twin_count(len(values))
    return values[len(values) - count :] - values[:count]


def shrinkage(changes: Tensor, misses: Tensor, weights: Tensor) -> Tensor:
    """Return the fraction of the true changes that is missed, by weighted least squares."""
    return -(weights * changes * misses).sum() / ((weights * changes**2).sum() + 1)
