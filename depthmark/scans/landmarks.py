"""Places the landmarks on a 3D scan."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np

from depthmark.engine.backends.select import ONNX
from depthmark.engine.core.batching import Task, gather, run
from depthmark.engine.core.route import ONE_PASS
from depthmark.engine.core.view import CAMERA_DOWN, look_at
from depthmark.engine.depth.route import DepthRoute
from depthmark.errors import DepthmarkError
from depthmark.geometry import project, rotation_from_angles
from depthmark.models.scheme import Scheme, read_scheme
from depthmark.models.weight_files import route_folders
from depthmark.names import POINT_NAMES
from depthmark.scans.mesh import MeasuredView, fit_mesh
from depthmark.scans.search import VIEW_PX, NoFaceError, find_head
from depthmark.scans.surface import Surface, read_surface
from depthmark.scans.views import CAMERA_MM, Head, around, render, transformed

_MEASURING_TURNS = [
    rotation_from_angles(*a, 0) for a in product((-40, -20, 0, 20, 40), (-20, 0, 20))
]
_SURFACE_TURNS = [rotation_from_angles(*a, 0) for a in ((0, 0), (-55, -10), (55, -10), (0, -40))]
_SURFACE_PX = 400
_SURFACE_REACH_PX = 10
_HOLE_BEYOND_MM = 6.0
_MAX_SNAP_MM, _FADE_MM = 4.0, 1.0  # The snap fades, so that no point jumps at that limit.
_BLEND_MM = 0.5  # Blending this far hides the grid of pixels.


@dataclass(eq=False)
class Scan:
    """The landmarks of one scan, in the file's own units and axes.

    Attributes:
        points: The (68, 3) landmarks. Each lies on the surface unless it is `over_hole`.
        sigma: Each point's standard deviation along each axis.
        over_hole: For each point, whether the scan has no surface there, so that it is inferred.
        doubt_mm: The mean sigma on a head of average size, which can be compared between scans.
        head: Where the face is, which way it looks and how large it is.
        names: The points' names: iBUG's 68, or those of fine-tuned weights.
        mesh: The (V, 3) vertices that `MESH_TRIANGLES` joins.
    """

    points: np.ndarray
    sigma: np.ndarray
    over_hole: np.ndarray
    doubt_mm: float
    head: Head
    names: tuple[str, ...] = POINT_NAMES
    mesh: np.ndarray | None = None


@lru_cache(1)
def load_route(weights: Path | None) -> tuple[DepthRoute, Scheme | None]:
    """Return the depth route with these weights, and their scheme if they are fine-tuned."""
    folders = route_folders(weights)
    route = DepthRoute(lambda name: ONNX.load(folders["depth"] / name), refine=True)
    return route, read_scheme(folders)


def landmark_scan(path: str | Path, *, weights: str | Path | None = None) -> Scan:
    """Find the landmarks on a mesh or a point cloud, in any orientation and at any scale.

    Args:
        path: The scan of a face, a head, a body or a room.
        weights: A folder written by `depthmark train`, in place of the shipped weights.

    Returns:
        The landmarks of its clearest face.

    Raises:
        DepthmarkError: The file cannot be read, or holds no face.
    """
    path = Path(path).expanduser()
    return landmark_file(path, Path(weights) if weights else None)[0]


def landmark_file(path: Path, weights: Path | None) -> tuple[Scan, Surface]:
    """Return what `landmark_scan` does, and the surface that was read."""
    surface = read_surface(path)
    try:
        return landmark_surface(surface, weights), surface
    except NoFaceError as error:
        raise DepthmarkError(f"{path}: {error}") from None


def landmark_surface(surface: Surface, weights: Path | None = None) -> Scan:
    """Return the landmarks of a surface, or raise `NoFaceError` if it has no face."""
    route, scheme = load_route(weights)
    head = run(find_head(route, surface))
    surface = around(surface, head)
    views = run(gather([_measure(route, surface, head, rotation) for rotation in _MEASURING_TURNS]))
    points = np.array([transformed(v.face.points_mm, np.linalg.inv(v.to_camera)) for v in views])
    sigmas_mm = np.array([view.face.sigma_mm for view in views])
    shares = sigmas_mm**-2 / (sigmas_mm**-2).sum(axis=0)
    points = (points * shares[..., None]).sum(axis=0)
    sigma_mm = (sigmas_mm * shares).sum(axis=0)  # The views err alike, so it does not shrink.
    doubt_mm, names = float(sigma_mm.mean()), POINT_NAMES
    mesh = fit_mesh(views, points)
    if scheme:
        points = scheme.place(points, head.axes.T / head.mm_per_unit)
        sigma_mm, names = sigma_mm[scheme.nearest] * scheme.sigma_gain, scheme.names
    points, over_hole = _onto_surface(points, surface, head)
    return Scan(points, sigma_mm / head.mm_per_unit, over_hole, doubt_mm, head, names, mesh)


def _measure(
    route: DepthRoute, surface: Surface, head: Head, rotation: np.ndarray
) -> Task[MeasuredView]:
    to_camera = head.to_camera(rotation)
    depth = render(surface, to_camera, VIEW_PX)
    view = look_at(np.array([0, 0, CAMERA_MM]), rotation @ CAMERA_DOWN, 1.0)
    face = yield from route.average_augmented(
        depth, (yield from route.measure(depth, view, ONE_PASS))
    )
    return MeasuredView(to_camera, depth, face)


def _onto_surface(
    points: np.ndarray, surface: Surface, head: Head
) -> tuple[np.ndarray, np.ndarray]:
    """Move each point to the nearest surface that is seen from outside, and flag those without."""
    steps = np.arange(-_SURFACE_REACH_PX, _SURFACE_REACH_PX + 1)
    window = np.stack(np.meshgrid(steps, steps), axis=-1).reshape(-1, 2)
    places, over_hole = [], np.ones(len(points), bool)
    for rotation in _SURFACE_TURNS:
        to_camera = head.to_camera(rotation)
        depth_mm, _, K = render(surface, to_camera, _SURFACE_PX)
        points_mm = transformed(points, to_camera)
        pixels = (project(points_mm, K).round().astype(int)[:, None] + window).clip(
            0, _SURFACE_PX - 1
        )
        z_mm = depth_mm[pixels[..., 1], pixels[..., 0], None]
        over_hole &= np.abs(z_mm[:, len(window) // 2, 0] - points_mm[:, 2]) > _HOLE_BEYOND_MM
        seen_mm = np.concatenate([(pixels - K[:2, 2]) / K[0, 0] * z_mm, z_mm], axis=2)
        places.append(transformed(seen_mm, np.linalg.inv(to_camera)))
    near = np.concatenate(places, axis=1)

    def squares_mm(centres: np.ndarray) -> np.ndarray:
        return ((near - centres[:, None]) ** 2).sum(axis=2) * head.mm_per_unit**2

    gaps = squares_mm(points)
    nearest = near[np.arange(len(points)), gaps.argmin(axis=1)]
    # Only its neighbours join in: midway between two lips there is no surface.
    weights = np.exp((gaps.min(axis=1, keepdims=True) - gaps) / _BLEND_MM**2) * (
        squares_mm(nearest) < 1
    )
    snapped = (near * weights[..., None]).sum(axis=1) / weights.sum(axis=1, keepdims=True)
    beyond_mm = np.sqrt(gaps.min(axis=1)) - _MAX_SNAP_MM
    shares = (1 - beyond_mm / _FADE_MM).clip(0, 1) * ~over_hole
    return points + shares[:, None] * (snapped - points), shares < 1
