"""The Rooms benchmark: false faces in rendered rooms without people."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker
from depthmark.frame import Frame
from depthmark.geometry import square_pinhole
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.rooms.room import draw_room, photograph_room
from depthmark.synthetic.scene import log_uniform
from depthmark.synthetic.sensor_artifacts import random_stereo_sensor, simulate_flawed_depth
from depthmark.synthetic.sensor_noise import random_sensor

ROOMS_SEED = 20270106  # It is far from any training seed. The set may never be eased.
_ROOMS, _FRAMES_EACH = 1000, 5
_WIDTH, _HEIGHT, _FOCAL_PX = 424, 240, 320.0
_CLUTTER_MM = (350, 1800)


def room_frames(seed: int, number: int) -> Iterator[Frame]:
    """Yield a few frames of one room, each with new noise. Half the cameras are like the D435."""
    rng = np.random.default_rng([seed, number])
    sensor = random_stereo_sensor(rng) if number % 2 else random_sensor(rng)
    K = square_pinhole(min(sensor.focal_px, _FOCAL_PX), (_WIDTH - 1) / 2, (_HEIGHT - 1) / 2)
    canvas = Canvas(K, _WIDTH, _HEIGHT)
    color = photograph_room(canvas, draw_room(canvas, rng, log_uniform(rng, *_CLUTTER_MM)), rng)
    for _ in range(_FRAMES_EACH):
        depth_mm = simulate_flawed_depth(canvas, sensor, rng)
        yield Frame(depth=depth_mm, depth_scale=0.001, K=K, color=color)


def rooms(_folder: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return how many frames of at most `limit` rooms had a face, by default and by depth alone."""
    trackers = {"default": new_tracker(mode="auto"), "depth": new_tracker()}
    false_frames, count = dict.fromkeys(trackers, 0), limit or _ROOMS
    for number in range(count):
        frames = list(room_frames(ROOMS_SEED, number))
        for name, tracker in trackers.items():
            tracker.reset()
            false_frames[name] += sum(bool(tracker.process(frame).faces) for frame in frames)
    return {"frames": count * _FRAMES_EACH, "frames_with_a_face": false_frames}
