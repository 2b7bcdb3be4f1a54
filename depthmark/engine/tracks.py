"""Follows the faces in one camera's frames: keeps, drops and finds them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from depthmark.engine.backend import OnnxBackend
from depthmark.engine.crop import CAMERA_DOWN, look_at
from depthmark.engine.depth_route import DepthRoute, Measurement
from depthmark.engine.finder import propose_faces

# Re-centring seeks out the most face-like view of anything, so presence alone lets lumps through.
# The network's doubt about the points does not. A followed face may fall short for a while.
_SCORE_TO_START, _SCORE_TO_KEEP = 0.999, 0.5
_DOUBT_TO_START_MM, _DOUBT_TO_KEEP_MM = 4.5, 7.0
_MOST_DOUBTFUL_FRAMES = 30
_TRACKING_PASSES, _STARTING_PASSES = range(1, 4), range(2, 5)
# Counted in frames, not seconds, so that no clock can change what is found.
_SEARCH_EVERY_FRAMES = 8
_REMEMBER_FRAMES = 15
_SPARE_PROPOSALS = 2
_SAME_FACE_MM = 75.0
_RETURNED_WITHIN_MM = 150.0


@dataclass
class Track:
    id: int
    latest: Measurement
    reported: Measurement | None = None  # the last frame's, after smoothing
    missed_frames: int = 0
    doubtful_frames: int = 0

    def accepts(self, measurement: Measurement) -> bool:
        self.doubtful_frames = 0 if _is_surely_a_face(measurement) else self.doubtful_frames + 1
        return (
            measurement.score >= _SCORE_TO_KEEP
            and measurement.doubt_mm <= _DOUBT_TO_KEEP_MM
            and self.doubtful_frames <= _MOST_DOUBTFUL_FRAMES
        )


def _is_surely_a_face(measurement: Measurement) -> bool:
    return measurement.score >= _SCORE_TO_START and measurement.doubt_mm <= _DOUBT_TO_START_MM


def _apart_mm(centre_mm: np.ndarray, track: Track) -> float:
    """On a head of average size."""
    distance_mm = math.dist(centre_mm.tolist(), track.latest.centre_mm.tolist())
    return distance_mm / track.latest.next_view.size


class Tracks:
    def __init__(
        self, backend: OnnxBackend, route: DepthRoute, max_faces: int, ids: Iterator[int]
    ) -> None:
        self._backend, self._route, self._max_faces, self._ids = backend, route, max_faces, ids
        self._followed: list[Track] = []
        self._lost: list[Track] = []
        self._frames_since_search = 0

    def update(self, depth: np.ndarray, mm_per_unit: float, K: np.ndarray) -> list[Track]:
        """The faces in this frame, by id."""
        earlier, self._followed = self._followed, []
        for track in earlier:
            view = track.latest.next_view
            measurement = self._route.measure(depth, mm_per_unit, K, view, _TRACKING_PASSES)
            if track.accepts(measurement) and self._is_free(measurement.centre_mm):
                track.latest = measurement
                self._followed.append(track)
            else:
                self._lost.append(track)

        self._frames_since_search += 1
        due = self._frames_since_search >= _SEARCH_EVERY_FRAMES or self._lost or not self._followed
        if due and len(self._followed) < self._max_faces:
            self._search(depth, mm_per_unit, K)
        for track in self._lost:
            track.missed_frames += 1
        self._lost = [track for track in self._lost if track.missed_frames <= _REMEMBER_FRAMES]
        return self._followed

    def _is_free(self, centre_mm: np.ndarray) -> bool:
        return all(_apart_mm(centre_mm, track) > _SAME_FACE_MM for track in self._followed)

    def _search(self, depth: np.ndarray, mm_per_unit: float, K: np.ndarray) -> None:
        self._frames_since_search = 0
        failures = 0
        for centre_mm, size in propose_faces(self._backend, depth, mm_per_unit, K):
            if not self._is_free(centre_mm):
                continue
            view = look_at(centre_mm, CAMERA_DOWN, size)
            measurement = self._route.measure(depth, mm_per_unit, K, view, _STARTING_PASSES)
            if _is_surely_a_face(measurement) and self._is_free(measurement.centre_mm):
                measurement = self._route.confirm(depth, mm_per_unit, K, measurement)
                self._followed.append(Track(self._id_for(measurement), measurement))
            else:
                failures += 1
            if len(self._followed) == self._max_faces or failures > _SPARE_PROPOSALS:
                break
        self._followed.sort(key=lambda track: track.id)

    def _id_for(self, measurement: Measurement) -> int:
        """That of a face lost nearby a moment ago, or else a new one."""
        gaps_mm = [_apart_mm(measurement.centre_mm, track) for track in self._lost]
        if gaps_mm and min(gaps_mm) < _RETURNED_WITHIN_MM:
            return self._lost.pop(gaps_mm.index(min(gaps_mm))).id
        return next(self._ids)
