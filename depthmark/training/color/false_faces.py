"""Hard-negative mining: keep what half-trained networks take for faces in images that have none."""

import math
from itertools import islice
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator

from depthmark.engine.backends.select import ONNX
from depthmark.engine.color.detector import detect_faces
from depthmark.engine.color.forests import read_forests
from depthmark.engine.color.pyramid import FACE_MM
from depthmark.engine.color.route import ColorRoute
from depthmark.engine.core.batching import run
from depthmark.engine.core.camera_model import CameraModel
from depthmark.engine.core.route import STARTING_PASSES
from depthmark.engine.core.types import CameraImage
from depthmark.engine.core.view import CAMERA_DOWN, CropView, look_at
from depthmark.geometry import project, square_pinhole
from depthmark.models.spec import WEIGHTS_DIR
from depthmark.models.weight_files import locate
from depthmark.training.color.samples import SPAN_MM, blank_sample, cut_square
from depthmark.training.color.scenes import Gallery

_SEARCHED_PX, _SAMPLE_PX = 256, 176
_K = square_pinhole(4000, (_SEARCHED_PX - 1) / 2, (_SEARCHED_PX - 1) / 2)
_IMAGES, _DETECTIONS_EACH, _MIN_LOGIT = 3, 2, -4.0
_PART_OF_FACE_FRACTION = 0.15
_PART_OF_FACE_PX = 70  # In a photo's sample, anything narrower is an ear, an eye or a collar.


class FalseFaceMiner:
    """Searches a gallery's images as the engine does.

    Args:
        gallery: It gives the images.
        weights: A folder with the landmarker and the detector, which are all that runs.
    """

    def __init__(self, gallery: Gallery, weights: Path) -> None:
        self._gallery, self._detector = gallery, ONNX.load(locate(weights, "color_detector"))
        forests = read_forests(WEIGHTS_DIR / "forests.npz")
        self._route = ColorRoute(lambda n: ONNX.load(locate(weights, n)), forests, ["forests"])
        self._route.min_logit_for_eyes = math.inf

    def mine(self, rng: Generator) -> np.ndarray:
        """Return a sample of a face-like place that is no face."""
        if rng.random() < _PART_OF_FACE_FRACTION:
            image = self._gallery.pick("photos", rng)["pixels"]
            for view in self._detections(image):
                centre_px, span_px = _placement(view)
                # Only the middle is searched, since there may be bystanders at the sides.
                is_central = abs(centre_px[0] - len(image) / 2) < len(image) / 4
                if is_central and span_px * FACE_MM / SPAN_MM < _PART_OF_FACE_PX:
                    return _sample(image, view)
        # The landmarker re-centres on the most face-like view, so that is the one to learn from.
        found = []
        for _ in range(_IMAGES):
            image = cv2.convertScaleAbs(self._gallery.faceless(rng, _SEARCHED_PX))
            seen = CameraImage(cv2.cvtColor(image, cv2.COLOR_GRAY2RGB), CameraModel(_K))
            for view in self._detections(image)[:_DETECTIONS_EACH]:
                face = run(self._route.measure(seen, view, STARTING_PASSES))
                likeness = face.score - face.median_sigma_mm / 20
                found.append((likeness, image, face.next_view if face.can_keep_track else view))
        anywhere = (0.0, image, look_at(np.array([0, 0, 12_000.0]), CAMERA_DOWN, 1.0))
        return _sample(*max(found, key=lambda each: each[0], default=anywhere)[1:])

    def _detections(self, image: np.ndarray) -> list[CropView]:
        """Return a view of each of the detector's best guesses, the likeliest first."""
        views = []
        for _, x_px, y_px, width_px in islice(detect_faces(self._detector, image, _MIN_LOGIT), 8):
            ray = np.linalg.solve(_K, (x_px, y_px, 1))
            views.append(look_at(ray * (_K[0, 0] * FACE_MM / width_px), CAMERA_DOWN, 1.0))
        return views


def _placement(view: CropView) -> tuple[np.ndarray, float]:
    """Return the centre and the width of a view's sample, in the image's pixels."""
    return project(view.rotation[2], _K), SPAN_MM * _K[0, 0] * view.head_scale / view.distance_mm


def _sample(image: np.ndarray, view: CropView) -> np.ndarray:
    sample = blank_sample(_SAMPLE_PX)
    sample["pixels"] = cut_square(image, *_placement(view), _SAMPLE_PX)[0]
    sample["axes"] = view.rotation[:2]
    return sample
