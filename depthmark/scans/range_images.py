"""Reads the range images of Bosphorus (.bnt) and FRGC (.abs) as meshes."""

import gzip
import struct
from pathlib import Path

import numpy as np

from depthmark.errors import DepthmarkError

# The header has the rows, the columns, the mark of an empty cell and the length of a name.
_BNT_HEADER = struct.Struct("<HHdH")
_LONGEST_EDGE_CELLS = 12  # A longer edge spans a step in depth, not a surface.
_MAX_TEXT_BYTES = 2**30


def grid_mesh(grid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and triangles of a (rows, columns, 3) grid with NaN in empty cells."""
    vertices, cells = grid.reshape(-1, 3), np.arange(grid[..., 0].size).reshape(grid.shape[:2])
    corners = np.stack([cells[:-1, :-1], cells[:-1, 1:], cells[1:, 1:], cells[1:, :-1]], axis=-1)
    triangles = corners[..., [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
    triangles = triangles[np.isfinite(vertices[triangles, 2]).all(axis=1)]
    steps = np.ptp(vertices[triangles], axis=1)
    cell = np.median(steps[:, 0]) if len(steps) else 0
    return vertices, triangles[steps[:, 2] < _LONGEST_EDGE_CELLS * cell]


def read_bnt(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and triangles of a Bosphorus scan."""
    data = path.read_bytes()
    rows, columns, empty, name_bytes = _BNT_HEADER.unpack_from(data)
    planes = np.frombuffer(data, "<f8", 5 * rows * columns, _BNT_HEADER.size + name_bytes + 4)
    grid = np.dstack(tuple(planes.reshape(5, rows, columns)[:3]))
    return grid_mesh(np.where(grid[..., 2:] == empty, np.nan, grid))


def read_abs(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and triangles of an FRGC scan."""
    rows, columns, _, values = read_unzipped(path).split(b"\n", 3)
    shape = (4, int(rows.split()[0]), int(columns.split()[0]))
    flags, *planes = np.array(values.split(), float).reshape(shape)
    return grid_mesh(np.where(flags[..., None] > 0, np.dstack(planes), np.nan))


def read_unzipped(path: Path) -> bytes:
    """Return a file's bytes, unzipped if it is gzipped, or raise `DepthmarkError` if too many."""
    with path.open("rb") as file:
        is_zipped = file.peek(2).startswith(b"\x1f\x8b")
        text = (gzip.GzipFile(fileobj=file) if is_zipped else file).read(_MAX_TEXT_BYTES + 1)
    if len(text) > _MAX_TEXT_BYTES:
        raise DepthmarkError(f"it may have at most {_MAX_TEXT_BYTES} bytes of text")
    return text
