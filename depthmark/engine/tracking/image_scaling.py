"""Gives a face that only an image shows well its distance and size, from the depth under it."""

import math

import numpy as np

from depthmark.engine.core.camera_model import IDENTITY, NO_DISTORTION, to_pixels
from depthmark.engine.core.route import SIZE_LIMITS
from depthmark.engine.core.types import DepthImage, Measurement
from depthmark.models.spec import INNER

RELIEF_RANGE_MM = 1500.0  # Up to here, every depth camera shows a face's relief.
_MIN_READINGS = 17
_MIN_RELIEF_FRACTION, _MAX_SCATTER_MM = 0.6, 8.0
_SHAPE_SIGMA_MM, _RANGE_SIGMA_FRACTION = 4.0, 0.004


def place_in_depth(
    by_image: Measurement, to_depth: np.ndarray, depth: DepthImage
) -> Measurement | None:
    """Slide an image's face along its rays onto the surface that depth shows.

    Return it in the depth camera's frame, or None if there is no surface there, or if the face
    would then be of no human size.
    """
    scale = 1.0
    for _ in range(3):  # Between two cameras, the pixels move as the face slides.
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
    """Return a face from `place_in_depth` as metric, or None if it is near and flat as a print."""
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
    on_head_mm = offsets_mm @ placed.pose[:3, :3].T * placed.next_view.head_scale
    points_mm = placed.points_mm - on_head_mm
    bias_mm = np.full_like(placed.sigma_mm, sigma_mm)
    return placed._replace(modality="color_scaled", points_mm=points_mm, bias_sigma_mm=bias_mm)


def has_surface_under(face: Measurement, depth: DepthImage) -> bool:
    """Return whether depth has enough readings under the face to say what is there."""
    return len(_surface_under(face, depth)[1]) >= _MIN_READINGS


def _surface_under(face: Measurement, depth: DepthImage) -> tuple[np.ndarray, np.ndarray]:
    """Return the face's inner points that are in sight and have a reading, and those readings."""
    points_mm = face.points_mm[INNER][face.visible[INNER] & (face.points_mm[INNER, 2] > 0)]
    pixels = to_pixels(points_mm, IDENTITY, depth.K, NO_DISTORTION).round()
    inside = ((pixels >= 0) & (pixels < depth.readings.shape[::-1])).all(axis=1)
    columns, rows = pixels[inside].astype(int).T
    measured_mm = depth.readings[rows, columns] * float(depth.mm_per_unit)
    has_reading = np.isfinite(measured_mm) & (measured_mm > 0)
    return points_mm[inside][has_reading], measured_mm[has_reading]
