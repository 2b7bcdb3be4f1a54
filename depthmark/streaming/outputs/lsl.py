"""One face as a Lab Streaming Layer stream, with a sample for every frame."""

import logging
import time
from dataclasses import replace

import numpy as np
import pylsl

from depthmark.face import Result
from depthmark.names import BLENDSHAPES, DISTANCES
from depthmark.streaming.outputs.base import RunMetadata
from depthmark.streaming.outputs.one_face import OneFace
from depthmark.streaming.outputs.table import Table, point_labels

log = logging.getLogger(__name__)

_LIVE_WITHIN_S = 5.0
_DRAIN_S = 0.5


class LslSender:
    def __init__(self, name: str, about: RunMetadata, face: OneFace, wait_s: float) -> None:
        log.warning(
            "Lab Streaming Layer is open to the local network: anyone on it can read %r", name
        )
        points = point_labels(about.names)
        units = {
            **dict.fromkeys(("face_id", "confidence", "pose_assumed"), ""),
            **{f"pose_T{axis}": "mm" for axis in "xyz"},
            **{f"{angle}_deg": "degrees" for angle in ("yaw", "pitch", "roll")},
            **{f"{name}_mm": "mm" for name in DISTANCES},
            **dict.fromkeys(BLENDSHAPES, ""),
            **{f"{axis}_{point}": "mm" for axis in "XYZ" for point in points},
        }
        info = pylsl.StreamInfo(
            name, "MoCap", len(units), pylsl.IRREGULAR_RATE, "float32", f"depthmark-{name}"
        )
        info.set_channel_labels(list(units))
        info.set_channel_units([unit or "none" for unit in units.values()])
        for key in ("depthmark", "weights", "settings"):
            info.desc().append_child_value(key, str(getattr(about, key)))
        self._outlet, self._table, self._face = pylsl.StreamOutlet(info), Table(about.names), face
        self._file_start_s: float | None = None
        if wait_s:
            self._outlet.wait_for_consumers(wait_s)

    def write(self, result: Result) -> None:
        if not self._face.is_about(result):
            return
        face = self._face.pick(result)
        (row,) = self._table.rows(replace(result, faces=[face] if face else []))
        parts = [face.id if face else np.nan, row["score"], row["pose_assumed"], row["pose"][:3, 3]]
        parts += [row[name].T for name in ("pose_deg", "distances_mm", "blendshapes", "points_mm")]
        self._outlet.push_sample(
            np.concatenate(parts, axis=None).tolist(), self._captured_s(result)
        )

    def _captured_s(self, result: Result) -> float:
        """On LSL's clock. A file's own times count from when it began to play."""
        now_s, age_s = pylsl.local_clock(), (time.time_ns() - result.timestamp_ns) / 1e9
        if abs(age_s) < _LIVE_WITHIN_S:
            return now_s - age_s
        self._file_start_s = self._file_start_s or now_s - result.time_s
        return self._file_start_s + result.time_s

    def close(self) -> None:
        if self._outlet.have_consumers():
            time.sleep(_DRAIN_S)  # an outlet drops what it has not sent
        del self._outlet
