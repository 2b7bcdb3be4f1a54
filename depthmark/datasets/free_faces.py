"""The openly licensed photos that the colour networks learn from, and who is kept out of training.

The folder holds portraits in `london/`, `congress/` and `webmorph/canada/`, and photos without
faces in `backgrounds/` and `hdri/panoramas/`. docs/training.md says where each set comes from.
"""

import zlib
from pathlib import Path
from typing import Literal

import numpy as np

from depthmark.capture.readers.image_file import IMAGE_SUFFIXES
from depthmark.errors import DepthmarkError, error_context

type Split = Literal["training", "validation", "test"]

TEMPLATE_POINTS = 189
TEMPLATE_PUPILS = slice(0, 2)  # The right pupil comes first.
# WebMorph's composites are left out, since they are averages of London's people.
_PORTRAIT_FOLDERS = ("london", "congress", "webmorph/canada")
_BACKGROUND_FOLDERS = ("backgrounds", "hdri/panoramas")
_TEST_PEOPLE_FRACTION = {"london": 0.196, "congress": 0.1, "webmorph": 0.0}  # 20 of London's 102
_VALIDATION_PEOPLE_FRACTION = 0.05


def _photos_below(folder: Path) -> list[Path]:
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES and not path.name.startswith(".")
    )


def person_of(photo: Path) -> str:
    """Return who a photo shows. London's file names are the person's number, then the view's."""
    return photo.stem.partition("_")[0]


def is_profile(photo: Path) -> bool:
    """Return whether this is one of London's photos from the side."""
    return photo.parent.name.endswith("profile")


def portraits(folder: Path, split: Split, source: str | None = None) -> list[Path]:
    """List the photos of one split. All the photos of one person are in the same split.

    Args:
        folder: The folder of free photos.
        split: Which people to list.
        source: "london", "congress" or "webmorph", to list that set alone.
    """
    chosen = []
    for name in _PORTRAIT_FOLDERS:
        if source not in (None, its_source := name.partition("/")[0]):
            continue
        photos = _photos_below(folder / name)
        people = sorted({person_of(p) for p in photos}, key=lambda p: (zlib.crc32(p.encode()), p))
        tested = round(len(people) * _TEST_PEOPLE_FRACTION[its_source])
        validated = tested + round(len(people) * _VALIDATION_PEOPLE_FRACTION)
        splits = {
            "test": people[:tested],
            "validation": people[tested:validated],
            "training": people[validated:],
        }
        chosen += [photo for photo in photos if person_of(photo) in splits[split]]
    return chosen


def background_photos(folder: Path) -> list[Path]:
    """List the photos without faces.

    Raises:
        DepthmarkError: There are none.
    """
    photos = [photo for name in _BACKGROUND_FOLDERS for photo in _photos_below(folder / name)]
    if not photos:
        raise DepthmarkError(f"{folder}: there are no photos in {' or '.join(_BACKGROUND_FOLDERS)}")
    return photos


def read_templates(folder: Path) -> dict[Path, np.ndarray]:
    """Read the (189, 2) pixels that the sets' authors placed, for each photo that has them.

    They are in a WebMorph .tem file beside the photo, or packed as the set's points189.npz.

    Raises:
        DepthmarkError: A file of points cannot be read.
    """
    templates: dict[Path, np.ndarray] = {}
    for packed in folder.glob("*/points189.npz"):
        with error_context(packed, ValueError, KeyError), np.load(packed) as arrays:
            photos = [packed.parent / name for name in arrays["files"]]
            templates |= dict(zip(photos, arrays["points"], strict=True))
    for photo in (photo for name in _PORTRAIT_FOLDERS for photo in _photos_below(folder / name)):
        if (path := photo.with_suffix(".tem")).exists():
            with error_context(path, ValueError, description="not a template of 189 points"):
                points_px = np.loadtxt(path, skiprows=1, max_rows=TEMPLATE_POINTS)
                templates[photo] = points_px.reshape(TEMPLATE_POINTS, 2)
    return templates
