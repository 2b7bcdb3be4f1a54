"""The head's pose for opentrack's "UDP over network" input."""

import struct
from collections.abc import Callable, Collection

from depthmark.face import Result
from depthmark.streaming.outputs.one_face import OneFace

AXES = ("x", "y", "z", "yaw", "pitch", "roll")


class OpentrackSender:
    """opentrack holds the last pose while no face is seen. It defines no signs, hence `flip`."""

    def __init__(self, send: Callable[[bytes], None], face: OneFace, flip: Collection[str]) -> None:
        self._send, self._face = send, face
        self._signs = [-1 if axis in flip else 1 for axis in AXES]

    def write(self, result: Result) -> None:
        if face := self._face.pick(result):
            pose = face.pose
            cm_and_deg = (*pose.position_mm / 10, pose.yaw_deg, pose.pitch_deg, pose.roll_deg)
            signed = (sign * value for sign, value in zip(self._signs, cm_and_deg, strict=True))
            self._send(struct.pack("=6d", *signed))

    def close(self) -> None:
        pass
