"""Turn one studio photo into a new sample: another shape, expression, gaze, light and setting."""

from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.geometry import square_pinhole
from depthmark.models.spec import BROW_POINTS, EYE_POINTS, NUM_LANDMARKS
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.face_paint import IRIS_REACH_MM
from depthmark.synthetic.head_model import load_head_model
from depthmark.synthetic.sensor_noise import smooth_noise
from depthmark.training.color.augment import background_patch, read_backgrounds
from depthmark.training.color.samples import PHOTO_PX, SPAN_MM
from depthmark.training.color.variation import eyes
from depthmark.training.color.variation.coverings import cover_face
from depthmark.training.color.variation.drawing import (
    GRID_MM,
    PX_PER_MM,
    blend,
    curve,
    filled,
    head_down,
    head_rotation,
    shifted,
    skin_tone,
    stroked,
)
from depthmark.training.color.variation.lighting import shading
from depthmark.training.color.variation.reshaping import Reshaper, move_sides
from depthmark.training.color.variation.warp import lip_curves, warp_to

_INFRARED_FRACTION, _RELIT_FRACTION = 0.2, 0.6
_PAINTED_EYES_FRACTION, _MIXED_FRACTION = 0.3, 0.3
_MIN_WARPED_COS = 0.55  # A face that is turned further hides too much of itself to be warped.
_RELIEF_PX, _RELIEF_DISTANCE_MM, _RELIEF_REACH_MM = 128, 20_000.0, 30.0
_ON_SURFACE = np.r_[7:10, 17:61, 62, 64, 66]  # The other points slide, or may coincide.
_SHAPE = (PHOTO_PX, PHOTO_PX)


def _gaussian(centre_mm: np.ndarray, deviation_mm: float) -> np.ndarray:
    x_mm, y_mm = GRID_MM[0, 0] - centre_mm[0], GRID_MM[1, :, 0] - centre_mm[1]
    return np.outer(*(np.exp((mm / deviation_mm) ** 2 / -2) for mm in (y_mm, x_mm))).astype("f4")


class PhotoVariations:
    """Makes new samples from labelled photos.

    Args:
        head_model: ICT-FaceKit.
        samples: A .npy file of the photos' samples.
        backgrounds: Photos without faces.
    """

    def __init__(self, head_model: Path, samples: Path, backgrounds: list[Path]) -> None:
        self._model, self._photos = load_head_model(head_model), np.load(samples, mmap_mode="r")
        self._backgrounds, self._reshaper = read_backgrounds(backgrounds), Reshaper(self._model)
        neutral_mm = self._model.neutral
        kernel = np.exp(
            np.linalg.norm(neutral_mm[:, None] - neutral_mm[_ON_SURFACE], axis=2)
            / -_RELIEF_REACH_MM
        )
        self._follows = kernel @ np.linalg.pinv(kernel[_ON_SURFACE])
        self._forwards = np.cross(*self._photos["axes"].swapaxes(0, 1))

    def render(self, rng: Generator) -> np.ndarray:
        """Return a variation of a random photo."""
        number = int(rng.integers(len(self._photos)))
        source, is_infrared = np.array(self._photos[number]), rng.random() < _INFRARED_FRACTION
        sample, image = source.copy(), source["pixels"].astype(np.float32)
        if source["axes"][0, 0] > _MIN_WARPED_COS:
            image = self._reshape(number, sample, is_infrared, rng)
        cover = self._relight(image, sample, is_infrared, rng)
        if is_infrared or rng.random() < 0.5:
            behind = background_patch(self._backgrounds, rng, PHOTO_PX)
            blend(image, cover, behind * (rng.uniform(0, 0.25) if is_infrared else 1))
        cover_face(image, sample, self._backgrounds, rng)
        sample["pixels"] = image.clip(0, 255).round()
        return sample

    def _reshape(
        self, number: int, sample: np.ndarray, is_infrared: bool, rng: Generator
    ) -> np.ndarray:
        """Change the sample's labels, and return pixels that match them."""
        source = sample.copy()
        has_painted_eyes = rng.random() < _PAINTED_EYES_FRACTION * (1 + is_infrared)
        for change, chance in (
            (self._reshaper.change_person, 0.8),
            (self._reshaper.turn, 0.6),
            (self._reshaper.change_expression, 0.5),
        ):
            if rng.random() < chance:
                change(sample, rng)
        move_sides(sample, rng, has_painted_eyes)
        image = warp_to(source, sample)
        if rng.random() < _MIXED_FRACTION:
            self._mix_in_another(image, number, sample, rng)
        _fill_eyes(image, source, sample, has_painted_eyes, is_infrared, rng)
        openings_mm = [
            np.linalg.norm(each["points"][66] - each["points"][62]) for each in (source, sample)
        ]
        if openings_mm[1] > 1.25 * openings_mm[0] + 2:
            _paint_mouth(image, sample, rng)
        if is_infrared or rng.random() < 0.15:
            _fade_brows_and_lips(image, sample, rng)
        elif rng.random() < 0.2:
            _add_make_up(image, sample, rng)
        if rng.random() < 0.2:  # Young or retouched skin is smooth.
            image = cv2.bilateralFilter(image, 5, skin_tone(image) * rng.uniform(0.05, 0.2), 3)
        return image

    def _mix_in_another(
        self, image: np.ndarray, number: int, sample: np.ndarray, rng: Generator
    ) -> None:
        """Blend in the skin, hair and brows of someone in a like pose, but not the mouth."""
        alike = np.argsort(-self._forwards @ self._forwards[number])[:60]
        other = warp_to(np.array(self._photos[rng.choice(alike)]), sample)
        share = (0.5 + 0.6 * smooth_noise(rng, _SHAPE, 35)).clip(0, 1)
        share *= (1 - 2.2 * _gaussian(sample["points"][48:].mean(axis=0), 22)).clip(0)
        blend(image, share, other * (skin_tone(image) / (skin_tone(other) + 1)))

    def _relight(
        self, image: np.ndarray, sample: np.ndarray, is_infrared: bool, rng: Generator
    ) -> np.ndarray:
        """Perhaps light the face anew, and return how much of each pixel is background."""
        relief_mm = self._relief_mm(sample)
        outside = (relief_mm > 1000).astype(np.uint8)
        away_px = cv2.resize(cv2.distanceTransform(outside, cv2.DIST_L2, 3), _SHAPE)
        background = ((away_px - rng.uniform(2, 22)) / rng.uniform(1, 8)).clip(0, 1)
        # A studio's plain wall is also background, right up to the outline of the head.
        wall = np.median(image[::4, [0, 4, -5, -1]][: PHOTO_PX // 6])
        is_wall = cv2.erode(cv2.blur(np.abs(image - wall), (3, 3)), np.ones((3, 3))) < 12
        face = filled(
            cv2.convexHull(
                np.r_[
                    sample["points"][:, :2], sample["points"][17:27, :2] - 35 * head_down(sample)
                ].astype("f4")
            )[:, 0]
        )
        background = np.maximum(background, cv2.blur(is_wall * (1 - face), (3, 3)))
        if is_infrared or rng.random() < _RELIT_FRACTION:
            relief_mm = cv2.GaussianBlur(np.minimum(relief_mm, 130), (0, 0), 0.8)
            light = shading(
                cv2.resize(relief_mm, _SHAPE, interpolation=cv2.INTER_CUBIC), rng, is_infrared
            )
            # The photo's own outline is not quite the model's, so the light is blurred there.
            blend(
                light,
                cv2.blur(cv2.resize(outside * np.float32(2), _SHAPE), (19, 19)).clip(0, 1),
                cv2.blur(light, (31, 31)),
            )
            tone = skin_tone(image)
            image *= light ** rng.uniform(0.5, 1)
            image *= min(
                tone / (skin_tone(image) + 1),
                290 / (np.percentile(image[64:192:4, 64:192:4], 97) + 1),
            )
        return background

    def _relief_mm(self, sample: np.ndarray) -> np.ndarray:
        """Render the depth of the average head, bent onto the sample's points."""
        vertices_mm = self._model.neutral @ head_rotation(sample).T
        vertices_mm += sample["origin"] - vertices_mm[[36, 45]].mean(axis=0)
        vertices_mm += self._follows @ (sample["points"] - vertices_mm[:NUM_LANDMARKS])[_ON_SURFACE]
        middle_px = (_RELIEF_PX - 1) / 2
        K = square_pinhole(_RELIEF_PX * _RELIEF_DISTANCE_MM / SPAN_MM, middle_px, middle_px)
        canvas, pose = Canvas(K, _RELIEF_PX, _RELIEF_PX), np.eye(4)
        pose[2, 3] = _RELIEF_DISTANCE_MM
        canvas.mesh(
            pose, vertices_mm.astype(np.float32), self._model.triangles, np.ones(1, np.uint8)
        )
        return canvas.depth_mm - np.float32(_RELIEF_DISTANCE_MM)


def _fill_eyes(
    image: np.ndarray,
    source: np.ndarray,
    sample: np.ndarray,
    is_painted: bool,
    is_infrared: bool,
    rng: Generator,
) -> None:
    """Put unsquashed eyeballs between the moved lids: the photo's own, or painted ones."""
    style, down, skin = eyes.random_eye_style(rng, is_infrared), head_down(sample), skin_tone(image)
    if is_painted:
        gaze = eyes.random_gaze(rng, -head_rotation(sample)[:, 2])[:2] - sample["gaze"][:, :2]
        sample["iris_weight"] = sample["gaze_weight"] = 1
    else:  # The top of an iris is under the lid, so the photo's own can only look sideways.
        gaze = np.tile(sample["axes"][0, :2] * rng.normal(0, 0.2) * (rng.random() < 0.5), (2, 1))
    sample["irises"] += gaze * IRIS_REACH_MM
    sample["gaze"][:, :2] = (sample["gaze"][:, :2] + gaze).clip(-0.95, 0.95)
    sample["gaze"][:, 2] = -np.sqrt((1 - (sample["gaze"][:, :2] ** 2).sum(axis=1)).clip(0))
    for eye, points in enumerate(EYE_POINTS):
        upper_mm, lower_mm = eyes.lid_curves(sample["points"], eye)
        was_mm, is_mm = (
            np.linalg.norm(each["points"][points[5]] - each["points"][points[1]])
            for each in (source, sample)
        )
        opening = filled(np.r_[upper_mm, lower_mm[::-1]]) * np.float32(min(is_mm, 1))
        iris_mm = sample["irises"][eye]
        if is_painted:
            ball = skin * eyes.eyeball_tones(opening, iris_mm, sample["gaze"][eye], style, down)
        else:
            ball = _own_eyeball(source, eye, iris_mm, gaze[eye] * IRIS_REACH_MM)
        if is_mm < was_mm - 2:  # Stretching smears the lid's crease, but a shut lid is smooth.
            lid = cv2.blur(
                filled(np.r_[upper_mm - 2 * down, (upper_mm - (was_mm - is_mm + 2) * down)[::-1]]),
                (3, 3),
            )
            blend(
                image,
                lid * np.float32(rng.uniform(0, 0.8) * (1 - is_mm / was_mm)),
                skin * rng.uniform(0.65, 1),
            )
        blend(image, opening, ball)
        if is_painted or is_mm < was_mm - 2:
            image *= 1 - eyes.lash_cover(sample["points"], eye, down, style, rng) * rng.uniform(
                0.3, 1
            )


def _own_eyeball(
    source: np.ndarray, eye: int, iris_mm: np.ndarray, slide_mm: np.ndarray
) -> np.ndarray:
    """Move the photo's eye so that its iris is at `iris_mm`. Its corners do not share the slide."""
    stays = 1 - (1.9 * _gaussian(iris_mm, 6.5)).clip(0, 1)
    moves_mm = (iris_mm - source["irises"][eye])[:, None, None] - slide_mm[:, None, None] * stays
    x_px, y_px = ((GRID_MM - moves_mm) * PX_PER_MM + (PHOTO_PX - 1) / 2).astype(np.float32)
    return cv2.remap(source["pixels"], x_px, y_px, cv2.INTER_CUBIC).astype(np.float32)


def _paint_mouth(image: np.ndarray, sample: np.ndarray, rng: Generator) -> None:
    """Paint a dark mouth with two rows of teeth between lips that were pulled apart."""
    upper_mm, lower_mm = lip_curves(sample["points"])
    mouth, down, skin = filled(np.r_[upper_mm, lower_mm[::-1]]), head_down(sample), skin_tone(image)
    middle_mm = sample["points"][62]
    across_mm = (GRID_MM[0] - middle_mm[0]) * down[1] - (GRID_MM[1] - middle_mm[1]) * down[0]
    inside = skin * rng.uniform(0.03, 0.4) * (1 + 0.3 * smooth_noise(rng, _SHAPE, 5))
    gaps = np.cos(np.pi * across_mm / (9 - 0.1 * np.abs(across_mm)).clip(4)) ** 8
    teeth = (
        skin
        * rng.uniform(0.7, 1.4)
        * (1 - rng.uniform(0, 0.4) * gaps)
        * np.exp((across_mm / rng.uniform(18, 35)) ** 2 / -2)
    )
    for height_mm, chance, tone in ((-rng.uniform(1, 6), 0.5, 0.75), (rng.uniform(2, 10), 0.8, 1)):
        if rng.random() < chance:
            blend(inside, 1 - shifted(mouth, down * height_mm * PX_PER_MM), teeth * tone)
    blend(
        image, cv2.GaussianBlur(mouth, (3, 3), 0.6), inside * (0.4 + 0.6 * cv2.blur(mouth, (3, 3)))
    )


def _fade_brows_and_lips(image: np.ndarray, sample: np.ndarray, rng: Generator) -> None:
    """Brows and lips are faint in infrared, and on fair people and children."""
    brows_mm = np.array([curve(sample["points"][brow, :2], 8) for brow in BROW_POINTS])
    parts = np.maximum(
        stroked(brows_mm, 9),
        filled(sample["points"][48:60, :2])
        - stroked(np.array(lip_curves(sample["points"])), 2.5)
        - filled(sample["points"][60:68, :2]),
    )
    skin = cv2.blur(cv2.dilate(cv2.blur(image, (3, 3)), np.ones((9, 9), np.uint8)), (9, 9)) * 0.93
    blend(
        image, cv2.blur(parts, (5, 5)) * np.float32(rng.uniform(0.2, 0.8)), np.maximum(skin, image)
    )


def _add_make_up(image: np.ndarray, sample: np.ndarray, rng: Generator) -> None:
    """Darken the lips, and the skin around the eyes."""
    points_mm, down = sample["points"][:, :2], head_down(sample)
    lids_mm = np.array([eyes.lid_curves(points_mm, eye) for eye in range(2)])
    openings = sum(filled(np.r_[upper_mm, lower_mm[::-1]]) for upper_mm, lower_mm in lids_mm)
    shadow = cv2.blur(stroked(lids_mm[:, 0] - 3 * down, rng.uniform(3, 10)), (5, 5))
    liner = stroked(np.concatenate(lids_mm), rng.uniform(1, 3))
    lips = filled(points_mm[48:60]) * (1 - filled(points_mm[60:68]))
    for cover in (shadow * (1 - openings), liner * (1 - openings), cv2.blur(lips, (3, 3))):
        image *= 1 - cover * np.float32(rng.uniform(0, 0.65))
