"""Turns results into rows of one shape, which the CSV, the .npz and Lab Streaming Layer share."""

from collections.abc import Iterable

import numpy as np

from depthmark.errors import DepthmarkError
from depthmark.face import Result
from depthmark.streaming.fields import FIELDS, point_labels

NO_FACE = -1
POSITION = ("pose_Tx", "pose_Ty", "pose_Tz")
ANGLES = ("yaw_deg", "pitch_deg", "roll_deg")
_SOURCE_CHARACTERS = 255


class Table:
    """Has a row for each face, and an empty row for a frame with none. What is missing is NaN.

    Args:
        names: The names of the points.

    Attributes:
        row: The structured type of a row.
        labels: The labels of the values of each of `FIELDS`, by the field's name.
        units: The unit of every labelled value.
    """

    def __init__(self, names: tuple[str, ...]) -> None:
        floats = {
            "score": (),
            "pose": (4, 4),
            "pose_deg": (3,),
            "pose_assumed": (),
            **{field.name: field.shape(len(names)) for field in FIELDS},
        }
        self.row = np.dtype(
            [
                ("source", f"U{_SOURCE_CHARACTERS}"),
                *((name, "<i8") for name in ("frame_index", "timestamp_ns", "face_id")),
                ("time_s", "<f8"),
                ("route", "U5"),
                *((name, "<f4", shape) for name, shape in floats.items()),
            ]
        )
        self._names = names
        self._empty = np.zeros(1, self.row)
        self._empty[list(floats)], self._empty["face_id"] = np.nan, NO_FACE

        self.labels = {field.name: field.labels(names) for field in FIELDS}
        self.units = {
            **dict.fromkeys(("confidence", "pose_assumed"), "none"),
            **dict.fromkeys(POSITION, "mm"),
            **dict.fromkeys(ANGLES, "degrees"),
            **{label: field.unit for field in FIELDS for label in self.labels[field.name]},
        }
        matrix = [""] * 16
        matrix[3:12:4] = POSITION
        in_order = ["confidence", *matrix, *ANGLES, "pose_assumed"]
        in_order += [label for labels in self.labels.values() for label in labels]
        self._places = {label: place for place, label in enumerate(in_order)}
        self._float_count = len(in_order)

    def rows(self, result: Result) -> np.ndarray:
        """Return a result's rows.

        Raises:
            DepthmarkError: A face has other points than the table was made for.
        """
        rows = self._empty.repeat(len(result.faces) or 1)
        for name in ("source", "frame_index", "timestamp_ns", "time_s"):
            rows[name] = getattr(result, name)
        for row, face in zip(rows, result.faces, strict=False):
            if face.names != self._names:
                raise DepthmarkError("the engine has changed to weights with other points")
            row["face_id"], row["route"], row["score"] = face.id, face.route, face.score
            row["pose"], row["pose_assumed"] = face.pose.matrix, face.pose.assumed
            row["pose_deg"] = face.pose.yaw_deg, face.pose.pitch_deg, face.pose.roll_deg
            for field in FIELDS:
                values = getattr(face, field.name)
                if field.keys_array:
                    row[field.name] = [values.get(key, np.nan) for key in field.items or ()]
                elif values is not None:
                    row[field.name] = values
        return rows

    def values(self, rows: np.ndarray) -> np.ndarray:
        """Return a view of the rows' measurements as one matrix, in which `places` finds each."""
        return rows.view("<f4").reshape(len(rows), -1)[:, -self._float_count :]

    def places(self, labels: Iterable[str]) -> np.ndarray:
        """Return the column of `values` for each label."""
        return np.array([self._places[label] for label in labels], int)

    def point_columns(self, *prefixes: str) -> list[str]:
        """Return the labels of all points for each prefix in turn: X_0 to X_67, then Y_0."""
        return [f"{prefix}_{point}" for prefix in prefixes for point in point_labels(self._names)]

    def other_labels(self, taken: Iterable[str]) -> list[str]:
        """Return the labels of `FIELDS` that are not among `taken`, in their declared order."""
        known = set(taken)
        return [label for labels in self.labels.values() for label in labels if label not in known]
