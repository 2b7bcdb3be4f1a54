"""Shaded renders: any head, pose and expression, wearing the skin of a training photo.

They show what 300-W lacks: profiles, shut eyes, wide-open mouths, hands, and the flat, frontal
light of an infrared camera.
"""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.datasets.w300 import read_backgrounds
from depthmark.engine.core.view import look_at, to_crop
from depthmark.geometry import square_pinhole
from depthmark.models.spec import EXPRESSIONS, JAW, NUM_LANDMARKS
from depthmark.synthetic import scene
from depthmark.synthetic.canvas import Canvas, Material
from depthmark.synthetic.face_paint import MakeUp, paint_face
from depthmark.synthetic.outline import outermost
from depthmark.synthetic.person import load_people, ramp
from depthmark.synthetic.sensor_noise import smooth_noise
from depthmark.training.color.samples import (
    PHOTO_PX,
    RENDER_PX,
    SPAN_MM,
    blank_face_crop,
    fitted_vertices,
    to_face_crop_px,
)

_FRONTAL_COS = np.cos(np.radians(22))
_WARP_REACH_MM = 18.0
_INFRARED_FRACTION = 0.35
_BLINKS = [EXPRESSIONS.index(name) for name in ("eyeBlinkLeft", "eyeBlinkRight")]
_JAW_OPEN = EXPRESSIONS.index("jawOpen")


def background_patch(backgrounds: list[np.ndarray], rng: Generator, side_px: int) -> np.ndarray:
    """Any part of a photo without faces, at any angle and scale, as float32."""
    photo = backgrounds[rng.integers(len(backgrounds))]
    centre = rng.uniform(0, photo.shape[::-1])
    zoom = side_px / scene.log_uniform(rng, 50, 300)
    move = cv2.getRotationMatrix2D(centre.tolist(), rng.uniform(0, 360), zoom)
    move[:, 2] = move[:, 2] + side_px / 2 - centre
    patch = cv2.warpAffine(photo, move, (side_px, side_px), borderMode=cv2.BORDER_REFLECT)
    return patch.astype(np.float32)


class ColorRenderer:
    """`fitted` is the folder that `train.prepare_photos` fills."""

    def __init__(self, head_model: Path, fitted: Path, backgrounds: Path, split: str) -> None:
        self.people = load_people(head_model)
        self.backgrounds = list(read_backgrounds(backgrounds, held_out=False))
        self.photos, self._fits, self._to_crops = (
            np.load(fitted / f"{split}-{name}.npy", mmap_mode="r")
            for name in ("portraits", "fits", "transforms")
        )
        self._offsets_mm = np.load(fitted / "offsets.npy")
        facing = self._fits["rotation"][:, 2, 2]
        self._frontal = np.flatnonzero(facing >= min(_FRONTAL_COS, facing.max()))
        # With the jaw open, each lip follows its own landmarks.
        model = self.people.model
        parted = model.neutral + 0.5 * model.expression[_JAW_OPEN].reshape(-1, 3)
        kernel = np.exp(
            -np.linalg.norm(parted[:, None] - parted[:NUM_LANDMARKS], axis=2) / _WARP_REACH_MM
        )
        self._follows = kernel @ np.linalg.pinv(kernel[:NUM_LANDMARKS])

    def _paints(self, photo: int) -> np.ndarray:
        """For each vertex: its place in the photo, how well that shows it, and its darkness."""
        model, fit, to_photo = self.people.model, self._fits[photo], self._to_crops[photo]
        points = fitted_vertices(self.people, fit)[1] @ to_photo[:2, :3].T + to_photo[:2, 3]
        fitted = fit["points_mm"][:, :2] * np.linalg.norm(to_photo[0, :3]) + to_photo[:2, 3]
        points += self._follows @ (self.photos[photo]["points"][:, :2] - fitted)
        trust = ramp(-self.people.outward @ fit["rotation"][2] - 0.33, 0.25)
        trust *= ~(model.is_teeth | model.is_gums)
        darkness = 0.7 * model.is_gums - 0.15 * model.is_teeth
        return np.c_[to_face_crop_px(points, PHOTO_PX), trust, darkness].astype(np.float32)

    def _stage(self, rng: Generator) -> tuple[Canvas, np.ndarray]:
        centre_mm = np.array([0, 0, scene.log_uniform(rng, 260, 2500)])
        middle_px = (RENDER_PX - 1) / 2
        K = square_pinhole(RENDER_PX * centre_mm[2] / SPAN_MM, middle_px, middle_px)
        return Canvas(K, RENDER_PX, RENDER_PX, paints=4), centre_mm

    def render_face(self, rng: Generator) -> np.ndarray:
        photo = rng.choice(self._frontal)
        return self._render(photo, self.photos[photo]["pixels"], rng)

    def render_doll(self, rng: Generator) -> np.ndarray:
        """Mannequins and rendered heads are faces too."""
        photo, skin = rng.choice(self._frontal), np.full((PHOTO_PX, PHOTO_PX), 170, np.uint8)
        tones = rng.uniform((90, 10, 170, 20, 20), (160, 70, 250, 100, 120)).tolist()
        make_up = MakeUp._make([*((tone,) for tone in tones), *rng.uniform((4.5, 2), (6.5, 8))])
        points_px = to_face_crop_px(self.photos[photo]["points"], PHOTO_PX)
        paint_face(skin, points_px, PHOTO_PX / SPAN_MM, make_up)
        return self._render(photo, skin, rng)

    def _render(self, photo: int, skin: np.ndarray, rng: Generator) -> np.ndarray:
        while True:
            canvas, centre_mm = self._stage(rng)
            placement = scene.training_placement(rng, centre_mm, 1.0)
            if rng.random() < 0.15:
                placement.expression[_BLINKS] = rng.uniform(0.8, 1.05)
            placement = replace(placement, paints=self._paints(photo))
            truth = scene.draw_face_scene(canvas, self.people, rng, placement)[0]
            visible = canvas.sees(truth.points_mm)
            if visible.sum() >= 2 * scene.MIN_VISIBLE_POINTS:
                break
        view = look_at(centre_mm, np.array([0, 1.0, 0]), 1.0)
        offsets_mm = self._offsets_mm @ truth.rotation.T
        points = to_crop(truth.points_mm + offsets_mm, view)
        cheeks = to_crop((truth.cheeks_mm + offsets_mm[JAW, None]).reshape(-1, 3), view)
        cheeks = cheeks.reshape(truth.cheeks_mm.shape)
        points[JAW] = cheeks[np.arange(len(cheeks)), outermost(cheeks, truth.rotation[:, 1])]

        face_crop = blank_face_crop(RENDER_PX)
        face_crop["present"], face_crop["visible"] = True, visible
        # Labels are on a head of average size, so the picture is scaled to one.
        resize = cv2.getRotationMatrix2D(((RENDER_PX - 1) / 2,) * 2, 0, 1 / truth.size)
        face_crop["pixels"] = cv2.warpAffine(
            self._photograph(canvas, skin, rng),
            resize,
            (RENDER_PX, RENDER_PX),
            flags=cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REPLICATE,
        )
        face_crop["points"] = points / truth.size
        face_crop["origin"] = to_crop(truth.origin_mm[None], view)[0] / truth.size
        face_crop["axes"], face_crop["expression"] = truth.rotation.T[:2], truth.expression
        return face_crop

    def render_decoy(self, rng: Generator) -> np.ndarray:
        """A toy, a hand or the back of a head. Half are given a toy's eyes, nose and mouth."""
        canvas, centre_mm = self._stage(rng)
        scene.draw_decoy_scene(canvas, self.people, rng, centre_mm)
        skin = self.photos[rng.integers(len(self.photos))]["pixels"]
        face_crop = blank_face_crop(RENDER_PX)
        face_crop["pixels"] = self._photograph(canvas, skin, rng)
        if rng.random() < 0.5:
            _draw_cartoon(face_crop["pixels"], rng)
        return face_crop

    def _photograph(self, canvas: Canvas, photo: np.ndarray, rng: Generator) -> np.ndarray:
        is_infrared = rng.random() < _INFRARED_FRACTION
        depth_mm, material = canvas.depth_mm, canvas.material
        skin = float(np.median(photo[PHOTO_PX * 3 // 8 :: 4, PHOTO_PX * 3 // 8 :: 4][:16, :16])) + 5
        x_px, y_px, trust, darkness = cv2.split(canvas.paint)
        texture = cv2.remap(
            photo, x_px, y_px, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        ) / np.float32(skin)
        # Infrared sees lips, brows and irises almost as pale as skin.
        texture = (texture + 0.02) ** rng.uniform(*(0.3, 0.8) if is_infrared else (0.7, 1.1))
        albedo = (1 + trust * (texture - 1)) * (1 - darkness)
        pattern = background_patch(self.backgrounds, rng, RENDER_PX) / 128
        strands = smooth_noise(rng, (RENDER_PX // 6, RENDER_PX), 0.6)
        others = {
            Material.HAIR: (1 + 0.25 * cv2.resize(strands, depth_mm.shape))
            * rng.uniform(0.1, 1) ** 2,
            Material.CLOTH: pattern * rng.uniform(0.05, 1.2),
            Material.OBJECT: pattern ** rng.choice([0.15, 1], p=[0.7, 0.3])
            * rng.uniform(0.7, 1.15),
            Material.LENS: pattern * rng.uniform(0, 0.4),
        }
        for kind, its_albedo in others.items():
            np.copyto(albedo, its_albedo, where=material == kind)
        image = albedo * _light(depth_mm, rng, is_infrared)
        behind = background_patch(self.backgrounds, rng, RENDER_PX) / 128
        behind *= rng.uniform(0, 0.25) if is_infrared else rng.uniform(0.4, 1.3)
        np.copyto(image, behind, where=depth_mm > depth_mm.min() + 450)
        image *= rng.uniform(170, 260) / (np.percentile(image[::4, ::4], 98) + 0.01)
        return cv2.convertScaleAbs(cv2.GaussianBlur(image.astype(np.float32), (3, 3), 0.55))


def _light(depth_mm: np.ndarray, rng: Generator, from_camera: bool) -> np.ndarray:
    depth_mm = np.minimum(depth_mm, depth_mm.min() + 450)
    per_mm = RENDER_PX / SPAN_MM / 8
    # Limiting and blurring the slopes hides the mesh's facets and the edges' steps.
    slope_x, slope_y = (
        cv2.GaussianBlur((cv2.Sobel(depth_mm, -1, *axis) * per_mm).clip(-3, 3), (5, 5), 1.0)
        for axis in ((1, 0), (0, 1))
    )
    x, y = rng.normal((0, 0), 0.1) if from_camera else rng.normal((0, 0.4), (0.8, 0.5))
    facing = (1 + float(x) * slope_x + float(y) * slope_y).clip(0) / np.sqrt(
        float(1 + x * x + y * y) * (1 + slope_x**2 + slope_y**2)
    )
    ambient = rng.uniform(0, 0.25) if from_camera else rng.uniform(0.15, 0.8)
    light = ambient + (1 - ambient) * facing + rng.uniform(0, 0.3) * facing**24
    hollow_mm = (depth_mm - cv2.blur(depth_mm, (13, 13))).clip(0, 25)
    return light * np.exp(hollow_mm * -rng.uniform(0.01, 0.03 if from_camera else 0.07))


def _draw_cartoon(pixels: np.ndarray, rng: Generator) -> None:
    middle, px_per_mm = len(pixels) / 2, len(pixels) / SPAN_MM
    apart_mm, eye_y_mm, eye_mm = rng.uniform(22, 45), rng.uniform(-42, -18), rng.uniform(5, 24, 2)
    dark, pale = rng.uniform(0, 70), rng.uniform(150, 255)
    blobs = [
        (0.0, rng.uniform(-5, 20), rng.uniform(3, 18, 2), dark),
        (0.0, rng.uniform(28, 55), rng.uniform((10, 1), (40, 12)), rng.choice([dark, dark, pale])),
    ][rng.integers(2) :]
    rings = [(1.25, dark), (1, pale), (rng.uniform(0.4, 0.8), dark), (0.2, pale)]
    for share, tone in rings[rng.integers(2) : rng.integers(2, 5)]:
        blobs += [(side * apart_mm, eye_y_mm, eye_mm * share, tone) for side in (-1, 1)]
    for x_mm, y_mm, radii_mm, tone in blobs:
        centre = (middle + x_mm * px_per_mm, middle + y_mm * px_per_mm)
        box = (centre, (2 * radii_mm * px_per_mm).tolist(), 0)
        cv2.ellipse(pixels, box, (float(tone),), -1, cv2.LINE_AA)
