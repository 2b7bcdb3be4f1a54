"""Reads .npz and .npy files frame by frame, so that their length costs no memory."""

import lzma
import math
import zlib
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice, repeat
from pathlib import Path
from tokenize import TokenError
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from depthmark.capture.base import Fields
from depthmark.errors import DepthmarkError
from depthmark.frame import FIELD_NDIM, IMAGE_FIELDS, MAX_SIDE_PX

RECORDING_FORMAT = 2  # Format 1 has no `depth_distortion`, and is otherwise the same.

_MAX_FRAME_BYTES = MAX_SIDE_PX**2 * 8
_MAX_FORTRAN_BYTES = 2**30
_NDIM = FIELD_NDIM | {"t": 0}
# What zipfile and NumPy raise on damaged bytes.
_DAMAGE = (
    BadZipFile, EOFError, zlib.error, lzma.LZMAError, RuntimeError, ValueError, SyntaxError,
    TokenError, TypeError, OverflowError,
)  # fmt: skip


def read_npz(path: Path) -> Generator[Fields]:
    """Yield the frames of an .npz file whose arrays have the names of a `Frame`'s fields.

    Raises:
        DepthmarkError: The file is damaged, or its arrays do not fit together.
    """
    with _reporting_damage(".npz"):
        yield from _read(path)


def npy_header(path: Path) -> tuple[tuple[int, ...], np.dtype]:
    """Return the shape and type of the array in an .npy file, or raise a DepthmarkError."""
    with path.open("rb") as file, _reporting_damage(".npy"):
        shape, _, dtype = _header(file)
    return shape, dtype


def npy_frames(path: Path, field: str) -> Iterator[np.ndarray]:
    """Yield each image of an .npy file that holds the `Frame` field, or raise a DepthmarkError."""
    with path.open("rb") as file, _reporting_damage(".npy"):
        length, images = _column(field, file, _NDIM[field])
        yield from islice(images, 1 if length is None else length)


@contextmanager
def _reporting_damage(suffix: str) -> Iterator[None]:
    try:
        yield
    except DepthmarkError:
        raise
    except _DAMAGE as error:
        cause = " ".join(str(error).split())[:100] or "it ends early"
        raise DepthmarkError(f"it is cut off, damaged or not an {suffix} file ({cause})") from error


def _read(path: Path) -> Generator[Fields]:
    with ZipFile(path) as archive, ExitStack() as members:
        names = [name.removesuffix(".npy") for name in archive.namelist()]
        first = next((name for name in IMAGE_FIELDS if name in names), None)
        # An image is no reason to pass over depth that has another name.
        if first is None or (first != "depth" and any(map(_hints_at_depth, names))):
            raise DepthmarkError(f"it has no array named depth, only {names[:12]}")

        def column(name: str, ndim: int) -> tuple[int | None, Iterator[np.ndarray]]:
            return _column(name, members.enter_context(archive.open(f"{name}.npy")), ndim)

        if "depthmark_format" in names:
            check_format(next(column("depthmark_format", 0)[1]).item())
        elif "index" in names:
            names.remove("index")  # In other people's files it can mean anything.
        columns = {name: column(name, ndim) for name, ndim in _NDIM.items() if name in names}
        count = columns[first][0]
        count = 1 if count is None else count
        for name, (length, _) in columns.items():
            is_per_frame = name in ("color", "infrared", "t", "timestamp_ns")
            given = 1 if length is None else length
            if given != count and (is_per_frame or given != 1):
                raise DepthmarkError(f"{first} has {count} frames but {name} has {given}")
        for _ in range(count):
            fields: Fields = {name: next(values) for name, (_, values) in columns.items()}
            if (time_s := fields.pop("t", None)) is not None:
                if not np.isfinite(time_s):
                    raise DepthmarkError(f"t must be seconds, not {time_s}")
                fields.setdefault("timestamp_ns", round(float(time_s) * 1e9))
            yield fields


def _hints_at_depth(name: str) -> bool:
    return "depth" in name.lower() and name not in (
        "depthmark_format",
        "depth_to_color",
        "depth_distortion",
    )


def check_format(version: object) -> None:
    """Raise a DepthmarkError unless this version of depthmark reads that recording format."""
    if version not in range(1, RECORDING_FORMAT + 1):
        raise DepthmarkError(
            f"it has recording format {version!r}, and this version reads up to "
            f"{RECORDING_FORMAT}: upgrade depthmark"
        )


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Read an array's shape, whether it is in Fortran order, and its type."""
    is_first_version = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(file)


def _column(name: str, member: IO[bytes], ndim: int) -> tuple[int | None, Iterator[np.ndarray]]:
    """Return the number of frames, or None if there is no such axis, and each frame's value."""
    shape, is_fortran, dtype = _header(member)
    if dtype.kind not in "uif":
        raise DepthmarkError(f"{name} must hold numbers, not {dtype}")
    if len(shape) > ndim and shape[-1] == 1 and name != "color":
        shape = shape[:-1]  # It is a lone channel, or a scalar saved as a list.
    if len(shape) not in (ndim, ndim + 1) or min(shape, default=0) < 0:
        raise DepthmarkError(f"{name} has the shape {shape}: expected {ndim} or {ndim + 1} axes")
    length = shape[0] if len(shape) > ndim else None
    frame_shape = shape[len(shape) - ndim :]

    def read(part: tuple[int, ...], limit_bytes: int) -> np.ndarray:
        size_bytes = math.prod(part) * dtype.itemsize
        if size_bytes > limit_bytes:
            remedy = ": save it with np.ascontiguousarray" if is_fortran else ""
            raise DepthmarkError(f"{name} {shape} is too large to read{remedy}")
        if len(data := member.read(size_bytes)) < size_bytes:
            raise EOFError(f"{name} should have the shape {shape}")
        values = np.frombuffer(data, dtype).astype(dtype.newbyteorder("="))
        return values.reshape(part, order="F" if is_fortran else "C")

    if length in (None, 1):
        return length, repeat(read(frame_shape, _MAX_FRAME_BYTES))
    if is_fortran:  # Its frames are interleaved on disk.
        return length, iter(read(shape, _MAX_FORTRAN_BYTES))
    return length, (read(frame_shape, _MAX_FRAME_BYTES) for _ in range(shape[0]))
