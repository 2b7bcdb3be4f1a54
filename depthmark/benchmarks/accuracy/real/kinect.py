"""The Kinect benchmark: real time-of-flight stills with 15 labelled points."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker, both_stages, distances, find, mean
from depthmark.capture.readers.png_folder import read_depth_png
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
    subject: str
    frame: Frame
    labels_px: np.ndarray
    mm_per_px: float

    def offsets_mm(self, face: Face) -> np.ndarray:
        return (face.points_px[_POINTS].mean(axis=1) - self.labels_px) * self.mm_per_px

    def error_mm(self, face: Face) -> float:
        return float(distances(self.offsets_mm(face), np.zeros(2)).mean())


def read_stills(folder: Path) -> Iterator[Still]:
    labels = folder / "labels.json"
    with error_context(
        labels, ValueError, KeyError, TypeError, IndexError, description="not the Kinect labels"
    ):
        for entry in json.loads(labels.read_bytes()):
            depth_mm = read_depth_png(folder / entry["depth"])
            infrared = read_depth_png(folder / entry["ir"])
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
    # The set defines its points a little differently. Learn how from the other people only.
    errors_mm = [
        distances(offset_mm, offsets_mm[subjects != subject].mean(axis=0)).mean()
        for subject, offset_mm in zip(subjects, offsets_mm, strict=True)
        if (subjects != subject).any()
    ]
    return {
        "frames": len(stills),
        "found": len(found) / max(len(stills), 1),
        "error_mm": mean(errors_mm),
        "raw_error_mm": mean([still.error_mm(face) for still, face in found]),
    }


def kinect(folder: Path, new_tracker: NewTracker) -> dict[str, Any]:
    stills = list(read_stills(folder))
    trackers = both_stages(new_tracker) | {"fused": new_tracker(mode="fused")}
    scores = {stage: _score(stills, tracker) for stage, tracker in trackers.items()}
    return scores.pop("refined") | scores
