"""Draws everything in a scene that is not the head's own mesh, from simple solids.

Lengths are in millimetres. Worn things are drawn in the head model's frame, and placed by its
landmarks.
"""

from itertools import pairwise

import numpy as np
from numpy.random import Generator

from depthmark.geometry import rigid_transform, rotation_from_angles
from depthmark.synthetic.canvas import Canvas, Material


def random_pose(rng: Generator, position: np.ndarray, spread_deg: float = 180) -> np.ndarray:
    """Return a 4x4 pose at `position`, turned by up to `spread_deg` about each axis."""
    return rigid_transform(rotation_from_angles(*rng.uniform(-1, 1, 3) * spread_deg), position)


def glasses(canvas: Canvas, rng: Generator, pose: np.ndarray, landmarks: np.ndarray) -> None:
    """Draw glasses, whose lenses may be clear, reflecting or opaque."""
    half_width, half_height = rng.uniform(22, 29), rng.uniform(14, 23)
    rim = rng.uniform(1, 3)
    front = landmarks[27, 2] - rng.uniform(3, 10)
    level = landmarks[36:48, 1].mean() + rng.uniform(-1, 7)
    lenses = rng.choice([Material.NOTHING, Material.LENS, Material.OBJECT], p=[0.6, 0.25, 0.15])
    angles = np.arange(7) * np.pi / 3
    for side, ear in ((-1, landmarks[0]), (1, landmarks[16])):
        centre = np.array([side * (half_width + 7), level, front + 2])
        outline = centre + np.stack(
            [side * half_width * np.cos(angles), half_height * np.sin(angles), 3 * np.cos(angles)],
            axis=1,
        )
        for start, end in pairwise(outline):
            canvas.limb(pose, start, end, rim, Material.CLOTH)
        canvas.limb(pose, outline[3], (0, level - 5, front), rim, Material.CLOTH)
        hinge = (ear[0], level - 5, front + 14)
        canvas.limb(pose, outline[0], hinge, rim, Material.CLOTH)
        canvas.limb(pose, hinge, ear + (side * 5, -8, 30), rim, Material.CLOTH)
        if lenses:
            canvas.solid(pose, centre, (half_width, half_height, 1.5), Material(int(lenses)), 0.8)


def mask(canvas: Canvas, rng: Generator, pose: np.ndarray, landmarks: np.ndarray) -> None:
    """Draw a simple, rounded mask over the nose and mouth."""
    nose, chin = landmarks[30], landmarks[8]
    depth = rng.uniform(70, 82)
    centre = (0, 0.58 * nose[1] + 0.42 * chin[1], nose[2] + depth - rng.uniform(8, 18))
    radii = (landmarks[13, 0] + rng.uniform(1, 6), (chin[1] - nose[1]) * 0.5 + 22, depth)
    canvas.solid(pose, centre, radii, Material.OBJECT, rng.uniform(0.85, 1.05))


def long_hair(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw strands of hair down both sides of the head."""
    end_y, parting_deg = rng.uniform(10, 230), rng.uniform(52, 100)
    thickness = rng.uniform(14, 24)
    for side in (-1, 1):
        for azimuth in np.radians(np.linspace(parting_deg + rng.normal(0, 7), 170, 6)):
            outward = np.array([side * np.sin(azimuth) * 0.8, 0, -np.cos(azimuth)])
            start = outward * 82 + (0, -85, -5)
            middle = outward * rng.uniform(90, 100) + (0, -25, -5)
            end = outward * rng.uniform(80, 115) + (0, end_y * rng.uniform(0.8, 1), -5)
            canvas.limb(pose, start, middle, thickness, Material.HAIR)
            canvas.limb(pose, middle, end, thickness, Material.HAIR)


def hat(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw a cap, which often has a peak."""
    brim_y = rng.uniform(-105, -78)
    canvas.solid(pose, (0, brim_y - 15, -5), (88, rng.uniform(50, 75), 112), Material.CLOTH, 0.9)
    if rng.random() < 0.6:
        canvas.solid(pose, (0, brim_y, -85), (78, 4, rng.uniform(55, 95)), Material.CLOTH)


def torso(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw the chest, shoulders and arms below a head."""
    half_width, half_depth = rng.uniform(150, 215), rng.uniform(85, 135)
    top = rng.uniform(95, 150)
    centre = (0, top + 330, rng.uniform(0, 30))
    canvas.solid(pose, centre, (half_width, 330, half_depth), Material.CLOTH, rng.uniform(0.5, 0.8))
    for side in (-1, 1):
        shoulder = np.array([side * half_width, top + rng.uniform(60, 100), 25])
        elbow = shoulder + rng.normal((side * 50, 250, -40), 60)
        canvas.limb(pose, (side * 35, top + 25, 30), shoulder, 50, Material.CLOTH)
        canvas.limb(pose, shoulder, elbow, rng.uniform(40, 58), Material.CLOTH)
        canvas.limb(pose, elbow, elbow + rng.normal((0, 120, -90), 90), 38, Material.CLOTH)
    if rng.random() < 0.35:  # Add a collar, a scarf or a hood.
        radii = rng.uniform((62, 20, 65), (105, 50, 100))
        canvas.solid(pose, (0, top + rng.uniform(-10, 15), 5), radii, Material.CLOTH, 0.8)


def hand(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw a hand and forearm. The palm is at the origin, and the fingers point along -y."""
    canvas.solid(pose, (0, 0, 0), (42, 50, 15), Material.OBJECT, 0.7)
    canvas.limb(pose, (0, 55, 0), rng.normal((0, 290, 0), 55), rng.uniform(25, 36), Material.OBJECT)
    curl, fan = rng.uniform(0, 1.5), rng.uniform(0, 0.25)
    for finger in (-1.5, -0.5, 0.5, 1.5):
        joint = np.array([finger * 20, -42, 0])
        bend = curl * rng.uniform(0.3, 1)
        for angle in (bend, 2 * bend):
            tip = joint + 40 * np.array([finger * fan, -np.cos(angle), np.sin(angle)])
            canvas.limb(pose, joint, tip, 9, Material.OBJECT)
            joint = tip
    canvas.limb(pose, (30, 20, 0), rng.normal((70, -25, 15), 14), 11, Material.OBJECT)


def thing(canvas: Canvas, rng: Generator, pose: np.ndarray, largest_mm: float) -> None:
    """Draw a ball, box, bottle, board or pole."""
    radii = largest_mm * np.exp(rng.uniform(-1.8, 0, 3))
    half_length = float(rng.choice([0, largest_mm * rng.uniform(0.5, 3)], p=[0.7, 0.3]))
    material = Material.CLOTH if rng.random() < 0.3 else Material.OBJECT
    canvas.solid(pose, (0, 0, 0), radii, material, rng.uniform(0.1, 1.1), half_length)


def toy(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw a lumpy, head-sized ball on a body, which a detector easily takes for a face."""
    radii = rng.uniform(45, 115) * rng.uniform(0.8, 1.25, 3)
    material = Material(int(rng.choice([Material.HAIR, Material.CLOTH, Material.OBJECT])))
    canvas.solid(pose, (0, 0, 0), radii, material, rng.uniform(0.6, 1.1))
    for _ in range(rng.integers(0, 7)):
        direction = rng.normal(size=3)
        direction /= np.linalg.norm(direction)
        lump = radii * rng.uniform(0.1, 0.5) * rng.uniform(0.5, 1.3, 3)
        canvas.solid(pose, direction * radii * rng.uniform(0.7, 1.1), lump, material)
    if rng.random() < 0.3:
        torso(canvas, rng, pose)
    elif rng.random() < 0.7:
        body = radii * rng.uniform(0.5, 1.6, 3)
        canvas.solid(pose, (0, 0.8 * (radii[1] + body[1]), 10), body, material, 0.8)
