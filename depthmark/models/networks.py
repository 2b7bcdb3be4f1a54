"""Lists every network by the name of its files, with its inputs and outputs."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from depthmark.models.affine_start import AffineStart
from depthmark.models.color_landmarker import ColorLandmarker
from depthmark.models.detector import Detector
from depthmark.models.eyes import EyeEstimate, EyeNetwork
from depthmark.models.landmarker import Estimate, Landmarker
from depthmark.models.spec import (
    CROP_PX,
    DETECTOR_CHANNELS,
    EYE_WINDOW_PX,
    IMAGE_CROP_PX,
    LBP_MODES,
)


class NetworkSpec(NamedTuple):
    """How to build and call one network.

    Attributes:
        build: Returns the untrained network.
        inputs: The number of channels, and the side in pixels, of each input.
        outputs: The names of the outputs.
        any_size: Whether it takes images of any height and width.
    """

    build: Callable[[], nn.Module]
    inputs: tuple[tuple[int, int], ...]
    outputs: tuple[str, ...]
    any_size: bool = False

    def example_inputs(self, batch: int = 1) -> tuple[Tensor, ...]:
        """Return inputs of zeros, for tracing and export."""
        wider = 32 * self.any_size  # The exporter would take equal sides for one dimension.
        return tuple(torch.zeros(batch, count, side, side + wider) for count, side in self.inputs)


_FINE, _MIDDLE, _COARSE = (IMAGE_CROP_PX >> level for level in range(3))
NETWORKS = {
    "landmarker": NetworkSpec(Landmarker, ((2, CROP_PX),), Estimate._fields),
    "detector": NetworkSpec(Detector, ((DETECTOR_CHANNELS, 64),), ("cells",), any_size=True),
    "color_landmarker": NetworkSpec(
        ColorLandmarker, ((1, _FINE), (1, _MIDDLE), (LBP_MODES, _MIDDLE)), Estimate._fields
    ),
    "color_detector": NetworkSpec(partial(Detector, 1), ((1, 64),), ("cells",), any_size=True),
    "eyes": NetworkSpec(EyeNetwork, ((2, EYE_WINDOW_PX), (4, 1)), EyeEstimate._fields),
    "affine_start": NetworkSpec(AffineStart, ((1, _COARSE),), ("affine", "shape")),
}
