"""Joins what depth and an image say about one face. Only the points cross between the cameras.

An image gives a ray through each point, and depth gives a place in space. So the image decides
across the line of sight and depth along it, each as far as its variance allows. Nothing here
remembers an earlier frame.
"""

from typing import Any

import numpy as np

from depthmark.engine.core.types import CameraImage, Measurement
from depthmark.engine.core.view import dot
from depthmark.engine.depth.uncertainty import BIAS_SIGMA_MM, REAL_FACE_SIGMA_MM, UNSEEN_SIGMA_MM
from depthmark.engine.head_fit.blendshapes import IMAGE_FRACTIONS
from depthmark.models.spec import JAW, NUM_LANDMARKS
from depthmark.utils.compiled import compiled

_FIRST_INNER, _FIRST_EYE, _FIRST_LIP = JAW.stop, 36, 48
_EYE_CORNERS = (36, 39, 42, 45)
# Each upper lid's point closes onto a point of the lower lid.
_UPPER_LIDS, _LOWER_LIDS = (37, 38, 43, 44), (41, 40, 47, 46)
# A ray errs by this much besides the network's sigma, since each person's offsets between the two
# routes' points differ from the constant ones. A second camera adds its calibration and timing.
_INFRARED_SIGMA_MM, _COLOR_SIGMA_MM = 0.6, 1.2
# Depth's error for the face as a whole, which a second camera cannot correct.
_SHIFT_SIGMA_MM = 1.0
# Depth's unseen movement counts for more in the gain than in the sigma. A full blink or brow raise
# is far out in its tail, and must still pass whole.
_UNSEEN_GAIN = 3.0
_LIP_SHIFT_WEIGHT = 0.3  # The twenty points of the lips are too close together to count fully.
_MAX_DISAGREEMENT_MM = 15.0


def fuse(
    by_depth: Measurement, by_image: Measurement, image: CameraImage, offsets_mm: np.ndarray
) -> Measurement | None:
    """Return one face from both routes' measurements, or None if they are not of the same face.

    Args:
        by_depth: The depth route's measurement.
        by_image: The colour route's measurement, in the frame of the image's camera.
        image: The image that it was taken from.
        offsets_mm: (68, 3), from the depth route's points to the colour route's, on the head.
    """
    disagreement_mm, lids_measured, points_mm, pose, sigma_mm, bias_sigma_mm, visible, *rest = (
        _fuse(
            (by_depth.points_mm, by_depth.sigma_mm, by_depth.visible, by_depth.expression),
            (by_image.points_mm, by_image.sigma_mm, by_image.visible, by_image.expression),
            by_image.eyes,
            by_depth.pose,
            by_depth.next_view.head_scale,
            offsets_mm,
            image.camera.from_depth,
            image.is_infrared,
            IMAGE_FRACTIONS,
        )
    )
    if not disagreement_mm < _MAX_DISAGREEMENT_MM:
        return None
    expression, iris_mm, gaze_by_eye = rest
    has_eyes = by_image.iris_mm is not None
    return by_depth._replace(
        modality="fused",
        score=max(by_depth.score, by_image.score),
        can_start_track=by_depth.can_start_track or by_image.can_start_track,
        points_mm=points_mm,
        sigma_mm=sigma_mm,
        visible=visible,
        pose=pose,
        expression=expression,
        bias_sigma_mm=bias_sigma_mm,
        lids_measured=lids_measured,
        iris_mm=iris_mm if has_eyes else None,
        gaze_by_eye=gaze_by_eye if has_eyes else None,
    )


@compiled(error_model="numpy")
def _fuse(
    by_depth: tuple[np.ndarray, ...],
    by_image: tuple[np.ndarray, ...],
    eyes: tuple[np.ndarray, np.ndarray],
    pose: np.ndarray,
    head_scale: float,
    offsets_mm: np.ndarray,
    to_image: np.ndarray,
    is_infrared: bool,
    image_fractions: np.ndarray,
) -> tuple[Any, ...]:
    """Return the mean distance of depth's points from their rays, and then the fused fields.

    Each route gives its (68, 3) points, their sigma, which are visible, and the expression.
    """
    depth_mm, depth_sigma_mm, visible, expression = by_depth
    seen_mm, seen_sigma_mm, seen_visible, seen_expression = by_image
    visible, sigma_mm = visible.copy(), depth_sigma_mm.copy()
    rays, misses_mm, scales = _rays(depth_mm, seen_mm, offsets_mm, pose, head_scale, to_image)
    ray_sigma_mm = _INFRARED_SIGMA_MM if is_infrared else _COLOR_SIGMA_MM

    # The whole face's shift is the misses' mean, weighted by inverse variance. That gives the lids
    # and the brows next to no say, so their movement cannot shift the other points.
    of_depth, of_image = np.empty(NUM_LANDMARKS), np.empty(NUM_LANDMARKS)
    shift_mm, total, disagreement_mm = np.zeros(3), 0.0, 0.0
    for n in range(NUM_LANDMARKS):
        of_depth[n] = depth_sigma_mm[n] ** 2 + REAL_FACE_SIGMA_MM**2
        of_image[n] = (seen_sigma_mm[n] * scales[n]) ** 2 + ray_sigma_mm**2
        visible[n] &= n < _FIRST_INNER or seen_visible[n]  # Hair or a flat mask hides it from both.
        if n >= _FIRST_INNER and visible[n]:
            weight = 1 / (of_depth[n] + of_image[n] + (_UNSEEN_GAIN * UNSEEN_SIGMA_MM[n]) ** 2)
            weight *= _LIP_SHIFT_WEIGHT if n >= _FIRST_LIP else 1.0
            total += weight
            disagreement_mm += weight * np.sqrt(dot(misses_mm[n], misses_mm[n]))
            for i in range(3):
                shift_mm[i] += weight * misses_mm[n, i]

    # Infrared shares depth's pixels, so its shift is depth's error. From a second camera it is more
    # likely an error of calibration or timing, and is dropped.
    points_mm, gains, dropped_mm = depth_mm.copy(), np.zeros(NUM_LANDMARKS), np.zeros(3)
    for i in range(3):
        shift_mm[i] /= total
        dropped_mm[i] = 0.0 if is_infrared else shift_mm[i]
    bias_sigma_mm = BIAS_SIGMA_MM.copy()
    for n in range(NUM_LANDMARKS):
        for i in range(3):
            points_mm[n, i] += shift_mm[i] - dropped_mm[i]
            misses_mm[n, i] -= shift_mm[i]
        if n < _FIRST_INNER or not visible[n]:  # An image's jaw line is the face's outline.
            continue
        unseen_mm = _unseen_movement_mm(depth_mm, n, pose)
        gains[n] = _update(points_mm[n], misses_mm[n], rays[n], unseen_mm, of_depth[n], of_image[n])
        passing = ((1 - gains[n]) * depth_sigma_mm[n]) ** 2
        passing += (gains[n] * seen_sigma_mm[n] * scales[n]) ** 2
        across = gains[n] * of_image[n] + (0.0 if is_infrared else _SHIFT_SIGMA_MM**2)
        sigma_mm[n] = np.sqrt(passing)
        bias_sigma_mm[n] = np.sqrt(max((of_depth[n] + 2 * across) / 3 - passing, 0.0))

    pose, expression = pose.copy(), expression.copy()
    for n in _EYE_CORNERS:  # The head's origin lies between the eyes' corners.
        for i in range(3):
            pose[i, 3] += (points_mm[n, i] - depth_mm[n, i]) / len(_EYE_CORNERS)
    for shape in range(len(expression)):
        share = 0.0
        for n in range(_FIRST_INNER, NUM_LANDMARKS):
            share += image_fractions[shape, n] * gains[n]
        expression[shape] += share * (seen_expression[shape] - expression[shape])
    iris_mm, gaze_by_eye = _eyes_in_depth(eyes[0], eyes[1], scales, dropped_mm, to_image)
    lids_measured = (
        visible[37] and visible[38] and visible[40] and visible[41],
        visible[43] and visible[44] and visible[46] and visible[47],
    )
    return (
        disagreement_mm / total, lids_measured, points_mm, pose, sigma_mm, bias_sigma_mm, visible,
        expression, iris_mm, gaze_by_eye,
    )  # fmt: skip


@compiled(error_model="numpy", no_cpython_wrapper=True)
def _rays(
    depth_mm: np.ndarray,
    seen_mm: np.ndarray,
    offsets_mm: np.ndarray,
    pose: np.ndarray,
    head_scale: float,
    to_image: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compare depth's points, moved by the offsets, with the rays that the image saw them on.

    Return each ray's direction and the shortest step onto it, both (68, 3) in the depth camera's
    frame, and the factor that takes each of the image's points to depth's distance.
    """
    rays, misses_mm = np.empty((NUM_LANDMARKS, 3)), np.empty((NUM_LANDMARKS, 3))
    scales, point_mm = np.empty(NUM_LANDMARKS), np.empty(3)
    for n in range(NUM_LANDMARKS):
        length_mm = np.sqrt(dot(seen_mm[n], seen_mm[n]))
        for i in range(3):  # This is from the image's camera, along the depth camera's axes.
            point_mm[i] = depth_mm[n, i] + dot(pose[i], offsets_mm[n]) * head_scale
            point_mm[i] += dot(to_image[:, i], to_image[:, 3])
            rays[n, i] = dot(to_image[:, i], seen_mm[n]) / length_mm
        along_mm = dot(point_mm, rays[n])
        scales[n] = along_mm / length_mm
        for i in range(3):
            misses_mm[n, i] = rays[n, i] * along_mm - point_mm[i]
    return rays, misses_mm, scales


@compiled(error_model="numpy", no_cpython_wrapper=True)
def _unseen_movement_mm(points_mm: np.ndarray, n: int, pose: np.ndarray) -> np.ndarray:
    """Return one deviation of the movement of point `n` that depth does not see, as a vector.

    It runs down the face. An upper lid's leans towards the lower lid, so that a shut eye closes
    along the ray too.
    """
    direction = np.empty(3)
    for i in range(3):
        direction[i] = pose[i, 1]
    for k, upper in enumerate(_UPPER_LIDS):
        if n == upper:
            for i in range(3):
                apart_mm = points_mm[_LOWER_LIDS[k], i] - points_mm[n, i]
                direction[i] += apart_mm / UNSEEN_SIGMA_MM[n]
    factor = _UNSEEN_GAIN * UNSEEN_SIGMA_MM[n] / np.sqrt(dot(direction, direction))
    for i in range(3):
        direction[i] *= factor
    return direction


@compiled(error_model="numpy", no_cpython_wrapper=True)
def _update(
    point_mm: np.ndarray,
    miss_mm: np.ndarray,
    ray: np.ndarray,
    unseen_mm: np.ndarray,
    of_depth: float,
    of_image: float,
) -> float:
    """Move a point towards its ray in place, by a Kalman update, and return the largest gain.

    The point's covariance is `of_depth` along each axis, plus the outer product of `unseen_mm`.
    The ray's variance is `of_image`, and it says nothing along itself.
    """
    miss_along_mm, unseen_along_mm = dot(miss_mm, ray), dot(unseen_mm, ray)
    of_unseen, of_both = dot(unseen_mm, unseen_mm) - unseen_along_mm**2, of_depth + of_image
    unseen = (dot(unseen_mm, miss_mm) - unseen_along_mm * miss_along_mm) / (of_both + of_unseen)
    for i in range(3):
        left_mm = miss_mm[i] - ray[i] * miss_along_mm
        left_mm -= unseen * (unseen_mm[i] - ray[i] * unseen_along_mm)
        point_mm[i] += unseen * unseen_mm[i] + of_depth / of_both * left_mm
    return (of_depth + of_unseen) / (of_both + of_unseen)


@compiled(no_cpython_wrapper=True)
def _eyes_in_depth(
    seen_mm: np.ndarray,
    seen_gaze: np.ndarray,
    scales: np.ndarray,
    dropped_mm: np.ndarray,
    to_image: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the irises and the gaze in the depth camera's frame, each iris as far as its lids."""
    iris_mm, gaze_by_eye = np.empty((2, 3)), np.empty((2, 3))
    for eye in range(2):
        scale = 0.0
        for n in range(_FIRST_EYE + 6 * eye, _FIRST_EYE + 6 * eye + 6):
            scale += scales[n] / 6
        for i in range(3):
            iris_mm[eye, i] = dot(to_image[:, i], seen_mm[eye]) * scale - dropped_mm[i]
            iris_mm[eye, i] -= dot(to_image[:, i], to_image[:, 3])
            gaze_by_eye[eye, i] = dot(to_image[:, i], seen_gaze[eye])
    return iris_mm, gaze_by_eye
