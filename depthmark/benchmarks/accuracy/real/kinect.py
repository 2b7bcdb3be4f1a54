"""The Kinect benchmark: real time-of-flight stills with 15 labelled points."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from depthmark.benchmarks.accuracy.common import (
    NewTracker,
    both_stages,
    distances,
    find,
    mean,
    spaced,
)
from depthmark.capture.readers.depth_image import read_depth
from depthmark.engine.tracker import Tracker
from depthmark.errors import error_context
from depthmark.face import Face
from depthmark.frame import Frame
from depthmark.geometry import square_pinhole

_FOCAL_PX = 365.0
# Each labelled point is the mean of two of ours.
_POINTS = np.array(
    [(36, 36), (37, 38), (39, 39), (40, 41), (42, 42), (43, 44), (45, 45), (46, 47), (30, 30),
     (31, 31), (35, 35), (48, 48), (62, 62), (54, 54), (66, 66)]
)  # fmt: skip


class Still(NamedTuple):
    """One labelled frame of the set."""

    subject: str
    frame: Frame
    labels_px: np.ndarray
    mm_per_px: float

    def offsets_mm(self, face: Face) -> np.ndarray:
        """Return the (15, 2) offsets of the face's points from the labels, in the image plane."""
        return (face.points_px[_POINTS].mean(axis=1) - self.labels_px) * self.mm_per_px

    def error_mm(self, face: Face) -> float:
        """Return the face's mean distance from the labels."""
        return float(distances(self.offsets_mm(face), np.zeros(2)).mean())


def read_stills(folder: Path) -> Iterator[Still]:
    """Yield the stills that the folder's labels.json lists, or raise `DepthmarkError`."""
    labels = folder / "labels.json"
    with error_context(
        labels, ValueError, KeyError, TypeError, IndexError, description="not the Kinect labels"
    ):
        for entry in json.loads(labels.read_bytes()):
            depth_mm = read_depth(folder / entry["depth"])
            infrared = read_depth(folder / entry["ir"])
            height, width = depth_mm.shape
            labels_px = np.array(entry["landmarks"], float).reshape(len(_POINTS), 2)
            columns, rows = labels_px.round().astype(int).clip(0, (width - 1, height - 1)).T
            under_mm = depth_mm[rows, columns]
            K = square_pinhole(_FOCAL_PX, (width - 1) / 2, (height - 1) / 2)
            frame = Frame(depth=depth_mm, depth_scale=0.001, K=K, infrared=infrared)
            distance_mm = float(np.median(under_mm[under_mm > 0]))
            yield Still(entry["subject"], frame, labels_px, distance_mm / _FOCAL_PX)


def _score(stills: list[Still], tracker: Tracker) -> dict[str, Any]:
    found = [(s, face) for s in stills if (face := find(tracker, s.frame, s.error_mm)) is not None]
    subjects = np.array([still.subject for still, _ in found])
    offsets_mm = np.array([still.offsets_mm(face) for still, face in found])
    errors_mm, sigmas_mm = [], []
    for (still, face), offset_mm in zip(found, offsets_mm, strict=True):
        # The set defines its points a little differently. Learn how from the other people only.
        if (others := subjects != still.subject).any():
            errors_mm.append(distances(offset_mm, offsets_mm[others].mean(axis=0)))
            sigmas_mm.append(np.asarray(face.sigma_mm)[_POINTS].mean(axis=1))
    return {
        "frames": len(stills),
        "found": len(found) / max(len(stills), 1),
        "error_mm": mean(np.ravel(errors_mm)),
        "raw_error_mm": mean([still.error_mm(face) for still, face in found]),
        "within_2.5_sigma": mean(np.ravel(errors_mm) < 2.5 * np.ravel(sigmas_mm)),
    }


def kinect(folder: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return the errors of depth alone, its global stage and fusion, on at most `limit` stills."""
    stills = spaced(list(read_stills(folder)), limit)
    trackers = both_stages(new_tracker) | {"fused": new_tracker(mode="fused")}
    scores = {stage: _score(stills, tracker) for stage, tracker in trackers.items()}
    return scores.pop("refined") | scores
