"""Sends one face as a Lab Streaming Layer stream, with a sample for every frame."""

import logging
import time
from dataclasses import replace

import numpy as np
import pylsl

from depthmark.face import Result
from depthmark.streaming.fields import FIRST_BLENDSHAPES
from depthmark.streaming.outputs.base import RunMetadata
from depthmark.streaming.outputs.one_face import OneFace
from depthmark.streaming.outputs.table import ANGLES, POSITION, Table

log = logging.getLogger(__name__)

_LIVE_WITHIN_S = 5.0
_DRAIN_S = 0.5
# These fields would triple the size of a sample.
_LEFT_OUT = ("points_px", "points_head_mm", "sigma_mm", "visible")


def channel_labels(table: Table) -> list[str]:
    """Return the labels of the channels after `face_id`. New fields come last, so none moves."""
    first = ["confidence", "pose_assumed", *POSITION, *ANGLES, *table.labels["distances_mm"]]
    first += [*FIRST_BLENDSHAPES, *table.point_columns(*"XYZ")]
    left_out = [label for name in _LEFT_OUT for label in table.labels[name]]
    return first + table.other_labels(first + left_out)


class LslSender:
    """Pushes a labelled sample for each frame, stamped with its time of capture.

    Args:
        name: The stream's name.
        about: The run's metadata, which goes into the stream's description.
        face: Chooses the face to follow.
        wait_s: How long to wait for a consumer before the first sample.
    """

    def __init__(self, name: str, about: RunMetadata, face: OneFace, wait_s: float) -> None:
        log.warning(
            "Lab Streaming Layer is open to the local network: anyone on it can read %r", name
        )
        self._table, self._face = Table(about.names), face
        labels = channel_labels(self._table)
        self._places = self._table.places(labels)
        info = pylsl.StreamInfo(
            name, "MoCap", 1 + len(labels), pylsl.IRREGULAR_RATE, "float32", f"depthmark-{name}"
        )
        info.set_channel_labels(["face_id", *labels])
        info.set_channel_units(["none", *(self._table.units[label] for label in labels)])
        for key in ("depthmark", "weights", "settings"):
            info.desc().append_child_value(key, str(getattr(about, key)))
        self._outlet = pylsl.StreamOutlet(info)
        self._file_start_s: float | None = None
        if wait_s:
            self._outlet.wait_for_consumers(wait_s)

    def write(self, result: Result) -> None:
        """Push the followed face's sample, which is all NaN while it is not seen."""
        if not self._face.is_about(result):
            return
        face = self._face.pick(result)
        rows = self._table.rows(replace(result, faces=[face] if face else []))
        values = self._table.values(rows)[0, self._places].tolist()
        self._outlet.push_sample([face.id if face else np.nan, *values], self._captured_s(result))

    def _captured_s(self, result: Result) -> float:
        """Return the time of capture on LSL's clock. A file counts from when it began to play."""
        now_s, age_s = pylsl.local_clock(), (time.time_ns() - result.timestamp_ns) / 1e9
        if abs(age_s) < _LIVE_WITHIN_S:
            return now_s - age_s
        self._file_start_s = self._file_start_s or now_s - result.time_s
        return self._file_start_s + result.time_s

    def close(self) -> None:
        """Give the last samples time to leave, and end the stream."""
        if self._outlet.have_consumers():
            time.sleep(_DRAIN_S)  # A closed outlet drops what it has not sent yet.
        del self._outlet
