"""Reads RealSense .bag and .db3 recordings: every depth frame once, in order."""

import queue
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

from depthmark.capture.realsense_sdk import (
    Image,
    Stream,
    calibration,
    copy_image,
    frame_fields,
    load_sdk,
    usable_streams,
)
from depthmark.capture.source import POLL_S, Fields
from depthmark.errors import DepthmarkError

_SILENCE_S = 20.0
_CLOCK_JUMP_NS = 2 * 10**9


def read_realsense_file(path: Path) -> Generator[Fields, None, None]:
    try:
        device, streams = _load(path)
        calibrated = calibration(streams)
        del device
        # One playback for each stream. The SDK's threads then cannot change how frames pair up,
        # and a stream that pauses cannot block the others.
        with ExitStack() as stack:
            played = {field: stack.enter_context(closing(_play(path, field))) for field in streams}
            depth_images = played.pop("depth")
            partners = {field: _Nearest(images) for field, images in played.items()}
            for depth in depth_images:
                nearest = {field: p.to(depth.timestamp_ns) for field, p in partners.items()}
                images = {field: image for field, image in nearest.items() if image is not None}
                yield frame_fields(images | {"depth": depth}, calibrated)
    except (RuntimeError, UnicodeDecodeError) as error:
        cause = " ".join(str(error).split())[:160]
        raise DepthmarkError(
            f"it is cut off, damaged or no RealSense recording ({cause})"
        ) from error


def _load(path: Path) -> tuple[Any, dict[str, Stream]]:
    device = load_sdk().context().load_device(str(path))
    streams = {stream.field: stream for stream in usable_streams(device)}
    if "depth" not in streams:
        raise DepthmarkError("it has no depth stream")
    if "infrared" in streams and streams["infrared"].size != streams["depth"].size:
        del streams["infrared"]
    return device, streams


def _play(path: Path, field: str) -> Generator[Image, None, None]:
    device, streams = _load(path)
    stream = streams[field]
    images: queue.Queue[Image | Exception] = queue.Queue(2)
    ended, cancelled = threading.Event(), threading.Event()

    def on_frame(frame: Any) -> None:
        item: Image | Exception
        try:
            item = copy_image(frame, stream, lambda f: round(f.timestamp * 1e6))
        except Exception as error:  # the SDK's thread would swallow it, and the frame with it
            item = error
        while not cancelled.is_set():  # `sensor.stop` hangs while a callback is blocked
            with suppress(queue.Full):
                return images.put(item, timeout=0.01)

    device.set_real_time(False)
    device.set_status_changed_callback(lambda s: ended.set() if s.name == "stopped" else None)
    stream.sensor.open(stream.profile)
    device.pause()
    stream.sensor.start(on_frame)
    device.resume()
    try:
        silent_s = 0.0
        while not (ended.is_set() and images.empty()):
            try:
                item = images.get(timeout=POLL_S / 10)
            except queue.Empty:
                silent_s += POLL_S / 10
                if silent_s > _SILENCE_S:
                    raise RuntimeError("playback stalled") from None
                continue
            if isinstance(item, Exception):
                raise RuntimeError(str(item)) from item
            silent_s = 0.0
            yield item
    finally:
        cancelled.set()
        stream.sensor.stop()
        stream.sensor.close()


class _Nearest:
    """Walks along one stream to the image nearest to each time that it is asked for."""

    def __init__(self, images: Iterator[Image]) -> None:
        self._images = images
        self._current, self._next = next(images, None), next(images, None)
        self._last_ns: int | None = None

    def to(self, timestamp_ns: int) -> Image | None:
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
