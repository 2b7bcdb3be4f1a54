"""Light a surface from its depth: soft or hard light with cast shadows, or an infrared lamp."""

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.synthetic.sensor_noise import smooth_noise
from depthmark.training.color.samples import SPAN_MM
from depthmark.training.color.variation.drawing import shifted

_SHADOW_PX = 128
_SHADOW_STEPS_MM = (2.5, 5, 8, 12, 17, 23, 30, 40, 55)


def _lit_fraction(depth_mm: np.ndarray, x: float, y: float, rng: Generator) -> np.ndarray:
    """Return 0 in the shadows that the surface casts on itself, for a light at (-x, -y, -1)."""
    small_mm = cv2.resize(depth_mm, (_SHADOW_PX, _SHADOW_PX), interpolation=cv2.INTER_NEAREST)
    slant, blocked_mm = max(float(np.hypot(x, y)), 0.05), np.zeros_like(small_mm)
    for step_mm in _SHADOW_STEPS_MM:
        by_px = np.array([x, y]) / slant * step_mm * _SHADOW_PX / SPAN_MM
        np.maximum(blocked_mm, small_mm - shifted(small_mm, by_px) - step_mm / slant, blocked_mm)
    lit = cv2.GaussianBlur(1 - (blocked_mm / 3).clip(0, 1), (0, 0), rng.uniform(0.6, 2.5))
    return cv2.resize(lit, depth_mm.shape[::-1])


def shading(depth_mm: np.ndarray, rng: Generator, is_infrared: bool) -> np.ndarray:
    """Return the light that reaches the camera from each pixel of a sample, around 1 at most."""
    depth_mm = np.minimum(depth_mm, depth_mm.min() + 450)
    px_per_mm = len(depth_mm) / SPAN_MM
    # Limiting and blurring the slopes hides the mesh's facets and the edges' steps.
    slope_x, slope_y = (
        cv2.GaussianBlur(
            (cv2.Sobel(depth_mm, -1, *axis) * (px_per_mm / 8)).clip(-3, 3), (5, 5), 1.1
        )
        for axis in ((1, 0), (0, 1))
    )
    x, y = (rng.normal((0, 0), 0.1) if is_infrared else rng.normal((0, 0.45), (0.9, 0.6))).tolist()
    facing = (1 + x * slope_x + y * slope_y).clip(0) / np.sqrt(
        (1 + x * x + y * y) * (1 + slope_x**2 + slope_y**2)
    )
    direct = facing + rng.uniform(0, 0.3) * cv2.pow(facing, 24)
    if not is_infrared and rng.random() < 0.6:
        direct *= _lit_fraction(depth_mm, x, y, rng)
    if not is_infrared and rng.random() < 0.12:  # Leaves, a brim or a blind shade the face.
        patches = smooth_noise(rng, depth_mm.shape, rng.uniform(6, 50)) + rng.uniform(0, 0.8)
        direct *= (patches * rng.uniform(2, 12)).clip(0, 1)
    ambient = rng.uniform(0, 0.3) if is_infrared else rng.uniform(0.1, 0.8)
    hollow_px = round(20 * px_per_mm) | 1
    hollow_mm = (depth_mm - cv2.blur(depth_mm, (hollow_px, hollow_px))).clip(0, 25)
    occlusion = np.exp(hollow_mm * -rng.uniform(0.005, 0.025 if is_infrared else 0.06))
    return ((ambient + (1 - ambient) * direct) * occlusion).astype(np.float32)
