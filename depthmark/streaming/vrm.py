"""Reads where a VRM avatar's head and eyes are, so that VMC messages leave them in place."""

from pathlib import Path

import numpy as np

from depthmark.errors import DepthmarkError, error_context
from depthmark.streaming.gltf import read_document

_BONES = {"Head": "head", "LeftEye": "leftEye", "RightEye": "rightEye"}


def read_avatar_bones(path: Path) -> dict[str, list[float]]:
    """Return the position of each of the avatar's head and eye bones relative to its parent.

    Args:
        path: A file of VRM 0 or VRM 1.

    Returns:
        Metres in Unity's axes, under Unity's name for each bone that the avatar has.

    Raises:
        DepthmarkError: The file cannot be read, or is not a VRM avatar.
    """
    damage = ValueError, LookupError, TypeError, AttributeError
    with error_context(path, *damage, description="it is not a VRM avatar"):
        document = read_document(path)
        extensions = document["extensions"]
        if "VRMC_vrm" in extensions:
            bones, to_unity = extensions["VRMC_vrm"]["humanoid"]["humanBones"], (-1, 1, 1)
        else:
            bones = {bone["bone"]: bone for bone in extensions["VRM"]["humanoid"]["humanBones"]}
            to_unity = (1, 1, -1)
        if "head" not in bones:
            raise DepthmarkError("the avatar has no head bone")
        return {
            name: (_translation_m(document["nodes"][bones[bone]["node"]]) * to_unity).tolist()
            for name, bone in _BONES.items()
            if bone in bones
        }


def _translation_m(node: dict) -> np.ndarray:
    values = node["matrix"][12:15] if "matrix" in node else node.get("translation", (0, 0, 0))
    if not np.all(np.abs(translation_m := np.array(values, float).reshape(3)) < 1000):
        raise ValueError("a bone's position is out of range")
    return translation_m
