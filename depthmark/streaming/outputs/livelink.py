"""Sends one face to Unreal Engine, in the packets of the Live Link Face app."""

import math
import struct
import uuid
from collections.abc import Callable, Sequence

from depthmark.face import Result
from depthmark.streaming.angles import eye_angles_deg
from depthmark.streaming.outputs.one_face import OneFace

AXES = ("yaw", "pitch", "roll", "eye_yaw", "eye_pitch")
_VERSION, _FRAMES_PER_S = 6, 60
_EYE = ("Blink", "LookDown", "LookIn", "LookOut", "LookUp", "Squint", "Wide")
# The values of a packet, in the order of Unreal's EARFaceBlendShape.
CURVES = (
    *(f"eye{shape}{side}" for side in ("Left", "Right") for shape in _EYE),
    *"""jawForward jawLeft jawRight jawOpen mouthClose mouthFunnel mouthPucker mouthLeft mouthRight
    mouthSmileLeft mouthSmileRight mouthFrownLeft mouthFrownRight mouthDimpleLeft mouthDimpleRight
    mouthStretchLeft mouthStretchRight mouthRollLower mouthRollUpper mouthShrugLower mouthShrugUpper
    mouthPressLeft mouthPressRight mouthLowerDownLeft mouthLowerDownRight mouthUpperUpLeft
    mouthUpperUpRight browDownLeft browDownRight browInnerUp browOuterUpLeft browOuterUpRight
    cheekPuff cheekSquintLeft cheekSquintRight noseSneerLeft noseSneerRight tongueOut""".split(),
    *(part + axis for part in ("head", "LeftEye", "RightEye") for axis in ("Yaw", "Pitch", "Roll")),
)
_BODY = struct.Struct(f">ifiiB{len(CURVES)}f")


def _string(text: str) -> bytes:
    return struct.pack(">i", len(data := text.encode(errors="replace"))) + data


class LiveLinkSender:
    """Sends a packet for each frame with a face.

    A packet cannot leave a value out, so one that is hidden stays as it was last seen.

    Args:
        send: Sends one UDP packet.
        face: Chooses the face to follow.
        subject: The name under which Unreal lists the face.
        signs: 1, or -1 to reverse it, for each of `AXES`.
    """

    def __init__(
        self, send: Callable[[bytes], None], face: OneFace, subject: str, signs: Sequence[int]
    ) -> None:
        self._send, self._face = send, face
        self._to_radians = [math.radians(sign) for sign in signs]
        device = uuid.uuid5(uuid.NAMESPACE_OID, f"depthmark {subject!a}")
        self._header = bytes([_VERSION]) + _string(str(device).upper()) + _string(subject)
        self._id: int | None = None
        self._values: dict[str, float] = {}

    def write(self, result: Result) -> None:
        """Send the followed face's weights, and its head's and eyes' angles in radians."""
        if not (face := self._face.pick(result)):
            return
        if face.id != self._id:
            self._id, self._values = face.id, {}
        values, pose = self._values, face.pose
        yaw, pitch, roll, eye_yaw, eye_pitch = self._to_radians
        values.update(face.blendshapes)
        # Receivers take the head's angles in the opposite sense to ours, and the eyes' in the same.
        values["headYaw"], values["headPitch"] = -yaw * pose.yaw_deg, -pitch * pose.pitch_deg
        values["headRoll"] = -roll * pose.roll_deg
        for side, (yaw_deg, pitch_deg) in eye_angles_deg(face).items():
            values[f"{side}EyeYaw"] = eye_yaw * yaw_deg
            values[f"{side}EyePitch"] = eye_pitch * pitch_deg
        frame, subframe = divmod(result.time_s * _FRAMES_PER_S % 2**31, 1)
        curves = [values.get(name, 0.0) for name in CURVES]
        body = _BODY.pack(int(frame), subframe, _FRAMES_PER_S, 1, len(curves), *curves)
        self._send(self._header + body)

    def close(self) -> None:
        """Do nothing, since the socket belongs to the caller."""
