"""Proposes where faces may be in a depth frame."""

import math

import numpy as np

from depthmark.engine.core.batching import Network
from depthmark.engine.core.statistics import median
from depthmark.engine.depth.pyramid import (
    FACE_PITCH_MM,
    LEVEL_FOCALS_PX,
    detector_input,
    make_level,
)
from depthmark.geometry import QUARTER_TURNS, turned_pixel
from depthmark.models.spec import DETECTOR_STRIDE_PX
from depthmark.utils.compiled import compiled

_MIN_LOGIT = -1.0  # This is generous, since the landmarker has the last word.
_MIN_AREA_PX = 40
_MARGIN_PX = 12
_MAX_CELLS = 256
CENTRE_BEHIND_SKIN_MM = 22.0  # The landmarks' mean lies inside the head.
_SAME_FACE_MM = 70.0

type Detection = tuple[np.ndarray, float, float]  # The centre in mm, the head's size, the logit.


def detect_faces(
    detector: Network, depth: np.ndarray, mm_per_unit: float, K: np.ndarray, quarter_turns: int
) -> list[Detection]:
    """Return the faces that so many quarter turns make upright, the likeliest first."""
    scored = []
    for focal_px in LEVEL_FOCALS_PX:
        level = make_level(depth, mm_per_unit, K, focal_px)
        centre_x, centre_y = turned_pixel(
            level.K[0, 2], level.K[1, 2], level.pitch_mm.shape, quarter_turns
        )
        pitch_mm = (
            np.rot90(level.pitch_mm, quarter_turns).copy() if quarter_turns else level.pitch_mm
        )
        top, bottom, left, right = _worth_searching(pitch_mm)
        if top >= bottom:
            continue
        pitch_mm = pitch_mm[top:bottom, left:right].copy()
        cells = detector([(detector_input(pitch_mm, focal_px)[None],)])[0]["cells"][0]
        scored += _decode(cells, pitch_mm, focal_px, centre_x - left, centre_y - top).tolist()
    kept: list[tuple[list[float], float, float]] = []
    for logit, *centre_mm, size in sorted(scored, key=lambda row: -row[0])[:_MAX_CELLS]:
        if all(math.dist(centre_mm, other[0]) > _SAME_FACE_MM * other[1] for other in kept):
            kept.append((centre_mm, size, logit))
    return [(QUARTER_TURNS[quarter_turns] @ at_mm, size, logit) for at_mm, size, logit in kept]


@compiled
def _worth_searching(pitch_mm: np.ndarray) -> tuple[int, int, int, int]:
    """Return the top, bottom, left and right of all that lies in this level's band of distance."""
    height, width = pitch_mm.shape
    nearest, farthest = np.float32(FACE_PITCH_MM[0]), np.float32(FACE_PITCH_MM[1])
    per_row, per_column, area_px = np.zeros(height, np.int32), np.zeros(width, np.int32), 0
    for row in range(height):
        count = 0
        for column in range(width):
            is_in_band = (pitch_mm[row, column] > nearest) & (pitch_mm[row, column] < farthest)
            per_column[column] += is_in_band
            count += is_in_band
        per_row[row], area_px = count, area_px + count
    (top, bottom), (left, right) = _span(per_row), _span(per_column)
    if area_px < _MIN_AREA_PX or bottom == 0 or right == 0:
        return 0, 0, 0, 0
    return top, bottom, left, right


@compiled(no_cpython_wrapper=True)
def _span(counts: np.ndarray) -> tuple[int, int]:
    """Return the start and the stop of the counts above 2, with a margin, or else two zeros."""
    start = stop = 0
    for i in range(len(counts)):
        if counts[i] > 2:
            start, stop = start if stop else max(i - _MARGIN_PX, 0), i + _MARGIN_PX
    return start, stop


@compiled(error_model="numpy")
def _decode(
    cells: np.ndarray, pitch_mm: np.ndarray, focal_px: float, centre_x: float, centre_y: float
) -> np.ndarray:
    """Return one row for each cell that fires: its logit, x, y, z and size."""
    found, count = np.empty((cells.shape[1] * cells.shape[2], 5)), 0
    for row in range(cells.shape[1]):
        for column in range(cells.shape[2]):
            if cells[0, row, column] < _MIN_LOGIT:
                continue
            x = (column + cells[1, row, column]) * DETECTOR_STRIDE_PX
            y = (row + cells[2, row, column]) * DETECTOR_STRIDE_PX
            pitch = _median_in_band(pitch_mm, round(x), round(y))
            if pitch > 0:
                size = min(max(math.exp(cells[3, row, column]), 0.6), 1.3)
                z = pitch * focal_px + CENTRE_BEHIND_SKIN_MM * size
                found[count, 0], found[count, 3], found[count, 4] = cells[0, row, column], z, size
                found[count, 1] = (x - centre_x) * z / focal_px
                found[count, 2] = (y - centre_y) * z / focal_px
                count += 1
    return found[:count]


@compiled(no_cpython_wrapper=True)
def _median_in_band(pitch_mm: np.ndarray, x: int, y: int) -> float:
    """Return the median of the 9 by 7 pixels around a place that may be of a face, or NaN."""
    around, count = np.empty(9 * 7, np.float32), 0
    for row in range(max(y - 4, 0), min(y + 5, pitch_mm.shape[0])):
        for column in range(max(x - 3, 0), min(x + 4, pitch_mm.shape[1])):
            around[count] = pitch_mm[row, column]
            count += 0.9 * FACE_PITCH_MM[0] < around[count] < 1.1 * FACE_PITCH_MM[1]
    return median(around[:count])
