"""Turns a part of a colour or infrared image into a smaller grey one."""

import cv2
import numpy as np

from depthmark.utils.compiled import compiled


def shrink_to_grey(pixels: np.ndarray, factor: int) -> np.ndarray:
    """Return the whole image as `cut_grey` would. Pixels that fill no square are left out."""
    return cut_grey(pixels, 0, 0, pixels.shape[1] // factor, pixels.shape[0] // factor, factor)


def cut_grey(
    pixels: np.ndarray, left: int, top: int, width: int, height: int, factor: int
) -> np.ndarray:
    """Return (height, width) uint16 levels, each the mean of a square of `factor` pixels a side."""
    if pixels.ndim == 2 or not pixels.flags.c_contiguous:
        pixels, left, top = pixels[top:, left:][: height * factor, : width * factor], 0, 0
        if pixels.ndim == 2:
            if factor > 1 and pixels.size:
                pixels = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
            return pixels[:height, :width].astype(np.uint16, order="C")
        pixels = pixels.copy()
    # On a face, OpenCV would spend longer getting ready than converting.
    rgb = pixels.ravel()
    rgb.setflags(write=False)  # Then numba compiles for only one kind of array.
    return _luma(rgb, pixels.shape[1], left, top, width, height, factor)


@compiled(error_model="numpy")
def _luma(
    rgb: np.ndarray, row_px: int, left: int, top: int, width: int, height: int, factor: int
) -> np.ndarray:
    """Do the work of `cut_grey` on a flattened RGB image whose rows have `row_px` pixels."""
    grey, sums = np.empty((height, width), np.uint16), np.empty(width * factor, np.uint32)
    share = np.float32(1 / factor**2)
    for row in range(height):
        for line in range(factor):
            source = rgb[3 * ((top + row * factor + line) * row_px + left) :]
            kept = np.uint32(line > 0)
            for i in range(len(sums)):
                luma = 77 * source[3 * i] + 150 * source[3 * i + 1] + 29 * source[3 * i + 2]
                sums[i] = kept * sums[i] + (np.uint16(luma + 128) >> 8)
        if factor == 1:  # Only a loop with a fixed step is vectorised.
            for i in range(width):
                grey[row, i] = sums[i]
        elif factor == 2:
            for i in range(width):
                grey[row, i] = (sums[2 * i] + sums[2 * i + 1] + 2) >> 2
        else:
            for i in range(width):
                total = 0
                for column in range(factor):
                    total += sums[np.uint32(i * factor + column)]
                grey[row, i] = total * share + 0.5
    return grey
