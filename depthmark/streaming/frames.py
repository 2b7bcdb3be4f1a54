"""Frames from capture to engine, one at a time: the engine's answer asks for the next.

A socket's own queue would serve a slow engine stale frames, whatever its high-water mark.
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
    """Sends on a thread of its own, so that capture never waits for the network."""

    def __init__(self, endpoint: str, keys: Path | None) -> None:
        options = {zmq.IMMEDIATE: 1, zmq.MAXMSGSIZE: 1024, **HEARTBEATS}
        self._link = ReconnectingSocket(zmq.Context.instance(), zmq.DEALER, endpoint, keys, options)
        self._newest: list[Any] | None = None
        self._busy = self._closing = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._send_until_closed, daemon=True)
        self._thread.start()

    def offer(self, frame_message: wire.FrameMessage) -> None:
        """Replaces any frame that is still waiting."""
        parts = wire.encode_frame_message(frame_message)
        with self._changed:
            self._newest = parts
            self._changed.notify_all()

    def wait_until_processed(self, timeout_s: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not (self._newest or self._busy), timeout_s)

    def close(self) -> None:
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
    def __init__(self, server: Server, endpoint: str, secure: bool) -> None:
        # Over the limit, a message is read and counted. Far over, ZeroMQ cuts its sender off.
        options = {zmq.MAXMSGSIZE: 2 * wire.MAX_FRAME_BYTES, zmq.RCVHWM: 2, **HEARTBEATS}
        self._socket = server.bind(zmq.ROUTER, endpoint, options, secure)
        self._monitor = Monitor(self._socket, zmq.EVENT_DISCONNECTED)
        self._senders: list[bytes] = []
        self._disconnects = 0
        self.endpoint = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def ask_for_more(self) -> None:
        """Tells those whose frames were received that they are done with."""
        while self._senders:
            self._socket.send_multipart([self._senders.pop(), _NEXT])

    def receive(self, timeout_s: float) -> wire.FrameMessage | None:
        """Raises `DepthmarkError` for a bad message."""
        if not self._socket.poll(round(timeout_s * 1000)):
            return None
        sender, *parts = self._socket.recv_multipart(copy=False)
        self._senders.append(sender.bytes)
        return wire.decode_frame_message([part.buffer for part in parts])

    def count_disconnects(self) -> int:
        self._disconnects += len(self._monitor.events())
        return self._disconnects
