"""The benchmarks on faces that are hard to find: in masks, in profile, and cut by the frame."""

from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.benchmarks.accuracy.common import NewTracker, distances, mean, spaced
from depthmark.benchmarks.accuracy.real.photos import Photo, read_test_photos
from depthmark.capture.readers.image_file import read_image
from depthmark.capture.sources import open_source
from depthmark.datasets.free_faces import is_profile, portraits
from depthmark.engine.tracker import Tracker
from depthmark.errors import DepthmarkError
from depthmark.face import Face
from depthmark.frame import Frame
from depthmark.geometry import angles_from_rotation
from depthmark.names import GROUPS

_MASK_SEED = 20270107
_MAX_VISIBLE_MOUTH_POINTS = 2  # A mouth counts as hidden with no more of its 20 points visible.
_MIN_PROFILE_YAW_DEG = 45
_CUT_FRAMES, _CUT_FRACTIONS = 6, (0.2, 0.35, 0.5)
_CUT_COUNTS = (
    "cuts",
    "found",
    "outside",
    "outside_but_visible",
    "inside_and_visible_before",
    "still_visible",
)
_SUBPIXELS = 16


def _still(tracker: Tracker, frame: Frame) -> list[Face]:
    tracker.reset()
    return tracker.process(frame).faces


def wearing_mask(photo: Photo, rng: Generator) -> np.ndarray:
    """Return the photo with a boat-shaped respirator drawn on, of a kind that no training has.

    It has three flat panels with rows of welds between them, and may have spots and a valve.
    """
    points = photo.labels_px
    down, px_per_mm = points[8] - points[27], distances(points[27], points[8]) / 115
    right, left = (points[2] + points[3]) / 2, (points[13] + points[14]) / 2
    rim = [points[[2, 41]].mean(axis=0) + down * 0.08, points[[28, 29]].mean(axis=0)]
    rim.append(points[[14, 46]].mean(axis=0) + down * 0.08)
    upper = [points[2], points[30] + down * 0.02, points[14]]
    lower = [points[4], points[[57, 8]].mean(axis=0), points[12]]
    jaw = points[12:3:-1] + down * 0.04
    panels = ([*upper, *rim[::-1]], [right, *upper, left, *lower[::-1]], [*lower, *jaw])

    def fixed(points_px: Any) -> np.ndarray:
        return np.round(np.array(points_px) * _SUBPIXELS).astype(np.int32)

    def dot(centre_px: np.ndarray, radius_mm: float, color: np.ndarray) -> None:
        radius = round(radius_mm * px_per_mm * _SUBPIXELS)
        cv2.circle(cloth, fixed(centre_px).tolist(), radius, color.tolist(), -1, cv2.LINE_AA, 4)

    color = rng.choice([235, 235, 150, 45]) * rng.uniform(0.75, 1, 3)
    cloth, cover = np.full_like(photo.color, color), np.zeros(photo.color.shape[:2], np.uint8)
    for panel, shade in zip(panels, (1.08, 1.0, 0.72), strict=True):
        cv2.fillPoly(cloth, [fixed(panel)], (color * shade).tolist(), cv2.LINE_AA, 4)
    outline = cv2.convexHull(fixed([point for panel in panels for point in panel]))
    cv2.fillPoly(cover, [outline], 255, cv2.LINE_AA, 4)
    if rng.random() < 0.3:
        for spot_mm in rng.uniform(-80, 80, (70, 2)):
            dot(points[62] + spot_mm * px_per_mm, 3, 255 - color)
    for (start, middle, end), along in product((upper, lower), np.linspace(0, 1, 12)):
        for side in (start, end):
            dot(middle + (side - middle) * along, 1, color * 0.7)
    if rng.random() < 0.3:
        dot((points[54] * 3 + left) / 4, 14, color * 0.6)
        dot((points[54] * 3 + left) / 4, 9, color * 0.9)
    # The mask takes the light and shade of the face under it.
    light = cv2.GaussianBlur(photo.color.mean(axis=2), (0, 0), 25 * px_per_mm) + 1
    light = (light / light[cover > 0].mean())[..., None] ** 0.6
    alpha = cover[..., None] / 255
    return (photo.color * (1 - alpha) + (cloth * light).clip(0, 255) * alpha).astype(np.uint8)


def masks(folder: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return how many of 300-W's test faces are found in a mask, and have the mouth hidden."""
    tracker, rng = new_tracker(mode="color"), np.random.default_rng(_MASK_SEED)
    photos = spaced([p for subset in read_test_photos(folder).values() for p in subset], limit)
    faces = [p.among(_still(tracker, Frame(color=wearing_mask(p, rng)))) for p in photos]
    found = [face.visible for face in faces if face]
    return {
        "photos": len(photos),
        "found": len(found) / len(photos),
        "mouth_hidden": mean(
            [v[GROUPS["mouth"]].sum() <= _MAX_VISIBLE_MOUTH_POINTS for v in found]
        ),
        "eye_points_visible": mean([visible[GROUPS["eyes"]].mean() for visible in found]),
    }


def profiles(folder: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return how many profiles of the held-out London people give one face, turned aside."""
    paths = spaced(list(filter(is_profile, portraits(folder, "test", "london"))), limit)
    if not paths:
        raise DepthmarkError(f"{folder}: there are no profiles in its london folder")
    tracker, found = new_tracker(mode="color"), []
    for path in paths:
        faces = _still(tracker, Frame(color=read_image(path)))
        yaws_deg = [abs(angles_from_rotation(face.pose.matrix[:3, :3])[0]) for face in faces]
        found.append(len(faces) == 1 and yaws_deg[0] > _MIN_PROFILE_YAW_DEG)
    return {"photos": len(paths), "found": mean(found)}


def cut_frame(frame: Frame, low_px: np.ndarray, high_px: np.ndarray) -> Frame:
    """Return the part of a frame with aligned colour from pixel `low_px` up to `high_px`."""
    assert frame.depth is not None and frame.color is not None and frame.K is not None
    window, K = np.s_[low_px[1] : high_px[1], low_px[0] : high_px[0]], frame.K.copy()
    K[:2, 2] -= low_px
    return replace(frame, depth=frame.depth[window].copy(), color=frame.color[window].copy(), K=K)


def cut_faces(folder: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return, for each mode, how `visible` fares as each edge of the frame cuts the mannequin."""
    frames = spaced(list(open_source(folder / "mannequin.npz")), limit or _CUT_FRAMES)
    return {
        mode: _score_cuts(frames, new_tracker(mode=mode)) for mode in ("auto", "depth", "color")
    }


def _score_cuts(frames: list[Frame], tracker: Tracker) -> dict[str, int]:
    counts = Counter(dict.fromkeys(_CUT_COUNTS, 0))
    for frame in frames:
        assert frame.color is not None
        for whole, axis, side, fraction in product(
            _still(tracker, frame), (0, 1), (0, 1), _CUT_FRACTIONS
        ):
            corners_px = np.array([(0, 0), frame.color.shape[1::-1]])
            along_px = whole.points_px[:, axis]
            corners_px[side, axis] = along_px.min() + np.ptp(along_px) * abs(side - fraction)
            low_px, high_px = corners_px
            counts["cuts"] += 1
            for face in _still(tracker, cut_frame(frame, low_px, high_px)):
                # A point is outside if it is reported there, or lay there in the whole frame.
                places_px = np.array([face.points_px + low_px, whole.points_px])
                is_outside = ((places_px < low_px) | (places_px > high_px - 1)).any(axis=(0, 2))
                counts["found"] += 1
                counts["outside"] += int(is_outside.sum())
                counts["outside_but_visible"] += int((is_outside & face.visible).sum())
                counts["inside_and_visible_before"] += int((~is_outside & whole.visible).sum())
                counts["still_visible"] += int((~is_outside & whole.visible & face.visible).sum())
    return dict(counts)
