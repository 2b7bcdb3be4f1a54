"""Proposes where faces may be in a colour or infrared image."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from depthmark.engine.color.pyramid import NOMINAL_FACE_PX, local_contrast, scene_levels
from depthmark.engine.core.batching import Network
from depthmark.geometry import turned_pixel
from depthmark.models.spec import DETECTOR_STRIDE_PX

_MAX_CELLS = 512
_SAME_FACE_WIDTHS = 0.55
_SAME_FACE_RATIO = 2.0


class Detection(NamedTuple):
    logit: float
    x_px: float
    y_px: float
    width_px: float

    def overlaps(self, other: "Detection") -> bool:
        narrow, wide = sorted((self.width_px, other.width_px))
        apart_px = math.hypot(self.x_px - other.x_px, self.y_px - other.y_px)
        return apart_px < _SAME_FACE_WIDTHS * narrow and wide < _SAME_FACE_RATIO * narrow


def detect_faces(
    detector: Network,
    grey: np.ndarray,
    min_logit: float,
    quarter_turns: int = 0,
    most_px: float = math.inf,
) -> Iterator[Detection]:
    """Those that are upright after so many quarter turns of the image, the likeliest first.

    Levels of over `most_px`, which have the smallest faces, are left out.
    """
    found = []
    for factor, level in scene_levels(grey):
        if level.size > most_px:
            continue
        level = np.ascontiguousarray(np.rot90(level, quarter_turns)) if quarter_turns else level
        logit, right, down, log_size = detector([(local_contrast(level)[None],)])[0]["cells"][0]
        if logit.max() <= min_logit:
            continue
        rows, columns = fired = np.nonzero(logit > min_logit)
        x_px, y_px = np.array([columns + right[fired], rows + down[fired]]) * DETECTOR_STRIDE_PX
        x_px, y_px = (
            np.array(turned_pixel(x_px, y_px, level.shape, -quarter_turns)) + 0.5
        ) * factor - 0.5
        width_px = np.exp(log_size[fired].clip(-1, 1)) * NOMINAL_FACE_PX * factor
        found += np.column_stack([logit[fired], x_px, y_px, width_px]).tolist()
    kept: list[Detection] = []
    for detection in map(Detection._make, sorted(found, reverse=True)[:_MAX_CELLS]):
        if not any(map(detection.overlaps, kept)):
            kept.append(detection)
            yield detection
