"""Tells whether an image is too dark to use, or lies under a projector's dots."""

import numpy as np

from depthmark.utils.compiled import compiled

_DARK_LEVEL = 20  # This is of 255.
_DOT_CONTRAST = 0.1  # This is a share of the mean level.
DOT_REGION_PX = 72  # A smaller region holds too few of them.
_MIN_DOTS, _MAX_PX_PER_DOT = 8, 1500


def is_dark(color: np.ndarray) -> bool:
    """Return whether a colour image, or a part of one, is too dark to show a face."""
    step = max(len(color) // 12, 1)
    return color.size == 0 or float(color[::step, ::step].mean()) < _DARK_LEVEL


def has_dots(infrared: np.ndarray) -> bool:
    """Return whether a projector's pattern lies on it. A face has a few glints of its own."""
    fewest = max(_MIN_DOTS, infrared.size / _MAX_PX_PER_DOT)
    if infrared.size == 0:
        return False
    levels = infrared.astype(np.float32, order="C")
    return _count_spots(levels, _DOT_CONTRAST * float(levels.mean())) >= fewest


@compiled
def _count_spots(levels: np.ndarray, least_rise: float) -> int:
    """Count the peaks that stand out from an even ring. Around a cheek or a nose, it is uneven."""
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
