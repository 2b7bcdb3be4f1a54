"""Make a photo's pixels follow its moved points, with a piecewise affine warp."""

import cv2
import numpy as np
from scipy.spatial import Delaunay

from depthmark.models.spec import BROW_POINTS, EYE_POINTS
from depthmark.synthetic.canvas import Canvas
from depthmark.training.color.samples import PHOTO_PX, SPAN_MM, to_sample_px
from depthmark.training.color.variation.drawing import curve, head_down, head_rotation
from depthmark.training.color.variation.eyes import lid_curves

# This takes the five points of a lip's inner edge to 15 on the polynomial through them.
_LIP_KNOTS = np.array([0, 0.32, 0.5, 0.68, 1])
_LIP_CURVE = np.vander(np.linspace(0, 1, 15), 5) @ np.linalg.inv(np.vander(_LIP_KNOTS))
_LASH_LINE_MM, _HALF_BROW_MM = 1.6, 3.5
_BORDER_MM = np.array([(x, y) for x in (-1, 0, 1) for y in (-1, 0, 1) if x or y]) * SPAN_MM * 0.55
# In the head's frame, from the point between the eyes. No expression moves these.
_FOREHEAD_MM = np.array([(-68, -50, 35), (-35, -72, 5), (0, -76, -5), (35, -72, 5), (68, -50, 35)])
_PLANE_MM = 100.0  # The rasteriser draws in perspective, so the flat mesh needs some distance.


def lip_curves(points_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the inner edges of the upper and the lower lip, both from the right corner."""
    return _LIP_CURVE @ points_mm[60:65, :2], _LIP_CURVE @ points_mm[[60, 67, 66, 65, 64], :2]


def _control_points(sample: np.ndarray) -> np.ndarray:
    """Return the points that pin the warp. Rows beside the lids and brows keep them unstretched."""
    points_mm, down = sample["points"][:, :2], head_down(sample)
    rotation = head_rotation(sample)
    groups = [_BORDER_MM, (_FOREHEAD_MM @ rotation.T + sample["origin"])[:, :2]]
    groups += [points_mm[:17], points_mm[27:36], points_mm[48:60]]
    upper_lip, lower_lip = lip_curves(points_mm)
    groups += [upper_lip, lower_lip[1:-1]]
    for eye, brow in enumerate(BROW_POINTS):
        upper, lower = lid_curves(points_mm, eye)
        middle_mm = curve(points_mm[brow], 7)
        groups += [upper, lower[1:-1], upper - _LASH_LINE_MM * down, lower + _LASH_LINE_MM * down]
        groups += [middle_mm - _HALF_BROW_MM * down, middle_mm + 0.7 * _HALF_BROW_MM * down]
        groups.append(points_mm[EYE_POINTS[eye, [0, 3]]].mean(axis=0, keepdims=True) + 20 * down)
    return np.concatenate(groups)


def warp_to(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the source sample's pixels as float32, moved onto the target sample's points."""
    from_px, to_px = (to_sample_px(_control_points(each), PHOTO_PX) for each in (source, target))
    canvas = Canvas(np.eye(3), PHOTO_PX, PHOTO_PX, paints=2)
    canvas.mesh(
        np.eye(4),
        (np.c_[to_px, np.ones(len(to_px))] * _PLANE_MM).astype(np.float32),
        Delaunay(to_px).simplices,
        np.ones(1, np.uint8),
        from_px.astype(np.float32),
    )
    pixels = source["pixels"].astype(np.float32)
    return cv2.remap(pixels, canvas.paint, np.empty(0), cv2.INTER_CUBIC, None, cv2.BORDER_REPLICATE)
