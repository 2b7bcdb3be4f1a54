"""Paint eyeballs that look anywhere, and the lashes of lids that are open or shut."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.models.spec import EYE_POINTS
from depthmark.training.color.samples import PHOTO_PX, to_sample_px
from depthmark.training.color.variation.drawing import GRID_MM, PX_PER_MM, curve, shifted, stroked

LID_CURVE_POINTS = 10
_EYE_REACH_PX = 24


class EyeStyle(NamedTuple):
    """Tones are relative to the skin's."""

    iris_radius_mm: float
    pupil_radius_mm: float
    sclera: float
    iris: float
    pupil: float
    glint: float
    glint_at_mm: np.ndarray  # (2,), from the iris's centre
    lid_shadow: float
    lashes: float  # How dark they are, from 0 to 1.
    lash_length_mm: float


def random_eye_style(rng: Generator, is_infrared: bool) -> EyeStyle:
    """Infrared shows every iris as pale, and its lamp may light the pupil up."""
    is_bright_pupil = is_infrared and rng.random() < 0.3
    return EyeStyle(
        iris_radius_mm=rng.uniform(5.2, 6.6),
        pupil_radius_mm=rng.uniform(1.2, 3.4),
        sclera=rng.uniform(0.55, 1.0) if is_infrared else rng.uniform(0.65, 1.5),
        iris=rng.uniform(0.3, 0.8) if is_infrared else 0.08 + 0.6 * rng.random() ** 2,
        pupil=rng.uniform(0.7, 1.8) if is_bright_pupil else rng.uniform(0.03, 0.15),
        glint=rng.uniform(0, 2.5) * (rng.random() < 0.8),
        glint_at_mm=rng.normal((0, 0), 0.4) if is_infrared else rng.normal((0, -1.2), 1.5),
        lid_shadow=rng.uniform(0.1, 0.7),
        lashes=rng.uniform(0.15, 0.6) if is_infrared else rng.uniform(0.3, 0.95),
        lash_length_mm=rng.uniform(1.2, 5),
    )


def random_gaze(rng: Generator, forward: np.ndarray) -> np.ndarray:
    """Return a unit vector within about 40 degrees of where the head faces."""
    gaze = forward + np.r_[rng.normal(0, (0.3, 0.2)).clip(-0.65, 0.65), 0]
    return gaze / np.linalg.norm(gaze)


def lid_curves(points_mm: np.ndarray, eye: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the upper and the lower lid's edge, both from the outer corner to the inner one."""
    corners_mm = points_mm[EYE_POINTS[eye], :2]
    upper, lower = (
        curve(corners_mm[knots], LID_CURVE_POINTS) for knots in ([0, 1, 2, 3], [0, 5, 4, 3])
    )
    return upper, lower


def eyeball_tones(
    opening: np.ndarray, iris_mm: np.ndarray, gaze: np.ndarray, style: EyeStyle, down: np.ndarray
) -> np.ndarray:
    """Paint one eyeball, shaded by the lids around `opening`, which is its cover from 0 to 1."""
    column, row = (
        to_sample_px(iris_mm, PHOTO_PX).astype(int).clip(_EYE_REACH_PX, PHOTO_PX - _EYE_REACH_PX)
    )
    near = np.s_[
        row - _EYE_REACH_PX : row + _EYE_REACH_PX, column - _EYE_REACH_PX : column + _EYE_REACH_PX
    ]
    x_mm, y_mm = GRID_MM[0][near] - iris_mm[0], GRID_MM[1][near] - iris_mm[1]
    # A turned iris is an ellipse, though refraction keeps it from ever closing to a line.
    behind_mm = (x_mm * gaze[0] + y_mm * gaze[1]) / max(-gaze[2], 0.35)
    radius_mm = np.sqrt(x_mm**2 + y_mm**2 + behind_mm**2)

    def disc(edge_mm: float) -> np.ndarray:
        return ((edge_mm - radius_mm) * PX_PER_MM + 0.5).clip(0, 1)

    ring = 1 - 0.45 * (radius_mm / style.iris_radius_mm).clip(0, 1) ** 6
    tone = style.sclera + disc(style.iris_radius_mm) * (style.iris * ring - style.sclera)
    tone += disc(style.pupil_radius_mm) * (style.pupil - tone)
    lit = cv2.GaussianBlur(shifted(opening[near], down * 1.2), (0, 0), 1.3)
    tone *= 1 - style.lid_shadow * (1 - lit)
    glint_x_mm, glint_y_mm = style.glint_at_mm - gaze[:2] * 3
    tone += style.glint * np.exp(-((x_mm - glint_x_mm) ** 2 + (y_mm - glint_y_mm) ** 2) / 0.7)
    tones = np.full(opening.shape, style.sclera * (1 - style.lid_shadow), np.float32)
    tones[near] = tone
    return tones


def lash_cover(
    points_mm: np.ndarray, eye: int, down: np.ndarray, style: EyeStyle, rng: Generator
) -> np.ndarray:
    """Return how much the upper lashes darken each pixel. They swing down as the lid shuts."""
    upper_mm, lower_mm = lid_curves(points_mm, eye)
    opening_mm = float(((lower_mm - upper_mm) @ down).max())
    roots_mm = curve(points_mm[EYE_POINTS[eye][:4], :2], 30)[:-4]
    outward = (upper_mm[0] - upper_mm[-1]) / 30
    swing = down * np.interp(opening_mm, (0, 3, 6, 10), (0.9, 0.6, 0, -0.6))
    directions = swing + np.linspace(0.6, -0.1, len(roots_mm))[:, None] * outward
    tips_mm = roots_mm + rng.normal(directions, 0.15) * style.lash_length_mm
    lashes = stroked(np.stack([roots_mm, tips_mm], axis=1), 0.6)
    return np.maximum(lashes, stroked(upper_mm[None] - 0.3 * down, 1.0)) * np.float32(style.lashes)
