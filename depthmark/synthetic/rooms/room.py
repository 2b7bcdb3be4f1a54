"""Fills a camera's view with a room: walls, a floor or a ceiling, and clutter."""

import numpy as np
from numpy.random import Generator

from depthmark.geometry import rigid_transform, rotation_from_angles
from depthmark.synthetic import props
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.rooms.objects import OBJECTS
from depthmark.synthetic.scene import log_uniform
from depthmark.synthetic.sensor_noise import smooth_noise
from depthmark.synthetic.sequences import light

_TUMBLED_FRACTION = 0.25
_OBJECT_COUNTS = (4, 15)


def draw_object(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw one random object of a random size at the origin of `pose`. Most stand upright."""
    if rng.random() < _TUMBLED_FRACTION:
        placed = props.random_pose(rng, np.zeros(3))
    else:
        placed = rigid_transform(rotation_from_angles(*rng.normal(0, (65, 8, 8))), np.zeros(3))
    placed[:3, :3] *= log_uniform(rng, 0.6, 1.3)
    OBJECTS[rng.integers(len(OBJECTS))](canvas, rng, pose @ placed)


def draw_room(canvas: Canvas, rng: Generator, distance_mm: float) -> np.ndarray:
    """Draw a room without people, whose clutter is about `distance_mm` from the camera.

    Returns:
        (H, W) uint8: the number of the object or wall that each pixel shows, or 0 for none.
    """
    height, width = canvas.depth_mm.shape
    # The camera is mostly level, but may look down at a desk or up at the ceiling.
    pitch_deg = rng.normal(5, 15) if rng.random() < 0.7 else rng.uniform(-90, 90)
    to_camera = rotation_from_angles(0, pitch_deg, rng.normal(0, 6))
    labels = np.zeros((height, width), np.uint8)
    before_mm = canvas.depth_mm.copy()

    def label_what_is_new() -> None:
        labels[canvas.depth_mm < before_mm] = labels.max() + 1
        before_mm[:] = canvas.depth_mm

    for _ in range(rng.integers(*_OBJECT_COUNTS)):
        ray = np.linalg.solve(canvas.K, (rng.uniform(0, width), rng.uniform(0, height), 1))
        where_mm = ray * (distance_mm * log_uniform(rng, 0.7, 1.5) + 120)
        draw_object(canvas, rng, rigid_transform(to_camera, where_mm))
        label_what_is_new()

    walls = to_camera @ rotation_from_angles(rng.uniform(-45, 45), 0, 0)
    right, down, ahead = walls.T
    for normal, nearest in ((ahead, 1.2), (right, 0.7), (-right, 0.7), (down, 0.4), (-down, 1)):
        # A wall that the camera faces stands behind the clutter.
        reach = max(nearest, 1.2 * normal[2]) * log_uniform(rng, 1, 2.6)
        canvas.plane(normal * (distance_mm * reach + 150), normal)
        label_what_is_new()
    return labels


def photograph_room(canvas: Canvas, labels: np.ndarray, rng: Generator) -> np.ndarray:
    """Return a lit (H, W, 3) colour image of a room, given the labels that `draw_room` returned."""
    count = int(labels.max()) + 1
    colors = rng.uniform(50, 255, (count, 1)) * rng.uniform(0.7, 1, (count, 3))
    pattern = np.tanh(3 * smooth_noise(rng, labels.shape, log_uniform(rng, 1, 12)))
    # `light` expects pixels of about 1.75 mm, which the logarithm gives at every distance.
    shade = light(np.log(canvas.depth_mm) * np.float32(1.75 * canvas.K[0, 0]))
    shade = shade * (1 + pattern * rng.uniform(-0.4, 0.4, count).clip(0)[labels])
    return (colors[labels] * shade[..., None]).clip(0, 255).astype(np.uint8)
