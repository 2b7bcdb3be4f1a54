"""Turns each frame's measured face into blendshapes, action units and the mesh's coefficients."""

from typing import NamedTuple

import numpy as np

from depthmark.engine.core.types import DepthImage, Measurement
from depthmark.engine.head_fit.blendshapes import WeightNamer
from depthmark.engine.head_fit.expression import ExpressionFit
from depthmark.engine.head_fit.identity import FIRST_STEPS, RANKS, IdentityFit
from depthmark.engine.head_fit.neutral import Neutral
from depthmark.engine.head_fit.priors import priors_for
from depthmark.engine.head_fit.residuals import read_depth
from depthmark.mesh import WEIGHTS
from depthmark.models.spec import EXPRESSIONS, INNER, NUM_LANDMARKS

# If the misfit jumps by the first, a new identity is tried. If that halves the misfit and lowers it
# by the second, the face is someone else's.
_SUSPECT_MISFIT, _OTHER_PERSON_MISFIT = 20.0, 30.0
_MAX_REST_GAP_MM, _MIN_REST_VISIBLE_FRACTION = 8.0, 0.75  # in a frame for a neutral face
_KEYFRAME_SPACING = 10  # A keyframe takes several times as long as another frame.
_NO_OFFSETS = np.zeros((NUM_LANDMARKS, 3), np.float32)
_LIDS = WEIGHTS.start + np.flatnonzero([name.startswith("eye") for name in EXPRESSIONS])

type _Seen = tuple[Measurement, np.ndarray, DepthImage | None]  # a face, its offsets, and the depth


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
        keyframe_spacing: After the first few frames, the identity learns from one in so many.
    """

    def __init__(
        self,
        image_offsets_mm: np.ndarray | None,
        neutral: Neutral | None = None,
        keyframe_spacing: int = _KEYFRAME_SPACING,
    ) -> None:
        self._image_offsets_mm = _NO_OFFSETS
        if image_offsets_mm is not None:
            self._image_offsets_mm = np.array(image_offsets_mm, np.float32, order="C")
        self._neutral, self._keyframe_spacing = neutral, keyframe_spacing
        self._own: IdentityFit | None = None
        self._namer = WeightNamer()

    def update(self, face: Measurement, depth: DepthImage | None, memory: float = 0.0) -> Fitted:
        """Fit one frame, and return the results.

        Args:
            face: The measured face.
            depth: The frame's depth, if it has any.
            memory: The share of a small change of a weight that smoothing holds back.
        """
        is_metric = face.modality != "color"
        seen = (face, _NO_OFFSETS, depth) if is_metric else (face, self._image_offsets_mm, None)
        own = self._fit_person(seen, memory)
        is_new, self._own, self._seen = own is not self._own, own, seen
        fit = self._fit_from(self._neutral, own, memory, is_new) if self._neutral else own
        blendshapes, action_units = self._namer.name(fit.coefficients, fit.rest_mm, face)
        return Fitted(blendshapes, action_units, own.coefficients.copy() if is_metric else None)

    def _fit_person(self, seen: _Seen, memory: float) -> IdentityFit:
        """Return the updated fit, or a new one for another person or for better sensors."""
        own = self._own
        if own is None or RANKS[seen[0].modality] > own.rank:
            return IdentityFit(*seen, self._keyframe_spacing)
        last_misfit = own.misfit
        own.update(*seen, memory)
        if own.misfit > last_misfit + _SUSPECT_MISFIT:
            fresh = IdentityFit(*seen, self._keyframe_spacing)
            if own.misfit > fresh.misfit + max(fresh.misfit, _OTHER_PERSON_MISFIT):
                return fresh
        return own

    def _fit_from(
        self, neutral: Neutral, own: IdentityFit, memory: float, is_new: bool
    ) -> ExpressionFit:
        face = self._seen[0]
        if is_new:
            head_scale, memory = face.next_view.head_scale, 0.0
            self._from_neutral = ExpressionFit(
                neutral.places_mm, neutral.view, neutral.expression, head_scale
            )
        priors = priors_for(face.modality, neutral.modality)
        for _ in range(FIRST_STEPS if is_new else 1):
            self._from_neutral.step(*self._seen, priors, memory)
        if neutral.modality == "depth":  # It only guessed at the resting lids.
            self._from_neutral.coefficients[_LIDS] = own.coefficients[_LIDS]
        return self._from_neutral

    def as_neutral(self) -> Neutral:
        """Return the frame that was last fitted as a resting face, with NaN for what is hidden."""
        fit, (face, offsets_mm, depth) = self._own, self._seen
        assert fit is not None
        fit.spread_to_all_probes()
        ratios = np.zeros(fit.shape_mm.shape[1] - NUM_LANDMARKS, np.float32)
        if depth:
            read_depth(*depth, face.pose, fit.correction, fit.shape_mm, ratios)
        to_model = np.linalg.inv(face.pose @ np.r_[fit.correction, [(0, 0, 0, 1)]])[:3]
        camera_mm, fitted_mm = to_model[:, 3], fit.shape_mm.T - to_model[:, 3]
        points_mm = face.points_mm @ to_model[:, :3].T - offsets_mm
        if face.is_shaped_by_image:  # The fitted model knows the depth along each ray better.
            along = (points_mm * fitted_mm[:NUM_LANDMARKS]).sum(axis=1) / (points_mm**2).sum(axis=1)
            points_mm *= along[:, None]
        surface_mm = fitted_mm[NUM_LANDMARKS:] * ratios[:, None]
        is_off = np.linalg.norm(surface_mm - fitted_mm[NUM_LANDMARKS:], axis=1) > _MAX_REST_GAP_MM
        surface_mm[is_off | face.is_shaped_by_image] = np.nan
        view = np.r_[[-camera_mm / np.linalg.norm(camera_mm)], face.eyes[1] @ face.pose[:3, :3]]
        if face.visible[INNER].mean() < _MIN_REST_VISIBLE_FRACTION:
            points_mm[:] = np.nan
        places_mm = np.r_[points_mm, surface_mm] + camera_mm
        return Neutral(face.modality, places_mm, view, face.expression.clip(0))
