"""Reads a scan's geometry from any of the supported formats."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from depthmark.errors import DepthmarkError, error_context
from depthmark.scans.range_images import read_abs, read_bnt
from depthmark.scans.vrml import read_vrml

MAX_FILE_BYTES = 2**31
_MIN_POINTS = 200


class Surface(NamedTuple):
    """A mesh or a point cloud, in the file's own units and axes."""

    vertices: np.ndarray  # (N, 3)
    triangles: np.ndarray  # (T, 3). A point cloud has none.

    def only(self, is_kept: np.ndarray) -> Surface:
        """Return the kept vertices, and the triangles whose corners are all kept."""
        numbers = np.cumsum(is_kept, dtype=np.int32) - 1
        triangles = self.triangles[is_kept[self.triangles].all(axis=1)]
        return Surface(self.vertices[is_kept], numbers[triangles])


def _read_with_trimesh(path: Path) -> tuple[np.ndarray, np.ndarray]:
    import trimesh

    # Given only bytes, trimesh follows no name inside them to another file or to a host.
    with path.open("rb") as file:
        scene = trimesh.load_scene(
            io.BytesIO(file.read()), path.suffix[1:].lower(), process=False, skip_materials=True
        )
    vertices, triangles, count = [np.empty((0, 3))], [np.empty((0, 3), int)], 0
    for node in scene.graph.nodes_geometry:
        placement, name = scene.graph[node]
        part = scene.geometry[name]
        vertices.append(trimesh.transform_points(part.vertices, placement))
        triangles.append(np.reshape(getattr(part, "faces", ()), (-1, 3)).astype(int) + count)
        count += len(part.vertices)
    return np.concatenate(vertices), np.concatenate(triangles)


READERS: dict[str, Callable[[Path], tuple[np.ndarray, np.ndarray]]] = {
    **dict.fromkeys((".ply", ".obj", ".stl", ".glb", ".off", ".xyz"), _read_with_trimesh),
    **dict.fromkeys((".wrl", ".vrml"), read_vrml),
    ".bnt": read_bnt,
    ".abs": read_abs,
}


def format_of(path: Path) -> str:
    """Return the suffix by which `READERS` knows the file's format."""
    return ".abs" if path.name.lower().endswith(".abs.gz") else path.suffix.lower()


def read_surface(path: Path) -> Surface:
    """Read a mesh or a point cloud.

    Raises:
        DepthmarkError: The file is of no known format, damaged, too large or has too few points.
    """
    suffix = format_of(path)
    # The parsers raise errors of any type on damaged bytes.
    with error_context(
        path, Exception, description=f"it is cut off, damaged or not a {suffix} file"
    ):
        if not 0 < path.stat().st_size <= MAX_FILE_BYTES:
            raise DepthmarkError(f"it must have from 1 to {MAX_FILE_BYTES} bytes")
        if suffix not in READERS:
            raise DepthmarkError(f"expected one of {', '.join(READERS)}")
        return checked(*READERS[suffix](path))


def checked(vertices: np.ndarray, triangles: np.ndarray) -> Surface:
    """Return the surface without the points that scanners mark as missing with NaN.

    Raises:
        DepthmarkError: A triangle names no vertex, or too few points are left.
    """
    if len(triangles) and not 0 <= triangles.min() <= triangles.max() < len(vertices):
        raise DepthmarkError("a face names a vertex that it does not have")
    is_known = np.isfinite(vertices).all(axis=1)
    if not is_known.all():
        vertices, triangles = Surface(vertices, triangles).only(is_known)
    if len(vertices) < _MIN_POINTS:
        raise DepthmarkError(f"it has {len(vertices)} points, too few for a face")
    return Surface(np.ascontiguousarray(vertices, float), np.ascontiguousarray(triangles, np.int32))
