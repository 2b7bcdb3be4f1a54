"""Turns each frame's measured face into blendshapes, action units and the mesh's coefficients."""

from typing import NamedTuple

import numpy as np

from depthmark.engine.core.types import DepthImage, Measurement
from depthmark.engine.head_fit.blendshapes import name_weights
from depthmark.engine.head_fit.expression import NO_GAZE, ExpressionFit
from depthmark.engine.head_fit.identity import FIRST_STEPS, RANKS, IdentityFit
from depthmark.engine.head_fit.neutral import Neutral
from depthmark.engine.head_fit.priors import priors_for
from depthmark.mesh import MESH_VERSION
from depthmark.models.spec import INNER, NUM_LANDMARKS

# If the misfit jumps by the first, a new identity is tried. If that halves the misfit and lowers it
# by the second, the face is someone else's.
_SUSPECT_MISFIT, _OTHER_PERSON_MISFIT = 20.0, 30.0
_MAX_REST_GAP_MM, _MIN_REST_VISIBLE_FRACTION = 8.0, 0.75  # in a frame for a neutral face
_VERSION = np.array([MESH_VERSION], np.float32)


class Fitted(NamedTuple):
    """What the fit adds to a `Face`, under the same names."""

    blendshapes: dict[str, float]
    action_units: dict[str, float]
    mesh_coefficients: np.ndarray | None


class HeadFit:
    """The fit to the face on one track. It starts anew if someone else takes that place.

    Args:
        image_offsets_mm: The (68, 3) offsets in the head's frame from the model's landmarks to
            those of the colour route, which a face without depth still has.
        neutral: The resting face that weights are measured from. Without one, they are measured
            from the fitted identity. The mesh is the same either way.
    """

    def __init__(self, image_offsets_mm: np.ndarray | None, neutral: Neutral | None = None) -> None:
        self._offsets_mm, self._neutral = image_offsets_mm, neutral
        self._own: IdentityFit | None = None

    def update(self, face: Measurement, depth: DepthImage | None, memory: float = 0.0) -> Fitted:
        """Fit one frame, and return the results.

        Args:
            face: The measured face.
            depth: The frame's depth, if it has any.
            memory: The share of a small change of a weight that smoothing holds back.
        """
        if face.modality == "color":
            depth, to_camera = None, face.pose[:3, :3].T * face.next_view.head_scale
            face = face._replace(points_mm=face.points_mm - self._offsets_mm @ to_camera)
        own = self._fit_person(face, depth, memory)
        is_new, self._own, self._face = own is not self._own, own, face
        coefficients = None
        if face.modality != "color":
            parts = (_VERSION, own.correction.ravel(), own.identity, own.weights[1])
            coefficients = np.concatenate(parts, dtype=np.float32)
        fit = self._fit_from(self._neutral, depth, memory, is_new) if self._neutral else own
        return Fitted(*name_weights(fit.weights[1], fit.rest_mm, face), coefficients)

    def _fit_person(
        self, face: Measurement, depth: DepthImage | None, memory: float
    ) -> IdentityFit:
        """Return the updated fit, or a new one for another person or for better sensors."""
        own = self._own
        if own is None or RANKS[face.modality] > own.rank:
            return IdentityFit(face, depth)
        last_misfit = own.misfit
        own.update(face, depth, memory)
        if own.misfit > last_misfit + _SUSPECT_MISFIT:
            fresh = IdentityFit(face, depth)
            if own.misfit > fresh.misfit + max(fresh.misfit, _OTHER_PERSON_MISFIT):
                return fresh
        return own

    def _fit_from(
        self, neutral: Neutral, depth: DepthImage | None, memory: float, is_new: bool
    ) -> ExpressionFit:
        face, priors = self._face, priors_for(self._face.modality, neutral.modality)
        if is_new:
            head_scale, memory = face.next_view.head_scale, 0.0
            self._from_neutral = ExpressionFit(neutral.places_mm.T, neutral.view, head_scale)
        expression = np.subtract(face.expression.clip(0), neutral.expression, dtype=np.float32)
        for _ in range(FIRST_STEPS if is_new else 1):
            self._from_neutral.step(face._replace(expression=expression), depth, priors, memory)
        return self._from_neutral

    def as_neutral(self) -> Neutral:
        """Return the frame that was last fitted as a resting face, with NaN for what is hidden."""
        fit, face = self._own, self._face
        assert fit is not None
        to_model = np.linalg.inv(face.pose @ np.r_[fit.correction, [(0, 0, 0, 1)]])[:3]
        camera_mm, fitted_mm = to_model[:, 3], fit.shape_mm.T - to_model[:, 3]
        points_mm = face.points_mm @ to_model[:, :3].T
        if face.is_shaped_by_image:  # The fitted model knows the depth along each ray better.
            along = (points_mm * fitted_mm[:NUM_LANDMARKS]).sum(axis=1) / (points_mm**2).sum(axis=1)
            points_mm *= along[:, None]
        surface_mm = fitted_mm[NUM_LANDMARKS:] * fit.ratios[:, None]
        is_off = np.linalg.norm(surface_mm - fitted_mm[NUM_LANDMARKS:], axis=1) > _MAX_REST_GAP_MM
        surface_mm[is_off | face.is_shaped_by_image] = np.nan
        gaze = NO_GAZE if face.gaze_by_eye is None else face.gaze_by_eye
        view = np.r_[[-camera_mm / np.linalg.norm(camera_mm)], gaze @ face.pose[:3, :3]]
        if face.visible[INNER].mean() < _MIN_REST_VISIBLE_FRACTION:
            points_mm[:] = np.nan
        places_mm = np.r_[points_mm, surface_mm] + camera_mm
        return Neutral(face.modality, places_mm, view, face.expression.clip(0))
