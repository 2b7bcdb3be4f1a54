"""The processes beside a live engine that write its results, draw them and show them.

The engine hands them what they want without waiting, so none of them can slow it.
"""

import ctypes
import logging
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any

import psutil
import zmq

from depthmark.config import Settings
from depthmark.errors import requires_extra
from depthmark.models.weight_files import route_folders
from depthmark.runtime.supervisor import Worker, WorkerState
from depthmark.runtime.writers import open_outputs, run_metadata
from depthmark.streaming import wire
from depthmark.streaming.sockets import Server
from depthmark.utils.console import echo

log = logging.getLogger(__name__)

_POLL_MS = 100
_PATIENCE_S = 120.0  # a slow disk is no hang
_QUEUED_RESULTS, _FLUSH_MS = 20_000, 1500
_MONOTONIC_S = struct.Struct("d")  # Each result says when it was sent, as it may wait in a queue.
_VIEW_HZ = 15
_OVERLAY_AHEAD = 30  # frames that may wait to be drawn


class SinkState(WorkerState):
    _fields_ = (
        ("endpoint", ctypes.c_char * 64),
        ("ready", ctypes.c_bool),
        ("wants_results", ctypes.c_bool),  # each of them, and not only those of wanted frames
        ("wanted_source", ctypes.c_uint32),  # of frames: its checksum, or 0 for any
        ("wanted_frames", ctypes.c_uint64),  # the sink raises it, and the engine counts up to it
        ("sent_frames", ctypes.c_uint64),
    )


def _checksum(source: str) -> int:
    return zlib.crc32(source.encode(errors="replace"))


class SinkSender:
    """The engine's end. It connects, so that no other program can ask for the frames."""

    def __init__(self, server: Server, sink: SinkState) -> None:
        options: dict[int, int] = {zmq.SNDHWM: _QUEUED_RESULTS, zmq.LINGER: _FLUSH_MS}
        self._sink, self._socket = sink, server.connect(zmq.PUSH, sink.endpoint.decode(), options)
        sink.sent_frames = sink.frames  # any that were on their way went with the last engine

    def offer(self, published: bytes, frame_message: wire.FrameMessage) -> None:
        sink, parts = self._sink, [published, _MONOTONIC_S.pack(time.monotonic())]
        is_due = sink.sent_frames < sink.wanted_frames
        if is_due and sink.wanted_source in (0, _checksum(frame_message.frame.source)):
            sink.sent_frames += 1
            parts += wire.encode_frame_message(frame_message)
        elif not sink.wants_results:
            return
        with suppress(zmq.Again):  # the sink sees the gap
            self._socket.send_multipart(parts, zmq.NOBLOCK, copy=False)


def _received(state: SinkState, before_waiting: Callable[[], None] = lambda: None) -> Iterator[Any]:
    """Yield each result, its sequence number, its frame or None, and when the engine sent it."""
    with closing(Server(None)) as server:
        options: dict[int, int] = {zmq.MAXMSGSIZE: 2 * wire.MAX_FRAME_BYTES}
        socket = server.bind(zmq.PULL, state.endpoint.decode() or "tcp://127.0.0.1:*", options)
        state.sent_frames = state.frames
        before_waiting()
        state.endpoint, state.ready = socket.get(zmq.LAST_ENDPOINT), True
        while state.heartbeat(_PATIENCE_S) or socket.poll(_POLL_MS):
            before_waiting()
            if socket.poll(_POLL_MS):
                try:
                    published, sent, *parts = socket.recv_multipart()
                    frame = wire.decode_frame_message(parts).frame if parts else None
                    message = *wire.decode_result(published), frame, *_MONOTONIC_S.unpack(sent)
                except (ValueError, struct.error):
                    continue  # it is not the engine's
                state.frames += bool(frame)
                yield message


def run_outputs(state: SinkState, settings: Settings) -> None:
    expected, state.wants_results = 0, True
    with open_outputs(settings, run_metadata(settings)) as write:
        for result, sequence, *_ in _received(state):
            if sequence > expected:
                log.warning("the outputs lack %d results", sequence - expected)
            expected = sequence + 1
            write(result)


def _lower_priority() -> None:
    psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))


def run_overlay(state: SinkState, settings: Settings) -> None:
    from depthmark.viewing.overlay import Overlay

    def ask() -> None:
        state.wanted_frames = state.frames + _OVERLAY_AHEAD

    assert settings.overlay is not None
    _lower_priority()
    with closing(Overlay(settings.overlay)) as overlay:
        for result, _, frame, _ in _received(state, ask):
            overlay.show(frame, result, settings.replay)


def run_viewer(state: SinkState, settings: Settings) -> None:
    with requires_extra("view", "--view"):
        from depthmark.viewing.page import Page

    def ask() -> None:
        state.wants_results, state.wanted_source = page.is_watched(), _checksum(page.source())
        if state.wants_results and time.monotonic() > shown_at_s + 1 / _VIEW_HZ:
            state.wanted_frames = state.frames + 1

    _lower_priority()
    landmarker, shown_at_s = route_folders(settings.weights)["depth"] / "landmarker.onnx", 0.0
    with closing(Page(settings.view_port, landmarker)) as page:
        echo(f"the viewer is at {page.url}")
        for result, _, frame, _ in _received(state, ask):
            face = page.note(result)
            if frame:
                shown_at_s = time.monotonic()
                page.show(frame, result, face)


def sink_workers(settings: Settings) -> list[Worker]:
    """Only the viewer is restarted: the others would replace what they had written."""
    wanted = {
        "outputs": (run_outputs, settings.out or settings.send),
        "overlay": (run_overlay, settings.overlay),
        "viewer": (run_viewer, settings.view),
    }
    return [
        Worker(name, SinkState, target, settings, restarts=name == "viewer")
        for name, (target, is_wanted) in wanted.items()
        if is_wanted
    ]
