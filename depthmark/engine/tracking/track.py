"""One face over time: where it is heading, and whether a measurement can be of it."""

import math
from dataclasses import dataclass, field

import numpy as np

from depthmark.engine.core.types import Measurement
from depthmark.engine.head_fit.fitter import HeadFit
from depthmark.engine.postprocess.skull import SkullTracker
from depthmark.engine.tracking.occupancy import SAME_FACE_MM, is_metric, offset_mm
from depthmark.utils.compiled import compiled

# A track survives this many doubtful frames in a row for each confident frame that it has had, up
# to a limit. These count frames, not seconds, so that no clock can change what is found.
_DOUBTFUL_PER_CONFIDENT_FRAME, _MAX_DOUBTFUL_FRAMES = 4, 30
# A doubtful measurement this far from where the face was heading has slid onto something else.
_MAX_DOUBTFUL_STEP_MM = 60.0
# How far a face may be from where it was heading, and how much nearer or farther it may look:
# at once, and more for each second.
_STRAY_MM, _STRAY_LOG_ZOOM = (150.0, 150.0), (0.2, 0.3)
# Someone who jumps or ducks is too blurred to follow. For this long after they were lost, they
# may be up to this much higher or lower.
_JUMP_S, _JUMP_MM = 0.5, 450.0
_UNCLEAR_RATIO = 1.5
_SPEED_MEMORY_S = 0.15
# These weigh two tracks' claims to a face, as millimetres of straying.
_MM_PER_SIGMA_MM, _MM_PER_LOG_SIZE = 10.0, 1000.0


@dataclass
class Track:
    """The state of one face, whether it is in sight or was lost a moment ago."""

    id: int  # It is below 0 until the frame that found the face is reported.
    latest: Measurement
    last_confident: Measurement  # The last one that was not much more doubtful than the one before.
    skull: SkullTracker = field(default_factory=SkullTracker)
    reported: Measurement | None = None  # The last frame's, after smoothing.
    head_fit: HeadFit | None = None  # The tracker starts it when it first reports the face.
    velocity_mm_s: np.ndarray = field(default_factory=lambda: np.zeros(3))
    unseen_s: float = 0.0
    missed_frames: int = 0
    confident_frames: int = 1
    doubtful_frames: int = 0

    def accepts(self, face: Measurement) -> bool:
        """Return whether a measurement that was followed from this track continues it."""
        if not face.can_start_track:
            allowed = min(
                _DOUBTFUL_PER_CONFIDENT_FRAME * self.confident_frames, _MAX_DOUBTFUL_FRAMES
            )
            step_mm = min(math.hypot(*self._offset_mm(face, fraction)) for fraction in (0, 1))
            if self.doubtful_frames >= allowed or step_mm > _MAX_DOUBTFUL_STEP_MM:
                return False
        return self.has_similar_scale(face)

    def has_similar_scale(self, face: Measurement) -> bool:
        """Return whether the face's apparent size matches this track's.

        If not, it is someone who passes in front or stands behind. A half-covered face is
        misjudged, so the last confident measurement counts too.
        """
        new, limit = face.next_view, _STRAY_LOG_ZOOM[0] + _STRAY_LOG_ZOOM[1] * self.unseen_s
        for old in (self.latest.next_view, self.last_confident.next_view):
            zoom = old.distance_mm * new.head_scale / (new.distance_mm * old.head_scale)
            if abs(math.log(zoom)) < limit:
                return True
        return False

    def move_to(self, face: Measurement) -> None:
        """Continue the track with this frame's measurement."""
        if is_metric(face) == is_metric(self.latest):
            _adapt_speed(self.velocity_mm_s, self.latest.centre_mm, face.centre_mm, self.unseen_s)
        self.latest, self.unseen_s = face, 0.0
        self.confident_frames += face.can_start_track
        self.doubtful_frames = 0 if face.can_start_track else self.doubtful_frames + 1
        if face.median_sigma_mm < _UNCLEAR_RATIO * self.last_confident.median_sigma_mm:
            self.last_confident = face

    def association_cost(self, face: Measurement) -> float:
        """Return how badly a face that was followed from here fits, in case two tracks claim it."""
        expected_mm = self.latest.centre_mm + self.velocity_mm_s * self.unseen_s
        return math.dist(face.centre_mm, expected_mm) + _MM_PER_SIGMA_MM * face.median_sigma_mm

    def reacquisition_cost(self, face: Measurement) -> float:
        """Return how badly a new face fits this lost track, or infinity if it is someone else."""
        limit_mm, costs_mm = _STRAY_MM[0] + _STRAY_MM[1] * self.unseen_s + SAME_FACE_MM, [math.inf]
        penalty_mm, down = 0.0, self.latest.next_view.rotation[1]
        if not (face.is_shaped_by_image or self.latest.is_shaped_by_image):
            log_size = math.log(face.next_view.head_scale / self.latest.next_view.head_scale)
            penalty_mm = _MM_PER_LOG_SIZE * abs(log_size)
        for fraction in (0, 0.5, 1):  # While it was hidden, it may have gone on or stopped.
            stray_mm = self._offset_mm(face, fraction)
            extra_mm = penalty_mm + (1 - fraction) * SAME_FACE_MM / 2
            jump_mm = np.clip(stray_mm @ down, -_JUMP_MM, _JUMP_MM) * (self.unseen_s < _JUMP_S)
            if math.hypot(*(stray_mm - jump_mm * down)) + extra_mm < limit_mm:
                costs_mm.append(math.hypot(*stray_mm) + extra_mm)
        return min(costs_mm) if self.has_similar_scale(face) else math.inf

    def _offset_mm(self, face: Measurement, fraction: float) -> np.ndarray:
        """Return the face's offset from where this fraction of the track's velocity leads."""
        expected_mm = self.latest.centre_mm + self.velocity_mm_s * (fraction * self.unseen_s)
        return np.array(offset_mm(self.latest, expected_mm, face.centre_mm, is_metric(face)))


@compiled(error_model="numpy")
def _adapt_speed(
    velocity_mm_s: np.ndarray, old_mm: np.ndarray, new_mm: np.ndarray, elapsed_s: float
) -> None:
    """Average a step into the velocity, in place."""
    for i in range(3):
        innovation_mm = new_mm[i] - old_mm[i] - velocity_mm_s[i] * elapsed_s
        velocity_mm_s[i] += innovation_mm / (elapsed_s + _SPEED_MEMORY_S)
