"""When to look for more faces, and which way up. A detector knows only upright ones."""

import math
from collections.abc import Iterator

import numpy as np

from depthmark.engine.observer import Roster

_EVERY_FRAMES = 8
# One of the three other ways up is tried this often: while no face is followed, and while one is.
_TURNED_EVERY_FRAMES = (3, 4 * _EVERY_FRAMES)


class Searches:
    def __init__(self) -> None:
        self._usual_turns = self._other_turns = 0
        self._frames = self._frames_since_search = self._frames_since_turn = 0

    def stand_like(self, pose: np.ndarray) -> None:
        """The next face is likely to be the same way up as this one."""
        self._usual_turns = round(math.atan2(-pose[0, 1], pose[1, 1]) / (math.pi / 2)) % 4

    def due(self, roster: Roster, is_missing: bool) -> Iterator[tuple[bool, int]]:
        """This frame's searches: whether in depth or in images, and at how many quarter turns.

        Each is decided once the one before has run.
        """
        self._frames += 1
        for search in self._wanted(roster, is_missing):
            if roster.is_full():
                return
            yield search

    def _wanted(self, roster: Roster, is_missing: bool) -> Iterator[tuple[bool, int]]:
        is_urgent = is_missing or roster.is_empty()
        self._frames_since_search = (
            0 if is_urgent else (self._frames_since_search + 1) % _EVERY_FRAMES
        )
        # Otherwise the searches take turns, so that no one frame pays for two.
        if self._frames_since_search == 0:
            yield True, self._usual_turns
        if is_urgent or self._frames_since_search == _EVERY_FRAMES // 2:
            yield False, self._usual_turns

        self._frames_since_turn += 1
        if self._frames == 1:  # a still has no other frames
            for in_depth in (True, False):
                yield from ((in_depth, turns) for turns in (1, 3, 2) if roster.is_empty())
        elif (
            self._frames_since_turn >= _TURNED_EVERY_FRAMES[not roster.is_empty()]
            and self._frames_since_search != _EVERY_FRAMES // 2
        ):
            self._frames_since_turn, self._other_turns = 0, self._other_turns % 3 + 1
            turns = (self._usual_turns + self._other_turns) % 4
            yield from ((True, turns), (False, turns))
