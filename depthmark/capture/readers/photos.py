"""Reads one photo, or a folder of them. Each is a source of its own, so none affects the next."""

from collections.abc import Generator
from pathlib import Path

from depthmark.capture.base import Fields
from depthmark.capture.readers.image_file import IMAGE_SUFFIXES, read_image
from depthmark.capture.readers.png_folder import visible_entries
from depthmark.errors import DepthmarkError
from depthmark.utils.text import printable

UNREADABLE_SUFFIXES = (".heic", ".heif")


def read_photos(path: Path) -> Generator[Fields, None, None]:
    files = visible_entries(path) if path.is_dir() else [path]
    for file in files:
        if file.suffix.lower() in UNREADABLE_SUFFIXES:
            raise DepthmarkError(f"{file.name} is HEIC, which cannot be read: export it as JPEG")
    files = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if not files:
        raise DepthmarkError("it is no recording, and holds neither 16-bit depth PNGs nor photos")
    for file in files:
        yield {"color": read_image(file), "source": printable(file.name), "start_ns": 0}
