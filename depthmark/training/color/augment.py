"""Make a grey image look as if another camera had taken it on another day."""

from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.datasets.w300 import read_grey, shrink
from depthmark.synthetic.scene import log_uniform

_LEVELS = np.arange(256, dtype=np.float32) / 255
_TONE_CURVES = [255 * _LEVELS ** float(power) for power in np.exp(np.linspace(-0.9, 0.9, 121))]
_NOISE = np.random.default_rng(0).standard_normal((512, 512), np.float32)
_MAX_BACKGROUND_PX = 1024


def read_backgrounds(photos: list[Path]) -> list[np.ndarray]:
    """Read photos without faces as grey images of a moderate size."""
    greys = map(read_grey, photos)
    return [shrink(grey, min(_MAX_BACKGROUND_PX / max(grey.shape), 1)) for grey in greys]


def background_patch(backgrounds: list[np.ndarray], rng: Generator, side_px: int) -> np.ndarray:
    """Return any part of a photo without faces, at any angle and scale, as float32."""
    photo = backgrounds[rng.integers(len(backgrounds))]
    centre = rng.uniform(0, photo.shape[::-1])
    zoom = side_px / log_uniform(rng, 50, 350)
    move = cv2.getRotationMatrix2D(centre.tolist(), rng.uniform(0, 360), zoom)
    move[:, 2] = move[:, 2] + side_px / 2 - centre
    patch = cv2.warpAffine(photo, move, (side_px, side_px), borderMode=cv2.BORDER_REFLECT)
    return patch.astype(np.float32)


def cut_by_frame(image: np.ndarray, rng: Generator) -> np.ndarray:
    """Repeat one row or column outwards, as a crop does past the frame's edge, and return where."""
    outside, turns = np.zeros(image.shape, np.float32), int(rng.integers(4))
    edge, turned = int(len(image) * rng.uniform(0.1, 0.5)), np.rot90(image, turns)
    turned[:edge], np.rot90(outside, turns)[:edge] = turned[edge], 1
    return outside


def occlude(image: np.ndarray, backgrounds: list[np.ndarray], rng: Generator) -> np.ndarray:
    """Put a hand, a bar or a thing over `image`, and return what it covers, from 0 to 1."""
    side_px = len(image)
    mask, creases = np.zeros((2, side_px, side_px), np.uint8)
    centre, angle = rng.normal((0.5, 0.68), 0.28) * side_px, rng.uniform(0, 2 * np.pi)
    cover = background_patch(backgrounds, rng, side_px)
    if rng.random() < 0.55:
        finger_px, fan = side_px * rng.uniform(0.07, 0.12), rng.uniform(0, 0.25)
        along = np.array([np.cos(angle), np.sin(angle)])
        strokes = [(centre - along * finger_px, centre - along * finger_px * 9, 3.6)]
        for finger in rng.permutation([-1.5, -0.5, 0.5, 1.5])[: rng.choice([1, 2, 4, 4])]:
            knuckle = centre + finger * finger_px * along[::-1] * (-1, 1)
            pointing = np.array([np.cos(angle + finger * fan), np.sin(angle + finger * fan)])
            strokes.append((knuckle, knuckle + pointing * finger_px * rng.uniform(1.5, 5), 1))
        for start, end, width in strokes:
            ends, width_px = (start.astype(int), end.astype(int)), round(finger_px * width) + 1
            cv2.line(mask, *ends, 255, width_px)
            cv2.line(creases, *ends, 110, width_px)
            cv2.line(creases, *ends, 0, max(width_px - 3, 1))
        skin = image[
            side_px * 3 // 8 : side_px * 5 // 8 : 2, side_px * 3 // 8 : side_px * 5 // 8 : 2
        ]
        tone = float(skin.mean()) * rng.uniform(0.7, 1.3)
        shading = cv2.blur(creases, (3, 3)).astype(np.float32) * (rng.uniform(0.2, 1) / 255)
        cover = (0.85 + cv2.blur(cover, (7, 7)) * (0.3 / 255) - shading) * tone
    else:
        radii = side_px * np.array([log_uniform(rng, 0.03, 0.45), log_uniform(rng, 0.2, 0.9)])
        cv2.ellipse(mask, (centre.tolist(), radii.tolist(), np.degrees(angle)), (255,), -1)
    covered = cv2.blur(mask, (int(rng.choice([1, 3, 3, 5])),) * 2) * np.float32(1 / 255)
    image += covered * (cover - image)
    return covered


def relight(pixels: np.ndarray, rng: Generator) -> np.ndarray:
    """Return uint8 pixels as float32, under another tone curve and uneven light."""
    image: np.ndarray = cv2.LUT(pixels, _TONE_CURVES[min(max(round(rng.normal(60, 20)), 0), 120)])
    if rng.random() < 0.7:
        spots = int(rng.integers(2, 7))
        light = np.exp(rng.standard_normal((spots, spots), np.float32) * rng.uniform(0, 0.45))
        image *= cv2.resize(light, image.shape[::-1])
    return image


def degrade(image: np.ndarray, rng: Generator, max_shrinking: float) -> np.ndarray:
    """Return a float32 image as uint8, with a poor camera's exposure, blur, noise and artefacts."""
    side_px = len(image)
    if rng.random() < 0.08:
        streak = np.zeros((7, 7), np.float32)
        x, y = rng.integers(-3, 4, 2).tolist()
        cv2.line(streak, (3 - x, 3 - y), (3 + x, 3 + y), (1,))
        image = cv2.filter2D(image, -1, streak / streak.sum())
    if rng.random() < 0.4:
        small_px = round(side_px / log_uniform(rng, 1, max_shrinking))
        softness = side_px / small_px * rng.uniform(0.25, 0.6)
        image = cv2.resize(cv2.GaussianBlur(image, (5, 5), softness), (small_px, small_px))
    gain = log_uniform(rng, 0.15, 1) if rng.random() < 0.2 else rng.uniform(0.75, 1.25)
    top, left = (int(rng.random() * (len(_NOISE) - len(image))) for _ in range(2))
    noise = _NOISE[top : top + len(image), left : left + len(image)]
    pixels = cv2.addWeighted(image, gain, noise, rng.exponential(1.8), 0, dtype=cv2.CV_8U)
    if rng.random() < 0.12:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(20, 80))]
        encoded = cv2.imencode(".jpg", pixels, quality)[1]
        pixels = np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE))
    return pixels if len(pixels) == side_px else cv2.resize(pixels, (side_px, side_px))
