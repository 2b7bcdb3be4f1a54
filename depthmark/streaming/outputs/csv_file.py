"""Writes a CSV that starts with OpenFace 2's columns, in its order and by its conventions."""

import math
from functools import lru_cache
from typing import BinaryIO

import numpy as np
import orjson

from depthmark.face import Result
from depthmark.names import ACTION_UNIT_PRESENT, ACTION_UNITS
from depthmark.streaming.fields import FIRST_BLENDSHAPES
from depthmark.streaming.outputs.table import ANGLES, NO_FACE, POSITION, Table
from depthmark.utils.files import append_whole
from depthmark.utils.text import csv_bytes


def _openface_angles(pose: np.ndarray) -> list[float]:
    """Return the head's angles in radians, with R = Rx @ Ry @ Rz."""
    x, y, z, _ = pose.tolist()
    return [
        math.atan2(-y[2], z[2]),
        math.atan2(x[2], math.hypot(x[0], x[1])),
        math.atan2(-x[1], x[0]),
    ]


def _gaze_angles(gaze: np.ndarray) -> list[float]:
    """Return OpenFace's two angles in radians, which grow to the image's right and downwards."""
    x, y, z = gaze.tolist()
    return [math.atan2(x, -z), math.atan2(y, -z)]


def _cells(decimals: int, *values: np.ndarray | list[float]) -> bytes:
    """Format numbers as cells, with NaN as an empty one. The csv module is several times slower."""
    rounded = np.concatenate(values, axis=None, dtype=float).round(decimals)
    text = orjson.dumps(rounded, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b"null", b"")
    return text if decimals else text.replace(b".0", b"")


@lru_cache(256)
def _text(*cells: str) -> bytes:
    return csv_bytes([], [cells]).strip(b"\r\n")


class CsvFile:
    """Writes a row for each face. A column never moves, so new fields are added at the end.

    Args:
        file: An unbuffered file, which this object closes.
        names: The names of the points.

    Raises:
        OSError: The header cannot be written.
    """

    def __init__(self, file: BinaryIO, names: tuple[str, ...]) -> None:
        table = Table(names)
        points, visible = table.point_columns(*"xyXYZ"), table.labels["visible"]
        measures = [*ANGLES, *table.labels["distances_mm"], *FIRST_BLENDSHAPES]
        measures += table.point_columns("head_X", "head_Y", "head_Z", "sigma")
        header = [
            *("frame", "face_id", "timestamp", "confidence", "success"),
            *(*POSITION, "pose_Rx", "pose_Ry", "pose_Rz"),
            *points,
            *("source", "route", "timestamp_ns", "pose_assumed"),
            *measures,
            *visible,
            *(*table.labels["gaze_by_eye"], "gaze_angle_x", "gaze_angle_y"),
            *table.labels["action_units"],
            *(f"{name}_c" for name in ACTION_UNITS),
        ]
        others = table.other_labels(header)
        self._others = table.places(others)
        self._points, self._measures = table.places(points), table.places(measures)
        self._file, self._table, self.saved = file, table, 0
        append_whole(file, csv_bytes(header + others, []))

    def write(self, result: Result) -> None:
        """Append a result's rows whole, or raise `OSError`."""
        rows = self._table.rows(result)
        lines = zip(rows, self._table.values(rows), strict=True)
        append_whole(self._file, b"".join(self._line(result, *line) for line in lines))
        self.saved += 1

    def _line(self, result: Result, row: np.void, values: np.ndarray) -> bytes:
        has_face = row["face_id"] != NO_FACE
        intensities = row["action_units"]
        cells = (
            b"%d" % (result.frame_index + 1),
            b"%d" % row["face_id"] if has_face else b"",
            _cells(6, [result.time_s, row["score"]]),
            b"%d" % int(has_face),
            _cells(3, row["pose"][:3, 3]),
            _cells(5, _openface_angles(row["pose"])),
            _cells(3, values[self._points]),
            _text(result.source, str(row["route"])),
            b"%d" % result.timestamp_ns,
            _cells(0, row["pose_assumed"]),
            _cells(3, values[self._measures]),
            _cells(0, row["visible"]),
            _cells(5, row["gaze_by_eye"], _gaze_angles(row["gaze"])),
            _cells(3, intensities),
            _cells(0, np.heaviside(intensities - ACTION_UNIT_PRESENT, 1)),  # NaN stays NaN
            _cells(5, values[self._others]),
        )
        return b",".join(cells) + b"\r\n"

    def close(self) -> None:
        """Close the file."""
        self._file.close()
