"""Rotations and pinhole projection. The camera's frame is x right, y down, z forward."""

import math
from typing import Any

import numpy as np


def rotation_from_angles(yaw_deg: float, pitch_deg: float, roll_deg: float) -> np.ndarray:
    """Return the rotation Ry(yaw) @ Rx(pitch) @ Rz(roll)."""
    (cy, sy), (cp, sp), (cr, sr) = (
        (math.cos(angle), math.sin(angle))
        for angle in map(math.radians, (yaw_deg, pitch_deg, roll_deg))
    )
    return np.array(
        [
            [cy * cr + sy * sp * sr, sy * sp * cr - cy * sr, sy * cp],
            [cp * sr, cp * cr, -sp],
            [cy * sp * sr - sy * cr, sy * sr + cy * sp * cr, cy * cp],
        ]
    )


def rotation_from_quaternion(x: float, y: float, z: float, w: float) -> np.ndarray:
    """Return the rotation of a quaternion, whose length need not be 1."""
    length = math.hypot(x, y, z, w) or 1.0
    x, y, z, w = x / length, y / length, z / length, w / length
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.eye(3) + 2 * w * cross + 2 * cross @ cross


# Entry n takes the axes of an image that np.rot90 turned n times back to the camera's axes.
QUARTER_TURNS = [
    rotation_from_angles(0, 0, 90 * quarter_turns).round() for quarter_turns in range(4)
]


def turned_pixel(
    x_px: Any, y_px: Any, shape: tuple[int, ...], quarter_turns: int
) -> tuple[Any, Any]:
    """Return where np.rot90 moves a pixel of an image of `shape`."""
    for turn in range(quarter_turns % 4):
        x_px, y_px = y_px, shape[1 - turn % 2] - 1 - x_px
    return x_px, y_px


def angles_from_rotation(rotation: np.ndarray) -> tuple[float, float, float]:
    """Return yaw, pitch and roll in degrees. This is the inverse of `rotation_from_angles`."""
    x, y, z = rotation[:3].tolist()
    pitch = math.atan2(-y[2], math.hypot(y[0], y[1]))
    yaw, roll = math.atan2(x[2], z[2]), math.atan2(y[0], y[1])
    return math.degrees(yaw), math.degrees(pitch), math.degrees(roll)


def rigid_transform(rotation: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """Return the (4, 4) transform that rotates and then translates."""
    matrix = np.eye(4)
    matrix[:3, :3] = rotation
    matrix[:3, 3] = translation
    return matrix


def project(points: np.ndarray, K: np.ndarray) -> np.ndarray:
    """Project (..., 3) points to (..., 2) pixels through a pinhole camera."""
    return (points @ K[:2].T) / points[..., 2:]


def pinhole(fx: float, fy: float, cx: float, cy: float) -> np.ndarray:
    """Return the (3, 3) intrinsics for focal lengths and a principal point in pixels."""
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)


def square_pinhole(focal_px: float, centre_x_px: float, centre_y_px: float) -> np.ndarray:
    """Return the (3, 3) intrinsics of a camera with square pixels."""
    return pinhole(focal_px, focal_px, centre_x_px, centre_y_px)
