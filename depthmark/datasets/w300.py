"""Reads 300-W and the photos without faces, and decides which of them training may see."""

import zlib
from pathlib import Path

import cv2
import numpy as np

from depthmark.capture.readers.image_file import IMAGE_SUFFIXES, read_image
from depthmark.errors import DepthmarkError, error_context
from depthmark.models.spec import NUM_LANDMARKS
from depthmark.utils.folders import visible_entries

FOLDERS = {
    "training": ("afw", "helen/trainset", "lfpw/trainset"),
    "common": ("helen/testset", "lfpw/testset"),
    "challenging": ("ibug",),
}
_VALIDATION_ONE_IN = 14
_TEST_BACKGROUNDS = 100


def images_in(folder: Path) -> list[Path]:
    """Return the image files in a folder, sorted by name."""
    with error_context(folder):
        return sorted(
            file for file in visible_entries(folder) if file.suffix.lower() in IMAGE_SUFFIXES
        )


def read_pts(path: Path, count: int = NUM_LANDMARKS) -> np.ndarray:
    """Return the (count, 2) points of a .pts file, in pixels counted from 0."""
    with error_context(path, ValueError, description=f"not a .pts file of {count} points"):
        inside = path.read_text(encoding="utf-8-sig").partition("{")[2].partition("}")[0]
        return np.asarray_chkfinite(inside.split(), float).reshape(count, 2) - 1


def labelled_photos(folder: Path, split: str) -> list[tuple[Path, np.ndarray]]:
    """Return each photo of one of the splits in `FOLDERS`, with its points.

    Raises:
        DepthmarkError: The split has no photos, or a photo's labels are missing or malformed.
    """
    photos = [
        (file, read_pts(file.with_suffix(".pts")))
        for name in FOLDERS[split]
        for file in images_in(folder / name)
    ]
    if not photos:
        raise DepthmarkError(f"{folder}: there are no photos in {', '.join(FOLDERS[split])}")
    return photos


def photo_name(face: Path) -> str:
    """Return the name of a face's photo. The faces of one photo are NAME_1, NAME_2 and so on."""
    return face.stem if face.stem.startswith("image_") else face.stem.rpartition("_")[0]


def is_for_validation(face: Path) -> bool:
    """Return whether a training face is held out. All faces of one photo go together."""
    return zlib.crc32(photo_name(face).encode()) % _VALIDATION_ONE_IN == 0


def backgrounds(folder: Path, held_out: bool) -> list[Path]:
    """Return the photos without faces that are held out for benchmarks, or else all the others.

    Half of the folder is held out, but at most 100 photos.
    """
    files = sorted(images_in(folder), key=lambda file: zlib.crc32(file.name.encode()))
    if len(files) < 2:
        raise DepthmarkError(f"{folder}: it needs at least two photos without faces")
    kept = min(len(files) // 2, _TEST_BACKGROUNDS)
    return files[:kept] if held_out else files[kept:]


def read_grey(path: Path) -> np.ndarray:
    """Return an image file as grey uint8."""
    return cv2.cvtColor(read_image(path), cv2.COLOR_RGB2GRAY)


def shrink(image: np.ndarray, zoom: float) -> np.ndarray:
    """Return the image scaled by `zoom`, so that pixel x goes to (x + 0.5) * zoom - 0.5."""
    method = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    return cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=method)
