"""Finds and measures faces in a depth frame."""

from collections.abc import Callable

import numpy as np

from depthmark.engine.core.batching import Network, Outputs, Task, infer
from depthmark.engine.core.route import Route
from depthmark.engine.core.types import DepthImage
from depthmark.engine.core.view import CropView, snap
from depthmark.engine.depth.crop import fill_crop
from depthmark.engine.depth.detector import Detection, detect_faces
from depthmark.engine.depth.uncertainty import BIAS_SIGMA_MM
from depthmark.models.spec import CROP_PITCH_MM, CROP_PX
from depthmark.utils.compiled import compiled

_COVERED_BY_MM = 12.0
_DISTANCE_STEP_MM, _SCALE_STEP = 2.0, 0.01  # These complete the lattice that `snap` explains.


class DepthRoute(Route[DepthImage]):
    """Measures faces in depth, with the stages of Wang et al. (2018).

    Args:
        load: Gives the network of a name.
        refine: False stops at the global estimate.
    """

    modality = "depth"
    bias_sigma_mm, lids_measured = BIAS_SIGMA_MM, (False, False)
    start_limits, keep_limits = (0.999, 4.5), (0.5, 7.0)

    def __init__(self, load: Callable[[str], Network], refine: bool) -> None:
        self._landmarker, self.detector = load("landmarker"), load("detector")
        self._points = "points" if refine else "global_points"

    def detect(self, depth: DepthImage, quarter_turns: int = 0) -> list[Detection]:
        """Return the faces that so many quarter turns make upright, the likeliest first."""
        return detect_faces(self.detector, *depth, quarter_turns)

    def _estimate(
        self, sensed: DepthImage, view: CropView, mirrored: bool
    ) -> Task[tuple[Outputs, CropView]]:
        view = CropView(
            snap(*view)[0],
            round(view.distance_mm / _DISTANCE_STEP_MM) * _DISTANCE_STEP_MM,
            round(view.head_scale / _SCALE_STEP) * _SCALE_STEP,
        )
        crop = np.empty((1, 2, CROP_PX, CROP_PX), np.float32)
        fill_crop(crop[0], *sensed, view)
        crop = crop[..., ::-1].copy() if mirrored else crop
        output = yield from infer(self._landmarker, crop)
        output["points"] = output[self._points]
        _hide_covered(output["visible_logit"], output["points"], crop)
        return output, view


@compiled
def _hide_covered(visible_logit: np.ndarray, points: np.ndarray, crop: np.ndarray) -> None:
    """Hide the points that the crop shows to be covered, for the network is slow to doubt them."""
    for n in range(points.shape[1]):
        x = points[0, n, 0] / CROP_PITCH_MM + (CROP_PX - 1) / 2
        y = points[0, n, 1] / CROP_PITCH_MM + (CROP_PX - 1) / 2
        if 0 <= x < CROP_PX - 1 and 0 <= y < CROP_PX - 1:
            is_covered = True
            for corner in range(4):
                depth_mm = crop[0, 0, int(y) + corner // 2, int(x) + corner % 2]
                is_covered &= depth_mm < points[0, n, 2] - _COVERED_BY_MM
            if is_covered:
                visible_logit[0, n] = -1
