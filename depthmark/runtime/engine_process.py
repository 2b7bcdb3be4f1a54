"""The engine process: receive a frame, track, publish."""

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
from depthmark.runtime.sink_processes import SinkVitals, Tap
from depthmark.runtime.stats import Meter, status_line
from depthmark.runtime.supervisor import Vitals
from depthmark.runtime.writers import describe
from depthmark.streaming.frames import FrameReceiver
from depthmark.streaming.publisher import Publisher
from depthmark.streaming.sockets import Server
from depthmark.streaming.wire import Delivery
from depthmark.utils.console import StatusLine, say

if TYPE_CHECKING:
    from depthmark.engine.tracker import Tracker

log = logging.getLogger(__name__)

_POLL_S = 0.05
_STATUS_EVERY_S = 0.5
_LOGGED_STATUS_EVERY_S = 5.0  # where the status line cannot overwrite itself
_RECONNECT_S = 0.3

MakeTracker = Callable[..., "Tracker"]


class EngineVitals(Vitals):
    _fields_ = (
        ("ready", ctypes.c_bool),
        ("next_face_id", ctypes.c_uint64),
        ("frames_endpoint", ctypes.c_char * 300),
        ("publish_endpoint", ctypes.c_char * 300),
    )


def _mention_gpu() -> None:
    from depthmark.engine.backends.select import gpu_hint

    if hint := gpu_hint():
        say(hint)


def run_engine(
    vitals: EngineVitals,
    settings: Settings,
    run_id: str,
    alone: bool,
    new_tracker: MakeTracker,
    sinks: list[SinkVitals],
) -> None:
    """An engine that runs `alone` takes frames at `settings.frames`, from anyone it admits."""
    with closing(Server(settings.keys)) as server:
        # After a restart, the ports that the system chose the first time.
        publisher = Publisher(server, vitals.publish_endpoint.decode() or settings.publish)
        frames = settings.frames if alone else "tcp://127.0.0.1:*"
        receiver = FrameReceiver(server, vitals.frames_endpoint.decode() or frames, secure=alone)
        vitals.publish_endpoint = publisher.endpoint.encode()
        vitals.frames_endpoint = receiver.endpoint.encode()
        tracker = new_tracker(settings, run_id=run_id, first_face_id=vitals.next_face_id)
        tracker.warm_up()
        if settings.backend == "auto" and not vitals.restarts:
            _mention_gpu()
        while vitals.beat() and not all(sink.ready for sink in sinks):
            time.sleep(_POLL_S)
        taps = [Tap(server, sink) for sink in sinks if sink.ready]
        _Loop(vitals, settings, alone, tracker, receiver, publisher, taps).run()


class _Loop:
    def __init__(
        self,
        vitals: EngineVitals,
        settings: Settings,
        alone: bool,
        tracker: "Tracker",
        receiver: FrameReceiver,
        publisher: Publisher,
        taps: list[Tap],
    ) -> None:
        self._vitals, self._settings, self._alone = vitals, settings, alone
        self._tracker, self._receiver, self._publisher = tracker, receiver, publisher
        self._meter, self._taps = Meter(tracker.run_id, describe(settings)), taps
        self._line = StatusLine()
        self._status_due_s = 0.0
        self._line_due_s = time.monotonic() + 2 * _STATUS_EVERY_S
        self._warning_due_s = 0.0

    def run(self) -> None:
        self._await_subscriber()
        self._vitals.ready = True
        while self._vitals.beat():
            self._report()
            self._process(self._receive())
        status = self._meter.status(self._receiver.count_disconnects())
        self._publisher.publish_status(replace(status, state="stopped"))
        if status.sources:
            say(status_line(status))

    def _await_subscriber(self) -> None:
        wait = self._settings.wait_for_subscriber
        if not self._vitals.ready:
            frames = f"taking frames on {self._receiver.endpoint}, " * self._alone
            waiting = "; waiting for a subscriber" * wait
            running = f"running {self._tracker.backend}"
            say(f"{running}, {frames}publishing on {self._publisher.endpoint}{waiting}")
        # After a restart, those who were subscribed need a moment to reconnect.
        patience_s = _RECONNECT_S if self._vitals.ready else float("inf") if wait else 0.0
        deadline_s = time.monotonic() + patience_s
        while self._vitals.beat() and time.monotonic() < deadline_s:
            self._report()
            if self._publisher.was_subscribed(_POLL_S):
                break

    def _receive(self) -> deque[Delivery]:
        """The next frame, and those of other cameras that are here already and fit its batch."""
        self._receiver.ask_for_more()
        deliveries: deque[Delivery] = deque()
        for number in range(self._tracker.frames_in_batch):
            try:
                delivery = self._receiver.receive(0 if number else _POLL_S)
            except DepthmarkError as error:
                self._reject(error)
                continue
            if delivery is None:
                break
            if not self._meter.is_repeat(delivery):
                deliveries.append(delivery)
        return deliveries

    def _process(self, deliveries: deque[Delivery]) -> None:
        while deliveries:
            try:
                for result in self._tracker.process_many([each.frame for each in deliveries]):
                    self._publish(deliveries.popleft(), result)
            except DepthmarkError as error:
                self._refuse(deliveries.popleft(), error)

    def _publish(self, delivery: Delivery, result: Result) -> None:
        if result.faces:
            self._vitals.next_face_id = max(self._vitals.next_face_id, result.faces[-1].id + 1)
        published = self._publisher.publish_result(result, self._vitals.frames)
        for tap in self._taps:
            tap.offer(published, delivery)
        self._vitals.frames += 1
        self._make_room_for(result.source)
        self._meter.count(delivery, result)

    def _refuse(self, delivery: Delivery, error: DepthmarkError) -> None:
        source = delivery.frame.source
        if source not in self._meter.sources:
            self._tracker.reset(source)
        if not (self._alone or delivery.live):  # else one bad frame must not end others' streams
            raise DepthmarkError(f"{source}: {error}") from error
        self._reject(DepthmarkError(f"a frame of {source!r}: {error}"))

    def _make_room_for(self, source: str) -> None:
        known = self._meter.sources
        if source not in known and len(known) >= MAX_SOURCES:
            del known[min(known, key=lambda name: known[name].seen_at_s)]

    def _reject(self, error: DepthmarkError) -> None:
        self._meter.rejected += 1
        if time.monotonic() >= self._warning_due_s:
            self._warning_due_s = time.monotonic() + _LOGGED_STATUS_EVERY_S
            log.warning("dropped %s", error)

    def _report(self) -> None:
        now_s = time.monotonic()
        if now_s < self._status_due_s:
            return
        self._status_due_s = now_s + _STATUS_EVERY_S
        status = self._meter.status(self._receiver.count_disconnects())
        self._publisher.publish_status(status)
        if now_s >= self._line_due_s:
            self._line_due_s = now_s + (0 if self._line.overwrites else _LOGGED_STATUS_EVERY_S)
            self._line.show(status_line(status))
