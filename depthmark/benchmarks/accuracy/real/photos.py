"""The colour route's benchmarks: 300-W, its stages, whole scenes, false faces and videos."""

import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from depthmark.benchmarks.accuracy.common import NewTracker, distances, mean, nearest, spaced
from depthmark.capture.readers.image_file import read_image
from depthmark.capture.sources import open_source
from depthmark.datasets.w300 import backgrounds, labelled_photos, shrink
from depthmark.engine.tracker import Tracker
from depthmark.errors import error_context
from depthmark.face import Face
from depthmark.frame import Frame
from depthmark.models.spec import INNER
from depthmark.utils.folders import visible_entries

_FOUND_WITHIN_NME = 25.0
_SUBSETS = ("common", "challenging")
_LEFT_OUT = {
    "nothing": (),
    "affine start": ("affine_start",),
    "LBP images": ("lbp",),
    "forests": ("forests",),
    "component weights": ("weights",),
    "patch rounds": ("patches",),
    "patch rounds and component weights": ("patches", "weights"),
    "patch rounds and forests": ("patches", "forests"),
    "patch rounds and global network": ("global",),
}
_SCENE_SEED, _SCENE_SIZE, _SCENE_CELLS = 20270104, (1280, 720), (4, 2)
_SCENE_FACES_PX = (40, 60, 90, 140)


class Photo(NamedTuple):
    """A photo of one face, with its 68 labelled points."""

    color: np.ndarray
    labels_px: np.ndarray

    def nme(self, face: Face, points: slice = INNER) -> float:
        """Return the face's mean error, in percent of the outer eye corners' distance."""
        eyes_px = distances(self.labels_px[36], self.labels_px[45])
        return float(distances(face.points_px, self.labels_px)[points].mean() / eyes_px * 100)

    def among(self, faces: list[Face]) -> Face | None:
        """Return the one of `faces` that is the labelled face, if any is."""
        return nearest(faces, self.nme, _FOUND_WITHIN_NME)


def read_test_photos(folder: Path) -> dict[str, list[Photo]]:
    """Return 300-W's common and challenging test photos."""
    return {
        subset: [
            Photo(read_image(path), labels) for path, labels in labelled_photos(folder, subset)
        ]
        for subset in _SUBSETS
    }


def score_photos(photos: list[Photo], tracker: Tracker) -> dict[str, Any]:
    """Return the errors and times of each photo, shown as a still and again as a tracked frame."""
    tracker.warm_up()
    rows: dict[str, list[float]] = defaultdict(list)
    for photo in photos:
        tracker.reset()
        for kind in ("", "tracked_"):
            start_s = time.perf_counter()
            faces = tracker.process(Frame(color=photo.color)).faces
            elapsed_ms = (time.perf_counter() - start_s) * 1000
            if face := photo.among(faces):
                rows[f"{kind}nme"].append(photo.nme(face))
                rows[f"{kind}nme_68"].append(photo.nme(face, slice(None)))
                rows[f"{kind}ms_per_face"].append(elapsed_ms / len(faces))
    found = len(rows["nme"]) / len(photos)
    return {"photos": len(photos), "found": found} | {name: mean(v) for name, v in rows.items()}


def landmarks(folder: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return the errors on at most `limit` photos of each of 300-W's test sets."""
    tracker = new_tracker(mode="color")
    return {
        name: score_photos(spaced(photos, limit), tracker)
        for name, photos in read_test_photos(folder).items()
    }


def stages(folder: Path, new_tracker: NewTracker, limit: int | None = None) -> dict[str, Any]:
    """Return the errors on 300-W with each of the colour route's stages left out."""
    subsets = {name: spaced(photos, limit) for name, photos in read_test_photos(folder).items()}
    return {
        f"without {name}": {
            subset: score_photos(photos, new_tracker(mode="color", without=left_out))
            for subset, photos in subsets.items()
        }
        for name, left_out in _LEFT_OUT.items()
    }


def _compose(
    background: np.ndarray, photos: list[Photo], rng: np.random.Generator
) -> tuple[np.ndarray, list[tuple[int, np.ndarray]]]:
    """Return a scene with each photo in a cell of its own, and each face's width and labels."""
    scene, faces = cv2.resize(background, _SCENE_SIZE), []
    cell = np.array(_SCENE_SIZE) // _SCENE_CELLS
    for place, photo in zip(np.ndindex(_SCENE_CELLS), photos, strict=False):
        width_px = int(rng.choice(_SCENE_FACES_PX))
        zoom = width_px / np.ptp(photo.labels_px, axis=0).max()
        labels_px = (photo.labels_px + 0.5) * zoom - 0.5
        left, top = start = (labels_px.mean(axis=0) - width_px).clip(0).astype(int)
        piece = shrink(photo.color, zoom)[top:, left:][: 2 * width_px, : 2 * width_px]
        x, y = corner = cell * place + rng.integers(cell - 2 * width_px)
        scene[y : y + piece.shape[0], x : x + piece.shape[1]] = piece
        faces.append((width_px, labels_px - start + corner))
    return scene, faces


def scenes(faceless: Path, folder: Path, new_tracker: NewTracker) -> dict[str, Any]:
    """Return how many of 300-W's faces are found on held-out backgrounds, and the false faces."""
    tracker, rng = new_tracker(mode="color", max_faces=32), np.random.default_rng(_SCENE_SEED)

    def faces_in(color: np.ndarray) -> list[Face]:
        tracker.reset()
        return tracker.process(Frame(color=color)).faces

    empty = list(map(read_image, backgrounds(faceless, held_out=True)))
    photos = [photo for subset in read_test_photos(folder).values() for photo in subset]
    photos = [photos[number] for number in rng.permutation(len(photos))]
    found: dict[int, list[float]] = defaultdict(list)
    per_scene = int(np.prod(_SCENE_CELLS))
    for number, start in enumerate(range(0, len(photos), per_scene)):
        scene, labelled = _compose(empty[number % len(empty)], photos[start:][:per_scene], rng)
        faces = faces_in(scene)
        for width_px, labels_px in labelled:
            found[width_px].append(Photo(scene, labels_px).among(faces) is not None)
    return {
        "found": {f"{width_px} px": mean(found[width_px]) for width_px in _SCENE_FACES_PX},
        "photos_without_faces": len(empty),
        "false_faces": sum(len(faces_in(color)) for color in empty),
    }


def videos(folder: Path, new_tracker: NewTracker) -> dict[str, Any]:
    """Return, for each video, how many frames had each number of faces, and the number of ids."""
    figures = {}
    with error_context(folder):
        paths = visible_entries(folder)
    for path in paths:
        tracker = new_tracker(mode="color")
        frames = [tracker.process(frame).faces for frame in open_source(path)]
        figures[path.name] = {
            "faces_in_each_frame": dict(Counter(str(len(faces)) for faces in frames)),
            "ids": len({face.id for faces in frames for face in faces}),
        }
    return figures
