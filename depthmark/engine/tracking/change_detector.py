"""Tells whether an image has changed away from the people in it. If not, it holds no one new."""

import cv2
import numpy as np

from depthmark.engine.color.crop import to_grey
from depthmark.engine.core.camera_model import NO_DISTORTION, to_pixels
from depthmark.engine.core.types import CameraImage, Measurement

_SAMPLE_PX, _CELL_PX = 4, 16
_MIN_CELLS = 3  # The smallest face covers six.
_CHANGE_FRACTION, _CHANGE_LEVELS = 0.08, 3.0
# This outlines a head and its shoulders, around the face's centre, with room to move and to tilt.
_RIGHT_HALF_MM = [(150, -190), (150, 50), (340, 90), (340, 900)]
_PERSON_MM = np.array([*_RIGHT_HALF_MM, *((-x, y) for x, y in reversed(_RIGHT_HALF_MM))])
_MAX_SKIPS = 3
_FARTHEST_CELLS = 10_000  # OpenCV draws with 32-bit coordinates.


def _cells(image: CameraImage) -> np.ndarray:
    sampled = to_grey(image.pixels[::_SAMPLE_PX, ::_SAMPLE_PX]).astype(np.float32)
    size = [-(-side // _CELL_PX) for side in image.pixels.shape[1::-1]]
    return cv2.resize(sampled, size, interpolation=cv2.INTER_AREA)


def _differs(
    image: CameraImage, old: np.ndarray, new: np.ndarray, faces: list[Measurement]
) -> bool:
    changed = (np.abs(new - old) > _CHANGE_FRACTION * old + _CHANGE_LEVELS).astype(np.uint8)
    K, _, from_depth = image.camera
    for face in faces:
        rotation, _, head_scale = face.next_view
        outline_mm = face.centre_mm + _PERSON_MM @ rotation[:2] * head_scale
        outline_mm[:, 2] = face.centre_mm[2]  # Otherwise a corner could lie behind the camera.
        outline = to_pixels(outline_mm, from_depth, K, NO_DISTORTION) / _CELL_PX
        if np.abs(outline).max() < _FARTHEST_CELLS:
            cv2.fillPoly(changed, [outline.astype(np.int32)], (0,))
    return cv2.countNonZero(changed) >= _MIN_CELLS


class ChangeDetector:
    """Holds the images that one recurring search last looked at."""

    def __init__(self) -> None:
        self._searched: list[np.ndarray] = []
        self._skips = 0

    def has_changed(self, images: list[CameraImage], faces: list[Measurement]) -> bool:
        """Return whether the images changed enough to search again, away from the given faces.

        If so, keep them as the reference. Every fourth call returns True in any case.
        """
        old, new = self._searched, list(map(_cells, images))
        self._skips += 1
        if (
            self._skips > _MAX_SKIPS
            or [each.shape for each in old] != [each.shape for each in new]
            or any(_differs(*its, faces) for its in zip(images, old, new, strict=True))
        ):
            self._searched, self._skips = new, 0
        return not self._skips
