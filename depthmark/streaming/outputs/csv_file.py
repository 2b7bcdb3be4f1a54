"""CSV that starts with OpenFace 2's columns, in its order and by its conventions."""

import math
from functools import lru_cache
from typing import BinaryIO

import numpy as np
import orjson

from depthmark.face import Result
from depthmark.names import BLENDSHAPES, DISTANCES
from depthmark.streaming.outputs.table import NO_FACE, Table, point_labels
from depthmark.utils.text import csv_bytes

_POSE = ("pose_Tx", "pose_Ty", "pose_Tz", "pose_Rx", "pose_Ry", "pose_Rz")
_IN_THOUSANDTHS = ("pose_deg", "distances_mm", "blendshapes", "points_head_mm", "sigma_mm")


def _openface_angles(pose: np.ndarray) -> list[float]:
    """In radians, with R = Rx @ Ry @ Rz."""
    x, y, z, _ = pose.tolist()
    return [
        math.atan2(-y[2], z[2]),
        math.atan2(x[2], math.hypot(x[0], x[1])),
        math.atan2(-x[1], x[0]),
    ]


def _cells(decimals: int, *values: np.ndarray | list[float]) -> bytes:
    """Several times faster than the csv module, and as fast as the tracker needs."""
    rounded = np.concatenate(values, axis=None, dtype=float).round(decimals)
    text = orjson.dumps(rounded, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b"null", b"")
    return text if decimals else text.replace(b".0", b"")


@lru_cache(256)
def _text(*cells: str) -> bytes:
    return csv_bytes([], [cells]).strip(b"\r\n")


class CsvFile:
    def __init__(self, file: BinaryIO, names: tuple[str, ...]) -> None:
        def for_each_point(*prefixes: str) -> list[str]:
            return [f"{prefix}_{label}" for prefix in prefixes for label in point_labels(names)]

        header = [
            *("frame", "face_id", "timestamp", "confidence", "success", *_POSE),
            *for_each_point(*"xyXYZ"),
            *(
                "source",
                "route",
                "timestamp_ns",
                "pose_assumed",
                "yaw_deg",
                "pitch_deg",
                "roll_deg",
            ),
            *(f"{name}_mm" for name in DISTANCES),
            *BLENDSHAPES,
            *for_each_point("head_X", "head_Y", "head_Z", "sigma", "visible"),
        ]
        self._file, self._table = file, Table(names)
        file.write(csv_bytes(header, []))

    def write(self, result: Result) -> None:
        self._file.write(b"".join(self._line(row, result) for row in self._table.rows(result)))
        self._file.flush()

    def _line(self, row: np.void, result: Result) -> bytes:
        has_face = row["face_id"] != NO_FACE
        cells = (
            b"%d" % (result.frame_index + 1),
            b"%d" % row["face_id"] if has_face else b"",
            _cells(6, [result.time_s, row["score"]]),
            b"%d" % int(has_face),
            _cells(3, row["pose"][:3, 3]),
            _cells(5, _openface_angles(row["pose"])),
            _cells(3, row["points_px"].T, row["points_mm"].T),
            _text(result.source, str(row["route"])),
            b"%d" % result.timestamp_ns,
            _cells(0, row["pose_assumed"]),
            _cells(3, *(row[name].T for name in _IN_THOUSANDTHS)),
            _cells(0, row["visible"]),
        )
        return b",".join(cells) + b"\r\n"

    def close(self) -> None:
        self._file.close()
