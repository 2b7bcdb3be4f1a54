"""Sends the head's pose to opentrack's "UDP over network" input."""

import struct
from collections.abc import Callable, Sequence

from depthmark.face import Result
from depthmark.streaming.outputs.one_face import OneFace

AXES = ("x", "y", "z", "yaw", "pitch", "roll")
_TO_OPENTRACK = (1, -1, 1, 1, -1, 1)  # Its y and pitch grow upwards, and ours downwards.


class OpentrackSender:
    """Sends nothing while no face is seen, and opentrack then holds the last pose.

    Args:
        send: Sends one UDP packet.
        face: Chooses the face to follow.
        signs: 1, or -1 to reverse it, for each of `AXES`.
    """

    def __init__(self, send: Callable[[bytes], None], face: OneFace, signs: Sequence[int]) -> None:
        self._send, self._face = send, face
        self._signs = [a * b for a, b in zip(signs, _TO_OPENTRACK, strict=True)]

    def write(self, result: Result) -> None:
        """Send the followed face's pose, in centimetres and degrees."""
        if face := self._face.pick(result):
            pose = face.pose
            cm_and_deg = (*pose.position_mm / 10, pose.yaw_deg, pose.pitch_deg, pose.roll_deg)
            signed = (sign * value for sign, value in zip(self._signs, cm_and_deg, strict=True))
            self._send(struct.pack("=6d", *signed))

    def close(self) -> None:
        """Do nothing, since the socket belongs to the caller."""
