"""The helpers that the accuracy benchmarks share: finding the labelled face, and statistics."""

from collections.abc import Callable, Sequence

import numpy as np

from depthmark.engine.tracker import Tracker
from depthmark.face import Face
from depthmark.frame import Frame

FOUND_WITHIN_MM = 20.0

type NewTracker = Callable[..., Tracker]


def both_stages(new_tracker: NewTracker) -> dict[str, Tracker]:
    """Return a tracker with local refinement, and one that stops at the global estimate."""
    return {"refined": new_tracker(), "global_stage": new_tracker(refine=False)}


def find(tracker: Tracker, frame: Frame, error_mm: Callable[[Face], float]) -> Face | None:
    """Return the labelled face, if a tracker that has seen no other frame finds it."""
    tracker.reset()
    return nearest(metric_faces(tracker, frame), error_mm, FOUND_WITHIN_MM)


def nearest(faces: list[Face], error: Callable[[Face], float], limit: float) -> Face | None:
    """Return the face with the least error, if that is under `limit`."""
    face = min(faces, key=error, default=None)
    return face if face is not None and error(face) < limit else None


def metric_faces(tracker: Tracker, frame: Frame) -> list[Face]:
    """Track a frame, and return those of its faces that have millimetres."""
    return [face for face in tracker.process(frame).faces if face.points_mm is not None]


def in_mm(face: Face) -> np.ndarray:
    """Return the points of a face that is known to have millimetres."""
    assert face.points_mm is not None
    return face.points_mm


def mean(values: Sequence[float] | np.ndarray) -> float | None:
    """Return the mean, or None rather than NaN when no face was found."""
    return float(np.mean(values)) if len(values) else None


def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the Euclidean distances between points, along the last axis."""
    return np.linalg.norm(a - b, axis=-1)


def slope(true: np.ndarray, measured: np.ndarray) -> float | None:
    """Return the least-squares slope of the measured against the true values, if there is one."""
    return float(np.polyfit(true, measured, 1)[0]) if len(true) > 1 else None


def angle_deg(pose: np.ndarray, other: np.ndarray) -> float:
    """Return the small angle between two poses, either of which may be a mean of several."""
    return float(np.degrees(np.linalg.norm(pose[:3, :3] - other[:3, :3]) / 2**0.5))


def spaced[T](items: list[T], limit: int | None) -> list[T]:
    """Return at most `limit` of the items, evenly spaced, or all of them for None."""
    count = min(limit or len(items), len(items))
    return [items[n * len(items) // count] for n in range(count)]
