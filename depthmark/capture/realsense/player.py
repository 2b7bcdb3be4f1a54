"""Plays a RealSense recording to standard output: every depth frame once, in order.

`file.py` reads that output: a msgpack map of arrays for each frame, and a string for an error.
"""

import faulthandler
import os
import queue
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

import msgpack
import numpy as np

from depthmark.capture.base import Fields
from depthmark.capture.realsense.file import DAMAGED
from depthmark.capture.realsense.sdk import (
    Stream,
    StreamImage,
    calibration,
    copy_image,
    frame_fields,
    load_sdk,
    usable_streams,
)
from depthmark.errors import DepthmarkError

_HANG_S = 60.0  # This is the limit for one frame, and for opening the file.
_CLOCK_JUMP_NS = 2 * 10**9
_devices: list[Any] = []  # Releasing a device would stop its playback, and can deadlock.


def _frames(path: str) -> Iterator[Fields]:
    streams = _load(path)
    calibrated = calibration(streams)
    # Each stream has its own playback. The SDK's threads then cannot change how frames pair up,
    # and a stream that pauses cannot block the others.
    partners = {field: _Nearest(_play(path, field)) for field in streams if field != "depth"}
    for depth in _play(path, "depth"):
        nearest = {field: partner.to(depth.timestamp_ns) for field, partner in partners.items()}
        images = {field: image for field, image in nearest.items() if image is not None}
        yield frame_fields(images | {"depth": depth}, calibrated)


def _load(path: str) -> dict[str, Stream]:
    _devices.append(load_sdk().context().load_device(path))
    streams = {stream.field: stream for stream in usable_streams(_devices[-1])}
    if "depth" not in streams:
        raise DepthmarkError("it has no depth stream")
    if "infrared" in streams and streams["infrared"].size != streams["depth"].size:
        del streams["infrared"]
    return streams


def _play(path: str, field: str) -> Iterator[StreamImage]:
    stream, device = _load(path)[field], _devices[-1]
    images: queue.Queue[StreamImage | Exception | None] = queue.Queue(2)

    def on_frame(frame: Any) -> None:
        try:
            images.put(copy_image(frame, stream, lambda f: round(f.timestamp * 1e6)))
        except Exception as error:  # The SDK's thread would swallow it, and the frame with it.
            images.put(error)

    device.set_real_time(False)
    device.set_status_changed_callback(lambda s: images.put(None) if s.name == "stopped" else None)
    stream.sensor.open(stream.profile)
    stream.sensor.start(on_frame)  # A lone sensor misses no frame, so no pause is needed.
    while (item := images.get()) is not None:
        if isinstance(item, Exception):
            raise item
        yield item


class _Nearest:
    """Walks along one stream to the image nearest to each time that it is asked for."""

    def __init__(self, images: Iterator[StreamImage]) -> None:
        self._images = images
        self._current, self._next = next(images, None), next(images, None)
        self._last_ns: int | None = None

    def to(self, timestamp_ns: int) -> StreamImage | None:
        """Return the image nearest to that time, or None if the stream is empty."""
        jumped = self._last_ns is not None and abs(timestamp_ns - self._last_ns) > _CLOCK_JUMP_NS
        self._last_ns = timestamp_ns
        # After a clock jump, the images from before it are behind us, whatever their times say.
        while (
            jumped and self._next and abs(self._next.timestamp_ns - timestamp_ns) > _CLOCK_JUMP_NS
        ):
            self._advance()
        while self._current and self._next:
            gaps_ns = [abs(i.timestamp_ns - timestamp_ns) for i in (self._current, self._next)]
            if gaps_ns[1] > gaps_ns[0]:
                break
            self._advance()
        return self._current

    def _advance(self) -> None:
        self._current, self._next = self._next, next(self._images, None)


def _write_frames(path: str, output: BinaryIO) -> None:
    sdk = load_sdk()
    sdk.log_to_console(sdk.log_severity.error)
    faulthandler.dump_traceback_later(_HANG_S, exit=True)
    for fields in _frames(path):
        faulthandler.cancel_dump_traceback_later()  # A slow reader is not a hang.
        arrays = {name: np.asarray(value) for name, value in fields.items()}
        msgpack.pack({n: (a.dtype.str, a.shape, a.tobytes()) for n, a in arrays.items()}, output)
        output.flush()
        faulthandler.dump_traceback_later(_HANG_S, exit=True)


def _main(path: str) -> None:
    exit_code = 1
    try:
        with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as output:
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The SDK logs to standard output.
            try:
                _write_frames(path, output)
            except DepthmarkError as error:
                msgpack.pack(str(error), output)
            except Exception as error:
                msgpack.pack(f"{DAMAGED} ({' '.join(str(error).split()):.160})", output)
        exit_code = 0
    finally:
        os._exit(exit_code)  # The SDK's threads may be blocked in a callback.


if __name__ == "__main__":
    _main(sys.argv[1])
