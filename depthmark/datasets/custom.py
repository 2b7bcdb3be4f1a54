"""Reads the user's own labels from a labels.csv. FRGC comes without labels, so it uses this too."""

import math
import re
import unicodedata
from pathlib import Path

import numpy as np

from depthmark.datasets.base import IBUG, Dataset, Sample, labelled
from depthmark.datasets.photos import photo_sample, photo_set
from depthmark.datasets.scans import scan_set
from depthmark.errors import DepthmarkError, error_context
from depthmark.names import POINT_NAMES
from depthmark.utils.spreadsheet import NumberParser, read_table

_MAX_BYTES = 2**28
_NEEDED, _GROUPS = ("file", "point", "x", "y"), ("pose", "expression", "occlusion")
_POINTS = {key: point for n, point in IBUG.items() for key in (str(n), POINT_NAMES[n])}
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:[.,]0+)?")  # A spreadsheet may write 7 as 07 or 7.0.
_MISSING = {"", "na", "n/a", "nan"}


def own(folder: Path, any_scheme: bool = False) -> Dataset:
    """Read the labels.csv in a folder.

    Args:
        folder: The folder. The files that the labels name are relative to it.
        any_scheme: Whether the points are the user's own. If not, they must be iBUG's.

    Raises:
        DepthmarkError: The table is malformed. The message names the line.
    """
    path = folder / "labels.csv"
    labels: dict[str, dict[str, np.ndarray]] = {}
    people: dict[str, str] = {}
    groups: dict[str, dict[str, str]] = {}
    rows = read_table(path, _NEEDED, ("z", "person", *_GROUPS), _MAX_BYTES)
    axes = "xyz" if rows and "z" in rows[0][1] else "xy"
    number = NumberParser(row[axis] for _, row in rows for axis in axes)
    with error_context(path):
        for line, row in rows:
            with error_context(f"line {line}"):
                name, point = row["file"].replace("\\", "/"), _point(row["point"], any_scheme)
                if not name:
                    raise DepthmarkError("it names no file")
                person = _plain(row.get("person", ""))
                if person and people.setdefault(name, person) != person:
                    raise DepthmarkError(f"{name} is of both {people[name]} and {person}")
                if point in labels.setdefault(name, {}):
                    raise DepthmarkError(f"{name} has point {row['point']} twice")
                is_placed = any(row[axis].lower() not in _MISSING for axis in axes)
                if is_placed:
                    labels[name][point] = np.array([number(row[axis]) for axis in axes])
                groups.setdefault(name, {}).update({g: row[g] for g in _GROUPS if row.get(g)})
        if not any(labels.values()):
            raise DepthmarkError("it has no labels")
    scheme = {} if any_scheme else _POINTS
    samples = [
        labelled(folder / name, scheme, points, groups[name], people.get(name, ""))
        for name, points in labels.items()
        if points
    ]
    split = "Every file in labels.csv."
    if axes == "xyz":
        return scan_set("scan", samples, split)
    if not any_scheme:
        return photo_set(list(map(photo_sample, samples)), split)
    error = "NME, % of the diagonal of the box around the labels"
    return photo_set(list(map(_by_its_box, samples)), split)._replace(error=error)


def _plain(text: str) -> str:
    """Normalise a name, so that one person or point typed in two ways does not become two."""
    text = unicodedata.normalize("NFKC", text)
    number = _WHOLE_NUMBER.fullmatch(text)
    return number[1] if number else " ".join(text.lower().split())


def _point(text: str, any_scheme: bool) -> str:
    if not (name := _plain(text)):
        raise DepthmarkError("it names no point")
    if not any_scheme and name not in _POINTS:
        raise DepthmarkError(
            f"point must be from 0 to 67, not {text!r}: for other points, train --finetune"
        )
    return name if any_scheme else _POINTS[name].name


def _by_its_box(sample: Sample) -> Sample:
    if not (diagonal_px := math.hypot(*np.ptp(list(sample.native_labels.values()), axis=0))):
        raise DepthmarkError(f"{sample.path}: a photo needs at least two points")
    return sample._replace(unit=diagonal_px / 100)
