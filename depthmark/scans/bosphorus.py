"""Reads the Bosphorus database's .bnt range images."""

import struct
from pathlib import Path

import numpy as np

_HEADER = struct.Struct("<HHdH")  # rows, columns, the mark of an empty cell, a name's length
_LONGEST_EDGE_CELLS = 12  # a longer edge spans a step in depth, not a surface


def read_bnt(path: Path) -> tuple[np.ndarray, np.ndarray]:
    data = path.read_bytes()
    rows, columns, empty, name_bytes = _HEADER.unpack_from(data)
    planes = np.frombuffer(data, "<f8", 5 * rows * columns, _HEADER.size + name_bytes + 4)
    vertices = planes.reshape(5, -1)[:3].T.copy()
    vertices[vertices[:, 2] == empty] = np.nan
    cells = np.arange(rows * columns).reshape(rows, columns)
    corners = np.stack([cells[:-1, :-1], cells[:-1, 1:], cells[1:, 1:], cells[1:, :-1]], axis=-1)
    triangles = corners[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    triangles = triangles[np.isfinite(vertices[triangles, 2]).all(axis=1)]
    steps = np.ptp(vertices[triangles], axis=1)
    cell = np.median(steps[:, 0]) if len(steps) else 0
    return vertices, triangles[steps[:, 2] < _LONGEST_EDGE_CELLS * cell]
