"""Finds and measures faces in a depth frame."""

from collections.abc import Callable

import numpy as np

from depthmark.engine.core.batching import Network, Outputs, Task, infer
from depthmark.engine.core.route import Route
from depthmark.engine.core.types import DepthImage
from depthmark.engine.core.view import CropView
from depthmark.engine.depth.crop import fill_crop
from depthmark.engine.depth.detector import Detection, detect_faces
from depthmark.engine.depth.uncertainty import BIAS_SIGMA_MM
from depthmark.models.spec import CROP_PITCH_MM, CROP_PX
from depthmark.utils.compiled import compiled

_COVERED_BY_MM = 12.0


class DepthRoute(Route[DepthImage]):
    modality = "depth"
    bias_sigma_mm, lids_measured = BIAS_SIGMA_MM, (False, False)
    start_limits, keep_limits = (0.999, 4.5), (0.5, 7.0)

    def __init__(self, load: Callable[[str], Network], refine: bool) -> None:
        self._landmarker, self.detector = load("landmarker"), load("detector")
        self._points = "points" if refine else "global_points"

    def detect(self, depth: DepthImage, quarter_turns: int = 0) -> list[Detection]:
        return detect_faces(self.detector, *depth, quarter_turns)

    def _estimate(
        self, sensed: DepthImage, view: CropView, mirrored: bool
    ) -> Task[tuple[Outputs, CropView]]:
        crop = np.empty((1, 2, CROP_PX, CROP_PX), np.float32)
        fill_crop(crop[0], *sensed, view)
        output = yield from infer(self._landmarker, crop[..., ::-1].copy() if mirrored else crop)
        output["points"] = output[self._points]
        _hide_covered(output["visible_logit"][0], output["points"][0], crop[0, 0])
        return output, view


@compiled
def _hide_covered(visible_logit: np.ndarray, points: np.ndarray, depth_mm: np.ndarray) -> None:
    """The network is slow to doubt a point under a finger. The crop shows it outright."""
    for n, (u_mm, v_mm, z_mm) in enumerate(points):
        x, y = u_mm / CROP_PITCH_MM + (CROP_PX - 1) / 2, v_mm / CROP_PITCH_MM + (CROP_PX - 1) / 2
        if 0 <= x < CROP_PX - 1 and 0 <= y < CROP_PX - 1:
            farthest_mm = depth_mm[int(y) : int(y) + 2, int(x) : int(x) + 2].max()
            if farthest_mm < z_mm - _COVERED_BY_MM:
                visible_logit[n] = -1
