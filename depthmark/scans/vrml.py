"""Reads the geometry of VRML 1 and 2 files, as scanners and BU-3DFE write them."""

import re
from pathlib import Path

import numpy as np

from depthmark.errors import DepthmarkError
from depthmark.scans.range_images import read_unzipped

_LISTS = re.compile(rb"\b(?:Coordinate3?\s*\{\s*(point)|coordIndex)\s*\[([^\[\]]*)\]")
_PLACEMENT = re.compile(
    rb"\b(translation|rotation|scale|scaleFactor|matrix)((?:[\s,]+[-+.\d]\S*)+)"
)


def read_vrml(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and triangles of all the file's shapes."""
    text = re.sub(rb'"[^"\n]*"|#[^\r\n]*', b" ", read_unzipped(path))
    _refuse_transforms(text)
    vertices, triangles, first = [np.empty((0, 3))], [np.empty((0, 3), int)], 0
    lists = _LISTS.findall(text)
    if len(lists) < len(re.findall(rb"\b(?:Coordinate3?|coordIndex)\b", text)):
        raise DepthmarkError("it is cut off: a list of points or faces does not end")
    # A shape may give its faces before or after its points.
    faces_lead = bool(lists) and not lists[0][0]
    for is_points, numbers in lists:
        values = np.array(numbers.replace(b",", b" ").split(), float)
        if is_points:
            first = sum(map(len, vertices))
            vertices.append(values.reshape(-1, 3))
        else:
            offset = sum(map(len, vertices)) if faces_lead else first
            triangles.append(_fans(values.astype(int)) + offset)
    return np.concatenate(vertices), np.concatenate(triangles)


def _refuse_transforms(text: bytes) -> None:
    """Refuse a file that moves its shapes. Other nodes of a scan seldom have such fields."""
    for name, numbers in _PLACEMENT.findall(text):
        values = np.array(re.sub(rb"[,{}]", b" ", numbers).split(), float)
        unmoved = {b"translation": 0, b"rotation": values * (np.arange(len(values)) < 3)}
        if name == b"matrix" or (values != unmoved.get(name, 1)).any():
            raise DepthmarkError(
                f"it has a {name.decode()}, which is not applied: export it with that baked in"
            )


def _fans(indices: np.ndarray) -> np.ndarray:
    """Return the triangles of polygons whose indices each end with -1."""
    places = np.arange(len(indices))
    starts = np.maximum.accumulate(np.where(indices < 0, places + 1, 0))
    lasts = places[places >= starts + 2]
    return indices[np.c_[starts[lasts], lasts - 1, lasts]]
