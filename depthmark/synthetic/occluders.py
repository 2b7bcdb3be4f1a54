"""Things that hide part of a face: masks of several kinds, fringes, hands and held objects.

Each function draws onto a person who is already on the canvas. It takes `pose`, from the head
model's frame to the camera's, and that person's 68 `landmarks` in the head model's frame.
"""

import numpy as np
from numpy.random import Generator

from depthmark.geometry import rigid_transform, rotation_from_angles
from depthmark.synthetic import props
from depthmark.synthetic.canvas import Canvas, Material
from depthmark.synthetic.sensor_noise import smooth_noise

# For each kind of mask: how far it stands off the mouth in mm, the exponent of its cross-section
# (1 is a wedge and 2 an ellipse), how far it reaches round the cheeks, and its pleats' depth in mm.
MASK_KINDS: dict[str, tuple[float, float, float, float]] = {
    "pleated": (5, 1.9, 1.0, 2.0),
    "cloth": (3, 1.7, 1.0, 0.3),
    "cup": (17, 2.1, 0.78, 0.0),
    "folded": (24, 1.35, 0.92, 0.0),
    "scarf": (6, 2.2, 1.08, 2.5),
}


def _resample(knots: np.ndarray, count: int) -> np.ndarray:
    """Return `count` points along the polyline through `knots`."""
    steps = np.linspace(0, len(knots) - 1, count)
    return np.array([np.interp(steps, range(len(knots)), axis) for axis in knots.T]).T


def _drape(middle: np.ndarray, right: np.ndarray, left: np.ndarray, power: float) -> np.ndarray:
    """Return a (rows, 21, 3) surface whose rows arch from `right` over `middle` to `left`."""
    across = np.sin(np.linspace(-np.pi / 2, np.pi / 2, 21))[:, None]
    to_side = np.where(across < 0, right[:, None], left[:, None]) - middle[:, None]
    out = np.abs(across)
    back = 1 - (1 - out**power).clip(0) ** (1 / power)
    return middle[:, None] + to_side * np.hstack([out, out**1.5, back])


def face_mask(canvas: Canvas, rng: Generator, pose: np.ndarray, landmarks: np.ndarray) -> None:
    """Draw one of `MASK_KINDS` over the nose and mouth, or now and then below the nose."""
    kind = str(rng.choice(list(MASK_KINDS), p=[0.4, 0.2, 0.13, 0.17, 0.1]))
    stand_off, power, reach, pleats = MASK_KINDS[kind]
    stand_off *= rng.uniform(0.6, 1.4)
    top = landmarks[28] + (landmarks[29] - landmarks[28]) * rng.uniform(-0.3, 1) - (0, 0, 3)
    nose, chin = landmarks[30] - (0, 0, 3 + stand_off / 3), landmarks[8] + (0, 3, -7)
    mouth = (nose + chin) / 2
    mouth[2] = min(mouth[2], landmarks[48:60, 2].min() - 2) - stand_off
    if rng.random() < 0.1:
        top, nose = landmarks[33] + (0, 3, -3), landmarks[51] - (0, 0, 6)
    below = chin + ((0, 75, 12) if kind == "scarf" else (0, 15, 32))
    middle = _resample(np.array([top, nose, mouth, chin, below]), 25)
    sides = []
    for jaw in (landmarks[[1, 2, 3, 4, 5]], landmarks[[15, 14, 13, 12, 11]]):
        side = jaw * (1.05 * reach, 1, 1) + (0, 3, -130 * max(1 - reach, 0))
        if kind == "scarf":
            side[-2:] = side[2] + ((0, 35, 0), (0, 100, 0))
        sides.append(_resample(side, 25))
    surface = _drape(middle, sides[0], sides[1], power * rng.uniform(0.93, 1.1))
    folds = np.arange(25) * rng.uniform(0.15, 0.3) % 1 * pleats * rng.uniform(0.5, 2)
    surface[..., 2] -= folds[:, None] + smooth_noise(rng, (25, 21), 1.5) * rng.uniform(0.2, 1.5)
    canvas.sheet(pose, surface, Material.OBJECT)
    if kind == "cup" and rng.random() < 0.4:  # It has a valve.
        canvas.solid(pose, mouth, (18, 18, 10), Material.OBJECT, 0.6)


def fringe(canvas: Canvas, rng: Generator, pose: np.ndarray, landmarks: np.ndarray) -> None:
    """Draw hair that hangs over the brows, or is swept across one eye."""
    brow_y, front_z = landmarks[17:27, 1].mean(), landmarks[17:27, 2].min() - rng.uniform(4, 13)
    half_width = np.abs(landmarks[[0, 16], 0]).max() + rng.uniform(3, 10)
    middle = np.array([(0, -85, 55), (0, -60, 14), (0, -28, 1), (0, 0, 0)]) + (0, brow_y, front_z)
    side = middle * (0, 1, 0) + np.outer((0.6, 0.92, 1, 1), (half_width, 0, 0)) + (0, 0, -30)
    surface = _drape(middle, side * (-1, 1, 1), side, rng.uniform(2.2, 2.8))
    sweep = rng.normal(0, 0.3) * (rng.random() < 0.5)
    hem = rng.uniform(-4, 15) + sweep * surface[-1, :, 0] + rng.normal(0, rng.uniform(1, 7), 21)
    surface[-1, :, 1] += hem.clip(-24, 55)
    surface[..., 2] += rng.normal(0, 1.5, 21)
    canvas.sheet(pose, surface, Material.HAIR)


def touching_hand(canvas: Canvas, rng: Generator, pose: np.ndarray, landmarks: np.ndarray) -> None:
    """Draw a hand that props the chin, rests on a cheek, or covers the mouth or an eye."""
    touched = landmarks[rng.choice([8, 8, 4, 12, 2, 14, 62, 62, 57, 37, 44, 21])]
    yaw_deg = -touched[0]  # The palm follows the face's curve, at about a degree for each mm.
    turn = rotation_from_angles(*rng.normal((yaw_deg, 0, 0), (14, 14, 45)))
    in_front = (0, rng.uniform(0, 75), -rng.uniform(22, 50))
    props.hand(canvas, rng, pose @ rigid_transform(turn, touched + turn @ in_front))


def held_object(canvas: Canvas, rng: Generator, pose: np.ndarray, landmarks: np.ndarray) -> None:
    """Draw a cup, a microphone, a phone or a book in front of the lower face."""
    where = landmarks[57] + rng.normal((0, 35, -65), (40, 25, 12))
    radii = [(38, 55, 38), (20, 85, 20), (37, 75, 5), (105, 70, 8)][rng.integers(4)]
    held = pose @ props.random_pose(rng, where, 35)
    canvas.solid(held, (0, 20, 0), radii, Material.OBJECT, rng.uniform(0.2, 0.7))


def headphones(canvas: Canvas, rng: Generator, pose: np.ndarray, landmarks: np.ndarray) -> None:
    """Draw ear cups, their band, and sometimes a microphone's boom."""
    radii = rng.uniform((14, 35, 30), (28, 52, 45))
    for ear in landmarks[[0, 16]] * (1.2, 1, 1) + (0, 15, 30):
        canvas.solid(pose, ear, radii, Material.OBJECT, 0.7)
        canvas.limb(pose, ear, ear * (0.75, 1, 1) - (0, 110, 0), 9, Material.OBJECT)
    if rng.random() < 0.4:
        canvas.limb(pose, ear, landmarks[54] + (35, 0, -15), 5, Material.OBJECT)
