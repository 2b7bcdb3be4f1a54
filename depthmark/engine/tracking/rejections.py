"""Remembers detections that were not faces, since a detector finds the same clutter each time."""

import math
from dataclasses import dataclass

import numpy as np

_FRAMES = 45  # After this many frames, a rejected place is measured again.
_SAME_PLACE_MM, _SAME_LOG_DISTANCE = 25.0, 0.15
_CLEARER_BY_LOGIT = 1.0


@dataclass
class _Rejection:
    centre_mm: list[float]
    logit: float
    frame: int


class RejectionCache:
    """The recent rejections of one kind of search."""

    def __init__(self) -> None:
        self._rejections: list[_Rejection] = []
        self._frame = 0

    def begin_search(self, frame: int) -> None:
        """Start a search of the frame with this number, and forget the old rejections."""
        self._frame = frame
        self._rejections = [each for each in self._rejections if frame - each.frame < _FRAMES]

    def add(self, centre_mm: np.ndarray, logit: float) -> None:
        """Note that the detection with this centre and logit was not a face."""
        self._rejections.append(_Rejection(centre_mm.tolist(), logit, self._frame))

    def has(self, centre_mm: np.ndarray, logit: float) -> bool:
        """Return whether this detection was rejected lately.

        A face that takes the clutter's place has a higher logit than the clutter had.
        """
        x_mm, y_mm, z_mm = centre_mm.tolist()
        for each in self._rejections:
            ratio = each.centre_mm[2] / z_mm
            if (
                logit < each.logit + _CLEARER_BY_LOGIT
                and abs(math.log(ratio)) < _SAME_LOG_DISTANCE
                and math.dist((x_mm * ratio, y_mm * ratio), each.centre_mm[:2]) < _SAME_PLACE_MM
            ):
                return True
        return False
