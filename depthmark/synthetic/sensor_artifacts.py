"""Flaws of real depth cameras that `sensor_noise` leaves out, for training and for rooms.

They are kept apart so that the benchmarks' seeded renders never change.
"""

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.geometry import project
from depthmark.synthetic.canvas import Canvas, Material
from depthmark.synthetic.sensor_noise import Sensor, simulate_depth, smooth_noise

_EDGE_FRACTION = 0.06  # A jump in depth of this fraction of the distance is an object's edge.
# A sensor reads hair, eyes and lips nearer or farther than skin, into which its light sinks. Each
# has its lines of landmarks, its width in mm, and the least and most that it is raised, in mm.
_DETAILS = (
    ((range(17, 22), range(22, 27)), 7, (0, 2.5)),  # The brows' hair.
    ((range(36, 40), range(42, 46)), 3, (0, 2.5)),  # The lashes.
    (((36, 39), (42, 45)), 6, (-2, 1.5)),  # The eyeballs.
    (((*range(48, 60), 48),), 6, (-1, 2)),  # The lips.
)
_MOUTH_DEPTH_MM = (8, 50)
_BROW_HAIR_BELOW_MM = (0, 6)  # The head model's points lie above the hair.


def random_stereo_sensor(rng: Generator) -> Sensor:
    """Return a wide-angle stereo camera like the D435, which is noisier than most."""
    focal_px = rng.uniform(380, 640)
    mm_per_disparity = 1e6 / (focal_px * 50)
    return Sensor(
        kind="stereo",
        focal_px=focal_px,
        noise_at_1m_mm=rng.uniform(0.05, 0.11) * mm_per_disparity,
        noise_growth=2,
        grain_px=rng.uniform(2, 4.5),
        blur_px=rng.uniform(1.8, 3.4),
        ragged_px=rng.uniform(0.5, 1.4),
        baseline_mm=50,
        step_at_1m_mm=mm_per_disparity / 32,
    )


def simulate_flawed_depth(canvas: Canvas, sensor: Sensor, rng: Generator) -> np.ndarray:
    """Return `simulate_depth`'s (H, W) float32 mm, with the flaws of that kind of sensor added."""
    depth_mm = simulate_depth(canvas, sensor, rng)
    zoom = float(canvas.K[0, 0]) / sensor.focal_px
    if sensor.kind == "stereo":
        return _block_matched(depth_mm, sensor, zoom, rng)
    if sensor.kind == "flight":  # Dark hair returns so little light that its readings scatter.
        scatter_mm = rng.standard_normal(depth_mm.shape, np.float32) ** 3 * rng.uniform(0, 3)
        depth_mm += scatter_mm * ((canvas.material == Material.HAIR) & (depth_mm > 100))
    return depth_mm.clip(0)


def _block_matched(depth_mm: np.ndarray, sensor: Sensor, zoom: float, rng: Generator) -> np.ndarray:
    """Add what matching windows between two images does: it rounds outlines and makes waves."""
    window_px = rng.uniform(1.5, 4.5) * zoom
    if window_px >= 1:
        treat_edges = _fatten_and_outline if rng.random() < 0.65 else _smear
        depth_mm = treat_edges(depth_mm, window_px, rng)
    waves_px = smooth_noise(rng, depth_mm.shape, rng.uniform(3, 8) * zoom) * rng.uniform(0, 0.07)
    depth_mm = depth_mm + waves_px * depth_mm**2 / np.float32(sensor.focal_px * sensor.baseline_mm)
    if rng.random() < 0.4:
        blobs = smooth_noise(rng, depth_mm.shape, rng.uniform(2.5, 7) * zoom)
        depth_mm[blobs > rng.uniform(1.3, 2.6)] = 0
    return depth_mm.clip(0)


def _disc(radius_px: float) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(radius_px) + 1,) * 2)


def _fatten_and_outline(depth_mm: np.ndarray, window_px: float, rng: Generator) -> np.ndarray:
    """Grow near objects over their background, and lose the readings in a band around them."""
    filled_mm = np.where(depth_mm > 0, depth_mm, np.float32(1e5))
    near_mm = cv2.erode(filled_mm, _disc(window_px * rng.uniform(0.2, 0.8)))
    filled_mm = np.where(near_mm < filled_mm * (1 - _EDGE_FRACTION), near_mm, filled_mm)
    near_mm = cv2.erode(filled_mm, _disc(window_px * rng.uniform(0.5, 2)))
    kept = (near_mm > filled_mm * (1 - _EDGE_FRACTION)) & (filled_mm < 1e4)
    rounded = cv2.GaussianBlur(kept.astype(np.float32), (0, 0), window_px * 0.7) > 0.5
    return filled_mm * (kept & rounded)


def _smear(depth_mm: np.ndarray, window_px: float, rng: Generator) -> np.ndarray:
    """Join objects to their background by slopes, and fill small holes, as the SDK's filters do."""
    valid = (depth_mm > 0).astype(np.float32)
    sigma_px = window_px * rng.uniform(0.4, 1)
    weight = cv2.GaussianBlur(valid, (0, 0), sigma_px)
    disparity = cv2.GaussianBlur(valid / np.maximum(depth_mm, 1), (0, 0), sigma_px)
    smeared_mm = weight / np.maximum(disparity, 1e-9) * (weight > 0.25)
    return np.where(np.abs(smeared_mm - depth_mm) > 0.01 * depth_mm, smeared_mm, depth_mm)


def add_skin_details(
    canvas: Canvas, rng: Generator, points_mm: np.ndarray, down: np.ndarray
) -> None:
    """Emboss the brows, lashes, eyeballs, lips and tongue as a sensor reads them.

    Args:
        canvas: A canvas with the person on it. Its depth is changed.
        rng: Decides how high each detail stands.
        points_mm: The person's (68, 3) landmarks in the camera's frame.
        down: The head's y axis in the camera's frame.
    """
    visible, px_per_mm = canvas.sees(points_mm), canvas.K[0, 0] / points_mm[:, 2].mean()
    points_mm = points_mm.copy()
    points_mm[17:27] += down * rng.uniform(*_BROW_HAIR_BELOW_MM)
    sixteenths_px = (project(points_mm, canvas.K) * 16).round().astype(np.int32)
    raised_mm: np.ndarray = np.zeros_like(canvas.depth_mm)
    for lines, width_mm, heights_mm in _DETAILS:
        height_mm, width_px = rng.uniform(*heights_mm), max(round(width_mm * px_per_mm) - 1, 1)
        seen = [sixteenths_px[list(line)] for line in lines if visible[list(line)].mean() > 0.6]
        cv2.polylines(raised_mm, seen, False, height_mm, width_px, shift=4)
    raised_mm = cv2.GaussianBlur(raised_mm, (0, 0), max(1.5 * px_per_mm, 0.5))
    canvas.depth_mm -= raised_mm * (canvas.material == Material.SKIN)
    if visible[60:68].all():  # The tongue, and light that bounces inside, make a mouth shallow.
        mouth = cv2.fillPoly(np.zeros_like(canvas.material), [sixteenths_px[60:68]], 1, shift=4)
        floor_mm = points_mm[60:68, 2].mean() + rng.uniform(*_MOUTH_DEPTH_MM)
        np.minimum(canvas.depth_mm, np.float32(floor_mm), out=canvas.depth_mm, where=mouth > 0)
