"""Packs and unpacks binary glTF 2.0, the container of .glb animations and of .vrm avatars."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from depthmark.errors import DepthmarkError

# The header has a tag, the version and the size, and then the JSON's size and tag.
_HEADER = struct.Struct("<4sIII4s")
_MAX_JSON_BYTES = 2**24
_COMPONENTS = {np.dtype("<f4"): 5126, np.dtype("<u2"): 5123}
VERTEX_DATA, INDEX_DATA = 34962, 34963


class GlbBuilder:
    """Collects the arrays of one file."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._views: list[dict[str, Any]] = []
        self._accessors: list[dict[str, Any]] = []

    def add(self, values: np.ndarray, target: int | None = None) -> int:
        """Store an array, and return the number of its accessor.

        Args:
            values: (N,) scalars or (N, K) vectors. Integers are stored in 16 bits.
            target: `VERTEX_DATA` or `INDEX_DATA` for the parts of a mesh.
        """
        values = values.reshape(len(values), -1).astype(
            "<f4" if values.dtype.kind == "f" else "<u2"
        )
        view = {"buffer": 0, "byteOffset": len(self._data), "byteLength": values.nbytes}
        self._views.append(view | ({"target": target} if target else {}))
        self._data += values.tobytes() + bytes(-values.nbytes % 4)
        self._accessors.append(
            {
                "bufferView": len(self._views) - 1,
                "componentType": _COMPONENTS[values.dtype],
                "count": len(values),
                "type": f"VEC{values.shape[1]}" if values.shape[1] > 1 else "SCALAR",
                "min": values.min(axis=0).tolist(),
                "max": values.max(axis=0).tolist(),
            }
        )
        return len(self._accessors) - 1

    def pack(self, document: dict[str, Any]) -> bytes:
        """Return the file for a glTF document that refers to the stored arrays."""
        binary = b""
        if self._data:
            buffers = [{"byteLength": len(self._data)}]
            document = document | {
                "buffers": buffers,
                "bufferViews": self._views,
                "accessors": self._accessors,
            }
            binary = struct.pack("<I4s", len(self._data), b"BIN\0") + self._data
        text = orjson.dumps(document)
        text += b" " * (-len(text) % 4)
        size_bytes = _HEADER.size + len(text) + len(binary)
        return _HEADER.pack(b"glTF", 2, size_bytes, len(text), b"JSON") + text + binary


def read_document(path: Path) -> Any:
    """Return the glTF document of a binary file, without reading its arrays.

    Raises:
        DepthmarkError: The file is not binary glTF, or its document is too large.
        ValueError: The document is not JSON.
        OSError: The file cannot be read.
    """
    with path.open("rb") as file:
        tag, _, _, size_bytes, _ = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size))
        if tag != b"glTF":
            raise DepthmarkError("it is not a binary glTF or VRM file")
        if size_bytes > _MAX_JSON_BYTES:
            raise DepthmarkError(f"its description is over the limit of {_MAX_JSON_BYTES} bytes")
        return orjson.loads(file.read(size_bytes))
