"""Opens image files, and reads a photo as a viewer would show it."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from depthmark.errors import DepthmarkError, error_context
from depthmark.frame import MAX_COLOR_SIDE_PX

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM")
_BEHIND_ALPHA = (128, 128, 128)
# Pillow raises all of these for damaged bytes.
_DAMAGE = (
    OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, OverflowError,
    Image.DecompressionBombError,
)  # fmt: skip

# Pillow warns about odd metadata, and about sizes that we allow.
warnings.filterwarnings("ignore", module=r"PIL\.TiffImagePlugin|PIL\.JpegImagePlugin")
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def open_image(path: Path) -> Iterator[Image.Image]:
    """Open an image without decoding it yet.

    Raises:
        DepthmarkError: The file is no image, or decoding fails inside the `with` block.
        OSError: The file cannot be opened.
    """
    with path.open("rb") as file:
        try:
            yield Image.open(file, formats=_FORMATS)
        except DepthmarkError:
            raise
        except _DAMAGE as error:
            cause = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
            raise DepthmarkError(f"it is empty, cut off or damaged ({cause})") from error


def is_deep(image: Image.Image) -> bool:
    """Return whether the image has one channel of more than 8 bits, as depth does."""
    return image.mode.startswith(("I", "F"))


def read_image(path: Path) -> np.ndarray:
    """Return a photo as (H, W, 3) RGB uint8, turned upright by its EXIF orientation.

    Raises:
        DepthmarkError: The file is unreadable or too large.
    """
    with error_context(path.name), open_image(path) as image:
        return to_rgb(image)


def to_rgb(image: Image.Image, upright: bool = True) -> np.ndarray:
    """Decode an open image to (H, W, 3) RGB uint8. `upright` applies its EXIF orientation."""
    if max(image.size) > MAX_COLOR_SIDE_PX:
        raise DepthmarkError(
            f"it is {image.width}x{image.height}: the limit is {MAX_COLOR_SIDE_PX} a side"
        )
    if upright:
        ImageOps.exif_transpose(image, in_place=True)
    if is_deep(image):  # Converting would clip its values at 255.
        deep = np.nan_to_num(np.asarray(image, np.float32)).clip(0)
        image = Image.fromarray((deep * (255 / (deep.max() or 1))).round().astype(np.uint8))
    elif image.has_transparency_data:
        behind = Image.new("RGBA", image.size, _BEHIND_ALPHA)
        image = Image.alpha_composite(behind, image.convert("RGBA"))
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
