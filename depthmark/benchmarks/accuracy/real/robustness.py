"""The robustness tests on a real clip: a moved colour camera, a turned camera, and darkness."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker, distances, in_mm, mean, metric_faces
from depthmark.frame import Frame
from depthmark.geometry import (
    QUARTER_TURNS,
    pinhole,
    project,
    rigid_transform,
    rotation_from_angles,
    square_pinhole,
    turned_pixel,
)

_TO_MOVED_CAMERA = rigid_transform(rotation_from_angles(7, -3, 4), np.array([-59.0, 0, 0]))
_ZOOM, _OVERSAMPLING = 1.3, 3
_UNMEASURED_MM = 3000.0
_DARK_EVERY_FRAMES = 5


def seen_from_aside(frame: Frame) -> Frame:
    """Return the frame with its colour as a camera 59 mm aside, turned and zoomed, would see it."""
    assert frame.depth is not None and frame.K is not None and frame.color is not None
    height, width = (round(side * 1.6) for side in frame.depth.shape)
    color_K = square_pinhole(frame.K[0, 0] * _ZOOM, width / 2, height / 2)
    fine = [side * _OVERSAMPLING for side in frame.depth.shape[::-1]]
    depth_mm = np.nan_to_num(frame.depth * np.float32((frame.depth_scale or 0) * 1000))
    # Small holes take the depth around them, and large ones are background.
    depth_mm[depth_mm <= 0] = _UNMEASURED_MM
    closed_mm = cv2.morphologyEx(depth_mm, cv2.MORPH_OPEN, np.ones((7, 7)))
    depth_mm = np.where(depth_mm == _UNMEASURED_MM, closed_mm, depth_mm)
    z_mm = cv2.resize(depth_mm, fine, interpolation=cv2.INTER_NEAREST_EXACT).ravel()
    colors = cv2.resize(frame.color, fine, interpolation=cv2.INTER_CUBIC)
    y, x = (np.indices(colors.shape[:2]).reshape(2, -1) + 0.5) / _OVERSAMPLING - 0.5
    points_mm = np.c_[x, y, np.ones_like(x)] @ np.linalg.inv(frame.K).T * z_mm[:, None]
    points_mm = points_mm @ _TO_MOVED_CAMERA[:3, :3].T + _TO_MOVED_CAMERA[:3, 3]
    pixels = project(points_mm, color_K).round().astype(int)
    inside = np.flatnonzero(((pixels >= 0) & (pixels < (width, height))).all(axis=1))
    far_first = inside[np.argsort(-points_mm[inside, 2])]
    color = np.full((height, width, 3), 128, np.uint8)
    color[pixels[far_first, 1], pixels[far_first, 0]] = colors.reshape(-1, 3)[far_first]
    return replace(frame, color=color, color_K=color_K, depth_to_color=_TO_MOVED_CAMERA)


def moved_color_camera(frames: list[Frame], new_tracker: NewTracker) -> dict[str, Any]:
    """Return how far the points move when the colour comes from `seen_from_aside`."""
    aligned, moved, gaps_mm, fused = new_tracker(), new_tracker(), [], 0
    for frame in frames:
        faces = metric_faces(aligned, frame)[:1] + metric_faces(moved, seen_from_aside(frame))[:1]
        if len(faces) == 2:
            gaps_mm.append(distances(*map(in_mm, faces)).mean())
            fused += faces[1].route == "fused"
    worst_mm = max(gaps_mm, default=None)
    return {"found": len(gaps_mm), "fused": fused, "gap_mm": mean(gaps_mm), "worst_mm": worst_mm}


def turned(frame: Frame, turns: int) -> Frame:
    """Return the frame after so many quarter turns of the camera. Its colour must be aligned."""
    assert frame.depth is not None and frame.K is not None
    (fx, _, cx), (_, fy, cy), _ = frame.K
    fx, fy = (fy, fx) if turns % 2 else (fx, fy)
    K = pinhole(fx, fy, *turned_pixel(cx, cy, frame.depth.shape, turns))
    color = None if frame.color is None else np.rot90(frame.color, turns)
    return replace(frame, depth=np.rot90(frame.depth, turns), color=color, K=K)


def turned_camera(frames: list[Frame], new_tracker: NewTracker) -> dict[str, Any]:
    """Return, for each quarter turn, when the face is found and how far its points move."""

    def follow(turns: int) -> dict[int, np.ndarray]:
        tracker, back = new_tracker(), QUARTER_TURNS[turns].T
        found = enumerate(metric_faces(tracker, turned(frame, turns)) for frame in frames)
        return {number: in_mm(faces[0]) @ back for number, faces in found if faces}

    upright, figures = follow(0), {}
    for turns in (1, 2, 3):
        found = follow(turns)
        gaps_mm = [distances(found[n], upright[n]).mean() for n in found.keys() & upright.keys()]
        figures[str(90 * turns)] = {
            "first_frame": min(found, default=None),
            "found": len(found),
            "gap_mm": mean(gaps_mm),
            "worst_gap_mm": max(gaps_mm, default=None),
        }
    return figures


def lights_off(frames: list[Frame], new_tracker: NewTracker) -> dict[str, Any]:
    """Return how far the points move in the first dark frame, with every fifth frame black."""
    lit, flickering, jumps_mm = new_tracker(), new_tracker(), []
    ids: set[int] = set()
    for number, frame in enumerate(frames, 1):
        is_dark = number % _DARK_EVERY_FRAMES == 0
        shown = replace(frame, color=np.zeros_like(frame.color)) if is_dark else frame
        faces = metric_faces(lit, frame)[:1] + metric_faces(flickering, shown)[:1]
        ids.update(face.id for face in faces[1:])
        if is_dark and len(faces) == 2:
            jumps_mm.append(distances(*map(in_mm, faces)).mean())
    worst_mm = max(jumps_mm, default=None)
    return {
        "found": len(jumps_mm),
        "ids": len(ids),
        "move_mm": mean(jumps_mm),
        "worst_mm": worst_mm,
    }
