"""The engine process: it receives each frame, tracks its faces and publishes the result."""

import ctypes
import logging
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from depthmark.config import MAX_SOURCES, Settings
from depthmark.errors import DepthmarkError
from depthmark.face import Result
from depthmark.runtime.sink_processes import SinkSender, SinkState
from depthmark.runtime.stats import EngineStats, status_line
from depthmark.runtime.supervisor import WorkerState
from depthmark.runtime.writers import run_metadata
from depthmark.streaming.frames import FrameReceiver
from depthmark.streaming.publisher import Publisher
from depthmark.streaming.sockets import Server
from depthmark.streaming.wire import FrameMessage
from depthmark.utils.console import StatusLine, echo

if TYPE_CHECKING:
    from depthmark.engine.tracker import Tracker

log = logging.getLogger(__name__)

_POLL_S = 0.05
_SINK_POLL_S = 0.005
_STATUS_EVERY_S = 0.5
_LOGGED_STATUS_EVERY_S = 5.0  # This is for a log, where a line cannot be overwritten.
_RECONNECT_S = 0.3

type MakeTracker = Callable[..., Tracker]


class EngineState(WorkerState):
    """What captures need to know of the engine, and what it keeps across a restart."""

    _fields_ = (
        ("ready", ctypes.c_bool),
        ("next_face_id", ctypes.c_uint64),
        ("frames_endpoint", ctypes.c_char * 300),
        ("publish_endpoint", ctypes.c_char * 300),
    )


def _mention_gpu() -> None:
    from depthmark.engine.backends.select import gpu_hint

    if hint := gpu_hint():
        echo(hint)


def run_engine(
    state: EngineState,
    settings: Settings,
    run_id: str,
    alone: bool,
    new_tracker: MakeTracker,
    sinks: list[SinkState],
) -> None:
    """Bind the sockets, warm the tracker up, and process frames until `state` says to stop.

    Args:
        state: The memory that is shared with the supervisor.
        settings: The tracker and the endpoints.
        run_id: The id of the run, which a restart keeps.
        alone: Whether it takes frames at `settings.frames` from any capture that it admits, and
            not on a free local port from those of the same command.
        new_tracker: Makes the tracker.
        sinks: The processes that write or show the results.

    Raises:
        DepthmarkError: An endpoint or the weights are unusable, or so is a replayed file's frame.
    """
    with closing(Server(settings.keys)) as server:
        # After a restart, it binds the ports that the system chose the first time.
        publisher = Publisher(server, state.publish_endpoint.decode() or settings.publish)
        frames = settings.frames if alone else "tcp://127.0.0.1:*"
        receiver = FrameReceiver(server, state.frames_endpoint.decode() or frames, secure=alone)
        state.publish_endpoint = publisher.endpoint.encode()
        state.frames_endpoint = receiver.endpoint.encode()
        sources = len(settings.camera)
        tracker = new_tracker(
            settings, sources=sources, run_id=run_id, first_face_id=state.next_face_id
        )
        tracker.warm_up()
        if settings.backend == "auto" and not state.restarts:
            _mention_gpu()
        while state.heartbeat() and not all(sink.ready for sink in sinks):
            time.sleep(_POLL_S)
        senders = [SinkSender(server, sink) for sink in sinks if sink.ready]
        _Loop(state, settings, alone, tracker, receiver, publisher, senders).run()


class _Loop:
    """Receives, tracks and publishes, and reports its status in between."""

    def __init__(
        self,
        state: EngineState,
        settings: Settings,
        alone: bool,
        tracker: Tracker,
        receiver: FrameReceiver,
        publisher: Publisher,
        senders: list[SinkSender],
    ) -> None:
        self._state, self._settings, self._alone = state, settings, alone
        self._tracker, self._receiver, self._publisher = tracker, receiver, publisher
        self._stats, self._senders = EngineStats(tracker.run_id, run_metadata(settings)), senders
        self._line = StatusLine()
        self._status_due_s = 0.0
        self._line_due_s = time.monotonic() + 2 * _STATUS_EVERY_S
        self._warning_due_s = 0.0

    def run(self) -> None:
        self._await_subscriber()
        self._state.ready = True
        while self._state.heartbeat():
            self._report()
            if self._must_wait_for_sinks():
                time.sleep(_SINK_POLL_S)
            else:
                self._process(self._receive())
        status = self._stats.status(self._receiver.count_disconnects(), self._state.frames)
        self._publisher.publish_status(replace(status, state="stopped"))
        if status.sources:
            echo(status_line(status))

    def _must_wait_for_sinks(self) -> bool:
        """Return whether a replayed file should pause. Unlike a camera, it loses no frames."""
        is_replay = self._settings.replay and not self._alone
        return bool(is_replay) and any(each.would_lose_a_result() for each in self._senders)

    def _await_subscriber(self) -> None:
        wait = self._settings.wait_for_subscriber
        if not self._state.ready:
            frames = f"taking frames on {self._receiver.endpoint}, " * self._alone
            waiting = "; waiting for a subscriber" * wait
            running = f"running {self._tracker.backend}"
            echo(f"{running}, {frames}publishing on {self._publisher.endpoint}{waiting}")
        # After a restart, those who were subscribed need a moment to reconnect.
        timeout_s = _RECONNECT_S if self._state.ready else float("inf") if wait else 0.0
        deadline_s = time.monotonic() + timeout_s
        while self._state.heartbeat() and time.monotonic() < deadline_s:
            self._report()
            if self._publisher.was_subscribed(_POLL_S):
                break

    def _receive(self) -> deque[FrameMessage]:
        """Return the next frame, with any from other cameras that wait and fit in its batch."""
        self._receiver.ask_for_more()
        messages: deque[FrameMessage] = deque()
        for number in range(self._tracker.frames_in_batch):
            try:
                message = self._receiver.receive(0 if number else _POLL_S)
            except DepthmarkError as error:
                self._reject(error)
                continue
            if message is None:
                break
            if not self._stats.is_repeat(message):
                messages.append(message)
        return messages

    def _process(self, messages: deque[FrameMessage]) -> None:
        while messages:
            try:
                for result in self._tracker.process_many([each.frame for each in messages]):
                    self._publish(messages.popleft(), result)
            except DepthmarkError as error:
                self._refuse(messages.popleft(), error)

    def _publish(self, message: FrameMessage, result: Result) -> None:
        if result.faces:
            self._state.next_face_id = max(self._state.next_face_id, result.faces[-1].id + 1)
        published = self._publisher.publish_result(result, self._state.frames)
        for sender in self._senders:
            sender.offer(published, message)
        self._state.frames += 1
        self._make_room_for(result.source)
        self._stats.count(message, result)

    def _refuse(self, message: FrameMessage, error: DepthmarkError) -> None:
        source = message.frame.source
        if source not in self._stats.sources:
            self._tracker.reset(source)
        # Where other sources may be running, one bad frame must not end their streams.
        if not (self._alone or message.live):
            raise DepthmarkError(f"{source}: {error}") from error
        self._receiver.refuse(message, error)
        self._reject(DepthmarkError(f"a frame of {source!r}: {error}"))

    def _make_room_for(self, source: str) -> None:
        known = self._stats.sources
        if source not in known and len(known) >= MAX_SOURCES:
            del known[min(known, key=lambda name: known[name].seen_at_s)]

    def _reject(self, error: DepthmarkError) -> None:
        self._stats.rejected += 1
        if time.monotonic() >= self._warning_due_s:
            self._warning_due_s = time.monotonic() + _LOGGED_STATUS_EVERY_S
            log.warning("dropped %s", error)

    def _report(self) -> None:
        now_s = time.monotonic()
        if now_s < self._status_due_s:
            return
        self._status_due_s = now_s + _STATUS_EVERY_S
        status = self._stats.status(self._receiver.count_disconnects(), self._state.frames)
        self._publisher.publish_status(status)
        if now_s >= self._line_due_s:
            self._line_due_s = now_s + (0 if self._line.overwrites else _LOGGED_STATUS_EVERY_S)
            self._line.show(status_line(status))
