"""Learns one person's identity while it fits their expression.

The identity is learned from a few keyframes in each view, by an iterated Kalman filter. All other
frames leave it alone, so a held expression does not fade into the identity.
"""

import math
from collections import Counter

import numpy as np

from depthmark.engine.core.types import DepthImage, Measurement
from depthmark.engine.head_fit.expression import ExpressionFit, average_places_mm, new_problem
from depthmark.engine.head_fit.priors import priors_for
from depthmark.engine.head_fit.residuals import POSE_TERMS
from depthmark.engine.head_fit.solver import NUM_EXPRESSIONS
from depthmark.mesh import IDENTITY, IDENTITY_MODES
from depthmark.models.spec import INNER

FIRST_STEPS = 4
RANKS = {"color": 0, "color_scaled": 1, "depth": 2, "fused": 2}  # by how well they show a shape
_KEYFRAMES_PER_VIEW, _VIEWS_PER_RADIAN, _CLEAR_VIEW_POINTS = 3, 4.0, 45
# A face whose weights add up to less is at rest. It shows the identity best, so it gets keyframes
# of its own in each view.
_REST_WEIGHT = 1.0
# Keyframes share their errors, so each one brings this much of the identity's prior again.
_PRIOR_FRACTION = 0.3

_FRONTAL = np.array([(0, 0, 1), (0, 0, -1), (0, 0, -1)], float)
_UNIT = np.eye(IDENTITY_MODES, dtype=np.float32)
_MODES = slice(POSE_TERMS, POSE_TERMS + IDENTITY_MODES)

type _View = tuple[int, int, int, bool]


class IdentityFit(ExpressionFit):
    """The fit to one person, whose resting face is the model with their identity.

    Args:
        face: The person's first measurement, which is fitted at once.
        offsets_mm: The (68, 3) offsets from the model's landmarks to that measurement's.
        depth: That frame's depth, if it is to be used.
        keyframe_spacing: After the first few frames, only one in so many may be a keyframe.

    Attributes:
        rank: The first measurement's place in `RANKS`. Frames of another teach nothing.
    """

    def __init__(
        self,
        face: Measurement,
        offsets_mm: np.ndarray,
        depth: DepthImage | None,
        keyframe_spacing: int,
    ) -> None:
        no_expression = np.zeros(NUM_EXPRESSIONS)
        super().__init__(average_places_mm(), _FRONTAL, no_expression, face.next_view.head_scale)
        self.rank, self._spacing, self._frames = RANKS[face.modality], keyframe_spacing, 1
        self._precision = _UNIT * (1 - _PRIOR_FRACTION)
        self._keyframes: Counter[tuple[_View, bool]] = Counter()
        self._learn(face, offsets_mm, depth, FIRST_STEPS, 0.0)

    def update(
        self, face: Measurement, offsets_mm: np.ndarray, depth: DepthImage | None, memory: float
    ) -> None:
        """Fit a later frame, and now and then learn from it if its view has too few keyframes."""
        self._frames += 1
        is_due = self._frames <= _KEYFRAMES_PER_VIEW or self._frames % self._spacing == 0
        if is_due and RANKS[face.modality] == self.rank and self._lacks_keyframes(_view_of(face)):
            self._learn(face, offsets_mm, depth, 1, memory)
        else:
            self.step(face, offsets_mm, depth, priors_for(face.modality), memory)

    def _lacks_keyframes(self, view: _View) -> bool:
        counts = self._keyframes[view, True], self._keyframes[view, self._is_resting()]
        return max(counts) < _KEYFRAMES_PER_VIEW

    def _is_resting(self) -> bool:
        return sum(self.weights[:NUM_EXPRESSIONS].tolist()) < _REST_WEIGHT

    def _learn(
        self,
        face: Measurement,
        offsets_mm: np.ndarray,
        depth: DepthImage | None,
        steps: int,
        memory: float,
    ) -> None:
        """Fit the identity along with the expression, and keep what this frame tells of it."""
        problem, identity = new_problem(with_identity=True), self.coefficients[IDENTITY]
        prior, system, before = problem.identity_prior, problem.systems[0], identity.copy()
        prior[:, :-1] = self._precision + _PRIOR_FRACTION * _UNIT
        self.spread_to_all_probes()
        for _ in range(steps):
            prior[:, -1] = self._precision @ (before - identity) - _PRIOR_FRACTION * identity
            self.step(face, offsets_mm, depth, priors_for(face.modality), memory, problem)
        # The frame says nothing of the identity in the ways that the pose and the active shapes
        # can also move the face, so those are marginalised.
        active = _MODES.stop + np.flatnonzero(self.weights[:NUM_EXPRESSIONS])
        others = np.concatenate([np.arange(POSE_TERMS), active])
        shared = system[others, _MODES]
        explained = shared.T @ np.linalg.solve(system[others][:, others], shared)
        self._precision = system[_MODES, _MODES] - explained
        self._keyframes[_view_of(face), self._is_resting()] += 1


def _view_of(face: Measurement) -> _View:
    """Return the camera's coarse direction and distance, and whether it sees most of the face."""
    (xx, xy, _, x), (yx, yy, _, y), (zx, zy, _, z), _ = face.pose.tolist()
    gain = _VIEWS_PER_RADIAN / (distance_mm := math.hypot(x, y, z))
    return (
        round((xx * x + yx * y + zx * z) * gain),
        round((xy * x + yy * y + zy * z) * gain),
        round(math.log2(distance_mm)),
        face.visible.tobytes().count(1, INNER.start) > _CLEAR_VIEW_POINTS,
    )
