"""Decodes the raw and compressed images of ROS."""

import io
import struct
from typing import Any

import cv2
import numpy as np
from PIL import Image

from depthmark.errors import DepthmarkError
from depthmark.frame import MAX_COLOR_SIDE_PX, MAX_SIDE_PX

GREY_ENCODINGS = {"mono8": "u1", "8UC1": "u1", "mono16": "u2", "16UC1": "u2", "32FC1": "f4"}
# Each colour encoding's bytes for a pixel, and OpenCV's conversion to RGB.
_COLOR_ENCODINGS: dict[str, tuple[int, int | None]] = {
    "rgb8": (3, None),
    "bgr8": (3, cv2.COLOR_BGR2RGB),
    "8UC3": (3, cv2.COLOR_BGR2RGB),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    "bgra8": (4, cv2.COLOR_BGRA2RGB),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUYV),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUYV),
    "bayer_rggb8": (1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr8": (1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_gbrg8": (1, cv2.COLOR_BayerGBRG2RGB),
    "bayer_grbg8": (1, cv2.COLOR_BayerGRBG2RGB),
}
# compressedDepth starts with a format and the constants A and B.
_DEPTH_HEADER = struct.Struct("<iff")
_RVL_HEADER = struct.Struct("<II")  # RVL starts with the width and the height.
_DAMAGE = (
    OSError, ValueError, SyntaxError, EOFError, IndexError, struct.error, cv2.error,
    Image.DecompressionBombError,
)  # fmt: skip


def decode_image(message: Any) -> np.ndarray:
    """Return the pixels of an `Image` or a `CompressedImage`.

    Returns:
        (H, W, 3) RGB for colour, or else (H, W) as uint8, uint16 or float32.

    Raises:
        DepthmarkError: The image is damaged, or its encoding is not supported.
    """
    if message is None:
        raise DepthmarkError("the message is damaged")
    try:
        if hasattr(message, "encoding"):
            return _decode_raw(message)
        if "compressedDepth" in message.format:
            return _decode_compressed_depth(message)
        return _decode_compressed(message)
    except DepthmarkError:
        raise
    except _DAMAGE as error:
        raise DepthmarkError("the image is damaged, or in an unknown format") from error


def encoding_of(message: Any) -> str:
    """Return the encoding that the driver gave the image, also if it was compressed afterwards."""
    return message.encoding if hasattr(message, "encoding") else message.format.partition(";")[0]


def _decode_raw(message: Any) -> np.ndarray:
    encoding, height, width = message.encoding, message.height, message.width
    if encoding not in GREY_ENCODINGS and encoding not in _COLOR_ENCODINGS:
        raise DepthmarkError(f"the encoding {encoding!r:.40} is not supported")
    _check_size(width, height, MAX_COLOR_SIDE_PX)
    rows = message.data.reshape(height, message.step)  # A row may end in padding.
    if encoding in GREY_ENCODINGS:
        dtype = np.dtype(GREY_ENCODINGS[encoding])
        stored = dtype.newbyteorder(">" if message.is_bigendian else "<")
        return rows[:, : width * dtype.itemsize].view(stored).reshape(height, width).astype(dtype)
    channels, conversion = _COLOR_ENCODINGS[encoding]
    pixels = rows[:, : width * channels].reshape(height, width, channels)
    return pixels.copy() if conversion is None else cv2.cvtColor(pixels, conversion)


def _decode_compressed(message: Any) -> np.ndarray:
    pixels, encoding = _decode_file(message.data), encoding_of(message)
    if pixels.ndim == 2 and encoding.startswith("bayer") and encoding in _COLOR_ENCODINGS:
        return cv2.cvtColor(pixels, _COLOR_ENCODINGS[encoding][1] or 0)
    # ROS compresses with OpenCV, which takes the channels for BGR whatever they are.
    if pixels.ndim == 3 and "compressed rgb" in message.format:
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    return pixels


def _decode_compressed_depth(message: Any) -> np.ndarray:
    _, a, b = _DEPTH_HEADER.unpack_from(message.data)
    data = message.data[_DEPTH_HEADER.size :]
    values = _decode_rvl(data) if message.format.rstrip().endswith("rvl") else _decode_file(data)
    if encoding_of(message) != "32FC1":
        return values
    with np.errstate(all="ignore"):  # Metres are stored as quantised inverse depth.
        return np.where(values > 0, a / (values.astype(np.float32) - b), 0).astype(np.float32)


def _decode_file(data: np.ndarray) -> np.ndarray:
    """Decode with Pillow, which reports a cut-off JPEG where OpenCV would fill it with grey."""
    image = Image.open(io.BytesIO(data.data), formats=("JPEG", "PNG", "TIFF"))
    _check_size(*image.size, MAX_COLOR_SIDE_PX)
    if image.mode.startswith("I"):
        return np.asarray(image).astype(np.uint16)
    return np.array(image if image.mode in ("L", "F", "RGB") else image.convert("RGB"))


def _decode_rvl(data: np.ndarray) -> np.ndarray:
    """Decode Wilson's run-length and variable-length (RVL) compression of depth.

    The stream repeats a count of holes, a count of readings, and each reading's step from the last.
    """
    width, height = _RVL_HEADER.unpack_from(data.data)
    _check_size(width, height, MAX_SIDE_PX)
    numbers = _rvl_numbers(data[_RVL_HEADER.size :])
    runs, is_step = [], np.zeros(len(numbers), bool)
    position = filled = 0
    while filled < width * height:
        holes, readings = numbers[position : position + 2].tolist()
        is_step[position + 2 : position + 2 + readings] = True
        runs += [holes, readings]
        position, filled = position + 2 + readings, filled + holes + readings
    if filled != width * height or position > len(numbers):
        raise ValueError("the runs do not fill the image")
    steps = numbers[is_step]
    depth = np.zeros(filled, np.uint16)
    has_reading = np.repeat(np.arange(len(runs)) % 2 == 1, runs)
    depth[has_reading] = np.cumsum((steps >> 1) ^ -(steps & 1))  # The lowest bit is the sign.
    return depth.reshape(height, width)


def _rvl_numbers(data: np.ndarray) -> np.ndarray:
    """Join nibbles into numbers. Each gives three bits, lowest first, and says if more follow."""
    # The 32-bit words are little-endian.
    octets = data[: len(data) // 4 * 4].reshape(-1, 4)[:, ::-1].ravel()
    nibbles = np.stack([octets >> 4, octets & 15], axis=1).ravel()
    ends = np.flatnonzero(nibbles < 8)
    numbers = nibbles[ends].astype(np.int32)
    longer = np.arange(len(ends))
    for back in range(1, 9):  # Nine nibbles can count the pixels of the largest image.
        longer = longer[nibbles[ends[longer] - back] >= 8]
        numbers[longer] = numbers[longer] << 3 | nibbles[ends[longer] - back] & 7
    return numbers


def _check_size(width: int, height: int, limit_px: int) -> None:
    if not 0 < min(width, height) <= max(width, height) <= limit_px:
        raise DepthmarkError(f"the image is {width}x{height}: a side must be 1 to {limit_px} px")
