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
    face = min(tracker.process(frame).faces, key=error_mm, default=None)
    return face if face is not None and error_mm(face) < FOUND_WITHIN_MM else None


def mean(values: list[float] | np.ndarray) -> float | None:
    """None rather than NaN, when no face was found."""
    return float(np.mean(values)) if len(values) else None


def distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.linalg.norm(a - b, axis=-1)
