"""Runs the processes beside a live engine that write its results, draw them and show them.

The engine hands each sink what it wants through a queue, so that none of them can slow a camera's
stream. Only a replayed file waits for a full queue. What the outputs or the overlay never got is
counted, and ends the command with an error.
"""

import ctypes
import logging
import struct
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, ClassVar

import psutil
import zmq

from depthmark.config import Settings
from depthmark.errors import DepthmarkError, requires_extra
from depthmark.models.weight_files import route_folders
from depthmark.runtime.supervisor import Worker, WorkerState
from depthmark.runtime.writers import open_outputs, run_metadata
from depthmark.streaming import wire
from depthmark.streaming.sockets import Server
from depthmark.utils.console import echo

log = logging.getLogger(__name__)

_POLL_MS = 100
_PATIENCE_S = 120.0  # A slow disk must not be taken for a hang.
_QUEUED_RESULTS, _FLUSH_MS = 20_000, 1500
_MONOTONIC_S = struct.Struct("d")  # Each result says when it was sent, as it may wait in a queue.
_PAGE_WAIT_S = 60  # A replay waits this long for its page to be opened.
_OVERLAY_AHEAD = 30  # So many frames may wait to be drawn.


class SinkState(WorkerState):
    """The counters that a sink shares with the engine and the supervisor."""

    _fields_: ClassVar[Any] = (
        ("endpoint", ctypes.c_char * 64),
        ("ready", ctypes.c_bool),
        ("keeps_all", ctypes.c_bool),  # It is an error for this sink to miss a result.
        ("wants_results", ctypes.c_bool),  # It wants all results, with or without their frames.
        # This is the checksum of a source's name, or 0 for any.
        ("wanted_source", ctypes.c_uint32),
        ("wanted_frames", ctypes.c_uint64),  # The engine sends frames until it has sent so many.
        ("sent_frames", ctypes.c_uint64),
        ("sent", ctypes.c_uint64),  # The engine has queued so many results.
        ("skipped", ctypes.c_uint64),  # The engine did not queue these results.
        ("handled", ctypes.c_uint64),  # The sink has finished with so many results.
    )


def _checksum(source: str) -> int:
    return zlib.crc32(source.encode(errors="replace"))


class SinkSender:
    """The engine's end of a sink's queue. It connects, so no other program can ask for frames."""

    def __init__(self, server: Server, sink: SinkState) -> None:
        options: dict[int, int] = {zmq.SNDHWM: 0, zmq.LINGER: _FLUSH_MS}
        self._sink, self._socket = sink, server.connect(zmq.PUSH, sink.endpoint.decode(), options)
        # Frames that were on their way were lost with the last engine.
        sink.sent_frames = sink.frames

    def would_lose_a_result(self) -> bool:
        """Return whether the sink must keep every result, and has no room for the next."""
        sink = self._sink
        has_room = sink.wants_results or sink.sent_frames < sink.wanted_frames
        return sink.keeps_all and (self._is_full() or not has_room)

    def _is_full(self) -> bool:
        return self._sink.sent - self._sink.handled >= _QUEUED_RESULTS

    def offer(self, published: bytes, frame_message: wire.FrameMessage) -> None:
        """Queue an encoded result, with its frame if the sink wants that. It never waits."""
        sink, parts = self._sink, [published, _MONOTONIC_S.pack(time.monotonic())]
        is_due = sink.sent_frames < sink.wanted_frames
        is_due = is_due and sink.wanted_source in (0, _checksum(frame_message.frame.source))
        if self._is_full() or not (is_due or sink.wants_results):
            sink.skipped += 1
            return
        if is_due:
            sink.sent_frames += 1
            parts += wire.encode_frame_message(frame_message)
        sink.sent += 1
        with suppress(zmq.Again):  # The sink has ended, and its counters will show the loss.
            self._socket.send_multipart(parts, zmq.NOBLOCK, copy=False)


def _received(state: SinkState, before_waiting: Callable[[], None] = lambda: None) -> Iterator[Any]:
    """Yield each result, its sequence number, its frame or None, and when the engine sent it."""
    with closing(Server(None)) as server:
        # ZeroMQ's own thread takes all that is sent, even while this one is blocked. The queue is
        # therefore here, where it outlasts the engine, and `SinkSender` keeps it within its limit.
        options: dict[int, int] = {zmq.MAXMSGSIZE: 2 * wire.MAX_FRAME_BYTES, zmq.RCVHWM: 0}
        socket = server.bind(zmq.PULL, state.endpoint.decode() or "tcp://127.0.0.1:*", options)
        state.sent_frames, state.handled = state.frames, state.sent
        before_waiting()
        state.endpoint, state.ready = socket.get(zmq.LAST_ENDPOINT), True
        while state.heartbeat(_PATIENCE_S) or socket.poll(_FLUSH_MS * (state.handled < state.sent)):
            before_waiting()
            if socket.poll(_POLL_MS):
                try:
                    published, sent, *parts = socket.recv_multipart()
                    frame = wire.decode_frame_message(parts).frame if parts else None
                    message = *wire.decode_result(published), frame, *_MONOTONIC_S.unpack(sent)
                except ValueError, struct.error:
                    continue  # Some other program sent this message.
                state.frames += bool(frame)
                yield message
                state.handled += 1


def run_outputs(state: SinkState, settings: Settings) -> None:
    """Write and send every result, until the engine has ended and the queue is empty."""
    state.wants_results = state.keeps_all = True
    has_warned = False
    with open_outputs(settings, run_metadata(settings)) as write:
        for result, *_ in _received(state):
            if state.skipped and not has_warned:
                log.warning("the outputs have fallen too far behind, and are losing results")
                has_warned = True
            write(result)
    state.finished = True


def _lower_priority() -> None:
    psutil.Process().nice(getattr(psutil, "BELOW_NORMAL_PRIORITY_CLASS", 10))


def run_overlay(state: SinkState, settings: Settings) -> None:
    """Draw every frame into the overlay's video, until the engine has ended."""
    from depthmark.viewing.overlay import Overlay

    def ask() -> None:
        state.wanted_frames = state.frames + _OVERLAY_AHEAD

    assert settings.overlay is not None
    state.keeps_all = True
    _lower_priority()
    with closing(Overlay(settings.overlay)) as overlay:
        for result, _, frame, _ in _received(state, ask):
            overlay.show(frame, result, settings.replay)
    state.finished = True


class ViewerState(SinkState):
    """What the viewer must still know after a restart."""

    _fields_ = (("port", ctypes.c_uint16), ("has_begun_events", ctypes.c_bool))


def run_viewer(state: ViewerState, settings: Settings) -> None:
    """Serve the live page, and write the tasks that are marked on it, until the engine ends."""
    with requires_extra("view", "--view"):
        from depthmark.viewing.events import EventLog, event_files
        from depthmark.viewing.maps import AttributeMaps
        from depthmark.viewing.page import Page
        from depthmark.viewing.server import PageServer

    def ask() -> None:
        if (source := page.next_frame_source()) is not None:
            state.wanted_source, state.wanted_frames = _checksum(source), state.frames + 1

    state.wants_results, ends_by_itself = True, settings.replay and not settings.loop
    events = EventLog(settings.tasks, event_files(settings) if settings.tasks else [])
    landmarker = route_folders(settings.weights)["depth"] / "landmarker.onnx"
    page = Page(events, None if settings.mode == "color" else AttributeMaps(landmarker))
    page.warm_up()
    _lower_priority()  # This comes after the start-up, for which the engine waits.
    farewell = "The replay has ended." if ends_by_itself else ""
    server = PageServer(page, state.port or settings.view_port, farewell)
    with closing(server), closing(page):
        state.port = server.port
        echo(f"the viewer is at {server.url}")
        if ends_by_itself and not state.ready:
            echo(f"the replay starts when that page is opened, or else in {_PAGE_WAIT_S} s")
            deadline_s = time.monotonic() + _PAGE_WAIT_S
            while state.heartbeat(_PATIENCE_S) and time.monotonic() < deadline_s:
                if page.opened.wait(_POLL_MS / 1000):
                    break
        for count, (result, _, frame, published_s) in enumerate(_received(state, ask)):
            if count == 0:  # Like the results, an earlier take's events are kept until now.
                events.resume(result.source) if state.has_begun_events else events.begin()
                state.has_begun_events = True
            page.add(result, frame, published_s)


def sink_workers(settings: Settings) -> list[Worker]:
    """Return a worker for each sink. Only the viewer restarts: the others would replace files."""
    wanted = {
        "outputs": (run_outputs, SinkState, settings.out or settings.send),
        "overlay": (run_overlay, SinkState, settings.overlay),
        "viewer": (run_viewer, ViewerState, settings.view or settings.tasks),
    }
    return [
        Worker(name, kind, target, settings, restarts=name == "viewer")
        for name, (target, kind, is_wanted) in wanted.items()
        if is_wanted
    ]


@contextmanager
def reporting_losses(engine: Worker, sinks: list[Worker]) -> Iterator[None]:
    """After a supervised run, raise `DepthmarkError` if the outputs or the overlay lack results."""

    def losses() -> list[str]:
        return [loss for sink in sinks if (loss := _loss(sink, engine.state.frames))]

    try:
        yield
    except DepthmarkError as error:
        raise DepthmarkError("; ".join([str(error), *losses()])) from error
    if found := losses():
        raise DepthmarkError("; ".join(found))


def _loss(sink: Worker, published: int) -> str | None:
    """Return a sentence on what an ended sink lacks and why, or None if it lacks nothing."""
    state = sink.state
    missing = max(published - state.handled, 0)
    if not (state.keeps_all and published) or (state.finished and not missing):
        return None
    if not state.finished:
        cause = "writing was stopped before it had finished"
    elif state.skipped:
        cause = "writing could not keep up with the camera"
    else:
        cause = "the engine ended before it had handed them over"
    extent = f"{missing} of {published} results are" if missing else "the last results may be"
    return f"{extent} missing from the {sink.name}, because {cause}"
