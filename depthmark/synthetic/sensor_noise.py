"""Simulates the depth that a structured-light, time-of-flight or stereo camera would measure."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.synthetic.canvas import Canvas, Material

_MAX_RANGE_MM = 6000.0
_EDGE_MM = 12.0


@dataclass(frozen=True)
class Sensor:
    """The flaws of one simulated depth camera.

    Attributes:
        kind: "structured", "flight", "stereo" or "scanner".
        focal_px: The focal length, which sets the scale of the other lengths in pixels.
        noise_at_1m_mm: The standard deviation of depth at a distance of one metre.
        noise_growth: The power of the distance with which that grows.
        grain_px: The distance over which the noise is correlated.
        blur_px: The standard deviation of the blur within a surface.
        ragged_px: How far readings stray sideways.
        baseline_mm: The distance to the projector or second camera, whose shadows become holes.
        step_at_1m_mm: The step of depth at one metre that quantised disparity causes.
    """

    kind: str
    focal_px: float
    noise_at_1m_mm: float
    noise_growth: float
    grain_px: float
    blur_px: float = 0.0
    ragged_px: float = 0.0
    baseline_mm: float = 0.0
    step_at_1m_mm: float = 0.0


def random_sensor(rng: Generator) -> Sensor:
    """Return a sensor of a random kind, with flaws in the range of real cameras of that kind."""
    between = rng.uniform
    kind = str(rng.choice(["structured", "flight", "stereo", "scanner"], p=[0.3, 0.3, 0.33, 0.07]))
    if kind == "structured":  # The Kinect v1, Astra and TrueDepth are of this kind.
        return Sensor(
            kind, between(290, 620), between(0.8, 2.2), 2, between(0.6, 2), between(0.6, 2),
            between(0.2, 0.9), between(20, 80), between(1, 3) * (rng.random() < 0.5),
        )  # fmt: skip
    if kind == "flight":  # The Kinect v2 and Azure Kinect are of this kind.
        return Sensor(
            kind, between(250, 520), between(0.6, 2.4), 0.5, between(0.3, 0.9), between(0.3, 1.1),
            between(0, 0.2), between(0, 40),
        )  # fmt: skip
    if kind == "stereo":  # These range from a D415 at full resolution to a D435.
        focal_px = between(380, 900)
        return Sensor(
            kind, focal_px, between(0.04, 0.09) * 1e6 / (focal_px * 50), 2, between(1.5, 4),
            between(1.2, 3), between(0.4, 1.3), between(45, 95), 1e6 / (focal_px * 50 * 32),
        )  # fmt: skip
    return Sensor(kind, between(600, 1000), between(0, 0.3), 0, 1)


def smooth_noise(rng: Generator, shape: tuple[int, ...], grain_px: float) -> np.ndarray:
    """Return noise that is correlated over `grain_px`, with a standard deviation near 1."""
    cell_px = 2.5 * grain_px
    if cell_px <= 1:
        return rng.standard_normal(shape, np.float32)
    coarse = rng.standard_normal([int(side / cell_px) + 3 for side in shape], np.float32)
    smooth = cv2.resize(coarse, None, fx=cell_px, fy=cell_px, interpolation=cv2.INTER_CUBIC)
    return smooth[: shape[0], : shape[1]] * np.float32(1.15)


def warp(
    rng: Generator, image: np.ndarray, grain_px: float, reach_px: float, border: int
) -> np.ndarray:
    """Return the image with each pixel moved by smooth noise. `border` is OpenCV's border mode."""
    rows, columns = (
        axis + smooth_noise(rng, image.shape, grain_px) * np.float32(reach_px)
        for axis in np.indices(image.shape, np.float32)
    )
    return cv2.remap(image, columns, rows, cv2.INTER_NEAREST, None, border)


def _blur_surfaces(depth_mm: np.ndarray, blur_px: float) -> np.ndarray:
    """Blur within each surface, so that far things do not bleed into near ones."""
    if blur_px < 0.3:
        return depth_mm
    kernel = np.ones((2 * round(1.5 * blur_px + 0.5) + 1,) * 2, np.uint8)
    front = (depth_mm < cv2.erode(depth_mm, kernel) + 6 * _EDGE_MM).astype(np.float32)
    weight = cv2.GaussianBlur(front, (0, 0), blur_px)
    blurred = cv2.GaussianBlur(depth_mm * front, (0, 0), blur_px) / (weight + np.float32(1e-9))
    return np.where(np.abs(blurred - depth_mm) < _EDGE_MM, blurred, depth_mm)


def _shadow(depth_mm: np.ndarray, focal_baseline: float, quarter_turns: int) -> np.ndarray:
    turned = np.rot90(depth_mm, quarter_turns)
    seen_at_px = np.arange(turned.shape[1], dtype=np.float32) + np.float32(focal_baseline) / turned
    return np.rot90(seen_at_px < np.maximum.accumulate(seen_at_px, axis=1) - 0.3, -quarter_turns)


def simulate_depth(
    canvas: Canvas, sensor: Sensor, rng: Generator, flicker: Generator | None = None
) -> np.ndarray:
    """Return the sensor's (H, W) float32 depth in mm, with 0 for no reading.

    The canvas may be coarser than the sensor. For a clip, give `rng` the same seed in every frame,
    so that the lasting flaws stay, and let `flicker` run on, so that the noise changes.
    """
    focal_px = float(canvas.K[0, 0])
    zoom = focal_px / sensor.focal_px
    depth_mm, material = np.minimum(canvas.depth_mm, _MAX_RANGE_MM), canvas.material
    shape = depth_mm.shape
    hair = material == Material.HAIR
    px_per_mm = focal_px / max(float(np.median(depth_mm[hair])) if hair.any() else 800, 200)
    depth_mm += (
        hair * smooth_noise(rng, shape, rng.uniform(1, 6) * px_per_mm) * rng.uniform(0.4, 3.5)
    )
    folds = smooth_noise(rng, shape, rng.uniform(5, 16) * px_per_mm) * rng.uniform(0.5, 4)
    depth_mm += (material == Material.CLOTH) * folds

    patches = smooth_noise(rng, shape, rng.uniform(2, 9) * px_per_mm)
    lost = (material == Material.NOTHING) | (canvas.depth_mm >= _MAX_RANGE_MM)
    lost |= (material == Material.LENS) & (patches > -1)
    if rng.random() < 0.3:  # Dark hair returns too little light.
        lost |= hair & (patches > rng.uniform(-1.5, 1.5))
    if rng.random() < 0.3:
        lost |= patches < -rng.uniform(1.3, 3)
    if sensor.baseline_mm:
        quarter_turns = int(rng.choice([0, 2, 0, 2, 1, 3]))
        lost |= _shadow(depth_mm, focal_px * sensor.baseline_mm, quarter_turns)

    # Stereo matching widens near objects at their edges.
    if sensor.kind == "stereo" and zoom > 0.5 and rng.random() < 0.6:
        fat = cv2.erode(depth_mm, np.ones((3, 3), np.uint8))
        depth_mm = np.where(depth_mm - fat > 2 * _EDGE_MM, fat, depth_mm)
    depth_mm = _blur_surfaces(depth_mm, sensor.blur_px * zoom)
    rise = np.hypot(cv2.Sobel(depth_mm, -1, 1, 0), cv2.Sobel(depth_mm, -1, 0, 1))
    slope = rise * np.float32(focal_px / 8) / depth_mm
    if sensor.kind == "flight":
        # Light that bounces inside hollows fills them in, and edge pixels mix near with far.
        broad = _blur_surfaces(depth_mm, rng.uniform(3, 7) * px_per_mm)
        depth_mm = depth_mm + (broad - depth_mm) * rng.uniform(0, 0.35)
        mixed = (cv2.blur(depth_mm, (3, 3)) - depth_mm).clip(-60, 60)
        depth_mm += (slope > 5) * mixed * rng.random(shape, np.float32) * rng.random()
    if rng.random() < 0.6:  # Surfaces at a grazing angle return too little light.
        lost |= slope > np.exp(rng.uniform(0.9, 3)) * (1 + 0.25 * patches.clip(-2, 2))

    metres = depth_mm * np.float32(1e-3)
    noise_mm = sensor.noise_at_1m_mm * metres**sensor.noise_growth
    # A coarse canvas averages several of the sensor's pixels.
    noise_mm *= min(1.0, max(zoom, 2.5 * sensor.grain_px * zoom)) * (1 + 0.2 * slope.clip(0, 4))
    depth_mm = depth_mm + noise_mm * smooth_noise(flicker or rng, shape, sensor.grain_px * zoom)
    if sensor.step_at_1m_mm:
        steps_mm = np.float32(1e6 / sensor.step_at_1m_mm)
        depth_mm = steps_mm / np.maximum(np.round(steps_mm / np.maximum(depth_mm, 1)), 1)
    if rng.random() < 0.2:
        lost |= rng.random(shape, np.float32) < rng.uniform(0, 0.08)
    depth_mm[lost | (depth_mm > _MAX_RANGE_MM)] = 0

    if sensor.ragged_px * zoom > 0.15:
        depth_mm = warp(
            rng, depth_mm, sensor.grain_px * zoom, sensor.ragged_px * zoom, cv2.BORDER_REPLICATE
        )
    return depth_mm if sensor.kind == "scanner" or rng.random() < 0.25 else np.round(depth_mm)
