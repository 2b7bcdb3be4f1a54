"""Sends the head, the eyes and the blendshapes to an avatar by the VMC protocol.

Unity's avatars have x to their right, y up and z forward. Those are the head's axes all reversed,
which leaves a rotation as it is.
"""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import batched
from statistics import fmean

from pythonosc.osc_message_builder import build_msg

from depthmark.face import Face, Result
from depthmark.streaming.angles import eye_angles_deg, quaternion
from depthmark.streaming.outputs.one_face import OneFace

# A bone's message must give its position too, and some receivers move the bone there. A guess would
# pull the eyes out of their sockets, so without the avatar's own bones only the head is sent.
_TYPICAL_BONES_M = {"Head": (0.0, 0.07, 0.0)}
_MESSAGES_IN_BUNDLE = 20  # A bundle then fits in an Ethernet frame.
_BUNDLE_START = b"#bundle\0" + (1).to_bytes(8, "big")  # The time tag 1 means "at once".
# Every avatar has VRM 0's shapes. Each is the mean of those ARKit weights that are in sight.
_VRM_SHAPES = {
    "A": ("jawOpen",),
    "I": ("mouthStretchLeft", "mouthStretchRight"),
    "U": ("mouthPucker",),
    "E": ("mouthLowerDownLeft", "mouthLowerDownRight"),
    "O": ("mouthFunnel",),
    "Blink_L": ("eyeBlinkLeft",),
    "Blink_R": ("eyeBlinkRight",),
    "Joy": ("mouthSmileLeft", "mouthSmileRight"),
    "Angry": ("browDownLeft", "browDownRight"),
    "Sorrow": ("mouthFrownLeft", "mouthFrownRight"),
    "LookUp": ("eyeLookUpLeft", "eyeLookUpRight"),
    "LookDown": ("eyeLookDownLeft", "eyeLookDownRight"),
    "LookLeft": ("eyeLookOutLeft", "eyeLookInRight"),
    "LookRight": ("eyeLookInLeft", "eyeLookOutRight"),
}


@lru_cache(256)
def _message_start(address: str, labels: tuple[str | int, ...], float_count: int) -> bytes:
    """Return an element of a bundle without its floats. It is the same in every frame."""
    message = build_msg(f"/VMC/Ext/{address}", [*labels, *[0.0] * float_count]).dgram
    return struct.pack(">i", len(message)) + message[: len(message) - 4 * float_count]


def _message(address: str, labels: tuple[str | int, ...], *floats: float) -> bytes:
    return _message_start(address, labels, len(floats)) + struct.pack(f">{len(floats)}f", *floats)


class VmcSender:
    """Sends bundles of OSC messages for each frame. What is hidden is left out.

    Args:
        send: Sends one UDP packet.
        face: Chooses the face to follow.
        bones_m: The avatar's own bone positions, from `read_avatar_bones`, if they are known.
    """

    def __init__(
        self,
        send: Callable[[bytes], None],
        face: OneFace,
        bones_m: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self._send, self._face, self._bones_m = send, face, bones_m or _TYPICAL_BONES_M

    def write(self, result: Result) -> None:
        """Send whether a face is seen, the time, and the followed face."""
        if not self._face.is_about(result):
            return
        face = self._face.pick(result)
        messages = [_message("OK", (int(bool(face)),)), _message("T", (), result.time_s)]
        messages += [*self._bones(face), *_shapes(face)] if face else ()
        for bundle in batched(messages, _MESSAGES_IN_BUNDLE, strict=False):
            self._send(_BUNDLE_START + b"".join(bundle))

    def _bones(self, face: Face) -> Iterator[bytes]:
        pose = face.pose
        rotations = {"Head": quaternion(pose.yaw_deg, pose.pitch_deg, pose.roll_deg)}
        rotations |= {f"{side}Eye": quaternion(*deg) for side, deg in eye_angles_deg(face).items()}
        for bone, rotation in rotations.items():
            if bone in self._bones_m:
                yield _message("Bone/Pos", (bone,), *self._bones_m[bone], *rotation)
        if face.gaze is not None and (target := -face.gaze @ pose.matrix[:3, :3])[2] > 0:
            yield _message("Set/Eye", (1,), *target)  # The target is a metre from the head.

    def close(self) -> None:
        """Do nothing, since the socket belongs to the caller."""


def _shapes(face: Face) -> Iterator[bytes]:
    for shape, names in _VRM_SHAPES.items():
        if weights := [face.blendshapes[name] for name in names if name in face.blendshapes]:
            yield _message("Blend/Val", (shape,), fmean(weights))
    # Avatars with "perfect sync" spell the names with a capital.
    for name, weight in face.blendshapes.items():
        yield _message("Blend/Val", (name[:1].upper() + name[1:],), weight)
    yield _message("Blend/Apply", ())
