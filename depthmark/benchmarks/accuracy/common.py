"""Scoring single frames."""

from collections.abc import Callable

import numpy as np

from depthmark.engine.tracker import Tracker
from depthmark.face import Face
from depthmark.frame import Frame

FOUND_WITHIN_MM = 20.0

NewTracker = Callable[..., Tracker]


def both_stages(new_tracker: NewTracker) -> dict[str, Tracker]:
    return {"refined": new_tracker(), "global_stage": new_tracker(refine=False)}


def find(tracker: Tracker, frame: Frame, error_mm: Callable[[Face], float]) -> Face | None:
    """The labelled face, if a tracker that has seen no other frame finds it."""
    tracker.reset()
    return nearest(metric_faces(tracker, frame), error_mm, FOUND_WITHIN_MM)


def nearest(faces: list[Face], error: Callable[[Face], float], limit: float) -> Face | None:
    face = min(faces, key=error, default=None)
    return face if face is not None and error(face) < limit else None


def metric_faces(tracker: Tracker, frame: Frame) -> list[Face]:
    return [face for face in tracker.process(frame).faces if face.points_mm is not None]


def in_mm(face: Face) -> np.ndarray:
    assert face.points_mm is not None
    return face.points_mm


def mean(values: list[float] | np.ndarray) -> float | None:
    """None rather than NaN, when no face was found."""
    return float(np.mean(values)) if len(values) else None


def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.linalg.norm(a - b, axis=-1)
