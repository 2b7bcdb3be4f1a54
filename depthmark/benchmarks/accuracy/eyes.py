"""The benchmarks of the irises and the gaze, on the people whom training leaves out."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker, distances, mean, spaced
from depthmark.capture.readers.image_file import read_image
from depthmark.datasets import free_faces
from depthmark.engine.core.view import CAMERA_DOWN, look_at
from depthmark.engine.tracker import Tracker
from depthmark.errors import DepthmarkError, requires_extra
from depthmark.face import Face
from depthmark.frame import Frame
from depthmark.geometry import square_pinhole
from depthmark.models.spec import EYE_POINTS
from depthmark.synthetic.person import load_people

_EYE_SPAN_MM = 90.0
_TEMPLATE_OUTER_CORNERS = (18, 27)
_PORTRAIT_FOCAL_WIDTHS = 3.0  # Portraits are taken with long lenses.
_RENDER_SEED, _RENDERS = 20270108, 1000  # The seed is far from any training seed.
_MAX_GAZE_DEG, _MIN_OPENING_MM = 30.0, 4.0


def _angle_deg(direction: np.ndarray, other: np.ndarray) -> float:
    return float(
        np.degrees(np.arctan2(np.linalg.norm(np.cross(direction, other)), direction @ other))
    )


def _face_in(tracker: Tracker, color: np.ndarray) -> tuple[Face | None, np.ndarray]:
    """Return a portrait's face, if it is found, and the intrinsics that were assumed."""
    height, width = color.shape[:2]
    K = square_pinhole(_PORTRAIT_FOCAL_WIDTHS * width, (width - 1) / 2, (height - 1) / 2)
    tracker.reset()
    faces = tracker.process(Frame(color=color, K=K)).faces
    return max(faces, key=lambda face: np.ptp(face.points_px[:, 1]), default=None), K


def _ray(pixel: np.ndarray, K: np.ndarray) -> np.ndarray:
    return np.linalg.solve(K, np.r_[pixel, 1.0])


def _irises(tracker: Tracker, templates: dict[Path, np.ndarray]) -> dict[str, Any]:
    """Compare the iris centres with the pupils that the set's authors placed."""
    errors_mm = []
    for photo, template_px in templates.items():
        face = _face_in(tracker, read_image(photo))[0]
        if face is not None and face.iris_px is not None:
            mm_per_px = _EYE_SPAN_MM / distances(*template_px[list(_TEMPLATE_OUTER_CORNERS)])
            misses_px = distances(face.iris_px, template_px[free_faces.TEMPLATE_PUPILS])
            errors_mm += list(misses_px[np.isfinite(misses_px)] * mm_per_px)
    return {"eyes": 2 * len(templates), "found": len(errors_mm), "error_mm": mean(errors_mm)}


def _into_the_lens(tracker: Tracker, photos: list[Path]) -> dict[str, Any]:
    """Return how far the gaze, and the head's own direction, pass by the camera."""
    gaze_deg, head_deg = [], []
    for photo in photos:
        face, K = _face_in(tracker, read_image(photo))
        if face is not None and face.gaze is not None and np.isfinite(face.gaze).all():
            to_camera = -_ray(face.points_px[EYE_POINTS.ravel()].mean(axis=0), K)
            gaze_deg.append(_angle_deg(face.gaze, to_camera))
            head_deg.append(_angle_deg(-face.pose.matrix[:3, 2], to_camera))
    found = {"photos": len(photos), "found": len(gaze_deg)}
    return found | {"gaze_deg": mean(gaze_deg), "head_deg": mean(head_deg)}


def _rendered_gaze(
    tracker: Tracker, folder: Path, templates: dict[Path, np.ndarray], head_model: Path, count: int
) -> dict[str, Any]:
    """Score each open eye in sight, on new heads that wear the skin of the labelled people."""
    with requires_extra("train", "rendering eyes"):
        from depthmark.training.color.labels.photos import LabelledPhoto, prepare_photos
        from depthmark.training.color.labels.templates import from_template
        from depthmark.training.color.variation.renderer import ColorRenderer

    photos = [LabelledPhoto(path, "test", from_template(each)) for path, each in templates.items()]
    rng, errors_deg, by_head_deg, wanted = np.random.default_rng(_RENDER_SEED), [], [], 0
    with TemporaryDirectory() as fitted:
        prepare_photos(load_people(head_model), photos, Path(fitted), ["test"])
        backgrounds = free_faces.background_photos(folder)
        renderer = ColorRenderer(head_model, Path(fitted), backgrounds, "test")
        samples = [renderer.render_face(rng) for _ in range(count)]
        del renderer  # Windows cannot delete the files that it maps.
    for sample in samples:
        face, K = _face_in(tracker, cv2.cvtColor(sample["pixels"], cv2.COLOR_GRAY2RGB))
        for eye, (points, true) in enumerate(zip(EYE_POINTS, sample["gaze"], strict=True)):
            lids_mm = sample["points"][points]
            if (
                not sample["visible"][points].all()
                or distances(lids_mm[[1, 2]], lids_mm[[5, 4]]).mean() < _MIN_OPENING_MM
                or _angle_deg(true, np.array([0, 0, -1])) > _MAX_GAZE_DEG
            ):
                continue
            wanted += 1
            if face and face.gaze_by_eye is not None and np.isfinite(face.gaze_by_eye[eye]).all():
                # The true gaze is given against the line of sight to its eye.
                sight = look_at(_ray(face.points_px[points].mean(axis=0), K), CAMERA_DOWN, 1.0)
                errors_deg.append(_angle_deg(sight.rotation @ face.gaze_by_eye[eye], true))
                by_head_deg.append(_angle_deg(-np.cross(*sample["axes"]), true))
    found = {"eyes": wanted, "found": len(errors_deg)}
    return found | {"gaze_deg": mean(errors_deg), "head_deg": mean(by_head_deg)}


def eyes(
    folder: Path, new_tracker: NewTracker, limit: int | None = None, head_model: Path | None = None
) -> dict[str, Any]:
    """Return the errors of the irises and the gaze, on the free photos' test people.

    With `head_model`, the gaze is also scored on rendered heads, where the truth is exact.

    Raises:
        DepthmarkError: The folder has no labelled test people of the London set.
    """
    tracker, london = new_tracker(mode="color"), free_faces.portraits(folder, "test", "london")
    templates = {p: each for p, each in free_faces.read_templates(folder).items() if p in london}
    if not templates:
        raise DepthmarkError(f"{folder}: it lacks London's labelled photos (see docs/training.md)")
    congress = spaced(free_faces.portraits(folder, "test", "congress"), limit)
    figures = {
        "irises": _irises(tracker, templates),
        "into_the_lens": _into_the_lens(tracker, congress),
    }
    if head_model:
        count = limit or _RENDERS
        figures["rendered"] = _rendered_gaze(tracker, folder, templates, head_model, count)
    return figures
