"""Reads Bosphorus, BU-3DFE and Texas 3DFRD, in the layouts in which they are distributed."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np
from PIL import Image

from depthmark.datasets.base import (
    Dataset,
    InputKind,
    Published,
    Sample,
    files,
    labelled,
    numbers,
    read_text,
    require,
    scheme,
)
from depthmark.errors import DepthmarkError, error_context

_WANG = "Wang et al. (2018)"
_TRAINED_ON_IT = "Trained on this set, with a split that is not by person, and given the face"
# In these names, "left" means the left of the image.
_BOSPHORUS = scheme(
    {
        "outer left eyebrow": 17, "middle left eyebrow": 19, "inner left eyebrow": 21,
        "inner right eyebrow": 22, "middle right eyebrow": 24, "outer right eyebrow": 26,
        "outer left eye corner": 36, "inner left eye corner": 39, "inner right eye corner": 42,
        "outer right eye corner": 45, "nose tip": 30, "left mouth corner": 48,
        "upper lip outer middle": 51, "right mouth corner": 54, "upper lip inner middle": 62,
        "lower lip inner middle": 66, "lower lip outer middle": 57,
    },
    {"left nose peak": 31, "right nose peak": 35, "chin middle": 8},
)  # fmt: skip
_BOSPHORUS_GROUPS = {
    **dict.fromkeys(("YR", "PR", "CR"), "pose"),
    **dict.fromkeys(("N", "E", "LFAU", "UFAU", "CAU"), "expression"),
    "O": "occlusion",
}
_BU3DFE = scheme(
    {4: 36, 0: 39, 8: 42, 12: 45, 48: 48, 51: 51, 54: 54, 57: 57}, {39: 31, 44: 35, 75: 8}
)
_TEXAS = scheme({3: 36, 4: 39, 7: 42, 8: 45, 14: 48, 15: 54, 18: 30}, {10: 31, 11: 35, 17: 27})
# These are the sizes of a column, a row and a grey level.
_TEXAS_MM = np.array([0.32, -0.32, 0.32])


def scan_set(kind: InputKind, samples: list[Sample], split: str, *published: Published) -> Dataset:
    """Return a data set of scans that is scored by the 3D distance in millimetres."""
    return Dataset(kind, samples, split, "3D distance, mm", (2, 5, 10, 20), 10, published)


def _parse_lm3(text: str) -> dict[str, np.ndarray]:
    """Return the landmarks by name. The file leaves out any that a scan lacks."""
    lines = [line.strip() for line in text.splitlines() if line.strip() and line[0] != "#"]
    pairs = list(pairwise(lines[1:]))[::2]
    if len(pairs) != int(lines[0].split()[0]):
        raise ValueError("its count of landmarks is wrong")
    return {name.lower(): numbers(place.split(), 3) for name, place in pairs}


def bosphorus(folder: Path) -> Dataset:
    """Read Bosphorus, without the scans that it marks as invalid."""
    samples = []
    scans = files(folder, *(f"bs*_{kind.lower()}_*.bnt" for kind in _BOSPHORUS_GROUPS))
    for labels in files(folder, "bs*_*_*.lm3"):
        person, kind, code, *_ = labels.stem.split("_")
        if kind in _BOSPHORUS_GROUPS:
            groups = {"pose": "frontal", "occlusion": "none"}
            groups[_BOSPHORUS_GROUPS[kind]] = kind if kind.endswith("AU") else f"{kind}_{code}"
            points = read_text(labels, _parse_lm3)
            samples.append(labelled(labels.with_suffix(".bnt"), _BOSPHORUS, points, groups, person))
    return scan_set(
        "scan",
        require(samples, folder, ".lm3 files"),
        "Every labelled scan of a known class, profiles too. None was trained on.",
        Published(_WANG, "3.37 ± 2.72 mm", f"{_TRAINED_ON_IT}. 22 points, and no profiles."),
    ).with_unpaired(scans)


def bu3dfe(folder: Path) -> Dataset:
    """Read the cropped (F3D) scans of BU-3DFE."""
    samples = []
    for labels in files(folder, "?????_*_f3d.bnd"):
        points = read_text(labels, lambda text: numbers(text.split(), 83, 4))[:, 1:]
        groups = {"expression": labels.name[6:8], "intensity": labels.name[8:10]}
        samples.append(
            labelled(labels.with_suffix(".wrl"), _BU3DFE, points, groups, labels.name[:5])
        )
    return scan_set(
        "scan",
        require(samples, folder, "_F3D.bnd files"),
        "Every labelled, cropped (F3D) scan. None was trained on.",
        Published(_WANG, "4.03 mm; 93.2% within 10 mm", f"{_TRAINED_ON_IT}. 68 points, 500 scans."),
    ).with_unpaired(files(folder, "?????_*_f3d.wrl"))


def texas_grid(path: Path) -> np.ndarray:
    """Return a range image as (rows, columns, 3) points in mm, with NaN for the background."""
    with (
        error_context(path, ValueError, SyntaxError, description="it is damaged"),
        Image.open(path) as image,
    ):
        grey = np.asarray(image.convert("L"), float)
    rows, columns = np.indices(grey.shape)
    return np.dstack([columns, rows, np.where(grey > 0, grey, np.nan)]) * _TEXAS_MM


def texas(folder: Path) -> Dataset:
    """Read Texas 3DFRD. Its labels are in pixels, so their depth comes from the range image."""

    def key(path: Path) -> tuple[str, ...]:
        return tuple(re.findall(r"\d+", path.stem)[:3])

    samples, ranges = [], {key(path): path for path in files(folder, "clean_*_range.png")}
    for labels in (path for path in files(folder, "*fiducial*") if path.is_file()):
        if key(labels) not in ranges:
            raise DepthmarkError(f"{labels}: no Clean_..._Range.png has its numbers")
        grid = texas_grid(ranges[key(labels)])
        pixels = read_text(labels, lambda text: numbers(text.split(), 25, 2)) - 1
        columns, rows = pixels.round().astype(int).clip(0, np.array(grid.shape[1::-1]) - 1).T
        points = np.c_[pixels * _TEXAS_MM[:2], grid[rows, columns, 2]]
        known = {number: point for number, point in enumerate(points) if np.isfinite(point[2])}
        samples.append(labelled(ranges[key(labels)], _TEXAS, known, {}, key(labels)[1]))
    split = "Every labelled range image. None was trained on."
    require(samples, folder, "Fiducial files")
    return scan_set("texas", samples, split).with_unpaired(ranges.values())
