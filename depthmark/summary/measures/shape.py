"""Measures a face's shape as seen from the front: its resting asymmetry, and as Emotrics does.

Emotrics scales a photo by an assumed size of the iris. Here the points are in the head's frame and
in millimetres, so neither that size nor the head's pose matters. NaN marks a missing point.
"""

from math import atan2, degrees, hypot, nan, sqrt

import numpy as np

from depthmark.summary.figures import LOWER_LIDS, PARTS, SIDES, UPPER_LIDS, Estimate, Estimates

EYE_CORNERS = ([36, 39], [42, 45])
_BROWS = ([17, 18, 19, 20, 21], [22, 23, 24, 25, 26])
_UPPER_LIP_HALVES = ([48, 49, 50, 51], [54, 53, 52, 51])  # Each runs from its corner inwards.
_OUTER_LOWER_LIP = [59, 58, 57, 56, 55]
_INNER_UPPER_LIP, _INNER_LOWER_LIP = [60, 61, 62, 63, 64], [60, 67, 66, 65, 64]


def front_view(points_mm: np.ndarray, eyes_mm: np.ndarray) -> np.ndarray:
    """Return (P, 2) points with x to the subject's left and y up, from midway between the eyes.

    Args:
        points_mm: The (P, 3) points in the head's frame.
        eyes_mm: The (2, 3) centres of the right and the left eye, which set the horizontal.
    """
    right, left = eyes_mm[:, :2]
    x, y = (left - right) / max(np.linalg.norm(left - right), 1e-9)
    return (points_mm[:, :2] - (right + left) / 2) @ np.array([[x, y], [y, -x]])


def _height_on_line(points: np.ndarray, x: float) -> float:
    if not np.isfinite(points).all():
        return nan
    return float(np.interp(x, *points[np.argsort(points[:, 0])].T))


def _height_on_arch(points: np.ndarray, x: float) -> float:
    """Return the height at `x` of the parabola that fits a lid's or a brow's points."""
    if not np.isfinite(points + x).all():
        return nan
    across = points[:, 0] - np.clip(x, points[:, 0].min(), points[:, 0].max())
    return float(np.linalg.lstsq(np.vander(across, 3), points[:, 1], rcond=None)[0][-1])


def _between_two(value_mm: float, sigma_mm: np.ndarray) -> Estimate:
    """Return a length with the uncertainty of two independent points."""
    return Estimate(float(value_mm), sqrt(2) * float(sigma_mm.mean()))


def emotrics(
    front_mm: np.ndarray, sigma_mm: np.ndarray, eyes_mm: np.ndarray, has_irises: bool
) -> Estimates:
    """Return the six measures of Emotrics for each side.

    Args:
        front_mm: The (68, 2) points, from `front_view`.
        sigma_mm: Their (68,) standard deviations.
        eyes_mm: The (2, 2) centres of the eyes, in the same view.
        has_irises: Whether those are the irises. If not, there are no marginal reflex distances.
    """
    estimates: Estimates = {}
    lip_y = _height_on_line(front_mm[_OUTER_LOWER_LIP], 0)
    for side, name in enumerate(SIDES):
        eye_x, corners, lip = eyes_mm[side, 0], EYE_CORNERS[side], _UPPER_LIP_HALVES[side]
        arches = {"brow_height_mm": _BROWS[side]}
        if has_irises:
            arches |= {"mrd1_mm": UPPER_LIDS[side] + corners, "mrd2_mm": LOWER_LIDS[side] + corners}
        figures = {
            figure: _between_two(abs(_height_on_arch(front_mm[arch], eye_x)), sigma_mm[arch])
            for figure, arch in arches.items()
        }
        corner_x, corner_y = front_mm[lip[0]]
        length = _between_two(hypot(corner_x, corner_y - lip_y), sigma_mm[[lip[0], 57]])
        figures["commissure_excursion_mm"] = length
        figures["smile_angle_deg"] = Estimate(
            90 + degrees(atan2(corner_y - lip_y, abs(corner_x))),
            degrees(atan2(length.sd, length.value)),
        )
        if np.isfinite(from_corner_mm := np.hypot(*(front_mm[lip] - front_mm[lip[0]]).T)).all():
            x = float(np.interp(abs(corner_x) / 2, from_corner_mm, front_mm[lip, 0]))
            upper, lower = (
                _height_on_line(front_mm[line], x) for line in (_INNER_UPPER_LIP, _INNER_LOWER_LIP)
            )
            figures["dental_show_mm"] = _between_two(np.maximum(upper - lower, 0), sigma_mm[60:])
        estimates |= {f"{name}_{figure}": value for figure, value in figures.items()}
    return estimates


def resting_asymmetry(front_mm: np.ndarray, sigma_mm: np.ndarray) -> Estimates:
    """Return the left less the right side of a face at rest, from its (68, 2) `front_view`."""
    up_mm, estimates = front_mm[:, 1], {}
    for part in ("mouth_corner", "brow"):
        right, left = PARTS[part]
        difference_mm = up_mm[left].mean() - up_mm[right].mean()
        estimates[f"rest_{part}_asymmetry_mm"] = _between_two(difference_mm, sigma_mm[left + right])
    lids = np.array([UPPER_LIDS, LOWER_LIDS])
    right_mm, left_mm = np.subtract(*up_mm[lids].mean(axis=2))
    estimates["rest_eye_opening_asymmetry_mm"] = _between_two(left_mm - right_mm, sigma_mm[lids])
    estimates["rest_lip_deviation_mm"] = _between_two(front_mm[51, 0], sigma_mm[[51]])
    return estimates
