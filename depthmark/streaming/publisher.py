"""Publishes results and status. It never waits for a subscriber."""

import zmq

from depthmark.face import Result
from depthmark.streaming import wire
from depthmark.streaming.sockets import KEEPALIVE, Server
from depthmark.streaming.status import Status

_FLUSH_MS = 1000
_MAX_SUBSCRIPTION_BYTES = 1024


class Publisher:
    """The engine's publishing socket.

    Args:
        server: The owner of the engine's sockets, which also closes this one.
        endpoint: Where to listen. The attribute of this name has the port that a `*` became.

    Raises:
        DepthmarkError: The endpoint cannot be bound.
    """

    def __init__(self, server: Server, endpoint: str) -> None:
        options = {zmq.LINGER: _FLUSH_MS, zmq.MAXMSGSIZE: _MAX_SUBSCRIPTION_BYTES, **KEEPALIVE}
        self._socket = server.bind(zmq.XPUB, endpoint, options)
        self.endpoint = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)
        self._was_subscribed = False

    def was_subscribed(self, timeout_s: float = 0) -> bool:
        """Return whether anyone has asked for results yet, after waiting up to `timeout_s`.

        This also reads the subscriptions, which would otherwise pile up.
        """
        for _ in range(1000):
            if not self._socket.poll(0 if self._was_subscribed else round(timeout_s * 1000)):
                break
            message = self._socket.recv()
            self._was_subscribed |= message[:1] == b"\1" and wire.RESULT_TOPIC.startswith(
                message[1:]
            )
        return self._was_subscribed

    def publish_result(self, result: Result, sequence: int) -> bytes:
        """Publish a result under its number in the run, and return the encoded message."""
        self._socket.send(message := wire.encode_result(result, sequence))
        return message

    def publish_status(self, status: Status) -> None:
        """Publish a status."""
        self.was_subscribed()
        self._socket.send(wire.encode_status(status))
