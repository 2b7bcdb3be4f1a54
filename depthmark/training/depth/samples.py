"""The depth networks' samples: small windows of noisy depth, with their labels."""

import numpy as np
from numpy.random import Generator

from depthmark.engine.depth.pyramid import FACE_PITCH_MM, LEVEL_FOCALS_PX, make_level
from depthmark.geometry import project, square_pinhole
from depthmark.models.spec import EXPRESSIONS, NUM_LANDMARKS
from depthmark.synthetic import scene
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.person import PersonRenderer
from depthmark.synthetic.sensor_noise import random_sensor, simulate_depth

MM_PER_UNIT = 0.1
TILE_PX = 64
_WINDOW_PX = 128
_FINEST_PITCH_MM = 2.1  # the crop resolves no more, and the window still covers it when turned
_OFF_AXIS = (0.75, 0.5)

WINDOW = np.dtype(
    [
        ("depth", "u2", (_WINDOW_PX, _WINDOW_PX)),
        ("K", "f8", (3, 3)),
        ("present", "?"),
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


def _canvas_around(centre_mm: np.ndarray, focal_px: float, side_px: int, at: np.ndarray) -> Canvas:
    """`at` is where `centre_mm` falls, from 0 to 1 along each side."""
    centre_px = at * side_px - focal_px * centre_mm[:2] / centre_mm[2]
    return Canvas(square_pinhole(focal_px, *centre_px), side_px, side_px)


def _cut_by_frame_edge(rng: Generator, image: np.ndarray, most: float) -> None:
    np.rot90(image, int(rng.integers(4)))[: int(len(image) * rng.uniform(0.1, most))] = 0


def render_window(people: PersonRenderer, rng: Generator) -> np.ndarray:
    """One face, or a decoy, for the landmarker."""
    sample = np.zeros((), WINDOW)
    present = rng.random() > 0.1
    while True:
        sensor, size = random_sensor(rng), scene.random_size(rng)
        distance_mm = rng.choice([scene.log_uniform(rng, 190, 1700), rng.uniform(350, 1400)])
        centre_mm = scene.random_position(rng, distance_mm, (0.3, 0.3))
        focal_px = min(sensor.focal_px, distance_mm / (_FINEST_PITCH_MM * size))
        side_px = min(_WINDOW_PX, int(320 * size * focal_px / distance_mm))
        canvas = _canvas_around(centre_mm, focal_px, side_px, rng.normal(0.5, 0.015, 2))
        if present:
            placement = scene.training_placement(rng, centre_mm, size)
            truth = scene.draw_face_scene(canvas, people, rng, placement)[0]
        else:
            scene.draw_decoy_scene(canvas, people, rng, centre_mm)
        depth_mm = simulate_depth(canvas, sensor, rng)
        in_frame = np.ones_like(depth_mm)
        if rng.random() < 0.1:
            _cut_by_frame_edge(rng, in_frame, 0.42)
        sample["depth"] = 0
        sample["depth"][:side_px, :side_px] = np.round(depth_mm * in_frame / MM_PER_UNIT)
        sample["K"], sample["present"] = canvas.K, present
        if not present:
            sample["points_mm"] = sample["centre_mm"] = sample["origin_mm"] = centre_mm
            sample["rotation"], sample["size"] = scene.facing_camera(centre_mm), size
            return sample
        canvas.depth_mm *= in_frame
        sample["visible"] = canvas.sees(truth.points_mm)
        if sample["visible"].sum() >= scene.MIN_VISIBLE_POINTS:
            for name in vars(truth).keys() & set(WINDOW.names or ()):
                sample[name] = getattr(truth, name)
            sample["centre_mm"] = truth.points_mm.mean(axis=0)
            return sample


def render_tile(people: PersonRenderer, rng: Generator) -> np.ndarray:
    """A piece of one pyramid level, for the detector."""
    sensor = random_sensor(rng)
    level_px = rng.choice(LEVEL_FOCALS_PX, p=[0.22, 0.33, 0.45])
    centre_mm = scene.random_position(
        rng, level_px * scene.log_uniform(rng, *FACE_PITCH_MM), _OFF_AXIS
    )
    side_px = min(2 * TILE_PX, int(TILE_PX * sensor.focal_px / level_px))
    focal_px = level_px * side_px / TILE_PX
    canvas = _canvas_around(centre_mm, focal_px, side_px, rng.uniform(0.15, 0.85, 2))
    if rng.random() < 0.6:
        placement = scene.random_placement(rng, centre_mm, scene.random_size(rng))
        faces = scene.draw_face_scene(canvas, people, rng, placement)
    else:
        faces = scene.draw_decoy_scene(canvas, people, rng, centre_mm)
    level = make_level(simulate_depth(canvas, sensor, rng), 1.0, canvas.K, level_px)

    sample = np.zeros((), TILE)
    sample["pitch_mm"], sample["focal_px"] = level.pitch_mm, level_px
    for row, face in zip(sample["faces"], faces, strict=False):
        centre_mm = face.points_mm.mean(axis=0)
        in_band = FACE_PITCH_MM[0] < centre_mm[2] / level_px < FACE_PITCH_MM[1]
        in_sight = canvas.sees(face.points_mm).sum() >= scene.MIN_VISIBLE_POINTS
        row[:] = (*project(centre_mm, level.K), face.size, in_band and in_sight)
    return sample
