"""Furniture and household objects, built at random from solids.

Each function draws one object around the origin of `pose`, in mm, upright with y pointing down.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from depthmark.synthetic import props
from depthmark.synthetic.canvas import Canvas, Material
from depthmark.synthetic.sensor_noise import smooth_noise

_HARD, _SOFT = Material.OBJECT, Material.CLOTH
_BOX = 0.12  # The roundness of a box with slightly rounded edges.

type Draw = Callable[[Canvas, Generator, np.ndarray], None]


def office_chair(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw a chair, with the top of its back at the origin."""
    width, height = rng.uniform(170, 260), rng.uniform(120, 330)
    roundness, seat_y = rng.uniform(0.3, 0.8), 2 * height + rng.uniform(0, 120)
    canvas.solid(pose, (0, height, 0), (width, height, rng.uniform(15, 55)), _SOFT, roundness)
    canvas.solid(pose, (0, seat_y, -220), (width, 35, 230), _SOFT, roundness)
    canvas.limb(pose, (0, -40, 35), (0, seat_y, 35), 20, _HARD)
    canvas.limb(pose, (0, seat_y, -200), (0, seat_y + 400, -200), 28, _HARD)
    if rng.random() < 0.6:
        canvas.solid(pose, (0, -85, -15), rng.uniform((70, 50, 25), (150, 100, 60)), _SOFT, 0.8)
    for x in (-width - 20, width + 20) if rng.random() < 0.6 else ():
        canvas.limb(pose, (x, seat_y - 190, -40), (x, seat_y - 190, -330), 25, _HARD)
        canvas.limb(pose, (x, seat_y - 190, -180), (x, seat_y, -200), 15, _HARD)


def lamp(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw a lamp's shade and bulb on a jointed arm."""
    shade = pose @ props.random_pose(rng, np.zeros(3), 70)
    radii = np.linspace(0.05, 1, 6) ** rng.uniform(0.2, 1) * rng.uniform(55, 170)
    _lathe(canvas, shade, radii, rng.uniform(90, 240))
    canvas.solid(shade, (0, 30, 0), (32, 45, 32), _HARD)
    joint, foot = rng.normal((0, 100, 120), 100), rng.normal((0, 420, 80), 50)
    canvas.limb(pose, (0, -30, 0), joint, rng.uniform(6, 18), _HARD)
    canvas.limb(pose, joint, foot, rng.uniform(6, 18), _HARD)
    canvas.solid(pose, foot, (90, 15, 90), _HARD, 0.8)


def vessel(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw a vase, kettle, jug or bottle."""
    profile = np.exp(np.cumsum(rng.normal(0, 0.25, 8)))
    radius = rng.uniform(40, 125)
    _lathe(canvas, pose, np.r_[0, profile / profile.max() * radius], rng.uniform(120, 380))
    if rng.random() < 0.6:
        spout = (0, rng.normal(-20, 35), -radius - rng.uniform(5, 45))
        canvas.limb(pose, (0, 30, -radius / 2), spout, rng.uniform(8, 22), _HARD)
        canvas.limb(pose, (0, -50, radius + 30), (0, 50, radius + 20), 11, _HARD)


def plant(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw leaves above a pot."""
    reach, leaf = rng.uniform(45, 150), rng.uniform(25, 110)
    canvas.solid(pose, (0, reach + 170, 0), rng.uniform(65, 120, 3), _HARD, 0.6)
    for where in rng.normal(0, reach, (rng.integers(8, 22), 3)):
        radii = (leaf * rng.uniform(0.2, 0.8), leaf * rng.uniform(0.7, 1.4), 4)
        canvas.solid(pose @ props.random_pose(rng, where, 70), (0, 0, 0), radii, _HARD)


def aeroplane(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw a model aeroplane or a drone, at any attitude."""
    length, girth = rng.uniform(140, 420), rng.uniform(25, 75)
    pose = pose @ props.random_pose(rng, np.zeros(3))
    canvas.solid(pose, (0, 0, 0), (girth, girth * rng.uniform(0.9, 1.3), length), _HARD)
    canvas.solid(pose, (0, -girth, -length / 4), (girth / 2, girth / 2, length / 4), _HARD)
    wing = np.array([length * rng.uniform(0.8, 1.4), 9, length * rng.uniform(0.15, 0.3)])
    for y in rng.uniform(-1.3, 1.3, rng.integers(1, 3)) * girth:
        canvas.solid(pose, (0, y, -length / 4), wing, _HARD, rng.uniform(0.3, 0.9))
    canvas.solid(pose, (0, 0, 0.85 * length), wing * (0.4, 1, 0.6), _HARD, 0.7)
    canvas.solid(pose, (0, -length / 5, 0.85 * length), (7, length / 5, length / 7), _HARD, 0.7)
    for x in (-1.8 * girth, 1.8 * girth):
        canvas.solid(pose, (x, 1.3 * girth, -length / 3), girth * rng.uniform(0.3, 0.7, 3), _HARD)


def bag(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw a crumpled bag, rucksack or cushion."""
    radii = rng.uniform((70, 90, 50), (200, 260, 130))
    _lump(canvas, rng, pose, radii, _SOFT)
    for _ in range(rng.integers(0, 3)):
        pocket = radii * rng.uniform((-0.5, -0.5, -0.9), (0.5, 0.6, -0.6))
        canvas.solid(pose, pocket, radii * rng.uniform(0.2, 0.6, 3), _SOFT, 0.7)
    for side in (-1, 1):
        top = radii * rng.normal((0.1 * side, -1.3, 0), 0.2)
        canvas.limb(pose, radii * (0.5 * side, -0.6, -0.5), top, 9, _SOFT)


def boulder(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw an irregular lump of a head's size, such as a helmet, a loaf or a ball of laundry."""
    material = Material(int(rng.choice([_HARD, _SOFT, Material.HAIR])))
    _lump(canvas, rng, pose, rng.uniform((55, 75, 60), (105, 140, 115)), material)


def bedding(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw a rumpled blanket, a curtain or hanging clothes."""
    steps = np.linspace(-1, 1, 40)
    x, y = np.meshgrid(steps * rng.uniform(200, 650), steps * rng.uniform(200, 650))
    swell = smooth_noise(rng, x.shape, rng.uniform(2, 6)) * rng.uniform(15, 70)
    creases = np.abs(smooth_noise(rng, x.shape, rng.uniform(1, 4))) * rng.uniform(5, 45)
    canvas.sheet(pose, np.dstack([x, y, swell - creases]), _SOFT)


def monitor(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw a screen on its stand, with a webcam on top."""
    half_width = rng.uniform(130, 330)
    half_height = 0.6 * half_width
    canvas.solid(pose, (0, 0, 0), (half_width, half_height, 12), _HARD, _BOX)
    canvas.solid(pose, (0, 10, 25), (half_width / 2, half_height / 1.6, 35), _HARD, 0.6)
    canvas.limb(pose, (0, 0, 60), (0, half_height + 110, 70), 25, _HARD)
    canvas.solid(pose, (0, half_height + 120, 30), (120, 10, 95), _HARD, 0.5)
    canvas.solid(pose, (0, -half_height - 18, 0), (45, 16, 18), _HARD, 0.5)


def machine(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw a printer, a coffee machine or a pile of boxes."""
    radii = rng.uniform(55, 210, 3)
    canvas.solid(pose, (0, 0, 0), radii, _HARD, rng.uniform(_BOX, 0.5))
    for _ in range(rng.integers(2, 7)):
        offset_mm = radii * rng.uniform(-1, 1, 3)
        part = pose @ props.random_pose(rng, offset_mm, int(rng.choice([0, 25])))
        canvas.solid(part, (0, 0, 0), radii * rng.uniform(0.1, 0.7, 3), _HARD, rng.uniform(_BOX, 1))


def gadget(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw a camera, a speaker or a tool on a tripod. It is symmetric, as a face is."""
    radii = rng.uniform(45, 115, 3)
    canvas.solid(pose, (0, 0, 0), radii, _HARD, rng.uniform(0.3, 1))
    for _ in range(rng.integers(1, 5)):
        x, y, z = radii * rng.uniform((0, -1, -1.1), (1.1, 1, -0.2)) * (rng.random() < 0.6, 1, 1)
        part, roundness = radii * rng.uniform(0.12, 0.6, 3), rng.uniform(0.3, 1)
        for each in {-x, x}:
            canvas.solid(pose, (each, y, z), part, _HARD, roundness)
    canvas.limb(pose, (0, 0, 0), (0, radii[1] + 120, 0), rng.uniform(12, 45), _HARD)
    for foot in rng.normal((0, 750, 0), (220, 1, 220), (3, 3)):
        canvas.limb(pose, (0, radii[1] + 120, 0), foot, 12, _HARD)


def shelves(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw two shelves with books and ornaments."""
    gap = rng.uniform(220, 380)
    for y in (-gap / 2, gap / 2):
        canvas.solid(pose, (0, y, 0), (450, 11, 140), _HARD, _BOX)
        for x in rng.uniform(-420, 420, rng.integers(2, 7)):
            radii = rng.uniform((12, 45, 50), (85, gap / 2.2, 115))
            roundness = float(rng.choice([_BOX, _BOX, 0.9]))
            canvas.solid(pose, (x, y - radii[1], 0), radii, _HARD, roundness)


def tubes(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw a robot's arm, pipes or a tangle of cables."""
    radius, joint = np.exp(rng.uniform(1.7, 4.2)), np.zeros(3)
    for _ in range(rng.integers(3, 9)):
        end = 0.7 * joint + rng.normal(0, 60 + 2 * radius, 3)
        canvas.limb(pose, joint, end, radius * rng.uniform(0.7, 1.3), _HARD)
        joint = end


def coat(canvas: Canvas, rng: Generator, pose: np.ndarray) -> None:
    """Draw shoulders with a hood or a hat in the place of a head."""
    props.torso(canvas, rng, pose)
    if rng.random() < 0.6:
        _lump(canvas, rng, pose, rng.uniform(70, 125, 3), _SOFT)


def _lathe(canvas: Canvas, pose: np.ndarray, radii_mm: np.ndarray, height_mm: float) -> None:
    """Draw a surface of revolution about y, given its radii from top to bottom."""
    around, heights = np.meshgrid(
        np.linspace(0, 2 * np.pi, 17), np.linspace(-0.5, 0.5, len(radii_mm)) * height_mm
    )
    radii_mm = radii_mm[:, None]
    grid = np.dstack([radii_mm * np.cos(around), heights, radii_mm * np.sin(around)])
    canvas.sheet(pose, grid, _HARD)


def _lump(
    canvas: Canvas, rng: Generator, pose: np.ndarray, radii_mm: np.ndarray, material: Material
) -> None:
    """Draw an ellipsoid with smooth dents and bulges, which half of the time are symmetric."""
    around, up = np.meshgrid(np.linspace(-np.pi, np.pi, 33), np.linspace(-1.57, 1.57, 24))
    unit = np.dstack([np.cos(up) * np.sin(around), np.sin(up), -np.cos(up) * np.cos(around)])
    bumps = smooth_noise(rng, up.shape, rng.uniform(0.7, 2.5)) * rng.uniform(0.03, 0.17)
    if rng.random() < 0.5:
        bumps = 0.7 * (bumps + bumps[:, ::-1])
    canvas.sheet(pose, unit * radii_mm * (1 + bumps * np.cos(up))[..., None], material)


OBJECTS: tuple[Draw, ...] = (
    office_chair, lamp, vessel, plant, aeroplane, bag, boulder, bedding, monitor, machine, gadget,
    shelves, tubes, coat, props.toy, props.hand,
)  # fmt: skip
