"""Finds and measures faces in a depth frame."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from depthmark.engine.batching import Network, Outputs, Task, ask
from depthmark.engine.crop import View, fill_crop
from depthmark.engine.finder import Proposal, propose_faces
from depthmark.engine.route import Route
from depthmark.models.spec import CROP_PX


class Depth(NamedTuple):
    readings: np.ndarray
    mm_per_unit: float
    K: np.ndarray


class DepthRoute(Route[Depth]):
    basis = "depth"
    sure, likely = (0.999, 4.5), (0.5, 7.0)

    def __init__(self, load: Callable[[str], Network], refine: bool) -> None:
        self._landmarker, self.detector = load("landmarker"), load("detector")
        self._points = "points" if refine else "global_points"

    def propose(self, depth: Depth) -> list[Proposal]:
        return propose_faces(self.detector, *depth)

    def _estimate(self, sensed: Depth, view: View, mirrored: bool) -> Task[tuple[Outputs, View]]:
        crop = np.empty((1, 2, CROP_PX, CROP_PX), np.float32)
        fill_crop(crop[0], *sensed, view)
        output = yield from ask(self._landmarker, crop[..., ::-1].copy() if mirrored else crop)
        output["points"] = output[self._points]
        return output, view
