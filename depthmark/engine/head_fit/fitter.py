"""Fits the face model to one person: their identity over time, and their expression in each frame.

The identity is learned from a few keyframes in each direction of view, by an iterated Kalman
filter. All other frames leave it alone, so a held expression does not fade into the identity.
"""

import math
from collections import Counter
from functools import cache
from typing import NamedTuple

import numpy as np

from depthmark.engine.core.types import DepthImage, Measurement
from depthmark.engine.head_fit import solver
from depthmark.engine.head_fit.blendshapes import name_weights
from depthmark.engine.head_fit.neutral import Neutral
from depthmark.engine.head_fit.priors import Priors, priors_for
from depthmark.engine.head_fit.solver import NUM_EXPRESSIONS, POSE_TERMS
from depthmark.mesh import IDENTITY_MODES, MESH_VERSION, SHAPES, load_mesh_model
from depthmark.models.spec import INNER, NUM_LANDMARKS

_RANKS = {"color": 0, "color_scaled": 1, "depth": 2, "fused": 2}  # by what they show of a shape
_FIRST_STEPS = 4
_FRAME_PROBES = 288  # Only a keyframe reads them all.
_KEYFRAMES_PER_VIEW, _VIEWS_PER_RADIAN, _CLEAR_VIEW_POINTS = 3, 4.0, 45
# A face whose weights add up to less is at rest. It shows the identity best, so it gets keyframes
# of its own in each view.
_REST_WEIGHT = 1.0
# Keyframes share their errors, so each one brings this much of the identity's prior again.
_PRIOR_FRACTION = 0.5
_MAX_REST_GAP_MM, _MIN_REST_VISIBLE_FRACTION = 8.0, 0.75  # of a frame for a neutral face

_UNKNOWN_MM = 1e6
_FRONTAL = np.array([(0, 0, 1), (0, 0, -1), (0, 0, -1)], float)
_NO_GAZE, _NO_DEPTH = np.full((2, 3), np.nan), np.empty(0, np.float32)
_FIXED_IDENTITY, _UNIT = np.empty((0, 1), np.float32), np.eye(IDENTITY_MODES, dtype=np.float32)
_VERSION = np.array([MESH_VERSION], np.float32)

_View = tuple[int, int, int, bool]


class Basis(NamedTuple):
    """The model at the 68 landmarks and the N probes, laid out for the solver."""

    modes_mm: np.ndarray  # (modes, 3, 68 + N)
    probe_modes_mm: np.ndarray  # (modes, N), along the normals
    normals: np.ndarray  # (3, N)
    probe_landmarks: np.ndarray  # (N,): a probe is left out while this landmark is hidden


@cache
def load_basis() -> tuple[np.ndarray, Basis]:
    """Return the average face at the landmarks and the probes, as (3, 68 + N), and its modes."""
    model = load_mesh_model()
    places, anchors = np.r_[:NUM_LANDMARKS, model.probes], np.r_[8, 17:NUM_LANDMARKS]
    gaps_mm = np.linalg.norm(model.mean_mm[model.probes, None] - model.mean_mm[anchors], axis=2)
    return model.mean_mm[places].T.copy(), Basis(
        model.modes_mm[:, places].transpose(0, 2, 1).copy(),
        np.ascontiguousarray((model.modes_mm[:, model.probes] * model.probe_normals).sum(axis=2)),
        model.probe_normals.T.copy(),
        anchors[gaps_mm.argmin(axis=1)],
    )


class ExpressionFit:
    """The pose and the expression, measured from one resting face.

    Args:
        rest_mm: The (3, 68 + N) resting face, in the model's frame.
        rest_view: The camera's ray and each eye's gaze at rest, as (3, 3).
        head_scale: The size of the head, where the model's is 1.
    """

    def __init__(self, rest_mm: np.ndarray, rest_view: np.ndarray, head_scale: float) -> None:
        # A probe that is not known is put so far from the face that no reading is near it.
        self.rest_mm = np.nan_to_num(rest_mm, nan=_UNKNOWN_MM).astype(np.float32, order="C")
        self.rest_view, self.shape_mm = rest_view, self.rest_mm.copy()
        self.correction = np.eye(3, 4) * head_scale
        self.weights = np.zeros((2, SHAPES), np.float32)
        self.ratios = np.zeros(rest_mm.shape[1] - NUM_LANDMARKS, np.float32)
        self._basis, self._head_scale = load_basis()[1], head_scale

    def step(
        self,
        face: Measurement,
        depth: DepthImage | None,
        priors: Priors,
        memory: float = 0.0,
        identity_prior: np.ndarray = _FIXED_IDENTITY,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take one step towards the face. `solver.step` describes the arguments and the result."""
        ratios = self.ratios if len(identity_prior) else self.ratios[:_FRAME_PROBES]
        if depth:
            solver.read_depth(
                depth.readings, depth.mm_per_unit, depth.K, face.pose, self.correction,
                self.shape_mm, ratios,
            )  # fmt: skip
        return solver.step(
            *self._basis,
            *priors,
            identity_prior,
            self.rest_mm,
            self.rest_view,
            self.shape_mm,
            self.correction,
            self.weights,
            face.pose,
            face.next_view.head_scale if face.is_shaped_by_image else self._head_scale,
            face.points_mm,
            face.sigma_mm,
            face.visible,
            face.expression,
            _NO_GAZE if face.gaze_by_eye is None else face.gaze_by_eye,
            ratios if depth else _NO_DEPTH,
            memory,
        )


class Fitted(NamedTuple):
    """What the fit adds to a `Face`, under the same names."""

    blendshapes: dict[str, float]
    action_units: dict[str, float]
    mesh_coefficients: np.ndarray | None


class HeadFit:
    """The fit to one person. Make a new one for the next person.

    Args:
        image_offsets_mm: The (68, 3) offsets in the head's frame from the model's landmarks to
            those of the colour route, which a face without depth still has.
        neutral: The resting face that weights are measured from. Without one, they are measured
            from the fitted identity. The mesh is the same either way.
    """

    def __init__(self, image_offsets_mm: np.ndarray | None, neutral: Neutral | None = None) -> None:
        self._offsets_mm, self._neutral, self._rank = image_offsets_mm, neutral, -1

    def update(self, face: Measurement, depth: DepthImage | None, memory: float = 0.0) -> Fitted:
        """Fit one frame, and return the results.

        Args:
            face: The measured face.
            depth: The frame's depth, if it has any.
            memory: The share of a small change of a weight that smoothing holds back.
        """
        rank, priors = _RANKS[face.modality], priors_for(face.modality)
        if not rank:
            depth, to_camera = None, face.pose[:3, :3].T * face.next_view.head_scale
            face = face._replace(points_mm=face.points_mm - self._offsets_mm @ to_camera)
        self._face, steps = face, 1
        if rank > self._rank:  # Better sensors make the earlier identity worthless.
            self._start(rank, face.next_view.head_scale)
            steps, memory = _FIRST_STEPS, 0.0
        if rank == self._rank and self._is_keyframe():
            self._learn(depth, priors, steps, memory)
        else:
            self._own.step(face, depth, priors, memory)
        fit, coefficients = self._own, None
        if rank:
            parts = (_VERSION, fit.correction.ravel(), self._identity, fit.weights[1])
            coefficients = np.concatenate(parts, dtype=np.float32)
        if self._neutral:
            fit, priors = self._from_neutral, priors_for(face.modality, self._neutral.modality)
            expression = face.expression.clip(0) - self._neutral.expression.astype(np.float32)
            for _ in range(steps):
                fit.step(face._replace(expression=expression), depth, priors, memory)
        return Fitted(*name_weights(fit.weights[1], fit.rest_mm, face), coefficients)

    def as_neutral(self) -> Neutral:
        """Return the frame that was last fitted as a resting face, with NaN for what is hidden."""
        fit, face = self._own, self._face
        to_model = np.linalg.inv(face.pose @ np.r_[fit.correction, [(0, 0, 0, 1)]])[:3]
        camera_mm, fitted_mm = to_model[:, 3], fit.shape_mm.T - to_model[:, 3]
        points_mm = face.points_mm @ to_model[:, :3].T
        if face.is_shaped_by_image:  # The fitted model knows the depth along each ray better.
            along = (points_mm * fitted_mm[:NUM_LANDMARKS]).sum(axis=1) / (points_mm**2).sum(axis=1)
            points_mm *= along[:, None]
        surface_mm = fitted_mm[NUM_LANDMARKS:] * fit.ratios[:, None]
        is_off = np.linalg.norm(surface_mm - fitted_mm[NUM_LANDMARKS:], axis=1) > _MAX_REST_GAP_MM
        surface_mm[is_off | face.is_shaped_by_image] = np.nan
        gaze = _NO_GAZE if face.gaze_by_eye is None else face.gaze_by_eye
        view = np.r_[[-camera_mm / np.linalg.norm(camera_mm)], gaze @ face.pose[:3, :3]]
        if face.visible[INNER].mean() < _MIN_REST_VISIBLE_FRACTION:
            points_mm[:] = np.nan
        places_mm = np.r_[points_mm, surface_mm] + camera_mm
        return Neutral(face.modality, places_mm, view, face.expression.clip(0))

    def _start(self, rank: int, head_scale: float) -> None:
        self._rank, self._own = rank, ExpressionFit(load_basis()[0], _FRONTAL, head_scale)
        if neutral := self._neutral:
            self._from_neutral = ExpressionFit(neutral.places_mm.T, neutral.view, head_scale)
        self._identity = np.zeros(IDENTITY_MODES, np.float32)
        self._precision = _UNIT * (1 - _PRIOR_FRACTION)
        self._keyframes: Counter[tuple[_View, bool]] = Counter()

    def _view(self) -> _View:
        """Return the coarse direction and distance of the camera, and how much it can see."""
        (xx, xy, _, x), (yx, yy, _, y), (zx, zy, _, z), _ = self._face.pose.tolist()
        gain = _VIEWS_PER_RADIAN / (distance_mm := math.hypot(x, y, z))
        return (
            round((xx * x + yx * y + zx * z) * gain),
            round((xy * x + yy * y + zy * z) * gain),
            round(math.log2(distance_mm)),
            self._face.visible.tobytes().count(1, INNER.start) > _CLEAR_VIEW_POINTS,
        )

    def _is_resting(self) -> bool:
        return sum(self._own.weights[0, :NUM_EXPRESSIONS].tolist()) < _REST_WEIGHT

    def _is_keyframe(self) -> bool:
        view = self._view()
        return (
            self._keyframes[view, True] < _KEYFRAMES_PER_VIEW
            and self._keyframes[view, self._is_resting()] < _KEYFRAMES_PER_VIEW
        )

    def _learn(self, depth: DepthImage | None, priors: Priors, steps: int, memory: float) -> None:
        """Fit the identity along with the expression, and keep what this frame tells of it."""
        before = self._identity.copy()
        modes = slice(POSE_TERMS, POSE_TERMS + IDENTITY_MODES)
        prior = np.c_[self._precision + _PRIOR_FRACTION * _UNIT, before]
        for _ in range(steps):
            prior[:, -1] = self._precision @ (before - self._identity)
            prior[:, -1] -= _PRIOR_FRACTION * self._identity
            system, change = self._own.step(self._face, depth, priors, memory, prior)
            self._identity += change[modes]
        # The frame says nothing of the identity in the ways that the pose and the active shapes
        # can also move the face, so those are marginalised.
        active = modes.stop + np.flatnonzero(self._own.weights[0, :NUM_EXPRESSIONS])
        others = np.r_[:POSE_TERMS, active]
        shared = system[others, modes]
        explained = shared.T @ np.linalg.solve(system[others][:, others], shared)
        self._precision = system[modes, modes] - explained
        self._keyframes[self._view(), self._is_resting()] += 1
