"""Writes one face as an animated head in binary glTF, which Blender and game engines import."""

import logging
import time
from array import array
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from depthmark._version import __version__
from depthmark.face import Face, Result
from depthmark.frame import DEFAULT_PERIOD_NS
from depthmark.mesh import MESH_COLORS, MESH_TRIANGLES, rig
from depthmark.streaming.angles import quaternion
from depthmark.streaming.gltf import INDEX_DATA, VERTEX_DATA, GlbBuilder
from depthmark.streaming.outputs.one_face import OneFace
from depthmark.utils.files import check_rewritable, replacing

log = logging.getLogger(__name__)

_AXES = np.array([1, -1, -1], np.float32)  # In glTF, y is up and z is towards the viewer.
_TO_METRES = _AXES / 1000
_SAVE_EVERY_S = 1.0
_SAVING_FRACTION = 0.05  # A long take is saved less often, so that saving takes no more time.


class GlbFile:
    """Keeps a key frame for each result with a face, and rewrites the file from time to time.

    The head follows one face of the first source at a time. It has the shape of the person who was
    followed longest, or the average shape if there was no depth.

    Args:
        path: The file.

    Raises:
        OSError: The file cannot be started.
        DepthmarkError: The path is a pipe or a device.
    """

    def __init__(self, path: Path) -> None:
        check_rewritable(path)
        self._path, self._face, self._shapes = path, OneFace(), tuple(rig(None)[1])
        self._source: str | None = None
        self._run_id, self._has_warned = "", False
        self._keys = array("f")  # Each key frame has a time, position, rotation and weights.
        self._last_s, self._shift_s = -1.0, 0.0
        self._frames_by_id: Counter[int] = Counter()
        self._coefficients_by_id: dict[int, np.ndarray] = {}
        self._taken = self.saved = 0
        self._save()  # Saving the average head now shows a full disk at once.

    def write(self, result: Result) -> None:
        """Add a result's key frame, or raise `OSError` if saving fails."""
        self._source = result.source if self._source is None else self._source
        is_first_source = result.source == self._source
        if (len(result.faces) > 1 or not is_first_source) and not self._has_warned:
            log.warning("%s shows only one face at a time, from %r", self._path, self._source)
            self._has_warned = True
        if result.run_id != self._run_id:  # A new run counts its ids from the start.
            self._run_id, self._face = result.run_id, OneFace()
        if is_first_source and (face := self._face.pick(result)):
            self._add(face, result.time_s)
        self._taken += 1
        if time.monotonic() >= self._due_s:
            self._save()

    def _add(self, face: Face, time_s: float) -> None:
        if time_s + self._shift_s <= self._last_s:  # A new run is placed after the last.
            self._shift_s = self._last_s + DEFAULT_PERIOD_NS / 1e9 - time_s
        self._last_s, pose = max(time_s + self._shift_s, 0.0), face.pose
        self._keys.extend([self._last_s, *pose.position_mm])
        self._keys.extend(quaternion(pose.yaw_deg, pose.pitch_deg, pose.roll_deg))
        self._keys.extend([face.blendshapes.get(name, np.nan) for name in self._shapes])
        if face.mesh_coefficients is not None:
            self._frames_by_id[face.id] += 1
            self._coefficients_by_id[face.id] = face.mesh_coefficients

    def close(self) -> None:
        """Save all key frames, or raise `OSError` and leave the file as it was last saved."""
        self._save(has_head=bool(self._keys))

    def _save(self, has_head: bool = True) -> None:
        started_s, builder = time.monotonic(), GlbBuilder()
        document: dict[str, Any] = {
            "asset": {"version": "2.0", "generator": f"depthmark {__version__}"},
            "scene": 0,
            "scenes": [{}],
        }
        if has_head:
            longest = self._frames_by_id.most_common(1)
            document |= _head(builder, self._coefficients_by_id[longest[0][0]] if longest else None)
        if self._keys:
            keys = np.array(self._keys, np.float32).reshape(-1, 8 + len(self._shapes))
            document["animations"] = [_animation(builder, keys, document["nodes"][0])]
        with replacing(self._path) as file:
            file.write(builder.pack(document))
        self.saved, now_s = self._taken, time.monotonic()
        self._due_s = now_s + max(_SAVE_EVERY_S, (now_s - started_s) / _SAVING_FRACTION)


def _head(builder: GlbBuilder, coefficients: np.ndarray | None) -> dict[str, Any]:
    """Return the parts of a document that hold the mesh, with a morph target for each shape."""
    rest_mm, offsets_mm = rig(coefficients)
    rest_m = rest_mm * _TO_METRES
    attributes = {
        "POSITION": rest_m,
        "NORMAL": _vertex_normals(rest_m),
        "COLOR_0": (MESH_COLORS / 255) ** 2.2,  # Colours in glTF are linear.
    }
    primitive = {
        "attributes": {name: builder.add(each, VERTEX_DATA) for name, each in attributes.items()},
        "indices": builder.add(MESH_TRIANGLES.ravel(), INDEX_DATA),
        "targets": [
            {"POSITION": builder.add(each * _TO_METRES, VERTEX_DATA)}
            for each in offsets_mm.values()
        ],
        "material": 0,
    }
    surface = {"metallicFactor": 0.0, "roughnessFactor": 0.6}
    return {
        "scenes": [{"nodes": [0]}],
        "nodes": [{"name": "Head", "mesh": 0}],
        "meshes": [
            {"name": "Head", "primitives": [primitive], "extras": {"targetNames": [*offsets_mm]}}
        ],
        "materials": [{"name": "Face", "doubleSided": True, "pbrMetallicRoughness": surface}],
    }


def _vertex_normals(vertices: np.ndarray) -> np.ndarray:
    a, b, c = vertices.astype(float)[MESH_TRIANGLES.T]
    normals = np.zeros(vertices.shape)
    np.add.at(normals, MESH_TRIANGLES, np.cross(b - a, c - a)[:, None])
    # glTF needs a normal even for a vertex that is in no triangle.
    normals[~normals.any(axis=1), 2] = 1
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)


def _animation(builder: GlbBuilder, keys: np.ndarray, node: dict[str, Any]) -> dict[str, Any]:
    """Return the animation for the key frames, and put `node` in the first of their poses."""
    times_s, first = np.unique(keys[:, 0], return_index=True)  # Two times may round to one float32.
    positions_mm, rotations, weights = np.split(keys[first, 1:], [3, 7], axis=1)
    rotations[:, :3] *= _AXES
    # A quaternion and its negative are the same rotation, but not when they are interpolated.
    is_flipped = np.cumsum(np.sum(rotations[1:] * rotations[:-1], axis=1) < 0) % 2 == 1
    rotations[1:][is_flipped] *= -1
    # glTF has no missing values, so a hidden shape moves between its known weights.
    for curve in weights.T:
        is_seen = ~np.isnan(curve)
        curve[:] = np.interp(times_s, times_s[is_seen], curve[is_seen]) if is_seen.any() else 0
    curves = {
        "translation": positions_mm * _TO_METRES,
        "rotation": rotations,
        "weights": weights.ravel(),
    }
    node.update(translation=curves["translation"][0].tolist(), rotation=rotations[0].tolist())
    clock = builder.add(times_s)
    return {
        "name": "Take",
        "samplers": [{"input": clock, "output": builder.add(each)} for each in curves.values()],
        "channels": [
            {"sampler": number, "target": {"node": 0, "path": path}}
            for number, path in enumerate(curves)
        ],
    }
