"""Narrows the search in the scan of a whole room, where a face is a tiny part.

A depth camera's export is searched as that camera saw it. Any other room is cut into regions.
"""

from collections.abc import Iterator

import numpy as np

from depthmark.engine.core.batching import Network
from depthmark.engine.core.view import look_at_rotation
from depthmark.engine.depth.detector import detect_faces
from depthmark.geometry import QUARTER_TURNS, project, square_pinhole
from depthmark.scans.surface import Surface
from depthmark.scans.views import Head, splat
from depthmark.utils.raster import FAR_MM

# The RealSense Viewer's camera looks along -z, and most other programs' along +z.
_CAMERA_AXES = (np.diag([1.0, -1.0, -1.0]), np.eye(3))
_MIN_IN_VIEW_FRACTION = 0.95
_FOCAL_PX, _SIDE_PX = 160.0, 480  # They give the detector's finest level, 112 degrees wide.
_DETECTIONS = 8

_CUBE_MM = 500.0
_REGION_RADIUS_MM = 540.0  # It holds a whole head whose centre lies anywhere in the cube.
_MAX_REGIONS = 12
_MAX_RANKED_POINTS = 100_000
_MIN_POINTS = 100
_THICK_MM = 50.0  # Points that stray this far from a plane may be of a person.


def guesses_from_origin(detector: Network, surface: Surface, mm_per_unit: float) -> list[Head]:
    """Return the likeliest heads that a camera at the origin sees, if one could take this scan."""
    K = square_pinhole(_FOCAL_PX, (_SIDE_PX - 1) / 2, (_SIDE_PX - 1) / 2)
    measured = surface.vertices[surface.vertices.any(axis=1)]  # Some keep a hole as (0, 0, 0).
    for axes in _CAMERA_AXES:
        points_mm = measured @ axes * mm_per_unit
        is_in_view = (
            np.abs(points_mm[:, :2]).max(axis=1) < points_mm[:, 2] * _SIDE_PX / _FOCAL_PX / 2
        )
        if is_in_view.mean() >= _MIN_IN_VIEW_FRACTION:
            break
    else:
        return []
    points_mm = points_mm[is_in_view]
    points = np.c_[project(points_mm, K), points_mm[:, 2]]
    depth_mm = splat(points, _SIDE_PX, np.zeros(len(points)))
    depth_mm[depth_mm == FAR_MM] = 0
    found = []
    for quarter_turns, turn in enumerate(QUARTER_TURNS):
        for centre_mm, size, logit in detect_faces(detector, depth_mm, 1.0, K, quarter_turns):
            facing = look_at_rotation(centre_mm, turn[:, 1].copy()) @ axes
            found.append((logit, Head(centre_mm @ axes / mm_per_unit, facing, mm_per_unit / size)))
    return [head for _, head in sorted(found, key=lambda each: -each[0])[:_DETECTIONS]]


def busiest_regions(surface: Surface, mm_per_unit: float) -> Iterator[tuple[Surface, np.ndarray]]:
    """Yield overlapping parts of the scan, each with its centre, the most promising first.

    A person gives many points that lie in no plane. Walls are flat, and far things are sparse.
    """
    points = surface.vertices[:: len(surface.vertices) // _MAX_RANKED_POINTS + 1]
    side = _CUBE_MM / mm_per_unit
    cubes, numbers = np.unique(np.floor(points / side), axis=0, return_inverse=True)
    counts = np.bincount(numbers := numbers.ravel())
    promise = np.zeros(len(cubes))
    for number in np.flatnonzero(counts >= _MIN_POINTS):
        variance = np.linalg.eigvalsh(np.cov(points[numbers == number].T))[0]
        promise[number] = counts[number] * min(variance * mm_per_unit**2, _THICK_MM**2)
    for number in np.argsort(-promise, kind="stable")[:_MAX_REGIONS]:
        if promise[number] <= 0:
            return
        centre = (cubes[number] + 0.5) * side
        is_near = (
            np.linalg.norm(surface.vertices - centre, axis=1) < _REGION_RADIUS_MM / mm_per_unit
        )
        yield surface.only(is_near), centre
