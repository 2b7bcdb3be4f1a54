"""Catches a wrong `depth_scale`, which would otherwise look like an empty room."""

import logging

import numpy as np

from depthmark.errors import DepthmarkError

log = logging.getLogger(__name__)

_ANY_CAMERA_M = (0.04, 20.0)
_FACES_M = (0.15, 1.9)
_SAMPLES_PER_SIDE = 48
_FEWEST_READINGS = 25


def check_unit(depth: np.ndarray, depth_scale: float, has_image: bool) -> bool:
    """Raises if no camera gives such depth. False if the frame has too few readings to tell."""
    step = max(1, min(depth.shape) // _SAMPLES_PER_SIDE)
    readings = depth[::step, ::step]
    readings = np.sort(readings[(readings > 0) & np.isfinite(readings)])
    if len(readings) < _FEWEST_READINGS:
        return False
    stray = len(readings) // 100
    near_m, far_m = (float(readings[i]) * depth_scale for i in (stray, -1 - stray))
    span = f"with depth_scale {depth_scale:g} the depth runs from {near_m:.3g} to {far_m:.3g} m"
    if near_m > _ANY_CAMERA_M[1] or far_m < _ANY_CAMERA_M[0]:
        raise DepthmarkError(
            f"{span}, which no camera measures: depth_scale is metres per unit, 0.001 for mm"
        )
    if (near_m > _FACES_M[1] and not has_image) or far_m < _FACES_M[0]:
        log.warning("%s, and depth alone finds faces from 0.2 to 1.5 m", span)
    return True
