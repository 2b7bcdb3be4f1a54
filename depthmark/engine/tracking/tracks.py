"""Follows the faces in one camera's frames: keeps, drops and finds them."""

import math
from collections import defaultdict
from collections.abc import Iterator

from depthmark.engine.core.batching import Task, gather
from depthmark.engine.core.types import Measurement, SensorData
from depthmark.engine.tracking.estimator import FaceEstimator, Search
from depthmark.engine.tracking.occupancy import is_metric, is_unoccupied
from depthmark.engine.tracking.rejections import RejectionCache
from depthmark.engine.tracking.scheduler import DetectionScheduler
from depthmark.engine.tracking.track import Track

_URGENT_FRAMES = 15  # A lost face is searched for in every frame for this long.
_REMEMBER_S = 2.0  # It may get its id back for this long, and at least during those frames.
_STEPS_S = (0.001, 0.25)  # Any other step between frames is a pause or a jump of the clock.


class TrackManager:
    """The tracks of one camera.

    Args:
        estimator: Measures and detects the faces. Several cameras may share it.
        max_faces: How many faces are followed at once.
    """

    def __init__(self, estimator: FaceEstimator, max_faces: int) -> None:
        self._estimator, self._max_faces = estimator, max_faces
        self._active: list[Track] = []
        self._lost: list[Track] = []
        self._scheduler = DetectionScheduler(max_faces)
        self._rejections: dict[tuple[bool, int], RejectionCache] = defaultdict(RejectionCache)

    def update(self, sensors: SensorData, elapsed_s: float) -> Task[None]:
        """Bring the tracks up to date with a frame that came `elapsed_s` after the last."""
        for track in self._active + self._lost:
            track.unseen_s += min(max(elapsed_s, _STEPS_S[0]), _STEPS_S[1])
        yield from self._follow_active_tracks(sensors)
        if self._lost:
            yield from self._retry_lost_tracks(sensors)
        yield from self._search_for_faces(sensors)
        if self._lost:
            self._age_lost_tracks()

    def assign_ids(self, ids: Iterator[int]) -> list[Track]:
        """Give each new track the next of `ids`, and return the tracks in sight, sorted by id.

        Numbering them only now keeps the ids the same however frames are batched.
        """
        for track in self._active:
            track.id = next(ids) if track.id < 0 else track.id
        self._active.sort(key=lambda track: track.id)
        return self._active

    def add(self, face: Measurement) -> None:
        """Start a track for the face. One that was lost a moment ago gets its id back."""
        track = Track(-1, face, face)
        costs = [lost.reacquisition_cost(face) for lost in self._lost]
        if min(costs, default=math.inf) < math.inf:
            returned = self._lost.pop(costs.index(min(costs)))
            track.id, track.velocity_mm_s = returned.id, returned.velocity_mm_s
            track.last_confident = returned.last_confident
            track.confident_frames = returned.confident_frames
        self._active.append(track)

    def _follow_active_tracks(self, sensors: SensorData) -> Task[None]:
        """Measure each face near its last place. A track whose face is not there is lost."""
        earlier, self._active = self._active, []
        faces = yield from gather([self._estimator.track(sensors, t.latest) for t in earlier])
        pairs = list(zip(earlier, faces, strict=True))
        if len(pairs) > 1:  # As two people cross, both tracks may land on the one in front.
            pairs.sort(key=lambda pair: pair[0].association_cost(pair[1]) if pair[1] else 0)
        for track, face in pairs:
            if face and track.accepts(face) and self._is_new(face):
                track.move_to(face)
                self._active.append(track)
            else:
                self._lost.append(track)

    def _retry_lost_tracks(self, sensors: SensorData) -> Task[None]:
        """Look again where faces were lost in the last few frames.

        As a hand moves on, an image's landmarker knows the face again before its detector does.
        """
        for last in [t.latest for t in self._lost if 0 < t.missed_frames <= _URGENT_FRAMES]:
            if sensors.images and len(self._active) < self._max_faces:
                face = yield from self._estimator.track(sensors, last)
                if face and face.can_start_track and self._is_new(face):
                    self.add(face)

    def _search_for_faces(self, sensors: SensorData) -> Task[None]:
        """Run the searches that are due, and start a track for each face that they find."""
        is_missing = any(track.missed_frames <= _URGENT_FRAMES for track in self._lost)
        if is_missing:  # A rejected detection may be that face, half covered.
            self._rejections.clear()
        # Someone who is out of sight may well come back from behind another.
        ignored = [] if self._lost else self._faces()
        for kind, quarter_turns in self._scheduler.due(sensors, self._active, is_missing, ignored):
            rejected = self._rejections[kind == "depth", quarter_turns]
            rejected.begin_search(self._scheduler.frame)
            search = Search(quarter_turns, self._faces(), self._max_faces, rejected)
            if kind == "depth":
                found = yield from self._estimator.detect_in_depth(sensors, search)
            else:
                found = yield from self._estimator.detect_in_images(sensors, search, kind)
            for face in found:
                self.add(face)
        if self._active:
            self._scheduler.last_pose = self._active[0].latest.pose

    def _age_lost_tracks(self) -> None:
        for track in self._lost:
            track.missed_frames += 1
        self._lost = [
            t for t in self._lost if t.missed_frames <= _URGENT_FRAMES or t.unseen_s < _REMEMBER_S
        ]

    def _faces(self) -> list[Measurement]:
        return [track.latest for track in self._active]

    def _is_new(self, face: Measurement) -> bool:
        return not self._active or is_unoccupied(self._faces(), face.centre_mm, is_metric(face))
