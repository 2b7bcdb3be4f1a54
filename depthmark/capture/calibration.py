"""Reads intrinsics from the JSON files of Open3D and RealSense."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from depthmark.capture.base import Fields
from depthmark.errors import DepthmarkError, error_context
from depthmark.geometry import pinhole

_MAX_BYTES = 1_000_000
_PINHOLE_KEYS = ("fx", "fy", "ppx", "ppy")


def read_json(path: Path) -> Any:
    """Return the content of a small JSON file.

    Raises:
        DepthmarkError: It is too large, or gives one key two values.
        ValueError: It is not JSON.
    """
    with path.open("rb") as file:
        text = file.read(_MAX_BYTES + 1)
    if len(text) > _MAX_BYTES:
        raise DepthmarkError(f"it may have at most {_MAX_BYTES} bytes")
    return json.loads(text, object_pairs_hook=_without_repeats)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    for key, value in pairs:
        if values[key] is not value and values[key] != value:
            raise DepthmarkError(f"{key!r} is given twice")
    return values


def _number(values: dict[str, Any], key: str) -> float:
    with error_context(key, ValueError, TypeError, description="it must be a number"):
        return float(values[key])


def read_calibration(path: Path, frame_shape: tuple[int, ...]) -> Fields:
    """Return `K` for frames of that shape, and `depth_scale` if the file gives one.

    Raises:
        DepthmarkError: The file is unreadable, or is for another size of frame.
    """
    faults = (ValueError, TypeError, KeyError, AttributeError, RecursionError, OverflowError)
    with error_context(path, *faults, description="not an Open3D or RealSense intrinsics file"):
        values = read_json(path)
        height, width = frame_shape[:2]
        # The RealSense Viewer exports one "rectified.N." entry for each resolution.
        prefixes = [key[:-5] for key in values if key.startswith("rectified.") and "width" in key]
        sizes = {
            (float(values.get(f"{p}width", width)), float(values.get(f"{p}height", height))): p
            for p in prefixes or [""]
        }
        if (width, height) not in sizes:
            known = ", ".join(f"{w:g}x{h:g}" for w, h in sizes)
            raise DepthmarkError(f"it is for {known}, but the frames are {width}x{height}")

        is_open3d = "intrinsic_matrix" in values
        if is_open3d:
            K = np.array(values["intrinsic_matrix"], float).reshape(3, 3)
            K = K if K[:2, 2].any() else K.T  # Open3D writes columns, and people write rows.
        else:
            K = pinhole(*(_number(values, sizes[width, height] + key) for key in _PINHOLE_KEYS))
        if values.get("depth_scale") is None:
            return {"K": K}
        # Open3D gives units per metre, and RealSense metres per unit. No unit exceeds a metre.
        scale = _number(values, "depth_scale")
        if not 0 < scale < math.inf:
            raise DepthmarkError(f"its depth_scale must be a positive number, not {scale}")
        return {"K": K, "depth_scale": float(f"{1 / scale if scale > 1 else scale:.6g}")}
