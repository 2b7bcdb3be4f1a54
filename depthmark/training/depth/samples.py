"""The depth networks' stored samples: small windows of noisy depth, with their labels."""

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.engine.depth.pyramid import FACE_PITCH_MM, LEVEL_FOCALS_PX, make_level
from depthmark.geometry import project, square_pinhole
from depthmark.models.spec import EXPRESSIONS, NUM_LANDMARKS
from depthmark.synthetic import scene
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.person import PersonRenderer
from depthmark.synthetic.sensor_noise import Sensor
from depthmark.training.depth import scenes

MM_PER_UNIT = 0.1
TILE_PX = 72  # The detector learns on a random 64 pixels of it.
WINDOW_PX = 128
FINEST_PITCH_MM = 2.1  # The crop resolves no more, and the window still covers it when turned.
WINDOW_SPAN_MM = 320
_OFF_AXIS = (0.75, 0.5)
_DECOY_FRACTION = 0.06
_CUT_FRACTION = 0.12
_ROUGH_SCAN_FRACTION = 0.3
# The second window of a pair has another pose, another expression, or both.
_PAIRINGS = {"pose": 0.5, "expression": 0.25, "both": 0.25}

WINDOW = np.dtype(
    [
        ("depth", "u2", (WINDOW_PX, WINDOW_PX)),
        ("K", "f8", (3, 3)),
        ("present", "?"),
        ("is_mined", "?"),
        ("blur_mm", "f8"),  # How far the sensor blurs the face, on a head of average size.
        ("centre_mm", "f8", 3),
        ("points_mm", "f8", (NUM_LANDMARKS, 3)),
        ("visible", "?", NUM_LANDMARKS),
        ("rotation", "f8", (3, 3)),
        ("origin_mm", "f8", 3),
        ("size", "f8"),
        ("expression", "f4", len(EXPRESSIONS)),
    ],
    align=True,
)
# A face is x and y in pixels, its size, and 1 if it must be found or 0 if either answer will do.
TILE = np.dtype(
    [("pitch_mm", "f4", (TILE_PX, TILE_PX)), ("focal_px", "f4"), ("faces", "f4", (2, 4))]
)
# The recipes read a sample's "windows" or "tiles", which a mined room has too.
PAIR = np.dtype([("windows", WINDOW, (2,))], align=True)
SINGLE_TILE = np.dtype([("tiles", TILE, (1,))])


def render_pair(people: PersonRenderer, rng: Generator) -> np.ndarray:
    """Return a `PAIR` for the landmarker: two windows of one person, or two decoys."""
    sample = np.zeros((), PAIR)
    first, second = sample["windows"]
    if rng.random() < _DECOY_FRACTION:
        for window in (first, second):
            _render_decoy(window, people, rng)
        return sample
    while True:
        sensor = scenes.training_sensor(rng)
        subject = scenes.random_subject(rng, _random_centre_mm(rng), scene.random_size(rng))
        if not _render_face(first, people, rng, subject, sensor):
            continue
        pairing = rng.choice(list(_PAIRINGS), p=list(_PAIRINGS.values()))
        if pairing != "pose":
            subject = scenes.with_action(subject, rng)
        for _ in range(3):
            if pairing != "expression":
                subject = scenes.seen_anew(subject, rng, _random_centre_mm(rng))
                sensor = scenes.training_sensor(rng)
            if _render_face(second, people, rng, subject, sensor):
                return sample


def label_as_decoy(
    window: np.void, centre_mm: np.ndarray, rotation: np.ndarray, size: float
) -> None:
    """Label a `WINDOW` as showing no face in the crop with this centre, rotation and size."""
    window["points_mm"] = window["centre_mm"] = window["origin_mm"] = centre_mm
    window["rotation"], window["size"] = rotation, size


def _random_centre_mm(rng: Generator) -> np.ndarray:
    distance_mm = rng.choice([scene.log_uniform(rng, 190, 1700), rng.uniform(350, 1400)])
    return scene.random_position(rng, float(distance_mm), (0.3, 0.3))


def _canvas_around(centre_mm: np.ndarray, focal_px: float, side_px: int, at: np.ndarray) -> Canvas:
    """Return a canvas on which `centre_mm` falls `at` a fraction of each side."""
    centre_px = at * side_px - focal_px * centre_mm[:2] / centre_mm[2]
    return Canvas(square_pinhole(focal_px, *centre_px), side_px, side_px)


def _window_canvas(rng: Generator, centre_mm: np.ndarray, size: float, sensor: Sensor) -> Canvas:
    # Some are as coarse as the rooms, or coarseness alone would tell a room from a face.
    pitch_mm = FINEST_PITCH_MM * size * max(1, rng.uniform(-0.5, 1.5))
    focal_px = min(sensor.focal_px, centre_mm[2] / pitch_mm)
    side_px = min(WINDOW_PX, int(WINDOW_SPAN_MM * size * focal_px / centre_mm[2]))
    return _canvas_around(centre_mm, focal_px, side_px, rng.normal(0.5, 0.015, 2))


def _store_depth(window: np.void, canvas: Canvas, sensor: Sensor, rng: Generator) -> None:
    """Store what the sensor reads. What the frame's edges cut off is cleared on the canvas too."""
    depth_mm, side_px = scenes.sense(canvas, sensor, rng), len(canvas.depth_mm)
    if rng.random() < _CUT_FRACTION:
        # A face that fills the frame is cut by several edges, but less deeply.
        edges, most = (1, 0.48) if rng.random() < 0.7 else (rng.integers(2, 5), 0.3)
        for turns in rng.permutation(4)[:edges]:
            cut_px = int(side_px * rng.uniform(0.1, most))
            np.rot90(depth_mm, turns)[:cut_px] = np.rot90(canvas.depth_mm, turns)[:cut_px] = 0
    window["depth"], window["K"] = 0, canvas.K
    window["depth"][:side_px, :side_px] = to_units(depth_mm)


def to_units(depth_mm: np.ndarray) -> np.ndarray:
    """Return depth as a window stores it."""
    return np.round(depth_mm / MM_PER_UNIT).clip(0, 65535).astype(np.uint16)


def _render_face(
    window: np.void, people: PersonRenderer, rng: Generator, subject: scenes.Subject, sensor: Sensor
) -> bool:
    """Fill the window, and return whether enough of the face is in sight to learn from."""
    centre_mm, size = subject.placement.centre_mm, subject.placement.size
    canvas = _window_canvas(rng, centre_mm, size, sensor)
    truth = scenes.draw_subject(canvas, people, rng, subject)[0]
    if sensor.kind == "scanner" and rng.random() < _ROUGH_SCAN_FRACTION:
        _roughen_scan(canvas, truth.points_mm, rng)
    _store_depth(window, canvas, sensor, rng)
    for name in vars(truth).keys() & set(WINDOW.names or ()):
        window[name] = getattr(truth, name)
    window["present"], window["centre_mm"] = True, truth.points_mm.mean(axis=0)
    window["blur_mm"] = max(sensor.blur_px, 0.5) * centre_mm[2] / sensor.focal_px / size
    window["visible"] = canvas.sees(truth.points_mm)
    return bool(window["visible"].sum() >= scene.MIN_VISIBLE_POINTS)


def _roughen_scan(canvas: Canvas, points_mm: np.ndarray, rng: Generator) -> None:
    """Give the face the flat facets of a coarse mesh, and perhaps cut away the rest of the head."""
    depth_mm, px_per_mm = canvas.depth_mm, canvas.K[0, 0] / points_mm[:, 2].mean()
    cells = int(len(depth_mm) / (rng.uniform(4, 14) * px_per_mm))
    corners_mm = cv2.resize(depth_mm, (cells, cells), interpolation=cv2.INTER_NEAREST_EXACT)
    facets_mm = cv2.resize(corners_mm, depth_mm.shape)
    np.copyto(depth_mm, facets_mm, where=np.abs(facets_mm - depth_mm) < 10)
    if rng.random() < 0.5:
        outline_px = project(points_mm, canvas.K)
        outline_px[17:27] += (outline_px[27] - outline_px[33]) * rng.uniform(0.1, 1)
        hull_px = cv2.convexHull(outline_px.round().astype(np.int32))
        canvas.material[cv2.fillPoly(np.zeros_like(canvas.material), [hull_px], 1) == 0] = 0


def _render_decoy(window: np.void, people: PersonRenderer, rng: Generator) -> None:
    sensor, size = scenes.training_sensor(rng), scene.random_size(rng)
    centre_mm = _random_centre_mm(rng)
    canvas = _window_canvas(rng, centre_mm, size, sensor)
    scenes.draw_decoy(canvas, people, rng, centre_mm)
    _store_depth(window, canvas, sensor, rng)
    label_as_decoy(window, centre_mm, scene.facing_camera(centre_mm), size)


def render_tile(people: PersonRenderer, rng: Generator) -> np.ndarray:
    """Return a `SINGLE_TILE` for the detector: a piece of one pyramid level."""
    sensor = scenes.training_sensor(rng)
    level_px = rng.choice(LEVEL_FOCALS_PX, p=[0.24, 0.33, 0.43])
    centre_mm = scene.random_position(
        rng, level_px * scene.log_uniform(rng, *FACE_PITCH_MM), _OFF_AXIS
    )
    side_px = min(2 * TILE_PX, int(TILE_PX * sensor.focal_px / level_px))
    focal_px = level_px * side_px / TILE_PX
    canvas = _canvas_around(centre_mm, focal_px, side_px, rng.uniform(0.04, 0.96, 2))
    if rng.random() < 0.75:
        subject = scenes.random_subject(rng, centre_mm, scene.random_size(rng))
        faces = scenes.draw_subject(canvas, people, rng, subject, occlusion=2)
    else:
        faces = scenes.draw_decoy(canvas, people, rng, centre_mm)
    level = make_level(scenes.sense(canvas, sensor, rng), 1.0, canvas.K, level_px)

    sample = np.zeros((), SINGLE_TILE)
    tile = sample["tiles"][0]
    tile["pitch_mm"], tile["focal_px"] = level.pitch_mm, level_px
    for row, face in zip(tile["faces"], faces, strict=False):
        centre_mm = face.points_mm.mean(axis=0)
        in_band = FACE_PITCH_MM[0] < centre_mm[2] / level_px < FACE_PITCH_MM[1]
        in_sight = canvas.sees(face.points_mm).sum() >= scene.MIN_VISIBLE_POINTS
        row[:] = (*project(centre_mm, level.K), face.size, in_band and in_sight)
    return sample
