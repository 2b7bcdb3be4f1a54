"""Tells whether an image has changed away from the people in it. If not, it holds no one new."""

import numpy as np

from depthmark.engine.color.grey import shrink_to_grey
from depthmark.engine.core.camera_model import NO_DISTORTION, to_pixels
from depthmark.engine.core.types import CameraImage, Measurement
from depthmark.utils.compiled import compiled

_CELL_PX = 16
_MIN_CELLS = 3  # The smallest face covers six.
_CHANGE_FRACTION, _CHANGE_LEVELS = 0.08, 3.0
# These outline a head and its shoulders, around the face's centre, with room to move and to tilt.
_HEAD_REACH_MM, _TRUNK_REACH_MM = 150.0, 340.0
_CROWN_MM, _SHOULDERS_MM, _WAIST_MM = -190.0, 70.0, 900.0
_MAX_SKIPS = 3


def _differs(
    image: CameraImage, old: np.ndarray, new: np.ndarray, faces: list[Measurement]
) -> bool:
    is_open, (K, _, from_depth) = np.ones(new.shape, bool), image.camera
    for face in faces:
        rotation, _, head_scale = face.next_view
        _cover_person(is_open, face.centre_mm, rotation, head_scale, from_depth, K, NO_DISTORTION)
    return _count_changes(old, new, is_open) >= _MIN_CELLS


@compiled
def _count_changes(old: np.ndarray, new: np.ndarray, is_open: np.ndarray) -> int:
    count = 0
    for row in range(new.shape[0]):
        for column in range(new.shape[1]):
            was, now = float(old[row, column]), float(new[row, column])
            count += is_open[row, column] & (
                abs(now - was) > _CHANGE_FRACTION * was + _CHANGE_LEVELS
            )
    return count


@compiled(error_model="numpy")
def _cover_person(
    is_open: np.ndarray,
    centre_mm: np.ndarray,
    rotation: np.ndarray,
    head_scale: float,
    from_depth: np.ndarray,
    K: np.ndarray,
    distortion: np.ndarray,
) -> None:
    """Clear the cells that touch the person whose face has this centre and view."""
    marks_mm = np.empty((2, 3))  # These are the centre, and the point a head's reach below it.
    for i in range(3):
        marks_mm[0, i] = centre_mm[i]
        marks_mm[1, i] = centre_mm[i] + rotation[1, i] * _HEAD_REACH_MM * head_scale * (i < 2)
    marks_px = to_pixels(marks_mm, from_depth, K, distortion)
    down_x, down_y = marks_px[1, 0] - marks_px[0, 0], marks_px[1, 1] - marks_px[0, 1]
    gain = _HEAD_REACH_MM / (down_x**2 + down_y**2)
    margin_mm = _CELL_PX / 2 * np.sqrt(gain * _HEAD_REACH_MM)
    for row in range(is_open.shape[0]):
        for column in range(is_open.shape[1]):
            x, y = (
                (column + 0.5) * _CELL_PX - marks_px[0, 0],
                (row + 0.5) * _CELL_PX - marks_px[0, 1],
            )
            aside_mm, down_mm = (
                abs(x * down_y - y * down_x) * gain,
                (x * down_x + y * down_y) * gain,
            )
            reach_mm = _TRUNK_REACH_MM if down_mm + margin_mm > _SHOULDERS_MM else _HEAD_REACH_MM
            if aside_mm - margin_mm < reach_mm and _CROWN_MM - margin_mm < down_mm < _WAIST_MM:
                is_open[row, column] = False


class ChangeDetector:
    """Holds the images that one recurring search last looked at."""

    def __init__(self) -> None:
        self._searched: list[np.ndarray] = []
        self._skips, self._had_changed = 0, False

    def has_changed(self, images: list[CameraImage], faces: list[Measurement]) -> bool:
        """Return whether the images changed enough to search again, away from the given faces.

        If so, keep them as the reference. Every fourth call returns True in any case. A scene that
        never rests would take most of the time from its faces, so with any, a change counts only
        in every second call.
        """
        self._skips += 1
        if self._had_changed and faces:
            self._had_changed = False
            return False
        old, new = self._searched, [shrink_to_grey(each.pixels, _CELL_PX) for each in images]
        is_comparable = [each.shape for each in old] == [each.shape for each in new]
        self._had_changed = is_comparable and any(
            _differs(*its, faces) for its in zip(images, old, new, strict=True)
        )
        if self._had_changed or not is_comparable or self._skips > _MAX_SKIPS:
            self._searched, self._skips = new, 0
        return not self._skips
