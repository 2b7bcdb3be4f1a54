"""Encodes and decodes the messages on the sockets. docs/wire-format.md is the specification."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import msgpack
import numpy as np

from depthmark.errors import DepthmarkError, error_context
from depthmark.face import Face, Pose, Result
from depthmark.frame import FIELD_NDIM, IMAGE_FIELDS, Frame
from depthmark.names import POINT_NAMES
from depthmark.streaming.fields import FIELDS, Field
from depthmark.streaming.status import SourceStatus, Status

VERSION = 1
FRAME_VERSION = 2  # An engine of version 1 would ignore `depth_distortion`, so it must refuse it.
RESULT_TOPIC = b"result "
STATUS_TOPIC = b"status "

MAX_PUBLISHED_BYTES = 2**20
MAX_FRAME_BYTES = 2**25
_MAX_HEADER_BYTES = 4096
_MAX_SOURCE_CHARACTERS = 255

_IMAGE_DTYPES = ("|u1", "<u2", "<f4")
_FRAME_VALUES = (*(name for name in FIELD_NDIM if name not in IMAGE_FIELDS), "source", "start_ns")
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, OverflowError)


@dataclass
class FrameMessage:
    """A frame on its way to the engine."""

    frame: Frame
    captured_ns: int  # It is on the sender's Unix clock, also for a frame from a file.
    live: bool
    unrecorded: int = 0  # The recorder has lost so many frames so far.


def result_map(result: Result) -> dict[str, Any]:
    """Return a result as the map that is published and written to JSON Lines, arrays included."""
    faces = [vars(face) | {"pose": vars(face.pose)} for face in result.faces]
    for face in faces:
        if face["names"] is POINT_NAMES:
            del face["names"]
    return {"version": VERSION, **vars(result), "faces": faces}


def _pack(message: dict[str, Any]) -> bytes:
    return msgpack.packb(message, default=np.ndarray.tolist, unicode_errors="replace")


def _unpack(
    payload: bytes | memoryview, limit_bytes: int, version: int = VERSION
) -> dict[str, Any]:
    if len(payload) > limit_bytes:
        raise DepthmarkError(f"it has {len(payload)} bytes, and the limit is {limit_bytes}")
    message = msgpack.unpackb(payload)
    if message["version"] != version:
        raise DepthmarkError(f"it has version {message['version']!r:.20}, and we read {version}")
    return message


def _typed(message: dict[str, Any], **kinds: type) -> dict[str, Any]:
    """Return the named values of a message, after checking the type of each."""
    for name, kind in kinds.items():
        if not isinstance(message[name], (int, float) if kind is float else kind):
            raise DepthmarkError(f"{name} is not {kind.__name__}")
    return {name: message[name] for name in kinds}


def encode_result(result: Result, sequence: int) -> bytes:
    """Return the message for a result. `sequence` counts the results of the run."""
    return RESULT_TOPIC + _pack(result_map(result) | {"sequence": sequence})


def decode_result(data: bytes) -> tuple[Result, int]:
    """Return a message's result and sequence number, or raise `DepthmarkError`."""
    with error_context("a result", *_MALFORMED, description="it is malformed"):
        message = _unpack(data.removeprefix(RESULT_TOPIC), MAX_PUBLISHED_BYTES)
        values = _typed(
            message, run_id=str, source=str, frame_index=int, timestamp_ns=int, time_s=float
        )
        faces = [_decode_face(face) for face in message["faces"]]
        return Result(**values, faces=faces), _typed(message, sequence=int)["sequence"]


def _decode_face(face: dict[str, Any]) -> Face:
    names = tuple(map(str, face["names"])) if "names" in face else POINT_NAMES
    fields = {
        field.name: _decode_field(field, face[field.name], len(names))
        for field in FIELDS
        if field.required or field.name in face
    }
    matrix = np.array(face["pose"]["matrix"], float).reshape(4, 4)
    pose = Pose.from_matrix(matrix, assumed=fields["points_mm"] is None)
    return Face(**_typed(face, id=int, score=float, route=str), **fields, pose=pose, names=names)


def _decode_field(field: Field, value: Any, point_count: int) -> Any:
    if field.keys_array:
        sum(value.values())  # This raises an error unless it is a map of numbers.
        return value
    if value is None and field.nullable:
        return None
    return np.array(value, field.dtype).reshape(field.shape(point_count))


def encode_status(status: Status) -> bytes:
    """Return the message for a status."""
    return STATUS_TOPIC + _pack({"version": VERSION, **asdict(status)})


def decode_status(data: bytes) -> Status:
    """Return a message's status, or raise `DepthmarkError`."""
    with error_context("a status", *_MALFORMED, description="it is malformed"):
        message = _unpack(data.removeprefix(STATUS_TOPIC), MAX_PUBLISHED_BYTES)
        sources = {
            name: SourceStatus(**_typed(source, **SourceStatus.__annotations__))
            for name, source in message["sources"].items()
        }
        kinds = {name: kind for name, kind in Status.__annotations__.items() if name != "sources"}
        return Status(**_typed({"results": 0} | message, **kinds), sources=sources)


def encode_frame_message(frame_message: FrameMessage) -> list[Any]:
    """Return a frame's parts: a header, then each image's own buffer.

    Raises:
        DepthmarkError: The images are larger than `MAX_FRAME_BYTES`.
    """
    frame = frame_message.frame
    images = {
        name: np.ascontiguousarray(image)
        for name in IMAGE_FIELDS
        if (image := getattr(frame, name)) is not None
    }
    if (size_bytes := sum(image.nbytes for image in images.values())) > MAX_FRAME_BYTES:
        raise DepthmarkError(f"a frame has {size_bytes} bytes, and the limit is {MAX_FRAME_BYTES}")
    header = vars(frame_message) | {
        "version": FRAME_VERSION,
        "frame": {name: getattr(frame, name) for name in _FRAME_VALUES},
        "images": [(name, image.dtype.str, image.shape) for name, image in images.items()],
    }
    return [_pack(header), *images.values()]


def decode_frame_message(parts: Sequence[bytes | memoryview]) -> FrameMessage:
    """Return the frame in a message's parts without copying it, or raise `DepthmarkError`."""
    with error_context("a frame", *_MALFORMED, IndexError, description="it is malformed"):
        if sum(map(len, parts[1:])) > MAX_FRAME_BYTES:
            raise DepthmarkError(f"it is over the limit of {MAX_FRAME_BYTES} bytes")
        header = _unpack(parts[0], _MAX_HEADER_BYTES, FRAME_VERSION)
        fields = {name: header["frame"].get(name) for name in _FRAME_VALUES}
        _typed(fields, source=str, index=int, timestamp_ns=int)
        if len(fields["source"]) > _MAX_SOURCE_CHARACTERS:
            raise DepthmarkError("its source's name is too long")
        for (name, dtype, shape), pixels in zip(header["images"], parts[1:], strict=True):
            if (
                name not in IMAGE_FIELDS
                or dtype not in _IMAGE_DTYPES
                or math.prod(map(int, shape)) < 1
            ):
                raise DepthmarkError("it holds an unknown kind of image")
            fields[name] = np.frombuffer(pixels, dtype).reshape(shape)
        return FrameMessage(
            Frame(**fields), **_typed(header, captured_ns=int, live=bool, unrecorded=int)
        )
