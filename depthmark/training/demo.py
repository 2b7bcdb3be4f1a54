"""Renders the demo clip and the README's picture.

python -m depthmark.training.demo ICT-FaceKit depthmark/capture/demo.npz docs/demo.png
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from depthmark.capture.sources import open_source
from depthmark.engine.tracker import Tracker
from depthmark.geometry import intrinsics, project, rotation_from_angles
from depthmark.models.spec import COMPONENTS, EXPRESSIONS, LANDMARKS
from depthmark.training.canvas import Canvas, Material
from depthmark.training.head_model import load_head_model
from depthmark.training.make_up import MakeUp, paint_face
from depthmark.training.person import PersonRenderer, Placement
from depthmark.training.sensor import Sensor, measure

_FRAMES, _WIDTH, _HEIGHT = 72, 424, 240
_K = intrinsics(330, 211.5, 119.5)
_SENSOR = Sensor("structured", 330, noise_at_1m_mm=1.5, noise_growth=2, grain_px=1.2, blur_px=0.6)
_PERSON_SEED, _SENSOR_SEED = 4, 3
_COLOURS = np.zeros((len(Material), 3))
_COLOURS[:4] = (70, 75, 85), (225, 175, 150), (80, 55, 40), (70, 100, 150)
_MAKE_UP = MakeUp((190, 110, 105), (50, 25, 25), (235, 235, 230), (90, 65, 45), (80, 55, 40))
_FINER = 3
# The head model's points lie above the brows' hair, and below the eyes' opening.
_PAINTED_AT_MM = np.zeros((LANDMARKS, 3))
_PAINTED_AT_MM[COMPONENTS["eyebrows"], 1], _PAINTED_AT_MM[COMPONENTS["eyes"], 1] = 4, -1.5


def _placement(phase: float) -> Placement:
    """One lap of `phase`, from 0 to 2 pi, ends where it began."""
    weights = dict.fromkeys(EXPRESSIONS, 0.0)
    weights["jawOpen"] = 0.5 * max(np.sin(2 * phase), 0) ** 2
    weights["mouthSmileLeft"] = weights["mouthSmileRight"] = 0.8 * max(-np.sin(2 * phase), 0) ** 2
    return Placement(
        centre_mm=np.array([30 * np.sin(phase), 15, 560 + 25 * np.cos(phase)]),
        rotation=rotation_from_angles(
            -30 * np.sin(phase), 7 * np.sin(2 * phase), 4 * np.cos(phase)
        ),
        size=1.0,
        expression=np.array(list(weights.values()), np.float32),
    )


def _light(depth_mm: np.ndarray) -> np.ndarray:
    slope_x, slope_y = (cv2.Sobel(depth_mm, -1, *axis) / 14 for axis in ((1, 0), (0, 1)))
    facing = (1 + 0.25 * slope_x + 0.3 * slope_y) / np.sqrt(1.15 * (1 + slope_x**2 + slope_y**2))
    return 0.3 + 0.7 * facing.clip(0, 1)


def _paint(canvas: Canvas, points_mm: np.ndarray) -> np.ndarray:
    """Enough of a face that colour trackers can be timed on the same clip."""
    albedo = _COLOURS[canvas.material].astype(np.uint8)
    fine = cv2.resize(albedo, None, fx=_FINER, fy=_FINER, interpolation=cv2.INTER_NEAREST)
    points_px = (project(points_mm, _K) + 0.5) * _FINER - 0.5
    paint_face(fine, points_px, _FINER * _K[0, 0] / points_mm[:, 2].mean(), _MAKE_UP)
    painted = cv2.resize(fine, (_WIDTH, _HEIGHT), interpolation=cv2.INTER_AREA)
    # Coarse steps of light keep the file small.
    return (painted * (np.round(_light(canvas.depth_mm) * 24) / 24)[..., None]).astype(np.uint8)


def render_clip(head_model: Path, path: Path) -> None:
    people, flicker = PersonRenderer(load_head_model(head_model)), np.random.default_rng(0)
    depth, color, truth = [], [], []
    for phase in np.arange(_FRAMES) * 2 * np.pi / _FRAMES:
        canvas = Canvas(_K, _WIDTH, _HEIGHT)
        person = people.draw(
            canvas, np.random.default_rng(_PERSON_SEED), _placement(phase), bare=True
        )
        depth.append(measure(canvas, _SENSOR, np.random.default_rng(_SENSOR_SEED), flicker))
        color.append(_paint(canvas, person.points_mm + _PAINTED_AT_MM @ person.rotation.T))
        truth.append(person.points_mm)
    np.savez_compressed(
        path,
        depth=np.round(depth).astype(np.uint16),
        depth_scale=0.001,
        K=_K,
        color=color,
        true_points_mm=np.array(truth, np.float32),
    )


def draw_picture(clip: Path, path: Path) -> None:
    """The depth, shaded, with the tracker's landmarks on it."""
    tracker, panels, zoom = Tracker(mode="depth"), [], 2
    for number, frame in enumerate(open_source(clip)):
        faces = tracker.process(frame).faces
        if number not in (0, 10, 27, 46) or frame.depth is None:
            continue
        grey = (_light(frame.depth.astype(np.float32)) * 225 * (frame.depth > 0)).astype(np.uint8)
        panel = cv2.resize(cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR), None, fx=zoom, fy=zoom)
        for point in (faces[0].points_px + 0.5) * zoom - 0.5:
            centre = np.round(point * 16).astype(int).tolist()
            cv2.circle(panel, centre, 34, (30, 90, 255), -1, cv2.LINE_AA, 4)
        middle = round(faces[0].points_px[:, 0].mean() * zoom)
        panels.append(panel[40:400, middle - 135 : middle + 135])
    cv2.imwrite(str(path), np.hstack(panels), [cv2.IMWRITE_PNG_COMPRESSION, 9])


if __name__ == "__main__":
    model_path, clip_path, picture_path = map(Path, sys.argv[1:])
    render_clip(model_path, clip_path)
    draw_picture(clip_path, picture_path)
