"""When to look for more faces, how closely, and which way up: a detector knows only upright."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from depthmark.engine.core.types import Measurement, SensorData
from depthmark.engine.tracking.change_detector import ChangeDetector
from depthmark.engine.tracking.estimator import TrackSet

# A glance at an image sees only its larger faces, for a quarter of the work.
SearchKind = Literal["depth", "image", "coarse"]
Search = tuple[SearchKind, int]  # and the number of quarter turns

_FIRST_FRAMES, _EVERY_FRAMES = 4, 8
# One of the three other ways up is tried this often: closely, and quickly while there is no face.
_TURNED_EVERY_FRAMES, _QUICKLY_TURNED_EVERY_FRAMES = 4 * _EVERY_FRAMES, 3


class DetectionScheduler:
    def __init__(self) -> None:
        self._usual_quarter_turns, self.frame = 0, -1
        self._changes = [ChangeDetector() for _ in range(4)]  # for each way up

    def update_orientation(self, pose: np.ndarray) -> None:
        """The next face is likely to be the same way up as this one."""
        self._usual_quarter_turns = round(math.atan2(-pose[0, 1], pose[1, 1]) / (math.pi / 2)) % 4

    def due(
        self, sensors: SensorData, track_set: TrackSet, is_missing: bool, known: list[Measurement]
    ) -> Iterator[Search]:
        """The next frame's searches. Each is decided once the one before has run.

        The people whose faces are `known` may move without that calling for a close search.
        """
        self.frame += 1
        if track_set.is_full():  # before `_wanted` makes a thumbnail
            return
        for kind, quarter_turns in self._wanted(sensors, track_set, is_missing, known):
            if track_set.is_full():
                return
            yield kind, (self._usual_quarter_turns + quarter_turns) % 4

    def _wanted(
        self, sensors: SensorData, track_set: TrackSet, is_missing: bool, known: list[Measurement]
    ) -> Iterator[Search]:
        """Unless it is urgent, the searches take turns, so that no one frame pays for all."""
        frame, phase = self.frame, self.frame % _EVERY_FRAMES
        quickest: SearchKind = "coarse" if sensors.depth is None else "depth"
        if is_missing or (track_set.is_empty() and frame < _FIRST_FRAMES):
            yield from (("depth", 0), ("image", 0))
        elif phase == _EVERY_FRAMES // 2 and sensors.images:
            yield from self._if_changed(sensors, known, 0)
        elif track_set.is_empty() and phase % 2 == 0:
            yield quickest, 0
        elif phase == 0:
            yield "depth", 0

        if frame == 0:  # a still has no other frames
            for kind in ("depth", "image"):
                yield from (
                    (kind, quarter_turns) for quarter_turns in (1, 3, 2) if track_set.is_empty()
                )
        elif frame % _TURNED_EVERY_FRAMES == _TURNED_EVERY_FRAMES - 1:
            quarter_turns = frame // _TURNED_EVERY_FRAMES % 3 + 1
            yield "depth", quarter_turns
            yield from self._if_changed(sensors, known, quarter_turns)
        if frame and frame % _QUICKLY_TURNED_EVERY_FRAMES == 0 and track_set.is_empty():
            yield quickest, frame // _QUICKLY_TURNED_EVERY_FRAMES % 3 + 1

    def _if_changed(
        self, sensors: SensorData, known: list[Measurement], quarter_turns: int
    ) -> Iterator[Search]:
        if self._changes[(self._usual_quarter_turns + quarter_turns) % 4].has_changed(
            sensors.images, known
        ):
            yield "image", quarter_turns
        elif sensors.depth is None:
            yield "coarse", quarter_turns
