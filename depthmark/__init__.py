"""Measures 68 facial landmarks, in millimetres, from a depth camera.

`open_source` yields `Frame`s, a `Tracker` turns each into a `Result` of `Face`s, and a `Subscriber`
receives results from a running engine. To read the code, start with `engine/tracker.py`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from depthmark._version import __version__ as __version__

if TYPE_CHECKING:
    from depthmark.capture.sources import open_source
    from depthmark.engine.tracker import Tracker
    from depthmark.errors import DepthmarkError
    from depthmark.face import Face, Pose, Result
    from depthmark.frame import Frame
    from depthmark.mesh import MESH_TRIANGLES
    from depthmark.scans.landmarks import Scan, landmark_scan
    from depthmark.streaming.subscriber import Subscriber

__all__ = [
    "MESH_TRIANGLES", "DepthmarkError", "Face", "Frame", "Pose", "Result", "Scan", "Subscriber",
    "Tracker", "landmark_scan", "open_source",
]  # fmt: skip

# These are loaded on first use, so that a subscriber pays for neither numba nor ONNX Runtime.
_MODULES = {
    "DepthmarkError": "errors",
    "Face": "face",
    "Frame": "frame",
    "MESH_TRIANGLES": "mesh",
    "Pose": "face",
    "Result": "face",
    "Scan": "scans.landmarks",
    "Subscriber": "streaming.subscriber",
    "Tracker": "engine.tracker",
    "landmark_scan": "scans.landmarks",
    "open_source": "capture.sources",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'depthmark' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"depthmark.{_MODULES[name]}"), name)
    return value
