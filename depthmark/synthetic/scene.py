"""Draws random scenes: a person or a decoy, with hands, clutter, walls and bystanders."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from depthmark.engine.core.view import CAMERA_DOWN, look_at_rotation
from depthmark.geometry import rigid_transform, rotation_from_angles
from depthmark.synthetic import props
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.expressions import random_expression, vivid_expression
from depthmark.synthetic.person import GroundTruth, PersonRenderer, Placement
from depthmark.synthetic.shape_variation import random_features_mm

# A face with fewer points in sight is neither a positive nor a negative example.
MIN_VISIBLE_POINTS = 12
VIVID_FRACTION = 0.45
_OTHER_FEATURES_FRACTION = 0.5
_LIMITS_DEG = np.array([90, 45, 35])  # These limit yaw, pitch and roll.


def log_uniform(rng: Generator, low: float, high: float) -> float:
    """Return a random number between the limits, whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def random_size(rng: Generator) -> float:
    """Return a head's size relative to the average, from a child's to a large adult's."""
    return rng.uniform(0.65, 1.2) if rng.random() < 0.5 else rng.uniform(0.88, 1.08)


def random_position(rng: Generator, distance_mm: float, spread: tuple[float, float]) -> np.ndarray:
    """Return a random point at z = `distance_mm`. `spread` is the largest x/z and y/z."""
    return np.array([*rng.uniform(-1, 1, 2) * spread, 1]) * distance_mm


def facing_camera(centre_mm: np.ndarray) -> np.ndarray:
    """Return the rotation of an upright head at `centre_mm` that looks into the camera."""
    return look_at_rotation(centre_mm, CAMERA_DOWN).T


def random_placement(
    rng: Generator, centre_mm: np.ndarray, size: float, turned_away: bool = False
) -> Placement:
    """Return a random pose and expression. Four in ten are uniform, and the rest near frontal."""
    if rng.random() < 0.4:
        angles_deg = rng.uniform(-1, 1, 3) * _LIMITS_DEG
    else:
        angles_deg = rng.normal(0, (28, 15, 10)).clip(-_LIMITS_DEG, _LIMITS_DEG)
    if turned_away:
        angles_deg[0] = rng.uniform(130, 230)
    rotation = facing_camera(centre_mm) @ rotation_from_angles(*angles_deg)
    return Placement(centre_mm, rotation, size, random_expression(rng))


def training_placement(rng: Generator, centre_mm: np.ndarray, size: float) -> Placement:
    """Return a `random_placement` with more varied features and expressions.

    The benchmarks do not use it, so that their sets stay the same when it changes.
    """
    placement = random_placement(rng, centre_mm, size)
    if rng.random() < _OTHER_FEATURES_FRACTION:
        placement = replace(placement, features_mm=random_features_mm(rng))
    if rng.random() > VIVID_FRACTION:
        return placement
    expression, pulls = vivid_expression(rng)
    return replace(placement, expression=expression, pulls=pulls)


def draw_face_scene(
    canvas: Canvas,
    people: PersonRenderer,
    rng: Generator,
    placement: Placement,
    who: Generator | None = None,
) -> list[GroundTruth]:
    """Draw a person with random surroundings, and return the truth of each face, theirs first.

    `who` decides the person's looks in place of `rng`, to show one person in several scenes.
    """
    faces = [people.draw(canvas, who or rng, placement)]
    view = rigid_transform(facing_camera(placement.centre_mm), placement.centre_mm)
    view[:3, :3] *= placement.size
    room_mm = float(np.linalg.norm(placement.centre_mm)) / placement.size - 110
    for draw, chance in ((props.hand, 0.17), (_held_thing, 0.08)):
        if rng.random() < chance:
            ahead_mm = min(rng.uniform(55, 200), room_mm)
            where = np.array([*rng.normal((0, 45), 65), -ahead_mm])
            draw(canvas, rng, view @ props.random_pose(rng, where, 50))
    if rng.random() < 0.08:
        beside = (rng.choice([-1, 1]) * rng.uniform(190, 330), *rng.normal((0, 120), 80), 1)
        bystander = random_placement(rng, (view @ beside)[:3], random_size(rng))
        faces.append(people.draw(canvas, rng, bystander))
    _surroundings(canvas, rng, view, behind_mm=200)
    return faces


def draw_decoy_scene(
    canvas: Canvas, people: PersonRenderer, rng: Generator, centre_mm: np.ndarray
) -> list[GroundTruth]:
    """Draw something that resembles a face at `centre_mm`, and return any real face elsewhere."""
    view = rigid_transform(facing_camera(centre_mm), centre_mm)
    faces = []
    kind = rng.choice(["toy", "hand", "things", "back", "body"], p=[0.3, 0.15, 0.2, 0.15, 0.2])
    if kind == "toy":
        props.toy(canvas, rng, view @ props.random_pose(rng, np.array([0, 0, 50]), 35))
    elif kind == "hand":
        props.hand(canvas, rng, view @ props.random_pose(rng, rng.normal(0, 30, 3), 100))
    elif kind == "things":
        for _ in range(rng.integers(1, 12)):
            where = rng.normal((0, 0, 70), (90, 90, 40))
            props.thing(canvas, rng, view @ props.random_pose(rng, where), rng.uniform(20, 130))
    elif kind == "back":
        behind_mm = (view @ (0, 0, 150, 1))[:3]
        people.draw(canvas, rng, random_placement(rng, behind_mm, random_size(rng), True))
    else:
        above_mm = (view @ (rng.normal(0, 120), -rng.uniform(170, 480), 0, 1))[:3]
        above_mm[2] = max(above_mm[2], 180)
        faces.append(people.draw(canvas, rng, random_placement(rng, above_mm, random_size(rng))))
    _surroundings(canvas, rng, view, behind_mm=40)
    return faces


def _held_thing(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    props.thing(canvas, rng, pose, rng.uniform(15, 55))


def _surroundings(canvas: Canvas, rng: Generator, view: np.ndarray, behind_mm: float) -> None:
    for _ in range(rng.integers(0, 6)):
        largest_mm = log_uniform(rng, 30, 220)
        where = np.array([*rng.normal(0, 260, 2), behind_mm + largest_mm + rng.exponential(150)])
        props.thing(canvas, rng, view @ props.random_pose(rng, where), largest_mm)
    if rng.random() < 0.65:  # Add a wall, a pillow or a headrest.
        wall = view @ (0, 0, behind_mm + log_uniform(rng, 10, 2500), 1)
        canvas.plane(wall[:3], view[:3, :3] @ (*rng.normal(0, 0.3, 2), 1))
    if rng.random() < 0.2:  # Add a desk.
        desk = view @ (0, rng.uniform(170, 450), 0, 1)
        canvas.plane(desk[:3], view[:3, :3] @ (rng.normal(0, 0.1), 1, rng.uniform(0, 0.7)))
