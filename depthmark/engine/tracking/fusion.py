"""Joins what depth and an image say about one face. Only the 68 points cross between cameras."""

import math

import numpy as np

from depthmark.engine.core.camera_model import IDENTITY, NO_DISTORTION, to_pixels
from depthmark.engine.core.route import SIZE_LIMITS
from depthmark.engine.core.types import CameraImage, DepthImage, Measurement
from depthmark.engine.core.view import dot
from depthmark.engine.head_fit.blendshapes import IMAGE_FRACTIONS
from depthmark.models.spec import INNER, JAW, NUM_LANDMARKS
from depthmark.utils.compiled import compiled

_FIRST_INNER = JAW.stop
# Each person's offset between the routes strays this far from the constant one.
_DEFINITION_MM = 1.2
# Depth's sigma was learned on renders. On a real face it errs this much more across the surface,
# by an error that stays with the person. It also hardly sees a lid sink.
_LASTING_MM = 1.3
_UNSEEN_MM = np.zeros(NUM_LANDMARKS)
_UNSEEN_MM[[37, 38, 43, 44]] = 3.5
_PASSING_FRACTION = 0.5  # of depth's sigma, that `shape_filter` leaves to vary from frame to frame
_MAX_DISAGREEMENT_MM = 15.0

RELIEF_RANGE_MM = 1500.0  # up to here, every depth camera shows a face's relief
_MIN_READINGS = 17
_MIN_RELIEF_FRACTION, _MAX_SCATTER_MM = 0.6, 8.0
_SHAPE_SIGMA_MM, _RANGE_SIGMA_FRACTION = 4.0, 0.004


def fuse(
    by_depth: Measurement, by_image: Measurement, image: CameraImage, offsets_mm: np.ndarray
) -> Measurement | None:
    """`by_image` is in the image's own frame. None if the two cannot be of one face."""
    points_mm, bias_mm, disagreement_mm, gains = _combine(
        by_depth.points_mm,
        by_depth.sigma_mm,
        _on_head(offsets_mm, by_depth),
        by_image.points_mm,
        by_image.sigma_mm,
        by_depth.visible & by_image.visible,
        by_depth.pose,
        image.camera.from_depth,
        not image.is_infrared,
    )
    if not disagreement_mm < _MAX_DISAGREEMENT_MM:
        return None
    shares = IMAGE_FRACTIONS @ gains
    return by_depth._replace(
        modality="fused",
        score=max(by_depth.score, by_image.score),
        can_start_track=by_depth.can_start_track or by_image.can_start_track,
        points_mm=points_mm,
        bias_mm=bias_mm,
        lids_measured=(True, True),
        expression=by_depth.expression + shares * (by_image.expression - by_depth.expression),
    )


@compiled(error_model="numpy")
def _combine(
    points_mm: np.ndarray,
    sigma_mm: np.ndarray,
    offsets_mm: np.ndarray,
    seen_mm: np.ndarray,
    seen_sigma_mm: np.ndarray,
    visible: np.ndarray,
    pose: np.ndarray,
    to_image: np.ndarray,
    is_another_camera: bool,
) -> tuple[np.ndarray, np.ndarray, float, np.ndarray]:
    """Moves each point towards the ray that the image saw it on, by the two variances.

    Also gives the part of each move that mends a lasting error, the mean distance to the rays,
    and the image's share in each point.
    """
    misses_mm, bias_mm = np.zeros((2, NUM_LANDMARKS, 3))
    gains, passing_gains, sinking_gains = np.zeros((3, NUM_LANDMARKS))
    point, shift_mm, disagreement_mm = np.empty(3), np.zeros(3), 0.0
    for n in range(_FIRST_INNER, NUM_LANDMARKS):
        if not visible[n]:
            continue
        for i in range(3):
            point[i] = dot(to_image[i], points_mm[n]) + dot(to_image[i], offsets_mm[n])
            point[i] += to_image[i, 3]
        along = dot(point, seen_mm[n]) / dot(seen_mm[n], seen_mm[n])
        passing = (_PASSING_FRACTION * sigma_mm[n]) ** 2
        sinking = passing + _UNSEEN_MM[n] ** 2
        of_image = (seen_sigma_mm[n] * along) ** 2 + _DEFINITION_MM**2
        of_depth = sigma_mm[n] ** 2 + _UNSEEN_MM[n] ** 2 + _LASTING_MM**2
        gains[n] = of_depth / (of_depth + of_image)
        passing_gains[n] = passing / (passing + of_image)
        sinking_gains[n] = sinking / (sinking + of_image) - passing_gains[n]
        for i in range(3):
            misses_mm[n, i] = seen_mm[n, i] * along - point[i]
            shift_mm[i] += gains[n] * misses_mm[n, i]
        disagreement_mm += gains[n] * np.sqrt(dot(misses_mm[n], misses_mm[n]))
    total = gains.sum()
    fused_mm, miss_mm = points_mm.copy(), np.empty(3)
    for n in range(_FIRST_INNER, NUM_LANDMARKS):
        if is_another_camera:  # a shift of the whole face is then an error of calibration or timing
            for i in range(3):
                misses_mm[n, i] -= shift_mm[i] / total
        for i in range(3):
            miss_mm[i] = dot(to_image[:, i], misses_mm[n])
        sunk_mm = sinking_gains[n] * dot(pose[:, 1], miss_mm)
        for i in range(3):
            fused_mm[n, i] += gains[n] * miss_mm[i]
            bias_mm[n, i] = (gains[n] - passing_gains[n]) * miss_mm[i] - sunk_mm * pose[i, 1]
    return fused_mm, bias_mm, disagreement_mm / total, gains.astype(np.float32)


def place_in_depth(
    by_image: Measurement, to_depth: np.ndarray, depth: DepthImage
) -> Measurement | None:
    """Slides the face along its rays onto the surface that depth shows, in the depth's frame.

    None where there is no surface, or where the face would be of no human size.
    """
    scale = 1.0
    for _ in range(3):  # between two cameras, the pixels move as the face slides
        points_mm, measured_mm = _surface_under(by_image.moved(to_depth, scale), depth)
        if len(measured_mm) < _MIN_READINGS:
            return None
        scale *= float(np.median(measured_mm / points_mm[:, 2]))
    if not SIZE_LIMITS[0] <= by_image.next_view.head_scale * scale <= SIZE_LIMITS[1]:
        return None
    return by_image.moved(to_depth, scale)


def scale_by_depth(
    placed: Measurement, depth: DepthImage, offsets_mm: np.ndarray
) -> Measurement | None:
    """Makes a face that lies on depth metric, unless it is near and lacks a face's relief."""
    points_mm, measured_mm = _surface_under(placed, depth)
    if len(measured_mm) < _MIN_READINGS:
        return None
    scatter_mm = 1.5 * float(np.median(np.abs(measured_mm - points_mm[:, 2])))
    distance_mm = placed.centre_mm[2]
    if distance_mm < RELIEF_RANGE_MM:
        # Any plane is fitted by x/z and y/z alone, which leaves no share to the face's own z.
        terms = np.c_[points_mm[:, :2] / points_mm[:, 2:], points_mm[:, 2], np.ones(len(points_mm))]
        relief_share = np.linalg.lstsq(terms, measured_mm, rcond=None)[0][2]
        if relief_share < _MIN_RELIEF_FRACTION or scatter_mm > _MAX_SCATTER_MM:
            return None
    sigma_mm = math.hypot(_SHAPE_SIGMA_MM, scatter_mm, _RANGE_SIGMA_FRACTION * distance_mm)
    points_mm = placed.points_mm - _on_head(offsets_mm, placed)
    return placed._replace(modality="color_scaled", points_mm=points_mm, bias_sigma_mm=sigma_mm)


def _on_head(offsets_mm: np.ndarray, face: Measurement) -> np.ndarray:
    return offsets_mm @ face.pose[:3, :3].T * face.next_view.head_scale


def _surface_under(face: Measurement, depth: DepthImage) -> tuple[np.ndarray, np.ndarray]:
    """Those of its inner points that are in sight and have a reading, and the readings."""
    points_mm = face.points_mm[INNER][face.visible[INNER] & (face.points_mm[INNER, 2] > 0)]
    pixels = to_pixels(points_mm, IDENTITY, depth.K, NO_DISTORTION).round()
    inside = ((pixels >= 0) & (pixels < depth.readings.shape[::-1])).all(axis=1)
    columns, rows = pixels[inside].astype(int).T
    measured_mm = depth.readings[rows, columns] * float(depth.mm_per_unit)
    has_reading = np.isfinite(measured_mm) & (measured_mm > 0)
    return points_mm[inside][has_reading], measured_mm[has_reading]
