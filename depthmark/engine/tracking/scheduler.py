"""Decides when to search for more faces, how closely, and which way up."""

import math
from collections.abc import Iterator, Sized
from typing import Literal

from depthmark.engine.core.camera_model import IDENTITY
from depthmark.engine.core.types import Measurement, SensorData
from depthmark.engine.tracking.change_detector import ChangeDetector

# A "coarse" search of an image finds only its larger faces, for a quarter of the work. An
# "exhaustive" one tries many doubtful detections, until it has one face.
type SearchKind = Literal["depth", "image", "coarse", "exhaustive"]
# The detectors know only upright faces, so each search has its number of quarter turns.
type DueSearch = tuple[SearchKind, int]

_FIRST_FRAMES, _EVERY_FRAMES = 4, 8
# One of the three other ways up is tried this often: closely, and quickly while there is no face.
_TURNED_EVERY_FRAMES, _QUICKLY_TURNED_EVERY_FRAMES = 4 * _EVERY_FRAMES, 3


class DetectionScheduler:
    """Spreads one camera's searches over its frames, until it has `max_faces` faces.

    Attributes:
        frame: The number of the frame that was last scheduled.
        last_pose: The pose of the last face. The next is expected to be the same way up.
    """

    def __init__(self, max_faces: int) -> None:
        self._max_faces, self.frame, self.last_pose = max_faces, -1, IDENTITY
        self._changes = [ChangeDetector() for _ in range(4)]  # There is one for each way up.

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
            yield kind, self._from_usual(quarter_turns)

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
            if not tracks:
                yield "exhaustive", 0
        elif frame % _TURNED_EVERY_FRAMES == _TURNED_EVERY_FRAMES - 1:
            quarter_turns = frame // _TURNED_EVERY_FRAMES % 3 + 1
            yield "depth", quarter_turns
            yield from self._if_changed(sensors, ignored, quarter_turns)
        if frame and frame % _QUICKLY_TURNED_EVERY_FRAMES == 0 and not tracks:
            yield quickest, frame // _QUICKLY_TURNED_EVERY_FRAMES % 3 + 1

    def _if_changed(
        self, sensors: SensorData, ignored: list[Measurement], quarter_turns: int
    ) -> Iterator[DueSearch]:
        changes = self._changes[self._from_usual(quarter_turns)]
        if changes.has_changed(sensors.images, ignored):
            yield "image", quarter_turns
        elif sensors.depth is None:
            yield "coarse", quarter_turns

    def _from_usual(self, quarter_turns: int) -> int:
        """Add the quarter turns that make the last face upright."""
        roll = math.atan2(-self.last_pose[0, 1], self.last_pose[1, 1])
        return (round(roll / (math.pi / 2)) + quarter_turns) % 4
