"""Films painted heads in depth and colour, for the demo and for benchmarks that need movement."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from depthmark.frame import Frame
from depthmark.geometry import project
from depthmark.models.spec import COMPONENTS, EXPRESSIONS, NUM_LANDMARKS
from depthmark.synthetic.canvas import Canvas, Material
from depthmark.synthetic.face_paint import MakeUp, paint_face
from depthmark.synthetic.person import GroundTruth, PersonRenderer, Placement
from depthmark.synthetic.sensor_noise import Sensor, simulate_depth

_COLOURS = np.zeros((len(Material), 3))
_COLOURS[:5] = (70, 75, 85), (225, 175, 150), (80, 55, 40), (70, 100, 150), (215, 170, 150)
_MAKE_UP = MakeUp((190, 110, 105), (50, 25, 25), (235, 235, 230), (90, 65, 45), (80, 55, 40))
_FINER = 3
# The head model's points lie above the brows' hair, and below the eyes' opening.
_PAINTED_AT_MM = np.zeros((NUM_LANDMARKS, 3))
_PAINTED_AT_MM[COMPONENTS["eyebrows"], 1], _PAINTED_AT_MM[COMPONENTS["eyes"], 1] = 4, -1.5

Placements = dict[int, Placement]  # by the seed that says who it is


class Camera(NamedTuple):
    K: np.ndarray
    width: int
    height: int
    sensor: Sensor
    seed: int  # of the sensor's lasting flaws


class RenderedFrame(NamedTuple):
    frame: Frame
    truths: list[GroundTruth]
    canvas: Canvas


def expression(**weights: float) -> np.ndarray:
    return np.array([weights.get(name, 0) for name in EXPRESSIONS], np.float32)


def light(depth_mm: np.ndarray) -> np.ndarray:
    slope_x, slope_y = (cv2.Sobel(depth_mm, -1, *axis) / 14 for axis in ((1, 0), (0, 1)))
    facing = (1 + 0.25 * slope_x + 0.3 * slope_y) / np.sqrt(1.15 * (1 + slope_x**2 + slope_y**2))
    return 0.3 + 0.7 * facing.clip(0, 1)


def _painted(canvas: Canvas, truth: GroundTruth) -> np.ndarray:
    """Enough of a face that colour trackers follow it."""
    points_mm = truth.points_mm + _PAINTED_AT_MM @ truth.rotation.T
    albedo = _COLOURS[canvas.material].astype(np.uint8)
    fine = cv2.resize(albedo, None, fx=_FINER, fy=_FINER, interpolation=cv2.INTER_NEAREST)
    points_px = (project(points_mm, canvas.K) + 0.5) * _FINER - 0.5
    paint_face(fine, points_px, _FINER * canvas.K[0, 0] / points_mm[:, 2].mean(), _MAKE_UP)
    return cv2.resize(fine, albedo.shape[1::-1], interpolation=cv2.INTER_AREA)


def render_sequence(
    people: PersonRenderer,
    camera: Camera,
    casts: Iterable[Placements],
    cover: Callable[[Canvas, GroundTruth], None] | None = None,
) -> Iterator[RenderedFrame]:
    """`cover` draws something in front of the last person."""
    flicker = np.random.default_rng(0)
    for placements in casts:
        canvas, truths = Canvas(camera.K, camera.width, camera.height), []
        albedo = np.full((camera.height, camera.width, 3), _COLOURS[0], np.uint8)
        for seed, placement in placements.items():
            behind_mm = canvas.depth_mm.copy()
            truths.append(people.draw(canvas, np.random.default_rng(seed), placement, bare=True))
            is_in_front = (canvas.depth_mm < behind_mm) | (len(truths) == 1)
            cv2.copyTo(_painted(canvas, truths[-1]), is_in_front.astype(np.uint8), albedo)
        if cover:
            cover(canvas, truths[-1])
            albedo[canvas.material == Material.OBJECT] = _COLOURS[Material.OBJECT]
        depth_mm = simulate_depth(
            canvas, camera.sensor, np.random.default_rng(camera.seed), flicker
        )
        # Coarse steps of light keep the demo's file small.
        color = (albedo * (np.round(light(canvas.depth_mm) * 24) / 24)[..., None]).astype(np.uint8)
        yield RenderedFrame(
            Frame(depth=depth_mm, depth_scale=0.001, K=camera.K, color=color), truths, canvas
        )
