"""The processes beside a live engine that write its results, draw them and show them.

The engine hands them what they want without waiting, so none of them can slow it.
"""

import ctypes
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any

import psutil
import zmq

from depthmark.cli.console import say
from depthmark.cli.destinations import describe, writing
from depthmark.cli.supervisor import Vitals, Worker
from depthmark.config import Settings
from depthmark.errors import DepthmarkError, needing
from depthmark.face import Result
from depthmark.frame import Frame
from depthmark.models.weight_files import route_folders
from depthmark.streaming import wire
from depthmark.streaming.sockets import Server

log = logging.getLogger(__name__)

_POLL_MS = 100
_PATIENCE_S = 120.0  # a slow disk is no hang
_QUEUED_RESULTS, _FLUSH_MS = 20_000, 1500
_VIEW_HZ = 15
_OVERLAY_AHEAD = 30  # frames that may wait to be drawn


class SinkVitals(Vitals):
    _fields_ = (
        ("endpoint", ctypes.c_char * 64),
        ("ready", ctypes.c_bool),
        ("takes_frames", ctypes.c_bool),
        ("wanted_frames", ctypes.c_uint64),  # the sink raises it, and the engine counts up to it
        ("sent_frames", ctypes.c_uint64),
    )


class Tap:
    """The engine's end. It connects, so that no other program can ask for the frames."""

    def __init__(self, server: Server, sink: SinkVitals) -> None:
        options: dict[int, int] = {zmq.SNDHWM: _QUEUED_RESULTS, zmq.LINGER: _FLUSH_MS}
        self._sink, self._socket = sink, server.connect(zmq.PUSH, sink.endpoint.decode(), options)
        sink.sent_frames = sink.frames  # any that were on their way went with the last engine

    def offer(self, published: bytes, delivery: wire.Delivery) -> None:
        sink, parts = self._sink, [published]
        if sink.takes_frames:
            if sink.sent_frames >= sink.wanted_frames:
                return
            sink.sent_frames += 1
            parts += wire.encode_delivery(delivery)
        with suppress(zmq.Again):  # the sink sees the gap
            self._socket.send_multipart(parts, zmq.NOBLOCK, copy=False)


def _received(
    vitals: SinkVitals, before_waiting: Callable[[], None] = lambda: None
) -> Iterator[Any]:
    """Each result with its sequence number and perhaps its frame, until the engine has ended."""
    with closing(Server(None)) as server:
        options: dict[int, int] = {zmq.MAXMSGSIZE: 2 * wire.MAX_FRAME_BYTES}
        socket = server.bind(zmq.PULL, vitals.endpoint.decode() or "tcp://127.0.0.1:*", options)
        vitals.endpoint, vitals.ready = socket.get(zmq.LAST_ENDPOINT), True
        while vitals.beat(_PATIENCE_S) or socket.poll(_POLL_MS):
            before_waiting()
            if socket.poll(_POLL_MS):
                published, *parts = socket.recv_multipart()
                try:
                    frame = wire.decode_delivery(parts).frame if parts else None
                    message = *wire.decode_result(published), frame
                except DepthmarkError:
                    continue  # it is not the engine's
                vitals.frames += 1
                yield message


def run_outputs(vitals: SinkVitals, settings: Settings) -> None:
    expected = 0
    with writing(settings, describe(settings)) as write:
        for result, sequence, _ in _received(vitals):
            if sequence > expected:
                log.warning("the outputs lack %d results", sequence - expected)
            expected = sequence + 1
            write(result)


def _frames(vitals: SinkVitals, ahead: Callable[[], int]) -> Iterator[tuple[Frame, Result]]:
    """`ahead` says how many frames may be on their way."""

    def ask() -> None:
        vitals.wanted_frames = vitals.frames + ahead()

    vitals.takes_frames, vitals.sent_frames = True, vitals.frames
    psutil.Process().nice(10 if os.name == "posix" else psutil.BELOW_NORMAL_PRIORITY_CLASS)  # type: ignore[attr-defined]
    ask()
    return ((frame, result) for result, _, frame in _received(vitals, ask) if frame)


def run_overlay(vitals: SinkVitals, settings: Settings) -> None:
    from depthmark.viewing.overlay import Overlay

    assert settings.overlay is not None
    with closing(Overlay(settings.overlay)) as overlay:
        for frame, result in _frames(vitals, lambda: _OVERLAY_AHEAD):
            overlay.show(frame, result)


def run_viewer(vitals: SinkVitals, settings: Settings) -> None:
    with needing("view", "--view"):
        from depthmark.viewing.page import Page

    landmarker = route_folders(settings.weights)["depth"] / "landmarker.onnx"
    with closing(Page(settings.view_port, landmarker)) as page:
        say(f"the viewer is at {page.url}")
        for frame, result in _frames(vitals, page.is_watched):
            if page.show(frame, result):
                time.sleep(1 / _VIEW_HZ)


def sink_workers(settings: Settings) -> list[Worker]:
    """Only the viewer is restarted: the others would replace what they had written."""
    wanted = {
        "outputs": (run_outputs, settings.out or settings.send),
        "overlay": (run_overlay, settings.overlay),
        "viewer": (run_viewer, settings.view),
    }
    return [
        Worker(name, SinkVitals, target, settings, restarts=name == "viewer")
        for name, (target, is_wanted) in wanted.items()
        if is_wanted
    ]
