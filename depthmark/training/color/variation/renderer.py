"""Render shaded heads of any shape, pose and expression, each wearing the skin of a photo.

They show what studio photos lack: profiles, a known gaze, wide-open mouths, hands, hard light, and
the flat, frontal light of an infrared camera.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.engine.core.view import CAMERA_DOWN, CropView, look_at, to_crop
from depthmark.geometry import square_pinhole
from depthmark.models.spec import EXPRESSIONS, EYE_POINTS, JAW, NUM_LANDMARKS
from depthmark.synthetic import scene
from depthmark.synthetic.canvas import Canvas, Material
from depthmark.synthetic.face_paint import IRIS_REACH_MM, MakeUp, paint_face
from depthmark.synthetic.head_model import load_head_model
from depthmark.synthetic.outline import outermost
from depthmark.synthetic.person import GroundTruth, PersonRenderer, Placement, ramp
from depthmark.synthetic.rooms.room import draw_room
from depthmark.synthetic.sensor_noise import smooth_noise
from depthmark.training.color.augment import background_patch, read_backgrounds
from depthmark.training.color.samples import (
    PHOTO_PX,
    SPAN_MM,
    blank_sample,
    fitted_vertices,
    to_sample_px,
)
from depthmark.training.color.variation import eyes
from depthmark.training.color.variation.coverings import cover_face
from depthmark.training.color.variation.drawing import blend, head_down, skin_tone
from depthmark.training.color.variation.lighting import shading
from depthmark.training.depth.scenes import Subject, draw_subject

_FRONTAL_COS = np.cos(np.radians(22))
_WARP_REACH_MM = 18.0
_INFRARED_FRACTION = 0.3
_DOLL_SKIN, _PAINTED_AFTER_COS = 170, np.cos(np.radians(45))
_PAINTED_AFTER_FRACTION = 0.6  # These dolls are posed first, so their paint does not stretch.
_BLINKS, _WIDE_EYES = (
    [EXPRESSIONS.index(f"{shape}{side}") for side in ("Left", "Right")]
    for shape in ("eyeBlink", "eyeWide")
)
_JAW_OPEN = EXPRESSIONS.index("jawOpen")
_PAINTS = 5  # See `_paints`.


def load_fine_people(head_model: Path) -> PersonRenderer:
    """Return a renderer whose faces keep every vertex, which the lids need in an image."""
    return PersonRenderer(load_head_model(head_model, fine_face=True))


class ColorRenderer:
    """Renders samples of faces, of dolls, and of things that are no face.

    Args:
        head_model: ICT-FaceKit.
        fitted: The folder that `labels.photos.prepare_photos` fills.
        backgrounds: Photos without faces.
        split: Whose skin the heads wear.
    """

    def __init__(self, head_model: Path, fitted: Path, backgrounds: list[Path], split: str) -> None:
        self.people, self.backgrounds = load_fine_people(head_model), read_backgrounds(backgrounds)
        self.photos, self._fits, self._to_crops = (
            np.load(fitted / f"{split}-{name}.npy", mmap_mode="r")
            for name in ("samples", "fits", "transforms")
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
        self._follows = (kernel @ np.linalg.pinv(kernel[:NUM_LANDMARKS])).astype(np.float32)

    def render_face(self, rng: Generator) -> np.ndarray:
        """Return a head that wears the skin of a frontal photo."""
        photo = int(rng.choice(self._frontal))
        return self._render(photo, self.photos[photo]["pixels"], rng)

    def render_doll(self, rng: Generator) -> np.ndarray:
        """Return a painted head, since mannequins and rendered heads are faces too."""
        photo = int(rng.choice(self._frontal))
        skin = np.full((PHOTO_PX, PHOTO_PX), _DOLL_SKIN, np.uint8)
        tones = rng.uniform((90, 10, 170, 20, 20), (160, 70, 250, 100, 120)).tolist()
        make_up = MakeUp._make([*((tone,) for tone in tones), *rng.uniform((4.5, 2), (6.5, 8))])
        if rng.random() < _PAINTED_AFTER_FRACTION:
            return self._render(photo, skin, rng, make_up)
        points_px = to_sample_px(self.photos[photo]["points"], PHOTO_PX)
        paint_face(skin, points_px, PHOTO_PX / SPAN_MM, make_up)
        return self._render(photo, skin, rng)

    def render_decoy(self, rng: Generator) -> np.ndarray:
        """Return a room, a toy, a hand or the back of a head. Some are given a cartoon's face."""
        canvas, centre_mm = self._stage(rng)
        if is_room := rng.random() < 0.3:
            draw_room(canvas, rng, centre_mm[2])
        else:
            scene.draw_decoy_scene(canvas, self.people, rng, centre_mm)
        sample, is_infrared = blank_sample(PHOTO_PX), rng.random() < _INFRARED_FRACTION
        skin = self.photos[rng.integers(len(self.photos))]["pixels"]
        albedo = self._albedo(canvas, skin, is_infrared, rng)
        sample["pixels"] = self._photograph(canvas, albedo, is_infrared, rng).clip(0, 255)
        if not is_room and rng.random() < 0.5:
            _draw_cartoon(sample["pixels"], rng)
        return sample

    def _paints(self, photo: int) -> np.ndarray:
        """Return, for each vertex, its x and y in the photo, how well that shows it, its darkness,
        and whether it is on an eyeball.
        """
        model, fit, to_photo = self.people.model, self._fits[photo], self._to_crops[photo]
        points = fitted_vertices(self.people, fit)[1] @ to_photo[:2, :3].T + to_photo[:2, 3]
        fitted = fit["points_mm"][:, :2] * np.linalg.norm(to_photo[0, :3]) + to_photo[:2, 3]
        points += self._follows @ (self.photos[photo]["points"][:, :2] - fitted).astype(np.float32)
        trust = ramp(-self.people.outward @ fit["rotation"][2] - 0.33, 0.25)
        trust *= ~(model.is_teeth | model.is_gums)
        darkness = 0.7 * model.is_gums - 0.15 * model.is_teeth
        is_eyeball = model.is_eyeball.any(axis=0)
        return np.c_[to_sample_px(points, PHOTO_PX), trust, darkness, is_eyeball].astype(np.float32)

    def _stage(self, rng: Generator) -> tuple[Canvas, np.ndarray]:
        centre_mm = np.array([0, 0, scene.log_uniform(rng, 260, 2500)])
        middle_px = (PHOTO_PX - 1) / 2
        K = square_pinhole(PHOTO_PX * centre_mm[2] / SPAN_MM, middle_px, middle_px)
        return Canvas(K, PHOTO_PX, PHOTO_PX, _PAINTS), centre_mm

    def _render(
        self, photo: int, skin: np.ndarray, rng: Generator, make_up: MakeUp | None = None
    ) -> np.ndarray:
        paints = self._paints(photo)
        while True:
            canvas, centre_mm = self._stage(rng)
            placement = replace(scene.training_placement(rng, centre_mm, 1.0), paints=paints)
            gaze = _aim_eyes(placement, rng)
            subject = Subject(int(rng.integers(2**63)), placement, np.zeros(2))
            truth = draw_subject(canvas, self.people, rng, subject, occlusion=0.6)[0]
            # Paint that is laid on the image would show the far side's features through the head.
            is_facing = not make_up or placement.rotation[2, 2] > _PAINTED_AFTER_COS
            visible = canvas.sees(truth.points_mm)
            if is_facing and visible.sum() >= 2 * scene.MIN_VISIBLE_POINTS:
                break
        sample = self._label(truth, gaze, look_at(centre_mm, CAMERA_DOWN, 1.0))
        sample["visible"], is_infrared = visible, rng.random() < _INFRARED_FRACTION
        albedo = self._albedo(canvas, skin, is_infrared, rng)
        if make_up:
            _paint_doll(albedo, canvas, sample, make_up)
        else:
            _paint_eyes(albedo, canvas.paint[..., 4], sample, is_infrared, rng)
        image = self._photograph(canvas, albedo, is_infrared, rng)
        cover_face(image, sample, self.backgrounds, rng, rate=0.4)  # It may wear 3D ones already.
        # Labels are on a head of average size, so the picture is scaled to one.
        resize = cv2.getRotationMatrix2D(((PHOTO_PX - 1) / 2,) * 2, 0, 1 / truth.size)
        image = cv2.warpAffine(
            image, resize, image.shape, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
        )
        sample["pixels"] = image.clip(0, 255).round()
        for name in ("points", "origin", "irises"):
            sample[name] /= truth.size
        return sample

    def _label(self, truth: GroundTruth, gaze: np.ndarray, view: CropView) -> np.ndarray:
        """Return a sample without pixels, whose points follow the photos' definitions."""
        sample, offsets_mm = blank_sample(PHOTO_PX), self._offsets_mm @ truth.rotation.T
        points = to_crop(truth.points_mm + offsets_mm, view)
        cheeks = to_crop((truth.cheeks_mm + offsets_mm[JAW, None]).reshape(-1, 3), view)
        cheeks = cheeks.reshape(truth.cheeks_mm.shape)
        points[JAW] = cheeks[np.arange(len(cheeks)), outermost(cheeks, truth.rotation[:, 1])]
        sample["points"], sample["origin"] = points, to_crop(truth.origin_mm[None], view)[0]
        sample["axes"], sample["expression"] = truth.rotation.T[:2], truth.expression
        sample["irises"] = to_crop(truth.eyeballs_mm + IRIS_REACH_MM * gaze, view)[:, :2]
        # The network sees each eye along its own line of sight, which is tilted for a near face.
        sample["gaze"] = [look_at(at, CAMERA_DOWN, 1.0).rotation @ gaze for at in truth.eyeballs_mm]
        sample["present"] = sample["iris_weight"] = sample["gaze_weight"] = 1
        return sample

    def _albedo(
        self, canvas: Canvas, photo: np.ndarray, is_infrared: bool, rng: Generator
    ) -> np.ndarray:
        """Return each pixel's tone, with the skin's as 1."""
        x_px, y_px, trust, darkness, _ = cv2.split(canvas.paint)
        texture = cv2.remap(photo, x_px, y_px, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        # Infrared sees lips, brows and irises almost as pale as skin.
        contrast = rng.uniform(*(0.3, 0.8) if is_infrared else (0.7, 1.1))
        texture = cv2.pow(texture / np.float32(skin_tone(photo) + 5) + 0.02, contrast)
        albedo = (1 + trust * (texture - 1)) * (1 - darkness * np.float32(rng.uniform(0.7, 1.3)))
        pattern = background_patch(self.backgrounds, rng, PHOTO_PX) / 128 + 0.02
        strands = cv2.resize(smooth_noise(rng, (PHOTO_PX // 10, PHOTO_PX), 0.6), albedo.shape)
        others = {
            Material.HAIR: (1 + 0.25 * strands) * rng.uniform(0.1, 1) ** 2,
            Material.CLOTH: pattern * rng.uniform(0.05, 1.2),
            Material.OBJECT: cv2.pow(pattern, 0.15 if rng.random() < 0.7 else 1)
            * rng.uniform(0.7, 1.15),
            Material.LENS: pattern * rng.uniform(0, 0.4),
        }
        for kind, its_albedo in others.items():
            np.copyto(albedo, its_albedo, where=canvas.material == kind)
        return albedo

    def _photograph(
        self, canvas: Canvas, albedo: np.ndarray, is_infrared: bool, rng: Generator
    ) -> np.ndarray:
        image = albedo * shading(canvas.depth_mm, rng, is_infrared)
        behind = background_patch(self.backgrounds, rng, PHOTO_PX) / 128
        behind *= rng.uniform(0, 0.25) if is_infrared else rng.uniform(0.4, 1.3)
        np.copyto(image, behind, where=canvas.depth_mm > canvas.depth_mm.min() + 450)
        image *= rng.uniform(170, 270) / (np.percentile(image[::6, ::6], 98) + 0.01)
        return cv2.GaussianBlur(image.astype(np.float32), (3, 3), 0.6)


def _aim_eyes(placement: Placement, rng: Generator) -> np.ndarray:
    """Return where the eyes look. The lids follow them up and down, or are shut."""
    in_head = eyes.random_gaze(rng, np.array([0, 0, -1.0]))
    placement.expression[_BLINKS if in_head[1] > 0 else _WIDE_EYES] += abs(
        in_head[1]
    ) * rng.uniform(0.4, 1.1)
    if rng.random() < 0.2:
        shut = _BLINKS if rng.random() < 0.5 else rng.choice(_BLINKS)
        placement.expression[shut] = rng.uniform(0.6, 1.2)
    placement.expression[_BLINKS] = placement.expression[_BLINKS].clip(max=1)
    return placement.rotation @ in_head


def _paint_doll(albedo: np.ndarray, canvas: Canvas, sample: np.ndarray, make_up: MakeUp) -> None:
    """Paint the features onto the skin that is in sight, where the sample's points are."""
    paint = np.full((2 * PHOTO_PX,) * 2, _DOLL_SKIN, np.uint8)  # Whole pixels would be too coarse.
    points_px, irises_px = (to_sample_px(sample[name], len(paint)) for name in ("points", "irises"))
    paint_face(paint, points_px, len(paint) / SPAN_MM, make_up, irises_px)
    tones = cv2.resize(paint, albedo.shape, interpolation=cv2.INTER_AREA) / np.float32(_DOLL_SKIN)
    np.copyto(albedo, tones, where=canvas.material == Material.SKIN)


def _paint_eyes(
    albedo: np.ndarray,
    is_eyeball: np.ndarray,
    sample: np.ndarray,
    is_infrared: bool,
    rng: Generator,
) -> None:
    style, down = eyes.random_eye_style(rng, is_infrared), head_down(sample)
    columns_mm = (np.arange(PHOTO_PX) - (PHOTO_PX - 1) / 2) * SPAN_MM / PHOTO_PX
    nearest = np.abs(columns_mm[:, None] - sample["irises"][:, 0]).argmin(axis=1)
    for eye, points in enumerate(EYE_POINTS):
        opening = is_eyeball * (nearest == eye)
        blend(
            albedo,
            opening,
            eyes.eyeball_tones(opening, sample["irises"][eye], sample["gaze"][eye], style, down),
        )
        if sample["visible"][points].sum() > 3:
            albedo *= 1 - eyes.lash_cover(sample["points"], eye, down, style, rng) * rng.uniform(
                0.2, 1
            )


def _draw_cartoon(pixels: np.ndarray, rng: Generator) -> None:
    middle, px_per_mm = len(pixels) / 2, len(pixels) / SPAN_MM
    apart_mm, eye_y_mm, eye_mm = rng.uniform(22, 45), rng.uniform(-42, -18), rng.uniform(5, 24, 2)
    dark, pale = rng.uniform(0, 70), rng.uniform(150, 255)
    blobs: list[tuple[float, float, np.ndarray, Any]] = [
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
