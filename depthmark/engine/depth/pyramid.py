"""The detector's input: the depth frame resampled to fixed focal lengths.

Depth gives the scale, so each level looks only for faces in one band of distance, where a pixel
is 4.2 to 11.5 mm wide. The cost depends on the field of view, not on the resolution.
"""

from typing import NamedTuple

import numpy as np

from depthmark.geometry import square_pinhole
from depthmark.models.spec import DETECTOR_CHANNELS
from depthmark.utils.compiled import compiled

LEVEL_FOCALS_PX = (40.0, 80.0, 160.0)
FACE_PITCH_MM = (4.2, 11.5)  # A level's pixel is so wide on the faces that it answers for.
_SCENE_PITCH_MM = (1.5, 14.0)  # It sees this much around them.


class Level(NamedTuple):
    """The depth frame at one focal length."""

    pitch_mm: np.ndarray  # (H, W): distance over focal length, or 0 where there is nothing to see.
    K: np.ndarray


def make_level(depth: np.ndarray, mm_per_unit: float, K: np.ndarray, focal_px: float) -> Level:
    """Return the frame as a camera of this focal length would see it."""
    step_x, step_y = K[0, 0] / focal_px, K[1, 1] / focal_px
    pitch_mm = _subsample(depth, step_x, step_y, mm_per_unit / focal_px)
    centre_x, centre_y = (K[0, 2] + 0.5) / step_x - 0.5, (K[1, 2] + 0.5) / step_y - 0.5
    return Level(pitch_mm, square_pinhole(focal_px, centre_x, centre_y))


@compiled
def _subsample(depth: np.ndarray, step_x: float, step_y: float, gain: float) -> np.ndarray:
    height, width = int(depth.shape[0] / step_y + 1e-6), int(depth.shape[1] / step_x + 1e-6)
    pitch_mm = np.empty((height, width), np.float32)
    for row in range(height):
        source = depth[int((row + 0.5) * step_y)]
        for column in range(width):
            pitch = source[np.uint32((column + 0.5) * step_x)] * gain
            seen = _SCENE_PITCH_MM[0] < pitch < _SCENE_PITCH_MM[1]
            pitch_mm[row, column] = pitch if seen else 0.0
    return pitch_mm


@compiled(error_model="numpy")
def detector_input(pitch_mm: np.ndarray, focal_px: float) -> np.ndarray:
    """Return (4, H, W): validity, scale, and the slopes along x and y, squashed to -1..1."""
    height, width = pitch_mm.shape
    one, focal = np.float32(1), np.float32(focal_px)
    channels = np.zeros((DETECTOR_CHANNELS, height, width), np.float32)
    for row in range(height - 1):
        for column in range(width - 1):
            here = pitch_mm[row, column]
            right, below = pitch_mm[row, column + 1], pitch_mm[row + 1, column]
            valid = np.float32(here > 0)
            rise_x = (right - here) * focal * np.float32(right > 0) * valid
            rise_y = (below - here) * focal * np.float32(below > 0) * valid
            channels[0, row, column] = valid
            channels[1, row, column] = (here - np.float32(7.5)) * np.float32(0.3) * valid
            channels[2, row, column] = rise_x / (max(here, one) + abs(rise_x))
            channels[3, row, column] = rise_y / (max(here, one) + abs(rise_y))
    return channels
