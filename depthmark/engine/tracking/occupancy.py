"""Tells whether a place already holds a face, so that no face is reported twice."""

import math
from collections.abc import Iterable

import numpy as np

from depthmark.engine.core.types import Measurement

SAME_FACE_MM = 75.0
_ASSUMED_DISTANCE_RATIO = 2.0


def is_metric(face: Measurement) -> bool:
    """Return whether the face's distance was measured, rather than assumed."""
    return face.modality != "color"


def offset_mm(
    face: Measurement, expected_mm: np.ndarray, centre_mm: np.ndarray, is_measured: bool
) -> list[float]:
    """Return how far `centre_mm` lies from where `face` is expected, on a head of average size.

    An assumed distance says little, so unless both were measured, only the directions are compared.
    """
    ratio, expected, centre = 1.0, expected_mm.tolist(), centre_mm.tolist()
    if not (is_measured and is_metric(face)):
        ratio = math.hypot(*expected) / math.hypot(*centre)
        ratio = ratio if 1 / _ASSUMED_DISTANCE_RATIO < ratio < _ASSUMED_DISTANCE_RATIO else 1.0
    head_scale = face.next_view.head_scale
    return [(new * ratio - old) / head_scale for new, old in zip(centre, expected, strict=True)]


def is_unoccupied(faces: Iterable[Measurement], centre_mm: np.ndarray, is_measured: bool) -> bool:
    """Return whether none of `faces` is at `centre_mm`, whose distance may be only assumed."""
    return all(
        math.hypot(*offset_mm(face, face.centre_mm, centre_mm, is_measured)) > SAME_FACE_MM
        for face in faces
    )
