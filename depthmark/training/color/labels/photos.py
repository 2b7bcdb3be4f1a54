"""Turn labelled photos into samples, with the pose, size and relief of a fitted head."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from depthmark.datasets import free_faces, w300
from depthmark.errors import DepthmarkError
from depthmark.models.spec import EYE_POINTS, NUM_LANDMARKS
from depthmark.synthetic.person import PersonRenderer, spread_mm
from depthmark.training.color.labels.shape_fit import fit_heads
from depthmark.training.color.labels.teacher import label_photos, run_mediapipe
from depthmark.training.color.samples import (
    PHOTO_PX,
    SPAN_MM,
    blank_sample,
    cut_square,
    fitted_vertices,
)
from depthmark.training.run import SPLITS
from depthmark.training.shards import save_array

# People who face a portrait's camera nearly all look into it. Those who were asked to turn away
# look roughly ahead.
_FACING_COS = np.cos(np.radians(20))
_INTO_LENS_WEIGHT, _AHEAD_WEIGHT = 0.7, 0.1


class LabelledPhoto(NamedTuple):
    """A photo, its split, and its (68, 2) points, which the two irises may follow."""

    path: Path
    split: str
    points_px: np.ndarray


def labelled_300w(folder: Path) -> list[LabelledPhoto]:
    """Return 300-W's training photos, with iBUG's labels."""
    return [
        LabelledPhoto(path, SPLITS[w300.is_for_validation(path)], points_px)
        for path, points_px in w300.labelled_photos(folder, "training")
    ]


def labelled_free_photos(folder: Path, mediapipe_python: Path) -> list[LabelledPhoto]:
    """Return the free photos of the training and validation people, labelled by MediaPipe.

    Raises:
        DepthmarkError: The folder has no portraits or no templates, or MediaPipe does not run.
    """
    splits = {
        photo: split
        for split in SPLITS
        for photo in free_faces.portraits(folder, split)
        if not free_faces.is_profile(photo)
    }
    if not splits:
        raise DepthmarkError(f"{folder}: there are no photos in london, congress or webmorph")
    with TemporaryDirectory() as scratch:
        run_mediapipe(mediapipe_python, list(splits), meshes := Path(scratch, "meshes.npy"))
        labels = label_photos(list(splits), np.load(meshes), free_faces.read_templates(folder))
    return [LabelledPhoto(photo, splits[photo], points_px) for photo, points_px in labels.items()]


def _to_sample(
    people: PersonRenderer, photo: LabelledPhoto, fit: np.void
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sample, and the 3x4 that takes the fitted head to its crop coordinates."""
    at_rest = fitted_vertices(people, fit)[0][:NUM_LANDMARKS]
    size = spread_mm(at_rest) / spread_mm(people.model.neutral[:NUM_LANDMARKS])
    px_per_mm, sample = fit["px_per_mm"] * size, blank_sample(PHOTO_PX)
    middle_px = photo.points_px[:NUM_LANDMARKS].mean(axis=0)
    sample["pixels"], centre_px = cut_square(
        w300.read_grey(photo.path), middle_px, SPAN_MM * px_per_mm, PHOTO_PX
    )
    relief_mm = fit["points_mm"][:, 2]
    shift = np.r_[(fit["shift_px"] - centre_px) / px_per_mm, -relief_mm.mean() / size]
    to_crop = np.c_[fit["rotation"] / size, shift]
    points_mm, irises_mm = np.split((photo.points_px - centre_px) / px_per_mm, [NUM_LANDMARKS])
    sample["points"] = np.c_[points_mm, relief_mm / size + shift[2]]
    sample["origin"] = to_crop @ np.r_[at_rest[[36, 45]].mean(axis=0), 1]
    sample["axes"], sample["expression"] = fit["rotation"].T[:2], fit["expression"]
    sample["present"] = sample["visible"] = True
    sample["irises"], sample["gaze"] = points_mm[EYE_POINTS].mean(axis=1), -fit["rotation"][:, 2]
    if len(irises_mm):
        sample["irises"], sample["iris_weight"], sample["gaze_weight"] = irises_mm, 1, _AHEAD_WEIGHT
        if fit["rotation"][0, 0] > _FACING_COS:
            sample["gaze"], sample["gaze_weight"] = (0, 0, -1), _INTO_LENS_WEIGHT
    return sample, to_crop


def prepare_photos(
    people: PersonRenderer, photos: list[LabelledPhoto], fitted: Path, names: Sequence[str] = SPLITS
) -> None:
    """Write each named split's samples and fits into the folder `fitted`, and last the offsets.

    Raises:
        DepthmarkError: A split has no photo.
    """
    splits = np.array([photo.split for photo in photos])
    if set(splits) != set(names):
        raise DepthmarkError(f"{len(photos)} photos are too few to keep some for validation")
    fits, offsets_mm = fit_heads(people, np.array([p.points_px[:NUM_LANDMARKS] for p in photos]))
    pairs = zip(tqdm(photos, "cutting out faces", unit="photo"), fits, strict=True)
    samples, transforms = zip(*(_to_sample(people, *pair) for pair in pairs), strict=True)
    arrays = {"samples": np.stack(samples), "fits": fits, "transforms": np.array(transforms)}
    fitted.mkdir(exist_ok=True)
    for split in names:
        for name, array in arrays.items():
            save_array(fitted / f"{split}-{name}.npy", array[splits == split])
    save_array(fitted / "offsets.npy", offsets_mm)
