"""Remembers what a detector proposed in vain, since it proposes the same clutter in every frame."""

import math
from dataclasses import dataclass

import numpy as np

_FRAMES = 45  # after so many, it gets another look
_SAME_PLACE_MM, _SAME_LOG_DISTANCE = 25.0, 0.15
_CLEARER_BY_LOGIT = 1.0


@dataclass
class _Rejection:
    centre_mm: list[float]
    logit: float
    frame: int


class RejectionCache:
    """Of one kind of search."""

    def __init__(self) -> None:
        self._rejections: list[_Rejection] = []
        self._frame = 0

    def begin_search(self, frame: int) -> None:
        self._frame = frame
        self._rejections = [each for each in self._rejections if frame - each.frame < _FRAMES]

    def add(self, centre_mm: np.ndarray, logit: float) -> None:
        self._rejections.append(_Rejection(centre_mm.tolist(), logit, self._frame))

    def has(self, centre_mm: np.ndarray, logit: float) -> bool:
        """A face that takes the clutter's place is clearer to the detector than that was."""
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
