"""Carries frames from capture to the engine, one at a time.

Capture sends one frame, waits for the engine's acknowledgement, and then sends its newest. A
socket's own queue would serve a slow engine stale frames, whatever its high-water mark.
"""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zmq

from depthmark.errors import DepthmarkError
from depthmark.streaming import wire
from depthmark.streaming.sockets import HEARTBEATS, Monitor, ReconnectingSocket, Server

_POLL_S = 0.05
_NEXT, _REFUSED = b"next", b"refused "
MAX_CAUSE_BYTES = 300


class FrameSender:
    """Sends frames on a thread of its own, so that capture never waits for the network.

    Args:
        endpoint: Where the engine takes frames.
        keys: This client's folder of keys, if the engine uses keys.
        on_refusal: Is called with the cause, as UTF-8, for each frame that the engine cannot use.

    Raises:
        DepthmarkError: The endpoint or the keys are unusable.
    """

    def __init__(
        self, endpoint: str, keys: Path | None, on_refusal: Callable[[bytes], None] = lambda _: None
    ) -> None:
        self._on_refusal = on_refusal
        options = {zmq.IMMEDIATE: 1, zmq.MAXMSGSIZE: 1024, **HEARTBEATS}
        self._link = ReconnectingSocket(zmq.Context.instance(), zmq.DEALER, endpoint, keys, options)
        self._newest: list[Any] | None = None
        self._busy = self._closing = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._send_until_closed, daemon=True)
        self._thread.start()

    def offer(self, frame_message: wire.FrameMessage) -> None:
        """Send this frame next, in place of any that is still waiting."""
        parts = wire.encode_frame_message(frame_message)
        with self._changed:
            self._newest = parts
            self._changed.notify_all()

    def wait_until_processed(self, timeout_s: float) -> bool:
        """Return whether the engine has acknowledged the last frame within `timeout_s`."""
        with self._changed:
            return self._changed.wait_for(lambda: not (self._newest or self._busy), timeout_s)

    def close(self) -> None:
        """Stop sending and disconnect."""
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()
        self._link.close()

    def _send_until_closed(self) -> None:
        while not self._closing:
            if self._reopened() or not self._link.socket.poll(round(_POLL_S * 1000), zmq.POLLOUT):
                continue
            with self._changed:
                if not self._changed.wait_for(lambda: self._newest, _POLL_S):
                    continue
                parts, self._newest, self._busy = self._newest, None, True
            delivered = parts is not None and self._deliver(parts)
            with self._changed:
                # The engine died while it had the frame, and a file's frame must not be lost.
                if not delivered:
                    self._newest = self._newest or parts
                self._busy = False
                self._changed.notify_all()

    def _deliver(self, parts: list[Any]) -> bool:
        try:
            self._link.socket.send_multipart(parts, zmq.NOBLOCK, copy=False)
        except zmq.Again:
            return False
        while not self._closing:
            if self._link.socket.poll(round(_POLL_S * 1000)):
                if (answer := self._link.socket.recv_multipart()[0]).startswith(_REFUSED):
                    self._on_refusal(answer.removeprefix(_REFUSED)[:MAX_CAUSE_BYTES])
                return True
            if self._reopened():
                break
        return False

    def _reopened(self) -> bool:
        if not self._link.poll_disconnects()[0]:
            return False
        self._link.warn_if_refused()
        time.sleep(_POLL_S)
        self._link.reopen()
        return True


class FrameReceiver:
    """Takes frames from any number of captures.

    Args:
        server: The owner of the engine's sockets, which also closes this one.
        endpoint: Where to listen. The attribute of this name has the port that a `*` became.
        secure: Whether captures need the server's keys.

    Raises:
        DepthmarkError: The endpoint cannot be bound.
    """

    def __init__(self, server: Server, endpoint: str, secure: bool) -> None:
        # A message over our limit is read and counted. At twice that, ZeroMQ cuts its sender off.
        options = {zmq.MAXMSGSIZE: 2 * wire.MAX_FRAME_BYTES, zmq.RCVHWM: 2, **HEARTBEATS}
        self._socket = server.bind(zmq.ROUTER, endpoint, options, secure)
        self._monitor = Monitor(self._socket, zmq.EVENT_DISCONNECTED)
        # Each frame that is not yet acknowledged, with its sender and the answer for it.
        self._answers: list[tuple[wire.FrameMessage, list[bytes]]] = []
        self._disconnects = 0
        self.endpoint = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def ask_for_more(self) -> None:
        """Acknowledge the frames received so far, so that their captures send the next."""
        while self._answers:
            self._socket.send_multipart(self._answers.pop()[1])

    def refuse(self, frame_message: wire.FrameMessage, error: DepthmarkError) -> None:
        """Tell the capture, with the acknowledgement, why a frame just received gave no result."""
        answer = next(answer for each, answer in self._answers if each is frame_message)
        answer[1] = _refusal(error)

    def receive(self, timeout_s: float) -> wire.FrameMessage | None:
        """Return the next frame, or None if none comes within `timeout_s`.

        Raises:
            DepthmarkError: The message is malformed or too large.
        """
        if not self._socket.poll(round(timeout_s * 1000)):
            return None
        sender, *parts = self._socket.recv_multipart(copy=False)
        try:
            frame_message = wire.decode_frame_message([part.buffer for part in parts])
        except DepthmarkError as error:
            self._socket.send_multipart([sender.bytes, _refusal(error)])
            raise
        self._answers.append((frame_message, [sender.bytes, _NEXT]))
        return frame_message

    def count_disconnects(self) -> int:
        """Return how many captures have left or been cut off so far."""
        self._disconnects += len(self._monitor.events())
        return self._disconnects


def _refusal(error: DepthmarkError) -> bytes:
    return _REFUSED + str(error).encode(errors="replace")[:MAX_CAUSE_BYTES]
