"""When to look for more faces, how closely, and which way up: a detector knows only upright."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from depthmark.engine.observer import Roster, Scene

# A glance at an image sees only its larger faces, for a quarter of the work.
Kind = Literal["depth", "image", "glance"]
Search = tuple[Kind, int]  # and the number of quarter turns

_FIRST_FRAMES, _EVERY_FRAMES = 4, 8
# One of the three other ways up is tried this often: closely, and quickly while there is no face.
_TURNED_EVERY_FRAMES, _QUICKLY_TURNED_EVERY_FRAMES = 4 * _EVERY_FRAMES, 3


class Searches:
    def __init__(self) -> None:
        self._usual_turns, self.frame = 0, -1

    def stand_like(self, pose: np.ndarray) -> None:
        """The next face is likely to be the same way up as this one."""
        self._usual_turns = round(math.atan2(-pose[0, 1], pose[1, 1]) / (math.pi / 2)) % 4

    def due(self, scene: Scene, roster: Roster, is_missing: bool) -> Iterator[Search]:
        """The next frame's searches. Each is decided once the one before has run."""
        self.frame += 1
        for kind, turns in self._wanted(scene, roster, is_missing):
            if roster.is_full():
                return
            yield kind, (self._usual_turns + turns) % 4

    def _wanted(self, scene: Scene, roster: Roster, is_missing: bool) -> Iterator[Search]:
        """Unless it is urgent, the searches take turns, so that no one frame pays for all."""
        frame, phase = self.frame, self.frame % _EVERY_FRAMES
        quickest: Kind = "glance" if scene.depth is None else "depth"
        if is_missing or (roster.is_empty() and frame < _FIRST_FRAMES):
            yield from (("depth", 0), ("image", 0))
        elif phase == _EVERY_FRAMES // 2 and scene.images:
            yield "image", 0
        elif roster.is_empty() and phase % 2 == 0:
            yield quickest, 0
        elif phase == 0:
            yield "depth", 0

        if frame == 0:  # a still has no other frames
            for kind in ("depth", "image"):
                yield from ((kind, turns) for turns in (1, 3, 2) if roster.is_empty())
        elif frame % _TURNED_EVERY_FRAMES == _TURNED_EVERY_FRAMES - 1:
            turns = frame // _TURNED_EVERY_FRAMES % 3 + 1
            yield from (("depth", turns), ("image", turns))
        if frame and frame % _QUICKLY_TURNED_EVERY_FRAMES == 0 and roster.is_empty():
            yield quickest, frame // _QUICKLY_TURNED_EVERY_FRAMES % 3 + 1
