"""Decides when to search for more faces, how closely, and which way up."""

import math
from collections.abc import Iterator, Sized
from typing import Literal

import numpy as np

from depthmark.engine.core.types import Measurement, SensorData
from depthmark.engine.tracking.change_detector import ChangeDetector

# A "coarse" search of an image finds only its larger faces, for a quarter of the work.
SearchKind = Literal["depth", "image", "coarse"]
# The detectors know only upright faces, so each search has its number of quarter turns.
DueSearch = tuple[SearchKind, int]

_FIRST_FRAMES, _EVERY_FRAMES = 4, 8
# One of the three other ways up is tried this often: closely, and quickly while there is no face.
_TURNED_EVERY_FRAMES, _QUICKLY_TURNED_EVERY_FRAMES = 4 * _EVERY_FRAMES, 3


class DetectionScheduler:
    """Spreads one camera's searches over its frames, until it has `max_faces` faces."""

    def __init__(self, max_faces: int) -> None:
        self._max_faces, self._usual_quarter_turns, self.frame = max_faces, 0, -1
        self._changes = [ChangeDetector() for _ in range(4)]  # There is one for each way up.

    def update_orientation(self, pose: np.ndarray) -> None:
        """Expect the next face to be the same way up as the one with this pose."""
        self._usual_quarter_turns = round(math.atan2(-pose[0, 1], pose[1, 1]) / (math.pi / 2)) % 4

    def due(
        self, sensors: SensorData, tracks: Sized, is_missing: bool, ignored: list[Measurement]
    ) -> Iterator[DueSearch]:
        """Yield the next frame's searches. Each is decided once the one before has run.

        Args:
            sensors: The frame.
            tracks: The tracks in sight. The caller adds to them as the searches find faces.
            is_missing: Whether a face was lost a moment ago.
            ignored: The faces of people whose movement does not call for a close search.
        """
        self.frame += 1
        if len(tracks) >= self._max_faces:  # Return before `_wanted` makes a thumbnail.
            return
        for kind, quarter_turns in self._wanted(sensors, tracks, is_missing, ignored):
            if len(tracks) >= self._max_faces:
                return
            yield kind, (self._usual_quarter_turns + quarter_turns) % 4

    def _wanted(
        self, sensors: SensorData, tracks: Sized, is_missing: bool, ignored: list[Measurement]
    ) -> Iterator[DueSearch]:
        """Unless it is urgent, the searches take turns, so that no one frame pays for all."""
        frame, phase = self.frame, self.frame % _EVERY_FRAMES
        quickest: SearchKind = "coarse" if sensors.depth is None else "depth"
        if is_missing or (not tracks and frame < _FIRST_FRAMES):
            yield from (("depth", 0), ("image", 0))
        elif phase == _EVERY_FRAMES // 2 and sensors.images:
            yield from self._if_changed(sensors, ignored, 0)
        elif not tracks and phase % 2 == 0:
            yield quickest, 0
        elif phase == 0:
            yield "depth", 0

        if frame == 0:  # A still has no other frames.
            for kind in ("depth", "image"):
                yield from ((kind, quarter_turns) for quarter_turns in (1, 3, 2) if not tracks)
        elif frame % _TURNED_EVERY_FRAMES == _TURNED_EVERY_FRAMES - 1:
            quarter_turns = frame // _TURNED_EVERY_FRAMES % 3 + 1
            yield "depth", quarter_turns
            yield from self._if_changed(sensors, ignored, quarter_turns)
        if frame and frame % _QUICKLY_TURNED_EVERY_FRAMES == 0 and not tracks:
            yield quickest, frame // _QUICKLY_TURNED_EVERY_FRAMES % 3 + 1

    def _if_changed(
        self, sensors: SensorData, ignored: list[Measurement], quarter_turns: int
    ) -> Iterator[DueSearch]:
        changes = self._changes[(self._usual_quarter_turns + quarter_turns) % 4]
        if changes.has_changed(sensors.images, ignored):
            yield "image", quarter_turns
        elif sensors.depth is None:
            yield "coarse", quarter_turns
