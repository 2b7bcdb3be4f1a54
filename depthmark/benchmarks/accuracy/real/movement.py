"""The Movement benchmark: how much of a known slide of the skin is reported, on real faces.

A tracker that returns a stiff face scores well on Slide, Pose and Jitter. This one catches it.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker, distances, in_mm, mean, metric_faces
from depthmark.benchmarks.accuracy.real.kinect import read_stills
from depthmark.benchmarks.accuracy.real.warps import Slide, pixel_grid, resample, resample_depth
from depthmark.capture.sources import open_source
from depthmark.engine.tracker import Tracker
from depthmark.errors import DepthmarkError
from depthmark.face import Face
from depthmark.frame import Frame
from depthmark.models.spec import MIRRORED_POINTS

_SLIDE_MM = 6.0
_REST_FRAMES, _HOLD_FRAMES, _SETTLING_FRAMES = 120, 150, 10
_FRONTAL_COS = np.cos(np.radians(15))
_MAX_MM_PER_PX = 3.0  # In a coarser image, the slide is less than two pixels.
# For each feature: its right point, its direction down the face, the Gaussian's deviations in mm
# along and across the movement, and whether depth moves too. A brow slides over bone.
_FEATURES = {"brow": (19, -1, (10.0, 25.0), False), "corner": (48, 1, (16.0, 16.0), True)}
_NOSE_TIP = 30


def _stills(folder: Path) -> list[Frame]:
    """Return the Kinect set's frames, or the first, middle and last frame of each RGB-D clip."""
    if (folder / "labels.json").exists():
        return [still.frame for still in read_stills(folder)]
    clips = [list(open_source(path)) for path in sorted(folder.glob("*.npz"))]
    if not clips:
        raise DepthmarkError(f"{folder} holds neither the Kinect labels.json nor any .npz clips")
    frames = [clip[n] for clip in clips for n in sorted({0, len(clip) // 2, len(clip) - 1})]
    return [replace(frame, index=None, timestamp_ns=None) for frame in frames]


def _mm_per_px(frame: Frame, face: Face, point: int) -> float:
    assert frame.K is not None
    return float(in_mm(face)[point, 2] / frame.K[1, 1])


def _near_frontal(frames: list[Frame], tracker: Tracker) -> Iterator[tuple[Frame, Face]]:
    for frame in frames:
        tracker.reset()
        for face in metric_faces(tracker, frame)[:1]:
            towards = face.pose.position_mm / np.linalg.norm(face.pose.position_mm)
            is_frontal = face.pose.matrix[:3, 2] @ towards > _FRONTAL_COS
            if is_frontal and _mm_per_px(frame, face, _NOSE_TIP) < _MAX_MM_PER_PX:
                yield frame, face


def _slid(frame: Frame, slide: Slide, with_depth: bool) -> Frame:
    assert frame.depth is not None
    pixels = pixel_grid(frame.depth)
    sources_px = pixels - slide.shifts_px(pixels)
    return replace(
        frame,
        depth=resample_depth(frame.depth, sources_px) if with_depth else frame.depth,
        color=None if frame.color is None else resample(frame.color, sources_px),
        infrared=None if frame.infrared is None else resample(frame.infrared, sources_px),
    )


def score_slide(
    tracker: Tracker, frame: Frame, face: Face, feature: str, is_left: bool
) -> dict[str, float]:
    """Show a still, then the still with one patch of skin slid, and then the still again.

    Args:
        tracker: The tracker to score. It is reset first.
        frame: The still. Its image must be aligned with its depth.
        face: The face in the still, which says where the patch is.
        feature: "brow" or "corner".
        is_left: Whether the person's left side moves.

    Returns:
        The share of the slide that was shown, and the errors in mm. It is empty if the face was
        lost in any frame.
    """
    point, sign, (along_mm, across_mm), with_depth = _FEATURES[feature]
    point = MIRRORED_POINTS[point] if is_left else point
    mm_per_px, down = _mm_per_px(frame, face, point), face.pose.matrix[:2, 1]
    direction = sign * down / np.linalg.norm(down)
    reach_px = along_mm / mm_per_px, across_mm / mm_per_px
    slide = Slide(face.points_px[point], direction * _SLIDE_MM / mm_per_px, reach_px)
    held = [_slid(frame, slide, with_depth)] * _HOLD_FRAMES
    tracker.reset()
    take = [frame] * _REST_FRAMES + held + [frame] * _SETTLING_FRAMES
    found = [tracker.process(each).faces for each in take]
    if not all(found):
        return {}
    counts = (0, _SETTLING_FRAMES, _HOLD_FRAMES, _HOLD_FRAMES + _SETTLING_FRAMES)
    rest, early, late, after = (
        found[_REST_FRAMES + count - 1][0].points_px * mm_per_px for count in counts
    )
    return {
        "share": (early - rest)[point] @ direction / _SLIDE_MM,
        "drift_mm": distances(late, early)[point],
        "after_image_mm": distances(after, rest)[point],
        "other_side_mm": distances(early, rest)[MIRRORED_POINTS[point]],
        "nose_tip_mm": distances(early, rest)[_NOSE_TIP],
    }


def movement(folder: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return Movement's mean figures for each feature, with default settings.

    Args:
        folder: The Kinect set, or a folder of RGB-D clips.
        new_tracker: Makes the tracker to score.
        limit: At most this many near-frontal stills are scored, picked at random with a fixed seed.
    """
    tracker, frames = new_tracker(mode="auto", smooth=True), _stills(folder)
    shuffled = [frames[n] for n in np.random.default_rng(0).permutation(len(frames))]
    stills = list(islice(_near_frontal(shuffled, tracker), limit))
    figures: dict[str, Any] = {"stills": len(stills)}
    for feature in _FEATURES:
        rows = defaultdict(list)
        for number, still in enumerate(stills):
            for name, value in score_slide(tracker, *still, feature, number % 2 == 1).items():
                rows[name].append(value)
        figures[feature] = {"tracked": len(rows["share"])} | {n: mean(v) for n, v in rows.items()}
    return figures
