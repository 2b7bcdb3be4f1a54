"""The Lids and Asymmetry benchmarks on 300-W's test photos, scaled to an eye span of 90 mm."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker, distances, mean, slope, spaced
from depthmark.benchmarks.accuracy.real.photos import Photo, read_test_photos
from depthmark.benchmarks.accuracy.real.warps import Slide, lower_lid, pixel_grid, resample
from depthmark.benchmarks.accuracy.sides import asymmetry_slopes, eye_openings, side_differences
from depthmark.engine.tracker import Tracker
from depthmark.frame import Frame

_EYE_SPAN_MM, _SHUT_MM = 90.0, 2.0
_SEED = 20270110
_FRONTAL_RATIO = 0.6  # The nose's root is about as far from either outer eye corner.
# How far one mouth corner and one brow sink in mm, and what share of its eye one lid covers.
_CORNER_MM, _BROW_MM, _LID_FRACTION = (3, 9), (2, 6), (0.3, 1.0)
_CORNER_REACH_MM, _BROW_REACH_MM = (14, 14), (12, 22)
_LID_HELD_MM = 8.0  # A brow's slide fades to nothing over this distance above the lashes.
_INVERSE_STEPS = 30


def _photos(folder: Path) -> list[Photo]:
    return [photo for subset in read_test_photos(folder).values() for photo in subset]


def _px_per_mm(photo: Photo) -> float:
    return float(distances(photo.labels_px[36], photo.labels_px[45])) / _EYE_SPAN_MM


def _labelled_and_measured_mm(photos: list[Photo], tracker: Tracker) -> np.ndarray:
    """Return (2, N, 68, 2): the labels and the tracker's points, for the faces that it finds."""
    pairs = []
    for photo in photos:
        tracker.reset()
        if face := photo.among(tracker.process(Frame(color=photo.color)).faces):
            pairs.append(np.array([photo.labels_px, face.points_px]) / _px_per_mm(photo))
    return np.reshape(pairs, (-1, 2, 68, 2)).swapaxes(0, 1)


def lids(folder: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return how well the eyes' openings follow the labels, on at most `limit` of the photos."""
    photos = spaced(_photos(folder), limit)
    pairs_mm = _labelled_and_measured_mm(photos, new_tracker(mode="color"))
    labelled_mm, measured_mm = eye_openings(pairs_mm).reshape(2, -1)
    is_shut = labelled_mm < _SHUT_MM
    return {
        "photos": len(photos),
        "found": pairs_mm.shape[1] / len(photos),
        "slope": slope(labelled_mm, measured_mm),
        "shut_eyes": int(is_shut.sum()),
        "shut_excess_mm": mean((measured_mm - labelled_mm)[is_shut]),
    }


def _is_frontal(photo: Photo) -> bool:
    near, far = np.sort(distances(photo.labels_px[[36, 45]], photo.labels_px[27]))
    return bool(near > _FRONTAL_RATIO * far)


def _upright(photo: Photo) -> Photo:
    x, y = photo.labels_px[45] - photo.labels_px[36]
    turn = cv2.getRotationMatrix2D(photo.labels_px[30].tolist(), np.degrees(np.arctan2(y, x)), 1)
    size = photo.color.shape[1::-1]
    color = cv2.warpAffine(photo.color, turn, size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE)
    return Photo(color, photo.labels_px @ turn[:, :2].T + turn[:, 2])


def drooped(photo: Photo, rng: np.random.Generator) -> Photo:
    """Return the photo upright, with one side's brow, lid and mouth corner sunk, as in a palsy."""
    color, labels_px = photo = _upright(photo)
    px_per_mm, is_left = _px_per_mm(photo), rng.random() < 0.5
    brow, eye, corner = (24, np.r_[42:48], 54) if is_left else (19, np.r_[36:42], 48)
    brow_slide, corner_slide = (
        Slide(
            labels_px[point],
            np.array([0, rng.uniform(*range_mm) * px_per_mm]),
            (along_mm * px_per_mm, across_mm * px_per_mm),
        )
        for point, range_mm, (along_mm, across_mm) in (
            (brow, _BROW_MM, _BROW_REACH_MM),
            (corner, _CORNER_MM, _CORNER_REACH_MM),
        )
    )

    def shifts_px(pixels: np.ndarray) -> np.ndarray:
        above_mm = (labels_px[eye, 1].min() - pixels[..., 1:]) / px_per_mm
        free = (above_mm / _LID_HELD_MM).clip(0, 1)
        return free * brow_slide.shifts_px(pixels) + corner_slide.shifts_px(pixels)

    share, pixels = rng.uniform(*_LID_FRACTION), pixel_grid(color)
    sources_px = lower_lid(pixels - shifts_px(pixels), labels_px[eye], share, px_per_mm)
    lowered_px = labels_px.copy()
    lowered_px[eye[1:3]] += share * (labels_px[eye[[5, 4]]] - labels_px[eye[1:3]])
    moved_px = lowered_px.copy()
    for _ in range(_INVERSE_STEPS):  # Each label goes to the pixel that is taken from its place.
        moved_px += 0.5 * (lowered_px + shifts_px(moved_px) - moved_px)
    return Photo(resample(color, sources_px), moved_px)


def asymmetry(folder: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return Asymmetry's slopes on at most `limit` near-frontal photos, warped on one side."""
    rng, frontal = np.random.default_rng(_SEED), list(filter(_is_frontal, _photos(folder)))
    photos = [drooped(photo, rng) for photo in spaced(frontal, limit)]
    pairs_mm = _labelled_and_measured_mm(photos, new_tracker(mode="color"))
    found = {"photos": len(photos), "found": pairs_mm.shape[1] / max(len(photos), 1)}
    return found | asymmetry_slopes(*side_differences(pairs_mm))
