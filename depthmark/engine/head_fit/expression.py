"""Fits the pose and the expression in one frame, measured from a given resting face."""

from functools import cache
from typing import NamedTuple

import numpy as np

from depthmark.engine.core.types import DepthImage, Measurement
from depthmark.engine.head_fit import solver
from depthmark.engine.head_fit.priors import Priors
from depthmark.mesh import SHAPES, load_mesh_model
from depthmark.models.spec import NUM_LANDMARKS

NO_GAZE = np.full((2, 3), np.nan)
_FRAME_PROBES = 288  # All the probes are read only when the identity is fitted too.
_UNKNOWN_MM = 1e6
_NO_DEPTH, _FIXED_IDENTITY = np.empty(0, np.float32), np.empty((0, 1), np.float32)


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

    Attributes:
        misfit: The chi-square that the last step left in the landmarks. `solver.step` describes
            the other attributes.
    """

    def __init__(self, rest_mm: np.ndarray, rest_view: np.ndarray, head_scale: float) -> None:
        # A probe that is not known is put so far from the face that no reading is near it.
        self.rest_mm = np.nan_to_num(rest_mm, nan=_UNKNOWN_MM).astype(np.float32, order="C")
        self.rest_view, self.shape_mm = rest_view, self.rest_mm.copy()
        self.correction = np.eye(3, 4) * head_scale
        self.weights = np.zeros((2, SHAPES), np.float32)
        self.ratios = np.zeros(rest_mm.shape[1] - NUM_LANDMARKS, np.float32)
        self.misfit = 0.0
        self._basis, self._head_scale = load_basis()[1], head_scale

    def step(
        self,
        face: Measurement,
        depth: DepthImage | None,
        priors: Priors,
        memory: float = 0.0,
        identity_prior: np.ndarray = _FIXED_IDENTITY,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Take one step towards the face. `solver.step` describes the arguments and results."""
        ratios = self.ratios if len(identity_prior) else self.ratios[:_FRAME_PROBES]
        if depth:
            solver.read_depth(
                depth.readings, depth.mm_per_unit, depth.K, face.pose, self.correction,
                self.shape_mm, ratios,
            )  # fmt: skip
        system, change, self.misfit = solver.step(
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
            NO_GAZE if face.gaze_by_eye is None else face.gaze_by_eye,
            ratios if depth else _NO_DEPTH,
            memory,
        )
        return system, change
