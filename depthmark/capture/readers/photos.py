"""Reads one photo, or a folder of them. Each is a source of its own, so none affects the next."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import numpy as np
from PIL import ImageSequence

from depthmark.capture.base import Fields, Losses
from depthmark.capture.readers.depth_image import read_header
from depthmark.capture.readers.image_file import IMAGE_SUFFIXES, open_image, to_rgb
from depthmark.errors import DepthmarkError, error_context
from depthmark.utils.folders import visible_entries
from depthmark.utils.text import printable

# These are photos too, so they are reported and not passed over.
_UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".avif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw")
PHOTO_SUFFIXES = IMAGE_SUFFIXES + _UNSUPPORTED_SUFFIXES


def photos_among(entries: list[Path]) -> list[Path]:
    """Return the entries of a folder that are photos."""
    images = (e for e in entries if e.suffix.lower() in PHOTO_SUFFIXES and not e.is_dir())
    return [image for image in images if not _is_depth_stack(image)]


def _is_depth_stack(image: Path) -> bool:
    with suppress(DepthmarkError, OSError):
        header = read_header(image) if image.suffix.lower() in (".tif", ".tiff") else None
        return header is not None and header.is_stack
    return False


def read_photos(path: Path) -> Generator[Fields]:
    """Yield a photo, or each photo of a folder in natural order.

    Raises:
        DepthmarkError: After the last photo, if any could not be read.
    """
    files = photos_among(visible_entries(path)) if path.is_dir() else [path]
    readable = {file.stem for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    losses, indices = Losses(), count()
    for file in files:
        if file.suffix.lower() in _UNSUPPORTED_SUFFIXES and file.stem in readable:
            continue  # The same photo is there as a JPEG.
        name = printable(file.name)
        try:
            with error_context(name):
                for page, color in enumerate(_pages(file), 1):
                    source = name if page == 1 else f"{name}#{page}"
                    yield {"color": color, "source": source, "index": next(indices), "start_ns": 0}
        except DepthmarkError as error:
            losses.add(str(error) if path.is_dir() else str(error).removeprefix(f"{name}: "))
            next(indices)
    losses.check(next(indices))


def _pages(file: Path) -> Iterator[np.ndarray]:
    if file.suffix.lower() in _UNSUPPORTED_SUFFIXES:
        raise DepthmarkError(f"{file.suffix[1:].upper()} cannot be read: export it as JPEG")
    with open_image(file) as image:
        # A phone's JPEG may hold more images, but they are previews and gain maps.
        for page in [image] if image.format == "MPO" else ImageSequence.Iterator(image):
            yield to_rgb(page)
