"""Follows the faces in one camera's frames: keeps, drops and finds them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from depthmark.engine.core.batching import Task, gather
from depthmark.engine.core.types import Measurement, SensorData
from depthmark.engine.postprocess.shape_filter import ShapeFilter
from depthmark.engine.tracking.estimator import FaceEstimator
from depthmark.engine.tracking.rejections import RejectionCache
from depthmark.engine.tracking.scheduler import DetectionScheduler

# Counted in frames, not seconds, so that no clock can change what is found.
_MAX_DOUBTFUL_FRAMES = 30
_URGENT_FRAMES = 15
_REMEMBER_S = 2.0  # and at least those urgent frames
_STEPS_S = (0.001, 0.25)  # any other step between frames is a pause or a jump of the clock
_SAME_FACE_MM = 75.0
_ASSUMED_DISTANCE_RATIO = 2.0
# How far a face may be from where it was heading, and how much nearer or farther it may look:
# at once, and more for each second.
_STRAY_MM, _STRAY_LOG_ZOOM = (150.0, 150.0), (0.2, 0.3)
_UNCLEAR_RATIO = 1.5
_SPEED_MEMORY_S = 0.15
# To weigh claims to a face, as millimetres of straying.
_MM_PER_DOUBT_MM, _MM_PER_LOG_SIZE = 10.0, 1000.0


@dataclass
class Track:
    id: int  # below 0 until the frame that found it is reported
    latest: Measurement
    last_confident: Measurement  # the last one that was not much more doubtful than the one before
    shape_filter: ShapeFilter
    reported: Measurement | None = None  # the last frame's, after smoothing
    velocity_mm_s: np.ndarray | float = 0.0
    unseen_s: float = 0.0
    missed_frames: int = 0
    doubtful_frames: int = 0

    def accepts(self, face: Measurement) -> bool:
        self.doubtful_frames = 0 if face.can_start_track else self.doubtful_frames + 1
        return self.doubtful_frames <= _MAX_DOUBTFUL_FRAMES and self.has_similar_scale(face)

    def has_similar_scale(self, face: Measurement) -> bool:
        """Otherwise it is someone who passes in front, or stands behind."""
        new, limit = face.next_view, _STRAY_LOG_ZOOM[0] + _STRAY_LOG_ZOOM[1] * self.unseen_s
        for old in (
            self.latest.next_view,
            self.last_confident.next_view,
        ):  # half covered, it is misjudged
            if (
                abs(math.log(old.distance_mm * new.head_scale / (new.distance_mm * old.head_scale)))
                < limit
            ):
                return True
        return False

    def move_to(self, face: Measurement) -> None:
        if _is_metric(face) == _is_metric(self.latest):
            step_mm = face.centre_mm - self.latest.centre_mm - self.velocity_mm_s * self.unseen_s
            self.velocity_mm_s += step_mm / (self.unseen_s + _SPEED_MEMORY_S)
        self.latest, self.unseen_s = face, 0.0
        if face.median_sigma_mm < _UNCLEAR_RATIO * self.last_confident.median_sigma_mm:
            self.last_confident = face

    def distance_mm(self, centre_mm: np.ndarray, is_metric: bool, ahead_s: float = 0.0) -> float:
        """On a head of average size. An assumed distance says little, but its direction holds."""
        expected_mm = self.latest.centre_mm + self.velocity_mm_s * ahead_s
        if not (is_metric and _is_metric(self.latest)):
            ratio = math.hypot(*expected_mm.tolist()) / math.hypot(*centre_mm.tolist())
            if 1 / _ASSUMED_DISTANCE_RATIO < ratio < _ASSUMED_DISTANCE_RATIO:
                centre_mm = centre_mm * ratio
        return (
            math.dist(centre_mm.tolist(), expected_mm.tolist()) / self.latest.next_view.head_scale
        )

    def association_cost(self, face: Measurement) -> float:
        """Of a face that was followed from here, to say which of two tracks it belongs to."""
        expected_mm = self.latest.centre_mm + self.velocity_mm_s * self.unseen_s
        return math.dist(face.centre_mm, expected_mm) + _MM_PER_DOUBT_MM * face.median_sigma_mm

    def reacquisition_cost(self, face: Measurement) -> float:
        """With a face that has appeared. While hidden, this one may have gone on, or stopped."""
        stray_mm = min(
            self.distance_mm(face.centre_mm, _is_metric(face), share * self.unseen_s)
            + (1 - share) * _SAME_FACE_MM / 2
            for share in (0, 0.5, 1)
        )
        if not (face.is_shaped_by_image or self.latest.is_shaped_by_image):
            log_size = math.log(face.next_view.head_scale / self.latest.next_view.head_scale)
            stray_mm += _MM_PER_LOG_SIZE * abs(log_size)
        limit_mm = _STRAY_MM[0] + _STRAY_MM[1] * self.unseen_s + _SAME_FACE_MM
        return stray_mm if stray_mm < limit_mm and self.has_similar_scale(face) else math.inf


def _is_metric(face: Measurement) -> bool:
    return face.modality != "color"


class TrackManager:
    def __init__(self, estimator: FaceEstimator, max_faces: int) -> None:
        self._estimator, self._max_faces = estimator, max_faces
        self._active: list[Track] = []
        self._lost: list[Track] = []
        self._scheduler = DetectionScheduler()
        self._rejections: dict[tuple[bool, int], RejectionCache] = defaultdict(RejectionCache)

    def update(self, sensors: SensorData, elapsed_s: float) -> Task[None]:
        for track in self._active + self._lost:
            track.unseen_s += min(max(elapsed_s, _STEPS_S[0]), _STEPS_S[1])
        yield from self._track(sensors)

        # As a hand moves on, an image's landmarker knows the face again before its detector does.
        missed = [track for track in self._lost if track.missed_frames <= _URGENT_FRAMES]
        for last in [track.latest for track in missed if track.missed_frames and sensors.images]:
            face = None if self.is_full() else (yield from self._estimator.track(sensors, last))
            if face and face.can_start_track:
                self.add(face)

        is_missing = any(track.missed_frames <= _URGENT_FRAMES for track in self._lost)
        if is_missing:  # what was dismissed may be that face, half covered
            self._rejections.clear()
        # Someone who is out of sight may well come back from behind another.
        known = [] if self._lost else [track.latest for track in self._active]
        for kind, quarter_turns in self._scheduler.due(sensors, self, is_missing, known):
            (rejected := self._rejections[kind == "depth", quarter_turns]).begin_search(
                self._scheduler.frame
            )
            if kind == "depth":
                yield from self._estimator.detect_in_depth(sensors, self, quarter_turns, rejected)
            else:
                yield from self._estimator.detect_in_images(
                    sensors, self, quarter_turns, rejected, kind == "coarse"
                )
        if self._active:
            self._scheduler.update_orientation(self._active[0].latest.pose)
        for track in self._lost:
            track.missed_frames += 1
        self._lost = [
            t for t in self._lost if t.missed_frames <= _URGENT_FRAMES or t.unseen_s < _REMEMBER_S
        ]

    def _track(self, sensors: SensorData) -> Task[None]:
        earlier, self._active = self._active, []
        faces = yield from gather([self._estimator.track(sensors, t.latest) for t in earlier])
        pairs = list(zip(earlier, faces, strict=True))
        if len(pairs) > 1:  # as two people cross, both tracks may land on the one in front
            pairs.sort(key=lambda pair: pair[0].association_cost(pair[1]) if pair[1] else 0)
        for track, face in pairs:
            if (
                face
                and track.accepts(face)
                and self.is_unoccupied(face.centre_mm, _is_metric(face))
            ):
                track.move_to(face)
                self._active.append(track)
            else:
                self._lost.append(track)

    def assign_ids(self, ids: Iterator[int]) -> list[Track]:
        """The faces by id. Numbering them only now keeps the ids the same in any batch."""
        for track in self._active:
            track.id = next(ids) if track.id < 0 else track.id
        self._active.sort(key=lambda track: track.id)
        return self._active

    def is_empty(self) -> bool:
        return not self._active

    def is_full(self) -> bool:
        return len(self._active) >= self._max_faces

    def is_unoccupied(self, centre_mm: np.ndarray, is_metric: bool) -> bool:
        return all(
            track.distance_mm(centre_mm, is_metric) > _SAME_FACE_MM for track in self._active
        )

    def add(self, face: Measurement) -> None:
        """A face that was lost a moment ago gets its id back."""
        if not self.is_unoccupied(face.centre_mm, _is_metric(face)):
            return
        track, gaps_mm = (
            Track(-1, face, face, ShapeFilter(face.next_view.head_scale)),
            [track.reacquisition_cost(face) for track in self._lost],
        )
        if min(gaps_mm, default=math.inf) < math.inf:
            returned = self._lost.pop(gaps_mm.index(min(gaps_mm)))
            track.id, track.velocity_mm_s = returned.id, returned.velocity_mm_s
            track.last_confident = returned.last_confident
        self._active.append(track)
