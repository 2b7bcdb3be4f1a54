"""The user's own labels, in one labels.csv. FRGC, which comes without any, takes the same."""

import csv
import io
import math
from pathlib import Path

import numpy as np

from depthmark.errors import DepthmarkError, blaming
from depthmark.evaluation.datasets.case import IBUG, Case, Dataset, Point
from depthmark.evaluation.datasets.photos import photo_case, photo_set
from depthmark.evaluation.datasets.scans import scan_set

_MAX_BYTES = 2**28
_NEEDED, _GROUPS = ("file", "point", "x", "y"), ("pose", "expression", "occlusion")
_POINTS = {f"{n}{end}": point for n, point in IBUG.items() for end in ("", ".0", ",0")}
_MISSING = {"", "na", "n/a", "nan"}


def own(folder: Path) -> Dataset:
    path = folder / "labels.csv"
    labels: dict[str, dict[Point, np.ndarray]] = {}
    groups: dict[str, dict[str, str]] = {}
    with blaming(path, UnicodeError, csv.Error, as_="save it as CSV in UTF-8"):
        header, rows = _read_rows(path)
        axes = "xyz" if "z" in header else "xy"
        for line, row in rows:
            with blaming(f"line {line}"):
                name, point = row["file"].replace("\\", "/"), _POINTS.get(row["point"])
                if not name:
                    raise DepthmarkError("it names no file")
                if point is None:
                    raise DepthmarkError(f"point must be from 0 to 67, not {row['point']!r}")
                if point in labels.setdefault(name, {}):
                    raise DepthmarkError(f"{name} has point {row['point']} twice")
                if {
                    row[axis].lower() for axis in axes
                } - _MISSING:  # or else it could not be placed
                    labels[name][point] = np.array([_number(row[axis]) for axis in axes])
                groups.setdefault(name, {}).update({g: row[g] for g in _GROUPS if row.get(g)})
        if not any(labels.values()):
            raise DepthmarkError("it has no labels")
    named = [(folder / name, points, groups[name]) for name, points in labels.items() if points]
    split = "Every file in labels.csv."
    if axes == "xyz":
        return scan_set("scan", [Case(*each) for each in named], split)
    return photo_set([photo_case(*each) for each in named], split)


def _read_rows(path: Path) -> tuple[list[str], list[tuple[int, dict[str, str]]]]:
    if path.stat().st_size > _MAX_BYTES:
        raise DepthmarkError(f"it may have at most {_MAX_BYTES} bytes")
    text = path.read_text(encoding="utf-8-sig").lstrip()
    # Spreadsheets that write a decimal comma put semicolons between the cells.
    delimiter = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    header = [name.strip().lower() for name in next(reader, [])]
    if any(header.count(name) != 1 for name in _NEEDED) or header.count("z") > 1:
        raise DepthmarkError(
            f"its first line must name the columns {', '.join(_NEEDED)}, each once"
        )
    rows = []
    for cells in ([cell.strip() for cell in row] for row in reader):
        if any(cells[len(header) :]) or (any(cells) and len(cells) < len(header)):
            raise DepthmarkError(
                f"line {reader.line_num}: it has {len(cells)} cells, not {len(header)}"
            )
        if any(cells):
            rows.append((reader.line_num, dict(zip(header, cells, strict=False))))
    return header, rows


def _number(text: str) -> float:
    with blaming(repr(text), ValueError, as_="not a number"):
        if not math.isfinite(number := float(text.replace(",", "."))):
            raise DepthmarkError("not a finite number")
        return number
