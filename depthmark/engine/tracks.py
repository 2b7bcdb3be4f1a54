"""Follows the faces in one camera's frames: keeps, drops and finds them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from depthmark.engine.batching import Task, together
from depthmark.engine.observer import Observer, Scene
from depthmark.engine.route import Measurement

# Counted in frames, not seconds, so that no clock can change what is found.
_MOST_DOUBTFUL_FRAMES = 30
_SEARCH_EVERY_FRAMES = 8
_REMEMBER_FRAMES = 15
_SAME_FACE_MM = 75.0
_RETURNED_WITHIN_MM = 150.0
_ASSUMED_DISTANCE_RATIO = 2.0


@dataclass
class Track:
    id: int  # below 0 until the frame that found it is reported
    latest: Measurement
    reported: Measurement | None = None  # the last frame's, after smoothing
    missed_frames: int = 0
    doubtful_frames: int = 0

    def accepts(self, measurement: Measurement) -> bool:
        self.doubtful_frames = 0 if measurement.is_sure else self.doubtful_frames + 1
        return self.doubtful_frames <= _MOST_DOUBTFUL_FRAMES

    def apart_mm(self, centre_mm: np.ndarray, is_metric: bool) -> float:
        """On a head of average size. An assumed distance says little, but its direction holds."""
        view = self.latest.next_view
        if not is_metric or self.latest.basis == "color":
            ratio = view.distance_mm / math.hypot(*centre_mm.tolist())
            if max(ratio, 1 / ratio) < _ASSUMED_DISTANCE_RATIO:
                centre_mm = centre_mm * ratio
        return math.dist(centre_mm.tolist(), self.latest.centre_mm.tolist()) / view.size


def _place(face: Measurement) -> tuple[np.ndarray, bool]:
    return face.centre_mm, face.basis != "color"


class Tracks:
    def __init__(self, observer: Observer, max_faces: int) -> None:
        self._observer, self._max_faces = observer, max_faces
        self._followed: list[Track] = []
        self._lost: list[Track] = []
        self._frames_since_search = 0

    def update(self, scene: Scene) -> Task[None]:
        earlier, self._followed = self._followed, []
        faces = yield from together([self._observer.follow(scene, t.latest) for t in earlier])
        for track, face in zip(earlier, faces, strict=True):
            if face and track.accepts(face) and self.is_free(*_place(face)):
                track.latest = face
                self._followed.append(track)
            else:
                self._lost.append(track)

        # As a hand moves on, an image's landmarker knows the face again before its detector does.
        awaited = [t.latest for t in self._lost if t.missed_frames and scene.images]
        for last in awaited:
            face = None if self.is_full() else (yield from self._observer.follow(scene, last))
            if face and face.is_sure:
                self.add(face)

        self._frames_since_search += 1
        is_urgent = bool(self._lost or not self._followed)
        # Otherwise the two searches take turns, so that no one frame pays for both.
        in_images = is_urgent or self._frames_since_search == _SEARCH_EVERY_FRAMES // 2
        if (is_urgent or self._frames_since_search >= _SEARCH_EVERY_FRAMES) and not self.is_full():
            self._frames_since_search = 0
            yield from self._observer.discover_in_depth(scene, self)
        if in_images and not self.is_full():
            yield from self._observer.discover_in_images(scene, self)
        for track in self._lost:
            track.missed_frames += 1
        self._lost = [track for track in self._lost if track.missed_frames <= _REMEMBER_FRAMES]

    def numbered(self, ids: Iterator[int]) -> list[Track]:
        """The faces by id. Numbering them only now keeps the ids the same in any batch."""
        for track in self._followed:
            track.id = next(ids) if track.id < 0 else track.id
        self._followed.sort(key=lambda track: track.id)
        return self._followed

    def is_empty(self) -> bool:
        return not self._followed

    def is_full(self) -> bool:
        return len(self._followed) >= self._max_faces

    def is_free(self, centre_mm: np.ndarray, is_metric: bool) -> bool:
        return all(track.apart_mm(centre_mm, is_metric) > _SAME_FACE_MM for track in self._followed)

    def add(self, face: Measurement) -> None:
        """A face that was lost nearby a moment ago gets its id back."""
        if self.is_free(*_place(face)):
            gaps_mm = [track.apart_mm(*_place(face)) for track in self._lost]
            has_returned = gaps_mm and min(gaps_mm) < _RETURNED_WITHIN_MM
            face_id = self._lost.pop(gaps_mm.index(min(gaps_mm))).id if has_returned else -1
            self._followed.append(Track(face_id, face))
