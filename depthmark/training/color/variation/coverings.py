"""Draw what people wear over the face: masks, hair over the brows, beards and glasses."""

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.models.spec import EYE_POINTS
from depthmark.synthetic.sensor_noise import smooth_noise
from depthmark.training.color.augment import background_patch, occlude
from depthmark.training.color.samples import PHOTO_PX, to_sample_px
from depthmark.training.color.variation.drawing import (
    GRID_MM,
    blend,
    curve,
    filled,
    head_down,
    head_rotation,
    skin_tone,
    stroked,
)

_SHAPE = (PHOTO_PX, PHOTO_PX)
_NOTHING_HIDDEN = np.zeros(_SHAPE, np.float32)


def _mask(image: np.ndarray, sample: np.ndarray, pattern: np.ndarray, rng: Generator) -> np.ndarray:
    """Draw a pleated, moulded or patterned mask, over the nose or under it."""
    points_mm, down = sample["points"][:, :2], head_down(sample)
    forward = -head_rotation(sample)[:2, 2]
    is_over_nose = rng.random() < 0.88
    bridge_mm = curve(points_mm[27:31], 20)[rng.integers(4, 14)]
    top_mm = bridge_mm if is_over_nose else points_mm[33]
    first = int(rng.integers(1, 4))
    jaw_mm = points_mm[first : 17 - first]
    cheeks_mm = points_mm[[41, 46]] + down * (rng.uniform(9, 22) if is_over_nose else 40)
    front_mm = points_mm[[30 if is_over_nose else 51, 57, 8]] + forward * rng.uniform(3, 22)
    around_mm = np.r_[jaw_mm + down * rng.uniform(0, 12), jaw_mm, cheeks_mm, front_mm, [top_mm]]
    cover = cv2.blur(filled(cv2.convexHull(around_mm.astype(np.float32))[:, 0]), (3, 3))

    across_mm, along_mm = np.tensordot(
        [down[::-1] * (1, -1), down], GRID_MM - top_mm[:, None, None], 1
    )
    creases = smooth_noise(rng, _SHAPE, rng.uniform(4, 20))
    pleats = (along_mm + across_mm**2 * rng.normal(0, 0.003) + creases) / rng.uniform(12, 30) % 1
    shade = (
        1 - pleats * rng.uniform(0, 0.45) * (rng.random() < 0.6) + creases * rng.uniform(0, 0.09)
    )
    shade *= 1 + np.tanh(across_mm / rng.uniform(1, 40)) * rng.normal(0, 0.15)
    shade *= 1 - rng.uniform(0, 0.9) * (1 - cv2.blur(cover, (25, 25)))
    tone = rng.choice([rng.uniform(160, 255), rng.uniform(8, 60), rng.uniform(60, 200)])
    cloth = tone * shade * (pattern / pattern.mean()) ** rng.choice([0.05, 0.8], p=[0.75, 0.25])
    ears_mm = points_mm[[0, 16, 1, 15]] + rng.normal(0, 3, (4, 2))
    straps = stroked(np.stack([ears_mm, jaw_mm[[0, -1, 3, -4]]], axis=1), rng.uniform(1.5, 4))
    blend(image, straps, float(tone))
    blend(image, cover, cloth.astype(np.float32))
    return cover


def _fringe(image: np.ndarray, sample: np.ndarray, _: np.ndarray, rng: Generator) -> np.ndarray:
    """Let strands of hair fall over the forehead, and perhaps over a brow or an eye."""
    points_mm, down = sample["points"][:, :2], head_down(sample)
    brows_mm = (
        curve(points_mm[[0, 19, 24, 16]], 60)
        - down * np.r_[np.linspace(18, 0, 12), [0] * 36, np.linspace(0, 18, 12)][:, None]
    )
    parting_mm = brows_mm[rng.integers(10, 50)] - down * rng.uniform(60, 90)
    lengths_mm = rng.uniform(-12, 16) + np.linspace(-1, 1, 60) * rng.normal(0, 18)
    tone, hidden = 200 * rng.uniform(0.15, 1) ** 2, np.zeros(_SHAPE, np.float32)
    first = rng.integers(30) * (rng.random() < 0.5)
    for _layer in range(4):
        chosen = rng.integers(first, 60, rng.integers(10, 50))
        tips_mm = (
            brows_mm[chosen]
            + down * lengths_mm[chosen, None]
            + rng.normal(0, 3.5, (len(chosen), 2))
        )
        roots_mm = (parting_mm * 2 + tips_mm - down * 70) / 3
        middles_mm = (tips_mm * 3 + roots_mm) / 4 - down * 20
        strands = [
            curve(np.array(each), 6) for each in zip(roots_mm, middles_mm, tips_mm, strict=True)
        ]
        cover = stroked(np.array(strands), (5, 2.5, 1, 0.7)[_layer])
        blend(image, cover, tone * rng.uniform(0.5, 1.6))
        np.maximum(hidden, cover, hidden)
    return cv2.blur(hidden, (7, 7)) * np.float32(0.8)


def _beard(image: np.ndarray, sample: np.ndarray, _: np.ndarray, rng: Generator) -> np.ndarray:
    points_mm, down = sample["points"][:, :2], head_down(sample)
    first = rng.choice([1, 2, 5])
    jaw_mm = points_mm[first : 17 - first] + down * rng.uniform(0, 10)
    cover = filled(
        np.r_[
            jaw_mm,
            points_mm[[54, 35, 33, 31, 48]]
            + down * 2.5
            + ((8, -8), (8, 0), (0, 0), (-8, 0), (-8, -8)),
        ]
    )
    cover = cv2.blur(cover, (7, 7)) * (1 - cv2.blur(filled(points_mm[48:60]), (3, 3)))
    hairs = cv2.resize(rng.standard_normal((PHOTO_PX // 3, PHOTO_PX), np.float32), _SHAPE)
    cover = (cover * (rng.uniform(0.4, 1.1) + 0.25 * hairs)).clip(0, 1)
    blend(image, cover, skin_tone(image) * rng.uniform(0.3, 1.1) ** 2 * (1 + 0.2 * hairs))
    return _NOTHING_HIDDEN


def _glasses(
    image: np.ndarray, sample: np.ndarray, pattern: np.ndarray, rng: Generator
) -> np.ndarray:
    """Draw clear or dark glasses. Only dark ones hide the eyes."""
    right, down = sample["axes"][:, :2]
    ahead_mm = -head_rotation(sample)[:2, 2] * rng.uniform(12, 20) + down * rng.uniform(0, 8)
    turns = np.exp(2j * np.pi * np.linspace(0, 1, 25))
    squareness, (wide_mm, high_mm) = rng.uniform(0.45, 1), rng.uniform((23, 13), (29, 24))
    x, y = (np.sign(part) * np.abs(part) ** squareness for part in (turns.real, turns.imag))
    rim_mm = np.outer(x * wide_mm, right) + np.outer(y * high_mm, down) + ahead_mm
    rims_mm = sample["points"][EYE_POINTS[:, [0, 3]], :2].mean(axis=1)[:, None] + rim_mm
    lenses = np.maximum(*map(filled, rims_mm)) * np.float32(
        rng.choice([rng.uniform(0, 0.35), rng.uniform(0.6, 1)])
    )
    blend(image, lenses, pattern * rng.uniform(0.05, 0.6 if lenses.max() > 0.5 else 1.5))
    bars_mm = np.array(
        [
            (rims_mm[0, 23], rims_mm[1, 13]),
            (rims_mm[0, 13], sample["points"][0, :2]),
            (rims_mm[1, 23], sample["points"][16, :2]),
        ]
    )
    width_mm = rng.uniform(0.6, 3.5)
    frame = np.maximum(stroked(rims_mm, width_mm), stroked(bars_mm, width_mm))
    blend(image, frame, 230 * rng.random() ** 3)
    return lenses * np.float32(0.65)


_CHANCES = ((_beard, 0.05), (_mask, 0.13), (_glasses, 0.08), (_fringe, 0.12))


def cover_face(
    image: np.ndarray,
    sample: np.ndarray,
    backgrounds: list[np.ndarray],
    rng: Generator,
    rate: float = 1.0,
) -> None:
    """Perhaps draw things over the float32 `image`, and mark the sample's points that they hide.

    `rate` scales the chance of each thing.
    """
    covers = [
        draw(image, sample, background_patch(backgrounds, rng, PHOTO_PX) + 1, rng)
        for draw, chance in _CHANCES
        if rng.random() < chance * rate
    ]
    if rng.random() < 0.06 * rate:
        covers.append(occlude(image, backgrounds, rng))
    x, y = to_sample_px(sample["points"], PHOTO_PX).round().astype(int).clip(0, PHOTO_PX - 1).T
    for cover in covers:
        sample["visible"] &= cover[y, x] < 0.5
