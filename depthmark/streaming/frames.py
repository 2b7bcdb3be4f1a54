"""Carries frames from capture to the engine, one at a time.

Capture sends one frame, waits for the engine's acknowledgement, and then sends its newest. A
socket's own queue would serve a slow engine stale frames, whatever its high-water mark.
"""

import threading
import time
from pathlib import Path
from typing import Any

import zmq

from depthmark.streaming import wire
from depthmark.streaming.sockets import HEARTBEATS, Monitor, ReconnectingSocket, Server

_POLL_S = 0.05
_NEXT = b"next"


class FrameSender:
    """Sends frames on a thread of its own, so that capture never waits for the network.

    Args:
        endpoint: Where the engine takes frames.
        keys: This client's folder of keys, if the engine uses keys.

    Raises:
        DepthmarkError: The endpoint or the keys are unusable.
    """

    def __init__(self, endpoint: str, keys: Path | None) -> None:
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
                if not delivered:  # the engine died with it: a file's frame must not be lost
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
                self._link.socket.recv_multipart()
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
        self._senders: list[bytes] = []
        self._disconnects = 0
        self.endpoint = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def ask_for_more(self) -> None:
        """Acknowledge the frames received so far, so that their captures send the next."""
        while self._senders:
            self._socket.send_multipart([self._senders.pop(), _NEXT])

    def receive(self, timeout_s: float) -> wire.FrameMessage | None:
        """Return the next frame, or None if none comes within `timeout_s`.

        Raises:
            DepthmarkError: The message is malformed or too large.
        """
        if not self._socket.poll(round(timeout_s * 1000)):
            return None
        sender, *parts = self._socket.recv_multipart(copy=False)
        self._senders.append(sender.bytes)
        return wire.decode_frame_message([part.buffer for part in parts])

    def count_disconnects(self) -> int:
        """Return how many captures have left or been cut off so far."""
        self._disconnects += len(self._monitor.events())
        return self._disconnects
