"""Proposes where faces may be in a colour or infrared image."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from depthmark.engine.color.pyramid import NOMINAL_FACE_PX, local_contrast, scene_levels
from depthmark.engine.core.batching import Network
from depthmark.geometry import turned_pixel
from depthmark.models.spec import DETECTOR_STRIDE_PX
from depthmark.utils.compiled import compiled

_MAX_CELLS = 512
# Two detections are of one face within so many widths, and within this ratio of widths. A wrong
# detection can hide a right one beside it, so an exhaustive search keeps more of them apart.
_SAME_FACE, _SAME_FACE_IF_EXHAUSTIVE = (0.55, 2.0), (0.25, 1.35)


class Detection(NamedTuple):
    """The centre and the width of what may be a face, in the image's pixels."""

    logit: float
    x_px: float
    y_px: float
    width_px: float

    def overlaps(self, other: Detection, widths: float, ratio: float) -> bool:
        """Return whether both are of the same face."""
        narrow, wide = sorted((self.width_px, other.width_px))
        apart_px = math.hypot(self.x_px - other.x_px, self.y_px - other.y_px)
        return apart_px < widths * narrow and wide < ratio * narrow


def detect_faces(
    detector: Network,
    pixels: np.ndarray,
    min_logit: float,
    quarter_turns: int = 0,
    most_px: float = math.inf,
    exhaustive: bool = False,
) -> Iterator[Detection]:
    """Yield the faces that so many quarter turns of the image make upright, the likeliest first.

    Levels of over `most_px`, which have the smallest faces, are left out.
    """
    found = []
    for factor, level in scene_levels(pixels):
        if level.size > most_px:
            continue
        level = np.rot90(level, quarter_turns) if quarter_turns else level
        cells = detector([(local_contrast(level)[None],)])[0]["cells"]
        for logit, x_px, y_px, width_px in _decode(cells, float(min_logit)).tolist():
            x_px, y_px = turned_pixel(x_px, y_px, level.shape, -quarter_turns)
            x_px, y_px = (x_px + 0.5) * factor - 0.5, (y_px + 0.5) * factor - 0.5
            found.append((logit, x_px, y_px, width_px * factor))
    kept: list[Detection] = []
    same_face = _SAME_FACE_IF_EXHAUSTIVE if exhaustive else _SAME_FACE
    for detection in map(Detection._make, sorted(found, reverse=True)[:_MAX_CELLS]):
        if not any(detection.overlaps(other, *same_face) for other in kept):
            kept.append(detection)
            yield detection


@compiled
def _decode(cells: np.ndarray, min_logit: float) -> np.ndarray:
    """Return a row for each of the (1, 4, H, W) cells that fires: its logit, x, y and width."""
    found, count = np.empty((cells.shape[2] * cells.shape[3], 4)), 0
    for row in range(cells.shape[2]):
        for column in range(cells.shape[3]):
            if cells[0, 0, row, column] > min_logit:
                log_size = min(max(cells[0, 3, row, column], -1.0), 1.0)
                found[count, 0] = cells[0, 0, row, column]
                found[count, 1] = (column + cells[0, 1, row, column]) * DETECTOR_STRIDE_PX
                found[count, 2] = (row + cells[0, 2, row, column]) * DETECTOR_STRIDE_PX
                found[count, 3] = math.exp(log_size) * NOMINAL_FACE_PX
                count += 1
    return found[:count]
