"""Films painted heads in depth and colour, for the demo and for benchmarks that need movement."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from depthmark.frame import Frame
from depthmark.geometry import project
from depthmark.models.spec import COMPONENTS, EXPRESSIONS, EYE_POINTS, NUM_LANDMARKS
from depthmark.synthetic.canvas import Canvas, Material
from depthmark.synthetic.face_paint import IRIS_REACH_MM, MakeUp, paint_face
from depthmark.synthetic.person import GroundTruth, PersonRenderer, Placement
from depthmark.synthetic.sensor_noise import Sensor, simulate_depth

_COLOURS = np.zeros((len(Material), 3))
_COLOURS[:5] = (70, 75, 85), (225, 175, 150), (80, 55, 40), (70, 100, 150), (215, 170, 150)
_MAKE_UP = MakeUp((190, 110, 105), (50, 25, 25), (235, 235, 230), (90, 65, 45), (80, 55, 40))
_FINER = 3
# The head model's points lie above the brows' hair, and below the eyes' opening.
_PAINTED_AT_MM = np.zeros((NUM_LANDMARKS, 3))
_PAINTED_AT_MM[COMPONENTS["eyebrows"], 1], _PAINTED_AT_MM[COMPONENTS["eyes"], 1] = 4, -1.5
_EYEBALL_AT_MM = np.array([0, -2.8, 4.7])  # its centre, from midway between the eye's corners

type Placements = dict[int, Placement]  # The key is the seed that says who the person is.


class Camera(NamedTuple):
    """A simulated depth camera, whose colour image is aligned with its depth."""

    K: np.ndarray
    width: int
    height: int
    sensor: Sensor
    seed: int  # It decides the sensor's lasting flaws.


class RenderedFrame(NamedTuple):
    """A frame, with each person's true points and the clean render that it was made from."""

    frame: Frame
    truths: list[GroundTruth]
    canvas: Canvas


def expression(**weights: float) -> np.ndarray:
    """Return the named weights as an array in the order of `EXPRESSIONS`."""
    return np.array([weights.get(name, 0) for name in EXPRESSIONS], np.float32)


def light(depth_mm: np.ndarray) -> np.ndarray:
    """Return each pixel's brightness, from 0.3 to 1, under a lamp near the camera."""
    slope_x, slope_y = (cv2.Sobel(depth_mm, -1, *axis) / 14 for axis in ((1, 0), (0, 1)))
    facing = (1 + 0.25 * slope_x + 0.3 * slope_y) / np.sqrt(1.15 * (1 + slope_x**2 + slope_y**2))
    return 0.3 + 0.7 * facing.clip(0, 1)


def _painted(canvas: Canvas, truth: GroundTruth, gaze: np.ndarray | None = None) -> np.ndarray:
    """Return the canvas's albedo, with brows, lids and lips painted where the skin now has them."""
    points_mm = truth.points_mm + _PAINTED_AT_MM @ truth.rotation.T
    albedo = _COLOURS.astype(np.uint8)[canvas.material]
    points_px, px_per_mm = project(points_mm, canvas.K), canvas.K[0, 0] / points_mm[:, 2].mean()
    margin_px = 2 + _MAKE_UP.brow_mm * px_per_mm
    left, top = corner_px = (points_px.min(axis=0) - margin_px).clip(0).astype(int)
    right, bottom = (points_px.max(axis=0) + margin_px).clip(0).astype(int)
    if (face := albedo[top:bottom, left:right]).size:
        fine = cv2.resize(face, None, fx=_FINER, fy=_FINER, interpolation=cv2.INTER_NEAREST)
        if gaze is not None:
            irises_mm = truth.points_mm[EYE_POINTS[:, [0, 3]]].mean(axis=1)
            irises_mm += truth.rotation @ (_EYEBALL_AT_MM + gaze * IRIS_REACH_MM) * truth.size
            points_px = np.r_[points_px, project(irises_mm, canvas.K)]
        fine_px = (points_px - corner_px + 0.5) * _FINER - 0.5
        irises_px = None if gaze is None else fine_px[NUM_LANDMARKS:]
        paint_face(fine, fine_px, _FINER * px_per_mm, _MAKE_UP, irises_px)
        face[:] = cv2.resize(fine, face.shape[1::-1], interpolation=cv2.INTER_AREA)
    return albedo


def _shaded(albedo: np.ndarray, canvas: Canvas) -> np.ndarray:
    # Coarse steps of light keep the demo's file small.
    return (albedo * (np.round(light(canvas.depth_mm) * 24) / 24)[..., None]).astype(np.uint8)


def photograph(canvas: Canvas, truth: GroundTruth, gaze: np.ndarray | None = None) -> np.ndarray:
    """Return the (H, W, 3) colour image of a canvas that shows one person, painted as a doll.

    With `gaze`, a unit vector in the head's frame, the irises lie where the eyeballs put them.
    """
    return _shaded(_painted(canvas, truth, gaze), canvas)


def render_sequence(
    people: PersonRenderer,
    camera: Camera,
    casts: Iterable[Placements],
    cover: Callable[[Canvas, GroundTruth], None] | None = None,
) -> Iterator[RenderedFrame]:
    """Yield a frame of depth and colour for each cast.

    Args:
        people: The renderer of people.
        camera: The camera that films them.
        casts: For each frame, where each person is.
        cover: Draws something in front of the last person.
    """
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
        color = _shaded(albedo, canvas)
        yield RenderedFrame(
            Frame(depth=depth_mm, depth_scale=0.001, K=camera.K, color=color), truths, canvas
        )
