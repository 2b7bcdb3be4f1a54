"""Expresses the head's and the eyes' rotations as animation programs take them."""

import math

import numpy as np

from depthmark.face import Face


def eye_angles_deg(face: Face) -> dict[str, tuple[float, float]]:
    """Return the yaw and pitch within the head of each eye that is seen, under "Right" or "Left".

    As for the head, yaw grows towards the subject's right, and pitch grows downwards.
    """
    if face.gaze_by_eye is None:
        return {}
    in_head = (face.gaze_by_eye @ face.pose.matrix[:3, :3]).tolist()
    return {
        side: (math.degrees(math.atan2(-x, -z)), math.degrees(math.atan2(y, math.hypot(x, z))))
        for side, (x, y, z) in zip(("Right", "Left"), in_head, strict=True)
        if not math.isnan(x)
    }


def quaternion(yaw_deg: float, pitch_deg: float, roll_deg: float = 0.0) -> list[float]:
    """Return x, y, z and w of the unit quaternion for R = Ry(yaw) @ Rx(pitch) @ Rz(roll)."""
    halves = np.radians([yaw_deg, pitch_deg, roll_deg]) / 2
    (cy, cp, cr), (sy, sp, sr) = np.cos(halves).tolist(), np.sin(halves).tolist()
    return [
        cy * sp * cr + sy * cp * sr,
        sy * cp * cr - cy * sp * sr,
        cy * cp * sr - sy * sp * cr,
        cy * cp * cr + sy * sp * sr,
    ]
