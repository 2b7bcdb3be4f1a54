"""A z-buffer that meshes and simple solids are drawn into."""

from enum import IntEnum
from functools import cache

import numpy as np

from depthmark.engine.core.view import look_at_rotation
from depthmark.geometry import project, rigid_transform
from depthmark.utils.raster import FAR_MM, NO_PAINTS, rasterise

_RINGS, _SEGMENTS = 12, 14
_HIDDEN_BEHIND_MM = 7.0


class Material(IntEnum):
    """What a pixel shows. It decides the sensor's noise there, and whether a point is hidden."""

    NOTHING = 0
    SKIN = 1
    HAIR = 2
    CLOTH = 3
    OBJECT = 4  # This includes hands and masks, which hide even a landmark that they touch.
    LENS = 5


def _unit_capsule() -> tuple[np.ndarray, np.ndarray]:
    """Return a sphere about the z axis, with its equator doubled so that its halves can part."""
    half = np.linspace(1e-4, np.pi / 2, _RINGS // 2)
    latitude, longitude = np.meshgrid(
        np.concatenate([-half[::-1], half]),
        np.arange(_SEGMENTS) * 2 * np.pi / _SEGMENTS,
        indexing="ij",
    )
    radius = np.cos(latitude)
    vertices = np.stack([radius * np.cos(longitude), radius * np.sin(longitude), np.sin(latitude)])
    index = np.arange(_RINGS * _SEGMENTS).reshape(_RINGS, _SEGMENTS)
    beside = np.roll(index, 1, axis=1)
    triangles = [(index[:-1], beside[:-1], index[1:]), (beside[:-1], beside[1:], index[1:])]
    corners = np.concatenate([np.stack(t, axis=-1).reshape(-1, 3) for t in triangles])
    return vertices.reshape(3, -1).T.copy(), corners.astype(np.int32)


_CAPSULE, _CAPSULE_TRIANGLES = _unit_capsule()
_CAPSULE_SIGN, _CAPSULE_EXTENT = np.sign(_CAPSULE), np.abs(_CAPSULE)
_CAPSULE_HALF = _CAPSULE_SIGN * (0, 0, 1)
_OBLIQUE = np.array([0.01, 0.02, 1.0])


@cache
def _grid_triangles(rows: int, columns: int) -> np.ndarray:
    index = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, :-1], index[1:, 1:]
    return np.dstack([a, b, c, b, d, c]).reshape(-1, 3)


type Vector = np.ndarray | tuple[float, float, float]


class Canvas:
    """A camera's view of a scene, which is built up by drawing shapes.

    Each method's `pose` is a 4x4 transform from the shape's frame to the camera's, and may scale.

    Attributes:
        K: The camera's intrinsics.
        depth_mm: The (H, W) depth of the nearest surface.
        material: The (H, W) `Material` of that surface.
        paint: The (H, W, paints) values interpolated between a mesh's vertices, and 0 elsewhere.
    """

    def __init__(self, K: np.ndarray, width: int, height: int, paints: int = 0) -> None:
        self.K = K
        self.depth_mm = np.full((height, width), FAR_MM, np.float32)
        self.material = np.zeros((height, width), np.uint8)
        self.paint = np.zeros((height, width, paints), np.float32)

    def mesh(
        self,
        pose: np.ndarray,
        vertices: np.ndarray,
        triangles: np.ndarray,
        materials: np.ndarray,
        paints: np.ndarray | None = None,
    ) -> None:
        """Draw a triangle mesh. `materials` has one entry for each vertex, or one for all."""
        buffers = (self.depth_mm, self.material, self.paint)
        paints = NO_PAINTS if paints is None else paints
        rasterise(*buffers, self.K @ pose[:3], vertices, triangles, materials, paints)

    def sheet(self, pose: np.ndarray, grid: np.ndarray, material: Material) -> None:
        """Draw the surface through a (rows, columns, 3) grid of points."""
        vertices = np.ascontiguousarray(grid.reshape(-1, 3), np.float32)
        self.mesh(pose, vertices, _grid_triangles(*grid.shape[:2]), np.array([material], np.uint8))

    def solid(
        self,
        pose: np.ndarray,
        centre: Vector,
        radii: Vector,
        material: Material,
        roundness: float = 1.0,
        half_length: float = 0.0,
    ) -> None:
        """Draw an ellipsoid. It becomes a box as `roundness` nears 0, and is lengthened along z."""
        shape = _CAPSULE if roundness == 1 else _CAPSULE_SIGN * _CAPSULE_EXTENT**roundness
        vertices = (shape * radii + _CAPSULE_HALF * half_length + centre).astype(np.float32)
        self.mesh(pose, vertices, _CAPSULE_TRIANGLES, np.array([material], np.uint8))

    def limb(
        self, pose: np.ndarray, start: Vector, end: Vector, radius: float, material: Material
    ) -> None:
        """Draw a capsule between two points."""
        along = np.subtract(end, start, dtype=float)
        placed = pose @ rigid_transform(look_at_rotation(along, _OBLIQUE).T, along / 2 + start)
        half_length = float(along @ along) ** 0.5 / 2
        self.solid(placed, (0, 0, 0), (radius, radius, radius), material, 1.0, half_length)

    def plane(self, point_mm: np.ndarray, normal: np.ndarray) -> None:
        """Draw an endless plane through a point in the camera's frame."""
        rows, columns = np.ogrid[: self.depth_mm.shape[0], : self.depth_mm.shape[1]]
        a, b, c = (normal @ np.linalg.inv(self.K) / (normal @ point_mm)).astype(np.float32)
        depth_mm = 1 / np.maximum((a * columns + c) + b * rows, 1 / FAR_MM, dtype=np.float32)
        nearer = depth_mm < np.minimum(self.depth_mm, FAR_MM / 2)
        np.copyto(self.depth_mm, depth_mm, where=nearer)
        np.copyto(self.material, Material.OBJECT.value, where=nearer)
        self.paint[nearer] = 0

    def sees(self, points_mm: np.ndarray) -> np.ndarray:
        """Return whether each of (N, 3) points is in sight in any of the four pixels around it."""
        height, width = self.depth_mm.shape
        corner = np.floor(project(points_mm, self.K)).astype(int)
        inside = ((corner >= 0) & (corner < (width - 1, height - 1))).all(axis=1)
        columns = corner[:, :1].clip(0, width - 2) + (0, 1, 0, 1)
        rows = corner[:, 1:].clip(0, height - 2) + (0, 0, 1, 1)
        gap_mm = points_mm[:, 2:] - self.depth_mm[rows, columns]
        covered = (self.material[rows, columns] == Material.OBJECT) & (gap_mm > 0)
        return inside & ((gap_mm < _HIDDEN_BEHIND_MM) & ~covered).any(axis=1)
