"""Reads what a summary needs from a file of results, in any format and of any release."""

import csv
import zlib
from collections.abc import Callable, Iterator, Sequence
from math import nan, prod
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TextIO
from zipfile import BadZipFile

import numpy as np
import orjson

from depthmark.errors import DepthmarkError, error_context
from depthmark.names import POINT_NAMES
from depthmark.streaming.fields import point_labels
from depthmark.streaming.outputs.files import ABOUT_SUFFIX, FORMAT
from depthmark.streaming.outputs.table import ANGLES, NO_FACE, POSITION
from depthmark.streaming.wire import VERSION
from depthmark.utils.spreadsheet import NoHeaderError, find_header
from depthmark.utils.text import unescape_cell

SUFFIXES = (".csv", ".npz", ".jsonl")
_NUMBERS = point_labels(POINT_NAMES)
_OPENINGS = ("right_eye_opening", "left_eye_opening")
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError)
_DAMAGED = (*_MALFORMED, csv.Error, BadZipFile, zlib.error, EOFError, RuntimeError, MemoryError)
# Each field of `Rows` that holds measurements has this shape in a row.
_SHAPES = {
    "score": (),
    "position_mm": (3,),
    "angles_deg": (3,),
    "eye_openings_mm": (2,),
    "iris_mm": (2, 3),
    "points_head_mm": (68, 3),
    "sigma_mm": (68,),
    "visible": (68,),
}
_NOTHING = np.full(sum(map(prod, _SHAPES.values())), nan, np.float32)

# A row of a text file is its source, time, face id and route, and the values of `_SHAPES`.
type _Row = tuple[str, float, int, str, np.ndarray]


class NotResultsError(DepthmarkError):
    """A file is whole, but holds something other than results."""


class Rows(NamedTuple):
    """Has a row for each face, and one for each frame without a face. What is missing is NaN.

    The arrays are those of `Face` and its pose, with one more axis in front.
    """

    source: np.ndarray
    time_s: np.ndarray
    face_id: np.ndarray
    route: np.ndarray
    score: np.ndarray
    position_mm: np.ndarray
    angles_deg: np.ndarray
    eye_openings_mm: np.ndarray
    iris_mm: np.ndarray
    points_head_mm: np.ndarray
    sigma_mm: np.ndarray
    visible: np.ndarray

    def at(self, index: np.ndarray) -> Rows:
        """Return the rows that an index or a mask selects."""
        return Rows(*(column[index] for column in self))


class StoredResults(NamedTuple):
    """The contents of a file of results.

    Attributes:
        rows: Everything that could be read.
        damaged_lines: The numbers of the lines that could not.
        about: The file's `.about.json`, or nothing if it has none.
    """

    rows: Rows
    damaged_lines: list[int]
    about: dict[str, Any]


def about_path(path: Path) -> Path:
    """Return the file that says where a file of results comes from."""
    return Path(f"{path}{ABOUT_SUFFIX}")


def read_results(path: Path) -> StoredResults:
    """Read a CSV, an .npz or, with any other suffix, JSON Lines.

    Raises:
        NotResultsError: The file holds something else, such as frames or another table.
        DepthmarkError: It is damaged or empty, is of a later format, or lacks the 68 points.
    """
    about, damaged_lines = _read_about(path), list[int]()
    with error_context(path, *_DAMAGED, description="it is damaged"):
        try:
            if path.suffix.lower() == ".npz":
                rows = _read_npz(path)
            else:
                read = _csv_rows if path.suffix.lower() == ".csv" else _jsonl_rows
                with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                    rows = _stack(list(read(file, damaged_lines)))
        except NoHeaderError, NotResultsError:
            pass
        else:
            if not len(rows.time_s):
                raise DepthmarkError("it holds no frames that can be read")
            return StoredResults(rows, damaged_lines, about)
    raise NotResultsError(
        f"{path}: it holds no results: give the .csv, .npz or .jsonl that `depthmark track` writes"
    )


def _read_about(path: Path) -> dict[str, Any]:
    if not (file := about_path(path)).exists():
        return {}
    with error_context(file, *_MALFORMED, description="it is damaged"):
        about = orjson.loads(file.read_bytes())
        _check_version(about["version"], FORMAT)
        return about


def _check_version(version: int, known: int) -> None:
    if version > known:
        raise DepthmarkError(f"it has format {version}, which needs a later depthmark")


def _check_points(names: Sequence[str]) -> None:
    if list(names) not in (list(POINT_NAMES), _NUMBERS):
        raise DepthmarkError(
            "it has the points of fine-tuned weights, and a summary needs the usual 68"
        )


def _read_npz(path: Path) -> Rows:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        if "points_head_mm" not in arrays:
            raise NotResultsError
        _check_points(arrays["point_names"].tolist())
        distances = arrays["distance_names"].tolist()
        columns = {name: arrays[name] for name in Rows._fields if name in arrays}
        columns |= {
            "position_mm": arrays["pose"][:, :3, 3],
            "angles_deg": arrays["pose_deg"],
            "eye_openings_mm": arrays["distances_mm"][:, list(map(distances.index, _OPENINGS))],
        }
    # A run that was killed may have saved its last rows in some of the arrays only.
    count = min(map(len, columns.values()))
    columns.setdefault("iris_mm", np.full((count, 2, 3), nan))  # Version 0.3.0 had no irises.
    for name, shape in _SHAPES.items():
        columns[name] = columns[name][:count].astype(np.float32).reshape(count, *shape)
    rows = Rows(**{name: column[:count] for name, column in columns.items()})
    return rows._replace(time_s=np.asarray_chkfinite(rows.time_s, float))


def _stack(rows: list[_Row]) -> Rows:
    columns = [np.array([row[n] for row in rows]) for n in range(5)]
    values = columns.pop().reshape(len(rows), len(_NOTHING))
    ends = np.cumsum([prod(shape) for shape in _SHAPES.values()])
    for part, shape in zip(np.split(values, ends[:-1], axis=1), _SHAPES.values(), strict=True):
        columns.append(part.reshape(len(rows), *shape))
    return Rows(*columns)


def _parsed(
    lines: Iterator[tuple[int, Any]], parse: Callable[[Any], list[_Row]], damaged: list[int]
) -> Iterator[_Row]:
    """Yield the rows of each line, and add the number of each damaged line to `damaged`."""
    for number, line in lines:
        try:
            rows = parse(line)
            if not np.isfinite(rows[0][1]):
                raise ValueError("the time is missing")
        except DepthmarkError:
            raise
        except _MALFORMED:
            damaged.append(number)
        else:
            yield from rows


def _csv_rows(file: TextIO, damaged: list[int]) -> Iterator[_Row]:
    header, separator, first = find_header(file, ("face_id", "timestamp", "source", "route"))
    points = [name.removeprefix("head_X_") for name in header if name.startswith("head_X_")]
    _check_points(points)
    # A column that an earlier release lacked is read from an empty cell that is added to the row.
    places = {name: place for place, name in enumerate(header)}
    irises = [f"{side}_iris_{axis}" for side in ("right", "left") for axis in "XYZ"]
    measured = itemgetter(
        *(places[name] for name in ("confidence", *POSITION, *ANGLES)),
        *(places[f"{name}_mm"] for name in _OPENINGS),
        *(places.get(name, -1) for name in irises),
        *(places[f"head_{axis}_{point}"] for point in points for axis in "XYZ"),
        *(places[f"{field}_{point}"] for field in ("sigma", "visible") for point in points),
    )
    labels = itemgetter(*(places[name] for name in ("source", "timestamp", "face_id", "route")))

    def parse(cells: list[str]) -> list[_Row]:
        if len(cells) != len(header):
            raise ValueError("the line is cut short")
        if separator != ",":  # A spreadsheet that saves the file again may write decimal commas.
            source = labels(cells)[0]
            cells = [cell.replace(",", ".") for cell in cells]
            cells[places["source"]] = source
        source, time_s, face_id, route = labels(cells)
        cells.append("")
        values = np.array([float(cell or nan) for cell in measured(cells)], np.float32)
        return [(unescape_cell(source), float(time_s), int(face_id or NO_FACE), route, values)]

    reader = csv.reader(file, delimiter=separator)
    return _parsed(((first + reader.line_num, row) for row in reader if any(row)), parse, damaged)


def _jsonl_rows(file: TextIO, damaged: list[int]) -> Iterator[_Row]:
    lines = ((number, line) for number, line in enumerate(file, 1) if not line.isspace())
    is_empty = True
    for row in _parsed(lines, _parse_result, damaged):
        is_empty = False
        yield row
    if is_empty and damaged:
        raise NotResultsError


def _parse_result(line: str) -> list[_Row]:
    result = orjson.loads(line)
    source, time_s, faces = str(result["source"]), float(result["time_s"]), result["faces"]
    _check_version(result["version"], VERSION)
    rows = [(source, time_s, int(f["id"]), str(f["route"]), _face_values(f)) for f in faces]
    return rows or [(source, time_s, NO_FACE, "", _NOTHING)]


def _face_values(face: dict[str, Any]) -> np.ndarray:
    if "names" in face:
        _check_points(face["names"])
    pose, distances_mm = face["pose"], face.get("distances_mm", {})
    values = [face["score"], *pose["position_mm"], *(pose[angle] for angle in ANGLES)]
    values += map(distances_mm.get, _OPENINGS)
    for name, count in (("iris_mm", 2), ("points_head_mm", 68)):
        for point in face.get(name) or [(nan, nan, nan)] * count:
            values += point
    values += (face["sigma_mm"] or [nan] * 68) + face["visible"]
    return np.array(values, np.float32).reshape(_NOTHING.shape)  # NumPy turns None into NaN.
