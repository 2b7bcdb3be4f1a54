"""Finds the face in a scan of unknown orientation and scale, from a face alone to a whole room."""

from collections.abc import Iterator
from itertools import chain, islice, product

import numpy as np

from depthmark.engine.core.batching import Network, Task
from depthmark.engine.core.route import ONE_PASS, STARTING_PASSES
from depthmark.engine.core.types import Measurement
from depthmark.engine.core.view import CAMERA_DOWN, look_at, look_at_rotation
from depthmark.engine.depth.detector import CENTRE_BEHIND_SKIN_MM
from depthmark.engine.depth.pyramid import detector_input
from depthmark.engine.depth.route import DepthRoute
from depthmark.errors import DepthmarkError
from depthmark.geometry import rotation_from_angles
from depthmark.models.spec import DETECTOR_STRIDE_PX
from depthmark.scans.rooms import busiest_regions, guesses_from_origin
from depthmark.scans.surface import Surface
from depthmark.scans.units import likely_units, size_problem
from depthmark.scans.views import CAMERA_MM, Head, around, render, splat, transformed
from depthmark.utils.raster import FAR_MM

VIEW_PX = 144
# How far the scan may reach from its middle: a head, a face, a bust, and on to a whole body.
_RADII_MM = (130, 85, 195, 55, 290, 430, 650, 950)
_SAMPLES_PER_MM = 150  # This many points are sampled for each mm of that radius.
_SAMPLES_PER_REGION, _SMALLEST_ROOM_MM = 40_000, 350.0
_PITCH_MM, _FOCAL_PX = 6.5, 1e4  # With so long a lens, the detector's view is flat.
_GOLDEN = (1 + 5**0.5) / 2
# These are an icosahedron's corners. Every face looks within 37 degrees of one of them.
_DIRECTIONS = [
    np.roll([0, a, b * _GOLDEN], turn) for a, b, turn in product((-1, 1), (-1, 1), range(3))
]
_EIGHTH_TURN, _QUARTER_TURN = (rotation_from_angles(0, 0, roll) for roll in (45, -90))
_CANDIDATES = 4
# Clutter is never as clear as the first of these median sigmas, so such a face may have any size.
# So may one that is as clear as the second and fills the scan. Either ends the search.
_UNMISTAKABLE_SIGMA_MM, _CLEAR_SIGMA_MM = 1.9, 2.6
_BUST_RADIUS_MM = 200.0
_CONFIRMING_TURNS = [rotation_from_angles(*angles, 0) for angles in ((-25, 8), (25, 8), (0, -20))]
_COARSE_BELOW_POINTS = 3000
_FACING_PASSES = 3
FRONTAL = np.eye(3)


class NoFaceError(DepthmarkError):
    """The scan holds no face. The message gives the likely cause, if there is one."""


def _samples(surface: Surface, count: int) -> np.ndarray:
    """Return up to `count` points that are spread evenly over the surface, in random order."""
    rng = np.random.default_rng(0)
    if not len(surface.triangles):
        return surface.vertices[rng.permutation(len(surface.vertices))[:count]]
    a, b, c = (surface.vertices[corner] for corner in surface.triangles.T)
    areas = np.cumsum(np.linalg.norm(np.cross(b - a, c - a), axis=1))
    chosen = np.searchsorted(areas, rng.random(count) * areas[-1])
    u, v = np.sort(rng.random((2, count, 1)), axis=0)
    return a[chosen] * u + b[chosen] * (v - u) + c[chosen] * (1 - v)


def _guesses(
    detector: Network, samples: np.ndarray, middle: np.ndarray, mm_per_unit: float
) -> Iterator[Head]:
    """Detect from twelve sides and at eight rolls, and return the likeliest head first."""
    points_mm = (samples - middle) * mm_per_unit
    reach_mm = np.percentile(np.linalg.norm(points_mm, axis=1), 99.5) + 20
    side_px = DETECTOR_STRIDE_PX * int(
        np.ceil(min(2 * reach_mm / _PITCH_MM, 400) / DETECTOR_STRIDE_PX)
    )
    spacings_px = np.full(len(samples), min(1.2 * side_px / len(samples) ** 0.5, 1.5))
    to_px, found = np.array([1 / _PITCH_MM, 1 / _PITCH_MM, 1]), []
    centre = np.array([(side_px - 1) / 2] * 2 + [0])
    for direction, roll in product(_DIRECTIONS, (FRONTAL, _EIGHTH_TURN)):
        axes = roll @ look_at_rotation(direction, np.array([0.3, 1, 0.2]))
        depth_mm = splat(points_mm @ (axes.T * to_px) + centre, side_px, spacings_px)
        for _ in range(4):
            pitch_mm = np.where(depth_mm < FAR_MM, _PITCH_MM + depth_mm / _FOCAL_PX, np.float32(0))
            level = detector_input(np.ascontiguousarray(pitch_mm), _FOCAL_PX)
            cells = detector([(level[None],)])[0]["cells"][0]
            row, column = np.unravel_index(cells[0].argmax(), cells[0].shape)
            logit, right, down, log_size = cells[:, row, column].tolist()
            x, y = (np.array([column + right, row + down]) * DETECTOR_STRIDE_PX).clip(
                0, side_px - 1
            )
            skin_mm = np.median(
                depth_mm[max(int(y) - 3, 0) : int(y) + 4, max(int(x) - 2, 0) : int(x) + 3]
            )
            if logit > 0 and skin_mm < FAR_MM / 4:
                centre_mm = (np.array([x, y, skin_mm + CENTRE_BEHIND_SKIN_MM]) - centre) / to_px
                scale = mm_per_unit / np.exp(np.clip(log_size, -0.5, 0.3))
                found.append((logit, Head(middle + centre_mm @ axes / mm_per_unit, axes, scale)))
            depth_mm, axes = np.rot90(depth_mm), _QUARTER_TURN @ axes
    return (head for _, head in sorted(found, key=lambda each: -each[0]))


def _face_it(route: DepthRoute, surface: Surface, head: Head) -> Task[tuple[Measurement, Head]]:
    """Move the camera to the front of whatever it sees a few times, and return the last look."""
    view = look_at(np.array([0, 0, CAMERA_MM]), CAMERA_DOWN, 1.0)
    for _ in range(_FACING_PASSES):
        to_camera = head.to_camera(FRONTAL)
        depth = render(around(surface, head), to_camera, VIEW_PX)
        face = yield from route.measure(depth, view, STARTING_PASSES)
        if not face.can_keep_track:
            break
        head = Head(
            transformed(face.centre_mm, np.linalg.inv(to_camera)),
            face.pose[:3, :3].T @ head.axes,
            head.mm_per_unit / face.next_view.head_scale,
        )
    return face, head


def _is_seen_from_aside(route: DepthRoute, surface: Surface, head: Head) -> Task[bool]:
    """Return whether it is a face from other sides too, as clutter seldom is."""
    surface = around(surface, head)
    for turn in _CONFIRMING_TURNS:
        view = look_at(np.array([0, 0, CAMERA_MM]), turn @ CAMERA_DOWN, 1.0)
        depth = render(surface, head.to_camera(turn), VIEW_PX)
        if not (yield from route.measure(depth, view, ONE_PASS)).can_start_track:
            return False
    return True


def _candidates(
    detector: Network, surface: Surface, samples: np.ndarray, middle: np.ndarray, radius: float
) -> Iterator[tuple[Surface, Head]]:
    """Yield guesses at the head, each with the part of the scan that it is in.

    The scan is taken for a depth camera's view, then for one person, and then for any room.
    """
    room_units_mm = [mm for mm in likely_units(radius) if radius * mm > _SMALLEST_ROOM_MM]
    for mm_per_unit in room_units_mm:
        yield from ((surface, each) for each in guesses_from_origin(detector, surface, mm_per_unit))
    whole = (
        (surface, samples[: _SAMPLES_PER_MM * radius_mm], middle, radius_mm / radius)
        for radius_mm in _RADII_MM
    )
    regions = (
        (region, _samples(region, _SAMPLES_PER_REGION), centre, mm_per_unit)
        for mm_per_unit in room_units_mm
        for region, centre in busiest_regions(surface, mm_per_unit)
    )
    for part, points, centre, scale in chain(whole, regions):
        guesses = _guesses(detector, points, centre, scale)
        yield from ((part, guess) for guess in islice(guesses, _CANDIDATES))


def find_head(route: DepthRoute, surface: Surface) -> Task[Head]:
    """Return where the clearest face is.

    Raises:
        NoFaceError: There is none, or only something like one at an impossible size.
    """
    samples = _samples(surface, _SAMPLES_PER_MM * max(_RADII_MM))
    middle = np.median(samples, axis=0)
    radius = float(np.percentile(np.linalg.norm(samples - middle, axis=1), 90))
    faces: list[tuple[float, Head]] = []
    cause = None
    for part, guess in (
        _candidates(route.detector, surface, samples, middle, radius) if radius else ()
    ):
        face, head = yield from _face_it(route, part, guess)
        if face.can_start_track and face.median_sigma_mm < _UNMISTAKABLE_SIGMA_MM:
            return head
        if not (face.can_start_track and (yield from _is_seen_from_aside(route, part, head))):
            continue
        is_clear = face.median_sigma_mm < _CLEAR_SIGMA_MM
        fills_the_scan = radius * head.mm_per_unit < _BUST_RADIUS_MM
        if not (is_clear and fills_the_scan) and (problem := size_problem(head, radius)):
            cause = problem
        elif is_clear:
            return head
        else:
            faces.append((face.median_sigma_mm, head))
    if faces:
        return min(faces, key=lambda each: each[0])[1]
    if not cause and (count := len(surface.vertices)) < _COARSE_BELOW_POINTS:
        cause = f"with {count} points it may be too coarse, so export it at a finer resolution"
    raise NoFaceError("no face was found in it" + (f": {cause}" if cause else ""))
