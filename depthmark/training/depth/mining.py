"""Hard-negative mining: keeps what the shipped networks take for faces in empty rooms."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.engine.backends.onnx_runtime import OnnxNetwork
from depthmark.engine.core.batching import Inputs, Outputs, run
from depthmark.engine.core.route import STARTING_PASSES
from depthmark.engine.core.types import DepthImage, Measurement
from depthmark.engine.core.view import CAMERA_DOWN, look_at
from depthmark.engine.depth.detector import detect_faces
from depthmark.engine.depth.pyramid import FACE_PITCH_MM, LEVEL_FOCALS_PX, make_level
from depthmark.engine.depth.route import DepthRoute
from depthmark.geometry import project, square_pinhole
from depthmark.models.spec import WEIGHTS_DIR
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.rooms.room import draw_room
from depthmark.synthetic.sensor_artifacts import random_stereo_sensor, simulate_flawed_depth
from depthmark.training.depth import samples, scenes

_WINDOWS, _TILES = 6, 3
ROOM = np.dtype(
    [("windows", samples.WINDOW, (_WINDOWS,)), ("tiles", samples.TILE, (_TILES,))], align=True
)

_SIDE_PX = 320
_CANDIDATES = 12
_LOWERED_LOGIT = 4.0  # How much more readily than the engine the miner follows up a detection.
_WIDE_STEREO_FRACTION = 0.25


class RoomMiner:
    """Renders rooms without people, and searches them as the engine does."""

    def __init__(self, _split: str = "") -> None:
        self._route = DepthRoute(lambda name: OnnxNetwork(WEIGHTS_DIR / f"{name}.onnx"), True)

    def mine(self, rng: Generator) -> np.ndarray:
        """Return a `ROOM`: the most face-like places of a new room, for both networks."""
        candidates: list[tuple[float, DepthImage, np.ndarray, float]] = []
        while len(candidates) < _WINDOWS:
            room = _render_room(rng)
            for turns in range(4):  # The engine also searches for faces that are not upright.
                depth = room._replace(readings=np.rot90(room.readings, turns).copy())
                for centre_mm, size, logit in detect_faces(self._eager_detector, *depth, 0):
                    candidates.append((logit, depth, centre_mm, size))
        candidates.sort(key=lambda candidate: -candidate[0])
        del candidates[_CANDIDATES:]

        sample = np.zeros((), ROOM)
        for tile, (_, depth, centre_mm, _) in zip(sample["tiles"], candidates, strict=False):
            _cut_tile(tile, depth, centre_mm, rng)
        looks = []
        for _, depth, centre_mm, size in candidates:
            view = look_at(centre_mm, CAMERA_DOWN, size)
            looks.append((run(self._route.measure(depth, view, STARTING_PASSES)), depth, centre_mm))
        looks.sort(key=lambda look: look[0].median_sigma_mm / 20 - look[0].score)
        for window, (face, depth, centre_mm) in zip(sample["windows"], looks, strict=False):
            _cut_window(window, depth, face, centre_mm)
        return sample

    def _eager_detector(self, examples: Sequence[Inputs]) -> list[Outputs]:
        outputs = self._route.detector(examples)
        for output in outputs:
            output["cells"][:, 0] += _LOWERED_LOGIT
        return outputs


def _render_room(rng: Generator) -> DepthImage:
    distance_mm = rng.uniform(200, 1600)
    is_wide_stereo = rng.random() < _WIDE_STEREO_FRACTION
    sensor = random_stereo_sensor(rng) if is_wide_stereo else scenes.training_sensor(rng)
    focal_px = min(sensor.focal_px, max(distance_mm / rng.uniform(2.1, 3.2), 170))
    middle_px = (_SIDE_PX - 1) / 2  # A quarter turn then leaves the intrinsics as they are.
    canvas = Canvas(square_pinhole(focal_px, middle_px, middle_px), _SIDE_PX, _SIDE_PX)
    draw_room(canvas, rng, distance_mm)
    simulate = simulate_flawed_depth if is_wide_stereo else scenes.sense
    return DepthImage(simulate(canvas, sensor, rng).astype(np.float32), 1.0, canvas.K)


def _cut_tile(tile: np.void, depth: DepthImage, centre_mm: np.ndarray, rng: Generator) -> None:
    """Store a piece of the pyramid level that answers for `centre_mm`."""
    middle_mm = np.sqrt(np.prod(FACE_PITCH_MM))
    focal_px = min(LEVEL_FOCALS_PX, key=lambda f: abs(np.log(centre_mm[2] / f / middle_mm)))
    level, side_px = make_level(*depth, focal_px), samples.TILE_PX
    corner_px = project(centre_mm, level.K) - rng.uniform(0.2, 0.8, 2) * side_px
    left, top = corner_px.clip(0, max(len(level.pitch_mm) - side_px, 0)).astype(int)
    piece = level.pitch_mm[top : top + side_px, left : left + side_px]
    tile["pitch_mm"][: len(piece), : len(piece)], tile["focal_px"] = piece, focal_px


def _cut_window(
    window: np.void, depth: DepthImage, face: Measurement, detected_mm: np.ndarray
) -> None:
    """Store the depth around the view on which the landmarker settled."""
    centre_mm = face.centre_mm if face.centre_mm[2] > 150 else detected_mm
    size, px_per_mm = face.next_view.head_scale, depth.K[0, 0] / centre_mm[2]
    zoom = min(1, 1 / (px_per_mm * samples.FINEST_PITCH_MM * size))
    side_px = min(samples.WINDOW_PX, int(samples.WINDOW_SPAN_MM * size * px_per_mm * zoom))
    to_window = square_pinhole(zoom, *(side_px / 2 - zoom * project(centre_mm, depth.K)).round())
    piece_mm = cv2.warpAffine(
        depth.readings, to_window[:2], (side_px,) * 2, flags=cv2.INTER_NEAREST
    )
    window["depth"][:side_px, :side_px] = samples.to_units(piece_mm)
    window["K"], window["is_mined"] = to_window @ depth.K, True
    samples.label_as_decoy(window, centre_mm, face.pose[:3, :3], size)
