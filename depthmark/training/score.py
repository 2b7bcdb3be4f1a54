"""Calibrates `Face.score`. Run it whenever the shipped weights change; it takes about a minute.

python -m depthmark.training.score ICT-FaceKit free-faces

It tracks new renders, and the photos of the validation people that have their authors' points. Most
are first blurred, darkened, shrunk or covered. A logistic regression for each modality then gives
the probability that a face's points are good, from what `engine.tracking.quality` reads off it.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import typer
from numpy.random import Generator
from sklearn.linear_model import LogisticRegression

from depthmark.capture.readers.image_file import read_image
from depthmark.datasets.free_faces import portraits, read_templates
from depthmark.engine.backends.select import ONNX
from depthmark.engine.core.batching import run
from depthmark.engine.preprocess import Preprocessor
from depthmark.engine.tracking import quality
from depthmark.engine.tracking.estimator import FaceEstimator
from depthmark.engine.tracking.tracks import TrackManager
from depthmark.errors import DepthmarkError
from depthmark.frame import Frame
from depthmark.geometry import project, square_pinhole
from depthmark.models.spec import INNER, NUM_LANDMARKS
from depthmark.models.weight_files import route_folders, weights_hash
from depthmark.synthetic import scene
from depthmark.synthetic.canvas import Canvas
from depthmark.synthetic.person import PersonRenderer, load_people
from depthmark.synthetic.sensor_noise import smooth_noise
from depthmark.synthetic.sequences import photograph
from depthmark.training.color.labels.templates import from_template
from depthmark.training.depth import scenes

_SEED, _RENDERS, _PHOTOS = 1, 900, 900
_FIELD_MM, _OTHER_FACE_MM = 420, 40.0
_DEGRADED_FRACTION = 0.4  # This is the chance of each kind of harm to an image.


class Example(NamedTuple):
    """A frame with the true pixels of one face, and the size of a pixel on an average head."""

    frame: Frame
    true_px: np.ndarray
    mm_per_px: float


def _degraded(color: np.ndarray, mm_per_px: float, rng: Generator) -> np.ndarray:
    """Return the image, perhaps blurred, with less resolution, or darker and noisy."""
    image: np.ndarray = color.astype(np.float32)
    size = color.shape[1::-1]
    if rng.random() < _DEGRADED_FRACTION:
        across_px, down_px = rng.uniform(0.3, 7, 2) / mm_per_px
        image = cv2.GaussianBlur(image, (0, 0), across_px, sigmaY=down_px)
    if rng.random() < _DEGRADED_FRACTION:
        zoom = min(mm_per_px / rng.uniform(2, 7), 1)
        small = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        image = cv2.resize(small, size)
    if rng.random() < _DEGRADED_FRACTION:
        noise = rng.standard_normal((*image.shape[:2], 1), np.float32) * rng.uniform(1, 5)
        image = image * scene.log_uniform(rng, 0.03, 0.5) + noise
    return image.clip(0, 255).astype(np.uint8)


def _renders(people: PersonRenderer, rng: Generator) -> Iterator[Example]:
    while True:
        sensor, size = scenes.training_sensor(rng), scene.random_size(rng)
        centre_mm = np.array([0, 0, scene.log_uniform(rng, 300, 1800)])
        focal_px = min(sensor.focal_px, centre_mm[2] / 1.6)
        side_px = max(round(_FIELD_MM * focal_px / centre_mm[2]), 96)
        canvas = Canvas(square_pinhole(focal_px, side_px / 2, side_px / 2), side_px, side_px)
        subject = scenes.random_subject(rng, centre_mm, size)
        truth = scenes.draw_subject(canvas, people, rng, subject)[0]
        mm_per_px = centre_mm[2] / focal_px / truth.size
        color = _degraded(photograph(canvas, truth), mm_per_px, rng)
        depth_mm = scenes.sense(canvas, sensor, rng)
        frame = Frame(depth=depth_mm, depth_scale=0.001, K=canvas.K, color=color)
        yield Example(frame, project(truth.points_mm, canvas.K), mm_per_px)


def _photos(folder: Path, rng: Generator) -> Iterator[Example]:
    templates = read_templates(folder)
    paths = [path for path in portraits(folder, "validation") if path in templates]
    if not paths:
        raise DepthmarkError(f"{folder}: no photo of the validation people has points")
    labelled = [(read_image(path), from_template(templates[path])) for path in paths]
    while True:
        color, true_px = labelled[rng.integers(len(labelled))]
        color = color.copy()
        mm_per_px = float(quality.AVERAGE_EYE_SPAN_MM / np.linalg.norm(true_px[36] - true_px[45]))
        if rng.random() < _DEGRADED_FRACTION:
            centre_px = true_px[rng.integers(NUM_LANDMARKS)]
            sides_px = rng.uniform(40, 170, 2) / mm_per_px
            box = (centre_px, sides_px.tolist(), rng.uniform(0, 180))
            is_covered = cv2.ellipse(np.zeros(color.shape[:2], np.uint8), box, 1, -1) > 0
            cover = smooth_noise(rng, is_covered.shape, rng.uniform(2, 15)) * rng.uniform(0, 40)
            color[is_covered] = (cover[is_covered, None] + rng.uniform(30, 220)).clip(0, 255)
        frame = Frame(color=_degraded(color, mm_per_px, rng))
        yield Example(frame, true_px[:NUM_LANDMARKS], mm_per_px)


def _measure(
    estimator: FaceEstimator, mode: str, example: Example
) -> Iterator[tuple[str, tuple[float, float], np.ndarray]]:
    """Yield the modality, features and (51, 2) errors in mm, as a still and as a tracked frame."""
    tracks, prepared = TrackManager(estimator, 1), Preprocessor(mode).prepare(example.frame)
    for _ in range(2):
        run(tracks.update(prepared.sensors, 0.03))
        if not (found := tracks.assign_ids(count())):
            return
        face = found[0].latest
        errors_px = project(face.points_mm, prepared.camera.K) - example.true_px
        errors_mm = errors_px[INNER] * example.mm_per_px
        if np.linalg.norm(errors_mm, axis=1).mean() < _OTHER_FACE_MM:
            yield face.modality, quality.score_features(face, prepared.sensors)[1:], errors_mm


def calibrate(head_model: Path, photos: Path) -> dict[str, list[float]]:
    """Return the constant and the two slopes of each modality's logit, for the shipped weights."""
    rng, estimator = np.random.default_rng(_SEED), FaceEstimator(route_folders(None), ONNX.load)
    rows: dict[str, list[tuple[float, ...]]] = defaultdict(list)
    for example in islice(_renders(load_people(head_model), rng), _RENDERS):
        for mode in ("depth", "fused"):
            for modality, features, errors_mm in _measure(estimator, mode, example):
                if modality == mode:
                    rows[mode].append((*features, np.linalg.norm(errors_mm, axis=1).mean()))
    examples = islice(_photos(photos, rng), _PHOTOS)
    _, features, errors_mm = zip(
        *(row for example in examples for row in _measure(estimator, "color", example)), strict=True
    )
    # The labels define the points a little differently, which is no error of one face.
    lengths_mm = np.linalg.norm(errors_mm - np.median(errors_mm, axis=0), axis=2)
    rows["color"] = np.c_[features, lengths_mm.mean(axis=1)].tolist()
    return {modality: fit_logit(np.array(its_rows)) for modality, its_rows in rows.items()}


def fit_logit(rows: np.ndarray) -> list[float]:
    """Fit rows of log sigma, hidden fraction and error. Hiding points may never raise the score."""
    is_good = rows[:, 2] < quality.GOOD_WITHIN_MM
    model = LogisticRegression(alpha=0.01).fit(rows[:, :2], is_good)
    if model.coef_[0, 1] > 0:
        model.fit(rows[:, :2] * (1, 0), is_good)
    return np.r_[model.intercept_, model.coef_[0]].round(3).tolist()


def write_calibration(head_model: Path, photos: Path) -> None:
    """Calibrate the score for the shipped weights, and replace the score.json beside them."""
    calibration = {
        "version": 1,
        "weights": weights_hash(route_folders(None)),
        "coefficients": calibrate(head_model, photos),
    }
    quality.SCORE_FILE.write_text(json.dumps(calibration, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    typer.run(write_calibration)
