"""When to look for more faces, how closely, and which way up: a detector knows only upright."""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from depthmark.engine.core.types import Measurement, Scene
from depthmark.engine.tracking.change_detector import Changes
from depthmark.engine.tracking.estimator import Roster

# A glance at an image sees only its larger faces, for a quarter of the work.
Kind = Literal["depth", "image", "glance"]
Search = tuple[Kind, int]  # and the number of quarter turns

_FIRST_FRAMES, _EVERY_FRAMES = 4, 8
# One of the three other ways up is tried this often: closely, and quickly while there is no face.
_TURNED_EVERY_FRAMES, _QUICKLY_TURNED_EVERY_FRAMES = 4 * _EVERY_FRAMES, 3


class Searches:
    def __init__(self) -> None:
        self._usual_turns, self.frame = 0, -1
        self._changes = [Changes() for _ in range(4)]  # for each way up

    def stand_like(self, pose: np.ndarray) -> None:
        """The next face is likely to be the same way up as this one."""
        self._usual_turns = round(math.atan2(-pose[0, 1], pose[1, 1]) / (math.pi / 2)) % 4

    def due(
        self, scene: Scene, roster: Roster, is_missing: bool, known: list[Measurement]
    ) -> Iterator[Search]:
        """The next frame's searches. Each is decided once the one before has run.

        The people whose faces are `known` may move without that calling for a close search.
        """
        self.frame += 1
        if roster.is_full():  # before `_wanted` makes a thumbnail
            return
        for kind, turns in self._wanted(scene, roster, is_missing, known):
            if roster.is_full():
                return
            yield kind, (self._usual_turns + turns) % 4

    def _wanted(
        self, scene: Scene, roster: Roster, is_missing: bool, known: list[Measurement]
    ) -> Iterator[Search]:
        """Unless it is urgent, the searches take turns, so that no one frame pays for all."""
        frame, phase = self.frame, self.frame % _EVERY_FRAMES
        quickest: Kind = "glance" if scene.depth is None else "depth"
        if is_missing or (roster.is_empty() and frame < _FIRST_FRAMES):
            yield from (("depth", 0), ("image", 0))
        elif phase == _EVERY_FRAMES // 2 and scene.images:
            yield from self._if_changed(scene, known, 0)
        elif roster.is_empty() and phase % 2 == 0:
            yield quickest, 0
        elif phase == 0:
            yield "depth", 0

        if frame == 0:  # a still has no other frames
            for kind in ("depth", "image"):
                yield from ((kind, turns) for turns in (1, 3, 2) if roster.is_empty())
        elif frame % _TURNED_EVERY_FRAMES == _TURNED_EVERY_FRAMES - 1:
            turns = frame // _TURNED_EVERY_FRAMES % 3 + 1
            yield "depth", turns
            yield from self._if_changed(scene, known, turns)
        if frame and frame % _QUICKLY_TURNED_EVERY_FRAMES == 0 and roster.is_empty():
            yield quickest, frame // _QUICKLY_TURNED_EVERY_FRAMES % 3 + 1

    def _if_changed(self, scene: Scene, known: list[Measurement], turns: int) -> Iterator[Search]:
        if self._changes[(self._usual_turns + turns) % 4].call_for_search(scene.images, known):
            yield "image", turns
        elif scene.depth is None:
            yield "glance", turns
