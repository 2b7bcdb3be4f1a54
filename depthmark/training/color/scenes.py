"""Whole scenes for the colour detector."""

from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.datasets.w300 import shrink
from depthmark.engine.color.pyramid import FACE_MM, LEVEL_FACE_PX, NOMINAL_FACE_PX
from depthmark.geometry import square_pinhole
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.rooms.room import draw_room, photograph_room
from depthmark.synthetic.scene import log_uniform
from depthmark.synthetic.sensor_noise import warp
from depthmark.training.color.augment import (
    background_patch,
    degrade,
    occlude,
    read_backgrounds,
    relight,
)
from depthmark.training.color.samples import SPAN_MM, cut_square

SCENE_PX = 96
_MAX_FACES = 5
# The faces are as in `training.depth.samples.TILE`.
SCENE = np.dtype([("pixels", "u1", (SCENE_PX, SCENE_PX)), ("faces", "f4", (_MAX_FACES, 4))])
_ROOM_PX = 384


def _rendered_room(rng: Generator) -> np.ndarray:
    """Return a grey image of a room without people."""
    canvas = Canvas(square_pinhole(_ROOM_PX, _ROOM_PX / 2, _ROOM_PX / 2), _ROOM_PX, _ROOM_PX)
    labels = draw_room(canvas, rng, log_uniform(rng, 300, 1500))
    return cv2.cvtColor(photograph_room(canvas, labels, rng), cv2.COLOR_RGB2GRAY)


class Gallery:
    """What scenes are made of: shards of samples, and photos without faces."""

    def __init__(self, shards: dict[str, list[Path]], backgrounds: list[Path]) -> None:
        self._shards = {k: [np.load(p, mmap_mode="r") for p in v] for k, v in shards.items()}
        rooms = [_rendered_room(np.random.default_rng(n)) for n in range(len(backgrounds) // 2)]
        self._backgrounds = read_backgrounds(backgrounds) + rooms

    def pick(self, kind: str, rng: Generator) -> np.void:
        """Return a random sample of the "photos", the "renders" or the "decoys"."""
        shard = self._shards[kind][rng.integers(len(self._shards[kind]))]
        return shard[rng.integers(len(shard))]

    def faceless(self, rng: Generator, side_px: int) -> np.ndarray:
        """Return an image without a face. There are few photos, so they are mixed and bent.

        Mirrored halves look much like faces, and so do the straight edges of a room.
        """
        image = background_patch(self._backgrounds, rng, side_px)
        for _ in range(rng.integers(4) * (rng.random() < 0.6)):
            other, share = (background_patch(self._backgrounds, rng, side_px) for _ in range(2))
            share = cv2.blur(share, (int(rng.integers(1, 16)),) * 2)
            image += ((share - share.mean()) * rng.uniform(0.02, 0.5)).clip(0, 1) * (other - image)
        if rng.random() < 0.2:
            for _ in range(rng.integers(5, 60)):
                centre, size = (
                    rng.uniform(0, side_px, 2),
                    np.exp(rng.normal(rng.uniform(1, 3.5), 0.4, 2)),
                )
                blob = (centre.tolist(), size.tolist(), rng.uniform(0, 180))
                cv2.ellipse(image, blob, (rng.uniform(0, 255),), -1)
        if rng.random() < 0.3:
            grain_px = log_uniform(rng, 3, 20)
            image = warp(rng, image, grain_px, grain_px * rng.uniform(0.2, 1), cv2.BORDER_REFLECT)
        if rng.random() < 0.3:
            image = image * rng.uniform(0, 0.6) + rng.uniform(0, 100)
            for _ in range(rng.integers(3, 25)):
                centre, size = rng.uniform(0, side_px, 2), np.exp(rng.uniform(-4, 0, 2)) * side_px
                corners = cv2.boxPoints((centre.tolist(), size.tolist(), rng.normal(0, 8)))
                cv2.fillPoly(image, [corners.astype(np.int32)], (rng.uniform(0, 255),))
        if rng.random() < 0.25:
            image[:, side_px // 2 :] = image[:, : side_px // 2][:, ::-1]
        return 255 - image if rng.random() < 0.25 else image

    def render_scene(self, rng: Generator) -> np.ndarray:
        """Return a piece of one pyramid level, with up to five faces and decoys."""
        scene = np.zeros((), SCENE)
        image = self.faceless(rng, SCENE_PX)
        if rng.random() < 0.2:  # Show a face that is far too large for this level, or its hair.
            pixels = self.pick("photos", rng)["pixels"]
            span_px = log_uniform(rng, 60, 190)
            centre_px = rng.uniform(span_px / 2, len(pixels) - span_px / 2, 2)
            image = cut_square(pixels, centre_px, span_px, SCENE_PX)[0].astype(np.float32)
        taken: list[tuple[np.ndarray, float]] = []
        for row in scene["faces"][: rng.integers(_MAX_FACES + 1)]:
            centre_px, width_px = rng.uniform(6, SCENE_PX - 7, 2), log_uniform(rng, 14, 39)
            if any(np.hypot(*centre_px - at) < 0.5 * width + width_px for at, width in taken):
                continue
            taken.append((centre_px, width_px))
            kind = rng.choice(["photos", "renders", "decoys", "nothing"], p=[0.55, 0.25, 0.1, 0.1])
            # Paste some patches without a face, so that the seam gives nothing away.
            if kind == "nothing":
                pixels = cv2.convertScaleAbs(self.faceless(rng, SCENE_PX))
            else:
                pixels = self.pick(str(kind), rng)["pixels"]
            sample = relight(shrink(pixels, width_px * SPAN_MM / FACE_MM / len(pixels)), rng)
            if rng.random() < 0.12:
                occlude(sample, self._backgrounds, rng)
            paste(image, sample, centre_px, rng)
            if kind in ("photos", "renders"):
                in_band = LEVEL_FACE_PX[0] < width_px < LEVEL_FACE_PX[1]
                row[:] = (*centre_px, width_px / NOMINAL_FACE_PX, in_band)
        scene["pixels"] = degrade(image, rng, max_shrinking=1.3)
        return scene


def paste(image: np.ndarray, sample: np.ndarray, centre_px: np.ndarray, rng: Generator) -> None:
    """Tilt the sample, and fade its edge into `image`."""
    middle = (len(sample) - 1) / 2
    y, x = np.abs(np.indices(sample.shape, np.float32) / middle - 1)
    reach = ((x / rng.uniform(0.7, 1)) ** 3 + y**3) ** (1 / 3)
    opacity = ((1 - reach) / rng.uniform(0.03, 0.25)).clip(0, 1).astype(np.float32)
    move = cv2.getRotationMatrix2D((middle, middle), rng.normal(0, 13), 1)
    move[:, 2] += centre_px - middle
    size = image.shape[::-1]
    placed = cv2.warpAffine(sample, move, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
    image += cv2.warpAffine(opacity, move, size) * (placed - image)
