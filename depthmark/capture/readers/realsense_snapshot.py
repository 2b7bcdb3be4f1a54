"""Reads the snapshots of the RealSense Viewer. Each is a still, and a source of its own.

NAME_Depth.raw            the depth, as 16-bit little-endian numbers
NAME_Depth_metadata.csv   its size, time and intrinsics, but not its unit
NAME_Depth.png            a coloured picture of it
"""

import csv
from collections.abc import Generator
from decimal import Decimal
from pathlib import Path

import numpy as np

from depthmark.capture.base import Fields, Losses
from depthmark.errors import DepthmarkError, error_context
from depthmark.frame import MAX_SIDE_PX
from depthmark.geometry import pinhole
from depthmark.utils.folders import visible_entries
from depthmark.utils.text import printable

_MAX_METADATA_CHARACTERS = 100_000
_BAD_VALUES = (ValueError, KeyError, ArithmeticError, csv.Error)


def snapshot_of(file: Path) -> Path | None:
    """Return the .raw file of the depth snapshot that a file is part of, if there is one."""
    stem = file.stem.removesuffix("_metadata")
    if not stem.lower().endswith("_depth") or file.suffix.lower() not in (".raw", ".png", ".csv"):
        return None
    raw = file if file.suffix.lower() == ".raw" else file.with_name(f"{stem}.raw")
    return raw if raw.exists() else None


def snapshots_among(entries: list[Path]) -> list[Path]:
    """Return the entries of a folder that are parts of depth snapshots."""
    return [entry for entry in entries if snapshot_of(entry)]


def read_snapshots(path: Path) -> Generator[Fields]:
    """Yield the snapshot that a file is part of, or each snapshot of a folder.

    Raises:
        DepthmarkError: After the last snapshot, if any could not be read.
    """
    files = visible_entries(path) if path.is_dir() else [path]
    raws = list(dict.fromkeys(filter(None, map(snapshot_of, files))))
    if not raws:
        raise DepthmarkError("a .raw file must be a RealSense Viewer's snapshot, NAME_Depth.raw")
    losses = Losses()
    for index, raw in enumerate(raws):
        with losses.skipping():
            yield _read(raw) | {"source": printable(raw.name), "index": index}
    losses.check(len(raws))


def _read(raw: Path) -> Fields:
    metadata = raw.with_name(f"{raw.stem}_metadata.csv")
    with error_context(metadata.name, *_BAD_VALUES, description="it lacks a value or is damaged"):
        with metadata.open(encoding="utf-8-sig", errors="replace") as file:
            rows = csv.reader(file.read(_MAX_METADATA_CHARACTERS).splitlines())
        values = {row[0].strip().lower(): row[1].strip() for row in rows if len(row) > 1}
        if values["format"].upper() != "Z16":
            raise DepthmarkError(f"its format is {values['format']!r:.40}, and depth must be Z16")
        width, height = int(values["resolution x"]), int(values["resolution y"])
        if not 0 < min(width, height) <= max(width, height) <= MAX_SIDE_PX:
            raise DepthmarkError(f"it is {width}x{height}: the limit is {MAX_SIDE_PX} a side")
        fields: Fields = {
            "K": pinhole(*(float(values[key]) for key in ("fx", "fy", "ppx", "ppy"))),
            "timestamp_ns": int(Decimal(str(float(values["timestamp (ms)"]))) * 10**6),
        }
    with error_context(raw.name):
        if (size_bytes := raw.stat().st_size) != 2 * width * height:
            raise DepthmarkError(
                f"it has {size_bytes} bytes, and {width}x{height} takes {2 * width * height}"
            )
        return fields | {"depth": np.fromfile(raw, "<u2").reshape(height, width)}
