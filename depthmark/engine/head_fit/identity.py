"""Learns one person's identity while it fits their expression.

The identity is learned from a few keyframes in each view, by an iterated Kalman filter. All other
frames leave it alone, so a held expression does not fade into the identity.
"""

import math
from collections import Counter

import numpy as np

from depthmark.engine.core.types import DepthImage, Measurement
from depthmark.engine.head_fit.expression import ExpressionFit, load_basis
from depthmark.engine.head_fit.priors import priors_for
from depthmark.engine.head_fit.solver import NUM_EXPRESSIONS, POSE_TERMS
from depthmark.mesh import IDENTITY_MODES
from depthmark.models.spec import INNER

FIRST_STEPS = 4
RANKS = {"color": 0, "color_scaled": 1, "depth": 2, "fused": 2}  # by how well they show a shape
_KEYFRAMES_PER_VIEW, _VIEWS_PER_RADIAN, _CLEAR_VIEW_POINTS = 3, 4.0, 45
# A face whose weights add up to less is at rest. It shows the identity best, so it gets keyframes
# of its own in each view.
_REST_WEIGHT = 1.0
# Keyframes share their errors, so each one brings this much of the identity's prior again.
_PRIOR_FRACTION = 0.5

_FRONTAL = np.array([(0, 0, 1), (0, 0, -1), (0, 0, -1)], float)
_UNIT = np.eye(IDENTITY_MODES, dtype=np.float32)
_MODES = slice(POSE_TERMS, POSE_TERMS + IDENTITY_MODES)

_View = tuple[int, int, int, bool]


class IdentityFit(ExpressionFit):
    """The fit to one person, whose resting face is the model with their identity.

    Args:
        face: The person's first measurement, which is fitted at once.
        depth: That frame's depth, if it is to be used.

    Attributes:
        identity: The weight of each identity mode, in standard deviations.
        rank: The first measurement's place in `RANKS`. Frames of another teach nothing.
    """

    def __init__(self, face: Measurement, depth: DepthImage | None) -> None:
        super().__init__(load_basis()[0], _FRONTAL, face.next_view.head_scale)
        self.identity, self.rank = np.zeros(IDENTITY_MODES, np.float32), RANKS[face.modality]
        self._precision = _UNIT * (1 - _PRIOR_FRACTION)
        self._keyframes: Counter[tuple[_View, bool]] = Counter()
        self._learn(face, depth, FIRST_STEPS, 0.0)

    def update(self, face: Measurement, depth: DepthImage | None, memory: float) -> None:
        """Fit a later frame, and learn from it if its view has too few keyframes."""
        view = _view_of(face)
        if (
            self._keyframes[view, True] < _KEYFRAMES_PER_VIEW
            and self._keyframes[view, self._is_resting()] < _KEYFRAMES_PER_VIEW
            and RANKS[face.modality] == self.rank
        ):
            self._learn(face, depth, 1, memory)
        else:
            self.step(face, depth, priors_for(face.modality), memory)

    def _is_resting(self) -> bool:
        return sum(self.weights[0, :NUM_EXPRESSIONS].tolist()) < _REST_WEIGHT

    def _learn(
        self, face: Measurement, depth: DepthImage | None, steps: int, memory: float
    ) -> None:
        """Fit the identity along with the expression, and keep what this frame tells of it."""
        before = self.identity.copy()
        prior = np.empty((IDENTITY_MODES, IDENTITY_MODES + 1), np.float32)
        prior[:, :-1] = self._precision + _PRIOR_FRACTION * _UNIT
        for _ in range(steps):
            prior[:, -1] = self._precision @ (before - self.identity)
            prior[:, -1] -= _PRIOR_FRACTION * self.identity
            system, change = self.step(face, depth, priors_for(face.modality), memory, prior)
            self.identity += change[_MODES]
        # The frame says nothing of the identity in the ways that the pose and the active shapes
        # can also move the face, so those are marginalised.
        active = _MODES.stop + np.flatnonzero(self.weights[0, :NUM_EXPRESSIONS])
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
