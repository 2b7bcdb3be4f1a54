"""Writes the table of how expressions move the upper face, for `engine.postprocess.surface_icp`.

python -m depthmark.training.movement ICT-FaceKit depthmark/models/weights/movement.npy

The table comes from the head model alone, so it need not be written again after training.
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from depthmark.engine.postprocess.surface_icp import (
    CAMERA_MM,
    CELLS_PER_TANGENT,
    COLUMNS,
    MODES,
    ROWS,
    TOP_TANGENT,
)
from depthmark.geometry import project, square_pinhole
from depthmark.models.spec import EXPRESSIONS
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.head_model import HeadModel, load_head_model

_FINER = 4  # Each cell is the mean of this many pixels each way.
_NEAREST_MM = 20.0
# The lids and the folds above them move in too many ways to be fitted. They get this deviation,
# within an ellipse of these radii in cells, whose centre is a little above the eye's.
_EYE_SIGMA_MM, _EYE_RADII, _ABOVE_EYE = 50.0, (5.5, 4.0), (0.0, 1.0)
_K = square_pinhole(CELLS_PER_TANGENT, (COLUMNS - 1) / 2, -TOP_TANGENT * CELLS_PER_TANGENT)


def _from_inside(model: HeadModel, vertices_mm: np.ndarray) -> np.ndarray:
    """Return vertices in the frame of the camera inside the skull."""
    origin_mm = model.neutral[[36, 45]].mean(axis=0) + (0, *CAMERA_MM)
    return ((vertices_mm - origin_mm) * (1, 1, -1)).astype(np.float32)


def _mode_map(model: HeadModel, mode: str) -> np.ndarray:
    """Return (ROWS, COLUMNS, 3): how far the skin in each cell moves at a weight of 1."""
    shapes = [n for n, name in enumerate(EXPRESSIONS) if name.startswith(mode)]
    moves_mm = model.expression[shapes].sum(axis=0).reshape(-1, 3)
    vertices_mm = _from_inside(model, model.neutral + moves_mm / 2)
    is_drawn = model.is_skin & (vertices_mm[:, 2] > _NEAREST_MM)
    triangles = model.triangles[is_drawn[model.triangles].all(axis=1)]
    fine_K = square_pinhole(_FINER, (_FINER - 1) / 2, (_FINER - 1) / 2) @ _K
    canvas = Canvas(fine_K, COLUMNS * _FINER, ROWS * _FINER, paints=3)
    both_sides = np.r_[triangles, triangles[:, ::-1]]
    canvas.mesh(np.eye(4), vertices_mm, both_sides, np.ones(1, np.uint8), moves_mm)
    return cv2.resize(canvas.paint, (COLUMNS, ROWS), interpolation=cv2.INTER_AREA)


def movement_table(model: HeadModel) -> np.ndarray:
    """Return a row for each cell: each mode's move in mm, and the deviation of any other move."""
    eyes = project(_from_inside(model, model.neutral[36:48]), _K).reshape(2, 6, 2).mean(axis=1)
    cells = np.indices((ROWS, COLUMNS))[::-1].transpose(1, 2, 0)
    squares = (((cells[:, :, None] - eyes + _ABOVE_EYE) / _EYE_RADII) ** 2).sum(axis=3).min(axis=2)
    maps = [*(_mode_map(model, mode) for mode in MODES), _EYE_SIGMA_MM * np.exp(-(squares**2))]
    return np.dstack(maps).reshape(ROWS * COLUMNS, -1).round(3).astype(np.float32)


if __name__ == "__main__":
    np.save(sys.argv[2], movement_table(load_head_model(Path(sys.argv[1]))))
