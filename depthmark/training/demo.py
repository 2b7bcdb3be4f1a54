"""Renders the demo clip and the README's picture.

python -m depthmark.training.demo ICT-FaceKit depthmark/capture/demo.npz docs/demo.png
"""

import sys
from pathlib import Path

import cv2
import numpy as np

from depthmark.capture.sources import open_source
from depthmark.engine.tracker import Tracker
from depthmark.geometry import rotation_from_angles, square_pinhole
from depthmark.synthetic.person import Placement, load_people
from depthmark.synthetic.sensor_noise import Sensor
from depthmark.synthetic.sequences import Camera, expression, light, render_sequence

_FRAMES, _PERSON_SEED = 72, 4
_SENSOR = Sensor("structured", 330, noise_at_1m_mm=1.5, noise_growth=2, grain_px=1.2, blur_px=0.6)
CAMERA = Camera(square_pinhole(330, 211.5, 119.5), 424, 240, _SENSOR, seed=3)


def _placement(phase: float) -> Placement:
    """Return the head's pose and expression at a `phase` of its loop, from 0 to 2 pi."""
    jaw, smile = 0.5 * max(np.sin(2 * phase), 0) ** 2, 0.8 * max(-np.sin(2 * phase), 0) ** 2
    return Placement(
        centre_mm=np.array([30 * np.sin(phase), 15, 560 + 25 * np.cos(phase)]),
        rotation=rotation_from_angles(
            -30 * np.sin(phase), 7 * np.sin(2 * phase), 4 * np.cos(phase)
        ),
        size=1.0,
        expression=expression(jawOpen=jaw, mouthSmileLeft=smile, mouthSmileRight=smile),
    )


def render_clip(head_model: Path, path: Path) -> None:
    """Write the demo's depth, colour and true points as an .npz."""
    casts = ({_PERSON_SEED: _placement(n * 2 * np.pi / _FRAMES)} for n in range(_FRAMES))
    shots = list(render_sequence(load_people(head_model), CAMERA, casts))
    np.savez_compressed(
        path,
        depth=np.array([shot.frame.depth for shot in shots]).round().astype(np.uint16),
        depth_scale=0.001,
        K=CAMERA.K,
        color=np.array([shot.frame.color for shot in shots]),
        true_points_mm=np.array([shot.truths[0].points_mm for shot in shots], np.float32),
    )


def draw_picture(clip: Path, path: Path) -> None:
    """Write a picture of four frames of the clip's depth, with the tracker's landmarks on them."""
    tracker, panels, zoom = Tracker(mode="depth"), [], 2
    for number, frame in enumerate(open_source(clip)):
        faces = tracker.process(frame).faces
        if number not in (0, 10, 27, 46) or frame.depth is None:
            continue
        grey = (light(frame.depth.astype(np.float32)) * 225 * (frame.depth > 0)).astype(np.uint8)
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
