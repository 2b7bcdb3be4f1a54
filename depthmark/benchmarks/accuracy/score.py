"""The Score benchmark: how well `Face.score` picks out the faces with the largest errors."""

from pathlib import Path
from typing import Any

import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker, distances, find, in_mm, mean, spaced
from depthmark.benchmarks.accuracy.real.photos import read_test_photos
from depthmark.benchmarks.accuracy.rendered.stills import SYNTHETIC_FRAMES, SYNTHETIC_SEED, renders
from depthmark.engine.tracking.quality import AVERAGE_EYE_SPAN_MM, GOOD_WITHIN_MM
from depthmark.errors import DepthmarkError
from depthmark.frame import Frame
from depthmark.geometry import project
from depthmark.models.spec import INNER
from depthmark.synthetic.person import load_people

_THRESHOLDS = (0.5, 0.8, 0.95)
_MIN_FACES = 10


def roc_area(scores: np.ndarray, is_bad: np.ndarray) -> float:
    """Return the chance that a bad face has a lower score than another face. A tie counts half."""
    return float(np.sign(scores[~is_bad, None] - scores[is_bad]).mean() + 1) / 2


def _summary(rows: list[tuple[float, float, float]], unit: str) -> dict[str, Any]:
    """Summarize each face's score, its error in `unit`, and its error as the score defines it."""
    if len(rows) < _MIN_FACES:
        raise DepthmarkError(f"{len(rows)} faces were found, too few to have a worst tenth")
    scores, errors, across_mm = np.array(rows).T
    return {
        "faces": len(scores),
        "roc_area": roc_area(scores, errors >= np.quantile(errors, 0.9)),
        "mean_score": mean(scores),
        "good": mean(across_mm < GOOD_WITHIN_MM),
        **{
            f"score over {threshold}": {
                "kept": mean(scores > threshold),
                f"kept_{unit}": mean(errors[scores > threshold]),
                f"dropped_{unit}": mean(errors[scores <= threshold]),
            }
            for threshold in _THRESHOLDS
        },
    }


def on_photos(folder: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return how the score relates to the NME of the faces found in 300-W's test photos."""
    tracker, rows = new_tracker(mode="color"), []
    for photo in spaced([p for subset in read_test_photos(folder).values() for p in subset], limit):
        tracker.reset()
        if face := photo.among(tracker.process(Frame(color=photo.color)).faces):
            nme = photo.nme(face)
            rows.append((face.score, nme, nme / 100 * AVERAGE_EYE_SPAN_MM))
    return _summary(rows, "nme")


def on_renders(folder: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return how the score relates to the 3D error of the faces found in Synthetic."""
    tracker, rows = new_tracker(), []
    for frame, truth, *_ in renders(load_people(folder), SYNTHETIC_SEED, limit or SYNTHETIC_FRAMES):
        true_mm = truth.points_mm
        if face := find(tracker, frame, lambda f, to=true_mm: distances(in_mm(f), to).mean()):  # type: ignore[misc]
            rays = (project(each[INNER], np.eye(3)) for each in (in_mm(face), true_mm))
            across_mm = distances(*rays).mean() * true_mm[:, 2].mean() / truth.size
            rows.append((face.score, distances(in_mm(face), true_mm).mean(), across_mm))
    return _summary(rows, "error_mm")
