"""Turns a measurement into the `Face` that users get."""

import numba
import numpy as np

from depthmark.engine.crop import dot
from depthmark.engine.lens import Lens, to_pixels
from depthmark.engine.route import Measurement
from depthmark.face import Face, Pose
from depthmark.models.spec import EXPRESSIONS

# The network's outputs that follow the truth on validation renders (correlation over 0.45).
BLENDSHAPES = (
    "eyeBlinkLeft", "eyeBlinkRight", "jawForward", "jawOpen", "mouthFunnel", "mouthPucker",
    "mouthSmileLeft", "mouthSmileRight", "mouthUpperUpLeft", "mouthUpperUpRight",
)  # fmt: skip
_OBSERVED = np.array([EXPRESSIONS.index(name) for name in BLENDSHAPES])


def make_face(face_id: int, measurement: Measurement, lens: Lens) -> Face:
    weights = to_blendshapes(measurement.expression).tolist()
    is_metric = measurement.basis != "color"
    return Face(
        id=face_id,
        score=measurement.score,
        route="fused" if measurement.basis == "ranged" else measurement.basis,
        points_mm=measurement.points_mm.astype(np.float32) if is_metric else None,
        points_px=to_pixels(measurement.points_mm, lens.from_depth, lens.K, lens.distortion),
        points_head_mm=_to_head(measurement.points_mm, measurement.pose) if is_metric else None,
        sigma_mm=np.hypot(measurement.sigma_mm, np.float32(measurement.range_sigma_mm))
        if is_metric
        else None,
        visible=measurement.visible,
        pose=Pose.from_matrix(measurement.pose.copy(), assumed=not is_metric),
        blendshapes=dict(zip(BLENDSHAPES, weights, strict=False)),
    )


@numba.njit(cache=True)
def _to_head(points_mm: np.ndarray, pose: np.ndarray) -> np.ndarray:
    in_head_mm = np.empty(points_mm.shape, np.float32)
    for axis in range(3):
        origin_mm = dot(pose[:, axis], pose[:, 3])
        for n, point in enumerate(points_mm):
            in_head_mm[n, axis] = dot(pose[:, axis], point) - origin_mm
    return in_head_mm


@numba.njit(cache=True)
def to_blendshapes(expression: np.ndarray) -> np.ndarray:
    """Weights in the order of `EXPRESSIONS` -> those of `BLENDSHAPES`, from 0 to 1."""
    return np.minimum(np.maximum(expression[_OBSERVED], 0), 1)
