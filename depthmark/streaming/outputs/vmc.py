"""The head and the blendshapes for an avatar, in the Virtual Motion Capture protocol."""

from collections.abc import Callable, Iterator
from statistics import fmean

import cv2
import numpy as np
from pythonosc.osc_bundle_builder import IMMEDIATELY, OscBundleBuilder
from pythonosc.osc_message_builder import build_msg

from depthmark.face import Face, Result
from depthmark.streaming.outputs.one_face import OneFace

_HEAD_ABOVE_NECK_M = (0.0, 0.07, 0.0)
_MESSAGES_IN_BUNDLE = 20  # so that one fits an Ethernet frame
# VRM 0's shapes, which every avatar has: each is the mean of the weights whose names start so.
_VRM_SHAPES = {
    "A": "jawOpen", "I": "mouthStretch", "U": "mouthPucker", "E": "mouthLowerDown",
    "O": "mouthFunnel", "Blink_L": "eyeBlinkLeft", "Blink_R": "eyeBlinkRight", "Joy": "mouthSmile",
    "Angry": "browDown", "Sorrow": "mouthFrown",
}  # fmt: skip


def _messages(face: Face) -> Iterator[tuple[str, list]]:
    # The head's axes are those of Unity's avatar, all reversed, which leaves a rotation as it is.
    turn = cv2.Rodrigues(face.pose.matrix[:3, :3])[0].ravel()
    angle = np.linalg.norm(turn)
    quaternion = np.r_[turn * np.sinc(angle / (2 * np.pi)) / 2, np.cos(angle / 2)]
    yield "/VMC/Ext/Bone/Pos", ["Head", *_HEAD_ABOVE_NECK_M, *quaternion.tolist()]
    for shape, start in _VRM_SHAPES.items():
        if weights := [w for name, w in face.blendshapes.items() if name.startswith(start)]:
            yield "/VMC/Ext/Blend/Val", [shape, fmean(weights)]
    for name, weight in face.blendshapes.items():  # as avatars with "perfect sync" spell them
        yield "/VMC/Ext/Blend/Val", [name[0].upper() + name[1:], float(weight)]
    yield "/VMC/Ext/Blend/Apply", []


class VmcSender:
    def __init__(self, send: Callable[[bytes], None], face: OneFace) -> None:
        self._send, self._face = send, face

    def write(self, result: Result) -> None:
        if not self._face.is_about(result):
            return
        face = self._face.pick(result)
        messages = [("/VMC/Ext/OK", [int(bool(face))]), ("/VMC/Ext/T", [float(result.time_s)])]
        messages += _messages(face) if face else ()
        for start in range(0, len(messages), _MESSAGES_IN_BUNDLE):
            bundle = OscBundleBuilder(IMMEDIATELY)
            for address, arguments in messages[start : start + _MESSAGES_IN_BUNDLE]:
                bundle.add_content(build_msg(address, arguments))  # type: ignore[arg-type]
            self._send(bundle.build().dgram)

    def close(self) -> None:
        pass
