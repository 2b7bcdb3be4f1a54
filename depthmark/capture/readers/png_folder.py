"""Reads a folder of 16-bit depth PNGs, with or without colour images."""

import re
import struct
from collections.abc import Generator
from pathlib import Path

import cv2
import numpy as np
from natsort import natsorted, ns

from depthmark.capture.base import Fields
from depthmark.errors import DepthmarkError, error_context
from depthmark.frame import MAX_SIDE_PX

_COLOR_NAMES = ("color", "colour", "rgb", "image")
_PNG_HEADER = struct.Struct(">8s8xIIBB")
_DEPTH_PNG = (16, 0)  # bits, and grey
_PNG_SIGNATURE, _PNG_END = b"\x89PNG\r\n\x1a\n", b"IEND\xaeB`\x82"


def read_png_folder(folder: Path) -> Generator[Fields, None, None]:
    depth_files, color_files = _find_images(folder)
    if color_files and len(color_files) != len(depth_files):
        raise DepthmarkError(
            f"it has {len(depth_files)} depth images but {len(color_files)} colour images"
        )
    for number, depth_file in enumerate(depth_files):
        depth = read_depth_png(depth_file)
        if not color_files:
            yield {"depth": depth}
            continue
        color = _decode(color_files[number], cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        if color.shape[:2] != depth.shape:
            raise DepthmarkError(
                f"{color_files[number].name} differs in size from its depth, so it is not "
                "aligned: give a folder that holds the depth images alone"
            )
        yield {"depth": depth, "color": cv2.cvtColor(color, cv2.COLOR_BGR2RGB)}


def read_depth_png(path: Path) -> np.ndarray:
    depth = _decode(path, cv2.IMREAD_UNCHANGED)
    if depth.dtype != np.uint16 or depth.ndim != 2:
        raise DepthmarkError(f"{path.name} is not a 16-bit grey PNG, so it is not depth")
    return depth


def visible_entries(folder: Path) -> list[Path]:
    """In natural order, without the dot files that macOS leaves beside each image."""
    entries = [entry for entry in sorted(folder.iterdir()) if not entry.name.startswith(".")]
    # As floats, the times 1.25 and 1.5 in file names sort rightly too. The dot in
    # "depth.10" is no decimal point.
    order = ns.FLOAT | ns.NOEXP | ns.IGNORECASE
    return natsorted(entries, key=lambda entry: re.sub(r"(?<!\d)\.", "_", entry.stem), alg=order)


def holds_depth(folder: Path) -> bool:
    """Or else it may be a folder of photos."""
    return any(
        ("depth" in entry.name.lower() and (entry.is_dir() or entry.suffix.lower() == ".png"))
        or _bit_depth_and_kind(entry) == _DEPTH_PNG
        for entry in visible_entries(folder)
    )


def _find_images(folder: Path) -> tuple[list[Path], list[Path]]:
    def images(*places: Path) -> list[Path]:
        files = (file for place in places for file in visible_entries(place))
        return [file for file in files if file.suffix.lower() in (".png", ".jpg", ".jpeg")]

    def named(entries: list[Path], words: tuple[str, ...]) -> list[Path]:
        return [entry for entry in entries if any(word in entry.name.lower() for word in words)]

    subfolders = {entry.name.lower(): entry for entry in folder.iterdir() if entry.is_dir()}
    if "depth" in subfolders:
        color_folders = named(sorted(subfolders.values()), _COLOR_NAMES)
        depth_files, color_files = images(subfolders["depth"]), images(*color_folders[:1])
    else:
        files = images(folder)
        depth_files = named(files, ("depth",)) or [file for file in files if _is_depth(file)]
        taken = set(depth_files)
        rest = [file for file in files if file not in taken]
        color_files = named(rest, _COLOR_NAMES) or [f for f in rest if f.suffix.lower() != ".png"]
    if not depth_files:
        raise DepthmarkError("it is no recording, and holds no 16-bit depth PNGs")
    return depth_files, color_files


def _is_depth(path: Path) -> bool:
    """A damaged PNG counts, so that it is reported and not skipped."""
    return path.suffix.lower() == ".png" and _bit_depth_and_kind(path) in (None, _DEPTH_PNG)


def _bit_depth_and_kind(path: Path) -> tuple[int, ...] | None:
    if path.suffix.lower() != ".png" or not path.is_file():
        return None
    with path.open("rb") as file:
        header = file.read(_PNG_HEADER.size)
    if len(header) < _PNG_HEADER.size or not header.startswith(_PNG_SIGNATURE):
        return None
    return _PNG_HEADER.unpack(header)[3:]


def _decode(path: Path, flags: int) -> np.ndarray:
    with error_context(path.name, cv2.error, struct.error, description="it is empty or damaged"):
        encoded = path.read_bytes()
        if encoded.startswith(_PNG_SIGNATURE):
            _, width, height, *_ = _PNG_HEADER.unpack_from(encoded)
            if max(width, height) > MAX_SIDE_PX:
                raise DepthmarkError(f"it is {width}x{height}: the limit is {MAX_SIDE_PX} a side")
            if encoded.rfind(_PNG_END) < 0:
                raise DepthmarkError("it is cut off")
        image = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags) if encoded else None
        if image is None:
            raise DepthmarkError("it is empty, damaged or not an image")
        return image
