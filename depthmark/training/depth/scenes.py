"""What the depth networks are shown: which people, poses, occluders and sensors, and how often."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, default_rng

from depthmark.geometry import rigid_transform, rotation_from_angles
from depthmark.synthetic import occluders, scene
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.expressions import add_action
from depthmark.synthetic.person import GroundTruth, PersonRenderer, Placement
from depthmark.synthetic.rooms.room import draw_object
from depthmark.synthetic.sensor_artifacts import (
    add_skin_details,
    random_stereo_sensor,
    simulate_flawed_depth,
)
from depthmark.synthetic.sensor_noise import Sensor, random_sensor, simulate_depth

_WIDE_STEREO_FRACTION = 0.14
_FLAWED_FRACTION = 0.4
_PROFILE_FRACTION = 0.05
_ACTION_FRACTION = 0.25
_SKIN_DETAILS_FRACTION = 0.5
_CLUTTER_FRACTION = 0.2
_WORN = ((occluders.face_mask, 0.05), (occluders.fringe, 0.05), (occluders.headphones, 0.02))
_HELD = ((occluders.touching_hand, 0.04), (occluders.held_object, 0.02))
# A real brow slides over the bone and hardly changes the surface. So does this fraction of the
# labels, with this deviation, which teaches `sigma_mm` how little depth sees of a brow.
_SLID_BROW_FRACTION, _BROW_SLIDE_MM = 0.3, 2.5


class Subject(NamedTuple):
    """One person at one moment."""

    seed: int  # It decides their looks and what they wear.
    placement: Placement
    brow_slides_mm: np.ndarray  # How far the right and the left brow's labels are slid down.


def training_sensor(rng: Generator) -> Sensor:
    """Return a random sensor, with more wide-angle stereo cameras than the benchmarks have."""
    return random_stereo_sensor(rng) if rng.random() < _WIDE_STEREO_FRACTION else random_sensor(rng)


def sense(canvas: Canvas, sensor: Sensor, rng: Generator) -> np.ndarray:
    """Return the (H, W) depth in mm that the sensor reads from the canvas."""
    simulate = simulate_flawed_depth if rng.random() < _FLAWED_FRACTION else simulate_depth
    return simulate(canvas, sensor, rng)


def random_subject(rng: Generator, centre_mm: np.ndarray, size: float) -> Subject:
    """Return a new person at `centre_mm`, in a random pose and with a random expression."""
    placement = scene.training_placement(rng, centre_mm, size)
    if rng.random() < _PROFILE_FRACTION:
        yaw_deg = rng.choice([-1, 1]) * rng.uniform(60, 95)
        turn = rotation_from_angles(yaw_deg, *rng.normal(0, (14, 9)))
        placement = replace(placement, rotation=scene.facing_camera(centre_mm) @ turn)
    subject = Subject(int(rng.integers(2**63)), placement, _brow_slides_mm(rng))
    return with_action(subject, rng) if rng.random() < _ACTION_FRACTION else subject


def with_action(subject: Subject, rng: Generator) -> Subject:
    """Return the same person in the same pose, after a lid, a brow or the mouth has moved."""
    placement = subject.placement
    expression, pulls = add_action(rng, placement.expression, placement.pulls)
    return subject._replace(placement=replace(placement, expression=expression, pulls=pulls))


def seen_anew(subject: Subject, rng: Generator, centre_mm: np.ndarray) -> Subject:
    """Return the same person with the same expression, at `centre_mm` and in another pose."""
    rotation = scene.random_placement(rng, centre_mm, 1.0).rotation
    placement = replace(subject.placement, centre_mm=centre_mm, rotation=rotation)
    return subject._replace(placement=placement)


def _brow_slides_mm(rng: Generator) -> np.ndarray:
    is_slid = rng.random() < _SLID_BROW_FRACTION
    return (rng.normal(0, 0.8) + rng.normal(0, 0.6, 2)) * _BROW_SLIDE_MM * is_slid


def draw_subject(
    canvas: Canvas, people: PersonRenderer, rng: Generator, subject: Subject, occlusion: float = 1
) -> list[GroundTruth]:
    """Draw the subject in new surroundings, and return the truth of each face, theirs first.

    `occlusion` multiplies the chances of masks, fringes, touching hands and held objects.
    """
    placement, looks = subject.placement, default_rng([subject.seed, 1])
    faces = scene.draw_face_scene(canvas, people, rng, placement, default_rng(subject.seed))
    points_mm, down = faces[0].points_mm, placement.rotation[:, 1]
    points_mm[17:27] += np.outer(subject.brow_slides_mm.repeat(5) * placement.size, down)
    pose = people.head_pose(placement)
    landmarks = (points_mm - pose[:3, 3]) @ placement.rotation / placement.size
    for things, chooser in ((_WORN, looks), (_HELD, rng)):
        for draw, chance in things:
            if chooser.random() < chance * occlusion:
                draw(canvas, chooser, pose, landmarks)
    if looks.random() < _SKIN_DETAILS_FRACTION:
        add_skin_details(canvas, looks, points_mm, down)
    if rng.random() < _CLUTTER_FRACTION:
        behind_mm = placement.centre_mm + rng.normal((0, 60, 380), (220, 160, 60))
        draw_object(canvas, rng, rigid_transform(np.eye(3), behind_mm))
    return faces


def draw_decoy(
    canvas: Canvas, people: PersonRenderer, rng: Generator, centre_mm: np.ndarray
) -> list[GroundTruth]:
    """Draw something other than a face at `centre_mm`, and return any face that is elsewhere."""
    if rng.random() > 0.25:
        return scene.draw_decoy_scene(canvas, people, rng, centre_mm)
    # This is what a track sees that has slid onto the neck or a shoulder.
    size, angle = scene.random_size(rng), rng.uniform(-1.3, 1.3)
    away_mm = rng.uniform(150, 260) * size * np.array([np.sin(angle), -np.cos(angle), -0.25])
    head_mm = centre_mm + scene.facing_camera(centre_mm) @ away_mm
    head_mm[2] = max(head_mm[2], 180)
    return draw_subject(canvas, people, rng, random_subject(rng, head_mm, size))
