"""Paints lips, eyes and brows on bare skin, as on a doll."""

from typing import NamedTuple

import cv2
import numpy as np

type Color = tuple[float, ...]  # It has one channel or three.

IRIS_REACH_MM = 10.5  # The iris is this far from the point that the eyeball turns about.
_SUBPIXEL_BITS = 4


class MakeUp(NamedTuple):
    """The colours and sizes of the painted features. `iris_mm` is a radius."""

    lips: Color
    mouth: Color
    whites: Color
    irises: Color
    brows: Color
    iris_mm: float = 5.5
    brow_mm: float = 4.0


def paint_face(
    skin: np.ndarray,
    points_px: np.ndarray,
    px_per_mm: float,
    make_up: MakeUp,
    irises_px: np.ndarray | None = None,
) -> None:
    """Paint the features at the 68 `points_px` onto a uint8 image, in place.

    Without the (2, 2) `irises_px`, each iris lies in the middle of its eye's opening.
    """
    points = np.round(points_px * 2**_SUBPIXEL_BITS).astype(np.int32)
    style = (cv2.LINE_AA, _SUBPIXEL_BITS)
    cv2.fillPoly(skin, [points[48:60]], make_up.lips, *style)
    cv2.fillPoly(skin, [points[60:68]], make_up.mouth, *style)
    eyes, brows = points[36:48].reshape(2, 6, 2), points[17:27].reshape(2, 5, 2)
    irises = eyes.mean(axis=1) if irises_px is None else irises_px * 2**_SUBPIXEL_BITS
    for eye, brow, iris in zip(eyes, brows, irises, strict=True):
        ball, opening = np.full_like(skin, make_up.whites), np.zeros(skin.shape[:2], np.uint8)
        centre = iris.astype(int).tolist()
        for share, color in ((1, make_up.irises), (0.4, make_up.mouth)):
            radius = round(share * make_up.iris_mm * px_per_mm * 2**_SUBPIXEL_BITS)
            cv2.circle(ball, centre, radius, color, -1, *style)
        cv2.fillPoly(opening, [eye], (1,), cv2.LINE_8, _SUBPIXEL_BITS)
        cv2.copyTo(ball, opening, skin)
        for line, width_mm in ((eye[:4], 1.0), (brow, make_up.brow_mm)):
            width_px = max(round(width_mm * px_per_mm), 1)
            cv2.polylines(skin, [line], False, make_up.brows, width_px, *style)
