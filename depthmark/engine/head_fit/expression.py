"""Fits the pose and the expression in one frame, measured from a given resting face."""

from functools import cache
from typing import NamedTuple

import numpy as np

from depthmark.engine.core.types import DepthImage, Measurement
from depthmark.engine.head_fit import solver
from depthmark.engine.head_fit.priors import Priors
from depthmark.engine.head_fit.residuals import FIRST_PROBE, POSE_TERMS, read_depth
from depthmark.mesh import COEFFICIENT_COUNT, IDENTITY_MODES, MESH_VERSION, SHAPES, load_mesh_model
from depthmark.models.spec import NUM_LANDMARKS

_FRAME_PROBES = 192  # All the probes are read only when the identity is fitted too.
_UNKNOWN_MM = 1e6
_NO_DEPTH = np.empty(0, np.float32)


class Problem(NamedTuple):
    """The model at the 68 landmarks and at N probes, and the solver's working memory.

    The modes are K of the identity, and then the shapes. With K = 0, the identity stays as it is.
    """

    modes_mm: np.ndarray  # (modes, 3, 68 + N)
    point_modes_mm: np.ndarray  # (modes, 3, 68), apart so that they are read in one run
    probe_modes_mm: np.ndarray  # (modes, N), along the normals
    normals: np.ndarray  # (3, N)
    probe_landmarks: np.ndarray  # (N,): a probe is left out while this landmark is hidden
    rows: np.ndarray  # See `residuals.py`.
    axes: np.ndarray
    systems: np.ndarray  # The first gets the normal equations, with the priors.
    to_model: np.ndarray
    identity_prior: np.ndarray  # (K, K + 1), the normal equations of what is known of its change


@cache
def average_places_mm() -> np.ndarray:
    """Return the average face at the landmarks and at all the probes, as (68 + N, 3)."""
    model = load_mesh_model()
    return model.mean_mm[np.r_[:NUM_LANDMARKS, model.probes]]


@cache
def _basis(with_identity: bool) -> tuple[np.ndarray, ...]:
    model, anchors = load_mesh_model(), np.r_[8, 17:NUM_LANDMARKS]
    kept = slice(None if with_identity else _FRAME_PROBES)
    probes, normals = model.probes[kept], model.probe_normals[kept]
    modes_mm = model.modes_mm[0 if with_identity else IDENTITY_MODES :]
    gaps_mm = np.linalg.norm(model.mean_mm[probes, None] - model.mean_mm[anchors], axis=2)
    return (
        modes_mm[:, np.r_[:NUM_LANDMARKS, probes]].transpose(0, 2, 1).copy(),
        modes_mm[:, :NUM_LANDMARKS].transpose(0, 2, 1).copy(),
        (modes_mm[:, probes] * normals).sum(axis=2).copy(),
        normals.T.copy(),
        anchors[gaps_mm.argmin(axis=1)].astype(np.uint8),
    )


def new_problem(with_identity: bool) -> Problem:
    """Return the problem of an ordinary frame, or of one that the identity is learned from."""
    basis, identity_modes = _basis(with_identity), IDENTITY_MODES * with_identity
    size, probes = POSE_TERMS + identity_modes + solver.NUM_EXPRESSIONS + 4, len(basis[-1])
    padded = -(-size // 32) * 32  # Loops over whole vectors are faster.
    return Problem._make(
        (
            *basis,
            np.zeros((size, FIRST_PROBE + probes), np.float32),
            np.zeros((5, max(FIRST_PROBE, probes)), np.float32),
            np.zeros((2, padded, padded), np.float32),
            np.zeros((3, 4)),
            np.zeros((identity_modes, identity_modes + 1), np.float32),
        )
    )


class ExpressionFit:
    """The pose and the expression, measured from one resting face.

    Args:
        places_mm: The (68 + N, 3) resting face, in the model's frame.
        view: The camera's ray and each eye's gaze at rest, as (3, 3) in the head's frame.
        expression: What the landmarker takes the resting face's expression for.
        head_scale: The size of the head, where the model's is 1.

    Attributes:
        rest_mm: The (3, 68 + N) face without expression.
        shape_mm: The same with its expression.
        correction: The (3, 4) similarity transform from the model to the head's frame.
        weights: The weights of the expression and of the gaze, as they are fitted.
        coefficients: Those of the mesh, which hold the weights as they are smoothed.
        misfit: The chi-square that the last step left in the landmarks.
    """

    def __init__(
        self, places_mm: np.ndarray, view: np.ndarray, expression: np.ndarray, head_scale: float
    ) -> None:
        # A probe that is not known is put so far from the face that no reading is near it.
        self.rest_mm = np.nan_to_num(places_mm.T, nan=_UNKNOWN_MM).astype(np.float32, order="C")
        self.shape_mm = self.rest_mm.copy()
        self.correction = np.eye(3, 4) * head_scale
        self.weights = np.zeros(SHAPES, np.float32)
        self.coefficients = np.zeros(COEFFICIENT_COUNT, np.float32)
        self.coefficients[0], self.misfit = MESH_VERSION, 0.0
        self._state = (
            self.rest_mm, view, expression.astype(np.float32), self.shape_mm, self.correction,
            self.weights, self.coefficients,
        )  # fmt: skip
        self._head_scale, self._problem = head_scale, new_problem(with_identity=False)
        self._ratios = np.zeros(_FRAME_PROBES, np.float32)

    def step(
        self,
        face: Measurement,
        offsets_mm: np.ndarray,
        depth: DepthImage | None,
        priors: Priors,
        memory: float = 0.0,
        problem: Problem | None = None,
    ) -> None:
        """Take one step towards the face. `solver.step` describes the arguments."""
        ratios = _NO_DEPTH
        if depth:
            ratios = np.empty(len(problem.probe_landmarks), np.float32) if problem else self._ratios
            read_depth(*depth, face.pose, self.correction, self.shape_mm, ratios)
        self.misfit = solver.step(
            *(problem or self._problem), *priors, *self._state,
            face.pose, face.points_mm, face.sigma_mm, face.visible, face.expression, face.eyes[1],
            offsets_mm, ratios,
            face.next_view.head_scale if face.is_shaped_by_image else self._head_scale,
            memory,
        )  # fmt: skip

    def spread_to_all_probes(self) -> None:
        """Give the expression to the probes that an ordinary frame leaves alone, too."""
        active = np.flatnonzero(self.weights)
        moves_mm = _basis(True)[0][IDENTITY_MODES + active]
        self.shape_mm[:] = self.rest_mm + np.tensordot(self.weights[active], moves_mm, 1)
