"""Results as rows of one shape: a row for each face, and an empty one for a frame with none."""

import numpy as np

from depthmark.face import Result
from depthmark.names import BLENDSHAPES, DISTANCES, POINT_NAMES
from depthmark.streaming.wire import FACE_ARRAYS

NO_FACE = -1
_SOURCE_CHARACTERS = 255


def point_labels(names: tuple[str, ...]) -> list[str]:
    """iBUG's points go by their numbers in a column's name, as in OpenFace."""
    return list(map(str, range(len(names)) if names == POINT_NAMES else names))


class Table:
    """NaN stands for whatever is missing."""

    def __init__(self, names: tuple[str, ...]) -> None:
        floats = {
            "score": (),
            **{name: (len(names), *shape) for name, (shape, _) in FACE_ARRAYS.items()},
            "pose": (4, 4),
            "pose_deg": (3,),
            "pose_assumed": (),
            "distances_mm": (len(DISTANCES),),
            "blendshapes": (len(BLENDSHAPES),),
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
        self._empty = np.zeros(1, self.row)
        self._empty[list(floats)], self._empty["face_id"] = np.nan, NO_FACE

    def rows(self, result: Result) -> np.ndarray:
        rows = self._empty.repeat(len(result.faces) or 1)
        for name in ("source", "frame_index", "timestamp_ns", "time_s"):
            rows[name] = getattr(result, name)
        for row, face in zip(rows, result.faces, strict=False):
            row["face_id"], row["route"], row["score"] = face.id, face.route, face.score
            for name in FACE_ARRAYS:
                if (values := getattr(face, name)) is not None:
                    row[name] = values
            row["pose"], row["pose_assumed"] = face.pose.matrix, face.pose.assumed
            row["pose_deg"] = face.pose.yaw_deg, face.pose.pitch_deg, face.pose.roll_deg
            row["distances_mm"] = [face.distances_mm.get(name, np.nan) for name in DISTANCES]
            row["blendshapes"] = [face.blendshapes.get(name, np.nan) for name in BLENDSHAPES]
        return rows
