"""Proposes where faces may be in a depth frame."""

import math

import numpy as np

from depthmark.engine.core.batching import Network
from depthmark.engine.depth.pyramid import (
    FACE_PITCH_MM,
    LEVEL_FOCALS_PX,
    detector_input,
    make_level,
)
from depthmark.geometry import QUARTER_TURNS, turned_pixel
from depthmark.models.spec import DETECTOR_STRIDE_PX
from depthmark.utils.compiled import compiled

_MIN_LOGIT = -1.0  # generous: the landmarker has the last word
_MIN_AREA_PX = 40
_MARGIN_PX = 12
_MAX_CELLS = 256
CENTRE_BEHIND_SKIN_MM = 22.0  # the landmarks' mean lies inside the head
_SAME_FACE_MM = 70.0

Detection = tuple[np.ndarray, float, float]  # the face's centre in mm, the head's size, the logit


def detect_faces(
    detector: Network, depth: np.ndarray, mm_per_unit: float, K: np.ndarray, quarter_turns: int
) -> list[Detection]:
    """Those that are upright after so many quarter turns of the frame, the likeliest first."""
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
        pitch_mm = np.ascontiguousarray(pitch_mm[top:bottom, left:right])
        cells = detector([(detector_input(pitch_mm, focal_px)[None],)])[0]["cells"][0]
        scored.append(_decode(cells, pitch_mm, focal_px, centre_x - left, centre_y - top))
    if not scored:
        return []
    rows = np.concatenate(scored)
    kept: list[list[float]] = []
    for row in rows[np.argsort(-rows[:, 0], kind="stable")[:_MAX_CELLS]][
        :, [1, 2, 3, 4, 0]
    ].tolist():
        if all(math.dist(row[:3], other[:3]) > _SAME_FACE_MM * other[3] for other in kept):
            kept.append(row)
    return [(QUARTER_TURNS[quarter_turns] @ row[:3], row[3], row[4]) for row in kept]


@compiled
def _worth_searching(pitch_mm: np.ndarray) -> tuple[int, int, int, int]:
    """The box around all that lies in this level's band of distance."""
    height, width = pitch_mm.shape
    in_band = (pitch_mm > np.float32(FACE_PITCH_MM[0])) & (pitch_mm < np.float32(FACE_PITCH_MM[1]))
    per_row, per_column = np.zeros(height, np.int32), np.zeros(width, np.int32)
    for row in range(height):
        for column in range(width):
            per_column[column] += in_band[row, column]
        per_row[row] = in_band[row].sum()
    rows, columns = np.flatnonzero(per_row > 2), np.flatnonzero(per_column > 2)
    if per_row.sum() < _MIN_AREA_PX or len(rows) == 0 or len(columns) == 0:
        return 0, 0, 0, 0
    top, left = max(rows[0] - _MARGIN_PX, 0), max(columns[0] - _MARGIN_PX, 0)
    return top, rows[-1] + _MARGIN_PX, left, columns[-1] + _MARGIN_PX


@compiled
def _decode(
    cells: np.ndarray, pitch_mm: np.ndarray, focal_px: float, centre_x: float, centre_y: float
) -> np.ndarray:
    """One row for each cell that fires: logit, x, y, z, size."""
    found = np.empty((cells[0].size, 5))
    count = 0
    for row in range(cells.shape[1]):
        for column in range(cells.shape[2]):
            if cells[0, row, column] < _MIN_LOGIT:
                continue
            x = (column + cells[1, row, column]) * DETECTOR_STRIDE_PX
            y = (row + cells[2, row, column]) * DETECTOR_STRIDE_PX
            pitch = _median_in_band(pitch_mm, round(x), round(y))
            if pitch > 0:
                size = min(max(np.exp(cells[3, row, column]), 0.6), 1.3)
                z = pitch * focal_px + CENTRE_BEHIND_SKIN_MM * size
                found[count, 0], found[count, 3], found[count, 4] = cells[0, row, column], z, size
                found[count, 1] = (x - centre_x) * z / focal_px
                found[count, 2] = (y - centre_y) * z / focal_px
                count += 1
    return found[:count]


@compiled
def _median_in_band(pitch_mm: np.ndarray, x: int, y: int) -> float:
    around = pitch_mm[max(y - 4, 0) : max(y + 5, 0), max(x - 3, 0) : max(x + 4, 0)].flatten()
    around = around[(around > 0.9 * FACE_PITCH_MM[0]) & (around < 1.1 * FACE_PITCH_MM[1])]
    return np.sort(around)[len(around) // 2] if len(around) else 0.0
