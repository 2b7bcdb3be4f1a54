"""Plays a folder of depth images, each with its colour and infrared image if there are any."""

from bisect import bisect_left
from collections.abc import Generator, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from depthmark.capture.base import Fields, Losses
from depthmark.capture.readers.depth_image import read_depth
from depthmark.capture.readers.folder_layout import NUMBER, find_layout
from depthmark.capture.readers.image_file import is_deep, open_image, to_rgb
from depthmark.capture.readers.npz import npy_frames
from depthmark.errors import DepthmarkError, error_context

_WORDS = {"color": "colour", "infrared": "infrared"}
_UNIX_TIME_DIGITS = {10: 10**9, 13: 10**6, 16: 10**3, 19: 1}  # For each, its unit in nanoseconds.


def depth_sequence_in(folder: Path) -> list[Path]:
    """Return the files of the folder's depth sequence, if it holds one."""
    layout = find_layout(folder)
    return [*layout.files, *intrinsics_files(folder)] if layout else []


def intrinsics_files(folder: Path) -> list[Path]:
    """Return the JSON files of a folder whose names say that they hold intrinsics."""
    return sorted(path for path in folder.glob("[!.]*.json") if "intrinsic" in path.name.lower())


def read_depth_folder(folder: Path) -> Generator[Fields]:
    """Yield a frame for each depth image that `find_layout` finds in the folder.

    Raises:
        DepthmarkError: The images cannot be paired, or are not aligned. If some are unreadable,
            the error comes after the last frame, and says how many are missing.
    """
    if (layout := find_layout(folder)) is None:
        return
    times_ns = _times_ns(layout.depth)
    partners = {f: _paired(layout.depth, files, _WORDS[f]) for f, files in layout.partners.items()}
    losses = Losses()
    for index, depth_file in enumerate(layout.depth):
        files = {"depth": depth_file} | {field: paired[index] for field, paired in partners.items()}
        try:
            fields: Fields = {field: _read(file, field) for field, file in files.items()}
        except DepthmarkError as error:
            losses.add(str(error))
            continue
        for field in partners:
            if fields[field].shape[:2] != fields["depth"].shape:
                raise DepthmarkError(
                    f"{files[field].name} differs in size from its depth, so it is not "
                    "aligned: give a folder that holds the depth images alone"
                )
        if times_ns:
            fields["timestamp_ns"] = times_ns[index]
            if "color" in files:
                fields["color_timestamp_ns"] = _time_ns(files["color"])
        yield fields | {"index": index}
    losses.check(len(layout.depth))


def _read(file: Path, field: str) -> np.ndarray:
    with error_context(file.name):
        if field == "depth":
            return read_depth(file)
        if file.suffix.lower() == ".npy":
            values = next(npy_frames(file, field), np.empty((0, 0)))
        else:
            with open_image(file) as image:
                if field == "color" or not is_deep(image):
                    rgb = to_rgb(image, upright=False)  # Depth has no orientation to go with it.
                    return rgb if field == "color" else np.ascontiguousarray(rgb[..., 1])
            values = read_depth(file)
    if field == "infrared" and values.dtype not in (np.uint8, np.uint16):
        values = np.nan_to_num(values).clip(0)
        return (values * (65535 / (values.max(initial=0) or 1))).astype(np.uint16)
    return values


def _paired(depth: list[Path], others: list[Path], word: str) -> list[Path]:
    """Return the partner of each depth image: the nearest in time, or else the same in order."""
    depth_ns, others_ns = _times_ns(depth), _times_ns(others)
    if depth_ns and others_ns:
        return [others[_nearest(others_ns, time_ns)] for time_ns in depth_ns]
    if len(others) != len(depth):
        raise DepthmarkError(f"it has {len(depth)} depth images but {len(others)} {word} images")
    numbers = [[_last_number(file) for file in files] for files in (depth, others)]
    offsets = [a - b for a, b in zip(*numbers, strict=True)]
    # Numbers that mostly agree are frame numbers, so one that disagrees is a gap in one stream.
    if len(set(offsets)) > 1 and 2 * len(set(numbers[0]) & set(numbers[1])) > len(depth):
        at = next(n for n, offset in enumerate(offsets) if offset)
        raise DepthmarkError(
            f"its depth and {word} images lack different frames, so that {depth[at].name} would "
            f"go with {others[at].name}: remove those that have no partner"
        )
    return others


def _nearest(times_ns: Sequence[int], time_ns: int) -> int:
    after = min(bisect_left(times_ns, time_ns), len(times_ns) - 1)
    return min(max(after - 1, 0), after, key=lambda n: abs(times_ns[n] - time_ns))


def _last_number(file: Path) -> Decimal:
    return Decimal(["0", *NUMBER.findall(file.stem)][-1])


def _times_ns(files: list[Path]) -> list[int] | None:
    """Return the Unix times in the files' names, if they all have one and are in order."""
    if _time_ns(files[0]) is None:
        return None
    times_ns = [time_ns for file in files if (time_ns := _time_ns(file)) is not None]
    in_order = len(times_ns) == len(files) and times_ns == sorted(set(times_ns))
    return times_ns if in_order else None


def _time_ns(file: Path) -> int | None:
    """Return the Unix time in a name. It starts with 1 until 2033, and a date starts with 2."""
    for number in NUMBER.findall(file.stem):
        whole, point, _ = number.partition(".")
        if whole[0] == "1" and len(whole) in _UNIX_TIME_DIGITS and (point or len(whole) > 10):
            return int(Decimal(number) * _UNIX_TIME_DIGITS[len(whole)])
    return None
