"""Reads a photo as a viewer would show it."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from depthmark.errors import DepthmarkError, error_context
from depthmark.frame import MAX_COLOR_SIDE_PX

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
_BEHIND_ALPHA = (128, 128, 128)
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


def read_image(path: Path) -> np.ndarray:
    """(H, W, 3) RGB uint8, turned upright by its EXIF orientation."""
    with error_context(path.name), path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about sizes that we allow, and about odd metadata
        try:
            return _decode(Image.open(file, formats=_FORMATS))
        except DepthmarkError:
            raise
        except _DAMAGE as error:
            cause = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
            raise DepthmarkError(f"it is empty, cut off or damaged ({cause})") from error


def _decode(image: Image.Image) -> np.ndarray:
    if max(image.size) > MAX_COLOR_SIDE_PX:
        raise DepthmarkError(
            f"it is {image.width}x{image.height}: the limit is {MAX_COLOR_SIDE_PX} a side"
        )
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):  # converting would clip at 255
        deep = np.nan_to_num(np.asarray(image, np.float32)).clip(0)
        image = Image.fromarray((deep * (255 / (deep.max() or 1))).round().astype(np.uint8))
    elif image.has_transparency_data:
        behind = Image.new("RGBA", image.size, _BEHIND_ALPHA)
        image = Image.alpha_composite(behind, image.convert("RGBA"))
    return np.array(image.convert("RGB"))
