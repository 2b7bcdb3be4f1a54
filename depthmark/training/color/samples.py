"""The colour networks' samples: a grey square around one face, labelled in crop coordinates."""

import cv2
import numpy as np

from depthmark.datasets.w300 import shrink
from depthmark.models.spec import EXPRESSIONS, IMAGE_MIDDLE_PX, IMAGE_PITCH_MM, NUM_LANDMARKS
from depthmark.synthetic.person import PersonRenderer

SPAN_MM = 280.0
PHOTO_PX = 256


def blank_sample(side_px: int) -> np.ndarray:
    """Return a sample of no face. A weight says how far its iris or gaze labels can be trusted."""
    fields = [
        ("pixels", "u1", (side_px, side_px)),
        ("present", "?"),
        ("points", "f4", (NUM_LANDMARKS, 3)),
        ("visible", "?", NUM_LANDMARKS),
        ("axes", "f4", (2, 3)),
        ("origin", "f4", 3),
        ("expression", "f4", len(EXPRESSIONS)),
        ("irises", "f4", (2, 2)),
        ("iris_weight", "f4"),
        ("gaze", "f4", (2, 3)),
        ("gaze_weight", "f4"),
    ]
    sample = np.zeros((), np.dtype(fields, align=True))
    sample["axes"] = np.eye(2, 3)
    return sample


def to_sample_px(points: np.ndarray, side_px: int) -> np.ndarray:
    """Convert crop coordinates to the pixels of a sample."""
    return points[..., :2] * (side_px / SPAN_MM) + (side_px - 1) / 2


def to_crop_px(points: np.ndarray) -> np.ndarray:
    """Convert crop coordinates to the pixels of the landmarker's crop."""
    return points[..., :2] / IMAGE_PITCH_MM + IMAGE_MIDDLE_PX


def cut_square(
    grey: np.ndarray, centre_px: np.ndarray, span_px: float, side_px: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a square of the image, and its centre, which moves so as to interpolate once."""
    zoom = side_px / span_px
    corner = np.round((centre_px + 0.5) * zoom - side_px / 2)
    move = np.c_[np.eye(2), -corner]
    square = cv2.warpAffine(
        shrink(grey, zoom), move, (side_px, side_px), borderMode=cv2.BORDER_REPLICATE
    )
    return square, (corner + side_px / 2) / zoom - 0.5


def fitted_vertices(people: PersonRenderer, fit: np.void) -> tuple[np.ndarray, np.ndarray]:
    """Return the head that was fitted to a photo, at rest and with its expression."""
    model = people.model
    at_rest = model.neutral + (fit["identity"] @ model.identity).reshape(-1, 3)
    return at_rest, at_rest + (fit["expression"] @ model.expression).reshape(-1, 3)


def warp_crop(
    sample: np.void, linear: np.ndarray, centre_mm: np.ndarray, side_px: int, pitch_mm: float
) -> np.ndarray:
    """Cut a square in which the sample's point p lies at `linear` @ (p - `centre_mm`)."""
    (a, b), (c, d) = linear.tolist()
    sample_px = len(sample["pixels"])
    back = np.array([[d, -b], [-c, a]]) * (pitch_mm * sample_px / SPAN_MM / (a * d - b * c))
    corner_px = to_sample_px(centre_mm, sample_px) - (back[:, 0] + back[:, 1]) * ((side_px - 1) / 2)
    return cv2.warpAffine(
        sample["pixels"],
        np.concatenate([back, corner_px[:, None]], axis=1),
        (side_px, side_px),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
