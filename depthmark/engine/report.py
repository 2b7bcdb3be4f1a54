"""Turns a measurement into the `Face` that users get."""

import numba
import numpy as np

from depthmark.engine.crop import dot
from depthmark.engine.depth_route import Measurement
from depthmark.face import Face, Pose
from depthmark.frame import Frame
from depthmark.models.spec import EXPRESSIONS

# The network's outputs that follow the truth on validation renders (correlation over 0.45).
BLENDSHAPES = (
    "eyeBlinkLeft", "eyeBlinkRight", "jawForward", "jawOpen", "mouthFunnel", "mouthPucker",
    "mouthSmileLeft", "mouthSmileRight", "mouthUpperUpLeft", "mouthUpperUpRight",
)  # fmt: skip
_OBSERVED = np.array([EXPRESSIONS.index(name) for name in BLENDSHAPES])
_SAME_CAMERA, _NO_DISTORTION = np.eye(4), np.zeros(5)


def make_face(face_id: int, measurement: Measurement, frame: Frame) -> Face:
    K, to_image, distortion = frame.K, None, None
    if frame.color is not None and frame.color_K is not None:
        K, to_image, distortion = frame.color_K, frame.depth_to_color, frame.color_distortion
    assert K is not None
    points_px = to_pixels(
        measurement.points_mm,
        _SAME_CAMERA if to_image is None else to_image,
        K,
        _NO_DISTORTION if distortion is None else distortion,
    )
    weights = to_blendshapes(measurement.expression).tolist()
    return Face(
        id=face_id,
        score=measurement.score,
        route="depth",
        points_mm=measurement.points_mm.astype(np.float32),
        points_px=points_px,
        points_head_mm=_to_head(measurement.points_mm, measurement.pose),
        sigma_mm=measurement.sigma_mm.copy(),
        visible=measurement.visible,
        pose=Pose.from_matrix(measurement.pose.copy()),
        blendshapes=dict(zip(BLENDSHAPES, weights, strict=False)),
    )


@numba.njit(cache=True, error_model="numpy")
def to_pixels(
    points_mm: np.ndarray, to_camera: np.ndarray, K: np.ndarray, distortion: np.ndarray
) -> np.ndarray:
    """Through a 4x4 transform and a Brown-Conrady lens."""
    k1, k2, p1, p2, k3 = distortion
    pixels = np.empty((len(points_mm), 2), np.float32)
    for n, point in enumerate(points_mm):
        z = dot(to_camera[2], point) + to_camera[2, 3]
        x = (dot(to_camera[0], point) + to_camera[0, 3]) / z
        y = (dot(to_camera[1], point) + to_camera[1, 3]) / z
        r2 = x * x + y * y
        gain = 1 + r2 * (k1 + r2 * (k2 + r2 * k3)) + 2 * (p1 * y + p2 * x)
        pixels[n, 0] = (x * gain + r2 * p2) * K[0, 0] + K[0, 2]
        pixels[n, 1] = (y * gain + r2 * p1) * K[1, 1] + K[1, 2]
    return pixels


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
