"""The colour networks' samples: a grey square around one face, labelled in crop coordinates."""

from pathlib import Path

import cv2
import numpy as np

from depthmark.datasets.w300 import read_grey, shrink
from depthmark.models.spec import EXPRESSIONS, IMAGE_MIDDLE_PX, IMAGE_PITCH_MM, NUM_LANDMARKS
from depthmark.synthetic.person import PersonRenderer, spread_mm

SPAN_MM = 280.0
PHOTO_PX, RENDER_PX = 256, 176


def blank_face_crop(side_px: int) -> np.ndarray:
    fields = [
        ("pixels", "u1", (side_px, side_px)),
        ("present", "?"),
        ("points", "f4", (NUM_LANDMARKS, 3)),
        ("visible", "?", NUM_LANDMARKS),
        ("axes", "f4", (2, 3)),
        ("origin", "f4", 3),
        ("expression", "f4", len(EXPRESSIONS)),
    ]
    face_crop = np.zeros((), np.dtype(fields, align=True))
    face_crop["axes"] = np.eye(2, 3)
    return face_crop


def to_face_crop_px(points: np.ndarray, side_px: int) -> np.ndarray:
    return points[..., :2] * (side_px / SPAN_MM) + (side_px - 1) / 2


def to_crop_px(points: np.ndarray) -> np.ndarray:
    return points[..., :2] / IMAGE_PITCH_MM + IMAGE_MIDDLE_PX


def cut_square(
    grey: np.ndarray, centre_px: np.ndarray, span_px: float, side_px: int
) -> tuple[np.ndarray, np.ndarray]:
    """The square, and its exact centre, which is moved a little so as not to interpolate twice."""
    zoom = side_px / span_px
    corner = np.round((centre_px + 0.5) * zoom - side_px / 2)
    move = np.c_[np.eye(2), -corner]
    square = cv2.warpAffine(
        shrink(grey, zoom), move, (side_px, side_px), borderMode=cv2.BORDER_REPLICATE
    )
    return square, (corner + side_px / 2) / zoom - 0.5


def fitted_vertices(people: PersonRenderer, fit: np.void) -> tuple[np.ndarray, np.ndarray]:
    """The photo's person at rest, and with its expression."""
    model = people.model
    at_rest = model.neutral + (fit["identity"] @ model.identity).reshape(-1, 3)
    return at_rest, at_rest + (fit["expression"] @ model.expression).reshape(-1, 3)


def photo_face_crop(
    people: PersonRenderer, photo: Path, labels_px: np.ndarray, fit: np.void
) -> tuple[np.ndarray, np.ndarray]:
    """The face crop, and the 3x4 that takes the fitted head's vertices to its crop coordinates."""
    at_rest = fitted_vertices(people, fit)[0][:NUM_LANDMARKS]
    size = spread_mm(at_rest) / spread_mm(people.model.neutral[:NUM_LANDMARKS])
    px_per_mm = fit["px_per_mm"] * size
    face_crop = blank_face_crop(PHOTO_PX)
    face_crop["pixels"], centre_px = cut_square(
        read_grey(photo), labels_px.mean(axis=0), SPAN_MM * px_per_mm, PHOTO_PX
    )
    relief_mm = fit["points_mm"][:, 2]
    shift = np.r_[(fit["shift_px"] - centre_px) / px_per_mm, -relief_mm.mean() / size]
    to_crop = np.c_[fit["rotation"] / size, shift]
    face_crop["points"] = np.c_[(labels_px - centre_px) / px_per_mm, relief_mm / size + shift[2]]
    face_crop["origin"] = to_crop @ np.r_[at_rest[[36, 45]].mean(axis=0), 1]
    face_crop["axes"], face_crop["expression"] = fit["rotation"].T[:2], fit["expression"]
    face_crop["present"] = face_crop["visible"] = True
    return face_crop, to_crop
