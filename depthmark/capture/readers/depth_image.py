"""Reads depth that was saved as an image: a 16-bit PNG, TIFF or PGM, a float TIFF, or an .npy."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageSequence

from depthmark.capture.base import Fields
from depthmark.capture.readers.image_file import is_deep, open_image
from depthmark.capture.readers.npz import npy_frames, npy_header
from depthmark.errors import DepthmarkError
from depthmark.frame import MAX_SIDE_PX

_MIN_SIDE_PX = 32  # A smaller array is a matrix or a list of points.
_MAX_ASPECT = 4


@dataclass(frozen=True)
class ImageHeader:
    """What a file's header says about its pixels."""

    is_deep: bool  # It has one channel of more than 8 bits, as depth does.
    is_stack: bool  # It holds several frames.


def read_header(path: Path) -> ImageHeader | None:
    """Return the header of an image or .npy file, or None for an array that is no image.

    Raises:
        DepthmarkError: The file is unreadable.
    """
    if path.suffix.lower() != ".npy":
        with open_image(path) as image:
            is_stack = image.format == "TIFF" and is_deep(image) and image.is_animated  # type: ignore[attr-defined]
            return ImageHeader(is_deep(image), is_stack)
    shape, dtype = npy_header(path)
    if _is_color(shape, dtype) or (len(shape) > 2 and shape[-1] == 1):
        shape = shape[:-1]
    if len(shape) not in (2, 3) or dtype.kind not in "uif":
        return None
    if min(shape[-2:]) < max(_MIN_SIDE_PX, max(shape[-2:]) / _MAX_ASPECT):
        return None
    return ImageHeader(dtype.itemsize > 1, len(shape) == 3 and shape[0] > 1)


def read_depth_file(path: Path) -> Generator[Fields]:
    """Yield the frames of one depth image, or of a TIFF or .npy that holds a stack of them."""
    for depth in _pages(path):
        yield {"depth": depth}


def read_npy(path: Path) -> Generator[Fields]:
    """Yield the frames of an .npy file: colour if it is 8-bit RGB, and otherwise depth."""
    if _is_color(*npy_header(path)):
        yield from ({"color": color} for color in npy_frames(path, "color"))
    else:
        yield from read_depth_file(path)


def _is_color(shape: tuple[int, ...], dtype: np.dtype) -> bool:
    return len(shape) > 2 and shape[-1] == 3 and dtype == np.uint8


def read_depth(path: Path) -> np.ndarray:
    """Return the (H, W) values of a file that holds one depth image, exactly as stored.

    Raises:
        DepthmarkError: The file is unreadable, or holds anything else.
    """
    pages = _pages(path)
    depth = next(pages, None)
    if depth is None or next(pages, None) is not None:
        raise DepthmarkError("it must hold one image, like the rest of its folder")
    return depth


def _pages(path: Path) -> Iterator[np.ndarray]:
    if path.suffix.lower() == ".npy":
        for depth in npy_frames(path, "depth"):
            if depth.dtype.itemsize == 1:
                raise DepthmarkError("it is not a 16-bit or float array, so it is not depth")
            yield depth
        return
    with open_image(path) as image:
        for page in ImageSequence.Iterator(image) if image.format == "TIFF" else [image]:
            if not is_deep(page):
                raise DepthmarkError("it is not a 16-bit grey or float image, so it is not depth")
            if max(page.size) > MAX_SIDE_PX:
                raise DepthmarkError(
                    f"it is {page.width}x{page.height}: the limit is {MAX_SIDE_PX} a side"
                )
            depth = _decode(page, path)
            yield depth.astype(depth.dtype.newbyteorder("="), copy=False)


def _decode(image: Image.Image, path: Path) -> np.ndarray:
    if image.format == "PNG":
        # OpenCV decodes faster, but prints to the terminal about damage, so check for that first.
        image.verify()
        depth = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
        if depth is None or depth.ndim != 2:
            raise DepthmarkError("it is cut off or damaged")
        return depth
    if image.format == "PPM" and image.mode != "F":
        # Pillow would stretch the values from the header's maximum to 65535.
        decoder, _, offset, _ = image.tile[0]  # type: ignore[attr-defined]
        data, count = path.read_bytes()[offset:], image.width * image.height
        values = (
            data.split()[:count] if decoder == "ppm_plain" else np.frombuffer(data, ">u2", count)
        )
        return np.array(values).astype(np.uint16).reshape(image.height, image.width)
    return np.array(image)
