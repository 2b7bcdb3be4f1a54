"""The benchmarks on real recordings: Slide, Surface, Pose, Jitter, and faces in each frame."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker, distances, in_mm, mean, metric_faces
from depthmark.benchmarks.accuracy.real.robustness import (
    lights_off,
    moved_color_camera,
    turned_camera,
)
from depthmark.capture.sources import open_source
from depthmark.engine.tracker import Tracker
from depthmark.errors import error_context
from depthmark.face import Face
from depthmark.frame import DEFAULT_PERIOD_NS, Frame
from depthmark.geometry import project
from depthmark.models.spec import INNER, JAW

_JITTER_LAPS = 6


def clips(folder: Path, new_tracker: NewTracker) -> dict[str, Any]:
    """Return depth's figures on the clips in `folder`, with fusion's under "fused"."""
    frames = list(open_source(folder / "mannequin.npz"))
    transforms = folder / "mannequin-to-head.npy"
    with error_context(transforms, ValueError, EOFError, description="not one 4x4 for each frame"):
        to_head = np.load(transforms).reshape(len(frames), 4, 4)
    new_fused = partial(new_tracker, mode="fused")
    return _score_mode(folder, frames, to_head, new_tracker) | {
        "global_stage": score_orbit(frames, to_head, new_tracker(refine=False)),
        "fused": _score_mode(folder, frames, to_head, new_fused)
        | {
            "moved_color_camera": moved_color_camera(frames, new_fused),
            "lights_off": lights_off(frames, new_fused),
            "far_people": _ranges(folder / "d435-two-people-far.npz", new_fused()),
        },
    }


def _score_mode(
    folder: Path, frames: list[Frame], to_head: np.ndarray, new_tracker: NewTracker
) -> dict[str, Any]:
    return {
        **score_orbit(frames, to_head, new_tracker()),
        "smoothed": score_orbit(frames, to_head, new_tracker(smooth=True)),
        "turned_camera": turned_camera(frames, new_tracker),
        "jitter_mm": _jitter(folder / "still-glasses.npz", new_tracker(smooth=True)),
        "unsmoothed_jitter_mm": _jitter(folder / "still-glasses.npz", new_tracker()),
        "faces_in_each_frame": {
            path.name: _face_counts(path, new_tracker()) for path in sorted(folder.glob("*.npz"))
        },
    }


def score_orbit(frames: list[Frame], to_head: np.ndarray, tracker: Tracker) -> dict[str, Any]:
    """Return Slide, Surface and Pose, for a camera that circles a rigid head.

    Args:
        frames: The clip.
        to_head: Each frame's (4, 4) transform from the camera to the head.
        tracker: The tracker to score.
    """
    seen = [
        (faces[0], frame, transform)
        for frame, transform in zip(frames, to_head, strict=True)
        if (faces := metric_faces(tracker, frame))
    ]
    if not seen:
        return {"frames": len(frames), "found": 0}
    in_head_mm = np.array([in_mm(face) @ t[:3, :3].T + t[:3, 3] for face, _, t in seen])
    slide_mm = distances(in_head_mm, np.median(in_head_mm, axis=0))
    rotations = np.array([t[:3, :3] @ face.pose.matrix[:3, :3] for face, _, t in seen])
    left, _, right = np.linalg.svd(rotations.mean(axis=0))
    cosines = ((rotations * (left @ right)).sum(axis=(1, 2)) - 1) / 2
    gaps_mm = np.concatenate([_surface_gaps_mm(face, frame) for face, frame, _ in seen])
    return {
        "frames": len(frames),
        "found": len(seen),
        "slide_mm": slide_mm[:, INNER].mean(),
        "jaw_slide_mm": slide_mm[:, JAW].mean(),
        "surface_mm": np.median(gaps_mm) if len(gaps_mm) else None,
        "pose_deg": np.degrees(np.arccos(cosines.clip(-1, 1))).mean(),
    }


def _surface_gaps_mm(face: Face, frame: Frame) -> np.ndarray:
    assert frame.depth is not None and frame.K is not None and frame.depth_scale is not None
    points_mm = in_mm(face)[INNER][face.visible[INNER]]
    pixels = project(points_mm, frame.K).round().astype(int)
    inside = ((pixels >= 0) & (pixels < frame.depth.shape[::-1])).all(axis=1)
    under_mm = frame.depth[pixels[inside, 1], pixels[inside, 0]] * frame.depth_scale * 1000
    return np.abs(points_mm[inside, 2] - under_mm)[under_mm > 0]


def _jitter(clip: Path, tracker: Tracker) -> float | None:
    frames = list(open_source(clip))
    back_and_forth = (frames + frames[-2:0:-1]) * _JITTER_LAPS
    results = [
        metric_faces(tracker, replace(frame, index=index, timestamp_ns=index * DEFAULT_PERIOD_NS))
        for index, frame in enumerate(back_and_forth)
    ]
    points_mm = np.array([in_mm(faces[0])[INNER] for faces in results if faces])
    return mean(distances(points_mm[1:], points_mm[:-1])) if len(points_mm) else None


def _ranges(clip: Path, tracker: Tracker) -> dict[str, Any]:
    """Return each person's distance, and how far that is from the depth under their points."""
    people: dict[int, list[tuple[float, float]]] = {}
    for frame in open_source(clip):
        for face in metric_faces(tracker, frame):
            gap_mm = np.median(_surface_gaps_mm(face, frame))
            people.setdefault(face.id, []).append((in_mm(face)[INNER, 2].mean(), gap_mm))
    return {
        f"id {face_id}": {"frames": len(rows)}
        | dict(zip(("distance_mm", "surface_mm"), np.mean(rows, axis=0), strict=True))
        for face_id, rows in people.items()
    }


def _face_counts(clip: Path, tracker: Tracker) -> dict[str, int]:
    """Return how many frames had each number of faces."""
    counts = np.bincount([len(tracker.process(frame).faces) for frame in open_source(clip)])
    return {str(faces): int(frames) for faces, frames in enumerate(counts) if frames}
